"""CVXPY, imported when one of its names is first used. Predictions and native fits never pay for loading it."""

from typing import Any


def __getattr__(name: str) -> Any:
    if name.startswith("__"):  # tools probe every module for such names, which must not load CVXPY
        raise AttributeError(name)
    import cvxpy

    return getattr(cvxpy, name)
