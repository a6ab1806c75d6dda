"""Support vector regression, which ignores residuals within a tube of half-width ε.

ε is given in ε-SVR (Vapnik, "The nature of statistical learning theory", 1995), and a variable in ν-SVR (Schölkopf,
Smola, Williamson and Bartlett, "New support vector algorithms", 2000). Cᵢ is C times the weight sᵢ, and S is Σsᵢ.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from svm_cvx.base import lazy_cvxpy as cp
from svm_cvx.reduction.letters import Letters
from svm_cvx.reduction.regression import CONDITIONS, DIFFERENCE, Regression, stated_tube
from svm_cvx.reduction.statement import DualStatement, Statement
from svm_cvx.reduction.symbols import Symbols
from svm_cvx.standard.declaration import Declaration
from svm_cvx.standard.form import Notation
from svm_cvx.standard.losses import Hinge, Loss, power_loss
from svm_cvx.standard.offsets import Offsets, offsets_for

_TUBE = CONDITIONS | {
    "mass": "Σ|αᵢ| = CνS, or less if ε = 0",
    "slack_stationarity": "|αᵢ| + βᵢ = Cᵢ",
    "primal_feasibility": "|yᵢ − f(xᵢ)| ≤ ε + ξᵢ, ξ ≥ 0",
    "dual_feasibility": "|α| ≤ C",
    "margin_slackness": "α±ᵢ(ε + ξᵢ ∓ (yᵢ − f(xᵢ))) = 0",
}
_SUM = r"\left(\alpha_i + \alpha^*_i\right)"
_CURVED = {"slack_stationarity": "|αᵢ| + βᵢ = p·Cᵢ·ξᵢ^(p−1)", "dual_feasibility": "αᵢ = 0 where Cᵢ = 0"}


def _within_tube(
    t: Symbols, w: cp.Variable, epsilon: Any, xi: cp.Variable, xi_star: cp.Variable
) -> dict[str, cp.Constraint]:
    f = t.X @ w + t.b()
    return {
        "above": t.y - f <= epsilon + xi,
        "below": f - t.y <= epsilon + xi_star,
        "slack": xi >= 0,
        "slack_star": xi_star >= 0,
        **t.constraints.declared(w),
    }


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class EpsilonRegression(Regression):
    epsilon: float

    title = "ε-SVR"
    builder = "svr"
    parameter_names = ("C", "epsilon", "p")

    def _primal(self, t: Symbols) -> Declaration:
        """min Ω(w) + Σ Cᵢ(ξᵢᵖ + ξ*ᵢᵖ)  subject to  −ε − ξ*ᵢ ≤ yᵢ − f(xᵢ) ≤ ε + ξᵢ  and  ξ, ξ* ≥ 0."""
        w, xi, xi_star = t.w(), t.per_row("xi"), t.per_row("xi_star")
        return Declaration.of(
            cp.Minimize(t.Omega(w) + self.C * (t.s @ (t.cones.power(xi, self.p) + t.cones.power(xi_star, self.p)))),
            **_within_tube(t, w, self.epsilon, xi, xi_star),
        )

    def _dual(self, t: Symbols) -> Declaration:
        """max Σ yᵢ(αᵢ − α*ᵢ) − ε·Σ(αᵢ + α*ᵢ) − Ω*(Σ(αᵢ − α*ᵢ)xᵢ)  subject to  α, α* ≥ 0  and  Σ(αᵢ − α*ᵢ) = 0.

        As in the soft margin, p = 1 adds the box αᵢ + α*ᵢ ≤ Cᵢ, and p > 1 takes away the conjugate Σφᵢ(αᵢ + α*ᵢ).
        """
        alpha, alpha_star, C, p = t.per_row("alpha"), t.per_row("alpha_star"), self.C, self.p
        conjugate, constraints = t.dual_of(alpha - alpha_star)
        objective = t.y @ (alpha - alpha_star) - self.epsilon * cp.sum(alpha + alpha_star) - conjugate
        constraints |= {"nonnegative": alpha >= 0, "nonnegative_star": alpha_star >= 0}
        if p == 1:
            return Declaration.of(cp.Maximize(objective), **constraints, box=alpha + alpha_star <= C * t.s)
        q, ratio = p / (p - 1), t.per_row("ratio")
        return Declaration.of(
            cp.Maximize(objective - (p - 1) * C * (t.s @ t.cones.power(ratio, q))),
            **constraints,
            conjugate=alpha + alpha_star - p * C * cp.multiply(t.s, ratio) == 0,
        )

    def _statement(self, t: Letters) -> Statement:
        (of_w, constraints), (of_xi, box) = t.dual_of(DIFFERENCE), t.conjugate(r"\alpha_i + \alpha^*_i")
        xi, xi_star = r"\xi_i", r"\xi^*_i"
        return Statement(
            rf"{t.w_b}, \xi, \xi^*",
            rf"{t.Omega} + C {t.sum} \left({t.power(xi)} + {t.power(xi_star)}\right)",
            *stated_tube(t, r"\varepsilon + ", t.slope(xi), t.slope(xi_star)),
            DualStatement(
                r"\alpha, \alpha^*",
                rf"\sum_i y_i {DIFFERENCE} - \varepsilon \sum_i {_SUM}{of_w}{of_xi}",
                [r"0 \le \alpha_i", r"0 \le \alpha^*_i", *box, *constraints],
            ),
        )

    def _loss(self) -> Loss:
        return power_loss(self.C, self.p)

    def _notation(self) -> Notation:
        return Notation(_TUBE if self.p == 1 else _TUBE | _CURVED, margin_residual="|y − f(x)| − ε")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class NuRegression(Regression):
    nu: float

    title = "ν-SVR"
    builder = "nu_svr"
    parameter_names = ("C", "nu")

    def _primal(self, t: Symbols) -> Declaration:
        """min ½‖w‖² + CνSε + Σ Cᵢ(ξᵢ + ξ*ᵢ), over ε too, with the constraints of ε-SVR."""
        w, epsilon, xi, xi_star = t.w(), cp.Variable(name="epsilon"), t.per_row("xi"), t.per_row("xi_star")
        return Declaration.of(
            cp.Minimize(t.Omega(w) + self.C * (self.nu * t.S * epsilon + t.s @ (xi + xi_star))),
            **_within_tube(t, w, epsilon, xi, xi_star),
        )

    def _dual(self, t: Symbols) -> Declaration:
        """The dual of ε-SVR, with Σ(αᵢ + α*ᵢ) = CνS in place of the term in ε."""
        alpha, alpha_star = t.per_row("alpha"), t.per_row("alpha_star")
        conjugate, constraints = t.dual_of(alpha - alpha_star)
        return Declaration.of(
            cp.Maximize(t.y @ (alpha - alpha_star) - conjugate),
            **constraints,
            nonnegative=alpha >= 0,
            nonnegative_star=alpha_star >= 0,
            box=alpha <= self.C * t.s,
            box_star=alpha_star <= self.C * t.s,
            mass=cp.sum(alpha + alpha_star) - self.C * self.nu * t.S == 0,
        )

    def _statement(self, t: Letters) -> Statement:
        (of_w, constraints), C, mass = t.dual_of(DIFFERENCE), t.weighted("C"), rf"\sum_i {_SUM} = C \nu {t.S}"
        tube, stationarity = stated_tube(t, r"\varepsilon + ", C, C)
        return Statement(
            rf"{t.w_b}, \varepsilon, \xi, \xi^*",
            rf"{t.Omega} + C \nu {t.S} \varepsilon + C {t.sum} \left(\xi_i + \xi^*_i\right)",
            tube,
            [*stationarity, mass],
            DualStatement(
                r"\alpha, \alpha^*",
                rf"\sum_i y_i {DIFFERENCE}{of_w}",
                [rf"0 \le \alpha_i \le {C}", rf"0 \le \alpha^*_i \le {C}", *constraints, mass],
            ),
        )

    def _loss(self) -> Loss:
        return Hinge(self.C)

    def _offsets(self) -> Offsets:
        return offsets_for(self.fit_intercept, mass=self.C * self.nu * self.total_weight)

    def _notation(self) -> Notation:
        return Notation(_TUBE, margin_residual="|y − f(x)| − ε")
