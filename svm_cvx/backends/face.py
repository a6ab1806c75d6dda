"""The second-order step of `bcd`: conjugate gradients on the free rows, within their bounds.

In u = Δα·y the dual's quadratic model is ½uᵀ(XXᵀ + diag(bend))u − wantedᵀu, and the balance fixes Σu.
"""

import numpy as np
from scipy import sparse

from svm_cvx.base.arrays import Matrix, Vector, squared_norms
from svm_cvx.base.run import Run

_PRODUCTS = 300


class Face:
    def __init__(self, X: Matrix, bend: Vector, low: Vector, high: Vector, balanced: bool) -> None:
        self.low, self.high, self.balanced = low, high, balanced
        diagonal = squared_norms(X) + bend
        self.scaling = 1 / np.where(diagonal > 0, diagonal, diagonal.max() or 1.0)  # 0 once a row is bound
        # A column that one row alone uses, as most words are, adds to the diagonal only.
        counts = np.bincount(X.indices, minlength=X.shape[1])
        self.X = sparse.csr_array(X[:, np.flatnonzero(counts > 1)])
        self.transposed = self.X.T
        self.ridge = np.maximum(diagonal - squared_norms(self.X), bend)
        self.products = 0

    def minimise(self, wanted: Vector, imbalance: float, accuracy: float, run: Run) -> tuple[Vector, float]:
        """A better u, and the change of the offset. It stops when no row is off by more than `accuracy`."""
        u = self._levelled(np.zeros(len(wanted)), -imbalance, self.scaling)
        residual, shift = wanted - self._times(u), 0.0
        direction, previous = np.zeros(len(u)), np.inf
        while self.products < _PRODUCTS and self.scaling.any() and not run.expired:
            mean = float(self.scaling @ residual / self.scaling.sum()) * self.balanced
            residual, shift = residual - mean, shift + mean
            if not np.abs(residual[self.scaling > 0]).max() > accuracy:
                break
            size = residual @ (self.scaling * residual)
            direction, previous = self.scaling * residual + size / previous * direction, size
            image = self._times(direction)
            length = size / max(direction @ image, 1e-20 * size)
            step, image = length * direction, length * image
            if ((u + step < self.low) | (u + step > self.high)).any():
                step, image = self._bent_at_bounds(u, step, residual)
                previous = np.inf  # a restart
            u, residual = u + step, residual - image
        return u, shift

    def _times(self, u: Vector) -> Vector:
        self.products += 1
        return self.X @ (self.transposed @ u) + self.ridge * u

    def _levelled(self, u: Vector, total: float, shares: Vector) -> Vector:
        return u + (total - u.sum()) / shares.sum() * shares if self.balanced and shares.any() else u

    def _bent_at_bounds(self, u: Vector, step: Vector, residual: Vector) -> tuple[Vector, Vector]:
        """The longest of a few clipped steps that gains. The rows that it brings to a bound stay there."""
        room = np.where(step != 0, (np.where(step > 0, self.high, self.low) - u) / step, np.inf)
        for length in np.maximum([1.0, 0.3, 0.0], room.min()):
            scaling = self.scaling * (room > length)
            bent = self._levelled(np.clip(u + length * step, self.low, self.high) - u, 0.0, scaling)
            image = self._times(bent)
            if bent @ (residual - image / 2) > 0:
                break
        self.scaling = scaling
        return bent, image
