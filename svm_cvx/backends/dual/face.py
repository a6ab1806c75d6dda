"""The second-order step of `bcd`: conjugate gradients on the free rows, within their bounds.

In u = Δα·y the dual's quadratic model is ½uᵀ(XXᵀ + diag(curvature))u − gradientᵀu, and each equality fixes a sum of ±u.
Alternating a cheap search for the face with conjugate gradients on it follows Moré and Toraldo ("On the solution of
large quadratic programming problems with bound constraints", 1991). Here coordinate sweeps do that search.
"""

import numpy as np

from svm_cvx.backends.newton.directions import inverse
from svm_cvx.base.arrays import Vector, append_columns, smallest, squared_norms
from svm_cvx.base.grams import SparseGram, weighted_gram
from svm_cvx.base.run import Run

_PRODUCTS = 300  # then the sweeps get another turn, since the face may be wrong
_LENGTHS = (1.0, 0.3, 0.0)  # of a step that is projected; none is shorter than the way to the first bound
_FLAT = 1e-20  # the least curvature assumed, so that a step along a flat direction ends at a bound
_HEAVY = 4  # a column's squared norm, in diagonal entries of its rows
_LEAST_HEAVY, _MOST_HEAVY = 12, 200  # columns: a few cost only a few more products
_LEAST_LIGHT = 0.01  # of a diagonal entry: less would cost the preconditioner its digits


class _Preconditioner:
    """The heavy columns exactly, by Woodbury's formula, and the rest by its diagonal.

    A common word's eigenvalue grows with the number of rows, and after each restart conjugate gradients would have to
    find all of those again. An equality is a column of infinite weight.
    """

    def __init__(self, gram: SparseGram, scaling: Vector, sums: Vector) -> None:
        energies, self.U, self.scaling = gram.squares.T @ scaling, sums, scaling.copy()
        if len(heavy := np.flatnonzero(energies > _HEAVY)) >= _LEAST_HEAVY:
            columns = gram.X[:, heavy[smallest(-energies[heavy], _MOST_HEAVY)]]
            self.U = append_columns(columns, sums)
            self.scaling /= np.maximum(1 - scaling * squared_norms(columns), _LEAST_LIGHT)
        self.heavy = self.U.shape[1] - sums.shape[1]
        self.transposed = self.U.T
        self.core = weighted_gram(self.U, self.scaling) + np.diag(1.0 * (np.arange(self.U.shape[1]) < self.heavy))
        self.solve = inverse(self.core)

    def __call__(self, residual: Vector) -> tuple[Vector, Vector]:
        """A direction that keeps the equalities, and their multipliers."""
        parts = self.solve(self.transposed.dot(self.scaling * residual), 0.0)
        return self.scaling * (residual - self.U.dot(parts)), parts[self.heavy :]

    def keep(self, is_free: Vector) -> None:
        gone = np.flatnonzero((self.scaling > 0) & ~is_free)
        self.core -= weighted_gram(self.U[gone], self.scaling[gone])
        self.scaling[gone], self.solve = 0, inverse(self.core)


class Face:
    def __init__(self, gram: SparseGram, curvature: Vector, low: Vector, high: Vector, sums: Vector) -> None:
        """`sums` has a column for each equality. No row is in two. A row with no room between its bounds stays."""
        self.gram, self.curvature, self.low, self.high, self.sums = gram, curvature, low, high, sums
        diagonal = gram.diagonal + curvature
        self.scaling = (low < high) / np.where(diagonal > 0, diagonal, diagonal.max() or 1.0)  # 0 once a row is bound
        self.products = 0

    def minimise(self, gradient: Vector, excess: Vector, accuracy: float, run: Run) -> tuple[Vector, Vector]:
        """A better u, and the change of the levels. It stops when no row is off by more than `accuracy`."""
        u = self._levelled(np.zeros(len(gradient)), -excess, self.scaling)
        residual, shift = gradient - self._times(u), np.zeros(len(excess))
        direction, previous = np.zeros(len(u)), np.inf
        preconditioner = _Preconditioner(self.gram, self.scaling, self.sums)
        while self.products < _PRODUCTS and not run.expired:
            steepest, means = preconditioner(residual)
            residual, shift = residual - self.sums.dot(means), shift + means
            size = residual @ steepest
            if not (size > 0 and np.abs(residual * (self.scaling > 0)).max() > accuracy):
                break
            direction, previous = steepest + size / previous * direction, size
            image = self._times(direction)
            length = size / max(direction @ image, _FLAT * size)
            step, image = length * direction, length * image
            if (((moved := u + step) < self.low) | (moved > self.high)).any():
                step, image = self._projected(u, step, residual)
                preconditioner.keep(self.scaling > 0)
                previous = np.inf  # a restart
            u, residual = u + step, residual - image
        return u, shift

    def _times(self, u: Vector) -> Vector:
        self.products += 1
        return self.gram.times(u) + self.curvature * u

    def _levelled(self, u: Vector, totals: Vector | float, shares: Vector) -> Vector:
        return u + shares * (self.sums @ self._per_share(totals - u @ self.sums, shares))

    def _per_share(self, totals: Vector, shares: Vector) -> Vector:
        wholes = shares @ np.abs(self.sums)
        return totals / np.where(wholes > 0, wholes, np.inf)

    def _projected(self, u: Vector, step: Vector, residual: Vector) -> tuple[Vector, Vector]:
        """The longest of a few clipped steps that gains. The rows that it brings to a bound stay there."""
        room = np.where(step != 0, (np.where(step > 0, self.high, self.low) - u) / step, np.inf)
        for length in np.maximum(_LENGTHS, room.min()):
            scaling = self.scaling * (room > length)
            projected = self._levelled(np.clip(u + length * step, self.low, self.high) - u, 0.0, scaling)
            image = self._times(projected)
            if projected @ (residual - image / 2) > 0:
                break
        self.scaling = scaling
        return projected, image
