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
from svm_cvx.estimator.settings import PUBLIC_MODULE, parameters
from svm_cvx.estimator.svr import RegressionEstimator
from svm_cvx.estimator.training import Trainer
from svm_cvx.kernels.named import Kernel
from svm_cvx.prediction.model import MARGIN, Training
from svm_cvx.prediction.predictors import Classifier
from svm_cvx.recipes import penalty_of, with_constant

# scikit-learn's names for the losses, with their exponent p; and for the penalties, with their (l1, l2).
_HINGE_POWERS = {"hinge": 1.0, "squared_hinge": 2.0}
_TUBE_POWERS = {"epsilon_insensitive": 1.0, "squared_epsilon_insensitive": 2.0}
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
        """The weights w. The array is read-only. Assigning another changes the model, and empties `reports_`."""
        check_is_fitted(self)
        weights = self._model.predictor.weights.T
        weights = weights if self._model.classes is None else np.atleast_2d(weights)
        return sparse.csr_matrix(weights) if self._is_sparsified else read_only(weights)

    @coef_.setter
    def coef_(self, values: Matrix) -> None:
        self._assign("weights", np.transpose(dense(values)))

    @property
    def intercept_(self) -> Vector | float:
        """The offset b of each problem, or 0.0 without `fit_intercept`. It may be assigned, as `coef_` may."""
        check_is_fitted(self)
        offsets = np.ravel(self._model.predictor.b)
        return read_only(offsets) if self.fit_intercept or offsets.any() else 0.0

    @intercept_.setter
    def intercept_(self, values: Vector | float) -> None:
        self._assign("b", np.broadcast_to(values, np.size(self._model.predictor.b)))

    def _assign(self, name: str, values: Vector) -> None:
        """Replace a field of the predictor. If its values change, the certificates no longer apply and are dropped."""
        check_is_fitted(self)
        predictor = self._current_model().predictor
        present = getattr(predictor, name)
        values = np.array(values, np.float64).reshape(np.shape(present))
        if not np.array_equal(values, present):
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
        scaling = self._training().intercept_scaling
        if scaling is not None:  # the last weight is that of the constant feature
            predictor = replace(predictor, weights=predictor.weights[:-1], b=scaling * predictor.weights[-1])
        self._set_model(self._model_of(posed, predictor, fits))
        self.n_iter_ = int(fits.iterations.max())
        self._is_sparsified = False
        return self


