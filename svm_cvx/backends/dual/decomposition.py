"""The outer loop of `smo`, which picks the blocks.

Each round draws violators, improves them as a `DualBlock`, and updates the other rows' scores by matrix products. Rows
that have settled at a bound are set aside, which is known as shrinking, and catch up later. Once few enough are left,
they are all one block. If too many are free for that, `active_set` takes over.
"""

import math
import time
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from svm_cvx.backends.dual.active_set import ActiveSet
from svm_cvx.backends.dual.block import DualBlock, ends_exactly, most_cached_rows
from svm_cvx.backends.dual.pacing import SMO_NAME, estimated_gap, feasible, gain_of
from svm_cvx.base.arrays import Indices, Vector, entries, smallest, tiles
from svm_cvx.base.run import Run
from svm_cvx.kernels.embedding import Part
from svm_cvx.standard.merging import Merged
from svm_cvx.standard.points import Iterate

_BLOCK = 1024  # rows; their Gram matrix takes 8 MB, and stays in the cache
_CROWDED_WHOLE = 3000  # active rows that are all one block if many are free, however cheap their kernel values are
_WHOLE_PER_FEATURE = 4  # beyond a usual block: the more a kernel value costs, the sooner it pays to keep them all
_BYTES_PER_ENTRY = 32  # of a block's matrix: with its working set's copy, that copy's factor, and the last block's
_FLOAT32_UP_TO = 100  # millionths of the residual scale: an error of C·K(x, x) that cannot hide the free rows
# A guess at the rows that a warm start will move: one of so many support vectors, and some. The rest catch up later.
_ONE_MOVES_IN, _SPARE = 6, 100
_TRUSTED_GAP = 1e-10  # for a smaller goal, scores are summed afresh rather than updated
_INTERIM = 30  # the gap falls by this before the rows set aside are looked at again
_CATCH_UP_ROWS = 8192  # between looks at the clock
_FEW_FREE = 30  # rows: too few for their mean gradient to lie among the others
_CROWDED = 0.5  # of a block: as many free rows as it keeps from the last
_TOO_MANY_FREE = 2  # blocks: from here on the active set method may be the quicker
_NEIGHBOURS = 0.7  # of a block, where it is a neighbourhood
_TINY = 1e-300
_GRACE = 0.3  # seconds by which the last check may overrun a time limit


@dataclass(frozen=True)
class _Effort:
    shrink_from: float  # the fraction of settled rows that is worth packing the others anew
    reduction: float  # of the largest violation, that a round aims at
    most_effort: float  # as in `DualBlock.descend`
    rounds: int  # what one counts as


_ON_PART = _Effort(0.15, 0.2, 5, 1)
_ON_WHOLE = _Effort(0.4, 0.05, 50, 3)  # if all active rows are one block, no scores need a matrix product


@dataclass(frozen=True, eq=False)
class _Aside:
    """Rows that were set aside together, and the α that their scores belong to."""

    rows: Indices
    alpha: Vector


