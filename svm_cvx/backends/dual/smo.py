"""The back end `smo`: the dual with any kernel, two α at a time.

    max  Σ rᵢαᵢ − Σ φᵢ(αᵢ) − ½ Σ αᵢαⱼyᵢyⱼK(xᵢ, xⱼ)   subject to  0 ≤ α ≤ upper,  and the offsets' equalities.

It is sequential minimal optimisation with the pairs of Fan, Chen and Lin ("Working set selection using second order
information for training support vector machines", 2005). Unlike LIBSVM, it caches no columns: it runs on blocks of
rows, and updates the others by matrix products. It merges equal rows, allows any φ, and stops on the duality gap.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from svm_cvx.backends.dual.cached import CachedDescent, most_cached_rows, suits_cache
from svm_cvx.backends.dual.decomposition import Decomposition
from svm_cvx.backends.dual.pacing import SMO_NAME, estimated_gap, gain_of, stages
from svm_cvx.backends.protocol import (
    EXACT,
    NO_CHUNKS,
    NO_CONSTRAINTS,
    NO_POWERS,
    Backend,
    Candidate,
    Priority,
    Task,
)
from svm_cvx.base.arrays import Vector
from svm_cvx.base.run import Run
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.merging import Merged
from svm_cvx.standard.points import Iterate

_HANDOVER_GAP = 1e-4  # by then the free rows are known, and the polish is quicker than SMO's tail
_FINER = 30  # a violation is no gap, so a raw run may need a second goal
_LEAST_ROUNDS = 40  # before the first handover; and one more for every
_ROWS_A_ROUND = 40
_ROWS_A_ROUND_IF_INFEASIBLE = 400  # a problem that may have no solution is handed over sooner, to be refuted


class SMO(Backend):
    name = SMO_NAME
    uses_cache = True

    def obstacle(self, form: StandardForm, raw: bool) -> str | None:
        if not form.penalty.is_half_squared_norm:
            return "take l1 or l2"
        if not form.loss.has_one_power:
            return NO_POWERS
        return NO_CONSTRAINTS if form.constraints.shapes else NO_CHUNKS if form.sample.is_streamed else None

    def priority(self, form: StandardForm) -> Priority:
        return Priority.NEVER if form.sample.is_linear else Priority.USUAL

    def prepared(self, form: StandardForm, run: Run) -> StandardForm:
        sample = form.sample
        if suits_cache(form) and len(sample.single.equal_rows) <= most_cached_rows(run.cache_bytes, sample.X, False):
            return replace(form, sample=sample.with_cache())
        return form

    def candidates(self, task: Task) -> Iterator[Candidate]:
        merged = Merged.of(task.form)
        return self._in_blocks(task, merged) if task.form.sample.cached is None else self._on_cache(task, merged)

    def _on_cache(self, task: Task, merged: Merged) -> Iterator[Candidate]:
        form, run = task.form, task.run
        method = CachedDescent(merged, None if task.start is None else task.start.alpha, run)
        asked = run.accuracy or run.tol
        for goal in (asked, asked / _FINER, 0.0) if run.raw else (0.0, 0.0):
            [is_solved], b = method.descend(goal), float(method.b[0])
            margin_residuals = method.targets - method.y * (method.scores + b)
            gap = estimated_gap(
                merged.loss, method.alpha, margin_residuals, gain_of(form, method.alpha, method.targets, b, 0)
            )
            run.finished(self.name, gap)
            yield Candidate(_iterate(merged, method.alpha, method.scores, b, 0.0), gap, is_solved)
            if is_solved and goal == 0:
                break

    def _in_blocks(self, task: Task, merged: Merged) -> Iterator[Candidate]:
        form, run = task.form, task.run
        method, count = Decomposition(merged, task.start, run), len(merged.terms)
        in_float32 = method.suits_float32 and not run.raw and count > max(2 * method.block, method.held)
        # A large matrix that is held whole is costly to compute again, so SMO goes on to the end.
        first_goal = EXACT if 2 * method.block < count <= method.held else _HANDOVER_GAP
        effort = _LEAST_ROUNDS + count // (_ROWS_A_ROUND if form.loss.allows_slack else _ROWS_A_ROUND_IF_INFEASIBLE)
        for stage, (goal, rounds) in enumerate(stages(run, first_goal, effort)):
            gap = method.descend(goal, rounds, in_float32 and stage == 0)
            run.finished(self.name, gap)
            iterate = _iterate(merged, method.alpha, method.scores, *method.b_and_epsilon)
            yield Candidate(iterate, gap, gap <= EXACT)


def _iterate(merged: Merged, merged_alpha: Vector, scores: Vector, offset: float, epsilon: float) -> Iterate:
    form, alpha = merged.form, merged.distribute(merged_alpha)
    margins = np.full(len(alpha), np.inf)
    margins[merged.rows.members] = (merged.terms.signs * (scores + offset))[merged.rows.groups]
    w = form.sample.rows.combine(alpha * form.signs) if form.sample.is_linear else None
    return Iterate(w, offset, alpha, np.zeros(0), epsilon, margins)
