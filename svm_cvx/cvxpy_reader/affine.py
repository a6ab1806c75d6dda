"""A vector that is affine in z, the problem's unknowns laid end to end. A *column* is a place in z."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import add
from typing import NamedTuple

import numpy as np
from scipy import sparse

from svm_cvx.base.arrays import Indices, Matrix, Vector, dense_if_cheaper, scale_rows

_FIRST_ROWS = 64


class LinearPart(NamedTuple):
    """factors·(matrix @ z[columns]), or without a matrix factors·z[columns].

    So the user's data are held as they came, and a variable or a sign costs one number a row.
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
        if self.matrix is None:
            return sparse.diags_array(self.factors, format="csr")
        return self.matrix if (self.factors == 1).all() else scale_rows(self.matrix, self.factors)

    def is_dense_among(self, width: int) -> bool:
        """A few dense columns among very many others must not make those dense too."""
        return isinstance(self.matrix, np.ndarray) and 4 * len(self.columns) >= width

    def sparse_in(self, is_used: Vector, columns: Indices) -> sparse.csr_array:
        """The coefficients of these sorted columns, which must include each of its own that `is_used` marks."""
        places = np.searchsorted(columns, self.columns[is_used])
        values = self.factors[is_used] if self.matrix is None else np.ones(len(places))
        moves = sparse.csr_array((values, places, np.r_[0, np.cumsum(is_used)]), (len(is_used), len(columns)))
        return moves if self.matrix is None else sparse.csr_array(self.scaled_matrix()) @ moves

    def add_to(self, total: Vector, is_used: Vector, columns: Indices) -> None:
        """Add the same coefficients to a dense matrix."""
        places = np.searchsorted(columns, self.columns[is_used])
        if self.matrix is None:
            total[np.flatnonzero(is_used), places] += self.factors[is_used]
        elif isinstance(self.matrix, np.ndarray) and (np.diff(places) > 0).all():
            total[:, places] += self.factors[:, None] * self.matrix[:, is_used]
        else:
            total += self.sparse_in(is_used, columns).toarray()

    def triplets(self) -> tuple[Indices, Indices, Vector]:
        if self.matrix is None:
            return np.arange(len(self.columns)), self.columns, self.factors
        rows, places = self.matrix.nonzero()
        values = self.matrix[rows, places] if len(rows) else 0.0
        return rows, self.columns[places], self.factors[rows] * values


