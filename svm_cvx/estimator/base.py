"""What all estimators share: the steps of a fit, its certificates, and pickling."""

import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted, validate_data
from tqdm import tqdm

from svm_cvx.backends.protocol import Backend
from svm_cvx.base.arrays import Matrix, Vector
from svm_cvx.base.console import legible
from svm_cvx.base.errors import InputError
from svm_cvx.data import validation
from svm_cvx.data.own_rows import OwnRows
from svm_cvx.estimator.choices import without_roundoff
from svm_cvx.estimator.inputs import FLOATS, for_scikit_learn, is_valid_array, row_weights
from svm_cvx.estimator.pickling import VersionedEstimator
from svm_cvx.estimator.posing import Posed
from svm_cvx.estimator.problems import Fits, Problems
from svm_cvx.estimator.settings import SolverParameters
from svm_cvx.estimator.training import Trainer
from svm_cvx.kernels.named import Kernel, wrapped_like
from svm_cvx.kkt.report import KKTReport
from svm_cvx.prediction.model import Model, Training
from svm_cvx.prediction.predictors import Classifier, Detector, Predictor, Regressor
from svm_cvx.prediction.records import from_record, to_record
from svm_cvx.recipes import problem_of
from svm_cvx.reduction.protocol import Reduction
from svm_cvx.solving.result import Result

if TYPE_CHECKING:
    from svm_cvx.api.solution import Solution

_PROBES = 32  # the number of rows from which the typical size of a score is estimated
# Programs filter scikit-learn's warning by these words, so they stay as they are.
_STOPPED = (
    "Solver terminated early (max_iter={}).  Consider pre-processing your data with StandardScaler or MinMaxScaler. "
)


