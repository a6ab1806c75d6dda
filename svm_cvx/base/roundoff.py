"""The model of float64 round-off that the checker allows for."""

import math
import sys

import numpy as np

from svm_cvx.base.arrays import Vector

EPS = sys.float_info.epsilon


def roundoff(terms: int) -> float:
    """The error of a sum of `terms` products, as a share of the sum of their magnitudes.

    Rounding errors add up like a random walk, so this grows as √terms. The worst case, which grows as
    `terms`, would put many ordinary problems beyond proof.
    """
    return EPS * (2 + math.sqrt(terms) / 2)


def add_dot(constant: float, a: Vector, b: Vector) -> float:
    """constant + a·b, rounded only once. It is quick where b is mostly zero."""
    used = np.flatnonzero(b)
    # Products of halves are exact.
    terms = (_halves(a[used])[:, None] * _halves(b[used])).ravel()
    is_safe = np.abs(terms).sum() + abs(constant) < 1e300
    return math.fsum([constant, *terms.tolist()]) if is_safe else constant + float(a[used] @ b[used])


def _halves(values: Vector) -> Vector:
    """Two parts of 26 bits that add up to each value."""
    scaled = values * (2.0**27 + 1)
    high = scaled - (scaled - values)
    return np.array([high, values - high])
