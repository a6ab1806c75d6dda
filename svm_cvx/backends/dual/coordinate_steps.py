"""The compiled inner loops of `smo` and `bcd`: steps on one or two variables.

Each call does bounded work, so Python regains control often. A loss comes as `Loss.parameters`.
They share a file because Numba's cache does not notice changes in a function from another.
"""

from typing import Any

import numpy as np

from svm_cvx.base.arrays import Compressed, Vector
from svm_cvx.base.compiling import compiler, prefetch

Parameters = tuple[Vector, Vector, float]

_compiled = compiler(error_model="numpy", fastmath={"contract", "reassoc", "nsz"})
_unvectorised = compiler(error_model="numpy", fastmath={"contract"})  # gathering in vectors is slower
_AHEAD, _LINE = 4, 8  # rows; entries in a line of the processor's cache
_INDEX = 2**13 - 1  # a block has no more rows than this
_TURN = 16  # steps in one of two groups, before the other gets its turn
_LOWEST = -(2**63)
_FLAT = 1e-14  # the least curvature assumed, as a fraction of the pair's own diagonal entries
_LARGEST_SLACK = 1e300  # as in `Power.conjugate_slope`
_MOST_TRIALS = 200  # of a step's length, which can lie hundreds of orders below its bound
_NEAR_BEST = 0.1  # of the first slope: a step that leaves less is good enough
_FIRST_CUT = 8  # of a step's length, while none is known to be too short
_NO_CURVATURE = 1e-100  # for a row of zeros, whose step then ends at a bound
_OVERSHOOT = 1.5  # below 2, a step with too little curvature still lowers the objective
_TINY = 1e-300  # keeps 0/0 away


@_compiled
def _slack(alpha: float, scale: float, power: float) -> float:
    """φ′(α): the slack that this α belongs to."""
    if alpha <= 0:
        return 0.0
    return alpha / scale if power == 1 else min((alpha / scale) ** power, _LARGEST_SLACK)


@_compiled
def _step(
    descent: float,
    curvature: float,
    longest: float,
    first: tuple[float, float, float],
    second: tuple[float, float, float],
    power: float,
) -> float:
    """The best step in [0, longest]. Each variable is (α, its direction ±1 or 0, its scale)."""
    (a, da, sa), (b, db, sb) = first, second
    if power == 1:  # the dual is quadratic
        return min(descent / (curvature + (da * da / sa + db * db / sb)), longest)
    constant = descent + da * _slack(a, sa, power) + db * _slack(b, sb, power)
    low = 0.0
    step = high = min(descent / curvature, longest)
    for _ in range(_MOST_TRIALS):
        slacks = da * _slack(a + da * step, sa, power) + db * _slack(b + db * step, sb, power)
        slope = curvature * step + slacks - constant
        if abs(slope) <= _NEAR_BEST * descent or (slope < 0 and step == high):
            return step
        low, high = (step, high) if slope < 0 else (low, step)
        step = (low + high) / 2 if low > 0 else high / _FIRST_CUT
    return low


@_compiled
def _moved(alpha: float, change: float, upper: float) -> float:
    """α + change, landing exactly on a bound that it reaches."""
    return upper if change >= upper - alpha else max(alpha + change, 0.0)