class Decomposition:
    def __init__(self, merged: Merged, start: Iterate | None, run: Run) -> None:
        form, rows = merged.form, merged.rows.leaders
        self.exact = self.embedding = form.sample.embedding.take(rows)
        self.y, self.targets = merged.terms.signs.astype(np.float64), merged.terms.targets
        self.form, self.loss, self.offsets = form, merged.loss, form.offsets
        self.block_size = min(_BLOCK, max(2, math.isqrt(int(run.cache_bytes / _BYTES_PER_ENTRY))))
        # So many active rows are all one block. The larger limit holds if many of them are free.
        self.most_whole = self.most_crowded = len(rows)
        if form.sample.cached is None:
            most = max(most_cached_rows(run.cache_bytes, form.sample.X, is_shared=True), 2)
            features = entries(form.sample.X) // form.sample.X.shape[0]
            self.most_whole = min(_BLOCK + _WHOLE_PER_FEATURE * features, most)
            self.most_crowded = min(_CROWDED_WHOLE + _WHOLE_PER_FEATURE * features, most)
        self.merged = merged
        self.can_use_active_set = ends_exactly(form.loss) and form.sample.cached is None
        # Blocks get a first stage to themselves, unless the kernel is so narrow that a block's rows hardly interact.
        self.is_time_for_active_set = self.exact.skips_values
        self.is_at_roundoff = False  # whether the active set method has just solved all rows
        self.run = run
        self.scores, self.intercepts = np.zeros(len(rows)), np.zeros(self.offsets.count)
        run.count(SMO_NAME, 0)
        self.rng, self.first_rows = np.random.default_rng(0), np.arange(len(rows))
        self.scored: Vector | None = None  # the α that the scores belong to, if they can be trusted
        if start is None:
            self._begin_at(np.zeros(len(rows)), None)
        else:
            self.intercepts = self.offsets.intercepts(start.offset, start.epsilon)
            scores = None if start.margins is None else (form.signs * start.margins - start.offset)[rows]
            self._begin_at(merged.merge(start.alpha), scores)

    @property
    def b_and_epsilon(self) -> tuple[float, float]:
        return self.offsets.b_and_epsilon(self.intercepts)

    @property
    def residual_scale(self) -> float:
        return self.form.residual_scale(*self.b_and_epsilon)

    @property
    def suits_float32(self) -> bool:
        if self.is_time_for_active_set:  # that method goes to round-off
            return False
        largest_term = self.loss.rescaled(self.residual_scale).costs.mean() * self.exact.diagonal.max()
        return bool(largest_term * self.exact.float32_error <= _FLOAT32_UP_TO)

    def _begin_at(self, alpha: Vector, scores: Vector | None) -> None:
        """Known scores save a pass, and tell where the work lies: near the intercept of the free rows."""
        upper = self.loss.upper
        self.alpha = feasible(alpha, self.y, upper, self.offsets)
        free = (self.alpha > 0) & (self.alpha < upper)
        if scores is not None and free.any():
            self.scores, self.scored = scores, alpha
            margin_residuals = self.targets - self.y * (scores + self.b_and_epsilon[0])
            distances = np.where(free, 0, np.abs(margin_residuals - margin_residuals[free].min()))
            may_move = np.count_nonzero(alpha) // _ONE_MOVES_IN + _SPARE
            self.first_rows = np.sort(smallest(distances, free.sum() + may_move))

    def descend(self, goal: float, rounds: int, in_float32: bool) -> float:
        """Go on until the estimated gap of all rows is below `goal`, and return that gap."""
        everyone = np.arange(len(self.y))
        self.embedding = self.exact.in_float32() if in_float32 else self.exact
        if self.scored is None:
            self.scores[:], self.scored = 0, np.zeros(len(everyone))
        self._catch_up(_Aside(everyone, self.scored))
        rows, self.first_rows, self.scored, self.rounds_left = self.first_rows, everyone, None, rounds
        aside, gap = [_Aside(np.delete(everyone, rows), self.alpha.copy())], 1.0
        is_last = len(everyone) <= self.most_whole
        while True:
            # Rows that were set aside too soon come back before the slow tail, not after it.
            interim = goal if is_last else max(goal, min(gap, 1) / _INTERIM)
            for group in aside + self._descend_shrinking(rows, interim):
                self._catch_up(group)
            gap = _Active(self, everyone).assess()
            self.rounds_left -= 1
            is_done = self.is_at_roundoff or gap <= goal
            must_stop = self.rounds_left <= 0 or self.run.expired or (in_float32 and not self.suits_float32)
            if is_done or must_stop:
                self.scored = None if in_float32 or goal < _TRUSTED_GAP else self.alpha.copy()
                self.is_time_for_active_set = True
                return gap
            rows, aside = everyone, []
            is_last |= gap <= interim  # none was set aside too soon

    def _suits_active_set(self, active: "_Active") -> bool:
        if active.is_whole or not (self.can_use_active_set and self.is_time_for_active_set):
            return False
        return active.count_free() > _TOO_MANY_FREE * self.block_size

    @cached_property
    def _seconds_per_entry(self) -> float:
        """What a sum over all rows takes for each entry of the kernel matrix, counting those that it skips."""
        parts = self.exact.parts(self.exact)
        sizes = [len(part.rows) * len(part.centres) for part in parts]
        largest = parts[np.argmax(sizes)]
        rows, centres = self.exact.rows_and_centres(Part(largest.rows, largest.centres[: 4 * _BLOCK]), self.exact)
        rows, centres = rows.in_memory(), centres.in_memory()
        start = time.perf_counter()
        rows.sums(centres, np.ones(len(centres)))
        return (time.perf_counter() - start) / (len(rows) * len(centres)) * sum(sizes) / len(self.y) ** 2

    def _leave_time_for_the_check(self, active: "_Active") -> None:
        """It needs every row's kernel value against every support vector, which can take seconds."""
        if math.isfinite(self.run.seconds_left) and len(self.y) > 2 * _BLOCK:
            active.write_back()
            self.run.reserved = max(self._seconds_per_entry * len(self.y) * int((self.alpha > 0).sum()) - _GRACE, 0)

    def _catch_up(self, group: _Aside) -> None:
        changed = np.flatnonzero(self.alpha != group.alpha)
        centres, change = self.embedding.take(changed), ((self.alpha - group.alpha) * self.y)[changed]
        at_once = len(self.y) if self.form.sample.is_streamed else _CATCH_UP_ROWS  # a pass keeps all workers busy
        for span in tiles(len(group.rows) if len(changed) else 0, at_once):
            if not self.run.expired:
                self.scores[group.rows[span]] += self.embedding.take(group.rows[span]).sums(centres, change)

    def _descend_shrinking(self, rows: Indices, goal: float) -> list[_Aside]:
        aside: list[_Aside] = []
        self.is_at_roundoff = False
        active, block = _Active(self, rows), np.zeros(0, np.intp)
        while self.rounds_left > 0 and not self.run.expired:
            gap = active.assess()
            self.run.show(SMO_NAME, gap)
            if gap <= (goal / 2 if aside else goal):
                break
            settled = active.settled()
            if len(active.rows) > self.block_size and settled.mean() > active.effort.shrink_from:
                active.write_back()
                aside.append(_Aside(active.rows[settled], self.alpha.copy()))
                block = (np.cumsum(~settled) - 1)[block[~settled[block]]]
                active = _Active(self, active.rows[~settled])
                continue
            if self._suits_active_set(active):
                self._leave_time_for_the_check(active)
                is_solved = active.solve_by_active_set(goal if self.run.raw else 0.0)
                self.is_at_roundoff = is_solved and len(active.rows) == len(self.y) and not self.run.raw
                if is_solved:
                    break
                continue
            block = active.next_block(block)
            self.rounds_left -= active.effort.rounds
            if not active.improve(block):
                self.rounds_left = 0
            self._leave_time_for_the_check(active)
        active.write_back()
        return aside


