"""The piecewise linear losses: the hinge C·ξ, and the hard margin, which is its limit as C → ∞."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from svm_cvx.base import lazy_cvxpy as cp
from svm_cvx.base.arrays import Indices, Vector
from svm_cvx.base.roundoff import roundoff
from svm_cvx.standard.cones import Cones
from svm_cvx.standard.losses.base import Domain, Loss, ramp


class Hinge(Loss):
    """The loss C·ξ. Its conjugate is 0 on the box 0 ≤ α ≤ C, and infinite above it."""

    is_piecewise_linear = True
    is_piecewise_quadratic = True
    has_box = True
    gap_conditions: ClassVar[tuple[str, ...]] = ("margin_slackness", "slack_slackness")

    def value(self, slack: Vector) -> Vector:
        return self.costs * slack

    def slope(self, margin_residual: Vector) -> Vector:
        return np.where(margin_residual > 0, self.costs, 0.0)

    def curvature(self, slack: Vector) -> Vector:
        return np.zeros(len(slack))

    def smoothed_slope(self, margin_residual: Vector, width: float) -> Vector:
        return self.costs * ramp(margin_residual, width)

    def curved(self, margin_residual: Vector, width: float) -> Indices:
        return np.flatnonzero(np.abs(margin_residual) < width / 2)

    def least_between(self, low: float, high: float, signs: Vector, kinks: Vector) -> tuple[float, float]:
        # Left of all kinks, the slope in t is minus the sum of the positive terms' costs. Each kink adds its own term's
        # cost, so the minimum is where the costs of the kinks passed reach that sum.
        order = np.argsort(kinks)
        passed_costs = np.cumsum(self.costs[order])
        positive_costs = self.costs[signs > 0].sum()
        tie = roundoff(len(order), repeats=len(order)) * positive_costs  # a slope this small counts as 0
        ends = np.searchsorted(passed_costs, [positive_costs - tie, positive_costs + tie])
        low, high = kinks[order[np.minimum(ends, len(order) - 1)]]
        return float(low), float(high)

    @property
    def upper(self) -> Vector:
        return self.costs

    def conjugate(self, alpha: Vector) -> Vector:
        return np.zeros(len(alpha))

    conjugate_slope = conjugate_curvature = conjugate

    @property
    def parameters(self) -> tuple[Vector, Vector, float]:
        return self.upper, np.full(len(self.costs), np.inf), 1.0  # an infinite scale makes φ′ = 0

    def prox(self, t: Vector, sigma: Vector) -> tuple[Vector, Vector]:
        return np.minimum(np.maximum(t, 0), self.costs), ((t > 0) & (t < self.costs)).astype(float)

    def beta(self, alpha: Vector) -> Vector:
        return self.costs - alpha

    def settled(self, alpha: Vector, margin_residual: Vector, errors: Vector) -> Vector:
        is_clearly_at_upper = (alpha == self.costs) & (margin_residual >= errors)
        return super().settled(alpha, margin_residual, errors) | is_clearly_at_upper

    def conditions(self) -> dict[str, str]:
        return {
            "slack_stationarity": "αᵢ + βᵢ = Cᵢ",
            "primal_feasibility": "yᵢf(xᵢ) ≥ 1 − ξᵢ, ξ ≥ 0",
            "dual_feasibility": "0 ≤ α ≤ C",
            "margin_slackness": "αᵢ(yᵢf(xᵢ) − 1 + ξᵢ) = 0",
            "slack_slackness": "βᵢξᵢ = 0",
        }

    def declared(self, cones: Cones) -> tuple[Any, Any, Domain]:
        xi = cp.Variable(len(self.costs), name="xi")
        return xi, self.costs @ xi, {"slack": xi >= 0}

    def declared_conjugate(self, alpha: cp.Expression, cones: Cones) -> tuple[Any, Domain]:
        return 0, {"box": alpha <= self.costs}

    def surrogate(self, most_cost: float) -> Loss:
        return Hinge(min(self.costs, most_cost))


@dataclass(frozen=True, eq=False)
class Hard(Hinge):
    """The hard margin, which allows no slack, so that α has no upper bound. Weights and targets must be positive."""

    costs: Any = math.inf

    allows_slack = False
    has_box = False
    gap_conditions = ("margin_slackness",)

    def value(self, slack: Vector) -> Vector:
        return np.where(slack > 0, np.inf, 0.0)

    def least_slack(self, margin_residual: Vector) -> Vector:
        return np.zeros(len(margin_residual))

    def feasibility_scale(self, margins: Vector, targets: Vector) -> float:
        lowest = float((margins / targets).min())
        return max(1.0, 1 / lowest) if lowest > 0 else math.inf

    def least_between(self, low: float, high: float, signs: Vector, kinks: Vector) -> tuple[float, float]:
        """Return the midpoint twice. No t has a finite loss, and the midpoint makes the largest violation least."""
        return (low + high) / 2, (low + high) / 2

    def beta(self, alpha: Vector) -> Vector:
        return np.zeros(len(alpha))

    def fenchel_young(self, alpha: Vector, margin_residual: Vector, tolerance: float = 0.0) -> Vector:
        return np.where(margin_residual > tolerance, np.inf, -alpha * margin_residual)

    def conditions(self) -> dict[str, str]:
        return {
            "primal_feasibility": "yᵢf(xᵢ) ≥ 1",
            "dual_feasibility": "α ≥ 0",
            "margin_slackness": "αᵢ(yᵢf(xᵢ) − 1) = 0",
        }

    def declared(self, cones: Cones) -> tuple[Any, Any, Domain]:
        return 0, 0, {}

    def declared_conjugate(self, alpha: cp.Expression, cones: Cones) -> tuple[Any, Domain]:
        return 0, {}
