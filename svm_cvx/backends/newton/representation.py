"""How w is represented: by its entries, in a basis of the rows' span, or through the rows' Gram matrix."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg, sparse

from svm_cvx.backends.newton.grams import DenseGram, Gram, ProductGram
from svm_cvx.base.arrays import (
    Indices,
    Matrix,
    Vector,
    append_columns,
    dense,
    dense_if_cheaper,
    entries,
    max_norms_of_columns,
    smallest,
    squared_norms,
)
from svm_cvx.base.grams import gram_of_columns
from svm_cvx.base.limits import memory_limit
from svm_cvx.standard.sample import Sample

_NARROW = 600  # features; up to here an N × N system is always cheap
_DENSE_NARROW = 3000  # and up to here it is still the cheaper one, for rows that are many and full
_FULL = 20  # rows count as full if one entry in this many is stored
_ROTATION_COST = 2e8  # operations that a QR factorisation may take
_HEAVY_COLUMNS = 300  # the most that are kept out of the Gram matrix
_HEAVY = 1e4  # times a typical eigenvalue of the Gram matrix: such a column costs the others four digits
_SMALL_GRAM, _GRAM_OVER_ROWS = 10**6, 4  # entries; beyond that it may be only so many times the size of Z
_GRAM_BYTES = 24  # for an entry, with the copies that a factorisation makes


@dataclass(frozen=True, eq=False)
class Representation:
    """Margins are columns·θ + gram·γ, and the penalty on θ is l2·½θ² + linear·θ."""

    columns: Matrix
    gram: Gram | None
    theta_of: Callable[[Vector], Vector]  # from w
    w_of: Callable[[Vector, Vector], Vector]  # from θ and γ
    l2: Any = 1.0
    linear: Any = 0.0


def is_narrow(sample: Sample) -> bool:
    """Whether Newton's system is better solved in the features than in the rows."""
    m, n = sample.X.shape
    if sample.is_streamed or n <= _NARROW:
        return True
    if _GRAM_OVER_ROWS * n < m and not sparse.issparse(sample.X):  # the rows' Gram matrix would not be held
        return True
    return n <= min(m, _DENSE_NARROW) and _FULL * entries(sample.X) >= m * n


def in_features(Z: Matrix, l2: Any = 1.0, linear: Any = 0.0) -> Representation:
    return Representation(dense_if_cheaper(Z), None, lambda w: w, lambda theta, gamma: theta, l2, linear)


def partly_in_rows(Z: Matrix, is_apart: Vector, l2: Vector, linear: Vector) -> Representation:
    """The weights whose penalty is not ½w² are kept by their entries."""
    rest, apart = in_rows(Z[:, np.flatnonzero(~is_apart)]), np.flatnonzero(is_apart)
    count = rest.columns.shape[1]

    def w_of(theta: Vector, gamma: Vector) -> Vector:
        w = np.empty(Z.shape[1])
        w[~is_apart], w[apart] = rest.w_of(theta[:count], gamma), theta[count:]
        return w

    return Representation(
        append_columns(rest.columns, dense(Z[:, apart])),
        rest.gram,
        lambda w: np.r_[rest.theta_of(w[~is_apart]), w[apart]],
        w_of,
        np.r_[np.ones(count), l2[apart]],
        np.r_[np.zeros(count), linear[apart]],
    )


def in_rows(Z: Matrix) -> Representation:
    column_norms = max_norms_of_columns(Z)
    if len(used := np.flatnonzero(column_norms)) * Z.shape[0] ** 2 <= _ROTATION_COST:
        return _in_basis(
            Z, used[np.argsort(-column_norms[used])]
        )  # largest first, so that small columns keep their digits
    heavy = _heavy_columns(Z)
    light = _without_columns(Z, heavy)
    return Representation(
        dense(Z[:, heavy]),
        _gram(light),
        lambda w: w[heavy],
        lambda theta, gamma: light.T @ gamma + np.bincount(heavy, theta, Z.shape[1]),
    )


def _in_basis(Z: Matrix, used: Indices) -> Representation:
    """Few rows span few directions. A basis of those keeps twice the digits that their Gram matrix would."""
    basis, triangle, order = linalg.qr(dense(Z[:, used]).T, mode="economic", pivoting=True)
    return Representation(
        triangle.T[np.argsort(order)],
        None,
        lambda w: w[used] @ basis,
        lambda theta, gamma: np.bincount(used, basis @ theta, Z.shape[1]).astype(float),
    )


def _heavy_columns(Z: Matrix) -> Indices:
    """Columns so large that they would drown the others in the Gram matrix."""
    energies = np.bincount(Z.indices, Z.data**2, Z.shape[1]) if sparse.issparse(Z) else squared_norms(Z.T)
    largest = smallest(-energies, _HEAVY_COLUMNS)
    typical_eigenvalue = np.delete(energies, largest).sum() / Z.shape[0]
    return np.sort(largest[energies[largest] > _HEAVY * typical_eigenvalue])


def _without_columns(Z: Matrix, columns: Indices) -> Matrix:
    if len(columns) == 0:
        return Z
    kept = np.ones(Z.shape[1])
    kept[columns] = 0
    return Z @ sparse.diags_array(kept) if sparse.issparse(Z) else Z * kept


def _gram(Z: Matrix) -> Gram:
    m = Z.shape[0]
    if m * m <= min(_SMALL_GRAM + _GRAM_OVER_ROWS * entries(Z), memory_limit() / _GRAM_BYTES):
        return DenseGram(gram_of_columns(dense_if_cheaper(Z).T))
    return ProductGram(Z)
