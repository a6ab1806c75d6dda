"""Skipping the values of a narrow RBF kernel that are too small to matter.

A k-d tree sorts the rows into *cells*. Where the bounding boxes of two cells are far apart, every kernel value between
them is below `NEGLIGIBLE`. Sums leave those values out, and their error bounds include the most that they can add.
The terms embedding, centre, tile and band are defined in `embedding`.
"""

import heapq
import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Self

import numpy as np
from scipy import sparse

from svm_cvx.base.arrays import Indices, Matrix, Vector, dense, squared_norms
from svm_cvx.kernels.embedding import Embedding, Part, bands_of
from svm_cvx.kernels.gaussian import GaussianRows

NEGLIGIBLE = math.exp(-42)  # a four-hundredth of the rounding error of K(x, x)
_FAR = 42.5  # γ·distance² from which values are skipped. The excess over 42 covers the rounding of that distance

_LEAST_ROWS = 4000  # with fewer rows than this, a tree costs more than it saves
_PROBES = 128  # this many random rows estimate the fraction of negligible kernel values
_LEAST_NEGLIGIBLE = 0.6  # the fraction of the probes' values that must be negligible for a tree to be built
_LEAST_SKIPPED = 0.3  # the fraction of all values that the tree must skip to be kept
_CELL_ROWS = 128  # a cell with more rows than this is split
_MOST_CELLS = 2048  # splitting stops at this number of cells
_REGION_WASTE = 1.3  # joining cells into a region may multiply the kernel values that a cell needs by at most this
_REGION_ROWS = 64  # a region with fewer rows costs more to handle than it saves


@dataclass(frozen=True, eq=False)
class Partition:
    """A *region* is a run of cells that are near to about the same cells. Its rows are summed together."""

    regions: Indices  # of each cell
    is_near: Vector  # regions × cells
    varies: Vector  # regions × features: whether it varies in the near cells. With indicator features, few do


@dataclass(frozen=True, eq=False)
class PartitionedRows(GaussianRows):
    cells: Indices  # of each row
    partition: Partition

    def take(self, indices: Indices | slice) -> Self:
        of_kernel = self.radii[indices], self.gamma, self.origin
        return type(self)(*self._taken(indices), *of_kernel, self.cells[indices], self.partition)

    def alike(self, X: Matrix) -> GaussianRows:  # type: ignore[override]
        """Other rows are in no cell, so none of their values is skipped."""
        return GaussianRows.of(dense(X), self.gamma, self.origin)

    @property
    def skips_values(self) -> bool:
        return True

    def parts(self, centres: Self) -> list[Part]:
        if not self._shares_cells_with(centres):
            return super().parts(centres)
        regions = self.partition.regions[self.cells]
        by_region = np.split(regions.astype(np.int16).argsort(kind="stable"), np.bincount(regions).cumsum()[:-1])
        parts = []
        for rows, is_near in zip(by_region, self.partition.is_near, strict=False):
            if len(rows):
                parts += bands_of(rows, is_near.take(centres.cells).nonzero()[0])
        return parts

    def _shares_cells_with(self, centres: Embedding) -> bool:
        return isinstance(centres, PartitionedRows) and centres.partition is self.partition

    def rows_and_centres(self, part: Part, centres: Self) -> tuple[Embedding, Embedding]:
        if not self._shares_cells_with(centres):
            return super().rows_and_centres(part, centres)
        [features] = self.partition.varies[self.partition.regions[self.cells[part.rows[0]]]].nonzero()
        return self._without_cells(part.rows, features), centres._without_cells(part.centres, features)

    def _without_cells(self, indices: Indices, features: Indices) -> GaussianRows:
        """Return these rows on the given features only. A constant feature adds nothing to a distance."""
        prepared = self._prepared_at(indices)
        if 0 < len(features) < prepared.shape[1]:
            prepared = prepared.take(features, axis=1)
        radii = squared_norms(prepared) / 2
        return GaussianRows(self.X, self.rows[indices], prepared, radii, self.gamma, self.origin)

    def grams_of(self, groups: Indices) -> Vector:
        """Groups of neighbours in one region share most of their rows, and vary in few features."""
        members, places = np.unique(groups, return_inverse=True)
        regions = np.unique(self.partition.regions[self.cells[groups[:, -1]]])
        features = np.flatnonzero(self.partition.varies[regions].any(axis=0))
        return self._without_cells(members, features).grams_of(places.reshape(groups.shape))

    def sums(self, centres: Self, coefficients: Matrix) -> Vector:
        if not self._shares_cells_with(centres):
            return super().sums(centres, coefficients)
        return self._by_parts(GaussianRows.sums, centres, coefficients, np.zeros((len(self), *coefficients.shape[1:])))

    def sums_with_errors(self, centres: Self, coefficients: Vector) -> tuple[Vector, Vector]:
        if not self._shares_cells_with(centres):
            return super().sums_with_errors(centres, coefficients)

        def both(rows: Embedding, near: Embedding, coefficients: Vector) -> Vector:
            return np.column_stack(rows.sums_with_errors(near, coefficients))

        sums, errors = self._by_parts(both, centres, coefficients, np.zeros((len(self), 2))).T
        return sums, errors + NEGLIGIBLE * np.abs(coefficients).sum()

    def _by_parts(self, summing: Callable[..., Vector], centres: Self, coefficients: Matrix, out: Vector) -> Vector:
        def write(part: Part) -> None:
            out[part.rows] = summing(*self.rows_and_centres(part, centres), coefficients[part.centres])

        deque(self.map_jobs(write, self.parts(centres)), maxlen=0)
        return out


