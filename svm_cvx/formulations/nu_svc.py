"""ν-SVC, in which the margin ρ is a variable (Schölkopf, Smola, Williamson and Bartlett, "New support vector
algorithms", 2000).

ν is at least the fraction of rows inside the margin, and at most that of support vectors. S is the sum of the weights.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from svm_cvx.base import lazy_cvxpy as cp
from svm_cvx.base.arrays import Vector
from svm_cvx.base.errors import InputError
from svm_cvx.base.roundoff import roundoff
from svm_cvx.base.segments import ONE_PROBLEM, PerProblem, Segments
from svm_cvx.reduction.classification import Classification
from svm_cvx.reduction.letters import SLACK, Letters
from svm_cvx.reduction.statement import Constraint, DualStatement, Statement
from svm_cvx.reduction.symbols import Symbols
from svm_cvx.reduction.values import Facts, UserValues
from svm_cvx.standard.declaration import Declaration
from svm_cvx.standard.form import Notation
from svm_cvx.standard.losses import Hinge, Loss
from svm_cvx.standard.offsets import Offsets, offsets_for


class NuValues(UserValues):
    """Its scores are f(x), which is ±ρ on the margins. LIBSVM's are f(x)/ρ."""

    @property
    def rho(self) -> float:
        return 0.0 - self.verdict.answer.epsilon

    @property
    def target_margin(self) -> float:
        return self.rho

    def facts(self) -> Facts:
        return [("ρ", f"{self.rho:.6g}"), *super().facts()]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class NuClassification(Classification):
    nu: float

    title = "ν-SVC"
    builder = "nu_svc"
    parameter_names = ("nu",)
    values_type = NuValues
    target = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        most = np.max(self._largest_mass / self._total_weights)
        if self.nu > most * (1 + roundoff(len(self.sample))):
            raise InputError(
                f"nu is {self.nu:g}, but for these classes it must be in (0, {most:.6g}]: each class must make up "
                "half of νS, so ν is at most twice the smaller one's share. Lower nu, or weight that class up."
            )

    def _primal(self, t: Symbols) -> Declaration:
        """min ½‖w‖² − νSρ + Σ sᵢξᵢ  subject to  yᵢ(w·xᵢ + b) ≥ ρ − ξᵢ  and  ξ ≥ 0."""
        w, b, rho, xi = t.w(), t.b(), cp.Variable(name="rho"), t.per_row("xi")
        return Declaration.of(
            cp.Minimize(t.Omega(w) - self.nu * t.S * rho + t.s @ xi),
            margin=cp.multiply(t.y, t.X @ w + b) >= rho - xi,
            slack=xi >= 0,
            **t.constraints.declared(w),
        )

    def _dual(self, t: Symbols) -> Declaration:
        """max −½‖Σαᵢyᵢxᵢ‖²  subject to  0 ≤ α ≤ s,  Σαᵢyᵢ = 0  and  Σαᵢ = νS."""
        alpha = t.per_row("alpha")
        conjugate, constraints = t.dual_of(alpha, t.y)
        return Declaration.of(
            cp.Maximize(-conjugate),
            **constraints,
            nonnegative=alpha >= 0,
            box=alpha <= t.s,
            mass=cp.sum(alpha) - self.nu * t.S == 0,
        )

    def _statement(self, t: Letters) -> Statement:
        (of_w, constraints), mass = t.dual_of(r"\alpha_i y_i"), rf"\sum_i \alpha_i = \nu {t.S}"
        return Statement(
            rf"{t.w_b}, \rho, \xi",
            rf"{t.Omega} - \nu {t.S} \rho + {t.sum} \xi_i",
            [Constraint(r"\alpha_i", rf"y_i {t.f} \ge \rho - \xi_i", rf"y_i {t.f} - \rho + \xi_i"), SLACK, *t.own],
            [*t.stationarity(r"\alpha_i y_i"), mass, rf"\alpha_i + \beta_i = {t.weighted()}"],
            DualStatement(r"\alpha", of_w, [rf"0 \le \alpha_i \le {t.weighted()}", *constraints, mass]),
        )

    def _loss(self) -> Loss:
        return Hinge(1.0)

    def _offsets(self) -> Offsets:
        """The standard form's ε is −ρ. In a batch, a problem that is too uneven for ν gets its largest."""
        mass = np.minimum(self.nu * self._total_weights, self._largest_mass)
        return offsets_for(self.fit_intercept, mass=mass if mass.ndim else float(mass))

    @cached_property
    def _total_weights(self) -> PerProblem:
        return self.sample.segments.sum(self.sample_weight)

    @cached_property
    def _largest_mass(self) -> PerProblem:
        if not self.fit_intercept:
            return self._total_weights
        return largest_mass(self.sample.terms.signs, self.sample_weight, self.sample.segments)

    def _notation(self) -> Notation:
        conditions = {
            "slack_stationarity": "αᵢ + βᵢ = sᵢ",
            "primal_feasibility": "yᵢf(xᵢ) ≥ ρ − ξᵢ, ξ ≥ 0",
            "dual_feasibility": "0 ≤ α ≤ s",
            "margin_slackness": "αᵢ(yᵢf(xᵢ) − ρ + ξᵢ) = 0",
        }
        return Notation(conditions, margin_residual="ρ − yf(x)", cost="s")

    def _why_constant(self, values: UserValues) -> str:
        return f"ν = {self.nu:g} is too small for classes that overlap this much. Raise it, or use another kernel."


def largest_mass(signs: Vector, weights: Vector, segments: Segments = ONE_PROBLEM) -> PerProblem:
    """The most that νS can be, since with an offset each class makes up half of it."""
    return 2 * np.minimum(segments.sum(weights * (signs < 0)), segments.sum(weights * (signs > 0)))
