"""Rows in a kernel's feature space, reached only through tiles of the kernel matrix."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from svm_cvx.base.arrays import Indices, Matrix, Vector, dense, entries, squared_norms, terms_per_row, tiles
from svm_cvx.base.errors import InputError
from svm_cvx.base.roundoff import EPS, roundoff
from svm_cvx.base.threads import in_parallel

TILE = 256  # a square tile of float64 fills a core's own cache

Tiler = Callable[[slice], Vector]  # from a span of rows to their kernel values against fixed centres


class Embedding(ABC):
    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def take(self, indices: Indices | slice) -> Self: ...

    @abstractmethod
    def alike(self, X: Matrix) -> Self:
        """Other rows, in the same space."""

    @abstractmethod
    def tiler(self, centres: Self) -> Tiler: ...

    def rough(self) -> Self:
        """The same rows in single precision, where that is quicker and good to about 1e-6."""
        return self

    @cached_property
    def diagonal(self) -> Vector:
        """K(xᵢ, xᵢ)."""
        parts = (self.take(span) for span in tiles(len(self), 64))
        return np.concatenate([part.tiler(part)(slice(None)).diagonal() for part in parts])

    def gram(self, centres: Self) -> Vector:
        """The whole matrix K(self, centres)."""
        matrix = np.empty((len(self), len(centres)))
        tilers = self._tilers(centres)

        def fill(rows: slice) -> None:
            for columns, tiler in tilers:
                matrix[rows, columns] = tiler(rows)

        self._over_rows(fill, len(centres))
        return matrix

    def sums(self, centres: Self, coefficients: Vector) -> Vector:
        """K(self, centres) @ coefficients."""
        return self._reduce(centres, 1, lambda tile, span: tile @ coefficients[span].astype(tile.dtype))[0]

    def sums_with_errors(self, centres: Self, coefficients: Vector) -> tuple[Vector, Vector]:
        """`sums`, and how far round-off can have moved each."""
        magnitudes = np.abs(coefficients)
        sums, sizes = self._reduce(
            centres, 2, lambda tile, span: (tile @ coefficients[span], self._abs(tile) @ magnitudes[span])
        )
        summing = roundoff(min(len(centres), TILE) + len(centres) // TILE)
        return sums, summing * sizes + self._entry_errors(centres, magnitudes, sizes)

    def _abs(self, tile: Vector) -> Vector:
        return np.abs(tile)

    def _entry_errors(self, centres: Self, magnitudes: Vector, sizes: Vector) -> Vector:
        """The part of each sum's error that is in the kernel values. Users' own values count as exact."""
        return np.zeros(len(self))

    def _tilers(self, centres: Self) -> list[tuple[slice, Tiler]]:
        return [(span, self.tiler(centres.take(span))) for span in tiles(len(centres), TILE)]

    def _reduce(self, centres: Self, count: int, reducer: Callable[[Vector, slice], Any]) -> Vector:
        totals = np.zeros((count, len(self)))
        tilers = self._tilers(centres)

        def add(rows: slice) -> None:
            for columns, tiler in tilers:
                totals[:, rows] += reducer(tiler(rows), columns)

        self._over_rows(add, len(centres))
        return totals

    def _over_rows(self, task: Callable[[slice], None], centres: int) -> None:
        height = 2 * TILE * max(1, TILE // max(centres, 16))
        spans = list(tiles(len(self), height))
        # A few tiles to a job: handing out a job costs as much as a small tile.
        per_job = max(1, min(len(spans) // 4, 4096 // max(centres, TILE)))
        jobs = [spans[job] for job in tiles(len(spans), per_job)]
        for _ in in_parallel(lambda job: list(map(task, job)), jobs):
            pass


def inner_products(centres: Matrix) -> Callable[[Matrix], Vector]:
    """A function from rows A to the dense A @ centres.T, by the quickest route for the centres' sparsity."""
    if not sparse.issparse(centres):
        return lambda A: A @ centres.T
    if centres.shape[0] * centres.shape[1] <= 200 * entries(centres):
        columns = np.ascontiguousarray(centres.toarray().T)
        return lambda A: A @ columns
    transposed = centres.T.tocsr()
    return lambda A: dense(A @ transposed)


@dataclass(frozen=True, eq=False)
class _StoredRows(Embedding):
    X: Matrix

    def __len__(self) -> int:
        return int(self.X.shape[0])

    def take(self, indices: Indices | slice) -> Self:
        return self.alike(self.X[indices])

    def alike(self, X: Matrix) -> Self:
        return replace(self, X=X)


@dataclass(frozen=True, eq=False)
class PolynomialRows(_StoredRows):
    degree: int
    gamma: float
    coef0: float

    def tiler(self, centres: Self) -> Tiler:
        products = inner_products(centres.X)
        return lambda rows: self._raise(products(self.X[rows]), self.coef0)

    @cached_property
    def diagonal(self) -> Vector:
        return self._raise(squared_norms(self.X), self.coef0)

    def _raise(self, products: Vector, coef0: float) -> Vector:
        base = self.gamma * products + coef0
        power = np.ones_like(base)
        for _ in range(self.degree):  # many times quicker than **
            power *= base
        return power

    def _entry_errors(self, centres: Self, magnitudes: Vector, sizes: Vector) -> Vector:
        # An inner product's error follows the rows' norms, however small the product is.
        own, theirs = (np.sqrt(self._raise(squared_norms(X), abs(self.coef0))) for X in (self.X, centres.X))
        return self.degree * (roundoff(terms_per_row(self.X)) - EPS) * own * (theirs @ magnitudes)


@dataclass(frozen=True, eq=False)
class FunctionRows(_StoredRows):
    function: Callable[[Any, Any], Any]

    def tiler(self, centres: Self) -> Tiler:
        def tile(rows: slice) -> Vector:
            A, B = self.X[rows], centres.X
            values = np.asarray(dense(self.function(A, B)), dtype=np.float64)
            if values.shape != (A.shape[0], B.shape[0]):
                raise InputError(
                    f"The kernel returned shape {values.shape} for {A.shape[0]} and {B.shape[0]} rows. "
                    "It must return one value for each pair of rows."
                )
            if not np.isfinite(values).all():
                raise InputError("The kernel returned NaN or inf. It must return finite values.")
            return values

        return tile

    def _over_rows(self, task: Callable[[slice], None], centres: int) -> None:
        for rows in tiles(len(self), 4 * TILE):  # in one thread: a user's function need not be thread-safe
            task(rows)


@dataclass(frozen=True, eq=False)
class PrecomputedRows(Embedding):
    K: Vector
    rows: Indices

    @classmethod
    def of(cls, K: Vector) -> Self:
        return cls(K, np.arange(len(K)))

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, indices: Indices | slice) -> Self:
        return replace(self, rows=self.rows[indices])

    def alike(self, X: Matrix) -> Self:
        return self.of(dense(X))

    def tiler(self, centres: Self) -> Tiler:
        return lambda rows: self.K[np.ix_(self.rows[rows], centres.rows)]
