"""The cost of slack, Cᵢ·ξᵖ, and what duality derives from it."""

from dataclasses import dataclass

import numpy as np

from svm_cvx.base.arrays import Indices, Vector


@dataclass(frozen=True, eq=False)
class Loss:
    """The hard margin is p = 1 with infinite costs."""

    costs: Vector
    p: float

    def take(self, rows: Indices | slice) -> "Loss":
        return Loss(self.costs[rows], self.p)

    @property
    def upper(self) -> Vector:
        """The bound on α: the box belongs to p = 1, but a row that costs nothing has α = 0 for any p."""
        return self.costs if self.p == 1 else np.where(self.costs > 0, np.inf, 0.0)

    def value(self, slack: Vector) -> Vector:
        return self.costs * (slack if self.p == 1 else slack**self.p)

    def slope(self, deficit: Vector) -> Vector:
        """The α that a row asks for, whose margin falls short of 1 by `deficit`."""
        if self.p == 1:
            return np.where(deficit > 0, self.costs, 0.0)
        return self.p * self.costs * np.maximum(deficit, 0) ** (self.p - 1)

    def conjugate(self, alpha: Vector) -> Vector:
        """φ(α), for feasible α."""
        if self.p == 1:
            return np.zeros(len(alpha))
        return (self.p - 1) * self.costs * self._ratio(alpha) ** (self.p / (self.p - 1))

    def slack(self, alpha: Vector) -> Vector:
        """φ′(α), the inverse of `slope`, for p > 1."""
        return np.minimum(self._ratio(alpha) ** (1 / (self.p - 1)), 1e300)

    def _ratio(self, alpha: Vector) -> Vector:
        return np.divide(alpha, self.p * self.costs, out=np.zeros(len(alpha)), where=self.costs > 0)

    def prox(self, t: Vector, sigma: Vector) -> tuple[Vector, Vector]:
        """The feasible α that minimises φ(α) + (α − t)²/2σ, and dα/dt."""
        if self.p == 1:
            return np.minimum(np.maximum(t, 0), self.costs), ((t > 0) & (t < self.costs)).astype(float)
        if self.p == 2:
            rate = (t > 0) * (2 * self.costs / (2 * self.costs + sigma))
            return rate * np.abs(t), rate
        alpha, rate = np.zeros(len(t)), np.zeros(len(t))
        live = np.flatnonzero((t > 0) & (self.costs > 0))
        alpha[live], rate[live] = _solve_power(t[live], sigma[live], self.p * self.costs[live], self.p - 1)
        return alpha, rate


def _solve_power(t: Vector, sigma: Vector, scale: Vector, power: float) -> tuple[Vector, Vector]:
    """Solve α + σξ = t with α = scale·ξ^power.

    The logarithm of the left side is convex in log ξ, so Newton's method falls to the root from above.
    """
    log_alpha, log_slack = np.log(scale / t), np.log(sigma / t)
    u = np.minimum(-log_slack, -log_alpha / power)
    for _ in range(60):
        alpha, slack = np.exp(log_alpha + power * u), np.exp(log_slack + u)  # as shares of t
        step = (alpha + slack) * np.log(alpha + slack) / (power * alpha + slack)
        if np.abs(step).max(initial=0) * max(power, 1) < 1e-9:
            break
        u -= step
    rate = power * alpha / (power * alpha + slack)
    # A last step in α itself restores the digits that the logarithms lost.
    return t * (alpha + rate * (1 - alpha - slack)), rate
