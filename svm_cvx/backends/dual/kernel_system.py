"""Solving (K + diag(ridges))·u = r under linear equalities, for a kernel matrix that is too large to factor.

The method is conjugate gradients, with the approximate inverse of `preconditioner`.
The terms embedding, centre, tile and band are defined in `embedding`.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import DTypeLike

from svm_cvx import core
from svm_cvx.backends.conjugate_gradients import conjugate_steps
from svm_cvx.backends.dual.linear_part import KernelLinearPart
from svm_cvx.backends.dual.preconditioner import KernelPreconditioner
from svm_cvx.base.arrays import Indices, Vector, tiles
from svm_cvx.base.run import Run
from svm_cvx.kernels.embedding import TILE, Embedding, Part

_FEW_NEIGHBOURS = 19  # of a row in the preconditioner, if products with K are cheap or K has a linear part
_MANY_NEIGHBOURS = 39  # if products with K are costly. It halves the steps
_LONG_ROW = 500  # products are costly if a row of the lower triangle has more values than this, on average
_BYTES_PER_NEIGHBOUR = 40  # the most memory that the preconditioner takes for one neighbour of one row
_VALUES_AT_ONCE = 2**17  # about this many kernel values are computed in one batch
_VALUES_PER_JOB = 2**21  # a thread's job has about this many kernel values; fewer do not repay waking it
_MOST_STEPS = 300  # the limit on the conjugate gradient steps of one solve
_STEPS_BEFORE_REBUILDING = 14  # so many steps cost about as much as a new preconditioner


@dataclass(frozen=True, eq=False)
class _Band:
    """Some rows of the lower triangle. The last of its centres are those rows themselves."""

    part: Part
    stored: Vector | None  # its kernel values


class KernelSystem:
    """It keeps as many kernel values as fit, in the precision of the rows, and computes the others each time.

    The rows must be in memory, and in a random order.
    """

    def __init__(self, rows: Embedding, ridges: Vector, most_bytes: float) -> None:
        self.rows = rows
        self.ridges = ridges
        self.steps = 0  # of the last solve
        parts = _lower_triangle(rows.parts(rows), len(rows))
        sizes = np.array([len(part.rows) * len(part.centres) for part in parts]).cumsum()
        self._linear_part = KernelLinearPart.of(rows)
        needs_many = sizes[-1] > _LONG_ROW * len(rows) and not self._linear_part
        self._neighbours = _MANY_NEIGHBOURS if needs_many else _FEW_NEIGHBOURS
        fits = sizes <= _most_values(rows, rows.dtype, self._neighbours, most_bytes)
        jobs: dict[int, list[_Band]] = {}
        for part, size_so_far, is_stored in zip(parts, sizes, fits, strict=True):
            stored = np.empty((len(part.rows), len(part.centres)), rows.dtype) if is_stored else None
            jobs.setdefault(size_so_far // _VALUES_PER_JOB, []).append(_Band(part, stored))
        self._jobs = list(jobs.values())
        self.groups = self._find_groups()
        self._preconditioner: KernelPreconditioner | None = None
        # Whether the preconditioner is rebuilt whenever the free rows change. One for all rows needs more steps, so it
        # is tried first only if steps are cheap.
        self._rebuilds = rows.skips_values or not fits.all()

    def _find_groups(self) -> Indices:
        """Return each row's group: its nearest earlier neighbours, the nearest last, and then the row itself.

        Nearness is the correlation in K + diag(ridges). The row also stands in for any neighbour that it lacks.
        This first pass over the kernel values stores them too.
        """
        scales = 1 / np.sqrt(self.rows.diagonal + self.ridges)

        def groups_of(band: _Band) -> Indices:
            rows, centres = band.part
            nearest = np.empty((len(rows), self._neighbours), np.intp)
            of_centres = scales[centres]
            for span, values in _computed(*self.rows.rows_and_centres(band.part, self.rows), band.stored):
                core.loops.find_neighbours(values, len(centres) - len(rows) + span.start, of_centres, nearest[span])
            return np.column_stack([np.where(nearest >= 0, centres[nearest], rows[:, None]), rows])

        by_job = self.rows.map_jobs(lambda job: [groups_of(band) for band in job], self._jobs)
        return np.concatenate([groups for of_job in by_job for groups in of_job])

    def _preconditioner_for(self, covers: Vector) -> KernelPreconditioner:
        if self._preconditioner is None or not np.array_equal(covers, self._preconditioner.covers):
            self._preconditioner = None  # frees its memory for the next one
            self._preconditioner = KernelPreconditioner(self.rows, self._linear_part, self.groups, self.ridges, covers)
        return self._preconditioner

    def times(self, u: Vector) -> Vector:
        """Return K·u."""
        product = np.zeros(len(u))
        for job, results in zip(self._jobs, self.rows.map_jobs(partial(self._products, u), self._jobs), strict=True):
            for band, result in zip(job, results, strict=True):
                product[band.part.centres] += result
        return product

    def _products(self, u: Vector, job: list[_Band]) -> list[Vector]:
        """Return what each band adds to K·u, at its centres."""
        results = []
        for band in job:
            first = len(band.part.centres) - len(band.part.rows)
            at_centres = u[band.part.centres].astype(self.rows.dtype, copy=False)
            product = np.zeros_like(at_centres)
            results.append(product)
            if band.stored is not None:
                core.loops.add_symmetric_product(band.stored, first, at_centres, product)
                continue
            for span, values in _computed(*self.rows.rows_and_centres(band.part, self.rows), None):
                core.loops.add_symmetric_product(values, first + span.start, at_centres, product)
        return results

    def solve(
        self, is_free: Vector, right_side: Vector, columns: Vector, accuracy: float, run: Run
    ) -> tuple[Vector, Vector, Vector]:
        """Return u, K·u and λ, with (K + diag(ridges))·u + columns·λ = right side and columnsᵀu = 0.

        A row that is not free has u = 0, and no equation. It stops once no entry of the residual exceeds `accuracy`.
        """
        solve = _Solve(self, is_free, right_side, columns, accuracy, run)
        if not self._rebuilds:
            # This is slow if a free row is nearly equal to a fixed one.
            solve.improve(self._preconditioner_for(np.ones_like(is_free)), _STEPS_BEFORE_REBUILDING)
            self._rebuilds = not solve.is_done
        if self._rebuilds:
            solve.improve(self._preconditioner_for(is_free), _MOST_STEPS)
        self.steps = solve.steps
        return solve.u, solve.product, solve.multipliers


class _Solve:
    """The state of `KernelSystem.solve`, which lasts from one preconditioner to the next."""

    def __init__(
        self, system: KernelSystem, is_free: Vector, right_side: Vector, columns: Vector, accuracy: float, run: Run
    ) -> None:
        self._system = system
        self._is_free = is_free
        self._columns = columns * is_free[:, None]
        self._accuracy = accuracy
        self._run = run
        self._residual = is_free * right_side
        self.u = np.zeros(len(is_free))
        self.product = np.zeros(len(is_free))  # K·u, also at the rows that are not free
        self.multipliers = np.zeros(columns.shape[1])
        self.steps = 0

    @property
    def is_done(self) -> bool:
        """Whether the residual is small enough or is not finite, or the time is up."""
        return not self._accuracy < np.abs(self._residual).max() < math.inf or self._run.expired

    def improve(self, preconditioner: KernelPreconditioner, most_steps: int) -> None:
        """Take conjugate gradient steps that keep the equalities, until it is done or has taken so many in all."""
        is_free = self._is_free
        columns = self._columns
        responses = np.empty(columns.shape)
        for k, column in enumerate(columns.T):
            responses[:, k] = is_free * preconditioner.times(column)
        coupling = np.linalg.pinv(columns.T @ responses)
        last_direction = last_product = np.zeros(0)

        def times(direction: Vector) -> Vector:
            nonlocal last_direction, last_product
            last_direction = direction
            last_product = self._system.times(direction)
            return is_free * (last_product + self._system.ridges * direction)

        def precondition(residual: Vector) -> Vector:
            """Return a direction that keeps the equalities, and subtract their multipliers' term from `residual`."""
            shift = coupling @ (residual @ responses)
            residual -= columns @ shift
            self.multipliers += shift
            return is_free * preconditioner.times(residual)

        def must_stop(_: float) -> bool:
            return self.is_done or self.steps >= most_steps

        for step in conjugate_steps(times, precondition, self._residual, must_stop):
            # The step is a multiple of the last direction, so K·step needs no new product.
            length = (step @ last_direction) / (last_direction @ last_direction)
            self.u += step
            self.product += length * last_product
            self.steps += 1


