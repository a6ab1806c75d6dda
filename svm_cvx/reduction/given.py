"""A point that the user gives to be checked, with what is known of where it came from."""

from dataclasses import dataclass

from svm_cvx.base.arrays import Vector
from svm_cvx.kkt.evaluation import Evaluator
from svm_cvx.standard.points import Point


@dataclass(frozen=True, eq=False)
class Given:
    """Numbers to be checked, in the variables of the standard form."""

    point: Point
    xi: Vector | None = None
    beta: Vector | None = None
    solver: str | None = None  # the CVXPY solver that they come from, if that is known
    evaluator: Evaluator | None = None  # to use in place of the reduction's own
    needs_solve: bool = False  # whether the missing side, primal or dual, can be found only by solving the problem
