"""What `smo` does when more terms are free than one block can hold. Blocks can then zigzag for hundreds of rounds.

It is the primal-dual active set method (Hintermüller, Ito and Kunisch, "The primal-dual active set strategy as a
semismooth Newton method", 2002). Each step guesses which terms are free, and solves for those as if they had no bounds.
Terms that end beyond a bound are fixed there in the next step, and violators are freed. Thousands can change at once,
so a few dozen steps do. By itself the method would cycle on a kernel matrix, so here a proximal term keeps the steps
short. Its weight has a part that all terms share, which fades from step to step, and a part that follows each term's
own violation. The second keeps neighbours that are freed together from overshooting.

No step is sure to gain, so a point that is not optimal is kept only if it is better than the start.
"""

from dataclasses import dataclass

import numpy as np

from svm_cvx.backends.dual.kernel_system import KernelSystem, stores_all
from svm_cvx.backends.dual.pacing import SMO_NAME, estimated_gap, gap_scale
from svm_cvx.backends.dual.schedule import Schedule
from svm_cvx.base.arrays import Indices, Vector
from svm_cvx.base.run import Run
from svm_cvx.kernels.embedding import Embedding
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.losses import Loss

MOSTLY_FREE = 0.6  # with this fraction of the terms free, one linear system holds all terms and serves every step
_SLOW_SOLVE = 40  # if a solve takes more conjugate gradient steps, later systems hold only the free terms

_MOST_STEPS = 80  # the method gives up after this many steps
_LEAST_JOINING = 1000  # so many terms may be freed in a step, and one more for every two that are free
_FINEST = 1e-12  # a violation below this fraction of the residual scale is round-off
_BALANCED = 2e-16  # an equality's error below this fraction of Σα is round-off, and not worth a product with K
_OF_BOX = 1 / 3  # a term's own violation moves its α by at most this fraction of its upper bound
_OF_TYPICAL = 3  # a term's own violation moves its α by at most this many times a typical free α


