"""The finite Newton method, for a tall problem with the squared hinge. It needs neither smoothing nor a working set.

The primal is piecewise quadratic, so Newton's method ends at the exact optimum once no row crosses the margin (Keerthi
and DeCoste, "A modified finite Newton method for fast solution of large scale linear SVMs", 2005). Here the method
starts on subsamples, and each step updates the Hessian by only the rows that have crossed.
"""

from typing import Any

import numpy as np

from svm_cvx.backends.line_search import minimise_through_kinks
from svm_cvx.backends.newton.damped import NewtonStep, Objective, damped_newton
from svm_cvx.backends.newton.primal import bordered_gram, bordered_sum, iterate_at, theta_of
from svm_cvx.backends.newton.representation import is_narrow
from svm_cvx.backends.newton.subsamples import subsamples
from svm_cvx.base.arrays import Vector
from svm_cvx.base.run import Run
from svm_cvx.data.rows import Block, summed
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.losses import Squared
from svm_cvx.standard.points import Iterate

_MIN_ROWS = 1000  # with fewer rows, `solve_whole` is quick enough
# A subsample is done with when a step moves its margins by less than this fraction of a typical margin residual.
_SUBSAMPLE_TOLERANCE = 0.1
_MAX_LENGTH = 1.5  # the best step length can exceed 1, since rows that pass beyond the margin stop adding curvature
_NEGLIGIBLE = 1e-9  # the last step is the one that changes the margins and θ by less than this, relatively


def suits_finite_newton(form: StandardForm) -> bool:
    """Return whether `finite_newton` can solve this linear problem, and is likely to be the quickest method."""
    sample, offsets = form.sample, form.offsets
    is_smooth = isinstance(form.loss, Squared) and form.penalty.is_strongly_convex and not form.penalty.is_sparse
    has_only_w_and_free_b = not (len(form.constraints) or offsets.has_cost or offsets.has_epsilon)
    is_tall = len(sample) >= max(_MIN_ROWS, 2 * sample.shape[1]) and not sample.is_streamed and is_narrow(sample)
    return is_smooth and has_only_w_and_free_b and is_tall


def finite_newton(form: StandardForm, run: Run, start: Iterate | None) -> Iterate | None:
    """Return the optimum, or the last point if the run expired. Return None if the method did not converge."""
    theta = _rough_optimum(form, run) if start is None else np.append(theta_of(start)[:-1], 0.0)
    objective = _SquaredHinge(form, theta)
    theta, last = damped_newton(objective, theta, objective.is_negligible, run)
    margin_residuals = objective.margin_residuals
    if last is not None:
        theta = last.end
        margin_residuals = margin_residuals - objective.margin_changes(last)
    elif not run.expired:
        return None
    return iterate_at(theta, form.loss_of().slope(margin_residuals), np.zeros(0))


def _rough_optimum(form: StandardForm, run: Run) -> Vector:
    """Return a starting θ, from rough solves on ever larger subsamples."""
    theta = np.zeros(form.sample.shape[1] + 2)
    distance = _SUBSAMPLE_TOLERANCE * form.residual_scale()
    for smaller in subsamples(form, 0):
        objective = _SquaredHinge(smaller, theta)
        theta, last = damped_newton(objective, theta, lambda step: step.is_shorter_than(distance), run)
        if last is not None:
            theta = last.end
    return theta


class _SquaredHinge(Objective):
    """The objective with the squared hinge.

    The margin residuals are updated step by step. If they were recomputed from θ, their rounding error would pass into
    α, which is proportional to them.
    """

    most_steps = 40  # more are needed only if C is so large that the method of multipliers does better
    tries_full_steps = False  # a line search is free here, since it shares the pass that updates the residuals

    def __init__(self, form: StandardForm, theta: Vector) -> None:
        super().__init__(form, form.residual_scale())
        self.curvatures = 2 * form.loss.costs * form.weights
        self.margin_residuals = form.targets - self._margins(theta)
        # Marks the rows inside the margin, which the Hessian includes.
        self.is_inside = np.zeros(len(form.sample), bool)
        self.hessian = np.zeros((len(theta), len(theta)))
        self._last_margin_changes: tuple[NewtonStep, Vector] | None = None

    def loss_derivatives(self, theta: Vector) -> tuple[Vector, Vector]:
        parts = self.form.sample.rows.scan(_block_derivatives, self.margin_residuals, self.curvatures, self.is_inside)
        combination, change = summed(parts)
        self.hessian += change
        return combination, self.hessian

    def line_search(self, step: NewtonStep) -> float:
        changes = self.margin_changes(step)
        ends_inside = self.margin_residuals > _MAX_LENGTH * changes
        [crossing] = (ends_inside != self.is_inside).nonzero()
        kinks = self.margin_residuals[crossing] / changes[crossing]
        jumps = -self.curvatures[crossing] * changes[crossing] * np.abs(changes[crossing])
        # Along a Newton direction d, the initial curvature dᵀHd equals the descent −gradient·d.
        length = minimise_through_kinks(step.descent, step.descent, kinks, jumps, _MAX_LENGTH)
        self.margin_residuals -= length * changes
        return length

    def is_negligible(self, step: NewtonStep) -> bool:
        keeps_theta = np.abs(step.direction).max() <= _NEGLIGIBLE * np.abs(step.theta).max()
        return bool(keeps_theta and np.abs(self.margin_changes(step)).max() <= _NEGLIGIBLE * self.residual_scale)

    def margin_changes(self, step: NewtonStep) -> Vector:
        """Return what the full step adds to each margin. That takes a pass, so the last result is cached."""
        if self._last_margin_changes is None or self._last_margin_changes[0] is not step:
            self._last_margin_changes = step, self._margins(step.direction)
        return self._last_margin_changes[1]

    def _margins(self, theta: Vector) -> Vector:
        return self.form.signs * (self.form.sample.rows.scores(theta[:-2]) + theta[-2])


def _block_derivatives(
    block: Block, margin_residuals: Vector, curvatures: Vector, was_inside: Vector
) -> tuple[Vector, Any]:
    """Return Σαᵢzᵢ, and the change in the Hessian due to rows that crossed the margin. Update `was_inside` in place."""
    X, signs = block.load(), block.terms.signs
    is_inside = margin_residuals > 0
    [changed] = (is_inside != was_inside).nonzero()
    entered = changed[is_inside[changed]]
    left = changed[was_inside[changed]]
    change: Any = 0.0
    for sign, rows in ((1, entered), (-1, left)):
        if len(rows):
            change = change + sign * bordered_gram(X[rows], signs[rows], curvatures[rows])
    was_inside[:] = is_inside
    return bordered_sum(X, signs, curvatures * np.maximum(margin_residuals, 0)), change
