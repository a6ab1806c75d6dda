"""Solving many problems, each at one or more values of its parameter: pairs of classes, folds, and paths.

On a small problem, Python's overhead is most of a solve. So the problems of a batch are first solved and checked
jointly, as one problem with a block-diagonal kernel matrix. Each that this does not suit, or leaves uncertified, then
goes through the search alone. Either way, each value starts from the optimum at the one before, unless that is
w = 0. A *step* is an index into the values, and a *place* an index into a batch.
"""

import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from svm_cvx.backends.dual.block import DualBlock, ends_exactly
from svm_cvx.backends.protocol import Backend
from svm_cvx.base.arrays import Indices, Vector
from svm_cvx.base.run import Run
from svm_cvx.base.threads import side_by_side
from svm_cvx.kkt.checker import BatchVerdict, check_batch
from svm_cvx.reduction.protocol import Reduction
from svm_cvx.solving.result import Result
from svm_cvx.solving.warm_start import WarmStart, growth, starting_point
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.merging import Merged
from svm_cvx.standard.points import Answer, Iterate


@dataclass(frozen=True, eq=False)
class Batch:
    """Problems that one thread solves. Their reductions are built on request, at the first of the values."""

    problems: Indices  # their numbers
    reduction_of: Callable[[int], Reduction]  # by number
    joint_reduction: Callable[[], Reduction] | None = None  # of them all, if they fit one kernel cache


@dataclass(frozen=True, eq=False)
class JointResult:
    """For a whole batch, from `smo`. The arrays and lists have an entry for each problem."""

    reduction: Reduction
    answer: Answer
    verdict: BatchVerdict
    is_solved: Vector  # by the solver's own account
    iterations: Vector
    seconds_each: float

    @property
    def is_final(self) -> Vector:
        """For each problem, whether it is certified and solved to round-off, where α has the optimum's zeros."""
        return self.is_solved & self.verdict.is_certified

    def point_of(self, place: int, form: StandardForm) -> Iterate | None:
        """Return a start for the problem at this place in the batch, which has this form when it is alone.

        A linear problem gets none unless it was solved: a rough α is a worse start for `newton` than 0.
        """
        segments = self.reduction.standard_form.sample.segments
        b, epsilon = (segments.listed(each)[place] for each in (self.answer.b, self.answer.epsilon))
        alpha = self.answer.alpha[segments.terms_of(place)]
        if not form.sample.is_linear:
            return Iterate(None, b, alpha, np.zeros(0), epsilon)
        if not self.is_solved[place]:
            return None
        return Iterate.of(form, Answer(form.sample.rows.combine(alpha * form.signs), b, alpha, np.zeros(0), epsilon))


# It is given the step, the problems' numbers, and their result.
Receiver = Callable[[int, Indices, Result | JointResult], object]


def solve_many(
    batches: Sequence[Batch],
    values: Sequence[float],
    backend: Backend | None,
    new_run: Callable[[], Run],
    receive: Receiver,
    *,
    warm_start: WarmStart = None,
    most_threads: int = 1,
    gap_only: bool = False,
    stop: threading.Event | None = None,
) -> None:
    """Solve each problem at each of the rising values, and hand every result to `receive` as soon as it is there.

    `new_run` gives the options and limits for one problem at one value.
    A problem whose joint result is not final is received again, with the result of its own search.
    `gap_only` says that the reports' objectives go unread, so that their accuracy does not matter.
    Another thread can set `stop` to end the solve early.
    """
    solver = _BatchSolver(values, backend, new_run, receive, warm_start, gap_only, stop or threading.Event())
    try:
        side_by_side(solver.solve, list(batches), most_threads)
    except BaseException:  # Ctrl-C reaches this thread only
        solver.stop.set()
        raise


@dataclass(frozen=True, eq=False)
class _BatchSolver:
    values: Sequence[float]
    backend: Backend | None
    new_run: Callable[[], Run]
    receive: Receiver
    warm_start: WarmStart
    gap_only: bool
    stop: threading.Event

    def solve(self, batch: Batch) -> None:
        joint = self._jointly(batch)
        is_left = np.ones((len(self.values), len(batch.problems)), bool)
        for step, result in enumerate(joint):
            is_left[step] = ~result.is_final
        for place in np.flatnonzero(is_left.any(axis=0)).tolist():
            if not self.stop.is_set():
                steps = np.flatnonzero(is_left[:, place]).tolist()
                self._alone(batch.reduction_of(int(batch.problems[place])), batch, place, steps, joint)

    def _run(self) -> Run:
        run = self.new_run()
        run.stop = self.stop
        return run

    def _at_step(self, first: Reduction, step: int) -> Reduction:
        return first.with_value(self.values[step]) if step else first

    def _jointly(self, batch: Batch) -> list[JointResult]:
        """A result for each value, for as long as the problems suit a joint solve."""
        results: list[JointResult] = []
        if batch.joint_reduction is None:
            return results
        first = batch.joint_reduction()
        for step in range(len(self.values)):
            reduction = self._at_step(first, step)
            form = reduction.standard_form
            if not (ends_exactly(form.loss) and form.loss.allows_slack) or self.stop.is_set():
                break
            start = None
            if results:
                earlier, alpha = results[-1].reduction.standard_form, results[-1].answer.alpha
                start = alpha * form.sample.segments.spread(growth(form, earlier, alpha))
            if (result := _solve_jointly(reduction, self._run(), start, self.gap_only)) is None:
                break
            results.append(result)
            self.receive(step, batch.problems, result)
            if not result.is_final.any():  # a larger value is no easier
                break
        return results

    def _alone(self, first: Reduction, batch: Batch, place: int, steps: list[int], joint: list[JointResult]) -> None:
        """One problem at these steps: from what the joint solve reached, or else from the last."""
        from svm_cvx.solving.routes import solve_by_route  # loads every back end, which a joint solve can do without

        declare_at = first.declare_path() if len(steps) > 1 else None
        warm_start = self.warm_start
        for step in steps:
            reduction = self._at_step(first, step)
            run = self._run()
            start = None
            if step < len(joint):
                start = joint[step].point_of(place, reduction.standard_form)
                # The joint solve has used up some of this problem's time and iterations.
                run.extend(-joint[step].seconds_each)
                run.iterations_left -= joint[step].iterations[place]
            start = start or starting_point(reduction, warm_start)
            declare = None if declare_at is None else declare_at(self.values[step])
            result = solve_by_route(reduction, self.backend, run, start, declare)
            self.receive(step, batch.problems[place : place + 1], result)
            warm_start = result if result.can_start_next else None


def _solve_jointly(reduction: Reduction, run: Run, start: Vector | None, gap_only: bool) -> JointResult | None:
    """From this α; None if the cache proves too small. The batch has the time of all its problems together."""
    form = reduction.standard_form
    count = form.sample.segments.count
    if count > 1:
        run.extend((count - 1) * run.time_limit)
    began = time.perf_counter()
    with np.errstate(all="ignore"):
        merged = Merged.of(form)
        block = DualBlock.of_all(merged, start, run)
        is_solved = block.solve()
        b, epsilon = form.offsets.b_and_epsilon(block.intercepts)
        answer = Answer(None, b, merged.distribute(block.alpha), np.zeros(0), epsilon)
        if block.is_out_of_cache:
            return None
        verdict = check_batch(form, answer, run.tol, gap_only)
    return JointResult(reduction, answer, verdict, is_solved, block.steps, (time.perf_counter() - began) / count)
