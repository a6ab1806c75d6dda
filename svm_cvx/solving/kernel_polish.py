"""The finishing solve for a kernel problem: exact on the rows near the margin, with the others held fixed."""

import math

import numpy as np

from svm_cvx.backends.grams import DenseGram
from svm_cvx.backends.program import Background, Program, State
from svm_cvx.backends.proximal import minimise
from svm_cvx.base.arrays import Indices, Vector, smallest
from svm_cvx.base.roundoff import EPS
from svm_cvx.base.run import Run
from svm_cvx.data.points import Iterate
from svm_cvx.data.svm import SVM

_MOST_ROWS = 4500  # a factorisation of this size takes about a second, and cannot be interrupted
_ALL_ROWS_UP_TO = 600


def capacity(cache_bytes: float) -> int:
    """The most rows whose Gram matrix fits, beside the two copies that factoring it makes."""
    return min(_MOST_ROWS, math.isqrt(int(cache_bytes / 24)))


def polish_kernel(svm: SVM, start: Iterate, most_rows: int, run: Run) -> Iterate | None:
    """A better point, or None if more rows are free than one Gram matrix can hold."""
    sample, loss = svm.sample, svm.loss()
    alpha = np.clip(start.alpha, 0, loss.upper)
    near = _near_rows(svm, alpha, start.margins, most_rows)
    if near is None:
        return None
    signs = sample.signs[near].astype(np.float64)
    rows, support = sample.embedding.take(near), np.flatnonzero(alpha)
    scores, errors = rows.sums_with_errors(sample.embedding.take(support), (alpha * sample.signs)[support])
    errors += EPS * (np.abs(scores) + abs(start.offset))
    Q = rows.gram(rows)
    Q *= signs
    Q *= signs[:, None]
    fixed = alpha.copy()
    fixed[near] = 0
    from_fixed = signs * scores - Q @ alpha[near] if fixed.any() else 0.0
    offsets = int(sample.fit_intercept)
    weights = sample.weights[near]
    program = Program(
        signs[:, None][:, :offsets],
        penalty=np.zeros(offsets),
        # Aim just beyond the margin: where C is large, falling short of it by round-off is costly.
        target=1 + 1.5 * errors.max() - from_fixed + np.zeros(len(near)),
        loss=loss.take(near),
        weights=np.where(weights > 0, weights, sample.weights.max()),
        lower=np.zeros(0),
        gram=DenseGram(Q),
        background=Background(
            np.zeros(offsets), np.full(offsets, (fixed * sample.signs).sum()), np.zeros((offsets,) * 2)
        ),
        noise=float(errors.max()) / 8,
    )
    state, _ = minimise(program, State(np.full(offsets, start.offset), alpha[near], alpha[near]), run)
    fixed[near] = state.alpha
    return Iterate(None, float(state.theta.sum()), fixed, start.mu)


def _near_rows(svm: SVM, alpha: Vector, margins: Vector | None, most_rows: int) -> Indices | None:
    """The free rows and those on the wrong side, and as many again of the nearest others."""
    m, upper = len(alpha), svm.loss().upper
    if margins is None or m <= min(_ALL_ROWS_UP_TO, most_rows):
        return np.arange(m) if m <= most_rows else None
    free = (alpha > 0) & (alpha < upper)
    if free.sum() > most_rows:
        return None
    clearance = np.where(free, -np.inf, np.where(alpha > 0, 1 - margins, margins - 1))
    clearance[upper == 0] = np.inf
    unsettled = np.count_nonzero(clearance < 0)
    return np.sort(smallest(clearance, min(most_rows, unsettled + max(300, unsettled // 2))))
