"""What every loss offers."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from svm_cvx.base import lazy_cvxpy as cp
from svm_cvx.base.arrays import Indices, Vector
from svm_cvx.data.terms import Terms
from svm_cvx.standard.cones import Cones

Domain = dict[str, "cp.Constraint"]


@dataclass(frozen=True, eq=False)
class Loss(ABC):
    """A convex cost of the slack ξ = max(margin residual, 0), with its conjugate φ(α) = max αξ − loss(ξ).

    The methods work row by row. A method that suits only some losses asks for one of the traits.
    """

    costs: Any  # C; once `weighted`, a Cᵢ for each row

    allows_slack: ClassVar[bool] = True  # if not, the problem may have no feasible point
    is_piecewise_linear: ClassVar[bool] = False  # so φ = 0 within the bounds, and a margin does not determine its α
    is_piecewise_quadratic: ClassVar[bool] = False  # or linear: the problem is a quadratic program
    has_box: ClassVar[bool] = False  # α ≤ C
    is_mixed: ClassVar[bool] = False  # its shape differs from term to term, and some α may have a bound

    gap_conditions: ClassVar[tuple[str, ...]]  # the KKT conditions whose residuals are terms of the gap

    def weighted(self, terms: Terms) -> Self:
        return replace(self, costs=self.costs * terms.weights)

    def take(self, rows: Indices | slice) -> Self:
        return replace(self, costs=self.costs[rows])

    def rescaled(self, scale: float) -> Self:
        """The loss for slacks and α that are divided by this scale, and so an objective divided by its square."""
        return replace(self, costs=self.costs / scale)

    @property
    def is_zero(self) -> bool:
        return bool(self.costs == 0)

    @property
    def alpha_scale(self) -> float:
        """A size for α: C, where that is one."""
        return float(self.costs) if 0 < self.costs < math.inf else 1.0

    # The primal side.

    @abstractmethod
    def value(self, slack: Vector) -> Vector: ...

    @abstractmethod
    def slope(self, margin_residual: Vector) -> Vector:
        """The least α that is optimal at this margin residual."""

    @abstractmethod
    def curvature(self, slack: Vector) -> Vector:
        """The second derivative, for slack > 0."""

    def piece(self, margin_residual: Vector) -> Vector:
        """The index of the piece that each margin residual lies in. Within a piece the loss has one formula."""
        return margin_residual > 0

    def least_slack(self, margin_residual: Vector) -> Vector:
        return np.maximum(margin_residual, 0)

    def feasibility_scale(self, margins: Vector, targets: Vector) -> float:
        """The least factor ≥ 1 on (w, b) that makes the loss finite."""
        return 1.0

    @property
    def condition_number(self) -> float:
        """The factor by which the loss magnifies a relative error in the slack."""
        return 1.0

    def smoothed_slope(self, margin_residual: Vector, width: float) -> Vector:
        """The slope, with the kink at 0 spread over `width`."""
        return self.slope(np.maximum(margin_residual, width / 2)) * ramp(margin_residual, width)

    def smoothed_curvature(self, margin_residual: Vector, width: float) -> Vector:
        """The derivative of `smoothed_slope`, for rows that are `curved`."""
        slack = np.maximum(margin_residual, width / 2)
        return np.where(margin_residual < width / 2, self.slope(slack) / width, self.curvature(slack))

    def curved(self, margin_residual: Vector, width: float) -> Indices:
        """The rows where the smoothed loss has curvature."""
        return np.flatnonzero(margin_residual > -width / 2)

    @abstractmethod
    def least_between(self, low: float, high: float, signs: Vector, kinks: Vector) -> tuple[float, float]:
        """The ends of the interval of t that minimise Σ loss(signᵢ·(kinkᵢ − t)), known to lie within these."""

    # The dual side.

    @property
    @abstractmethod
    def upper(self) -> Vector:
        """The bound on α. A row that costs nothing has α = 0 under any loss."""

    @abstractmethod
    def conjugate(self, alpha: Vector) -> Vector:
        """φ(α), for feasible α."""

    @abstractmethod
    def conjugate_slope(self, alpha: Vector) -> Vector:
        """φ′(α): the slack that goes with an α strictly within its bounds."""

    @abstractmethod
    def conjugate_curvature(self, alpha: Vector) -> Vector:
        """φ″(α), for α > 0."""

    @property
    def has_one_power(self) -> bool:
        """Whether it has `parameters`."""
        return True

    @property
    @abstractmethod
    def parameters(self) -> tuple[Vector, Vector, float]:
        """For the compiled loops: `upper`, and the scales and the power in φ′(α) = (α/scale)^power."""

    @abstractmethod
    def prox(self, t: Vector, sigma: Vector) -> tuple[Vector, Vector]:
        """The feasible α that minimises φ(α) + (α − t)²/2σ, and dα/dt."""

    def beta(self, alpha: Vector) -> Vector:
        """The multipliers of ξ ≥ 0 that go with α."""
        return np.zeros(len(alpha))

    # Both sides together.

    def fenchel_young(self, alpha: Vector, margin_residual: Vector, tolerance: float = 0.0) -> Vector:
        """A row's term of the gap: ≥ 0, and 0 only where α and the margin residual are optimal for each other.

        Where no slack is allowed, a margin residual up to `tolerance` counts as feasible.
        """
        return self.value(np.maximum(margin_residual, 0)) + self.conjugate(alpha) - alpha * margin_residual

    def settled(self, alpha: Vector, margin_residual: Vector, errors: Vector) -> Vector:
        """Whether a row's term of the gap is exactly 0, wherever the margin residual lies within its error."""
        return (alpha == 0) & (margin_residual <= -errors)

    @abstractmethod
    def conditions(self) -> dict[str, str]:
        """The KKT conditions on a row, by name, as a report states them."""

    # In CVXPY.

    @abstractmethod
    def declared(self, cones: Cones) -> tuple[Any, Any, Domain]:
        """The slacks, their total cost, and the constraints on them."""

    @abstractmethod
    def declared_conjugate(self, alpha: cp.Expression, cones: Cones) -> tuple[Any, Domain]:
        """Σφᵢ(αᵢ), and the constraints that it needs beside α ≥ 0."""

    @abstractmethod
    def surrogate(self, most_cost: float) -> Loss:
        """A similar loss that any solver of quadratic programs can handle, for one that is not yet `weighted`."""


def ramp(margin_residual: Vector, width: float) -> Vector:
    """A function of the residual that rises linearly from 0 to 1, over an interval of this width about 0."""
    fractions = margin_residual * (1 / width)
    fractions += 0.5
    return fractions.clip(0, 1, out=fractions)
