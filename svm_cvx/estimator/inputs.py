"""The user's rows and options, on their way to scikit-learn's validation."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from svm_cvx.base.arrays import Vector
from svm_cvx.base.errors import InputError
from svm_cvx.data import containers, validation

FLOATS = [np.float64, np.float32]


def is_valid_array(values: Any, dimensions: int = 2) -> bool:
    """Whether scikit-learn's validation would pass them as they are. It takes as long as a small prediction."""
    if type(values) is not np.ndarray or values.ndim != dimensions or values.size == 0:
        return False
    if values.dtype in FLOATS:
        return bool(np.isfinite(values).all())
    return dimensions == 1 and values.dtype.kind in "biuU"


def loaded(values: Any) -> Any:
    """In memory. joblib hands its workers memory maps, whatever the user gave."""
    if containers.is_dask(values):
        return values.compute()
    return np.asarray(values) if isinstance(values, np.memmap) else values


def for_scikit_learn(values: Any, name: str) -> Any:
    """Its validation would drop a mask, and the column names of the tables that it does not know."""
    if isinstance(values, pd.DataFrame):
        return values
    names, cells = containers.column_names(values), loaded(containers.cells(values, name))
    if names and name == "X":
        return pd.DataFrame(validation.real_array(cells, name), columns=names, copy=False)
    return np.asarray(cells) if isinstance(cells, np.matrix) else cells


def option(value: Any, name: str, options: Collection[str]) -> str:
    if not (isinstance(value, str) and value in options):
        raise InputError(f"{name} is {value!r}, but it must be {' or '.join(map(repr, options))}.")
    return value


def row_weights(sample_weight: Any, rows: int) -> Vector:
    """As in scikit-learn, one number is the weight of every row."""
    return validation.some_weights(np.full(rows, sample_weight) if np.isscalar(sample_weight) else sample_weight, rows)
