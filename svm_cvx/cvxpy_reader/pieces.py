"""The conversion of the losses' pieces to the terms of the standard form.

A piece is cost·max(direction·(u − knot), 0)ᵖ, where u is one row of a loss's argument. A term is weight·max(target −
sign·f(x), 0)ᵖ, where f(x) = w·x + b. To get one from the other, the row u is divided by its coefficient of b.

For example, row i of `pos(abs(X @ w + b - y) - 0.1)` has two pieces. They become the terms with sign 1 and target yᵢ −
0.1, and with sign −1 and target −yᵢ − 0.1, which share the features xᵢ.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from svm_cvx.base.arrays import Indices, Matrix, Vector, dense, dense_if_cheaper, stack_rows
from svm_cvx.base.roundoff import EPS
from svm_cvx.cvxpy_reader.affine import Affine
from svm_cvx.cvxpy_reader.parsed_problem import Cost
from svm_cvx.cvxpy_reader.translation import simplest_loss, target_size
from svm_cvx.data import validation
from svm_cvx.data.terms import Terms
from svm_cvx.standard.losses import Loss
from svm_cvx.standard.sample import Sample


class Coordinates(NamedTuple):
    """The map between z and the standard form's w and b: z[columns] = centre + scales·w, and z[offset] = sign·b."""

    columns: Indices
    offset: int | None  # None if the problem has no offset
    centre: Vector  # it has an entry for every column of z
    scales: Vector
    sign: int

    def z_of(self, w: Vector, b: float) -> Vector:
        z = self.centre.copy()
        z[self.columns] += self.scales * w
        if self.offset is not None:
            z[self.offset] = self.sign * b
        return z

    def w_and_b(self, z: Vector) -> tuple[Vector, float]:
        w = (z - self.centre)[self.columns] / self.scales
        b = 0.0 if self.offset is None else self.sign * float(z[self.offset])
        return w, b

    def in_w(self, expression: Affine) -> tuple[Matrix, Vector]:
        """Return the expression's coefficients of w, and its value at w = 0 and b = 0."""
        matrix = expression.matrix(self.columns)
        if (self.scales != 1).any():
            matrix = matrix @ sparse.diags_array(self.scales)
        at_zero = expression.at(self.centre) if self.centre.any() else expression.constant
        return matrix, at_zero


