"""The outer loop of `smo`, for problems whose kernel matrix does not fit the cache.

Each round picks a *block* of rows that violate their optimality conditions, improves their α as a `DualBlock`, and
updates the other rows' scores by matrix products. Rows that have settled at a bound are set aside, which is known as
shrinking (Joachims, "Making large-scale SVM learning practical", 1999), and their scores are brought up to date later.
The others are the *active* rows. Once few enough are left, they are all one block. If too many are free for that,
`active_set` takes over.

On a memory map or a Dask array, each update of the scores is a pass over the data. So there a round fetches many
blocks' worth of candidates, runs this same loop on them in memory, and only then updates the other rows.
"""

import math
import time
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from svm_cvx.backends.dual.active_set import ActiveSet
from svm_cvx.backends.dual.block import DualBlock, ends_exactly, most_cached_rows
from svm_cvx.backends.dual.pacing import SMO_NAME, estimated_gap, feasible, gap_scale
from svm_cvx.base.arrays import Indices, Vector, entries, smallest, tiles
from svm_cvx.base.run import Run
from svm_cvx.kernels.embedding import Embedding, Part
from svm_cvx.standard.merging import Merged
from svm_cvx.standard.points import Iterate

_BLOCK_ROWS = 1024  # their kernel matrix takes 8 MB, and stays in the processor's cache
_BYTES_PER_BLOCK_ENTRY = 32  # for the matrix, its working set's copy, that copy's factor, and the last block's matrix
_NEIGHBOUR_FRACTION = 0.7  # of a block that is chosen around one row

# When all active rows are one block. The more a kernel value costs, the sooner it pays to keep all of them.
_ONE_BLOCK_ROWS_PER_FEATURE = 4
_ONE_BLOCK_ROWS_IF_MANY_FREE = 3000
_MANY_FREE = 0.5  # blocks: a block keeps at most so many free rows from the last one
_FREE_FOR_ACTIVE_SET = 2  # blocks: with more free rows, the active set method may be the quicker

# The candidates that a round fetches from a memory map or a Dask array.
_LEAST_FETCHED_ROWS = 16
_MOST_FETCHED_BLOCKS = 16
_MOST_FETCHED_FRACTION = 1 / 8  # of all rows
_BYTES_PER_FETCHED_ENTRY = 64  # so that their copies take a small part of the cache's size
_FETCHED_GAP_FACTOR = 0.02  # their own gap falls by this factor. At 0.3, a solve can take thirty times as many passes

_INTERIM_GAP_RATIO = 30  # the gap falls so many times before the rows that were set aside are looked at again
_TRUSTED_GAP = 1e-10  # for a smaller goal, scores are summed afresh, since updates gather round-off
_MOST_FLOAT32_ERROR = 1e-4  # of a term C·K(x, x), over the residual scale. A larger error could hide the free rows
_CATCH_UP_ROWS = 8192  # whose scores are updated between two looks at the clock
_FEW_FREE = 30  # rows: the mean gradient of fewer is a poor estimate of the intercept
_MOST_OVERRUN = 0.3  # seconds by which the last check may exceed a time limit
_TINY = 1e-300

# A warm start begins with the free rows and these others, which are nearest to the margin.
_FIRST_ROWS = 100
_SUPPORT_VECTORS_PER_FIRST_ROW = 6


@dataclass(frozen=True)
class _Effort:
    """How hard a round works on its block."""

    shrink_from: float  # the fraction of settled rows from which they are set aside
    reduction: float  # the factor by which the largest violation should fall
    most_effort: float  # as in `DualBlock.descend`
    rounds: int  # how many rounds it counts as


_ON_SOME_ROWS = _Effort(shrink_from=0.15, reduction=0.2, most_effort=5, rounds=1)
_ON_ALL_ROWS = _Effort(shrink_from=0.4, reduction=0.05, most_effort=50, rounds=3)


@dataclass(frozen=True, eq=False)
class _Aside:
    """Rows that were set aside together, and the α of all rows at that time, to which their scores belong."""

    rows: Indices
    alpha: Vector