@_compiled
def smo_steps(
    K: Vector,
    y: Vector,
    alpha: Vector,
    gradient: Vector,
    loss: Parameters,
    groups: int,
    goal: float,
    most_steps: int,
) -> int:
    """SMO on a block, in place. `gradient` is the dual's, in αy.

    A row whose αy can rise must have no larger gradient than one of its group whose αy can fall; the worst such
    pair, by second-order gain, takes a step. Two groups are the two signs, and take turns. With none a row steps alone.
    Returns the steps taken, which are fewer than `most_steps` only if every violation fell below `goal`.
    """
    n, (upper, scales, power) = len(y), loss
    assert n <= _INDEX
    diagonal = np.diag(K).astype(np.float64)
    # For choosing a pair, φ″ counts with its mean up to a slack of 1, unless it vanishes at α = 0.
    curvatures = diagonal + (1 / scales if power <= 1 else 0.0 * diagonal)
    no_rises, no_falls = np.full((2, n), np.inf), np.full((2, n), np.inf)  # for each group: 0, or inf where barred
    for k in range(n):
        group = int(groups == 2 and y[k] < 0)
        no_rises[group, k], no_falls[group, k] = _barriers(alpha[k], y[k], upper[k])
    i, j, up, down, top, other_top, group, is_idle = 0, 0, 0.0, 0.0, 0.0, 0.0, 0, False
    for count in range(most_steps + 1):
        if groups == 2 and (is_idle or count % _TURN == 0):
            group, top, other_top = 1 - group, other_top, top
        best, first, second, no_rise, no_fall = _LOWEST, K[i], K[j], no_rises[group], no_falls[group]
        for k in range(n):  # one pass applies the last step and picks the next row
            gradient[k] -= up * first[k] + down * second[k]
            best = max(best, _ranked(gradient[k] - no_rise[k] - top, k))
        if count == most_steps:
            break
        i, best = best & _INDEX, _LOWEST
        top, first, curvature = gradient[i] - no_rise[i], K[i], curvatures[i]
        if groups:
            flat = _least_curvature(diagonal[i])
            for k in range(n):
                excess = max(top - gradient[k] - no_fall[k] - goal, 0.0)
                gain = excess * (excess + 2 * goal) / max(curvature + curvatures[k] - 2 * first[k], flat)
                best = max(best, _ranked(gain, k))
            j = best & _INDEX
            if not top - gradient[j] - no_fall[j] > goal:
                if groups == 1 or is_idle:
                    return count
                up, down, top, is_idle = 0.0, 0.0, 0.0, True
                continue
            rise, fall, descent, is_idle = y[i], -y[j], top - gradient[j], False
            curvature = max(diagonal[i] + diagonal[j] - 2 * K[i, j], flat)
        else:
            for k in range(n):
                best = max(best, _ranked(-gradient[k] - no_fall[k], k))
            j = best & _INDEX
            bottom = -gradient[j] - no_fall[j]
            if not max(top, bottom) > goal:
                return count
            if top >= bottom:
                j, rise, fall, descent = i, y[i], 0.0, top
            else:
                i, rise, fall, descent = j, 0.0, -y[j], bottom
            curvature, top = max(diagonal[i], _least_curvature(diagonal[i])), 0.0
        longest = min(_to_bound(alpha[i], rise, upper[i]), _to_bound(alpha[j], fall, upper[j]))
        step = _step(descent, curvature, longest, (alpha[i], rise, scales[i]), (alpha[j], fall, scales[j]), power)
        for row, direction in ((i, rise), (j, fall)):
            before = alpha[row]
            alpha[row] = _moved(before, direction * step, upper[row])
            gradient[row] -= y[row] * (_slack(alpha[row], scales[row], power) - _slack(before, scales[row], power))
            no_rise[row], no_fall[row] = _barriers(alpha[row], y[row], upper[row])
        up, down = step * rise * y[i], step * fall * y[j]
    return most_steps


@_compiled
def _least_curvature(diagonal: float) -> float:
    """For a pair with this row. Its curvature cancels only if the other row's diagonal entry is about the same."""
    return _FLAT * abs(diagonal) + _TINY


@_compiled
def _barriers(alpha: float, sign: float, upper: float) -> tuple[float, float]:
    full, empty = np.inf if alpha >= upper else 0.0, np.inf if alpha <= 0 else 0.0
    return (full, empty) if sign > 0 else (empty, full)


@_compiled
def _to_bound(alpha: float, direction: float, upper: float) -> float:
    return upper - alpha if direction > 0 else alpha if direction < 0 else np.inf


@_compiled
def _ranked(value: float, index: int) -> Any:
    """An integer that orders as `value` does, with `index` in its last bits. Unlike an argmax, its max vectorises."""
    bits = np.float64(value).view(np.int64)
    return ((bits if bits >= 0 else bits ^ ~_LOWEST) & ~_INDEX) | index


