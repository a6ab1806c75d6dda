"""The damped Newton method, for a linear primal whose loss is smooth:

    min  Ω(w) + c·θ + Σ lossᵢ(margin residualᵢ(θ))   subject to  Aw ≤ h,   over θ = (w, offset, ε).

This is Newton's method with a line search (Boyd and Vandenberghe, "Convex optimization", 2004, section 9.5). A line
search costs a pass over the rows, so full steps are taken until one of them overshoots. Under constraints, each step
minimises the quadratic model over the feasible set.

The caller supplies an `Objective` and a stopping rule. `locate` uses a smoothed loss, `finite` the squared hinge, and
`degenerate` a logistic loss. The module `primal` defines θ and the rows zᵢ.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np

from svm_cvx.backends.line_search import minimise_along
from svm_cvx.backends.newton.directions import inverse
from svm_cvx.backends.newton.feasible_steps import kept_feasible
from svm_cvx.backends.newton.primal import linear_term_of, margin_residuals_at, margins_at, variables_of
from svm_cvx.backends.newton.program import FLAT_STEP, NEWTON
from svm_cvx.base.arrays import Vector
from svm_cvx.base.run import Run
from svm_cvx.data.rows import Block
from svm_cvx.data.terms import Terms
from svm_cvx.standard.form import StandardForm

# The step lengths at which one pass evaluates the slope.
_TRIAL_LENGTHS = np.array([1e-3, 0.01, 0.05, 0.15, 0.3, 0.6, 1])
_OVERSHOOT = 0.5  # a full step is too long if it ends on a slope above this fraction of the initial slope's magnitude
_HUGE = 1e300  # replaces a slope that overflows, so that the slope can be interpolated

# A function of the terms, their margin residuals, some step lengths, and the change in the margins over a full step.
# It returns the slope of the loss along the step, at each of the lengths.
Slopes = Callable[[Terms, Vector, Vector, Vector], Vector]


@dataclass(frozen=True, eq=False)
class NewtonStep:
    """A proposed step from `theta` to `theta + direction`."""

    theta: Vector
    gradient: Vector
    direction: Vector
    curvature: float  # the sum over the rows of the loss's second derivative

    @property
    def end(self) -> Vector:
        return self.theta + self.direction

    @property
    def descent(self) -> float:
        """The negative of the slope along the step. Without constraints, this is the squared Newton decrement."""
        return float(-self.gradient @ self.direction)

    def is_shorter_than(self, distance: float) -> bool:
        """Return whether the margins change by at most `distance`, in the root mean square weighted by curvature."""
        return 0 <= self.descent <= distance**2 * self.curvature


class Objective(ABC):
    """The penalty and the linear term of a problem, plus a smooth loss that a subclass defines."""

    most_steps: ClassVar[int]
    tries_full_steps: ClassVar[bool] = True

    def __init__(self, form: StandardForm, residual_scale: float) -> None:
        """`residual_scale` is the size of a typical margin residual."""
        self.form = form
        self.residual_scale = residual_scale
        self.linear_term = linear_term_of(form)

    @abstractmethod
    def loss_derivatives(self, theta: Vector) -> tuple[Vector, Vector]:
        """Return the loss's negative gradient Σαᵢzᵢ and its Hessian, from one pass over the rows."""

    @abstractmethod
    def line_search(self, step: NewtonStep) -> float:
        """Return the length to take of this step. The method always takes it, so a subclass may update its state."""

    def penalty_curvature(self, theta: Vector) -> Vector | float:
        """Return d such that d·w, entry by entry, is the gradient of the penalty's norms at θ.

        diag(d) serves as the penalty's Hessian. `theta` may also be a matrix with a point in each row.
        """
        return self.form.penalty.l2

    def regularised(self, gradient: Vector, hessian: Vector) -> Vector:
        """Return the matrix of the Newton equations. This is called exactly once for each iteration."""
        return hessian

    def derivatives(self, theta: Vector) -> tuple[Vector, Vector]:
        """Return the gradient and the Hessian of the whole objective."""
        combination, hessian = self.loss_derivatives(theta)
        curvature = self._padded_curvature(theta)
        return curvature * theta + self.linear_term - combination, hessian + np.diag(curvature)

    def tabulated_search(self, step: NewtonStep, loss_slopes: Slopes) -> float:
        """Return a step length, found by interpolating the slope between a few fixed lengths.

        This line search takes one pass, and stores nothing for each row.
        """
        (slopes,) = self.form.sample.rows.total(partial(_block_slopes, step=step, loss_slopes=loss_slopes))
        trials = step.theta + np.outer(_TRIAL_LENGTHS, step.direction)
        slopes += (self._padded_curvature(trials) * trials + self.linear_term) @ step.direction
        slopes = np.nan_to_num(slopes, nan=_HUGE, posinf=_HUGE)
        # Add the slope at length 0. The running maximum keeps the table nondecreasing despite rounding errors.
        slopes = np.maximum.accumulate(np.append(-step.descent, slopes))
        interpolated_slope = partial(np.interp, xp=np.append(0, _TRIAL_LENGTHS), fp=slopes)
        return minimise_along(interpolated_slope, step.descent)

    def _padded_curvature(self, theta: Vector) -> Vector:
        """Return `penalty_curvature`, followed by zeros for the offset and ε."""
        curvature = np.zeros(theta.shape)
        curvature[..., :-2] = self.penalty_curvature(theta)
        return curvature


