"""Vector expressions that are affine in z, the concatenation of a problem's unknowns.

A *column* is an index into z. If w has the columns 0, …, n − 1 and b has the column n, then

    1 - multiply(y, X @ w + b)

is the `Affine` with a constant of ones and two linear parts:

    LinearPart(factors=-y, matrix=X, columns=[0, …, n − 1])
    LinearPart(factors=-y, matrix=None, columns=[n, n, …, n])

The parts are not added up into one matrix until that is needed, so X is neither copied nor scaled.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import add
from typing import NamedTuple

import numpy as np
from scipy import sparse

from svm_cvx.base.arrays import Indices, Matrix, Vector, dense_if_cheaper, scale_rows

_FIRST_ROWS = 64  # the number of rows on which a cheap preliminary test is run


class LinearPart(NamedTuple):
    """The linear expression factors·(matrix @ z[columns]), or factors·z[columns] if there is no matrix.

    `factors` has one number for each row. Without a matrix, `columns` has one entry for each row too.
    """

    factors: Vector
    matrix: Matrix | None
    columns: Indices

    def at(self, z: Vector) -> Vector:
        return self.factors * (z[self.columns] if self.matrix is None else self.matrix @ z[self.columns])

    def take(self, rows: Indices) -> "LinearPart":
        if self.matrix is None:
            return LinearPart(self.factors[rows], None, self.columns[rows])
        return LinearPart(self.factors[rows], self.matrix[rows], self.columns)

    def scaled_matrix(self) -> Matrix:
        """Return the matrix that multiplies z[columns], with the factors included."""
        if self.matrix is None:
            return sparse.diags_array(self.factors, format="csr")
        return self.matrix if (self.factors == 1).all() else scale_rows(self.matrix, self.factors)

    def is_dense_among(self, width: int) -> bool:
        """Return whether this part is dense and has enough columns to justify a dense matrix of this width."""
        return isinstance(self.matrix, np.ndarray) and 4 * len(self.columns) >= width

    def sparse_in(self, is_used: Vector, columns: Indices) -> sparse.csr_array:
        """Return this part's coefficients of the sorted `columns`, as a sparse matrix.

        `is_used` marks the entries of `self.columns` that are among `columns`.
        """
        places = np.searchsorted(columns, self.columns[is_used])
        values = self.factors[is_used] if self.matrix is None else np.ones(len(places))
        row_starts = np.r_[0, np.cumsum(is_used)]
        selection = sparse.csr_array((values, places, row_starts), (len(is_used), len(columns)))
        return selection if self.matrix is None else sparse.csr_array(self.scaled_matrix()) @ selection

    def add_to(self, total: Vector, is_used: Vector, columns: Indices) -> None:
        """Add the coefficients that `sparse_in` would return to the dense matrix `total`."""
        places = np.searchsorted(columns, self.columns[is_used])
        if self.matrix is None:
            total[np.flatnonzero(is_used), places] += self.factors[is_used]
        elif isinstance(self.matrix, np.ndarray) and (np.diff(places) > 0).all():
            total[:, places] += self.factors[:, None] * self.matrix[:, is_used]
        else:
            total += self.sparse_in(is_used, columns).toarray()

    def triplets(self) -> tuple[Indices, Indices, Vector]:
        """Return the row, the column of z and the value of each coefficient."""
        if self.matrix is None:
            return np.arange(len(self.columns)), self.columns, self.factors
        rows, places = self.matrix.nonzero()
        values = self.matrix[rows, places] if len(rows) else 0.0
        return rows, self.columns[places], self.factors[rows] * values


@dataclass(frozen=True, eq=False)
class Affine:
    """A constant vector plus a sum of linear parts. Its entries are called rows."""

    constant: Vector
    parts: tuple[LinearPart, ...] = ()

    @classmethod
    def of_columns(cls, columns: Indices) -> "Affine":
        """Return the expression z[columns]."""
        return cls(np.zeros(len(columns)), (LinearPart(np.ones(len(columns)), None, columns),))

    @classmethod
    def sum(cls, summands: Sequence["Affine"]) -> "Affine":
        parts = tuple(part for summand in summands for part in summand.parts)
        return cls(reduce(add, (summand.constant for summand in summands)), parts)

    @classmethod
    def stack(cls, blocks: Sequence["Affine"]) -> "Affine":
        """Return the expression that has the rows of all the blocks, in order."""
        if len(blocks) == 1:
            return blocks[0]
        constant = np.concatenate([block.constant for block in blocks])
        triplets = []
        start = 0
        for block in blocks:
            for part in block.parts:
                rows, columns, values = part.triplets()
                triplets.append((start + rows, columns, values))
            start += len(block)
        if not triplets:
            return cls(constant)
        rows, columns, values = map(np.concatenate, zip(*triplets, strict=True))
        columns, places = np.unique(columns, return_inverse=True)
        matrix = sparse.csr_array((values, (rows, places)), (len(constant), len(columns)))
        return cls(constant, (LinearPart(np.ones(len(constant)), dense_if_cheaper(matrix), columns),))

    def __len__(self) -> int:
        return len(self.constant)

    def __add__(self, other: "Affine") -> "Affine":
        return Affine.sum([self, other])

    def __neg__(self) -> "Affine":
        return self.times(-1.0)

    def times(self, factors: Vector | float) -> "Affine":
        """Return the expression with each row multiplied by its factor."""
        parts = (LinearPart(factors * part.factors, part.matrix, part.columns) for part in self.parts)
        return Affine(factors * self.constant, tuple(parts))

    def take(self, rows: Indices) -> "Affine":
        if len(rows) == len(self) and (rows == np.arange(len(rows))).all():
            return self
        return Affine(self.constant[rows], tuple(part.take(rows) for part in self.parts))

    def left_multiplied(self, matrix: Matrix) -> "Affine":
        """Return the expression matrix @ self."""

        def product(part: LinearPart) -> LinearPart:
            is_variable = part.matrix is None and (part.factors == 1).all()
            result = matrix if is_variable else matrix @ part.scaled_matrix()
            if sparse.issparse(result):
                result = result.tocsr()
            return LinearPart(np.ones(matrix.shape[0]), result, part.columns)

        constant = matrix @ self.constant if self.constant.any() else np.zeros(matrix.shape[0])
        return Affine(constant, tuple(map(product, self.parts)))

    def without(self, columns: Indices) -> "Affine":
        """Return the expression with the coefficients of these columns dropped."""
        parts = []
        for part in self.parts:
            stays = ~is_in(part.columns, columns)
            if stays.all():
                parts.append(part)
            elif not stays.any():
                continue
            elif part.matrix is None:
                # Every row must name a column. A row that has lost its column gets any other, with the factor 0.
                remaining = np.where(stays, part.columns, part.columns[stays][0])
                parts.append(LinearPart(part.factors * stays, None, remaining))
            else:
                parts.append(LinearPart(part.factors, part.matrix[:, stays], part.columns[stays]))
        return Affine(self.constant, tuple(parts))

    def pruned(self) -> "Affine":
        """Return the same expression with only the columns that have a nonzero coefficient."""
        matrix = self.nonzeros(self.columns)
        used = union([matrix.indices])
        part = LinearPart(np.ones(len(self)), dense_if_cheaper(matrix[:, used]), self.columns[used])
        return Affine(self.constant, (part,) if len(used) else ())

    def substituted(self, columns: Indices, values: "Affine") -> "Affine":
        """Return the expression with `values` in place of z[columns]. The columns must be sorted."""
        if not self.uses(columns):
            return self
        sole = self.sole_coefficients(columns)
        if sole is not None:  # picking rows is much cheaper than a matrix product
            places, coefficients = sole
            return self.without(columns) + values.take(places).times(coefficients)
        return self.without(columns) + values.left_multiplied(self.matrix(columns))

    def uses(self, columns: Indices) -> bool:
        return bool(is_in(self.columns, columns).any())

    def at(self, z: Vector) -> Vector:
        return self.linear_at(z) + self.constant

    def linear_at(self, z: Vector) -> Vector:
        """Return the value at z without the constant."""
        return sum((part.at(z) for part in self.parts), np.zeros(len(self)))

    def __abs__(self) -> "Affine":
        """Return the expression with absolute coefficients. Its value at |z| is the sum of the terms' magnitudes."""
        parts = (
            LinearPart(np.abs(factors), None if M is None else abs(M), columns) for factors, M, columns in self.parts
        )
        return Affine(np.abs(self.constant), tuple(parts))

    def gradient(self, weights: Vector, width: int) -> Vector:
        """Return the gradient of weights·self, for a z of length `width`."""
        gradient = np.zeros(width)
        for factors, matrix, columns in self.parts:
            np.add.at(gradient, columns, weights * factors if matrix is None else matrix.T @ (weights * factors))
        return gradient

    @cached_property
    def columns(self) -> Indices:
        """The sorted columns that the expression may depend on. Some may have only zero coefficients."""
        return union(part.columns for part in self.parts)

    def matrix(self, columns: Indices) -> Matrix:
        """Return the coefficients of these sorted columns, as a dense or a sparse matrix."""
        marked = self._parts_in(columns)
        if len(marked) == 1:
            [(part, _)] = marked
            if part.matrix is not None and np.array_equal(part.columns, columns):
                return part.scaled_matrix()
        if len(columns) == 1 or any(part.is_dense_among(len(columns)) for part, _ in marked):
            total = np.zeros((len(self), len(columns)))
            for part, is_used in marked:
                part.add_to(total, is_used, columns)
            return total
        summands = [part.sparse_in(is_used, columns) for part, is_used in marked]
        return reduce(add, summands) if summands else sparse.csr_array((len(self), len(columns)))

    def nonzeros(self, columns: Indices) -> sparse.csr_array:
        """Return the coefficients of these sorted columns, as a sparse matrix that stores no zero."""
        matrix = self.matrix(columns)
        if sparse.issparse(matrix):
            matrix = sparse.csr_array(matrix, copy=True)
            matrix.eliminate_zeros()
            return matrix
        # SciPy's own conversion from a dense matrix takes several times as long.
        is_stored = matrix != 0
        places = np.broadcast_to(np.arange(len(columns)), matrix.shape)[is_stored]
        row_starts = np.r_[0, np.cumsum(is_stored.sum(axis=1))]
        return sparse.csr_array((matrix[is_stored], places, row_starts), matrix.shape)

    def sole_coefficients(self, columns: Indices) -> tuple[Indices, Vector] | None:
        """Return, for each row, the index into the sorted `columns` and the value of its only coefficient there.

        Both are 0 for a row that has no such coefficient. The result is None if any row has more than one.
        """
        marked = self._parts_in(columns)
        if len(marked) == 1 and marked[0][0].matrix is None:
            [(part, is_used)] = marked
            values = part.factors * is_used
            places = np.where(values != 0, np.searchsorted(columns, part.columns), 0)
            return places, values
        if len(self) > _FIRST_ROWS and self.first_rows().sole_coefficients(columns) is None:
            return None
        return sole_coefficients(self.nonzeros(columns))

    def _parts_in(self, columns: Indices) -> list[tuple[LinearPart, Vector]]:
        """Return the parts that use any of these columns, each with the mask of its columns that are among them."""
        masks = ((part, is_in(part.columns, columns)) for part in self.parts)
        return [(part, is_used) for part, is_used in masks if is_used.any()]

    @cached_property
    def single(self) -> tuple[Indices, Vector] | None:
        """For each row, the only column that the row depends on and its coefficient, which may be 0.

        It is None if a row depends on several columns, or if the expression is constant.
        """
        sole = self.sole_coefficients(self.columns) if len(self.columns) else None
        if sole is None:
            return None
        places, coefficients = sole
        return self.columns[places], coefficients

    def first_rows(self) -> "Affine":
        """Return the first few rows, which are nearly always enough to tell a data matrix from a variable."""
        return self.take(np.arange(min(len(self), _FIRST_ROWS)))


def sole_coefficients(matrix: sparse.csr_array) -> tuple[Indices, Vector] | None:
    """Return the column and value of each row's only entry (0 and 0 if it is empty), or None if a row has more."""
    counts = np.diff(matrix.indptr)
    if counts.max(initial=0) > 1:
        return None
    places = np.zeros(len(counts), np.intp)
    places[counts > 0] = matrix.indices
    values = np.zeros(len(counts))
    values[counts > 0] = matrix.data
    return places, values


def is_in(columns: Indices, others: Indices) -> Vector:
    """Return `np.isin(columns, others)`, several times as fast on short arrays."""
    is_other = np.zeros(1 + max(columns.max(initial=0), others.max(initial=0)), bool)
    is_other[others] = True
    return is_other[columns]


def union(columns: Iterable[Indices]) -> Indices:
    """Return the sorted indices that occur in any of these arrays."""
    return np.flatnonzero(np.bincount(np.concatenate([np.zeros(0, np.intp), *columns])))
