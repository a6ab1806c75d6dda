"""The second-order step of `bcd`: conjugate gradients on the free rows, within their bounds.

In u = Δα·y the dual's quadratic model is ½uᵀ(XXᵀ + diag(curvature))u − gradientᵀu, and each equality fixes a sum of ±u.
Alternating a cheap search for the face with conjugate gradients on it follows Moré and Toraldo ("On the solution of
large quadratic programming problems with bound constraints", 1991). Here coordinate sweeps do that search.
"""

import numpy as np

from svm_cvx.base.arrays import Vector
from svm_cvx.base.grams import SparseGram
from svm_cvx.base.run import Run

_PRODUCTS = 300  # then the sweeps get another turn, since the face may be wrong
_LENGTHS = (1.0, 0.3, 0.0)  # of a step that is projected; none is shorter than the way to the first bound
_FLAT = 1e-20  # the least curvature assumed, so that a step along a flat direction ends at a bound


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
        while self.products < _PRODUCTS and self.scaling.any() and not run.expired:
            means = self._per_share((self.scaling * residual) @ self.sums, self.scaling)
            residual, shift = residual - self.sums @ means, shift + means
            if not np.abs(residual[self.scaling > 0]).max() > accuracy:
                break
            size = residual @ (self.scaling * residual)
            direction, previous = self.scaling * residual + size / previous * direction, size
            image = self._times(direction)
            length = size / max(direction @ image, _FLAT * size)
            step, image = length * direction, length * image
            if ((u + step < self.low) | (u + step > self.high)).any():
                step, image = self._projected(u, step, residual)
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
