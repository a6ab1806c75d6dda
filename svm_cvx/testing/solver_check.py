"""`check_solver`: run a user's solver over the catalogue, and have the checker judge each answer."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

from svm_cvx.api.formulation import Formulation, reduction_of
from svm_cvx.backends.general.function import checked_iterations, function_name, takes_accuracy
from svm_cvx.base.errors import InputError, UnsupportedError
from svm_cvx.base.tables import Table, Tabular
from svm_cvx.kkt.report import KKTReport
from svm_cvx.solving.given import check_given
from svm_cvx.solving.options import checked_tol, new_run
from svm_cvx.standard.points import Point
from svm_cvx.testing.known import Problem, catalogue

Solver = Callable[..., Point]

_PRECEDENCE = ("skipped", "passed", "failed")  # of a problem's two sides, the later outcome in this list is reported


@dataclass(frozen=True)
class SolverRow:
    """A solver's outcome on one problem of the catalogue.

    Attributes
    ----------
    problem : Problem
        The problem.
    outcome : {"passed", "failed", "skipped"}
        A problem fails if either its primal or its dual fails, and is skipped if the solver declines both.
    why : str
        The reason for a failure or a skip.
    report : KKTReport or None
        The checker's report, if the solver gave a point.
    """

    problem: Problem
    outcome: Literal["passed", "failed", "skipped"]
    why: str = ""
    report: KKTReport | None = None


@dataclass(frozen=True, repr=False)
class SolverCheck(Tabular):
    """The result of `check_solver`. It prints as a table of the failures, and is true only if it is `ok`.

    Attributes
    ----------
    name : str
        The name of the solver.
    tol : float
        The relative duality gap that each answer had to reach.
    rows : tuple of SolverRow
        The outcome on each problem.
    """

    name: str
    tol: float
    rows: tuple[SolverRow, ...]

    @property
    def ok(self) -> bool:
        """Whether no problem failed, and at least one passed."""
        outcomes = {row.outcome for row in self.rows}
        return "passed" in outcomes and "failed" not in outcomes

    def __bool__(self) -> bool:
        return self.ok

    def _table(self) -> Table:
        counts = Counter(row.outcome for row in self.rows)
        title = f"{self.name}: {counts['passed']} passed, {counts['failed']} failed, {counts['skipped']} skipped"
        lines = []
        for row in self.rows:
            if row.outcome == "failed":
                lines += [(row.problem.name, "fails", row.why), ("", "shows", row.problem.shows)]
        reasons = Counter(row.why for row in self.rows if row.outcome == "skipped")
        notes = [f"{count} skipped: {why}" for why, count in reasons.items()]
        return Table(f"{title} at tol = {self.tol:g}", (), lines, notes)


def check_solver(function: Solver, problems: Iterable[Problem] | None = None, *, tol: float = 1e-6) -> SolverCheck:
    """Test your own solver on a catalogue of small problems that solvers often get wrong.

    The solver gets each problem as a primal and as a dual. The checker judges its answers exactly as they are: nothing
    is rescaled or polished.

    Parameters
    ----------
    function : callable
        The solver: a function from a `Formulation` to a `Point`. It declines a problem by raising
        `NotImplementedError` or `UnsupportedError`; any other exception is a failure. If it has a parameter
        `accuracy`, it is given `tol`, and then each smaller power of ten down to 1e-13, until its answer passes.
    problems : iterable of Problem, optional
        The problems to run. By default, those of `catalogue` that are well scaled and have an optimum.
    tol : float, default=1e-6
        The relative duality gap that each answer must reach.

    Returns
    -------
    SolverCheck
        `ok` tells whether no problem failed and at least one passed. Each of the `rows` has `problem`, `outcome`,
        `why` and `report`. Printing the result lists the failures.

    Examples
    --------
    >>> import svm_cvx as sc
    >>> from svm_cvx.testing import catalogue, check_solver
    >>> def always_zero(form):
    ...     return sc.Point(alpha=[0.0] * len(form.y))
    >>> problems = [problem for problem in catalogue() if problem.name == "two_points"]
    >>> result = check_solver(always_zero, problems)
    >>> result.ok, result.rows[0].outcome
    (False, 'failed')
    """
    if not callable(function):
        raise InputError(f"check_solver takes a function from a Formulation to a Point, and this is {function!r}.")
    if problems is None:
        problems = [problem for problem in catalogue() if problem.well_scaled and _has_gap(problem)]
    tol = checked_tol(tol)
    rows = tuple(_check_both_sides(function, problem, tol) for problem in problems)
    return SolverCheck(function_name(function), tol, rows)


def _has_gap(problem: Problem) -> bool:
    """Return whether an inexact answer has a relative gap. It has none without an optimum, or if w = 0 costs 0."""
    return "error" not in problem.answer and not reduction_of(problem.primal()).standard_form.is_trivial


def _check_both_sides(function: Solver, problem: Problem, tol: float) -> SolverRow:
    if not _has_gap(problem):
        return SolverRow(problem, "skipped", "there is no optimum, or w = 0 costs nothing")
    primal = problem.primal()
    forms = [primal] if "constraints" in problem.settings else [primal, primal.dual()]
    rows = {reduction_of(form).side: _check_side(function, problem, form, tol) for form in forms}
    side = max(rows, key=lambda side: _PRECEDENCE.index(rows[side].outcome))
    row = rows[side]
    only_one_failed = {each.outcome for each in rows.values()} == {"passed", "failed"}
    return replace(row, why=f"as a {side}: {row.why}") if only_one_failed else row


def _check_side(function: Solver, problem: Problem, form: Formulation, tol: float) -> SolverRow:
    """Judge the solver on one formulation. As in a raw solve, it is asked for more accuracy while it falls short."""
    if not takes_accuracy(function):
        return _check_call(function, problem, form, tol)
    for accuracy in new_run(tol).accuracies(tol):
        row = _check_call(partial(function, accuracy=accuracy), problem, form, tol)
        if row.outcome != "failed" or row.report is None:
            break
    return row


def _check_call(function: Solver, problem: Problem, form: Formulation, tol: float) -> SolverRow:
    try:
        point = function(form)
    except (NotImplementedError, UnsupportedError) as refusal:
        return SolverRow(problem, "skipped", str(refusal) or "declined")
    except Exception as error:  # a solver under test may raise anything
        return SolverRow(problem, "failed", f"raised {error!r}")
    if not isinstance(point, Point):
        return SolverRow(problem, "failed", f"returned {type(point).__name__}, and not a Point")
    try:
        checked_iterations(point)
        report = check_given(reduction_of(form), point, tol).report
    except InputError as error:
        return SolverRow(problem, "failed", str(error))
    if report.ok:
        return SolverRow(problem, "passed", report=report)
    broken = ", ".join(name for name, condition in report.conditions.items() if not condition.ok)
    why = f"the gap is {report.gap:.1e}"
    if broken:
        why += f"; it breaks {broken}"
    return SolverRow(problem, "failed", ". ".join([why, *report.notes[:1]]), report)
