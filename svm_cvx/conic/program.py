"""A cone program, the form to which CVXPY reduces any convex problem:

    min  ½xᵀQx + cᵀx + constant   subject to  b − Ax ∈ K.

K is a product of cones, and K* is its dual cone. By weak duality, any x and any multipliers z ∈ K* with Qx + c + Aᵀz =
0 prove that the optimum is at least D = −½xᵀQx − bᵀz + constant.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from svm_cvx.base.arrays import Indices, Matrix, Vector
from svm_cvx.base.roundoff import roundoff
from svm_cvx.conic.cones import Cone, Moves


class ConicPoint(NamedTuple):
    """The unknowns x and the multipliers z of a cone program."""

    x: Vector
    z: Vector

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.x).all() and np.isfinite(self.z).all())


@dataclass(frozen=True, eq=False)
class ConeProgram:
    Q: Matrix  # symmetric; Q and A are sparse, in CSC format
    c: Vector
    constant: float
    A: Matrix
    b: Vector
    cones: list[Cone]  # one object for each kind of cone, in the order of the rows

    def spans(self) -> Iterator[tuple[Cone, slice]]:
        """Yield each kind of cone with the slice of its rows."""
        start = 0
        for cone in self.cones:
            stop = start + len(cone.owners)
            yield cone, slice(start, stop)
            start = stop

    @cached_property
    def owners(self) -> Indices:
        """For each row, the index of its cone among the cones of all kinds."""
        sizes = np.concatenate([np.zeros(0, np.intp), *(cone.sizes for cone in self.cones)])
        return np.repeat(np.arange(len(sizes)), sizes)

    @cached_property
    def magnitudes(self) -> Self:
        """The program with the absolute values of Q, c, A and b."""
        return replace(self, Q=abs(self.Q), c=np.abs(self.c), A=abs(self.A), b=np.abs(self.b))

    @cached_property
    def is_curved(self) -> Vector:
        """For each unknown, whether it occurs in ½xᵀQx. The bound D does not depend on the other unknowns."""
        return self.Q.diagonal() > 0

    @property
    def without_objective(self) -> Self:
        """The program with the objective 0. A positive lower bound on its optimum proves that no point is feasible."""
        return replace(self, Q=sparse.csc_array(self.Q.shape), c=np.zeros(len(self.c)), constant=0.0)

    def primal_value(self, x: Vector) -> float:
        """Return the objective at x, without the constant."""
        return float(x @ (self.Q @ x) / 2 + self.c @ x)

    def dual_value(self, point: ConicPoint) -> float:
        """Return D at this point, without the constant. It is a bound only if z ∈ K* and the gradient is 0."""
        return float(-point.x @ (self.Q @ point.x) / 2 - self.b @ point.z)

    def gradient(self, point: ConicPoint) -> Vector:
        """Return the Lagrangian's gradient in x, Qx + c + Aᵀz."""
        return self.Q @ point.x + self.c + self.A.T @ point.z

    def gradient_sizes(self, point: ConicPoint) -> Vector:
        """Return, for each entry of the gradient, the sum of its terms' magnitudes."""
        return self.magnitudes.gradient(ConicPoint(np.abs(point.x), np.abs(point.z)))

    def gradient_errors(self, point: ConicPoint) -> Vector:
        """Return, for each entry of the gradient, the rounding error allowed for computing it."""
        return self._relative_errors * self.gradient_sizes(point)

    @cached_property
    def _relative_errors(self) -> Vector:
        """For each entry of the gradient, the relative rounding error of a sum with its number of terms."""
        term_counts = 1 + np.diff(self.Q.indptr) + np.diff(self.A.indptr)
        counts, places = np.unique(term_counts, return_inverse=True)
        return np.array([roundoff(count) for count in counts])[places]

    def unexplained_gradient(self, point: ConicPoint) -> Vector:
        """Return the gradient, with 0 for each entry that is within its rounding error."""
        gradient = self.gradient(point)
        return np.where(np.abs(gradient) <= self.gradient_errors(point), 0.0, gradient)

    def typical_sizes(self, x: Vector) -> Vector:
        """Return a size for each unknown: |x| plus `least_sizes`, so that it does not vanish where x does."""
        return np.abs(x) + self.least_sizes(x)

    def least_sizes(self, x: Vector) -> Vector:
        """Return the size that the constraints' constants suggest for each unknown, capped by x's largest entry."""
        return np.minimum(self._sizes_from_constants, np.abs(x).max(initial=0))

    @cached_property
    def _sizes_from_constants(self) -> Vector:
        """For each unknown j, the least |bᵢ/Aᵢⱼ| over its rows with bᵢ ≠ 0.

        An unknown that has no such row gets the largest of the other unknowns' values.
        """
        entries = self.A.tocoo()
        has_constant = (self.b[entries.row] != 0) & (entries.data != 0)
        ratios = np.abs(self.b[entries.row[has_constant]] / entries.data[has_constant])
        least = np.full(len(self.c), np.inf)
        np.minimum.at(least, entries.col[has_constant], ratios)
        return np.minimum(least, least.max(initial=0, where=least < np.inf))

    def objective_size(self, x: Vector) -> float:
        """Return the sum of the magnitudes of the objective's terms at `least_sizes`.

        The data bound those sizes, so a huge x cannot inflate the result.
        """
        sizes = self.least_sizes(x)
        return float(sizes @ (self.magnitudes.Q @ sizes) / 2 + self.magnitudes.c @ sizes)

    def in_dual_cone(self, z: Vector) -> Vector:
        """Return a point of K* near z."""
        return np.concatenate([np.zeros(0), *(cone.nearby(z[span]) for cone, span in self.spans())])

    def moves(self, z: Vector) -> Moves:
        """Return the ellipsoid in which this z of K* can move and stay in K*."""
        found = [cone.moves(z[span]) for cone, span in self.spans()]
        directions = sparse.block_diag([sparse.csr_array((0, 0)), *(each.directions for each in found)], format="csr")
        return Moves(directions, np.concatenate([np.zeros(0), *(each.radii for each in found)]))
