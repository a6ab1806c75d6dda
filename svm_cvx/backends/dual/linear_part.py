"""The linear part of an RBF kernel matrix, which the preconditioner of `kernel_system` treats exactly.

With the prepared rows z and the radii r of `kernels.gaussian`, Kᵢⱼ = exp(−rᵢ)·exp(−rⱼ)·exp(zᵢ·zⱼ). The first two terms
of the last factor's Taylor series give UUᵀ, where row i of U is exp(−rᵢ)·(1, zᵢ). The other terms are kernels too, so
the *remainder* K − UUᵀ is positive semidefinite.

With many features, UUᵀ has about as many large eigenvalues, and each involves all rows. A preconditioner that
looks only at each row's nearest neighbours misses them.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import linalg, sparse

from svm_cvx.backends.dual.block import COSTLY_FEATURES
from svm_cvx.base.arrays import Indices, Vector, tiles
from svm_cvx.base.threads import in_parallel
from svm_cvx.kernels.embedding import TILE, Embedding
from svm_cvx.kernels.gaussian import MAX_RADIUS, GaussianRows

_MOST_MEAN_RADIUS = 2.5  # at this radius, UUᵀ has 4% of K's diagonal
_MOST_FEATURES = 2000  # with more, the capacitance matrix is too slow to invert
_SAFETY = 100  # times the rounding error of a product with U


@dataclass(frozen=True, eq=False)
class KernelLinearPart:
    """U, held as its two factors so that the rows need no copy."""

    prepared: Vector  # z
    factors: Vector  # exp(−r)

    @classmethod
    def of(cls, rows: Embedding) -> Self | None:
        """Return the linear part of these rows, which must be in memory, or None if it would be of no use."""
        if not isinstance(rows, GaussianRows) or not isinstance(rows.prepared, np.ndarray):
            return None
        has_suitable_shape = COSTLY_FEATURES <= rows.prepared.shape[1] <= min(_MOST_FEATURES, len(rows))
        is_near_origin = rows.radii.mean() <= _MOST_MEAN_RADIUS and rows.radii.max() <= MAX_RADIUS
        if not (has_suitable_shape and is_near_origin):
            return None
        return cls(rows.prepared, np.exp(-rows.radii.astype(np.float64)))

    def remainders_of(self, groups: Indices) -> Vector:
        """Return a stack with the remainder's matrix for each row of `groups`, which holds a few indices."""
        stack = self.prepared[groups]
        products = np.asarray(stack @ stack.transpose(0, 2, 1), np.float64)
        factors = self.factors[groups]
        return (np.expm1(products) - products) * (factors[:, :, None] * factors[:, None, :])

    def inverse_capacitance(self, G: sparse.csr_array) -> Vector:
        """Return (I + WᵀW)⁻¹ for W = GU. That is the inverse of the *capacitance matrix* in Woodbury's formula."""
        with_factors = (G @ sparse.diags_array(self.factors)).astype(self.prepared.dtype)

        def gram_of(span: slice) -> Vector:
            band = with_factors[span]
            W = np.column_stack([band.sum(axis=1), band @ self.prepared]).astype(np.float64)
            return W.T @ W

        size = 1 + self.prepared.shape[1]
        gram = sum(in_parallel(gram_of, tiles(G.shape[0], TILE)), np.zeros((size, size)))
        # Woodbury's formula subtracts nearly equal vectors. Subtracting a little less keeps the result definite.
        excess = _SAFETY * np.finfo(self.prepared.dtype).eps
        return linalg.inv(np.eye(size) + (1 + excess) * gram)

    def times_between(self, middle: Vector, v: Vector) -> Vector:
        """Return U·middle·Uᵀ·v."""
        weighted = (self.factors * v).astype(self.prepared.dtype)
        coefficients = middle @ np.append(weighted.sum(dtype=np.float64), weighted @ self.prepared)
        return self.factors * (coefficients[0] + self.prepared @ coefficients[1:].astype(self.prepared.dtype))
