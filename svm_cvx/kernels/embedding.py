"""Products with a kernel matrix, computed piece by piece so that the whole matrix is never stored.

An *embedding* is a set of rows, seen as points of a kernel's feature space. In K(rows, centres), the *centres* are the
embedding that gives the columns, such as the support vectors in a score. A *tile* is a rectangular piece of that
matrix, and a *band* is a range of its rows. A *tiler* is a function that computes tiles for fixed centres.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from svm_cvx.base.arrays import Indices, Matrix, Vector, dense, entries_per_row, even_tiles, tiles
from svm_cvx.base.errors import InputError
from svm_cvx.base.roundoff import roundoff
from svm_cvx.base.threads import Result, in_parallel
from svm_cvx.data.own_rows import copy_for_user
from svm_cvx.data.validation import real_array

TILE = 512  # 2 MB of float64: enough for quick matrix products, and little enough to stay in the cache
_ONE_TILE = TILE**2 // 4  # a matrix with at most this many values is computed in one piece
_NARROWEST_TILE = 32  # with few centres a band has more rows, but no more than for so many
_TILES_PER_JOB = 8  # handing out a job to a thread costs as much as a small tile
_LEAST_JOBS = 4  # a job has fewer tiles if there would be fewer jobs than this
_LEAST_BAND = 32  # fewer rows make a slow matrix product, however few the features
FLOAT32_ERROR = 1e-6  # of a kernel value in single precision, relative and typical
_GROUPS_AT_ONCE = 8  # `grams_of` cuts the matrices of this many groups out of one kernel matrix

ALL = slice(None)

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
        out[:] = self.take(rows).tiler(centres)(ALL)

    @property
    def least_band(self) -> int:
        """The fewest rows that `write` computes at full speed. Each call reads all the centres' features."""
        return _LEAST_BAND

    @property
    def most_band(self) -> float:
        """The most rows that a band should have. It is finite if `take` has to copy them from X."""
        return math.inf

    @property
    def most_centres(self) -> float:
        """The most of these rows that should be held as centres at once. It is finite if that takes a copy."""
        return math.inf

    @property
    def bytes_in_memory(self) -> float:
        """The size of the rows that `in_memory` returns, as far as it is known."""
        return 0.0

    def in_memory(self) -> "Embedding":
        """Return the same rows, ready for repeated use: streamed rows are fetched, and a deferred copy is made."""
        return self

    @property
    def by_term(self) -> "Embedding":
        """The same rows, each held by itself, also where several loss terms share one row of X."""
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
        return np.concatenate([block.tiler(block)(ALL).diagonal() for block in blocks])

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
            matrices[span] = rows.tiler(rows)(ALL)[places[:, :, None], places[:, None, :]]
        return matrices

    def sums(self, centres: Self, coefficients: Matrix) -> Vector:
        """Return K(self, centres) @ coefficients. The coefficients are a vector, or a matrix that may be sparse."""
        coefficients = coefficients.astype(self.dtype, copy=False)
        if 0 < len(self) * len(centres) <= _ONE_TILE and len(self) <= self.most_band:
            return (self.tiler(centres)(ALL) @ coefficients).astype(np.float64, copy=False)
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
        """Run `task` on the tiles of K(self, centres), a few bands at a time, and yield its results.

        Centres that must be copied are taken a group at a time, so a row can appear in several results.
        K(self, self) is symmetric, so its tiles above the diagonal are the transposes of those below.
        """
        is_symmetric = centres is self
        spans = even_tiles(len(centres), TILE)
        band_size = min(TILE * TILE // np.clip(len(centres), _NARROWEST_TILE, TILE), self.most_band)
        bands = spans if is_symmetric else even_tiles(len(self), int(band_size))

        def tiles_of(some_bands: list[slice], some_centres: list[tuple[slice, Self]]) -> Iterator[PlacedTile]:
            for rows in some_bands:
                band = self.take(rows)
                for columns, of_columns in some_centres:
                    if is_symmetric and columns.start > rows.start:
                        break
                    tile = band.tiler(of_columns)(ALL)
                    yield rows, columns, tile
                    if is_symmetric and columns != rows:
                        yield columns, rows, tile.T

        def over_centres(group: slice) -> Iterator[Result]:
            some_centres = [(span, centres.take(span)) for span in spans[group]]
            needed = bands[group.start :] if is_symmetric else bands
            per_job = max(1, min(len(needed) // _LEAST_JOBS, _TILES_PER_JOB // len(some_centres)))
            return self.map_jobs(lambda job: task(tiles_of(needed[job], some_centres)), tiles(len(needed), per_job))

        spans_at_once = max(int(min(len(spans), centres.most_centres / TILE)), 1)
        for group in tiles(len(spans), spans_at_once):
            yield from over_centres(group)

    @property
    def is_thread_safe(self) -> bool:
        return True

    def map_jobs(self, task: Callable[[Any], Result], jobs: Iterable[Any]) -> Iterator[Result]:
        return in_parallel(task, jobs) if self.is_thread_safe else map(task, jobs)


def least_band_of(X: Matrix) -> int:
    """Return `Embedding.least_band` for the rows of X. It grows with their number of features."""
    return min(_LEAST_BAND + int(entries_per_row(X)) // 2, TILE)


@dataclass(frozen=True, eq=False)
class FunctionRows(Embedding):
    X: Matrix  # or `OwnRows`
    function: Callable[[Any, Any], Any]

    def __len__(self) -> int:
        return int(self.X.shape[0])

    def take(self, indices: Indices | slice) -> Self:
        return self.alike(self.X[indices])

    def alike(self, X: Matrix) -> Self:
        return replace(self, X=X)

    @property
    def least_band(self) -> int:
        return least_band_of(self.X)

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
