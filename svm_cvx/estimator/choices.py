"""Which of several certified points an estimator keeps."""

from dataclasses import replace

import numpy as np

from svm_cvx.base.arrays import Vector
from svm_cvx.base.roundoff import EPS
from svm_cvx.kkt.checker import check
from svm_cvx.kkt.premises import with_premises
from svm_cvx.reduction.textbook import Textbook
from svm_cvx.solving.result import Result
from svm_cvx.standard.points import Point

_DECIMALS = 6  # to which an answer is rounded
_MOST_TERMS = 100  # a larger problem is no textbook example, and is not worth a second check
_ROUNDOFF = 1e-12  # the most that rounding may change an entry, relative to the largest one, or for b to a margin of 1
_SHORTFALL = 1e-12  # ρ grows by this fraction less than the margins do, so that round-off moves no row inside
_LEAST_RHO = EPS**2  # replaces ρ = 0, where w = 0: it gives the scores a sign, and leaves P at 0 to within round-off


def without_roundoff(result: Result) -> Result:
    """Return the answer rounded to a few decimals, if that removes only round-off and is certified too.

    A textbook example then shows α = 0.25, and not 0.25000000000002. Otherwise the result is returned as it is.
    """
    if not isinstance(result.reduction, Textbook) or len(result.reduction.sample) > _MOST_TERMS:
        return result
    found = result.values
    alpha = found.alpha
    w = found.w
    b = np.array([found.b, 1.0])  # the 1 makes the margin the scale on which b is judged
    if not (_is_short(b) and _is_short(alpha) and (w is None or _is_short(w))):
        return result
    if not result.report.ok or len(found.multipliers):
        return result
    from svm_cvx.solving.given import check_given  # loads every back end

    point = Point(None if w is None else _short(w), _short(b)[0], _short(alpha))
    short = check_given(result.reduction, point, result.report.tol)
    return short if short.report.ok else result


def _short(values: Vector) -> Vector:
    return values.round(_DECIMALS) + 0.0  # adding 0 turns −0 into 0


def _is_short(values: Vector) -> bool:
    """Return whether rounding to `_DECIMALS` would change these values by round-off only."""
    return bool(np.abs(values - _short(values)).max() <= _ROUNDOFF * np.abs(values).max())


def with_wider_margin(result: Result, factor: float) -> Result:
    """Return the result of a ν-SVC with ρ multiplied by this factor, unless that would lose its certificate.

    At the largest feasible ν, every larger ρ is optimal too, if b moves so that the heavier class's margin stays put.
    """
    problem = result.reduction
    answer = result.verdict.answer
    heavier_sign = np.sign(problem.y @ problem.sample_weight)
    rho = -answer.epsilon or _LEAST_RHO
    growth = rho * (factor - 1)
    answer = replace(answer, b=answer.b + heavier_sign * growth, epsilon=answer.epsilon - growth * (1 - _SHORTFALL))
    verdict = with_premises(problem.standard_form, check(problem.standard_form, answer, result.report.tol))
    if result.report.ok and not verdict.report.ok:
        return result
    return replace(result, checked=verdict, explained=replace(verdict.report, notes=result.report.notes))
