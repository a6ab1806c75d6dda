"""The squared hinge on a tall problem, which needs neither smoothing nor a working set.

Its primal is piecewise quadratic, so Newton's method ends exactly once no row changes sides (Keerthi and DeCoste, "A
modified finite Newton method for fast solution of large scale linear SVMs", 2005). Here it starts on subsamples, and
the Hessian is updated by the rows that did change.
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

_LEAST_ROWS = 1000  # fewer are quickly solved whole
_ROUGH = 0.1  # of a typical margin residual: after a step that moves the margins less, the next sample takes over
_LONGEST = 1.5  # the best length can exceed 1, since rows that leave take their curvature with them
_NEGLIGIBLE = 1e-9  # a step that changes the scores and θ by a smaller fraction is the last


def suits_finite_newton(form: StandardForm) -> bool:
    sample, offsets = form.sample, form.offsets
    is_smooth = isinstance(form.loss, Squared) and form.penalty.is_strongly_convex and not form.penalty.is_sparse
    has_only_w_and_free_b = not (len(form.constraints) or offsets.has_cost or offsets.has_epsilon)
    is_tall = len(sample) >= max(_LEAST_ROWS, 2 * sample.shape[1]) and not sample.is_streamed and is_narrow(sample)
    return is_smooth and has_only_w_and_free_b and is_tall


def finite_newton(form: StandardForm, run: Run, start: Iterate | None) -> Iterate | None:
    """The optimum, or the last point if time ran out. None if the steps did not end."""
    theta = _rough_optimum(form, run) if start is None else np.append(theta_of(start)[:-1], 0.0)
    objective = _SquaredHinge(form, theta)
    theta, last = damped_newton(objective, theta, objective.is_negligible, run)
    margin_residuals = objective.margin_residuals
    if last is not None:
        theta = last.end
        margin_residuals = margin_residuals - objective.rises(last)
    elif not run.expired:
        return None
    return iterate_at(theta, form.loss_of().slope(margin_residuals), np.zeros(0))


def _rough_optimum(form: StandardForm, run: Run) -> Vector:
    theta = np.zeros(form.sample.shape[1] + 2)
    distance = _ROUGH * form.residual_scale()
    for smaller in subsamples(form, 0):
        objective = _SquaredHinge(smaller, theta)
        theta, last = damped_newton(objective, theta, lambda step: step.is_shorter_than(distance), run)
        if last is not None:
            theta = last.end
    return theta


class _SquaredHinge(Objective):
    """It updates the margin residuals step by step. Computed anew, their round-off would pass into α."""

    most_steps = 40  # then C is so large that the method of multipliers does better
    tries_full_steps = False  # the pass that updates the margin residuals also serves the line search

    def __init__(self, form: StandardForm, theta: Vector) -> None:
        super().__init__(form, form.residual_scale())
        self.curvatures = 2 * form.loss.costs * form.weights
        self.margin_residuals = form.targets - self._margins(theta)
        self.is_inside = np.zeros(len(form.sample), bool)  # the rows that the Hessian holds
        self.hessian = np.zeros((len(theta), len(theta)))
        self._rises: tuple[NewtonStep, Vector] | None = None

    def loss_derivatives(self, theta: Vector) -> tuple[Vector, Vector]:
        parts = self.form.sample.rows.scan(_block_derivatives, self.margin_residuals, self.curvatures, self.is_inside)
        combination, change = summed(parts)
        self.hessian += change
        return combination, self.hessian

    def line_search(self, step: NewtonStep) -> float:
        rises = self.rises(step)
        [crossing] = ((self.margin_residuals > _LONGEST * rises) != self.is_inside).nonzero()
        kinks = self.margin_residuals[crossing] / rises[crossing]
        jumps = -self.curvatures[crossing] * rises[crossing] * np.abs(rises[crossing])
        # Along a Newton step the first curvature equals the descent.
        length = minimise_through_kinks(step.descent, step.descent, kinks, jumps, _LONGEST)
        self.margin_residuals -= length * rises
        return length

    def is_negligible(self, step: NewtonStep) -> bool:
        keeps_theta = np.abs(step.direction).max() <= _NEGLIGIBLE * np.abs(step.theta).max()
        return bool(keeps_theta and np.abs(self.rises(step)).max() <= _NEGLIGIBLE * self.residual_scale)

    def rises(self, step: NewtonStep) -> Vector:
        """What the full step adds to each margin. That takes a pass, so the last answer is kept."""
        if self._rises is None or self._rises[0] is not step:
            self._rises = step, self._margins(step.direction)
        return self._rises[1]

    def _margins(self, theta: Vector) -> Vector:
        return self.form.signs * (self.form.sample.rows.scores(theta[:-2]) + theta[-2])


def _block_derivatives(
    block: Block, margin_residuals: Vector, curvatures: Vector, was_inside: Vector
) -> tuple[Vector, Any]:
    """Σαᵢzᵢ, and the Hessian's change by the rows that have changed sides. It brings `was_inside` up to date."""
    X, signs = block.load(), block.terms.signs
    is_inside = margin_residuals > 0
    [changed] = (is_inside != was_inside).nonzero()
    change: Any = 0.0
    for sign, rows in ((1, changed[is_inside[changed]]), (-1, changed[was_inside[changed]])):
        if len(rows):
            change = change + sign * bordered_gram(X[rows], signs[rows], curvatures[rows])
    was_inside[:] = is_inside
    return bordered_sum(X, signs, curvatures * np.maximum(margin_residuals, 0)), change
