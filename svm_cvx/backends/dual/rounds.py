"""The compiled rounds of `cached`, for many problems in one call. Importing this loads Numba.

Numba's cache does not notice a change in the functions that are imported here. After one, touch this file too.
"""

from typing import NamedTuple

import numpy as np

from svm_cvx.backends.dual.coordinate_steps import smo_steps
from svm_cvx.backends.dual.newton_steps import newton_steps
from svm_cvx.backends.dual.violators import WHOLE, disagreement, next_block, places
from svm_cvx.base.arrays import Indices, Vector
from svm_cvx.base.compiling import compiler
from svm_cvx.kernels.cached_sums import add_sums

_compiled = compiler(error_model="numpy", fastmath={"contract", "reassoc", "nsz"})
_REDUCTION = 0.1  # of the violation, that a round on a new block aims at
_NEAR = 0.5  # of the violation: a term so near to being a violator may soon be one
_STALLS = 3  # rounds that may fail to lower a violation,
_NEAR_NOISE = 100  # once it is within this many times the noise
_WORK = 2e8  # SMO steps on one term, a few tenths of a second: then Python looks at the clock
_STEP_COST = 100  # likewise, what a step costs however small its block
_LEAST_STEPS = 50
_TURNS = 12  # on one block. Round-off can put its aim out of reach, which only fresh scores show
_NEWTON_COST = 0.005  # times free³: a factorisation, in SMO steps on one term
_REMOVAL_COST = 0.15  # times free²: likewise a Newton step that meets a bound
_CHEAP_REMOVALS = 4e6  # over free²: so many cost next to nothing
_MOST_FREE = 4500  # a larger factorisation could not be interrupted for seconds


class Cache(NamedTuple):
    """A `KernelCache`, and a mark for each kernel row that is needed and not cached."""

    values: Vector
    slots: Indices
    relative_errors: Vector
    is_wanted: Vector


class Progress(NamedTuple):
    """An entry for each problem, and a limit on the SMO steps of each."""

    b: Vector  # the middle of the interval that the terms leave for it
    steps: Vector
    work: Vector
    is_solved: Vector
    most_steps: float


@_compiled
def advance(
    problems: Indices,
    bounds: Indices,
    all_rows: Indices,
    table: Vector,
    cache: Cache,
    has_b: bool,
    goal: float,
    safety_factor: float,
    progress: Progress,
) -> None:
    """Each problem goes on until it is solved, wants rows that are not cached, or has used up its part of the work.

    `table` has a column for each term. It holds the α that the scores and their errors belong to, as `scored`.
    Each target is raised by its `safety_margin`, which is `safety_factor` times the noise in the scores.
    """
    for k in problems:
        span = slice(bounds[k], bounds[k + 1])
        rows, y, targets, half_widths = all_rows[span], table[0, span], table[1, span], table[2, span]
        upper, scales, alpha = table[3, span], table[4, span], table[5, span]
        scored, scores, errors = table[6, span], table[7, span], table[8, span]
        gradient, block, K = np.empty(len(y)), rows[:0], np.empty((0, 0))
        aim, least, stalls, deadline = 0.0, np.inf, 0, progress.work[k] + _WORK / min(len(problems), 100)
        while _catch_up(cache, rows, y, alpha, scored, scores, errors):
            noise = 0.0  # a smaller violation may be round-off
            for i in range(len(y)):
                noise = max(noise, errors[i] if alpha[i] > 0 else 0.0)
            for i in range(len(y)):
                # Falling short costs C − α, so the safety margin fades as α nears its bound.
                safety = min(safety_factor * noise * (1 - alpha[i] / upper[i]), half_widths[i])
                gradient[i] = y[i] * (targets[i] + safety - alpha[i] / scales[i]) - scores[i]
            low, high, b, free = disagreement(y, upper, alpha, gradient)
            violation = high - low if has_b else max(high, -low)
            noise = max(noise, goal)
            if least <= violation < _NEAR_NOISE * noise:
                stalls += 1
            least = min(least, violation)
            progress.b[k] = (low + high) / 2 if has_b else 0.0
            progress.is_solved[k] = violation <= noise or stalls > _STALLS
            left = deadline - progress.work[k], progress.most_steps - progress.steps[k]
            if progress.is_solved[k] or not (left[0] > 0 and left[1] > 0):
                break
            if has_b:  # left in the gradient, a large b would take the steps' digits
                for i in range(len(y)):
                    gradient[i] -= b
            # If the last block has held every term that matters, it may as well go to the end.
            is_enough = violation <= 2 * aim or len(y) <= WHOLE
            if not is_enough or not 0 < len(block) <= 3 * free + WHOLE:
                block = next_block(y, upper, alpha, gradient, rows, cache.slots, _NEAR * violation)
                if not _are_cached(cache, rows, block):
                    break
                K = _gathered(cache, rows, block)
            aim = noise / 2 if is_enough else max(noise / 2, _REDUCTION * violation)
            steps, work = _improve(K, block, y, upper, scales, alpha, gradient, has_b, aim, left[0], left[1])
            progress.steps[k] += steps
            progress.work[k] += work + (len(y) + _STEP_COST) * (len(block) + 1)