def partitioned(rows: Embedding) -> Embedding:
    """Return the same rows with their cells, if that lets sums skip many values."""
    if type(rows) is not GaussianRows or len(rows) < _LEAST_ROWS or sparse.issparse(rows.X):
        return rows
    probes = rows.take(np.random.default_rng(0).choice(len(rows), _PROBES, replace=False))
    if np.mean(probes.gram(probes) < NEGLIGIBLE) < _LEAST_NEGLIGIBLE:
        return rows
    members = _cells_of(rows.X)
    sizes = np.array([len(cell) for cell in members])
    lows, highs = map(np.array, zip(*(_box(rows.X, cell) for cell in members), strict=True))
    regions, is_near = _regions_of(_nearness(lows, highs, rows.gamma), sizes)
    near_pairs = sizes @ np.array([sizes @ near for near in is_near])[regions]
    if near_pairs > (1 - _LEAST_SKIPPED) * len(rows) ** 2:  # with many features, boxes are far larger than cells
        return rows
    cells = np.empty(len(rows), np.intp)
    cells[np.concatenate(members)] = np.arange(len(members)).repeat(sizes)
    varies = np.array([lows[near].min(axis=0) < highs[near].max(axis=0) for near in is_near])
    partition = Partition(regions, is_near, varies)
    plain = {field.name: getattr(rows, field.name) for field in fields(rows)}
    return PartitionedRows(**plain, cells=cells, partition=partition)


def _cells_of(X: Vector) -> list[Indices]:
    """Return the rows of each leaf of a k-d tree, from left to right.

    The tree grows by splitting its largest leaf at the middle of the widest feature.
    """
    leaves: list[tuple[int, str, Indices]] = [(-len(X), "", np.arange(len(X)))]  # priority, path from the root, rows
    while -leaves[0][0] > _CELL_ROWS and len(leaves) < _MOST_CELLS:
        _, path, rows = heapq.heappop(leaves)
        low, high = _box(X, rows)
        widest = np.argmax(high - low)
        is_left = X[rows, widest] < (low[widest] + high[widest]) / 2
        if not is_left.any():  # the rows are equal
            heapq.heappush(leaves, (0, path, rows))
            continue
        for turn, half in (("l", rows[is_left]), ("r", rows[~is_left])):
            heapq.heappush(leaves, (-len(half), path + turn, half))
    return [rows for _, _, rows in sorted(leaves, key=lambda leaf: leaf[1])]


def _box(X: Vector, rows: Indices) -> tuple[Vector, Vector]:
    """Return the least and the largest value of each feature in these rows."""
    pieces = (X[piece] for piece in np.array_split(rows, 1 + len(rows) * X.shape[1] // 2**18))
    lows, highs = zip(*((piece.min(axis=0), piece.max(axis=0)) for piece in pieces), strict=True)
    return np.min(lows, axis=0), np.max(highs, axis=0)


def _nearness(lows: Vector, highs: Vector, gamma: float) -> Vector:
    """Return for each pair of cells, whether a kernel value between them may exceed `NEGLIGIBLE`."""
    is_near = np.empty((len(lows), len(lows)), bool)
    for cell, (low, high) in enumerate(zip(lows, highs, strict=True)):
        gaps = np.maximum(np.maximum(lows - high, low - highs), 0)
        is_near[cell] = gamma * squared_norms(gaps) < _FAR
    return is_near


def _regions_of(is_near: Vector, sizes: Indices) -> tuple[Indices, Vector]:
    """Return each cell's region, and for each region which cells are near to any of its own."""
    regions = np.empty(len(sizes), np.intp)
    unions = [is_near[0]]
    rows_in_region = 0
    fewest_near = math.inf
    for cell, own in enumerate(is_near):
        fewest_near = min(fewest_near, sizes @ own)
        if rows_in_region >= _REGION_ROWS and sizes @ (unions[-1] | own) > _REGION_WASTE * fewest_near:
            unions.append(own)
            rows_in_region = 0
            fewest_near = sizes @ own
        unions[-1] = unions[-1] | own
        rows_in_region += sizes[cell]
        regions[cell] = len(unions) - 1
    return regions, np.array(unions)
