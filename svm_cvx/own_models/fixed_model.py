"""A user's problem at given values of its parameters, and the choice of its route.

The native route is taken if the reader can translate the problem to the standard form, unless a conic solver would be
faster. The choice is made again whenever a parameter changes, since the reader works on numbers.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import cvxpy as cp

from svm_cvx.base.errors import UnsupportedError
from svm_cvx.cvxpy_reader.as_primal import as_primal
from svm_cvx.cvxpy_reader.confirmation import require_consistent_shapes, require_faithful
from svm_cvx.cvxpy_reader.dual import as_dual
from svm_cvx.cvxpy_reader.fixed_problem import FixedProblem
from svm_cvx.cvxpy_reader.matrix_penalty import as_matrix_penalty
from svm_cvx.cvxpy_reader.reading import Reading
from svm_cvx.cvxpy_reader.translation import Translation
from svm_cvx.cvxpy_reader.trees import Unreadable
from svm_cvx.own_models.as_cones import ConeForm
from svm_cvx.own_models.data_term import DataTerm, Outline


@dataclass(frozen=True, eq=False)
class FixedModel:
    fixed_problem: FixedProblem
    translation: Translation | None  # None if the standard form cannot hold the problem
    why_conic: str | None  # why `auto` takes the conic route; None if it takes the native one

    @classmethod
    def of(cls, problem: cp.Problem) -> Self:
        fixed_problem = FixedProblem.of(problem)
        try:
            reading = Reading.of(fixed_problem)
            translation = as_dual(reading) or as_matrix_penalty(reading) or as_primal(reading)
            require_faithful(translation)
        except Unreadable as obstacle:
            _require_sound_input(fixed_problem)
            return cls(fixed_problem, None, str(obstacle))
        return cls(fixed_problem, translation, translation.why_slow)

    def require_translation(self) -> Translation:
        if self.translation is None:
            raise UnsupportedError(
                f"This needs an SVM in the standard form, and your model takes the conic route: {self.why_conic}."
            )
        return self.translation

    def has_variables_of(self, problem: cp.Problem) -> bool:
        """Return whether all of this model's variables are the user's own.

        They are not if complex variables were split, or if a support function or a quadrature has added variables.
        """
        return set(self.fixed_problem.variables) <= set(problem.variables())

    @cached_property
    def cone_form(self) -> ConeForm:
        return ConeForm.of(self.fixed_problem)

    @cached_property
    def data_term(self) -> DataTerm:
        return DataTerm.of(self.fixed_problem)

    def __getstate__(self) -> dict[str, Any]:
        """Leave the cached properties out of a pickle, since they are large and can be computed again."""
        return vars(replace(self))


def _require_sound_input(fixed_problem: FixedProblem) -> None:
    """Check the input's size, constants and shapes, as the reader would have done had it not stopped early."""
    outline = Outline(fixed_problem)
    for expression in (fixed_problem.cost, *fixed_problem.excesses):
        outline.require_memory_for(expression)
    fixed_problem.require_finite()
    require_consistent_shapes(fixed_problem)
