"""Writing a power in the cones that a solver has."""

from __future__ import annotations

from dataclasses import dataclass
from fractions import Fraction

from svm_cvx.base import lazy_cvxpy as cp

_SAME_FRACTION = 1e-15  # relative: what rounding the exponent can leave


@dataclass(frozen=True)
class Cones:
    """The defaults are for a problem whose solver is not known yet."""

    has_power_cones: bool = True
    largest_denominator: int = 16  # of a fraction 1/p that is written with second-order cones in any case

    def power(self, x: cp.Expression, exponent: float) -> cp.Expression:
        """xᵖ for x ≥ 0, in the form that the most solvers accept."""
        if exponent == 1:
            return x
        if exponent == 2:
            return cp.square(x)
        # Second-order cones are exact for simple fractions. `pos` keeps a slack of −1e-12 from giving NaN.
        fraction = Fraction(1 / exponent).limit_denominator(self.largest_denominator)
        is_simple = abs(fraction * exponent - 1) < _SAME_FRACTION
        return cp.power(cp.pos(x), exponent, max_denom=2**20, approx=is_simple or not self.has_power_cones)
