"""Where to look for a witness against the hard margin. The checker decides whether it is one."""

import math

import numpy as np

from svm_cvx.backends.newton.working_set import solve_linear
from svm_cvx.base.arrays import Indices, Vector, smallest
from svm_cvx.base.run import Run
from svm_cvx.data.duplicates import fingerprints
from svm_cvx.kkt.contradiction import require_feasible_margin
from svm_cvx.kkt.witness import refute_margin, require_no_witness
from svm_cvx.standard.form import StandardForm

_FEW = 300  # rows or features: least squares on these takes milliseconds
_MOST = 1200  # rows; least squares on more could not be interrupted within a second
_ROWS_PER_SAMPLED_ROW = 10  # so that the early search costs little beside the solve
_SAMPLED_ROWS_PER_FEATURE = 4  # fewer than 2 nearly always separate, whatever their labels
_BEYOND_PROOF = 10  # times tol: with this relative error in the hulls' distance, no certificate can follow
_PROGRESS = 0.8  # the hulls' squared distance must fall to this fraction of its last value, or the search ends
_SUSPECTS = (_FEW, 3 * _FEW, 9 * _FEW)  # rows with the largest α; a witness may need one for each feature


def refute_early(form: StandardForm, run: Run) -> None:
    """The cheap cases: a few random rows already overlap, or one row has both signs."""
    if form.loss.allows_slack:
        return
    sample = form.sample
    m, n = sample.X.shape
    if sample.is_linear and n <= _FEW:
        count = min(max(m // _ROWS_PER_SAMPLED_ROW, _FEW, _SAMPLED_ROWS_PER_FEATURE * n), _MOST)
        _refute(form, np.sort(np.random.default_rng(0).choice(m, min(count, m), replace=False)), run)
    if not sample.is_streamed:
        keys, positive = fingerprints(sample.X), form.signs > 0
        for key in np.intersect1d(keys[positive], keys[~positive])[:1]:
            pair = np.sort([np.argmax((keys == key) & side) for side in (positive, ~positive)])
            require_no_witness(form, pair, np.ones(2))


def _refute(form: StandardForm, rows: Indices, run: Run) -> None:
    refute_margin(form, rows)
    require_feasible_margin(form, rows, run.seconds_left)


def refute_from(form: StandardForm, alpha: Vector | None, run: Run) -> float | None:
    """Where no margin exists the dual grows without bound, and fastest on the rows of a witness.

    With a kernel, a margin may exist and yet be too thin for float64 to certify. Then this returns a bound on it.
    """
    if form.loss.allows_slack:
        return None
    alpha = np.zeros(len(form.sample)) if alpha is None else alpha
    if not form.sample.is_linear:
        return _close_in(form, smallest(-alpha, _FEW), run)
    _try_largest(form, alpha, run)
    if not run.expired:
        _try_largest(form, solve_linear(form, run).alpha, run)
    return None


def _try_largest(form: StandardForm, alpha: Vector, run: Run) -> None:
    used = int((alpha > 0).sum())
    width = min(form.sample.X.shape[1], used)
    for count in _SUSPECTS:
        if not run.expired and count >= min(width, _SUSPECTS[-1]):
            _refute(form, np.sort(smallest(-alpha, min(count, used))), run)
        if count >= used:
            break


def _close_in(form: StandardForm, rows: Indices, run: Run) -> float | None:
    """Find the nearest points of these rows' two hulls, add each class's rows of least margin, and repeat."""
    embedding = form.sample.embedding
    previous = np.inf
    too_thin = None
    rows = np.sort(rows)
    while not run.expired:
        weights = refute_margin(form, rows)
        rows, weights = rows[weights > 0], weights[weights > 0]
        scores, errors = embedding.sums_with_errors(embedding.take(rows), weights * form.signs[rows])
        margins = scores * form.signs
        squared, error = float(weights @ margins[rows]), float(weights @ errors[rows])
        if error > _BEYOND_PROOF * run.tol * squared:
            too_thin = math.sqrt(max(squared, 0) + error) / (1 + form.offsets.count)
        if not 0 < squared < _PROGRESS * previous:
            break
        violators = [smallest(np.where(form.signs == sign, margins, np.inf), _FEW // 2) for sign in (-1, 1)]
        rows = np.unique(np.r_[rows[smallest(-weights, _MOST - _FEW)], *violators])
        previous = squared
    return too_thin
