"""The checker for a model that was solved as a cone program:  min ½xᵀQx + cᵀx  subject to  b − Ax ∈ K.

Take any x, and any z in the dual cone K*, with Qx + c + Aᵀz = 0. Since zᵀ(b − Ax′) ≥ 0 for every feasible x′, the
Lagrangian at z is at most the objective there. The equality says that x minimises the Lagrangian, whose least value is
D = −½xᵀQx − bᵀz. So D is a lower bound on the optimum.

Here z is put into K*, and each entry of Qx + c + Aᵀz must be within its own rounding error of 0. D is then an exact
bound for data that differ from the program's only in their last bits. The upper bound P and feasibility do not come
from the program at all: they are CVXPY's values of the user's own expressions.
"""

import math
from dataclasses import dataclass

import numpy as np

from svm_cvx.base.arrays import Vector
from svm_cvx.base.roundoff import EPS, roundoff
from svm_cvx.conic.program import ConeProgram, ConicPoint
from svm_cvx.kkt.conic_repair import made_stationary
from svm_cvx.kkt.report import Condition, KKTReport
from svm_cvx.kkt.residuals import safe_ratio, safe_ratios

_CONSTANT_ERROR = 8 * EPS  # the relative rounding error of the objective's constant, which is a sum of many numbers
_NEGLIGIBLE = 4 * EPS  # an objective counts as 0 below this fraction of the size of its terms
_LARGEST_NOISE = 1e-13  # the rounding error of D may raise that fraction, but by no more than this
_VANISHES = "P and D are 0 to within round-off, so the gap is relative to the sizes of the objective's terms."


@dataclass(frozen=True, eq=False)
class DualBound:
    """A lower bound on the optimum of a cone program."""

    point: ConicPoint  # the x and z that prove the bound
    value: float  # D, without the objective's constant; −inf unless `stationarity` holds
    error: float  # a bound on the rounding error of D
    stationarity: Condition


@dataclass(frozen=True, eq=False)
class PrimalValue:
    """CVXPY's values of the user's own problem at a point."""

    variables: Vector  # the values of the user's variables, concatenated
    cost: float  # the objective, negated if the user maximises it
    feasibility: Condition | None  # whether the user's constraints hold; None if there are none
    saving: float  # Σ |multiplier|·violation: to first order, how much violating the constraints can lower the cost


@dataclass(frozen=True, eq=False)
class ConicVerdict:
    """The result of checking a point of a cone program. The report's P and D are negated if the user maximises."""

    primal: PrimalValue
    bound: DualBound
    report: KKTReport
    scale: float  # the denominator of the relative gap


def lower_bound(program: ConeProgram, point: ConicPoint) -> DualBound:
    """Repair a solver's point, and return the lower bound that it then proves."""
    with np.errstate(all="ignore"):
        repaired = made_stationary(program, point)
        # Cone membership and stationarity are enforced again here, so that the proof does not rest on the repair.
        repaired = ConicPoint(repaired.x, program.in_dual_cone(repaired.z))
        stationarity = _stationarity(program, repaired)
        if not stationarity.ok:
            return DualBound(point, -math.inf, 0.0, stationarity)
        x, z = repaired
        error = roundoff(len(z)) * np.abs(program.b) @ np.abs(z)
        # A remaining gradient r moves the bound by r·x*. The optimum x* is unknown, so the solver's x is used for it.
        error += (np.abs(program.gradient(repaired)) + program.gradient_errors(repaired)) @ np.abs(x)
    return DualBound(repaired, program.dual_value(repaired), float(error), stationarity)


def _stationarity(program: ConeProgram, point: ConicPoint) -> Condition:
    """Return the condition that each entry of the Lagrangian's gradient is within its rounding error of 0."""
    formula = "Qx + c + Aᵀz = 0 to round-off, z ∈ K*"
    if not point.is_finite:
        return Condition(math.inf, False, (), formula)
    residual = float(safe_ratios(np.abs(program.gradient(point)), program.gradient_sizes(point)).max(initial=0))
    holds = math.isfinite(residual) and not program.unexplained_gradient(point).any()
    return Condition(residual, holds, (), formula)


def check_conic(program: ConeProgram, primal: PrimalValue, bound: DualBound, tol: float) -> ConicVerdict:
    """Return the verdict on the user's point, from its cost P and the lower bound D.

    The gap uses |P − D|. A cost below D must fail too: it shows that the point is infeasible, or that the program is
    not the user's problem.
    """
    x = bound.point.x
    with np.errstate(all="ignore"):
        cost = primal.cost - program.constant
        distance = max(abs(cost - bound.value) - _CONSTANT_ERROR * abs(program.constant), 0.0) + primal.saving
        # P can be 0 because its quadratic and linear parts cancel. The quadratic part then sets the scale.
        scale = max(abs(cost), float(x @ (program.Q @ x)) / 2)
        notes: tuple[str, ...] = ()
        size_of_terms = program.objective_size(x)
        noise = _NEGLIGIBLE * size_of_terms + min(bound.error, _LARGEST_NOISE * size_of_terms)
        if max(scale, distance) <= noise and distance + bound.error > 0:  # a gap relative to 0 would be undefined
            scale = size_of_terms
            notes = (_VANISHES,)
        roundoff_bound = float(safe_ratio(bound.error, scale))
        gap = float(safe_ratio(distance, scale)) + roundoff_bound
    conditions = {"stationarity": bound.stationarity}
    if primal.feasibility is not None:
        conditions["cvxpy_feasibility"] = primal.feasibility
    gap = gap if math.isfinite(gap) else math.inf
    report = KKTReport(gap, roundoff_bound, tol, primal.cost, bound.value + program.constant, conditions, notes)
    return ConicVerdict(primal, bound, report, scale)


def contradiction(program: ConeProgram, ray: Vector) -> Vector | None:
    """Return a z ∈ K* near `ray` with Aᵀz = 0 and bᵀz < 0, or None if none is found.

    Such a z proves that the program is infeasible: a feasible x would give 0 ≤ zᵀ(b − Ax) = bᵀz.
    """
    bound = lower_bound(program.without_objective, ConicPoint(np.zeros(len(program.c)), ray))
    return bound.point.z if bound.value > 2 * bound.error else None
