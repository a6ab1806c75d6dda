"""The terms of a problem's loss: each row's sign, target and weight."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from svm_cvx.base.arrays import Indices, Matrix, Vector, constant


@dataclass(frozen=True, eq=False)
class Terms:
    """Term i costs weightᵢ·loss(targetᵢ − signᵢ·f(xᵢ)).

    A row has one term, or in regression two consecutive terms. A value that all terms share is stored once, as a
    broadcast array.
    """

    signs: Vector  # ±1, as int8
    targets: Vector
    weights: Vector
    shapes: Vector | None = None  # of shape (terms, 2), if each term has its own loss: see `Mixed`

    @classmethod
    def uniform(cls, rows: int) -> Self:
        """Return terms whose signs, targets and weights are all 1."""
        return cls(constant(1, rows, np.int8), constant(1.0, rows), constant(1.0, rows))

    def __len__(self) -> int:
        return len(self.signs)

    def __add__(self, more: "Terms") -> "Terms":
        if len(more) == 0:
            return self
        return Terms(*(np.concatenate(pair) for pair in zip(self.columns, more.columns, strict=True)))

    @property
    def columns(self) -> tuple[Vector, ...]:
        return self.signs, self.targets, self.weights, *([] if self.shapes is None else [self.shapes])

    @property
    def traits(self) -> tuple[Vector, ...]:
        """Every column but the weights. Terms that agree in these and in their features can be merged into one."""
        return self.signs, self.targets, *self.columns[3:]

    def take(self, rows: Indices | slice) -> "Terms":
        shapes = None if self.shapes is None else self.shapes[rows]
        return Terms(self.signs[rows], self.targets[rows], self.weights[rows], shapes)

    def margin_residuals(self, scores: Vector, epsilon: float = 0.0) -> Vector:
        """Return targetᵢ − ε − yᵢf(xᵢ), from the scores f(xᵢ)."""
        margins = self.signs * scores
        margin_residuals = np.subtract(self.targets, margins, out=margins)
        return margin_residuals - epsilon if epsilon else margin_residuals


def multiplicity(X: Matrix, terms: Terms) -> int:
    """Return how many terms each row has."""
    return len(terms) // X.shape[0] if X.shape[0] else 1


def by_row(values: Vector, multiplicity: int) -> Vector:
    """Return the sum of the values over each row's terms."""
    if multiplicity == 1:
        return values
    return sum((values[k::multiplicity] for k in range(1, multiplicity)), values[::multiplicity])


def by_term(values: Vector, multiplicity: int) -> Vector:
    """Return each row's value once for each of its terms. `np.repeat` takes several times as long."""
    return values if multiplicity == 1 else np.column_stack([values] * multiplicity).ravel()


@dataclass(frozen=True, eq=False)
class Repeated:
    """The matrix X with each row repeated `times` times, as an operator. Only indexing makes copies of rows."""

    X: Matrix
    times: int
    is_transposed: bool = False

    @property
    def shape(self) -> tuple[int, int]:
        return self.times * self.X.shape[0], self.X.shape[1]

    @property
    def T(self) -> "Repeated":
        return Repeated(self.X, self.times, not self.is_transposed)

    def __matmul__(self, values: Vector) -> Vector:
        return self.X.T @ by_row(values, self.times) if self.is_transposed else by_term(self.X @ values, self.times)

    def __abs__(self) -> "Repeated":
        return Repeated(abs(self.X), self.times, self.is_transposed)

    def __getitem__(self, terms: Indices) -> Matrix:
        return self.X[terms // self.times]
