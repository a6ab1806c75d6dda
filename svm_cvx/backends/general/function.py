"""A user's function from a problem to a `Point`, as a back end."""

import time
from collections.abc import Callable, Iterator
from typing import Any

from svm_cvx.backends.general.assisted import Assisted
from svm_cvx.backends.protocol import SolverFailure, Task
from svm_cvx.base.errors import InputError
from svm_cvx.base.run import Call
from svm_cvx.explain.completion import check_point
from svm_cvx.reduction.protocol import Reduction
from svm_cvx.reduction.textbook import Textbook
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.points import Answer, Iterate, Point


class UserFunction(Assisted):
    def __init__(self, function: Callable[[Any], Point], wrap: Callable[[Reduction], Any]) -> None:
        """`wrap` makes the function's argument, a `Formulation`, from a reduction."""
        self.function = function
        self.wrap = wrap
        self.name = getattr(function, "__name__", type(function).__name__)

    @property
    def identity(self) -> str:
        return f"{self.name} ({id(self.function):#x})"  # two functions may share a name

    def takes_working_sets(self, task: Task) -> bool:
        """Only a margin problem is still one of its kind there, which a function could be given."""
        return task.form.is_margin_problem and isinstance(task.reduction, Textbook)

    def as_written(self, task: Task) -> Iterator[Answer]:
        yield self._ask(task.form, task)

    def propose(self, form: StandardForm, task: Task) -> Iterate:
        return Iterate.of(form, self._ask(form, task))

    def _ask(self, form: StandardForm, task: Task) -> Answer:
        formulation = self.wrap(task.reduction.on_rows_of(form))
        start = time.perf_counter()
        point = self.function(formulation)
        task.run.calls.append(Call(task.reduction.side, None, time.perf_counter() - start))
        if not isinstance(point, Point):
            raise InputError(f"{self.name} returned {type(point).__name__}, but a back end returns a Point.")
        if point.w is None and point.alpha is None:
            raise SolverFailure(f"{self.name} gave no point")
        answer = check_point(form, task.reduction.standard_point(point), task.run.tol).answer
        if not answer.is_finite:
            raise SolverFailure(f"{self.name} gave NaN or inf")
        return answer
