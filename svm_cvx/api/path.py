"""`solve_path`: solutions for a range of values of C, of ν or of a CVXPY parameter, each started from its neighbour."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from svm_cvx.api.formulation import Choice, Formulation, backend_of, delivered, reduction_of, solution_of, warm_start_of
from svm_cvx.api.solution import Solution
from svm_cvx.backends.protocol import Backend
from svm_cvx.base import lazy_cvxpy as cp
from svm_cvx.base.arrays import Indices
from svm_cvx.base.errors import InputError
from svm_cvx.base.run import Run
from svm_cvx.data import validation
from svm_cvx.reduction.protocol import Reduction, require_textbook
from svm_cvx.solving.many import Batch, solve_many
from svm_cvx.solving.options import new_run
from svm_cvx.solving.routes import solve_by_route
from svm_cvx.solving.warm_start import WarmStart, start_from_neighbour, starting_point, warn_if_unused
from svm_cvx.standard.points import Point


def solve_path(
    formulation: Formulation,
    values: Iterable[Any] | None = None,
    backend: Choice = "auto",
    *,
    parameter: cp.Parameter | None = None,
    warm_start: Solution | Point | None = None,
    strict: bool = True,
    Cs: Iterable[float] | None = None,
    **solve_options: Any,
) -> list[Solution]:
    """Solve a problem for several values of one parameter, starting each solve from the optimum of the one before.

    Parameters
    ----------
    formulation : Formulation
        The problem. Its own value of the parameter is ignored.
    values : sequence
        The values of `parameter`, if that is given. Otherwise they are values of C, or of ν for a builder that has no
        C, and are solved from the smallest up.
    backend : str or callable, default="auto"
        The solver, as in `Formulation.solve`.
    parameter : cvxpy.Parameter, optional
        A parameter of your own model, or of a constraint from `Formulation.subject_to`. Its values are solved in the
        order given, and may be arrays. Afterwards the parameter has the value that it had before.
    warm_start : Solution or Point, optional
        Where the first solve starts.
    strict : bool, default=True
        If False, a solution that is not certified is returned and not raised.
    Cs : sequence of float, optional
        Another name for `values`, as in scikit-learn. Give only one of the two.
    **solve_options
        `tol`, `time_limit`, `raw`, `progress` and `solver_options`, as in `Formulation.solve`. The time limit is for
        the whole path.

    Returns
    -------
    list of Solution
        A solution for each value, in the order of the values.

    Examples
    --------
    >>> import svm_cvx as sc
    >>> path = sc.solve_path(sc.soft_margin_primal([[0], [2]], [-1, 1]), [0.25, 1])
    >>> [round(solution.margin, 6) for solution in path]
    [2.0, 1.0]
    """
    given = Cs if values is None else values
    has_both = values is not None and Cs is not None
    if has_both or not isinstance(given, Iterable):
        raise InputError(f"The values are {given!r}, but they must be one sequence, as values or as Cs.")
    chosen = backend_of(backend)
    start = warm_start_of(warm_start)
    warn_if_unused(start, chosen)
    whole_path = new_run(**{**solve_options, "progress": False})  # only its clock is used

    def next_run() -> Run:
        return new_run(**{**solve_options, "time_limit": max(whole_path.seconds_left, 0)})

    reduction = reduction_of(formulation)
    if parameter is None:
        return _over_own_parameter(reduction, list(given), chosen, start, next_run, strict)
    return _over_cvxpy_parameter(reduction, parameter, list(given), chosen, start, next_run, strict)


def _over_own_parameter(
    reduction: Reduction,
    given: list[Any],
    backend: Backend | None,
    start: WarmStart,
    next_run: Callable[[], Run],
    strict: bool,
) -> list[Solution]:
    """Solve at each value of the builder's C or ν, from the smallest up. Return the solutions in the given order."""
    problem = require_textbook(reduction, "solve_path without parameter=").fixed()
    if not problem.parameter_names:
        raise InputError("A hard margin has no C to vary. Give a soft formulation.")
    values = [validation.number(value, problem.parameter_names[0], at_least=0) for value in given]
    rising = sorted(set(values))
    # Building every problem now refuses a bad value before any time is spent on a solve.
    problems = [problem.with_value(value) for value in rising]
    solutions: dict[float, Solution] = {}

    def receive(step: int, _: Indices, result: Any) -> None:
        solutions[rising[step]] = delivered(solution_of(result), strict)

    batch = Batch(np.array([0]), lambda _: problems[0])
    solve_many([batch], rising, backend, next_run, receive, warm_start=start)
    return [solutions[value] for value in values]


def _over_cvxpy_parameter(
    reduction: Reduction,
    parameter: cp.Parameter,
    values: list[Any],
    backend: Backend | None,
    start: WarmStart,
    next_run: Callable[[], Run],
    strict: bool,
) -> list[Solution]:
    """Solve at each value of a CVXPY parameter. The values are not sorted, since they may be arrays."""
    parameters = reduction.cvxpy_parameters()
    if not any(each is parameter for each in parameters):
        names = ", ".join(each.name() for each in parameters) or "none"
        raise InputError(f"parameter must be one of the problem's own cvxpy.Parameter objects. It has: {names}.")
    solutions = []
    last = None
    for problem in _at_each(reduction, parameter, values):
        point = starting_point(problem, start) if last is None else start_from_neighbour(problem, last)
        last = solve_by_route(problem, backend, next_run(), point)
        solutions.append(delivered(solution_of(last), strict))
    return solutions


def _at_each(reduction: Reduction, parameter: cp.Parameter, values: list[Any]) -> list[Reduction]:
    """Return the problem fixed at each value, so that a bad value is refused before any time is spent on a solve."""
    original = parameter.value
    problems = []
    try:
        for value in values:
            try:
                parameter.value = value
            except (TypeError, ValueError) as error:
                raise InputError(f"{parameter.name()} cannot have the value {value!r}. {error}") from None
            problems.append(reduction.fixed())
    finally:
        parameter.value = original
    return problems
