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

_TUBE_CONDITIONS = CONDITIONS | {
    "mass": "Σ|αᵢ| = CνS, or less if ε = 0",
    "slack_stationarity": "|αᵢ| + βᵢ = Cᵢ",
    "primal_feasibility": "|yᵢ − f(xᵢ)| ≤ ε + ξᵢ, ξ ≥ 0",
    "dual_feasibility": "|α| ≤ C",
    "margin_slackness": "α±ᵢ(ε + ξᵢ ∓ (yᵢ − f(xᵢ))) = 0",
}
_POWER_CONDITIONS = {"slack_stationarity": "|αᵢ| + βᵢ = p·Cᵢ·ξᵢ^(p−1)", "dual_feasibility": "αᵢ = 0 where Cᵢ = 0"}
_SUM = r"\left(\alpha_i + \alpha^*_i\right)"


def _within_tube(
    t: Symbols, w: cp.Variable, epsilon: Any, xi: cp.Variable, xi_star: cp.Variable
) -> dict[str, cp.Constraint]:
    """Return the primal constraints that ε-SVR and ν-SVR share, by name."""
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
        w = t.w()
        xi = t.per_row("xi")
        xi_star = t.per_row("xi_star")
        return Declaration.of(
            cp.Minimize(t.Omega(w) + self.C * (t.s @ (t.cones.power(xi, self.p) + t.cones.power(xi_star, self.p)))),
            **_within_tube(t, w, self.epsilon, xi, xi_star),
        )

    def _dual(self, t: Symbols) -> Declaration:
        """max Σ yᵢ(αᵢ − α*ᵢ) − ε·Σ(αᵢ + α*ᵢ) − Ω*(Σ(αᵢ − α*ᵢ)xᵢ)  subject to  α, α* ≥ 0  and  Σ(αᵢ − α*ᵢ) = 0.

        For p = 1 there is also the box αᵢ + α*ᵢ ≤ Cᵢ. For p > 1 the conjugate Σφᵢ(αᵢ + α*ᵢ) is subtracted instead.
        """
        C, p = self.C, self.p
        alpha = t.per_row("alpha")
        alpha_star = t.per_row("alpha_star")
        conjugate, constraints = t.dual_of(alpha - alpha_star)
        objective = t.y @ (alpha - alpha_star) - self.epsilon * cp.sum(alpha + alpha_star) - conjugate
        constraints |= {"nonnegative": alpha >= 0, "nonnegative_star": alpha_star >= 0}
        if p == 1:
            return Declaration.of(cp.Maximize(objective), **constraints, box=alpha + alpha_star <= C * t.s)
        q = p / (p - 1)
        ratio = t.per_row("ratio")  # (α + α*)/pCᵢ, as in the soft margin's dual
        return Declaration.of(
            cp.Maximize(objective - (p - 1) * C * (t.s @ t.cones.power(ratio, q))),
            **constraints,
            conjugate=alpha + alpha_star - p * C * cp.multiply(t.s, ratio) == 0,
        )

    def _statement(self, t: Letters) -> Statement:
        xi, xi_star = r"\xi_i", r"\xi^*_i"
        tube, stationarity = stated_tube(t, r"\varepsilon + ", t.slope(xi), t.slope(xi_star))
        penalty_term, constraints = t.dual_of(DIFFERENCE)
        loss_term, box = t.conjugate(r"\alpha_i + \alpha^*_i")
        return Statement(
            variables=rf"{t.w_b}, \xi, \xi^*",
            objective=rf"{t.Omega} + C {t.sum} \left({t.power(xi)} + {t.power(xi_star)}\right)",
            constraints=tube,
            stationarity=stationarity,
            dual=DualStatement(
                r"\alpha, \alpha^*",
                rf"\sum_i y_i {DIFFERENCE} - \varepsilon \sum_i {_SUM}{penalty_term}{loss_term}",
                [r"0 \le \alpha_i", r"0 \le \alpha^*_i", *box, *constraints],
            ),
        )

    def _loss(self) -> Loss:
        return power_loss(self.C, self.p)

    def _notation(self) -> Notation:
        conditions = _TUBE_CONDITIONS if self.p == 1 else _TUBE_CONDITIONS | _POWER_CONDITIONS
        return Notation(conditions, margin_residual="|y − f(x)| − ε")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class NuRegression(Regression):
    nu: float

    title = "ν-SVR"
    builder = "nu_svr"
    parameter_names = ("C", "nu")

    def _primal(self, t: Symbols) -> Declaration:
        """min ½‖w‖² + CνSε + Σ Cᵢ(ξᵢ + ξ*ᵢ), over ε too, with the constraints of ε-SVR."""
        w = t.w()
        epsilon = cp.Variable(name="epsilon")
        xi = t.per_row("xi")
        xi_star = t.per_row("xi_star")
        return Declaration.of(
            cp.Minimize(t.Omega(w) + self.C * (self.nu * t.S * epsilon + t.s @ (xi + xi_star))),
            **_within_tube(t, w, epsilon, xi, xi_star),
        )

    def _dual(self, t: Symbols) -> Declaration:
        """Return the dual of ε-SVR, with Σ(αᵢ + α*ᵢ) = CνS in place of the term in ε."""
        alpha = t.per_row("alpha")
        alpha_star = t.per_row("alpha_star")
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
        C = t.weighted("C")
        mass = rf"\sum_i {_SUM} = C \nu {t.S}"
        tube, stationarity = stated_tube(t, r"\varepsilon + ", C, C)
        penalty_term, constraints = t.dual_of(DIFFERENCE)
        return Statement(
            variables=rf"{t.w_b}, \varepsilon, \xi, \xi^*",
            objective=rf"{t.Omega} + C \nu {t.S} \varepsilon + C {t.sum} \left(\xi_i + \xi^*_i\right)",
            constraints=tube,
            stationarity=[*stationarity, mass],
            dual=DualStatement(
                r"\alpha, \alpha^*",
                rf"\sum_i y_i {DIFFERENCE}{penalty_term}",
                [rf"0 \le \alpha_i \le {C}", rf"0 \le \alpha^*_i \le {C}", *constraints, mass],
            ),
        )

    def _loss(self) -> Loss:
        return Hinge(self.C)

    def _offsets(self) -> Offsets:
        return offsets_for(self.fit_intercept, mass=self.C * self.nu * self.total_weight)

    def _notation(self) -> Notation:
        return Notation(_TUBE_CONDITIONS, margin_residual="|y − f(x)| − ε")
