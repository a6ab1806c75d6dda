"""Finishing a wide problem most of whose weights are held at their bounds, such as w ≥ 0.

Solved in its rows, w is a sum that may cancel most of its digits. The few weights that are not held can be solved
for directly. As in an active-set method, a held weight whose multiplier then has the wrong sign is released, until
none has.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from svm_cvx.base.arrays import Matrix, Vector, smallest
from svm_cvx.base.run import Run
from svm_cvx.standard.form import StandardForm

_MOST_FREE = 600  # weights; up to here their Newton system is cheap
_RELEASED_AT_ONCE = 30  # the worst; releasing all would undo the saving
# From a close start this takes a round or two, of two or three Newton steps. Beyond these limits it is given up.
_ROUNDS, _STEPS = 5, 50


@dataclass(frozen=True, eq=False)
class RowPoint:
    """A point whose α goes on with the multipliers of the further rows, as those follow the sample's."""

    w: Vector
    levels: Vector
    alpha: Vector
    converged: bool = False


def solve_free_weights(
    form: StandardForm,
    Z: Matrix,
    targets: Vector,
    start: RowPoint,
    solve: Callable[[Matrix, Vector, RowPoint, int], RowPoint],
    run: Run,
) -> RowPoint:
    """A more exact point, where few weights are not held.

    `solve` takes columns of Z, targets, a start, and the most steps.
    """
    constraints, m, point = form.constraints, len(form.sample), start
    if len(constraints) == 0 or form.penalty.is_sparse:
        return start
    bounds = m + np.flatnonzero((np.diff(constraints.A.indptr) == 1) & (point.alpha[m:] != 0))
    bounds = bounds[np.unique(Z[bounds].indices, return_index=True)[1]]  # one for each weight
    for _ in range(_ROUNDS):
        if not (len(bounds) and 0 < Z.shape[1] - len(bounds) <= _MOST_FREE) or run.expired:
            break
        held, values = Z[bounds].indices, Z[bounds].data
        free, w, alpha = np.delete(np.arange(Z.shape[1]), held), point.w.copy(), point.alpha.copy()
        w[held], alpha[bounds] = targets[bounds] / values, 0
        rest = targets - Z[:, held] @ w[held]
        rest[bounds] = 0
        found = solve(Z[:, free], rest, RowPoint(w[free], point.levels, alpha), _STEPS)
        if not found.converged:
            break
        w[free], alpha = found.w, found.alpha
        multipliers = (w - Z.T @ alpha)[held] / values
        alpha[bounds] = np.maximum(multipliers, constraints.lower[bounds - m])
        point, wrong = RowPoint(w, found.levels, alpha, found.converged), np.flatnonzero(multipliers < alpha[bounds])
        if len(wrong) == 0:
            return point
        bounds = np.delete(bounds, wrong[smallest(multipliers[wrong], _RELEASED_AT_ONCE)])
    return start if start.converged else replace(point, converged=False)
