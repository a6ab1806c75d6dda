"""The geometry of the dual cone K*, in which a cone program's multipliers z must lie.

Each class is named after a primal cone, and describes its dual. One object holds all the program's cones of its kind,
whose rows are consecutive. `kkt.conic_repair` uses its two methods to correct a solver's z:

- `nearby` moves any z into K*. A z that is already inside by more than rounding error is left alone.
- `moves` tells how z can change and stay in K*. The moves are the axes of an ellipsoid like Dikin's, in which an
  interior-point method steps: wide along the boundary, and thin across it.

For example, for inequalities K* is z ≥ 0. `nearby` gives max(z, 0), and each zᵢ may move by up to zᵢ.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np
from scipy import sparse, special

from svm_cvx.base.arrays import Indices, Matrix, Vector
from svm_cvx.base.roundoff import EPS, roundoff

_SAFETY_MARGIN = 4 * EPS  # a point is put this far inside, in relative terms, so that rounding cannot leave it outside


class Moves(NamedTuple):
    """The axes of an ellipsoid: z + directions @ (radii · u) stays in K* while ‖u‖ is well below 1."""

    directions: Matrix  # one column for each axis
    radii: Vector


@dataclass(frozen=True, eq=False)
class Cone(ABC):
    """All of a program's cones of one kind."""

    sizes: Indices  # the number of rows of each cone. A linear constraint is a cone of one row

    name: ClassVar[str]

    @cached_property
    def owners(self) -> Indices:
        """For each row, the index of its cone."""
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    @cached_property
    def starts(self) -> Indices:
        """The first row of each cone."""
        return np.cumsum(self.sizes) - self.sizes

    def sums(self, values: Vector) -> Vector:
        """Return the sum of the values over the rows of each cone."""
        return np.add.reduceat(values, self.starts)

    @abstractmethod
    def nearby(self, z: Vector) -> Vector:
        """Return a point of K* near z. It need not be the nearest."""

    @abstractmethod
    def moves(self, z: Vector) -> Moves:
        """Return the ellipsoid in which this z of K* can move."""


class ZeroCone(Cone):
    """Equalities, whose multipliers are free."""

    name = "equalities"

    def nearby(self, z: Vector) -> Vector:
        return z

    def moves(self, z: Vector) -> Moves:
        return Moves(sparse.eye_array(len(z)), np.full(len(z), np.inf))


class Orthant(Cone):
    """Inequalities: z ≥ 0."""

    name = "inequalities"

    def nearby(self, z: Vector) -> Vector:
        return np.maximum(z, 0)

    def moves(self, z: Vector) -> Moves:
        return Moves(sparse.eye_array(len(z)), z)


class _SmoothCone(Cone):
    """A cone ψ(z) ≥ 0 for a concave ψ. Each cone has one row, its *head*, in which ψ has the derivative ±1."""

    def _moves(self, z: Vector, heads: Indices, gradient: Vector, depths: Vector, widths: Vector) -> Moves:
        """Return the moves from z, given the gradient of ψ and each cone's *depth* ψ(z). There are three kinds.

        - A head moves alone, by its cone's depth.
        - Any other row moves by its entry of `widths`, and the head follows so that ψ is unchanged to first order.
        - A whole cone is scaled.
        """
        rows = np.arange(len(z))
        head_of_row = heads[self.owners]
        head_changes = -gradient / gradient[head_of_row]
        head_changes[heads] = 0
        tangents = sparse.eye_array(len(z)) + sparse.csr_array((head_changes, (head_of_row, rows)), (len(z), len(z)))
        rays = sparse.csr_array((z, (rows, self.owners)))
        radii = widths.copy()
        radii[heads] = depths
        return Moves(sparse.hstack([tangents, rays]), np.r_[radii, np.ones(len(heads))])


class SecondOrderCone(_SmoothCone):
    """z₀ ≥ ‖(z₁, z₂, …)‖."""

    name = "second-order cones"

    def _norms(self, z: Vector) -> Vector:
        """Return ‖(z₁, z₂, …)‖ for each cone."""
        squares = z**2
        squares[self.starts] = 0
        return np.sqrt(self.sums(squares))

    def nearby(self, z: Vector) -> Vector:
        z = z.copy()
        z[self.starts] = np.maximum(z[self.starts], (1 + _SAFETY_MARGIN) * self._norms(z))
        return z

    def moves(self, z: Vector) -> Moves:
        norms = self._norms(z)
        depths = z[self.starts] - norms
        gradient = -_ratios(z, norms[self.owners])
        gradient[self.starts] = 1
        widths = np.sqrt(depths * z[self.starts])[self.owners]
        return self._moves(z, self.starts, gradient, depths, widths)


