"""The embedding of a problem in which each row of X has several loss terms, such as the two of a regression.

A sum computes each kernel value once, however many terms share it.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from svm_cvx.base.arrays import Indices, Matrix, Vector
from svm_cvx.kernels.embedding import Embedding, Tiler


@dataclass(frozen=True, eq=False)
class RepeatedRows(Embedding):
    distinct: Embedding
    owners: Indices  # for each term, the index of its row in `distinct`

    @classmethod
    def of(cls, rows: Embedding, times: int) -> Self:
        return cls(rows, np.arange(len(rows)).repeat(times))

    def __len__(self) -> int:
        return len(self.owners)

    def take(self, indices: Indices | slice) -> Self:
        rows, owners = np.unique(self.owners[indices], return_inverse=True)
        return type(self)(self.distinct if len(rows) == len(self.distinct) else self.distinct.take(rows), owners)

    def alike(self, X: Matrix) -> Self:
        return self.of(self.distinct.alike(X), 1)

    def in_memory(self) -> Self:
        return type(self)(self.distinct.in_memory(), self.owners)

    @property
    def bytes_in_memory(self) -> float:
        return self.distinct.bytes_in_memory

    @property
    def float32_error(self) -> float:
        return self.distinct.float32_error

    def in_float32(self) -> Self:
        return type(self)(self.distinct.in_float32(), self.owners)

    @property
    def dtype(self) -> Any:
        return self.distinct.dtype

    @cached_property
    def diagonal(self) -> Vector:
        return self.distinct.diagonal[self.owners]

    def tiler(self, centres: Self) -> Tiler:
        return lambda rows: self.take(rows).gram(centres)

    def gram(self, centres: Self) -> Vector:
        return self.by_term.gram(centres.by_term)

    @cached_property
    def by_term(self) -> Embedding:
        """One row for each term. Computing a value twice is quicker than gathering it."""
        return self.distinct.take(self.owners)

    @property
    def skips_values(self) -> bool:
        return self.distinct.skips_values

    def grams_of(self, groups: Indices) -> Vector:
        return self.distinct.grams_of(self.owners[groups])

    @property
    def is_thread_safe(self) -> bool:
        return self.distinct.is_thread_safe

    def sums(self, centres: Self, coefficients: Vector) -> Vector:
        return self.distinct.sums(centres.distinct, centres.by_row(coefficients))[self.owners]

    def sums_with_errors(self, centres: Self, coefficients: Vector) -> tuple[Vector, Vector]:
        sums, errors = self.distinct.sums_with_errors(centres.distinct, centres.by_row(coefficients))
        return sums[self.owners], errors[self.owners]

    def by_row(self, coefficients: Vector) -> Vector:
        """Return the sum of the coefficients of each distinct row's terms."""
        return np.bincount(self.owners, coefficients, len(self.distinct))
