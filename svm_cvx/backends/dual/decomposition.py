"""The outer loop of `smo`, for problems whose kernel matrix does not fit the cache.

Each round picks a *block* of rows that violate their optimality conditions, improves their α as a `DualBlock`, and
updates the other rows' scores by matrix products. Rows that have settled at a bound are set aside, which is known as
shrinking (Joachims, "Making large-scale SVM learning practical", 1999), and their scores are brought up to date later.
The others are the *active* rows. Once few enough are left, they are all one block. If too many are free for that,
`active_set` takes over.

Kernel values in float32 take half the time and half the memory. Where they are accurate enough, they serve the first
stage of blocks, and the active set method. That method then ends with iterative refinement: the scores are computed in
float64, and it corrects α for their difference, again on the float32 values.

On a memory map or a Dask array, each update of the scores is a pass over the data. So there a round fetches many
blocks' worth of candidates, runs this same loop on them in memory, and only then updates the other rows' scores, which
`streamed_scores` keeps with the data.
"""

import math
import time
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from svm_cvx.backends.dual.active_rows import BLOCK_ROWS, ActiveRows, AllRows
from svm_cvx.backends.dual.active_set import MOSTLY_FREE, ActiveSet
from svm_cvx.backends.dual.block import ends_exactly
from svm_cvx.backends.dual.kernel_system import stores_all
from svm_cvx.backends.dual.pacing import SMO_NAME, feasible
from svm_cvx.backends.dual.streamed_scores import StreamedScores
from svm_cvx.base.arrays import Indices, Vector, smallest, tiles
from svm_cvx.base.run import Run
from svm_cvx.kernels.embedding import Embedding, Part
from svm_cvx.standard.merging import Merged
from svm_cvx.standard.points import Iterate

_FREE_FOR_ACTIVE_SET = 2  # blocks: with more free rows, the active set method may be the quicker
# The gap of fetched candidates falls by this factor. At 0.3, a solve can take thirty times as many passes.
_FETCHED_GAP_FACTOR = 0.02
# After so many rounds, streamed scores are gathered. Rows can then be set aside, and Dask can forget those rounds,
# which it would repeat for the chunks of a lost worker.
_MOST_STREAMED_ROUNDS = 50

_FLOAT32_GAP = 2e-6  # about the smallest gap that scores in float32 can show

_INTERIM_GAP_RATIO = 30  # the gap falls so many times before the rows that were set aside are looked at again
_TRUSTED_GAP = 1e-10  # for a smaller goal, scores are summed afresh, since updates gather round-off
_MOST_FLOAT32_ERROR = 1e-4  # of a term C·K(x, x), over the residual scale. A larger error could hide the free rows
_CATCH_UP_ROWS = 8192  # whose scores are updated between two looks at the clock
_MOST_OVERRUN = 0.3  # seconds by which the last check may exceed a time limit

# A warm start begins with the free rows and these others, which are nearest to the margin.
_FIRST_ROWS = 100
_SUPPORT_VECTORS_PER_FIRST_ROW = 6


@dataclass(frozen=True, eq=False)
class _Aside:
    """Rows that were set aside together, and the α of all rows at that time, to which their scores belong."""

    rows: Indices
    support: Indices  # the rows whose α was not 0. Many groups may be aside, so the zeros are left out
    alpha: Vector  # of the support

    @classmethod
    def of(cls, rows: Indices, alpha: Vector) -> Self:
        [support] = alpha.nonzero()
        return cls(rows, support, alpha[support])


