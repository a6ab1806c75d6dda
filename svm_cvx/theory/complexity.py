"""The Rademacher complexity of the linear hypotheses {x ↦ w·x : ‖w‖ ≤ Λ}.

On rows x₁, …, xₘ the empirical complexity is ℜ̂ = (Λ/m)·E‖Σσᵢxᵢ‖, where the σᵢ are independent random signs.
"""

import math
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from svm_cvx.base.arrays import Vector, tiles
from svm_cvx.base.threads import serial_blas
from svm_cvx.data import validation
from svm_cvx.kernels import named
from svm_cvx.kernels.embedding import TILE
from svm_cvx.standard.sample import Sample

_MAX_EXACT_ROWS = 16  # up to this many rows, all 2^m sign vectors are enumerated
_BATCH_ENTRIES = 2**24  # the most entries in one batch of sign vectors, or of their sums Σσᵢxᵢ


@dataclass(frozen=True)
class Complexity:
    """An empirical Rademacher complexity.

    Attributes
    ----------
    value : float
        The complexity, or its Monte-Carlo estimate.
    stderr : float
        The standard error of the estimate. It is 0 if the value is exact.
    """

    value: float
    stderr: float


def rademacher_bound(radius: float, norm: float, m: int) -> float:
    """Compute the upper bound rΛ/√m on the Rademacher complexity of x ↦ w·x with ‖x‖ ≤ r and ‖w‖ ≤ Λ.

    Parameters
    ----------
    radius : float
        The bound r on the norm of x.
    norm : float
        The bound Λ on the norm of w.
    m : int
        The number of rows.

    Returns
    -------
    float

    Examples
    --------
    >>> from svm_cvx import theory
    >>> theory.rademacher_bound(radius=2, norm=3, m=100)
    0.6
    """
    radius = validation.number(radius, "radius", at_least=0)
    norm = validation.number(norm, "norm", at_least=0)
    m = validation.whole_number(m, "m", at_least=1)
    return radius * norm / math.sqrt(m)


def empirical_rademacher(
    X: Any, norm: float, *, kernel: named.Kernel = "linear", seed: Any = 0, draws: int = 1000
) -> Complexity:
    """Compute the empirical Rademacher complexity ℜ̂ = (Λ/m)·E‖Σσᵢxᵢ‖ of x ↦ w·x with ‖w‖ ≤ Λ.

    The mean is over independent random signs σᵢ. It is exact for up to 16 rows, and a Monte-Carlo estimate for more.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (m, n_features)
        The rows xᵢ. With `kernel="precomputed"`, their kernel matrix.
    norm : float
        The bound Λ on the norm of w.
    kernel : {"linear", "precomputed"}, RBF, Polynomial or callable, default "linear"
        The kernel in whose feature space the norms are taken.
    seed : int or numpy.random.Generator, default 0
        The seed of the random signs.
    draws : int, default 1000
        The number of sign vectors in a Monte-Carlo estimate.

    Returns
    -------
    Complexity
        It has the `value`, and its standard error `stderr`, which is 0 if the value is exact.

    Examples
    --------
    >>> from svm_cvx import theory
    >>> theory.empirical_rademacher([[1], [1]], norm=3)
    Complexity(value=1.5, stderr=0.0)
    """
    norm = validation.number(norm, "norm", at_least=0)
    draws = validation.whole_number(draws, "draws", at_least=2)
    sample = Sample.of(X, kernel).validated()
    m = len(sample)
    rng = np.random.default_rng(seed)
    with serial_blas():
        if m <= _MAX_EXACT_ROWS:
            mean_norm = float(_norms_of_signed_sums(sample, _all_sign_vectors(m)).mean())
            return Complexity(norm / m * mean_norm, 0.0)
        batch_size = max(1, _BATCH_ENTRIES // max(sample.X.shape))
        norms = []
        for batch in tiles(draws, batch_size):
            signs = rng.choice([-1.0, 1.0], (m, batch.stop - batch.start))
            norms.append(_norms_of_signed_sums(sample, signs))
    values = norm / m * np.concatenate(norms)
    return Complexity(float(values.mean()), float(values.std(ddof=1) / math.sqrt(draws)))


def _all_sign_vectors(m: int) -> Vector:
    """Return the 2^m vectors of m signs, as columns. Column j has −1 where the binary digit of j is 1."""
    digits = (np.arange(2**m) >> np.arange(m)[:, None]) & 1
    return 1.0 - 2 * digits


def _norms_of_signed_sums(sample: Sample, signs: Vector) -> Vector:
    """Return ‖Σσᵢxᵢ‖ for each column σ of `signs`."""
    if sample.is_linear and len(sample) > _MAX_EXACT_ROWS:
        return np.linalg.norm(sample.rows.combine(signs), axis=0)
    # The squared norm is σᵀKσ, which is summed over tiles of the kernel matrix K.
    blocks = [(signs[span], sample.embedding.take(span)) for span in tiles(len(sample), TILE)]
    squares = np.zeros(signs.shape[1])
    for (left_signs, left_rows), (right_signs, right_rows) in product(blocks, repeat=2):
        squares += (left_signs * (left_rows.gram(right_rows) @ right_signs)).sum(axis=0)
    return np.sqrt(np.maximum(squares, 0))
