"""The optimal offsets for a given w. They form an interval, which is one point if a support vector determines them."""

from dataclasses import replace

import numpy as np

from svm_cvx.base.arrays import Vector, max_norms_of_columns, tiles
from svm_cvx.kkt.checker import Verdict
from svm_cvx.kkt.feasibility import ROWS_AT_ONCE
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.offsets import midpoints
from svm_cvx.standard.points import Answer

# An interval counts as one point if it is no wider than the sum of the next two.
_ONE_POINT = 1e-12  # times a typical margin residual, since polishing leaves rows about this far beyond the margin
_ONE_POINT_ERRORS = 8  # times a score's error bound, since polishing leaves a safety margin at both ends
_CLEARLY_FREE = 1e-6  # an α that is this far from both bounds, in relative terms, is not merely an inexact 0 or C
_ON_MARGIN = 1e-9  # a free term whose relative distance from its margin is below this makes its intercept unique


def best_shifts(form: StandardForm, margins: Vector, epsilon: float = 0.0) -> Vector:
    """Return, for each intercept, the two ends of the interval of shifts that minimise the objective."""
    return form.offsets.best_shifts(form.loss_of(), form.signs, form.margin_residuals(margins, epsilon))


def optimal_shifts(form: StandardForm, verdict: Verdict) -> Vector:
    """Return `best_shifts` for a checked point. If the point is certified, a unique intercept gets the ends 0 and 0."""
    is_certified = verdict.report.ok
    if not form.loss.is_zero and (
        not np.isfinite(verdict.margins).all() or (is_certified and has_unique_intercepts(form, verdict))
    ):
        return np.zeros((form.offsets.count, 2))
    shifts = best_shifts(form, verdict.margins, verdict.answer.epsilon)
    shifts[[is_certified and _is_one_point(form, verdict, *ends) for ends in shifts]] = 0
    return shifts


def offset_interval(form: StandardForm, verdict: Verdict) -> tuple[float, float]:
    """Return the ends of the interval of optimal b. They are equal if a support vector determines b."""
    low, high = optimal_shifts(form, verdict).mean(axis=0) if form.offsets.has_b else (0.0, 0.0)
    return verdict.answer.b + float(low), verdict.answer.b + float(high)


def centred(form: StandardForm, answer: Answer, shifts: Vector) -> Answer:
    """Return the answer with each intercept moved to the middle of its interval of shifts."""
    b, epsilon = form.offsets.b_and_epsilon(midpoints(shifts))
    return replace(answer, b=answer.b + b, epsilon=answer.epsilon + epsilon)


def _is_one_point(form: StandardForm, verdict: Verdict, low: float, high: float) -> bool:
    """Return whether the interval is no wider than the rounding errors of the two rows that set its ends."""
    answer = verdict.answer
    w = answer.w
    width = high - low - _ONE_POINT * form.residual_scale(answer.b, answer.epsilon)
    if width <= 0:
        return True
    kinks = form.offsets.directions(form.signs) * form.margin_residuals(verdict.margins, answer.epsilon)
    ends = np.unique([np.abs(kinks - end).argmin() for end in (low, high)])
    error = verdict.measured.errors[ends].max()
    if w is not None and width <= _ONE_POINT_ERRORS * error:
        # With the linear kernel that bound is the one for the largest row, so it is tightened to these two rows.
        rows = form.sample.rows
        error = rows.score_error(w, rows.local_offset(w, answer.b), max_norms_of_columns(rows.take(ends)))
    return bool(width <= _ONE_POINT_ERRORS * error)


def has_unique_intercepts(form: StandardForm, verdict: Verdict) -> bool:
    """Return whether each intercept of an optimum is clearly unique. That spares a large sample the sort for its ends.

    An intercept is unique if a term of its group has a free α, since that term's margin is then fixed by α.
    """
    answer = verdict.answer
    alpha = answer.alpha
    if len(form.constraints):  # constraints alone can determine w, and then every α is only noise
        return False
    if not (form.loss.has_box or form.loss.is_mixed):  # α has no upper bound, so every support vector is free
        return bool(alpha.any())
    least = _CLEARLY_FREE * alpha.max()
    near = _ON_MARGIN * form.residual_scale(answer.b, answer.epsilon)
    undetermined = set(range(form.offsets.count))
    for span in tiles(len(alpha), ROWS_AT_ONCE):
        is_free = (alpha[span] > least) & (alpha[span] < (1 - _CLEARLY_FREE) * form.loss_of(span).upper)
        free = span.start + np.flatnonzero(is_free)
        slacks = form.loss_of(free).conjugate_slope(alpha[free])
        on_margin = free[np.abs(form.margin_residuals(verdict.margins[free], answer.epsilon, free) - slacks) < near]
        undetermined -= set(form.offsets.groups(form.signs[on_margin]).tolist())
        if not undetermined:
            return True
    return False
