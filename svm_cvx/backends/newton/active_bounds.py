"""Finishing a wide problem most of whose weights are held at their bounds, such as w ≥ 0.

Solved in its rows, w is a sum that may cancel most of its digits. The few weights that are not held can be solved
for directly. As in an active-set method, a held weight whose multiplier then has the wrong sign is released, until
none has.
"""

from collections.abc import Callable

import numpy as np

from svm_cvx.backends.newton.program import State
from svm_cvx.base.arrays import Matrix, Vector, smallest
from svm_cvx.base.run import Run
from svm_cvx.standard.form import StandardForm

_MOST_FREE = 600  # weights; up to here their Newton system is cheap
_RELEASED_AT_ONCE = 30  # the worst; releasing all would undo the saving
# From a close start this takes a round or two, of two or three Newton steps. Beyond these limits it is given up.
_ROUNDS = 5
_STEPS = 50


def solve_free_weights(
    form: StandardForm,
    Z: Matrix,
    targets: Vector,
    start: State,
    solve: Callable[[Matrix, Vector, State, int], tuple[State, bool]],
    run: Run,
) -> tuple[State, bool]:
    """The optimum and True, where few weights are not held. Otherwise the last point reached, and False.

    θ is w, followed by the intercepts. `solve` takes columns of Z, targets, a start, and the most steps.
    """
    if len(form.constraints) == 0 or form.penalty.is_sparse:
        return start, False
    m, n = len(form.sample), Z.shape[1]
    point = start
    bounds = m + np.flatnonzero((np.diff(form.constraints.A.indptr) == 1) & (point.alpha[m:] != 0))
    bounds = bounds[np.unique(Z[bounds].indices, return_index=True)[1]]  # one for each weight
    for _ in range(_ROUNDS):
        if not (len(bounds) and 0 < n - len(bounds) <= _MOST_FREE) or run.expired:
            break
        held, values = Z[bounds].indices, Z[bounds].data
        theta, alpha = point.theta.copy(), point.alpha.copy()
        theta[held] = targets[bounds] / values
        alpha[bounds] = 0
        rest = targets - Z[:, held] @ theta[held]
        rest[bounds] = 0
        free = np.delete(np.arange(len(theta)), held)
        found, converged = solve(Z[:, free[free < n]], rest, State.at(theta[free], alpha), _STEPS)
        if not converged:
            break
        theta[free] = found.theta
        alpha = found.alpha
        multipliers = (theta[:n] - Z.T @ alpha)[held] / values
        alpha[bounds] = np.maximum(multipliers, form.constraints.lower[bounds - m])
        point = State.at(theta, alpha)
        wrong = np.flatnonzero(multipliers < alpha[bounds])
        if len(wrong) == 0:
            return point, True
        bounds = np.delete(bounds, wrong[smallest(multipliers[wrong], _RELEASED_AT_ONCE)])
    return point, False
