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
    """The penalty Ω, its conjugate Ω*, and the relation between w and v = Σαᵢyᵢxᵢ − Aᵀμ.

    At the optimum v = l2·w + u + linear, where u is l1 times a subgradient of ‖w‖₁. Each of l1, l2 and linear is one
    number, or has an entry for each weight.
    """

    l1: Any = 0.0
    l2: Any = 1.0
    linear: Any = 0.0

    @cached_property
    def is_half_squared_norm(self) -> bool:
        """Whether Ω is ½‖w‖². Only this penalty works with a kernel, since it needs only inner products."""
        return not (self.is_sparse or self.has_linear_term) and bool(np.all(self.l2 == 1))

    @cached_property
    def is_sparse(self) -> bool:
        """Whether Ω has an L1 term, which makes some weights exactly 0."""
        return bool(np.any(self.l1))

    @cached_property
    def has_linear_term(self) -> bool:
        return bool(np.any(self.linear))

    @cached_property
    def is_strongly_convex(self) -> bool:
        """Whether every weight has an l2 term. If not, w need not be unique, and a feasible v must have no `excess`."""
        return bool(np.all(self.l2))

    @cached_property
    def is_equality_constrained(self) -> Vector:
        """For each weight, whether it restricts its entry of v in a way that scaling the multipliers down cannot meet.

        Such a weight has no l2, so it requires |vⱼ − linearⱼ| ≤ l1ⱼ. That is an equality if l1ⱼ = 0, and with a linear
        term it may exclude vⱼ = 0.
        """
        return np.equal(self.l2, 0) & (np.equal(self.l1, 0) | self.has_linear_term)

    @property
    def is_uniform(self) -> bool:
        """Whether Ω is of the kind that the builders make: the same for all weights, not 0, and with no linear term."""
        return np.ndim(self.l1) == np.ndim(self.l2) == 0 and self.l1 + self.l2 > 0 and not self.has_linear_term

    def take(self, columns: Indices) -> Penalty:
        """Return the penalty on these weights only."""
        return Penalty(*(part[columns] if np.ndim(part) else part for part in (self.l1, self.l2, self.linear)))

    def value(self, w: Vector) -> float:
        return self.norms(w) + float((self.linear * w).sum())

    def norms(self, w: Vector) -> float:
        """Return Ω(w) without its linear term."""
        return float((self.l1 * np.abs(w) + self.l2 * w**2 / 2).sum())

    def largest_norm(self, value: float) -> float:
        """Return an upper bound on ‖w‖ for every w with Ω(w) ≤ value, or inf if none is known."""
        if self.has_linear_term:
            return math.inf
        if self.is_strongly_convex:
            return math.sqrt(2 * value / np.min(self.l2))
        return float(value / np.min(self.l1)) if np.all(self.l1) else math.inf

    def u_of(self, v: Vector) -> Vector:
        """Return the u that goes with v: the part of v − linear that lies within ±l1."""
        return np.clip(v - self.linear, -self.l1, self.l1)

    def w_of(self, v: Vector) -> Vector:
        """Return the w that goes with v, by soft thresholding. A weight without l2 is undetermined, and gets 0."""
        return (v - self.linear - self.u_of(v)) / np.where(self.l2, self.l2, np.inf)

    def excess(self, v: Vector) -> Vector:
        """Return how far each entry of v − linear lies beyond ±l1, with its sign. It is 0 for a weight that has l2."""
        return (v - self.linear - self.u_of(v)) * np.equal(self.l2, 0)

    def conjugate(self, v: Vector) -> float:
        """Return Ω*(v), for a v that has no `excess`."""
        return float((self.l2 * self.w_of(v) ** 2).sum() / 2)

    def fenchel_young(self, w: Vector, v: Vector) -> Vector:
        """Return each weight's part of Ω(w) + Ω*(v) − w·v, for a v that has no `excess`.

        It is computed as a square plus |w|(l1 − sign(w)·u). Both are ≥ 0, since |u| ≤ l1, so nothing cancels.
        """
        return self.l2 * (w - self.w_of(v)) ** 2 / 2 + np.abs(w) * (self.l1 - np.sign(w) * self.u_of(v))

    def smoothed_curvature(self, w: Vector, widths: Vector) -> Vector:
        """Return the curvature of a parabola that touches Ω at w from above, with |w| smoothed to √(w² + width²)."""
        return self.l2 + self.l1 / np.hypot(w, widths)

    def declared(self, w: cp.Variable) -> cp.Expression:
        """Return Ω(w) as a CVXPY expression."""
        parts = [cp.norm1(_times(self.l1, w))] if self.is_sparse else []
        parts += [cp.sum(_times(self.linear, w))] if self.has_linear_term else []
        return sum(parts, self._declared_squares(w) if np.any(self.l2) else 0)

    def declared_conjugate(self, v: cp.Expression) -> tuple[Any, dict[str, cp.Constraint]]:
        """Return Ω*(v) as a CVXPY expression, and the constraints that define it.

        Ω*(v) is the least ½·l2·‖w‖² with l2·w + u = v − linear and |u| ≤ l1. With w as a variable, no m × m matrix is
        formed. Writing the equality as "… == 0" makes its multiplier −w.
        """
        conjugate = 0
        gradient = 0
        constraints = {}
        if self.has_linear_term:
            v = v - self.linear
        if np.any(self.l2):
            w = cp.Variable(v.size, name="w")
            conjugate = self._declared_squares(w)
            gradient = _times(self.l2, w)
        if self.is_sparse:
            u = cp.Variable(v.size, name="u")
            gradient = gradient + u
            constraints = {"l1_upper": u <= self.l1, "l1_lower": u >= -self.l1}
        return conjugate, {"stationarity": gradient - v == 0, **constraints}

    def _declared_squares(self, w: cp.Variable) -> cp.Expression:
        return cp.sum_squares(_times(np.sqrt(self.l2), w)) / 2


def _times(factors: Any, w: cp.Variable) -> cp.Expression:
    """Return factors·w, entry by entry. A factor of 1 is left out, so that ½‖w‖² prints as in the textbook."""
    return w if np.all(factors == 1) else cp.multiply(factors, w)
