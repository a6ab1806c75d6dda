"""The unpenalised variables, and the equalities that they put on α.

The offset b is added to every score, and ε is taken from every target. A problem may have either, both or neither.
The objective coefficient of each is the right side of a dual equality: Σαᵢyᵢ = balance for b, and Σαᵢ = mass for ε.

Solvers see them as *intercepts*, one for each *group* of terms, so that every term has one intercept and one equality:

| The problem has | Groups    | Intercepts      | An intercept adds to a margin |
| b               | one       | b               | yᵢ times itself               |
| ε               | one       | ε               | itself                        |
| both            | each sign | b + ε and b − ε | yᵢ times itself               |
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from svm_cvx.base import lazy_cvxpy as cp
from svm_cvx.base.arrays import Indices, Vector
from svm_cvx.base.roundoff import roundoff
from svm_cvx.base.segments import ONE_PROBLEM, PerProblem, Segments
from svm_cvx.standard.losses import Loss


@dataclass(frozen=True)
class Offsets:
    """The objective coefficients of b and ε. One that is not 0 needs the hinge loss.

    In a batch the mass is an array. Then b, ε, each intercept and each right side have an entry for each problem.
    """

    balance: float | None = None  # the coefficient of b; None if there is no b
    mass: PerProblem | None = None  # the coefficient of ε; None if there is no ε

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
        return bool(self.balance or isinstance(self.mass, np.ndarray) or self.mass)

    @property
    def absorb_shift(self) -> bool:
        """Whether the rows' origin may be moved. That changes b, so its objective coefficient must be 0."""
        return self.balance == 0

    @property
    def _mass_or_zero(self) -> PerProblem:
        return 0.0 if self.mass is None else self.mass

    def cost(self, b: PerProblem, epsilon: PerProblem) -> PerProblem:
        return (self.balance or 0.0) * b + self._mass_or_zero * epsilon

    def scaled(self, factor: float) -> Offsets:
        """The offsets whose equalities hold for α times this factor."""
        return Offsets(self.balance and factor * self.balance, self.mass and factor * self.mass)

    # As intercepts.

    def intercepts(self, b: float, epsilon: float) -> Vector:
        if self.count == 2:
            return np.array([b + epsilon, b - epsilon])
        if self.has_b:
            return np.array([b], float)
        return np.array([epsilon] if self.has_epsilon else [], float)

    def b_and_epsilon(self, intercepts: Vector) -> tuple[PerProblem, PerProblem]:
        each: Any = intercepts.tolist() if intercepts.ndim == 1 else intercepts
        zero = 0.0 if intercepts.ndim == 1 else np.zeros(intercepts.shape[1])
        if self.count == 2:
            return (each[0] + each[1]) / 2, (each[0] - each[1]) / 2
        if self.has_epsilon:
            return zero, each[0]
        return each[0] if self.has_b else zero, 0.0

    @property
    def right_sides(self) -> Vector:
        """Those of the dual equalities, columnsᵀα = right_sides. They are the intercepts' objective coefficients."""
        return self.intercepts(self.balance or 0.0, self._mass_or_zero) / max(self.count, 1)

    def directions(self, signs: Vector) -> Vector:
        """The derivative of each term's margin in the intercept of its group."""
        return (np.abs(signs) if self.has_epsilon and not self.has_b else signs).astype(np.float64)

    def groups(self, signs: Vector) -> Vector:
        return (signs < 0).view(np.int8) if self.count == 2 else np.zeros(len(signs), np.int8)

    def columns(self, signs: Vector) -> Vector:
        """The derivative of each term's margin in each intercept, with a column for each intercept."""
        return self.directions(signs)[:, None] * (self.groups(signs)[:, None] == np.arange(self.count))

    # The dual side.

    def excess(self, alpha: Vector, signs: Vector) -> Vector:
        """By how much α misses each equality."""
        return np.array([(alpha * column).sum() for column in self.columns(signs).T]) - self.right_sides

    def repair(
        self, alpha: Vector, signs: Vector, upper: Vector, tolerance: float, segments: Segments = ONE_PROBLEM
    ) -> None:
        """Make an α within its bounds meet the equalities, in place, unless it does to this relative tolerance."""
        if not self.has_cost:
            if self.has_b:
                scale_down_heavier(alpha, signs, segments.sum(alpha), segments.sum(alpha * signs), tolerance, segments)
            return
        for column, right_side in zip(self.columns(signs).T, np.abs(self.right_sides), strict=True):
            members = np.flatnonzero(column)
            missing = right_side - segments.sum(alpha[members], members)
            if np.any(is_off := abs(missing) > tolerance * right_side):
                _top_up(alpha, upper, members, missing * is_off, segments)

    # The primal side.

    def best_shifts(self, loss: Loss, signs: Vector, margin_residuals: Vector) -> Vector:
        """For each intercept, the ends of the interval of changes that minimise the objective."""
        used = np.flatnonzero(loss.costs)
        if len(used) == 0 or self.count == 0:
            return np.tile([-math.inf, math.inf], (self.count, 1))
        loss, signs, margin_residuals = loss.take(used), signs[used], margin_residuals[used]
        if not self.has_cost:
            return np.array([_best_shifts_without_cost(loss, signs, margin_residuals)])
        intervals = []
        for column, coefficient in zip(self.columns(signs).T, self.right_sides, strict=True):
            increases = _best_margin_increases(loss.upper[column != 0], margin_residuals[column != 0], abs(coefficient))
            intervals.append(np.sort(np.sign(coefficient) * increases))
        return np.array(intervals)

    # In CVXPY.

    def declared(self) -> tuple[Any, Any, Any]:
        """b, ε and their cost."""
        b = cp.Variable(name="b") if self.has_b else 0.0
        epsilon = cp.Variable(name="epsilon") if self.has_epsilon else 0.0
        return b, epsilon, self.cost(b, epsilon) if self.has_cost else 0.0

    def declared_equalities(self, signs: Vector, alpha: cp.Variable) -> dict[str, cp.Constraint]:
        """The dual equalities, written so that their multipliers are b and ε."""
        sums = {"balance": (signs @ alpha, self.balance), "mass": (cp.sum(alpha), self.mass)}
        return {name: total - right_side == 0 for name, (total, right_side) in sums.items() if right_side is not None}


