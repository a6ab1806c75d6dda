"""A user's problem at one set of values of its parameters, and the route that it takes there."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import cvxpy as cp

from svm_cvx.base.errors import UnsupportedError
from svm_cvx.cvxpy_reader.as_primal import as_primal
from svm_cvx.cvxpy_reader.confirmation import require_faithful, require_true_shapes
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
    translation: Translation | None  # to the standard form, if there is one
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
        """It has others if it splits complex variables, or adds those of a support function or a quadrature."""
        return set(self.fixed_problem.variables) <= set(problem.variables())

    @cached_property
    def cone_form(self) -> ConeForm:
        return ConeForm.of(self.fixed_problem)

    @cached_property
    def data_term(self) -> DataTerm:
        return DataTerm.of(self.fixed_problem)

    def __getstate__(self) -> dict[str, Any]:
        """What is cached is large, and can be made again."""
        return vars(replace(self))


def _require_sound_input(fixed_problem: FixedProblem) -> None:
    """The checks that a reading would have made, had it gone on to the end."""
    outline = Outline(fixed_problem)
    for expression in (fixed_problem.cost, *fixed_problem.excesses):
        outline.require_memory_for(expression)
    fixed_problem.require_finite()
    require_true_shapes(fixed_problem)
