"""The comparison of a translation with CVXPY's own values, since a misreading would certify the wrong problem.

The objective and the constraints are evaluated both ways at random test points before the solve (`require_faithful`).
CVXPY evaluates them again at the answer (`evaluated`), and the checker compares its own objective with that value.
"""

from collections.abc import Callable

import cvxpy as cp
import numpy as np

from svm_cvx.base.arrays import Indices, Vector
from svm_cvx.base.errors import UnsupportedError
from svm_cvx.cvxpy_reader.fixed_problem import FixedProblem
from svm_cvx.cvxpy_reader.reading import Reading
from svm_cvx.cvxpy_reader.slacks import Slack
from svm_cvx.cvxpy_reader.translation import Translation
from svm_cvx.cvxpy_reader.trees import Unreadable, as_text, parts_of, refusal, values_at
from svm_cvx.kkt.evaluation import Evaluation
from svm_cvx.kkt.report import Condition
from svm_cvx.kkt.residuals import safe_ratios

DIFFERS_AT_TEST_POINT = "has another value at a test point than it was read to have"

# The sizes of the test points, relative to a typical z: one lies among the losses' kinks, and one beyond most.
_SCALES = (0.3, 10.0)
_AGREEMENT_TOL = 1e-9  # the relative difference allowed at a test point; at the answer, the solve's own tol applies


def require_faithful(translation: Translation) -> None:
    """Raise `Unreadable` unless CVXPY and the standard form agree at the test points."""
    try:
        with np.errstate(invalid="ignore"):  # an infinite bound's excess is −inf
            _compare_at_test_points(translation)
    except (UnsupportedError, ValueError):
        require_consistent_shapes(translation.reading.fixed_problem)
        raise


def require_consistent_shapes(fixed_problem: FixedProblem) -> None:
    """Refuse a problem in which CVXPY's value of a subexpression has another size than the subexpression.

    CVXPY declares `upper_tri` as a column but evaluates it as a vector, so a column that is added to it is broadcast.
    """
    point = fixed_problem.values(np.ones(fixed_problem.width)) | fixed_problem.parameters
    for expression in fixed_problem.originals:
        if not any(isinstance(part, cp.upper_tri) for part in parts_of(expression)):
            continue
        for part in reversed([*parts_of(expression)]):
            if part.args and len(values_at([part], point)[0]) != part.size:
                raise refusal(part, "CVXPY's value of a term has another shape than the term. Flatten it with cp.vec")


def _compare_at_test_points(translation: Translation) -> None:
    """Compare the cost and the constraints at random points whose auxiliary variables are at their optima."""
    reading = translation.reading
    fixed_problem = reading.fixed_problem
    rng = np.random.default_rng(0)
    for scale in _SCALES:
        z = reading.completed(translation.random_point(rng, scale))
        cost, excesses = fixed_problem.evaluate(z)
        read_cost, numbers, read_excesses = translation.evaluate(z)
        # A comparison with NaN passes, since NaN only means that the point is outside an atom's domain.
        if abs(cost - read_cost) > _AGREEMENT_TOL * (abs(cost) + abs(translation.constant) + abs(read_cost)):
            raise misread(fixed_problem.cost, f"is {cost:.12g} at a test point, but was read as {read_cost:.12g}")
        if len(excesses) == 0:
            continue
        allowed = _AGREEMENT_TOL * reading.sizes(z, translation.typical_sizes)
        # One entry can have become several rows, as |u| ≤ 1 does, or none, as the bound of a slack does.
        largest = np.full(len(excesses), -np.inf)
        np.maximum.at(largest, reading.entries[numbers], read_excesses)
        # The rows of an inequality must never be tighter than the user's entry. An equality must match exactly.
        errors = largest - excesses
        errors = np.where(fixed_problem.is_equality & np.isfinite(largest), np.abs(errors), errors)
        for auxiliary in reading.auxiliaries:
            if isinstance(auxiliary, Slack):
                errors[_entries_of_loose_slacks(reading, auxiliary, z, excesses < -allowed)] = np.inf
        is_wrong = errors > allowed
        if is_wrong.any():
            raise misread(fixed_problem.constraint_at(int(is_wrong.argmax())), DIFFERS_AT_TEST_POINT)


def _entries_of_loose_slacks(reading: Reading, slack: Slack, z: Vector, is_inactive: Vector) -> Indices:
    """Return one constraint entry for each slack that lies above all its bounds, and so would overstate the cost."""
    entries = np.array([reading.entries[layer.numbers] for layer in slack.layers if layer.numbers is not None])
    implied_bounds = [layer.curve.at(0 * slack.columns) for layer in slack.layers if layer.numbers is None]
    is_above_implied = np.all([z[slack.columns] > bound for bound in implied_bounds], axis=0)
    return entries[0, is_inactive[entries].all(axis=0) & is_above_implied]


def misread(term: object, how: str) -> Unreadable:
    """Return the error for an expression on which the reader and CVXPY disagree."""
    return Unreadable(f"{as_text(term)} {how}, which is a fault that you may report")


def evaluated(translation: Translation, z: Vector, tol: float) -> Evaluation:
    """Return CVXPY's own values of the objective and the constraints at z, for the checker."""
    fixed_problem = translation.reading.fixed_problem
    cost, excesses = fixed_problem.evaluate(z)
    violations = fixed_problem.violations(excesses)

    def sizes() -> Vector:
        return translation.reading.sizes(z, translation.typical_sizes)

    condition = feasibility(fixed_problem, violations, sizes, tol)
    return Evaluation(z, cost, translation.constant, translation.factor, translation.side == "dual", condition)


def feasibility(
    fixed_problem: FixedProblem, violations: Vector, sizes: Callable[[], Vector], tol: float
) -> Condition | None:
    """Return the condition that the user's constraints hold to within tol, or None if there are no constraints.

    Each violation is measured relative to the size of its constraint's terms. `sizes` returns those sizes, and is
    called only if there is a violation.
    """
    if len(violations) == 0:
        return None
    statement = "CVXPY's constraints hold"
    residuals = violations
    if violations.any():
        with np.errstate(all="ignore"):
            residuals = np.nan_to_num(safe_ratios(violations, sizes()), nan=np.inf, posinf=np.inf)
    worst = int(residuals.argmax())
    if residuals[worst] <= tol:
        return Condition(float(residuals[worst]), True, (), statement)
    number = int(np.searchsorted(fixed_problem.starts, worst, "right")) - 1
    entry = worst - fixed_problem.starts[number]
    evidence = f"{as_text(fixed_problem.constraints[number])} is broken by {violations[worst]:.3g} in entry {entry}"
    return Condition(float(residuals[worst]), False, (), statement, evidence)
