"""Holding a reduction to CVXPY's own values. A misreading would certify the wrong problem."""

import numpy as np

from svm_cvx.base.arrays import Vector
from svm_cvx.base.errors import UnsupportedError
from svm_cvx.cvxpy_reader.script import Script
from svm_cvx.cvxpy_reader.slacks import Slack
from svm_cvx.cvxpy_reader.translation import Translation
from svm_cvx.cvxpy_reader.trees import refusal, spelled, values_at, within
from svm_cvx.kkt.evaluation import Evaluation
from svm_cvx.kkt.report import Condition
from svm_cvx.kkt.residuals import safe_ratios

OTHER_VALUE = "has another value at a test point than it was read to have"

_SCALES = (0.3, 10.0)  # of the seeded points: one among the kinks, and one beyond most of them
_SAME = 1e-9  # relative; the answer itself is held to tol


def require_faithful(translation: Translation) -> None:
    """At seeded points, with the helper variables at their best, CVXPY and the standard form must agree."""
    try:
        with np.errstate(invalid="ignore"):  # an infinite bound's excess is −inf
            _compare_at_seeded_points(translation)
    except (UnsupportedError, ValueError):
        require_true_shapes(translation.reading.script)
        raise


def require_true_shapes(script: Script) -> None:
    """CVXPY evaluates `upper_tri` as a vector although it is a column, so what is added to it is broadcast."""
    point = script.values(np.ones(sum(variable.size for variable in script.variables))) | script.parameters
    for expression in script.originals:
        for part in reversed([*within(expression)]):
            if part.args and len(values_at([part], point)[0]) != part.size:
                raise refusal(part, "CVXPY's value of a term has another shape than the term. Flatten it with cp.vec")


def _compare_at_seeded_points(translation: Translation) -> None:
    reading, script, rng = translation.reading, translation.reading.script, np.random.default_rng(0)
    for scale in _SCALES:
        z = reading.completed(translation.seeded(rng, scale))
        (cost, excesses), (ours, numbers, of_rows) = script.evaluate(z), translation.evaluate(z)
        # A comparison with NaN passes: that point is outside an atom's domain.
        if abs(cost - ours) > _SAME * (abs(cost) + abs(translation.constant) + abs(ours)):
            raise misread(script.cost, f"is {cost:.12g} at a test point, but was read as {ours:.12g}")
        if len(excesses) == 0:
            continue
        allowed, largest = _SAME * reading.sizes(z, translation.typical), np.full(len(excesses), -np.inf)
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
            raise misread(script.constraint_at(int((wrong > allowed).argmax())), OTHER_VALUE)


def misread(term: object, how: str) -> UnsupportedError:
    return UnsupportedError(f"{spelled(term)} {how}. So it gets no certificate; please report this as a fault.")


def evaluated(translation: Translation, z: Vector, tol: float) -> Evaluation:
    """CVXPY's own values of the objective and the constraints at z, for the checker."""
    script = translation.reading.script
    cost, excesses = script.evaluate(z)
    feasibility = None
    if len(excesses):
        broken = np.where(script.is_equality, np.abs(excesses), np.maximum(excesses, 0))
        feasibility = _feasibility(translation, z, np.nan_to_num(broken, nan=np.inf), tol)
    return Evaluation(z, cost, translation.constant, translation.factor, translation.side == "dual", feasibility)


def _feasibility(translation: Translation, z: Vector, broken: Vector, tol: float) -> Condition:
    script, words = translation.reading.script, "CVXPY's constraints hold"
    with np.errstate(all="ignore"):
        residuals = (
            np.nan_to_num(safe_ratios(broken, translation.reading.sizes(z, translation.typical)), nan=np.inf)
            if broken.any()
            else broken
        )
    if residuals[worst := int(residuals.argmax())] <= tol:
        return Condition(float(residuals[worst]), True, (), words)
    number = int(np.searchsorted(script.starts, worst, "right")) - 1
    entry = worst - script.starts[number]
    evidence = f"{spelled(script.constraints[number])} is broken by {broken[worst]:.3g} in entry {entry}"
    return Condition(float(residuals[worst]), False, (), words, evidence)
