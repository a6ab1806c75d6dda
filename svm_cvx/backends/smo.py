"""Sequential minimal optimisation for kernels, a block of rows at a time.

Each round takes the worst violators, runs SMO on their small Gram matrix, and updates the other rows' scores
by matrix products. Rows that have settled at a bound are set aside, and catch up later.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from svm_cvx.backends.coordinate_steps import smo_steps
from svm_cvx.backends.pacing import estimated_gap, feasible, stages
from svm_cvx.base.arrays import Indices, Vector, smallest, tiles
from svm_cvx.base.run import Run
from svm_cvx.data.duplicates import distinct
from svm_cvx.data.loss import Loss
from svm_cvx.data.points import Iterate
from svm_cvx.data.svm import SVM

_BLOCK = 512
_HANDOVER_GAP = 1e-4


def smo(svm: SVM, start: Iterate | None, cache_bytes: float, run: Run) -> Iterator[Iterate]:
    """Ever better points, with their margins."""
    sample = svm.sample
    rows = np.flatnonzero(sample.weights > 0)
    leaders, groups = np.arange(len(rows)), np.arange(len(rows))
    if sample.kernel != "precomputed":
        leaders, groups = distinct(sample.X if len(rows) == len(sample) else sample.X[rows], sample.signs[rows])
    weights = np.bincount(groups, sample.weights[rows])
    method = _Decomposition(svm, rows[leaders], weights, min(_BLOCK, max(2, math.isqrt(int(cache_bytes / 32)))), run)
    if start is not None:
        method.begin_at(np.bincount(groups, start.alpha[rows]))
    unit = 1.0 if svm.is_hard else svm.C
    for stage, (goal, rounds) in enumerate(stages(_HANDOVER_GAP, 40 + len(leaders) // 20, run)):
        # Single precision can find the free rows, as long as its error in the scores is small.
        gap = method.descend(goal, rounds, rough=stage == 0 and not run.raw and svm.C * weights.mean() <= 100)
        run.finished("smo", gap)
        alpha, margins = np.zeros(len(sample)), np.full(len(sample), np.inf)
        alpha[rows] = (method.alpha / (unit * weights))[groups] * (unit * sample.weights[rows])
        margins[rows] = (method.y * (method.scores + method.offset))[groups]
        w = sample.rows.combine(alpha * sample.signs) if sample.is_linear else None
        yield Iterate(w, method.offset, alpha, np.zeros(0), margins)


@dataclass(frozen=True, eq=False)
class _Aside:
    """Rows that were set aside together, and the α that their scores belong to."""

    rows: Indices
    alpha: Vector


class _Decomposition:
    def __init__(self, svm: SVM, rows: Indices, weights: Vector, block: int, run: Run) -> None:
        self.exact = self.embedding = svm.sample.embedding.take(rows)
        self.y = svm.sample.signs[rows].astype(np.float64)
        self.loss, self.balanced = Loss(svm.C * weights, svm.p), svm.sample.fit_intercept
        self.block, self.run = block, run
        self.alpha, self.scores, self.offset = np.zeros(len(rows)), np.zeros(len(rows)), 0.0
        self.rng = np.random.default_rng(0)

    def begin_at(self, alpha: Vector) -> None:
        self.alpha = feasible(alpha, self.y, self.loss.upper, self.balanced)

    def descend(self, goal: float, rounds: int, rough: bool) -> float:
        """Go on until the estimated gap of all rows is below `goal`, and return that gap."""
        everyone = np.arange(len(self.y))
        self.embedding = self.exact.rough() if rough and len(everyone) > 2 * self.block else self.exact
        self.scores[:] = 0
        aside = [_Aside(everyone, np.zeros(len(everyone)))]
        self.rounds_left = rounds
        while True:
            for group in aside:
                self._catch_up(group)
            gap = _Active(self, everyone).assess()
            if gap <= goal or self.rounds_left <= 0 or self.run.expired:
                return gap
            aside = self._descend_shrinking(everyone, goal)

    def _catch_up(self, group: _Aside) -> None:
        changed = np.flatnonzero(self.alpha != group.alpha)
        centres, change = self.embedding.take(changed), ((self.alpha - group.alpha) * self.y)[changed]
        for span in tiles(len(group.rows) if len(changed) else 0, 8192):
            if not self.run.expired:
                self.scores[group.rows[span]] += self.embedding.take(group.rows[span]).sums(centres, change)

    def _descend_shrinking(self, rows: Indices, goal: float) -> list[_Aside]:
        active, aside, block = _Active(self, rows), [], np.zeros(0, np.intp)
        while self.rounds_left > 0 and not self.run.expired:
            gap = active.assess()
            self.run.show("smo", gap)
            if gap <= (goal / 2 if aside else goal):
                break
            settled = active.settled()
            if len(active.rows) > 2 * self.block and settled.mean() > 0.15:
                active.write_back()
                aside.append(_Aside(active.rows[settled], self.alpha.copy()))
                block = (np.cumsum(~settled) - 1)[block[~settled[block]]]
                active = _Active(self, active.rows[~settled])
                continue
            block = active.next_block(block)
            self.rounds_left -= 1
            if not active.improve(block, goal):
                self.rounds_left = 0
        active.write_back()
        return aside


class _Active:
    """The rows still in play, packed together."""

    def __init__(self, method: _Decomposition, rows: Indices) -> None:
        self.method, self.rows = method, rows
        self.embedding = method.embedding if len(rows) == len(method.y) else method.embedding.take(rows)
        self.y, self.alpha, self.scores = method.y[rows], method.alpha[rows], method.scores[rows]
        self.loss = method.loss.take(rows)
        self.upper = self.loss.upper
        self.total_aside = method.alpha.sum() - self.alpha.sum()
        # 0, or inf for a row whose αy cannot move that way.
        self.no_rise, self.no_fall = np.empty(len(rows)), np.empty(len(rows))
        self._bar(np.arange(len(rows)))

    def _bar(self, rows: Indices) -> None:
        full, empty, positive = self.alpha[rows] >= self.upper[rows], self.alpha[rows] <= 0, self.y[rows] > 0
        self.no_rise[rows] = np.where(np.where(positive, full, empty), np.inf, 0.0)
        self.no_fall[rows] = np.where(np.where(positive, empty, full), np.inf, 0.0)

    def write_back(self) -> None:
        self.method.alpha[self.rows], self.method.scores[self.rows] = self.alpha, self.scores

    def assess(self) -> float:
        """Find the offset that each row wants and a common one, and return the estimated gap."""
        self.wanted = self.y - self.scores
        if self.loss.p > 1:
            self.wanted -= self.y * self.loss.slack(self.alpha)
        self.rising, self.falling = self.wanted - self.no_rise, self.wanted + self.no_fall
        self.high, self.low = self.rising.max(), self.falling.min()
        if self.method.balanced:
            free = self.rising == self.falling
            ends = [end for end in (self.low, self.high) if np.isfinite(end)] or [self.method.offset]
            self.method.offset = float(np.average(self.wanted[free], weights=self.alpha[free]) if free.any() else np.mean(ends))
        else:
            self.high = max(self.high, -self.low, 0.0)
            self.low = -self.high
        deficit = 1 - self.y * (self.scores + self.method.offset)
        return estimated_gap(self.loss, self.alpha, deficit, self.total_aside + self.alpha.sum())

    def settled(self) -> Vector:
        """Rows at a bound that no other row could form a violating pair with."""
        if not self.high > self.low:
            return np.zeros(len(self.rows), bool)
        return (self.rising < self.low) & (self.falling > self.high)

    def next_block(self, previous: Indices) -> Indices:
        """The worst violators on each side, and the free rows of the last block, which damp zigzagging."""
        size = self.method.block
        if len(self.rows) <= size:
            return np.arange(len(self.rows))
        kept = previous[self.rising[previous] == self.falling[previous]]
        kept = self.method.rng.permutation(kept)[: size // 2]
        count = max(1, (size - len(kept)) // 2)
        return np.unique(np.r_[kept, smallest(-self.rising, count), smallest(self.falling, count)])

    def improve(self, block: Indices, goal: float) -> bool:
        """Optimise the block, and update every active score. Returns whether anything moved."""
        rows, alpha, method = self.embedding.take(block), self.alpha[block], self.method
        accuracy = goal / 100 if len(block) == len(self.rows) else 0.1 * (self.high - self.low)
        smo_steps(
            rows.gram(rows), self.y[block], alpha, self.wanted[block], self.loss.costs[block],
            self.loss.p, method.balanced, accuracy, 500 + 10 * len(block),
        )  # fmt: skip
        change = (alpha - self.alpha[block]) * self.y[block]
        moved = np.flatnonzero(change)
        self.alpha[block] = alpha
        self._bar(block)
        self.scores += self.embedding.sums(rows.take(moved), change[moved])
        return len(moved) > 0
