"""The search on the conic route: a general solver proposes points, and the conic checker bounds the optimum.

The upper bound comes from a primal point, and the lower bound from multipliers. The two are independent, so the best of
each may come from different tries.
"""

import math
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import cvxpy as cp
import numpy as np

from svm_cvx.backends.general.dialects import solver_names
from svm_cvx.backends.general.on_cones import CLARABEL, ConicAnswer, missing_cone, solve_cones
from svm_cvx.backends.general.solver import GeneralSolver, at_finer_accuracies
from svm_cvx.backends.protocol import Backend, SolverFailure
from svm_cvx.base.arrays import Vector
from svm_cvx.base.errors import InfeasibleError, InputError, UnsupportedError
from svm_cvx.base.run import Run
from svm_cvx.conic.program import ConicPoint
from svm_cvx.conic.rescaling import Rescaling
from svm_cvx.kkt.conic_checker import ConicVerdict, DualBound, PrimalValue, check_conic, contradiction, lower_bound
from svm_cvx.own_models.model import CvxpyModel
from svm_cvx.solving.advice import CONIC_ADVICE, UNBOUNDED
from svm_cvx.solving.options import new_run
from svm_cvx.solving.result import Provenance, Result, Status

_SAFETY = 1000  # a solver that is asked for the accuracy tol/_SAFETY is nearly always certified at the first try
# Clarabel's settings for each try. Steps shorter than its default keep it from stalling on exponential and second-order
# cones. Which of the other settings reaches the last digits varies from problem to problem.
_CLARABEL_SETTINGS: list[dict[str, Any]] = [
    {"max_step_fraction": 0.9, "dynamic_regularization_enable": False},
    {},
    {"equilibrate_enable": False, "max_step_fraction": 0.8},
    {"static_regularization_constant": 1e-11, "max_step_fraction": 0.9},
]
# An unknown below this fraction of its typical size is also tried at exactly 0. The fraction is large because, under
# the loss ξ³, a solver leaves a slack that should be 0 at about this size.
_NEGLIGIBLE = 1e-3
_USELESS_GAP = 0.1  # a relative gap of this size or more says next to nothing about a point
INFEASIBLE = (cp.INFEASIBLE, cp.INFEASIBLE_INACCURATE)
_UNBOUNDED = (cp.UNBOUNDED, cp.UNBOUNDED_INACCURATE)


def solve_conic(model: CvxpyModel, backend: Backend | None, run: Run) -> Result:
    """Return the best checked point, certified or not, of a model whose parameters are fixed."""
    try:
        with np.errstate(all="ignore"):  # solvers may overflow; the checker decides
            return _ConicSearch(model, run).through(backend)
    finally:
        run.close()


def check_given_on_cones(model: CvxpyModel, z: Any, solver: str | None, tol: float) -> Result:
    """Judge the values `z` of the model's variables, against the lower bound that a new solve gives."""
    optimum = solve_conic(model, None, new_run(tol))
    assert isinstance(optimum.checked, ConicVerdict)
    form = model.fixed_model.cone_form
    bound = optimum.checked.bound
    with np.errstate(all="ignore"):
        verdict = check_conic(form.program, form.primal_value(z, bound.point, tol), bound, tol)
    report = verdict.report.with_notes(f"The bound rests on the multipliers that {optimum.provenance.backend} found.")
    status = Status.OPTIMAL if report.ok else Status.NOT_CERTIFIED
    return Result(model, status, verdict, report, Provenance("given", solver, "primal"))


