"""The last bits of a polished linear solution, chosen so that round-off does not spoil its certificate."""

import numpy as np

from svm_cvx.base.arrays import Vector
from svm_cvx.base.roundoff import EPS
from svm_cvx.data.points import Answer, Iterate
from svm_cvx.data.rows import Rows
from svm_cvx.data.svm import SVM


def rounded(svm: SVM, iterate: Iterate) -> Answer:
    rows, w, offset = svm.sample.rows, iterate.w, iterate.offset
    if w is None or not np.isfinite(w).all():
        return iterate.answer(svm)
    if _is_only_roundoff(svm, w, iterate.alpha):
        w = np.zeros(len(w))
    # Marginal rows go just beyond the margin: where C is large, falling short of it is costly.
    clearance = 2 * rows.score_error(w, offset) if w.any() else 0.0
    for _ in range(4):
        nudged, b, lost = _with_nearest_offset(
            rows, _on_bounds(svm, (1 + clearance) * w, iterate.mu), (1 + clearance) * offset
        )
        if lost <= clearance / 4:
            break
        clearance = max(4 * lost, 2 * clearance)
    return Answer(nudged, b, iterate.alpha, iterate.mu)


def _is_only_roundoff(svm: SVM, w: Vector, alpha: Vector) -> bool:
    """Whether w moves no score, and is no more than the error of Σαᵢyᵢxᵢ."""
    extents = svm.sample.rows.extents
    if svm.restrictions.h.any() or extents @ np.abs(w) > 1e-13:
        return False
    return bool(np.linalg.norm(w) <= 8 * EPS * alpha.sum() * np.linalg.norm(extents))


def _on_bounds(svm: SVM, w: Vector, mu: Vector) -> Vector:
    """Constraints on single weights hold exactly, so that w ≥ 0 gives true zeros."""
    own = svm.restrictions
    for row in np.flatnonzero(np.diff(own.A.indptr) == 1):
        column, a = own.A.indices[own.A.indptr[row]], own.A.data[own.A.indptr[row]]
        if mu[row] != 0 or own.equality[row] or a * w[column] > own.h[row]:
            w[column] = own.h[row] / a + 0.0
    return w


def _with_nearest_offset(rows: Rows, w: Vector, offset: float) -> tuple[Vector, float, float]:
    """w, b, and what rounding b took from the offset.

    Far from the origin b is huge and its last bit is coarse. Changing the last bits of one weight moves
    the exact b, until it falls almost on a float.
    """
    column = int(np.argmax(np.abs(w * rows.origin)))
    best = w, 0.0, np.inf
    for bits in range(256):
        trial = w.copy()
        trial[column] *= 1 + bits * EPS
        b = rows.user_offset(trial, offset)
        lost = (
            abs(rows.local_offset(trial, b) - offset) + abs(trial[column] - w[column]) * rows.extents[column]
        )
        if not lost >= best[2]:
            best = trial, b, lost
        if not lost > max(1e-13, bits * EPS * abs(w[column]) * rows.extents[column]):
            break
    return best
