"""Rows that only the user's kernel function can read: words, graphs, indices, tables with text."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import sparse

from svm_cvx.base.arrays import Indices, Vector
from svm_cvx.base.errors import InputError
from svm_cvx.data.containers import cells, column_names, is_dask


@dataclass(frozen=True, eq=False)
class OwnRows:
    """The user's container, with the `shape` and the row indexing of a matrix. Its contents are never compared."""

    rows: Any
    width: int  # the number of columns, or 1 if the rows have no columns

    @classmethod
    def of(cls, X: Any) -> Self:
        """Wrap a copy of X. If X is already wrapped, return it as it is."""
        if isinstance(X, cls):
            return X
        cells(X, "X")  # refuses masked entries
        if isinstance(X, Sequence) and not isinstance(X, str | bytes):
            X = list(X)
        elif sparse.issparse(X):
            X = X.tocsr()
        else:
            can_pick_rows = hasattr(X, "__getitem__") and (hasattr(X, "take") or len(_shape(X)) > 0)
            if is_dask(X) or not can_pick_rows:
                raise InputError(
                    f"X is a {type(X).__name__}, whose rows cannot be picked. Give a list, array or table."
                )
        return cls(_copied(X), _columns(X) or 1)

    def alike(self, X: Any) -> Self:
        """Wrap X as other rows for the same kernel function, such as the rows to predict."""
        other = self.of(X)
        if column_names(self.rows) and not column_names(other.rows):
            raise InputError(
                f"The kernel function takes its rows as a {type(self.rows).__name__} with named columns, "
                f"but X is a {type(other.rows).__name__} without. Give X as in training."
            )
        return other if _columns(self.rows) and _columns(other.rows) else replace(other, width=self.width)

    @property
    def shape(self) -> tuple[int, int]:
        count = self.rows.shape[0] if sparse.issparse(self.rows) else len(self.rows)
        return count, self.width

    def __getitem__(self, indices: Indices | slice) -> Self:
        rows = self.rows
        positions = np.arange(self.shape[0])[indices]
        if isinstance(rows, list):
            return replace(self, rows=[rows[position] for position in positions])
        by_method = hasattr(type(rows), "take") and not isinstance(rows, np.ndarray)  # pandas and Arrow
        return replace(self, rows=rows.take(positions) if by_method else rows[positions])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Vector:
        return np.array(cells(self.rows, "X"), dtype)


def copy_for_user(X: Any) -> Any:
    """Return a copy of a sample's rows, in the type that the user's kernel function takes."""
    return _copied(X.rows) if isinstance(X, OwnRows) else X.copy()


def _shape(X: Any) -> tuple[int, ...]:
    return getattr(X, "shape", ())


def _columns(X: Any) -> int | None:
    return X.shape[1] if len(_shape(X)) == 2 else None


def _copied(X: Any) -> Any:
    """Return a copy of the container, in which any mutable items are copied too."""
    if isinstance(X, list):
        return [_copied_item(item) for item in X]
    if isinstance(X, np.ndarray):
        return np.frompyfunc(_copied_item, 1, 1)(X) if X.dtype == object else X.copy()
    if not hasattr(type(X), "iloc"):
        return deepcopy(X)
    # Even a deep copy in pandas shares the objects in its cells, so these are copied here.
    X = X.copy()
    if X.ndim == 1:
        return type(X)(_copied(X.to_numpy()), X.index, object, X.name) if X.dtype == object else X
    for column in np.flatnonzero(X.dtypes.to_numpy() == np.dtype(object)):
        X.isetitem(column, _copied(X.iloc[:, column]))
    return X


def _copied_item(item: Any) -> Any:
    """Return a deep copy of an unhashable item, and a hashable item itself.

    A hashable item either cannot change, or is compared by its identity, which a copy would lose.
    """
    try:
        hash(item)
    except TypeError:
        return deepcopy(item)
    return item