@dataclass(frozen=True, eq=False)
class Pieces:
    """A table with an entry for each piece of each row of the losses. Each entry becomes one term."""

    losses: list[Cost]
    rows: Indices  # an index into the concatenated rows of all losses
    directions: Vector
    knots: Vector
    costs: Vector  # the piece's cost times its row's weight
    exponents: Vector
    huber_thresholds: Vector

    @classmethod
    def of(cls, losses: list[Cost]) -> Self:
        tables = [np.zeros((6, 0))]  # each has a row for each of the six arrays
        start = 0
        for loss in losses:
            rows = start + np.arange(len(loss))
            for direction, knot, cost, exponent, huber_threshold in loss.function.decomposed.pieces:
                fields = np.broadcast_arrays(rows, direction, knot, loss.weights * cost, exponent, huber_threshold)
                table = np.array(fields)
                tables.append(table if cost.all() else table[:, cost > 0])
            start += len(loss)
        rows, *others = np.hstack(tables)
        return cls(losses, rows.astype(np.intp), *others)

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, terms: Indices) -> "Pieces":
        tables = self.rows, self.directions, self.knots, self.costs, self.exponents, self.huber_thresholds
        return Pieces(self.losses, *(table[terms] for table in tables))

    @cached_property
    def numbers(self) -> Indices:
        """For each term, the permanent number of its row (see `parsed_problem`)."""
        return np.concatenate([loss.numbers for loss in self.losses])[self.rows]

    def offset_among(self, columns: Indices) -> int | None:
        """Return the column among these that can be b, or None. It must be in every row, and pass `is_offset`.

        If several can, the one whose coefficients vary least in size is taken.
        """
        for loss in self.losses:  # the first rows rule out most candidates cheaply
            first_rows = loss.argument.first_rows().nonzeros(columns)
            columns = columns[np.bincount(first_rows.indices, minlength=len(columns)) == first_rows.shape[0]]
        best = None
        least_spread = np.inf
        for column in columns:
            sizes = np.abs(self.factors(column))
            if not (sizes.all() and self.is_offset(column)):
                continue
            spread = sizes.max() / sizes.min()
            if spread < least_spread:
                best = int(column)
                least_spread = spread
        return best

    def is_offset(self, column: int) -> bool:
        """Return whether raising this unknown lowers some terms' losses and raises others'."""
        slopes = (self.directions * self.factors(column)[self.rows])[self.costs > 0]
        return bool((slopes > 0).any() and (slopes < 0).any())

    def is_threshold(self, column: int) -> bool:
        """Return whether the unknown is like a one-class model's ρ.

        Such an unknown has the same coefficient in every row, and the rows are not multiplied by labels.
        """
        factors = self.factors(column)
        row_factors = [part.factors for loss in self.losses for part in loss.argument.parts if part.matrix is not None]
        return bool(factors.all()) and all(np.ptp(each) == 0 for each in (factors, *row_factors))

    def factors(self, offset: int | None) -> Vector:
        """Return the offset's coefficient in each row, by which that row is divided; or ones if there is no offset."""
        if offset is None:
            return np.ones(sum(map(len, self.losses)))
        return np.concatenate([dense(loss.argument.matrix(np.array([offset])))[:, 0] for loss in self.losses])

    def orientation(self, offset: int | None) -> int:
        """Return the offset's sign. It is −1 if the user wrote X @ w − b, so that X need not be negated."""
        argument = self.losses[0].argument
        row_factors = [part.factors for part in argument.parts if part.matrix is not None]
        if offset is None or not row_factors:
            return 1
        offset_coefficients = dense(argument.matrix(np.array([offset])))[:, 0]
        return -1 if (row_factors[0] == -offset_coefficients).all() else 1

    def to_sample(self, coordinates: Coordinates, factor: float) -> tuple["Pieces", Sample, Loss]:
        """Return the pieces in the order of the terms, the sample and the loss, for the objective over `factor`."""
        factors = coordinates.sign * self.factors(coordinates.offset)
        factors_by_loss = np.split(factors, np.cumsum([len(loss) for loss in self.losses]))
        arguments = [loss.argument.times(1 / own) for loss, own in zip(self.losses, factors_by_loss, strict=False)]
        matrices, at_zero = zip(*map(coordinates.in_w, arguments), strict=True)
        X = matrices[0] if len(matrices) == 1 else stack_rows([*matrices])
        factors = factors[self.rows]
        signs = (-self.directions * np.sign(factors)).astype(np.int8)
        sizes = np.abs(factors)
        constants = np.concatenate(at_zero)[self.rows]
        knots = self.knots / factors
        targets = signs * (knots - constants) + 0.0  # adding 0.0 turns −0.0 into 0.0
        terms = Terms(signs, targets, self.costs * sizes**self.exponents / factor)
        size = target_size(terms, coordinates.offset is not None) or 1.0
        loss, terms = simplest_loss(terms, self.exponents, self.huber_thresholds / sizes, size)
        # The subtraction that gave the targets has a rounding error, which the checker must allow for.
        errors = EPS * (np.abs(constants) + np.abs(knots)) if knots.any() else None

        pieces = self
        order = self._tube_order(X, terms)
        if order is not None:
            terms = terms.take(order)
            pieces = self.take(order)
            errors = None if errors is None else errors[order]
        X = _rows(X, pieces.rows if order is None else pieces.rows[::2])
        X = dense_if_cheaper(X) if sparse.issparse(X) else np.ascontiguousarray(X)
        sample = Sample(validation.matrix(X), terms, may_shift=coordinates.offset is not None, target_errors=errors)
        return pieces, sample.validated(), loss

    def _tube_order(self, X: Matrix, terms: Terms) -> Indices | None:
        """Return the order that pairs the terms as the two sides of a tube, or None if they form no tube.

        They form one if each row has a term of either sign, and no score can violate both.
        """
        above, below = (np.flatnonzero(terms.signs == sign) for sign in (1, -1))
        if len(above) != len(below) or (terms.targets[above] + terms.targets[below] > 0).any():
            return None
        rows_above = self.rows[above]
        rows_below = self.rows[below]
        if not np.array_equal(rows_above, rows_below) and (_rows(X, rows_above) != _rows(X, rows_below)).sum():
            return None
        return np.column_stack([above, below]).ravel()


def _rows(X: Matrix, rows: Indices) -> Matrix:
    """Return X[rows], without a copy if that is all of X in its order."""
    return X if np.array_equal(rows, np.arange(X.shape[0])) else X[rows]
