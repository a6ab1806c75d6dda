"""The penalty's part in a check: in P, in D, and in the gap, where it is Ω(w) + Ω*(v) − w·v."""

import math
from dataclasses import dataclass, replace

import numpy as np

from svm_cvx.base.arrays import Vector
from svm_cvx.base.parts import Each
from svm_cvx.base.roundoff import roundoff
from svm_cvx.kkt.domain import is_in_domain
from svm_cvx.kkt.measure import Measurements
from svm_cvx.kkt.residuals import shares, square
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.penalty import Penalty
from svm_cvx.standard.points import Answer

_CANCELLED = 64  # roundings: what is left of a sum whose terms, each solved for to round-off, add up to zero
# With a kernel only ‖w‖² is summed, which keeps half the digits. At this share of its terms it has four left.
_CANCELLED_SQUARES = 1e-12


@dataclass(frozen=True)
class PenaltyTerms:
    value: Each  # Ω(w)
    error: Each  # of that
    conjugate: Each  # Ω*(v)
    gap: Each
    allowance: Each  # what round-off can add to the gap
    residual: Each  # the gap's term, for w as it is given
    excess: float = 0.0  # without l2, the share by which v leaves its domain


def penalty_terms(form: StandardForm, answer: Answer, seen: Measurements, stretch: float) -> PenaltyTerms:
    if form.penalty.is_plain:
        return _from_norms(seen, stretch)
    assert answer.w is not None and seen.v is not None and seen.v_errors is not None and stretch == 1
    return _from_entries(form.penalty, answer.w, seen.v, seen.v_errors)


def _from_norms(seen: Measurements, stretch: float) -> PenaltyTerms:
    """For ½‖w‖², at the stretched w. The gap's term is ½‖w − v‖²."""
    residual, extra = square(seen.drift) / 2, stretch - 1
    if stretch == math.inf:
        return PenaltyTerms(math.inf, math.inf, seen.v_squared / 2, math.inf, 0.0, residual)
    cross = seen.w_squared + square(seen.drift) - seen.v_squared  # 2·w·(w − v)
    squared = square(seen.drift) + (abs(square(extra) * seen.w_squared + extra * cross) if extra else 0.0)
    allowance = np.where(squared < math.inf, seen.drift_error * (np.sqrt(squared) + seen.drift_error / 2), 0.0)
    allowance += square(stretch) * seen.squares_error / 2
    value, error = square(stretch) * seen.w_squared / 2, square(stretch) * seen.w_error / 2
    return PenaltyTerms(value, error, seen.v_squared / 2, squared / 2, allowance, residual)


def _from_entries(penalty: Penalty, w: Vector, v: Vector, v_errors: Vector) -> PenaltyTerms:
    """A weight's share is convex in its entry of v, so its worst case lies at one end of the error."""
    here, low, high = (penalty.fenchel_young(w, v + k * v_errors) for k in (0, -1, 1))
    gap, allowance = float(here.sum()), float((np.maximum(low, high) - here).clip(0).sum())
    size = penalty.norms(w) + float(np.abs(penalty.linear * w).sum())
    terms = PenaltyTerms(penalty.value(w), roundoff(len(w)) * size, penalty.conjugate(v), gap, allowance, gap)
    if penalty.is_strongly_convex:
        return terms
    excess = np.abs(penalty.excess(v))
    if is_in_domain(penalty, v, v_errors).all():
        return replace(terms, allowance=allowance + float(np.abs(w) @ ((excess + v_errors) * penalty.is_pinned)))
    units = np.where(penalty.l1, penalty.l1, v_errors / roundoff(0) + np.abs(penalty.linear))
    return replace(terms, conjugate=math.inf, gap=math.inf, excess=float(shares(excess, units).max()))


def is_roundoff(form: StandardForm, seen: Measurements, objective: float) -> bool:
    """Whether an objective this small is what round-off makes of w = 0."""
    if not form.constraints.admit_zero:
        return False
    cancelled = square(_CANCELLED * roundoff(len(form.sample))) if form.sample.is_linear else _CANCELLED_SQUARES
    return 0 < seen.reach < math.inf and objective <= cancelled * square(seen.reach) / 2


def stands_for_zero(form: StandardForm, answer: Answer, seen: Measurements) -> bool:
    """With a kernel and no targets, whether the answer is w = 0: b is 0, and α cancels.

    The scores that such an α leaves are noise, and would all count as slack.
    """
    if answer.w is not None or form.target_size or answer.b:
        return False
    return is_roundoff(form, seen, square(seen.at_zero().drift + seen.drift_error) / 2)
