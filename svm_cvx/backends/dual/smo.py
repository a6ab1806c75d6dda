"""The back end `smo`: the dual with any kernel, two α at a time.

    max  Σ rᵢαᵢ − Σ φᵢ(αᵢ) − ½ Σ αᵢαⱼyᵢyⱼK(xᵢ, xⱼ)   subject to  0 ≤ α ≤ upper,  and the offsets' equalities.

`decomposition` picks blocks of terms whose kernel values fit in memory, and `block` solves each by sequential minimal
optimisation and Newton steps. A small problem is one block. Unlike LIBSVM it merges equal rows, allows any φ, and
stops on the duality gap.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import sparse

from svm_cvx import core
from svm_cvx.backends.dual.block import COSTLY_FEATURES, MOST_TERMS, DualBlock, ends_exactly, most_cached_rows
from svm_cvx.backends.dual.decomposition import Decomposition
from svm_cvx.backends.dual.pacing import SMO_NAME, estimated_gap, gap_scale, stages
from svm_cvx.backends.newton.representation import is_narrow
from svm_cvx.backends.protocol import (
    EXACT,
    NO_CHUNKS,
    NO_CONSTRAINTS,
    NO_CORE,
    NO_POWERS,
    Backend,
    Candidate,
    Priority,
    Task,
)
from svm_cvx.base.arrays import Vector, entries
from svm_cvx.base.run import Run
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.merging import Merged
from svm_cvx.standard.points import Iterate

_HANDOVER_GAP = 1e-4  # at this gap the free rows are known, and the polish is quicker than more SMO steps
_FOR_KERNEL_ROWS = 0.7  # a single block's share of the cache for kernel rows; its working set and factor get the rest
_LEAST_CACHED = 0.2  # one block is tried only if the cache holds at least this fraction of the kernel rows

# The sizes of the linear problems for which `auto` prefers `smo` to `newton`.
_LEAST_TERMS = 200  # a problem with fewer terms is left to `newton`
_MOST_TERMS_WITHOUT_TARGETS = 800  # the limit for a problem with few features whose targets are all 0
_MOST_WIDE_TERMS = 6500  # the limit for a wide problem, whose kernel rows then all fit the default cache
_LEAST_WIDE_FEATURES = 100  # a problem with fewer features does not count as wide

# The limit on the rounds of the first stage (see `pacing`). A round improves one block.
_LEAST_ROUNDS = 40  # every problem is allowed this many rounds
_ROWS_PER_ROUND = 40  # one more round is allowed for every so many rows
_ROWS_PER_ROUND_IF_INFEASIBLE = 400  # a hard margin gets fewer rounds, so that infeasibility is tested sooner


class SMO(Backend):
    name = SMO_NAME
    uses_cache = True

    @property
    def is_available(self) -> bool:
        return core.loops is not None

    def obstacle(self, form: StandardForm, raw: bool) -> str | None:
        if not self.is_available:
            return NO_CORE
        if not form.penalty.is_half_squared_norm:
            return "take l1 or l2"
        if not form.loss.has_one_power:
            return NO_POWERS
        if form.constraints.shapes:
            return NO_CONSTRAINTS
        return NO_CHUNKS if form.sample.is_streamed and form.sample.is_linear else None

    def priority(self, form: StandardForm) -> Priority:
        if not form.sample.is_linear:
            return Priority.USUAL
        return Priority.SPECIALIST if _beats_newton(form) else Priority.NEVER

    def candidates(self, task: Task) -> Iterator[Candidate]:
        form = task.form
        run = task.run
        start = task.start
        is_whole = len(form.sample.single.equal_rows) <= most_cached_rows(run.cache_bytes, form.sample.X, False)
        if ends_exactly(form.loss) and form.loss.allows_slack and not run.raw and (is_whole or _may_fit(form, run)):
            candidate, lacks_memory = _as_one_block(form, start, run)
            if candidate.is_exact or not lacks_memory or run.expired:
                yield candidate
                return
            start = candidate.iterate
            del candidate  # frees its cache
        elif is_whole:
            form = replace(form, sample=form.sample.with_cache())
        yield from _in_blocks(form, start, run)


def _may_fit(form: StandardForm, run: Run) -> bool:
    """Return whether kernel values are costly, and the cache may well hold the kernel rows of all support vectors."""
    sample = form.sample.single
    rows = len(sample.equal_rows)
    if sample.is_streamed or len(form.sample) > MOST_TERMS or entries(sample.X) < COSTLY_FEATURES * len(sample):
        return False
    return _FOR_KERNEL_ROWS * run.cache_bytes >= _LEAST_CACHED * 8 * rows**2 and not sample.embedding.skips_values


def _as_one_block(form: StandardForm, start: Iterate | None, run: Run) -> tuple[Candidate, bool]:
    """Solve all terms as one block, to round-off. Return the candidate, and whether the cache was too small."""
    form = replace(form, sample=form.sample.with_cache(_FOR_KERNEL_ROWS * run.cache_bytes))
    merged = Merged.of(form)
    block = DualBlock.of_all(merged, None if start is None else start.alpha, run)
    [is_solved] = block.solve()
    alpha = block.alpha
    b, epsilon = form.offsets.b_and_epsilon(block.intercepts)
    margin_residuals = block.targets - epsilon - block.signs * (block.scores + b)
    gap = estimated_gap(merged.loss, alpha, margin_residuals, gap_scale(form, alpha, block.targets, b, epsilon))
    run.record_step(SMO_NAME, gap)
    iterate = _iterate(merged, alpha, block.scores, b, epsilon)
    if block.lacks_memory and (block.scored != alpha).any():  # not even the start's kernel rows fitted
        iterate = replace(iterate, margins=None)
    return Candidate(iterate, gap, is_solved, form=form), block.lacks_memory


def _in_blocks(form: StandardForm, start: Iterate | None, run: Run) -> Iterator[Candidate]:
    """Run the decomposition method, and yield a candidate after each stage."""
    merged = Merged.of(form)
    method = Decomposition(merged, start, run)
    count = len(merged.terms)
    has_many_blocks = count > max(2 * method.block_size, method.most_in_one_block)
    in_float32 = has_many_blocks and method.suits_float32 and not (run.raw or method.is_time_for_active_set)
    effort = _LEAST_ROUNDS + count // (_ROWS_PER_ROUND if form.loss.allows_slack else _ROWS_PER_ROUND_IF_INFEASIBLE)
    for stage, (goal, rounds) in enumerate(stages(run, _HANDOVER_GAP, effort)):
        gap = method.descend(goal, rounds, in_float32 and stage == 0)
        run.record_step(SMO_NAME, gap)
        iterate = _iterate(merged, method.alpha, method.scores, *method.b_and_epsilon)
        yield Candidate(iterate, gap, method.is_at_roundoff or (gap <= EXACT and method.has_exact_scores), form=form)


def _beats_newton(form: StandardForm) -> bool:
    """Return whether `smo` is quicker than `newton` on this linear problem."""
    sample = form.sample
    terms, features = sample.shape
    if terms < _LEAST_TERMS or not (ends_exactly(form.loss) and form.loss.allows_slack):
        return False
    if form.target_size == 0 and terms <= _MOST_TERMS_WITHOUT_TARGETS and is_narrow(sample):
        return True  # `newton` must first find the problem's scale
    # Up to two rows a feature are usually separable (Cover, 1965). Then SMO is quick, and one Gram matrix does for all
    # steps, where `newton` factors one in each.
    is_wide = features >= _LEAST_WIDE_FEATURES and terms <= min(2 * features, _MOST_WIDE_TERMS)
    return is_wide and not sparse.issparse(sample.X)


def _iterate(merged: Merged, merged_alpha: Vector, scores: Vector, offset: float, epsilon: float) -> Iterate:
    """Convert a point of the merged problem to one of the original problem, in which equal rows are separate."""
    form = merged.form
    alpha = merged.distribute(merged_alpha)
    margins = np.full(len(alpha), np.inf)
    margins[merged.rows.members] = (merged.terms.signs * (scores + offset))[merged.rows.groups]
    w = form.sample.rows.combine(alpha * form.signs) if form.sample.is_linear else None
    return Iterate(w, offset, alpha, np.zeros(0), epsilon, margins)
