"""The validation of the options of `solve`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from svm_cvx.base.errors import InputError
from svm_cvx.base.run import DEFAULT_CACHE_MB, Run
from svm_cvx.data import validation
from svm_cvx.kkt.checker import DEFAULT_TOL


def checked_tol(tol: Any) -> float:
    if validation.number(tol, "tol", above=0) >= 1:
        raise InputError(f"tol is {tol!r}, but it is a relative gap and must be below 1.")
    return float(tol)


def new_run(
    tol: float = DEFAULT_TOL,
    time_limit: float | None = None,
    raw: bool = False,
    progress: bool = False,
    solver_options: Mapping[str, Any] | None = None,
) -> Run:
    """Validate the options of `Formulation.solve`, and return a `Run` whose clock starts now."""
    if time_limit is not None and time_limit != np.inf:
        validation.number(time_limit, "time_limit", at_least=0)
    if not isinstance(solver_options, Mapping | None):
        raise InputError(f"solver_options is {solver_options!r}, but it must be a dictionary.")
    options = dict(solver_options or {})
    cache_mb = validation.number(options.pop("cache_size", DEFAULT_CACHE_MB), "cache_size", above=0)
    accuracy = options.pop("accuracy", None)
    if accuracy is not None:
        accuracy = validation.number(accuracy, "accuracy", above=0)
        if not raw:
            raise InputError("The option 'accuracy' applies only without the polish. Add raw=True, or use tol.")
    return Run(checked_tol(tol), time_limit, raw, progress, options, cache_mb, accuracy)
