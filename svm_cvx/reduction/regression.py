"""The base class of the regressions, and their solutions' values.

Row i has two terms. Term 2i has the sign +1, and has a loss where the target lies above f. Term 2i + 1 has the sign −1,
and has a loss where the target lies below. Their multipliers are α⁺ and α⁻, and the user's α is α⁺ − α⁻.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from svm_cvx.base.arrays import Indices, Vector, tiles
from svm_cvx.base.extended import exact_sum
from svm_cvx.data import validation
from svm_cvx.data.terms import Terms, by_row
from svm_cvx.explain.completion import check_point
from svm_cvx.kkt.checker import DEFAULT_TOL, Verdict
from svm_cvx.prediction.predictors import Regressor
from svm_cvx.reduction.letters import SLACK, SLACK_STAR, Letters
from svm_cvx.reduction.scored_rows import TUBE_KINDS
from svm_cvx.reduction.statement import Constraint
from svm_cvx.reduction.textbook import Textbook
from svm_cvx.reduction.values import Facts, UserValues
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.points import Point
from svm_cvx.standard.sample import Sample

_TARGETS_AT_ONCE = 2**13  # few enough for the temporary arrays of an exact sum to stay in the processor's cache
_PROBES = 1000  # about this many targets are used to estimate the spread of all

CONDITIONS = {"stationarity": "w = Σαᵢxᵢ", "balance": "Σαᵢ = 0"}
DIFFERENCE = r"\left(\alpha_i - \alpha^*_i\right)"


@dataclass(frozen=True, eq=False)
class RegressionValues(UserValues):
    """The values of a regression. α is positive on the rows above f, and negative on those below."""

    given_epsilon: float | None = None  # ε, if it is a parameter and not a variable

    predictor_type = Regressor
    kinds = TUBE_KINDS

    @cached_property
    def alpha(self) -> Vector:
        """α⁺ − α⁻, for each row."""
        return by_row(self.verdict.answer.alpha * self.form.signs, 2)

    @cached_property
    def beta(self) -> Vector:
        """The multiplier of ξ ≥ 0 on the side that the row lies on."""
        alpha = _split(self.form, self.alpha)
        return self.form.loss_of().beta(alpha)[_active_terms(alpha, self.margin_residuals)]

    @cached_property
    def xi(self) -> Vector:
        """How far each row lies outside the tube."""
        return by_row(np.maximum(self.margin_residuals, 0), 2)

    @property
    def epsilon(self) -> float:
        return max(self.verdict.answer.epsilon, 0.0) if self.given_epsilon is None else self.given_epsilon

    def facts(self) -> Facts:
        if self.given_epsilon is None and not self.form.offsets.has_epsilon:  # quantile regression has no tube
            return [self._fact_of_b()]
        return [("ε", f"{self.epsilon:.6g}"), self._fact_of_b()]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Regression(Textbook):
    """A problem that fits f to real targets. `targets` and `weights` have one entry for each row, not each term."""

    targets: Vector
    weights: Vector

    @classmethod
    def _on_data(cls, sample: Sample, y: Any, sample_weight: Any, fit_intercept: bool, **fields: Any) -> Self:
        y = validation.targets(y, len(sample))
        s = validation.some_weights(sample_weight, len(sample))
        signs = np.tile(np.array([1, -1], np.int8), len(y))
        targets = np.column_stack([y, -y]).ravel()
        errors = None
        epsilon = fields.get("epsilon")
        if epsilon:  # ±y − ε is rounded, and the checker must allow for that error
            exact = [exact_sum(targets[span], -epsilon) for span in tiles(len(targets), _TARGETS_AT_ONCE)]
            errors = np.concatenate([np.abs(part.tail) for part in exact])
            targets = targets - epsilon
        tau = fields.get("quantile")
        fractions = (1.0, 1.0) if tau is None else (tau, 1 - tau)  # of a row's weight, for lying above f and below
        is_uniform = sample_weight is None and fractions == (1, 1)
        weights = np.broadcast_to(1.0, len(signs)) if is_uniform else np.outer(s, fractions).ravel()
        sample = replace(sample, terms=Terms(signs, targets, weights), target_errors=errors, may_shift=fit_intercept)
        return cls(sample=sample.validated(), fit_intercept=fit_intercept, targets=y, weights=s, **fields)

    @property
    def y(self) -> Vector:
        """The targets."""
        return self.targets

    @property
    def sample_weight(self) -> Vector:
        return self.weights

    def _target_size(self) -> float:
        """Return the targets' median absolute deviation: from their median, or without an offset, from 0.

        If that is 0, the mean deviation is used, then the median itself, and then 1.
        """
        used = self.targets if self.weights.all() else self.targets[self.weights > 0]
        y = used[:: 1 + len(used) // _PROBES]
        middle = np.median(y) if self.fit_intercept else 0.0
        return float(np.median(np.abs(y - middle)) or np.abs(used - middle).mean() or abs(middle) or 1.0)

    def standard_point(self, point: Point) -> Point:
        if point.alpha is None:
            return point
        alpha = validation.vector(point.alpha, "alpha", len(self.targets))
        return replace(point, alpha=_split(self.standard_form, alpha))

    def standard_slacks(self, point: Point, xi: Vector | None, beta: Vector | None) -> tuple[Any, Any]:
        """Give each row's ξ and β to the term on the side that the row lies on. The other term gets its best values."""
        form = self.standard_form
        verdict = check_point(form, point, DEFAULT_TOL)
        active = _active_terms(verdict.answer.alpha, form.margin_residuals(verdict.margins, verdict.answer.epsilon))

        def for_terms(given: Vector | None, defaults: Vector) -> Vector | None:
            if given is None:
                return None
            defaults[active] = given
            return defaults

        return for_terms(xi, np.zeros(len(form.sample))), for_terms(beta, form.loss_of().beta(verdict.answer.alpha))

    def _why_constant(self, values: UserValues) -> str | None:
        if self.C > 0 and values.objective == 0:
            has_width = self.parameters.get("epsilon")
            return "One constant fits every target" + (" to within ε. Lower epsilon." if has_width else ".")
        return super()._why_constant(values)

    def user_values(self, verdict: Verdict, has_exact_zeros: bool) -> UserValues:
        return RegressionValues(
            self.title,
            self.standard_form,
            self.y,
            None,
            verdict,
            has_exact_zeros,
            given_epsilon=self.parameters.get("epsilon"),
        )