class _ConicSearch:
    def __init__(self, model: CvxpyModel, run: Run) -> None:
        self.model = model
        self.run = run
        start = time.perf_counter()
        self.form = model.fixed_model.cone_form
        self.compile_seconds = time.perf_counter() - start
        self.program = self.form.program
        self.primals: list[tuple[PrimalValue, str]] = []  # each point, with the name of the solver that found it
        self.bound: DualBound | None = None  # the best lower bound so far
        self.best: tuple[ConicVerdict, str] | None = None  # the best verdict so far, with the solver's name
        self.notes: list[str] = []

    def through(self, backend: Backend | None) -> Result:
        """Run the search with this back end, or with those of "auto" if it is None, and return the result."""
        for solver in self._plan(backend):
            try:
                self._try(solver)
            except SolverFailure as failure:
                self.run.record_step(solver.name)
                self.notes.append(str(failure))
            if self._is_over() or self.run.has_stopped_as_asked:
                break
        return self._result(solver)

    def _plan(self, backend: Backend | None) -> list[GeneralSolver]:
        """Return the solvers to try, in order: only `backend` if the user chose one."""
        able = [name for name in solver_names() if not missing_cone(GeneralSolver(name), self.program)]
        if backend is None:
            if self.run.options:
                raise InputError("solver_options need a named solver, such as backend='clarabel'.")
            return [GeneralSolver(name) for name in (CLARABEL, "ecos") if name in able]
        if not isinstance(backend, GeneralSolver):
            obstacle = f"solve this model: {self.model.fixed_model.why_conic}"
        else:
            cone = missing_cone(backend, self.program)
            if not cone:
                return [backend]
            obstacle = f"take this model's {cone}"
        raise UnsupportedError(f"{backend.name} cannot {obstacle}. These can: {', '.join(able)}.")

    def _try(self, solver: GeneralSolver) -> None:
        for step, answer in self._answers(solver):
            self.run.record_step(step)
            self._take(answer, solver.name)
            if self._is_over():
                return

    def _answers(self, solver: GeneralSolver) -> Iterator[tuple[str, ConicAnswer]]:
        """Yield the solver's answers, each with the name of its step.

        A run with `raw=True` asks for ever finer accuracies. Any other run asks for a fine accuracy at once, and then
        tries again with the program rescaled to the units of the best point found.
        """
        run = self.run
        if run.raw:
            for answer in at_finer_accuracies(lambda at: solve_cones(solver, self.program, at, {}), run, run.tol):
                yield solver.name, answer
            return
        rescaling = Rescaling.of_objective(self.program)
        settings_of_tries = _CLARABEL_SETTINGS if solver.name == CLARABEL else [{}, {}]
        for attempt, settings in enumerate(settings_of_tries):
            point, status = solve_cones(solver, rescaling.program, run.with_accuracy(run.tol / _SAFETY), settings)
            point = rescaling.restored(point)
            step = solver.name if attempt == 0 else f"{solver.name} (rescaled)"
            yield step, ConicAnswer(point, status)
            rescaling = Rescaling.at(self.program, point.x if self.bound is None else self.bound.point.x)

    def _take(self, answer: ConicAnswer, name: str) -> None:
        """Check an answer of the solver `name`, and update the best bound and the best point."""
        if answer.status in INFEASIBLE:
            self._refute(answer.point)
        if answer.status in (*INFEASIBLE, *_UNBOUNDED) or not answer.point.is_finite:
            self.notes.append(f"{name} gave no point; its own status was {answer.status!r}")
            if answer.status in _UNBOUNDED:
                self.notes.append(UNBOUNDED)
            return
        bound = lower_bound(self.program, answer.point)
        if self.bound is None or bound.value - bound.error >= self.bound.value - self.bound.error:
            self.bound = bound
        x = answer.point.x
        verdict = self._check(x, bound, name)
        if not (verdict.report.ok or self.run.raw):
            # An optimum of 0 has a finite relative gap only if it is reached exactly, so try tiny unknowns at 0.
            is_negligible = np.abs(x) < _NEGLIGIBLE * self.program.typical_sizes(x)
            verdict = self._check(np.where(is_negligible, 0.0, x), bound, name)
        self.run.record_step("check", verdict.report.gap)

    def _check(self, x: Vector, near: DualBound, name: str) -> ConicVerdict:
        """Record the point x, judge all recorded points against the best lower bound, and return the best verdict.

        The multipliers of `near` serve to estimate how much x gains by violating the constraints.
        """
        assert self.bound is not None
        tol = self.run.tol
        self.primals.append((self.form.primal_value(self.form.variables_at(x), near.point, tol), name))
        verdicts = [(check_conic(self.program, primal, self.bound, tol), name) for primal, name in self.primals]
        self.best = min(verdicts, key=lambda found: _rank(found[0]))
        return self.best[0]

    def _refute(self, ray: ConicPoint) -> None:
        """Raise `InfeasibleError` if the solver's ray proves that no point is feasible."""
        z = contradiction(self.program, ray.z)
        if z is None:
            return
        dual_value = self.form.dual_values(ConicPoint(np.zeros(len(ray.x)), z))
        users_constraints = self.form.constraints[: len(self.model.problem.constraints)]
        numbers = [str(k) for k, constraint in enumerate(users_constraints) if np.any(dual_value(constraint))]
        raise InfeasibleError.of(numbers)

    def _is_over(self) -> bool:
        return self.run.expired or (self.best is not None and self.best[0].report.ok)

    def _result(self, last_tried: GeneralSolver) -> Result:
        run = self.run
        verdict, name = self.best or (self._at_zero(), last_tried.name)
        status = Status.OPTIMAL
        notes = []
        if not verdict.report.ok:
            if run.expired:
                status = Status.TIME_LIMIT
            elif self.best is None:
                status = Status.SOLVER_FAILED
            else:
                status = Status.NOT_CERTIFIED
            notes = [*dict.fromkeys(self.notes), CONIC_ADVICE[status]]  # each note once, in order
        calls = list(run.calls)
        if calls:  # CVXPY compiled the problem once for all calls, so the first call is charged with that time
            calls[0] = replace(calls[0], compile_seconds=calls[0].compile_seconds + self.compile_seconds)
        report = verdict.report.with_notes(*notes)
        provenance = Provenance(name, name, "primal")
        return Result(self.model, status, verdict, report, provenance, tuple(run.steps), run.iterations, tuple(calls))

    def _at_zero(self) -> ConicVerdict:
        """Return the verdict on the point 0, which is reported if no solver gave a point."""
        zero = ConicPoint(np.zeros(len(self.program.c)), np.zeros(len(self.program.b)))
        primal = self.form.primal_value(self.form.variables_at(zero.x), zero, self.run.tol)
        return check_conic(self.program, primal, lower_bound(self.program, zero), self.run.tol)


def _rank(verdict: ConicVerdict) -> tuple[bool, float, float]:
    """Return a sort key that puts the best verdict first. Among verdicts with useless gaps, the lower cost wins."""
    report = verdict.report
    shortfall = max(report.gap, *(condition.residual for condition in report.conditions.values()))
    return not report.ok, min(shortfall, _USELESS_GAP), np.nan_to_num(verdict.primal.cost, nan=math.inf)
