"""The search on the conic route: a general solver proposes points, and the conic checker bounds the optimum.

The upper and the lower bound are independent, so the best of each may come from different tries.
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

_SAFETY = 1000  # a solver that is asked for tol divided by this is nearly always certified at the first try
# Clarabel's settings for each try. Shorter steps than its own keep it from stalling on exponential and second-order
# cones. Which of the others reaches the last digits varies.
_TRIES: list[dict[str, Any]] = [
    {"max_step_fraction": 0.9, "dynamic_regularization_enable": False},
    {},
    {"equilibrate_enable": False, "max_step_fraction": 0.8},
    {"static_regularization_constant": 1e-11, "max_step_fraction": 0.9},
]
_NEGLIGIBLE = 1e-3  # of an unknown's typical size: a slack under a third power stays about this far above 0
_USELESS_GAP = 0.1  # from here up, a gap says next to nothing about a point
INFEASIBLE = (cp.INFEASIBLE, cp.INFEASIBLE_INACCURATE)
_UNBOUNDED = (cp.UNBOUNDED, cp.UNBOUNDED_INACCURATE)


def solve_conic(model: CvxpyModel, backend: Backend | None, run: Run) -> Result:
    """The best checked point, certified or not, of a model whose parameters are fixed."""
    try:
        with np.errstate(all="ignore"):  # solvers may overflow; the checker decides
            return _ConicSearch(model, run).through(backend)
    finally:
        run.close()


def check_given_on_cones(model: CvxpyModel, z: Any, solver: str | None, tol: float) -> Result:
    """Judge these values of the variables, by the bound that a solve gives."""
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
        self.primals: list[tuple[PrimalValue, str]] = []  # each with the solver that found it
        self.bound: DualBound | None = None
        self.best: tuple[ConicVerdict, str] | None = None
        self.notes: list[str] = []

    def through(self, backend: Backend | None) -> Result:
        for solver in self._plan(backend):
            try:
                self._try(solver)
            except SolverFailure as failure:
                self.run.finished(solver.name)
                self.notes.append(str(failure))
            if self._is_over() or self.run.has_stopped_as_asked:
                break
        return self._result(solver)

    def _plan(self, backend: Backend | None) -> list[GeneralSolver]:
        """The solvers to try, in order. One that the user chose stands alone."""
        able = [name for name in solver_names() if not missing_cone(GeneralSolver(name), self.program)]
        if backend is None:
            if self.run.options:
                raise InputError("solver_options need a named solver, such as backend='clarabel'.")
            return [GeneralSolver(name) for name in (CLARABEL, "ecos") if name in able]
        if not isinstance(backend, GeneralSolver):
            obstacle = f"solve this model: {self.model.fixed_model.why_conic}"
        elif cone := missing_cone(backend, self.program):
            obstacle = f"take this model's {cone}"
        else:
            return [backend]
        raise UnsupportedError(f"{backend.name} cannot {obstacle}. These can: {', '.join(able)}.")

    def _try(self, solver: GeneralSolver) -> None:
        for step, answer in self._answers(solver):
            self.run.finished(step)
            self._take(answer, solver.name)
            if self._is_over():
                return

    def _answers(self, solver: GeneralSolver) -> Iterator[tuple[str, ConicAnswer]]:
        """Raw, at ever finer accuracies. Otherwise at a fine one, and then in the units of what was found."""
        run = self.run
        if run.raw:
            for answer in at_finer_accuracies(lambda at: solve_cones(solver, self.program, at, {}), run, run.tol):
                yield solver.name, answer
            return
        rescaling = Rescaling.of_objective(self.program)
        for tries, settings in enumerate(_TRIES if solver.name == CLARABEL else [{}, {}]):
            point, status = solve_cones(solver, rescaling.program, run.at(run.tol / _SAFETY), settings)
            point = rescaling.restored(point)
            yield f"{solver.name} (rescaled)" if tries else solver.name, ConicAnswer(point, status)
            rescaling = Rescaling.at(self.program, point.x if self.bound is None else self.bound.point.x)

    def _take(self, answer: ConicAnswer, name: str) -> None:
        if answer.status in INFEASIBLE:
            self._refute(answer.point)
        if answer.status in (*INFEASIBLE, *_UNBOUNDED) or not answer.point.is_finite:
            self.notes.append(f"{name} gave no point; its own status was {answer.status!r}")
            self.notes += [UNBOUNDED] if answer.status in _UNBOUNDED else []
            return
        bound = lower_bound(self.program, answer.point)
        if self.bound is None or bound.value - bound.error >= self.bound.value - self.bound.error:
            self.bound = bound
        x = answer.point.x
        verdict = self._check(x, bound, name)
        if not (verdict.report.ok or self.run.raw):  # an optimum of 0 has a relative gap only if it is reached exactly
            verdict = self._check(np.where(np.abs(x) < _NEGLIGIBLE * self.program.typical(x), 0.0, x), bound, name)
        self.run.finished("check", verdict.report.gap)

    def _check(self, x: Vector, near: DualBound, name: str) -> ConicVerdict:
        """Add a point, and return the verdict on the best one by the best bound."""
        assert self.bound is not None
        tol = self.run.tol
        self.primals.append((self.form.primal_value(self.form.variables_at(x), near.point, tol), name))
        verdicts = [(check_conic(self.program, primal, self.bound, tol), name) for primal, name in self.primals]
        self.best = min(verdicts, key=lambda found: _rank(found[0]))
        return self.best[0]

    def _refute(self, ray: ConicPoint) -> None:
        """Raise if the ray proves that no point is feasible."""
        if (z := contradiction(self.program, ray.z)) is None:
            return
        dual_value = self.form.dual_values(ConicPoint(np.zeros(len(ray.x)), z))
        users = self.form.constraints[: len(self.model.problem.constraints)]
        numbers = [str(k) for k, constraint in enumerate(users) if np.any(dual_value(constraint))]
        raise InfeasibleError.of(numbers)

    def _is_over(self) -> bool:
        return self.run.expired or (self.best is not None and self.best[0].report.ok)

    def _result(self, last_tried: GeneralSolver) -> Result:
        run = self.run
        verdict, name = self.best or (self._at_zero(), last_tried.name)
        status = Status.OPTIMAL
        notes = []
        if not verdict.report.ok:
            status = Status.SOLVER_FAILED if self.best is None else Status.NOT_CERTIFIED
            status = Status.TIME_LIMIT if run.expired else status
            notes = [*dict.fromkeys(self.notes), CONIC_ADVICE[status]]
        calls = [replace(call, compile_seconds=call.compile_seconds + self.compile_seconds) for call in run.calls[:1]]
        record = tuple(run.steps), run.iterations, (*calls, *run.calls[1:])
        return Result(
            self.model, status, verdict, verdict.report.with_notes(*notes), Provenance(name, name, "primal"), *record
        )

    def _at_zero(self) -> ConicVerdict:
        zero = ConicPoint(np.zeros(len(self.program.c)), np.zeros(len(self.program.b)))
        primal = self.form.primal_value(self.form.variables_at(zero.x), zero, self.run.tol)
        return check_conic(self.program, primal, lower_bound(self.program, zero), self.run.tol)


def _rank(verdict: ConicVerdict) -> tuple[bool, float, float]:
    """The least is the best. Where the gaps are useless, the lower cost wins."""
    report = verdict.report
    shortfall = max(report.gap, *(condition.residual for condition in report.conditions.values()))
    return not report.ok, min(shortfall, _USELESS_GAP), np.nan_to_num(verdict.primal.cost, nan=math.inf)
