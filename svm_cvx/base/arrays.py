"""Array types, and operations that work on dense and sparse matrices alike."""

from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, sparse

from svm_cvx import core

Vector: TypeAlias = NDArray[Any]
Indices: TypeAlias = NDArray[np.intp]
Matrix: TypeAlias = Any  # a 2-D ndarray or a CSR array
Compressed: TypeAlias = tuple[Vector, Vector, Vector]  # the pointers, indices and values of a CSR array

# A dense copy is cheaper to compute with if it has at most this many cells, plus a few for each stored entry.
_SMALL_DENSE_CELLS = 50_000
_CELLS_PER_ENTRY = 4
# To reduce over the rows of a matrix with fewer than `_SHORT_ROW` columns, `_FOLD` rows are first joined into one.
_SHORT_ROW = 512
_FOLD = 64


def dense(matrix: Matrix) -> Vector:
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def entries(matrix: Matrix) -> int:
    """Return how many numbers the matrix stores."""
    return int(matrix.nnz if sparse.issparse(matrix) else matrix.shape[0] * matrix.shape[1])


def entries_per_row(matrix: Matrix) -> float:
    """Return how many numbers a row stores on average."""
    return entries(matrix) / max(int(matrix.shape[0]), 1)


def row_lengths(matrix: Matrix) -> Indices:
    """Return how many numbers each row of a CSR array stores."""
    return matrix.indptr[1:] - matrix.indptr[:-1]


def terms_per_row(matrix: Matrix) -> int:
    """Return the number of summands in the longest sum of `matrix @ vector`."""
    return int(row_lengths(matrix).max(initial=0) if sparse.issparse(matrix) else matrix.shape[1])


def dense_if_cheaper(matrix: Matrix) -> Matrix:
    """Return the matrix as a dense array if it is too small or too full to gain from sparsity, and else unchanged."""
    cells = matrix.shape[0] * matrix.shape[1]
    return dense(matrix) if cells <= _SMALL_DENSE_CELLS + _CELLS_PER_ENTRY * entries(matrix) else matrix


def scale_rows(matrix: Matrix, factors: Vector) -> Matrix:
    if not sparse.issparse(matrix):
        return matrix * factors[:, None]
    data = matrix.data * np.repeat(factors, row_lengths(matrix))
    return sparse.csr_array((data, matrix.indices, matrix.indptr), shape=matrix.shape)


def scale_columns(matrix: Matrix, factors: Vector) -> Matrix:
    return matrix @ sparse.diags_array(factors) if sparse.issparse(matrix) else matrix * factors


def squared_norms(matrix: Matrix) -> Vector:
    """Return ‖row‖² for each row."""
    if not sparse.issparse(matrix):
        return np.einsum("ij,ij->i", matrix, matrix)
    if not (core.loops and matrix.format == "csr" and matrix.dtype == np.float64):
        squares = type(matrix)((matrix.data**2, matrix.indices, matrix.indptr), matrix.shape)
        return squares @ np.ones(matrix.shape[1])
    norms = np.empty(matrix.shape[0])
    core.loops.sum_squares(np.ascontiguousarray(matrix.indptr, np.intp), np.ascontiguousarray(matrix.data), norms)
    return norms


