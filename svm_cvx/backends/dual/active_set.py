"""What `smo` does when more terms are free than one block can hold. Blocks can then zigzag for hundreds of rounds.

It is the primal-dual active set method (Hintermüller, Ito and Kunisch, "The primal-dual active set strategy as a
semismooth Newton method", 2002). Each step guesses which terms are free, and solves for those as if they had no bounds.
Terms that end beyond a bound are fixed there in the next step, and violators are freed. Thousands can change at once,
so about twenty steps do. By itself the method would cycle on a kernel matrix. Here a proximal term, which fades from
step to step, keeps the first steps short.

No step is sure to gain, so a point that is not optimal is kept only if it is better than the start.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from svm_cvx.backends.dual.kernel_system import KernelSystem
from svm_cvx.backends.dual.pacing import SMO_NAME, estimated_gap, gain_of
from svm_cvx.base.arrays import Indices, Vector
from svm_cvx.base.run import Run
from svm_cvx.kernels.embedding import Embedding
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.losses import Loss

_MOST_STEPS = 60
_LEAST_JOINING = 1000  # terms may join in a step, and half as many as are free
_FINEST = 1e-12  # of the residual scale: a smaller violation is round-off
# The proximal term's weight, relative to a typical K(x, x).
_FIRST_WEIGHT = 0.1
_LEAST_WEIGHT = 1e-12
_RAISING = 4  # the factor on it after a step that changes no fewer terms than the two before
_PATIENCE = 8  # steps, in which the number of changes must reach a new low
_ERROR_OF_ALPHA = 0.5  # of a typical free α, that a step's residual may cause. With more, the guesses cycle
_SMALL_WEIGHT = 1e-4  # a smaller one asks for no more accuracy


class _Pace(NamedTuple):
    most_changes: float  # in the step that it is for, as a fraction of the free terms
    fading: float  # the factor on the weight
    reduction: float  # of the residual, that the step aims at


_PACES = (_Pace(0.002, 0.01, 1e-3), _Pace(0.2, 0.5, 0.1), _Pace(math.inf, 0.8, 0.1))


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
    alpha: Vector
    scores: Vector
    intercepts: Vector

    def __post_init__(self) -> None:
        self.columns = self.form.offsets.columns(self.signs)
        self.system: KernelSystem | None = None  # of the free terms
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
        rng = np.random.default_rng(0)
        order = rng.permutation(len(self.alpha))
        is_free = (self.alpha > 0) & (self.alpha < self.loss.upper)
        weight = _FIRST_WEIGHT * min(violation / self._residual_scale, 1)
        history: list[float] = []  # of the changes
        for _ in range(_MOST_STEPS):
            gradient = self._gradient()
            gap = self._estimated_gap(gradient)
            self.run.show(SMO_NAME, gap)
            finest = _FINEST * self._residual_scale
            leaves = is_free & ((self.alpha < 0) | (self.alpha > self.loss.upper))
            joins = ~is_free & (np.where(self.alpha > 0, -gradient, gradient) > finest) & (self.loss.upper > 0)
            is_optimal = not joins.any() and np.abs(gradient[is_free]).max(initial=0) <= finest
            if not leaves.any() and (is_optimal or gap <= goal):
                return True
            has_free_twin = np.bincount(self.rows, is_free & ~leaves)[self.rows] > 0
            joins &= ~has_free_twin  # with both terms of a row free, the system would be singular
            # The worst violators are neighbours, so if there are too many, those that join are drawn at random.
            most_joining = _LEAST_JOINING + np.count_nonzero(is_free) // 2
            if (violators := np.count_nonzero(joins)) > most_joining:
                joins &= rng.random(len(joins)) < most_joining / violators
                history.clear()  # while the set grows, so do the changes
            is_free = (is_free & ~leaves) | joins
            if self.run.expired or not is_free.any() or not np.isfinite(gradient).all():
                break
            changes = np.count_nonzero(leaves | joins) / np.count_nonzero(is_free)
            if changes:
                self.system = None
            pace = next(pace for pace in _PACES if changes <= pace.most_changes)
            is_cycling = pace is not _PACES[0] and len(history) >= 2 and changes >= max(history[-2:])
            weight = min(max(weight * (_RAISING if is_cycling else pace.fading), _LEAST_WEIGHT), 1)
            history.append(changes)
            if len(history) - np.argmin(history) > _PATIENCE:
                break
            self._step(order[is_free[order]], gradient, weight, pace.reduction)
        return False

    @property
    def _residual_scale(self) -> float:
        return self.form.residual_scale(*self.form.offsets.b_and_epsilon(self.intercepts))

    def _gradient(self) -> Vector:
        """Of the Lagrangian in α."""
        return self.targets - self.columns @ self.intercepts - self.signs * self.scores - self.curvatures * self.alpha

    def _estimated_gap(self, gradient: Vector) -> float:
        alpha = np.clip(self.alpha, 0, self.loss.upper)
        gain = gain_of(self.form, alpha, self.targets, *self.form.offsets.b_and_epsilon(self.intercepts))
        return estimated_gap(self.loss, alpha, gradient + self.curvatures * self.alpha, gain)

    def _step(self, free: Indices, gradient: Vector, weight: float, reduction: float) -> None:
        """Put the other terms on their bounds, and take the Newton step on these. It is solved for in u = yα."""
        alpha = np.clip(self.alpha, 0, self.loss.upper)
        signs = self.signs[free]
        ridges = self.curvatures[free] + weight * self.typical_diagonal
        if self.system is None:
            self.system = KernelSystem(self.embedding.take(free).in_memory(), ridges, self.run.cache_bytes)
        system = self.system
        system.ridges = ridges  # an old preconditioner serves for smaller ones too
        of_clipping = self._change_of_scores(self.embedding.take(free), alpha)
        right_side = signs * gradient[free] - of_clipping
        typical_alpha = np.abs(self.alpha[free]).mean()
        largest_residual = _ERROR_OF_ALPHA * typical_alpha * max(weight, _SMALL_WEIGHT) * self.typical_diagonal
        accuracy = max(min(reduction * np.abs(right_side).max(), largest_residual), _FINEST / 2 * self._residual_scale)
        missing = self.totals - alpha @ self.columns
        u, shifts = system.solve(right_side, self.columns[free] * signs[:, None], missing, accuracy, self.run)
        self.run.count(SMO_NAME, system.steps)
        alpha[free] += signs * u
        self.intercepts += shifts
        self.scores[free] += of_clipping + system.times(u) - ridges * u
        self._move_to(alpha, np.delete(np.arange(len(alpha)), free))

    def _move_to(self, alpha: Vector, stale: Indices) -> None:
        """Set α, and update those of the scores that are `stale`."""
        self.scores[stale] += self._change_of_scores(self.embedding.take(stale), alpha)
        self.alpha[:] = alpha

    def _change_of_scores(self, rows: Embedding, alpha: Vector) -> Vector:
        [moved] = (alpha != self.alpha).nonzero()
        return rows.sums(self.embedding.take(moved), ((alpha - self.alpha) * self.signs)[moved])
