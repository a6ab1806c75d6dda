"""What `smo` does when more terms are free than one block can hold. Blocks can then zigzag for hundreds of rounds.

It is the primal-dual active set method (Hintermüller, Ito and Kunisch, "The primal-dual active set strategy as a
semismooth Newton method", 2002). Each step guesses which terms are free, and solves for those as if they had no bounds.
Terms that end beyond a bound are fixed there in the next step, and violators are freed. Thousands can change at once,
so a few dozen steps do. By itself the method would cycle on a kernel matrix, so here a proximal term keeps the steps
short. Its weight has a part that all terms share, which fades from step to step, and a part that follows each term's
own violation. The second keeps neighbours that are freed together from overshooting. Between terms whose rows are
nearly equal, the proximal term would hold α back, so `near_copies` moves it after each step.

No step is sure to gain, so a point that is not optimal is kept only if it is better than the start.

The dual is stated in `smo`. A *term* has one α, and the *scores* are K·(yα). A solution on float32 values is *refined*
by giving it exact scores, and calling `keep_scores_exact` and then `solve` again.
"""

from dataclasses import dataclass

import numpy as np

from svm_cvx.backends.dual.kernel_system import KernelSystem, stores_all
from svm_cvx.backends.dual.near_copies import NearCopies
from svm_cvx.backends.dual.pacing import SMO_NAME, estimated_gap, gap_scale
from svm_cvx.backends.dual.schedule import Schedule
from svm_cvx.base.arrays import Indices, Vector, smallest
from svm_cvx.base.run import Run
from svm_cvx.kernels.embedding import Embedding
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.losses import Loss

MOSTLY_FREE = 0.6  # with this fraction of the terms free, one linear system holds all terms and serves every step
_SLOW_SOLVE = 40  # if a solve takes more conjugate gradient steps, later systems do not hold all terms
_EXTRA_HELD = 0.01  # a system that does not hold all terms holds the free ones, and this fraction more
_LEAST_FREE = 0.96  # it is replaced once a smaller fraction of its terms is free

_MOST_STEPS = 80  # the method gives up after this many steps
_LEAST_JOINING = 1000  # so many terms may be freed in a step, and one more for every two that are free
_FOR_EQUALITIES = 128  # so many free terms of each sign make up for what clipping takes from the equalities
_BALANCED = 2e-16  # an equality's error below this fraction of Σα is round-off, and not worth mending

# Fractions of the residual scale.
_FINEST = 1e-12  # a violation below this is round-off
_FINEST_IN_FLOAT32 = 2e-11  # the same for a system in float32, whose refined scores are no more accurate
_REFINED_ERROR = 2e-10  # the most that one float32 value may add to the error of a refined score

_OF_BOX = 1 / 3  # a term's own violation moves its α by at most this fraction of its upper bound
_OF_TYPICAL = 3  # a term's own violation moves its α by at most this many times a typical free α


