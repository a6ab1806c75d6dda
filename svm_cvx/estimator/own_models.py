"""A user's own CVXPY model as a scikit-learn estimator."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from svm_cvx.base.arrays import Vector
from svm_cvx.base.errors import InputError
from svm_cvx.base.warning import warn
from svm_cvx.data import validation
from svm_cvx.estimator.inputs import for_scikit_learn
from svm_cvx.estimator.pickling import VersionedEstimator
from svm_cvx.prediction.model import Model
from svm_cvx.prediction.packed_reports import packed, unpacked
from svm_cvx.solving.result import Status


class CvxpyEstimator(VersionedEstimator, ABC):
    """The base of the estimators of a user's model.

    The parameters are `model` and that function's own. Their names vary, so a dictionary holds them.
    """

    def __init__(self, model: Callable[..., Any], **parameters: Any) -> None:
        self.model = model
        self._parameters = parameters

    @abstractmethod
    def _targets(self, y: Vector) -> Vector:
        """Return y in the form that the user's function gets."""

    @abstractmethod
    def _require_shape(self, scores: Vector) -> None:
        """Raise `InputError` unless the user's score gives as many numbers for each row as the task needs."""

    # The parameters.

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return `model` and the parameters that are passed to it, by name. `deep` has no effect."""
        return {"model": self.model} | self._parameters

    def set_params(self, **parameters: Any) -> Self:
        """Set `model` or any of its parameters, also one that the constructor was not given. Return the estimator."""
        model = parameters.pop("model", self.model)
        added = {name: value for name, value in parameters.items() if name not in self._parameters}
        if added:
            _require_accepts(model, added, is_complete=False)
        self.model = model
        self._parameters = self._parameters | parameters
        return self

    def __getattr__(self, name: str) -> Any:
        try:
            return vars(self)["_parameters"][name]
        except KeyError:
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}") from None

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self).get("_parameters", ()):
            super().__setattr__("_parameters", self._parameters | {name: value})
        else:
            super().__setattr__(name, value)

    # Fitting and scoring.

    def fit(self, X: Any, y: Any) -> Self:
        """Build the model on these rows, and solve it.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The training rows.
        y : array-like of shape (n_samples,)
            The labels, or in regression the targets.

        Returns
        -------
        self
            The fitted estimator. A fit that is not certified raises a `ConvergenceWarning`.
        """
        from svm_cvx.own_models.values import ModelValues  # loads CVXPY

        _require_accepts(self.model, self._parameters, is_complete=True)
        self.__dict__.pop("reports_", None)  # a fit that fails must not leave the last one's scores beside new classes
        X, y = validate_data(self, for_scikit_learn(X, "X"), y, accept_sparse="csr", dtype=np.float64)
        X = validation.matrix(X)
        built = self.model(X, self._targets(y), **self._parameters)
        if not (isinstance(built, tuple) and len(built) == 2 and callable(built[1])):
            raise InputError(
                f"model returned a {type(built).__name__}, but it must return a problem and its score, "
                "as in: return cp.Problem(…), lambda rows: rows @ w + b."
            )
        from svm_cvx.api.builders import from_cvxpy  # loads every back end
        from svm_cvx.api.solution import result_of

        result = result_of(from_cvxpy(built[0], score=built[1]).solve(strict=False))
        if result.status == Status.SOLVER_FAILED:
            result.require_certified()
        if result.status != Status.OPTIMAL:
            reasons = " ".join(result.report.notes)
            warn(
                f"The fit is not certified: its relative gap is {result.report.gap:.2g}. {reasons}", ConvergenceWarning
            )
        values = result.values
        assert isinstance(values, ModelValues)
        scores = values.solved_score.on_rows_like(X[:2])
        self._require_shape(scores(X[:2]))
        self._scores = scores
        self.variables_ = {variable.name(): value for variable, value in values.by_variable.items()}
        self.reports_ = (result.report,)
        return self

    def _scores_of(self, X: Any) -> Vector:
        check_is_fitted(self)
        X = validate_data(self, for_scikit_learn(X, "X"), accept_sparse="csr", dtype=np.float64, reset=False)
        return self._scores(X)

    def __sklearn_is_fitted__(self) -> bool:
        return "reports_" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    # Pickling. The state names no class of the package that may move or change.

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        if self.__sklearn_is_fitted__():
            state["_scores"] = self._scores.to_bytes()
            state["reports_"] = packed(self.reports_)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        from svm_cvx.own_models.score import SolvedScore  # loads CVXPY

        state = dict(state)
        if "reports_" in state:
            state |= {"_scores": SolvedScore.from_bytes(state["_scores"]), "reports_": unpacked(*state["reports_"])}
        super().__setstate__(state)


class CvxpyClassifier(ClassifierMixin, CvxpyEstimator):
    """A classifier that you have written in CVXPY, with a certified fit.

    Parameters
    ----------
    model : callable
        `model(X, y, **parameters)` returns a `cvxpy.Problem` and its `score`, as `from_cvxpy` takes them. y is −1 and
        +1 for two classes, and else 0 to k − 1. The score is one number for each row, or one for each class.
    **parameters
        They are passed to `model`, and are the estimator's own parameters for a search.

    Attributes
    ----------
    classes_ : ndarray
        The sorted labels.
    variables_ : dict
        The value of each of the problem's variables, by its name.
    reports_ : tuple of KKTReport
        The one certificate.

    Examples
    --------
    >>> import cvxpy as cp
    >>> from svm_cvx.estimator import CvxpyClassifier
    >>> def soft_margin(X, y, C):
    ...     w, b = cp.Variable(X.shape[1]), cp.Variable()
    ...     loss = cp.sum(cp.pos(1 - cp.multiply(y, X @ w + b)))
    ...     return cp.Problem(cp.Minimize(cp.norm(w) + C * loss)), lambda rows: rows @ w + b
    >>> CvxpyClassifier(soft_margin, C=10).fit([[0], [1], [3]], ["no", "no", "yes"]).predict([[2.5]]).tolist()
    ['yes']
    """

    def _targets(self, y: Vector) -> Vector:
        check_classification_targets(y)
        self.classes_, class_indices = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise InputError("y has only one class, and a classifier needs two or more.")
        return 2.0 * class_indices - 1 if len(self.classes_) == 2 else class_indices

    def _require_shape(self, scores: Vector) -> None:
        count = len(self.classes_)
        if scores.shape[1:] != (count,) and (scores.ndim > 1 or count > 2):
            raise InputError(
                f"y has {count} classes, but the score gives {scores[0].size} for each row. Give one for each class, "
                "or put a model of two classes in scikit-learn's OneVsRestClassifier."
            )

    def decision_function(self, X: Any) -> Vector:
        """Return the scores of the rows X: one that is positive for the second of two classes, or else one for each."""
        scores = self._scores_of(X)
        return scores[:, 1] - scores[:, 0] if scores.shape[1:] == (2,) else scores

    def predict(self, X: Any) -> Vector:
        """Return a label for each row of X. As in `SVC`, a score of 0 goes to the second of two classes."""
        scores = self.decision_function(X)
        return self.classes_[(scores >= 0).astype(np.intp) if scores.ndim == 1 else scores.argmax(axis=1)]


class CvxpyRegressor(RegressorMixin, CvxpyEstimator):
    """A regression that you have written in CVXPY, with a certified fit.

    Parameters
    ----------
    model : callable
        `model(X, y, **parameters)` returns a `cvxpy.Problem` and its `score`, as `from_cvxpy` takes them. The score is
        the prediction: one number for each row.
    **parameters
        They are passed to `model`, and are the estimator's own parameters for a search.

    Attributes
    ----------
    variables_ : dict
        The value of each of the problem's variables, by its name.
    reports_ : tuple of KKTReport
        The one certificate.

    Examples
    --------
    >>> import cvxpy as cp
    >>> from svm_cvx.estimator import CvxpyRegressor
    >>> def minimax(X, y):
    ...     w, b = cp.Variable(X.shape[1]), cp.Variable()
    ...     return cp.Problem(cp.Minimize(cp.norm_inf(X @ w + b - y))), lambda rows: rows @ w + b
    >>> CvxpyRegressor(minimax).fit([[0], [1], [2]], [0, 2, 2]).predict([[3]]).round(6).tolist()
    [3.5]
    """

    def _targets(self, y: Vector) -> Vector:
        return y.astype(np.float64)

    def _require_shape(self, scores: Vector) -> None:
        if scores.ndim > 1:
            raise InputError(f"The score gives {scores.shape[1]} numbers for each row, but a regression needs one.")

    def predict(self, X: Any) -> Vector:
        """Return the model's score for each row of X."""
        return self._scores_of(X)


def _require_accepts(model: Any, parameters: dict[str, Any], is_complete: bool) -> None:
    """Raise `InputError` unless `model` accepts these parameters. With `is_complete`, it must also need no others."""
    try:
        signature = inspect.signature(model)
        bind = signature.bind if is_complete else signature.bind_partial
        bind(None, None, **parameters)
    except TypeError as error:
        raise InputError(f"model cannot be called as model(X, y, **parameters): {error}.") from None


def linear_model(estimator: CvxpyEstimator) -> Model:
    """Return the model that `save_model` writes for this estimator, whose score must be affine."""
    classes = getattr(estimator, "classes_", None)
    predictor = estimator._scores.as_linear(classes)  # noqa: SLF001
    names = validation.fitted_names(estimator)
    return Model(
        classes, predictor, estimator.reports_, names, against_rest=np.ndim(predictor.b) > 0, zero_to_second=True
    )
