"""The Gram matrix Q of a `Program`: either stored whole and factored, or applied through products with the rows."""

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

# Up to this many rows a factorisation is quicker than conjugate gradients, which also fail on unscaled rows.
_FACTORED_UP_TO = 300
# Conjugate gradients reduce the residual by this factor; the next Newton step corrects the rest.
_RESIDUAL_REDUCTION = 1e-4
_MOST_STEPS = 1000  # a solve by conjugate gradients fails when it reaches this many steps
_MAX_FAILURES = 30  # after this many failed solves, Newton's method gives up
# Fractions of the diagonal that are added to it in turn, since rounding can leave a singular Q slightly indefinite.
_SHIFTS = (0.0, 1e-14, 1e-12, 1e-10, 1e-6)
_GATHER_COST = 4  # the cost of copying a row out of Q, relative to reading the row in place


class Gram(Protocol):
    """What Newton's method needs of a positive semidefinite matrix Q."""

    diagonal: Vector

    @property
    def is_stuck(self) -> bool:
        """Whether so many linear solves have failed that further Newton steps would waste time."""

    def times(self, gamma: Vector) -> Vector:
        """Return Qγ."""

    def solver(self, free: Indices, ridge: Vector, run: Run) -> Solver:
        """Return a function that takes a matrix B and solves (Q[free, free] + diag(ridge))·X = B."""


class DenseGram:
    """A Gram matrix that is stored whole. Its systems are solved by Cholesky factorisation."""

    is_stuck = False

    def __init__(self, Q: Vector) -> None:
        self.Q = Q
        self.diagonal = Q.diagonal()

    def times(self, gamma: Vector) -> Vector:
        used = np.flatnonzero(gamma)
        if _GATHER_COST * len(used) < len(gamma):
            return gamma[used] @ self.Q[used]
        return self.Q @ gamma

    def solver(self, free: Indices, ridge: Vector, run: Run) -> Solver:
        for shift in _SHIFTS:
            matrix = self.Q.take(free, axis=0).take(free, axis=1)
            matrix.flat[:: len(free) + 1] += ridge + shift * self.diagonal[free]
            triangle, failed = lapack.dpotrf(matrix.T, lower=True, clean=False, overwrite_a=True)
            if not failed:
                break
        return lambda columns: lapack.dpotrs(triangle, columns, lower=True)[0]


class ProductGram:
    """The Gram matrix Q = ZZᵀ, which is never formed, so that time and memory grow only with the nonzeros of Z.

    Large systems are solved by conjugate gradients.
    """

    def __init__(self, Z: Matrix) -> None:
        self.Z = sparse.csr_array(Z)
        self.diagonal = squared_norms(Z)
        self.failures = 0

    @property
    def is_stuck(self) -> bool:
        return self.failures >= _MAX_FAILURES

    def times(self, gamma: Vector) -> Vector:
        return self.Z @ (self.Z.T @ gamma)

    def solver(self, free: Indices, ridge: Vector, run: Run) -> Solver:
        # A singleton is a row with one entry, such as a bound on a weight. One singleton for each column is eliminated
        # from the system, which has the effect of scaling that column down in the remaining rows.
        Z = self.Z[free]
        singletons = np.flatnonzero(np.diff(Z.indptr) == 1)
        columns, first = np.unique(Z.indices[Z.indptr[singletons]], return_index=True)
        singletons = singletons[first]
        values = Z.data[Z.indptr[singletons]]
        rest = np.delete(np.arange(len(free)), singletons)
        pivots = values**2 + ridge[singletons]
        damping = np.ones(Z.shape[1])
        damping[columns] = np.sqrt(ridge[singletons] / pivots)
        coupling = Z[rest][:, columns]
        damped = Z[rest] @ sparse.diags_array(damping)
        if len(rest) <= _FACTORED_UP_TO:
            solve_rest = DenseGram(dense(damped @ damped.T)).solver(np.arange(len(rest)), ridge[rest], run)
        else:
            solve_rest = partial(self._conjugate_gradients, damped, ridge[rest], run=run)

        def solve(right_side: Vector) -> Vector:
            x = np.empty(len(right_side))
            reduced = right_side[rest] - coupling @ (values * right_side[singletons] / pivots)
            x[rest] = solve_rest(reduced) if len(rest) else reduced
            x[singletons] = (right_side[singletons] - values * (coupling.T @ x[rest])) / pivots
            return x

        return lambda columns: np.column_stack([solve(column) for column in columns.T])

    def _conjugate_gradients(self, Z: Matrix, ridge: Vector, right_side: Vector, run: Run) -> Vector:
        """Return x with (ZZᵀ + diag(ridge))·x ≈ right_side, using the diagonal as the preconditioner."""
        transposed = Z.T
        scaling = 1 / (squared_norms(Z) + ridge)
        goal = _RESIDUAL_REDUCTION**2 * (right_side @ (scaling * right_side))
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
