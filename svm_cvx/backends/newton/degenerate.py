"""An early test of whether a linear problem whose targets are all 0 has the optimum w = 0, as when ν is too small.

At such an optimum every row lies on the margin, so no working set helps and the margin residuals have no scale. But the
proof of optimality needs no scale: it is any α within its box that meets the dual's equalities and *cancels*, meaning
Σαᵢyᵢxᵢ = 0. The damped Newton method seeks such an α in the form αᵢ = Cᵢ·σ(dᵢ), with the logistic function σ, by
minimising

    c·θ + Σ Cᵢ·log(1 + exp(dᵢ))   over θ = (w, b, ε),   where dᵢ = −ε − yᵢ(w·xᵢ + b),

and c·θ is the problem's linear term. The gradient vanishes exactly where α is such a proof.

If the same sum with the hinge max(dᵢ, 0) is negative at some θ, then a small multiple of that θ is better than 0. So w
= 0 is not optimal, and the search ends.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.special import expit

from svm_cvx.backends.newton.damped import NewtonStep, Objective, damped_newton
from svm_cvx.backends.newton.primal import (
    bordered_gram,
    bordered_sum,
    linear_term_of,
    margin_residuals_at,
    theta_of,
    variables_of,
)
from svm_cvx.backends.newton.representation import is_narrow
from svm_cvx.backends.newton.subsamples import subsample
from svm_cvx.base.arrays import Vector
from svm_cvx.base.roundoff import roundoff
from svm_cvx.base.run import Run
from svm_cvx.data.rows import Block
from svm_cvx.data.terms import Terms
from svm_cvx.standard.constraints import Constraints
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.points import Answer, Iterate

_PILOT_ROWS = 1000  # a subsample of this size suffices to rule out w = 0 for most problems
_PILOT_ROWS_PER_FEATURE = 10
_ROUNDOFF_MULTIPLE = 16  # a sum counts as 0 within this many times its rounding error; the checker allows more
# Damping limits the change in a score by one weight's step to about this much. Rare features would otherwise overshoot.
_MAX_SCORE_CHANGE = 4
_RIDGE = 1e-12  # the fraction of the Hessian's diagonal that is added to it, for linearly dependent columns
# An α below this fraction of the mean α is set to 0, because the ridge would stall its further decrease. An α within
# this fraction of its upper bound is set to that bound.
_NEGLIGIBLE = 1e-5
_CLEARLY_NEGATIVE = 1e-6  # an objective nearer to 0 than this fraction of the linear term may be rounding error


def zero_optimum(form: StandardForm, run: Run, start: Iterate | None = None) -> Answer | None:
    """Return the point w = 0 with an α that seems to prove it optimal, or None. The checker has the last word."""
    sample = form.sample
    if form.target_size or not (sample.is_linear and is_narrow(sample) and form.constraints.admit_zero):
        return None
    m, n = sample.shape
    if start is not None and _cancels(form, start.alpha):
        return Answer(np.zeros(n), 0.0, start.alpha, np.zeros(len(form.constraints)))
    if start is not None and _beats_zero(form, theta_of(start)):
        return None
    mean_fraction = np.abs(form.offsets.right_sides).sum() / (form.loss.costs * form.weights.sum())  # the mean of αᵢ/Cᵢ
    loss = _LogisticLoss(form.loss.costs, _NEGLIGIBLE * mean_fraction)
    size = max(_PILOT_ROWS, _PILOT_ROWS_PER_FEATURE * n)
    if m > 4 * size:
        smaller, _ = subsample(form, size)
        pilot, _ = _Logistic(smaller, loss).search(run)
        if _beats_zero(form, pilot):
            return None
    theta, has_cancelled = _Logistic(form, loss).search(run)
    if not has_cancelled:
        return None
    alpha, _ = sample.rows.gather(partial(loss.alpha, theta=theta))
    return Answer(np.zeros(n), 0.0, alpha, np.zeros(len(form.constraints)))


def _cancels(form: StandardForm, alpha: Vector) -> bool:
    """Return whether Σαᵢyᵢxᵢ is 0 to within its rounding error. α = 0 does not count."""
    rows = form.sample.rows
    error = _ROUNDOFF_MULTIPLE * roundoff(len(alpha)) * np.linalg.norm(rows.magnitudes(np.abs(alpha)))
    return bool(np.linalg.norm(rows.combine(alpha * form.signs)) < error)


def _beats_zero(form: StandardForm, theta: Vector) -> bool:
    """Return whether the objective without its penalty is negative at θ, which proves that w = 0 is not optimal."""
    (slack,) = form.sample.rows.total(partial(_total_slack, theta=theta))
    linear = linear_term_of(form) * theta
    return bool(form.loss.costs * slack + linear.sum() < -_CLEARLY_NEGATIVE * np.abs(linear).sum())


def _total_slack(block: Block, theta: Vector) -> tuple[float]:
    margin_residuals = margin_residuals_at(block.load(), block.terms, theta)
    return (float(np.maximum(margin_residuals, 0) @ block.terms.weights),)


@dataclass(frozen=True)
class _LogisticLoss:
    """The logistic loss, as tasks that run on one block of rows."""

    cost: float
    min_fraction: float  # a smaller αᵢ/Cᵢ is set to 0

    def alpha(self, block: Block, theta: Vector) -> tuple[Vector, float]:
        """Return the block's α, as a task for `Rows.gather` that has nothing to sum."""
        fractions = self._fractions(margin_residuals_at(block.load(), block.terms, theta))
        return self.cost * block.terms.weights * fractions, 0.0

    def derivatives(self, block: Block, theta: Vector) -> tuple[Vector, Vector, Vector]:
        """Return Σαᵢzᵢ, the Hessian, and Σαᵢ|zᵢ|, which scales the rounding error of the first sum."""
        X, terms = block.load(), block.terms
        fractions = self._fractions(margin_residuals_at(X, terms, theta))
        alpha = self.cost * terms.weights * fractions
        hessian = bordered_gram(X, terms.signs, alpha * (1 - fractions))
        magnitudes = np.append(abs(X).T @ alpha, [alpha.sum()] * 2)
        return bordered_sum(X, terms.signs, alpha), hessian, magnitudes

    def slopes(self, terms: Terms, margin_residuals: Vector, lengths: Vector, margin_changes: Vector) -> Vector:
        """Return the loss's slope at each length of a step. See `damped.Slopes`."""
        weighted = self.cost * terms.weights * margin_changes
        return np.array([-self._fractions(margin_residuals - length * margin_changes) @ weighted for length in lengths])

    def _fractions(self, margin_residuals: Vector) -> Vector:
        """Return αᵢ/Cᵢ, with values very near 0 or 1 moved onto those bounds."""
        fractions = expit(margin_residuals)
        fractions[fractions > 1 - _NEGLIGIBLE] = 1.0
        fractions[fractions < self.min_fraction] = 0.0
        return fractions


