"""The rows of a linear problem, behind one operation: run a task on each block and collect the results.

Arrays, memory maps and Dask arrays differ only in how that is done, so they share one solver and checker.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import add
from typing import Any, TypeVar

import numpy as np
from scipy import sparse

from svm_cvx.base.arrays import (
    Indices,
    Matrix,
    Vector,
    dense,
    entries,
    max_norms_of_columns,
    terms_per_row,
    tiles,
)
from svm_cvx.base.extended import add_dot
from svm_cvx.base.roundoff import roundoff
from svm_cvx.base.threads import in_parallel
from svm_cvx.data.terms import Repeated, Terms, multiplicity
from svm_cvx.data.validation import LARGEST_VALUE, is_dask, is_streamed, require_finite

Result = TypeVar("Result")

BLOCK_ENTRIES = 2**20  # a block is read from memory once, and then stays in the cache for the whole task
_ROWS_A_SUM = 16  # each block returns sums as long as a row, so it must hold many rows
_PROBES = 41  # rows: enough for a column's median, and for its spread without the outer tenths
_FAR = 16  # spreads from zero: nearer columns cancel under four bits


def far_origin(X: Matrix, spreads: float = _FAR) -> Vector:
    """A typical value for each column that lies more than so many spreads from zero, and 0 for the others.

    Subtracting it saves the digits that such columns would cancel. They are full, so sparsity survives.
    """
    probe = X[np.linspace(0, X.shape[0] - 1, min(X.shape[0], _PROBES)).astype(np.intp)]
    probe = probe.compute() if is_dask(probe) else probe
    origin = np.zeros(X.shape[1])
    columns: Indices | slice = slice(None)
    if sparse.issparse(probe):
        used, counts = np.unique(probe.indices, return_counts=True)
        if len(columns := used[2 * counts >= probe.shape[0]]) == 0:
            return origin
        probe = probe[:, columns]
    values = np.sort(np.asarray(dense(probe), dtype=np.float64), axis=0)
    trim = len(values) // 10
    middle = values[len(values) // 2]
    with np.errstate(invalid="ignore"):
        spread = values[-1 - trim] - values[trim]
        # Indicator columns have no spread, but cancel nothing either.
        far = (np.abs(middle) > spreads * spread) & ((spread > 0) | (np.abs(middle) > bool(spreads)))
    origin[columns] = np.where(far, middle, 0.0)
    return origin


def shifted(X: Matrix, origin: Vector) -> Matrix:
    """X − origin, in float64."""
    if not origin.any():
        return X if sparse.issparse(X) else np.asarray(X, dtype=np.float64)
    if sparse.issparse(X):
        return X - sparse.csr_array(np.ones((X.shape[0], 1))) @ sparse.csr_array(origin[None, :])
    return np.asarray(X) - origin


@dataclass(frozen=True)
class Block:
    """Consecutive rows as they are stored. `start` and all indices count terms."""

    stored: Matrix
    terms: Terms
    start: int
    origin: Vector

    def load(self, rows: Indices | None = None) -> Matrix:
        """A row for each term, in float64, measured from the origin. For all terms, that is an operator."""
        times = multiplicity(self.stored, self.terms)
        if rows is not None:
            return shifted(self.stored[rows // times], self.origin)
        X = shifted(self.stored, self.origin)
        return X if times == 1 else Repeated(X, times)

    def within(self, indices: Indices) -> Indices:
        """Those of the sample's sorted `indices` that lie in this block, counted from its start."""
        first, last = np.searchsorted(indices, [self.start, self.start + len(self.terms)])
        return indices[first:last] - self.start


