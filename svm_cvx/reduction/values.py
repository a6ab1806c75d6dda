"""Converting a checked point of the standard form back to the user's row order and units."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from svm_cvx.base.arrays import Indices, Vector
from svm_cvx.base.errors import UnsupportedError
from svm_cvx.base.roundoff import EPS
from svm_cvx.base.threads import serial_blas
from svm_cvx.data.row_view import unviewed
from svm_cvx.data.terms import by_row
from svm_cvx.explain.offset import offset_interval
from svm_cvx.kkt.checker import Verdict
from svm_cvx.kkt.measure import largest_norm
from svm_cvx.kkt.report import KKTReport
from svm_cvx.prediction.predictors import Classifier, Detector, Predictor
from svm_cvx.reduction.scored_rows import CLASS_KINDS, ScoredRows
from svm_cvx.standard.form import StandardForm

Facts = list[tuple[str, str]]  # the lines of a printed solution, each as a name and a value

# However large the gap is, a row counts as on the margin only within this fraction of a typical margin residual.
_FARTHEST_ON_MARGIN = 1e-3


@dataclass(frozen=True, eq=False)
class UserValues:
    """The `Values` of a hard or soft margin. Subclasses override what differs, and add `rho`, `epsilon` or `radius`."""

    title: str  # of the problem
    form: StandardForm
    y: Vector
    classes: Any
    verdict: Verdict
    has_exact_zeros: bool  # whether α is exactly 0 off the support. A general solver leaves small values there
    is_for_prediction: bool = False  # if so, the point solves another problem, and α only expands w in the rows

    predictor_type: ClassVar[type[Predictor]] = Classifier
    kinds: ClassVar[tuple[str, ...]] = CLASS_KINDS  # the kinds of row in `Solution.to_pandas`

    # The variables and multipliers.

    @property
    def w(self) -> Vector | None:
        return self.verdict.answer.w

    @property
    def b(self) -> float:
        return self.verdict.answer.b

    @property
    def b_interval(self) -> tuple[float, float]:
        return offset_interval(self.form, self.verdict)

    @property
    def alpha(self) -> Vector:
        return self.verdict.answer.alpha

    @cached_property
    def beta(self) -> Vector:
        return self.form.loss_of().beta(self.alpha)

    @cached_property
    def xi(self) -> Vector:
        return self.form.notation.factor * self.form.loss.least_slack(self.margin_residuals)

    @property
    def multipliers(self) -> tuple[Vector, ...]:
        return self.form.constraints.unflatten(self.form.notation.factor * self.verdict.answer.mu)

    @property
    def objective(self) -> float:
        return self.verdict.report.primal_objective

    @property
    def objective_scale(self) -> float:
        return self.form.notation.factor * self.verdict.scale

    @property
    def standard(self) -> "UserValues":
        return self

    def quantity(self, name: str) -> float | None:
        """Return `rho`, `epsilon` or `radius` by name, or None if the problem has no such quantity."""
        return getattr(self, name, None)

    def in_user_units(self, report: KKTReport) -> KKTReport:
        """Return the report unchanged. For a builder's problem, the checker gives P and D in the user's units."""
        return report

    # The support vectors.

    @cached_property
    def support(self) -> Indices:
        """The sorted indices of the support vectors."""
        return np.flatnonzero(self.alpha) if self.has_exact_zeros else self.supporting_rows()

    @property
    def support_count(self) -> int:
        return len(self.support)

    def supporting_rows(self) -> Indices:
        """Return the sorted rows that have a term in `supporting_terms`."""
        return np.unique(self.supporting_terms() // self.form.sample.multiplicity)

    def supporting_terms(self) -> Indices:
        """Return the terms with α > 0. If α has no exact zeros, `outweighs` decides which α count as 0."""
        form = self.form
        answer = self.verdict.answer
        if self.has_exact_zeros:
            return np.flatnonzero(answer.alpha)
        beyond = np.maximum(-self.margin_residuals, 0) / form.residual_scale(answer.b, answer.epsilon)
        return np.flatnonzero(outweighs(answer.alpha, beyond) & (form.weights > 0))

    # The margin.

    @property
    def margin_residuals(self) -> Vector:
        return self.form.margin_residuals(self.verdict.margins, self.verdict.answer.epsilon)

    @property
    def scores(self) -> Vector:
        """Each f(xᵢ), as the checker computed it."""
        return (self.verdict.margins * self.form.signs)[:: self.form.sample.multiplicity] + 0.0  # never −0.0

    @property
    def functional_margins(self) -> Vector:
        self._require_hyperplane("functional_margins")
        return self.verdict.margins

    @property
    def margin(self) -> float:
        """The geometric margin. Where rounding error leaves ‖w‖ uncertain, this is a lower bound."""
        self._require_hyperplane("margin")
        return math.inf if self.norm == 0 else self.target_margin / self.norm

    @property
    def target_margin(self) -> float:
        """The yf(x) of a row on the margin. The geometric margin is this divided by ‖w‖."""
        return 1.0

    @cached_property
    def norm(self) -> float:
        """‖w‖. Where rounding error leaves it uncertain, this is an upper bound."""
        if self._objective_vanishes:
            return 0.0
        with serial_blas(), np.errstate(all="ignore"):
            return largest_norm(self.form, self.verdict.answer, self.verdict.measured)

    @property
    def only_proves_zero(self) -> bool:
        """Whether a kernel solution has w = 0. Its α then cancels, and would predict only rounding error."""
        return self._objective_vanishes and not (self.form.sample.is_linear or self.form.target_size > 0)

    @property
    def _objective_vanishes(self) -> bool:
        return self.verdict.objectives_are_zero and not self.is_for_prediction

    def _require_hyperplane(self, what: str) -> None:
        if self.predictor_type not in (Classifier, Detector):
            raise UnsupportedError(f"{self.title} separates no classes, so it has no {what}. See xi.")

    # Prediction.

    @property
    def scorer(self) -> "UserValues":
        return self

    @property
    def is_classifier(self) -> bool:
        return self.predictor_type is Classifier

    def require_classifier(self, what: str) -> None:
        if not self.is_classifier:
            raise UnsupportedError(f"{what} is about classification, and this is a solution of {self.title}.")

    @cached_property
    def predictor(self) -> Predictor:
        return self._new_predictor()

    def savable_predictor(self) -> Predictor:
        return self.predictor

    def scored_rows(self, X: Any = None, y: Any = None) -> ScoredRows:
        target = self.target_margin if self.is_classifier else (self.quantity("epsilon") or 0.0)
        if X is not None:
            return ScoredRows.given(X, y, self.predictor, self.classes, target)
        sample = self.form.sample
        labels = self.y if self.is_classifier or self.classes is None else np.ones(len(self.y))
        rows = unviewed(sample.X)
        return ScoredRows(
            rows, labels, self.classes, self.predictor, target, sample.feature_names, is_in_order_of_losses=True
        )

    def _new_predictor(self) -> Predictor:
        sample = self.form.sample
        weights, centres = self._kernel_expansion() if self.w is None else (self.w, None)
        predictor = self.predictor_type(self.classes, sample.kernel, weights, self.b, centres, sample.feature_names)
        if self.predictor_type is not Classifier:
            return predictor
        scale = self.form.residual_scale(self.b, self.verdict.answer.epsilon)
        return predictor.with_resolution(np.fmin(scale, np.abs(self.verdict.margins).max() or scale))

    def _kernel_expansion(self) -> tuple[Vector, Any]:
        """Return the nonzero αᵢyᵢ and their rows. For a precomputed kernel, return all αᵢyᵢ and None."""
        sample = self.form.sample
        coefficients = by_row(self.verdict.answer.alpha * self.form.signs, sample.multiplicity)
        if self.only_proves_zero:
            coefficients = np.zeros(len(coefficients))
        if sample.kernel == "precomputed":
            return coefficients, None
        used = np.flatnonzero(coefficients)
        return coefficients[used], sample.rows_at(used)

    # Tables.

    def columns(self, gap: float) -> dict[str, Any]:
        """Return the columns of `Solution.to_pandas`."""
        return self.placed_rows(gap) | {"alpha": self.alpha, "beta": self.beta, "xi": self.xi}

    def placed_rows(self, gap: float) -> dict[str, Any]:
        """Return the columns "label", "score" and "kind". A one-class model has no labels."""
        import pandas as pd

        answer = self.verdict.answer
        y = self.y
        scores = self.scores
        near = margin_width(gap) * self.form.residual_scale(answer.b, answer.epsilon)
        margin_residuals = self.margin_residuals.reshape(len(y), -1).max(axis=1)
        # The index into `kinds` is 0 for a row beyond its margin, 1 for a row on it, and 2 for a row with slack.
        kinds = (margin_residuals >= -near).astype(np.int8) + (margin_residuals > near)
        columns: dict[str, Any] = {}
        if self.is_classifier:
            kinds[(scores > 0) != (y > 0)] = self.kinds.index("misclassified")
            columns["label"] = self.classes[(y > 0).astype(np.intp)]
        elif self.classes is None:
            columns["label"] = y
        kinds[np.isnan(scores)] = -1  # pandas' code for no category
        return columns | {"score": scores, "kind": pd.Categorical.from_codes(kinds, self.kinds)}

    @property
    def notes(self) -> tuple[str, ...]:
        return self.form.sample.notes

    def summary(self) -> Facts:
        facts = [*self.facts(), ("support vectors", f"{len(self.support):,} of {len(self.alpha):,} rows")]
        if self.w is not None and self.form.penalty.is_sparse:
            facts.append(("weights other than 0", f"{np.count_nonzero(self.w):,} of {len(self.w):,}"))
        if self.is_classifier:
            facts.append(("classes", f"{self.classes[0]} (−1), {self.classes[1]} (+1)"))
        return facts

    def facts(self) -> Facts:
        """Return the lines of the summary that differ between problems."""
        return [("margin", f"{self.margin:.6g}"), self._fact_of_b()]

    def _fact_of_b(self) -> tuple[str, str]:
        return fact_of_b(self.b, self.b_interval)


def fact_of_b(b: float, interval: tuple[float, float]) -> tuple[str, str]:
    """Return the summary's line for b, with the interval of optimal values if b is not unique."""
    low, high = interval
    return "b", f"{b:.6g} (any in [{low:.6g}, {high:.6g}])" if low < high else f"{b:.6g}"


def outweighs(alpha: Vector, beyond: Vector) -> Vector:
    """Return which rows are support vectors, for an α without exact zeros.

    At the optimum, either a row's α is 0 or its distance beyond the margin is. So the smaller of the two counts as 0,
    where α is relative to the largest α, and `beyond` is relative to a typical margin residual.
    """
    return alpha > alpha.max() * beyond


def margin_width(gap: float) -> float:
    """Return the relative distance within which a row counts as on the margin.

    A gap bounds ‖w − w*‖², so the scores are known only to about √gap.
    """
    return float(np.fmin(math.sqrt(max(gap, EPS)), _FARTHEST_ON_MARGIN))
