"""Warm starts: from a point of the user's, or from the optimum of a neighbouring problem."""

from contextlib import suppress

import numpy as np

from svm_cvx.backends.protocol import Backend
from svm_cvx.base.arrays import Vector
from svm_cvx.base.errors import InputError
from svm_cvx.base.segments import PerProblem
from svm_cvx.base.warning import warn
from svm_cvx.explain.completion import check_point
from svm_cvx.kkt.checker import DEFAULT_TOL
from svm_cvx.reduction.protocol import Reduction
from svm_cvx.solving.result import Result
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.points import Answer, Iterate, Point

WarmStart = Result | Point | None

_AT_BOUND = 1e-6  # a general solver may leave an α that belongs on its bound this far below it, relatively


def starting_point(reduction: Reduction, warm_start: WarmStart) -> Iterate | None:
    """Convert a point, or the result of a problem on the same rows, into a start.

    Return None if there is no warm start, or if either problem takes the conic route.
    """
    is_conic = isinstance(warm_start, Result) and warm_start.is_conic
    if warm_start is None or is_conic or not reduction.has_standard_form:
        return None
    form = reduction.standard_form
    if isinstance(warm_start, Point):
        completed = check_point(form, reduction.standard_point(warm_start), DEFAULT_TOL).answer
        return Iterate.of(form, _finite(completed))
    return _carried_over(form, warm_start)


def start_from_neighbour(reduction: Reduction, neighbour: Result) -> Iterate | None:
    """Return a start from the result of the same model at other values of its CVXPY parameters, or None."""
    with suppress(InputError):  # a parameter of 0 can change the problem's shape
        return starting_point(reduction, neighbour if neighbour.can_start_next else None)
    return None


def warn_if_unused(warm_start: WarmStart, backend: Backend | None) -> None:
    if warm_start is not None and backend is not None and not backend.is_native:
        warn(f"{backend.name} always starts cold, so warm_start has no effect.")


def growth(form: StandardForm, earlier: StandardForm, alpha: Vector) -> PerProblem:
    """Return the factor that turns an optimal α of the form `earlier` into a start for `form`, for each problem.

    An α at its upper bound grows with C, and most nonzero α are at that bound. If none is, the optimum stays as it is,
    unless the dual prescribes a Σα that grows too. The α of the enclosing ball are never scaled, since they sum to 1.
    """
    if not (form.loss.has_box and 0 < earlier.loss.costs < np.inf) or form.offsets.balance:
        return 1.0
    is_at_bound = (alpha > 0) & (alpha >= (1 - _AT_BOUND) * earlier.loss_of().upper)
    grows = form.offsets.has_cost | (earlier.sample.segments.sum(1.0 * is_at_bound) > 0)
    return np.where(grows, form.loss.costs / earlier.loss.costs, 1.0)[()]  # `[()]` turns a 0-d array into a scalar


def _finite(answer: Answer) -> Answer:
    if not answer.is_finite:
        raise InputError("warm_start holds NaN or inf. Leave it out.")
    return answer


def _carried_over(form: StandardForm, result: Result) -> Iterate:
    """Return a start for `form` from the result of a neighbouring problem, with α scaled to the new bound."""
    sample = form.sample
    earlier = result.reduction.standard_form
    answer = result.verdict.answer
    if _shape_of(form) != _shape_of(earlier):
        raise InputError(
            f"warm_start solves a problem of another shape or kind ({result.reduction.title} on "
            f"{earlier.sample.X.shape}, against {sample.X.shape}). Give a solution of this kind on the same rows, "
            "linear or not as this one is."
        )
    factor = float(growth(form, earlier, answer.alpha))
    alpha = factor * answer.alpha
    mu = np.zeros(len(form.constraints))
    b = answer.b if form.offsets.has_b else 0.0
    epsilon = answer.epsilon if form.offsets.has_epsilon else 0.0
    if sample.is_linear:
        return Iterate.of(form, _finite(Answer(answer.w, b, alpha, mu, epsilon)))
    # With a kernel, w is defined by α, so the margins and b scale with α.
    margins = factor * result.verdict.margins if earlier.sample is sample else None
    return Iterate.of(form, _finite(Answer(None, factor * b, alpha, mu, epsilon)), margins)


def _shape_of(form: StandardForm) -> tuple[object, ...]:
    """Return what two forms must have in common for a point of one to be a point of the other."""
    sample = form.sample
    features = sample.shape[1] if sample.is_linear else None
    return len(sample), features, sample.multiplicity, sample.centre is None
