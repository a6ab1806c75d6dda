"""Finding weights under which some rows add up to zero. Every proof of infeasibility has that form.

In floating point the sum is not exactly zero. A sum is accepted if, in each column, it is within the rounding error of
that column's own terms, so a large row or column elsewhere cannot loosen the test. The proof is then exact for rows
that differ from the given ones only in their last bits.
"""

import numpy as np

from svm_cvx.base.arrays import Matrix, Vector, dense
from svm_cvx.base.roundoff import roundoff

_REFINEMENTS = 3  # least-squares corrections; each gains about as many digits as the first weights had
_SPURIOUS_FACTOR = 1e-6  # a weight that one correction shrinks to this fraction was only rounding error, and becomes 0
_MOST_ENTRIES = 2e7  # in the dense least-squares system
_SAFETY_FACTOR = 8  # multiplies a sum's rounding-error bound, since the weights are rounded too


def tolerance(terms: int) -> float:
    """Return how large a sum of this many terms may be and still count as zero, relative to Σ|term|."""
    return _SAFETY_FACTOR * roundoff(terms)


def cancelling(rows: Matrix, weights: Vector, sizes: Matrix | None = None) -> Vector | None:
    """Return weights with Σ weightᵢ·rowᵢ = 0 that are near the given ones, or None if none are found.

    A weight keeps its sign or becomes 0. `sizes` holds, for each entry of the rows, the number that its rounding error
    is relative to. By default that is the entry's magnitude.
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
        if not (refinements_left and len(used) > 1 and len(used) * len(columns) <= _MOST_ENTRIES):
            break
        terms = dense(rows[used][:, columns]) * weights[used, None] / scales[columns]
        if not np.isfinite(terms).all():
            break
        # The weight of the largest term is held fixed. Otherwise least squares would shrink every weight to 0.
        free = np.delete(np.arange(len(used)), np.abs(terms).sum(axis=1).argmax())
        factors = 1 + np.linalg.lstsq(terms[free].T, -sums[columns] / scales[columns])[0]
        weights[used[free]] *= np.where(factors > _SPURIOUS_FACTOR, factors, 0.0)
    return None