@dataclass(eq=False)
class ActiveSet:
    """Some terms of a quadratic dual, while any others stay fixed. The last three arrays are changed in place."""

    form: StandardForm
    embedding: Embedding
    loss: Loss
    signs: Vector
    targets: Vector
    rows: Indices  # of the sample. In regression two terms share one
    run: Run
    most_bytes: float  # for the linear system
    alpha: Vector
    scores: Vector
    intercepts: Vector

    def __post_init__(self) -> None:
        self.columns = self.form.offsets.columns(self.signs)
        self.system: KernelSystem | None = None
        self.held = np.zeros(0, np.intp)  # the terms of the system, which include the free ones
        # Keeping a system saves little if most of its values are skipped, or must be computed in each product anyway.
        is_stored = stores_all(self.embedding, self.embedding.dtype, self.most_bytes)
        self.holds_all = is_stored and not self.embedding.skips_values
        self.rng = np.random.default_rng(0)
        self.order = self.rng.permutation(len(self.alpha))  # a `KernelSystem` needs its rows in a random order
        self.totals = self.alpha @ self.columns
        self.curvatures = 1 / self.loss.parameters[1]  # of φ
        self.typical_diagonal = float(np.median(self.embedding.diagonal))

    def solve(self, violation: float, goal: float) -> bool:
        """Go to round-off, or to an estimated gap of `goal`, from a point with this violation. Return whether it did.

        Either way α ends feasible, and no worse than it was.
        """
        start_alpha = self.alpha.copy()
        start_scores = self.scores.copy()
        if self._take_steps(violation, goal):
            return True
        self._move_to(self._made_feasible(start_alpha), np.arange(len(self.alpha)))
        mean_gradient = self.targets - self.signs * (start_scores + self.scores) / 2
        mean_gradient -= self.curvatures * (start_alpha + self.alpha) / 2
        if not (self.alpha - start_alpha) @ mean_gradient > 0:
            self.alpha[:] = start_alpha
            self.scores[:] = start_scores
        return False

    def _made_feasible(self, start: Vector) -> Vector:
        """Clip α. Then mend each equality by moving those terms towards the feasible start for which that helps."""
        alpha = np.clip(self.alpha, 0, self.loss.upper)
        for column, total in zip(self.columns.T, self.totals, strict=True):
            missing = total - alpha @ column
            way_back = np.where((start - alpha) * column * missing > 0, start - alpha, 0.0)
            if available := way_back @ column:
                alpha += min(missing / available, 1) * way_back
        return np.clip(alpha, 0, self.loss.upper)

    def _take_steps(self, violation: float, goal: float) -> bool:
        is_free = (self.alpha > 0) & (self.alpha < self.loss.upper)
        float32_error = self.embedding.float32_error if self.embedding.dtype == np.float32 else 0.0
        schedule = Schedule(violation / self._residual_scale, float32_error)
        for _ in range(_MOST_STEPS):
            gradient = self._gradient()
            gap = self._estimated_gap(gradient)
            self.run.show(SMO_NAME, gap)
            finest = _FINEST * self._residual_scale
            leaves = is_free & ((self.alpha < 0) | (self.alpha > self.loss.upper))
            violates = ~is_free & (np.where(self.alpha > 0, -gradient, gradient) > finest)
            residual = np.abs(gradient[is_free]).max(initial=0)
            is_optimal = not violates.any() and residual <= finest
            if not leaves.any() and (is_optimal or gap <= goal) and self._meets_equalities():
                return True
            is_free &= ~leaves
            joins, is_growing = self._joining(violates, is_free)
            if schedule.is_cycling:  # a cycle of a few terms is broken by freeing only some
                joins &= self.rng.random(len(joins)) < 0.5
            is_free |= joins
            if self.run.expired or schedule.has_stalled or not is_free.any() or not np.isfinite(gradient).all():
                break
            changes = np.count_nonzero(leaves | joins) / np.count_nonzero(is_free)
            # With both terms of a row free the system is singular, and more accuracy only slows the method.
            is_singular = np.bincount(self.rows, is_free).max() > 1
            schedule.advance(changes, residual, is_growing, may_tighten=not is_singular)
            self._step(is_free, gradient, schedule)
        return False

    def _meets_equalities(self) -> bool:
        """Whether α still meets them. A nearly singular system can lose them, and no block would restore them."""
        return bool((np.abs(self.totals - self.alpha @ self.columns) <= _FINEST * self.alpha.sum()).all())

    def _joining(self, violates: Vector, is_free: Vector) -> tuple[Vector, bool]:
        """Return the violators that are freed, and whether there were too many for all to be."""
        has_free_twin = np.bincount(self.rows, is_free)[self.rows] > 0
        # With both terms of a row free the system is singular. But a ν-SVR whose tube has closed needs that.
        joins = violates if (has_free_twin >= violates).all() else violates & ~has_free_twin
        count = np.count_nonzero(joins)
        most = _LEAST_JOINING + np.count_nonzero(is_free) // 2
        if count <= most:
            return joins, False
        return joins & (self.rng.random(len(joins)) < most / count), True  # the worst violators tend to be neighbours

    @property
    def _residual_scale(self) -> float:
        return self.form.residual_scale(*self.form.offsets.b_and_epsilon(self.intercepts))

    def _gradient(self) -> Vector:
        """Return the gradient of the Lagrangian in α."""
        return self.targets - self.columns @ self.intercepts - self.signs * self.scores - self.curvatures * self.alpha

    def _estimated_gap(self, gradient: Vector) -> float:
        alpha = np.clip(self.alpha, 0, self.loss.upper)
        gain = gap_scale(self.form, alpha, self.targets, *self.form.offsets.b_and_epsilon(self.intercepts))
        return estimated_gap(self.loss, alpha, gradient + self.curvatures * self.alpha, gain)

    def _step(self, is_free: Vector, gradient: Vector, schedule: Schedule) -> None:
        """Take the Newton step on the free terms, and put the others on their bounds. It is solved for in u = yα."""
        alpha = np.clip(self.alpha, 0, self.loss.upper)
        typical_alpha = np.abs(self.alpha[is_free]).mean()
        longest_moves = np.minimum(_OF_BOX * self.loss.upper, _OF_TYPICAL * typical_alpha)
        ridges = self.curvatures + schedule.weight * self.typical_diagonal + np.abs(gradient) / longest_moves
        system = self._system_for(is_free, ridges)
        held = self.held
        signs = self.signs[held]
        is_free = is_free[held]
        of_clipping = self._change_of_scores(held, alpha)
        right_side = is_free * (signs * gradient[held] - of_clipping)
        largest_residual = schedule.largest_residual * typical_alpha * self.typical_diagonal
        aim = min(schedule.reduction * np.abs(right_side).max(), largest_residual)
        accuracy = max(aim, _FINEST / 2 * self._residual_scale)
        missing = self.totals - alpha @ self.columns
        missing[np.abs(missing) <= _BALANCED * alpha.sum()] = 0
        columns = self.columns[held] * signs[:, None]
        u, of_step, shifts = system.solve(is_free, right_side, columns, missing, accuracy, self.run)
        self.run.count(SMO_NAME, system.steps)
        alpha[held] += signs * u
        self.intercepts += shifts
        self.scores[held] += of_clipping + of_step
        self._move_to(alpha, np.delete(np.arange(len(alpha)), held))

    def _system_for(self, is_free: Vector, ridges: Vector) -> KernelSystem:
        """Return a system that holds at least the free terms. It is the last step's, if that still serves."""
        if self.system is None:
            self.holds_all &= is_free.mean() >= MOSTLY_FREE
        else:
            self.holds_all &= self.system.steps <= _SLOW_SOLVE
        held = self.order if self.holds_all else self.order[is_free[self.order]]
        if self.system is None or not np.array_equal(held, self.held):
            self.held = held
            self.system = None  # frees its memory for the next one
            self.system = KernelSystem(self.embedding.take(held).in_memory(), ridges[held], self.most_bytes)
        self.system.ridges = ridges[held]  # an old preconditioner serves for other ridges too
        return self.system

    def _move_to(self, alpha: Vector, stale: Indices) -> None:
        """Set α, and update those of the scores that are `stale`."""
        self.scores[stale] += self._change_of_scores(stale, alpha)
        self.alpha[:] = alpha

    def _change_of_scores(self, terms: Indices, alpha: Vector) -> Vector:
        [moved] = (alpha != self.alpha).nonzero()
        if len(moved) == 0 or len(terms) == 0:
            return np.zeros(len(terms))
        rows = self.embedding.take(terms)
        return rows.sums(self.embedding.take(moved), ((alpha - self.alpha) * self.signs)[moved])
