"""The memory limit, by which work that would not fit is refused before any memory is taken."""

import os
import sys

from svm_cvx.base.errors import InputError, SVMError

_VARIABLE = "SVM_CVX_MEMORY_GB"
_DEFAULT_GB = 4.0

if sys.platform != "win32":
    import resource


def memory_limit() -> float:
    """Return the number of bytes that one piece of work may allocate, in addition to the data."""
    setting = os.environ.get(_VARIABLE, _DEFAULT_GB)
    try:
        limit = 1e9 * float(setting)
    except ValueError:
        raise InputError(f"{_VARIABLE} is {setting!r}. Set it to a number of gigabytes.") from None
    if sys.platform != "win32":
        cap, _ = resource.getrlimit(resource.RLIMIT_AS)
        if cap != resource.RLIM_INFINITY:
            limit = min(limit, cap / 2)
    return limit


def require_memory(size: float, what: str, alternative: str, error: type[SVMError] = InputError) -> None:
    """Raise `error` if `what`, which needs `size` bytes, is over the limit."""
    limit = memory_limit()
    if size > limit:
        raise error(
            f"{what} would need about {size / 1e9:,.1f} GB of memory, and the limit is {limit / 1e9:,.3g} GB "
            f"(set by {_VARIABLE}). {alternative}"
        )
