"""Which terms of a dual are not optimal yet, and which of them the next block takes. Importing this loads Numba."""

import numpy as np

from svm_cvx.base.arrays import Indices, Vector
from svm_cvx.base.compiling import compiler

_compiled = compiler(error_model="numpy", fastmath={"contract", "reassoc", "nsz"})
WHOLE = 150  # terms: so few are one block
_LEAST_VIOLATORS = 24  # on each side; and one more for every
_SUPPORT_A_VIOLATOR = 4
_MANY_VIOLATORS = 160  # beyond these only free terms earn more: copying a larger block costs more than a round
_BISECTIONS = 40
_GOLDEN, _SILVER = 0.6180339887498949, 0.4142135623730951  # their multiples spread evenly over (0, 1)


@_compiled
def disagreement(y: Vector, upper: Vector, alpha: Vector, gradient: Vector) -> tuple[float, float, float, int]:
    """A term's entry of the gradient in αy is the b at which it would be optimal.

    This gives the lowest entry of a term whose αy can fall, the highest of one whose αy can rise, a typical one
    between them, and the number of free terms.
    """
    low, high, total, free = np.inf, -np.inf, 0.0, 0
    for i in range(len(y)):
        can_grow, can_shrink = alpha[i] < upper[i], alpha[i] > 0
        low = min(low, gradient[i] if (can_shrink if y[i] > 0 else can_grow) else np.inf)
        high = max(high, gradient[i] if (can_grow if y[i] > 0 else can_shrink) else -np.inf)
        free, total = free + (can_grow & can_shrink), total + gradient[i] * (can_grow & can_shrink)
    return low, high, total / free if free else (low + high) / 2, free


@_compiled
def next_block(
    y: Vector, upper: Vector, alpha: Vector, gradient: Vector, rows: Indices, slots: Indices, near: float
) -> Indices:
    """The free terms, and on each side some violators. If those are few, also the terms nearest to being one.

    `gradient` is measured from b. The worst violators are neighbours, and one step would mend them all. So each counts
    by a random fraction. A term that is no violator must be cached, or `near` to being one.
    """
    count, support = len(y), 0
    is_chosen, keys = np.empty(count, np.bool_), np.empty(count)
    for i in range(count):
        is_chosen[i], support = (0 < alpha[i] < upper[i]) or count <= WHOLE, support + (alpha[i] > 0)
    if count <= WHOLE:
        return places(is_chosen)
    most = _MANY_VIOLATORS + len(places(is_chosen)) // _SUPPORT_A_VIOLATOR
    for side in (1.0, -1.0):
        worst, at = -np.inf, 0
        for i in range(count):
            violation, keys[i] = side * gradient[i], -np.inf
            if alpha[i] == (0.0 if side * y[i] > 0 else upper[i]):
                worst, at = (violation, i) if violation > worst else (worst, at)
                if violation > 0:
                    draw = i * _GOLDEN + support * _SILVER
                    keys[i] = violation * (1 - draw + np.floor(draw))
                elif slots[rows[i]] >= 0 or violation > -near:
                    keys[i] = violation
        least = _threshold(keys, min(_LEAST_VIOLATORS + support // _SUPPORT_A_VIOLATOR, most))
        for i in range(count):
            is_chosen[i] |= keys[i] > least
        is_chosen[at] = True
    return places(is_chosen)


@_compiled
def places(is_chosen: Vector) -> Indices:
    """`flatnonzero`, which takes Numba long to compile."""
    found, count = np.empty(len(is_chosen), np.intp), 0
    for i in range(len(is_chosen)):
        found[count], count = i, count + is_chosen[i]
    return found[:count]


@_compiled
def _threshold(keys: Vector, count: int) -> float:
    """A value that about `count` keys exceed."""
    low, high, finite = np.inf, -np.inf, 0
    for key in keys:
        low, high, finite = min(low, key if key > -np.inf else np.inf), max(high, key), finite + (key > -np.inf)
    if finite <= count:
        return -np.inf
    for _ in range(_BISECTIONS):
        middle, above = (low + high) / 2, 0
        for i in range(len(keys)):
            above += keys[i] > middle
        if count <= above <= count + count // 8:
            return middle
        low, high = (middle, high) if above > count else (low, middle)
    return high  # keys tie
