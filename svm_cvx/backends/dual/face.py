"""The second-order step of `bcd`: conjugate gradients on the free rows, within their bounds.

In u = Δα·y the dual's quadratic model is ½uᵀ(XXᵀ + diag(curvature))u − gradientᵀu, and each equality fixes a sum of ±u.
A *face* of the box of bounds is the set of points at which given rows are at their bounds and the others are free.
Alternating a cheap search for the face with conjugate gradients on it follows Moré and Toraldo ("On the solution of
large quadratic programming problems with bound constraints", 1991). Here coordinate sweeps do that search.
"""

import numpy as np

from svm_cvx.backends.conjugate_gradients import conjugate_steps
from svm_cvx.backends.newton.directions import inverse
from svm_cvx.base.arrays import Vector, append_columns, smallest, squared_norms
from svm_cvx.base.grams import SparseGram, weighted_gram
from svm_cvx.base.run import Run

_PRODUCTS = 300  # after this many matrix products the sweeps resume, since the face may be wrong
_HEAVY = 4  # a column is heavy if its squared norm exceeds this, with the rows scaled to a unit diagonal
_LEAST_HEAVY = 12  # fewer heavy columns than this are ignored, since they cost only a few more products
_MOST_HEAVY = 200  # at most this many heavy columns are treated exactly
_LEAST_LIGHT = 0.01  # the other columns keep at least this fraction of a diagonal entry, to limit round-off


class _Preconditioner:
    """An approximate inverse that treats heavy columns of X exactly, by Woodbury's formula, and the rest as diagonal.

    A heavy column, such as a common word in text, gives XXᵀ an eigenvalue that grows with the number of rows. Conjugate
    gradients would have to find these eigenvalues again after each restart. An equality is a column of infinite weight.
    """

    def __init__(self, gram: SparseGram, scaling: Vector, sums: Vector) -> None:
        self.sums = self.U = sums
        self.scaling = scaling.copy()
        energies = gram.squares.T @ scaling
        heavy = np.flatnonzero(energies > _HEAVY)
        if len(heavy) >= _LEAST_HEAVY:
            columns = gram.X[:, heavy[smallest(-energies[heavy], _MOST_HEAVY)]]
            self.U = append_columns(columns, sums)
            self.scaling /= np.maximum(1 - scaling * squared_norms(columns), _LEAST_LIGHT)
        self.heavy = self.U.shape[1] - sums.shape[1]
        self.transposed = self.U.T
        self.core = weighted_gram(self.U, self.scaling) + np.diag(1.0 * (np.arange(self.U.shape[1]) < self.heavy))
        self.solve = inverse(self.core)
        self.multipliers = np.zeros(sums.shape[1])  # of the equalities, summed over the calls

    def __call__(self, residual: Vector) -> Vector:
        """Return a direction that keeps the equalities, and subtract their multipliers' term from `residual`."""
        parts = self.solve(self.transposed.dot(self.scaling * residual), 0.0)
        direction = self.scaling * (residual - self.U.dot(parts))
        residual -= self.sums.dot(parts[self.heavy :])
        self.multipliers += parts[self.heavy :]
        return direction

    def keep(self, is_free: Vector) -> None:
        """Remove the rows that are no longer free."""
        gone = np.flatnonzero((self.scaling > 0) & ~is_free)
        self.core -= weighted_gram(self.U[gone], self.scaling[gone])
        self.scaling[gone] = 0
        self.solve = inverse(self.core)


class Face:
    def __init__(self, gram: SparseGram, curvature: Vector, low: Vector, high: Vector, sums: Vector) -> None:
        """`sums` has a column for each equality. No row is in two. A row whose bounds are equal is fixed."""
        self.gram = gram
        self.curvature = curvature
        self.low = low
        self.high = high
        self.sums = sums
        diagonal = gram.diagonal + curvature
        self.scaling = (low < high) / np.where(diagonal > 0, diagonal, diagonal.max() or 1.0)  # 0 once a row is bound
        self.products = 0

    def minimise(self, gradient: Vector, excess: Vector, accuracy: float, run: Run) -> tuple[Vector, Vector]:
        """Return a better u, and the change of the multipliers. Stop once no row's residual exceeds `accuracy`."""
        u = self._with_sums(np.zeros(len(gradient)), -excess, self.scaling)
        residual = gradient - self._times(u)
        preconditioner = _Preconditioner(self.gram, self.scaling, self.sums)

        def is_solved(_: float) -> bool:
            violation = np.abs(residual * (self.scaling > 0)).max()
            return not violation > accuracy or self.products >= _PRODUCTS or run.expired

        while True:
            for step in conjugate_steps(self._times, preconditioner, residual, is_solved):
                moved = u + step
                if ((moved < self.low) | (moved > self.high)).any():
                    break
                u = moved
            else:
                return u, preconditioner.multipliers
            # The step has met a bound, so conjugate gradients start again on a smaller face.
            step, image = self._projected(u, step, residual)
            preconditioner.keep(self.scaling > 0)
            u += step
            residual -= image

    def _times(self, u: Vector) -> Vector:
        self.products += 1
        return self.gram.times(u) + self.curvature * u

    def _with_sums(self, u: Vector, totals: Vector | float, scaling: Vector) -> Vector:
        """Return u, corrected in proportion to `scaling` so that the equalities' sums are these totals."""
        wholes = scaling @ np.abs(self.sums)
        corrections = (totals - u @ self.sums) / np.where(wholes > 0, wholes, np.inf)
        return u + scaling * (self.sums @ corrections)

    def _projected(self, u: Vector, step: Vector, residual: Vector) -> tuple[Vector, Vector]:
        """Return a step within the bounds, and its product with the Hessian.

        The step is the given one, clipped, if that lowers the model. Otherwise it ends at the first bound.
        Rows that reach a bound are fixed there.
        """
        distances = np.where(step > 0, self.high, self.low) - u
        to_bounds = np.divide(distances, step, out=np.full(len(u), np.inf), where=step != 0)
        for length in (1.0, to_bounds.min()):
            scaling = np.where(to_bounds > length, self.scaling, 0.0)
            projected = self._with_sums(np.clip(u + length * step, self.low, self.high) - u, 0.0, scaling)
            image = self._times(projected)
            if projected @ (residual - image / 2) > 0:
                break
        self.scaling = scaling
        return projected, image
