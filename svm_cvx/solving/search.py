"""The search for a certified point: take each back end's candidates, polish and check them, and keep the best.

A *candidate* is a point that a back end proposes. The *polish* refines it towards round-off (see `backends.polish`).

The search ends at a certificate, at a limit on time or iterations, when float64 is known to be too coarse for a
certificate, or when no back end is left.
"""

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

_MAX_POLISH_ROUNDS = 8  # the most times that one candidate is checked and polished again
_FORMULA = "a formula"  # the method that is credited where w = 0 is optimal by inspection, so that no back end runs
_CHECK = "check"  # the name of the checker's step
# Where rounding error swamps P, the gap is infinite. This value replaces it, so that the point still gets a polish.
_HUGE_GAP = 1e300
_USELESS_GAP = 0.1  # a relative gap of this size or more says next to nothing about a point
# A gap is at round-off if it is at most `_EXACT_ROUNDOFFS` times its rounding-error bound, plus `_EXACT_GAP`.
_EXACT_ROUNDOFFS = 10
_EXACT_GAP = 1e-13


def solve(
    reduction: Reduction,
    backend: Backend | None = None,
    run: Run | None = None,
    start: Iterate | None = None,
    declare: Declare | None = None,
) -> Result:
    """Return the best checked point, certified or not, of a problem whose parameters are fixed.

    If `backend` is None, the back ends of "auto" are tried. `run` holds the options and the clock. `declare`, if given,
    replaces the reduction's own way to build its CVXPY problem.
    """
    run = run or new_run()
    try:
        reduction.sample.require_unchanged()
        task = Task(reduction, reduction.standard_form, declare or reduction.declare, run, start)
        backends = plan(reduction, backend, run)
        with serial_blas(), np.errstate(all="ignore"):  # solvers may overflow; the checker decides
            result = _Search(task).through(next(backends), backends)
        if reduction.sample.is_streamed and not reduction.sample.is_linear:
            # Fetch the support vectors now, so that the result outlives the cluster or the file that holds the rows.
            _ = result.standard_values.predictor
        return result
    finally:
        run.close()


@dataclass(frozen=True, eq=False)
class _Checked:
    task: Task  # holds the form that the point was checked against
    verdict: Verdict
    provenance: Provenance

    @property
    def rank(self) -> tuple[bool, float, float]:
        """A sort key that puts the best point first. Among points with useless gaps, the lower objective wins."""
        report = self.verdict.report
        objective = np.nan_to_num(report.primal_objective + self.verdict.objective_error, nan=math.inf)
        return not report.ok, min(report.gap, _USELESS_GAP), objective


