"""The classifier."""

import math
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets

from svm_cvx.backends.registry import Choice
from svm_cvx.base.arrays import Indices, Matrix, Vector, ranges
from svm_cvx.base.errors import InputError, UnsupportedError
from svm_cvx.estimator.base import Estimator, Posed
from svm_cvx.estimator.problems import Problems
from svm_cvx.formulations.base import Formulation
from svm_cvx.formulations.soft_margin import primal_of
from svm_cvx.kernels.named import Kernel
from svm_cvx.prediction.model import Training
from svm_cvx.prediction.pairs import pairs
from svm_cvx.prediction.predictors import Classifier


class SVC(ClassifierMixin, Estimator):
    """Like scikit-learn's `SVC`, solved to a certified relative duality gap of `tol`.

    `C=inf` is the hard margin, and `p` the exponent of the slacks. `constraints` is a function as for
    `Formulation.subject_to`. Several classes go one against one, and `reports_` has a KKT report for each pair.
    """

    __module__ = "svm_cvx.estimator"  # pickles name the public path, which stays when files move
    _predictor_type = Classifier

    def __init__(
        self,
        *,
        C: float = 1.0,
        p: float = 1.0,
        kernel: Any = "rbf",
        gamma: float | str = "scale",
        degree: int = 3,
        coef0: float = 0.0,
        class_weight: Mapping[Any, float] | str | None = None,
        fit_intercept: bool = True,
        constraints: Callable[[Mapping[str, Any]], Any] | None = None,
        tol: float = 1e-8,
        backend: Choice = "auto",
        time_limit: float | None = None,
        cache_size: float = 500,
    ) -> None:
        self.C = C
        self.p = p
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.class_weight = class_weight
        self.fit_intercept = fit_intercept
        self.constraints = constraints
        self.tol = tol
        self.backend = backend
        self.time_limit = time_limit
        self.cache_size = cache_size

    def decision_function(self, X: Any) -> Vector:
        """f(x). For more than two classes, each one's votes, and less than half a vote for its scores."""
        X = self._validated(X)
        return self._model.decision_function(X)

    def _training_data(self, X: Any, y: Any) -> tuple[Matrix, Vector]:
        X, y = super()._training_data(X, y)
        if y.dtype.kind not in "biU":  # those are always labels
            check_classification_targets(y)
        return X, y

    def _pose(self, y: Vector, weights: Vector) -> Posed:
        """A class whose rows all have weight zero counts as absent."""
        used, places = weights.nonzero()[0], np.zeros(len(y), np.intp)
        classes, places[used] = np.unique(y[used], return_inverse=True)
        if len(classes) == 1:
            raise InputError(f"y has only one class, {classes[0]}. An SVM needs rows of two classes.")
        if len(classes) > 2 and self.constraints is not None:
            raise UnsupportedError("Constraints on w need two classes, since each pair has a w of its own.")
        weights = weights * self._class_factors(classes, y[used], np.bincount(places, weights))[places]
        self._warn_of_unused(weights)
        return Posed(classes, places, _one_against_one(used, places, weights), bool((weights != 1).any()))

    def _class_factors(self, classes: Vector, y: Vector, totals: Vector) -> Vector:
        if self.class_weight is None:
            return np.ones(len(classes))
        if self.class_weight == "balanced":
            return totals.sum() / (len(classes) * totals)
        if not ((factors := compute_class_weight(self.class_weight, classes=classes, y=y)) > 0).all():
            raise InputError("A class_weight is not positive. To leave a class out, drop its rows.")
        return factors

    def _warn_of_unused(self, weights: Vector) -> None:
        """A hard margin has no use for p or for weights, except that a weight of zero drops its row."""
        if math.inf != self.C:
            return
        given = {"p": self.p != 1, "sample_weight or class_weight": not np.isin(weights, (0, 1)).all()}
        for name in filter(given.get, given):
            message = f"With C=inf there are no slacks for {name} to act on. Give a finite C, or leave it out."
            warnings.warn(message, stacklevel=4)

    def _textbook(self, X: Any, problems: Problems, kernel: Kernel, C: float) -> Formulation:
        return primal_of(X, problems.y, kernel, C, self.p, self.fit_intercept, problems.weights)

    def _training(self, is_plain: bool) -> Training:
        return Training(self.C, self.p, bool(self.fit_intercept), is_plain)


def _one_against_one(used: Indices, places: Indices, weights: Vector) -> Problems:
    """Each pair has its rows in their order."""
    if places.max() == 1:
        return Problems(np.array([len(used)]), used, 2 * places[used] - 1, weights[used])
    counts, grouped = np.bincount(places[used]), used[places[used].argsort(kind="stable")]
    firsts, seconds = pairs(len(counts))
    both, sizes = np.array([firsts, seconds]).T.ravel(), counts[firsts] + counts[seconds]
    rows = grouped[ranges((counts.cumsum() - counts)[both], counts[both])]
    starts = (np.arange(len(sizes)) * len(places)).repeat(sizes)
    rows = np.sort(rows + starts) - starts
    return Problems(sizes, rows, np.where(places[rows] == seconds.repeat(sizes), 1, -1), weights[rows])
