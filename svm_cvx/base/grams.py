"""Gram matrices, the costliest products of the linear solvers. Large ones use every core."""

from collections import deque
from functools import reduce
from itertools import combinations_with_replacement

import numpy as np
from scipy import sparse

from svm_cvx import core
from svm_cvx.base.arrays import (
    Compressed,
    Indices,
    Matrix,
    Vector,
    compressed,
    dense,
    entries,
    even_tiles,
    scale_rows,
    squared_norms,
)
from svm_cvx.base.threads import in_parallel

_TILED_FROM, _TILE = 1e9, 512  # multiplications; columns
_ENTRIES_PER_THREAD = 500_000  # matrix entries for each thread
_MOST_COLUMN_GROUPS = 4  # a thread takes one group of columns, and returns a whole vector for it


def weighted_gram(matrix: Matrix, weights: Vector) -> Vector:
    """Σ weightᵢ xᵢxᵢᵀ, for weights ≥ 0."""
    # For each term, a compiled sparse product costs about twenty times as much as a dense one, and SciPy's a hundred.
    cells = matrix.shape[0] * matrix.shape[1]
    if sparse.issparse(matrix) and cells >= 4 * entries(matrix) and core.loops:
        half = np.zeros((matrix.shape[1],) * 2)
        core.loops.add_outer_products(*compressed(matrix), np.array(weights, np.float64), half)
        return half + half.T
    scaled = scale_rows(matrix, np.sqrt(weights))
    return gram_of_columns(dense(scaled) if cells <= 20_000 + 10 * entries(scaled) else scaled)


def gram_of_columns(matrix: Matrix) -> Vector:
    """XᵀX."""
    if sparse.issparse(matrix):
        return dense(matrix.T.tocsr() @ matrix)
    m, n = matrix.shape
    if n <= _TILE or m * n * n < _TILED_FROM:
        return matrix.T @ matrix
    gram = np.empty((n, n))

    def compute(spans: tuple[slice, ...]) -> None:
        gram[spans] = tile = matrix[:, spans[0]].T @ matrix[:, spans[1]]
        gram[spans[::-1]] = tile.T

    deque(in_parallel(compute, combinations_with_replacement(even_tiles(n, _TILE), 2)), maxlen=0)
    return gram


class SparseGram:
    """XXᵀ as an operator, for many products. It is a sum over the columns, each of which is read once."""

    def __init__(self, X: Matrix) -> None:
        # A column that one row alone uses, as most words are, adds to the diagonal only.
        counts = np.zeros(X.shape[1], np.intp)
        core.loops.count_entries(compressed(X)[1], counts)
        self.X = X
        self.squares = sparse.csr_array((X.data**2, X.indices, X.indptr), X.shape)
        self.diagonal = squared_norms(X)
        self.diagonal_part = self.squares @ (1.0 * (counts == 1))
        # Sorting the columns by length lets the processor predict where each ends.
        shared = np.flatnonzero(counts > 1)
        shared = shared[np.minimum(counts[shared], 255).astype(np.uint8).argsort(kind="stable")]
        ends = counts[shared].cumsum()
        count = min(2 ** int(np.log2(1 + X.nnz // _ENTRIES_PER_THREAD)), _MOST_COLUMN_GROUPS)
        groups = np.split(shared, ends.searchsorted(np.arange(1, count) * ends.max(initial=0) / count))
        self.column_groups = list(in_parallel(lambda columns: _by_columns(X, columns, counts[columns]), groups))

    def times(self, u: Vector) -> Vector:
        def product(columns: Compressed) -> Vector:
            total = np.zeros(len(u))
            core.loops.add_projections(*columns, u, total)
            return total

        return reduce(np.add, in_parallel(product, self.column_groups), self.diagonal_part * u)


def _by_columns(X: Matrix, columns: Indices, counts: Indices) -> Compressed:
    pointers, slots = np.append(0, counts.cumsum()), np.full(X.shape[1], -1)
    slots[columns], places, values = pointers[:-1], np.empty(pointers[-1], np.int32), np.empty(pointers[-1])
    core.loops.transpose_into(*compressed(X), slots, places, values)
    return pointers, places, values
