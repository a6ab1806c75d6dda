"""From a task to a checked point: back end, polish, check, and on to the next try if that fails."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

import numpy as np

from svm_cvx.backends.newton.degenerate import zero_optimum
from svm_cvx.backends.newton.program import NEWTON
from svm_cvx.backends.polish import polish, polish_again
from svm_cvx.backends.protocol import Backend, Candidate, SolverFailure, Task
from svm_cvx.base.arrays import Vector
from svm_cvx.base.run import ACCURACIES, EITHER_SIDE, Call
from svm_cvx.base.threads import serial_blas
from svm_cvx.kkt.checker import Verdict, examine, examine_found, quick_gap
from svm_cvx.kkt.completion import completed
from svm_cvx.kkt.contradiction import require_consistent
from svm_cvx.kkt.evidence import as_given
from svm_cvx.kkt.offset import centred, optimal_shifts
from svm_cvx.kkt.premises import with_premises
from svm_cvx.solving.outcome import (
    ADVICE,
    NEARLY_ZERO,
    OUT_OF_ITERATIONS,
    Outcome,
    Provenance,
    Status,
    has_cancelled,
    status_of,
)
from svm_cvx.solving.rounding import rounded
from svm_cvx.solving.separability import refute_early, refute_from
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.points import Answer, Iterate, Point

_POLISH_ROUNDS = 8  # each must halve the gap
_FORMULA = "a formula"  # where w = 0 costs nothing, and no back end runs
_CHECK = "check"
_NO_UNIT = 1e300  # stands for the gap of a point whose P is lost in round-off, which another polish may mend
_NO_PROOF = 0.1  # a gap from here up
# A kernel solution is polished on, though certified, until its gap is this many times its round-off, or this small.
# Only then do its zeros show the support vectors.
_EXACT_ROUNDOFFS, _EXACT_GAP = 10, 1e-13


def solve(task: Task, backends: Iterator[Backend]) -> Outcome:
    """The best checked point, certified or not."""
    with serial_blas(), np.errstate(all="ignore"):  # solvers may overflow; the checker decides
        return _Search(task).through(backends)


class _Search:
    def __init__(self, task: Task) -> None:
        self.task, self.run = task, task.run
        self.best: tuple[Verdict, Provenance] | None = None
        self.notes: list[str] = []
        self.is_too_thin = False

    @property
    def form(self) -> StandardForm:
        return self.task.form

    def through(self, backends: Iterator[Backend]) -> Outcome:
        if self.form.sample.is_streamed:
            _ = self.form.sample.rows.extents  # refuses NaN and inf
        require_consistent(self.form, self.run.seconds_left)
        refute_early(self.form, self.run)
        task, first = self.task, next(backends)
        if not self.run.raw and (zero := zero_optimum(self.form, self.run)):
            self._check(zero, Provenance(first.name, NEWTON, None, None if first.name == NEWTON else NEWTON), NEWTON)
            if self._is_certified():
                return self._outcome(first.name)
        for backend in chain([first], backends):
            self.task = replace(task, form=backend.prepared(task.form, self.run))
            try:
                self._try(backend)
            except SolverFailure as failure:
                self.run.finished(backend.name)
                self.notes.append(str(failure))
            if self._is_over() or (self.best is not None and self.run.has_stopped_as_asked):
                break
            self._refute(None if self.best is None else self.best[0].answer.alpha)
        return self._outcome(backend.name)

    def _is_certified(self) -> bool:
        return self.best is not None and self.best[0].report.ok

    def _is_over(self) -> bool:
        if self.run.expired or self.is_too_thin or self.best is None:
            return self.run.expired or self.is_too_thin
        status = status_of(self.best[0])
        return status == Status.OPTIMAL or (status == Status.PRECISION_LIMIT and self.best[0].report.gap < _NO_PROOF)

    def _try(self, backend: Backend) -> None:
        if self.form.is_trivial:
            zero = Iterate.zero(self.form)
            point = Point(zero.w, None, zero.alpha, self.form.constraints.unflatten(zero.mu))
            self._check(completed(self.form, point), Provenance(backend.name, _FORMULA, None, _FORMULA))
            return
        if backend.is_native:
            alone = Provenance(backend.name, self._if_cold(backend.identity))
        else:
            alone = Provenance(backend.name, backend.identity, self.task.textbook.side)
        first_step = len(self.run.steps)
        has_reached = False
        unchecked = None
        # A raw run has no polish, but Newton's method is the polish, and may go on by itself.
        may_polish = not self.run.raw or backend.name == NEWTON
        for candidate in backend.candidates(self.task):
            unchecked = None if self._finish(candidate, alone, may_polish) else candidate
            has_reached = _is_within(candidate.estimated_gap, self.run.accuracy)
            if has_reached or self._is_over():
                break
        if unchecked is not None:
            self._check(unchecked.iterate.answer(self.form), alone)
        if backend.is_native:
            self._record(first_step, has_reached)

    def _record(self, first_step: int, has_reached: bool) -> None:
        """The account of a try by one of our methods. `has_reached` tells whether it ended at `run.accuracy`."""
        run = self.run
        status = "converged" if has_reached or self._is_certified() else "time_limit" if run.expired else "stalled"
        seconds = sum(step.seconds for step in run.steps[first_step:] if step.name != _CHECK)
        options = {"accuracy": run.accuracy} if run.accuracy else {}
        can_tighten = has_reached and (run.accuracy or 0) > ACCURACIES[-1]
        run.calls.append(Call(EITHER_SIDE, status, seconds, 0.0, options, can_tighten))

    def _if_cold(self, method: str | None) -> str | None:
        """From another's start, a method does not reach the answer by itself."""
        return method if self.task.start is None else None

    def _finish(self, candidate: Candidate, alone: Provenance, may_polish: bool) -> bool:
        """Polish a back end's candidate if it may be, and check it. Returns whether any point was checked."""
        form, run, iterate = self.form, self.run, candidate.iterate
        if candidate.estimated_gap is not None and not candidate.estimated_gap < 1:  # no margin is in sight
            self._refute(iterate.alpha)
        may_polish = may_polish and candidate.may_polish and not self._is_over()
        if may_polish and not candidate.is_exact:
            if polished := polish(form, iterate, run):
                candidate = polished
            elif not (_is_within(candidate.estimated_gap, run.tol) or run.expired):
                return False  # the check of so large a problem is costly, and would fail
            else:
                may_polish = False
        self._refine(candidate, alone, may_polish)
        if candidate.start is not None and not self._is_certified():  # help must do no harm
            self._check(candidate.start.answer(form), alone)
        return True

    def _refine(self, candidate: Candidate, provenance: Provenance, may_polish: bool) -> None:
        """Check a candidate, and polish it again for as long as that helps."""
        form, previous, precise = self.form, math.inf, False
        handover = self._handover(candidate.start)
        for _ in range(_POLISH_ROUNDS):
            if (method := candidate.finished_by) not in (None, provenance.backend, provenance.finished_by):
                provenance = Provenance(provenance.backend, self._if_cold(method), None, method, handover)
            answer = rounded(form, candidate.iterate) if candidate.is_exact else candidate.iterate.answer(form)
            verdict = self._check(answer, provenance, candidate.step)
            if provenance.finished_by is None and candidate.start is None:
                handover = verdict.report.gap
            gap = min(verdict.report.gap, _NO_UNIT if form.loss.allows_slack else math.inf)
            if not (precise or form.sample.is_linear) and status_of(verdict) == Status.PRECISION_LIMIT:
                previous, precise = math.inf, True
            has_exact_zeros = form.sample.is_linear or method is None
            has_exact_zeros = has_exact_zeros or gap <= _EXACT_ROUNDOFFS * verdict.float64_roundoff + _EXACT_GAP
            if (verdict.report.ok and has_exact_zeros) or not (may_polish and gap < previous / 2) or self.run.expired:
                return
            start = Iterate.of(form, verdict.answer, verdict.margins)
            if (again := polish_again(form, start, self.run, gap, precise)) is None:
                return
            candidate, previous = again, gap

    def _handover(self, start: Iterate | None) -> float | Answer:
        """What tells the gap that the back end reached by itself."""
        if start is None:
            return math.inf
        if self.form.sample.is_linear:  # a linear sample may borrow the caller's array, so its check cannot wait
            return quick_gap(self.form, start, self.run.tol)
        return start.answer(self.form)

    def _refute(self, alpha: Vector | None) -> None:
        if not self.is_too_thin and (bound := refute_from(self.form, alpha, self.run)) is not None:
            self.is_too_thin = True
            self.notes.append(f"The classes all but overlap: no margin exceeds {bound:.1e}. Use a soft margin.")

    def _check(self, answer: Answer, provenance: Provenance, step: str | None = None) -> Verdict:
        form, run = self.form, self.run
        if step:
            run.finished(step)
        verdict = examine_found(form, answer, run.tol, float64_only=run.expired)
        if step:
            run.measured(verdict.report.gap)
        # A priced level can be optimal without end, and a solver may have gone so far that round-off fails it.
        is_centred = verdict.report.ok or (form.offsets.has_cost and not (run.raw or run.expired))
        if is_centred and not form.loss.is_zero and np.ptp(shifts := optimal_shifts(form, verdict), axis=1).any():
            middle = examine(form, centred(form, answer, shifts), run.tol)
            verdict = middle if middle.report.ok else verdict
        if not verdict.report.ok and has_cancelled(form, verdict):
            verdict = self._as_zero(verdict)
        run.finished(_CHECK, verdict.report.gap)
        if answer.is_finite and (self.best is None or _rank(verdict) < _rank(self.best[0])):
            self.best = verdict, provenance
        return verdict

    def _as_zero(self, verdict: Verdict) -> Verdict:
        """An α that has all but cancelled either proves w = 0, or shows that nothing can be proved."""
        if not self.is_too_thin:
            self.notes.append(NEARLY_ZERO)
        self.is_too_thin = True
        zero = examine(self.form, replace(verdict.answer, b=0.0), self.run.tol, float64_only=True)
        return zero if zero.report.ok else verdict

    def _outcome(self, last_tried: str) -> Outcome:
        form, run = self.form, self.run
        verdict, provenance = self.best or (
            examine(form, Iterate.zero(form).answer(form), run.tol),
            Provenance(last_tried, None),
        )
        status = status_of(verdict) if self.best else Status.SOLVER_FAILED
        if status != Status.OPTIMAL:
            status, advice = self._shortfall(status)
            verdict = as_given(form, verdict).with_notes(*self.notes, advice)
        verdict = with_premises(form, verdict)
        if status == Status.OPTIMAL and not verdict.report.ok:
            status = Status.NOT_CERTIFIED
        return Outcome.of(run, status, verdict, provenance)

    def _shortfall(self, status: Status) -> tuple[Status, str]:
        """Why the search has ended without a certificate, from the best point's own status; and what to do."""
        if self.is_too_thin:
            status = Status.PRECISION_LIMIT
        elif self.run.iterations_left <= 0:
            return Status.NOT_CERTIFIED, OUT_OF_ITERATIONS
        elif self.run.expired:
            status = Status.TIME_LIMIT
        return status, ADVICE[status]


def _is_within(gap: float | None, goal: float | None) -> bool:
    return gap is not None and goal is not None and gap <= goal


def _rank(verdict: Verdict) -> tuple[bool, float, float]:
    """Where a gap says next to nothing, the lower objective is the better point."""
    report = verdict.report
    objective = np.nan_to_num(report.primal_objective + verdict.objective_error, nan=math.inf)
    return not report.ok, min(report.gap, _NO_PROOF), objective
