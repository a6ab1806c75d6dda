"""A large dense X of a kernel problem, which is read where it lies, whatever its type and its layout."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from svm_cvx.base.arrays import Indices, Matrix, Vector


@dataclass(frozen=True, eq=False)
class RowView:
    """Some or all rows of an array. Indexing returns those that are asked for, as a contiguous array of float64.

    A second index, for the columns, must be an integer or a slice.
    """

    array: Vector
    rows: Indices | None = None  # None for all

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.array.shape[1]

    def __len__(self) -> int:
        return len(self.array if self.rows is None else self.rows)

    def __getitem__(self, key: Any) -> Vector:
        rows, *columns = key if isinstance(key, tuple) else (key,)
        rows = rows if self.rows is None else self.rows[rows]
        return np.ascontiguousarray(self.array[(rows, *columns)], np.float64)

    def view_of(self, rows: Indices) -> Self:
        """Return these rows, without copying them."""
        return type(self)(self.array, rows if self.rows is None else self.rows[rows])


def unviewed(X: Matrix) -> Matrix:
    """Return X for a caller that needs all of it at once: a `RowView` as an array, and anything else as it is."""
    return X[:] if isinstance(X, RowView) else X