class ExponentialCone(_SmoothCone):
    """(−u, v, w) with u ≥ 0, w ≥ 0 and v ≥ u·log(u/w) − u."""

    name = "exponential cones"

    def nearby(self, z: Vector) -> Vector:
        w = np.maximum(z[2::3], 0)
        u = np.where(w > 0, np.maximum(-z[::3], 0), 0)
        entropy = special.rel_entr(u, w)
        v = np.maximum(z[1::3], entropy - u + _SAFETY_MARGIN * (np.abs(entropy) + u))
        return np.column_stack([-u, v, w]).ravel()

    def moves(self, z: Vector) -> Moves:
        u = -z[::3]
        w = z[2::3]
        depths = z[1::3] + u - special.rel_entr(u, w)
        quotients = _ratios(u, w)
        gradient = np.column_stack([np.log(np.where(u > 0, quotients, 1)), np.ones(len(u)), quotients]).ravel()
        fractions = np.sqrt(_ratios(depths, np.maximum(u, depths)))
        widths = np.abs(z) * fractions[self.owners]
        return self._moves(z, self.starts + 1, gradient, depths, widths)


@dataclass(frozen=True, eq=False)
class PowerCone(_SmoothCone):
    """(u, w) with u ≥ 0 and Π(uᵢ/aᵢ)^aᵢ ≥ |w|, where the exponents a sum to 1."""

    exponents: Vector  # the exponent aᵢ of each row, and 0 in the row of a w

    name = "power cones"

    @cached_property
    def _heads(self) -> Indices:
        return self.starts + self.sizes - 1

    def _means(self, z: Vector) -> Vector:
        """Return the weighted geometric mean Π(uᵢ/aᵢ)^aᵢ of each cone."""
        return np.multiply.reduceat(_ratios(z, self.exponents) ** self.exponents, self.starts)

    def nearby(self, z: Vector) -> Vector:
        inside = np.maximum(z, 0)
        limits = (1 - _SAFETY_MARGIN * self.sizes) * self._means(inside)
        inside[self._heads] = np.clip(z[self._heads], -limits, limits)
        return inside

    def moves(self, z: Vector) -> Moves:
        means = self._means(z)
        w = z[self._heads]
        depths = means - np.abs(w)
        gradient = _ratios(self.exponents * np.abs(w)[self.owners], z)
        gradient[self._heads] = -np.copysign(1, w)
        fractions = np.where(w == 0, 1, np.sqrt(_ratios(depths, means)))
        widths = z * fractions[self.owners]
        return self._moves(z, self._heads, gradient, depths, widths)


class SemidefiniteCone(Cone):
    """Semidefinite matrices. A cone's rows are the upper triangle by columns, times √2 off the diagonal."""

    name = "semidefinite cones"

    def nearby(self, z: Vector) -> Vector:
        parts = []
        for part in np.split(z, self.starts[1:]):
            triangle = Triangle.of(len(part))
            values = np.linalg.eigvalsh(triangle.matrix(part))
            least = roundoff(len(values)) * np.abs(values).max()  # the error of a computed eigenvalue
            shift = max(least - values[0], 0)
            parts.append(part + shift * (triangle.rows == triangle.columns))  # add shift·I to the matrix
        return np.concatenate(parts)

    def moves(self, z: Vector) -> Moves:
        """Return a move vᵢvⱼᵀ + vⱼvᵢᵀ for each pair of eigenvectors, with the radius √(λᵢλⱼ)."""
        directions = []
        radii = []
        for part in np.split(z, self.starts[1:]):
            triangle = Triangle.of(len(part))
            i, j, factors = triangle
            values, V = np.linalg.eigh(triangle.matrix(part))
            products = V[np.ix_(i, i)] * V[np.ix_(j, j)] + V[np.ix_(i, j)] * V[np.ix_(j, i)]
            directions.append(sparse.csr_array(products * np.outer(factors, factors) / 2))
            roots = np.sqrt(np.maximum(values, 0))
            radii.append(roots[i] * roots[j])
        return Moves(sparse.block_diag(directions), np.concatenate(radii))


class Triangle(NamedTuple):
    """For each row of a semidefinite cone, its row and column in the symmetric matrix, and its factor 1 or √2."""

    rows: Indices
    columns: Indices
    factors: Vector

    @classmethod
    def of(cls, entries: int) -> "Triangle":
        """Return the layout of a cone with this many rows, which is n(n + 1)/2 for an n × n matrix."""
        columns, rows = np.tril_indices(int(np.sqrt(2 * entries)))
        return cls(rows, columns, np.where(rows == columns, 1, np.sqrt(2)))

    @property
    def places(self) -> Indices:
        """For each entry of the matrix, the cone's row that holds it."""
        side = self.rows[-1] + 1
        indices = np.arange(len(self.rows))
        places = np.zeros((side, side), np.intp)
        places[self.rows, self.columns] = indices
        places[self.columns, self.rows] = indices
        return places

    def matrix(self, part: Vector) -> Vector:
        """Return the symmetric matrix whose cone has the rows `part`."""
        return (part / self.factors)[self.places]


def _ratios(numerators: Vector, denominators: Vector) -> Vector:
    """Return the quotients, with 0 wherever the denominator is not positive."""
    return np.divide(numerators, denominators, out=np.zeros(len(numerators)), where=denominators > 0)
