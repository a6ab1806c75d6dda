"""The script itself, for a solver that is run raw."""

from dataclasses import dataclass

import numpy as np

from svm_cvx.base.arrays import Vector
from svm_cvx.formulations.from_cvxpy.reduction import Reduction
from svm_cvx.kkt.completion import check_point
from svm_cvx.solving.options import DEFAULT_TOL
from svm_cvx.standard.declaration import Declaration
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.points import Answer, Point


class StandardPoint(Point):
    """One that needs no conversion."""


@dataclass(frozen=True)
class AsWritten(Declaration):
    """Only the variables are read back: a loss that is written inline has no constraint to carry its α."""

    reduction: Reduction

    @classmethod
    def of_script(cls, reduction: Reduction) -> "AsWritten":
        problem, variables = reduction.reading.script.copy()
        return cls(problem, {str(k): variable for k, variable in enumerate(variables)}, {}, reduction)

    @property
    def name(self) -> str:
        return "as written"

    def answer(self) -> Answer:
        """With z for its w."""
        return Answer(self._z(), 0.0, np.zeros(0), np.zeros(0))

    def _z(self) -> Vector:
        return self.reduction.reading.held_by([*self.variables.values()])

    def point(self, form: StandardForm) -> Point:
        answer = check_point(form, self.reduction.point_of(self._z()), DEFAULT_TOL).answer
        return StandardPoint(answer.w, answer.b, answer.alpha, form.constraints.unflatten(answer.mu))
