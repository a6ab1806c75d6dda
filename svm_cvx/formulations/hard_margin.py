"""The hard margin, for classes that a hyperplane separates (Boser, Guyon and Vapnik, 1992).

With the scale of (w, b) fixed by min yᵢf(xᵢ) = 1, the geometric margin is 1/‖w‖. So the problem is to minimise ‖w‖.
"""

import math
from typing import Any

from svm_cvx.base import lazy_cvxpy as cp
from svm_cvx.reduction.classification import Classification
from svm_cvx.reduction.letters import Letters
from svm_cvx.reduction.statement import Constraint, DualStatement, Statement
from svm_cvx.reduction.symbols import Symbols
from svm_cvx.standard.declaration import Declaration
from svm_cvx.standard.losses import Hard, Loss


class HardMargin(Classification):
    title = "hard"
    parameter_names = ()

    @classmethod
    def _checked(cls, parameters: dict[str, Any]) -> dict[str, float]:
        return {"C": math.inf}

    def _primal(self, t: Symbols) -> Declaration:
        """min ½‖w‖²  subject to  yᵢ(w·xᵢ + b) ≥ 1."""
        w = t.w()
        b = t.b()
        return Declaration.of(
            cp.Minimize(cp.sum_squares(w) / 2),
            margin=cp.multiply(t.y, t.X @ w + b) >= 1,
            **t.constraints.declared(w),
        )

    def _dual(self, t: Symbols) -> Declaration:
        """max Σαᵢ − ½‖w‖²  subject to  w = Σαᵢyᵢxᵢ,  α ≥ 0  and  Σαᵢyᵢ = 0."""
        alpha = t.per_row("alpha")
        half_squared_norm, constraints = t.dual_of(alpha, t.y)
        return Declaration.of(cp.Maximize(cp.sum(alpha) - half_squared_norm), **constraints, nonnegative=alpha >= 0)

    def _statement(self, t: Letters) -> Statement:
        penalty_term, constraints = t.dual_of(r"\alpha_i y_i")
        return Statement(
            variables=t.w_b,
            objective=t.Omega,
            constraints=[Constraint(r"\alpha_i", rf"y_i {t.f} \ge 1", f"y_i {t.f} - 1"), *t.own],
            stationarity=t.stationarity(r"\alpha_i y_i"),
            dual=DualStatement(r"\alpha", rf"\sum_i \alpha_i{penalty_term}", [r"0 \le \alpha_i", *constraints]),
        )

    def _loss(self) -> Loss:
        return Hard()