class _Active:
    """The rows still in play, packed together."""

    def __init__(self, method: Decomposition, rows: Indices) -> None:
        self.method, self.rows = method, rows
        self.embedding = method.embedding if len(rows) == len(method.y) else method.embedding.take(rows)
        self.y, self.alpha, self.scores = method.y[rows], method.alpha[rows], method.scores[rows]
        self.targets, self.loss = method.targets[rows], method.loss.take(rows)
        self.upper = self.loss.upper
        # Free rows that do not fit one block would zigzag between blocks.
        is_crowded = self.count_free() > _CROWDED * method.block_size
        self.is_whole = len(rows) <= (method.most_crowded if is_crowded else method.most_whole)
        self.effort = _ON_WHOLE if self.is_whole else _ON_PART
        # The dual is held in α times the direction of its intercept. That is αy, unless there is only an ε.
        self.directions, groups = method.offsets.directions(self.y), method.offsets.groups(self.y)
        self.groups: list[Any] = (
            [np.flatnonzero(groups == k) for k in (0, 1)] if method.offsets.count == 2 else [slice(None)]
        )
        self.gain_aside = (method.alpha * method.targets).sum() - (self.alpha * self.targets).sum()
        # 0, or inf for a row whose αy cannot move that way.
        self.no_rise, self.no_fall = np.empty(len(rows)), np.empty(len(rows))
        self._bar(np.arange(len(rows)))

    def count_free(self) -> int:
        return int(np.count_nonzero((self.alpha > 0) & (self.alpha < self.upper)))

    def _bar(self, rows: Indices) -> None:
        full, empty, positive = self.alpha[rows] >= self.upper[rows], self.alpha[rows] <= 0, self.directions[rows] > 0
        self.no_rise[rows] = np.where(np.where(positive, full, empty), np.inf, 0.0)
        self.no_fall[rows] = np.where(np.where(positive, empty, full), np.inf, 0.0)

    def write_back(self) -> None:
        self.method.alpha[self.rows], self.method.scores[self.rows] = self.alpha, self.scores

    def assess(self) -> float:
        """Find the gradient and the intercepts, and return the estimated gap.

        A row's entry of the gradient is the intercept at which it would be optimal. `rising` and `falling` hold
        that less the intercept found, for the rows that can move that way.
        """
        method = self.method
        self.gradient = self.directions * (self.targets - self.loss.conjugate_slope(self.alpha) - self.y * self.scores)
        self.rising, self.falling = self.gradient - self.no_rise, self.gradient + self.no_fall
        self.ranges = [self._set_intercept(k, group) for k, group in enumerate(self.groups)]
        self.violation = max(high - low for low, high in self.ranges)
        b, epsilon = method.b_and_epsilon
        margin_residual = self.targets - epsilon - self.y * (self.scores + b)
        gain = self.gain_aside + gain_of(method.form, self.alpha, self.targets, b, epsilon)
        return estimated_gap(self.loss, self.alpha, margin_residual, gain)

    def _set_intercept(self, k: int, group: Indices | slice) -> tuple[float, float]:
        """Set a group's intercept, and give the range about it in which its rows still disagree."""
        rising, falling, intercepts = self.rising[group], self.falling[group], self.method.intercepts
        low, high = falling.min(initial=np.inf), rising.max(initial=-np.inf)
        if len(intercepts) == 0:
            return -max(high, -low, 0.0), max(high, -low, 0.0)
        free, alpha = rising == falling, self.alpha[group]
        if self.method.offsets.has_cost and free.sum() < _FEW_FREE and self.method.residual_scale < high - low < np.inf:
            # Far from the optimum a few free rows say nothing. As many rows should ask for an α as have one.
            fraction = alpha.sum() / self.upper[group].sum()
            quantile = 1 - fraction if self.directions[group][0] > 0 else fraction
            intercepts[k] = np.quantile(self.gradient[group], quantile)
        elif free.any():
            intercepts[k] = np.average(rising[free], weights=alpha[free])
        elif ends := [end for end in (low, high) if np.isfinite(end)]:
            intercepts[k] = np.mean(ends)
        self.rising[group] -= intercepts[k]
        self.falling[group] -= intercepts[k]
        return low - intercepts[k], high - intercepts[k]

    def settled(self) -> Vector:
        """Rows at a bound that no other row could form a violating pair with."""
        settled = np.zeros(len(self.rows), bool)
        if self.violation > 0:
            for group, (low, high) in zip(self.groups, self.ranges, strict=True):
                settled[group] = (self.rising[group] < low) & (self.falling[group] > high)
        return settled

    def next_block(self, previous: Indices) -> Indices:
        """Violators on each side, and the free rows of the last block, which damp zigzagging.

        The worst violators are neighbours, and one step would mend them all. So they are drawn at random.
        If the free rows do not fit one block, it takes some that lie together, as those depend on each other most.
        """
        method = self.method
        if self.is_whole:
            return np.arange(len(self.rows))
        draws = method.rng.random(len(self.rows))
        is_free = self.rising == self.falling
        if self.count_free() < method.block_size or method.form.sample.is_streamed:  # there it would take another pass
            kept = method.rng.permutation(previous[is_free[previous]])[: method.block_size // 2]
        else:
            kept = self._neighbourhood(is_free, draws, int(_NEIGHBOURS * method.block_size))
        count = max(1, (method.block_size - len(kept)) // 2 - 1)
        drawn = [
            smallest(-np.minimum(violation, np.minimum(violation, method.residual_scale) * draws), count)
            for violation in (self.rising, -self.falling)
        ]
        members = [rows for group in self.groups if len(rows := np.arange(len(self.rows))[group])]
        worst = [rows[[self.rising[rows].argmax(), self.falling[rows].argmin()]] for rows in members]
        return np.unique(np.r_[kept, *drawn, *worst])

    def _neighbourhood(self, is_free: Vector, draws: Vector, count: int) -> Indices:
        """Return the free rows and violators that are nearest to a random violator, in the kernel's feature space."""
        violations = np.maximum(self.rising, -self.falling)
        centre = self.embedding.take(np.argmax(violations * draws, keepdims=True))
        values = np.abs(self.embedding.sums(centre, np.ones(1)))
        closeness = values / np.sqrt(self.embedding.diagonal + _TINY) + _TINY * draws  # the draws break ties at 0
        return smallest(np.where(is_free | (violations > 0), -closeness, np.inf), count)

    def solve_by_active_set(self, goal: float) -> bool:
        """Return whether these rows are solved. If not, the method gets no other turn."""
        method = self.method
        rows = method.merged.rows.leaders[self.rows] // method.form.sample.multiplicity
        point = self.alpha, self.scores, method.intercepts
        solver = ActiveSet(method.form, self.embedding, self.loss, self.y, self.targets, rows, method.run, *point)
        method.can_use_active_set = is_solved = solver.solve(self.violation, goal)
        self._bar(np.arange(len(self.rows)))
        return is_solved

    def _block_of(self, places: Indices) -> DualBlock:
        merged = self.method.merged
        terms = self.rows[places]
        block = DualBlock(
            merged.form, merged.rows.leaders[terms], merged.terms.take(terms), self.loss.take(places), self.method.run
        )
        block.start_at(self.alpha[places], self.scores[places])
        return block

    @cached_property
    def _whole_block(self) -> DualBlock:
        return self._block_of(np.arange(len(self.rows)))

    def improve(self, places: Indices) -> bool:
        """Optimise these rows, and update every active score. Return whether another round may gain more."""
        block = self._whole_block if self.is_whole else self._block_of(places)
        if not self.is_whole:  # they are violators or free, so most will move
            block.rows.cache.fill()
        violation = min(self.violation, max(block.violations[0], 0))  # the block's own leaves out round-off
        block.descend(self.effort.reduction * violation, self.effort.most_effort)
        change = (block.alpha - self.alpha[places]) * self.y[places]
        moved = np.flatnonzero(change)
        self.alpha[places] = block.alpha
        self._bar(places)
        if self.is_whole:
            self.scores = block.scores.copy()
        else:
            self.scores += self.embedding.sums(self.embedding.take(places[moved]), change[moved])
        return len(moved) > 0 and block.violations[0] < np.inf
