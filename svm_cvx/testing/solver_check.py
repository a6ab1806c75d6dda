"""Running a solver over the catalogue."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Literal

from svm_cvx.api.formulation import Formulation, backend_of, reduction_of
from svm_cvx.backends.registry import name_of
from svm_cvx.base.errors import InputError, UnsupportedError
from svm_cvx.base.tables import Table, Tabular
from svm_cvx.kkt.report import KKTReport
from svm_cvx.solving.given import check_given
from svm_cvx.solving.options import checked_tol
from svm_cvx.standard.points import Point
from svm_cvx.testing.known import Problem, catalogue

Solver = Callable[[Formulation], Point]


@dataclass(frozen=True)
class SolverRow:
    """A solver's outcome on one problem. `report` is the checker's, if the solver gave a point."""

    problem: Problem
    outcome: Literal["passed", "failed", "skipped"]
    why: str = ""
    report: KKTReport | None = None


@dataclass(frozen=True, repr=False)
class SolverCheck(Tabular):
    """A solver's outcomes on all the problems. It is true only if it is `ok`."""

    name: str
    tol: float
    rows: tuple[SolverRow, ...]

    @property
    def ok(self) -> bool:
        """Whether none failed, and one at least passed."""
        return {row.outcome for row in self.rows} - {"skipped"} == {"passed"}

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
        return Table(f"{title} at tol = {self.tol:g}", (), lines, [f"{n} skipped: {why}" for why, n in reasons.items()])


def check_solver(function: Solver, problems: Iterable[Problem] | None = None, *, tol: float = 1e-6) -> SolverCheck:
    """Judge a function from a `Formulation` to a `Point` on the catalogue, with no help and no polish.

    It gets each problem's primal and dual, and declines one by raising `NotImplementedError` or `UnsupportedError`.
    `problems` defaults to those that are well scaled and have an optimum.
    """
    if not callable(function):
        raise InputError(f"check_solver takes a function from a Formulation to a Point, and this is {function!r}.")
    if problems is None:
        problems = [each for each in catalogue() if each.well_scaled and _has_gap(each)]
    name, tol = name_of(backend_of(function)), checked_tol(tol)
    return SolverCheck(name, tol, tuple(_on_both_sides(function, problem, tol) for problem in problems))


def _has_gap(problem: Problem) -> bool:
    """Where the optimum costs nothing, only an exact answer has a relative gap."""
    return "error" not in problem.answer and not reduction_of(problem.primal()).standard_form.is_trivial


def _on_both_sides(function: Solver, problem: Problem, tol: float) -> SolverRow:
    if not _has_gap(problem):
        return SolverRow(problem, "skipped", "there is no optimum, or w = 0 costs nothing")
    primal = problem.primal()
    sides = [primal] if "constraints" in problem.settings else [primal, primal.dual()]
    results = {reduction_of(form).side: _on(function, problem, form, tol) for form in sides}
    side = max(results, key=lambda side: ("skipped", "passed", "failed").index(results[side].outcome))
    worst, outcomes = results[side], {result.outcome for result in results.values()}
    return replace(worst, why=f"as a {side}: {worst.why}") if outcomes == {"passed", "failed"} else worst


def _on(function: Solver, problem: Problem, form: Formulation, tol: float) -> SolverRow:
    try:
        point = function(form)
    except (NotImplementedError, UnsupportedError) as refusal:
        return SolverRow(problem, "skipped", str(refusal) or "declined")
    except Exception as error:  # a solver under test may raise anything
        return SolverRow(problem, "failed", f"raised {error!r}")
    if not isinstance(point, Point):
        return SolverRow(problem, "failed", f"returned {type(point).__name__}, and not a Point")
    try:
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
