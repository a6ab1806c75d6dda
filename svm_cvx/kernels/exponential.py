"""An exponential that compiles to vector instructions, which NumPy's float64 one lacks without AVX-512.

x = k·ln 2 + r with |r| ≤ ½·ln 2, so that eˣ = 2ᵏ·eʳ: a Taylor polynomial, and k written into the exponent bits.
"""

import math

import numpy as np

from svm_cvx.base.arrays import Vector
from svm_cvx.base.compiling import compiler

_LOG2_E = 1 / math.log(2)
_LN2_HEAD = 0.693359375  # few bits, so that k·head is exact
_LN2_TAIL = -2.1219444005469058e-4
_DOUBLE_TERMS = tuple(1 / math.factorial(n) for n in range(12, -1, -1))
_SINGLE_TERMS = tuple(np.float32(1 / math.factorial(n)) for n in range(6, -1, -1))
_DOUBLE_CUTOFF, _SINGLE_CUTOFF = -600.0, np.float32(-50)  # eˣ is returned as 0 for x at or below these
_compiled = compiler(fastmath={"contract", "nnan", "nsz"})


def gaussian_in_place(products: Vector, radii: Vector, centre_radii: Vector) -> Vector:
    """eˣ, for x = productᵢⱼ − radiusᵢ − centre radiusⱼ up to about 0. It is 0 well before the slow subnormals."""
    products = np.ascontiguousarray(products)
    exponentiate = _single if products.dtype == np.float32 else _double
    exponentiate(products, np.ascontiguousarray(radii), np.ascontiguousarray(centre_radii))
    return products


@_compiled
def _double(products: Vector, radii: Vector, centre_radii: Vector) -> None:
    for i in range(len(radii)):
        values, radius = products[i], radii[i]
        for j in range(len(values)):
            x = max(values[j] - radius - centre_radii[j], _DOUBLE_CUTOFF)
            k = np.rint(x * _LOG2_E)
            r = x - k * _LN2_HEAD - k * _LN2_TAIL
            series = 0.0
            for term in _DOUBLE_TERMS:
                series = series * r + term
            # Adding 2⁵² leaves the biased exponent in the low bits.
            bits = np.float64(k + (2.0**52 + 1023)).view(np.int64)
            values[j] = series * np.int64(bits << 52).view(np.float64) if x > _DOUBLE_CUTOFF else 0.0


@_compiled
def _single(products: Vector, radii: Vector, centre_radii: Vector) -> None:
    single = np.float32
    for i in range(len(radii)):
        values, radius = products[i], radii[i]
        for j in range(len(values)):
            x = max(values[j] - radius - centre_radii[j], _SINGLE_CUTOFF)
            k = np.rint(x * single(_LOG2_E))
            r = x - k * single(_LN2_HEAD) - k * single(_LN2_TAIL)
            series = single(0)
            for term in _SINGLE_TERMS:
                series = series * r + term
            bits = single(k + single(2**23 + 127)).view(np.int32)
            values[j] = series * np.int32(bits << 23).view(np.float32) if x > _SINGLE_CUTOFF else single(0)