def split(X: Matrix, terms: Terms, origin: Vector, start: int = 0) -> list[Block]:
    m, n = X.shape
    count = entries(X) // max(BLOCK_ENTRIES, _ROWS_A_SUM * n)
    if count <= 1:
        return [Block(X, terms, start, origin)]
    k = multiplicity(X, terms)
    return [
        Block(X[t], terms.take(slice(k * t.start, k * t.stop)), start + k * t.start, origin)
        for t in tiles(m, -(-m // count))
    ]


def run_on(block: Block, task: Callable[..., Result], per_row: tuple[Vector, ...], first: int = 0) -> Result:
    span = slice(block.start - first, block.start - first + len(block.terms))
    return task(block, *(values[span] for values in per_row))


def summed(results: Iterable[tuple[Any, ...]]) -> tuple[Any, ...]:
    return reduce(lambda sums, result: tuple(map(add, sums, result)), results)


class Rows:
    """Rows in an array, sparse array or memory map, measured from `origin`.

    Solvers work with the offset at that origin, b + w·origin; `local_offset` and `user_offset` convert.
    Where there is a `centre`, the problem itself is posed on X − centre. Indices count terms.
    """

    def __init__(self, X: Matrix, terms: Terms, origin: Vector, centre: Vector | None = None) -> None:
        self.shape: tuple[int, int] = len(terms), X.shape[1]
        self.origin = origin
        self.passes = 0
        self._X = X
        self._terms = terms
        self._multiplicity = multiplicity(X, terms)
        self._subtracted = origin if centre is None else origin + centre

    @cached_property
    def _blocks(self) -> list[Block]:
        X, origin = self._X, self._subtracted
        # Shift once, rather than on each pass, where that is slow to repeat or cheap to keep.
        if sparse.issparse(X) or (entries(X) <= 2 * BLOCK_ENTRIES and not is_streamed(X)):
            X, origin = shifted(X, origin), np.zeros_like(origin)
        return split(X, self._terms, origin)

    def scan(self, task: Callable[..., Result], *per_row: Vector) -> Iterator[Result]:
        """One pass: `task(block, *its slices of per_row)` for each block, in order."""
        self.passes += 1
        return in_parallel(lambda block: run_on(block, task, per_row), self._blocks)

    def total(self, task: Callable[..., tuple[Any, ...]]) -> tuple[Any, ...]:
        """One pass whose task returns terms to be summed over the blocks."""
        return summed(self.scan(task))

    def gather(self, task: Callable[..., tuple[Vector, Vector | float]], *per_row: Vector) -> tuple[Vector, Any]:
        """One pass whose task returns a number for each row, and a term to be summed over the blocks."""
        total: Any = 0.0
        values, start = np.empty(self.shape[0]), 0
        for part, term in self.scan(task, *per_row):
            values[start : start + len(part)] = part
            total, start = total + term, start + len(part)
        return values, total

    def take(self, indices: Indices) -> Matrix:
        """The rows of the terms at the sorted `indices`, in memory."""
        if len(indices) == self.shape[0] and self._multiplicity == 1:
            return shifted(self._X, self._subtracted)
        return shifted(self._X[indices // self._multiplicity], self._subtracted)

    def scores(self, w: Vector) -> Vector:
        return self.gather(lambda block: (block.load() @ w, 0.0))[0]

    def margins_and_sum(self, w: Vector, offset: float, coefficients: Vector) -> tuple[Vector, Vector]:
        """yᵢf(xᵢ) and Σ coefficientᵢ xᵢ, from one reading of the rows."""

        def both(block: Block, part: Vector) -> tuple[Vector, Vector]:
            X = block.load()
            return block.terms.signs * (X @ w + offset), X.T @ part

        return self.gather(both, coefficients)

    def combine(self, coefficients: Vector) -> Vector:
        """Σ coefficientᵢ xᵢ."""
        return reduce(np.add, self.scan(lambda block, c: block.load().T @ c, coefficients))

    def magnitudes(self, coefficients: Vector) -> Vector:
        """Σ coefficientᵢ|xᵢ|."""
        return reduce(np.add, self.scan(lambda block, c: abs(block.load()).T @ c, coefficients))

    @cached_property
    def column_norms(self) -> Vector:
        """The largest magnitude in each column. The pass that finds it refuses NaN and inf."""
        return reduce(np.maximum, self.scan(_checked_column_norms))

    @cached_property
    def _score_roundoff(self) -> float:
        return roundoff(terms_per_row(self._X) + int(np.count_nonzero(self._subtracted)) + 1)

    def score_error(self, w: Vector, local_offset: float, column_norms: Vector | None = None) -> float:
        """Bound the rounding error in the score of any row, or of any with entries no larger than `column_norms`."""
        column_norms = self.column_norms if column_norms is None else column_norms
        return self._score_roundoff * float(column_norms @ np.abs(w) + abs(local_offset)) if w.any() else 0.0

    def local_offset(self, w: Vector, b: float) -> float:
        return add_dot(b, w, self.origin)

    def user_offset(self, w: Vector, local_offset: float) -> float:
        return add_dot(local_offset, -w, self.origin)


def _checked_column_norms(block: Block) -> Vector:
    with np.errstate(invalid="ignore"):
        column_norms = max_norms_of_columns(shifted(block.stored, block.origin))
    if not column_norms.max() <= LARGEST_VALUE:
        require_finite(block.stored, block.start)
    return column_norms
