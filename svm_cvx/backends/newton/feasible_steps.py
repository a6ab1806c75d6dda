"""The projection of a Newton step onto the constraints on w."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import nnls

from svm_cvx.base.arrays import Vector, dense
from svm_cvx.kernels.definiteness import factor
from svm_cvx.standard.constraints import Constraints

MOST_CONSTRAINTS = 500  # each projection factors a square matrix with a row for each constraint

_INCONSISTENT = 1e-12  # a smaller squared residual of the least-squares problem means that no step is feasible
_STEPS_PER_CONSTRAINT = 30  # sets the iteration limit of the least-squares solver


def kept_feasible(step: Vector, w: Vector, constraints: Constraints, solve: Callable[[Vector], Vector]) -> Vector:
    """Return the step nearest to `step` after which w is feasible, or `step` itself if none is found.

    Distance is measured in the norm of the matrix H that `solve` inverts. `step` may have further entries after those
    of w.

    This is a least-distance problem, which reduces to nonnegative least squares (Lawson and Hanson, "Solving least
    squares problems", chapter 23).
    """
    if len(constraints) == 0:
        return step
    violations = constraints.A @ (w + step[: len(w)]) - constraints.h
    equalities = np.flatnonzero(constraints.equality)  # each equality counts as two inequalities
    violations = np.r_[violations, -violations[equalities]]
    if not (violations > 0).any():
        return step
    A = np.pad(dense(constraints.A), ((0, 0), (0, len(step) - len(w))))
    responses = np.array([solve(row) for row in A])  # H⁻¹a for each row a
    A = np.vstack([A, -A[equalities]])
    responses = np.vstack([responses, -responses[equalities]])
    # Normalise the rows in the norm of H⁻¹. An infinite length drops a row that no step can affect.
    lengths = np.sqrt(np.maximum(np.sum(A * responses, axis=1), 0))
    lengths[lengths == 0] = np.inf
    gram = A @ responses.T / np.outer(lengths, lengths)
    distances = violations / lengths
    scale = distances.max()
    if not (np.isfinite(gram).all() and 0 < scale < np.inf):
        return step
    system = np.vstack([factor((gram + gram.T) / 2).T, distances / scale])
    try:
        multipliers = nnls(system, np.eye(len(system))[-1], maxiter=_STEPS_PER_CONSTRAINT * len(A))[0]
    except RuntimeError:  # the iteration limit was reached
        return step
    squared_residual = 1 - system[-1] @ multipliers
    if not squared_residual > _INCONSISTENT:
        return step
    return step - (scale / squared_residual * multipliers / lengths) @ responses
