"""Compiling with Numba. Importing this loads it."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from llvmlite.binding import add_symbol
from numba import njit, types
from numba.extending import get_cython_function_address, intrinsic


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


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """In compiled code, ask the processor to fetch an entry that will be read soon. Any index is harmless."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data, word = context.make_array(signature.args[0])(context, builder, arguments[0]).data, ir.IntType(32)
        address = builder.bitcast(builder.gep(data, [arguments[1]]), ir.IntType(8).as_pointer())
        kind = ir.FunctionType(ir.VoidType(), [address.type, word, word, word])
        fetch = builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind)
        builder.call(fetch, [address, word(0), word(3), word(1)])  # to read, into every cache, as data

    return types.void(array, types.intp), generate
