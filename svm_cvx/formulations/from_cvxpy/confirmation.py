"""Holding a reduction to CVXPY's own values. A misreading would certify the wrong problem."""

import math
from dataclasses import replace

import numpy as np

from svm_cvx.base.arrays import Vector
from svm_cvx.base.errors import UnsupportedError
from svm_cvx.base.roundoff import EPS
from svm_cvx.formulations.from_cvxpy.reduction import Reduction
from svm_cvx.formulations.from_cvxpy.script import Script
from svm_cvx.formulations.from_cvxpy.slacks import Slack
from svm_cvx.formulations.from_cvxpy.trees import refusal, spelled, values_at, within
from svm_cvx.kkt.checker import Verdict
from svm_cvx.kkt.report import Condition
from svm_cvx.kkt.residuals import share, shares

_SCALES = (0.3, 10.0)  # of the seeded points: one among the kinks, and one beyond most of them
_SAME = 1e-9  # relative; the answer itself is held to tol
_CONSTANT_BITS = 8 * EPS  # of the objective's constant, which is summed from many


def require_faithful(reduction: Reduction) -> None:
    """At seeded points, with the helper variables at their best, CVXPY and the standard form must agree."""
    try:
        with np.errstate(invalid="ignore"):  # an infinite bound's excess is −inf
            _compare_at_seeded_points(reduction)
    except (UnsupportedError, ValueError):
        _require_true_shapes(reduction.reading.script)
        raise


def _require_true_shapes(script: Script) -> None:
    """CVXPY evaluates `upper_tri` as a vector although it is a column, so what is added to it is broadcast."""
    point = script.values(np.ones(sum(variable.size for variable in script.variables))) | script.parameters
    for expression in script.originals:
        for part in reversed([*within(expression)]):
            if part.args and len(values_at([part], point)[0]) != part.size:
                raise refusal(part, "CVXPY's value of a term has another shape than the term. Flatten it with cp.vec")


def _compare_at_seeded_points(reduction: Reduction) -> None:
    reading, script, rng = reduction.reading, reduction.reading.script, np.random.default_rng(0)
    for scale in _SCALES:
        z = reading.completed(reduction.seeded(rng, scale))
        (cost, excesses), (ours, numbers, of_rows) = script.evaluate(z), reduction.evaluate(z)
        # A comparison with NaN passes: that point is outside an atom's domain.
        if abs(cost - ours) > _SAME * (abs(cost) + abs(reduction.constant) + abs(ours)):
            raise _misread(script.cost, f"is {cost:.12g} at a test point, but was read as {ours:.12g}")
        if len(excesses) == 0:
            continue
        allowed, largest = _SAME * reading.sizes(z, reduction.typical), np.full(len(excesses), -np.inf)
        np.maximum.at(largest, entries := reading.entries[numbers], of_rows)
        # What is left out of an entry may be looser than it, and never tighter.
        wrong = np.where(script.is_equality & np.isfinite(largest), np.abs(largest - excesses), largest - excesses)
        for helper in reading.helpers:
            if isinstance(helper, Slack):  # one that is above all its bounds would be charged too much
                entries = np.array(
                    [reading.entries[layer.numbers] for layer in helper.layers if layer.numbers is not None]
                )
                floors = [layer.curve.at(0 * helper.columns) for layer in helper.layers if layer.numbers is None]
                is_loose = (excesses < -allowed)[entries].all(axis=0) & np.all(
                    [z[helper.columns] > f for f in floors], axis=0
                )
                wrong[entries[0, is_loose]] = np.inf
        if (wrong > allowed).any():
            constraint = script.constraints[np.searchsorted(script.starts, (wrong > allowed).argmax(), "right") - 1]
            raise _misread(constraint, "has another value at a test point than it was read to have")


def _misread(term: object, how: str) -> UnsupportedError:
    return UnsupportedError(f"{spelled(term)} {how}. So it gets no certificate; please report this as a fault.")


def confirmed(reduction: Reduction, verdict: Verdict, z: Vector) -> tuple[Verdict, float]:
    """The verdict with CVXPY's word on these values of the variables, and CVXPY's cost.

    The bound is the checker's. Whatever CVXPY's cost is above the checker's joins the gap.
    """
    reading, report, tol = reduction.reading, verdict.report, verdict.report.tol
    cost, excesses = reading.script.evaluate(z)
    if "finite" in report.conditions:
        return verdict, cost
    ours, scale = reduction.cost_of(verdict), reduction.factor * verdict.scale
    noise = reduction.factor * verdict.objective_error + _CONSTANT_BITS * abs(reduction.constant)
    apart = share(max(abs(cost - ours) - noise, 0.0), scale) if math.isfinite(cost) else math.inf
    evidence = f"CVXPY gives {cost:.12g}, and the reduction {ours:.12g}" * (apart > tol)
    conditions = {"cvxpy_objective": Condition(apart, apart <= tol, (), "CVXPY's objective agrees", evidence)}
    if len(excesses):
        broken = np.where(reading.script.is_equality, np.abs(excesses), np.maximum(excesses, 0))
        conditions["cvxpy_feasibility"] = _feasibility(reduction, z, np.nan_to_num(broken, nan=np.inf), tol)
    gap = report.gap + apart * (not cost <= ours)
    return replace(verdict, report=replace(report, gap=gap, conditions={**report.conditions, **conditions})), cost


def _feasibility(reduction: Reduction, z: Vector, broken: Vector, tol: float) -> Condition:
    script, words = reduction.reading.script, "CVXPY's constraints hold"
    with np.errstate(all="ignore"):
        residuals = (
            np.nan_to_num(shares(broken, reduction.reading.sizes(z, reduction.typical)), nan=np.inf)
            if broken.any()
            else broken
        )
    if residuals[worst := int(residuals.argmax())] <= tol:
        return Condition(float(residuals[worst]), True, (), words)
    number = int(np.searchsorted(script.starts, worst, "right")) - 1
    entry = worst - script.starts[number]
    evidence = f"{spelled(script.constraints[number])} is broken by {broken[worst]:.3g} in entry {entry}"
    return Condition(float(residuals[worst]), False, (), words, evidence)
