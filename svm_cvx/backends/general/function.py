"""A user's own solver as a back end: a function from a `Formulation` to a `Point`.

A function that has a parameter `accuracy` is treated like a general solver, which is asked for ever finer accuracies
until the checker accepts its answer. Any other function is called with the formulation alone.
"""

import inspect
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from svm_cvx.backends.general.assisted import Assisted
from svm_cvx.backends.general.solver import at_finer_accuracies
from svm_cvx.backends.protocol import SolverFailure, Task
from svm_cvx.backends.registry import NATIVE
from svm_cvx.base.errors import InputError
from svm_cvx.base.run import ACCURACIES, Call, Run
from svm_cvx.data import validation
from svm_cvx.explain.completion import check_point
from svm_cvx.reduction.protocol import Reduction
from svm_cvx.reduction.textbook import Textbook
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.points import Answer, Iterate, Point


class UserFunction(Assisted):
    """The back end that calls a user's function. `wrap` turns a reduction into the `Formulation` that it is given."""

    def __init__(self, function: Callable[..., Point], wrap: Callable[[Reduction], Any]) -> None:
        self.function = function
        self.wrap = wrap
        self.takes_accuracy = takes_accuracy(function)
        self.name = function_name(function)
        # Work is recorded by name, so a function called "newton" would get the credit and the iterations of the polish.
        if any(self.name == backend.name for backend in NATIVE):
            self.name = f"your {self.name}"

    @property
    def identity(self) -> str:
        return f"{self.name} ({id(self.function):#x})"  # two functions may share a name

    def takes_working_sets(self, task: Task) -> bool:
        """Return whether a working set can be posed as a `Formulation`, which holds only for hard and soft margins."""
        return task.form.is_margin_problem and isinstance(task.reduction, Textbook)

    def as_written(self, task: Task) -> Iterator[Answer]:
        return at_finer_accuracies(partial(self._ask, task.form, task), task.run, task.run.tol)

    def propose(self, form: StandardForm, task: Task) -> Iterate:
        run = task.run.with_accuracy(max(task.run.tol, ACCURACIES[-1]))
        return Iterate.of(form, self._ask(form, task, run))

    def _ask(self, form: StandardForm, task: Task, run: Run) -> Answer:
        """Call the function once, at `run.accuracy` if it takes one. Record the call, and complete its point."""
        assert run.accuracy is not None
        formulation = self.wrap(task.reduction.on_rows_of(form))
        options = {"accuracy": run.accuracy} if self.takes_accuracy else {}
        start = time.perf_counter()
        point = self.function(formulation, **options)
        seconds = time.perf_counter() - start
        can_tighten = self.takes_accuracy and run.accuracy > ACCURACIES[-1]
        run.calls.append(Call(task.reduction.side, None, seconds, options=options, can_tighten=can_tighten))

        if not isinstance(point, Point):
            raise InputError(f"{self.name} returned {type(point).__name__}, but a back end returns a Point.")
        iterations = checked_iterations(point)
        if iterations is not None:
            run.count(self.name, iterations, is_native=False)
        if point.w is None and point.alpha is None:
            raise SolverFailure(f"{self.name} gave no point")
        answer = check_point(form, task.reduction.standard_point(point), run.tol).answer
        if not answer.is_finite:
            raise SolverFailure(f"{self.name} gave NaN or inf")
        return answer


def checked_iterations(point: Point) -> int | None:
    """Return the count of iterations that a solver reported, if any. A count that is not valid raises `InputError`."""
    if point.iterations is None:
        return None
    return validation.whole_number(point.iterations, "Point.iterations", at_least=0)


def function_name(function: Callable[..., Any]) -> str:
    """Return the name of a function, of the function inside a `partial`, or of the class of a callable object."""
    if isinstance(function, partial) and not hasattr(function, "__name__"):
        return function_name(function.func)
    return getattr(function, "__name__", type(function).__name__)


def takes_accuracy(function: Callable[..., Any]) -> bool:
    """Return whether to call the function as `function(formulation, accuracy=…)`.

    The function must name the parameter: `**kwargs` alone does not show that it would stop at the accuracy. An accuracy
    that the user has bound with `partial` stays as it is, just as the user's own tolerances for a general solver do.
    """
    inner = function
    while isinstance(inner, partial):
        if "accuracy" in inner.keywords:
            return False
        inner = inner.func

    # A decorator that uses `functools.wraps` reports the signature of the function inside it, but has its own too.
    signatures = []
    for follow_wrapped in (True, False):
        try:
            signatures.append(inspect.signature(function, follow_wrapped=follow_wrapped))
        except (TypeError, ValueError):  # a compiled function may have no signature
            continue
    if not any(_names_accuracy(signature) for signature in signatures):
        return False
    try:
        signatures[-1].bind("formulation", accuracy=1.0)
    except TypeError:
        return False
    return True


def _names_accuracy(signature: inspect.Signature) -> bool:
    parameter = signature.parameters.get("accuracy")
    return parameter is not None and parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