@_compiled
def _are_cached(cache: Cache, rows: Indices, terms: Indices) -> bool:
    has_all = True
    for term in terms:
        if cache.slots[rows[term]] < 0:
            cache.is_wanted[rows[term]], has_all = True, False
    return has_all


@_compiled
def _gathered(cache: Cache, rows: Indices, block: Indices) -> Vector:
    K, columns = np.empty((len(block), len(block))), np.empty(len(block), np.uintp)
    for i, term in enumerate(block):
        columns[i] = rows[term]
    for i in range(len(block)):
        kernel_row = cache.values[cache.slots[columns[i]]]
        for j in range(len(block)):
            K[i, j] = kernel_row[columns[j]]
    return K


@_compiled
def _catch_up(
    cache: Cache, rows: Indices, y: Vector, alpha: Vector, scored: Vector, scores: Vector, errors: Vector
) -> bool:
    """Bring the scores up to α, if the cache has the kernel rows for that."""
    has_moved = np.empty(len(y), np.bool_)
    for i in range(len(y)):
        has_moved[i] = alpha[i] != scored[i]
    moved = places(has_moved)
    if not _are_cached(cache, rows, moved):
        return False
    centres, changes = np.empty(len(moved), np.intp), np.empty((2, len(moved)))
    for j, i in enumerate(moved):
        centres[j], changes[0, j], changes[1, j] = rows[i], (alpha[i] - scored[i]) * y[i], alpha[i] - scored[i]
        scored[i] = alpha[i]
    add_sums(cache.values, cache.slots, cache.relative_errors, rows, centres, changes[0], changes[1], scores, errors)
    return True


@_compiled
def _improve(
    K: Vector,
    block: Indices,
    all_y: Vector,
    all_upper: Vector,
    all_scales: Vector,
    all_alpha: Vector,
    all_gradient: Vector,
    has_b: bool,
    aim: float,
    most_work: float,
    steps_left: float,
) -> tuple[int, float]:
    """SMO and Newton steps take turns of about the same cost. Returns the SMO steps, and the work."""
    size, all_steps, work, removals = len(block), 0, 0.0, 0
    y, upper, scales, alpha, gradient = np.empty(size), np.empty(size), np.empty(size), np.empty(size), np.empty(size)
    for i, term in enumerate(block):
        y[i], upper[i], scales[i] = all_y[term], all_upper[term], all_scales[term]
        alpha[i], gradient[i] = all_alpha[term], all_gradient[term]
    for _ in range(_TURNS):
        free = disagreement(y, upper, alpha, gradient)[3]
        cost = (_NEWTON_COST * free + _REMOVAL_COST * (removals + 4)) * free * free
        most_steps = _LEAST_STEPS + size // 2 + int(min(cost, _WORK) / size)
        allowed = int(min(most_steps, steps_left - all_steps))
        steps = smo_steps(K, y, alpha, gradient, (upper, scales, 1.0), int(has_b), aim, allowed)
        all_steps, work = all_steps + steps, work + steps * (size + _STEP_COST)
        if steps < most_steps or work >= most_work:
            break
        if disagreement(y, upper, alpha, gradient)[3] <= min(_MOST_FREE, 2 * free + WHOLE):  # or it costs far more
            paid_for = 2 * (removals + 4) + int(_CHEAP_REMOVALS / (1 + free * free))
            removals, work = newton_steps(K, y, alpha, gradient, upper, scales, has_b, paid_for), work + cost
    for i, term in enumerate(block):
        all_alpha[term] = alpha[i]
    return all_steps, work