class Decomposition:
    """The state of all rows: α, the scores without the offset, and the intercepts. Equal rows are merged."""

    def __init__(self, merged: Merged, start: Iterate | None, run: Run) -> None:
        form = merged.form
        rows = merged.rows.leaders
        self.merged = merged
        self.form = form
        self.loss = merged.loss
        self.offsets = form.offsets
        self.run = run
        self.y = merged.terms.signs.astype(np.float64)
        self.targets = merged.terms.targets
        self.exact = form.sample.embedding.take(rows)
        self.embedding = self.exact  # or the same in float32, while that is accurate enough
        self._set_sizes()
        self.can_use_active_set = ends_exactly(form.loss) and form.sample.cached is None
        # Blocks get a first stage to themselves, unless the kernel is so narrow that a block's rows hardly interact.
        self.is_time_for_active_set = self.exact.skips_values
        self.is_at_roundoff = False  # whether the active set method has just solved all rows
        self.rng = np.random.default_rng(0)
        self.scores = np.zeros(len(rows))
        self.scored_alpha: Vector | None = None  # the α that the scores belong to; None if they cannot be trusted
        self.intercepts = np.zeros(self.offsets.count)
        self.first_rows = np.arange(len(rows))  # the rows that are active when the next descent begins
        run.count(SMO_NAME, 0)
        if start is None:
            self._begin_at(np.zeros(len(rows)), None)
        else:
            self.intercepts = self.offsets.intercepts(start.offset, start.epsilon)
            scores = None if start.margins is None else (form.signs * start.margins - start.offset)[rows]
            self._begin_at(merged.merge(start.alpha), scores)

    def _set_sizes(self) -> None:
        sample = self.form.sample
        cache_bytes = self.run.cache_bytes
        count = len(self.y)
        features = entries(sample.X) // sample.X.shape[0]
        self.block_size = min(_BLOCK_ROWS, max(2, math.isqrt(int(cache_bytes / _BYTES_PER_BLOCK_ENTRY))))

        # Up to so many active rows are all one block.
        self.most_in_one_block = count
        self.most_in_one_block_if_many_free = count
        if sample.cached is None:
            fitting = max(most_cached_rows(cache_bytes, sample.X, is_shared=True), 2)
            extra = _ONE_BLOCK_ROWS_PER_FEATURE * features
            self.most_in_one_block = min(_BLOCK_ROWS + extra, fitting)
            self.most_in_one_block_if_many_free = min(_ONE_BLOCK_ROWS_IF_MANY_FREE + extra, fitting)

        # Up to so many active rows are worked on in memory.
        self.most_in_memory = count
        if sample.is_streamed:
            fitting = int(cache_bytes / (_BYTES_PER_FETCHED_ENTRY * features))
            wanted = min(_MOST_FETCHED_BLOCKS * self.block_size, int(_MOST_FETCHED_FRACTION * count), fitting)
            self.most_in_memory = max(wanted, 2 * self.block_size, _LEAST_FETCHED_ROWS)

    @property
    def b_and_epsilon(self) -> tuple[float, float]:
        return self.offsets.b_and_epsilon(self.intercepts)

    @property
    def residual_scale(self) -> float:
        return self.form.residual_scale(*self.b_and_epsilon)

    @property
    def suits_float32(self) -> bool:
        """Whether scores in single precision are accurate enough to tell which rows are free."""
        if self.is_time_for_active_set:  # that method goes to round-off
            return False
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
        margin_residuals = self.targets - self.y * (scores + self.b_and_epsilon[0])
        distances = np.where(is_free, 0, np.abs(margin_residuals - margin_residuals[is_free].min()))
        others = _FIRST_ROWS + np.count_nonzero(alpha) // _SUPPORT_VECTORS_PER_FIRST_ROW
        self.first_rows = np.sort(smallest(distances, is_free.sum() + others))

    def descend(self, goal: float, rounds: int, in_float32: bool) -> float:
        """Go on until the estimated gap of all rows is below `goal`, or the rounds are used up. Return that gap."""
        all_rows = np.arange(len(self.y))
        self.embedding = self.exact.in_float32() if in_float32 else self.exact
        self.rounds_left = rounds
        if self.scored_alpha is None:
            self.scores[:] = 0
            self.scored_alpha = np.zeros(len(all_rows))
        self._catch_up(_Aside(all_rows, self.scored_alpha))
        self.scored_alpha = None
        rows = self.first_rows
        self.first_rows = all_rows
        aside = [_Aside(np.delete(all_rows, rows), self.alpha.copy())]
        gap = 1.0
        aims_at_goal = len(all_rows) <= self.most_in_one_block
        while True:
            # An interim goal brings back the rows that were set aside too soon before the slow tail, not after it.
            interim_goal = goal if aims_at_goal else max(goal, min(gap, 1) / _INTERIM_GAP_RATIO)
            for group in aside + self._descend_shrinking(rows, interim_goal):
                self._catch_up(group)
            gap = _Active(self, all_rows).assess()
            self.rounds_left -= 1
            is_done = self.is_at_roundoff or gap <= goal
            must_stop = self.rounds_left <= 0 or self.run.expired or (in_float32 and not self.suits_float32)
            if is_done or must_stop:
                break
            rows = all_rows
            aside = []
            aims_at_goal |= gap <= interim_goal  # then no row was set aside too soon
        if not in_float32 and goal >= _TRUSTED_GAP:
            self.scored_alpha = self.alpha.copy()
        self.is_time_for_active_set = True
        return gap

    def _descend_shrinking(self, rows: Indices, goal: float) -> list[_Aside]:
        """Lower these rows' gap to `goal`. Return the groups that were set aside, whose scores are out of date."""
        aside: list[_Aside] = []
        self.is_at_roundoff = False
        active = _Active(self, rows)
        block = np.zeros(0, np.intp)
        while self.rounds_left > 0 and not self.run.expired:
            gap = active.assess()
            self.run.show(SMO_NAME, gap)
            if gap <= (goal / 2 if aside else goal):  # half of the goal is left for the rows that are aside
                break
            is_settled = active.settled()
            if len(active.rows) > self.block_size and is_settled.mean() > active.effort.shrink_from:
                active.write_back()
                aside.append(_Aside(active.rows[is_settled], self.alpha.copy()))
                new_places = np.cumsum(~is_settled) - 1
                block = new_places[block[~is_settled[block]]]
                active = _Active(self, active.rows[~is_settled])
            elif self._suits_active_set(active):
                self._leave_time_for_the_check(active)
                if active.solve_by_active_set(goal if self.run.raw else 0.0):
                    self.is_at_roundoff = len(active.rows) == len(self.y) and not self.run.raw
                    break
            elif len(active.rows) > self.most_in_memory:
                active = self._improve_candidates(active, max(_FETCHED_GAP_FACTOR, goal / gap / 4))
            else:
                block = active.next_block(block)
                self.rounds_left -= active.effort.rounds
                if not active.improve(block):
                    self.rounds_left = 0
                self._leave_time_for_the_check(active)
        active.write_back()
        return aside

    def _improve_candidates(self, active: "_Active", factor: float) -> "_Active":
        """Fetch some streamed rows, and lower their gap by this factor. Then update the other scores in one pass."""
        active.write_back()
        places = active.candidates(self.most_in_memory)
        others = _Aside(np.delete(active.rows, places), self.alpha.copy())
        gap = _Active(self, active.rows[places]).assess()
        for group in self._descend_shrinking(active.rows[places], factor * min(gap, 1)):
            self._catch_up(group)
        self._catch_up(others)
        self.rounds_left -= 1
        return _Active(self, active.rows)

    def _catch_up(self, group: _Aside) -> None:
        """Bring the scores of rows that were set aside up to date."""
        changed = np.flatnonzero(self.alpha != group.alpha)
        if len(changed) == 0:
            return
        centres = self.embedding.take(changed)
        change = ((self.alpha - group.alpha) * self.y)[changed]
        at_once = len(self.y) if self.form.sample.is_streamed else _CATCH_UP_ROWS  # one pass keeps all workers busy
        for span in tiles(len(group.rows), at_once):
            if not self.run.expired:
                self.scores[group.rows[span]] += self.embedding.take(group.rows[span]).sums(centres, change)

    def _suits_active_set(self, active: "_Active") -> bool:
        if active.is_one_block or not (self.can_use_active_set and self.is_time_for_active_set):
            return False
        return active.count_free() > _FREE_FOR_ACTIVE_SET * self.block_size

    def _leave_time_for_the_check(self, active: "_Active") -> None:
        """Reserve part of a time limit. The check sums over all rows and support vectors, which can take seconds."""
        if math.isfinite(self.run.seconds_left) and len(self.y) > 2 * _BLOCK_ROWS:
            active.write_back()
            seconds = self._seconds_per_entry * len(self.y) * np.count_nonzero(self.alpha > 0)
            self.run.reserved = max(float(seconds) - _MOST_OVERRUN, 0)

    @cached_property
    def _seconds_per_entry(self) -> float:
        """The measured time of a sum over all rows, for each entry of the kernel matrix, skipped or not."""
        parts = self.exact.parts(self.exact)
        sizes = [len(part.rows) * len(part.centres) for part in parts]
        largest = parts[np.argmax(sizes)]
        rows, centres = self.exact.rows_and_centres(Part(largest.rows, largest.centres[: 4 * _BLOCK_ROWS]), self.exact)
        rows = rows.in_memory()
        centres = centres.in_memory()
        start = time.perf_counter()
        rows.sums(centres, np.ones(len(centres)))
        seconds_per_value = (time.perf_counter() - start) / (len(rows) * len(centres))
        computed_fraction = sum(sizes) / len(self.y) ** 2
        return seconds_per_value * computed_fraction


