"""Newton steps that keep to the constraints on w."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import nnls

from svm_cvx.base.arrays import Vector, dense
from svm_cvx.kernels.definiteness import factor
from svm_cvx.standard.constraints import Constraints

MOST_CONSTRAINTS = 500  # each step factors a matrix of their number squared

_INCONSISTENT = 1e-12
_STEPS_A_CONSTRAINT = 30


def kept_feasible(step: Vector, w: Vector, constraints: Constraints, solve: Callable[[Vector], Vector]) -> Vector:
    """The nearest step, in the metric of the matrix that `solve` inverts, after which w is feasible.

    That is a least-distance problem, and so one of nonnegative least squares (Lawson and Hanson, "Solving least
    squares problems", chapter 23). The step may have further entries, after those of w. If none is found, it stays.
    """
    if len(constraints) == 0:
        return step
    excess = constraints.A @ (w + step[: len(w)]) - constraints.h
    twice = np.flatnonzero(constraints.equality)  # an equality is two inequalities
    excess = np.r_[excess, -excess[twice]]
    if not (excess > 0).any():
        return step
    A = np.pad(dense(constraints.A), ((0, 0), (0, len(step) - len(w))))
    responses = np.array([solve(row) for row in A])
    A, responses = np.vstack([A, -A[twice]]), np.vstack([responses, -responses[twice]])
    lengths = np.sqrt(np.maximum(np.sum(A * responses, axis=1), 0))
    lengths[lengths == 0] = np.inf
    gram, distances = A @ responses.T / np.outer(lengths, lengths), excess / lengths
    if not (np.isfinite(gram).all() and 0 < (scale := distances.max()) < np.inf):
        return step
    system = np.vstack([factor((gram + gram.T) / 2).T, distances / scale])
    try:
        multipliers = nnls(system, np.eye(len(system))[-1], maxiter=_STEPS_A_CONSTRAINT * len(A))[0]
    except RuntimeError:  # out of steps
        return step
    rest = 1 - system[-1] @ multipliers
    return step - (scale / rest * multipliers / lengths) @ responses if rest > _INCONSISTENT else step
