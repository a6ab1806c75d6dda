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
from svm_cvx.estimator.choices import in_few_digits
from svm_cvx.estimator.inputs import FLOATS, for_scikit_learn, is_valid_array, row_weights
from svm_cvx.estimator.pickling import VersionedEstimator
from svm_cvx.estimator.posing import Posed
from svm_cvx.estimator.problems import Fits, Problems
from svm_cvx.estimator.settings import OfSolving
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

_PROBES = 32  # rows, whose scores stand for those of all
# Programs filter scikit-learn's warning by these words, so they stay as they are.
_STOPPED = (
    "Solver terminated early (max_iter={}).  Consider pre-processing your data with StandardScaler or MinMaxScaler. "
)


class Estimator(OfSolving, VersionedEstimator, ABC):
    _predictor_type: ClassVar[type[Predictor]]

    @abstractmethod
    def _training(self) -> Training:
        """The problem that the parameters ask for."""

    @abstractmethod
    def _pose(self, y: Vector, weights: Vector) -> Posed: ...

    @abstractmethod
    def _kernel(self, X: Matrix, weights: Vector) -> Kernel: ...

    @abstractmethod
    def _adopt(self, X: Matrix, kernel: Kernel, posed: Posed, fits: Fits) -> Self:
        """Set the fitted attributes."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Solve to a certified gap of `tol`. A fit that is not certified raises a `ConvergenceWarning`."""
        self._fit(X, y, sample_weight)
        return self

    def predict(self, X: Any) -> Vector:
        """A label or a value for each row."""
        X = self._validated(X)
        return self._as_set().predict(X)

    # From the arguments to the answers.

    def _fit(self, X: Any, y: Any, sample_weight: Any) -> Fits:
        X, y = self._training_data(X, y)
        weights = row_weights(sample_weight, len(y))
        posed, kernel = self._pose(y, weights), self._kernel(X, weights)
        trainer = self._trainer(X, posed, kernel)
        if self.verbose:
            with tqdm(total=len(posed.problems), unit="fit", leave=False) as bar:
                fits = self._solved(replace(trainer, done=bar.update), posed)
            print(legible("\n".join(_account(posed, fits, k) for k in range(len(posed.problems)))))
        else:
            fits = self._solved(trainer, posed)
        self._warn_of_uncertified(posed, fits)
        self._adopt(X, kernel, posed, fits)
        return fits

    def _training_data(self, X: Any, y: Any) -> tuple[Matrix, Vector]:
        if is_valid_array(X) and is_valid_array(y, 1) and len(y) == len(X):
            self.__dict__.pop("feature_names_in_", None)
            self.n_features_in_ = X.shape[1]
            return X, y
        X, y = for_scikit_learn(X, "X"), for_scikit_learn(y, "y")
        return validate_data(self, X, y, accept_sparse="csr", dtype=self._training_types())

    def _training_types(self) -> list[Any]:
        """Rows of another type are converted to the first."""
        return FLOATS

    def _validated(self, X: Any) -> Matrix:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        if is_valid_array(X) and X.shape[1] == self.n_features_in_ and self._model.feature_names is None:
            return X
        return validate_data(self, for_scikit_learn(X, "X"), accept_sparse="csr", dtype=FLOATS, reset=False)

    def _trainer(self, X: Matrix, posed: Posed, kernel: Kernel) -> Trainer:
        build = partial(self._reduction, replace(self._training(), class_weights=posed.class_weights))
        limit = validation.whole_number(self.max_iter, "max_iter", at_least=-1)
        limits = self.time_limit, math.inf if limit < 0 else limit
        backend = self._backend()
        trainer = Trainer(X, posed.places, kernel, build, self._chosen, posed.where, backend, self.tol, *limits)
        trainer.may_solve_jointly = self._may_solve_jointly(posed)
        return trainer

    def _backend(self) -> Backend | None:
        """None for "auto"."""
        if self.backend == "auto":
            return None
        from svm_cvx.api.formulation import backend_of  # loads every back end

        return backend_of(self.backend)

    def _may_solve_jointly(self, posed: Posed) -> bool:
        """Whether its problems suit `smo`, and its model needs no more of them than a joint solve gives."""
        return False

    def _reduction(self, training: Training, X: Any, problems: Problems, kernel: Kernel, C: float) -> Reduction:
        kernel = wrapped_like(getattr(self, "kernel", None), kernel)
        return problem_of(replace(training, C=C), X, problems.y, kernel, problems.weights)

    def _chosen(self, result: Result) -> Result:
        """Which of the certified points near this one it keeps."""
        return in_few_digits(result)

    def _solved(self, trainer: Trainer, posed: Posed) -> Fits:
        return trainer.fit(posed.problems, [self._training().C])[0]

    # From the answers to the attributes.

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

    def _as_set(self) -> Model:
        """The model, under those parameters and attributes that may change after a fit."""
        self._rename_classes()
        return self._model

    def _rename_classes(self) -> None:
        """As in scikit-learn, labels that are assigned to `classes_` replace the fitted ones, in their order."""
        model = self._model
        if not isinstance(model.predictor, Classifier) or self.classes_ is model.classes:
            return
        if (labels := np.array(self.classes_)).shape != model.classes.shape:
            raise InputError(f"classes_ needs {len(model.classes)} labels, one for each class.")
        self._model = replace(model, classes=labels, predictor=replace(model.predictor, classes=labels))
        self.classes_ = labels

    def __getstate__(self) -> dict[str, Any]:
        """The model travels in the versioned format, so that a pickle names no class that may move or change.

        Attributes that only repeat it stay behind.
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
    """Why it does not certify. If the gap is small enough, a condition must have failed."""
    failed = [name for name, condition in report.conditions.items() if not condition and report.gap <= report.tol]
    return [*(f"The condition {name!r} fails: {report.conditions[name].evidence}." for name in failed), *report.notes]


def _account(posed: Posed, fits: Fits, k: int) -> str:
    report = fits.reports[k]
    return (
        f"{posed.name_of(k)} is {'' if report.ok else 'not '}certified: objective {report.primal_objective:.10g}, "
        f"relative gap {report.gap:.1e}, {fits.iterations[k]:,} iterations, by {fits.credits[k]}."
    )


def predictor_of(
    kind: type[Predictor], classes: Any, X: Matrix, kernel: Kernel, fits: Fits, support: Vector
) -> Predictor:
    """With a score for each problem. `support` puts the centres in an order."""
    b = fits.offsets if len(fits.offsets) > 1 else float(fits.offsets[0])
    if kernel == "linear":
        predictor = kind(classes, kernel, np.column_stack(list(fits.w)) if len(fits.w) > 1 else fits.w[0], b)
    elif kernel == "precomputed":
        predictor = kind(classes, kernel, fits.by_row(np.arange(X.shape[0])), b)
    else:
        if not isinstance(centres := validation.matrix(X[support]), OwnRows):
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
    """For each function: the margin of 1, unless tiny features or a tiny C keep all scores far below it."""
    weights = linear.weights[: X.shape[1]]  # without that of a constant feature
    largest = np.abs(X[:: 1 + X.shape[0] // _PROBES] @ weights).max(axis=0)
    return np.where(largest > 0, np.minimum(largest, 1.0), 1.0)


def fitted_model(estimator: Estimator) -> Model:
    """What is saved of it."""
    return estimator._as_set()  # noqa: SLF001


def training_of(estimator: Estimator) -> Training:
    return estimator._training()  # noqa: SLF001


def fits_of(estimator: Estimator, X: Any, y: Any) -> Fits:
    """Fit it, and tell how each problem went."""
    return estimator._fit(X, y, None)  # noqa: SLF001


def solutions_of(estimator: Estimator, X: Matrix, fits: Fits) -> Iterator["Solution"]:
    """Each problem of a fit by pairs of classes, with the point that the fit reached."""
    from svm_cvx.api.formulation import Formulation  # loads every back end

    training, kernel = training_of(estimator), fitted_model(estimator).predictor.kernel
    for k in range(len(fits.problems)):
        fit = fits.take(np.array([k]))
        rows = X[fit.problems.rows]
        formulation = Formulation(estimator._reduction(training, rows, fit.problems, kernel, training.C))  # noqa: SLF001
        alpha, factor = np.abs(fit.coefficients), 1.0
        if nu := getattr(formulation, "nu", None):  # the fit has divided the point by ρ, and Σα = νS undoes that
            factor = nu * formulation.sample_weight.sum() / (alpha.sum() or 1.0)
        w = None if fit.w[0] is None else factor * fit.w[0]
        yield formulation.solution_from(w, factor * fit.offsets[0], factor * alpha, tol=estimator.tol)
