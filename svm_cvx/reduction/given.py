"""Numbers from anywhere, on their way to the checker."""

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
    evaluator: Evaluator | None = None  # if it is not the reduction's own
    needs_solve: bool = False  # whether the side that they lack can be had only by solving the problem
