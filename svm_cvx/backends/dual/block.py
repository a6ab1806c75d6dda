"""A block of terms of a dual, solved on cached kernel values while any other terms stay fixed.

The block may be a whole problem, or many problems at once. The method is in `core/rounds.pxi`. This file lays out its
arrays, computes the kernel rows that it asks for, and keeps the time. A *kernel row* is a row of the kernel matrix.
*Work* is an estimate of the nanoseconds spent on a problem, and *effort* is work divided by its squared size.
"""

import math
from functools import partial
from typing import Self

import numpy as np

from svm_cvx import core
from svm_cvx.backends.dual.pacing import SMO_NAME, feasible
from svm_cvx.backends.safety_margin import SAFETY_FACTOR
from svm_cvx.backends.subproblem import KernelSubproblem
from svm_cvx.base.arrays import Indices, Matrix, Vector, entries
from svm_cvx.base.roundoff import EPS
from svm_cvx.base.run import Run
from svm_cvx.base.segments import PerProblem
from svm_cvx.base.threads import over_subsets
from svm_cvx.data.terms import Terms
from svm_cvx.kernels.polynomial import LinearRows
from svm_cvx.kkt.measure import with_target_errors
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.losses import Loss
from svm_cvx.standard.merging import Merged

MOST_TERMS = 2**15  # the limit on one problem's terms, since the core packs a term's index into 15 bits
COSTLY_FEATURES = 100  # from so many features, a kernel value costs many times what reading it from memory does

_FINEST = 1e-13  # a violation below this fraction of the targets' size changes nothing that a report shows
_BYTES_PER_ENTRY = 16  # the cache, and a working set's matrix that may be as large
_MOST_ROWS = 8000  # with more rows, computing a value again is quicker than reading it from memory
_LEAST_SPARE_ENTRIES = 1e5  # for a working set's matrix and its factor, however small the cache is
_FEW_FEATURES = 40  # with fewer features, a kernel value is cheap to compute again
_MOST_CHEAP_ROWS = 2500  # replaces `_MOST_ROWS` if values are cheap and the cache serves only one problem
_MOST_EVICTIONS = 10  # after so many, the cache is too small to be of use
_FILL_UP_TO = 700  # up to so many rows, computing the whole matrix is quicker than computing rows on demand
_FILL_FROM = 5  # with this many problems for each row, most kernel rows will be needed, so all are computed
# With many features, if nearly all kernel rows so far are those of support vectors, most will be needed. Then the whole
# matrix is cheaper, by its symmetry. If the cache cannot hold that, the block is given up before more time is lost.
_PILOT_FRACTION = 0.05  # the rule is tested while the cached fraction of the rows is one to three times this
_SUPPORT_TO_FILL = 0.8  # the fraction of the cached rows that must be support vectors for the cache to be filled
_SUPPORT_TO_GIVE_UP = 0.9  # the same for the block to be given up
_MOST_CACHED_TO_GIVE_UP = 0.75  # a cache that holds a larger fraction of the rows may yet be enough
_USUAL_EFFORT = 5  # the typical effort of a solve, by which problems are shared among threads
_MOST_EFFORT = 2000  # by default a problem is given up after this effort
# What `newton` takes on a linear problem, roughly: a constant, and the cost of a term and of an entry of its Hessian.
_NEWTON_NANOSECONDS = 2e7
_NEWTON_NANOSECONDS_PER_TERM = 2e4
_NEWTON_NANOSECONDS_PER_ENTRY = 0.6
_STEP_COST = 100  # a step's fixed cost, expressed as a number of extra terms


def ends_exactly(loss: Loss) -> bool:
    """Whether a block reaches round-off quickly. Its Newton steps need a quadratic dual."""
    return core.loops is not None and loss.has_one_power and loss.is_piecewise_quadratic and not loss.is_zero


def most_cached_rows(cache_bytes: float, X: Matrix, is_shared: bool) -> int:
    """Return the most rows whose whole kernel matrix is cached. A shared cache serves several problems."""
    is_cheap = not is_shared and entries(X) < _FEW_FEATURES * X.shape[0]
    return min(_MOST_CHEAP_ROWS if is_cheap else _MOST_ROWS, math.isqrt(int(cache_bytes / _BYTES_PER_ENTRY)))


