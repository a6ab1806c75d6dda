"""Access to the rows of a linear problem through one operation, a *pass*, which runs a task on each block of rows.

Arrays, memory maps and Dask arrays differ only in how a pass is run, so they share one solver and one checker.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial, reduce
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

BLOCK_ENTRIES = 2**20  # a block of this size is read from memory once, and stays in the cache for the whole task
_MIN_BLOCK_ROWS = 16  # each block returns sums as long as a row, so it must hold many rows to be worth that
_PROBES = 41  # this many rows suffice to estimate a column's median and its spread
_FAR = 16  # a column that lies within this many spreads of zero loses under four bits to cancellation


def far_origin(X: Matrix, spreads: float = _FAR) -> Vector:
    """Return an origin for the rows: the median of each column that lies far from zero, and 0 for the other columns.

    A column is far if its median is more than `spreads` times its spread, the range from its 10th to its 90th
    percentile. Subtracting the origin saves the digits that such columns would lose to cancellation. These columns have
    few zeros, so a sparse matrix stays sparse.
    """
    probe = X[np.linspace(0, X.shape[0] - 1, min(X.shape[0], _PROBES)).astype(np.intp)]
    probe = probe.compute() if is_dask(probe) else probe
    origin = np.zeros(X.shape[1])
    columns: Indices | slice = slice(None)
    if sparse.issparse(probe):
        used, counts = np.unique(probe.indices, return_counts=True)
        columns = used[2 * counts >= probe.shape[0]]  # any other column has the median 0
        if len(columns) == 0:
            return origin
        probe = probe[:, columns]
    values = np.sort(np.asarray(dense(probe), dtype=np.float64), axis=0)
    trim = len(values) // 10
    middle = values[len(values) // 2]
    with np.errstate(invalid="ignore"):
        spread = values[-1 - trim] - values[trim]
        # An indicator column of ones has no spread, but loses no digits either. It is shifted only if `spreads` is 0.
        largest_unshifted_constant = 1.0 if spreads else 0.0
        is_worth_shifting = (spread > 0) | (np.abs(middle) > largest_unshifted_constant)
        far = (np.abs(middle) > spreads * spread) & is_worth_shifting
    origin[columns] = np.where(far, middle, 0.0)
    return origin


def shifted(X: Matrix, origin: Vector) -> Matrix:
    """Return X − origin, in float64."""
    if not origin.any():
        return X if sparse.issparse(X) else np.asarray(X, dtype=np.float64)
    if sparse.issparse(X):
        return X - sparse.csr_array(np.ones((X.shape[0], 1))) @ sparse.csr_array(origin[None, :])
    return np.asarray(X) - origin


@dataclass(frozen=True)
class Block:
    """Consecutive rows as they are stored, with their terms. `start` and all indices count terms, not rows of X."""

    stored: Matrix
    terms: Terms
    start: int
    origin: Vector

    def load(self, rows: Indices | None = None) -> Matrix:
        """Return a row for each of the terms `rows`, or for all terms, in float64 and measured from the origin.

        If all terms are requested and each row has several, the result is a `Repeated` operator and not an array.
        """
        times = multiplicity(self.stored, self.terms)
        if rows is not None:
            return shifted(self.stored[rows // times], self.origin)
        X = shifted(self.stored, self.origin)
        return X if times == 1 else Repeated(X, times)

    def within(self, indices: Indices) -> Indices:
        """Return those of the sample's sorted `indices` that lie in this block, counted from the block's start."""
        first, last = np.searchsorted(indices, [self.start, self.start + len(self.terms)])
        return indices[first:last] - self.start


def split(X: Matrix, terms: Terms, origin: Vector, start: int = 0) -> list[Block]:
    """Split the rows into blocks of about `BLOCK_ENTRIES` entries. `start` is the index of the first term."""
    m, n = X.shape
    count = entries(X) // max(BLOCK_ENTRIES, _MIN_BLOCK_ROWS * n)
    if count <= 1:
        return [Block(X, terms, start, origin)]
    times = multiplicity(X, terms)
    rows_per_block = -(-m // count)  # rounded up
    blocks = []
    for span in tiles(m, rows_per_block):
        first_term = times * span.start
        block_terms = terms.take(slice(first_term, times * span.stop))
        blocks.append(Block(X[span], block_terms, start + first_term, origin))
    return blocks


class Kept:
    """An array for each block, which stays where the block is. A later pass can hand it to that block's task."""

    def __init__(self, pieces: dict[int, Any]) -> None:
        self.pieces = pieces  # by the term at which each starts


def run_on(block: Block, task: Callable[..., Result], per_row: tuple[Vector | Kept, ...], first: int = 0) -> Result:
    """Run the task on a block and on its slices of the vectors `per_row`, which begin at the term `first`."""
    span = slice(block.start - first, block.start - first + len(block.terms))
    return task(block, *(each.pieces[block.start] if isinstance(each, Kept) else each[span] for each in per_row))


def with_start(task: Callable[..., Result], block: Block, *values: Vector) -> tuple[int, Result]:
    return block.start, task(block, *values)


def kept_and_returned(outcomes: Iterable[tuple[int, tuple[Vector, Result]]]) -> tuple[Kept, list[Result]]:
    """Separate what the blocks of an `update` keep from what they return. Each outcome comes with its block's start."""
    by_start = dict(outcomes)
    return Kept({start: piece for start, (piece, _) in by_start.items()}), [result for _, result in by_start.values()]


