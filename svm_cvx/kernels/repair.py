"""The corrected matrix that is used for training if round-off has made a kernel matrix asymmetric or indefinite."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from svm_cvx.base.arrays import Indices, Matrix, Vector
from svm_cvx.kernels.embedding import Embedding, Tiler


@dataclass(frozen=True, eq=False)
class RepairedRows(Embedding):
    """The matrix of `given`, averaged with its transpose if `is_averaged`, and with `ridge` added to its diagonal."""

    given: Embedding
    is_averaged: bool
    ridge: Vector
    rows: Indices  # places in the training matrix, and −1 for other rows

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, indices: Indices | slice) -> Self:
        return replace(self, given=self.given.take(indices), ridge=self.ridge[indices], rows=self.rows[indices])

    def alike(self, X: Matrix) -> Self:
        return replace(self, given=self.given.alike(X), ridge=np.zeros(X.shape[0]), rows=np.full(X.shape[0], -1))

    def tiler(self, centres: Self) -> Tiler:
        given = self.given.tiler(centres.given)

        def tile(rows: slice) -> Vector:
            values = given(rows)
            if self.is_averaged:
                values = (values + centres.given.tiler(self.given.take(rows))(slice(None)).T) / 2
            return values + self.ridge[rows, None] * (self.rows[rows, None] == centres.rows)

        return tile

    def value_errors(self) -> tuple[Vector, Vector]:
        return self.given.value_errors()

    @cached_property
    def error_norms(self) -> Vector:
        return self.given.error_norms

    @property
    def is_thread_safe(self) -> bool:
        return self.given.is_thread_safe
