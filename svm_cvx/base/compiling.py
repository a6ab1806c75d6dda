"""Compiling with Numba. Importing this loads it."""

from collections.abc import Callable
from typing import Any

from llvmlite.binding import add_symbol
from numba import njit, types
from numba.extending import get_cython_function_address


def compiler(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """A decorator whose code runs without the GIL, and is kept on disk if any folder is writable."""

    def compiled(function: Callable[..., Any]) -> Any:
        try:
            return njit(function, cache=True, nogil=True, **options)
        except RuntimeError:  # Numba found no folder
            return njit(function, nogil=True, **options)

    return compiled


def lapack(name: str, arguments: int) -> Any:
    """One of SciPy's routines, for compiled code. It is linked by name, since an address could not be kept on disk."""
    add_symbol(symbol := f"svm_cvx_{name}", get_cython_function_address("scipy.linalg.cython_lapack", name))
    return types.ExternalFunction(symbol, types.void(*[types.voidptr] * arguments))
