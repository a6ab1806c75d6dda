"""The rows of a memory map or a Dask array, in the feature space of an RBF or polynomial kernel.

A sum over many rows is a pass: the centres and their coefficients go to where the rows are, and the sums come back.
Every other operation fetches the rows into memory, and so suits only a block of rows, or the support vectors.
The terms embedding, centre, tile and band are defined in `embedding`.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import numpy as np

from svm_cvx.base.arrays import Indices, Matrix, Vector, tiles
from svm_cvx.base.roundoff import EPS
from svm_cvx.data.rows import Block, Kept, Rows
from svm_cvx.kernels.embedding import Embedding, Tiler
from svm_cvx.kernels.gaussian import GaussianRows
from svm_cvx.kernels.named import Kernel, embed

_FEW_ROWS = 2000  # up to this many rows are fetched, which spares a pass for each later sum
_PROBES = 100  # about this many rows are sampled to choose the origin of an RBF kernel
_ENTRIES_PER_PASS = 2**19  # one pass sends this many entries of centres: 4 MB, as Dask warns above 10 MB


class _Source:
    """All rows of the data. The rows fetched last are kept, since a block's rows are asked for several times."""

    def __init__(self, rows: Rows, kernel: Kernel) -> None:
        self.rows = rows
        self._last = np.zeros(0, np.intp), np.zeros((0, rows.shape[1]))
        self.space = embed(kernel, self.fetch(np.arange(0, rows.shape[0], 1 + rows.shape[0] // _PROBES)))

    def holds(self, indices: Indices) -> bool:
        """Whether these rows are among the last ones fetched."""
        return bool(np.isin(indices, self._last[0]).all())

    def fetch(self, indices: Indices) -> Vector:
        if not self.holds(indices):
            distinct = np.unique(indices)
            self.remember(distinct, self.rows.take(distinct))
        known, X = self._last
        return X[known.searchsorted(indices)]

    def remember(self, indices: Indices, X: Vector) -> None:
        """Keep these rows as the last ones fetched. Their indices must be sorted and distinct."""
        self._last = indices, X

    def in_batches(self, centres: Vector, coefficients: Matrix, with_errors: bool) -> list["SumsOfBlock"]:
        """Split the sums over these centres into batches, of which a pass can send one. There is at least one."""
        spans = tiles(max(len(centres), 1), 1 + _ENTRIES_PER_PASS // self.rows.shape[1])
        return [SumsOfBlock(self.space, centres[span], coefficients[span], with_errors) for span in spans]

    @cached_property
    def diagonal(self) -> Vector:
        if isinstance(self.space, GaussianRows):  # spares a pass
            return np.ones(self.rows.shape[0])
        return np.concatenate(list(self.rows.scan(partial(_diagonal, space=self.space))))


@dataclass(frozen=True, eq=False)
class StreamedRows(Embedding):
    source: _Source
    indices: Indices

    @classmethod
    def of(cls, rows: Rows, kernel: Kernel) -> Self:
        return cls(_Source(rows, kernel), np.arange(rows.shape[0]))

    def __len__(self) -> int:
        return len(self.indices)

    def take(self, indices: Indices | slice) -> Self:
        taken = type(self)(self.source, self.indices[indices])
        if "_fetched" in vars(self):
            vars(taken)["_fetched"] = self._fetched[indices]
        return taken

    def alike(self, X: Matrix) -> Embedding:  # type: ignore[override]
        return self.source.space.alike(X)

    @cached_property
    def _fetched(self) -> Vector:
        return self.source.fetch(self.indices)

    def in_memory(self) -> Embedding:
        return self.alike(self._fetched)

    @cached_property
    def diagonal(self) -> Vector:
        return self.source.diagonal[self.indices]

    def tiler(self, centres: Self) -> Tiler:
        return self.in_memory().tiler(centres.in_memory())

    def gram(self, centres: Self) -> Vector:
        rows = self.in_memory()
        return rows.gram(rows if centres is self else centres.in_memory())

    @property
    def _sums_in_memory(self) -> bool:
        """Whether a sum needs no pass, because these rows are few or have been fetched already."""
        return len(self) <= _FEW_ROWS or self.source.holds(self.indices)

    def sums(self, centres: Self, coefficients: Matrix) -> Vector:
        if self._sums_in_memory:
            return self.in_memory().sums(centres.in_memory(), coefficients)
        return self._sums_by_passes(centres, coefficients, with_errors=False)

    def sums_with_errors(self, centres: Self, coefficients: Vector) -> tuple[Vector, Vector]:
        if self._sums_in_memory:
            return self.in_memory().sums_with_errors(centres.in_memory(), coefficients)
        sums, errors = self._sums_by_passes(centres, coefficients, with_errors=True).T.copy()
        return sums, errors

    def _sums_by_passes(self, centres: Self, coefficients: Matrix, with_errors: bool) -> Vector:
        """Send the centres in batches. The partial sums stay with the rows, and only the last pass returns them."""
        rows = self.source.rows
        is_wanted = np.zeros(rows.shape[0], bool)
        is_wanted[self.indices] = True
        places = is_wanted.cumsum()[self.indices] - 1
        *first_batches, last_batch = self.source.in_batches(centres._fetched, coefficients, with_errors)
        partial_sums: list[Kept] = []  # empty until a batch has been summed
        for batch in first_batches:
            kept, _ = rows.update(batch.to_keep, is_wanted, *partial_sums)
            partial_sums = [kept]
        return np.concatenate(list(rows.scan(last_batch, is_wanted, *partial_sums)))[places]


@dataclass(frozen=True, eq=False)
class SumsOfBlock:
    """Computes the kernel sums of a block's wanted rows, wherever that block is stored."""

    space: Embedding
    centres: Vector
    coefficients: Matrix
    with_errors: bool

    def __call__(self, block: Block, is_wanted: Vector, earlier: Vector | float = 0.0) -> Vector:
        """Return the sums, added to those of the `earlier` batches. With errors, a second column has their bounds."""
        totals = earlier + self.at(block, np.flatnonzero(is_wanted))
        if self.with_errors:
            totals[:, 1] += EPS * np.abs(totals[:, 0])
        return totals

    def to_keep(self, block: Block, *per_row: Vector) -> tuple[Vector, None]:
        return self(block, *per_row), None

    def at(self, block: Block, terms: Indices) -> Vector:
        rows = self.space.alike(block.load(terms))
        centres = self.space.alike(self.centres)
        if self.with_errors:
            return np.column_stack(rows.sums_with_errors(centres, self.coefficients))
        return rows.sums(centres, self.coefficients)


def _diagonal(block: Block, space: Embedding) -> Vector:
    return space.alike(block.load()).diagonal