def stores_all(rows: Embedding, dtype: DTypeLike, most_bytes: float) -> bool:
    """Return whether a system of these rows, in this precision, is sure to store all of its kernel values."""
    values = len(rows) * (len(rows) + TILE) / 2  # each band holds the whole of its square on the diagonal
    return values <= _most_values(rows, dtype, _MANY_NEIGHBOURS, most_bytes)


def _most_values(rows: Embedding, dtype: DTypeLike, neighbours: int, most_bytes: float) -> float:
    """Return how many kernel values fit beside the preconditioner and a copy of the rows."""
    bytes_left = most_bytes - _BYTES_PER_NEIGHBOUR * neighbours * len(rows)
    entries_of_copy = rows.bytes_in_memory / np.dtype(rows.dtype).itemsize  # the copy would be in `dtype` too
    return bytes_left / np.dtype(dtype).itemsize - entries_of_copy


def _lower_triangle(parts: list[Part], size: int) -> list[Part]:
    """Return the parts without the centres that come after their rows. The order is that of the parts' rows."""
    order = np.concatenate([part.rows for part in parts])
    ranks = np.empty(size, np.intp)
    ranks[order] = np.arange(size)
    lower = []
    for rows, centres in parts:
        earlier = centres[ranks[centres] < ranks[rows[0]]]
        lower.append(Part(rows, np.concatenate([earlier, rows])))
    return lower


def _computed(rows: Embedding, centres: Embedding, out: Vector | None) -> Iterator[tuple[slice, Vector]]:
    """Yield the kernel values, some rows at a time. Without `out` to keep them, each batch overwrites the last."""
    at_once = max(rows.least_band, _VALUES_AT_ONCE // len(centres))
    scratch = np.empty((min(at_once, len(rows)) if out is None else 0, len(centres)), rows.dtype)
    for span in tiles(len(rows), at_once):
        values = scratch[: span.stop - span.start] if out is None else out[span]
        rows.write(span, centres, values)
        yield span, values
