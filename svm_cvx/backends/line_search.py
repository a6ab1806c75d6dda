"""Line searches: find the step length that minimises a convex function, as the zero of the function's slope.

They use slopes and not values, because near an optimum a step gains far less than the objective's rounding error.

`minimise_along` takes any nondecreasing slope. It is the secant method, safeguarded by bisection (Dekker, "Finding a
zero by means of successive linear interpolation", 1969).

`minimise_through_kinks` takes a piecewise linear slope, and is exact (Keerthi and DeCoste, "A modified finite Newton
method for fast solution of large scale linear SVMs", 2005). On a badly scaled problem such a slope is nearly a
staircase, and with inexact lengths Newton's method can take thousands of steps.
"""

import math
from collections.abc import Callable

import numpy as np

from svm_cvx.base.arrays import Vector

_MAX_TRIALS = 100
# A length is accepted when its slope is at most this fraction of the slope at 0, in magnitude.
_TOLERANCE = 0.01
# A bracket that is narrower than this fraction of its upper end holds only a few floats.
_MIN_BRACKET_WIDTH = 1e-15
# Until some length is known to be too short, a trial that cannot use the secant divides the length by this factor. The
# factor is large because the best length can be many orders of magnitude below 1.
_BACKTRACKING_FACTOR = 30


def minimise_along(slope: Callable[[float], float], descent: float, tolerance: float = _TOLERANCE) -> float:
    """Return a length in (0, 1] where the slope is within tolerance·descent of 0, or 1 if the slope is negative there.

    `slope` must be nondecreasing, with slope(0) = −descent < 0. It may overflow to inf or NaN beyond the minimum. If no
    trial meets the tolerance, the upper end of the last bracket is returned.
    """
    low, high = 0.0, 1.0  # these bracket the minimum
    length = 1.0
    last_length, last_value = 0.0, -descent
    for trial in range(_MAX_TRIALS):
        value = float(slope(length))
        if abs(value) <= tolerance * descent or (value < 0 and length == 1):
            return length
        if value < 0:
            low = length
        else:
            high = length
        if high - low <= _MIN_BRACKET_WIDTH * high:
            break
        # The secant is trusted only while it halves the slope's magnitude. Otherwise bisect, on a logarithmic scale.
        secant = math.nan
        if trial == 0 or abs(value) < abs(last_value) / 2:
            secant = (last_length * value - length * last_value) / (value - last_value)
        last_length, last_value = length, value
        if low < secant < high:
            length = secant
        elif low > 0:
            length = math.sqrt(low) * math.sqrt(high)
        else:
            length = high / _BACKTRACKING_FACTOR
    return high


def minimise_through_kinks(
    descent: float, curvature: float, kinks: Vector, jumps: Vector, longest: float = 1.0
) -> float:
    """Return the length in (0, longest] that minimises a convex piecewise quadratic function.

    At 0 the function has the slope −descent and the second derivative `curvature`. At `kinks[i]` the second derivative
    changes by `jumps[i]`. The kinks lie between 0 and `longest`, in any order.
    """
    order = np.argsort(kinks)
    lengths = np.concatenate([[0.0], kinks[order], [longest]])
    curvatures = np.cumsum(np.concatenate([[curvature], jumps[order]]))
    slopes = np.cumsum(curvatures * (lengths[1:] - lengths[:-1])) - descent  # at the end of each piece
    piece = int(np.argmax(slopes > 0))  # the first piece that ends on a positive slope
    if not slopes[piece] > 0:
        return longest
    first_slope = slopes[piece - 1] if piece else -descent
    return float(lengths[piece] - first_slope / curvatures[piece])
