"""A scikit-learn classifier whose fits are certified."""

import math
import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data

from svm_cvx.backends.registry import Choice
from svm_cvx.base.arrays import Indices, Matrix, Vector
from svm_cvx.base.errors import InputError, UnsupportedError
from svm_cvx.data import containers, validation
from svm_cvx.data.own_rows import OwnRows, copy_for_user
from svm_cvx.formulations.soft_margin import primal_of
from svm_cvx.kernels import named
from svm_cvx.kernels.functions import rows_for
from svm_cvx.prediction.model import Model, Training, pairs
from svm_cvx.prediction.predictors import Predictor
from svm_cvx.prediction.records import from_record, to_record
from svm_cvx.solution import Solution, predictor_of
from svm_cvx.solving.outcome import Status

__all__ = ["SVC"]

_FLOATS = [np.float64, np.float32]


class SVC(ClassifierMixin, BaseEstimator):
    """Like scikit-learn's `SVC`, solved to a certified relative duality gap of `tol`.

    `C=inf` is the hard margin, and `p` the exponent of the slacks. `constraints` is a function as for
    `Formulation.subject_to`. Several classes go one against one, and `reports_` has a KKT report for each pair.
    """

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

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, y = self._training_data(X, y)
        check_classification_targets(y)
        given = validation.row_weights(sample_weight, len(y))
        classes, weights = self._classes_and_weights(y, given)
        self._warn_of_unused(weights)
        if self.kernel == "precomputed" and X.shape[0] != X.shape[1]:
            raise InputError(f"A precomputed kernel must be square, but X has shape {X.shape}.")
        kernel = named.from_parameters(self.kernel, self.gamma, self.degree, self.coef0, X, given)
        fits = []
        for pair in pairs(len(classes)):
            rows = np.flatnonzero(np.isin(y, classes[list(pair)]) & (weights > 0))
            fits.append((rows, self._solve(X, y, weights, rows, kernel)))
        self.classes_ = classes
        self.reports_ = tuple(solution.report for _, solution in fits)
        self._model = Model(
            classes,
            tuple(self._classifier(solution, rows, len(y)) for rows, solution in fits),
            self.reports_,
            validation.fitted_names(self),
            Training(
                self.C,
                self.p,
                bool(self.fit_intercept),
                self.constraints is None and bool((weights == 1).all()),
            ),
        )
        self._set_support(X, y, fits)
        return self

    def decision_function(self, X: Any) -> Vector:
        X = self._validated(X)
        return self._model.decision_function(X)

    def predict(self, X: Any) -> Vector:
        X = self._validated(X)
        return self._model.predict(X)

    @property
    def coef_(self) -> Vector:
        check_is_fitted(self)
        if self._model.predictors[0].kernel != "linear":
            raise AttributeError("coef_ exists only for a linear kernel.")
        return self._orientation * np.array([classifier.weights for classifier in self._model.predictors])

    @property
    def _orientation(self) -> int:
        """scikit-learn's attributes are positive for the second of two classes, but the first of each pair of more."""
        return 1 if len(self.classes_) == 2 else -1

    def _training_data(self, X: Any, y: Any) -> tuple[Matrix, Vector]:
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
        check_is_fitted(self)
        if isinstance(centres := self._model.predictors[0].centres, OwnRows):
            return centres.alike(validation.in_order(_loaded(X), self._model.feature_names))
        return validate_data(self, _for_scikit_learn(X, "X"), accept_sparse="csr", dtype=_FLOATS, reset=False)

    def _warn_of_unused(self, weights: Vector) -> None:
        """A hard margin has no use for p or for weights, except that a weight of zero drops its row."""
        given = {"p": self.p != 1, "sample_weight or class_weight": not np.isin(weights, (0, 1)).all()}
        for name, is_given in given.items():
            if is_given and math.inf == self.C:
                message = f"With C=inf there are no slacks for {name} to act on. Give a finite C, or leave it out."
                warnings.warn(message, stacklevel=3)

    def _classes_and_weights(self, y: Vector, given: Vector) -> tuple[Vector, Vector]:
        """A row of weight zero counts as absent, as does a class of such rows."""
        used = given > 0
        if not used.any():
            raise InputError("Every sample_weight is zero. Give some rows a positive weight.")
        classes, places = np.unique(y[used], return_inverse=True)
        if len(classes) == 1:
            raise InputError(f"y has only one class, {classes[0]}. An SVM needs rows of two classes.")
        if len(classes) > 2 and self.constraints is not None:
            raise UnsupportedError("Constraints on w need two classes, since each pair has a w of its own.")
        if self.class_weight == "balanced":
            factors = given.sum() / (len(classes) * np.bincount(places, given[used]))
        else:
            factors = compute_class_weight(self.class_weight, classes=classes, y=y[used])
        if not (factors > 0).all():
            raise InputError("A class_weight is not positive. To leave a class out, drop its rows.")
        weights = given.copy()
        weights[used] *= factors[places]
        return classes, weights

    def _solve(self, X: Matrix, y: Vector, weights: Vector, rows: Indices, kernel: named.Kernel) -> Solution:
        if len(rows) < len(y):
            X, y, weights = X[rows][:, rows] if kernel == "precomputed" else X[rows], y[rows], weights[rows]
        form = primal_of(X, y, kernel, self.C, self.p, self.fit_intercept, weights)
        if self.constraints is not None:
            names = validation.fitted_names(self)
            form = replace(form, sample=replace(form.sample, feature_names=names)).subject_to(self.constraints)
        options = {"cache_size": self.cache_size}
        solution = form.solve(
            self.backend, tol=self.tol, time_limit=self.time_limit, strict=False, solver_options=options
        )
        if solution.status != Status.OPTIMAL:
            warnings.warn(
                f"The fit of {solution.classes[0]} against {solution.classes[1]} is not certified: its relative "
                f"gap is {solution.report.gap:.2g}, and tol is {self.tol:g}. {' '.join(solution.report.notes)}",
                ConvergenceWarning,
                stacklevel=3,
            )
        return solution

    def _classifier(self, solution: Solution, rows: Indices, all_rows: int) -> Predictor:
        classifier = replace(predictor_of(solution), feature_names=None)
        if self.kernel != "precomputed":
            return classifier
        return replace(classifier, weights=np.bincount(rows, classifier.weights, all_rows))

    def _set_support(self, X: Matrix, y: Vector, fits: list[tuple[Indices, Solution]]) -> None:
        """In scikit-learn's layout: grouped by class, with a coefficient against each of the other classes."""
        count, coefficients = len(self.classes_), np.zeros((len(self.classes_) - 1, len(y)))
        for (first, second), (rows, solution) in zip(pairs(count), fits, strict=True):
            signs = solution.formulation.sample.terms.signs
            coefficients[np.where(signs > 0, first, second - 1), rows] = self._orientation * signs * solution.alpha
        support = np.flatnonzero(coefficients.any(axis=0))
        places = np.searchsorted(self.classes_, y[support])
        self.support_ = support[np.argsort(places, kind="stable")]
        self.n_support_ = np.bincount(places, minlength=count)
        self.support_vectors_ = np.empty((0, 0)) if self.kernel == "precomputed" else copy_for_user(X[self.support_])
        self.dual_coef_ = coefficients[:, self.support_]
        self.intercept_ = self._orientation * np.array([solution.b for _, solution in fits])

    def __getstate__(self) -> dict[str, Any]:
        """The model travels in the versioned format, so that a pickle names no class that may move or change."""
        state = dict(super().__getstate__())
        if "_model" in state:
            state["_record"] = to_record(state.pop("_model"))
            del state["reports_"]
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_record" in state:
            state = dict(state)
            try:
                model = from_record(*state.pop("_record"))
            except InputError as error:
                raise InputError(f"The pickled {type(self).__name__} cannot be loaded: {error}") from None
            state |= {"_model": model, "reports_": model.reports}
        super().__setstate__(state)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = self.kernel == "precomputed"
        return tags


def fitted_model(estimator: SVC) -> Model:
    """What is saved of it."""
    return estimator._model  # noqa: SLF001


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
