"""The estimators that solve LIBLINEAR's problems: no kernel, a penalised offset, and each class against the rest."""

import math
from collections.abc import Mapping
from dataclasses import field, replace
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from svm_cvx.base.arrays import Matrix, Vector, dense, read_only
from svm_cvx.base.errors import InputError
from svm_cvx.data import validation
from svm_cvx.estimator.base import Estimator, predictor_of
from svm_cvx.estimator.inputs import option
from svm_cvx.estimator.posing import Posed, by_classes, require_labels
from svm_cvx.estimator.problems import Fits
from svm_cvx.estimator.settings import PUBLIC, parameters
from svm_cvx.estimator.svr import Regressing
from svm_cvx.estimator.training import Trainer
from svm_cvx.kernels.named import Kernel
from svm_cvx.prediction.model import MARGIN, Training
from svm_cvx.prediction.predictors import Classifier
from svm_cvx.recipes import penalty_of, with_constant

_HINGES = {"hinge": 1.0, "squared_hinge": 2.0}
_TUBES = {"epsilon_insensitive": 1.0, "squared_epsilon_insensitive": 2.0}
_PENALTIES = {"l2": (0.0, 1.0), "l1": (1.0, 0.0)}


@parameters
class _Linear(Estimator):
    C: float = 1.0
    fit_intercept: bool = True
    intercept_scaling: float = 1.0
    dual: bool | str = "auto"
    random_state: Any = None
    max_iter: int = 1000

    @property
    def coef_(self) -> Matrix:
        """w, read-only. To assign other values changes the model, and takes its certificates away."""
        check_is_fitted(self)
        weights = self._model.predictor.weights.T
        weights = weights if self._model.classes is None else np.atleast_2d(weights)
        return sparse.csr_matrix(weights) if self._is_sparsified else read_only(weights)

    @coef_.setter
    def coef_(self, values: Matrix) -> None:
        self._assign("weights", np.transpose(dense(values)))

    @property
    def intercept_(self) -> Vector | float:
        """b for each problem, or 0.0 if there is none. It may be assigned, as `coef_` may."""
        check_is_fitted(self)
        offsets = np.ravel(self._model.predictor.b)
        return read_only(offsets) if self.fit_intercept or offsets.any() else 0.0

    @intercept_.setter
    def intercept_(self, values: Vector | float) -> None:
        self._assign("b", np.broadcast_to(values, np.size(self._model.predictor.b)))

    def _assign(self, name: str, values: Vector) -> None:
        check_is_fitted(self)
        present = getattr(predictor := self._as_set().predictor, name)
        if not np.array_equal(values := np.array(values, np.float64).reshape(np.shape(present)), present):
            changed: dict[str, Any] = {name: values}
            self._set_model(replace(self._model, predictor=replace(predictor, **changed), reports=()))

    def _training_by(self, builder: str, p: float, others: dict[str, float]) -> Training:
        scaling = None
        if self.fit_intercept and self.intercept_scaling != math.inf:
            scaling = validation.number(self.intercept_scaling, "intercept_scaling", above=0)
        return Training(self.C, p, bool(self.fit_intercept), True, builder, others, intercept_scaling=scaling)

    def _kernel(self, X: Matrix, weights: Vector) -> Kernel:
        return "linear"

    def _trainer(self, X: Matrix, posed: Posed, kernel: Kernel) -> Trainer:
        return replace(super()._trainer(with_constant(X, self._training()), posed, kernel), needs_support=False)

    def _adopt(self, X: Matrix, kernel: Kernel, posed: Posed, fits: Fits) -> Self:
        predictor = predictor_of(self._predictor_type, posed.classes, X, kernel, fits, fits.support)
        if (scaling := self._training().intercept_scaling) is not None:
            predictor = replace(predictor, weights=predictor.weights[:-1], b=scaling * predictor.weights[-1])
        self._set_model(self._model_of(posed, predictor, fits))
        self.n_iter_, self._is_sparsified = int(fits.iterations.max()), False
        return self


@parameters
class LinearSVC(ClassifierMixin, _Linear):
    """scikit-learn's `LinearSVC`, solved to a certified relative duality gap of `tol`.

    As there, the offset is the weight of a constant feature, `intercept_scaling`, and is penalised;
    `intercept_scaling=inf` frees it. Either `penalty` goes with either `loss`. Several classes go one against the
    rest, and `reports_` has a KKT report for each.
    """

    penalty: str = field(default="l2", kw_only=False)
    loss: str = field(default="squared_hinge", kw_only=False)
    multi_class: str = "ovr"
    class_weight: Mapping[Any, float] | str | None = None

    __module__, _predictor_type = PUBLIC, Classifier

    def decision_function(self, X: Any) -> Vector:
        """f(x). For more than two classes, a column for each."""
        X = self._validated(X)
        return self._model.decision_function(X)

    def sparsify(self) -> Self:
        """From now on, give `coef_` as a sparse matrix."""
        check_is_fitted(self)
        self._is_sparsified = True
        return self

    def densify(self) -> Self:
        """Undo `sparsify`."""
        check_is_fitted(self)
        self._is_sparsified = False
        return self

    def _training(self) -> Training:
        if self.multi_class == "crammer_singer":
            raise InputError(
                "multi_class='crammer_singer' is refused: its loss ties all classes together, which the certificate "
                "does not cover. Use 'ovr', which is seldom less accurate."
            )
        option(self.multi_class, "multi_class", ("ovr",))
        penalty = penalty_of(*_PENALTIES[option(self.penalty, "penalty", _PENALTIES)])
        return self._training_by(MARGIN, _HINGES[option(self.loss, "loss", _HINGES)], penalty)

    def _training_data(self, X: Any, y: Any) -> tuple[Matrix, Vector]:
        X, y = super()._training_data(X, y)
        require_labels(y)
        return X, y

    def _pose(self, y: Vector, weights: Vector) -> Posed:
        return by_classes(y, weights, self.class_weight, against_rest=True)


@parameters
class LinearSVR(_Linear, Regressing):
    """scikit-learn's `LinearSVR`, solved to a certified relative duality gap of `tol`.

    As there, the offset is the weight of a constant feature, `intercept_scaling`, and is penalised;
    `intercept_scaling=inf` frees it. `reports_` holds the KKT report.
    """

    epsilon: float = 0.0
    loss: str = "epsilon_insensitive"

    __module__ = PUBLIC

    def _training(self) -> Training:
        return self._training_by("svr", _TUBES[option(self.loss, "loss", _TUBES)], {"epsilon": self.epsilon})