def summed(results: Iterable[tuple[Any, ...]]) -> tuple[Any, ...]:
    """Return the entrywise sum of the tuples."""
    return reduce(lambda sums, result: tuple(map(add, sums, result)), results)


class Rows:
    """Rows in an array, a sparse array or a memory map, measured from `origin`. Indices count terms.

    Solvers work with the *local offset* b + w·origin, which is the score at that origin. `local_offset` and
    `user_offset` convert between it and b.

    If there is a `centre`, the problem itself is posed on X − centre, and `origin` is relative to the centre.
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
        X = self._X
        origin = self._subtracted
        # Shift X once, and not in every pass, if it is sparse and so slow to shift, or small and so cheap to keep.
        if sparse.issparse(X) or (entries(X) <= 2 * BLOCK_ENTRIES and not is_streamed(X)):
            X = shifted(X, origin)
            origin = np.zeros_like(origin)
        return split(X, self._terms, origin)

    def scan(self, task: Callable[..., Result], *per_row: Vector | Kept) -> Iterator[Result]:
        """Run one pass, and yield `task(block, *its slices of per_row)` for each block, in order."""
        self.passes += 1
        return in_parallel(lambda block: run_on(block, task, per_row), self._blocks)

    def total(self, task: Callable[..., tuple[Any, ...]]) -> tuple[Any, ...]:
        """Run one pass whose task returns a tuple, and return the entrywise sum of the tuples over the blocks."""
        return summed(self.scan(task))

    def update(self, task: Callable[..., tuple[Vector, Result]], *per_row: Vector | Kept) -> tuple[Kept, list[Result]]:
        """Run one pass whose task returns an array for its block to keep, and a result. Only the results come back."""
        return kept_and_returned(self.scan(partial(with_start, task), *per_row))

    def gather(self, task: Callable[..., tuple[Vector, Any]], *per_row: Vector | Kept) -> tuple[Vector, Any]:
        """Run one pass whose task returns a number for each term, and a summand.

        Return the numbers of all terms as one vector, and the sum of the summands.
        """
        total: Any = 0.0
        values = np.empty(self.shape[0])
        start = 0
        for part, summand in self.scan(task, *per_row):
            values[start : start + len(part)] = part
            total = total + summand
            start += len(part)
        return values, total

    def take(self, indices: Indices) -> Matrix:
        """Return the rows of the terms at the sorted `indices`, in memory and measured from the origin."""
        if len(indices) == self.shape[0] and self._multiplicity == 1:
            return shifted(self._X, self._subtracted)
        return shifted(self._X[indices // self._multiplicity], self._subtracted)

    def scores(self, w: Vector) -> Vector:
        """Return w·xᵢ for each term."""
        return self.gather(lambda block: (block.load() @ w, 0.0))[0]

    def margins_and_sum(self, w: Vector, offset: float, coefficients: Vector) -> tuple[Vector, Vector]:
        """Return the margins yᵢf(xᵢ) and the sum Σ coefficientᵢ·xᵢ, from one pass."""

        def both(block: Block, part: Vector) -> tuple[Vector, Vector]:
            X = block.load()
            return block.terms.signs * (X @ w + offset), X.T @ part

        return self.gather(both, coefficients)

    def combine(self, coefficients: Vector) -> Vector:
        """Return Σ coefficientᵢ·xᵢ."""
        return reduce(np.add, self.scan(lambda block, c: block.load().T @ c, coefficients))

    def magnitudes(self, coefficients: Vector) -> Vector:
        """Return Σ coefficientᵢ·|xᵢ|, with the absolute value taken entry by entry."""
        return reduce(np.add, self.scan(lambda block, c: abs(block.load()).T @ c, coefficients))

    @cached_property
    def column_norms(self) -> Vector:
        """The largest magnitude in each column. Computing it raises `InputError` if X holds NaN or inf."""
        return reduce(np.maximum, self.scan(_checked_column_norms))

    @cached_property
    def _score_roundoff(self) -> float:
        """The rounding error of a score, relative to the magnitudes of its summands."""
        return roundoff(terms_per_row(self._X) + int(np.count_nonzero(self._subtracted)) + 1)

    def score_error(self, w: Vector, local_offset: float, column_norms: Vector | None = None) -> float:
        """Bound the rounding error in the score of any row, or of any with entries no larger than `column_norms`."""
        column_norms = self.column_norms if column_norms is None else column_norms
        return self._score_roundoff * float(column_norms @ np.abs(w) + abs(local_offset)) if w.any() else 0.0

    def local_offset(self, w: Vector, b: float) -> float:
        """Return b + w·origin, rounded only once."""
        return add_dot(b, w, self.origin)

    def user_offset(self, w: Vector, local_offset: float) -> float:
        """Return b = local_offset − w·origin, rounded only once."""
        return add_dot(local_offset, -w, self.origin)


def _checked_column_norms(block: Block) -> Vector:
    with np.errstate(invalid="ignore"):
        column_norms = max_norms_of_columns(shifted(block.stored, block.origin))
    if not column_norms.max() <= LARGEST_VALUE:
        require_finite(block.stored, block.start)
    return column_norms
