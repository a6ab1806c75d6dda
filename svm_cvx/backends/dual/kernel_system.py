"""Solving (K + diag(ridges))·u = r under linear equalities, for a kernel matrix that is too large to factor.

The method is conjugate gradients. The preconditioner is GᵀG, where G is a sparse approximation to the inverse of the
Cholesky factor (Kolotilina and Yeremin, "Factorized sparse approximate inverse preconditionings", 1993). In a random
order of the rows, each row of G is exact for its nearest earlier neighbours, as in Vecchia's approximation of a
Gaussian process. Blocks of neighbours would do far worse: in ten dimensions nearly every row is at a block's edge.
With many features, G approximates only what is left of K once `linear_part` has been taken from it.

The terms embedding, centre, tile and band are defined in `embedding`.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from svm_cvx import core
from svm_cvx.backends.conjugate_gradients import conjugate_steps
from svm_cvx.backends.dual.linear_part import KernelLinearPart
from svm_cvx.base.arrays import Indices, Vector, tiles
from svm_cvx.base.run import Run
from svm_cvx.kernels.embedding import TILE, Embedding, Part

_FEW_NEIGHBOURS = 19  # the number of neighbours in a row of G, if products with K are cheap or it has a linear part
_MANY_NEIGHBOURS = 39  # the number of neighbours if products with K are costly. It halves the steps
_LONG_ROW = 500  # products are costly if a row of the lower triangle has more values than this, on average
_BYTES_PER_NEIGHBOUR = 40  # the memory for one entry of G, while G is built
_STORED = 0.95  # the fraction of the memory for the rows, G and kernel values. The rest is for tiles
_VALUES_AT_ONCE = 2**17  # about this many kernel values are computed in one batch
_GROUPS_AT_ONCE = 48  # this many rows of G are computed in one call
_VALUES_PER_JOB = 2**21  # a thread's job has about this many kernel values; fewer do not repay waking it
_MOST_STEPS = 300  # the limit on the conjugate gradient steps of one solve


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
        self._G = self._inverse_factor()
        self._inverse_capacitance = self._linear_part.inverse_capacitance(self._G) if self._linear_part else np.eye(0)

    def _inverse_factor(self) -> sparse.csr_array:
        """Return G. This first pass over the kernel values also stores them."""
        size = len(self.rows)
        columns = np.empty((size, self._neighbours + 1), np.intp)
        entries = np.empty(columns.shape)
        scales = 1 / np.sqrt(self.rows.diagonal + self.ridges)

        def fill(job: list[_Band]) -> None:
            for band in job:
                columns[band.part.rows], entries[band.part.rows] = self._rows_of_G(band, scales[band.part.centres])

        for _ in self.rows.map_jobs(fill, self._jobs):
            pass
        pointers = np.arange(size + 1) * columns.shape[1]
        return sparse.csr_array((entries.ravel(), columns.ravel(), pointers), (size, size))

    def _rows_of_G(self, band: _Band, scales: Vector) -> tuple[Indices, Vector]:
        """Return the column indices and the entries of the band's rows of G."""
        rows, centres = self.rows.rows_and_centres(band.part, self.rows)
        first = len(centres) - len(rows)
        nearest = np.empty((len(rows), self._neighbours), np.intp)
        for span, values in _computed(rows, centres, band.stored):
            core.loops.find_neighbours(values, first + span.start, scales, nearest[span])
        # A group is a row's neighbours, and last the row itself. It also stands in for any neighbour that it lacks.
        own = np.arange(first, len(centres))[:, None]
        groups = np.hstack([np.where(nearest >= 0, nearest, own), own])
        is_used = (groups != own).view(np.uint8)
        columns = band.part.centres[groups]
        ridges = self.ridges[columns]
        entries = np.empty(groups.shape)
        linear_part = self._linear_part
        for span in tiles(len(rows), _GROUPS_AT_ONCE):
            matrices = linear_part.remainders_of(columns[span]) if linear_part else centres.grams_of(groups[span])
            core.loops.last_rows_of_inverse_factors(matrices, ridges[span], is_used[span], entries[span])
        return columns, entries

    def times(self, u: Vector) -> Vector:
        product = self.ridges * u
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

    def _approximate_solution(self, right_side: Vector) -> Vector:
        """Apply the preconditioner. With a linear part, that is ((GᵀG)⁻¹ + UUᵀ)⁻¹, by Woodbury's formula."""
        G = self._G
        solution = (G @ right_side) @ G
        if self._linear_part:
            solution -= (G @ self._linear_part.times_between(self._inverse_capacitance, solution)) @ G
        return solution

    def solve(
        self, is_free: Vector, right_side: Vector, columns: Vector, totals: Vector, accuracy: float, run: Run
    ) -> tuple[Vector, Vector, Vector]:
        """Return u, K·u and λ, with (K + diag(ridges))·u + columns·λ = right side and columnsᵀu = totals.

        A row that is not free has u = 0, and no equation. It stops once no entry of the residual exceeds `accuracy`.
        """
        columns = columns * is_free[:, None]
        responses = np.empty(columns.shape)
        for k, column in enumerate(columns.T):
            responses[:, k] = is_free * self._approximate_solution(column)
        coupling = np.linalg.pinv(columns.T @ responses)
        u = responses @ (coupling @ totals)
        residual = is_free * (right_side - self.times(u) if u.any() else right_side)
        multipliers = np.zeros(len(totals))

        def precondition(residual: Vector) -> Vector:
            """Return a direction that keeps the equalities, and subtract their multipliers' term from `residual`."""
            shift = coupling @ (residual @ responses)
            residual -= columns @ shift
            multipliers[:] += shift
            return is_free * self._approximate_solution(residual)

        def is_solved(_: float) -> bool:
            return not accuracy < np.abs(residual).max() < math.inf or self.steps >= _MOST_STEPS or run.expired

        self.steps = 0
        for step in conjugate_steps(lambda v: is_free * self.times(v), precondition, residual, is_solved):
            u += step
            self.steps += 1
        # The residual gives the product without another pass, but only for the free rows.
        product = right_side - residual - columns @ multipliers if is_free.all() else self.times(u)
        return u, product - self.ridges * u, multipliers


def stores_all(rows: Embedding, dtype: DTypeLike, most_bytes: float) -> bool:
    """Return whether a system of these rows, in this precision, is sure to store all of its kernel values."""
    values = len(rows) * (len(rows) + TILE) / 2  # each band holds the whole of its square on the diagonal
    return values <= _most_values(rows, dtype, _MANY_NEIGHBOURS, most_bytes)


def _most_values(rows: Embedding, dtype: DTypeLike, neighbours: int, most_bytes: float) -> float:
    """Return how many kernel values fit beside G and a copy of the rows."""
    spare_bytes = _STORED * most_bytes - _BYTES_PER_NEIGHBOUR * neighbours * len(rows)
    return spare_bytes / np.dtype(dtype).itemsize - rows.bytes_in_memory / np.dtype(rows.dtype).itemsize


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
