"""The polynomial kernel, and the linear kernel as its simplest case."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from svm_cvx.base.arrays import Indices, Matrix, Vector
from svm_cvx.base.roundoff import EPS, roundoff
from svm_cvx.kernels.embedding import FLOAT32_ERROR
from svm_cvx.kernels.stored import StoredRows, prepared_with_norms

_FLOAT32_RANGE = 1e12  # within this factor of 1, products and values are far from overflow and underflow in float32


@dataclass(frozen=True, eq=False)
class PolynomialRows(StoredRows):
    """(γ·x·x′ + coef0)^degree. A prepared row is the row itself, in float64."""

    squared_norms: Vector
    degree: int
    gamma: float
    coef0: float

    @classmethod
    def of(cls, X: Matrix, degree: int = 1, gamma: float = 1.0, coef0: float = 0.0) -> Self:
        """Return the embedding of all rows of X. The defaults give the linear kernel."""
        with np.errstate(over="ignore"):  # the caller looks at the diagonal, and says what has overflowed
            prepared, norms = prepared_with_norms(X, lambda rows: rows.astype(np.float64, copy=False))
        return cls(X, np.arange(X.shape[0]), prepared, norms, degree, gamma, coef0)

    def take(self, indices: Indices | slice) -> Self:
        return type(self)(*self._taken(indices), self.squared_norms[indices], self.degree, self.gamma, self.coef0)

    def alike(self, X: Matrix) -> Self:
        return self.of(X, self.degree, self.gamma, self.coef0)

    def in_float32(self) -> Self:
        prepared = None if self.prepared is None else self.prepared.astype(np.float32)
        return replace(self, prepared=prepared, squared_norms=self.squared_norms.astype(np.float32))

    @property
    def float32_error(self) -> float:
        sizes = self.squared_norms.max(), self.diagonal.max()
        is_in_range = all(1 / _FLOAT32_RANGE < size < _FLOAT32_RANGE for size in sizes)
        return FLOAT32_ERROR if is_in_range else math.inf

    @property
    def dtype(self) -> Any:
        return self.squared_norms.dtype

    def grams_of(self, groups: Indices) -> Vector:
        if sparse.issparse(self.X):
            return super().grams_of(groups)
        stack = self._prepared_at(groups)
        return self._raise(np.asarray(stack @ stack.transpose(0, 2, 1), np.float64), self.coef0)

    def _prepare(self, rows: Matrix) -> Matrix:
        return rows

    def _values(self, products: Vector, rows: Indices | slice, centres: Self) -> Vector:
        return self._raise(products, self.coef0)

    @cached_property
    def diagonal(self) -> Vector:
        return self._raise(self.squared_norms.astype(np.float64), self.coef0)

    def _raise(self, products: Vector, coef0: float) -> Vector:
        """Return (γ·products + coef0)^degree. The products are overwritten."""
        affine = products
        if (self.gamma, coef0) != (1, 0):  # the linear kernel needs no pass over its values
            affine *= self.gamma
            affine += coef0
        if self.degree <= 1:
            return affine if self.degree else np.ones_like(affine)
        power = affine * affine
        for _ in range(self.degree - 2):  # many times quicker than **
            power *= affine
        return power

    def value_errors(self) -> tuple[Vector, Vector]:
        return np.zeros(len(self)), self.degree * (self._product_roundoff - EPS) * self.error_norms

    @cached_property
    def error_norms(self) -> Vector:
        """An inner product's error follows the rows' norms, however small the product is."""
        return np.sqrt(self._raise(self.squared_norms.astype(np.float64), abs(self.coef0)))


class LinearRows(PolynomialRows):
    """The linear kernel, for a check of α that must also hold for w = Σαᵢyᵢxᵢ as it is summed in float64."""

    def value_errors(self) -> tuple[Vector, Vector]:
        of_w = roundoff(len(self))
        return np.zeros(len(self)), (self._product_roundoff + of_w) * self.error_norms
