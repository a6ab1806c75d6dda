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

_DECIMALS = 6
_MOST_TERMS = 100  # a larger problem is no textbook's, and is not worth a second check
_ROUNDOFF = 1e-12  # of the largest entry, or for b of a margin of 1
_SHORTFALL = 1e-12  # relative: ρ grows by this much less than the margins do, so that round-off takes no row inside
_LEAST_RHO = EPS**2  # where w = 0: it gives the scores a sign, and leaves P at 0 to within round-off


def in_few_digits(result: Result) -> Result:
    """The same answer without its round-off, if that is certified too: a textbook's α is 0.25, not 0.25000000000002."""
    if not isinstance(result.reduction, Textbook) or len(result.reduction.sample) > _MOST_TERMS:
        return result
    found = result.values
    alpha, w, b = found.alpha, found.w, np.array([found.b, 1.0])
    if not (_is_short(b) and _is_short(alpha) and (w is None or _is_short(w))):
        return result
    if not result.report.ok or len(found.multipliers):
        return result
    from svm_cvx.solving.given import check_given  # loads every back end

    point = Point(None if w is None else _short(w), _short(b)[0], _short(alpha))
    short = check_given(result.reduction, point, result.report.tol)
    return short if short.report.ok else result


def _short(values: Vector) -> Vector:
    return values.round(_DECIMALS) + 0.0


def _is_short(values: Vector) -> bool:
    return bool(np.abs(values - _short(values)).max() <= _ROUNDOFF * np.abs(values).max())


def widened(result: Result, factor: float) -> Result:
    """A ν-SVC with ρ times this factor.

    At the largest ν every larger ρ is optimal too, if the heavier class's margin stays where it is.
    """
    problem, answer = result.reduction, result.verdict.answer
    heavier = np.sign(problem.y @ problem.sample_weight)
    more = (-answer.epsilon or _LEAST_RHO) * (factor - 1)
    answer = replace(answer, b=answer.b + heavier * more, epsilon=answer.epsilon - more * (1 - _SHORTFALL))
    verdict = with_premises(problem.standard_form, check(problem.standard_form, answer, result.report.tol))
    if result.report.ok and not verdict.report.ok:
        return result
    return replace(result, checked=verdict, explained=replace(verdict.report, notes=result.report.notes))
