"""Piecewise quadratic functions of one number u, with one such function for each row of a loss.

Sums, maxima and compositions of these *curves* are computed exactly, so every spelling of a loss gives the same curve.
For example, `pos(abs(u) - 1)` and `maximum(u - 1, -u - 1, 0)` both give the knots −1 and 1. The polynomials on the
three intervals are −u − 1, 0 and u − 1.

A convex curve is a line plus a sum of hinges and Huberised hinges (Dai and Qiu, "ReHLine: regularized composite
ReLU-ReHU loss minimization with linear computation and linear convergence", 2023). `Curve.decomposed` finds these
*pieces*. In the example they are max(u − 1, 0) and max(−u − 1, 0).
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache, wraps
from typing import Any, NamedTuple, TypeVar

import numpy as np

from svm_cvx.base.arrays import Indices, Vector

# Knots within this relative distance are merged, since between them rounding error would pick a maximum's branch.
_KNOT_TOL = 1e-14
# A smaller jump in the slope at a knot, relative to the magnitudes of the slope's terms, is only rounding error.
_KINK_TOL = 1e-12
_CACHE_SIZE = 256  # the number of results that each cached method keeps

T = TypeVar("T")


class Piece(NamedTuple):
    """cost·ξ^exponent up to the Huber threshold and its tangent beyond, where ξ = max(direction·(u − knot), 0)."""

    direction: int  # 1 if the piece rises to the right of its knot, and −1 if to the left
    knot: Vector
    cost: Vector
    exponent: float = 1.0
    huber_threshold: Any = np.inf

    def slack(self, u: Vector) -> Vector:
        """Return ξ at u. It is 0 in the rows that do not have this piece, whose cost is 0."""
        return np.maximum(self.direction * (u - self.knot), 0) * (self.cost > 0)

    def slope(self, u: Vector) -> Vector:
        """Return the right derivative at u."""
        steepness = self.exponent * self.cost * np.minimum(self.slack(u), self.huber_threshold) ** (self.exponent - 1)
        is_active = (u >= self.knot) == (self.direction > 0)
        return self.direction * steepness * is_active


class CurvePieces(NamedTuple):
    """A curve written as constant + slope·u + the sum of its pieces."""

    constant: Vector
    slope: Vector
    pieces: list[Piece]


def _cached_if_uniform(method: Callable[..., T]) -> Callable[..., T]:
    """Cache a method's results for curves that all rows share, since a parameter search meets the same few again."""
    cached = lru_cache(_CACHE_SIZE)(method)

    @wraps(method)
    def wrapper(*curves: "Curve") -> T:
        return cached(*curves) if all(len(curve.knots) == 1 for curve in curves) else method(*curves)

    return wrapper


