"""The damped Newton method for a linear primal whose loss is smooth:

    min  Ω(w) + c·θ + Σ lossᵢ(margin residualᵢ(θ))   subject to  Aw ≤ h,   over θ = (w, offset, ε).

It is Newton's method with a line search (Boyd and Vandenberghe, "Convex optimization", 2004, section 9.5). A line
search costs a pass over the rows, so full steps are taken until the first one overshoots. Under constraints each step
minimises the quadratic model over the feasible set.

Each use supplies its `Objective` and its stopping rule: `locate` a smoothed loss, `finite` the squared hinge, and
`degenerate` a logistic loss.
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

_LENGTHS = np.array([1e-3, 0.01, 0.05, 0.15, 0.3, 0.6, 1])  # of a step, at which one pass tabulates the slope
_OVERSHOOT = 0.5  # relative to the descent: a full step that ends on a steeper rise is too long
_HUGE = 1e300  # replaces a slope that overflows, so that it can be interpolated

# It takes the terms, their margin residuals, some lengths of a step and that step's change of the margins.
# It gives the loss's slope at each length.
Slopes = Callable[[Terms, Vector, Vector, Vector], Vector]


@dataclass(frozen=True, eq=False)
class NewtonStep:
    """A full step that is proposed, and not yet taken."""

    theta: Vector
    gradient: Vector
    direction: Vector
    curvature: float  # the sum of the rows' second derivatives

    @property
    def end(self) -> Vector:
        return self.theta + self.direction

    @property
    def descent(self) -> float:
        """Minus the slope along the step: the square of the Newton decrement."""
        return float(-self.gradient @ self.direction)

    def is_shorter_than(self, distance: float) -> bool:
        """Whether the margins move less than this, in the root mean square that their curvatures weight."""
        return 0 <= self.descent <= distance**2 * self.curvature


class Objective(ABC):
    """The problem's penalty and linear term, with the loss that a subclass gives."""

    most_steps: ClassVar[int]
    tries_full_steps: ClassVar[bool] = True

    def __init__(self, form: StandardForm, residual_scale: float) -> None:
        """`residual_scale` is the size of a typical margin residual."""
        self.form = form
        self.residual_scale = residual_scale
        self.linear_term = linear_term_of(form)

    @abstractmethod
    def loss_derivatives(self, theta: Vector) -> tuple[Vector, Vector]:
        """The loss's `bordered_sum` and `bordered_gram`, from one pass."""

    @abstractmethod
    def line_search(self, step: NewtonStep) -> float:
        """The length of the step, which is then taken."""

    def penalty_curvature(self, theta: Vector) -> Vector | float:
        """The diagonal of a quadratic form in w that has the penalty's gradient at θ, or at each row of it."""
        return self.form.penalty.l2

    def regularised(self, gradient: Vector, hessian: Vector) -> Vector:
        """The matrix of the Newton equations. It is asked for once at each point that the method moves to."""
        return hessian

    def derivatives(self, theta: Vector) -> tuple[Vector, Vector]:
        """The gradient and the Hessian."""
        combination, hessian = self.loss_derivatives(theta)
        curvature = self._padded_curvature(theta)
        return curvature * theta + self.linear_term - combination, hessian + np.diag(curvature)

    def tabulated_search(self, step: NewtonStep, loss_slopes: Slopes) -> float:
        """A line search that takes one pass and holds nothing for each row. It interpolates the slope."""
        (slopes,) = self.form.sample.rows.total(partial(_block_slopes, step=step, loss_slopes=loss_slopes))
        trials = step.theta + np.outer(_LENGTHS, step.direction)
        slopes += (self._padded_curvature(trials) * trials + self.linear_term) @ step.direction
        slopes = np.maximum.accumulate(np.append(-step.descent, np.nan_to_num(slopes, nan=_HUGE, posinf=_HUGE)))
        return minimise_along(partial(np.interp, xp=np.append(0, _LENGTHS), fp=slopes), step.descent)

    def _padded_curvature(self, theta: Vector) -> Vector:
        curvature = np.zeros(theta.shape)
        curvature[..., :-2] = self.penalty_curvature(theta)
        return curvature


def _block_slopes(block: Block, step: NewtonStep, loss_slopes: Slopes) -> tuple[Vector]:
    X = block.load()
    margin_residuals = margin_residuals_at(X, block.terms, step.theta)
    rises = margins_at(X, block.terms.signs, step.direction)
    return (loss_slopes(block.terms, margin_residuals, _LENGTHS, rises),)


def damped_newton(
    objective: Objective, theta: Vector, is_last: Callable[[NewtonStep], bool], run: Run
) -> tuple[Vector, NewtonStep | None]:
    """The θ reached, and the step from it that `is_last` accepted. That is None if the method gave up before."""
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
        if not takes_full_steps:
            theta = step.theta + objective.line_search(step) * step.direction
            gradient, hessian = objective.derivatives(theta)
        run.show(NEWTON)
    return theta, None


def _newton_step(objective: Objective, theta: Vector, gradient: Vector, hessian: Vector) -> NewtonStep:
    form = objective.form
    variables = variables_of(form)
    matrix = objective.regularised(gradient, hessian)
    solve = inverse(matrix[variables][:, variables])
    unconstrained = solve(-gradient[variables], FLAT_STEP * objective.residual_scale)
    direction = np.zeros(len(theta))
    direction[variables] = kept_feasible(unconstrained, theta[:-2], form.constraints, partial(solve, flat_step=0.0))
    return NewtonStep(theta, gradient, direction, float(matrix[-1, -1]))