def offsets_for(fit_intercept: bool, mass: float | None = None) -> Offsets:
    return Offsets(0.0 if fit_intercept else None, mass)


def middles(intervals: Vector) -> Vector:
    """The midpoint of each interval; its one finite end if it has no other, and 0 if it has none."""
    is_finite = np.isfinite(intervals)
    return np.where(is_finite, intervals, 0).sum(axis=1) / np.maximum(is_finite.sum(axis=1), 1)


def scale_down_heavier(
    values: Vector, signs: Vector, total: PerProblem, imbalance: PerProblem, tolerance: float, segments: Segments
) -> None:
    """Bring α or αy to Σαᵢyᵢ = 0 in place, which keeps every bound. `total` is Σα, and `imbalance` Σαᵢyᵢ."""
    if np.count_nonzero(is_off := abs(imbalance) > tolerance * total):
        factor = np.maximum(total - abs(imbalance), 0.0) / np.where(is_off, total + abs(imbalance), 1.0)
        np.multiply(
            values, segments.spread(factor), out=values, where=signs == segments.spread(np.sign(imbalance) * is_off)
        )


def _top_up(alpha: Vector, upper: Vector, members: Indices, missing: PerProblem, segments: Segments) -> None:
    """Add `missing` to the members' sum. The free terms take that if they can: near an optimum they cost nothing."""
    own = alpha[members]
    to_upper = upper[members] - own
    of_free = np.minimum(own, to_upper)
    of_all = np.where(segments.spread(missing > 0, members), to_upper, own)
    capacities = np.where(segments.spread(segments.sum(of_free, members) < abs(missing), members), of_all, of_free)
    totals = segments.sum(capacities, members)
    fractions = segments.spread(missing / np.where(totals > 0, totals, 1.0), members)
    alpha[members] = np.clip(own + capacities * fractions, 0, upper[members])


def _best_shifts_without_cost(loss: Loss, signs: Vector, margin_residuals: Vector) -> tuple[float, float]:
    kinks = signs * margin_residuals  # the shift that puts each term on its margin
    low, high = float(kinks[signs > 0].max()), float(kinks[signs < 0].min())
    if low <= high:  # between these no term has a loss
        return low, high
    return loss.least_between(high, low, signs, kinks)


def _best_margin_increases(costs: Vector, margin_residuals: Vector, coefficient: float) -> Vector:
    """The ends of the interval of t that minimise coefficient·t + Σ costᵢ·max(residualᵢ − t, 0).

    Raising every margin by t pays while the costs of the terms that fall short sum to more than the coefficient.
    """
    order = np.argsort(-margin_residuals)
    tie = roundoff(len(order), repeats=len(order)) * coefficient
    ends = np.searchsorted(np.cumsum(costs[order]), [coefficient + tie, coefficient - tie])
    return np.append(margin_residuals[order], -math.inf)[np.minimum(ends, [len(order), len(order) - 1])]
