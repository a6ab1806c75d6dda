"""Any CVXPY solver as a back end.

In a raw solve it gets the textbook's problem, and in an assisted solve the rescaled standard form.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import replace
from functools import cache
from typing import Any, TypeVar

import numpy as np

from svm_cvx.backends.general.assisted import Assisted
from svm_cvx.backends.general.conditioning import conditioned, moderate_C
from svm_cvx.backends.general.dialects import DIALECTS, Dialect, cones_of, has_cone
from svm_cvx.backends.protocol import Candidate, Priority, SolverFailure, Task
from svm_cvx.base import lazy_cvxpy as cp
from svm_cvx.base.arrays import entries
from svm_cvx.base.errors import InputError
from svm_cvx.base.process import keeping_interrupt_handler, muted
from svm_cvx.base.run import Call, Run
from svm_cvx.explain.completion import completed
from svm_cvx.standard.declaration import Declaration, explicit_rows, standard_dual, standard_primal
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.points import Answer, Iterate
from svm_cvx.standard.sample import Sample

# The most matrix entries in a problem that a solver gets as a fallback. Some solvers cannot be interrupted.
_SMALL_ENTRIES = 1_000_000

T = TypeVar("T")


class GeneralSolver(Assisted):
    takes_options = True

    def __init__(self, name: str) -> None:
        self.name = name
        self.dialect = DIALECTS.get(name, Dialect())

    @property
    def is_available(self) -> bool:
        return self._defect() is None

    def obstacle(self, form: StandardForm, raw: bool) -> str | None:
        if reason := super().obstacle(form, raw):
            return reason
        if not (form.loss.is_piecewise_quadratic or has_cone(self.name, cp.SOC)):
            return f"solve {form.loss}: it handles only the quadratic programs p = 1 and p = 2"
        if defect := self._defect():
            return f"solve even a problem of one variable ({defect})"
        return None

    def priority(self, form: StandardForm) -> Priority:
        return Priority.LAST_RESORT if self.dialect.is_last_resort and is_small(form.sample) else Priority.NEVER

    def candidates(self, task: Task) -> Iterator[Candidate]:
        yield from super().candidates(task)
        if not task.run.raw and is_small(task.form.sample):  # so that an assisted solve never does worse than a raw one
            yield from self.candidates_as_written(task, f"{self.name} (as written)")

    def as_written(self, task: Task) -> Iterator[Answer]:
        declare = cache(task.declare)  # built once for all accuracies, and timed with the first call

        def answer(run: Run) -> Answer:
            start = time.perf_counter()
            declaration = declare(cones_of(self.name))
            self.solve(declaration, run, start)
            point = task.reduction.solved_point(declaration)
            return _within_box(task.form, completed(task.form, point), run.tol)

        return at_finer_accuracies(answer, task.run, task.run.tol)

    def propose(self, form: StandardForm, task: Task) -> Iterate:
        """Solve the rescaled form. If the solver fails, try again with an easier loss, of moderate C and p."""
        sample = form.sample
        run = task.run
        X = explicit_rows(sample)
        terms = np.arange(len(sample))
        X = sample.rows.take(terms) if sample.is_linear else X[terms // sample.multiplicity]
        linear = form.on_rows(X, sample.terms)
        try:
            iterate = self._solve_conditioned(linear, task)
        except SolverFailure:
            if run.expired or form.offsets.has_cost:  # a smaller C could make the dual's equalities infeasible
                raise
            run.record_step(f"{self.name} (no answer; retried with moderate C and p)")
            surrogate = form.loss.surrogate(moderate_C(linear.sample.X, form.weights))
            iterate = self._solve_conditioned(replace(linear, loss=surrogate), task)
        return iterate if sample.is_linear else replace(iterate, w=None)

    def _solve_conditioned(self, form: StandardForm, task: Task) -> Iterate:
        rescaled, restore = conditioned(form)
        start = time.perf_counter()
        declare = standard_primal if task.reduction.side == "primal" else standard_dual
        return restore(self.solve(declare(rescaled, cones_of(self.name)), task.run, start))

    def _defect(self) -> str | None:
        """Return why the solver cannot be used here, or None if it can.

        CVXPY does not know whether a solver has a licence or returns multipliers, so an unknown one gets a trial.
        """
        if self.name in DIALECTS:
            return None
        try:
            self.solve(_trial_problem(), Run(tol=1e-6))
        except SolverFailure as failure:
            return str(failure)
        return None

    def _refuses(self, options: Mapping[str, Any]) -> bool:
        """Return whether the options cause an error even on a trivial problem.

        That is the only reliable sign of a bad option, since some solvers' messages do not name it.
        """
        try:
            self._call(_trial_problem().problem, "a trial", Run(tol=1e-6, options=options), time.perf_counter())
        except SolverFailure:  # the solver accepted the options, and they made it stop early
            return False
        except Exception:
            return True
        return False

    def solve(self, declaration: Declaration, run: Run, since: float | None = None) -> Answer:
        """Solve a declaration as it is, or raise `SolverFailure`.

        `since` is the time at which building the declaration began, from which its compile time is counted.
        """
        status = self.solve_problem(declaration.problem, declaration.name, run, since or time.perf_counter())
        answer = declaration.answer()
        if answer is None:
            raise SolverFailure(f"{self.name} gave no multipliers, and the certificate needs them")
        if not answer.is_finite:
            raise self._no_point(status)
        return answer

    def solve_problem(self, problem: cp.Problem, posed: str, run: Run, since: float) -> str:
        """Solve a CVXPY problem, leaving the values in its variables, and return the solver's status.

        `posed` is the problem's name in the run's record of calls.
        """
        name = self.name
        try:
            return self._call(problem, posed, run, since)
        except (SolverFailure, MemoryError):
            raise
        except Exception as error:  # each solver has errors of its own, such as for a licence
            reason = f"{error} {error.__cause__ or error.__context__ or ''}".strip()
            if run.options and self._refuses(run.options):
                raise InputError(f"{name} refused solver_options ({reason}). See that solver's settings.") from error
            raise SolverFailure(f"{name} failed: {reason}") from error

    def can_tighten(self, status: str, run: Run) -> bool:
        """Return whether a finer accuracy could change an answer that had this status.

        A solver that has met a limit would meet it again. A loose tolerance can make a problem look infeasible.
        """
        return status in (cp.OPTIMAL, cp.INFEASIBLE, cp.UNBOUNDED) and self.dialect.can_tighten(run)

    def _call(self, problem: cp.Problem, posed: str, run: Run, since: float) -> str:
        """Take the steps of `problem.solve` one by one, to time the solver apart from CVXPY. Record the call."""
        from svm_cvx.base.cvxpy_internals import has_point, iterations_of  # loads CVXPY

        options = self.dialect.settings(run)
        settings = self.dialect.deadline(run) | options
        warm_start = settings.pop("warm_start", False)
        verbose = settings.pop("verbose", False)
        was_interrupted = self.dialect.was_interrupted
        quiet = nullcontext() if verbose else muted()  # OSQP prints even when told not to
        data, chain, inverse = problem.get_problem_data(self.name.upper(), solver_opts=settings)
        with quiet, keeping_interrupt_handler() if was_interrupted else nullcontext():
            compiled = time.perf_counter()
            result = chain.solve_via_data(problem, data, warm_start, verbose, settings)
            solve_seconds = time.perf_counter() - compiled
        if was_interrupted and was_interrupted(result):
            raise KeyboardInterrupt
        # CVXPY's `unpack_results` is avoided, since it warns of an inaccuracy that the checker is about to measure.
        outcome = chain.invert(result, inverse)
        iterations = iterations_of(outcome)
        if iterations is not None:
            run.count(self.name, int(iterations), is_native=False)
        can_tighten = self.can_tighten(outcome.status, run)
        run.calls.append(Call(posed, outcome.status, solve_seconds, compiled - since, options, can_tighten))
        if not has_point(outcome):
            raise self._no_point(outcome.status)
        problem.unpack(outcome)
        return outcome.status

    def _no_point(self, status: str) -> SolverFailure:
        return SolverFailure(f"{self.name} gave no point; its own status was {status!r}")


def _trial_problem() -> Declaration:
    w = cp.Variable(1, name="w")
    return Declaration.of(cp.Minimize(cp.sum_squares(w)), margin=w >= 1)


def at_finer_accuracies(attempt: Callable[[Run], T], run: Run, first: float) -> Iterator[T]:
    """Yield the result of `attempt` at each accuracy from `first` on, while a finer one could change it.

    A `SolverFailure` is raised only if the last attempt fails.
    """
    for accuracy in run.accuracies(first):
        earlier_calls = len(run.calls)
        failure = None
        try:
            yield attempt(run.with_accuracy(accuracy))
        except SolverFailure as error:
            failure = error
        if run.expired or not any(call.can_tighten for call in run.calls[earlier_calls:]):
            break
    if failure:
        raise failure


def is_small(sample: Sample) -> bool:
    """Return whether a general solver may be given the whole problem without the user's asking for that."""
    if not sample.is_linear:
        return len(sample) ** 2 <= _SMALL_ENTRIES
    return not sample.is_streamed and entries(sample.X) + sample.X.shape[1] <= _SMALL_ENTRIES


def _within_box(form: StandardForm, answer: Answer, tol: float) -> Answer:
    """Clip α to its bounds, wherever it is outside them by at most `tol` times the largest α.

    A general solver has one tolerance for all rows, so its error can exceed the bound of a row with a small weight.
    """
    clipped = np.clip(answer.alpha, 0, form.loss_of().upper)
    is_noise = np.abs(clipped - answer.alpha) <= tol * np.abs(answer.alpha).max()
    return replace(answer, alpha=np.where(is_noise, clipped, answer.alpha))
