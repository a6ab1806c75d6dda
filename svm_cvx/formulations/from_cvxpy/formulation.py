"""`from_cvxpy`, and the formulation that it returns."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from html import escape
from types import MappingProxyType
from typing import Any, NoReturn

import cvxpy as cp
import numpy as np

from svm_cvx.backends.protocol import Side, Task, Textbook
from svm_cvx.backends.registry import Choice, chosen, plan
from svm_cvx.base.errors import InputError, UnsupportedError
from svm_cvx.base.tables import Table, Tabular
from svm_cvx.base.threads import serial_blas
from svm_cvx.formulations.base import Formulation
from svm_cvx.formulations.from_cvxpy.as_primal import as_primal
from svm_cvx.formulations.from_cvxpy.as_written import AsWritten, StandardPoint
from svm_cvx.formulations.from_cvxpy.by_tangents import needs_general_solver, solve_by_tangents
from svm_cvx.formulations.from_cvxpy.confirmation import require_faithful
from svm_cvx.formulations.from_cvxpy.description import described
from svm_cvx.formulations.from_cvxpy.dual import as_dual
from svm_cvx.formulations.from_cvxpy.judging import judge
from svm_cvx.formulations.from_cvxpy.reading import Reading
from svm_cvx.formulations.from_cvxpy.reduction import Reduction
from svm_cvx.formulations.from_cvxpy.script import Script
from svm_cvx.formulations.from_cvxpy.solution import VariantSolution, solution_of
from svm_cvx.formulations.from_cvxpy.trees import on_variables
from svm_cvx.formulations.from_cvxpy.typesetting import typeset
from svm_cvx.formulations.qp import as_qp
from svm_cvx.formulations.user_constraints import written_by
from svm_cvx.formulations.warm_start import starting_point
from svm_cvx.solution import Solution
from svm_cvx.solving import pipeline
from svm_cvx.solving.options import new_run
from svm_cvx.solving.outcome import Outcome, Provenance, Status, status_of
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.points import Iterate, Point
from svm_cvx.standard.sample import Sample

Shapes = list[tuple[cp.Constraint, tuple[int, ...]]]  # constraints, each with the shape of its multipliers


def from_cvxpy(problem: cp.Problem, *, like: Formulation | None = None) -> Formulation:
    """Your own CVXPY problem as a formulation, to be solved and certified like any other.

    Printing it shows what was recognised. Parameters are read at each solve, and a sweep over them starts warm.
    `like` is the formulation whose `variables` the problem was built on: with it the solution predicts and plots.
    A problem that is no SVM raises `UnsupportedError`.
    """
    if not isinstance(problem, cp.Problem):
        raise InputError(f"from_cvxpy takes a cvxpy.Problem, and this is a {type(problem).__name__}.")
    if isinstance(like, Variant):
        like = like.like
    if like is not None:
        _require_built_on(problem, like)
    return Variant(problem, like, _shapes(problem.constraints)).with_faults_raised()


def constrained(form: Formulation, constraints: Sequence[cp.Constraint], stand_ins: Mapping[str, Any]) -> Formulation:
    """For `subject_to`. The constraints are written on these stand-ins for the formulation's variables."""
    used = {variable.name() for constraint in constraints for variable in constraint.variables()}
    if missing := used - set(form.variables):
        raise UnsupportedError(f"{form.title} has no variable {missing.pop()} to constrain.")
    added = [on_variables(each, {stand_ins[name]: form.variables[name] for name in used}) for each in constraints]
    earlier = [(form.constraints[f"own_{k}"], shape) for k, shape in enumerate(form.user_constraints.shapes)]
    problem = cp.Problem(form.problem.objective, form.problem.constraints + added)
    return Variant(problem, form, earlier + _shapes(added)).with_faults_raised()


def _shapes(constraints: Sequence[cp.Constraint]) -> Shapes:
    return [(constraint, constraint.shape) for constraint in constraints]


