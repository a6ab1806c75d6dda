"""What the estimators share: reading scikit-learn's arguments, the fitted attributes, and pickling."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data

from svm_cvx.backends.registry import Choice
from svm_cvx.base.arrays import Indices, Matrix, Vector
from svm_cvx.base.errors import InputError
from svm_cvx.data import containers, validation
from svm_cvx.data.own_rows import OwnRows, copy_for_user
from svm_cvx.estimator.problems import Fits, Problems
from svm_cvx.estimator.training import Trainer
from svm_cvx.formulations.base import Formulation
from svm_cvx.kernels import named
from svm_cvx.kernels.functions import rows_for
from svm_cvx.prediction.model import Model, Training
from svm_cvx.prediction.pairs import pairs
from svm_cvx.prediction.predictors import Predictor
from svm_cvx.prediction.records import from_record, to_record

_FLOATS = [np.float64, np.float32]


@dataclass(frozen=True, eq=False)
class Posed:
    """The problems of one fit. Rows of weight zero are in none."""

    classes: Any  # None in regression
    places: Indices  # of each row's class among those
    problems: Problems
    is_weighted: bool


class Estimator(BaseEstimator, ABC):
    C: float
    p: float
    kernel: Any
    gamma: float | str
    degree: int
    coef0: float
    fit_intercept: bool
    constraints: Callable[[Mapping[str, Any]], Any] | None
    tol: float
    backend: Choice
    time_limit: float | None
    cache_size: float

    _predictor_type: ClassVar[type[Predictor]]

    @abstractmethod
    def _pose(self, y: Vector, weights: Vector) -> Posed: ...

    @abstractmethod
    def _textbook(self, X: Any, problems: Problems, kernel: named.Kernel, C: float) -> Formulation: ...

    @abstractmethod
    def _training(self, is_plain: bool) -> Training: ...

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Solve to a certified gap of `tol`. A fit that is not certified raises a `ConvergenceWarning`."""
        X, y = self._training_data(X, y)
        weights = validation.some_weights(sample_weight, len(y))
        posed, kernel = self._pose(y, weights), self._kernel(self.gamma, X, weights)
        [fits] = self._trainer(X, posed.places, kernel).fit(posed.problems, [self.C])
        self._warn_of_uncertified(posed, fits)
        return self._adopt(X, kernel, posed, fits)

    def predict(self, X: Any) -> Vector:
        """A label or a value for each row."""
        X = self._validated(X)
        return self._model.predict(X)

    @property
    def coef_(self) -> Vector:
        check_is_fitted(self)
        if self._model.predictor.kernel != "linear":
            raise AttributeError("coef_ exists only for a linear kernel.")
        return self._orientation * np.atleast_2d(self._model.predictor.weights.T)

    @property
    def _orientation(self) -> int:
        """scikit-learn's attributes are positive for the second of two classes, but the first of each pair of more."""
        return 1 if self._model.predictor.weights.ndim == 1 else -1

    # From the arguments to the problems.

    def _training_data(self, X: Any, y: Any) -> tuple[Matrix, Vector]:
        if _is_plain(X) and _is_plain(y, 1) and len(y) == len(X) and not named.is_function(self.kernel):
            self.__dict__.pop("feature_names_in_", None)
            self.n_features_in_ = X.shape[1]
            return X, y
        y = _for_scikit_learn(y, "y")
        if named.is_function(self.kernel) and isinstance(rows := rows_for(self.kernel, _loaded(X)), OwnRows):
            y = validate_data(self, y=y)
            check_consistent_length(np.arange(rows.shape[0]), y)
            # scikit-learn would take the length of a list's first item for the number of features.
            columns = pd.DataFrame(columns=validation.column_names(X) or range(rows.width))
            validate_data(self, columns, skip_check_array=True)
            return rows, y
        return validate_data(self, _for_scikit_learn(X, "X"), y, accept_sparse="csr", dtype=_FLOATS)

    def _validated(self, X: Any) -> Matrix:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        if isinstance(centres := self._model.predictor.centres, OwnRows):
            return centres.alike(validation.in_order(_loaded(X), self._model.feature_names))
        if _is_plain(X) and X.shape[1] == self.n_features_in_ and self._model.feature_names is None:
            return X
        return validate_data(self, _for_scikit_learn(X, "X"), accept_sparse="csr", dtype=_FLOATS, reset=False)

    def _kernel(self, gamma: float | str, X: Matrix, weights: Vector) -> named.Kernel:
        if self.kernel == "precomputed" and X.shape[0] != X.shape[1]:
            raise InputError(f"A precomputed kernel must be square, but X has shape {X.shape}.")
        return named.from_parameters(self.kernel, gamma, self.degree, self.coef0, X, weights)

    def _trainer(self, X: Matrix, places: Indices, kernel: named.Kernel) -> Trainer:
        return Trainer(X, places, kernel, self._formulation, self.backend, self.tol, self.time_limit, self.cache_size)

    def _formulation(self, X: Any, problems: Problems, kernel: named.Kernel, C: float) -> Formulation:
        form = self._textbook(X, problems, kernel, C)
        if self.constraints is None:
            return form
        sample = replace(form.sample, feature_names=validation.fitted_names(self))
        return replace(form, sample=sample).subject_to(self.constraints)

    # From the answers to the attributes.

    def _warn_of_uncertified(self, posed: Posed, fits: Fits) -> None:
        for k, report in enumerate(fits.reports):
            if not report.ok:
                classes = () if posed.classes is None else posed.classes[np.array(pairs(len(posed.classes)))[:, k]]
                warnings.warn(
                    f"The fit{' of ' * bool(len(classes))}{' against '.join(map(str, classes))} is not certified: its "
                    f"relative gap is {report.gap:.2g}, and tol is {self.tol:g}. {' '.join(report.notes)}",
                    ConvergenceWarning,
                    stacklevel=3,
                )

    def _adopt(self, X: Matrix, kernel: named.Kernel, posed: Posed, fits: Fits) -> Self:
        """The support vectors are in scikit-learn's order, which groups them by class."""
        support = fits.support
        self.support_ = support = support[posed.places[support].argsort(kind="stable")]
        self.n_support_ = np.bincount(posed.places[support], minlength=posed.places.max() + 1)
        self.support_vectors_ = np.empty((0, 0)) if kernel == "precomputed" else copy_for_user(X[support])
        predictor = predictor_of(self._predictor_type, posed.classes, X, kernel, fits, support)
        training = self._training(self.constraints is None and not posed.is_weighted)
        self._set_model(Model(posed.classes, predictor, tuple(fits.reports), validation.fitted_names(self), training))
        self._centres_are_support = predictor.centres is not None
        self.dual_coef_ = self._dual_coef(predictor.weights if self._centres_are_support else fits.by_row(support))
        return self

    def _set_model(self, model: Model) -> None:
        self._model, self.reports_ = model, model.reports
        self.intercept_ = self._orientation * np.ravel(model.predictor.b)
        if model.classes is not None:
            self.classes_ = model.classes

    def _dual_coef(self, coefficients: Matrix) -> Vector:
        """From support vectors × pairs to scikit-learn's layout: a coefficient against each of the other classes."""
        if coefficients.ndim == 1:
            return coefficients[None].copy()
        count = len(self.n_support_)
        (firsts, seconds), table = pairs(count), np.zeros((count - 1, coefficients.shape[0]))
        pair, values = coefficients.indices, coefficients.data
        vectors = np.arange(coefficients.shape[0]).repeat(np.diff(coefficients.indptr))
        table[np.where(values > 0, firsts[pair], seconds[pair] - 1), vectors] = -values
        return table

    def __getstate__(self) -> dict[str, Any]:
        """The model travels in the versioned format, so that a pickle names no class that may move or change.

        Attributes that only repeat it stay behind.
        """
        state = dict(super().__getstate__())
        if "_model" in state:
            state["_record"] = to_record(state.pop("_model"))
            for name in ("reports_", "intercept_", "classes_"):
                state.pop(name, None)
        if state.get("_centres_are_support"):
            del state["dual_coef_"]
            if not isinstance(self._model.predictor.centres, OwnRows):
                state["support_vectors_"] = self.support_vectors_[:0]  # for its type
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        record = state.pop("_record", None)
        super().__setstate__(state)
        if record is None:
            return
        try:
            self._set_model(from_record(*record))
        except InputError as error:
            raise InputError(f"The pickled {type(self).__name__} cannot be loaded: {error}") from None
        if state.get("_centres_are_support"):
            predictor, like = self._model.predictor, state["support_vectors_"]
            self.dual_coef_ = self._dual_coef(predictor.weights)
            centres: Any = predictor.centres
            if not isinstance(centres, OwnRows):
                self.support_vectors_ = (type(like)(centres) if sparse.issparse(like) else centres).astype(like.dtype)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = self.kernel == "precomputed"
        return tags