@dataclass(frozen=True, eq=False)
class Affine:
    constant: Vector
    parts: tuple[LinearPart, ...] = ()

    @classmethod
    def of_columns(cls, columns: Indices) -> "Affine":
        return cls(np.zeros(len(columns)), (LinearPart(np.ones(len(columns)), None, columns),))

    @classmethod
    def sum(cls, summands: Sequence["Affine"]) -> "Affine":
        parts = tuple(part for summand in summands for part in summand.parts)
        return cls(reduce(add, (summand.constant for summand in summands)), parts)

    @classmethod
    def stack(cls, blocks: Sequence["Affine"]) -> "Affine":
        if len(blocks) == 1:
            return blocks[0]
        constant, start, found = np.concatenate([block.constant for block in blocks]), 0, []
        for block in blocks:
            found += [(start + rows, *rest) for rows, *rest in map(LinearPart.triplets, block.parts)]
            start += len(block)
        if not found:
            return cls(constant)
        rows, columns, values = map(np.concatenate, zip(*found, strict=True))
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
        parts = (LinearPart(factors * part.factors, part.matrix, part.columns) for part in self.parts)
        return Affine(factors * self.constant, tuple(parts))

    def take(self, rows: Indices) -> "Affine":
        if len(rows) == len(self) and (rows == np.arange(len(rows))).all():
            return self
        return Affine(self.constant[rows], tuple(part.take(rows) for part in self.parts))

    def after(self, matrix: Matrix) -> "Affine":
        """matrix @ self."""

        def product(part: LinearPart) -> LinearPart:
            is_variable = part.matrix is None and (part.factors == 1).all()
            result = matrix if is_variable else matrix @ part.scaled_matrix()
            return LinearPart(
                np.ones(matrix.shape[0]), result.tocsr() if sparse.issparse(result) else result, part.columns
            )

        constant = matrix @ self.constant if self.constant.any() else np.zeros(matrix.shape[0])
        return Affine(constant, tuple(map(product, self.parts)))

    def without(self, columns: Indices) -> "Affine":
        parts = []
        for part in self.parts:
            if (stays := ~among(part.columns, columns)).all():
                parts.append(part)
            elif stays.any() and part.matrix is None:  # any other column will do for a row that has none left
                parts.append(
                    LinearPart(part.factors * stays, None, np.where(stays, part.columns, part.columns[stays][0]))
                )
            elif stays.any() and part.matrix is not None:
                parts.append(LinearPart(part.factors, part.matrix[:, stays], part.columns[stays]))
        return Affine(self.constant, tuple(parts))

    def pruned(self) -> "Affine":
        """The same expression, with only the columns that it does depend on."""
        matrix = self.nonzeros(self.columns)
        used = union([matrix.indices])
        part = LinearPart(np.ones(len(self)), dense_if_cheaper(matrix[:, used]), self.columns[used])
        return Affine(self.constant, (part,) if len(used) else ())

    def substituted(self, columns: Indices, values: "Affine") -> "Affine":
        """With `values` in place of these sorted columns."""
        if not self.uses(columns):
            return self
        if (entries := self.one_a_row(columns)) is not None:  # picking rows is much cheaper than a product
            return self.without(columns) + values.take(entries[0]).times(entries[1])
        return self.without(columns) + values.after(self.matrix(columns))

    def uses(self, columns: Indices) -> bool:
        return bool(among(self.columns, columns).any())

    def at(self, z: Vector) -> Vector:
        return self.linear_at(z) + self.constant

    def linear_at(self, z: Vector) -> Vector:
        return sum((part.at(z) for part in self.parts), np.zeros(len(self)))

    def __abs__(self) -> "Affine":
        """The expression with the magnitude of each coefficient. At |z| it gives the sum of its terms' magnitudes."""
        parts = (
            LinearPart(np.abs(factors), None if M is None else abs(M), columns) for factors, M, columns in self.parts
        )
        return Affine(np.abs(self.constant), tuple(parts))

    def gradient(self, weights: Vector, width: int) -> Vector:
        """The gradient of weights·self, for a z of this length."""
        gradient = np.zeros(width)
        for factors, matrix, columns in self.parts:
            np.add.at(gradient, columns, weights * factors if matrix is None else matrix.T @ (weights * factors))
        return gradient

    @cached_property
    def columns(self) -> Indices:
        """The columns that it may depend on, sorted."""
        return union(part.columns for part in self.parts)

    def matrix(self, columns: Indices) -> Matrix:
        """The coefficients of these sorted columns."""
        marked = self._parts_in(columns)
        if len(marked) == 1 and marked[0][0].matrix is not None and np.array_equal(marked[0][0].columns, columns):
            return marked[0][0].scaled_matrix()
        if len(columns) == 1 or any(part.is_dense_among(len(columns)) for part, _ in marked):
            total = np.zeros((len(self), len(columns)))
            for part, is_used in marked:
                part.add_to(total, is_used, columns)
            return total
        found = [part.sparse_in(is_used, columns) for part, is_used in marked]
        return reduce(add, found) if found else sparse.csr_array((len(self), len(columns)))

    def nonzeros(self, columns: Indices) -> sparse.csr_array:
        """The coefficients of these sorted columns, as a sparse matrix that stores no zero."""
        matrix = self.matrix(columns)
        if sparse.issparse(matrix):
            matrix = sparse.csr_array(matrix, copy=True)
            matrix.eliminate_zeros()
            return matrix
        is_stored = matrix != 0  # SciPy's own conversion takes several times as long
        places = np.broadcast_to(np.arange(len(columns)), matrix.shape)[is_stored]
        return sparse.csr_array((matrix[is_stored], places, np.r_[0, np.cumsum(is_stored.sum(axis=1))]), matrix.shape)

    def one_a_row(self, columns: Indices) -> tuple[Indices, Vector] | None:
        """Each row's one coefficient among these sorted columns, and its place in them; 0 and 0 if it has none.

        None if some row has more.
        """
        marked = self._parts_in(columns)
        if len(marked) == 1 and marked[0][0].matrix is None:
            [(part, is_used)] = marked
            values = part.factors * is_used
            return np.searchsorted(columns, part.columns) * (values != 0), values
        if len(self) > _FIRST_ROWS and self.first_rows().one_a_row(columns) is None:
            return None
        return one_a_row(self.nonzeros(columns))

    def _parts_in(self, columns: Indices) -> list[tuple[LinearPart, Vector]]:
        """The parts that have any of these columns, each with a mask of those among its own."""
        return [(part, is_used) for part in self.parts if (is_used := among(part.columns, columns)).any()]

    @cached_property
    def single(self) -> tuple[Indices, Vector] | None:
        """Each row's one column and its coefficient, which may be 0. None if some row has more, or none has any."""
        found = self.one_a_row(self.columns) if len(self.columns) else None
        return None if found is None else (self.columns[found[0]], found[1])

    def first_rows(self) -> "Affine":
        """The first rows. They are cheap to test, and nearly always enough to tell a data matrix from a variable."""
        return self.take(np.arange(min(len(self), _FIRST_ROWS)))


def one_a_row(matrix: sparse.csr_array) -> tuple[Indices, Vector] | None:
    """The place and value of each row's entry; 0 and 0 if it has none. None if some row has more."""
    counts = np.diff(matrix.indptr)
    if counts.max(initial=0) > 1:
        return None
    places, values = np.zeros(len(counts), np.intp), np.zeros(len(counts))
    places[counts > 0], values[counts > 0] = matrix.indices, matrix.data
    return places, values


def among(columns: Indices, others: Indices) -> Vector:
    """As `np.isin`, which takes several times as long on short arrays."""
    is_other = np.zeros(1 + max(columns.max(initial=0), others.max(initial=0)), bool)
    is_other[others] = True
    return is_other[columns]


def union(columns: Iterable[Indices]) -> Indices:
    return np.flatnonzero(np.bincount(np.concatenate([np.zeros(0, np.intp), *columns])))
