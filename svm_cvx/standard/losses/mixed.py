"""Losses whose shape differs from term to term: hinges, powers and Huberised hinges side by side."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.optimize import brentq

from svm_cvx.base import lazy_cvxpy as cp
from svm_cvx.base.arrays import Indices, Vector
from svm_cvx.base.roundoff import roundoff
from svm_cvx.data.terms import Terms
from svm_cvx.standard.cones import Cones
from svm_cvx.standard.losses.base import Domain, Loss
from svm_cvx.standard.losses.hinge import Hinge
from svm_cvx.standard.losses.power import power_loss

_ROOT_STEPS = 200  # enough for bisection to find a kink to its last bit


def mixed_loss(C: float, size: float, shapes: Vector) -> Mixed:
    """Return the mixed loss for terms with these shapes. Each row of `shapes` is an exponent and a Huber threshold."""
    exponents = tuple(np.unique(shapes[:, 0]).tolist())
    loss_type = MixedQuadratic if set(exponents) <= {1, 2} else Mixed
    return loss_type(C, size, exponents)


@dataclass(frozen=True, eq=False)
class Mixed(Loss):
    """The loss C·size·h(ξ/size), where h(t) is tᵖ up to a Huber threshold, and follows its tangent beyond that.

    Each term has its own *shape*: its p, and its threshold, which may be inf. `size` gives C the same units for every
    p. The conjugate is that of the power, with the tangent's slope as an upper bound on α.
    """

    size: float  # a typical slack
    exponents: tuple[float, ...]  # each p that occurs, in rising order
    shapes: Any = None  # after `weighted`, a row (p, threshold) for each term

    is_mixed = True
    gap_conditions = ("margin_slackness", "slack_slackness", "slack_stationarity")

    def __str__(self) -> str:
        return "p = " + " and ".join(f"{p:g}" for p in self.exponents)

    def weighted(self, terms: Terms) -> Self:
        return replace(self, costs=self.costs * terms.weights, shapes=terms.shapes)

    def take(self, rows: Indices | slice) -> Self:
        return replace(self, costs=self.costs[rows], shapes=self.shapes[rows])

    def rescaled(self, scale: float) -> Self:
        return replace(self, costs=self.costs / scale, size=self.size / scale)

    @cached_property
    def _powers(self) -> list[tuple[Any, Loss]]:
        """For each exponent, the terms that have it, and their loss without the Huber thresholds."""
        has_one_exponent = len(self.exponents) == 1
        groups = {
            p: slice(None) if has_one_exponent else np.flatnonzero(self.shapes[:, 0] == p) for p in self.exponents
        }
        return [(rows, power_loss(self.costs[rows] * self.size ** (1 - p), p)) for p, rows in groups.items()]

    @cached_property
    def _huber_thresholds(self) -> Vector:
        return self.size * self.shapes[:, 1]

    def _by_power(self, method: Callable[..., Any], *arguments: Vector, results: tuple[int, ...] = ()) -> Vector:
        """Call `method` on each exponent's loss with its terms' arguments, and return the results in term order.

        `results` is the shape of one term's result, if that is more than a number.
        """
        found = np.empty((*results, len(self.costs)))
        for rows, loss in self._powers:
            found[..., rows] = method(loss, *(argument[rows] for argument in arguments))
        return found

    def value(self, slack: Vector) -> Vector:
        up_to_threshold = np.minimum(slack, self._huber_thresholds)
        curved_part = self._by_power(lambda loss, x: loss.value(x), up_to_threshold)
        return curved_part + self.slope(slack) * (slack - up_to_threshold)

    def slope(self, margin_residual: Vector) -> Vector:
        return self._by_power(lambda loss, x: loss.slope(x), np.minimum(margin_residual, self._huber_thresholds))

    def curvature(self, slack: Vector) -> Vector:
        return self._by_power(lambda loss, x: loss.curvature(x), slack) * (slack < self._huber_thresholds)

    def piece(self, margin_residual: Vector) -> Vector:
        return np.add(margin_residual > 0, margin_residual > self._huber_thresholds, dtype=np.int8)

    @property
    def condition_number(self) -> float:
        return max(self.exponents)

    def curved(self, margin_residual: Vector, width: float) -> Indices:
        ends = np.maximum(np.where(self.shapes[:, 0] > 1, self._huber_thresholds, 0), width / 2)
        return np.flatnonzero((margin_residual > -width / 2) & (margin_residual < ends))

    def least_between(self, low: float, high: float, signs: Vector, kinks: Vector) -> tuple[float, float]:
        # The total loss may be flat at its minimum. Its slope is raised by its own rounding error to find the lower
        # end of the flat part, and lowered by as much to find the upper end.
        def slope(t: float, tie: float) -> float:
            slopes = self.slope(signs * (kinks - t))
            return tie * slopes.sum() - signs @ slopes

        def end(tie: float) -> float:
            if slope(low, tie) >= 0:
                return low
            if slope(high, tie) <= 0:
                return high
            return brentq(slope, low, high, (tie,), xtol=1e-16 * self.size, maxiter=_ROOT_STEPS, disp=False)

        return end(roundoff(len(signs))), end(-roundoff(len(signs)))

    @cached_property
    def upper(self) -> Vector:
        with np.errstate(invalid="ignore"):
            return np.where(self.costs > 0, self.slope(self._huber_thresholds), 0.0)

    def conjugate(self, alpha: Vector) -> Vector:
        return self._by_power(lambda loss, x: loss.conjugate(x), alpha)

    def conjugate_slope(self, alpha: Vector) -> Vector:
        return self._by_power(lambda loss, x: loss.conjugate_slope(x), alpha)

    def conjugate_curvature(self, alpha: Vector) -> Vector:
        return self._by_power(lambda loss, x: loss.conjugate_curvature(x), alpha)

    @property
    def has_one_power(self) -> bool:
        return len(set(self.exponents) - {1}) <= 1

    @property
    def parameters(self) -> tuple[Vector, Vector, float]:
        scales = self._by_power(lambda loss: loss.parameters[1])
        _, loss_of_largest_exponent = self._powers[-1]
        return self.upper, scales, loss_of_largest_exponent.parameters[2]

    def prox(self, t: Vector, sigma: Vector) -> tuple[Vector, Vector]:
        alpha, rate = self._by_power(lambda loss, *x: loss.prox(*x), t, sigma, results=(2,))
        return np.minimum(alpha, self.upper), rate * (alpha < self.upper)

    def conditions(self) -> dict[str, str]:
        changes = {"slack_stationarity": "αᵢ + βᵢ = lossᵢ′(ξᵢ)", "dual_feasibility": "0 ≤ αᵢ ≤ sup lossᵢ′"}
        return Hinge(self.costs).conditions() | changes

    @property
    def _components(self) -> list[tuple[Any, Loss]]:
        """The simple losses that this one is made of, each with its terms.

        A Huberised term has two slacks: one under the power, and one under a hinge with the tangent's slope.
        """
        huberised = np.flatnonzero(self._huber_thresholds < np.inf)
        components = (*self._powers, (huberised, Hinge(self.upper[huberised])))
        return [(rows, loss) for rows, loss in components if len(loss.costs)]

    def declared(self, cones: Cones) -> tuple[Any, Any, Domain]:
        identity = sparse.eye_array(len(self.costs), format="csc")
        slacks, costs, domains = zip(*(loss.declared(cones) for _, loss in self._components), strict=True)
        xi = sum(identity[:, rows] @ slack for (rows, _), slack in zip(self._components, slacks, strict=True))
        return xi, sum(costs), _joined(domains)

    def declared_conjugate(self, alpha: cp.Expression, cones: Cones) -> tuple[Any, Domain]:
        conjugates = (loss.declared_conjugate(alpha[rows], cones) for rows, loss in self._components)
        totals, domains = zip(*conjugates, strict=True)
        return sum(totals), _joined(domains)

    def surrogate(self, most_cost: float) -> Loss:
        return Hinge(min(self.costs, most_cost))


class MixedQuadratic(Mixed):
    """A mixed loss whose only exponents are 1 and 2."""

    is_piecewise_quadratic = True


def _joined(domains: Sequence[Domain]) -> Domain:
    """Return the constraints of all components, with each component's index added to their names."""
    return {f"{name}_{k}": constraint for k, domain in enumerate(domains) for name, constraint in domain.items()}
