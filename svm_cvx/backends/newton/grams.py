"""Gram matrices for the Newton method: held whole and factored, or applied as products."""

from collections.abc import Callable
from functools import partial
from typing import Protocol

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from svm_cvx.backends.conjugate_gradients import conjugate_steps
from svm_cvx.base.arrays import Indices, Matrix, Vector, dense, squared_norms
from svm_cvx.base.run import Run

Solver = Callable[[Vector], Vector]

_FACTORED_UP_TO = 300  # rows; so few are quicker to factor, and conjugate gradients fail on unscaled ones
_REDUCTION = 1e-4  # of the residual: the next Newton step mends the rest
_MOST_STEPS, _MOST_FAILURES = 1000, 30  # of one solve; solves that take so many
_SHIFTS = (0.0, 1e-14, 1e-12, 1e-10, 1e-6)  # of the diagonal: round-off can leave a singular Q slightly indefinite
_GATHER_COST = 4  # of picking a row of Q, over reading it in place


class Gram(Protocol):
    diagonal: Vector

    @property
    def is_stuck(self) -> bool:
        """Whether its solves fail, so that further Newton steps would be time lost."""

    def times(self, gamma: Vector) -> Vector: ...

    def solver(self, free: Indices, ridge: Vector, run: Run) -> Solver:
        """A function that solves (Q[free, free] + diag(ridge))·X = columns."""


class DenseGram:
    is_stuck = False

    def __init__(self, Q: Vector) -> None:
        self.Q, self.diagonal = Q, Q.diagonal()

    def times(self, gamma: Vector) -> Vector:
        used = np.flatnonzero(gamma)
        return gamma[used] @ self.Q[used] if _GATHER_COST * len(used) < len(gamma) else self.Q @ gamma

    def solver(self, free: Indices, ridge: Vector, run: Run) -> Solver:
        for extra in _SHIFTS:
            matrix = self.Q.take(free, axis=0).take(free, axis=1)
            matrix.flat[:: len(free) + 1] += ridge + extra * self.diagonal[free]
            triangle, failed = lapack.dpotrf(matrix.T, lower=True, clean=False, overwrite_a=True)
            if not failed:
                break
        return lambda columns: lapack.dpotrs(triangle, columns, lower=True)[0]


class ProductGram:
    """Q = ZZᵀ, never formed: time and memory follow the nonzeros of Z. Large solves are by conjugate gradients."""

    def __init__(self, Z: Matrix) -> None:
        self.Z, self.diagonal = sparse.csr_array(Z), squared_norms(Z)
        self.failures = 0

    @property
    def is_stuck(self) -> bool:
        return self.failures >= _MOST_FAILURES

    def times(self, gamma: Vector) -> Vector:
        return self.Z @ (self.Z.T @ gamma)

    def solver(self, free: Indices, ridge: Vector, run: Run) -> Solver:
        # A row with one entry, such as a bound on a weight, is eliminated: it only damps its column.
        Z = self.Z[free]
        lone = np.flatnonzero(np.diff(Z.indptr) == 1)
        columns, first = np.unique(Z.indices[Z.indptr[lone]], return_index=True)
        lone = lone[first]
        values, rest = Z.data[Z.indptr[lone]], np.delete(np.arange(len(free)), lone)
        pivots, damping = values**2 + ridge[lone], np.ones(Z.shape[1])
        damping[columns] = np.sqrt(ridge[lone] / pivots)
        coupling, damped = Z[rest][:, columns], Z[rest] @ sparse.diags_array(damping)
        if len(rest) <= _FACTORED_UP_TO:
            solve_rest = DenseGram(dense(damped @ damped.T)).solver(np.arange(len(rest)), ridge[rest], run)
        else:
            solve_rest = partial(self._conjugate_gradients, damped, ridge[rest], run=run)

        def solve(right_side: Vector) -> Vector:
            x, reduced = np.empty(len(right_side)), right_side[rest] - coupling @ (values * right_side[lone] / pivots)
            x[rest] = solve_rest(reduced) if len(rest) else reduced
            x[lone] = (right_side[lone] - values * (coupling.T @ x[rest])) / pivots
            return x

        return lambda columns: np.column_stack([solve(column) for column in columns.T])

    def _conjugate_gradients(self, Z: Matrix, ridge: Vector, right_side: Vector, run: Run) -> Vector:
        """The x with (ZZᵀ + diag(ridge))·x ≈ right_side."""
        transposed = Z.T
        scaling = 1 / (squared_norms(Z) + ridge)
        goal = _REDUCTION**2 * (right_side @ (scaling * right_side))
        steps = conjugate_steps(
            lambda direction: Z @ (transposed @ direction) + ridge * direction,
            lambda residual: scaling * residual,
            right_side.copy(),
            lambda square: square <= goal or run.expired,
        )
        x = np.zeros(len(right_side))
        for count, step in enumerate(steps, 1):
            x += step
            if count == _MOST_STEPS:
                self.failures += 1
                break
        return x
