"""Where a solve starts, if the user says."""

import warnings
from collections.abc import Callable

import numpy as np

from svm_cvx.backends.registry import Choice, chosen
from svm_cvx.base.errors import InputError
from svm_cvx.kkt.completion import check_point
from svm_cvx.solution import Solution, outcome_of
from svm_cvx.solving.options import DEFAULT_TOL
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.points import Answer, Iterate, Point


def starting_point(
    form: StandardForm, warm_start: Solution | Point | None, standard_point: Callable[[Point], Point]
) -> Iterate | None:
    """A solution of a problem on the same rows, or anyone's point, as a start."""
    if warm_start is None:
        return None
    if isinstance(warm_start, Point):
        return Iterate.of(form, _finite(check_point(form, standard_point(warm_start), DEFAULT_TOL).answer))
    if isinstance(warm_start, Solution):
        return _carried_over(form, warm_start)
    raise InputError(f"warm_start is a {type(warm_start).__name__}, but it must be a Solution or a Point.")


def warn_of_cold_start(choice: Choice, warm_start: Solution | Point | None) -> None:
    if warm_start is not None and (backend := chosen(choice)) and not backend.is_native:
        warnings.warn(f"{backend.name} always starts cold: warm_start does not reach it.", stacklevel=3)


def _finite(answer: Answer) -> Answer:
    if not answer.is_finite:
        raise InputError("warm_start holds NaN or inf. Leave it out.")
    return answer


def _carried_over(form: StandardForm, solution: Solution) -> Iterate:
    sample, earlier, verdict = form.sample, solution.formulation.standard_form, outcome_of(solution).verdict
    shapes = [
        (each.multiplicity, each.is_linear, each.shape[: 1 + each.is_linear]) for each in (sample, earlier.sample)
    ]
    if shapes[0] != shapes[1] or (sample.base is None) != (earlier.sample.base is None):
        raise InputError(
            f"warm_start solves a problem of another shape or kind ({solution.formulation.title} on "
            f"{earlier.sample.X.shape}, against {sample.X.shape}). Give a solution of this kind on the same rows, "
            "linear or not as this one is."
        )
    # In a box most support vectors are at their bound, which grows with C. A ball's α sum to 1 whatever that is.
    grows = form.loss.has_box and 0 < earlier.loss.costs < np.inf and not form.offsets.balance
    growth, answer = form.loss.costs / earlier.loss.costs if grows else 1.0, verdict.answer
    alpha, mu = growth * answer.alpha, np.zeros(len(form.constraints))
    b, epsilon = answer.b * form.offsets.has_b, answer.epsilon * form.offsets.has_epsilon
    if sample.is_linear:
        return Iterate.of(form, _finite(Answer(answer.w, b, alpha, mu, epsilon)))
    margins = growth * verdict.margins if earlier.sample is sample else None
    return Iterate.of(form, _finite(Answer(None, growth * b, alpha, mu, epsilon)), margins)
