"""A trained function, which predicts without its training problem.

A label must not depend on round-off. So a score that is 0 to within the model's *resolution* is returned as exactly 0,
and a fixed rule gives it its label. Any score that round-off could move into or out of that band is computed again in a
fixed order, which makes it the same in every batch.
"""

from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse

from svm_cvx.base.arrays import (
    Indices,
    Matrix,
    Vector,
    dense,
    dense_if_cheaper,
    magnitudes_of_columns,
    squared_norms,
    tiles,
)
from svm_cvx.base.errors import InputError, UnsupportedError
from svm_cvx.base.roundoff import EPS
from svm_cvx.base.segments import PerProblem
from svm_cvx.base.threads import serial_blas
from svm_cvx.data import validation
from svm_cvx.data.own_rows import OwnRows
from svm_cvx.data.rows import Block, Rows, shifted
from svm_cvx.data.sources import rows_of
from svm_cvx.data.terms import Terms
from svm_cvx.kernels.embedding import Embedding
from svm_cvx.kernels.named import RBF, Kernel, embed
from svm_cvx.prediction import fixed_order

_ROWS_AT_ONCE = 2**16  # the most rows whose kernel sums are computed in one batch
_DENSE_ENTRIES_AT_ONCE = 2**24  # the most entries of such a batch, if it is dense
_SMALL_PRODUCT = 2**18  # BLAS starts no threads for so few operations, and limiting its threads would take longer
_ROWS_IN_FIXED_ORDER = 1000  # the most rows that are summed in fixed order in one batch
_VALUES_IN_FIXED_ORDER = 2**22  # the most features or kernel values of such a batch

# Relative to a typical score:
_SOLVER_ERROR = 1e-12  # the error of a score after a solve to full precision
_COARSEST = 1e-6  # the largest resolution of a classifier
# Relative to the sum of the magnitudes of a score's terms:
_SUM_ERROR = 64 * EPS  # the usual error from rounding the coefficients and the sum
_WORST_ERROR = 1e-11  # a bound on the difference between two orders of summation
CANCELLED = 1e-9  # a sum above this is no result of cancellation, so its sign is true


