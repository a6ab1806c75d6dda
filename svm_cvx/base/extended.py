"""Sums and products in about twice the precision of float64, for checks that rounding error would leave undecided.

A number is the unevaluated sum of two floats (double-double arithmetic). NumPy's longdouble would be simpler, but on
Windows and on Apple's processors it is only float64.
"""

import math
from dataclasses import dataclass
from decimal import Context, Decimal
from functools import cache
from typing import Any

import numpy as np
from scipy import sparse

from svm_cvx.base.arrays import Matrix, Vector

_STEPS = 256  # the exponential's table has this many entries for each unit of the exponent
EXP_GAIN = _STEPS**-2  # the error of `exp`, relative to that of an exponential in float64
_LOWEST_EXPONENT = -600  # below this exponent, the tail of the result would underflow


@dataclass(frozen=True, eq=False)
class Extended:
    """An array whose entries are head + tail."""

    head: Any
    tail: Any = 0.0

    @property
    def rounded(self) -> Vector:
        return self.head + self.tail

    def __getitem__(self, index: Any) -> "Extended":
        return Extended(self.head[index], self.tail[index])

    def __add__(self, other: "Extended") -> "Extended":
        heads = exact_sum(self.head, other.head)
        return exact_sum(heads.head, heads.tail + self.tail + other.tail)

    def __mul__(self, other: "Extended") -> "Extended":
        heads = exact_product(self.head, other.head)
        return Extended(heads.head, heads.tail + self.head * other.tail + self.tail * other.rounded)


def exact_sum(a: Any, b: Any) -> Extended:
    """Return a + b exactly, as the rounded sum and its rounding error (Knuth's two-sum)."""
    total = a + b
    from_b = total - a
    return Extended(total, (a - (total - from_b)) + (b - from_b))


def exact_product(a: Any, b: Any) -> Extended:
    """Return a·b exactly, as the rounded product and its rounding error (Dekker's two-product)."""
    a_high, a_low = _halves(a)
    b_high, b_low = _halves(b)
    product = a * b
    error = ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low
    return Extended(product, error)


def _halves(values: Any) -> tuple[Any, Any]:
    """Split each value into two parts of at most 26 bits, so that products of such parts are exact."""
    scaled = values * (2.0**27 + 1)
    high = scaled - (scaled - values)
    return high, values - high


def _on_grid(values: Vector, bound: Vector, bits: int) -> Vector:
    """Round values of magnitude up to `bound` to multiples of one power of two, so that each has about `bits` bits."""
    spacing = np.ldexp(1.0, np.maximum(np.frexp(bound)[1] - bits, -1000))
    return np.rint(values / spacing) * spacing


def add_dot(constant: float, a: Vector, b: Vector) -> float:
    """Return constant + a·b, rounded only once. This is quick if b is mostly zero."""
    [used] = (b != 0).nonzero()
    if len(used) == 0:
        return float(constant)
    products = exact_product(a[used], b[used])
    terms = np.r_[constant, products.head, products.tail]
    if np.abs(terms).sum() < 1e300:  # `fsum` raises an error on overflow
        return math.fsum(terms.tolist())
    return constant + float(a[used] @ b[used])


def matrix_times(A: Matrix, x: Vector) -> Extended:
    """Return A @ x. With n summands in a row, the error is about n·EPS times the error in float64."""
    if sparse.issparse(A):
        terms = exact_product(A.data, x[A.indices])
        owners = np.repeat(np.arange(A.shape[0]), np.diff(A.indptr))  # the row of each summand
    else:
        terms = exact_product(A.ravel(), np.tile(x, len(A)))
        owners = np.repeat(np.arange(len(A)), len(x))

    def by_row(values: Vector) -> Vector:
        return np.bincount(owners, values, A.shape[0])

    # The summands of a row, once rounded to a common grid, add up exactly. What that rounding leaves is tiny, and so is
    # the rounding error of its sum.
    leading = _on_grid(terms.head, by_row(np.abs(terms.head))[owners], 51)
    return exact_sum(by_row(leading), by_row(terms.head - leading + terms.tail))


def inner_products(A: Extended, B: Extended, paired: bool = False) -> Extended:
    """Return A @ B.T, or only its diagonal if `paired`. The error is `gain` times the error in float64.

    Each row is split into a leading part and a remainder. The leading parts have so few bits that their matrix product
    in float64 is exact.
    """
    bits = _leading_bits(A.head.shape[1])
    a, b = (_on_grid(M.head, np.abs(M.head).max(axis=1, keepdims=True, initial=0), bits) for M in (A, B))

    def product(left: Vector, right: Vector) -> Vector:
        return np.einsum("ij,ij->i", left, right) if paired else left @ right.T

    remainder = product(a, B.head - b + B.tail) + product(A.head - a + A.tail, B.head)
    return exact_sum(product(a, b), remainder)


def _leading_bits(terms: int) -> int:
    """Return how many bits two factors may each have, for a sum of `terms` such products to be exact in float64."""
    return (53 - terms.bit_length()) // 2


def gain(terms: int) -> float:
    """Return the error of an inner product of this many terms, relative to its error in float64."""
    return 4 * math.sqrt(terms) * 2.0 ** -_leading_bits(terms)


def exp(x: Extended) -> Extended:
    """Return eˣ for x up to about 0.

    It is the table's value at the nearest step, times a short Taylor series in the remainder r.
    """
    head = np.clip(x.head, _LOWEST_EXPONENT, 1 / _STEPS)
    steps = np.rint(np.fmax(-head * _STEPS, 0))
    r = exact_sum(head + steps / _STEPS, np.where(head == x.head, x.tail, 0.0))
    beyond_linear = r.head**2 * np.polyval([1 / math.factorial(n) for n in range(7, 1, -1)], r.head)
    series = exact_sum(1.0, r.head)
    return _exponentials()[steps.astype(np.intp)] * Extended(series.head, series.tail + r.tail + beyond_linear)


@cache
def _exponentials() -> Extended:
    """Return the table whose entry k is exp(−k/_STEPS)."""

    def table(exponents: Vector) -> Extended:
        digits = Context(prec=40)
        exact = [digits.exp(Decimal(exponent)) for exponent in exponents.tolist()]
        tails = [digits.subtract(value, Decimal(float(value))) for value in exact]
        return Extended(np.array(exact, dtype=float), np.array(tails, dtype=float))

    wholes = table(-np.arange(1.0 - _LOWEST_EXPONENT))
    fractions = table(-np.arange(_STEPS) / _STEPS)
    products = wholes[:, None] * fractions
    return Extended(products.head.ravel(), products.tail.ravel())
