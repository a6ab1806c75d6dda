"""Kernel values that are computed once, and then serve the solver, the check, and every problem on the same rows.

Only this file writes them, from the rows themselves. So a check that reads them trusts no solver.
A *kernel row* is one row of the kernel matrix, and a *band* is a range of kernel rows that are computed together.
"""

import math
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any, Self

import numpy as np

from svm_cvx import core
from svm_cvx.base.arrays import Indices, Matrix, Vector, even_tiles, read_only
from svm_cvx.base.roundoff import EPS
from svm_cvx.base.segments import ONE_PROBLEM, ManySegments, Segments
from svm_cvx.kernels.embedding import Embedding, Tiler

_BAND = 2**16  # a band of this many values stays in the processor's cache from the product to the exponential
_MOST_COLUMNS = 2500  # longer kernel rows are computed in pieces
_MIRRORED_FROM = 50  # with fewer features than this, computing a value is quicker than copying it across the diagonal
_NANOSECONDS_PER_VALUE = 2  # the rough time of one kernel value, without its inner product
_NANOSECONDS_PER_FEATURE = 0.07  # the rough time that each feature adds to one kernel value
_WORTH_THREADS = 1.5e6  # work that takes more nanoseconds than this is shared among threads
_NANOSECONDS_PER_SHARE = 8e5  # a thread takes about this much work at a time, since taking it is not free
_SUMMING = 2 * EPS  # the relative error of a compensated sum, including the rounding of its products


