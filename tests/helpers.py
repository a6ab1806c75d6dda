import numpy as np
import pytest
from scipy import sparse

import svm_cvx as sc

GENERAL = [name for name in ("osqp", "ecos", "clarabel", "scs") if name in sc.available_backends()]
BACKENDS = ["auto", "newton", "smo", "bcd", *GENERAL]


def blobs(m, n=2, distance=2.0, seed=0):
    """Two Gaussian classes, `distance` apart along the first feature, with labels that alternate from −1."""
    y = np.where(np.arange(m) % 2, 1, -1)
    X = np.random.default_rng(seed).normal(size=(m, n))
    X[:, 0] += y * distance / 2
    return X, y


def documents(m=1200, n=30_000, commonness=3):
    """Sparse rows of 20 words."""
    rng = np.random.default_rng(0)
    words = (n * rng.random((m, 20)) ** commonness).astype(int)
    X = sparse.csr_array((rng.random(20 * m), (np.arange(m).repeat(20), words.ravel())), shape=(m, n))
    return X, X @ rng.normal(size=n) + rng.normal(size=m) > 1


def close(expected, tolerance=1e-7):
    """Equal to within `tolerance` of the largest expected value."""
    sizes = np.abs(np.asarray(expected, dtype=float))
    return pytest.approx(expected, abs=tolerance * (sizes[np.isfinite(sizes)].max(initial=0) or 1), rel=0)
