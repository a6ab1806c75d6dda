"""SMO on cached kernel values, to round-off, for one problem or a whole batch at once.

A round takes each problem's free terms and some violators as a block, runs SMO on it, and updates all scores from the
cache. Once SMO has cost a problem as much as factoring its free terms would, Newton steps get a round. So the better
of the two methods sets the pace, and there is no slow tail for a polish to end.
"""

import math

import numpy as np

from svm_cvx.backends.dual.pacing import SMO_NAME, at_bounds
from svm_cvx.backends.safety_margin import SAFETY_FACTOR
from svm_cvx.base.arrays import Indices, Matrix, Vector, entries
from svm_cvx.base.roundoff import EPS
from svm_cvx.base.run import Run
from svm_cvx.base.segments import ManySegments
from svm_cvx.base.threads import over_subsets
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.merging import Merged
from svm_cvx.standard.offsets import scale_down_heavier

_FINEST = 1e-13  # of the residual scale: a smaller violation changes nothing that a report shows
_BYTES_PER_ENTRY = 16  # the cache, and a block that may be as large
_MOST_ROWS = 8000  # beyond, computing a value again is quicker than reading it from memory
_CHEAP, _MOST_CHEAP_ROWS = 40, 2500  # the same with so few features, for one problem alone
_FILL_UP_TO = 320  # rows, whose whole matrix is quicker than the kernel rows that are needed
_FILL_FROM = 2.5  # problems for each row: between them they will need most kernel rows
# With many features, if nearly all kernel rows so far are those of support vectors, most will be needed. Then the whole
# matrix is cheaper, by its symmetry.
_WIDE = 100
_PILOT_FRACTION = 0.05
_NEARLY_ALL = 0.8
_MOST_WORK = 2000  # times the square of its terms, that a problem may take; a few is usual
_COST = 5  # likewise, a guess at its nanoseconds
_BALANCED = 1e-14  # of Σα


def suits_cache(form: StandardForm) -> bool:
    """Whether the dual is quadratic and bounded, with at most the one equality Σαᵢyᵢ = 0."""
    loss = form.loss
    if form.sample.is_linear or form.offsets.has_cost or form.offsets.has_epsilon:
        return False
    return loss.allows_slack and loss.is_piecewise_quadratic and not (loss.is_mixed or loss.is_zero)


def most_cached_rows(cache_bytes: float, X: Matrix, is_shared: bool) -> int:
    """`is_shared` tells whether the cache serves several problems."""
    is_cheap = not is_shared and entries(X) < _CHEAP * X.shape[0]
    return min(_MOST_CHEAP_ROWS if is_cheap else _MOST_ROWS, math.isqrt(int(cache_bytes / _BYTES_PER_ENTRY)))


class CachedDescent:
    """Arrays have an entry for each merged term, or for each problem."""

    def __init__(self, merged: Merged, alpha: Vector | None, run: Run) -> None:
        form, terms, leaders, self.run = merged.form, merged.terms, merged.rows.leaders, run
        assert form.sample.cached is not None
        self.rows, count = form.sample.cached.take(leaders // form.sample.multiplicity), form.sample.segments.count
        self.parts = parts = ManySegments(self.rows.problems.searchsorted(np.arange(count + 1)))
        self.has_b, self.residual_scale, self.table = (
            form.offsets.has_b,
            form.residual_scale(),
            np.zeros((9, len(leaders))),
        )
        self.y, self.targets, half_widths, upper, scales, self.alpha, _, self.scores, errors = self.table
        self.y[:], self.targets[:] = terms.signs, terms.targets
        half_widths[:] = form.tube_half_width(0.0, leaders)  # of the tube, which limit the safety margins
        upper[:], scales[:], _ = merged.loss.parameters
        errors[:] = _FINEST * self.residual_scale + EPS * np.abs(self.targets)  # to which those of the scores are added
        self.b, self.steps = np.zeros(count), np.zeros(count)
        if alpha is not None:
            self.alpha[:] = start = at_bounds(merged.merge(alpha), upper)
            total, imbalance = parts.sum(start), parts.dot(start, self.y) * self.has_b
            scale_down_heavier(self.alpha, self.y, total, imbalance, _BALANCED, parts)
        cache = self.rows.cache
        if len(cache) <= max(_FILL_UP_TO, len(form.sample.single) / _FILL_FROM):
            cache.fill()

    def descend(self, goal: float = 0.0) -> Vector:
        """Lower each problem's largest relative violation to `goal`, or to round-off. Tells where that is done."""
        from svm_cvx.backends.dual.rounds import Cache, Progress, advance  # loads Numba

        cache, count, bounds = self.rows.cache, self.parts.count, self.parts.bounds
        arrays = Cache(cache.values, cache.slots, cache.relative_errors, np.zeros(len(cache), bool))
        most_steps = float(self.run.iterations_left)
        progress = Progress(self.b, np.zeros(count), np.zeros(count), np.zeros(count, bool), most_steps)
        open_ = np.arange(count)
        squares = (bounds[1:] - bounds[:-1] + 100) ** 2
        violation = goal * self.residual_scale

        def work_on(problems: Indices) -> None:
            advance(
                problems, bounds, self.rows.rows, self.table, arrays, self.has_b, violation, SAFETY_FACTOR, progress
            )

        while len(open_) and not self.run.expired:
            if self._needs_most_rows():
                cache.fill()
            cache.require(arrays.is_wanted.nonzero()[0])
            over_subsets(work_on, open_, _COST * (squares[open_] - 100**2))
            may_go_on = (progress.work < _MOST_WORK * squares) & (progress.steps < most_steps)
            [open_] = (~progress.is_solved & may_go_on).nonzero()
            self.run.show(SMO_NAME)
        self.steps += progress.steps
        self.run.count(SMO_NAME, int(progress.steps.sum()))
        return progress.is_solved

    def _needs_most_rows(self) -> bool:
        cache = self.rows.cache
        if cache.entries_per_row < _WIDE or not _PILOT_FRACTION < cache.row_count / len(cache) < 3 * _PILOT_FRACTION:
            return False
        return len(np.unique(self.rows.rows[self.alpha > 0])) > _NEARLY_ALL * cache.row_count
