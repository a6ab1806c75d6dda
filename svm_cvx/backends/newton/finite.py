"""The squared hinge on a tall problem, which needs neither smoothing nor a working set.

Its primal is piecewise quadratic, so Newton's method ends exactly once no row changes sides (Keerthi and DeCoste, "A
modified finite Newton method for fast solution of large scale linear SVMs", 2005). Here it starts on subsamples, and
the Hessian is updated by the rows that did change.
"""

from typing import Any

import numpy as np

from svm_cvx.backends.newton.directions import inverse
from svm_cvx.backends.newton.locate import bordered_gram, moving_parts, prices_of, subsamples
from svm_cvx.backends.newton.program import FLAT_STEP, NEWTON
from svm_cvx.backends.newton.representation import is_narrow
from svm_cvx.base.arrays import Vector
from svm_cvx.base.run import Run
from svm_cvx.data.rows import Block, summed
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.losses import Squared
from svm_cvx.standard.points import Iterate

_LEAST_ROWS = 1000  # fewer are quickly solved whole
_STEPS = 40  # then C is so large that the method of multipliers does better
_ROUGH = 0.02  # of a subsample's rows: once so few change sides, the next sample takes over
_LONGEST = 1.5  # of a step: rows that leave take curvature with them
_STILL = 1e-9  # a step that changes the scores and θ by a smaller share is the last


def suits_finite_newton(form: StandardForm) -> bool:
    sample, offsets = form.sample, form.offsets
    is_plain = not (form.penalty.is_sparse or len(form.constraints) or offsets.has_cost or offsets.has_epsilon)
    is_tall = len(sample) >= max(_LEAST_ROWS, 2 * sample.shape[1]) and not sample.is_streamed and is_narrow(sample)
    return isinstance(form.loss, Squared) and form.penalty.is_strongly_convex and is_plain and is_tall


def finite_newton(form: StandardForm, run: Run, start: Iterate | None) -> Iterate | None:
    """None if it did not end, unless that was for want of time."""
    theta = np.zeros(form.sample.shape[1] + 2)
    if start is None:
        for smaller in subsamples(form, 0):
            (pilot := _Method(smaller, theta)).descend(_ROUGH, run)
            theta = pilot.theta
    else:
        theta[:-2], theta[-2] = start.w, start.offset
    if not (method := _Method(form, theta)).descend(0.0, run) and not run.expired:
        return None
    return Iterate(
        method.theta[:-2], float(method.theta[-2]), form.loss_of().slope(method.margin_residuals), np.zeros(0)
    )


class _Method:
    """In θ = (w, offset, 0). The margin residuals go by increments: computed anew, their round-off would pass into α."""

    def __init__(self, form: StandardForm, theta: Vector) -> None:
        self.form, self.theta, self.curvatures = form, theta, 2 * form.loss.costs * form.weights
        self.penalty = np.append(np.broadcast_to(form.penalty.l2, len(theta) - 2), (0, 0))
        self.margin_residuals, self.is_inside = form.targets - self._margins(theta), np.zeros(len(form.sample), bool)

    def descend(self, share: float, run: Run) -> bool:
        """Whether it came to the end, or to a step that brings less than this share of the rows to the other side."""
        rows, unit, moving, hessian = self.form.sample.rows, self.form.residual_scale(), moving_parts(self.form), 0.0
        for _ in range(run.allowed(_STEPS)):
            run.count(NEWTON)
            combination, change = summed(
                rows.scan(_derivatives, self.margin_residuals, self.curvatures, self.is_inside)
            )
            gradient, hessian = self.penalty * self.theta + prices_of(self.form) - combination, hessian + change
            solve, step = inverse((hessian + np.diag(self.penalty))[moving][:, moving]), np.zeros(len(gradient))
            step[moving] = solve(-gradient[moving], FLAT_STEP * unit)
            if run.expired or not np.isfinite(step).all():
                break
            rise = self._margins(step)
            is_still = np.abs(rise).max() <= _STILL * unit and np.abs(step).max() <= _STILL * np.abs(self.theta).max()
            length, crossings = (1.0, 0) if is_still else self._least_along(rise, -gradient @ step)
            self.theta, self.margin_residuals = self.theta + length * step, self.margin_residuals - length * rise
            if is_still or crossings < share * len(rise):
                return True
            run.show(NEWTON)
        return False

    def _margins(self, theta: Vector) -> Vector:
        return self.form.signs * (self.form.sample.rows.scores(theta[:-2]) + theta[-2])

    def _least_along(self, rise: Vector, descent: float) -> tuple[float, int]:
        """The best length, and how many rows change sides on the way. The slope is linear between those."""
        [rows] = ((self.margin_residuals > _LONGEST * rise) != self.is_inside).nonzero()
        rows = rows[(kinks := self.margin_residuals[rows] / rise[rows]).argsort()]
        lengths = np.r_[0, np.sort(kinks), _LONGEST]
        curvatures = descent - np.r_[0, (self.curvatures[rows] * rise[rows] * np.abs(rise[rows])).cumsum()]
        slopes = np.r_[0, (curvatures * np.diff(lengths)).cumsum()] - descent
        length = float(np.interp(0, np.maximum.accumulate(slopes), lengths))
        return length, int(lengths.searchsorted(length)) - 1


def _derivatives(block: Block, margin_residuals: Vector, curvatures: Vector, was_inside: Vector) -> tuple[Vector, Any]:
    """Σαᵢyᵢ(xᵢ, 1, yᵢ), and the Hessian's change since the rows were on these sides, which it brings up to date."""
    X, signs, alpha, is_inside = (
        block.load(),
        block.terms.signs,
        curvatures * np.maximum(margin_residuals, 0),
        margin_residuals > 0,
    )
    [changed], coefficients, change = (is_inside != was_inside).nonzero(), alpha * signs, 0.0
    for sign, rows in ((1, changed[is_inside[changed]]), (-1, changed[was_inside[changed]])):
        change = change + sign * bordered_gram(X[rows], signs[rows], curvatures[rows]) if len(rows) else change
    was_inside[:] = is_inside
    return np.append(X.T @ coefficients, (coefficients.sum(), alpha.sum())), change
