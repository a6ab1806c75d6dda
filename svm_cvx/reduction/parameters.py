"""Validating the builders' parameters, such as C, p and ν."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from svm_cvx.base.errors import InputError, UnsupportedError
from svm_cvx.data import validation
from svm_cvx.kernels import named

_VALIDATORS: dict[str, Callable[[Any, str], float]] = {
    "C": partial(validation.number, at_least=0),
    "epsilon": partial(validation.number, at_least=0),
    "p": partial(validation.number, at_least=1, remedy="Below 1 the problem is not convex."),
    "l1": partial(validation.number, at_least=0),
    "l2": partial(validation.number, at_least=0),
    "nu": validation.fraction,
    "quantile": partial(validation.fraction, may_be_1=False),
}


def checked_parameters(given: Mapping[str, Any]) -> dict[str, float]:
    """Return the parameters as floats, or raise `InputError` for one that is out of its range."""
    parameters = {name: _VALIDATORS[name](value, name) for name, value in given.items()}
    if parameters.get("l1") == parameters.get("l2") == 0:
        raise InputError("l1 and l2 are both 0, which leaves no penalty on w. Make one of them positive.")
    return parameters


def require_kernel_suits_penalty(kernel: Any, parameters: Mapping[str, float]) -> None:
    """Raise `UnsupportedError` if a kernel is combined with any penalty but ½‖w‖²."""
    if (parameters.get("l1", 0), parameters.get("l2", 1)) != (0, 1) and named.validated(kernel) != "linear":
        raise UnsupportedError(
            "l1 and l2 act on the entries of w, so they need kernel='linear'. For l2 alone, divide C by it instead."
        )
