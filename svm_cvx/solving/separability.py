"""Where to look for a witness against the hard margin. The checker decides whether it is one."""

import numpy as np

from svm_cvx.base.arrays import Vector, smallest
from svm_cvx.base.run import Run
from svm_cvx.data.duplicates import fingerprints
from svm_cvx.data.svm import SVM
from svm_cvx.kkt.witness import refute_margin, require_no_witness
from svm_cvx.solving.working_set import solve_linear

_FEW = 300


def refute_early(svm: SVM) -> None:
    """The cheap cases: a few random rows already overlap, or one row has both labels."""
    sample = svm.sample
    m, n = sample.X.shape
    if sample.is_linear and n <= _FEW:
        refute_margin(
            svm,
            np.unique(np.random.default_rng(0).integers(m, size=4 * _FEW)) if m > 4 * _FEW else np.arange(m),
        )
    if not sample.is_streamed and not (sample.is_linear and n <= _FEW):
        keys, positive = fingerprints(sample.X), sample.signs > 0
        for key in np.intersect1d(keys[positive], keys[~positive])[:1]:
            pair = np.sort([np.argmax((keys == key) & side) for side in (positive, ~positive)])
            require_no_witness(svm, pair, np.ones(2))


def refute_from(svm: SVM, alpha: Vector | None, run: Run) -> None:
    """Where no margin exists the dual grows without bound, and fastest on the rows of a witness."""
    sample = svm.sample
    if alpha is not None:
        _try_largest(svm, alpha, run)
    if sample.is_linear and not run.expired:
        _try_largest(svm, solve_linear(svm, run).alpha, run)
    elif len(sample) <= 8 * _FEW:
        refute_margin(svm, np.arange(len(sample)))


def _try_largest(svm: SVM, alpha: Vector, run: Run) -> None:
    used = np.count_nonzero(alpha > 0)
    for count in (_FEW, 3 * _FEW, 9 * _FEW):
        if not run.expired:
            refute_margin(svm, np.sort(smallest(-alpha, min(count, used))))
        if count >= used:
            break
