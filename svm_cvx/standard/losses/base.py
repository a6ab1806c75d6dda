"""The interface of a loss: its value and derivatives, its conjugate, and its form in CVXPY."""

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

Domain = dict[str, "cp.Constraint"]  # the constraints that a loss or its conjugate needs in CVXPY, by name


@dataclass(frozen=True, eq=False)
class Loss(ABC):
    """A convex cost of the slack ξ = max(margin residual, 0), with its conjugate φ(α) = max over ξ of αξ − loss(ξ).

    The methods take and return arrays with an entry for each term. Code that suits only some losses tests one of the
    class variables below, and never the loss's type.
    """

    costs: Any  # C, or after `weighted` a Cᵢ for each term

    allows_slack: ClassVar[bool] = True  # if not, the problem may have no feasible point
    is_piecewise_linear: ClassVar[bool] = False  # if so, φ = 0 within the bounds, and α need not be unique
    is_piecewise_quadratic: ClassVar[bool] = False  # or piecewise linear; if so, the problem is a quadratic program
    has_box: ClassVar[bool] = False  # whether the dual has the constraint α ≤ C
    is_mixed: ClassVar[bool] = False  # whether the shape differs between terms, so that only some α may be bounded

    gap_conditions: ClassVar[tuple[str, ...]]  # the KKT conditions whose residuals are parts of the gap

    def weighted(self, terms: Terms) -> Self:
        """Return the loss of these terms, with each term's weight in its cost."""
        return replace(self, costs=self.costs * terms.weights)

    def take(self, rows: Indices | slice) -> Self:
        """Return a `weighted` loss for these terms only."""
        return replace(self, costs=self.costs[rows])

    def rescaled(self, scale: float) -> Self:
        """Return the loss for the problem whose slacks and α are divided by `scale`, and its objective by scale²."""
        return replace(self, costs=self.costs / scale)

    @property
    def is_zero(self) -> bool:
        """Whether C = 0. The loss must not be `weighted`."""
        return bool(self.costs == 0)

    @property
    def alpha_scale(self) -> float:
        """A typical size of α: C if that is positive and finite, and otherwise 1."""
        return float(self.costs) if 0 < self.costs < math.inf else 1.0

    # The primal side.

    @abstractmethod
    def value(self, slack: Vector) -> Vector:
        """Return the cost of each slack, which must be ≥ 0."""

    @abstractmethod
    def slope(self, margin_residual: Vector) -> Vector:
        """Return the derivative at each margin residual, or at a kink the left one. That is the least optimal α."""

    @abstractmethod
    def curvature(self, slack: Vector) -> Vector:
        """Return the second derivative, for slack > 0."""

    def piece(self, margin_residual: Vector) -> Vector:
        """Return the index of the piece that each margin residual lies in. Within a piece the loss has one formula."""
        return margin_residual > 0

    def least_slack(self, margin_residual: Vector) -> Vector:
        """Return the best ξ for each margin residual."""
        return np.maximum(margin_residual, 0)

    def feasibility_scale(self, margins: Vector, targets: Vector) -> float:
        """Return the least factor ≥ 1 on (w, b) that makes the loss finite, or inf if there is none."""
        return 1.0

    @property
    def condition_number(self) -> float:
        """The factor by which the loss magnifies a relative error in the slack."""
        return 1.0

    def smoothed_slope(self, margin_residual: Vector, width: float) -> Vector:
        """Return the slope of a smoothed loss, whose kink at 0 is spread over an interval of this width."""
        return self.slope(np.maximum(margin_residual, width / 2)) * ramp(margin_residual, width)

    def smoothed_curvature(self, margin_residual: Vector, width: float) -> Vector:
        """Return the derivative of `smoothed_slope`. It is valid only for the terms that `curved` returns."""
        slack = np.maximum(margin_residual, width / 2)
        return np.where(margin_residual < width / 2, self.slope(slack) / width, self.curvature(slack))

    def curved(self, margin_residual: Vector, width: float) -> Indices:
        """Return the indices of the terms at which the smoothed loss has curvature."""
        return np.flatnonzero(margin_residual > -width / 2)

    @abstractmethod
    def least_between(self, low: float, high: float, signs: Vector, kinks: Vector) -> tuple[float, float]:
        """Return the ends of the interval of t that minimise Σ loss(signᵢ·(kinkᵢ − t)). It must lie in [low, high]."""

    # The dual side.

    @property
    @abstractmethod
    def upper(self) -> Vector:
        """The upper bound on each α, which may be inf. It is 0 for a term with no cost, under any loss."""

    @abstractmethod
    def conjugate(self, alpha: Vector) -> Vector:
        """Return φ(α), for α within its bounds."""

    @abstractmethod
    def conjugate_slope(self, alpha: Vector) -> Vector:
        """Return φ′(α), which is the slack that goes with an α strictly within its bounds."""

    @abstractmethod
    def conjugate_curvature(self, alpha: Vector) -> Vector:
        """Return φ″(α), for α > 0."""

    @property
    def has_one_power(self) -> bool:
        """Whether all terms with a curved loss have the same exponent, which `parameters` requires."""
        return True

    @property
    @abstractmethod
    def parameters(self) -> tuple[Vector, Vector, float]:
        """What the compiled loops need: `upper`, and the scales and the power in φ′(α) = (α/scale)^power."""

    @abstractmethod
    def prox(self, t: Vector, sigma: Vector) -> tuple[Vector, Vector]:
        """Return the α within its bounds that minimises φ(α) + (α − t)²/2σ, and its derivative dα/dt."""

    def beta(self, alpha: Vector) -> Vector:
        """Return the multipliers β of ξ ≥ 0 that go with α. For a loss without a box they can be taken as 0."""
        return np.zeros(len(alpha))

    # Both sides together.

    def fenchel_young(self, alpha: Vector, margin_residual: Vector, tolerance: float = 0.0) -> Vector:
        """Return each term's part of the gap, loss(d) + φ(α) − αd, where d is the margin residual.

        It is ≥ 0 by the definition of φ, and 0 only where α and d are optimal for each other. For a loss that allows
        no slack, a d up to `tolerance` counts as feasible.
        """
        return self.value(np.maximum(margin_residual, 0)) + self.conjugate(alpha) - alpha * margin_residual

    def settled(self, alpha: Vector, margin_residual: Vector, errors: Vector) -> Vector:
        """Return whether each term adds exactly 0 to the gap, wherever its margin residual lies within its error."""
        return (alpha == 0) & (margin_residual <= -errors)

    @abstractmethod
    def conditions(self) -> dict[str, str]:
        """Return the formulas of the KKT conditions on a term, by name, as a report shows them."""

    # In CVXPY.

    @abstractmethod
    def declared(self, cones: Cones) -> tuple[Any, Any, Domain]:
        """Return the slacks, their total cost, and the constraints on them."""

    @abstractmethod
    def declared_conjugate(self, alpha: cp.Expression, cones: Cones) -> tuple[Any, Domain]:
        """Return Σφᵢ(αᵢ), and the constraints that it needs besides α ≥ 0."""

    @abstractmethod
    def surrogate(self, most_cost: float) -> Loss:
        """Return a similar piecewise quadratic loss with C ≤ most_cost. This loss must not be `weighted`."""


def ramp(margin_residual: Vector, width: float) -> Vector:
    """Return a function of the residual that rises linearly from 0 to 1, over an interval of this width about 0."""
    fractions = margin_residual * (1 / width)
    fractions += 0.5
    return fractions.clip(0, 1, out=fractions)