class Estimator(SolverParameters, VersionedEstimator, ABC):
    """The base of the estimators. A fit runs `_training`, `_pose`, `_solved` and `_adopt`, which subclasses supply."""

    _predictor_type: ClassVar[type[Predictor]]

    @abstractmethod
    def _training(self) -> Training:
        """Return the builder and the parameters of the problem that the estimator's parameters ask for."""

    @abstractmethod
    def _pose(self, y: Vector, weights: Vector) -> Posed:
        """Return the problems to solve: one, one for each pair of classes, or one for each class."""

    @abstractmethod
    def _kernel(self, X: Matrix, weights: Vector) -> Kernel:
        """Return the kernel, with a gamma such as "scale" computed from these rows."""

    @abstractmethod
    def _adopt(self, X: Matrix, kernel: Kernel, posed: Posed, fits: Fits) -> Self:
        """Set the fitted attributes."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Solve the training problem to a certified relative duality gap of `tol`.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The training rows. With `kernel="precomputed"`, their square kernel matrix.
        y : array-like of shape (n_samples,)
            The labels, or in regression the targets.
        sample_weight : array-like of shape (n_samples,) or float, optional
            Weights that are not negative. In the problem, a weight of k equals k copies of the row.

        Returns
        -------
        self
            The fitted estimator. Its `reports_` holds the certificates.

        Warns
        -----
        ConvergenceWarning
            For each problem that is not certified.
        """
        self._fit(X, y, sample_weight)
        return self

    def predict(self, X: Any) -> Vector:
        """Return a label for each row, or in regression a value.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows. With `kernel="precomputed"`, their kernel values against the training rows.

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        X = self._validated(X)
        return self._current_model().predict(X)

    # Validating the data, and solving the problems.

    def _fit(self, X: Any, y: Any, sample_weight: Any) -> Fits:
        X, y = self._training_data(X, y)
        weights = row_weights(sample_weight, len(y))
        posed = self._pose(y, weights)
        kernel = self._kernel(X, weights)
        trainer = self._trainer(X, posed, kernel)
        if self.verbose:
            with tqdm(total=len(posed.problems), unit="fit", leave=False) as bar:
                fits = self._solved(replace(trainer, done=bar.update), posed)
            print(legible("\n".join(_summary(posed, fits, k) for k in range(len(posed.problems)))))
        else:
            fits = self._solved(trainer, posed)
        self._warn_of_uncertified(posed, fits)
        self._adopt(X, kernel, posed, fits)
        self._calibrate(X, kernel, posed, weights)
        return fits

    def _training_data(self, X: Any, y: Any) -> tuple[Matrix, Vector]:
        """Return the validated X and y, and record the number and the names of the features."""
        if is_valid_array(X) and is_valid_array(y, 1) and len(y) == len(X):
            self.__dict__.pop("feature_names_in_", None)
            self.n_features_in_ = X.shape[1]
            return X, y
        X, y = for_scikit_learn(X, "X"), for_scikit_learn(y, "y")
        return validate_data(self, X, y, accept_sparse="csr", dtype=self._training_types())

    def _training_types(self) -> list[Any]:
        """Return the types that X may keep. Any other type is converted to the first of these."""
        return FLOATS

    def _validated(self, X: Any) -> Matrix:
        """Return the rows to predict on, after checking them against the features of the fit."""
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        if is_valid_array(X) and X.shape[1] == self.n_features_in_ and self._model.feature_names is None:
            return X
        return validate_data(self, for_scikit_learn(X, "X"), accept_sparse="csr", dtype=FLOATS, reset=False)

    def _trainer(self, X: Matrix, posed: Posed, kernel: Kernel) -> Trainer:
        build = partial(self._reduction, self._training())
        max_iter = validation.whole_number(self.max_iter, "max_iter", at_least=-1)
        trainer = Trainer(
            X,
            posed.class_indices,
            kernel,
            build,
            self._preferred_optimum,
            posed.where,
            self._backend(),
            self.tol,
            self.time_limit,
            math.inf if max_iter < 0 else max_iter,
        )
        trainer.may_solve_jointly = self._may_solve_jointly(posed)
        return trainer

    def _backend(self) -> Backend | None:
        """Return the back end that the user named, or None for "auto"."""
        if self.backend == "auto":
            return None
        from svm_cvx.api.formulation import backend_of  # loads every back end

        return backend_of(self.backend)

    def _may_solve_jointly(self, posed: Posed) -> bool:
        """Return whether the problems suit the joint `smo`, whose results do not pass through `_preferred_optimum`."""
        return False

    def _reduction(self, training: Training, X: Any, problems: Problems, kernel: Kernel, C: float) -> Reduction:
        kernel = wrapped_like(getattr(self, "kernel", None), kernel)
        return problem_of(replace(training, C=C), X, problems.y, kernel, problems.weights)

    def _preferred_optimum(self, result: Result) -> Result:
        """Return the point that the model keeps, among the certified points near this result."""
        return without_roundoff(result)

    def _solved(self, trainer: Trainer, posed: Posed) -> Fits:
        return trainer.fit(posed.problems, [self._training().C])[0]

    # Turning the solutions into a model and fitted attributes.

    def _warn_of_uncertified(self, posed: Posed, fits: Fits) -> None:
        for k in (~fits.is_certified).nonzero()[0].tolist():
            report = fits.reports[k]
            stopped = _STOPPED.format(self.max_iter) if 0 <= self.max_iter <= fits.iterations[k] else ""
            warnings.warn(
                f"{stopped}{posed.name_of(k)} is not certified: its relative gap is {report.gap:.2g}, "
                f"and tol is {self.tol:g}. {' '.join(_reasons(report))}",
                ConvergenceWarning,
                stacklevel=4,
            )

    def _calibrate(self, X: Matrix, kernel: Kernel, posed: Posed, weights: Vector) -> None:
        """Fit the probabilities of the fitted model, if the estimator has such a parameter and it asks for them."""

    def _model_of(self, posed: Posed, predictor: Predictor, fits: Fits) -> Model:
        training = self._training()
        is_fully_specified = training.is_fully_specified and not posed.is_weighted
        training = replace(training, is_fully_specified=is_fully_specified, class_weights=posed.class_weights)
        names = validation.fitted_names(self)
        return Model(posed.classes, predictor, tuple(fits.reports), names, training, against_rest=posed.against_rest)

    def _set_model(self, model: Model) -> None:
        self._model = model
        self.reports_ = model.reports
        if isinstance(model.predictor, Classifier):
            self.classes_ = model.classes

    def _current_model(self) -> Model:
        """Return the model, updated for the parameters and attributes that a user may change after a fit."""
        self._rename_classes()
        return self._model

    def _rename_classes(self) -> None:
        """Replace the fitted labels by any that the user has assigned to `classes_`, as scikit-learn does."""
        model = self._model
        if not isinstance(model.predictor, Classifier) or self.classes_ is model.classes:
            return
        labels = np.array(self.classes_)
        if labels.shape != model.classes.shape:
            raise InputError(f"classes_ needs {len(model.classes)} labels, one for each class.")
        self._model = replace(model, classes=labels, predictor=replace(model.predictor, classes=labels))
        self.classes_ = labels

    def __getstate__(self) -> dict[str, Any]:
        """Return the state to pickle, without the attributes that only repeat the model.

        The model is stored as a versioned record, so that the pickle names no class that may move or change.
        """
        if self.__sklearn_is_fitted__():
            self._rename_classes()
        state = super().__getstate__()
        if "_model" in state:
            state["_record"] = to_record(state.pop("_model"))
            for name in ("reports_", "intercept_", "classes_"):
                state.pop(name, None)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        try:
            super().__setstate__(state)
            if "_record" in vars(self):
                self._set_model(from_record(*self.__dict__.pop("_record")))
        except InputError as error:
            raise InputError(f"The pickled {type(self).__name__} cannot be loaded: {error}") from None

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def _reasons(report: KKTReport) -> list[str]:
    """Return sentences on why the report does not certify. Failed conditions are named only if the gap is small."""
    failed = [name for name, condition in report.conditions.items() if not condition and report.gap <= report.tol]
    return [*(f"The condition {name!r} fails: {report.conditions[name].evidence}." for name in failed), *report.notes]


def _summary(posed: Posed, fits: Fits, k: int) -> str:
    """Return the line that `verbose=True` prints for problem k."""
    report = fits.reports[k]
    return (
        f"{posed.name_of(k)} is {'' if report.ok else 'not '}certified: objective {report.primal_objective:.10g}, "
        f"relative gap {report.gap:.1e}, {fits.iterations[k]:,} iterations, by {fits.credits[k]}."
    )


def predictor_of(
    kind: type[Predictor], classes: Any, X: Matrix, kernel: Kernel, fits: Fits, support: Vector
) -> Predictor:
    """Return a predictor with a score for each problem. `support` lists its centres, as rows of X and in order."""
    b = fits.offsets if len(fits.offsets) > 1 else float(fits.offsets[0])
    if kernel == "linear":
        predictor = kind(classes, kernel, np.column_stack(list(fits.w)) if len(fits.w) > 1 else fits.w[0], b)
    elif kernel == "precomputed":
        predictor = kind(classes, kernel, fits.by_row(np.arange(X.shape[0])), b)
    else:
        centres = validation.matrix(X[support])
        if not isinstance(centres, OwnRows):
            centres = centres.astype(np.float64, copy=False)
        predictor = kind(classes, kernel, fits.by_row(support), b, centres)
    if kind is Regressor:
        return predictor
    resolution = fits.resolutions.reshape(np.shape(b))
    if kind is Detector:
        return predictor.with_boundary_error(float(resolution))
    scale = _typical_scores(predictor, X) if kernel == "linear" else 1.0
    return replace(predictor, resolution=(resolution + predictor.resolution_at(scale))[()])


def _typical_scores(linear: Predictor, X: Matrix) -> Vector:
    """Return the typical size of each function's scores: 1, unless tiny features or a tiny C keep them all below 1."""
    weights = linear.weights[: X.shape[1]]  # leaves out the weight of the constant feature that stands for b, if any
    largest = np.abs(X[:: 1 + X.shape[0] // _PROBES] @ weights).max(axis=0)
    return np.where(largest > 0, np.minimum(largest, 1.0), 1.0)


def fitted_model(estimator: Estimator) -> Model:
    """Return the model of a fitted estimator, which is what `save_model` writes."""
    return estimator._current_model()  # noqa: SLF001


def training_of(estimator: Estimator) -> Training:
    """Return the builder and the parameters of the estimator's problem."""
    return estimator._training()  # noqa: SLF001


def fits_of(estimator: Estimator, X: Any, y: Any) -> Fits:
    """Fit the estimator, and return the solution and the report of each of its problems."""
    return estimator._fit(X, y, None)  # noqa: SLF001


def solutions_of(estimator: Estimator, X: Matrix, fits: Fits) -> Iterator["Solution"]:
    """Yield a `Solution` for each pair of classes of a fit, at the point that the fit reached."""
    from svm_cvx.api.formulation import Formulation  # loads every back end

    training = training_of(estimator)
    kernel = fitted_model(estimator).predictor.kernel
    for k in range(len(fits.problems)):
        fit = fits.take(np.array([k]))
        rows = X[fit.problems.rows]
        formulation = Formulation(estimator._reduction(training, rows, fit.problems, kernel, training.C))  # noqa: SLF001
        alpha = np.abs(fit.coefficients)
        factor = 1.0
        nu = getattr(formulation, "nu", None)
        if nu:  # the fit divided a ν-SVC's point by ρ, and the factor that restores Σα = ν·Σweights undoes that
            factor = nu * formulation.sample_weight.sum() / (alpha.sum() or 1.0)
        w = None if fit.w[0] is None else factor * fit.w[0]
        yield formulation.solution_from(w, factor * fit.offsets[0], factor * alpha, tol=estimator.tol)
