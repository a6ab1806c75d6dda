"""The hard margin, for classes that a hyperplane separates."""

import math
from typing import Any

from svm_cvx.base import lazy_cvxpy as cp
from svm_cvx.formulations.base import Formulation
from svm_cvx.formulations.classification import Classification
from svm_cvx.formulations.letters import Letters
from svm_cvx.formulations.statement import Constraint, Dual, Statement
from svm_cvx.formulations.symbols import Symbols
from svm_cvx.kernels.named import Kernel
from svm_cvx.standard.declaration import Declaration
from svm_cvx.standard.losses import Hard, Loss


class HardMargin(Classification):
    title, parameter_names = "hard", ()

    def _primal(self, t: Symbols) -> Declaration:
        """min ½‖w‖²  subject to  yᵢ(w·xᵢ + b) ≥ 1."""
        w, b = t.w(), t.b()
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
        of_w, constraints = t.dual_of(r"\alpha_i y_i")
        return Statement(
            t.w_b,
            t.Omega,
            [Constraint(r"\alpha_i", rf"y_i {t.f} \ge 1", f"y_i {t.f} - 1"), *t.own],
            t.stationarity(r"\alpha_i y_i"),
            Dual(r"\alpha", rf"\sum_i \alpha_i{of_w}", [r"0 \le \alpha_i", *constraints]),
        )

    def _loss(self) -> Loss:
        return Hard()


def hard_margin_primal(X: Any, y: Any, *, kernel: Kernel = "linear", fit_intercept: bool = True) -> Formulation:
    """min ½‖w‖² subject to yᵢf(xᵢ) ≥ 1. Of the two labels in y, the one that sorts last is +1."""
    return HardMargin.of(X, y, None, kernel, fit_intercept, C=math.inf, p=1.0)


def hard_margin_dual(X: Any, y: Any, *, kernel: Kernel = "linear", fit_intercept: bool = True) -> Formulation:
    """max Σαᵢ − ½‖Σαᵢyᵢxᵢ‖² subject to α ≥ 0 and Σαᵢyᵢ = 0."""
    return hard_margin_primal(X, y, kernel=kernel, fit_intercept=fit_intercept).dual()
