"""The detector of novel rows."""

from typing import Any, Self

import numpy as np
from sklearn.base import OutlierMixin

from svm_cvx.base.arrays import Matrix, Vector
from svm_cvx.estimator.kernelised import KernelEstimator
from svm_cvx.estimator.posing import Posed, one_problem
from svm_cvx.estimator.settings import PUBLIC, parameters
from svm_cvx.prediction.model import Training
from svm_cvx.prediction.predictors import Detector
from svm_cvx.reduction.unlabelled import OUTSIDE_AND_INSIDE


@parameters
class OneClassSVM(OutlierMixin, KernelEstimator):
    """scikit-learn's `OneClassSVM`, solved to a certified relative duality gap of `tol`.

    `predict` gives +1 inside and on the boundary, and −1 outside. `nu` is at least the fraction of rows left outside.
    `reports_` holds the KKT report.
    """

    nu: float = 0.5

    __module__, _predictor_type = PUBLIC, Detector

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Solve to a certified gap of `tol`. y is not used."""
        self._fit(X, y, sample_weight)
        return self

    def decision_function(self, X: Any) -> Vector:
        """f(x), which is ≥ 0 inside."""
        X = self._validated(X)
        return self._model.decision_function(X)

    def score_samples(self, X: Any) -> Vector:
        """f(x) without its offset."""
        return self.decision_function(X) + self.offset_

    @property
    def offset_(self) -> Vector:
        """What `score_samples` is on the boundary."""
        return -self.intercept_

    def _training(self) -> Training:
        return Training(None, 1.0, True, True, "one_class", {"nu": self.nu})

    def _training_data(self, X: Any, y: Any) -> tuple[Matrix, Vector]:
        return super()._training_data(X, np.ones(_count_rows(X)))

    def _pose(self, y: Vector, weights: Vector) -> Posed:
        return one_problem(y, weights, OUTSIDE_AND_INSIDE)


def _count_rows(X: Any) -> tuple[int, ...]:
    if isinstance(X, list | tuple):  # of objects, perhaps
        return (len(X),)
    return (X if hasattr(X, "shape") else np.asarray(X)).shape[:1]
