"""The soft margin (Cortes and Vapnik, "Support-vector networks", 1995).

Row i may fall short of its margin by a slack ξᵢ, at the cost Cᵢξᵢᵖ. Cᵢ is C times the row's weight sᵢ.
"""

from typing import Any

from svm_cvx.base import lazy_cvxpy as cp
from svm_cvx.data import validation
from svm_cvx.reduction.classification import Classification
from svm_cvx.reduction.letters import SLACK, Letters
from svm_cvx.reduction.statement import Constraint, DualStatement, Statement
from svm_cvx.reduction.symbols import Symbols
from svm_cvx.standard.declaration import Declaration
from svm_cvx.standard.losses import Loss, power_loss


class SoftMargin(Classification):
    title = "soft"
    parameter_names = ("C", "p")

    @classmethod
    def _checked(cls, parameters: dict[str, Any]) -> dict[str, float]:
        validation.number(parameters["C"], "C", at_least=0, remedy="For C = ∞ use the hard margin.")
        return super()._checked(parameters)

    def _primal(self, t: Symbols) -> Declaration:
        """min Ω(w) + Σ Cᵢξᵢᵖ  subject to  yᵢ(w·xᵢ + b) ≥ 1 − ξᵢ  and  ξ ≥ 0."""
        w = t.w()
        b = t.b()
        xi = t.per_row("xi")
        return Declaration.of(
            cp.Minimize(t.Omega(w) + self.C * (t.s @ t.cones.power(xi, self.p))),
            margin=cp.multiply(t.y, t.X @ w + b) >= 1 - xi,
            slack=xi >= 0,
            **t.constraints.declared(w),
        )

    def _dual(self, t: Symbols) -> Declaration:
        """max Σαᵢ − Ω*(Σαᵢyᵢxᵢ)  subject to  α ≥ 0  and  Σαᵢyᵢ = 0.

        For p = 1 there is also the box αᵢ ≤ Cᵢ. For p > 1 the loss's conjugate Σφᵢ(αᵢ) is subtracted instead.
        """
        C, p = self.C, self.p
        alpha = t.per_row("alpha")
        conjugate, constraints = t.dual_of(alpha, t.y)
        objective = cp.sum(alpha) - conjugate
        constraints |= {"nonnegative": alpha >= 0}
        if p == 1:
            return Declaration.of(cp.Maximize(objective), **constraints, box=alpha <= C * t.s)
        # φᵢ(α) = (p − 1)·Cᵢ·ratio^q, where α = pCᵢ·ratio. This form needs no division, and Cᵢ = 0 forces α = 0.
        q = p / (p - 1)
        ratio = t.per_row("ratio")
        return Declaration.of(
            cp.Maximize(objective - (p - 1) * C * (t.s @ t.cones.power(ratio, q))),
            **constraints,
            conjugate=alpha - p * C * cp.multiply(t.s, ratio) == 0,
        )

    def _statement(self, t: Letters) -> Statement:
        xi = r"\xi_i"
        margin = Constraint(r"\alpha_i", rf"y_i {t.f} \ge 1 - \xi_i", rf"y_i {t.f} - 1 + \xi_i")
        penalty_term, constraints = t.dual_of(r"\alpha_i y_i")
        loss_term, box = t.conjugate(r"\alpha_i")
        dual_objective = rf"\sum_i \alpha_i{penalty_term}{loss_term}"
        return Statement(
            variables=rf"{t.w_b}, \xi",
            objective=f"{t.Omega} + C {t.sum} {t.power(xi)}",
            constraints=[margin, SLACK, *t.own],
            stationarity=[*t.stationarity(r"\alpha_i y_i"), rf"\alpha_i + \beta_i = {t.slope(xi)}"],
            dual=DualStatement(r"\alpha", dual_objective, [r"0 \le \alpha_i", *box, *constraints]),
        )

    def _loss(self) -> Loss:
        return power_loss(self.C, self.p)
