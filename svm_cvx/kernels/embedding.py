"""Products with a kernel matrix, computed piece by piece so that the whole matrix is never stored.

An *embedding* is a set of rows, seen as points of a kernel's feature space. In K(rows, centres), the *centres* are the
embedding that gives the columns, such as the support vectors in a score. A *tile* is a rectangular piece of that
matrix, and a *band* is a range of its rows. A *tiler* is a function that computes tiles for fixed centres, so that the
centres are prepared only once.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import product
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from svm_cvx.base.arrays import (
    Indices,
    Matrix,
    Vector,
    dense,
    entries,
    even_tiles,
    squared_norms,
    terms_per_row,
    tiles,
)
from svm_cvx.base.errors import InputError
from svm_cvx.base.roundoff import EPS, roundoff
from svm_cvx.base.threads import Result, in_parallel
from svm_cvx.data.own_rows import copy_for_user
from svm_cvx.data.validation import real_array

TILE = 512  # 2 MB of float64: enough for quick matrix products, and little enough to stay in the cache
_ONE_TILE = TILE**2 // 4  # a matrix with at most this many values is computed in one piece
_LEAST_BAND = 32  # fewer rows make a slow matrix product, however few the features
_FEW_TERMS = 16  # up to here the usual rounding-error bound of a sum covers repeated terms too
FLOAT32_ERROR = 1e-6  # of a kernel value in single precision, relative and typical
PROBES = 8  # how many rows are sampled to count the repeated values within a row
_ALIKE = 1e-7  # values within this relative distance have correlated rounding errors in a long sum
_GROUPS_AT_ONCE = 8  # `grams_of` cuts the matrices of this many groups out of one kernel matrix
_DENSE_FROM = 200  # sparse centres are made dense, for speed, if at least one entry in this many is nonzero

Tiler = Callable[[slice], Vector]  # from a span of rows to their kernel values against fixed centres
PlacedTile = tuple[slice, slice, Vector]  # rows, columns, and their tile


class Part(NamedTuple):
    """Some rows, and the centres with which they have kernel values that matter."""

    rows: Indices
    centres: Indices


def bands_of(rows: Indices, centres: Indices) -> list[Part]:
    """Split the rows into parts of a size that suits one thread. Return no parts if there are no centres."""
    return [Part(rows[span], centres) for span in even_tiles(len(rows), TILE)] if len(centres) else []


class Embedding(ABC):
    """Rows in a kernel's feature space. A subclass computes tiles, and this class builds sums from them."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def take(self, indices: Indices | slice) -> Self: ...

    @abstractmethod
    def alike(self, X: Matrix) -> Self:
        """Return the embedding of the rows of X under the same kernel."""

    @abstractmethod
    def tiler(self, centres: Self) -> Tiler: ...

    def write(self, rows: Indices | slice, centres: Self, out: Vector) -> None:
        """Write these rows of K(self, centres) to an array whose rows are contiguous."""
        out[:] = self.take(rows).tiler(centres)(slice(None))

    @property
    def least_band(self) -> int:
        """The fewest rows that `write` computes at full speed. Each call reads all the centres' features."""
        return _LEAST_BAND

    @property
    def defers_scaling(self) -> bool:
        """Whether the rows are scaled only as they are used. A tile of all rows would then copy them all."""
        return False

    def in_memory(self) -> "Embedding":
        """Return the same rows, ready for repeated use: streamed rows are fetched, and a deferred copy is made."""
        return self

    def in_float32(self) -> Self:
        """Return the same rows, in single precision if that is quicker."""
        return self

    @property
    def float32_error(self) -> float:
        """The typical relative error of the values of `in_float32`; inf if they are of no use."""
        return FLOAT32_ERROR

    @property
    def dtype(self) -> Any:
        return np.float64

    @cached_property
    def diagonal(self) -> Vector:
        """K(xᵢ, xᵢ)."""
        blocks = (self.take(span) for span in tiles(len(self), 64))
        return np.concatenate([block.tiler(block)(slice(None)).diagonal() for block in blocks])

    def gram(self, centres: Self) -> Vector:
        """Return the whole matrix K(self, centres)."""
        matrix = np.empty((len(self), len(centres)), self.dtype)

        def fill(placed: Iterator[PlacedTile]) -> None:
            for rows, columns, tile in placed:
                matrix[rows, columns] = tile

        for _ in self._over_tiles(centres, fill):
            pass
        return matrix

    @property
    def skips_values(self) -> bool:
        """Whether `parts` leaves out many negligible kernel values."""
        return False

    def parts(self, centres: Self) -> list[Part]:
        """Divide K(self, centres), leaving out any values that are known to be negligible. No row is in two parts."""
        return bands_of(np.arange(len(self)), np.arange(len(centres)))

    def rows_and_centres(self, part: Part, centres: Self) -> tuple["Embedding", "Embedding"]:
        """Return a part's rows and centres. They may lack features, so use them only with each other."""
        are_first = np.array_equal(part.centres, np.arange(len(part.centres)))  # then a slice spares a copy
        return self.take(part.rows), centres.take(slice(len(part.centres)) if are_first else part.centres)

    def grams_of(self, groups: Indices) -> Vector:
        """Return a stack with the kernel matrix of each row of `groups`, which holds a few indices."""
        matrices = np.empty((*groups.shape, groups.shape[1]))
        for span in tiles(len(groups), _GROUPS_AT_ONCE):
            members, places = np.unique(groups[span], return_inverse=True)
            places = places.reshape(-1, groups.shape[1])
            rows = self.take(members)
            matrices[span] = rows.tiler(rows)(slice(None))[places[:, :, None], places[:, None, :]]
        return matrices

    def sums(self, centres: Self, coefficients: Matrix) -> Vector:
        """Return K(self, centres) @ coefficients. The coefficients are a vector, or a matrix that may be sparse."""
        coefficients = coefficients.astype(self.dtype, copy=False)
        if 0 < len(self) * len(centres) <= _ONE_TILE and not self.defers_scaling:
            return (self.tiler(centres)(slice(None)) @ coefficients).astype(np.float64, copy=False)
        return self.reduce_tiles(centres, coefficients.shape[1:], lambda tile, span: (tile @ coefficients[span]).T).T

    def sums_with_errors(self, centres: Self, coefficients: Vector) -> tuple[Vector, Vector]:
        """Return the result of `sums`, and a bound on the rounding error of each sum."""
        sums, sizes = self._sums_and_sizes(centres, coefficients)
        summing = roundoff(min(len(centres), TILE) + len(centres) // TILE)
        relative, absolute = self.value_errors()
        return sums, (summing + relative) * sizes + absolute * (centres.error_norms @ np.abs(coefficients))

    def _sums_and_sizes(self, centres: Self, coefficients: Vector) -> Vector:
        """Return each row's sum, stacked on the sum of its terms' magnitudes."""
        magnitudes = np.abs(coefficients)
        return self.reduce_tiles(
            centres, (2,), lambda tile, span: (tile @ coefficients[span], self._abs(tile) @ magnitudes[span])
        )

    def _abs(self, tile: Vector) -> Vector:
        return np.abs(tile)

    def value_errors(self) -> tuple[Vector, Vector]:
        """Return r and a such that Kᵢⱼ has a rounding error of at most rᵢ|Kᵢⱼ| + aᵢ·error_normsⱼ.

        Values that the user supplies count as exact.
        """
        return np.zeros(len(self)), np.zeros(len(self))

    def pair_errors(self) -> tuple[Vector, Vector]:
        """Like `value_errors`, for a caller that takes the larger of rᵢ and rⱼ. The bounds can then be smaller."""
        return self.value_errors()

    @cached_property
    def error_norms(self) -> Vector:
        return np.ones(len(self))

    def reduce_tiles(self, centres: Self, shape: tuple[int, ...], reducer: Callable[[Vector, slice], Any]) -> Vector:
        """Return the sum of `reducer(tile, columns)` over each row's tiles, with the rows along the last axis."""
        totals = np.zeros((*shape, len(self)))
        for sums in self._over_tiles(centres, lambda placed: [(r, reducer(tile, c)) for r, c, tile in placed]):
            for rows, values in sums:
                totals[..., rows] += values
        return totals

    def _over_tiles(self, centres: Self, task: Callable[[Iterator[PlacedTile]], Result]) -> Iterator[Result]:
        """Run `task` on the tiles of each group of bands of K(self, centres), and yield its results.

        K(self, self) is symmetric, so its tiles above the diagonal are the transposes of those below.
        """
        spans = even_tiles(len(centres), TILE)
        tilers = [(span, self.tiler(centres.take(span))) for span in spans]
        bands = spans if centres is self else even_tiles(len(self), TILE * TILE // np.clip(len(centres), 32, TILE))

        def tiles_of(job: slice) -> Iterator[PlacedTile]:
            for rows, (columns, tiler) in product(bands[job], tilers):
                if centres is not self or columns.start <= rows.start:
                    tile = tiler(rows)
                    yield rows, columns, tile
                    if centres is self and columns != rows:
                        yield columns, rows, tile.T

        # A few tiles to a job: handing out a job costs as much as a small tile.
        per_job = max(1, min(len(bands) // 4, 8 // max(len(spans), 1)))
        return self.map_jobs(lambda job: task(tiles_of(job)), tiles(len(bands), per_job))

    @property
    def is_thread_safe(self) -> bool:
        return True

    def map_jobs(self, task: Callable[[Any], Result], jobs: Iterable[Any]) -> Iterator[Result]:
        return in_parallel(task, jobs) if self.is_thread_safe else map(task, jobs)


def product_roundoff(X: Matrix, terms: int) -> float:
    """Return the rounding error of an inner product of such rows, relative to the sum of its terms' magnitudes.

    It allows for repeated values within a row, which counts and pixels have.
    """
    if terms <= _FEW_TERMS:
        return roundoff(terms)
    probes = X[:: 1 + X.shape[0] // PROBES]
    sizes = np.sort(np.abs(dense(probes[:, np.unique(probes.indices)]) if sparse.issparse(probes) else probes))
    is_repeat = (sizes[:, 1:] - sizes[:, :-1] <= _ALIKE * sizes[:, 1:]) & (sizes[:, :-1] > 0)
    return roundoff(terms, int(is_repeat.sum(axis=1).max(initial=0)))


def least_band_of(X: Matrix) -> int:
    """Return `Embedding.least_band` for the rows of X. It grows with their number of features."""
    return min(_LEAST_BAND + entries(X) // max(2 * X.shape[0], 1), TILE)


def inner_products(centres: Matrix) -> Callable[[Matrix], Vector]:
    """Return a function from rows A to the dense A @ centres.T, by the quickest route for the centres' sparsity."""
    if not sparse.issparse(centres):
        columns = centres.T
    elif centres.shape[0] * centres.shape[1] <= _DENSE_FROM * entries(centres):
        columns = np.ascontiguousarray(centres.toarray().T)
    else:
        columns = centres.T.tocsr()
    return partial(_times, columns)  # not a lambda: embeddings keep it, and solutions that hold them are pickled


def _times(columns: Matrix, A: Matrix) -> Vector:
    return dense(A @ columns)


@dataclass(frozen=True, eq=False)
class _StoredRows(Embedding):
    X: Matrix

    def __len__(self) -> int:
        return int(self.X.shape[0])

    def take(self, indices: Indices | slice) -> Self:
        return self.alike(self.X[indices])

    @property
    def least_band(self) -> int:
        return least_band_of(self.X)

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

    def write(self, rows: Indices | slice, centres: Self, out: Vector) -> None:
        if sparse.issparse(self.X) or self.degree != 1:
            super().write(rows, centres, out)
        else:
            self._raise(np.matmul(self.X[rows], centres.X.T, out=out), self.coef0)

    @cached_property
    def diagonal(self) -> Vector:
        return self._raise(squared_norms(self.X), self.coef0)

    def _raise(self, products: Vector, coef0: float) -> Vector:
        """Return (γ·products + coef0)^degree. The products are overwritten."""
        affine = products
        if (self.gamma, coef0) != (1, 0):  # the linear kernel needs no pass over its values
            affine *= self.gamma
            affine += coef0
        if self.degree <= 1:
            return affine if self.degree else np.ones_like(affine)
        power = affine * affine
        for _ in range(self.degree - 2):  # many times quicker than **
            power *= affine
        return power

    def value_errors(self) -> tuple[Vector, Vector]:
        relative = self.degree * (product_roundoff(self.X, terms_per_row(self.X)) - EPS)
        return np.zeros(len(self)), relative * self.error_norms

    @cached_property
    def error_norms(self) -> Vector:
        """An inner product's error follows the rows' norms, however small the product is."""
        return np.sqrt(self._raise(squared_norms(self.X), abs(self.coef0)))


@dataclass(frozen=True, eq=False)
class LinearRows(_StoredRows):
    """The linear kernel, for a check of α that must also hold for w = Σαᵢyᵢxᵢ as it is summed in float64."""

    def tiler(self, centres: Self) -> Tiler:
        products = inner_products(centres.X)
        return lambda rows: products(self.X[rows])

    def write(self, rows: Indices | slice, centres: Self, out: Vector) -> None:
        if sparse.issparse(self.X):
            super().write(rows, centres, out)
        else:
            np.matmul(self.X[rows], centres.X.T, out=out)

    @cached_property
    def diagonal(self) -> Vector:
        return squared_norms(self.X)

    def value_errors(self) -> tuple[Vector, Vector]:
        of_product = product_roundoff(self.X, terms_per_row(self.X))
        of_w = roundoff(len(self))
        return np.zeros(len(self)), (of_product + of_w) * self.error_norms

    @cached_property
    def error_norms(self) -> Vector:
        return np.sqrt(self.diagonal)


@dataclass(frozen=True, eq=False)
class FunctionRows(_StoredRows):
    function: Callable[[Any, Any], Any]

    def tiler(self, centres: Self) -> Tiler:
        def tile(rows: slice) -> Vector:
            A = self.X[rows]
            B = centres.X
            returned = dense(self.function(copy_for_user(A), copy_for_user(B)))
            values = np.asarray(real_array(returned, "The kernel's result"), dtype=np.float64)
            if values.shape != (A.shape[0], B.shape[0]):
                raise InputError(
                    f"The kernel returned shape {values.shape} for {A.shape[0]} and {B.shape[0]} rows. "
                    "It must return one value for each pair of rows."
                )
            if not np.isfinite(values).all():
                raise InputError("The kernel returned NaN or inf. It must return finite values.")
            return values

        return tile

    @property
    def is_thread_safe(self) -> bool:
        """False, since a user's function may not be safe to call from several threads."""
        return False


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
