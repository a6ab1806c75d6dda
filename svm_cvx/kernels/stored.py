"""What the embeddings of the RBF and polynomial kernels share: values that come from inner products of rows of X.

A row is *prepared* for those products when it has been gathered from X, and shifted and scaled as its kernel needs.
An embedding of few rows keeps them prepared. One of many rows *defers* that: it prepares a band at a time, whenever
that band is used, so that X is never copied. The terms embedding, centre, tile and band are defined in `embedding`.
"""

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np
from scipy import sparse

from svm_cvx import core
from svm_cvx.base.arrays import (
    Compressed,
    Indices,
    Matrix,
    Vector,
    compressed,
    dense,
    entries,
    entries_per_row,
    squared_norms,
    stack_rows,
    terms_per_row,
    tiles,
)
from svm_cvx.base.roundoff import roundoff
from svm_cvx.data.row_view import unviewed
from svm_cvx.kernels.embedding import ALL, TILE, Embedding, Tiler, least_band_of

MOST_COPIED = 2**21  # rows with more entries in all are not copied at once: 16 MB
_MOST_ROWS_ALWAYS_COPIED = 3 * TILE  # tiles would copy nearly as many

_BAND = 2**17  # a band of deferred rows has about this many entries, so that it stays in the processor's cache
_DENSE_FROM = 12  # sparse centres are made dense, for speed, if at least one entry in this many is nonzero

_FEW_TERMS = 16  # up to here the usual rounding-error bound of a sum covers repeated terms too
_PROBES = 8  # how many rows are sampled to count the repeated values within a row
_ALIKE = 1e-7  # values within this relative distance have correlated rounding errors in a long sum


@dataclass(frozen=True, eq=False)
class StoredRows(Embedding):
    """Rows that are stored in X. A subclass says how they are prepared, and how products become kernel values."""

    X: Matrix  # or a `RowView`
    rows: Indices
    prepared: Matrix | None  # None if that is deferred

    @abstractmethod
    def _prepare(self, rows: Matrix) -> Matrix:
        """Return these rows of X, prepared. `rows` is a copy in float64, and may be overwritten."""

    @abstractmethod
    def _values(self, products: Vector, rows: Indices | slice, centres: Self) -> Vector:
        """Return these rows' kernel values from their inner products with the centres. It may overwrite `products`."""

    def __len__(self) -> int:
        return len(self.rows)

    def _taken(self, indices: Indices | slice) -> tuple[Matrix, Indices, Matrix | None]:
        """Return this class's fields for the embedding of these rows."""
        rows = self.rows[indices]
        stays_deferred = self.prepared is None and _are_many(len(rows), self.X)
        return self.X, rows, None if stays_deferred else self._prepared_at(indices)

    def _prepared_at(self, indices: Indices | slice) -> Matrix:
        if self.prepared is not None:
            return self.prepared[indices]
        rows = self.X[self.rows[indices]].astype(np.float64, copy=False)
        return self._prepare(rows).astype(self.dtype, copy=False)

    def in_memory(self) -> Self:
        if self.prepared is not None:
            return self
        spans = tiles(len(self), TILE)
        if sparse.issparse(self.X):
            return replace(self, prepared=stack_rows([self._prepared_at(span) for span in spans]))
        prepared = np.empty((len(self), self.X.shape[1]), self.dtype)
        for span in spans:
            prepared[span] = self._prepared_at(span)
        return replace(self, prepared=prepared)

    @property
    def bytes_in_memory(self) -> float:
        per_entry = np.dtype(self.dtype).itemsize + (self.X.indices.itemsize if sparse.issparse(self.X) else 0)
        return per_entry * len(self) * _row_size(self.X)

    @property
    def least_band(self) -> int:
        return least_band_of(self.X)

    @property
    def most_band(self) -> float:
        return max(_BAND // _row_size(self.X), TILE // 2) if self.prepared is None else math.inf

    @property
    def most_centres(self) -> float:
        features = self.X.shape[1]
        if self.prepared is not None and not sparse.issparse(self.X):  # then tiles copy nothing
            return math.inf
        if _is_made_dense(self.X):
            return MOST_COPIED / features
        return MOST_COPIED / (_row_size(self.X) + features / TILE)  # each tile has a pointer for each feature

    def tiler(self, centres: Self) -> Tiler:
        return lambda rows: self._values(centres._products(self._prepared_at(rows)), rows, centres)

    def write(self, rows: Indices | slice, centres: Self, out: Vector) -> None:
        if sparse.issparse(self.X):
            super().write(rows, centres, out)
            return
        values = self._values(np.matmul(self._prepared_at(rows), centres._prepared_at(ALL).T, out=out), rows, centres)
        if values is not out:
            out[:] = values

    @cached_property
    def _products(self) -> Callable[[Matrix], Vector]:
        """The function from prepared rows to their dense matrix of inner products with these centres."""
        centres = self._prepared_at(ALL) if self.prepared is None else self.prepared
        if not sparse.issparse(centres):
            return partial(_times, centres.T)  # not a lambda: solutions that hold an embedding are pickled
        if _is_made_dense(centres):
            return partial(_times, centres.toarray(order="F").T)
        columns = centres.T.tocsr()
        return partial(_times_in_core, compressed(columns), len(self)) if core.loops else partial(_times, columns)

    @property
    def _product_roundoff(self) -> float:
        """The rounding error of an inner product of these rows, relative to the sum of its terms' magnitudes.

        It allows for repeated values within a row, which counts and pixels have.
        """
        terms = terms_per_row(self.X)
        if terms <= _FEW_TERMS:
            return roundoff(terms)
        probes = self._prepared_at(slice(None, None, 1 + len(self) // _PROBES))
        sizes = np.sort(np.abs(dense(probes[:, np.unique(probes.indices)]) if sparse.issparse(probes) else probes))
        is_repeat = (sizes[:, 1:] - sizes[:, :-1] <= _ALIKE * sizes[:, 1:]) & (sizes[:, :-1] > 0)
        return roundoff(terms, int(is_repeat.sum(axis=1).max(initial=0)))


def prepared_with_norms(X: Matrix, prepare: Callable[[Matrix], Matrix]) -> tuple[Matrix | None, Vector]:
    """Return all rows of X prepared, or None if they are many, and their squared norms once they are prepared.

    `prepare` gets views of X, so it must not overwrite its argument.
    """
    count = X.shape[0]
    if _are_many(count, X):
        return None, np.concatenate([squared_norms(prepare(X[span])) for span in tiles(count, TILE)])
    prepared = prepare(unviewed(X))
    return prepared, squared_norms(prepared)


def _are_many(rows: int, X: Matrix) -> bool:
    """Return whether a copy of so many rows of X would be large."""
    return rows > _MOST_ROWS_ALWAYS_COPIED and rows * _row_size(X) > MOST_COPIED


def _row_size(X: Matrix) -> int:
    """Return `entries_per_row`, rounded up to at least 1."""
    return max(math.ceil(entries_per_row(X)), 1)


def _is_made_dense(centres: Matrix) -> bool:
    return bool(centres.shape[0] * centres.shape[1] <= _DENSE_FROM * entries(centres))


def _times(columns: Matrix, A: Matrix) -> Vector:
    return dense(A @ columns)


def _times_in_core(columns: Compressed, count: int, A: Matrix) -> Vector:
    """Return A @ columns, which has `count` columns. SciPy would build a sparse product first, which is slow."""
    products = np.zeros((A.shape[0], count), A.dtype)
    core.loops.add_sparse_product(*compressed(A if sparse.issparse(A) else sparse.csr_array(A)), *columns, products)
    return products