@parameters
class LinearSVC(ClassifierMixin, _Linear):
    """scikit-learn's `LinearSVC`, solved to a certified relative duality gap of `tol`.

    As in LIBLINEAR, the offset is penalised, and with more than two classes each goes against the rest.

    Parameters
    ----------
    penalty : {"l2", "l1"}, default="l2"
        The penalty on the weights, ½‖w‖² or ‖w‖₁. Either goes with either loss.
    loss : {"squared_hinge", "hinge"}, default="squared_hinge"
        The loss of a row.
    C : float, default=1.0
        The weight of the loss against the penalty on w.
    class_weight : dict or "balanced", optional
        A factor on the weight of each class's rows. "balanced" gives all classes the same total weight.
    multi_class : {"ovr"}, default="ovr"
        Each class goes against the rest. "crammer_singer" is refused, since no certificate covers its loss.
    fit_intercept : bool, default=True
        Whether f has an offset b.
    intercept_scaling : float, default=1.0
        The value of the constant feature whose penalised weight gives b. `inf` frees b from the penalty.
    dual, random_state
        Accepted for compatibility, and not used.
    tol : float, default=1e-8
        The relative duality gap to certify.
    max_iter : int, default=1000
        The most iterations of this package's methods on each problem, or -1 for no limit.
    time_limit : float, optional
        The most seconds for each problem. Problems that are solved together pool their time.
    backend : str or callable, default="auto"
        The solver, as for `Formulation.solve`.
    verbose : bool, default=False
        Whether to show a progress bar, and then print a line for each problem.

    Attributes
    ----------
    reports_ : tuple of KKTReport
        The certificate of each problem: one for two classes, and otherwise one for each class.
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    coef_ : ndarray of shape (n_problems, n_features)
        The weights w.
    intercept_ : ndarray or float
        The offset b of each problem, or 0.0 without `fit_intercept`.
    n_iter_ : int
        The most iterations that a problem took.
    n_features_in_ : int
        The number of features in the fit.
    feature_names_in_ : ndarray of str
        Their names, if X had any.

    Examples
    --------
    >>> from svm_cvx.estimator import LinearSVC
    >>> model = LinearSVC(loss="hinge", C=10).fit([[-2], [2]], [0, 1])
    >>> model.coef_.round(6).tolist(), model.predict([[1]]).tolist()
    ([[0.5]], [1])
    """

    penalty: str = field(default="l2", kw_only=False)
    loss: str = field(default="squared_hinge", kw_only=False)
    multi_class: str = "ovr"
    class_weight: Mapping[Any, float] | str | None = None

    __module__ = PUBLIC_MODULE
    _predictor_type = Classifier

    def decision_function(self, X: Any) -> Vector:
        """Return f(x) for each row of X: a vector for two classes, and otherwise a column for each class."""
        X = self._validated(X)
        return self._model.decision_function(X)

    def sparsify(self) -> Self:
        """Make `coef_` a sparse matrix, and return the estimator."""
        check_is_fitted(self)
        self._is_sparsified = True
        return self

    def densify(self) -> Self:
        """Make `coef_` a dense array again, and return the estimator."""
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
        return self._training_by(MARGIN, _HINGE_POWERS[option(self.loss, "loss", _HINGE_POWERS)], penalty)

    def _training_data(self, X: Any, y: Any) -> tuple[Matrix, Vector]:
        X, y = super()._training_data(X, y)
        require_labels(y)
        return X, y

    def _pose(self, y: Vector, weights: Vector) -> Posed:
        return by_classes(y, weights, self.class_weight, against_rest=True)


@parameters
class LinearSVR(_Linear, RegressionEstimator):
    """scikit-learn's `LinearSVR`, solved to a certified relative duality gap of `tol`.

    As in LIBLINEAR, the offset is penalised.

    Parameters
    ----------
    epsilon : float, default=0.0
        The half-width of the tube within which an error costs nothing, in the units of y.
    loss : {"epsilon_insensitive", "squared_epsilon_insensitive"}, default="epsilon_insensitive"
        A row's distance from the tube, or its square.
    C : float, default=1.0
        The weight of the loss against the penalty on w.
    fit_intercept : bool, default=True
        Whether f has an offset b.
    intercept_scaling : float, default=1.0
        The value of the constant feature whose penalised weight gives b. `inf` frees b from the penalty.
    dual, random_state
        Accepted for compatibility, and not used.
    tol : float, default=1e-8
        The relative duality gap to certify.
    max_iter : int, default=1000
        The most iterations of this package's methods on each problem, or -1 for no limit.
    time_limit : float, optional
        The most seconds for each problem. Problems that are solved together pool their time.
    backend : str or callable, default="auto"
        The solver, as for `Formulation.solve`.
    verbose : bool, default=False
        Whether to show a progress bar, and then print a line for each problem.

    Attributes
    ----------
    reports_ : tuple of KKTReport
        The certificate of the one problem.
    coef_ : ndarray of shape (n_features,)
        The weights w.
    intercept_ : ndarray or float
        The offset b of each problem, or 0.0 without `fit_intercept`.
    n_iter_ : int
        The most iterations that a problem took.
    n_features_in_ : int
        The number of features in the fit.
    feature_names_in_ : ndarray of str
        Their names, if X had any.

    Examples
    --------
    >>> from svm_cvx.estimator import LinearSVR
    >>> LinearSVR(C=10).fit([[0], [1], [2]], [0, 2, 4]).predict([[3]]).round(6).tolist()
    [6.0]
    """

    epsilon: float = 0.0
    loss: str = "epsilon_insensitive"

    __module__ = PUBLIC_MODULE

    def _training(self) -> Training:
        return self._training_by(
            "svr", _TUBE_POWERS[option(self.loss, "loss", _TUBE_POWERS)], {"epsilon": self.epsilon}
        )
