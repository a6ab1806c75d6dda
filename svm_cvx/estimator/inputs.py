"""Preparing the user's rows, weights and options for scikit-learn's validation."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from svm_cvx.base.arrays import Vector
from svm_cvx.base.errors import InputError
from svm_cvx.data import containers, validation

FLOATS = [np.float64, np.float32]
INTEGERS = [np.int64, np.int32, np.int16, np.uint16, np.int8, np.uint8]

_MOST_ENTRIES = 2**21  # a larger array is left to scikit-learn, whose test for NaN takes no memory


def is_valid_array(values: Any, dimensions: int = 2) -> bool:
    """Return True only if scikit-learn's validation would leave the values as they are.

    The caller can then skip that validation, which takes as long as a small prediction.
    """
    if type(values) is not np.ndarray or values.ndim != dimensions or not 0 < values.size <= _MOST_ENTRIES:
        return False
    if values.dtype in FLOATS:
        return bool(np.isfinite(values).all())
    return dimensions == 1 and values.dtype.kind in "biuU"


def loaded(values: Any) -> Any:
    """Return the values in memory. joblib hands its workers memory maps, even where the user gave an array."""
    if containers.is_dask(values):
        return values.compute()
    return np.asarray(values) if isinstance(values, np.memmap) else values


def for_scikit_learn(values: Any, name: str) -> Any:
    """Return the values in a form whose validation by scikit-learn loses nothing.

    That validation would drop the mask of a masked array, and the column names of tables that it does not know.
    """
    if isinstance(values, pd.DataFrame):
        return values
    names = containers.column_names(values)
    cells = loaded(containers.cells(values, name))
    if names and name == "X":
        return pd.DataFrame(validation.real_array(cells, name), columns=names, copy=False)
    return np.asarray(cells) if isinstance(cells, np.matrix) else cells


def option(value: Any, name: str, options: Collection[str]) -> str:
    """Return the value of the parameter `name`, which must be one of the `options`."""
    if not (isinstance(value, str) and value in options):
        raise InputError(f"{name} is {value!r}, but it must be {' or '.join(map(repr, options))}.")
    return value


def row_weights(sample_weight: Any, rows: int) -> Vector:
    """Return a validated weight for each row. As in scikit-learn, a single number is the weight of every row."""
    is_one_number = sample_weight is not None and np.isscalar(sample_weight)
    return validation.some_weights(np.full(rows, sample_weight) if is_one_number else sample_weight, rows)
