"""Kernel sums in extended precision, from the sample's own rows. They cost some fifty times those in float64."""

from collections.abc import Callable
from itertools import product

import numpy as np
from scipy import sparse

from svm_cvx.base import extended
from svm_cvx.base.arrays import Indices, Matrix, Vector, dense, squared_norms, tiles
from svm_cvx.base.extended import EXP_GAIN, Extended, exact_sum, gain, inner_products, matrix_times
from svm_cvx.base.roundoff import EPS, roundoff
from svm_cvx.base.threads import in_parallel
from svm_cvx.kernels.embedding import Embedding
from svm_cvx.kernels.named import RBF, Kernel, Polynomial, is_psd_by_construction

_MOST_VALUES = 3e7  # the limit on kernel values, which take a few seconds and cannot be interrupted
_TILE = 160  # rows and columns in one piece of the matrix, so that its temporary arrays stay in the cache


def precise_sums(
    kernel: Kernel,
    rows_at: Callable[[Indices], Matrix],
    embedding: Embedding,
    rows: Indices,
    coefficients: Vector,
    offset: float,
) -> tuple[Vector, Vector]:
    """Return Σⱼ coefficientⱼ·K(xᵢ, xⱼ) + offset for these rows, and each sum's error, which is inf if too costly.

    `rows_at` gives the sample's rows at some indices.
    """
    centres = np.flatnonzero(coefficients)
    if len(rows) * len(centres) > _MOST_VALUES:
        return np.zeros(len(rows)), np.full(len(rows), np.inf)
    used = np.union1d(rows, centres)
    X = rows_at(used) if is_psd_by_construction(kernel) else None
    embedding = embedding.take(used)
    rows = used.searchsorted(rows)
    centres = used.searchsorted(centres)
    coefficients = coefficients[used]

    def tile_sums(spans: tuple[slice, slice]) -> tuple[slice, Extended, Vector]:
        ours, theirs = rows[spans[0]], centres[spans[1]]
        K, errors = _values(kernel, X, embedding, ours, theirs, coefficients[theirs])
        return spans[0], matrix_times(K.head, coefficients[theirs]) + Extended(K.tail @ coefficients[theirs]), errors

    heads = np.full(len(rows), offset)
    tails = np.zeros(len(rows))
    errors = np.zeros(len(rows))
    each = in_parallel if is_psd_by_construction(kernel) else map  # a user's function need not be thread-safe
    for span, sums, tile_errors in each(tile_sums, product(tiles(len(rows), _TILE), tiles(len(centres), _TILE))):
        total = Extended(heads[span], tails[span]) + sums
        heads[span], tails[span] = total.head, total.tail
        errors[span] += tile_errors
    return heads + tails, errors + EPS * np.abs(heads)


def _values(
    kernel: Kernel, X: Matrix, embedding: Embedding, rows: Indices, centres: Indices, coefficients: Vector
) -> tuple[Extended, Vector]:
    """Return a tile of the kernel matrix, and the error that it leaves in each row's sum."""
    if not (isinstance(kernel, RBF | Polynomial) and is_psd_by_construction(kernel)):
        # The user's values count as those of a valid kernel, each rounded once. Such errors add in squares.
        K = embedding.take(rows).gram(embedding.take(centres))
        return Extended(K, np.zeros_like(K)), EPS * np.sqrt(K**2 @ coefficients**2)
    A, B = X[rows], X[centres]
    if sparse.issparse(A):
        used = np.union1d(A.indices, B.indices)
        A, B = dense(A[:, used]), dense(B[:, used])
    accuracy = gain(max(A.shape[1], 1)) * roundoff(A.shape[1])
    values, errors = (
        _gaussian(kernel, A, B, accuracy) if isinstance(kernel, RBF) else _polynomial(kernel, A, B, accuracy)
    )
    return values, errors @ np.abs(coefficients)


def _gaussian(kernel: RBF, A: Vector, B: Vector, accuracy: float) -> tuple[Extended, Vector]:
    """Return the values and their errors, from inner products that are good to `accuracy` of the rows' norms."""
    origin = np.median(B, axis=0)
    a, b = exact_sum(A, -origin), exact_sum(B, -origin)
    lengths = inner_products(a, a, paired=True)[:, None] + inner_products(b, b, paired=True)
    values = extended.exp((lengths + inner_products(a, Extended(-2 * b.head, -2 * b.tail))) * Extended(-kernel.gamma))
    cancelled = 2 * kernel.gamma * lengths.head
    # From 1/EPS on, the exponent's error is not small, so this first-order bound does not hold.
    return values, np.where(cancelled < 1 / EPS, (EXP_GAIN * EPS + accuracy * cancelled) * values.head, np.inf)


def _polynomial(kernel: Polynomial, A: Vector, B: Vector, accuracy: float) -> tuple[Extended, Vector]:
    affine = inner_products(Extended(A), Extended(B)) * Extended(kernel.gamma) + Extended(kernel.coef0)
    values = Extended(np.ones_like(affine.head), np.zeros_like(affine.head))
    for _ in range(kernel.degree):
        values *= affine
    # An inner product's error follows the rows' norms, however small the product is.
    largest = kernel.gamma * np.sqrt(np.outer(squared_norms(A), squared_norms(B))) + kernel.coef0
    return values, accuracy * kernel.degree * largest**kernel.degree
