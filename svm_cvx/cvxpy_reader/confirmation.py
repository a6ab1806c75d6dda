"""Comparing a reduction with CVXPY's own values, since a misreading would certify the wrong problem."""

from collections.abc import Callable

import cvxpy as cp
import numpy as np

from svm_cvx.base.arrays import Vector
from svm_cvx.base.errors import UnsupportedError
from svm_cvx.cvxpy_reader.fixed_problem import FixedProblem
from svm_cvx.cvxpy_reader.slacks import Slack
from svm_cvx.cvxpy_reader.translation import Translation
from svm_cvx.cvxpy_reader.trees import Unreadable, refusal, spelled, values_at, within
from svm_cvx.kkt.evaluation import Evaluation
from svm_cvx.kkt.report import Condition
from svm_cvx.kkt.residuals import safe_ratios

OTHER_VALUE = "has another value at a test point than it was read to have"

_SCALES = (0.3, 10.0)  # of the seeded points: one among the kinks, and one beyond most of them
_SAME = 1e-9  # relative; the answer itself is held to tol


def require_faithful(translation: Translation) -> None:
    """At seeded points, with the auxiliary variables at their optima, CVXPY and the standard form must agree."""
    try:
        with np.errstate(invalid="ignore"):  # an infinite bound's excess is −inf
            _compare_at_seeded_points(translation)
    except (UnsupportedError, ValueError):
        require_true_shapes(translation.reading.fixed_problem)
        raise


def require_true_shapes(fixed_problem: FixedProblem) -> None:
    """CVXPY evaluates `upper_tri` as a vector although it is a column, so what is added to it is broadcast."""
    point = fixed_problem.values(np.ones(fixed_problem.width)) | fixed_problem.parameters
    for expression in fixed_problem.originals:
        if not any(isinstance(part, cp.upper_tri) for part in within(expression)):
            continue
        for part in reversed([*within(expression)]):
            if part.args and len(values_at([part], point)[0]) != part.size:
                raise refusal(part, "CVXPY's value of a term has another shape than the term. Flatten it with cp.vec")


def _compare_at_seeded_points(translation: Translation) -> None:
    reading = translation.reading
    fixed_problem = translation.reading.fixed_problem
    rng = np.random.default_rng(0)
    for scale in _SCALES:
        z = reading.completed(translation.seeded(rng, scale))
        cost, excesses = fixed_problem.evaluate(z)
        ours, numbers, of_rows = translation.evaluate(z)
        # A comparison with NaN passes: that point is outside an atom's domain.
        if abs(cost - ours) > _SAME * (abs(cost) + abs(translation.constant) + abs(ours)):
            raise misread(fixed_problem.cost, f"is {cost:.12g} at a test point, but was read as {ours:.12g}")
        if len(excesses) == 0:
            continue
        allowed = _SAME * reading.sizes(z, translation.typical)
        largest = np.full(len(excesses), -np.inf)
        np.maximum.at(largest, entries := reading.entries[numbers], of_rows)
        # What is left out of an entry may be looser than it, and never tighter.
        wrong = np.where(
            fixed_problem.is_equality & np.isfinite(largest), np.abs(largest - excesses), largest - excesses
        )
        for auxiliary in reading.auxiliaries:
            if isinstance(auxiliary, Slack):  # a slack above all its bounds would overstate the cost
                entries = np.array(
                    [reading.entries[layer.numbers] for layer in auxiliary.layers if layer.numbers is not None]
                )
                implied_bounds = [
                    layer.curve.at(0 * auxiliary.columns) for layer in auxiliary.layers if layer.numbers is None
                ]
                is_loose = (excesses < -allowed)[entries].all(axis=0) & np.all(
                    [z[auxiliary.columns] > f for f in implied_bounds], axis=0
                )
                wrong[entries[0, is_loose]] = np.inf
        if (wrong > allowed).any():
            raise misread(fixed_problem.constraint_at(int((wrong > allowed).argmax())), OTHER_VALUE)


def misread(term: object, how: str) -> Unreadable:
    return Unreadable(f"{spelled(term)} {how}, which is a fault that you may report")


def evaluated(translation: Translation, z: Vector, tol: float) -> Evaluation:
    """CVXPY's own values of the objective and the constraints at z, for the checker."""
    fixed_problem = translation.reading.fixed_problem
    cost, excesses = fixed_problem.evaluate(z)
    violations = fixed_problem.violations(excesses)
    condition = feasibility(fixed_problem, violations, lambda: translation.reading.sizes(z, translation.typical), tol)
    return Evaluation(z, cost, translation.constant, translation.factor, translation.side == "dual", condition)


def feasibility(
    fixed_problem: FixedProblem, violations: Vector, sizes: Callable[[], Vector], tol: float
) -> Condition | None:
    """The largest violation, relative to the sizes of its constraint's terms. None if there are no constraints."""
    if len(violations) == 0:
        return None
    words = "CVXPY's constraints hold"
    residuals = violations
    if violations.any():
        with np.errstate(all="ignore"):
            residuals = np.nan_to_num(safe_ratios(violations, sizes()), nan=np.inf, posinf=np.inf)
    if residuals[worst := int(residuals.argmax())] <= tol:
        return Condition(float(residuals[worst]), True, (), words)
    number = int(np.searchsorted(fixed_problem.starts, worst, "right")) - 1
    entry = worst - fixed_problem.starts[number]
    evidence = f"{spelled(fixed_problem.constraints[number])} is broken by {violations[worst]:.3g} in entry {entry}"
    return Condition(float(residuals[worst]), False, (), words, evidence)
