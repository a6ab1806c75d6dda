"""Solutions for a range of C or ν, each started from its neighbour."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from svm_cvx.api.formulation import Choice, Formulation, backend_of, delivered, reduction_of, solution_of, warm_start_of
from svm_cvx.api.solution import Solution
from svm_cvx.backends.registry import plan
from svm_cvx.base.arrays import Indices
from svm_cvx.base.errors import InputError
from svm_cvx.base.run import Run
from svm_cvx.data import validation
from svm_cvx.reduction.protocol import require_textbook
from svm_cvx.solving.many import Batch, solve_many
from svm_cvx.solving.options import new_run
from svm_cvx.solving.warm_start import warn_if_unused
from svm_cvx.standard.points import Point


def solve_path(
    formulation: Formulation,
    Cs: Iterable[float],
    backend: Choice = "auto",
    *,
    warm_start: Solution | Point | None = None,
    strict: bool = True,
    **solve_options: Any,
) -> list[Solution]:
    """A certified solution for each C, in the order of `Cs`. For a formulation without a C, they are values of ν.

    The options are those of `Formulation.solve`, and `time_limit` is for the whole path.
    """
    problem = require_textbook(reduction_of(formulation), "solve_path").fixed()
    if not problem.parameter_names:
        raise InputError("A hard margin has no C to vary. Give a soft formulation.")
    if not isinstance(Cs, Iterable):
        raise InputError(f"Cs is {Cs!r}, but it must be a sequence of numbers.")
    values = [validation.number(C, problem.parameter_names[0], at_least=0) for C in Cs]
    rising = sorted(set(values))
    chosen = backend_of(backend)
    start = warm_start_of(warm_start)
    warn_if_unused(start, chosen)
    whole = new_run(**{**solve_options, "progress": False})
    # A bad value or option is refused before any time is spent.
    problems = [problem.with_value(value) for value in rising]
    plan(problem, chosen, whole)
    solutions: dict[float, Solution] = {}

    def next_run() -> Run:
        return new_run(**{**solve_options, "time_limit": max(whole.seconds_left, 0)})

    def receive(step: int, _: Indices, result: Any) -> None:
        solutions[rising[step]] = delivered(solution_of(result), strict)

    solve_many([Batch(np.array([0]), lambda _: problems[0])], rising, chosen, next_run, receive, warm_start=start)
    return [solutions[value] for value in values]
