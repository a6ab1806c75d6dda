"""The losses C·ξᵖ, for p > 1."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.optimize import brentq

from svm_cvx.base import lazy_cvxpy as cp
from svm_cvx.base.arrays import Vector
from svm_cvx.standard.cones import Cones
from svm_cvx.standard.losses.base import Domain, Loss
from svm_cvx.standard.losses.hinge import Hinge

# Near p = 1, φ′ overflows just beyond α = C. Capping it at this value keeps differences from being NaN.
LARGEST_SLACK = 1e300
_PROX_STEPS = 60  # only a safeguard, since Newton's method converges quadratically
_PROX_ACCURACY = 1e-9  # Newton's method stops at this relative step, and one further step then squares the error


def power_loss(C: Any, p: float) -> Loss:
    """Return the loss C·ξᵖ, for any p ≥ 1."""
    if p == 1:
        return Hinge(C)
    if p == 2:
        return Squared(C)
    return Power(C, p)


@dataclass(frozen=True, eq=False)
class Power(Loss):
    """The loss C·ξᵖ. Its conjugate is φ(α) = (p − 1)·C·(α/pC)^(p/(p − 1)), for all α ≥ 0."""

    p: float

    gap_conditions = ("margin_slackness", "slack_slackness", "slack_stationarity")

    def __str__(self) -> str:
        return f"p = {self.p:g}"

    def rescaled(self, scale: float) -> Self:
        return replace(self, costs=self.costs * np.float64(scale) ** (self.p - 2))

    def value(self, slack: Vector) -> Vector:
        return self.costs * slack**self.p

    def slope(self, margin_residual: Vector) -> Vector:
        return self.p * self.costs * np.maximum(margin_residual, 0) ** (self.p - 1)

    def curvature(self, slack: Vector) -> Vector:
        return (self.p - 1) * self.slope(slack) / slack

    @property
    def condition_number(self) -> float:
        return self.p

    def least_between(self, low: float, high: float, signs: Vector, kinks: Vector) -> tuple[float, float]:
        root = brentq(lambda t: signs @ self.slope(signs * (kinks - t)), low, high, xtol=1e-16, disp=False)
        return root, root

    @property
    def upper(self) -> Vector:
        return np.where(self.costs > 0, np.inf, 0.0)

    def conjugate(self, alpha: Vector) -> Vector:
        return (self.p - 1) * self.costs * self._ratio(alpha) ** (self.p / (self.p - 1))

    def conjugate_slope(self, alpha: Vector) -> Vector:
        return np.minimum(self._ratio(alpha) ** (1 / (self.p - 1)), LARGEST_SLACK)

    def conjugate_curvature(self, alpha: Vector) -> Vector:
        return self.conjugate_slope(alpha) / (alpha * (self.p - 1))

    def _ratio(self, alpha: Vector) -> Vector:
        """Return α/pC, or 0 for a term with no cost."""
        return np.divide(alpha, self.p * self.costs, out=np.zeros(len(alpha)), where=self.costs > 0)

    @property
    def parameters(self) -> tuple[Vector, Vector, float]:
        return self.upper, self.p * self.costs, 1 / (self.p - 1)

    def prox(self, t: Vector, sigma: Vector) -> tuple[Vector, Vector]:
        alpha = np.zeros(len(t))
        rate = np.zeros(len(t))
        active = np.flatnonzero((t > 0) & (self.costs > 0))
        alpha[active], rate[active] = _solve_power(t[active], sigma[active], self.p * self.costs[active], self.p - 1)
        return alpha, rate

    def conditions(self) -> dict[str, str]:
        changes = {"slack_stationarity": "αᵢ + βᵢ = p·Cᵢ·ξᵢ^(p−1)", "dual_feasibility": "α ≥ 0"}
        return Hinge(self.costs).conditions() | changes

    def declared(self, cones: Cones) -> tuple[Any, Any, Domain]:
        xi = cp.Variable(len(self.costs), name="xi")
        return xi, self.costs @ cones.power(xi, self.p), {"slack": xi >= 0}

    def declared_conjugate(self, alpha: cp.Expression, cones: Cones) -> tuple[Any, Domain]:
        p = self.p
        ratio = cp.Variable(len(self.costs), name="ratio")  # α/pC, as a variable so that C = 0 needs no division
        total = (p - 1) * (self.costs @ cones.power(ratio, p / (p - 1)))
        return total, {"conjugate": alpha - cp.multiply(p * self.costs, ratio) == 0}

    def surrogate(self, most_cost: float) -> Loss:
        return power_loss(min(self.costs, most_cost), min(round(self.p), 2))


@dataclass(frozen=True, eq=False)
class Squared(Power):
    """The loss C·ξ². Its conjugate α²/4C acts as a ridge on the diagonal of the kernel matrix."""

    p: float = 2.0

    is_piecewise_quadratic = True

    def conjugate_curvature(self, alpha: Vector) -> Vector:
        return 1 / (2 * self.costs)

    def prox(self, t: Vector, sigma: Vector) -> tuple[Vector, Vector]:
        rate = (t > 0) * (2 * self.costs / (2 * self.costs + sigma))
        return rate * np.abs(t), rate


def _solve_power(t: Vector, sigma: Vector, scale: Vector, power: float) -> tuple[Vector, Vector]:
    """Return the α that solves α + σξ = t with α = scale·ξ^power, and its derivative dα/dt.

    Newton's method is applied to log((α + σξ)/t) as a function of u = log ξ. That function is convex and increasing,
    so from a start above the root the steps fall to it monotonically.
    """
    log_scale = np.log(scale / t)
    log_sigma = np.log(sigma / t)
    u = np.minimum(-log_sigma, -log_scale / power)  # here one of the two terms alone equals t
    for _ in range(_PROX_STEPS):
        alpha = np.exp(log_scale + power * u)  # α/t
        slack = np.exp(log_sigma + u)  # σξ/t
        step = (alpha + slack) * np.log(alpha + slack) / (power * alpha + slack)
        if np.abs(step).max(initial=0) * max(power, 1) < _PROX_ACCURACY:
            break
        u -= step
    rate = power * alpha / (power * alpha + slack)
    # A last step in α itself restores the digits that the logarithms lost.
    return t * (alpha + rate * (1 - alpha - slack)), rate
