"""ν-SVC, in which the margin ρ is a variable (Schölkopf, Smola, Williamson and Bartlett, "New support vector
algorithms", 2000).

ν is at least the share of rows inside the margin, and at most that of support vectors. S is the sum of the weights.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from svm_cvx.base import lazy_cvxpy as cp
from svm_cvx.base.arrays import Vector
from svm_cvx.base.errors import InputError
from svm_cvx.base.roundoff import EPS, roundoff
from svm_cvx.data import validation
from svm_cvx.formulations.base import Formulation
from svm_cvx.formulations.classification import Classification
from svm_cvx.formulations.letters import SLACK, Letters
from svm_cvx.formulations.statement import Constraint, Dual, Statement
from svm_cvx.formulations.symbols import Symbols
from svm_cvx.kernels.named import Kernel
from svm_cvx.kkt.checker import examine
from svm_cvx.kkt.premises import with_premises
from svm_cvx.solution import Solution, outcome_of
from svm_cvx.standard.declaration import Declaration
from svm_cvx.standard.form import Notation
from svm_cvx.standard.losses import Hinge, Loss
from svm_cvx.standard.offsets import Offsets, offsets_for

_CLEARANCE = 1e-12  # of a change of the margin, so that round-off takes no row inside it
_LEAST_RHO = EPS**2  # where w = 0: it gives the scores a sign, and leaves P at 0 to within round-off


class NuSolution(Solution):
    """Its scores are f(x), which is ±ρ on the margins. LIBSVM's are f(x)/ρ."""

    @property
    def rho(self) -> float:
        """The margin yf(x) that a row must reach to have no slack."""
        return 0.0 - self._verdict.answer.epsilon

    @cached_property
    def margin(self) -> float:
        """ρ/‖w‖."""
        return self._over_norm(self.rho)

    def _facts(self) -> list[tuple[str, str]]:
        return [("ρ", f"{self.rho:.6g}"), *super()._facts()]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class NuSVC(Classification):
    nu: float

    title, builder, parameter_names = "ν-SVC", "nu_svc", ("nu",)
    solution_type, target = NuSolution, 0.0

    def __post_init__(self) -> None:
        validation.share(self.nu, "nu")
        if self.nu > (most := self._largest_mass / self.total_weight) * (1 + roundoff(len(self.sample))):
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
            Dual(r"\alpha", of_w, [rf"0 \le \alpha_i \le {t.weighted()}", *constraints, mass]),
        )

    def _loss(self) -> Loss:
        return Hinge(1.0)

    def _offsets(self) -> Offsets:
        """The standard form's ε is −ρ."""
        return offsets_for(self.fit_intercept, mass=min(self.nu * self.total_weight, self._largest_mass))

    @cached_property
    def _largest_mass(self) -> float:
        return largest_mass(self.sample.terms.signs, self.sample_weight) if self.fit_intercept else self.total_weight

    def _notation(self) -> Notation:
        conditions = {
            "slack_stationarity": "αᵢ + βᵢ = sᵢ",
            "primal_feasibility": "yᵢf(xᵢ) ≥ ρ − ξᵢ, ξ ≥ 0",
            "dual_feasibility": "0 ≤ α ≤ s",
            "margin_slackness": "αᵢ(yᵢf(xᵢ) − ρ + ξᵢ) = 0",
        }
        return Notation(conditions, deficit="ρ − yf(x)", cost="s")

    def why_constant(self, solution: Solution) -> str:
        return f"ν = {self.nu:g} is too small for classes that overlap this much. Raise it, or use another kernel."


def widened(solution: Solution, factor: float) -> Solution:
    """At the largest ν every larger ρ is optimal too, if the heavier class's margin stays where it is."""
    formulation, outcome = solution.formulation, outcome_of(solution)
    answer, heavier = outcome.verdict.answer, np.sign(formulation.y @ formulation.sample_weight)
    more = (-answer.epsilon or _LEAST_RHO) * (factor - 1)
    answer = replace(answer, b=answer.b + heavier * more, epsilon=answer.epsilon - more * (1 - _CLEARANCE))
    form = formulation.standard_form
    verdict = with_premises(form, examine(form, answer, solution.report.tol))
    if solution.report.ok and not verdict.report.ok:
        return solution
    verdict = replace(verdict, report=replace(verdict.report, notes=solution.report.notes))
    return NuSolution(formulation, replace(outcome, verdict=verdict))


def largest_mass(signs: Vector, weights: Vector) -> float:
    """The most that νS can be, since with an offset each class makes up half of it."""
    return 2 * min(float((weights * (signs == sign)).sum()) for sign in (-1, 1))


def nu_svc(
    X: Any, y: Any, *, nu: float = 0.5, sample_weight: Any = None, kernel: Kernel = "linear", fit_intercept: bool = True
) -> Formulation:
    """min ½‖w‖² − νSρ + Σ sᵢξᵢ subject to yᵢf(xᵢ) ≥ ρ − ξᵢ and ξ ≥ 0, where s is `sample_weight` and S its sum.

    `nu` is at least the share of rows inside the margin, and at most that of support vectors. The solution has `rho`.
    """
    return NuSVC.of(X, y, sample_weight, kernel, fit_intercept, nu=validation.share(nu, "nu"))
