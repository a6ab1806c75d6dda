"""Sums and products in about twice the precision of float64, for checks that round-off would otherwise leave open.

A number is the unevaluated sum of two floats (double-double arithmetic). NumPy's longdouble would be simpler,
but on Windows and on Apple's processors it is float64.
"""

import math
from dataclasses import dataclass
from decimal import Context, Decimal
from functools import cache
from typing import Any

import numpy as np
from scipy import sparse

from svm_cvx.base.arrays import Matrix, Vector

_STEPS = 256  # of the exponential's table, between whole numbers
EXP_GAIN = _STEPS**-2  # an exponential's error, relative to that in float64
_LOWEST_EXPONENT = -600  # below it the second float would underflow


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
    total = a + b
    from_b = total - a
    return Extended(total, (a - (total - from_b)) + (b - from_b))


def exact_product(a: Any, b: Any) -> Extended:
    (a1, a2), (b1, b2), product = _halves(a), _halves(b), a * b
    return Extended(product, ((a1 * b1 - product) + a1 * b2 + a2 * b1) + a2 * b2)


def _halves(values: Any) -> tuple[Any, Any]:
    """Two parts of 26 bits that add up to each value. Their products are exact."""
    scaled = values * (2.0**27 + 1)
    high = scaled - (scaled - values)
    return high, values - high


def _on_grid(values: Vector, bound: Vector, bits: int) -> Vector:
    """Values up to `bound`, rounded to one grid so that they take `bits` bits at most."""
    spacing = np.ldexp(1.0, np.maximum(np.frexp(bound)[1] - bits, -1000))
    return np.rint(values / spacing) * spacing


def add_dot(constant: float, a: Vector, b: Vector) -> float:
    """constant + a·b, rounded only once. It is quick where b is mostly zero."""
    [used] = (b != 0).nonzero()
    if len(used) == 0:
        return float(constant)
    products = exact_product(a[used], b[used])
    terms = np.r_[constant, products.head, products.tail]
    return math.fsum(terms.tolist()) if np.abs(terms).sum() < 1e300 else constant + float(a[used] @ b[used])


def matrix_times(A: Matrix, x: Vector) -> Extended:
    """A @ x. For n terms a row, its error is about n·ε times that of float64."""
    if sparse.issparse(A):
        terms, owners = exact_product(A.data, x[A.indices]), np.repeat(np.arange(A.shape[0]), np.diff(A.indptr))
    else:
        terms, owners = exact_product(A.ravel(), np.tile(x, len(A))), np.repeat(np.arange(len(A)), len(x))

    def by_row(values: Vector) -> Vector:
        return np.bincount(owners, values, A.shape[0])

    # On a grid for each row the leading parts add up exactly, and the rest is tiny.
    leading = _on_grid(terms.head, by_row(np.abs(terms.head))[owners], 51)
    return exact_sum(by_row(leading), by_row(terms.head - leading + terms.tail))


def inner_products(A: Extended, B: Extended, paired: bool = False) -> Extended:
    """A @ B.T, or its diagonal alone if `paired`, with `gain` times the error of float64.

    The rows' leading bits are so few that a float64 matrix product of them is exact.
    """
    bits = _leading_bits(A.head.shape[1])
    a, b = (_on_grid(M.head, np.abs(M.head).max(axis=1, keepdims=True, initial=0), bits) for M in (A, B))

    def product(left: Vector, right: Vector) -> Vector:
        return np.einsum("ij,ij->i", left, right) if paired else left @ right.T

    return exact_sum(product(a, b), product(a, B.head - b + B.tail) + product(A.head - a + A.tail, B.head))


def _leading_bits(terms: int) -> int:
    return (53 - terms.bit_length()) // 2


def gain(terms: int) -> float:
    """Return the error of an inner product of this many terms, relative to its error in float64."""
    return 4 * math.sqrt(terms) * 2.0 ** -_leading_bits(terms)


def exp(x: Extended) -> Extended:
    """eˣ for x up to about 0: tabled values for x to the nearest step, times a short series for the rest."""
    head = np.clip(x.head, _LOWEST_EXPONENT, 1 / _STEPS)
    steps = np.rint(np.fmax(-head * _STEPS, 0))
    r = exact_sum(head + steps / _STEPS, np.where(head == x.head, x.tail, 0.0))
    beyond_linear = r.head**2 * np.polyval([1 / math.factorial(n) for n in range(7, 1, -1)], r.head)
    series = exact_sum(1.0, r.head)
    return _exponentials()[steps.astype(np.intp)] * Extended(series.head, series.tail + r.tail + beyond_linear)


@cache
def _exponentials() -> Extended:
    """e to the power of minus each number of steps."""

    def table(exponents: Vector) -> Extended:
        digits = Context(prec=40)
        exact = [digits.exp(Decimal(exponent)) for exponent in exponents.tolist()]
        tails = [digits.subtract(value, Decimal(float(value))) for value in exact]
        return Extended(np.array(exact, dtype=float), np.array(tails, dtype=float))

    wholes, fractions = table(-np.arange(1.0 - _LOWEST_EXPONENT)), table(-np.arange(_STEPS) / _STEPS)
    products = wholes[:, None] * fractions
    return Extended(products.head.ravel(), products.tail.ravel())
