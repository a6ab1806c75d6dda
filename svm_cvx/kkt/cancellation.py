"""Weights under which rows add up to zero: the form of every proof that a problem has no solution.

Each column's sum must be round-off for that column's own terms, so that no other row or column has a say.
The proof is then exact for rows that differ from the given ones in their last bits.
"""

import numpy as np

from svm_cvx.base.arrays import Matrix, Vector, dense
from svm_cvx.base.roundoff import roundoff

_REFINEMENTS = 3  # each gains about as many digits as the search had
_SPURIOUS = 1e-6  # a weight that one refinement shrinks to this fraction was the search's round-off
_MOST_CELLS = 2e7  # for dense least squares
_SAFETY_FACTOR = 8  # on a sum's rounding-error bound, since the weights are rounded too


def tolerance(terms: int) -> float:
    """The fraction of its terms' total size within which a sum counts as zero."""
    return _SAFETY_FACTOR * roundoff(terms)


def cancelling(rows: Matrix, weights: Vector, sizes: Matrix | None = None) -> Vector | None:
    """Weights near these and of the same signs, with Σ weightᵢ·rowᵢ = 0. None, if there are none.

    `sizes` are what the entries' rounding errors are relative to: by default their magnitudes.
    """
    sizes = abs(rows) if sizes is None else sizes
    weights = weights.copy()
    for refinements_left in range(_REFINEMENTS, -1, -1):
        used = np.flatnonzero(weights)
        sums = rows.T @ weights
        scales = sizes.T @ np.abs(weights)
        if len(used) and np.isfinite(scales).all() and (np.abs(sums) <= tolerance(len(used)) * scales).all():
            return weights
        columns = np.flatnonzero(scales)
        if not (refinements_left and len(used) > 1 and len(used) * len(columns) <= _MOST_CELLS):
            break
        terms = dense(rows[used][:, columns]) * weights[used, None] / scales[columns]
        if not np.isfinite(terms).all():
            break
        free = np.delete(np.arange(len(used)), np.abs(terms).sum(axis=1).argmax())  # one weight fixes the scale
        factors = 1 + np.linalg.lstsq(terms[free].T, -sums[columns] / scales[columns])[0]
        weights[used[free]] *= np.where(factors > _SPURIOUS, factors, 0.0)
    return None
