"""The penalty on the weights: Ω(w) = l1·‖w‖₁ + l2·½‖w‖² + linear·w."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from svm_cvx.base import lazy_cvxpy as cp
from svm_cvx.base.arrays import Indices, Vector


@dataclass(frozen=True, eq=False)
class Penalty:
    """At the optimum v = Σαᵢyᵢxᵢ is l2·w + u + linear, where u is l1 times a subgradient of ‖w‖₁.

    Each part is a number, or has an entry for each weight. A weight with neither l1 nor l2 is *free*.
    """

    l1: Any = 0.0
    l2: Any = 1.0
    linear: Any = 0.0

    @cached_property
    def is_half_squared_norm(self) -> bool:
        """Whether it is ½‖w‖². That needs inner products only, so it serves kernels; and w = v."""
        return not (self.is_sparse or self.has_linear_term) and bool(np.all(self.l2 == 1))

    @cached_property
    def is_sparse(self) -> bool:
        return bool(np.any(self.l1))

    @cached_property
    def has_linear_term(self) -> bool:
        return bool(np.any(self.linear))

    @cached_property
    def is_strongly_convex(self) -> bool:
        """If not, w need not be unique, and α is feasible only where v leaves no `excess`."""
        return bool(np.all(self.l2))

    @cached_property
    def is_equality_constrained(self) -> Vector:
        """Whether each weight constrains its entry of v in a way that scaling the multipliers down cannot meet."""
        return np.equal(self.l2, 0) & (np.equal(self.l1, 0) | self.has_linear_term)

    @property
    def is_uniform(self) -> bool:
        """Whether it is one that the builders make: the same for all weights, and not 0."""
        return np.ndim(self.l1) == np.ndim(self.l2) == 0 < self.l1 + self.l2 and not self.has_linear_term

    def take(self, columns: Indices) -> Penalty:
        return Penalty(*(part[columns] if np.ndim(part) else part for part in (self.l1, self.l2, self.linear)))

    def value(self, w: Vector) -> float:
        return self.norms(w) + float((self.linear * w).sum())

    def norms(self, w: Vector) -> float:
        """The value without its linear part."""
        return float((self.l1 * np.abs(w) + self.l2 * w**2 / 2).sum())

    def largest_norm(self, value: float) -> float:
        """A bound on ‖w‖ for any w whose penalty is at most this value."""
        if self.has_linear_term:
            return math.inf
        if self.is_strongly_convex:
            return math.sqrt(2 * value / np.min(self.l2))
        return float(value / np.min(self.l1)) if np.all(self.l1) else math.inf

    def u_of(self, v: Vector) -> Vector:
        return np.clip(v - self.linear, -self.l1, self.l1)

    def w_of(self, v: Vector) -> Vector:
        """The w that goes with v, by soft thresholding. Without l2 there are many, and this is 0."""
        return (v - self.linear - self.u_of(v)) / np.where(self.l2, self.l2, np.inf)

    def excess(self, v: Vector) -> Vector:
        """What is left of v, with its sign, where there is no l2 to take it up."""
        return (v - self.linear - self.u_of(v)) * np.equal(self.l2, 0)

    def conjugate(self, v: Vector) -> float:
        """Ω*(v), for a feasible v."""
        return float((self.l2 * self.w_of(v) ** 2).sum() / 2)

    def fenchel_young(self, w: Vector, v: Vector) -> Vector:
        """Each weight's contribution to Ω(w) + Ω*(v) − w·v, in two parts that are each ≥ 0."""
        return self.l2 * (w - self.w_of(v)) ** 2 / 2 + np.abs(w) * (self.l1 - np.sign(w) * self.u_of(v))

    def smoothed_curvature(self, w: Vector, widths: Vector) -> Vector:
        """The curvature of a parabola that touches Ω at w from above, once each kink is spread over its width."""
        return self.l2 + self.l1 / np.hypot(w, widths)

    def declared(self, w: cp.Variable) -> cp.Expression:
        parts = [cp.norm1(_times(self.l1, w))] if self.is_sparse else []
        parts += [cp.sum(_times(self.linear, w))] if self.has_linear_term else []
        return sum(parts, self._declared_squares(w) if np.any(self.l2) else 0)

    def declared_conjugate(self, v: cp.Expression) -> tuple[Any, dict[str, cp.Constraint]]:
        """Ω*(v), as the least ½·l2·‖w‖² with l2·w + u = v and |u| ≤ l1; and those constraints.

        With w as a variable no m × m matrix is formed. "== 0" fixes the multiplier's sign: it is −w.
        """
        conjugate, gradient, constraints = 0, 0, {}
        v = v - self.linear if self.has_linear_term else v
        if np.any(self.l2):
            w = cp.Variable(v.size, name="w")
            conjugate, gradient = self._declared_squares(w), _times(self.l2, w)
        if self.is_sparse:
            u = cp.Variable(v.size, name="u")
            gradient, constraints = gradient + u, {"l1_upper": u <= self.l1, "l1_lower": u >= -self.l1}
        return conjugate, {"stationarity": gradient - v == 0, **constraints}

    def _declared_squares(self, w: cp.Variable) -> cp.Expression:
        return cp.sum_squares(_times(np.sqrt(self.l2), w)) / 2


def _times(factors: Any, w: cp.Variable) -> cp.Expression:
    """A factor of 1 is left out, so that the penalty ½‖w‖² reads as in the textbook."""
    return w if np.all(factors == 1) else cp.multiply(factors, w)
