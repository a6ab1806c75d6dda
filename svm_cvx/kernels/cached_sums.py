"""The compiled loops of the kernel cache. Importing this loads Numba."""

import numpy as np

from svm_cvx.base.arrays import Indices, Vector
from svm_cvx.base.compiling import compiler

_compiled = compiler(fastmath={"nnan", "nsz"})  # no reordering, which would undo the compensation
_STRIP = 16  # columns: reading a few that are not needed is quicker than picking the others


@_compiled
def add_sums(
    values: Vector,
    slots: Indices,
    relative: Vector,
    rows: Indices,
    centres: Indices,
    coefficients: Vector,
    magnitudes: Vector,
    sums: Vector,
    errors: Vector,
) -> None:
    """For each row i, add Σ coefficientⱼ·Kᵢⱼ by Kahan's method, and the errors that are relative to its terms.

    A value may have been computed from either of its rows, so the larger of their relative errors counts.
    """
    totals = np.empty((3, len(slots)))
    is_used = np.zeros(len(slots) // _STRIP + 2, np.bool_)
    first = 0
    for row in rows:
        is_used[row // _STRIP] = True
    for strip in range(len(is_used)):
        if is_used[strip]:
            continue
        run = slice(first * _STRIP, strip * _STRIP)
        first = strip + 1
        total, lost, error = totals[0, run], totals[1, run], totals[2, run]
        relative_of_rows = relative[run]
        for i in range(len(total)):
            total[i] = lost[i] = error[i] = 0.0
        for j in range(len(centres) if len(total) else 0):
            kernel_row = values[slots[centres[j]], run]
            relative_of_centre = relative[centres[j]]
            coefficient, magnitude = coefficients[j], magnitudes[j]
            for i in range(len(total)):
                value = kernel_row[i]
                before = total[i]
                term = coefficient * value - lost[i]
                total[i] = after = before + term
                lost[i] = (after - before) - term
                error[i] += magnitude * abs(value) * max(relative_of_centre, relative_of_rows[i])
    for i, row in enumerate(rows):
        sums[i] += totals[0, row]
        errors[i] += totals[2, row]


@_compiled
def put_both_ways(tile: Vector, matrix: Vector, top: int, left: int) -> None:
    """Write a tile of a symmetric matrix, and its mirror image. NumPy transposes several times more slowly."""
    height, width = tile.shape
    for i in range(height):
        kernel_row = matrix[top + i, left:]
        for j in range(width):
            kernel_row[j] = tile[i, j]
    if top == left:
        return
    for j in range(width):
        kernel_row = matrix[left + j, top:]
        for i in range(height):
            kernel_row[i] = tile[i, j]
