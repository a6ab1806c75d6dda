"""Quantile regression, by the pinball loss (Takeuchi, Le, Sears and Smola, "Nonparametric quantile estimation", 2006).

About a fraction τ of the rows ends below f. Cᵢ is C times the weight sᵢ. In the standard form, a row's term for lying
above f has the weight τsᵢ, and its term for lying below has the weight (1 − τ)sᵢ.
"""

from dataclasses import dataclass

from svm_cvx.base import lazy_cvxpy as cp
from svm_cvx.base.arrays import Vector
from svm_cvx.reduction.letters import Letters
from svm_cvx.reduction.regression import CONDITIONS, Regression, stated_tube
from svm_cvx.reduction.statement import DualStatement, Statement
from svm_cvx.reduction.symbols import Symbols
from svm_cvx.standard.declaration import Declaration
from svm_cvx.standard.form import Notation
from svm_cvx.standard.losses import Hinge, Loss


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class QuantileRegression(Regression):
    quantile: float

    title = "quantile regression"
    builder = "quantile_regression"
    parameter_names = ("C", "quantile")

    def _primal(self, t: Symbols) -> Declaration:
        """min ½‖w‖² + Σ Cᵢ(τξᵢ + (1 − τ)ξ*ᵢ)  subject to  −ξ*ᵢ ≤ yᵢ − f(xᵢ) ≤ ξᵢ  and  ξ, ξ* ≥ 0."""
        tau = self.quantile
        w = t.w()
        xi = t.per_row("xi")
        xi_star = t.per_row("xi_star")
        f = t.X @ w + t.b()
        return Declaration.of(
            cp.Minimize(t.Omega(w) + self.C * (t.s @ (tau * xi + (1 - tau) * xi_star))),
            above=t.y - f <= xi,
            below=f - t.y <= xi_star,
            slack=xi >= 0,
            slack_star=xi_star >= 0,
            **t.constraints.declared(w),
        )

    def _dual(self, t: Symbols) -> Declaration:
        """max Σ yᵢαᵢ − ½‖Σαᵢxᵢ‖²  subject to  (τ − 1)Cᵢ ≤ αᵢ ≤ τCᵢ  and  Σαᵢ = 0."""
        tau = self.quantile
        alpha = t.per_row("alpha")
        conjugate, constraints = t.dual_of(alpha)
        return Declaration.of(
            cp.Maximize(t.y @ alpha - conjugate),
            **constraints,
            box=alpha <= tau * self.C * t.s,
            box_star=alpha >= (tau - 1) * self.C * t.s,
        )

    def _statement(self, t: Letters) -> Statement:
        C = t.weighted("C")
        tube, stationarity = stated_tube(t, "", rf"\tau {C}", rf"(1 - \tau) {C}")
        penalty_term, constraints = t.dual_of(r"\alpha_i")
        box = rf"(\tau - 1) {C} \le \alpha_i \le \tau {C}"
        return Statement(
            variables=rf"{t.w_b}, \xi, \xi^*",
            objective=rf"{t.Omega} + C {t.sum} \left(\tau \xi_i + (1 - \tau) \xi^*_i\right)",
            constraints=tube,
            stationarity=stationarity,
            dual=DualStatement(r"\alpha", rf"\sum_i y_i \alpha_i{penalty_term}", [box, *constraints]),
        )

    def _loss(self) -> Loss:
        return Hinge(self.C)

    def weight_slopes(self, losses: Vector, of_offsets: float) -> Vector:
        return losses.reshape(-1, 2) @ [self.quantile, 1 - self.quantile]

    def _notation(self) -> Notation:
        conditions = {
            "slack_stationarity": "|αᵢ| + βᵢ = τCᵢ above f, (1 − τ)Cᵢ below",
            "primal_feasibility": "|yᵢ − f(xᵢ)| ≤ ξᵢ",
            "dual_feasibility": "(τ − 1)C ≤ α ≤ τC",
            "margin_slackness": "α±ᵢ(ξᵢ ∓ (yᵢ − f(xᵢ))) = 0",
        }
        return Notation(CONDITIONS | conditions, margin_residual="|y − f(x)|", cost="its bound")
