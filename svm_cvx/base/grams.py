"""Gram matrices, which are the costliest products in the linear solvers. Large ones are computed on every core."""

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

_TILED_FROM = 1e9  # a dense product with this many multiplications is split into tiles for the threads
_TILE = 512  # the most columns in a tile
_ENTRIES_PER_THREAD = 500_000  # a sparse product gets about one thread for this many stored entries
_MAX_COLUMN_GROUPS = 4  # each group of columns goes to one thread, and costs a whole vector for its result


def weighted_gram(matrix: Matrix, weights: Vector) -> Vector:
    """Return Σ weightᵢ·xᵢxᵢᵀ over the rows xᵢ, for weights ≥ 0."""
    # Per multiplication, the compiled sparse product costs about twenty times as much as a dense product, and SciPy's
    # about a hundred times. The thresholds on sparsity below follow from that.
    cells = matrix.shape[0] * matrix.shape[1]
    if sparse.issparse(matrix) and cells >= 4 * entries(matrix) and core.loops:
        half = np.zeros((matrix.shape[1],) * 2)
        core.loops.add_outer_products(*compressed(matrix), np.array(weights, np.float64), half)
        return half + half.T
    scaled = scale_rows(matrix, np.sqrt(weights))
    return gram_of_columns(dense(scaled) if cells <= 20_000 + 10 * entries(scaled) else scaled)


def gram_of_columns(matrix: Matrix) -> Vector:
    """Return XᵀX as a dense array."""
    if sparse.issparse(matrix):
        return dense(matrix.T.tocsr() @ matrix)
    m, n = matrix.shape
    if n <= _TILE or m * n * n < _TILED_FROM:
        return matrix.T @ matrix
    gram = np.empty((n, n))

    def compute(spans: tuple[slice, ...]) -> None:
        tile = matrix[:, spans[0]].T @ matrix[:, spans[1]]
        gram[spans] = tile
        gram[spans[::-1]] = tile.T

    tile_pairs = combinations_with_replacement(even_tiles(n, _TILE), 2)
    deque(in_parallel(compute, tile_pairs), maxlen=0)  # runs the tasks, and discards their results
    return gram


class SparseGram:
    """The matrix XXᵀ of a sparse X, as an operator that is prepared for many products.

    XXᵀu is the sum of c·(cᵀu) over the columns c of X, so a product reads each column once.
    """

    def __init__(self, X: Matrix) -> None:
        # A column that only one row uses, like most words in a text corpus, adds only to the diagonal.
        counts = np.zeros(X.shape[1], np.intp)
        core.loops.count_entries(compressed(X)[1], counts)
        self.X = X
        self.squares = sparse.csr_array((X.data**2, X.indices, X.indptr), X.shape)
        self.diagonal = squared_norms(X)
        self.diagonal_part = self.squares @ (1.0 * (counts == 1))
        # Sorting the columns by length lets the processor's branch predictor guess where each column ends.
        shared = np.flatnonzero(counts > 1)
        shared = shared[np.minimum(counts[shared], 255).astype(np.uint8).argsort(kind="stable")]
        ends = counts[shared].cumsum()
        # Split the columns into groups with about equally many entries.
        count = min(2 ** int(np.log2(1 + X.nnz // _ENTRIES_PER_THREAD)), _MAX_COLUMN_GROUPS)
        groups = np.split(shared, ends.searchsorted(np.arange(1, count) * ends.max(initial=0) / count))
        self.column_groups = list(in_parallel(lambda columns: _by_columns(X, columns, counts[columns]), groups))

    def times(self, u: Vector) -> Vector:
        """Return XXᵀu."""

        def product(columns: Compressed) -> Vector:
            total = np.zeros(len(u))
            core.loops.add_projections(*columns, u, total)
            return total

        return reduce(np.add, in_parallel(product, self.column_groups), self.diagonal_part * u)


def _by_columns(X: Matrix, columns: Indices, counts: Indices) -> Compressed:
    """Return these columns of X as the rows of a CSR array. `counts` holds the number of entries in each."""
    pointers = np.append(0, counts.cumsum())
    slots = np.full(X.shape[1], -1)  # where each column's next entry goes; −1 skips the column
    slots[columns] = pointers[:-1]
    row_indices = np.empty(pointers[-1], np.int32)
    values = np.empty(pointers[-1])
    core.loops.transpose_into(*compressed(X), slots, row_indices, values)
    return pointers, row_indices, values
