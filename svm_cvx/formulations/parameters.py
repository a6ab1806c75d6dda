"""The parameters that several builders take, checked."""

from typing import Any

from svm_cvx.base.errors import InputError, UnsupportedError
from svm_cvx.data import validation
from svm_cvx.kernels import named


def checked_exponent(p: Any) -> float:
    return validation.number(p, "p", at_least=1, remedy="Below 1 the problem is not convex.")


def checked_penalty(l1: Any, l2: Any, kernel: Any) -> dict[str, float]:
    l1, l2 = validation.number(l1, "l1", at_least=0), validation.number(l2, "l2", at_least=0)
    if l1 == l2 == 0:
        raise InputError("l1 and l2 are both 0, which leaves no penalty on w. Make one of them positive.")
    if (l1, l2) != (0, 1) and named.validated(kernel) != "linear":
        raise UnsupportedError(
            "l1 and l2 act on the entries of w, so they need kernel='linear'. For l2 alone, divide C by it instead."
        )
    return {"l1": l1, "l2": l2}
