"""The one-class SVM: the hyperplane that keeps most rows furthest from the origin (Schölkopf, Platt, Shawe-Taylor,
Smola and Williamson, "Estimating the support of a high-dimensional distribution", 2001).

ν is at least the fraction of rows left outside. S is the sum of the weights, and b is minus the paper's ρ.
"""

from typing import Any, Self

from svm_cvx.base import lazy_cvxpy as cp
from svm_cvx.explain.boundary import boundary_error
from svm_cvx.prediction.predictors import Detector, Predictor
from svm_cvx.reduction.letters import SLACK, Letters
from svm_cvx.reduction.statement import Constraint, DualStatement, Statement
from svm_cvx.reduction.symbols import Symbols
from svm_cvx.reduction.unlabelled import INSIDE_ON_OUTSIDE, OUTSIDE_AND_INSIDE, Unlabelled, without_labels
from svm_cvx.reduction.values import Facts, UserValues
from svm_cvx.standard.declaration import Declaration
from svm_cvx.standard.form import Notation
from svm_cvx.standard.losses import Hinge, Loss
from svm_cvx.standard.offsets import Offsets
from svm_cvx.standard.sample import Sample


class OneClassValues(UserValues):
    """Scores are ≥ 0 inside. The margin is the hyperplane's distance from the origin, |b|/‖w‖."""

    predictor_type = Detector
    kinds = INSIDE_ON_OUTSIDE

    @property
    def target_margin(self) -> float:
        return abs(self.b)

    def _new_predictor(self) -> Predictor:
        error = boundary_error(self.form, self.verdict, self.only_proves_zero)
        return super()._new_predictor().with_boundary_error(error)

    def facts(self) -> Facts:
        return [self._fact_of_b()]


class OneClass(Unlabelled):
    title = "one-class"
    builder = "one_class"
    values_type = OneClassValues

    @classmethod
    def _on_data(cls, sample: Sample, y: Any, sample_weight: Any, fit_intercept: bool, **fields: Any) -> Self:
        return cls(sample=without_labels(sample, sample_weight).validated(), classes=OUTSIDE_AND_INSIDE, **fields)

    def _primal(self, t: Symbols) -> Declaration:
        """min ½‖w‖² + νSb + Σ sᵢξᵢ  subject to  w·xᵢ + b ≥ −ξᵢ  and  ξ ≥ 0."""
        w, b, xi = t.w(), t.b(), t.per_row("xi")
        return Declaration.of(
            cp.Minimize(t.Omega(w) + self.nu * t.S * b + t.s @ xi),
            margin=t.X @ w + b >= -xi,
            slack=xi >= 0,
            **t.constraints.declared(w),
        )

    def _dual(self, t: Symbols) -> Declaration:
        """max −½‖w‖²  subject to  w = Σαᵢxᵢ,  0 ≤ α ≤ s  and  Σαᵢ = νS."""
        alpha = t.per_row("alpha")
        half_squared_norm, constraints = t.Omega_star(alpha)
        return Declaration.of(
            cp.Maximize(-half_squared_norm),
            **constraints,
            nonnegative=alpha >= 0,
            box=alpha <= t.s,
            balance=cp.sum(alpha) - self.nu * t.S == 0,
        )

    def _statement(self, t: Letters) -> Statement:
        alpha, mass = r"\alpha_i", rf"\sum_i \alpha_i = \nu {t.S}"
        return Statement(
            r"w, b, \xi",
            rf"{t.Omega} + \nu {t.S} b + {t.sum} \xi_i",
            [Constraint(alpha, rf"w \cdot {t.x} + b \ge -\xi_i", rf"w \cdot {t.x} + b + \xi_i"), SLACK, *t.own],
            [f"w = {t.v(alpha)}", mass, rf"\alpha_i + \beta_i = {t.weighted()}"],
            DualStatement(r"\alpha", t.dual_of(alpha)[0], [rf"0 \le \alpha_i \le {t.weighted()}", mass]),
        )

    def _loss(self) -> Loss:
        return Hinge(1.0)

    def _offsets(self) -> Offsets:
        return Offsets(balance=self.nu * self.total_weight)

    def _target_size(self) -> float:
        return 0.0

    def _notation(self) -> Notation:
        conditions = {
            "stationarity": "w = Σαᵢxᵢ",
            "balance": "Σαᵢ = νS",
            "slack_stationarity": "αᵢ + βᵢ = sᵢ",
            "primal_feasibility": "f(xᵢ) ≥ −ξᵢ, ξ ≥ 0",
            "dual_feasibility": "0 ≤ α ≤ s",
            "margin_slackness": "αᵢ(f(xᵢ) + ξᵢ) = 0",
        }
        return Notation(conditions, margin_residual="−f(x)", cost="s")

    def _why_constant(self, values: UserValues) -> str:
        return (
            "The rows lie around the origin, as centred rows do, so no hyperplane keeps them from it. "
            "Use the RBF kernel, or svdd."
        )