@dataclass(eq=False)
class ActiveSet:
    """Some terms of a quadratic dual, while any others stay fixed. The last three arrays are changed in place."""

    form: StandardForm
    exact: Embedding
    embedding: Embedding  # the same, or the same in float32
    loss: Loss
    signs: Vector
    targets: Vector
    sample_rows: Indices  # of each term. In regression two terms, called twins, share one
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
        self.is_float32 = self.embedding.dtype == np.float32
        # The error that float32 values add to a score when one α changes by 1. It counts as 0 until refinement.
        self.error_per_change = 0.0
        self.rng = np.random.default_rng(0)
        self.order = self.rng.permutation(len(self.alpha))  # a `KernelSystem` needs its rows in a random order
        self.totals = self.alpha @ self.columns
        self.curvatures = 1 / self.loss.parameters[1]  # φ″, for the loss's conjugate φ
        self.near_copies = NearCopies(self.exact, self.signs, self.curvatures, self.loss.upper)
        self.typical_diagonal = float(np.median(self.embedding.diagonal))

    def solve(self, violation: float, goal: float) -> bool:
        """Go to round-off, or to an estimated gap of `goal`, from a point with this violation. Return whether it did.

        Either way α ends feasible, and no worse than it was.
        """
        start_alpha = self.alpha.copy()
        start_scores = self.scores.copy()
        start_intercepts = self.intercepts.copy()
        if self._take_steps(violation, goal):
            return True
        feasible = self._made_feasible(start_alpha)
        self._add_to_scores(np.arange(len(feasible)), (feasible - self.alpha) * self.signs)
        self.alpha[:] = feasible
        # The dual is quadratic, so its gain is the move times the gradient at the midpoint. NaN counts as no gain.
        mean_gradient = self.targets - self.signs * (start_scores + self.scores) / 2
        mean_gradient -= self.curvatures * (start_alpha + self.alpha) / 2
        if not (self.alpha - start_alpha) @ mean_gradient > 0:
            self.alpha[:] = start_alpha
            self.scores[:] = start_scores
            self.intercepts[:] = start_intercepts
        return False

    def keep_scores_exact(self) -> None:
        """From now on, let float32 values serve only for those changes of α that are too small to spoil a score."""
        self.error_per_change = self.exact.float32_error * float(self.exact.diagonal.max())

    def _made_feasible(self, start: Vector) -> Vector:
        """Clip α. Then mend each equality: terms whose return to the feasible start reduces its error go part way."""
        alpha = np.clip(self.alpha, 0, self.loss.upper)
        for column, total in zip(self.columns.T, self.totals, strict=True):
            missing = total - alpha @ column
            way_back = np.where((start - alpha) * column * missing > 0, start - alpha, 0.0)
            if available := way_back @ column:
                alpha += min(missing / available, 1) * way_back
        return np.clip(alpha, 0, self.loss.upper)

    def _take_steps(self, violation: float, goal: float) -> bool:
        is_free = (self.alpha > 0) & (self.alpha < self.loss.upper)
        float32_error = self.embedding.float32_error if self.is_float32 else 0.0
        schedule = Schedule(violation / self._residual_scale, float32_error)
        was_free = is_free.copy()
        for _ in range(_MOST_STEPS):
            gradient = self._gradient()
            gap = self._estimated_gap(gradient)
            self.run.show(SMO_NAME, gap)
            finest = self._finest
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
            changes = np.count_nonzero(is_free != was_free) / np.count_nonzero(is_free)
            # With both terms of a row free the system is singular, and more accuracy only slows the method.
            is_singular = np.bincount(self.sample_rows, is_free).max() > 1
            schedule.advance(changes, residual, is_growing, may_tighten=not is_singular)
            self._step(is_free, gradient, schedule)
            was_free = is_free.copy()
            self._solve_clusters(is_free, schedule)
        return False

    def _meets_equalities(self) -> bool:
        """Whether α still meets them. A nearly singular system can lose them, and no block would restore them."""
        return bool((np.abs(self.totals - self.alpha @ self.columns) <= _FINEST * self.alpha.sum()).all())

    def _joining(self, violates: Vector, is_free: Vector) -> tuple[Vector, bool]:
        """Return the violators that are freed, and whether there were too many for all to be."""
        violates = violates & ~self.near_copies.in_cluster_with(is_free)  # the solve of their cluster frees those
        has_free_twin = np.bincount(self.sample_rows, is_free)[self.sample_rows] > 0
        # Free twins make the system singular, but a ν-SVR whose tube has closed needs them. So they join last.
        others = violates & ~has_free_twin
        joins = others if others.any() else violates
        count = np.count_nonzero(joins)
        most = _LEAST_JOINING + np.count_nonzero(is_free) // 2
        if count <= most:
            return joins, False
        return joins & (self.rng.random(len(joins)) < most / count), True  # at random: the worst tend to be neighbours

    @property
    def _finest(self) -> float:
        """The violation that counts as round-off."""
        return (_FINEST_IN_FLOAT32 if self.is_float32 else _FINEST) * self._residual_scale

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
        """Take the Newton step on the free terms, and put the others on their bounds."""
        typical_alpha = np.abs(self.alpha[is_free]).mean()
        longest_moves = np.minimum(_OF_BOX * self.loss.upper, _OF_TYPICAL * typical_alpha)
        proximal_weights = schedule.weight * self.typical_diagonal + np.abs(gradient) / longest_moves
        system = self._system_for(is_free, gradient, self.curvatures + proximal_weights)
        held = self.held
        start = self.alpha.copy()
        clipped = np.clip(start, 0, self.loss.upper)
        self.alpha[:] = self._meeting_equalities(clipped, held[is_free[held]])
        self._add_to_scores(held, (self.alpha - start) * self.signs)  # the right side needs these scores now
        right_side = is_free * self.signs * (self._gradient() - proximal_weights * (self.alpha - clipped))
        largest_residual = schedule.largest_residual * typical_alpha * self.typical_diagonal
        aim = min(schedule.reduction * np.abs(right_side).max(), largest_residual)
        self._solve_system(system, is_free, right_side, max(aim, self._finest / 2))
        others = np.delete(np.arange(len(start)), held)
        self._add_to_scores(others, (self.alpha - start) * self.signs)  # once, for the whole step

    def _solve_system(self, system: KernelSystem, is_free: Vector, right_side: Vector, accuracy: float) -> None:
        """Solve for the change u of yα. Apply it to α, the intercepts, and the scores of the system's terms."""
        held = self.held
        columns = (self.columns * self.signs[:, None])[held]
        u = np.zeros(len(self.alpha))
        u[held], product, shifts = system.solve(is_free[held], right_side[held], columns, accuracy, self.run)
        self.run.count(SMO_NAME, system.steps)
        self.alpha += self.signs * u
        self.intercepts += shifts
        is_large = self._needs_exact_values(u)
        if is_large.any():
            product = _sums(self.exact, held, u * is_large) + system.times((u * ~is_large)[held])
        self.scores[held] += product

    def _meeting_equalities(self, alpha: Vector, free: Indices) -> Vector:
        """Return α with the equalities' errors spread over some free terms: few, so that their move is cheap."""
        alpha = alpha.copy()
        missing = self.totals - alpha @ self.columns
        if (np.abs(missing) > _BALANCED * alpha.sum()).any():
            some = np.concatenate([free[self.signs[free] == sign][:_FOR_EQUALITIES] for sign in (-1, 1)])
            alpha[some] += np.linalg.lstsq(self.columns[some].T, missing, rcond=None)[0]
        return alpha

    def _solve_clusters(self, is_free: Vector, schedule: Schedule) -> None:
        """Divide α anew within each cluster of near copies, and mark those of their terms that are then free."""
        self.near_copies.form_clusters(schedule.flat_curvature * self.typical_diagonal)
        if self.near_copies:
            alpha = self.near_copies.solved(self.alpha, self._gradient(), self._finest / 2)
            has_moved = alpha != self.alpha
            is_free[has_moved] = ((alpha != 0) & (alpha != self.loss.upper))[has_moved]
            # The values must be exact. In float32, near copies would trade α back and forth on rounding errors.
            self.scores += _sums(self.exact, np.arange(len(alpha)), (alpha - self.alpha) * self.signs)
            self.alpha[:] = alpha

    def _system_for(self, is_free: Vector, gradient: Vector, ridges: Vector) -> KernelSystem:
        """Return a system that holds at least the free terms. It is the last step's, if that still serves."""
        if self.system is None:
            self.holds_all &= is_free.mean() >= MOSTLY_FREE
        else:
            self.holds_all &= self.system.steps <= _SLOW_SOLVE
        free_count = np.count_nonzero(is_free)
        is_too_large = not self.holds_all and free_count < _LEAST_FREE * len(self.held)
        if self.system is None or is_too_large or np.count_nonzero(is_free[self.held]) < free_count:
            # Those terms at a bound that are nearest to violating are held too, since they may be freed next.
            distances = np.where(is_free, -np.inf, np.where(self.alpha > 0, gradient, -gradient))
            count = len(is_free) if self.holds_all else int((1 + _EXTRA_HELD) * free_count)
            self.held = self.order[np.sort(smallest(distances[self.order], count))]
            self.system = None  # frees its memory for the next one
            rows = self.embedding.take(self.held).by_term.in_memory()
            self.system = KernelSystem(rows, ridges[self.held], self.most_bytes)
            self.near_copies.search(self.held, rows, self.system.groups)
        self.system.ridges = ridges[self.held]  # an old preconditioner serves for other ridges too
        return self.system

    def _add_to_scores(self, terms: Indices, change: Vector) -> None:
        """Add to these terms' scores what this change of yα adds to them."""
        is_large = self._needs_exact_values(change)
        self.scores[terms] += _sums(self.exact, terms, change * is_large)
        self.scores[terms] += _sums(self.embedding, terms, change * ~is_large)

    def _needs_exact_values(self, change: Vector) -> Vector:
        """Return a mask of the changes that are too large for float32 values, whose error is in proportion to them."""
        return self.error_per_change * np.abs(change) > _REFINED_ERROR * self._residual_scale


def _sums(embedding: Embedding, terms: Indices, coefficients: Vector) -> Vector:
    """Return these terms' entries of K @ coefficients, from only the columns whose coefficient is not 0."""
    [used] = coefficients.nonzero()
    if len(used) == 0 or len(terms) == 0:
        return np.zeros(len(terms))
    return embedding.take(terms).sums(embedding.take(used), coefficients[used])
