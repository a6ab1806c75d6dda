"""What prediction needs, apart from the training problem."""

from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse

from svm_cvx.base.arrays import Matrix, Vector, dense, dense_if_cheaper, squared_norms, tiles
from svm_cvx.base.errors import InputError, UnsupportedError
from svm_cvx.base.parts import Each
from svm_cvx.base.threads import serial_blas
from svm_cvx.data import validation
from svm_cvx.data.own_rows import OwnRows
from svm_cvx.data.rows import Block, Rows, rows_of, shifted
from svm_cvx.data.terms import Terms
from svm_cvx.kernels.embedding import Embedding
from svm_cvx.kernels.named import Kernel, embed

_ROWS_AT_ONCE = 2**16
_DENSE_ENTRIES_AT_ONCE = 2**24
_SMALL_PRODUCT = 2**18  # operations: BLAS starts no threads for so few, and limiting it would take longer


@dataclass(frozen=True, eq=False)
class Predictor:
    """f(x) = weights·x + b for a linear kernel, and Σ weightⱼ·K(centreⱼ, x) + b for the others.

    With "precomputed", x is a row of kernel values against the training rows, so that too is linear in x.
    Several functions, such as those of the pairs of classes, share their centres: `weights` then has a column for
    each, and may be sparse, and `b` an entry.
    """

    classes: Any  # None in regression
    kernel: Kernel
    weights: Matrix
    b: Each
    centres: Matrix | None = None
    feature_names: tuple[str, ...] | None = None

    task: ClassVar[str]  # its name in a saved model

    def labels_of(self, scores: Vector) -> Vector:
        """What is predicted for these scores."""
        return scores

    @property
    def features(self) -> int:
        return int(self.weights.shape[0] if self.centres is None else self.centres.shape[1])

    def decision_function(self, X: Any) -> Vector:
        X = validation.in_order(X, self.feature_names)
        X = self.centres.alike(X) if isinstance(self.centres, OwnRows) else validation.matrix(X)
        if X.shape[1] != self.features:
            what = "one for each training row" if self.kernel == "precomputed" else "as in training"
            raise InputError(f"X has {X.shape[1]} features, but the model expects {self.features}, {what}.")
        if self.centres is None:
            return self._linear_scores(X) + self.b
        scores = np.empty((X.shape[0], *self.weights.shape[1:]))
        stays_sparse = sparse.issparse(X) and sparse.issparse(self.centres)
        at_once = _ROWS_AT_ONCE if stays_sparse else min(_ROWS_AT_ONCE, 1 + _DENSE_ENTRIES_AT_ONCE // self.features)
        is_large = X.shape[0] * self.centres.shape[0] * self.features > _SMALL_PRODUCT
        with serial_blas() if is_large else nullcontext():
            for span in tiles(X.shape[0], at_once):
                rows = X[span]
                if not isinstance(rows, OwnRows):
                    rows = shifted(rows, np.zeros(self.features))
                    validation.require_finite(rows, span.start)
                scores[span] = self._kernel_scores(self._embedded.alike(rows))
        return scores + self.b

    def predict(self, X: Any) -> Vector:
        return self.labels_of(self.decision_function(X))

    def times(self, factor: float) -> Self:
        """With f multiplied by this."""
        return replace(self, weights=factor * self.weights, b=factor * self.b)

    @cached_property
    def _embedded(self) -> Embedding:
        return embed(self.kernel, self.centres)

    @cached_property
    def _quick_weights(self) -> Matrix:
        return dense_if_cheaper(self.weights) if sparse.issparse(self.weights) else self.weights

    def _kernel_scores(self, rows: Embedding) -> Vector:
        return rows.sums(self._embedded, self._quick_weights)

    def _linear_scores(self, X: Matrix) -> Vector:
        rows = _finite_rows(X, np.zeros(X.shape[1]))
        if self.weights.ndim == 1:
            return rows.scores(self.weights)
        weights = self._quick_weights
        return np.concatenate(list(rows.scan(lambda block: dense(block.load() @ weights))))


class Classifier(Predictor):
    task = "classification"

    def labels_of(self, scores: Vector) -> Vector:
        return self.classes[(scores > 0).astype(np.intp)]


class Regressor(Predictor):
    task = "regression"


class Detector(Predictor):
    """Its boundary belongs to the inside."""

    task = "one class"

    def labels_of(self, scores: Vector) -> Vector:
        return self.classes[(scores >= 0).astype(np.intp)]


class Ball(Detector):
    """f(x) = b − ‖x − weights‖² for a linear kernel, and Σ weightⱼ·K(centreⱼ, x) + b − K(x, x) for the others."""

    task = "ball"

    def _kernel_scores(self, rows: Embedding) -> Vector:
        return super()._kernel_scores(rows) - rows.diagonal

    def _linear_scores(self, X: Matrix) -> Vector:
        if self.kernel == "precomputed":
            raise UnsupportedError(
                "A ball's score needs K(x, x), which a row of precomputed values lacks, and the training rows do not "
                "share one. Give the kernel as a function."
            )
        # Measured from the centre, no square cancels. Sparse rows are moved only in the columns that they fill.
        is_moved = 2 * np.bincount(X.indices, minlength=X.shape[1]) >= X.shape[0] if sparse.issparse(X) else True
        origin = self.weights * is_moved
        rest = self.weights - origin

        def scores(block: Block) -> tuple[Vector, float]:
            rows = block.load()
            return 2 * (rows @ rest) - squared_norms(rows) - rest @ rest, 0.0

        return _finite_rows(X, origin).gather(scores)[0]


PREDICTORS: dict[str, type[Predictor]] = {kind.task: kind for kind in (Classifier, Regressor, Detector, Ball)}


def _finite_rows(X: Matrix, origin: Vector) -> Rows:
    rows = rows_of(X, Terms.uniform(X.shape[0]), origin)
    _ = rows.extents  # refuses NaN and inf
    return rows
