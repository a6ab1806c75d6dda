"""Choose whether a user's kernel function gets its rows as float64, or in the type that the user gave."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from svm_cvx.base.arrays import Matrix
from svm_cvx.base.errors import InputError
from svm_cvx.data import validation
from svm_cvx.data.containers import cells
from svm_cvx.data.own_rows import OwnRows
from svm_cvx.kernels.embedding import FunctionRows

_LARGEST_EXACT = 2**53  # beyond this, float64 confuses whole numbers


def rows_for(function: Callable[[Any, Any], Any], X: Any) -> Matrix | OwnRows:
    """Return X as float64 if it is a matrix of numbers and the function accepts that, and else in its own type.

    float64 has precedence because arithmetic in narrower types goes wrong silently: uint8 pixels overflow in
    A @ B.T. A function that needs integers or a DataFrame raises an error without them.
    """
    if isinstance(X, OwnRows):
        return X
    try:
        numbers = validation.matrix(X)
    except InputError:
        return _without_numbers(function, OwnRows.of(X))
    if validation.is_streamed(numbers):
        return numbers  # the caller refuses streamed rows for a kernel function
    numbers = numbers.astype(np.float64, copy=False)
    validation.require_finite(numbers)
    forms = [lambda: numbers, lambda: OwnRows.of(X)]
    first, second = forms if _is_faithful(numbers, X) else reversed(forms)
    try:
        return _tried(function, first())
    except Exception:  # a function that fails on both shows both tracebacks
        return _tried(function, second())


def _without_numbers(function: Callable[[Any, Any], Any], rows: OwnRows) -> OwnRows:
    """Return rows that are not numeric, after testing that the function accepts them."""
    try:
        return _tried(function, rows)
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"X is not a 2-D array of numbers, so the kernel function got its rows as {type(rows.rows).__name__}, "
            f"and failed on them ({error!r}). Give rows that it can read."
        ) from error


def _is_faithful(numbers: Matrix, X: Any) -> bool:
    """Return whether converting X to these numbers lost nothing. Converting the text "007" to 7 does."""
    if sparse.issparse(X):
        return True
    given = np.asarray(cells(X, "X"))
    is_exact = given.dtype.kind == "f" or np.abs(numbers).max(initial=0) < _LARGEST_EXACT
    return bool(is_exact and (given == numbers).all())


def _tried(function: Callable[[Any, Any], Any], X: Matrix | OwnRows) -> Any:
    """Call the function on three rows of X against two, which exposes a result of the wrong shape. Return X."""
    rows = FunctionRows(X[:3], function)
    rows.gram(rows.take(slice(max(len(rows) - 1, 1))))
    return X
