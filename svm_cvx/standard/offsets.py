"""The unpenalised variables, and the equalities that they put on α.

The offset b is added to every score, and ε is taken from every target. A problem may have either, both or neither.
Each has a price in the objective, and that price is what α must sum to: Σαᵢyᵢ for b, and Σαᵢ for ε.

Solvers see them as *levels*, one for each *group* of terms, so that every term has one level and one equality:

| The problem has | Groups    | Levels          | A level adds to a margin |
| b               | one       | b               | yᵢ times itself          |
| ε               | one       | ε               | itself                   |
| both            | each sign | b + ε and b − ε | yᵢ times itself          |
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from svm_cvx.base import lazy_cvxpy as cp
from svm_cvx.base.arrays import Vector
from svm_cvx.base.roundoff import roundoff
from svm_cvx.base.segments import PerProblem, Segments
from svm_cvx.standard.losses import Loss


@dataclass(frozen=True)
class Offsets:
    """A price other than 0 needs the hinge loss."""

    balance: float | None = None  # the price of b; None if there is no b
    mass: float | None = None  # the price of ε; None if there is no ε

    @property
    def has_b(self) -> bool:
        return self.balance is not None

    @property
    def has_epsilon(self) -> bool:
        return self.mass is not None

    @property
    def count(self) -> int:
        return self.has_b + self.has_epsilon

    @property
    def has_cost(self) -> bool:
        """Whether b or ε appears in the objective. Then α = 0 is not feasible, and P has terms of both signs."""
        return bool(self.balance or self.mass)

    @property
    def absorb_shift(self) -> bool:
        """Whether the rows' origin may be moved. That changes b, so b must be free of charge."""
        return self.balance == 0

    def cost(self, b: float, epsilon: float) -> float:
        return (self.balance or 0.0) * b + (self.mass or 0.0) * epsilon

    def scaled(self, factor: float) -> Offsets:
        """For α times this factor."""
        return Offsets(self.balance and factor * self.balance, self.mass and factor * self.mass)

    # As levels.

    def intercepts(self, b: float, epsilon: float) -> Vector:
        if self.count == 2:
            return np.array([b + epsilon, b - epsilon])
        return np.array([b] * self.has_b + [epsilon] * self.has_epsilon, float)

    def b_and_epsilon(self, levels: Vector) -> tuple[float, float]:
        if self.count == 2:
            return float(levels[0] + levels[1]) / 2, float(levels[0] - levels[1]) / 2
        return (0.0, float(levels[0])) if self.has_epsilon else (float(levels.sum()), 0.0)

    @property
    def right_sides(self) -> Vector:
        """Of the levels. The equalities are columnsᵀα = prices."""
        return self.intercepts(self.balance or 0.0, self.mass or 0.0) / max(self.count, 1)

    def directions(self, signs: Vector) -> Vector:
        """What a unit of its level adds to each margin."""
        return (np.abs(signs) if self.has_epsilon and not self.has_b else signs).astype(np.float64)

    def groups(self, signs: Vector) -> Vector:
        return (signs < 0).view(np.int8) if self.count == 2 else np.zeros(len(signs), np.int8)

    def columns(self, signs: Vector) -> Vector:
        """What a unit of each level adds to each margin."""
        return self.directions(signs)[:, None] * (self.groups(signs)[:, None] == np.arange(self.count))

    # The dual side.

    def excess(self, alpha: Vector, signs: Vector) -> Vector:
        """By how much α misses each equality."""
        return np.array([(alpha * column).sum() for column in self.columns(signs).T]) - self.right_sides

    def repair(self, alpha: Vector, signs: Vector, upper: Vector, tolerance: float) -> None:
        """Make an α that is within its bounds meet the equalities, in place, unless it does to this share."""
        if not self.has_cost:
            if self.has_b:
                scale_down_heavier(
                    alpha, signs, float(alpha.sum()), float((alpha * signs).sum()), tolerance, Segments()
                )
            return
        for column, price in zip(self.columns(signs).T, np.abs(self.right_sides), strict=True):
            members = np.flatnonzero(column)
            if abs(missing := price - alpha[members].sum()) > tolerance * price:
                alpha[members] = _topped_up(alpha[members], upper[members], missing)

    # The primal side.

    def best_shifts(self, loss: Loss, signs: Vector, margin_residuals: Vector) -> Vector:
        """For each level, the ends of the interval of changes that minimise the objective."""
        used = np.flatnonzero(loss.costs)
        if len(used) == 0 or self.count == 0:
            return np.tile([-math.inf, math.inf], (self.count, 1))
        loss, signs, margin_residuals = loss.take(used), signs[used], margin_residuals[used]
        if not self.has_cost:
            return np.array([_best_free_shifts(loss, signs, margin_residuals)])
        return np.array([
            np.sort(np.sign(price) * _best_raises(loss.upper[column != 0], margin_residuals[column != 0], abs(price)))
            for column, price in zip(self.columns(signs).T, self.right_sides, strict=True)
        ])  # fmt: skip

    # In CVXPY.

    def declared(self) -> tuple[Any, Any, Any]:
        """b, ε and their cost."""
        b = cp.Variable(name="b") if self.has_b else 0.0
        epsilon = cp.Variable(name="epsilon") if self.has_epsilon else 0.0
        return b, epsilon, self.cost(b, epsilon) if self.has_cost else 0.0

    def declared_equalities(self, signs: Vector, alpha: cp.Variable) -> dict[str, cp.Constraint]:
        """Written so, their multipliers are b and ε."""
        sums = {"balance": (signs @ alpha, self.balance), "mass": (cp.sum(alpha), self.mass)}
        return {name: total - price == 0 for name, (total, price) in sums.items() if price is not None}