class Decomposition(AllRows):
    def __init__(self, merged: Merged, start: Iterate | None, run: Run) -> None:
        super().__init__(merged, run)
        form = merged.form
        rows = merged.rows.leaders
        self.can_use_active_set = ends_exactly(form.loss) and form.sample.cached is None
        # Blocks get a first stage to themselves, unless the kernel is so narrow that a block's rows hardly interact.
        self.is_time_for_active_set = self.exact.skips_values
        # Whether the active set method may work in float32, with iterative refinement.
        self.may_refine = not (self.exact.skips_values or form.sample.is_streamed or run.raw)
        self.unrefined: tuple[ActiveRows, ActiveSet] | None = None  # what has just been solved in float32
        self.has_exact_scores = True  # False once float32 values have gone into them
        self.is_at_roundoff = False  # whether the active set method has just solved all rows
        self.scored_alpha: Vector | None = None  # the α that the scores belong to; None if they cannot be trusted
        self.all_rows = np.arange(len(rows))
        self.first_rows = self.all_rows  # the rows that are active when the next descent begins
        run.count(SMO_NAME, 0)
        if start is None:
            self._begin_at(np.zeros(len(rows)), None)
        else:
            self.intercepts = self.offsets.intercepts(start.offset, start.epsilon)
            scores = None if start.margins is None else (form.signs * start.margins - start.offset)[rows]
            self._begin_at(merged.merge(start.alpha), scores)

    @property
    def suits_float32(self) -> bool:
        """Whether scores in single precision are accurate enough to tell which rows are free."""
        largest_term = self.loss.rescaled(self.residual_scale).costs.mean() * self.exact.diagonal.max()
        return bool(largest_term * self.exact.float32_error <= _MOST_FLOAT32_ERROR)

    def _begin_at(self, alpha: Vector, scores: Vector | None) -> None:
        """Start at a feasible point near α. Its scores, if known, save a pass and show which rows may move."""
        upper = self.loss.upper
        self.alpha = feasible(alpha, self.y, upper, self.offsets)
        is_free = (self.alpha > 0) & (self.alpha < upper)
        if scores is None or not is_free.any():
            return
        self.scores = scores
        self.scored_alpha = alpha
        if not ActiveRows(self, self.first_rows).assess() < 1:  # at such a gap, most rows have yet to move
            return
        margin_residuals = self.targets - self.y * (scores + self.b_and_epsilon[0])
        distances = np.where(is_free, 0, np.abs(margin_residuals - margin_residuals[is_free].min()))
        others = _FIRST_ROWS + np.count_nonzero(alpha) // _SUPPORT_VECTORS_PER_FIRST_ROW
        self.first_rows = np.sort(smallest(distances, is_free.sum() + others))

    def descend(self, goal: float, rounds: int, in_float32: bool) -> float:
        """Go on until the estimated gap of all rows is below `goal`, or the rounds are used up. Return that gap."""
        all_rows = self.all_rows
        self.embedding = self.exact.in_float32() if in_float32 else self.exact
        self.has_exact_scores = not in_float32
        self.rounds_left = rounds
        if self.scored_alpha is None:
            self.scores[:] = 0
            self.scored_alpha = np.zeros(len(all_rows))
        self._catch_up(_Aside.of(all_rows, self.scored_alpha))
        self.scored_alpha = None
        rows = self.first_rows
        self.first_rows = all_rows
        aside = [_Aside.of(np.delete(all_rows, rows), self.alpha)]
        gap = 1.0
        aims_at_goal = len(all_rows) <= self.most_in_one_block or self.form.sample.is_streamed
        while True:
            # An interim goal brings back the rows that were set aside too soon before the slow tail, not after it.
            interim_goal = goal if aims_at_goal else max(goal, min(gap, 1) / _INTERIM_GAP_RATIO)
            for group in aside + self._descend_shrinking(rows, interim_goal):
                self._catch_up(group)
            gap = ActiveRows(self, all_rows).assess()
            self.rounds_left -= 1
            if self.unrefined:
                goal = min(goal, _FLOAT32_GAP)
                gap = self._refine(*self.unrefined) if gap <= _FLOAT32_GAP else gap
                self.unrefined = None
            is_done = self.is_at_roundoff or gap <= goal
            must_stop = self.rounds_left <= 0 or self.run.expired or (in_float32 and not self.suits_float32)
            if is_done or must_stop:
                break
            rows = all_rows
            aside = []
            aims_at_goal |= gap <= interim_goal  # then no row was set aside too soon
        if self.has_exact_scores and goal >= _TRUSTED_GAP:
            self.scored_alpha = self.alpha.copy()
        self.is_time_for_active_set = True
        return gap

    def _descend_shrinking(self, rows: Indices, goal: float) -> list[_Aside]:
        """Lower these rows' gap to `goal`. Return the groups that were set aside, whose scores are out of date."""
        aside: list[_Aside] = []
        self.is_at_roundoff = False
        active = ActiveRows(self, rows)
        block = np.zeros(0, np.intp)
        while self.rounds_left > 0 and not self.run.expired:
            gap = active.assess()
            self.run.show(SMO_NAME, gap)
            own_goal = goal / 2 if aside else goal  # half of the goal is left for the rows that are aside
            if gap <= own_goal:
                break
            is_settled = active.settled()
            if len(active.rows) > self.block_size and is_settled.mean() > active.effort.shrink_from:
                active.write_back()
                aside.append(_Aside.of(active.rows[is_settled], self.alpha))
                [kept] = (~is_settled).nonzero()
                block = kept.searchsorted(block[~is_settled[block]])
                kept = active.rows[kept]
                del active  # frees its memory for the next
                active = ActiveRows(self, kept)
            elif self._suits_active_set(active):
                self._leave_time_for_the_check(active)
                if self._suits_refinement(active):
                    self._solve_in_float32(active)
                    break
                if self._solve_in_float64(active, goal):
                    break
            elif len(active.rows) > self.most_in_memory:
                active = self._descend_streamed(active, own_goal)
            else:
                block = active.next_block(block)
                self.rounds_left -= active.effort.rounds
                if not active.improve(block):
                    self.rounds_left = 0
                self._leave_time_for_the_check(active)
        active.write_back()
        return aside

    def _descend_streamed(self, active: ActiveRows, goal: float) -> ActiveRows:
        """Lower the gap of streamed rows towards `goal`, by fetching candidates and optimising them in memory."""
        active.write_back()
        scores = StreamedScores(self, active.rows)
        gap = scores.update()
        for _ in range(_MOST_STREAMED_ROUNDS):
            candidates = scores.fetch_candidates(self.most_in_memory)
            factor = max(_FETCHED_GAP_FACTOR, goal / max(gap, goal) / 4)
            for group in self._descend_shrinking(candidates, factor * min(ActiveRows(self, candidates).assess(), 1)):
                self._catch_up(group)
            self.rounds_left -= 1
            if self.run.expired:
                break
            gap = scores.update()
            self.run.show(SMO_NAME, gap)
            if gap <= goal or self.rounds_left <= 0:
                break
        scores.gather()
        return ActiveRows(self, active.rows)

    def _catch_up(self, group: _Aside) -> None:
        """Bring the scores of rows that were set aside up to date."""
        change = self.alpha.copy()
        change[group.support] -= group.alpha
        self._add_to_scores(group.rows, change, self.embedding)

    def _add_to_scores(self, rows: Indices, change: Vector, embedding: Embedding) -> None:
        """Add to these rows' scores what this change of α adds to them."""
        [changed] = change.nonzero()
        if len(changed) == 0:
            return
        centres = embedding.take(changed)
        coefficients = (change * self.y)[changed]
        is_streamed = self.form.sample.is_streamed
        # The centres' own matrix costs half, as it is symmetric. But the clock cannot interrupt it.
        if not is_streamed and math.isinf(self.run.seconds_left) and np.isin(changed, rows).all():
            self.scores[changed] += centres.sums(centres, coefficients)
            rows = np.setdiff1d(rows, changed, assume_unique=True)
        at_once = len(self.y) if is_streamed else _CATCH_UP_ROWS  # one pass keeps all workers busy
        for span in tiles(len(rows), at_once):
            if not self.run.expired:
                self.scores[rows[span]] += embedding.take(rows[span]).sums(centres, coefficients)

    def _suits_active_set(self, active: ActiveRows) -> bool:
        free = active.count_free()
        if not self.can_use_active_set or free <= _FREE_FOR_ACTIVE_SET * self.block_size:
            return False
        if self.is_time_for_active_set:
            return not active.is_one_block
        # Blocks compute each kernel value many times. If most rows are free, the active set method computes it once.
        return self.has_costly_values and free > MOSTLY_FREE * len(active.rows) and self._suits_refinement(active)

    def _suits_refinement(self, active: ActiveRows) -> bool:
        """Whether float32 values are accurate enough for the active set method, and save more than refinement costs."""
        if not (self.may_refine and self.suits_float32):
            return False
        return self.has_costly_values or not stores_all(active.embedding, np.float64, self.spare_bytes)

    def _solve_in_float64(self, active: ActiveRows, goal: float) -> bool:
        """Return whether the active set method has solved these rows. If not, it gets no other turn."""
        solver = active.active_set_method(in_float32=False)
        is_solved = active.solve_by(solver, goal if self.run.raw else 0.0)
        self.can_use_active_set = is_solved
        self.is_at_roundoff = is_solved and len(active.rows) == len(self.y) and not self.run.raw
        return is_solved

    def _solve_in_float32(self, active: ActiveRows) -> None:
        """Run the active set method as far as float32 allows. If it fails, leave the rest to a stage in float64."""
        solver = active.active_set_method(in_float32=True)
        self.has_exact_scores = False
        self.may_refine = active.solve_by(solver, _FLOAT32_GAP / 2)
        if self.may_refine:
            self.unrefined = active, solver
        else:
            self.rounds_left = 0

    def _refine(self, active: ActiveRows, solver: ActiveSet) -> float:
        """Take rows that were solved in float32 to round-off, by iterative refinement. Return the gap of all rows."""
        self.scores[active.rows] = 0
        self._add_to_scores(active.rows, self.alpha, self.exact)
        active.scores[:] = self.scores[active.rows]
        active.assess()
        solver.keep_scores_exact()
        self.may_refine = active.solve_by(solver, 0.0)
        active.write_back()
        gap = ActiveRows(self, self.all_rows).assess()
        self.is_at_roundoff = self.may_refine and gap <= self.run.tol  # a row that is aside may violate after all
        self.rounds_left = 0
        return gap

    def _leave_time_for_the_check(self, active: ActiveRows) -> None:
        """Reserve part of a time limit. The check sums over all rows and support vectors, which can take seconds."""
        if math.isfinite(self.run.seconds_left) and len(self.y) > 2 * BLOCK_ROWS:
            active.write_back()
            seconds = self._seconds_per_entry * len(self.y) * np.count_nonzero(self.alpha > 0)
            self.run.reserved = max(float(seconds) - _MOST_OVERRUN, 0)

    @cached_property
    def _seconds_per_entry(self) -> float:
        """The measured time of a sum over all rows, for each entry of the kernel matrix, skipped or not."""
        embedding = self.exact.by_term
        parts = embedding.parts(embedding)
        sizes = [len(part.rows) * len(part.centres) for part in parts]
        largest = parts[np.argmax(sizes)]
        rows, centres = embedding.rows_and_centres(Part(largest.rows, largest.centres[: 4 * BLOCK_ROWS]), embedding)
        rows = rows.in_memory()
        centres = centres.in_memory()
        start = time.perf_counter()
        rows.sums(centres, np.ones(len(centres)))
        seconds_per_value = (time.perf_counter() - start) / (len(rows) * len(centres))
        computed_fraction = sum(sizes) / len(self.y) ** 2
        return seconds_per_value * computed_fraction