def _require_built_on(problem: cp.Problem, like: Formulation) -> None:
    if not isinstance(like, Formulation):
        raise InputError(f"like is a {type(like).__name__}, but it must be the Formulation that the problem builds on.")
    present = set(problem.variables())
    for name in ("w", "b", "offset", "alpha"):
        if name in like.variables and like.variables[name] not in present:
            raise InputError(f"The problem does not use like.variables[{name!r}]. Build it on those variables.")


class Variant(Tabular, Formulation):
    """What a builder's formulation holds as fields, this reads from its problem, at the parameters' present values."""

    title, parameter_names, solution_type = "CVXPY model", (), VariantSolution
    is_textbook = False

    like: Formulation | None
    reported: Shapes  # of the constraints whose multipliers a solution gives
    _problem: cp.Problem
    _fixed: Reduction | None
    _memory: dict[str, Any]  # the last reading, and the last solution

    def __init__(self, problem: cp.Problem, like: Formulation | None, reported: Shapes) -> None:
        vars(self).update(_problem=problem, like=like, reported=reported, _fixed=None, _memory={})

    def with_faults_raised(self) -> "Variant":
        if all(parameter.value is not None for parameter in self._problem.parameters()):
            _ = self.reduction
        return self

    @property
    def reduction(self) -> Reduction:
        if self._fixed is not None:
            return self._fixed
        if "reduction" not in self._memory or not self.is_current(self._memory["reduction"]):
            with serial_blas():
                reading = Reading.of(Script.of(self._problem))
                require_faithful(reduction := as_dual(reading) or as_primal(reading))
            self._memory["reduction"] = reduction
        return self._memory["reduction"]

    def is_current(self, reduction: Reduction) -> bool:
        return reduction.reading.script.has({each: each.value for each in self._problem.parameters()})

    def fixed(self, reduction: Reduction | None = None) -> "Variant":
        twin = Variant(self._problem, self.like, self.reported)
        vars(twin).update(_fixed=reduction or self.reduction, _memory=self._memory)
        return twin

    # What it is.

    @property
    def standard_form(self) -> StandardForm:
        return self.reduction.form

    @property
    def sample(self) -> Sample:
        return self.standard_form.sample if self.like is None else self.like.sample

    @property
    def classes(self) -> Any:
        return None if self.like is None else self.like.classes

    # The parameters are those of `like`. Without it they are None, and not the defaults of `Formulation`.

    @property
    def C(self) -> Any:
        return getattr(self.like, "C", None)

    @property
    def p(self) -> Any:
        return getattr(self.like, "p", None)

    @property
    def l1(self) -> Any:
        return getattr(self.like, "l1", None)

    @property
    def l2(self) -> Any:
        return getattr(self.like, "l2", None)

    @property
    def lifted(self) -> bool:
        return getattr(self.like, "lifted", True)

    def __getattr__(self, name: str) -> Any:
        if name in ("nu", "epsilon", "quantile") and self.like is not None:
            return getattr(self.like, name)
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    @property
    def fit_intercept(self) -> bool:
        return self.reduction.has_offset

    @property
    def side(self) -> Side:
        return self.reduction.side

    @property
    def name(self) -> str:
        return self.title if self.like is None else f"variant of the {self.like.name}"

    @property
    def y(self) -> Any:
        return super().y if self.like is None else self.like.y

    @property
    def sample_weight(self) -> Any:
        return super().sample_weight if self.like is None else self.like.sample_weight

    @property
    def problem(self) -> cp.Problem:
        return self._problem

    @cached_property
    def variables(self) -> Mapping[str, cp.Variable]:
        return MappingProxyType({variable.name(): variable for variable in self._problem.variables()})

    @property
    def constraints(self) -> Mapping[str, cp.Constraint]:
        names = {} if self.like is None else {each: name for name, each in self.like.constraints.items()}
        return MappingProxyType({names.get(c, str(k)): c for k, c in enumerate(self._problem.constraints)})

    def _table(self) -> Table:
        if unset := [parameter.name() for parameter in self._problem.parameters() if parameter.value is None]:
            return Table(f"Formulation: {self.name}", (), (), [f"It is read once {', '.join(unset)} has a value."])
        return described(f"Formulation: {self.name}", self.reduction)

    def latex(self, part: str = "problem") -> str:
        return typeset(self._problem, part)

    def _repr_html_(self) -> str:
        """Jupyter prefers HTML to LaTeX, and typesets the formulas in it."""
        return f"<div>{escape(self._repr_latex_())}</div>{super()._repr_html_()}"

    def _is_not_stated(self, t: Any = None) -> NoReturn:
        raise UnsupportedError("Your own model has only the side that you wrote. Its solution has both.")

    _primal = _dual = _statement = _loss = _target_size = _is_not_stated

    def primal(self) -> Formulation:
        return self if self.side == "primal" else self._is_not_stated()

    def dual(self, *, lifted: bool = True) -> Formulation:
        return self if self.side == "dual" and lifted else self._is_not_stated()

    def to_qp(self, *, dense: bool = False) -> dict[str, Any]:
        """Its x starts with the problem's own variables, in the order of `problem.variables()`."""
        problem, variables = self.reduction.reading.script.copy()
        return as_qp(problem, variables, dense)

    def subject_to(self, f: Callable[[Mapping[str, cp.Variable]], Any]) -> Formulation:
        added = written_by(f, self.variables, self.sample.feature_names or ())
        problem = cp.Problem(self._problem.objective, self._problem.constraints + added)
        return Variant(problem, self.like, self.reported + _shapes(added)).with_faults_raised()

    # Solving and judging.

    @property
    def textbook(self) -> Textbook:
        reduction = self.reduction
        return Textbook(self.side, lambda _: AsWritten.of_script(reduction), lambda _: self, self.standard_point, False)

    def standard_point(self, point: Point) -> Point:
        return point if isinstance(point, StandardPoint) else self.reduction.standard_point(point)

    def why_constant(self, solution: Solution) -> str | None:
        is_shifted = self.reduction.split.centre.any() or self.side == "dual"
        return None if is_shifted else "The penalty outweighs what any feature gains, or the features do not help."

    def searched(self, task: Task, backend: Choice) -> Solution:
        reduction, named = self.reduction, chosen(backend)
        if needs_general_solver(reduction, named):
            reduction, outcome = solve_by_tangents(reduction, named, task.run)
        else:
            if task.start is None and not task.run.raw and (named is None or named.is_native):
                task = replace(task, start=self._last_answer())
            outcome = pipeline.solve(task, plan(task.form, named, task.run))
        solution = solution_of(self.fixed(reduction), outcome)
        if solution.status == Status.OPTIMAL:
            self._memory["solution"] = solution
        return solution

    def _last_answer(self) -> Iterate | None:
        """For other values of the parameters. With the same ones each solve is its own, as a comparison needs."""
        last = self._memory.get("solution")
        if last is not None and last.formulation.reduction.reading.script is not self.reduction.reading.script:
            with suppress(InputError):  # a parameter of 0 can change the problem's shape
                return starting_point(self.standard_form, last, self.standard_point)
        return None

    def judged(self, point: Point | None, tol: float, xi: Any = None, beta: Any = None) -> Solution:
        if xi is not None or beta is not None:
            raise UnsupportedError("For your own model, put the slacks in its variables and call solution_from().")
        reduction, verdict, z = judge(self.reduction, point, tol, lambda: self._helper(tol))
        outcome = Outcome(status_of(verdict), verdict, Provenance("given", None, self.side))
        if point is None and (stats := self._problem.solver_stats) is not None and self._holds_its_solution():
            outcome = replace(outcome, provenance=Provenance("given", stats.solver_name.lower(), self.side))
        return solution_of(self.fixed(reduction), outcome, z)

    def _helper(self, tol: float) -> tuple[Reduction, Outcome]:
        task = Task(self.standard_form, self.textbook, new_run(tol))
        if needs_general_solver(self.reduction, None):
            return solve_by_tangents(self.reduction, None, task.run)
        return self.reduction, pipeline.solve(task, plan(task.form, None, task.run))

    def _holds_its_solution(self) -> bool:
        found = self._problem.solution.primal_vars
        return all(np.array_equal(found.get(each.id), each.value) for each in self._problem.variables())

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "variables"} | {"_memory": {}}
