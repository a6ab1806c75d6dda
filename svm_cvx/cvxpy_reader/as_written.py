"""A copy of the user's CVXPY problem, which a general solver gets as it was written when `raw=True`."""

from dataclasses import dataclass

import numpy as np

from svm_cvx.base.arrays import Vector
from svm_cvx.cvxpy_reader.translation import Translation
from svm_cvx.explain.completion import check_point
from svm_cvx.kkt.checker import DEFAULT_TOL
from svm_cvx.standard.declaration import Declaration
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.points import Answer, Point


@dataclass(frozen=True)
class AsWritten(Declaration):
    """The copy, and the way to read a solver's result from it.

    Only the variables are read back, because a loss that is written inline has no constraint whose dual value is α.
    """

    translation: Translation

    @classmethod
    def of_translation(cls, translation: Translation) -> "AsWritten":
        problem, variables = translation.reading.fixed_problem.copy()
        return cls(problem, {str(k): variable for k, variable in enumerate(variables)}, {}, translation)

    @property
    def name(self) -> str:
        return "as written"

    def answer(self) -> Answer:
        """Return an `Answer` that carries z, the values of all the variables, in the place of w."""
        return Answer(self._z(), 0.0, np.zeros(0), np.zeros(0))

    def _z(self) -> Vector:
        return self.translation.reading.z_from_values([*self.variables.values()])

    def point(self, form: StandardForm) -> Point:
        """Return the solver's values as a point of the standard form, with the missing parts derived."""
        answer = check_point(form, self.translation.point_of(self._z()), DEFAULT_TOL).answer
        return Point(answer.w, answer.b, answer.alpha, form.constraints.unflatten(answer.mu))