class _Search:
    """The state of one search."""

    def __init__(self, task: Task) -> None:
        self.task = task  # its form gains a back end's kernel cache when a candidate brings one
        self.run = task.run
        self.best: _Checked | None = None
        self.notes: list[str] = []
        self.is_beyond_float64 = False  # whether the margin, or w, is known to be too small to certify
        self.own_gap = math.inf  # the gap of the last point that a back end reached unaided

    @property
    def form(self) -> StandardForm:
        return self.task.form

    # The loop.

    def through(self, first: Backend, others: Iterator[Backend]) -> Result:
        """Try the back end `first`, and then the `others` for as long as needed. Return the result."""
        task = self.task
        self._try_shortcuts(first)
        if self._is_certified():
            return self._result(first)
        for backend in chain([first], others):
            self.task = task
            try:
                self._try(backend)
            except SolverFailure as failure:
                self.run.record_step(backend.name)
                self.notes.append(str(failure))
            # The costly test for contradictory constraints waits until the first back end has failed.
            if backend is first and not (self._is_certified() or is_cheap_to_refute(self.form)):
                require_consistent(self.form, self.run.seconds_left)
            if self._is_over() or (self.best is not None and self.run.has_stopped_as_asked):
                break
            self._refute(None if self.best is None else self.best.verdict.answer.alpha)
        return self._result(backend)

    def _try_shortcuts(self, first: Backend) -> None:
        """Try cheap proofs that there is no solution, which raise an error, or that the optimum is w = 0."""
        if self.form.sample.is_streamed and self.form.sample.is_linear:
            _ = self.form.sample.rows.column_norms  # computing these refuses NaN and inf
        if is_cheap_to_refute(self.form):
            require_consistent(self.form, self.run.seconds_left)
        refute_early(self.form, self.run)
        if self.run.raw:
            return
        zero = zero_optimum(self.form, self.run, self.task.start)
        if zero is not None:
            finished_by = None if first.name == NEWTON else NEWTON
            self._check(zero, Provenance(first.name, NEWTON, finished_by=finished_by), NEWTON)

    def _try(self, backend: Backend) -> None:
        """Take the back end's candidates until the search is over, or the back end has no more."""
        if self.form.is_trivial:
            zero = Iterate.zero(self.form)
            point = Point(zero.w, None, zero.alpha, self.form.constraints.unflatten(zero.mu))
            self._check(completed(self.form, point), Provenance(backend.name, _FORMULA, finished_by=_FORMULA))
            return
        if backend.is_native:
            unaided = Provenance(backend.name, self._if_cold(backend.identity))
        else:
            unaided = Provenance(backend.name, backend.identity, self.task.reduction.side)
        # A raw run has no polish. The exception is `newton`, for which the polish is just more of its own method.
        may_polish = not self.run.raw or backend.name == NEWTON
        first_step = len(self.run.steps)
        has_reached_accuracy = False
        unchecked = None  # the last candidate, if its check was skipped
        for candidate in backend.candidates(self.task):
            if candidate.form is not None:
                self.task = replace(self.task, form=candidate.form)
            was_checked = self._take(candidate, unaided, may_polish)
            unchecked = None if was_checked else candidate
            has_reached_accuracy = _is_within(candidate.estimated_gap, self.run.accuracy)
            if has_reached_accuracy or self._is_over():
                break
        if unchecked is not None:
            self._check(unchecked.iterate.answer(self.form), unaided)
        if backend.is_native:
            self._record_call(first_step, has_reached_accuracy)

    def _take(self, candidate: Candidate, unaided: Provenance, may_polish: bool) -> bool:
        """Polish a candidate if that is allowed, and check it. Return whether any point was checked.

        `unaided` is the provenance of a point that the back end reached without a polish.
        """
        form, run = self.form, self.run
        # A gap of 1 or more, or NaN, suggests that no hard margin exists.
        if candidate.estimated_gap is not None and not candidate.estimated_gap < 1:
            self._refute(candidate.iterate.alpha)
        may_polish = may_polish and candidate.may_polish and not self._is_over()
        if may_polish and not candidate.is_exact:
            polished = polish(form, candidate.iterate, run, unaided.backend, candidate.estimated_gap)
            if polished is not None:
                candidate = polished
            elif _is_within(candidate.estimated_gap, run.tol) or run.expired:
                may_polish = False
            else:
                # The problem is too large for the polish. A check would be costly, and would fail at this gap.
                return False
        self._check_and_refine(candidate, unaided, may_polish)
        # Polishing and rounding must do no harm, so the back end's own point is checked too, unchanged.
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
        for _ in range(_MAX_POLISH_ROUNDS):
            provenance = self._credited(candidate, provenance, handover)
            answer = rounded(form, candidate.iterate) if candidate.is_exact else candidate.iterate.answer(form)
            verdict = self._check(answer, provenance, candidate.step)
            if verdict.report.ok and self._shows_support(candidate, verdict):
                return
            gap = min(verdict.report.gap, _HUGE_GAP) if form.loss.allows_slack else verdict.report.gap
            is_noisy = candidate.is_exact and self._is_too_noisy(verdict)
            if not (precise or form.sample.is_linear) and (is_noisy or status_of(verdict) == Status.PRECISION_LIMIT):
                precise = True
                gap_to_beat = math.inf  # the precise sums get a round, however little the last round gained
            if self.run.expired:
                return
            if not (may_polish and gap < gap_to_beat):
                # If `smo` and its polish have stalled on noisy scores, no other back end would do better.
                self.is_beyond_float64 |= is_noisy and may_polish and provenance.backend == SMO_NAME
                return
            start = Iterate.of(form, verdict.answer, verdict.margins)
            again = polish_again(form, start, self.run, provenance.backend, gap, precise)
            if again is None:
                return
            # A round must halve the gap only if the point before it was itself the result of a polish.
            if candidate.finished_by is not None:
                gap_to_beat = gap / 2
            candidate = again

    def _is_too_noisy(self, verdict: Verdict) -> bool:
        """Return whether the rounding error of a soft-margin kernel problem's scores exceeds what tol allows."""
        is_noisy = verdict.float64_roundoff > self.run.tol
        return is_noisy and self.form.loss.allows_slack and not self.form.sample.is_linear

    def _shows_support(self, candidate: Candidate, verdict: Verdict) -> bool:
        """Return whether a certified α needs no further polish in order to have the optimum's zeros.

        The polish of a kernel problem moves only some α, so it must be repeated until the gap is at round-off. Any
        other certified point is final.
        """
        if self.form.sample.is_linear or candidate.finished_by is None:
            return True
        return verdict.report.gap <= _EXACT_ROUNDOFFS * verdict.float64_roundoff + _EXACT_GAP

    def _is_certified(self) -> bool:
        return self.best is not None and self.best.verdict.report.ok

    def _is_over(self) -> bool:
        """Return whether further candidates or back ends would be of no use."""
        if self.run.expired or self.is_beyond_float64 or self._is_certified():
            return True
        if self.best is None:
            return False
        verdict = self.best.verdict
        return status_of(verdict) == Status.PRECISION_LIMIT and verdict.report.gap < _USELESS_GAP

    def _refute(self, alpha: Vector | None) -> None:
        """Look near this α for a proof that no hard margin exists, and raise `NotSeparableError` if there is one.

        If the margin turns out to be too thin to certify, record that instead.
        """
        if self.is_beyond_float64:
            return
        bound = refute_from(self.form, alpha, self.run)
        if bound is not None:
            self.is_beyond_float64 = True
            self.notes.append(f"The classes nearly overlap: no margin exceeds {bound:.1e}. Use a soft margin.")

    # Checking a point.

    def _check(self, answer: Answer, provenance: Provenance, step: str | None = None) -> Verdict:
        """Check the point, or an equivalent one that is easier to certify, and keep it if it is the best so far.

        `step` names the work that produced the point, for the run's record.
        """
        run = self.run
        if step:
            run.record_step(step)
        # After the time limit, the checker skips its slow sums in extended precision.
        verdict = self._verdict_on(answer, run.expired)
        verdict = self._better_of(verdict, with_zero_multipliers(verdict), run.expired)
        if step:
            run.record_gap(verdict.report.gap)
        verdict = self._better_of(verdict, with_centred_offsets(self.form, verdict, run))
        if not verdict.report.ok and has_cancelled(self.form, verdict):
            verdict = self._verdict_as_zero(verdict)
        run.record_step(_CHECK, verdict.report.gap)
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
        """Return the verdict on the point `other` if that point is certified, and otherwise `verdict`."""
        if other is None:
            return verdict
        found = self._verdict_on(other, float64_only)
        return found if found.report.ok else verdict

    def _verdict_as_zero(self, verdict: Verdict) -> Verdict:
        """Return the verdict at b = 0 if this α, whose w has nearly cancelled, proves that w = 0 is optimal.

        Otherwise return `verdict`. In both cases the search ends, since float64 allows no other proof.
        """
        if not self.is_beyond_float64:
            self.notes.append(NEARLY_ZERO)
        self.is_beyond_float64 = True
        return self._better_of(verdict, replace(verdict.answer, b=0.0), float64_only=True)

    # The record of which methods did the work.

    def _if_cold(self, method: str) -> str | None:
        """Return `method`, or None after a warm start, since the method then has not reached the answer unaided."""
        return method if self.task.start is None else None

    def _credited(self, candidate: Candidate, so_far: Provenance, handover: float | Answer | None) -> Provenance:
        """Return the provenance, updated if another method has taken over from the back end to make this candidate."""
        method = candidate.finished_by
        if method is None or method in (so_far.backend, so_far.finished_by):
            return so_far
        handover = self.own_gap if handover is None else handover
        return Provenance(so_far.backend, self._if_cold(method), finished_by=method, handover=handover)

    def _handover(self, start: Iterate) -> float | Answer:
        """Return the gap of the back end's own point, or the point itself, so that it can be checked on request."""
        if self.form.sample.is_linear:  # X may be the user's own array, which can change, so the check cannot wait
            return quick_gap(self.form, start, self.run.tol)
        return start.answer(self.form)

    def _record_call(self, first_step: int, has_reached_accuracy: bool) -> None:
        """Record a native method's try as a `Call`. `has_reached_accuracy` says that it stopped at `run.accuracy`."""
        run = self.run
        status = "time_limit" if run.expired else "stalled"
        if has_reached_accuracy or self._is_certified():
            status = "converged"
        seconds = sum(step.seconds for step in run.steps[first_step:] if step.name != _CHECK)
        options = {"accuracy": run.accuracy} if run.accuracy else {}
        can_tighten = has_reached_accuracy and (run.accuracy or 0) > ACCURACIES[-1]
        run.calls.append(Call(EITHER_SIDE, status, seconds, 0.0, options, can_tighten))

    # The result.

    def _result(self, last_tried: Backend) -> Result:
        run, best = self.run, self.best
        if best is None:
            zero = self._verdict_on(Iterate.zero(self.form).answer(self.form))
            best = _Checked(self.task, zero, Provenance(last_tried.name, None))
        form = best.task.form
        status = Status.SOLVER_FAILED if self.best is None else status_of(best.verdict)
        notes = []
        if status != Status.OPTIMAL:
            status, advice = self._diagnosis(status)
            notes = [*self.notes, advice]
        verdict = with_premises(form, best.verdict)
        if status == Status.OPTIMAL and not verdict.report.ok:
            status = Status.NOT_CERTIFIED
        report = restated(form, verdict).with_notes(*notes, *form.sample.notes)
        return Result(
            best.task.reduction,
            status,
            verdict,
            report,
            best.provenance,
            tuple(run.steps),
            run.iterations,
            tuple(run.calls),
        )

    def _diagnosis(self, status: Status) -> tuple[Status, str]:
        """Return the final status of a search without a certificate, and advice. `status` is the best point's own."""
        if self.is_beyond_float64:
            status = Status.PRECISION_LIMIT
        elif self.run.iterations_left <= 0:
            return Status.NOT_CERTIFIED, OUT_OF_ITERATIONS
        elif self.run.expired:
            status = Status.TIME_LIMIT
        return status, ADVICE[status]


def _is_within(gap: float | None, goal: float | None) -> bool:
    return gap is not None and goal is not None and gap <= goal
