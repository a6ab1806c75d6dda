"""The line search: the length of a step that minimises a convex function, found as the zero of its slope.

Slopes are used and not values, because near an optimum a step gains far less than the objective's rounding error.

`minimise_along` takes any slope. It is the secant method, safeguarded by bisection (Dekker, "Finding a zero by means
of successive linear interpolation", 1969). `minimise_through_kinks` takes a piecewise linear one, and is exact (Keerthi
and DeCoste, "A modified finite Newton method for fast solution of large scale linear SVMs", 2005). On a badly scaled
problem such a slope is nearly a staircase, and with inexact lengths Newton's method can take thousands of steps.
"""

import math
from collections.abc import Callable

import numpy as np

from svm_cvx.base.arrays import Vector

_MOST_TRIALS = 100
_TOLERANCE = 0.01  # relative to the slope at 0: a smaller slope is near enough to the minimum
_NARROWEST = 1e-15  # relative to its upper end: such a bracket is only a few floats wide
_FIRST_CUT = 30  # divides the length while none is known to be too short: the best can be many orders below 1


def minimise_along(slope: Callable[[float], float], descent: float, tolerance: float = _TOLERANCE) -> float:
    """A length in (0, 1] at which the slope is within `tolerance`·descent of zero, or 1 if it is still negative there.

    The slope must not fall with the length, and is −descent < 0 at 0. It may overflow to inf or NaN beyond the minimum.
    """
    low, high = 0.0, 1.0
    length = 1.0
    last_length, last_value = 0.0, -descent
    for trial in range(_MOST_TRIALS):
        value = float(slope(length))
        if abs(value) <= tolerance * descent or (value < 0 and length == 1):
            return length
        if value < 0:
            low = length
        else:
            high = length
        if high - low <= _NARROWEST * high:
            break
        secant = math.nan
        if trial == 0 or abs(value) < abs(last_value) / 2:
            secant = (last_length * value - length * last_value) / (value - last_value)
        last_length, last_value = length, value
        if low < secant < high:
            length = secant
        elif low > 0:
            length = math.sqrt(low) * math.sqrt(high)
        else:
            length = high / _FIRST_CUT
    return high


def minimise_through_kinks(
    descent: float, curvature: float, kinks: Vector, jumps: Vector, longest: float = 1.0
) -> float:
    """The length in (0, longest] that minimises a convex piecewise quadratic function.

    At 0 it has the slope −descent and this curvature. At each of the `kinks`, which lie between 0 and `longest` in any
    order, the curvature changes by that entry of `jumps`.
    """
    order = np.argsort(kinks)
    lengths = np.concatenate([[0.0], kinks[order], [longest]])
    curvatures = np.cumsum(np.concatenate([[curvature], jumps[order]]))
    slopes = np.cumsum(curvatures * (lengths[1:] - lengths[:-1])) - descent  # at the end of each piece
    piece = int(np.argmax(slopes > 0))
    if not slopes[piece] > 0:
        return longest
    first_slope = slopes[piece - 1] if piece else -descent
    return float(lengths[piece] - first_slope / curvatures[piece])