class _Logistic(Objective):
    """The objective in this file's header. It omits the constraints on w, since their multipliers are to be 0."""

    most_steps = 60  # an α that must reach 0 falls by only a factor of e in each step

    def __init__(self, form: StandardForm, loss: _LogisticLoss) -> None:
        super().__init__(replace(form, constraints=Constraints.none(form.sample.shape[1])), residual_scale=1.0)
        self.loss = loss
        self.magnitudes = np.zeros(len(self.linear_term))  # Σαᵢ|zᵢ| at the last pass

    def search(self, run: Run) -> tuple[Vector, bool]:
        """Return the last θ that was reached, and whether the α at that θ cancels."""

        def is_last(step: NewtonStep) -> bool:
            return self._has_cancelled(step.gradient) or _beats_zero(self.form, step.end)

        theta, last = damped_newton(self, np.zeros(len(self.linear_term)), is_last, run)
        if last is None:
            return theta, False
        if self._has_cancelled(last.gradient):
            return theta, True
        return last.end, False

    def loss_derivatives(self, theta: Vector) -> tuple[Vector, Vector]:
        combination, hessian, self.magnitudes = self.form.sample.rows.total(partial(self.loss.derivatives, theta=theta))
        return combination, hessian

    def line_search(self, step: NewtonStep) -> float:
        return self.tabulated_search(step, self.loss.slopes)

    def penalty_curvature(self, theta: Vector) -> float:
        return 0.0

    def regularised(self, gradient: Vector, hessian: Vector) -> Vector:
        column_norms = np.append(self.form.sample.rows.column_norms, (1, 1))
        return hessian + np.diag(_RIDGE * hessian.diagonal() + np.abs(gradient) * column_norms / _MAX_SCORE_CHANGE)

    def _has_cancelled(self, gradient: Vector) -> bool:
        """Return whether the gradient is only rounding error, both in w and in the offsets."""
        errors = _ROUNDOFF_MULTIPLE * roundoff(len(self.form.sample)) * self.magnitudes
        parts = np.split(variables_of(self.form), [self.form.sample.shape[1]])
        return all(np.linalg.norm(gradient[part]) <= np.linalg.norm(errors[part]) for part in parts)
