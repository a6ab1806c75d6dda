"""The search for a certified point: take a back end's candidates, polish and check them, and keep the best."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from svm_cvx.backends.dual.pacing import SMO_NAME
from svm_cvx.backends.newton.degenerate import zero_optimum
from svm_cvx.backends.newton.program import NEWTON
from svm_cvx.backends.polish import polish, polish_again
from svm_cvx.backends.protocol import Backend, Candidate, SolverFailure, Task
from svm_cvx.backends.registry import plan
from svm_cvx.base.arrays import Vector
from svm_cvx.base.run import ACCURACIES, EITHER_SIDE, Call, Run
from svm_cvx.base.threads import serial_blas
from svm_cvx.explain.completion import completed
from svm_cvx.explain.evidence import restated
from svm_cvx.kkt.checker import Verdict, check, quick_gap
from svm_cvx.kkt.contradiction import is_cheap_to_refute, require_consistent
from svm_cvx.kkt.premises import with_premises
from svm_cvx.reduction.protocol import Reduction
from svm_cvx.solving.advice import ADVICE, NEARLY_ZERO, OUT_OF_ITERATIONS
from svm_cvx.solving.equivalents import with_centred_offsets, with_zero_multipliers
from svm_cvx.solving.options import new_run
from svm_cvx.solving.result import Provenance, Result, Status, has_cancelled, status_of
from svm_cvx.solving.rounding import rounded
from svm_cvx.solving.separability import refute_early, refute_from
from svm_cvx.standard.declaration import Declare
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.points import Answer, Iterate, Point

_POLISH_ROUNDS = 8  # each must halve the gap
_FORMULA = "a formula"  # what gets the credit where w = 0 costs nothing, and no back end runs
_CHECK = "check"
_HUGE_GAP = 1e300  # replaces the infinite gap of a point whose P is lost in round-off, which another polish may mend
_USELESS_GAP = 0.1  # from here up, a gap says next to nothing about a point
# A gap is at round-off if it is within this many times its rounding-error bound, and this much more.
_EXACT_ROUNDOFFS = 10
_EXACT_GAP = 1e-13


def solve(
    reduction: Reduction,
    backend: Backend | None = None,
    run: Run | None = None,
    start: Iterate | None = None,
    declare: Declare | None = None,
) -> Result:
    """The best checked point, certified or not, of a problem whose parameters are fixed.

    With no back end, `auto` chooses. `run` has the options and the clock. `declare` replaces the reduction's own.
    """
    run = run or new_run()
    try:
        reduction.sample.require_unchanged()
        task = Task(reduction, reduction.standard_form, declare or reduction.declare, run, start)
        backends = plan(reduction, backend, run)
        with serial_blas(), np.errstate(all="ignore"):  # solvers may overflow; the checker decides
            result = _Search(task).through(next(backends), backends)
        if reduction.sample.is_streamed and not reduction.sample.is_linear:
            _ = result.standard_values.predictor  # fetches the support vectors, so that it outlives a cluster or a file
        return result
    finally:
        run.close()


@dataclass(frozen=True, eq=False)
class _Checked:
    task: Task  # with the problem that the point was checked against
    verdict: Verdict
    provenance: Provenance

    @property
    def rank(self) -> tuple[bool, float, float]:
        """The least is the best. Where the gaps are useless, the lower objective wins."""
        report = self.verdict.report
        objective = np.nan_to_num(report.primal_objective + self.verdict.objective_error, nan=math.inf)
        return not report.ok, min(report.gap, _USELESS_GAP), objective


class _Search:
    def __init__(self, task: Task) -> None:
        self.task = task  # its form is that of the last candidate
        self.run = task.run
        self.best: _Checked | None = None
        self.notes: list[str] = []
        self.is_beyond_float64 = False  # whether the margin, or w, is known to be too small to certify
        self.own_gap = math.inf  # of the last point that a back end reached by itself

    @property
    def form(self) -> StandardForm:
        return self.task.form

    # The loop.

    def through(self, first: Backend, others: Iterator[Backend]) -> Result:
        task = self.task
        self._try_shortcuts(first)
        if self._is_certified():
            return self._result(first)
        for backend in chain([first], others):
            self.task = task
            try:
                self._try(backend)
            except SolverFailure as failure:
                self.run.finished(backend.name)
                self.notes.append(str(failure))
            if backend is first and not (self._is_certified() or is_cheap_to_refute(self.form)):
                require_consistent(self.form, self.run.seconds_left)
            if self._is_over() or (self.best is not None and self.run.has_stopped_as_asked):
                break
            self._refute(None if self.best is None else self.best.verdict.answer.alpha)
        return self._result(backend)

    def _try_shortcuts(self, first: Backend) -> None:
        """Look for cheap proofs that there is no solution, which raise, or that the optimum is w = 0."""
        if self.form.sample.is_streamed and self.form.sample.is_linear:
            _ = self.form.sample.rows.column_norms  # refuses NaN and inf
        if is_cheap_to_refute(self.form):
            require_consistent(self.form, self.run.seconds_left)
        refute_early(self.form, self.run)
        if not self.run.raw and (zero := zero_optimum(self.form, self.run, self.task.start)):
            finished_by = None if first.name == NEWTON else NEWTON
            self._check(zero, Provenance(first.name, NEWTON, finished_by=finished_by), NEWTON)

    def _try(self, backend: Backend) -> None:
        """Take the back end's candidates until one is certified, or it has no more."""
        if self.form.is_trivial:
            zero = Iterate.zero(self.form)
            point = Point(zero.w, None, zero.alpha, self.form.constraints.unflatten(zero.mu))
            self._check(completed(self.form, point), Provenance(backend.name, _FORMULA, finished_by=_FORMULA))
            return
        if backend.is_native:
            unaided = Provenance(backend.name, self._if_cold(backend.identity))
        else:
            unaided = Provenance(backend.name, backend.identity, self.task.reduction.side)
        # A raw run has no polish, but Newton's method is the polish, and may go on by itself.
        may_polish = not self.run.raw or backend.name == NEWTON
        first_step = len(self.run.steps)
        has_reached_accuracy = False
        unchecked = None  # its last candidate, if that was passed over
        for candidate in backend.candidates(self.task):
            if candidate.form is not None:
                self.task = replace(self.task, form=candidate.form)
            unchecked = None if self._take(candidate, unaided, may_polish) else candidate
            has_reached_accuracy = _is_within(candidate.estimated_gap, self.run.accuracy)
            if has_reached_accuracy or self._is_over():
                break
        if unchecked is not None:
            self._check(unchecked.iterate.answer(self.form), unaided)
        if backend.is_native:
            self._record_call(first_step, has_reached_accuracy)

    def _take(self, candidate: Candidate, unaided: Provenance, may_polish: bool) -> bool:
        """Polish a back end's candidate if that is allowed, and check it. Returns whether any point was checked."""
        form, run = self.form, self.run
        if candidate.estimated_gap is not None and not candidate.estimated_gap < 1:  # no margin is in sight
            self._refute(candidate.iterate.alpha)
        may_polish = may_polish and candidate.may_polish and not self._is_over()
        if may_polish and not candidate.is_exact:
            if polished := polish(form, candidate.iterate, run, unaided.backend, candidate.estimated_gap):
                candidate = polished
            elif _is_within(candidate.estimated_gap, run.tol) or run.expired:
                may_polish = False
            else:
                return False  # the problem is too large for the polish, so its check is costly, and would fail
        self._check_and_refine(candidate, unaided, may_polish)
        # Neither polishing nor rounding may do harm, so the back end's own point counts too, exactly as it was.
        own = candidate.iterate if may_polish and candidate.finished_by is None else candidate.start
        if own is not None and not self._is_certified():
            self._check(own.answer(form), unaided)
        return True

    def _check_and_refine(self, candidate: Candidate, provenance: Provenance, may_polish: bool) -> None:
        """Check a candidate, and polish it again for as long as that halves the gap."""
        form = self.form
        handover = None if candidate.start is None else self._handover(candidate.start)
        gap_to_beat = math.inf
        precise = False  # whether the polish sums kernel values in extended precision
        for _ in range(_POLISH_ROUNDS):
            provenance = self._credited(candidate, provenance, handover)
            answer = rounded(form, candidate.iterate) if candidate.is_exact else candidate.iterate.answer(form)
            verdict = self._check(answer, provenance, candidate.step)
            if verdict.report.ok and self._shows_support(candidate, verdict):
                return
            gap = min(verdict.report.gap, _HUGE_GAP) if form.loss.allows_slack else verdict.report.gap
            is_noisy = candidate.is_exact and self._is_too_noisy(verdict)
            if not (precise or form.sample.is_linear) and (is_noisy or status_of(verdict) == Status.PRECISION_LIMIT):
                precise = True
                gap_to_beat = math.inf  # more exact sums deserve a round, whatever the last one gained
            if self.run.expired:
                return
            if not (may_polish and gap < gap_to_beat):
                self.is_beyond_float64 |= is_noisy and may_polish and provenance.backend == SMO_NAME
                return
            start = Iterate.of(form, verdict.answer, verdict.margins)
            if (again := polish_again(form, start, self.run, provenance.backend, gap, precise)) is None:
                return
            if candidate.finished_by is not None:  # only a polish is expected to improve on the last polish
                gap_to_beat = gap / 2
            candidate = again

    def _is_too_noisy(self, verdict: Verdict) -> bool:
        """Whether a kernel's scores are too noisy for tol. At an optimum, no other back end would fare better."""
        is_noisy = verdict.float64_roundoff > self.run.tol
        return is_noisy and self.form.loss.allows_slack and not self.form.sample.is_linear

    def _shows_support(self, candidate: Candidate, verdict: Verdict) -> bool:
        """Whether no further polish is needed for the zeros of a certified α to be the optimum's.

        The polish of a kernel problem moves only some α, so it must go on to round-off. Any other point is final.
        """
        if self.form.sample.is_linear or candidate.finished_by is None:
            return True
        return verdict.report.gap <= _EXACT_ROUNDOFFS * verdict.float64_roundoff + _EXACT_GAP

    def _is_certified(self) -> bool:
        return self.best is not None and self.best.verdict.report.ok

    def _is_over(self) -> bool:
        if self.run.expired or self.is_beyond_float64 or self._is_certified():
            return True
        if self.best is None:
            return False
        verdict = self.best.verdict
        return status_of(verdict) == Status.PRECISION_LIMIT and verdict.report.gap < _USELESS_GAP

    def _refute(self, alpha: Vector | None) -> None:
        """Look near this α for a proof that no hard margin exists, which raises, or that it is too thin to certify."""
        if not self.is_beyond_float64 and (bound := refute_from(self.form, alpha, self.run)) is not None:
            self.is_beyond_float64 = True
            self.notes.append(f"The classes all but overlap: no margin exceeds {bound:.1e}. Use a soft margin.")

    # Checking a point.

    def _check(self, answer: Answer, provenance: Provenance, step: str | None = None) -> Verdict:
        """Check the point, or an equivalent one that is easier to certify, and keep it if it is the best so far."""
        run = self.run
        if step:
            run.finished(step)
        verdict = self._verdict_on(answer, run.expired)
        verdict = self._better_of(verdict, with_zero_multipliers(verdict), run.expired)
        if step:
            run.measured(verdict.report.gap)
        verdict = self._better_of(verdict, with_centred_offsets(self.form, verdict, run))
        if not verdict.report.ok and has_cancelled(self.form, verdict):
            verdict = self._as_zero(verdict)
        run.finished(_CHECK, verdict.report.gap)
        if provenance.finished_by is None:
            self.own_gap = verdict.report.gap
        checked = _Checked(self.task, verdict, provenance)
        if answer.is_finite and (self.best is None or checked.rank < self.best.rank):
            self.best = checked
        return verdict

    def _verdict_on(self, answer: Answer, float64_only: bool = False) -> Verdict:
        evaluator = self.task.reduction.evaluator
        return check(self.form, answer, self.run.tol, evaluator=evaluator, float64_only=float64_only)

    def _better_of(self, verdict: Verdict, other: Answer | None, float64_only: bool = False) -> Verdict:
        """The verdict on the other point, if there is one and it is certified."""
        if other is None:
            return verdict
        found = self._verdict_on(other, float64_only)
        return found if found.report.ok else verdict

    def _as_zero(self, verdict: Verdict) -> Verdict:
        """An α that has all but cancelled either proves w = 0, or shows that nothing can be proved."""
        if not self.is_beyond_float64:
            self.notes.append(NEARLY_ZERO)
        self.is_beyond_float64 = True
        return self._better_of(verdict, replace(verdict.answer, b=0.0), float64_only=True)

    # The record of who did what.

    def _if_cold(self, method: str) -> str | None:
        """From another's start, a method does not reach the answer by itself."""
        return method if self.task.start is None else None

    def _credited(self, candidate: Candidate, so_far: Provenance, handover: float | Answer | None) -> Provenance:
        """With the method that made this candidate, if it has taken over from the back end."""
        method = candidate.finished_by
        if method is None or method in (so_far.backend, so_far.finished_by):
            return so_far
        handover = self.own_gap if handover is None else handover
        return Provenance(so_far.backend, self._if_cold(method), finished_by=method, handover=handover)

    def _handover(self, start: Iterate) -> float | Answer:
        """What tells the gap of the back end's own point: that gap, or the point, to be checked on request."""
        if self.form.sample.is_linear:  # a linear sample may borrow the caller's array, so its check cannot wait
            return quick_gap(self.form, start, self.run.tol)
        return start.answer(self.form)

    def _record_call(self, first_step: int, has_reached_accuracy: bool) -> None:
        """The account of a try by a native method. `has_reached_accuracy` tells whether it ended at `run.accuracy`."""
        run = self.run
        status = "time_limit" if run.expired else "stalled"
        if has_reached_accuracy or self._is_certified():
            status = "converged"
        seconds = sum(step.seconds for step in run.steps[first_step:] if step.name != _CHECK)
        options = {"accuracy": run.accuracy} if run.accuracy else {}
        can_tighten = has_reached_accuracy and (run.accuracy or 0) > ACCURACIES[-1]
        run.calls.append(Call(EITHER_SIDE, status, seconds, 0.0, options, can_tighten))

    # The end.

    def _result(self, last_tried: Backend) -> Result:
        run, best = self.run, self.best
        if best is None:
            zero = self._verdict_on(Iterate.zero(self.form).answer(self.form))
            best = _Checked(self.task, zero, Provenance(last_tried.name, None))
        form = best.task.form
        status = Status.SOLVER_FAILED if self.best is None else status_of(best.verdict)
        notes = []
        if status != Status.OPTIMAL:
            status, advice = self._shortfall(status)
            notes = [*self.notes, advice]
        verdict = with_premises(form, best.verdict)
        if status == Status.OPTIMAL and not verdict.report.ok:
            status = Status.NOT_CERTIFIED
        report = restated(form, verdict).with_notes(*notes, *form.sample.notes)
        record = tuple(run.steps), run.iterations, tuple(run.calls)
        return Result(best.task.reduction, status, verdict, report, best.provenance, *record)

    def _shortfall(self, status: Status) -> tuple[Status, str]:
        """Why the search has ended without a certificate, from the best point's own status; and what to do."""
        if self.is_beyond_float64:
            status = Status.PRECISION_LIMIT
        elif self.run.iterations_left <= 0:
            return Status.NOT_CERTIFIED, OUT_OF_ITERATIONS
        elif self.run.expired:
            status = Status.TIME_LIMIT
        return status, ADVICE[status]


def _is_within(gap: float | None, goal: float | None) -> bool:
    return gap is not None and goal is not None and gap <= goal
