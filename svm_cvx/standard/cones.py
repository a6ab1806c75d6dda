"""Writing a power xᵖ in CVXPY, with the cones that a solver supports."""

from __future__ import annotations

from dataclasses import dataclass
from fractions import Fraction

from svm_cvx.base import lazy_cvxpy as cp

_SAME_FRACTION = 1e-15  # 1/p counts as equal to a fraction within this relative error, which rounding p can cause


@dataclass(frozen=True)
class Cones:
    """Which cones a solver supports. The defaults are for a problem whose solver is not known yet."""

    has_power_cones: bool = True
    # If 1/p is a fraction with at most this denominator, second-order cones are used even where power cones exist.
    largest_denominator: int = 16

    def power(self, x: cp.Expression, exponent: float) -> cp.Expression:
        """Return xᵖ for x ≥ 0, in the form that the most solvers accept."""
        if exponent == 1:
            return x
        if exponent == 2:
            return cp.square(x)
        # Second-order cones are exact for a simple fraction. `pos` keeps a slack of −1e-12 from evaluating to NaN.
        fraction = Fraction(1 / exponent).limit_denominator(self.largest_denominator)
        is_simple = abs(fraction * exponent - 1) < _SAME_FRACTION
        return cp.power(cp.pos(x), exponent, max_denom=2**20, approx=is_simple or not self.has_power_cones)
