"""The penalty's part in a check: Ω(w) in P, Ω*(v) in D, and Ω(w) + Ω*(v) − w·v in the gap.

The last is ≥ 0 by the Fenchel–Young inequality. It is 0 exactly if v is a subgradient of Ω at w, which is stationarity.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from svm_cvx.base.arrays import Vector
from svm_cvx.base.roundoff import roundoff
from svm_cvx.base.segments import PerProblem
from svm_cvx.kkt.domain import is_in_domain
from svm_cvx.kkt.measure import Measurements
from svm_cvx.kkt.residuals import safe_ratios, square
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.penalty import Penalty
from svm_cvx.standard.points import Answer

_CANCELLED = 64  # v counts as 0 within this many rounding-error bounds, since each α in it has an error of its own
# With a kernel only ‖v‖² can be computed, which resolves half as many digits of v. ‖v‖² counts as 0 below this fraction
# of (Σαᵢ‖xᵢ‖)², where cancellation has left it only about four correct digits.
_CANCELLED_SQUARES = 1e-12


@dataclass(frozen=True)
class PenaltyTerms:
    """What the penalty adds to P, to D and to the gap."""

    value: PerProblem  # Ω(w)
    error: PerProblem  # a bound on the rounding error of Ω(w)
    conjugate: PerProblem  # Ω*(v)
    gap: PerProblem  # Ω(w) + Ω*(v) − w·v
    roundoff_bound: PerProblem  # the most that rounding errors can hide of `gap`
    residual: PerProblem  # `gap` for w as it was given, before a hard margin scales it up
    excess: float = 0.0  # the relative distance of v from the domain of Ω*, which only weights without l2 restrict


def penalty_terms(form: StandardForm, answer: Answer, measured: Measurements, feasibility_scale: float) -> PenaltyTerms:
    """Return the penalty's terms at the point `feasibility_scale`·w. Only a hard margin has a scale other than 1."""
    if form.penalty.is_half_squared_norm:
        return _from_norms(measured, feasibility_scale)
    assert answer.w is not None and measured.v is not None and measured.v_errors is not None
    assert feasibility_scale == 1
    return _from_entries(form.penalty, answer.w, measured.v, measured.v_errors)


def _from_norms(measured: Measurements, feasibility_scale: float) -> PenaltyTerms:
    """Return the terms for Ω = ½‖w‖² at the point t·w, where t is `feasibility_scale`.

    The penalty's part of the gap is then ½‖tw − v‖². Only norms are used, so this serves kernels too.
    """
    squared_residual = square(measured.stationarity_residual)
    residual = squared_residual / 2
    if feasibility_scale == math.inf:
        return PenaltyTerms(math.inf, math.inf, measured.v_squared / 2, math.inf, 0.0, residual)
    squared = squared_residual
    extra = feasibility_scale - 1
    if extra:  # ‖tw − v‖² = ‖w − v‖² + (t − 1)²‖w‖² + (t − 1)·2w·(w − v). The absolute value can only raise it
        cross_term = measured.w_squared + squared_residual - measured.v_squared  # 2w·(w − v)
        squared = squared_residual + abs(square(extra) * measured.w_squared + extra * cross_term)
    # If a distance d is off by at most e, then ½d² is off by at most e(d + e/2).
    distance_error = measured.stationarity_error
    roundoff_bound = np.where(squared < math.inf, distance_error * (np.sqrt(squared) + distance_error / 2), 0.0)
    roundoff_bound += square(feasibility_scale) * measured.squares_error / 2
    value = square(feasibility_scale) * measured.w_squared / 2
    error = square(feasibility_scale) * measured.w_error / 2
    return PenaltyTerms(value, error, measured.v_squared / 2, squared / 2, roundoff_bound, residual)


def _from_entries(penalty: Penalty, w: Vector, v: Vector, v_errors: Vector) -> PenaltyTerms:
    """Return the terms for any other penalty, as sums over the weights.

    A weight's term of the gap is convex in its entry of v, so its largest value over v ± error lies at one end.
    """
    here, low, high = (penalty.fenchel_young(w, v + side * v_errors) for side in (0, -1, 1))
    gap = float(here.sum())
    roundoff_bound = float((np.maximum(low, high) - here).clip(0).sum())
    size = penalty.norms(w) + float(np.abs(penalty.linear * w).sum())
    terms = PenaltyTerms(penalty.value(w), roundoff(len(w)) * size, penalty.conjugate(v), gap, roundoff_bound, gap)
    if penalty.is_strongly_convex:
        return terms
    excess = np.abs(penalty.excess(v))
    if is_in_domain(penalty, v, v_errors).all():
        # An equality on vⱼ holds only to within rounding error. What is left of vⱼ moves the gap by |wⱼ| times as much.
        equality_error = float(np.abs(w) @ ((excess + v_errors) * penalty.is_equality_constrained))
        return replace(terms, roundoff_bound=roundoff_bound + equality_error)
    # Outside its domain Ω* is infinite, so these multipliers prove nothing. The excess is reported relative to l1,
    # or for a weight without l1, relative to about the size of the terms of vⱼ.
    scales = np.where(penalty.l1, penalty.l1, v_errors / roundoff(0) + np.abs(penalty.linear))
    return replace(terms, conjugate=math.inf, gap=math.inf, excess=float(safe_ratios(excess, scales).max()))


def is_zero_objective(form: StandardForm, measured: Measurements, objective: float) -> bool:
    """Return whether w = 0 is feasible, and `objective` is at most the rounding error of ½‖v‖² when v is truly 0."""
    if not form.constraints.admit_zero:
        return False
    cancelled = square(_CANCELLED * roundoff(len(form.sample))) if form.sample.is_linear else _CANCELLED_SQUARES
    return 0 < measured.sum_of_norms < math.inf and objective <= cancelled * square(measured.sum_of_norms) / 2


def represents_zero_w(form: StandardForm, answer: Answer, measured: Measurements) -> bool:
    """Return whether a kernel answer means w = 0: all targets are 0, b is 0, and Σαᵢyᵢφ(xᵢ) cancels.

    The scores from such an α are only rounding errors, and would count as slack. So exactly w = 0 is checked instead.
    """
    if answer.w is not None or form.target_size or answer.b:
        return False
    largest_norm_of_v = measured.at_zero().stationarity_residual + measured.stationarity_error
    return is_zero_objective(form, measured, square(largest_norm_of_v) / 2)
