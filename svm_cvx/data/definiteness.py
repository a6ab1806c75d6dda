"""Testing and factoring kernel matrices. The certificate holds only if they are positive semidefinite."""

import numpy as np
from scipy.linalg import lapack

from svm_cvx.base.arrays import Indices, Vector
from svm_cvx.base.errors import InputError
from svm_cvx.base.roundoff import EPS
from svm_cvx.data.embedding import Embedding

_WHOLE_UP_TO = 3000
_BLOCK = 1000
_SLACK = 1e-12  # of the trace: what round-off in the user's own kernel can explain


def indefinite(evidence: str) -> InputError:
    return InputError(
        f"The kernel is not positive semidefinite: {evidence}. The problem would not be convex. "
        "Use a valid kernel, computed in float64, or add a multiple of the identity to its matrix."
    )


def require_psd(embedding: Embedding) -> None:
    """Test the whole matrix of a small sample, and random diagonal blocks that cover a large one."""
    m = len(embedding)
    blocks = 1 if m <= _WHOLE_UP_TO else -(-m // _BLOCK)
    for rows in np.array_split(np.random.default_rng(0).permutation(m), blocks):
        _require_psd_block(embedding, np.sort(rows))


def _require_psd_block(embedding: Embedding, rows: Indices) -> None:
    K = embedding.take(rows).gram(embedding.take(rows))  # two copies, so that no half is mirrored
    slack = _SLACK * np.abs(K.diagonal()).sum() + np.finfo(float).tiny
    if (asymmetry := np.abs(K - K.T).max()) > slack:
        raise indefinite(f"it is not symmetric (K − Kᵀ reaches {asymmetry:.3g})")
    K[np.diag_indices_from(K)] += slack
    _, failed_at = lapack.dpotrf(K, lower=True)
    if failed_at:
        lowest = np.linalg.eigvalsh(K[:failed_at, :failed_at])[0] - slack
        raise indefinite(f"its matrix has an eigenvalue of {lowest:.3g} or less")


def factor(K: Vector) -> Vector:
    """Rows L with LLᵀ = K and as few columns as round-off allows: a linear problem equal to the kernel's."""
    norms = np.sqrt(np.where(K.diagonal() > 0, K.diagonal(), 1.0))
    triangle, order, rank, _ = lapack.dpstrf(K / np.outer(norms, norms), tol=4 * EPS, lower=True)
    L = np.zeros((len(K), max(rank, 1)))
    L[order - 1, :rank] = np.tril(triangle)[:, :rank]
    return L * norms[:, None]