def offsets_for(fit_intercept: bool, mass: float | None = None) -> Offsets:
    return Offsets(0.0 if fit_intercept else None, mass)


def middles(intervals: Vector) -> Vector:
    """Of each interval; its one finite end if it has no other, and 0 if it has none."""
    is_finite = np.isfinite(intervals)
    return np.where(is_finite, intervals, 0).sum(axis=1) / np.maximum(is_finite.sum(axis=1), 1)


def scale_down_heavier(
    values: Vector, signs: Vector, total: PerProblem, imbalance: PerProblem, tolerance: float, parts: Segments
) -> None:
    """Bring α or αy to Σαᵢyᵢ = 0 in place, which keeps every bound. `total` is Σα, and `imbalance` Σαᵢyᵢ."""
    if np.any(is_off := abs(imbalance) > tolerance * total):
        factor = np.maximum(total - abs(imbalance), 0.0) / np.where(is_off, total + abs(imbalance), 1.0)
        np.multiply(values, parts.spread(factor), out=values, where=signs == parts.spread(np.sign(imbalance) * is_off))


def _topped_up(alpha: Vector, upper: Vector, missing: float) -> Vector:
    """With `missing` added to its sum. The free terms take that if they can: near an optimum they cost nothing."""
    shares = np.minimum(alpha, upper - alpha)
    if shares.sum() < abs(missing):
        shares = upper - alpha if missing > 0 else alpha
    return np.clip(alpha + shares * (missing / (shares.sum() or 1.0)), 0, upper)


def _best_free_shifts(loss: Loss, signs: Vector, margin_residuals: Vector) -> tuple[float, float]:
    kinks = signs * margin_residuals  # the shift that puts each term on its margin
    low, high = float(kinks[signs > 0].max()), float(kinks[signs < 0].min())
    if low <= high:  # between these no term has a loss
        return low, high
    return loss.least_between(high, low, signs, kinks)


def _best_raises(costs: Vector, margin_residuals: Vector, price: float) -> Vector:
    """Raising every margin pays for as long as the terms that fall short cost more than the price."""
    order = np.argsort(-margin_residuals)
    tie = roundoff(len(order), repeats=len(order)) * price
    ends = np.searchsorted(np.cumsum(costs[order]), [price + tie, price - tie])
    return np.append(margin_residuals[order], -math.inf)[np.minimum(ends, [len(order), len(order) - 1])]