class DualBlock:
    """Its arrays have an entry for each term, or for each problem. α and the scores are 0 until they are set."""

    def __init__(self, form: StandardForm, places: Indices, terms: Terms, loss: Loss, run: Run) -> None:
        """`places` are those of the terms within the form. With equal rows merged, their weights are not the form's."""
        self.form = form
        self.run = run
        self.rows = form.sample.cached_rows(places)
        self.segments = self.rows.segments
        self._sizes = self.rows.bounds[1:] - self.rows.bounds[:-1]  # of the problems
        self.table = np.zeros((12, len(places)))  # a row for each vector of the core's struct `Problem`
        directions, self.upper, scales, self.alpha, self.signs = self.table[:5]
        self.targets, self.half_widths, self.scored, self.scores, self.errors = self.table[5:10]
        self.upper[:], scales[:], self.power = loss.parameters
        self.signs[:] = terms.signs
        self.targets[:] = terms.targets
        directions[:] = form.offsets.directions(terms.signs)
        self.half_widths[:] = np.inf if form.offsets.has_epsilon else form.tube_half_width(0.0, places)
        finest = 0.0 if form.offsets.has_cost else _FINEST * form.target_size
        self.errors[:] = with_target_errors(form, 0.0, finest + EPS * np.abs(self.targets), places)
        self.progress = np.zeros((self.segments.count, 8))  # a row is the core's struct `Progress`
        self._goals, self._most_work, self.violations, self._is_solved, self.steps, self._work = self.progress.T[:6]
        self.violations[:] = np.inf  # until they are measured
        self.is_out_of_cache = False
        self._has_outgrown_workspace = False
        self._evictions = 0
        cache = self.rows.cache
        spare_entries = max(run.cache_bytes / 8 - cache.capacity * len(cache), _LEAST_SPARE_ENTRIES)
        self._new_workspace = partial(core.loops.Workspace, spare_entries)
        self._workspace = self._new_workspace()
        absolute_errors, error_norms = self.table[10:]
        absolute_errors[:] = cache.absolute_errors[self.rows.rows]
        error_norms[:] = cache.embedding.error_norms[self.rows.rows]
        if len(cache) <= max(_FILL_UP_TO, len(places) / form.sample.multiplicity / _FILL_FROM):
            cache.fill()

    @classmethod
    def of_all(cls, merged: Merged, alpha: Vector | None, run: Run) -> Self:
        """Return the block of all terms, at a feasible point near this α of the form's terms."""
        block = cls(merged.form, merged.rows.leaders, merged.terms, merged.loss, run)
        if alpha is not None or merged.form.offsets.has_cost:
            start = block.alpha if alpha is None else merged.merge(alpha)
            block.alpha[:] = feasible(start, block.signs, block.upper, merged.form.offsets, block.segments)
        return block

    @classmethod
    def of_subproblem(cls, subproblem: KernelSubproblem, run: Run) -> Self:
        """The subproblem's start must be feasible."""
        merged, start = subproblem.merged, subproblem.start
        block = cls(merged.form, subproblem.terms, merged.terms, merged.loss, run)
        block.alpha[:] = np.minimum(merged.merge(start.alpha), block.upper)
        block.scores[:] = subproblem.fixed_scores()
        block.errors += subproblem.score_errors(subproblem.fixed_alpha)
        block.half_widths[:] = merged.form.tube_half_width(start.epsilon, subproblem.terms)
        return block

    def start_at(self, alpha: Vector, scores: Vector) -> None:
        """Set α, and the scores that it and the fixed terms give."""
        self.alpha[:] = self.scored[:] = alpha
        self.scores[:] = scores

    @property
    def intercepts(self) -> Vector:
        """For each equality, its multiplier; in a batch, a row with that of each problem."""
        by_problem = self.progress.T[6 : 6 + self.form.offsets.count]
        return by_problem if self.segments.count > 1 else by_problem[:, 0]

    @property
    def lacks_memory(self) -> bool:
        """Whether the last descent gave up because its kernel rows, its working set or its factor did not fit."""
        return self.is_out_of_cache or self._has_outgrown_workspace

    def solve(self) -> Vector:
        """Descend to round-off. A linear problem gets about the time that `newton` would take, however it is scaled."""
        if not (self.form.sample.is_linear or isinstance(self.rows.cache.embedding, LinearRows)):
            return self.descend()
        rank = np.minimum(self._sizes, self.rows.cache.entries_per_row)
        for_each_term = _NEWTON_NANOSECONDS_PER_TERM + _NEWTON_NANOSECONDS_PER_ENTRY * np.square(rank)
        nanoseconds = _NEWTON_NANOSECONDS + for_each_term * self._sizes
        return self.descend(effort=nanoseconds / np.square(self._sizes + _STEP_COST))

    def descend(self, goal: float = 0.0, effort: PerProblem = _MOST_EFFORT) -> Vector:
        """Lower each problem's largest violation to `goal`, or to round-off. Return for each whether that is done.

        A problem of m terms gives up after about effort·m² nanoseconds' worth of work, or if the cache is full.
        """
        cache = self.rows.cache
        bounds = self.rows.bounds
        squares = np.square(self._sizes + _STEP_COST)
        is_wanted = np.zeros(len(cache), np.uint8)
        steps_before = self.steps.copy()
        most_steps = float(steps_before.max() + self.run.iterations_left)
        safety_fades = not self.form.offsets.has_cost  # otherwise the intercepts take up a uniform margin
        self._goals[:] = goal
        self._most_work[:] = effort * squares
        self._work[:] = self._is_solved[:] = self.violations[:] = 0

        def work_on(problems: Indices) -> None:
            workspace = self._workspace if self.segments.count == 1 else self._new_workspace()
            core.loops.advance(
                workspace, problems, bounds, self.rows.rows, self.table, self.progress, *cache.arrays, is_wanted,
                self.form.offsets.count, self.power, SAFETY_FACTOR, safety_fades, most_steps,
            )  # fmt: skip

        unsolved = np.arange(self.segments.count)
        while len(unsolved) and not self.run.expired:
            support_fraction = self._pilot_support_fraction()
            if support_fraction > _SUPPORT_TO_FILL:
                cache.fill()
            is_small_cache = cache.capacity < _MOST_CACHED_TO_GIVE_UP * len(cache)
            will_overflow = is_small_cache and support_fraction > _SUPPORT_TO_GIVE_UP
            if will_overflow or not self._require(is_wanted.view(bool)):
                self.is_out_of_cache = True
                break
            is_wanted[:] = False
            over_subsets(work_on, unsolved, _USUAL_EFFORT * (squares[unsolved] - _STEP_COST**2))
            may_go_on = (self._work < self._most_work) & (self.steps < most_steps) & np.isfinite(self.violations)
            [unsolved] = (may_go_on > self._is_solved).nonzero()  # may go on, and is not solved
            self.run.show(SMO_NAME)
        # The core lowers a problem's limit on work if its working set or its factor does not fit the memory.
        self._has_outgrown_workspace = bool((self._most_work < effort * squares).any())
        self.run.count(SMO_NAME, int((self.steps - steps_before).sum()))
        return self._is_solved > 0

    def _require(self, is_wanted: Vector) -> bool:
        """Compute the wanted kernel rows, if need be in place of those whose α is 0. Return whether they fit."""
        cache = self.rows.cache
        [wanted] = is_wanted.nonzero()
        if cache.require(wanted):
            return True
        if self._evictions == _MOST_EVICTIONS:
            return False
        self._evictions += 1
        is_kept = is_wanted.copy()
        is_kept[self.rows.rows[(self.alpha > 0) | (self.scored > 0)]] = True
        cache.keep_only(is_kept)
        return cache.require(wanted)

    def _pilot_support_fraction(self) -> float:
        """Return the fraction of the first cached rows that are support vectors, or 0 if it is not the time to ask."""
        cache = self.rows.cache
        is_pilot = _PILOT_FRACTION < cache.row_count / len(cache) < 3 * _PILOT_FRACTION
        if cache.entries_per_row < COSTLY_FEATURES or not is_pilot:
            return 0.0
        return len(np.unique(self.rows.rows[self.alpha > 0])) / cache.row_count
