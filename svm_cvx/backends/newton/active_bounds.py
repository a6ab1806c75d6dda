"""An active-set method that refines the solution of a wide problem whose weights mostly sit at bounds, such as w ≥ 0.

A wide problem is solved through the Gram matrix of its rows. Then w is a combination of rows, which may lose most of
its digits to cancellation. Here the weights at active bounds are fixed, and the few free weights are solved for
directly. A fixed weight is released if its bound's multiplier then has the wrong sign, until none has.
"""

from collections.abc import Callable

import numpy as np

from svm_cvx.backends.newton.program import State
from svm_cvx.base.arrays import Matrix, Vector, smallest
from svm_cvx.base.run import Run
from svm_cvx.standard.form import StandardForm

_MAX_FREE_WEIGHTS = 600  # up to this many free weights, their Newton system is cheap
_RELEASED_AT_ONCE = 30  # only the worst violators are released, since releasing all would undo the saving
# From a close start the method takes a round or two, each of two or three Newton steps. It gives up at these limits.
_MAX_ROUNDS = 5
_MAX_STEPS = 50  # Newton steps in one round


def solve_free_weights(
    form: StandardForm,
    Z: Matrix,
    targets: Vector,
    start: State,
    solve: Callable[[Matrix, Vector, State, int], tuple[State, bool]],
    run: Run,
) -> tuple[State, bool]:
    """Return the optimum and True if few weights are free. Otherwise return the last point reached and False.

    Z holds the signed rows of the terms and then the constraint rows, and the penalty is ½‖w‖². In a `State`, θ is w
    followed by the intercepts. `solve` takes some columns of Z, the targets, a start, and a limit on its steps.
    """
    if len(form.constraints) == 0 or form.penalty.is_sparse:
        return start, False
    m = len(form.sample)
    n = Z.shape[1]
    point = start
    is_bound = np.diff(form.constraints.A.indptr) == 1  # a bound is a constraint on a single weight
    active = m + np.flatnonzero(is_bound & (point.alpha[m:] != 0))  # as rows of Z
    _, first_of_each_weight = np.unique(Z[active].indices, return_index=True)
    active = active[first_of_each_weight]
    for _ in range(_MAX_ROUNDS):
        if not (len(active) and 0 < n - len(active) <= _MAX_FREE_WEIGHTS) or run.expired:
            break
        # Fix the weights at their bounds, and move their part of the margins into the targets.
        fixed = Z[active].indices
        coefficients = Z[active].data
        theta = point.theta.copy()
        alpha = point.alpha.copy()
        theta[fixed] = targets[active] / coefficients
        alpha[active] = 0
        reduced_targets = targets - Z[:, fixed] @ theta[fixed]
        reduced_targets[active] = 0
        free = np.delete(np.arange(len(theta)), fixed)
        found, converged = solve(Z[:, free[free < n]], reduced_targets, State.at(theta[free], alpha), _MAX_STEPS)
        if not converged:
            break
        theta[free] = found.theta
        alpha = found.alpha
        # The stationarity condition w = Zᵀα gives the multipliers of the active bounds.
        multipliers = (theta[:n] - Z.T @ alpha)[fixed] / coefficients
        alpha[active] = np.maximum(multipliers, form.constraints.lower[active - m])
        point = State.at(theta, alpha)
        wrong_sign = np.flatnonzero(multipliers < alpha[active])
        if len(wrong_sign) == 0:
            return point, True
        active = np.delete(active, wrong_sign[smallest(multipliers[wrong_sign], _RELEASED_AT_ONCE)])
    return point, False
