"""Products and kernel values whose round-off depends on one row alone.

BLAS sums in an order that depends on the shape of the batch and on where a row stands in it. SciPy's sparse product
adds a row's terms from left to right, so it gives a row the same bits in any batch, dense or sparse. It is several
times slower, and serves only the rows whose label is close to changing.
"""

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist

from svm_cvx.base.arrays import Matrix, Vector, dense, tiles
from svm_cvx.kernels.embedding import Embedding, FunctionRows
from svm_cvx.kernels.gaussian import GaussianRows


def product(A: Matrix, B: Matrix) -> Vector:
    """Return A @ B as a dense array, by a sparse product. If A is dense, then B, the smaller factor, is made sparse."""
    if sparse.issparse(A):
        return dense(A @ B)
    transposed = sparse.csr_array(B.T if B.ndim == 2 else B[None, :])
    return (transposed @ A.T).T.reshape(len(A), *B.shape[1:])


def embedded(rows: Matrix, centres: Embedding) -> Embedding:
    """Return the rows in the centres' feature space. They are made sparse, unless a user's function is to get them."""
    return centres.alike(rows if isinstance(centres, FunctionRows) else sparse.csr_array(rows))


def kernel_values(rows: Matrix, centres: Embedding) -> Vector:
    """Return K(rows, centres), with each row's values independent of the other rows."""
    if isinstance(centres, GaussianRows) and not sparse.issparse(centres.X):
        return np.exp(-centres.gamma * cdist(dense(rows), centres.X, "sqeuclidean"))
    values_of = embedded(rows, centres).tiler(centres)
    if isinstance(centres, FunctionRows):  # a user's function may call BLAS, so it gets one row at a time
        return np.vstack([values_of(row) for row in tiles(rows.shape[0], 1)])
    return values_of(slice(None))
