"""The one-class SVM, which separates most rows from the origin by the widest margin (Schölkopf, Platt, Shawe-Taylor,
Smola and Williamson, "Estimating the support of a high-dimensional distribution", 2001).

At most a fraction ν of the rows is left outside. Row i has the weight sᵢ, S is Σsᵢ, and b is minus the paper's ρ.
In the standard form every sign is +1, every target is 0, and the balance is νS.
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
    """The values of a one-class SVM. Scores are ≥ 0 inside. The margin |b|/‖w‖ is measured from the origin."""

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
        w = t.w()
        b = t.b()
        xi = t.per_row("xi")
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
        alpha = r"\alpha_i"
        mass = rf"\sum_i \alpha_i = \nu {t.S}"
        margin = Constraint(alpha, rf"w \cdot {t.x} + b \ge -\xi_i", rf"w \cdot {t.x} + b + \xi_i")
        penalty_term, _ = t.dual_of(alpha)
        return Statement(
            variables=r"w, b, \xi",
            objective=rf"{t.Omega} + \nu {t.S} b + {t.sum} \xi_i",
            constraints=[margin, SLACK, *t.own],
            stationarity=[f"w = {t.v(alpha)}", mass, rf"\alpha_i + \beta_i = {t.weighted()}"],
            dual=DualStatement(r"\alpha", penalty_term, [rf"0 \le \alpha_i \le {t.weighted()}", mass]),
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
            "The rows lie around the origin, as centred rows do, so no hyperplane separates them from it. "
            "Use the RBF kernel, or svdd."
        )