def max_norms_of_columns(matrix: Matrix) -> Vector:
    """Return the largest magnitude in each column. A column that holds NaN or inf gets a result that is not finite."""
    m, n = matrix.shape
    if sparse.issparse(matrix):
        norms = np.zeros(n)
        if core.loops:
            core.loops.raise_to_magnitudes(*compressed(matrix)[1:], norms)
            return norms
        with np.errstate(invalid="ignore"):
            # The view restores NumPy's own dtype object. With that of an unpickled array, `at` is thirty times slower.
            np.maximum.at(norms, matrix.indices, np.abs(matrix.data).view(np.float64))
        return norms
    # NumPy reduces long rows many times faster than short ones, so fold several rows into one.
    fold = _FOLD if matrix.flags.c_contiguous and 0 < n < _SHORT_ROW else 1
    whole = m - m % fold  # the rows that fold evenly
    folded = matrix[:whole].reshape(whole // fold, fold * n)
    norms = np.maximum(folded.max(axis=0, initial=0), -folded.min(axis=0, initial=0))
    return np.vstack([norms.reshape(fold, n), np.abs(matrix[whole:])]).max(axis=0)


def magnitudes_of_columns(matrix: Matrix, factors: Vector) -> Vector:
    """Return factors @ |matrix|. On a small sparse matrix, SciPy's own product takes many times as long."""
    if not sparse.issparse(matrix):
        return factors @ np.abs(matrix)
    rows = matrix.tocsr()
    return np.bincount(rows.indices, np.abs(rows.data) * factors.repeat(row_lengths(rows)), rows.shape[1])


def stack_rows(matrices: list[Matrix]) -> Matrix:
    if any(map(sparse.issparse, matrices)):
        return sparse.vstack([sparse.csr_array(matrix) for matrix in matrices], format="csr")
    return np.concatenate(matrices)


def append_columns(matrix: Matrix, columns: Vector) -> Matrix:
    if sparse.issparse(matrix):
        return sparse.hstack([matrix, sparse.csr_array(columns)], format="csr")
    return np.hstack([matrix, columns])


def with_columns(matrix: Matrix, count: int) -> Matrix:
    """Return the matrix, padded with columns of zeros until it has `count` columns."""
    if sparse.issparse(matrix):
        return sparse.csr_array((matrix.data, matrix.indices, matrix.indptr), shape=(matrix.shape[0], count))
    return np.pad(matrix, [(0, 0), (0, count - matrix.shape[1])])


def triangle_of(matrix: Vector) -> Vector:
    """Return the R of the matrix's QR factorisation. R has the same Gram matrix, and no more rows than columns."""
    return linalg.qr(matrix, mode="r", check_finite=False)[0][: matrix.shape[1]]


def smallest(values: Vector, count: int) -> Indices:
    """Return the positions of the `count` smallest values, in no particular order."""
    return np.arange(len(values)) if count >= len(values) else np.argpartition(values, count)[:count]


def ranges(starts: Indices, lengths: Indices) -> Indices:
    """Concatenate the ranges of indices that have these starts and lengths."""
    ends = lengths.cumsum()
    return np.arange(ends[-1]) + (starts + lengths - ends).repeat(lengths)


def tiles(length: int, size: int) -> Iterator[slice]:
    """Return consecutive slices of `size` entries that cover range(length). The last slice may be shorter."""
    return (slice(start, min(start + size, length)) for start in range(0, length, size))


def even_tiles(length: int, most: int) -> list[slice]:
    """Split range(length) into the fewest slices of at most `most` entries, and make their sizes about equal."""
    if length == 0:
        return []
    count = -(-length // most)  # this division rounds up, and so does the next
    size = -(-length // count)
    return list(tiles(length, size))


def compressed(matrix: Matrix) -> Compressed:
    """Return a CSR array's pointers, indices and values, in the types that the compiled loops take."""
    assert matrix.shape[1] <= np.iinfo(np.int32).max
    pointers = np.ascontiguousarray(matrix.indptr, np.intp)
    return pointers, np.ascontiguousarray(matrix.indices, np.int32), np.ascontiguousarray(matrix.data, np.float64)


def narrowed(indices: Vector) -> Vector:
    """Return the indices in the smallest integer type that holds them, for storing."""
    return indices.astype(np.min_scalar_type(indices.max(initial=0)))


def constant(value: float, length: int, dtype: type = np.float64) -> Vector:
    """Return a read-only vector that stores its one value once. `np.broadcast_to` takes several times as long."""
    return np.ndarray(length, dtype, buffer=dtype(value).tobytes(), strides=(0,))


def read_only(array: Vector) -> Vector:
    """Return a view of the array that cannot be written to."""
    view = array.view()
    view.flags.writeable = False
    return view
