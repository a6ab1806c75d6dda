"""The model of float64 round-off that the checker allows for."""

import math
import sys
from fractions import Fraction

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
    if not math.isfinite(plain := constant + float(a[used] @ b[used])):
        return plain
    return float(sum((Fraction(a[j]) * Fraction(b[j]) for j in used), Fraction(constant)))
