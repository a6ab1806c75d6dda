"""The model of float64 rounding error that the checker allows for."""

import math
import sys

EPS = sys.float_info.epsilon


def roundoff(terms: int, repeats: int = 0) -> float:
    """Return the rounding error of a sum of `terms` products, relative to the sum of their magnitudes.

    Rounding errors add up like a random walk, so the result grows as √terms. The worst-case bound, which grows as
    `terms`, would put many ordinary problems beyond proof. But equal summands are rounded the same way each time, so
    their errors add up in full. `repeats` is the number of such summands.
    """
    return EPS * (2 + math.sqrt(terms) / 2 + repeats / 4)
