"""Newton steps on the free rows of a small dual, which end the slow tail of SMO. Importing this loads Numba.

With the other α held, a quadratic dual has its optimum one linear solve away. A step that meets a bound stops there,
and that row leaves the Cholesky factor: the inner loop of an active-set method (Scheinberg, "An efficient
implementation of an active set method for SVMs", 2006). Here SMO, and no pricing rule, frees new rows.
"""

import numpy as np

from svm_cvx.backends.dual.violators import places
from svm_cvx.base.arrays import Indices, Vector
from svm_cvx.base.compiling import compiler, lapack
from svm_cvx.base.roundoff import EPS

_compiled = compiler(error_model="numpy", fastmath={"contract", "reassoc", "nsz"})
_RIDGE = 64 * EPS  # of a diagonal entry. Along a direction without curvature, the step then goes to a bound
_RIDGE_GROWTH = 100  # where round-off has left the matrix indefinite
_TINY = 1e-300
_MOST_STEPS = 200  # then SMO, which brings many rows to their bounds more cheaply, has its turn
_dpotrf = lapack("dpotrf", 5)


@_compiled
def newton_steps(
    K: Vector, y: Vector, alpha: Vector, gradient: Vector, upper: Vector, scales: Vector, has_b: bool, most: int
) -> int:
    """Improve α and its gradient in place, as `smo_steps` does, for φ′(α) = α/scale. Returns the steps taken."""
    is_free = np.empty(len(y), np.bool_)
    for row in range(len(y)):
        is_free[row] = 0 < alpha[row] < upper[row]
    free = places(is_free)
    count = len(free)
    if count <= has_b:
        return 0
    U, ridges = _factor(K, free, scales, has_b)
    residual, moved, ones, step = np.empty(count), np.empty(count), np.empty(count), np.empty(count)
    for k in range(count):
        residual[k], moved[k], ones[k] = gradient[free[k]], alpha[free[k]], 1.0
    steps = 0
    while steps < min(_MOST_STEPS, most, count - has_b):
        steps += 1
        _direction(U, residual, ones, has_b, step)
        length, blocking = 1.0, -1
        for k, row in enumerate(free):
            change = step[k] * y[row]
            to_bound = upper[row] - moved[k] if change > 0 else moved[k]
            if to_bound < length * abs(change):
                length, blocking = to_bound / abs(change), k
        for k, row in enumerate(free):
            moved[k] = min(max(moved[k] + length * step[k] * y[row], 0.0), upper[row])
            residual[k] -= length * (residual[k] - ridges[k] * step[k])
        if blocking < 0:
            break
        moved[blocking] = upper[free[blocking]] if step[blocking] * y[free[blocking]] > 0 else 0.0
        residual[blocking] = ones[blocking] = 0.0
        _remove(U, max(blocking, 0))
    _adopt(K, y, alpha, gradient, scales, free, moved, has_b)
    return steps


@_compiled
def _factor(K: Vector, free: Indices, scales: Vector, has_b: bool) -> tuple[Vector, Vector]:
    """The upper Cholesky factor of the free rows' Hessian, and what was added to its diagonal.

    A constant in every entry changes no step that keeps the balance, and takes away a singularity across it.
    """
    count, constant, relative_ridge = len(free), np.inf if has_b else 0.0, _RIDGE
    U, ridges = np.empty((count, count)), np.empty(count)
    for row in free:
        constant = min(constant, K[row, row])
    while relative_ridge < 1:
        for i, row in enumerate(free):
            for j in range(i, count):
                U[i, j] = K[row, free[j]] + constant
            ridges[i] = relative_ridge * U[i, i] + _TINY
            U[i, i] += ridges[i] + 1 / scales[row]
        # LAPACK reads by columns, so this triangle is its lower one. It takes even numbers by address.
        words = np.empty(2, np.int32)
        words[0], words[1], triangle = count, 0, np.full(1, ord("L"), np.uint8)
        _dpotrf(triangle.ctypes, words.ctypes, U.ctypes, words.ctypes, words[1:].ctypes)
        if words[1] == 0:
            break
        relative_ridge *= _RIDGE_GROWTH
    return U, ridges


@_compiled
def _subtract(values: Vector, factor: float, others: Vector) -> None:
    for j in range(len(values)):
        values[j] -= factor * others[j]


@_compiled
def _dot(a: Vector, b: Vector) -> float:
    total = 0.0
    for j in range(len(a)):
        total += a[j] * b[j]
    return total


@_compiled
def _direction(U: Vector, residual: Vector, ones: Vector, has_b: bool, step: Vector) -> None:
    """The Newton step in αy, on the rows where `ones` is 1. With a b it sums to 0. The residual loses its mean."""
    count, lifted = len(step), np.empty(len(step))
    if has_b:  # a first guess of b, which would otherwise take the digits
        _subtract(residual, _dot(residual, ones) / _dot(ones, ones), ones)
    for k in range(count):
        step[k], lifted[k] = residual[k], ones[k]
    for k in range(count):
        for values in (step, lifted):
            values[k] *= ones[k] / U[k, k]
            _subtract(values[k + 1 :], values[k], U[k, k + 1 :])
    if has_b:
        b = _dot(step, lifted) / _dot(lifted, lifted)
        _subtract(step, b, lifted)
        _subtract(residual, b, ones)
    for k in range(count - 1, -1, -1):
        step[k] = ones[k] * (step[k] - _dot(U[k, k + 1 :], step[k + 1 :])) / U[k, k]
    if has_b:
        _subtract(step, _dot(step, ones) / _dot(ones, ones), ones)


@_compiled
def _remove(U: Vector, gone: int) -> None:
    """Rotate a row of the factor into those below it, which leaves the factor of the other rows."""
    rest = U[gone]
    for k in range(gone + 1, len(U)):
        if rest[k] != 0:
            row, tail = U[k, k:], rest[k:]
            size = np.hypot(row[0], tail[0])
            cosine, sine = row[0] / size, tail[0] / size
            for j in range(len(row)):
                row[j], tail[j] = cosine * row[j] + sine * tail[j], cosine * tail[j] - sine * row[j]
            tail[0] = 0.0
    for k in range(gone):
        U[k, gone] = 0.0


@_compiled
def _adopt(
    K: Vector, y: Vector, alpha: Vector, gradient: Vector, scales: Vector, free: Indices, moved: Vector, has_b: bool
) -> None:
    """Only if the dual gains: round-off can spoil the factor of a singular matrix."""
    after, gain = gradient.copy(), 0.0
    for k, row in enumerate(free):
        change = (moved[k] - alpha[row]) * y[row]
        _subtract(after, change, K[row])
        after[row] -= change / scales[row]
    twice_b = 2 * gradient[free[0]] if has_b else 0.0
    for k, row in enumerate(free):
        gain += (moved[k] - alpha[row]) * y[row] * (gradient[row] + after[row] - twice_b)
    if gain > 0:
        for k, row in enumerate(free):
            alpha[row] = moved[k]
        for row in range(len(after)):
            gradient[row] = after[row]
