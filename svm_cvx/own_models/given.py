"""The completion of a given w and b to values of all of a model's variables, on the conic route.

For example, under `[multiply(y, X @ w + b) >= 1 - xi, xi >= 0]`, the slack xi is set to max(1 − y(Xw + b), 0).
"""

import cvxpy as cp
import numpy as np

from svm_cvx.base.arrays import Vector
from svm_cvx.base.errors import InputError
from svm_cvx.cvxpy_reader.fixed_problem import FixedProblem
from svm_cvx.data import validation
from svm_cvx.own_models.data_term import DataTerm
from svm_cvx.standard.points import Point

_CANNOT_COMPLETE = "For this problem give w and b, or put the numbers in its variables and call solution_from()."


def variables_of(term: DataTerm, point: Point) -> Vector:
    """Return the concatenated values of all the variables, from the point's w and b.

    Every other variable must be a slack, and gets the least value that its constraints allow.
    """
    fixed_problem = term.fixed_problem
    has_duals = point.alpha is not None or point.multipliers is not None
    # A model without an offset accepts only b = 0, and a model with one needs its value.
    is_b_wrong = bool(point.b) if term.offset is None else point.b is None
    if term.weights is None or point.w is None or has_duals or is_b_wrong:
        raise InputError(_CANNOT_COMPLETE)
    z = np.zeros(fixed_problem.width)
    columns = np.concatenate([fixed_problem.columns[variable] for variable in term.weights])
    z[columns] = validation.vector(np.ravel(point.w, order="F"), "w", len(columns))
    if term.offset is not None:
        z[term.offset] = validation.vector(np.ravel(point.b), "b", 1)[0]
    offsets = [variable for variable, own in fixed_problem.columns.items() if own[0] == term.offset]
    known = {*term.weights, *offsets}
    slacks = [variable for variable in fixed_problem.variables if variable not in known]
    for slack in slacks:
        z[fixed_problem.columns[slack]] = _least_slack(fixed_problem, slack, z, known)
    return z


def _least_slack(fixed_problem: FixedProblem, slack: cp.Variable, z: Vector, known: set[cp.Variable]) -> Vector:
    """Return the least value of the slack that its constraints allow, from their excesses at the values 0 and 1.

    The slack must be 0 in z. Each of its constraints must have the slack's size, and no other variable that is unknown.
    """
    raised = z.copy()
    raised[fixed_problem.columns[slack]] = 1
    at_zero, at_one = (np.split(fixed_problem.evaluate(each)[1], fixed_problem.starts[1:-1]) for each in (z, raised))
    least = np.full(slack.size, -np.inf)
    for constraint, before, after in zip(fixed_problem.constraints, at_zero, at_one, strict=False):
        unknown = set(constraint.variables()) - known
        if slack not in unknown:
            continue
        if len(unknown) > 1 or len(before) != slack.size:
            raise InputError(_CANNOT_COMPLETE)
        is_bound = after < before
        roots = before[is_bound] / (before - after)[is_bound]  # where the excess, taken as affine, reaches 0
        least[is_bound] = np.maximum(least[is_bound], roots)
    if not np.isfinite(least).all():
        raise InputError(_CANNOT_COMPLETE)
    return least
