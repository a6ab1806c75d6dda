"""How a `Program` represents w: by its entries, in a basis of the rows' span, or through the rows' Gram matrix.

The first suits a *narrow* problem, which has few features. The other two make the Newton equations of a *wide* problem
grow only with its number of rows. Throughout, Z is the matrix of signed rows yᵢxᵢ.
"""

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

_NARROW = 600  # up to this many features, a features × features system is always cheap
_DENSE_NARROW = 3000  # up to this many, that system is still the cheaper one if the rows are many and fairly dense
_FULL = 20  # rows count as fairly dense if they store at least one entry in this many
_MAX_QR_OPERATIONS = 2e8  # the operations that the QR factorisation for a basis may take
# A heavy column is one whose sum of squares exceeds `_HEAVY` times a typical eigenvalue of the Gram matrix. Inside that
# matrix it would cost the other columns four digits, so its weight is kept explicitly.
_HEAVY = 1e4
_MAX_HEAVY_COLUMNS = 300
# The Gram matrix is stored whole if it has at most `_SMALL_GRAM` entries plus `_GRAM_OVER_ROWS` for each entry of Z.
_SMALL_GRAM = 10**6
_GRAM_OVER_ROWS = 4
_GRAM_BYTES = 24  # for each entry, counting the copies that a factorisation makes


@dataclass(frozen=True, eq=False)
class Representation:
    """A change of variables from w to (θ, γ), in which Zw = columns·θ + gram·γ.

    The penalty on θ is l2·½θ² + linear·θ, entry by entry.
    """

    columns: Matrix
    gram: Gram | None
    theta_of: Callable[[Vector], Vector]  # maps w to θ
    w_of: Callable[[Vector, Vector], Vector]  # maps θ and γ back to w
    l2: Any = 1.0
    linear: Any = 0.0


def is_narrow(sample: Sample) -> bool:
    """Return whether the Newton equations are better solved in the space of the features than in that of the rows."""
    m, n = sample.X.shape
    if sample.is_streamed or n <= _NARROW:
        return True
    if _GRAM_OVER_ROWS * n < m and not sparse.issparse(sample.X):  # the rows' Gram matrix would be too large to store
        return True
    return n <= min(m, _DENSE_NARROW) and _FULL * entries(sample.X) >= m * n


def in_features(Z: Matrix, l2: Any = 1.0, linear: Any = 0.0) -> Representation:
    """Return the representation θ = w."""
    return Representation(dense_if_cheaper(Z), None, lambda w: w, lambda theta, gamma: theta, l2, linear)


def partly_in_rows(Z: Matrix, is_explicit: Vector, l2: Vector, linear: Vector) -> Representation:
    """Return a representation that keeps the weights marked by `is_explicit` in θ, and treats the rest by `in_rows`.

    `in_rows` needs the penalty ½wⱼ², so every weight with another penalty must be marked.
    """
    rest = in_rows(Z[:, np.flatnonzero(~is_explicit)])
    explicit = np.flatnonzero(is_explicit)
    count = rest.columns.shape[1]

    def w_of(theta: Vector, gamma: Vector) -> Vector:
        w = np.empty(Z.shape[1])
        w[~is_explicit] = rest.w_of(theta[:count], gamma)
        w[explicit] = theta[count:]
        return w

    return Representation(
        append_columns(rest.columns, dense(Z[:, explicit])),
        rest.gram,
        lambda w: np.r_[rest.theta_of(w[~is_explicit]), w[explicit]],
        w_of,
        np.r_[np.ones(count), l2[explicit]],
        np.r_[np.zeros(count), linear[explicit]],
    )


def in_rows(Z: Matrix) -> Representation:
    """Return a representation of w within the span of the rows, where the optimum lies if the penalty is ½‖w‖².

    It uses an orthonormal basis if that is affordable, and otherwise the Gram matrix of all but the heavy columns.
    """
    column_norms = max_norms_of_columns(Z)
    used = np.flatnonzero(column_norms)
    if len(used) * Z.shape[0] ** 2 <= _MAX_QR_OPERATIONS:
        # With the largest columns first, the QR factorisation keeps the digits of the small ones.
        largest_first = used[np.argsort(-column_norms[used])]
        return _in_basis(Z, largest_first)
    heavy = _heavy_columns(Z)
    light = _without_columns(Z, heavy)
    return Representation(
        dense(Z[:, heavy]),
        _gram(light),
        lambda w: w[heavy],
        lambda theta, gamma: light.T @ gamma + np.bincount(heavy, theta, Z.shape[1]),
    )


def _in_basis(Z: Matrix, used: Indices) -> Representation:
    """Return the representation in an orthonormal basis of the rows' span, which involves only the `used` columns.

    A basis keeps twice as many digits as the Gram matrix would.
    """
    basis, triangle, order = linalg.qr(dense(Z[:, used]).T, mode="economic", pivoting=True)
    return Representation(
        triangle.T[np.argsort(order)],
        None,
        lambda w: w[used] @ basis,
        lambda theta, gamma: np.bincount(used, basis @ theta, Z.shape[1]).astype(float),
    )


def _heavy_columns(Z: Matrix) -> Indices:
    """Return the columns that are so large that they would swamp the others in the Gram matrix."""
    sums_of_squares = np.bincount(Z.indices, Z.data**2, Z.shape[1]) if sparse.issparse(Z) else squared_norms(Z.T)
    largest = smallest(-sums_of_squares, _MAX_HEAVY_COLUMNS)
    typical_eigenvalue = np.delete(sums_of_squares, largest).sum() / Z.shape[0]
    return np.sort(largest[sums_of_squares[largest] > _HEAVY * typical_eigenvalue])


def _without_columns(Z: Matrix, columns: Indices) -> Matrix:
    """Return Z with these columns set to 0."""
    if len(columns) == 0:
        return Z
    kept = np.ones(Z.shape[1])
    kept[columns] = 0
    return Z @ sparse.diags_array(kept) if sparse.issparse(Z) else Z * kept


def _gram(Z: Matrix) -> Gram:
    """Return ZZᵀ: stored whole if it is small enough, and otherwise as an operator."""
    m = Z.shape[0]
    if m * m <= min(_SMALL_GRAM + _GRAM_OVER_ROWS * entries(Z), memory_limit() / _GRAM_BYTES):
        return DenseGram(gram_of_columns(dense_if_cheaper(Z).T))
    return ProductGram(Z)
