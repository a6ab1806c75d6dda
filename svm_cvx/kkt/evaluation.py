"""A user's own problem, evaluated at a point by CVXPY, which knows nothing of the standard form.

The checker requires its own objective to agree with CVXPY's, so a problem that was misread gets no certificate.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

from svm_cvx.base.arrays import Vector
from svm_cvx.base.roundoff import EPS
from svm_cvx.kkt.report import Condition
from svm_cvx.kkt.residuals import safe_ratio
from svm_cvx.standard.points import Answer

_CONSTANT_ERROR = 8 * EPS  # the relative rounding error of the objective's constant, which is a sum of many numbers


@dataclass(frozen=True, eq=False)
class Evaluation:
    """CVXPY's values of the user's problem at a point.

    If the problem was read correctly, `cost` is constant + factor·P for a primal, and constant − factor·D for a dual.
    P and D are the primal and dual objectives of the standard form.
    """

    variables: Vector  # the values of the user's variables, concatenated
    cost: float  # the objective, negated if the user maximises it
    constant: float
    factor: float
    is_dual: bool
    feasibility: Condition | None  # whether the user's constraints hold; None if there are none

    def compared(
        self, primal: float, dual: float, error: float, scale: float, tol: float
    ) -> tuple[float, dict[str, Condition]]:
        """Return how far CVXPY's cost exceeds the checker's, relative to `scale`, and the conditions that they agree.

        The arguments are P, D, their rounding error and the gap's denominator, in the standard form's units.
        """
        expected = self.constant + self.factor * (-dual if self.is_dual else primal)
        noise = self.factor * error + _CONSTANT_ERROR * abs(self.constant)
        difference = math.inf
        if math.isfinite(self.cost):
            difference = safe_ratio(max(abs(self.cost - expected) - noise, 0.0), self.factor * scale)
        agrees = difference <= tol
        evidence = "" if agrees else f"CVXPY gives {self.cost:.12g}, and the reduction {expected:.12g}"
        conditions = {"cvxpy_objective": Condition(difference, agrees, (), "CVXPY's objective agrees", evidence)}
        if self.feasibility is not None:
            conditions["cvxpy_feasibility"] = self.feasibility
        excess = 0.0 if self.cost <= expected else difference
        return excess, conditions


Evaluator = Callable[[Answer, float], Evaluation]  # it takes a point, and the tolerance for the user's constraints
