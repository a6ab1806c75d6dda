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
    """A @ B, as an array. One factor is made sparse: A if it is so already, and otherwise B, which is the smaller."""
    if sparse.issparse(A):
        return dense(A @ B)
    columns = sparse.csr_array(B.reshape(B.shape[0], B.shape[1] if B.ndim == 2 else 1).T)
    return (columns @ A.T).T.reshape(len(A), *B.shape[1:])


def kernel_values(rows: Matrix, centres: Embedding) -> tuple[Vector, Embedding]:
    """K(rows, centres), and the rows in the centres' feature space."""
    if isinstance(centres, FunctionRows):  # a user's function may call BLAS, so it gets one row at a time
        given = centres.alike(rows)
        return np.vstack([*map(given.tiler(centres), tiles(len(given), 1))]), given
    embedded = centres.alike(sparse.csr_array(rows))
    if isinstance(centres, GaussianRows) and not sparse.issparse(centres.X):
        return np.exp(-centres.gamma * cdist(dense(rows), centres.X, "sqeuclidean")), embedded
    return embedded.tiler(centres)(slice(None)), embedded
