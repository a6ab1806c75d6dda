"""An approximate inverse of K + diag(ridges), for the conjugate gradients of `kernel_system`.

It is GᵀG, where G is a sparse approximation to the inverse of the Cholesky factor (Kolotilina and Yeremin, "Factorized
sparse approximate inverse preconditionings", 1993). In a random order of the rows, each row of G is exact for its
nearest earlier neighbours, as in Vecchia's approximation of a Gaussian process. A block-diagonal matrix would do
far worse: in ten dimensions nearly every row is at a block's edge. With many features, G approximates only what is
left of K once the low-rank UUᵀ of `linear_part` has been taken from it.
"""

from collections import deque

import numpy as np
from scipy import sparse

from svm_cvx import core
from svm_cvx.backends.dual.linear_part import KernelLinearPart
from svm_cvx.base.arrays import Indices, Vector, tiles
from svm_cvx.kernels.embedding import Embedding

_GROUPS_PER_JOB = 480
_MOST_GROUPS_AT_ONCE = 120  # up to this many rows of G are computed in one call
_BYTES_AT_ONCE = 2**21  # fewer are, if the copies of their groups' rows would take more memory than this


class KernelPreconditioner:
    """It is built for the rows that `covers` marks, and must be used only on those or on some of them.

    Each row of `groups` holds the indices of a row's neighbours, and last of that row itself.
    """

    def __init__(
        self, rows: Embedding, linear_part: KernelLinearPart | None, groups: Indices, ridges: Vector, covers: Vector
    ) -> None:
        self.covers = covers
        self._linear_part = linear_part
        matrices_of = linear_part.remainders_of if linear_part else rows.grams_of
        if not covers.all():
            groups = groups[covers[groups[:, -1]]]
        entries = np.empty(groups.shape)  # G has a row for each group
        bytes_per_group = groups.shape[1] * rows.bytes_in_memory / len(rows)
        at_once = int(min(1 + _BYTES_AT_ONCE / (1 + bytes_per_group), _MOST_GROUPS_AT_ONCE))

        def fill(job: slice) -> None:
            for span in tiles(job.stop - job.start, at_once):
                members = groups[job][span]
                is_used = ((members != members[:, -1:]) & covers[members]).view(np.uint8)
                matrices = matrices_of(members)
                core.loops.last_rows_of_inverse_factors(matrices, ridges[members], is_used, entries[job][span])

        deque(rows.map_jobs(fill, tiles(len(groups), _GROUPS_PER_JOB)), maxlen=0)
        pointers = np.arange(len(groups) + 1) * groups.shape[1]
        self._G = sparse.csr_array((entries.ravel(), groups.ravel(), pointers), (len(groups), len(rows)))
        self._inverse_capacitance = linear_part.inverse_capacitance(self._G) if linear_part else np.eye(0)

    def times(self, v: Vector) -> Vector:
        """Apply the approximate inverse. With a linear part, that is ((GᵀG)⁻¹ + UUᵀ)⁻¹, by Woodbury's formula."""
        G = self._G
        solution = (G @ v) @ G
        if self._linear_part:
            solution -= (G @ self._linear_part.times_between(self._inverse_capacitance, solution)) @ G
        return solution
