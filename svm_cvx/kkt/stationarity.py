"""The penalty's part in a check: in P, in D, and in the gap, where it is Ω(w) + Ω*(v) − w·v."""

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

_CANCELLED = 64  # roundings: what is left of a sum whose terms, each solved for to round-off, add up to zero
# With a kernel only ‖w‖² is summed, which keeps half the digits. At this fraction of its terms it has four left.
_CANCELLED_SQUARES = 1e-12


@dataclass(frozen=True)
class PenaltyTerms:
    value: PerProblem  # Ω(w)
    error: PerProblem  # the rounding error of Ω(w)
    conjugate: PerProblem  # Ω*(v)
    gap: PerProblem
    roundoff_bound: PerProblem  # what round-off can add to the gap
    residual: PerProblem  # the gap's term, for w as it is given
    excess: float = 0.0  # without l2, the relative amount by which v leaves the domain of Ω*


def penalty_terms(form: StandardForm, answer: Answer, measured: Measurements, feasibility_scale: float) -> PenaltyTerms:
    if form.penalty.is_half_squared_norm:
        return _from_norms(measured, feasibility_scale)
    assert answer.w is not None and measured.v is not None and measured.v_errors is not None
    assert feasibility_scale == 1
    return _from_entries(form.penalty, answer.w, measured.v, measured.v_errors)


def _from_norms(measured: Measurements, feasibility_scale: float) -> PenaltyTerms:
    """The terms for ½‖w‖², at w times `feasibility_scale`. The gap's term is ½‖w − v‖²."""
    residual = square(measured.stationarity_residual) / 2
    extra = feasibility_scale - 1
    if feasibility_scale == math.inf:
        return PenaltyTerms(math.inf, math.inf, measured.v_squared / 2, math.inf, 0.0, residual)
    cross = measured.w_squared + square(measured.stationarity_residual) - measured.v_squared  # 2·w·(w − v)
    squared = square(measured.stationarity_residual) + (
        abs(square(extra) * measured.w_squared + extra * cross) if extra else 0.0
    )
    roundoff_bound = np.where(
        squared < math.inf, measured.stationarity_error * (np.sqrt(squared) + measured.stationarity_error / 2), 0.0
    )
    roundoff_bound += square(feasibility_scale) * measured.squares_error / 2
    value = square(feasibility_scale) * measured.w_squared / 2
    error = square(feasibility_scale) * measured.w_error / 2
    return PenaltyTerms(value, error, measured.v_squared / 2, squared / 2, roundoff_bound, residual)


def _from_entries(penalty: Penalty, w: Vector, v: Vector, v_errors: Vector) -> PenaltyTerms:
    """The terms for any other penalty, weight by weight.

    A weight's term of the gap is convex in its entry of v, so its worst case lies at one end of the error.
    """
    here, low, high = (penalty.fenchel_young(w, v + k * v_errors) for k in (0, -1, 1))
    gap = float(here.sum())
    roundoff_bound = float((np.maximum(low, high) - here).clip(0).sum())
    size = penalty.norms(w) + float(np.abs(penalty.linear * w).sum())
    terms = PenaltyTerms(penalty.value(w), roundoff(len(w)) * size, penalty.conjugate(v), gap, roundoff_bound, gap)
    if penalty.is_strongly_convex:
        return terms
    excess = np.abs(penalty.excess(v))
    if is_in_domain(penalty, v, v_errors).all():
        equality_error = float(np.abs(w) @ ((excess + v_errors) * penalty.is_equality_constrained))
        return replace(terms, roundoff_bound=roundoff_bound + equality_error)
    scales = np.where(penalty.l1, penalty.l1, v_errors / roundoff(0) + np.abs(penalty.linear))
    return replace(terms, conjugate=math.inf, gap=math.inf, excess=float(safe_ratios(excess, scales).max()))


def is_roundoff(form: StandardForm, measured: Measurements, objective: float) -> bool:
    """Whether an objective this small is what round-off makes of w = 0."""
    if not form.constraints.admit_zero:
        return False
    cancelled = square(_CANCELLED * roundoff(len(form.sample))) if form.sample.is_linear else _CANCELLED_SQUARES
    return 0 < measured.sum_of_norms < math.inf and objective <= cancelled * square(measured.sum_of_norms) / 2


def stands_for_zero(form: StandardForm, answer: Answer, measured: Measurements) -> bool:
    """With a kernel and no targets, whether the answer is w = 0: b is 0, and α cancels.

    The scores that such an α leaves are noise, and would all count as slack.
    """
    if answer.w is not None or form.target_size or answer.b:
        return False
    largest_norm_of_v = measured.at_zero().stationarity_residual + measured.stationarity_error
    return is_roundoff(form, measured, square(largest_norm_of_v) / 2)