@dataclass(frozen=True, eq=False)
class Predictor:
    """f(x) = weights·x + b for a linear kernel, and Σ weightⱼ·K(centreⱼ, x) + b for the others.

    With "precomputed", x is a row of kernel values against the training rows, so that too is linear in x.
    Several functions, such as those of the pairs of classes, can share their centres. Then `weights` has a column for
    each function and may be sparse, and `b` has an entry for each.
    """

    classes: Any  # None in regression
    kernel: Kernel
    weights: Matrix
    b: PerProblem
    centres: Matrix | None = None
    feature_names: tuple[str, ...] | None = None
    resolution: PerProblem | None = None  # None where scores are returned as computed, as in regression

    task: ClassVar[str]  # the name of the subclass in a saved model

    def labels_of(self, scores: Vector) -> Vector:
        """Return the predictions for these scores: labels, or in regression the scores themselves."""
        return scores

    @property
    def features(self) -> int:
        return int(self.weights.shape[0] if self.centres is None else self.centres.shape[1])

    def resolution_at(self, scale: PerProblem) -> PerProblem:
        """Return the resolution of a classifier whose scores have the typical size `scale`."""
        return np.minimum(_SOLVER_ERROR * scale + self._sum_error, _COARSEST * scale)

    def with_resolution(self, scale: PerProblem) -> Self:
        """Return a copy with the resolution of a classifier whose scores have the typical size `scale`."""
        return replace(self, resolution=self.resolution_at(scale))

    def with_boundary_error(self, error: float) -> Self:
        """Return a copy with the resolution of a one-class model whose boundary rows are off by up to `error`."""
        return replace(self, resolution=error + self._sum_error)

    @property
    def _sum_error(self) -> PerProblem:
        """The usual rounding error of each function's score. For a linear function it counts only that of b."""
        return _SUM_ERROR * (np.abs(self.b) + (0.0 if self.centres is None else self._coefficient_sizes))

    def decision_function(self, X: Any) -> Vector:
        return self.scores_with_errors(self.validated(X))[0]

    def predict(self, X: Any) -> Vector:
        return self.labels_of(self.decision_function(X))

    def validated(self, X: Any) -> Matrix:
        X = validation.in_order(X, self.feature_names)
        X = self.centres.alike(X) if isinstance(self.centres, OwnRows) else validation.matrix(X)
        if X.shape[1] != self.features:
            what = "one for each training row" if self.kernel == "precomputed" else "as in training"
            raise InputError(f"X has {X.shape[1]} features, but the model expects {self.features}, {what}.")
        return X

    def scores_with_errors(self, X: Matrix) -> tuple[Vector, PerProblem]:
        """Return the scores of validated rows, and a bound on how far they are from `scores_in_fixed_order`."""
        scores, largest = self._linear_sums(X) if self.centres is None else self._kernel_sums(X)
        scores += self.b
        if self.resolution is None:
            return scores, 0.0
        errors = self._least_errors + (_WORST_ERROR * largest) * self._coefficient_sizes
        is_near = np.abs(scores) <= errors
        if is_near.any():
            rows = np.flatnonzero(is_near.reshape(len(scores), -1).any(axis=1))
            scores[rows] = self.scores_in_fixed_order(X, rows)
        return scores, errors

    def scores_in_fixed_order(self, X: Matrix, rows: Indices) -> Vector:
        """Return scores of these rows that are the same in any batch, and are exactly 0 within the resolution."""
        resolution: Any = self.resolution
        stays_sparse = sparse.issparse(X) and self.task != Ball.task
        width = max(self.weights.shape[0], 0 if stays_sparse else self.features)
        at_once = min(_ROWS_IN_FIXED_ORDER, 1 + _VALUES_IN_FIXED_ORDER // max(width, 1))
        batches = [self._sums_in_fixed_order(_loaded(X[rows[span]])) for span in tiles(len(rows), at_once)]
        sums, sizes = map(np.concatenate, zip(*batches, strict=True))
        has_offset = np.abs(self.b) > resolution
        scores = sums + np.where(has_offset, self.b, 0.0)
        if self.kernel != "linear":  # without an offset, a far row's score is tiny and yet has a true sign
            resolution = np.where(has_offset, resolution, np.minimum(resolution, CANCELLED * sizes))
        return np.where(np.abs(scores) <= resolution, 0.0, scores)

    def times(self, factor: float) -> Self:
        """Return the predictor of factor·f."""
        resolution = None if self.resolution is None else abs(factor) * self.resolution
        return replace(self, weights=factor * self.weights, b=factor * self.b, resolution=resolution)

    @cached_property
    def _embedded(self) -> Embedding:
        return embed(self.kernel, self.centres)

    @cached_property
    def _weights_for_products(self) -> Matrix:
        return dense_if_cheaper(self.weights) if sparse.issparse(self.weights) else self.weights

    @cached_property
    def _coefficient_sizes(self) -> PerProblem:
        """For each function, a bound on the sum of the magnitudes of its terms, at a row of size 1.

        A linear row's size is its largest entry. With a kernel it is √K(x, x), or 1 where that is not known.
        """
        if self.centres is None or self.centres.shape[0] == 0:
            return abs(self.weights).sum(axis=0)
        if isinstance(self.kernel, RBF):  # no need to embed the centres
            return magnitudes_of_columns(self.weights, np.ones(self.weights.shape[0]))
        norms = self._embedded.error_norms
        sizes = np.maximum(norms, np.abs(self._embedded.diagonal) / np.where(norms > 0, norms, 1.0))
        return magnitudes_of_columns(self.weights, sizes)

    @cached_property
    def _least_errors(self) -> PerProblem:
        """The part of the error bound that is the same for all rows. Both b and the score may be rounded to 0."""
        assert self.resolution is not None
        return 2 * self.resolution + _WORST_ERROR * np.abs(self.b)

    def _linear_sums(self, X: Matrix) -> tuple[Vector, float]:
        """Return the scores without b, and the size of the largest row."""
        rows = _finite_rows(X, np.zeros(X.shape[1]))
        if self.weights.ndim == 1:
            return rows.scores(self.weights), rows.column_norms.max()
        weights = self._weights_for_products
        return np.concatenate(list(rows.scan(lambda block: dense(block.load() @ weights)))), rows.column_norms.max()

    def _kernel_sums(self, X: Matrix) -> tuple[Vector, float]:
        """Return the scores without b, and the size of the largest row."""
        sums = np.empty((X.shape[0], *self.weights.shape[1:]))
        largest = 0.0
        stays_sparse = sparse.issparse(X) and sparse.issparse(self.centres)
        at_once = _ROWS_AT_ONCE if stays_sparse else min(_ROWS_AT_ONCE, 1 + _DENSE_ENTRIES_AT_ONCE // self.features)
        is_large = X.shape[0] * self.weights.shape[0] * self.features > _SMALL_PRODUCT
        with serial_blas() if is_large else nullcontext():
            for span in tiles(X.shape[0], at_once):
                rows = _loaded(X[span])
                if not isinstance(rows, OwnRows):
                    validation.require_finite(rows, span.start)
                embedded = self._embedded.alike(rows)
                sums[span] = embedded.sums(self._embedded, self._weights_for_products) + self._diagonal_term(embedded)
                largest = max(largest, embedded.error_norms.max())
        return sums, largest

    def _sums_in_fixed_order(self, rows: Matrix) -> tuple[Vector, Vector]:
        """Return the scores without b, and the sums of the magnitudes of their terms."""
        values = rows if self.centres is None else fixed_order.kernel_values(rows, self._embedded)
        return fixed_order.product(values, self.weights), fixed_order.product(abs(values), abs(self.weights))

    def _diagonal_term(self, rows: Embedding) -> PerProblem:
        """Return the part of a score that depends on the row alone, which is −K(x, x) for a ball."""
        return 0.0


class Classifier(Predictor):
    task = "classification"

    def labels_of(self, scores: Vector) -> Vector:
        return self.classes[(scores > 0).astype(np.intp)]


class Regressor(Predictor):
    task = "regression"


class Detector(Predictor):
    """A one-class model. A row on its boundary counts as inside."""

    task = "one class"

    def labels_of(self, scores: Vector) -> Vector:
        return self.classes[(scores >= 0).astype(np.intp)]


class Ball(Detector):
    """f(x) = b − ‖x − weights‖² for a linear kernel, and Σ weightⱼ·K(centreⱼ, x) + b − K(x, x) for the others."""

    task = "ball"

    def _diagonal_term(self, rows: Embedding) -> PerProblem:
        return -rows.diagonal

    def _sums_in_fixed_order(self, rows: Matrix) -> tuple[Vector, Vector]:
        if self.centres is not None:
            sums, sizes = super()._sums_in_fixed_order(rows)
            return sums + self._diagonal_term(fixed_order.embedded(rows, self._embedded)), sizes
        squares = fixed_order.product((dense(rows) - self.weights) ** 2, np.ones(self.features))
        return -squares, squares

    def _linear_sums(self, X: Matrix) -> tuple[Vector, float]:
        if self.kernel == "precomputed":
            raise UnsupportedError(
                "A ball's score needs K(x, x), which a row of precomputed values lacks, and the training rows do not "
                "share one. Give the kernel as a function."
            )
        # Measuring the rows from the centre avoids cancellation between the squares. Sparse rows are shifted only in
        # the columns that at least half of them fill, so that they stay sparse.
        origin = self.weights
        if sparse.issparse(X):
            is_filled = 2 * np.bincount(X.indices, minlength=X.shape[1]) >= X.shape[0]
            origin = np.where(is_filled, self.weights, 0.0)
        rest = self.weights - origin

        def scores(block: Block) -> tuple[Vector, float]:
            rows = block.load()
            return 2 * (rows @ rest) - squared_norms(rows) - rest @ rest, 0.0

        rows = _finite_rows(X, origin)
        return rows.gather(scores)[0], rows.column_norms.max()


PREDICTORS: dict[str, type[Predictor]] = {kind.task: kind for kind in (Classifier, Regressor, Detector, Ball)}


def _loaded(rows: Matrix) -> Matrix:
    """Return the rows in memory, and in float64 if they are numbers."""
    return rows if isinstance(rows, OwnRows) else shifted(rows, np.zeros(rows.shape[1]))


def _finite_rows(X: Matrix, origin: Vector) -> Rows:
    rows = rows_of(X, Terms.uniform(X.shape[0]), origin)
    _ = rows.column_norms  # refuses NaN and inf
    return rows