def stated_tube(t: Letters, width: str, slope: str, slope_star: str) -> tuple[list[Constraint], list[str]]:
    """Return a regression's constraints and its stationarity conditions, in LaTeX.

    `width` is the tube's half-width with a trailing plus sign, or empty. The slopes are those of the costs of ξ and ξ*.
    """
    above = Constraint(r"\alpha_i", rf"y_i - {t.f} \le {width}\xi_i", rf"{width}\xi_i - y_i + {t.f}")
    below = Constraint(r"\alpha^*_i", rf"{t.f} - y_i \le {width}\xi^*_i", rf"{width}\xi^*_i + y_i - {t.f}")
    in_slacks = [rf"\alpha_i + \beta_i = {slope}", rf"\alpha^*_i + \beta^*_i = {slope_star}"]
    return [above, below, SLACK, SLACK_STAR, *t.own], [*t.stationarity(DIFFERENCE), *in_slacks]


def _split(form: StandardForm, alpha: Vector) -> Vector:
    """Return α⁺ and α⁻ in the order of the terms, from each row's α⁺ − α⁻."""
    return np.maximum(form.signs * alpha.repeat(2), 0)


def _active_terms(alpha: Vector, margin_residuals: Vector) -> Indices:
    """Return the index of each row's term with the larger α, or if those are equal, with the larger margin residual."""
    is_below = np.where(
        alpha[::2] == alpha[1::2], margin_residuals[1::2] > margin_residuals[::2], alpha[1::2] > alpha[::2]
    )
    return np.arange(0, len(alpha), 2) + is_below
