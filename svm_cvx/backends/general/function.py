"""A user's function from a `Formulation` to a `Point`, as a back end."""

from collections.abc import Callable
from typing import Any

from svm_cvx.backends.general.assisted import Assisted
from svm_cvx.backends.protocol import SolverFailure, Task
from svm_cvx.base.errors import InputError
from svm_cvx.kkt.completion import check_point
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.points import Answer, Iterate, Point


class UserFunction(Assisted):
    def __init__(self, function: Callable[[Any], Point]) -> None:
        self.function, self.name = function, getattr(function, "__name__", type(function).__name__)

    @property
    def identity(self) -> str:
        return f"{self.name} ({id(self.function):#x})"  # two functions may share a name

    def takes_working_sets(self, task: Task) -> bool:
        """Only a margin problem is still one of its kind there, which a function could be given."""
        return task.form.is_margin_problem and task.textbook.takes_other_rows

    def as_written(self, task: Task) -> Answer:
        return self._ask(task.form, task)

    def propose(self, form: StandardForm, task: Task) -> Iterate:
        return Iterate.of(form, self._ask(form, task))

    def _ask(self, form: StandardForm, task: Task) -> Answer:
        point = self.function(task.textbook.formulation_of(form))
        if not isinstance(point, Point):
            raise InputError(f"{self.name} returned {type(point).__name__}, but a back end returns a Point.")
        if point.w is None and point.alpha is None:
            raise SolverFailure(f"{self.name} gave no point")
        answer = check_point(form, task.textbook.standard_point(point), task.run.tol).answer
        if not answer.is_finite:
            raise SolverFailure(f"{self.name} gave NaN or inf")
        return answer
