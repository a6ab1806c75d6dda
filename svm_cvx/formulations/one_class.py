"""The one-class SVM: the hyperplane that keeps most rows furthest from the origin (Schölkopf, Platt, Shawe-Taylor,
Smola and Williamson, "Estimating the support of a high-dimensional distribution", 2001).

ν is at least the share of rows left outside. S is the sum of the weights, and b is minus the paper's ρ.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from svm_cvx.base import lazy_cvxpy as cp
from svm_cvx.base.arrays import Indices, read_only
from svm_cvx.data import validation
from svm_cvx.formulations.base import Formulation
from svm_cvx.formulations.boundary import boundary_error
from svm_cvx.formulations.far_rows import far_rows_warning
from svm_cvx.formulations.letters import SLACK, Letters
from svm_cvx.formulations.statement import Constraint, Dual, Statement
from svm_cvx.formulations.symbols import Symbols
from svm_cvx.kernels.named import Kernel
from svm_cvx.prediction.predictors import Detector, Predictor
from svm_cvx.solution import Solution
from svm_cvx.standard.declaration import Declaration
from svm_cvx.standard.form import Notation
from svm_cvx.standard.losses import Hinge, Loss
from svm_cvx.standard.offsets import Offsets
from svm_cvx.standard.sample import Sample

OUTSIDE_AND_INSIDE = read_only(np.array([-1, 1]))
INSIDE_ON_OUTSIDE = ("inside", "on the boundary", "outside")


class OneClassSolution(Solution):
    """Scores are ≥ 0 inside. `predict` gives +1 there, and −1 outside."""

    _predictor_type, _kinds = Detector, INSIDE_ON_OUTSIDE

    @cached_property
    def margin(self) -> float:
        """The hyperplane's distance from the origin, |b|/‖w‖."""
        return self._over_norm(abs(self.b))

    def _new_predictor(self) -> Predictor:
        return super()._new_predictor().with_boundary_error(boundary_error(self))

    def _facts(self) -> list[tuple[str, str]]:
        return self._offset_facts()


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class OneClass(Formulation):
    nu: float

    title, builder, parameter_names = "one-class", "one_class", ("nu",)
    solution_type = OneClassSolution

    def __post_init__(self) -> None:
        validation.share(self.nu, "nu")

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
            Dual(r"\alpha", t.dual_of(alpha)[0], [rf"0 \le \alpha_i \le {t.weighted()}", mass]),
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
        return Notation(conditions, deficit="−f(x)", cost="s")

    def why_constant(self, solution: Solution) -> str:
        return (
            "The rows lie around the origin, as centred rows do, so no hyperplane keeps them from it. "
            "Use the RBF kernel, or svdd."
        )

    def why_misleading(self, solution: Solution, rows: Indices | None) -> str | None:
        return far_rows_warning(solution, self.nu, rows)


def unlabelled(X: Any, sample_weight: Any, kernel: Kernel) -> Sample:
    """Rows whose signs are all +1, and whose targets are 0."""
    sample = Sample.of(X, kernel)
    weights = validation.some_weights(sample_weight, len(sample))
    return replace(sample, terms=replace(sample.terms, targets=np.broadcast_to(0.0, len(sample)), weights=weights))


def one_class(X: Any, *, nu: float = 0.5, sample_weight: Any = None, kernel: Kernel = "linear") -> Formulation:
    """min ½‖w‖² + νSb + Σ sᵢξᵢ subject to f(xᵢ) ≥ −ξᵢ and ξ ≥ 0, where s is `sample_weight` and S its sum.

    Scores are ≥ 0 inside, where `predict` gives +1. `nu` is at least the share of rows left outside.
    """
    # b has a price, so the rows are not shifted: that would change the problem.
    nu, sample = validation.share(nu, "nu"), unlabelled(X, sample_weight, kernel).validated()
    return OneClass(sample=sample, classes=OUTSIDE_AND_INSIDE, nu=nu)
