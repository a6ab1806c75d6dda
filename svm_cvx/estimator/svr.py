"""The regressor."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from sklearn.base import RegressorMixin

from svm_cvx.backends.registry import Choice
from svm_cvx.base.arrays import Matrix, Vector
from svm_cvx.data import validation
from svm_cvx.estimator.base import Estimator, Posed
from svm_cvx.estimator.problems import Problems
from svm_cvx.formulations.base import Formulation
from svm_cvx.formulations.svr import svr
from svm_cvx.kernels.named import Kernel
from svm_cvx.prediction.model import Training
from svm_cvx.prediction.predictors import Regressor


class SVR(RegressorMixin, Estimator):
    """Like scikit-learn's `SVR`, solved to a certified relative duality gap of `tol`.

    `epsilon` is in the units of y, and `p` is the exponent of the slacks. `constraints` is a function as for
    `Formulation.subject_to`. `reports_` holds the KKT report.
    """

    __module__ = "svm_cvx.estimator"
    _predictor_type = Regressor

    def __init__(
        self,
        *,
        C: float = 1.0,
        epsilon: float = 0.1,
        p: float = 1.0,
        kernel: Any = "rbf",
        gamma: float | str = "scale",
        degree: int = 3,
        coef0: float = 0.0,
        fit_intercept: bool = True,
        constraints: Callable[[Mapping[str, Any]], Any] | None = None,
        tol: float = 1e-8,
        backend: Choice = "auto",
        time_limit: float | None = None,
        cache_size: float = 500,
    ) -> None:
        self.C = C
        self.epsilon = epsilon
        self.p = p
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.fit_intercept = fit_intercept
        self.constraints = constraints
        self.tol = tol
        self.backend = backend
        self.time_limit = time_limit
        self.cache_size = cache_size

    def _training_data(self, X: Any, y: Any) -> tuple[Matrix, Vector]:
        X, y = super()._training_data(X, y)
        return X, validation.targets(y, len(y))

    def _pose(self, y: Vector, weights: Vector) -> Posed:
        rows = np.flatnonzero(weights)
        problem = Problems(np.array([len(rows)]), rows, y[rows], weights[rows])
        return Posed(None, np.zeros(len(y), np.intp), problem, bool((weights != 1).any()))

    def _textbook(self, X: Any, problems: Problems, kernel: Kernel, C: float) -> Formulation:
        settings: dict[str, Any] = {"epsilon": self.epsilon, "p": self.p, "fit_intercept": self.fit_intercept}
        return svr(X, problems.y, C=C, sample_weight=problems.weights, kernel=kernel, **settings)

    def _training(self, is_plain: bool) -> Training:
        return Training(self.C, self.p, bool(self.fit_intercept), is_plain, "svr", {"epsilon": self.epsilon})
