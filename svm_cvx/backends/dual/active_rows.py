"""The state of the decomposition method: how far each row is from optimal, and which rows form the next block.

The terms round, block and active row are defined in `decomposition`.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from svm_cvx.backends.dual.active_set import ActiveSet
from svm_cvx.backends.dual.block import COSTLY_FEATURES, DualBlock, most_cached_rows
from svm_cvx.backends.dual.pacing import estimated_gap, gap_scale
from svm_cvx.base.arrays import Indices, Vector, entries_per_row, smallest
from svm_cvx.base.run import Run
from svm_cvx.kernels.embedding import Embedding
from svm_cvx.standard.merging import Merged

# The *spare* part of the cache is what is left for kernel values and copies of rows, beside the rest of a solve.
_BYTES_PER_TERM = 360  # the solve and the check keep up to about 45 numbers for each term of the sample
_BYTES_FOR_TILES = 30e6  # and about this much for tiles of kernel values, and for the rows that they come from
_LEAST_SPARE = 0.25  # this fraction of the cache is spare, however many the terms are
_FOR_ACTIVE_ROWS = 0.5  # the fraction of the spare part that a copy of the active rows may take

BLOCK_ROWS = 1024  # their kernel matrix takes 8 MB, and stays in the processor's cache
_BYTES_PER_BLOCK_ENTRY = 32  # for the matrix, its working set's copy, that copy's factor, and the last block's matrix

# When all active rows are one block. The more a kernel value costs, the sooner it pays to keep all of them.
_ONE_BLOCK_ROWS_PER_FEATURE = 4
_ONE_BLOCK_ROWS_IF_MANY_FREE = 3000

# The candidates that a round fetches from a memory map or a Dask array.
_LEAST_FETCHED_ROWS = 16
_MOST_FETCHED_BLOCKS = 16
_MOST_FETCHED_FRACTION = 1 / 8  # of all rows
_BYTES_PER_FETCHED_ENTRY = 64  # so that their copies take a small part of the cache's size

_NEIGHBOUR_FRACTION = 0.7  # of a block that is chosen around one row
_MANY_FREE = 0.5  # of a block's size: with more free rows, more active rows count as one block
_FEW_FREE = 30  # rows: the mean gradient of fewer is a poor estimate of the intercept
_TINY = 1e-300


@dataclass(frozen=True)
class _Effort:
    """How hard a round works on its block."""

    shrink_from: float  # the fraction of settled rows from which they are set aside
    reduction: float  # the factor by which the largest violation should fall
    most_effort: float  # as in `DualBlock.descend`
    rounds: int  # how many rounds it counts as


_ON_SOME_ROWS = _Effort(shrink_from=0.15, reduction=0.2, most_effort=5, rounds=1)
_ON_ALL_ROWS = _Effort(shrink_from=0.4, reduction=0.05, most_effort=50, rounds=3)


class AllRows:
    """The state of all rows: α, the scores without the offset, and the intercepts. Equal rows are merged."""

    def __init__(self, merged: Merged, run: Run) -> None:
        form = merged.form
        rows = merged.rows.leaders
        self.merged = merged
        self.form = form
        self.loss = merged.loss
        self.offsets = form.offsets
        self.run = run
        self.y = merged.terms.signs.astype(np.float64, copy=False)
        self.targets = merged.terms.targets
        embedding = form.sample.embedding
        self.exact = embedding if merged.merges_nothing else embedding.take(rows)
        self.embedding = self.exact  # or the same in float32, while that is accurate enough
        self.rng = np.random.default_rng(0)
        self.alpha = np.zeros(len(rows))
        self.scores = np.zeros(len(rows))
        self.intercepts = np.zeros(self.offsets.count)
        self._set_sizes()

    def _set_sizes(self) -> None:
        sample = self.form.sample
        cache_bytes = self.run.cache_bytes
        other_bytes = _BYTES_PER_TERM * len(sample) + _BYTES_FOR_TILES
        self.spare_bytes = max(cache_bytes - other_bytes, _LEAST_SPARE * cache_bytes)
        count = len(self.y)
        features = int(entries_per_row(sample.X))
        self.has_costly_values = features >= COSTLY_FEATURES
        self.block_size = min(BLOCK_ROWS, max(2, math.isqrt(int(cache_bytes / _BYTES_PER_BLOCK_ENTRY))))

        # Up to so many active rows are all one block.
        self.most_in_one_block = count
        self.most_in_one_block_if_many_free = count
        if sample.cached is None:
            fitting = max(most_cached_rows(cache_bytes, sample.X, is_shared=True), 2)
            extra = _ONE_BLOCK_ROWS_PER_FEATURE * features
            self.most_in_one_block = min(BLOCK_ROWS + extra, fitting)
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


class ActiveRows:
    """The active rows, with copies of their state packed together. A *place* is an index into these arrays.

    The dual is held in each α times the direction of its intercept. That is αy, unless the only offset is ε.
    A row *rises* or *falls* as that product does.
    """

    def __init__(self, whole: AllRows, rows: Indices) -> None:
        """If `rows` has all rows, they must be in their order."""
        self.whole = whole
        self.rows = rows
        fixed = slice(None) if len(rows) == len(whole.y) else rows  # a slice spares copies of what never changes
        self.y = whole.y[fixed]
        self.alpha = whole.alpha[rows]
        self.scores = whole.scores[rows]
        self.targets = whole.targets[fixed]
        self.loss = whole.loss.take(fixed)
        self.upper = self.loss.upper
        # Free rows that do not fit one block would zigzag between blocks.
        has_many_free = self.count_free() > _MANY_FREE * whole.block_size
        most = whole.most_in_one_block_if_many_free if has_many_free else whole.most_in_one_block
        self.is_one_block = len(rows) <= min(most, whole.most_in_memory)
        self.effort = _ON_ALL_ROWS if self.is_one_block else _ON_SOME_ROWS
        self.directions = whole.offsets.directions(self.y)
        self.groups: list[Any] = [slice(None)]  # the places of each equality's rows
        if whole.offsets.count == 2:
            equalities = whole.offsets.groups(self.y)
            self.groups = [np.flatnonzero(equalities == k) for k in (0, 1)]
        self.gap_scale_of_others = (whole.alpha * whole.targets).sum() - (self.alpha * self.targets).sum()
        self.no_rise = np.empty(len(rows), np.float32)  # inf for a row that cannot rise, and else 0
        self.no_fall = np.empty(len(rows), np.float32)
        self._mark_bounds(slice(None))

    @cached_property
    def embedding(self) -> Embedding:
        """These rows. Each round uses all of them, so they are kept in memory if they fit."""
        whole = self.whole
        embedding = self._of(whole.embedding)
        if whole.form.sample.is_streamed:
            fits = len(self.rows) <= whole.most_in_memory
        else:
            fits = not self.is_one_block and embedding.bytes_in_memory <= _FOR_ACTIVE_ROWS * whole.spare_bytes
        return embedding.in_memory() if fits else embedding

    def _of(self, all_rows: Embedding) -> Embedding:
        return all_rows if len(self.rows) == len(all_rows) else all_rows.take(self.rows)

    def count_free(self) -> int:
        return int(np.count_nonzero((self.alpha > 0) & (self.alpha < self.upper)))

    def _mark_bounds(self, places: Indices | slice) -> None:
        is_at_upper = self.alpha[places] >= self.upper[places]
        is_at_zero = self.alpha[places] <= 0
        is_positive = self.directions[places] > 0
        self.no_rise[places] = np.where(np.where(is_positive, is_at_upper, is_at_zero), np.inf, 0.0)
        self.no_fall[places] = np.where(np.where(is_positive, is_at_zero, is_at_upper), np.inf, 0.0)

    def write_back(self) -> None:
        self.whole.alpha[self.rows] = self.alpha
        self.whole.scores[self.rows] = self.scores

    def assess(self) -> float:
        """Find the gradient and the intercepts, and return the estimated gap.

        A row's entry of the gradient is the intercept at which that row would be optimal. `rising` holds this entry
        less the intercept that is found, or −inf if the row cannot rise; so a positive value is a violation.
        `falling` holds the same, or inf if the row cannot fall; there a negative value is a violation.
        """
        whole = self.whole
        self.gradient = self.directions * (self.targets - self.loss.conjugate_slope(self.alpha) - self.y * self.scores)
        self.rising = self.gradient - self.no_rise
        self.falling = self.gradient + self.no_fall
        self.ranges = [self._set_intercept(k, group) for k, group in enumerate(self.groups)]
        self.violation = max(high - low for low, high in self.ranges)
        b, epsilon = whole.b_and_epsilon
        margin_residuals = self.targets - epsilon - self.y * (self.scores + b)
        scale = self.gap_scale_of_others + gap_scale(whole.form, self.alpha, self.targets, b, epsilon)
        return estimated_gap(self.loss, self.alpha, margin_residuals, scale)

    def _set_intercept(self, k: int, group: Indices | slice) -> tuple[float, float]:
        """Set the intercept of equality k. Return the range around it in which that equality's rows still disagree."""
        whole = self.whole
        rising = self.rising[group]
        falling = self.falling[group]
        low = falling.min(initial=np.inf)
        high = rising.max(initial=-np.inf)
        if whole.offsets.count == 0:
            violation = max(high, -low, 0.0)
            return -violation, violation
        is_free = rising == falling
        alpha = self.alpha[group]
        intercepts = whole.intercepts
        if whole.offsets.has_cost and is_free.sum() < _FEW_FREE and whole.residual_scale < high - low < np.inf:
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
        whole = self.whole
        if self.is_one_block:
            return np.arange(len(self.rows))
        if self.count_free() < whole.block_size:
            kept = self._some_free(previous, whole.block_size // 2)
        else:
            kept = self._neighbourhood(int(_NEIGHBOUR_FRACTION * whole.block_size))
        return self._with_violators(kept, whole.block_size)

    def _some_free(self, places: Indices, count: int) -> Indices:
        is_free = self.rising[places] == self.falling[places]
        return self.whole.rng.permutation(places[is_free])[:count]

    def _with_violators(self, kept: Indices, size: int) -> Indices:
        """Fill `kept` up to about `size` with violators of both kinds, and with each equality's worst pair."""
        count = max(1, (size - len(kept)) // 2 - 1)
        chosen = [kept]
        for violations in (self.rising, -self.falling):
            chosen.append(some_violators(violations, count, self.whole.residual_scale, self.whole.rng))
        return np.unique(np.concatenate([*chosen, self.worst_pairs()]))

    def worst_pairs(self) -> Indices:
        """Return the places of the rows that most ask to rise and to fall, for each equality."""
        worst = []
        for group in self.groups:
            places = np.arange(len(self.rows))[group]
            if len(places):
                worst += [places[self.rising[group].argmax()], places[self.falling[group].argmin()]]
        return np.array(worst, np.intp)

    def _neighbourhood(self, count: int) -> Indices:
        """Return the free rows and violators that are nearest to a random violator, in the kernel's feature space."""
        violations = np.maximum(self.rising, -self.falling)
        draws = self.whole.rng.random(len(self.rows))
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
        merged = self.whole.merged
        rows = self.rows[places]
        terms = merged.terms.take(rows)
        block = DualBlock(merged.form, merged.rows.leaders[rows], terms, self.loss.take(places), self.whole.run)
        block.start_at(self.alpha[places], self.scores[places])
        return block

    @cached_property
    def _block_of_all(self) -> DualBlock:
        """The block of all active rows. It is kept between rounds, with its cache and its factor."""
        return self._block_of(np.arange(len(self.rows)))

    def active_set_method(self, in_float32: bool) -> ActiveSet:
        """Return the active set method on these rows. It changes their α and their scores in place."""
        whole = self.whole
        if whole.form.sample.is_streamed:
            exact = self.embedding
        else:
            exact = self._of(whole.exact)
            vars(self).pop("embedding", None)  # leaves its memory to the kernel values
        return ActiveSet(
            form=whole.form,
            exact=exact,
            embedding=exact.in_float32() if in_float32 else exact,
            loss=self.loss,
            signs=self.y,
            targets=self.targets,
            sample_rows=whole.merged.rows.leaders[self.rows] // whole.form.sample.multiplicity,
            run=whole.run,
            most_bytes=whole.spare_bytes,
            alpha=self.alpha,
            scores=self.scores,
            intercepts=whole.intercepts,
        )

    def solve_by(self, solver: ActiveSet, goal: float) -> bool:
        """Return whether the active set method has brought these rows to the goal for their gap. 0 means round-off."""
        is_solved = solver.solve(self.violation, goal)
        self._mark_bounds(slice(None))
        return is_solved


def some_violators(violations: Vector, count: int, cap: float, rng: np.random.Generator) -> Indices:
    """Return the places of `count` violators. If there are fewer, those nearest to violating make up the number.

    The worst violators tend to be neighbours, which one step would mend together. So the violations are capped, and
    multiplied by random draws.
    """
    [violators] = (violations > 0).nonzero()
    if len(violators) < count:
        return smallest(-violations, count)
    return violators[smallest(-np.minimum(violations[violators], cap) * rng.random(len(violators)), count)]
