"""ν-SVC, in which the functional margin ρ is a variable (Schölkopf, Smola, Williamson and Bartlett, "New support vector
algorithms", 2000).

At most a fraction ν of the rows lies inside the margin, and at least a fraction ν are support vectors. Row i has the
weight sᵢ, and S is Σsᵢ. In the standard form every target is 0, ε is −ρ, and the mass is νS.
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
    """The values of ν-SVC. Its scores are f(x), which is ±ρ on the margins, whereas LIBSVM's are f(x)/ρ."""

    @property
    def rho(self) -> float:
        return 0.0 - self.verdict.answer.epsilon  # unlike negation, this never gives −0.0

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
        largest_nu = np.max(self._largest_mass / self._total_weights)
        if self.nu > largest_nu * (1 + roundoff(len(self.sample))):
            raise InputError(
                f"nu is {self.nu:g}, but for these classes it must be in (0, {largest_nu:.6g}]: ν can be at most twice "
                "the smaller class's fraction of the total weight. Lower nu, or give that class more weight."
            )

    def _primal(self, t: Symbols) -> Declaration:
        """min ½‖w‖² − νSρ + Σ sᵢξᵢ  subject to  yᵢ(w·xᵢ + b) ≥ ρ − ξᵢ  and  ξ ≥ 0."""
        w = t.w()
        b = t.b()
        rho = cp.Variable(name="rho")
        xi = t.per_row("xi")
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
        penalty_term, constraints = t.dual_of(r"\alpha_i y_i")
        mass = rf"\sum_i \alpha_i = \nu {t.S}"
        margin = Constraint(r"\alpha_i", rf"y_i {t.f} \ge \rho - \xi_i", rf"y_i {t.f} - \rho + \xi_i")
        return Statement(
            variables=rf"{t.w_b}, \rho, \xi",
            objective=rf"{t.Omega} - \nu {t.S} \rho + {t.sum} \xi_i",
            constraints=[margin, SLACK, *t.own],
            stationarity=[*t.stationarity(r"\alpha_i y_i"), mass, rf"\alpha_i + \beta_i = {t.weighted()}"],
            dual=DualStatement(r"\alpha", penalty_term, [rf"0 \le \alpha_i \le {t.weighted()}", *constraints, mass]),
        )

    def _loss(self) -> Loss:
        return Hinge(1.0)

    def _offsets(self) -> Offsets:
        """Return the offsets with the mass νS. In a batch, a problem too imbalanced for ν gets its largest mass."""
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
    """Return the largest feasible νS. With an offset, each class's α must sum to νS/2, and no αᵢ may exceed sᵢ."""
    return 2 * np.minimum(segments.sum(weights * (signs < 0)), segments.sum(weights * (signs > 0)))
