"""The values and column names of other libraries' arrays and tables, which are recognised without importing them."""

from typing import Any

import numpy as np

from svm_cvx.base.errors import InputError


def _offers(X: Any, *attributes: str) -> bool:
    """Return whether the type of X has these attributes.

    The type is asked and not X itself, because a DataFrame has an attribute for each of its columns.
    """
    return type(X) is not np.ndarray and all(hasattr(type(X), attribute) for attribute in attributes)


def is_dask(X: Any) -> bool:
    """Return whether X is a Dask array. A task graph alone does not tell: Dask's tables and xarray have one too."""
    return _offers(X, "__dask_graph__", "chunks", "to_delayed")


def _is_xarray(X: Any) -> bool:
    return _offers(X, "dims", "indexes", "data")


def _is_arrow(X: Any) -> bool:
    return _offers(X, "column_names", "select")


def _fields(X: Any) -> tuple[str, ...]:
    """Return the field names of a structured array with one record for each row, and () for anything else."""
    return (X.dtype.names or ()) if isinstance(X, np.ndarray) and X.ndim == 1 else ()


def column_names(X: Any) -> tuple[str, ...] | None:
    """Return the names of the columns of X, or None unless every column has a string as its name."""
    if _is_xarray(X):
        names = tuple(X.indexes.get(X.dims[1], ())) if X.ndim == 2 else ()
    elif _is_arrow(X):
        names = tuple(X.column_names)
    else:
        names = _fields(X) or tuple(getattr(X, "columns", ()))
    return tuple(map(str, names)) if names and all(isinstance(name, str) for name in names) else None


def in_order(X: Any, names: tuple[str, ...] | None) -> Any:
    """Return the columns of X that have these names, in this order.

    If X has no names, or `names` is None, X is returned unchanged, so that its columns are matched by position.
    """
    given = column_names(X)
    if given is None or names is None or given == names:
        return X
    missing = [name for name in names if name not in given]
    if missing:
        raise InputError(f"X lacks the columns {missing}, which the model was trained on. Add them.")
    try:
        if _is_xarray(X):
            return X.sel({X.dims[1]: list(names)})
        return X.select(list(names)) if _is_arrow(X) else X[list(names)]
    except (TypeError, LookupError, ValueError) as error:
        raise InputError(
            f"The columns of this {type(X).__name__} cannot be picked by name ({error}). Give them as {list(names)}."
        ) from None


def cells(values: Any, name: str) -> Any:
    """Return the values of a container in a form that NumPy can read.

    Masked entries are refused, since NumPy would silently drop the mask. `name` names the argument in errors.
    """
    if _is_xarray(values):
        values = values.data
    if is_dask(values):
        from dask.array.utils import meta_from_array

        empty_chunk = meta_from_array(values)
        is_masked = np.ma.isMaskedArray(empty_chunk)
        return values.map_blocks(cells, name, meta=np.asarray(empty_chunk)) if is_masked else values
    fields = _fields(values)
    if fields:
        columns = [cells(values[field], name) for field in fields]
        if any(column.ndim > 1 for column in columns):
            raise InputError(f"{name} is a structured array with nested fields. Give one field for each column.")
        is_numeric = all(column.dtype.kind in "biuf" for column in columns)
        return np.stack(columns if is_numeric else [column.astype(object) for column in columns], axis=1)
    parts = values if isinstance(values, list | tuple) else [values]
    if any(map(_has_masked_entries, parts)):
        raise InputError(f"{name} has masked entries. Fill them in or drop those rows.")
    return values.data if np.ma.isMaskedArray(values) else values


def _has_masked_entries(values: Any) -> bool:
    return isinstance(values, np.ma.MaskedArray) and bool(np.count_nonzero(values.mask))