def _block_slopes(block: Block, step: NewtonStep, loss_slopes: Slopes) -> tuple[Vector]:
    """Return one block's contribution to the loss's slope at each trial length."""
    X = block.load()
    margin_residuals = margin_residuals_at(X, block.terms, step.theta)
    margin_changes = margins_at(X, block.terms.signs, step.direction)
    return (loss_slopes(block.terms, margin_residuals, _TRIAL_LENGTHS, margin_changes),)


def damped_newton(
    objective: Objective, theta: Vector, is_last: Callable[[NewtonStep], bool], run: Run
) -> tuple[Vector, NewtonStep | None]:
    """Iterate from `theta` until `is_last` accepts a step. Return the last θ, and that step, which is not taken.

    The step is None if the method gave up first: at a limit on time or steps, or for lack of a descent direction.
    """
    takes_full_steps = objective.tries_full_steps
    gradient, hessian = objective.derivatives(theta)
    for _ in range(run.allowed(objective.most_steps)):
        run.count(NEWTON)
        step = _newton_step(objective, theta, gradient, hessian)
        if is_last(step):
            return theta, step
        if run.expired or not 0 < step.descent < np.inf:
            break
        if takes_full_steps:
            theta = step.end
            gradient, hessian = objective.derivatives(theta)
            takes_full_steps = bool(gradient @ step.direction <= _OVERSHOOT * step.descent)
        # This also redoes a full step that has just overshot.
        if not takes_full_steps:
            theta = step.theta + objective.line_search(step) * step.direction
            gradient, hessian = objective.derivatives(theta)
        run.show(NEWTON)
    return theta, None


def _newton_step(objective: Objective, theta: Vector, gradient: Vector, hessian: Vector) -> NewtonStep:
    """Return the step that minimises the quadratic model at θ, subject to the constraints on w."""
    form = objective.form
    variables = variables_of(form)
    matrix = objective.regularised(gradient, hessian)
    solve = inverse(matrix[variables][:, variables])
    unconstrained = solve(-gradient[variables], FLAT_STEP * objective.residual_scale)
    direction = np.zeros(len(theta))
    direction[variables] = kept_feasible(unconstrained, theta[:-2], form.constraints, partial(solve, flat_step=0.0))
    return NewtonStep(theta, gradient, direction, float(matrix[-1, -1]))
