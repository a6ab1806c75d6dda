"""The list of back ends, and the choice of which ones a solve tries."""

from collections.abc import Iterator
from functools import cache
from itertools import tee
from typing import Any

from svm_cvx import core
from svm_cvx.backends.dual.bcd import BCD
from svm_cvx.backends.dual.smo import SMO
from svm_cvx.backends.general.dialects import DIALECTS, solver_names
from svm_cvx.backends.general.solver import GeneralSolver
from svm_cvx.backends.newton.backend import Newton
from svm_cvx.backends.protocol import Backend, Priority
from svm_cvx.base.errors import InputError, UnsupportedError
from svm_cvx.base.limits import require_memory
from svm_cvx.base.run import DEFAULT_CACHE_MB, Run
from svm_cvx.base.warning import warn
from svm_cvx.reduction.protocol import Reduction
from svm_cvx.standard.form import StandardForm

NATIVE: list[Backend] = [
    Newton(),
    SMO(),
    BCD(),
]

_AUTO = "auto"
# Solving in chunks holds about this many features × features matrices at once.
_SQUARE_MATRICES = 40
_warn_once = cache(warn)


def available_backends() -> list[str]:
    """Return the names of the back ends that can be used in this installation.

    The package's own methods come first, and then the installed CVXPY solvers. The name "auto" is always accepted too,
    and is not listed.

    Returns
    -------
    list of str
        Names for the `backend` argument of `Formulation.solve`.

    Examples
    --------
    >>> import svm_cvx as sc
    >>> names = sc.available_backends()
    >>> "newton" in names and "clarabel" in names
    True
    """
    return [backend.name for backend in _installed() if backend.is_available]


def _installed() -> Iterator[Backend]:
    """Yield every back end. The native ones come first, so that looking one of them up does not load CVXPY."""
    yield from NATIVE
    yield from map(GeneralSolver, solver_names())


def backend_named(choice: Any) -> Backend | None:
    """Return the back end that has this name, in upper or lower case, or None for "auto"."""
    name = choice.lower() if isinstance(choice, str) else None
    if name == _AUTO:
        return None
    for backend in _installed():
        if backend.name == name:
            return backend
    hint = " For ECOS, install the 'ecos' extra." if str(choice).lower() == "ecos" else ""
    raise InputError(
        f"Unknown back end {choice!r}. Use 'auto', one of {', '.join(available_backends())}, "
        f"or a function from a Formulation to a Point.{hint}"
    )


def name_of(backend: Backend | None) -> str:
    return _AUTO if backend is None else backend.name


def plan(reduction: Reduction, backend: Backend | None, run: Run) -> Iterator[Backend]:
    """Return the back ends to try, in order: only `backend` if the user chose one, and otherwise those of "auto".

    Raise an error if the options are invalid, or if the problem is beyond the chosen back end or the memory limit.
    """
    form = reduction.standard_form
    if core.loops is None:
        _warn_once(core.MISSING)
    if run.options and not (backend and backend.takes_options):
        raise InputError(
            f"Unknown solver_options for {name_of(backend)}: {', '.join(map(str, run.options))}. "
            "Only CVXPY solvers take options other than 'accuracy' and 'cache_size'."
        )
    if form.sample.is_streamed and form.sample.is_linear:
        n = form.sample.X.shape[1]
        what = f"Solving for {n:,} features in chunks"
        alternative = "Load the rows, as a sparse array if you can."
        require_memory(8 * _SQUARE_MATRICES * n * n, what, alternative, UnsupportedError)
    reason = None if backend is None else backend.obstacle(form, run.raw)
    if reason:
        able = [other.name for other in _installed() if other.is_available and not other.obstacle(form, run.raw)]
        raise UnsupportedError(f"{name_of(backend)} cannot {reason}. These can: {', '.join(able)}.")
    if core.loops is None and backend is None and not any(_by_priority(form, run.raw)):
        raise UnsupportedError(f"No back end here can solve a problem of this size. {core.MISSING}")
    tries, lookahead = tee([backend] if backend else _by_priority(form, run.raw))
    # The default cache size does not count as the user's choice, since the estimators always pass it on.
    if run.cache_mb != DEFAULT_CACHE_MB and not _uses_cache(form, lookahead, run.raw):
        warn(
            f"cache_size has no effect on {name_of(backend)} here: only smo and the polish of a kernel problem use it."
        )
    return tries


def _by_priority(form: StandardForm, raw: bool) -> Iterator[Backend]:
    """Return the back ends that "auto" may use on this problem, by falling priority.

    The result is lazy, because asking a general solver for its `obstacle` loads CVXPY.
    """
    priorities = {backend: backend.priority(form) for backend in (*NATIVE, *map(GeneralSolver, DIALECTS))}
    ranked = sorted(priorities, key=priorities.__getitem__, reverse=True)
    return (backend for backend in ranked if priorities[backend] > Priority.NEVER and not backend.obstacle(form, raw))


def _uses_cache(form: StandardForm, tries: Iterator[Backend], raw: bool) -> bool:
    has_kernel_polish = not (form.sample.is_linear or raw)
    return has_kernel_polish or any(backend.uses_cache for backend in tries)