@_unvectorised
def bcd_sweep(
    rows: Compressed,
    order: Vector,
    terms: int,
    y: Vector,
    targets: Vector,
    norms: Vector,
    loss: Parameters,
    rhos: tuple[float, float],
    offsets: tuple[float, float],
    alpha: Vector,
    w: Vector,
    margin_residuals: Vector,
) -> tuple[float, float]:
    """One exact step on each row of `order`, in place. Returns b and ε, which follow Σαᵢyᵢ and Σαᵢ times their rho.

    `margin_residuals` gets r − ε − yf(x) − φ′(α) as each row found it. The rows after the `terms` have no offsets.
    """
    (pointers, columns, values), (upper, scales, power) = rows, loss
    (offset, epsilon), rho = offsets, rhos[0] + rhos[1]
    for turn, i in enumerate(order):
        if turn + 2 * _AHEAD < len(order):  # in a random order, every row would wait for memory
            near, far = order[turn + _AHEAD], order[turn + 2 * _AHEAD]
            prefetch(pointers, far)
            for numbers in (y, targets, norms, upper, scales, alpha, margin_residuals):
                prefetch(numbers, far)
            for k in range(pointers[near], min(pointers[near + 1], pointers[near] + _LINE * _LINE), _LINE):
                prefetch(values, k)
                prefetch(columns, k)
        span, is_term = range(pointers[i], pointers[i + 1]), i < terms
        score = (offset + y[i] * epsilon) * is_term
        for k in span:
            score += values[k] * w[columns[k]]
        margin_residual = margin_residuals[i] = targets[i] - y[i] * score - _slack(alpha[i], scales[i], power)
        direction = np.sign(margin_residual)
        longest = _to_bound(alpha[i], direction, upper[i])
        if margin_residual == 0 or longest == 0:
            continue
        curvature = (norms[i] + rho * is_term) or _NO_CURVATURE
        step = _step(abs(margin_residual), curvature, longest, (alpha[i], direction, scales[i]), (0.0, 0.0, 1.0), power)
        before = alpha[i]
        alpha[i] = _moved(before, direction * step, upper[i])
        change = (alpha[i] - before) * y[i]
        if is_term:
            offset, epsilon = offset + rhos[0] * change, epsilon + rhos[1] * change * y[i]
        for k in span:
            w[columns[k]] += change * values[k]
    return offset, epsilon


@_compiled
def feature_sweep(
    columns: Compressed,
    order: Vector,
    curvatures: Vector,
    l1: Vector,
    l2: Vector,
    w: Vector,
    margin_residuals: Vector,
) -> None:
    """One Newton step on each weight of `order`, in place, under the loss ½·curvature·max(margin residual, 0)².

    `columns` are the arrays of the signed features, as the rows of a CSR matrix.
    """
    pointers, rows, values = columns
    for j in order:
        span = range(pointers[j], pointers[j + 1])
        descent, curvature = -l2[j] * w[j], l2[j]
        for k in span:
            part = curvatures[rows[k]] * values[k] * (margin_residuals[rows[k]] > 0)
            descent, curvature = descent + part * margin_residuals[rows[k]], curvature + part * values[k]
        step = _shrunk(w[j], descent, curvature, l1[j]) - w[j]
        if step == 0:
            continue
        most = l2[j]  # the curvature of every row that has slack anywhere on the way
        for k in span:
            before = margin_residuals[rows[k]]
            margin_residuals[rows[k]] = after = before - step * values[k]
            most += curvatures[rows[k]] * values[k] * values[k] * (max(before, after) > 0)
        moved = w[j] + step
        if most > _OVERSHOOT * curvature:
            moved = _shrunk(w[j], descent, most, l1[j])
            for k in span:
                margin_residuals[rows[k]] -= (moved - w[j] - step) * values[k]
        w[j] = moved


@_compiled
def _shrunk(weight: float, descent: float, curvature: float, l1: float) -> float:
    """The weight that minimises a parabola about this one, plus l1 times its size."""
    pull = curvature * weight + descent
    return np.sign(pull) * max(abs(pull) - l1, 0.0) / curvature if curvature > 0 else weight * (l1 == 0)
