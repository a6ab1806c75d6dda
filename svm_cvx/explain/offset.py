"""The best offsets for a given w."""

from dataclasses import replace

import numpy as np

from svm_cvx.base.arrays import Vector, max_norms_of_columns, tiles
from svm_cvx.kkt.checker import Verdict
from svm_cvx.kkt.feasibility import ROWS_AT_ONCE
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.offsets import middles
from svm_cvx.standard.points import Answer

_ONE_POINT = 1e-12  # relative to the residuals' scale; a polish leaves its rows about this far beyond the margin
_ONE_POINT_ERRORS = 8  # or this many times a score's error, since the polish leaves a safety margin at both ends
_CLEARLY_FREE = 1e-6  # an α this far from its bounds, relative to them, is no unpolished zero
_ON_MARGIN = 1e-9  # relative to the residuals' scale: a free row this near its margin makes its intercept unique


def best_shifts(form: StandardForm, margins: Vector, epsilon: float = 0.0) -> Vector:
    """For each intercept, the ends of the interval of changes that minimise the objective."""
    return form.offsets.best_shifts(form.loss_of(), form.signs, form.margin_residuals(margins, epsilon))


def optimal_shifts(form: StandardForm, verdict: Verdict) -> Vector:
    """`best_shifts` for a checked point. If it is certified, both ends are 0 for an intercept that is unique."""
    answer, margins, is_certified = verdict.answer, verdict.margins, verdict.report.ok
    if not form.loss.is_zero and (
        not np.isfinite(margins).all() or (is_certified and has_unique_intercepts(form, verdict))
    ):
        return np.zeros((form.offsets.count, 2))
    shifts = best_shifts(form, margins, answer.epsilon)
    shifts[[is_certified and _is_one_point(form, verdict, *ends) for ends in shifts]] = 0
    return shifts


def offset_interval(form: StandardForm, verdict: Verdict) -> tuple[float, float]:
    """The optimal b: one value, unless no support vector determines it."""
    low, high = optimal_shifts(form, verdict).mean(axis=0) if form.offsets.has_b else (0.0, 0.0)
    return verdict.answer.b + float(low), verdict.answer.b + float(high)


def centred(form: StandardForm, answer: Answer, shifts: Vector) -> Answer:
    """The answer with each intercept in the middle of its interval."""
    b, epsilon = form.offsets.b_and_epsilon(middles(shifts))
    return replace(answer, b=answer.b + b, epsilon=answer.epsilon + epsilon)


def _is_one_point(form: StandardForm, verdict: Verdict, low: float, high: float) -> bool:
    """Whether the interval is no more than the round-off of the two rows that end it."""
    answer, w = verdict.answer, verdict.answer.w
    if (width := high - low - _ONE_POINT * form.residual_scale(answer.b, answer.epsilon)) <= 0:
        return True
    kinks = form.offsets.directions(form.signs) * form.margin_residuals(verdict.margins, answer.epsilon)
    ends = np.unique([np.abs(kinks - end).argmin() for end in (low, high)])
    error = verdict.measured.errors[ends].max()
    if w is not None and width <= _ONE_POINT_ERRORS * error:  # that error is the largest row's
        rows = form.sample.rows
        error = rows.score_error(w, rows.local_offset(w, answer.b), max_norms_of_columns(rows.take(ends)))
    return bool(width <= _ONE_POINT_ERRORS * error)


def has_unique_intercepts(form: StandardForm, verdict: Verdict) -> bool:
    """Whether an optimum clearly has one value for each intercept. This spares large samples a sort."""
    answer, alpha = verdict.answer, verdict.answer.alpha
    if len(form.constraints):  # they can hold w alone, and leave every α as noise
        return False
    if not (form.loss.has_box or form.loss.is_mixed):  # any support vector determines the intercept
        return bool(alpha.any())
    least = _CLEARLY_FREE * alpha.max()
    near = _ON_MARGIN * form.residual_scale(answer.b, answer.epsilon)
    undetermined = set(range(form.offsets.count))
    for span in tiles(len(alpha), ROWS_AT_ONCE):
        is_free = (alpha[span] > least) & (alpha[span] < (1 - _CLEARLY_FREE) * form.loss_of(span).upper)
        free = span.start + np.flatnonzero(is_free)
        slacks = form.loss_of(free).conjugate_slope(alpha[free])
        on_margin = free[np.abs(form.margin_residuals(verdict.margins[free], answer.epsilon, free) - slacks) < near]
        if not (undetermined := undetermined - set(form.offsets.groups(form.signs[on_margin]).tolist())):
            return True
    return False