@dataclass(frozen=True, eq=False)
class Curve:
    """c₀ + c₁u + c₂u² on each interval between its knots. If all rows have the same curve, it is stored once."""

    knots: Vector  # rows × knots, sorted; inf where a row has fewer than others
    coefficients: Vector  # 3 × rows × intervals

    def __hash__(self) -> int:
        return hash(self.coefficients.tobytes())

    def __eq__(self, other: Any) -> bool:
        return np.array_equal(self.knots, other.knots) and np.array_equal(self.coefficients, other.coefficients)

    @classmethod
    def line(cls, slope: Any, intercept: Any) -> "Curve":
        slope, intercept = np.broadcast_arrays(*map(once_if_uniform, (slope, intercept)))
        return cls(np.zeros((len(slope), 0)), np.array([intercept, slope, 0 * slope], float)[:, :, None])

    @classmethod
    def huber(cls, threshold: float) -> "Curve":
        """Return Huber's function: u² for |u| ≤ threshold, and its tangents beyond."""
        if threshold == np.inf:
            return cls(np.zeros((1, 0)), np.array([[[0.0]], [[0.0]], [[1.0]]]))
        coefficients = [[-(threshold**2), 0, -(threshold**2)], [-2 * threshold, 0, 2 * threshold], [0, 1, 0]]
        return cls(np.array([[-threshold, threshold]]), np.array(coefficients, float)[:, None])

    def take(self, rows: Indices) -> "Curve":
        return self if len(self.knots) == 1 else Curve(self.knots[rows], self.coefficients[:, rows])

    def at(self, u: Vector) -> Vector:
        return _value(self._coefficients_at(u[:, None]), u[:, None])[:, 0]

    def slope(self, u: Vector) -> Vector:
        """Return the right derivative at u."""
        return _slope(self._coefficients_at(u[:, None]), u[:, None])[:, 0]

    @_cached_if_uniform
    def __add__(self, other: "Curve") -> "Curve":
        knots = _merged(self.knots, other.knots)
        return _simplified(knots, self._coefficients_on(knots) + other._coefficients_on(knots))

    @_cached_if_uniform
    def maximum(self, other: "Curve") -> "Curve":
        """Return the pointwise maximum. It has the knots of both curves, and one more wherever they cross."""
        knots = _merged(self.knots, other.knots)
        difference = self._coefficients_on(knots) - other._coefficients_on(knots)  # noqa: SLF001
        knots = _merged(knots, _roots(knots, difference))
        first = self._coefficients_on(knots)
        second = other._coefficients_on(knots)  # noqa: SLF001
        is_first_larger = _value(first - second, _inner_points(knots)) >= 0
        return _simplified(knots, np.where(is_first_larger, first, second))

    @_cached_if_uniform
    def compose(self, inner: "Curve") -> "Curve | None":
        """Return the composition self(inner(u)), or None if it would have degree 4 on some interval."""
        # The composition has the inner curve's knots, and one wherever the inner curve crosses an outer knot.
        crossings = []
        for knot in self.knots.T:
            as_polynomial = np.multiply.outer([1, 0, 0], np.where(knot < np.inf, knot, np.nan))[:, :, None]
            crossings.append(_roots(inner.knots, inner.coefficients - as_polynomial))
        knots = _merged(inner.knots, *crossings)
        inner_coefficients = inner._coefficients_on(knots)  # noqa: SLF001
        c0, c1, c2 = inner_coefficients
        d0, d1, d2 = self._coefficients_at(_value(inner_coefficients, _inner_points(knots)))
        left, right = _ends(knots)
        if ((c2 != 0) & (d2 != 0) & (left < right)).any():
            return None
        return _simplified(knots, np.array([d0 + (d1 + d2 * c0) * c0, (d1 + 2 * d2 * c0) * c1, d1 * c2 + d2 * c1**2]))

    def of_line(self, slope: Any, intercept: Any) -> "Curve":
        """Return the curve self(slope·u + intercept)."""
        curve = self.compose(Curve.line(slope, intercept))
        assert curve is not None
        return curve

    def times(self, factors: Any) -> "Curve":
        """Return the curve factors·self(u)."""
        curve = Curve.line(factors, 0.0).compose(self)
        assert curve is not None
        return curve

    @cached_property
    @_cached_if_uniform
    def decomposed(self) -> CurvePieces:
        """This convex curve as a line plus pieces that rise away from its minimum.

        If the curve has a minimum, the line is the constant value there.
        """
        up, rising = _rising_part(self)
        down, falling = _rising_part(self.of_line(-1, 0))
        pieces = rising + [piece._replace(direction=-1, knot=0.0 - piece.knot) for piece in falling]
        slope = up - down
        # At a point where every piece is 0, the curve equals the line.
        point = np.zeros(len(self.knots))
        for piece in pieces:
            point = np.where(piece.slack(point) > 0, piece.knot, point)
        return CurvePieces(self.at(point) - slope * point, slope, pieces)

    def _coefficients_at(self, u: Vector) -> Vector:
        """Return the coefficients that hold just to the right of each point. u has a row of points for each row."""
        intervals = (u[:, :, None] >= self.knots[:, None, :]).sum(axis=2)
        return self.coefficients[:, np.arange(len(self.knots))[:, None], intervals]

    def _coefficients_on(self, finer_knots: Vector) -> Vector:
        """Return the coefficients on each interval between these knots, which must include the curve's own."""
        return self._coefficients_at(_ends(finer_knots)[0])


def once_if_uniform(values: Any) -> Vector:
    """Return the values as an array, which has length 1 if they are all equal."""
    values = np.atleast_1d(values)
    return values[:1] if (values == values[:1]).all() else values


def _value(c: Vector, u: Vector) -> Vector:
    """Return c₀ + c₁u + c₂u²."""
    return c[0] + u * (c[1] + u * c[2])


def _slope(c: Vector, u: Vector) -> Vector:
    """Return the derivative of the polynomials c at u. A line has a finite slope even at u = ±inf."""
    return c[1] + 2 * c[2] * np.where(c[2] == 0, 0, u)


