"""The unpenalised variables b and ε, and the equalities that they put on α.

b is added to every score, and ε is subtracted from every target. A problem may have either, both or neither. The
objective coefficient of each is the right side of a dual equality: Σαᵢyᵢ = balance for b, and Σαᵢ = mass for ε.

Solvers work with *intercepts* instead. The terms are divided into *groups*, and each group has one intercept and one
equality, so that no term is in two equalities:

| The problem has | Groups            | Intercepts      | An intercept t adds to the margin of term i |
| b               | one               | b               | yᵢ·t                                        |
| ε               | one               | ε               | t                                           |
| both            | one for each sign | b + ε and b − ε | yᵢ·t                                        |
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
    """The objective coefficients of b and ε. A coefficient other than 0 is supported only with the hinge loss.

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
        """The number of intercepts: 0, 1 or 2."""
        return self.has_b + self.has_epsilon

    @property
    def has_cost(self) -> bool:
        """Whether b or ε appears in the objective. Then α = 0 is not feasible, and P has terms of both signs."""
        return bool(self.balance or isinstance(self.mass, np.ndarray) or self.mass)

    @property
    def absorb_shift(self) -> bool:
        """Whether shifting all rows gives an equivalent problem. A shift changes b, so b must be free of cost."""
        return self.balance == 0

    @property
    def _mass_or_zero(self) -> PerProblem:
        return 0.0 if self.mass is None else self.mass

    def cost(self, b: PerProblem, epsilon: PerProblem) -> PerProblem:
        """Return the offsets' part of the objective."""
        return (self.balance or 0.0) * b + self._mass_or_zero * epsilon

    def scaled(self, factor: float) -> Offsets:
        """Return the offsets whose equalities hold for α times this factor. A coefficient of None stays None."""
        return Offsets(self.balance and factor * self.balance, self.mass and factor * self.mass)

    # The offsets as intercepts.

    def intercepts(self, b: float, epsilon: float) -> Vector:
        """Return the intercepts that stand for these offsets."""
        if self.count == 2:
            return np.array([b + epsilon, b - epsilon])
        if self.has_b:
            return np.array([b], float)
        return np.array([epsilon] if self.has_epsilon else [], float)

    def b_and_epsilon(self, intercepts: Vector) -> tuple[PerProblem, PerProblem]:
        """Return the b and ε that these intercepts stand for. One that the problem lacks is 0."""
        each: Any = intercepts.tolist() if intercepts.ndim == 1 else intercepts
        zero = 0.0 if intercepts.ndim == 1 else np.zeros(intercepts.shape[1])
        if self.count == 2:
            return (each[0] + each[1]) / 2, (each[0] - each[1]) / 2
        if self.has_epsilon:
            return zero, each[0]
        return (each[0] if self.has_b else zero), 0.0

    @property
    def right_sides(self) -> Vector:
        """The right sides of the dual equalities columnsᵀα = right_sides, which are the intercepts' coefficients."""
        return self.intercepts(self.balance or 0.0, self._mass_or_zero) / max(self.count, 1)

    def directions(self, signs: Vector) -> Vector:
        """Return the derivative of each term's margin with respect to the intercept of its group."""
        return (np.abs(signs) if self.has_epsilon and not self.has_b else signs).astype(np.float64, copy=False)

    def groups(self, signs: Vector) -> Vector:
        """Return the index of each term's group. With two groups, the negative terms are in group 1."""
        return (signs < 0).view(np.int8) if self.count == 2 else np.zeros(len(signs), np.int8)

    def columns(self, signs: Vector) -> Vector:
        """Return the derivatives of the margins, with a row for each term and a column for each intercept."""
        return self.directions(signs)[:, None] * (self.groups(signs)[:, None] == np.arange(self.count))

    # The dual side.

    def excess(self, alpha: Vector, signs: Vector) -> Vector:
        """Return the left side minus the right side of each equality on α."""
        return np.array([(alpha * column).sum() for column in self.columns(signs).T]) - self.right_sides

    def repair(
        self, alpha: Vector, signs: Vector, upper: Vector, tolerance: float, segments: Segments = ONE_PROBLEM
    ) -> None:
        """Make α meet each equality that it misses by more than this relative tolerance, in place.

        α must be within its bounds, and stays within them.
        """
        if not self.has_cost:
            if self.has_b:
                scale_down_heavier(alpha, signs, segments.sum(alpha), segments.sum(alpha * signs), tolerance, segments)
            return
        for column, right_side in zip(self.columns(signs).T, np.abs(self.right_sides), strict=True):
            [members] = column.nonzero()
            missing = right_side - segments.sum(alpha[members], members)
            is_off = abs(missing) > tolerance * right_side
            if np.count_nonzero(is_off):
                _add_to_sum(alpha, upper, members, missing * is_off, segments)

    # The primal side.

    def best_shifts(self, loss: Loss, signs: Vector, margin_residuals: Vector) -> Vector:
        """Return, for each intercept, the two ends of the interval of shifts that minimise the objective at fixed w."""
        used = np.flatnonzero(loss.costs)
        if len(used) == 0 or self.count == 0:
            return np.tile([-math.inf, math.inf], (self.count, 1))
        loss = loss.take(used)
        signs = signs[used]
        margin_residuals = margin_residuals[used]
        if not self.has_cost:
            return np.array([_best_shifts_without_cost(loss, signs, margin_residuals)])
        intervals = []
        for column, coefficient in zip(self.columns(signs).T, self.right_sides, strict=True):
            members = column != 0
            increases = _best_margin_increases(loss.upper[members], margin_residuals[members], abs(coefficient))
            intervals.append(np.sort(np.sign(coefficient) * increases))
        return np.array(intervals)

    # In CVXPY.

    def declared(self) -> tuple[Any, Any, Any]:
        """Return b, ε and their part of the objective, as CVXPY expressions. One that the problem lacks is 0."""
        b = cp.Variable(name="b") if self.has_b else 0.0
        epsilon = cp.Variable(name="epsilon") if self.has_epsilon else 0.0
        cost = self.cost(b, epsilon) if self.has_cost else 0.0
        return b, epsilon, cost

    def declared_equalities(self, signs: Vector, alpha: cp.Variable) -> dict[str, cp.Constraint]:
        """Return the dual equalities, written so that CVXPY's multipliers for them are b and ε."""
        sums = {"balance": (signs @ alpha, self.balance), "mass": (cp.sum(alpha), self.mass)}
        return {name: total - right_side == 0 for name, (total, right_side) in sums.items() if right_side is not None}


