"""The Rademacher complexity of {x ↦ w·x : ‖w‖ ≤ Λ}."""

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

_EXACT_UP_TO = 16  # rows


@dataclass(frozen=True)
class Complexity:
    """`stderr` is 0 where every sign vector was tried."""

    value: float
    stderr: float


def rademacher_bound(radius: float, norm: float, m: int) -> float:
    """rΛ/√m, for ‖x‖ ≤ `radius` and ‖w‖ ≤ `norm`."""
    radius, norm = (
        validation.number(radius, "radius", at_least=0),
        validation.number(norm, "norm", at_least=0),
    )
    return radius * norm / math.sqrt(validation.whole_number(m, "m", at_least=1))


def empirical_rademacher(
    X: Any, norm: float, *, kernel: named.Kernel = "linear", seed: Any = 0, draws: int = 1000
) -> Complexity:
    """ℜ̂ = (Λ/m)·E‖Σσᵢxᵢ‖: exact up to 16 rows, and beyond that an estimate from `draws` sign vectors."""
    norm, draws = (
        validation.number(norm, "norm", at_least=0),
        validation.whole_number(draws, "draws", at_least=2),
    )
    sample = Sample.of(X, kernel).validated()
    m, rng = len(sample), np.random.default_rng(seed)
    with serial_blas():
        if m <= _EXACT_UP_TO:
            every = 1.0 - 2 * (np.arange(2**m) >> np.arange(m)[:, None] & 1)
            return Complexity(norm / m * float(_lengths(sample, every).mean()), 0.0)
        batches = tiles(draws, max(1, 2**24 // max(sample.X.shape)))
        signs = (rng.choice([-1.0, 1.0], (m, batch.stop - batch.start)) for batch in batches)
        values = norm / m * np.concatenate([_lengths(sample, batch) for batch in signs])
    return Complexity(float(values.mean()), float(values.std(ddof=1) / math.sqrt(draws)))


def _lengths(sample: Sample, signs: Vector) -> Vector:
    """‖Σσᵢxᵢ‖ for each column σ."""
    if sample.is_linear and len(sample) > _EXACT_UP_TO:
        return np.linalg.norm(sample.rows.combine(signs), axis=0)
    blocks = [(signs[span], sample.embedding.take(span)) for span in tiles(len(sample), TILE)]
    squares = sum((s * (rows.gram(others) @ t)).sum(axis=0) for (s, rows), (t, others) in product(blocks, repeat=2))
    return np.sqrt(np.maximum(squares, 0))