class KernelCache:
    """The kernel matrix of some rows. A kernel row is computed when it is first needed, as most α stay 0."""

    def __init__(self, embedding: Embedding, entries_per_row: float, most_bytes: float = math.inf) -> None:
        self.embedding = embedding.in_memory()
        self.entries_per_row = entries_per_row
        size = len(embedding)
        self.slots = np.full(size, -1)  # each kernel row's index in `values`, or −1 if it is not cached
        self.capacity = int(min(size, most_bytes / (8 * size)))  # in kernel rows
        self._values = np.empty((self.capacity, size))  # memory is taken only as it is written
        self.row_count = 0  # the number of cached kernel rows
        self.values = read_only(self._values)
        relative, self.absolute_errors = self.embedding.pair_errors()
        self.relative_errors = relative + _SUMMING

    def __len__(self) -> int:
        return len(self.slots)

    @property
    def arrays(self) -> tuple[Vector, Indices, Vector]:
        """The cache as the compiled loops take it."""
        return self.values, self.slots, self.relative_errors

    def fill(self) -> None:
        """Compute all kernel rows, in the order of the rows. If values are costly, half of the matrix is mirrored.

        A cache that cannot hold them all is left as it is.
        """
        if self.row_count == len(self) or self.capacity < len(self):
            return
        self.slots[:] = -1
        self.row_count = 0
        is_mirrored = self.entries_per_row >= _MIRRORED_FROM

        def compute(band: slice) -> None:
            if not is_mirrored:
                self.embedding.write(band, self.embedding, self._values[band])
                return
            self.embedding.write(band, self.embedding.take(slice(band.stop)), self._values[band, : band.stop])
            core.loops.mirror(self._values, band.start, band.stop)

        computed_rows = len(self) / 2 if is_mirrored else len(self)
        self._run(compute, self._bands(len(self))[::-1], computed_rows)
        self.slots[:] = np.arange(len(self))
        self.row_count = len(self)

    def require(self, rows: Indices) -> bool:
        """Compute those of these kernel rows that are missing. If they do not fit, compute none and return False."""
        if self.row_count == len(self):
            return True
        missing = rows[self.slots[rows] < 0]
        if len(missing) == 0:
            return True
        [missing] = np.bincount(missing).nonzero()  # sorted, and without repeats
        if self.row_count + len(missing) > self.capacity:
            return False
        unused = self._values[self.row_count :]

        def compute(tile: tuple[slice, tuple[slice, Embedding]]) -> None:
            band, (columns, centres) = tile
            self.embedding.write(missing[band], centres, unused[band, columns])

        self._run(compute, product(self._bands(len(missing)), self._column_groups), len(missing))
        self.slots[missing] = self.row_count + np.arange(len(missing))
        self.row_count += len(missing)
        return True

    def keep_only(self, is_kept: Vector) -> None:
        """Evict the kernel rows that are not marked, and move the last cached rows into the freed slots."""
        self.slots[~is_kept] = -1
        self.row_count = int(np.count_nonzero(self.slots >= 0))
        [moving] = (self.slots >= self.row_count).nonzero()
        gaps = np.setdiff1d(np.arange(self.row_count), self.slots)
        for row, gap in zip(moving, gaps, strict=True):
            self._values[gap] = self._values[self.slots[row]]
        self.slots[moving] = gaps

    @cached_property
    def _column_groups(self) -> list[tuple[slice, Embedding]]:
        """Column ranges and their rows. Threads split long kernel rows, since often only a few rows are missing."""
        if len(self) <= _MOST_COLUMNS:
            return [(slice(None), self.embedding)]
        return [(span, self.embedding.take(span)) for span in even_tiles(len(self), _MOST_COLUMNS // 2)]

    def _bands(self, rows: int) -> list[slice]:
        return even_tiles(rows, max(self.embedding.least_band, _BAND // len(self)))

    def _run(self, task: Callable[[Any], None], jobs: Iterable[Any], row_count: float) -> None:
        """Run the jobs, in threads if computing `row_count` kernel rows takes long enough to pay for them."""
        nanoseconds = row_count * len(self) * (_NANOSECONDS_PER_VALUE + _NANOSECONDS_PER_FEATURE * self.entries_per_row)
        jobs = list(jobs)
        count = int(min(len(jobs), 1 + nanoseconds // _NANOSECONDS_PER_SHARE)) if nanoseconds > _WORTH_THREADS else 1
        shares = [jobs[k::count] for k in range(count)]
        deque(self.embedding.map_jobs(lambda share: deque(map(task, share), maxlen=0), shares), maxlen=0)


@dataclass(frozen=True, eq=False)
class CachedRows(Embedding):
    """Rows of a cache, sorted by their problems. Those of different problems have the kernel value 0."""

    cache: KernelCache
    rows: Indices
    problems: Indices

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, indices: Indices | slice) -> Self:
        return type(self)(self.cache, self.rows[indices], self.problems[indices])

    @cached_property
    def bounds(self) -> Indices:
        """Problem k has the rows from bounds[k] to bounds[k + 1]."""
        return self.problems.searchsorted(np.arange(self.problems[-1] + 2))

    @property
    def segments(self) -> Segments:
        return ManySegments(self.bounds) if self.problems[-1] else ONE_PROBLEM

    def alike(self, X: Matrix) -> Self:
        raise NotImplementedError("A cache holds the training rows only.")

    @cached_property
    def diagonal(self) -> Vector:
        return self.cache.embedding.diagonal[self.rows]

    @property
    def _uncached(self) -> Embedding:
        """The same rows, for centres that the cache has no space for."""
        if self.problems.any():
            raise MemoryError("The kernel cache cannot hold the rows of these centres.")
        return self.cache.embedding.take(self.rows)

    def tiler(self, centres: Self) -> Tiler:
        if not self.cache.require(centres.rows):
            return self._uncached.tiler(centres._uncached)
        slots = self.cache.slots[centres.rows]
        values = self.cache.values
        return lambda rows: values[slots, self.rows[rows, None]] * (self.problems[rows, None] == centres.problems)

    def sums(self, centres: Self, coefficients: Vector) -> Vector:
        return self.sums_with_errors(centres, coefficients)[0]

    def sums_with_errors(self, centres: Self, coefficients: Vector) -> tuple[Vector, Vector]:
        cache = self.cache
        sums, errors = np.zeros((2, len(self)))
        if len(self) == 0:
            return sums, errors
        coefficients = np.ascontiguousarray(coefficients, np.float64)
        if not cache.require(centres.rows):
            return self._uncached.sums_with_errors(centres._uncached, coefficients)
        numbers = np.arange(len(self.bounds))
        of_rows = self.bounds, np.ascontiguousarray(self.rows)
        of_centres = centres.problems.searchsorted(numbers), np.ascontiguousarray(centres.rows)
        core.loops.kernel_sums(*cache.arrays, *of_rows, *of_centres, coefficients, sums, errors)
        terms = np.abs(coefficients) * cache.embedding.error_norms[centres.rows]
        sums_of_norms = np.bincount(centres.problems, terms, len(numbers))
        return sums, errors + cache.absolute_errors[self.rows] * sums_of_norms[self.problems]

    @property
    def is_thread_safe(self) -> bool:
        """False, since a tile may add kernel rows to the cache."""
        return False