def offsets_for(fit_intercept: bool, mass: float | None = None) -> Offsets:
    """Return the offsets of a problem whose b, if it has one, is not in the objective."""
    return Offsets(0.0 if fit_intercept else None, mass)


def midpoints(intervals: Vector) -> Vector:
    """Return the midpoint of each interval. A half-line gives its finite end, and the whole line gives 0."""
    is_finite = np.isfinite(intervals)
    return np.where(is_finite, intervals, 0).sum(axis=1) / np.maximum(is_finite.sum(axis=1), 1)


def scale_down_heavier(
    values: Vector, signs: Vector, total: PerProblem, imbalance: PerProblem, tolerance: float, segments: Segments
) -> None:
    """Make Σαᵢyᵢ = 0 in place, by scaling down the α of the class with the larger Σα. α stays within its bounds.

    `values` may be α or αy. `total` is Σα, and `imbalance` is Σαᵢyᵢ, which may remain if it is at most tolerance·Σα.
    """
    is_off = abs(imbalance) > tolerance * total
    if np.count_nonzero(is_off):
        # The two signs sum to (total ± |imbalance|)/2, so this is the smaller sum over the larger.
        factor = np.maximum(total - abs(imbalance), 0.0) / np.where(is_off, total + abs(imbalance), 1.0)
        is_heavier = signs == segments.spread(np.sign(imbalance) * is_off)
        np.multiply(values, segments.spread(factor), out=values, where=is_heavier)


def _add_to_sum(alpha: Vector, upper: Vector, members: Indices, missing: PerProblem, segments: Segments) -> None:
    """Add `missing`, which may be negative, to the sum of the members' α, in place and within their bounds.

    The free terms take all of it if they can. Near an optimum they lie on the margin, so to first order a change of
    their α adds nothing to the gap. Otherwise all members share it, in proportion to how far each can move.
    """
    current = alpha[members]
    to_upper = upper[members] - current
    to_nearest_bound = np.minimum(current, to_upper)  # positive only for the free terms
    to_limiting_bound = np.where(segments.spread(missing > 0, members), to_upper, current)
    needs_all = segments.spread(segments.sum(to_nearest_bound, members) < abs(missing), members)
    capacities = np.where(needs_all, to_limiting_bound, to_nearest_bound)
    totals = segments.sum(capacities, members)
    fractions = segments.spread(missing / np.where(totals > 0, totals, 1.0), members)
    alpha[members] = np.clip(current + capacities * fractions, 0, upper[members])


def _best_shifts_without_cost(loss: Loss, signs: Vector, margin_residuals: Vector) -> tuple[float, float]:
    """Return the ends of the interval of shifts of b that minimise the total loss."""
    kinks = signs * margin_residuals  # the shift that puts each term on its margin
    low = float(kinks[signs > 0].max())
    high = float(kinks[signs < 0].min())
    if low <= high:  # no term has a loss for any shift between these
        return low, high
    return loss.least_between(high, low, signs, kinks)


def _best_margin_increases(costs: Vector, margin_residuals: Vector, coefficient: float) -> Vector:
    """Return the ends of the interval of t that minimise coefficient·t + Σ costᵢ·max(residualᵢ − t, 0).

    The slope in t is the coefficient minus the costs of the terms whose residual exceeds t. So the minimum is at the
    residual where those costs, summed from the largest residual down, reach the coefficient.
    """
    order = np.argsort(-margin_residuals)
    tie = roundoff(len(order), repeats=len(order)) * coefficient  # a slope this small counts as 0
    ends = np.searchsorted(np.cumsum(costs[order]), [coefficient + tie, coefficient - tie])
    # If the slope stays 0 below the smallest residual, the interval extends to −inf.
    return np.append(margin_residuals[order], -math.inf)[np.minimum(ends, [len(order), len(order) - 1])]
