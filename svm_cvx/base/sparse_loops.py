"""Products of a sparse matrix with its own transpose, for which SciPy needs several passes. Importing this loads Numba.

A matrix comes as the arrays of its compressed rows or columns.
"""

from svm_cvx.base.arrays import Compressed, Vector
from svm_cvx.base.compiling import compiler

_compiled = compiler(fastmath={"contract"})  # with more, LLVM gathers in vectors, which is slower


@_compiled
def add_outer_products(rows: Compressed, weights: Vector, half: Vector) -> None:
    """Add a matrix that gives Σ weightᵢ xᵢxᵢᵀ with its transpose."""
    pointers, columns, values = rows
    for i, weight in enumerate(weights):
        places, entries = columns[pointers[i] : pointers[i + 1]], values[pointers[i] : pointers[i + 1]]
        for k in range(len(places)):
            half_row = half[places[k]]
            factor = weight * entries[k]
            for j in range(k):
                half_row[places[j]] += factor * entries[j]
            half_row[places[k]] += factor * entries[k] / 2


@_compiled
def add_projections(columns: Compressed, u: Vector, total: Vector) -> None:
    """Add Σ (c·u)·c over the columns c, reading each column once."""
    pointers, places, values = columns
    for j in range(len(pointers) - 1):
        span = range(pointers[j], pointers[j + 1])
        product = 0.0
        for k in span:
            product += values[k] * u[places[k]]
        for k in span:
            total[places[k]] += product * values[k]


@_compiled
def transpose_into(rows: Compressed, slots: Vector, places: Vector, values: Vector) -> None:
    """Each entry goes to the next slot of its column, unless that is negative."""
    pointers, columns, entries = rows
    for i in range(len(pointers) - 1):
        for k in range(pointers[i], pointers[i + 1]):
            slot = slots[columns[k]]
            if slot >= 0:
                places[slot], values[slot], slots[columns[k]] = i, entries[k], slot + 1