class _Active:
    """The active rows, with copies of their state packed together. A *place* is an index into these arrays.

    The dual is held in each α times the direction of its intercept. That is αy, unless the only offset is ε.
    A row *rises* or *falls* as that product does.
    """

    def __init__(self, method: Decomposition, rows: Indices) -> None:
        self.method = method
        self.rows = rows
        self.y = method.y[rows]
        self.alpha = method.alpha[rows]
        self.scores = method.scores[rows]
        self.targets = method.targets[rows]
        self.loss = method.loss.take(rows)
        self.upper = self.loss.upper
        # Free rows that do not fit one block would zigzag between blocks.
        has_many_free = self.count_free() > _MANY_FREE * method.block_size
        most = method.most_in_one_block_if_many_free if has_many_free else method.most_in_one_block
        self.is_one_block = len(rows) <= min(most, method.most_in_memory)
        self.effort = _ON_ALL_ROWS if self.is_one_block else _ON_SOME_ROWS
        self.directions = method.offsets.directions(self.y)
        self.groups: list[Any] = [slice(None)]  # the places of each equality's rows
        if method.offsets.count == 2:
            equalities = method.offsets.groups(self.y)
            self.groups = [np.flatnonzero(equalities == k) for k in (0, 1)]
        self.gap_scale_of_others = (method.alpha * method.targets).sum() - (self.alpha * self.targets).sum()
        self.no_rise = np.empty(len(rows))  # inf for a row that cannot rise, and else 0
        self.no_fall = np.empty(len(rows))
        self._mark_bounds(np.arange(len(rows)))

    @cached_property
    def embedding(self) -> Embedding:
        method = self.method
        embedding = method.embedding if len(self.rows) == len(method.y) else method.embedding.take(self.rows)
        is_fetched = method.form.sample.is_streamed and len(self.rows) <= method.most_in_memory
        return embedding.in_memory() if is_fetched else embedding

    def count_free(self) -> int:
        return int(np.count_nonzero((self.alpha > 0) & (self.alpha < self.upper)))

    def _mark_bounds(self, places: Indices) -> None:
        is_at_upper = self.alpha[places] >= self.upper[places]
        is_at_zero = self.alpha[places] <= 0
        is_positive = self.directions[places] > 0
        self.no_rise[places] = np.where(np.where(is_positive, is_at_upper, is_at_zero), np.inf, 0.0)
        self.no_fall[places] = np.where(np.where(is_positive, is_at_zero, is_at_upper), np.inf, 0.0)

    def write_back(self) -> None:
        self.method.alpha[self.rows] = self.alpha
        self.method.scores[self.rows] = self.scores

    def assess(self) -> float:
        """Find the gradient and the intercepts, and return the estimated gap.

        A row's entry of the gradient is the intercept at which that row would be optimal. `rising` holds this entry
        less the intercept that is found, or −inf if the row cannot rise; so a positive value is a violation.
        `falling` holds the same, or inf if the row cannot fall; there a negative value is a violation.
        """
        method = self.method
        self.gradient = self.directions * (self.targets - self.loss.conjugate_slope(self.alpha) - self.y * self.scores)
        self.rising = self.gradient - self.no_rise
        self.falling = self.gradient + self.no_fall
        self.ranges = [self._set_intercept(k, group) for k, group in enumerate(self.groups)]
        self.violation = max(high - low for low, high in self.ranges)
        b, epsilon = method.b_and_epsilon
        margin_residuals = self.targets - epsilon - self.y * (self.scores + b)
        scale = self.gap_scale_of_others + gap_scale(method.form, self.alpha, self.targets, b, epsilon)
        return estimated_gap(self.loss, self.alpha, margin_residuals, scale)

    def _set_intercept(self, k: int, group: Indices | slice) -> tuple[float, float]:
        """Set the intercept of equality k. Return the range around it in which that equality's rows still disagree."""
        method = self.method
        rising = self.rising[group]
        falling = self.falling[group]
        low = falling.min(initial=np.inf)
        high = rising.max(initial=-np.inf)
        if method.offsets.count == 0:
            violation = max(high, -low, 0.0)
            return -violation, violation
        is_free = rising == falling
        alpha = self.alpha[group]
        intercepts = method.intercepts
        if method.offsets.has_cost and is_free.sum() < _FEW_FREE and method.residual_scale < high - low < np.inf:
            # Far from the optimum, a few free rows say nothing. But the equality fixes Σα, and with it the fraction
            # of the rows that will have an α. So take the intercept at which that fraction would ask for one.
            fraction = alpha.sum() / self.upper[group].sum()
            quantile = 1 - fraction if self.directions[group][0] > 0 else fraction
            intercepts[k] = np.quantile(self.gradient[group], quantile)
        elif is_free.any():
            intercepts[k] = np.average(rising[is_free], weights=alpha[is_free])
        elif ends := [end for end in (low, high) if np.isfinite(end)]:
            intercepts[k] = np.mean(ends)
        self.rising[group] -= intercepts[k]
        self.falling[group] -= intercepts[k]
        return low - intercepts[k], high - intercepts[k]

    def settled(self) -> Vector:
        """Return a mask of the rows at a bound with which no other row forms a violating pair."""
        is_settled = np.zeros(len(self.rows), bool)
        if self.violation > 0:
            for group, (low, high) in zip(self.groups, self.ranges, strict=True):
                is_settled[group] = (self.rising[group] < low) & (self.falling[group] > high)
        return is_settled

    def next_block(self, previous: Indices) -> Indices:
        """Return the places of some violators, and of the last block's free rows, which damp zigzagging.

        If the free rows do not fit one block, it takes some that lie together, as those depend on each other most.
        """
        method = self.method
        if self.is_one_block:
            return np.arange(len(self.rows))
        draws = method.rng.random(len(self.rows))
        if self.count_free() < method.block_size:
            kept = self._some_free(previous, method.block_size // 2)
        else:
            kept = self._neighbourhood(draws, int(_NEIGHBOUR_FRACTION * method.block_size))
        return self._with_violators(kept, draws, method.block_size)

    def candidates(self, size: int) -> Indices:
        """Return at most so many places of free rows and violators, without computing a kernel value."""
        draws = self.method.rng.random(len(self.rows))
        kept = self._some_free(np.arange(len(self.rows)), size // 2)
        return self._with_violators(kept, draws, size - 2)  # leaves space for a second equality's worst pair

    def _some_free(self, places: Indices, count: int) -> Indices:
        is_free = self.rising[places] == self.falling[places]
        return self.method.rng.permutation(places[is_free])[:count]

    def _with_violators(self, kept: Indices, draws: Vector, size: int) -> Indices:
        """Fill `kept` up to about `size` with violators of both kinds, and with each equality's worst pair.

        The worst violators tend to be neighbours, which one step would mend together. So the violations are capped,
        and multiplied by random draws.
        """
        count = max(1, (size - len(kept)) // 2 - 1)
        chosen = [kept]
        for violations in (self.rising, -self.falling):
            randomised = np.minimum(violations, self.method.residual_scale) * draws
            chosen.append(smallest(-np.minimum(violations, randomised), count))
        for group in self.groups:
            places = np.arange(len(self.rows))[group]
            if len(places):
                chosen.append(places[[self.rising[places].argmax(), self.falling[places].argmin()]])
        return np.unique(np.concatenate(chosen))

    def _neighbourhood(self, draws: Vector, count: int) -> Indices:
        """Return the free rows and violators that are nearest to a random violator, in the kernel's feature space."""
        violations = np.maximum(self.rising, -self.falling)
        centre = self.embedding.take(np.argmax(violations * draws, keepdims=True))
        values = np.abs(self.embedding.sums(centre, np.ones(1)))
        closeness = values / np.sqrt(self.embedding.diagonal + _TINY) + _TINY * draws  # the draws break ties at 0
        may_move = (self.rising == self.falling) | (violations > 0)
        return smallest(np.where(may_move, -closeness, np.inf), count)

    def improve(self, places: Indices) -> bool:
        """Optimise these rows, and update every active score. Return whether another round may gain more."""
        embedding = self.embedding  # fetches streamed rows, among which the block then finds its own
        if self.is_one_block:
            block = self._block_of_all
        else:
            block = self._block_of(places)
            block.rows.cache.fill()  # the rows are violators or free, so most will move
        # What a block has measured itself leaves out round-off, and so may be smaller.
        violation = min(self.violation, max(block.violations[0], 0))
        block.descend(self.effort.reduction * violation, self.effort.most_effort)
        change = (block.alpha - self.alpha[places]) * self.y[places]
        moved = np.flatnonzero(change)
        self.alpha[places] = block.alpha
        self._mark_bounds(places)
        if self.is_one_block:
            self.scores = block.scores.copy()
        else:
            self.scores += embedding.sums(embedding.take(places[moved]), change[moved])
        return len(moved) > 0 and block.violations[0] < np.inf

    def _block_of(self, places: Indices) -> DualBlock:
        merged = self.method.merged
        rows = self.rows[places]
        terms = merged.terms.take(rows)
        block = DualBlock(merged.form, merged.rows.leaders[rows], terms, self.loss.take(places), self.method.run)
        block.start_at(self.alpha[places], self.scores[places])
        return block

    @cached_property
    def _block_of_all(self) -> DualBlock:
        """The block of all active rows. It is kept between rounds, with its cache and its factor."""
        return self._block_of(np.arange(len(self.rows)))

    def solve_by_active_set(self, goal: float) -> bool:
        """Return whether the active set method has solved these rows. If not, it gets no other turn."""
        method = self.method
        solver = ActiveSet(
            form=method.form,
            embedding=self.embedding,
            loss=self.loss,
            signs=self.y,
            targets=self.targets,
            rows=method.merged.rows.leaders[self.rows] // method.form.sample.multiplicity,
            run=method.run,
            alpha=self.alpha,
            scores=self.scores,
            intercepts=method.intercepts,
        )
        is_solved = solver.solve(self.violation, goal)
        method.can_use_active_set = is_solved
        self._mark_bounds(np.arange(len(self.rows)))
        return is_solved
