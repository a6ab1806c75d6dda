"""Finding out early that a linear problem without targets has the optimum w = 0, as when ν is too small.

There every row lies on the margin, so no working set helps and the margin residuals have no scale. But the proof is
only an α within its box that meets the dual's equalities and has Σαᵢyᵢxᵢ = 0, and that needs no scale. The damped
Newton method seeks it as αᵢ = Cᵢ·σ(dᵢ), with the logistic function σ, by minimising

    c·θ + Σ Cᵢ·log(1 + exp(dᵢ))   over θ = (w, b, ε),   where dᵢ = −ε − yᵢ(w·xᵢ + b),

and c·θ is the problem's linear term. If the same sum with the hinge is ever negative, a small multiple of that θ is
better than 0, and the search ends.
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

_PILOT_ROWS = 1000  # a subsample of so many settles most problems that are not degenerate
_PILOT_ROWS_PER_FEATURE = 10
_CANCELLED = 16  # times the rounding error of a sum, which is well within what the checker allows
_LONGEST = 4  # what a step in one weight may add to a score, roughly: rare features would overshoot
_RIDGE = 1e-12  # of the Hessian's diagonal, for columns that depend on each other
_NEGLIGIBLE = 1e-5  # of the mean α: a smaller one is set to 0, before the ridge hides its fall
_CLEARLY_NEGATIVE = 1e-6  # of the linear term's size: an objective nearer to 0 may be rounding error


def zero_optimum(form: StandardForm, run: Run, start: Iterate | None = None) -> Answer | None:
    """The answer w = 0 with its α, if that seems optimal. The checker decides."""
    sample = form.sample
    if form.target_size or not (sample.is_linear and is_narrow(sample) and form.constraints.admit_zero):
        return None
    m, n = sample.shape
    if start is not None and _cancels(form, start.alpha):
        return Answer(np.zeros(n), 0.0, start.alpha, np.zeros(len(form.constraints)))
    if start is not None and _beats_zero(form, theta_of(start)):
        return None
    mean_fraction = np.abs(form.offsets.right_sides).sum() / (form.loss.costs * form.weights.sum())
    loss = _LogisticLoss(form.loss.costs, _NEGLIGIBLE * mean_fraction)
    size = max(_PILOT_ROWS, _PILOT_ROWS_PER_FEATURE * n)
    if m > 4 * size:
        pilot, _ = _Logistic(subsample(form, size)[0], loss).search(run)
        if _beats_zero(form, pilot):
            return None
    theta, has_cancelled = _Logistic(form, loss).search(run)
    if not has_cancelled:
        return None
    alpha, _ = sample.rows.gather(partial(loss.alpha, theta=theta))
    return Answer(np.zeros(n), 0.0, alpha, np.zeros(len(form.constraints)))


def _cancels(form: StandardForm, alpha: Vector) -> bool:
    """Whether Σαᵢyᵢxᵢ is only the rounding error of a sum that is not empty."""
    rows = form.sample.rows
    error = _CANCELLED * roundoff(len(alpha)) * np.linalg.norm(rows.magnitudes(np.abs(alpha)))
    return bool(np.linalg.norm(rows.combine(alpha * form.signs)) < error)


def _beats_zero(form: StandardForm, theta: Vector) -> bool:
    """Whether the objective without its penalty is negative at θ."""
    (slack,) = form.sample.rows.total(partial(_total_slack, theta=theta))
    linear = linear_term_of(form) * theta
    return bool(form.loss.costs * slack + linear.sum() < -_CLEARLY_NEGATIVE * np.abs(linear).sum())


def _total_slack(block: Block, theta: Vector) -> tuple[float]:
    return (float(np.maximum(margin_residuals_at(block.load(), block.terms, theta), 0) @ block.terms.weights),)


@dataclass(frozen=True)
class _LogisticLoss:
    """The tasks on a block of rows."""

    cost: float
    least_fraction: float

    def alpha(self, block: Block, theta: Vector) -> tuple[Vector, float]:
        return self.cost * block.terms.weights * self._fractions(
            margin_residuals_at(block.load(), block.terms, theta)
        ), 0.0

    def derivatives(self, block: Block, theta: Vector) -> tuple[Vector, Vector, Vector]:
        """Σαᵢzᵢ, the Hessian, and Σαᵢ|zᵢ|."""
        X, terms = block.load(), block.terms
        fractions = self._fractions(margin_residuals_at(X, terms, theta))
        alpha = self.cost * terms.weights * fractions
        hessian = bordered_gram(X, terms.signs, alpha * (1 - fractions))
        return bordered_sum(X, terms.signs, alpha), hessian, np.append(abs(X).T @ alpha, [alpha.sum()] * 2)

    def slopes(self, terms: Terms, margin_residuals: Vector, lengths: Vector, rises: Vector) -> Vector:
        weighted = self.cost * terms.weights * rises
        return np.array([-self._fractions(margin_residuals - length * rises) @ weighted for length in lengths])

    def _fractions(self, margin_residuals: Vector) -> Vector:
        """αᵢ/Cᵢ."""
        fractions = expit(margin_residuals)
        fractions[fractions > 1 - _NEGLIGIBLE] = 1.0
        fractions[fractions < self.least_fraction] = 0.0
        return fractions


class _Logistic(Objective):
    """It has no penalty, and no constraints, since their multipliers are to be 0."""

    most_steps = 60  # an α that must be 0 falls by only a factor e in each

    def __init__(self, form: StandardForm, loss: _LogisticLoss) -> None:
        super().__init__(replace(form, constraints=Constraints.none(form.sample.shape[1])), residual_scale=1.0)
        self.loss = loss
        self.magnitudes = np.zeros(len(self.linear_term))  # Σαᵢ|zᵢ| at the last pass

    def search(self, run: Run) -> tuple[Vector, bool]:
        """The last θ, and whether its α cancels."""

        def is_last(step: NewtonStep) -> bool:
            return self._has_cancelled(step.gradient) or _beats_zero(self.form, step.end)

        theta, last = damped_newton(self, np.zeros(len(self.linear_term)), is_last, run)
        if last is None:
            return theta, False
        return (theta, True) if self._has_cancelled(last.gradient) else (last.end, False)

    def loss_derivatives(self, theta: Vector) -> tuple[Vector, Vector]:
        combination, hessian, self.magnitudes = self.form.sample.rows.total(partial(self.loss.derivatives, theta=theta))
        return combination, hessian

    def line_search(self, step: NewtonStep) -> float:
        return self.tabulated_search(step, self.loss.slopes)

    def penalty_curvature(self, theta: Vector) -> float:
        return 0.0

    def regularised(self, gradient: Vector, hessian: Vector) -> Vector:
        column_norms = np.append(self.form.sample.rows.column_norms, (1, 1))
        return hessian + np.diag(_RIDGE * hessian.diagonal() + np.abs(gradient) * column_norms / _LONGEST)

    def _has_cancelled(self, gradient: Vector) -> bool:
        """Whether the gradient is only rounding error, both in w and in the offsets."""
        errors = _CANCELLED * roundoff(len(self.form.sample)) * self.magnitudes
        parts = np.split(variables_of(self.form), [self.form.sample.shape[1]])
        return all(np.linalg.norm(gradient[part]) <= np.linalg.norm(errors[part]) for part in parts)
