"""The estimators that choose their own C and γ."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.validation import check_is_fitted

from svm_cvx.backends.registry import Choice
from svm_cvx.base.arrays import Vector
from svm_cvx.estimator.search import Data, Search
from svm_cvx.estimator.svc import SVC
from svm_cvx.estimator.svr import SVR
from svm_cvx.prediction.pairs import votes


class SVCCV(ClassifierMixin, Search):
    """`SVC` with C and gamma chosen by cross-validation, and then fitted to all rows.

    `Cs` and `gammas` are lists, or the numbers of values to try: by default C goes from 2⁻⁴ to 2¹², and gamma from
    2⁻¹⁰ to 2⁴ times "scale", in steps of 4. `cv` and `scoring` are as for `GridSearchCV`, and `progress` shows a bar.
    The other parameters are those of `SVC`.

    A fit sets `best_params_`, `best_score_`, `best_estimator_` and `cv_results_`.
    """

    __module__ = "svm_cvx.estimator"
    _kind, _usual_scoring = SVC, "accuracy"

    def __init__(
        self,
        Cs: Any = None,
        gammas: Any = None,
        cv: Any = 5,
        scoring: Any = None,
        *,
        progress: bool = False,
        p: float = 1.0,
        kernel: Any = "rbf",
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
        self.Cs = Cs
        self.gammas = gammas
        self.cv = cv
        self.scoring = scoring
        self.progress = progress
        self.p = p
        self.kernel = kernel
        self.degree = degree
        self.coef0 = coef0
        self.class_weight = class_weight
        self.fit_intercept = fit_intercept
        self.constraints = constraints
        self.tol = tol
        self.backend = backend
        self.time_limit = time_limit
        self.cache_size = cache_size

    score = Search.score

    def decision_function(self, X: Any) -> Vector:
        """As the best estimator's."""
        check_is_fitted(self)
        return self.best_estimator_.decision_function(X)

    def _usual_scores(self, scores: Vector, classes: Any, y: Vector, weights: Vector) -> Vector:
        labels = classes[votes(scores.reshape(-1, scores.shape[2]), len(classes)).argmax(axis=1)]
        return np.average(labels.reshape(len(y), -1) == y[:, None], axis=0, weights=weights)


class SVRCV(RegressorMixin, Search):
    """`SVR` with C and gamma chosen by cross-validation, and then fitted to all rows.

    It works as `SVCCV` does. The default values of C are in units of the standard deviation of y, and the default
    score is R².
    """

    __module__ = "svm_cvx.estimator"
    _kind, _usual_scoring = SVR, "r2"

    def __init__(
        self,
        Cs: Any = None,
        gammas: Any = None,
        cv: Any = 5,
        scoring: Any = None,
        *,
        progress: bool = False,
        epsilon: float = 0.1,
        p: float = 1.0,
        kernel: Any = "rbf",
        degree: int = 3,
        coef0: float = 0.0,
        fit_intercept: bool = True,
        constraints: Callable[[Mapping[str, Any]], Any] | None = None,
        tol: float = 1e-8,
        backend: Choice = "auto",
        time_limit: float | None = None,
        cache_size: float = 500,
    ) -> None:
        self.Cs = Cs
        self.gammas = gammas
        self.cv = cv
        self.scoring = scoring
        self.progress = progress
        self.epsilon = epsilon
        self.p = p
        self.kernel = kernel
        self.degree = degree
        self.coef0 = coef0
        self.fit_intercept = fit_intercept
        self.constraints = constraints
        self.tol = tol
        self.backend = backend
        self.time_limit = time_limit
        self.cache_size = cache_size

    score = Search.score

    def _scale_of_C(self, data: Data) -> float:
        """With slacks to the power p, C has the units of y to the power 2 − p."""
        spread = np.sqrt(np.cov(data.y, aweights=data.weights, ddof=0))
        return float(spread ** (2 - self.p)) if spread else 1.0

    def _usual_scores(self, scores: Vector, classes: Any, y: Vector, weights: Vector) -> Vector:
        predicted = scores[:, :, 0]
        truth = np.broadcast_to(y[:, None], predicted.shape)
        return r2_score(truth, predicted, sample_weight=weights, multioutput="raw_values")