def _ends(knots: Vector) -> tuple[Vector, Vector]:
    """Return the left and the right end of each interval."""
    infinity = np.full((len(knots), 1), np.inf)
    return np.concatenate([-infinity, knots], axis=1), np.concatenate([knots, infinity], axis=1)


def _inner_points(knots: Vector) -> Vector:
    """Return a finite point inside each interval."""
    left, right = _ends(knots)
    low = np.where(np.isinf(left), 0, left)
    high = np.where(np.isinf(right), 0, right)
    beyond = np.where(np.isinf(left), high - np.abs(high) - 1, low + np.abs(low) + 1)
    return np.where(np.isinf(left) | np.isinf(right), beyond, (low + high) / 2)


def _merged(*knots: Vector) -> Vector:
    """Return each row's knots from all these arrays, sorted, without the columns that hold only inf."""
    rows = max(map(len, knots))
    merged = np.sort(np.hstack([np.broadcast_to(part, (rows, part.shape[1])) for part in knots]), axis=1)
    return merged[:, (merged < np.inf).any(axis=0)]


def _roots(knots: Vector, c: Vector) -> Vector:
    """Return the two roots of each interval's polynomial, with inf for a root that is not inside the interval."""
    with np.errstate(all="ignore"):
        # This form of the quadratic formula avoids cancellation, and also finds the root of a line.
        half = -(c[1] + np.copysign(np.sqrt(c[1] ** 2 - 4 * c[2] * c[0]), c[1])) / 2
        roots = np.array([half / c[2], c[0] / half]) + 0.0
        left, right = _ends(knots)
    return np.hstack(list(np.where((left < roots) & (roots < right), roots, np.inf)))


def _simplified(knots: Vector, coefficients: Vector) -> Curve:
    """Return the curve without empty intervals, and without knots at which the polynomial does not change."""
    knots = np.broadcast_to(knots, (coefficients.shape[1], knots.shape[1]))
    left, right = _ends(knots)
    is_nonempty = left * (1 + _KNOT_TOL * np.sign(left)) < right
    # An empty interval takes the polynomial of the last nonempty one, so that the knot between them is dropped.
    last_nonempty = np.maximum.accumulate(is_nonempty * np.arange(knots.shape[1] + 1), axis=1)
    coefficients = np.take_along_axis(coefficients, last_nonempty[None], axis=2)
    changes = (coefficients[:, :, 1:] != coefficients[:, :, :-1]).any(axis=0)
    kept_knots = _merged(np.where(changes, knots, np.inf))
    return Curve(kept_knots, Curve(knots, coefficients)._coefficients_on(kept_knots))  # noqa: SLF001


def _rising_part(curve: Curve) -> tuple[Vector, list[Piece]]:
    """Decompose the function whose derivative is max(the curve's derivative, 0). Return its slope at −∞ and pieces.

    Each knot gives a hinge for the jump in the slope there, and a Huberised square for the curvature after it.
    """
    _, c1, c2 = curve.coefficients
    # The minimum of a parabola becomes a knot, since the rising part begins there.
    knots = _merged(curve.knots, _roots(curve.knots, np.array([c1, 2 * c2, 0 * c2])))
    c = curve._coefficients_on(knots)  # noqa: SLF001
    left, right = _ends(knots)
    # These are the slopes at both ends of each interval, in order. They must not decrease, but rounding error can make
    # them in a very short interval.
    slopes = np.stack([_slope(c, left), _slope(c, right)], axis=2).reshape(len(knots), -1)
    slopes = np.maximum.accumulate(np.maximum(slopes, 0), axis=1)
    is_rising = _slope(c, _inner_points(knots)) > 0
    pieces = []
    for k, has_knot in enumerate((knots < np.inf).T, start=1):
        knot = np.where(has_knot, left[:, k], 0)
        before, after = np.where(has_knot, slopes[:, 2 * k - 1 : 2 * k + 1].T, 0)
        adjacent = c[:, :, k - 1 : k + 1]
        rounding_error = _KINK_TOL * (np.abs(adjacent[1]) + np.abs(adjacent[2] * knot[:, None])).sum(axis=1)
        is_curved = has_knot & is_rising[:, k] & (right[:, k] > knot)
        pieces.append(Piece(1, knot, np.where(after - before > rounding_error, after - before, 0)))
        pieces.append(Piece(1, knot, c[2, :, k] * is_curved, 2.0, np.where(is_curved, right[:, k] - knot, np.inf)))
    return slopes[:, 0], [piece for piece in pieces if piece.cost.any()]
