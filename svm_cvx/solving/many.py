"""The solving of many problems, each at one or more values of C or ν: pairs of classes, folds, and paths.

On a small problem, Python's overhead is most of a solve. So the problems of a batch are first solved and checked
jointly, as one problem with a block-diagonal kernel matrix. A problem that does not suit the joint solve, or that the
joint solve leaves uncertified, then goes through the search alone.

In both cases the solve at each value starts from the optimum at the value before. The search makes an exception for the
optimum w = 0, which says nothing about the next problem.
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
    """Problems that one thread solves. Their reductions are built on request, at the first value of C or ν."""

    problems: Indices  # each problem's number among all the problems
    reduction_of: Callable[[int], Reduction]  # builds the reduction of the problem with this number
    joint_reduction: Callable[[], Reduction] | None = None  # builds one for them all, if they fit one kernel cache


@dataclass(frozen=True, eq=False)
class JointResult:
    """The result of `smo` on a whole batch. `is_solved` and `iterations` have an entry for each problem."""

    reduction: Reduction
    answer: Answer
    verdict: BatchVerdict
    is_solved: Vector  # according to the solver, not the checker
    iterations: Vector
    seconds_each: float

    @property
    def is_final(self) -> Vector:
        """For each problem, whether it is certified and solved to round-off, so that α has the optimum's zeros."""
        return self.is_solved & self.verdict.is_certified

    def point_of(self, position: int, form: StandardForm) -> Iterate | None:
        """Return a start for the problem at this position in the batch. `form` is that problem's own standard form.

        Return None for a linear problem that was not solved, since a rough α is a worse start for `newton` than 0.
        """
        segments = self.reduction.standard_form.sample.segments
        b = segments.listed(self.answer.b)[position]
        epsilon = segments.listed(self.answer.epsilon)[position]
        alpha = self.answer.alpha[segments.terms_of(position)]
        if not form.sample.is_linear:
            return Iterate(None, b, alpha, np.zeros(0), epsilon)
        if not self.is_solved[position]:
            return None
        w = form.sample.rows.combine(alpha * form.signs)
        return Iterate.of(form, Answer(w, b, alpha, np.zeros(0), epsilon))


# A callback that is given the index of the value, the numbers of some problems, and those problems' result.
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
    """Solve each problem at each of the increasing `values`, and pass every result to `receive` once it is ready.

    A problem whose joint result is not final is received a second time, with the result of its own search.

    `new_run` returns the options and limits for one problem at one value. `gap_only` says that the caller will not read
    the reports' objectives, so their accuracy does not matter. Another thread can set `stop` to end the solve early.
    """
    solver = _BatchSolver(values, backend, new_run, receive, warm_start, gap_only, stop or threading.Event())
    try:
        side_by_side(solver.solve, list(batches), most_threads)
    except BaseException:  # Ctrl-C reaches only this thread, so the workers must be told to stop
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
        """Solve the batch jointly, and then solve alone whatever is not yet final."""
        joint = self._jointly(batch)
        is_unfinished = np.ones((len(self.values), len(batch.problems)), bool)  # by value and problem
        for value_index, result in enumerate(joint):
            is_unfinished[value_index] = ~result.is_final
        for position in np.flatnonzero(is_unfinished.any(axis=0)).tolist():
            if not self.stop.is_set():
                value_indices = np.flatnonzero(is_unfinished[:, position]).tolist()
                reduction = batch.reduction_of(int(batch.problems[position]))
                self._alone(reduction, batch, position, value_indices, joint)

    def _run(self) -> Run:
        run = self.new_run()
        run.stop = self.stop
        return run

    def _at_value(self, first: Reduction, value_index: int) -> Reduction:
        """Return the problem at the value with this index. `first` is the same problem at the first value."""
        return first.with_value(self.values[value_index]) if value_index else first

    def _jointly(self, batch: Batch) -> list[JointResult]:
        """Return the joint results at the first values, for as long as the problems suit a joint solve."""
        results: list[JointResult] = []
        if batch.joint_reduction is None:
            return results
        first = batch.joint_reduction()
        for value_index in range(len(self.values)):
            reduction = self._at_value(first, value_index)
            form = reduction.standard_form
            if not (ends_exactly(form.loss) and form.loss.allows_slack) or self.stop.is_set():
                break
            start = None
            if results:
                earlier = results[-1].reduction.standard_form
                alpha = results[-1].answer.alpha
                start = alpha * form.sample.segments.spread(growth(form, earlier, alpha))
            result = _solve_jointly(reduction, self._run(), start, self.gap_only)
            if result is None:
                break
            results.append(result)
            self.receive(value_index, batch.problems, result)
            if not result.is_final.any():  # a larger value would be no easier
                break
        return results

    def _alone(
        self, first: Reduction, batch: Batch, position: int, value_indices: list[int], joint: list[JointResult]
    ) -> None:
        """Solve one problem at these values. Each solve starts from the joint result, or else the previous result."""
        from svm_cvx.solving.routes import solve_by_route  # loads every back end, which a joint solve can do without

        declare_at = first.declare_path() if len(value_indices) > 1 else None
        warm_start = self.warm_start
        for value_index in value_indices:
            reduction = self._at_value(first, value_index)
            run = self._run()
            start = None
            if value_index < len(joint):
                start = joint[value_index].point_of(position, reduction.standard_form)
                # The joint solve has used up some of this problem's time and iterations.
                run.extend(-joint[value_index].seconds_each)
                run.iterations_left -= joint[value_index].iterations[position]
            start = start or starting_point(reduction, warm_start)
            declare = None if declare_at is None else declare_at(self.values[value_index])
            result = solve_by_route(reduction, self.backend, run, start, declare)
            self.receive(value_index, batch.problems[position : position + 1], result)
            warm_start = result if result.can_start_next else None


def _solve_jointly(reduction: Reduction, run: Run, start: Vector | None, gap_only: bool) -> JointResult | None:
    """Solve and check a batch, starting from the multipliers `start`. Return None if the kernel cache is too small.

    The batch may use the time limits of all its problems together.
    """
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
    seconds_each = (time.perf_counter() - began) / count
    return JointResult(reduction, answer, verdict, is_solved, block.steps, seconds_each)
