"""Solutions for a range of C or ν, each started from its neighbour."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from typing import Any

from svm_cvx.backends.registry import Choice, chosen, plan
from svm_cvx.base import lazy_cvxpy as cp
from svm_cvx.base.errors import InputError
from svm_cvx.data import validation
from svm_cvx.formulations.base import Formulation, solved
from svm_cvx.formulations.warm_start import starting_point, warn_of_cold_start
from svm_cvx.solution import Solution, deliver, outcome_of
from svm_cvx.solving.options import new_run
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
    formulation.require_textbook("solve_path")
    if not formulation.parameter_names:
        raise InputError("A hard margin has no C to vary. Give a soft formulation.")
    if not isinstance(Cs, Iterable):
        raise InputError(f"Cs is {Cs!r}, but it must be a sequence of numbers.")
    formulation, name = formulation.fixed(), formulation.parameter_names[0]
    values = [validation.number(C, name, at_least=0) for C in Cs]
    problems = [_with(formulation, name, value) for value in sorted(set(values))]
    warn_of_cold_start(backend, warm_start)
    whole = new_run(**{**solve_options, "progress": False})
    plan(formulation.standard_form, chosen(backend), whole)
    # With C as a parameter, CVXPY compiles the textbook's problem once for the whole path.
    C = cp.Parameter(nonneg=True)
    declare = cache(replace(formulation, C=C).textbook.declare)
    solutions: dict[float, Solution] = {}
    for problem in problems:
        C.value = value = problem.parameters[name]
        start = starting_point(problem.standard_form, warm_start, problem.standard_point)
        run = new_run(**{**solve_options, "time_limit": max(whole.seconds_left, 0)})
        textbook = replace(problem.textbook, declare=declare) if name == "C" else problem.textbook
        solution = solutions[value] = deliver(solved(problem, backend, run, start, textbook), strict)
        warm_start = None if outcome_of(solution).verdict.is_constant else solution
    return [solutions[value] for value in values]


def _with(formulation: Formulation, name: str, value: Any) -> Formulation:
    return replace(formulation, **{name: value})
