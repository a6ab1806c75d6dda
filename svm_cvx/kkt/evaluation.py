"""A user's own problem, evaluated at a point by code that knows nothing of the standard form.

The checker holds its own objective to that value, so a problem that was misread gets no certificate.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

from svm_cvx.base.arrays import Vector
from svm_cvx.base.roundoff import EPS
from svm_cvx.kkt.report import Condition
from svm_cvx.kkt.residuals import safe_ratio
from svm_cvx.standard.points import Answer

_CONSTANT_ERROR = 8 * EPS  # relative: the objective's constant is a sum of many


@dataclass(frozen=True, eq=False)
class Evaluation:
    """If the problem was read rightly, `cost` is constant + factor·P, or for a dual constant − factor·D."""

    variables: Vector  # their values, laid end to end
    cost: float  # what the user minimises
    constant: float
    factor: float
    is_dual: bool
    feasibility: Condition | None  # of the user's constraints, if there are any

    def compared(
        self, primal: float, dual: float, error: float, scale: float, tol: float
    ) -> tuple[float, dict[str, Condition]]:
        """By how much the cost exceeds the checker's, relative to `scale`; and the conditions that the two agree.

        P, D, their rounding error and the scale are in the standard form's units.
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
        return 0.0 if self.cost <= expected else difference, conditions


Evaluator = Callable[[Answer, float], Evaluation]  # from a point and the tolerance