def predictor_of(
    kind: type[Predictor], classes: Any, X: Matrix, kernel: named.Kernel, fits: Fits, support: Indices
) -> Predictor:
    """With a score for each problem. `support` puts the centres in an order."""
    b = fits.offsets if len(fits.offsets) > 1 else float(fits.offsets[0])
    if kernel == "linear":
        return kind(classes, kernel, np.column_stack(list(fits.w)) if len(fits.w) > 1 else fits.w[0], b)
    if kernel == "precomputed":
        return kind(classes, kernel, fits.by_row(np.arange(X.shape[0])), b)
    if not isinstance(centres := validation.matrix(X[support]), OwnRows):
        centres = centres.astype(np.float64, copy=False)
    return kind(classes, kernel, fits.by_row(support), b, centres)


def fitted_model(estimator: Estimator) -> Model:
    """What is saved of it."""
    return estimator._model  # noqa: SLF001


def _is_plain(values: Any, dimensions: int = 2) -> bool:
    """Whether scikit-learn's validation would pass them as they are. It takes as long as a small prediction."""
    if type(values) is not np.ndarray or values.ndim != dimensions or values.size == 0:
        return False
    if values.dtype in _FLOATS:
        return bool(np.isfinite(values).all())
    return dimensions == 1 and values.dtype.kind in "biuU"


def _loaded(values: Any) -> Any:
    """In memory. joblib hands its workers memory maps, whatever the user gave."""
    if containers.is_dask(values):
        return values.compute()
    return np.asarray(values) if isinstance(values, np.memmap) else values


def _for_scikit_learn(values: Any, name: str) -> Any:
    """Its validation would drop a mask, and the column names of the tables that it does not know."""
    if isinstance(values, pd.DataFrame):
        return values
    names, cells = containers.column_names(values), _loaded(containers.cells(values, name))
    if names and name == "X":
        return pd.DataFrame(validation.real_array(cells, name), columns=names, copy=False)
    return np.asarray(cells) if isinstance(cells, np.matrix) else cells
