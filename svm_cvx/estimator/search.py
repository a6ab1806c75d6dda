"""Choosing C and γ by cross-validation.

For each γ, all folds and pairs of classes are solved together on one kernel matrix, and each C starts from the last.
Every cell is certified, so its score is that of a fit on its own.
"""

import inspect
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import dataclass
from itertools import groupby
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import check_scoring
from sklearn.model_selection import check_cv
from sklearn.utils import _safe_indexing, get_tags
from sklearn.utils.validation import check_is_fitted
from tqdm import tqdm

from svm_cvx.base.arrays import Indices, Matrix, Vector
from svm_cvx.base.errors import InputError
from svm_cvx.data import validation
from svm_cvx.estimator.base import Estimator, Posed, predictor_of
from svm_cvx.estimator.grid import C_POWERS, GAMMA_POWERS, axis, results_of
from svm_cvx.estimator.problems import Fits, Problems
from svm_cvx.kernels.named import Kernel

_OF_SEARCH = ("Cs", "gammas", "cv", "scoring", "progress")
# The fitted attributes that are those of the best estimator.
_OF_BEST = (
    *("classes_", "coef_", "dual_coef_", "feature_names_in_", "intercept_", "n_features_in_", "n_support_"),
    *("reports_", "support_", "support_vectors_"),
)


@dataclass(frozen=True, eq=False)
class Fold:
    """Its training rows are those that have a weight. A row that a splitter draws twice has twice its weight."""

    weights: Vector
    posed: Posed
    test: Indices


@dataclass(frozen=True, eq=False)
class Data:
    given: Any  # X as the user's scorer should get it
    X: Matrix
    y: Vector
    weights: Vector
    is_weighted: bool


class Search(BaseEstimator, ABC):
    Cs: Any
    gammas: Any
    cv: Any
    scoring: Any
    progress: bool
    kernel: Any

    _kind: ClassVar[type[Estimator]]
    _usual_scoring: ClassVar[str]

    @abstractmethod
    def _usual_scores(self, scores: Vector, classes: Any, y: Vector, weights: Vector) -> Vector:
        """For each C, from f(x) of rows × Cs × problems. A scorer would take longer than the fits."""

    def _scale_of_C(self, data: Data) -> float:
        return 1.0

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Score every cell of the grid, and fit the best to all rows. Weights count in the fits and in the scores."""
        model = self._model()
        rows, targets = model._training_data(X, y)
        data = Data(X, rows, targets, validation.some_weights(sample_weight, len(targets)), sample_weight is not None)
        places, folds = model._pose(targets, data.weights).places, list(self._folds(model, data, groups))
        (Cs, gammas), scorer = self._axes(model, data), self._scorer(model, data)
        rising, order = np.unique(Cs, return_inverse=True)
        table = np.empty((3, len(rising), len(gammas), len(folds)))
        total = len(rising) * len(gammas) * sum(len(fold.posed.problems) for fold in folds)
        with tqdm(total=total, unit="fit", disable=not self.progress) as bar:
            for j, gamma in enumerate(gammas):
                paths = _paths(model.set_params(gamma=gamma), rows, places, folds, rising.tolist(), bar.update)
                for k, (kernel, path) in enumerate(paths):
                    table[0, :, j, k] = self._scores(scorer, model, data, folds[k], kernel, path)
                    table[1, :, j, k] = [max(report.gap for report in fits.reports) for fits in path.values()]
                    table[2, :, j, k] = [not all(fits.reports) for fits in path.values()]
        cells = [{"C": C, "gamma": gamma} if self._has_gamma else {"C": C} for C in Cs for gamma in gammas]
        scores, gaps, failures = table[:, order].reshape(3, len(cells), -1)
        _warn_of_uncertified(cells, np.flatnonzero(failures.any(axis=1)), gaps)
        return self._refit(results_of(cells, scores, gaps), len(folds), X, y, sample_weight)

    def predict(self, X: Any) -> Vector:
        """As the best estimator does."""
        check_is_fitted(self)
        return self.best_estimator_.predict(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """By `scoring`."""
        check_is_fitted(self)
        weights = {} if sample_weight is None else {"sample_weight": sample_weight}
        return check_scoring(self.best_estimator_, self.scoring)(self.best_estimator_, X, y, **weights)

    def __getattr__(self, name: str) -> Any:
        if name in _OF_BEST and "best_estimator_" in vars(self):
            return getattr(self.best_estimator_, name)
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags = get_tags(self._model()).input_tags
        return tags

    def _model(self) -> Estimator:
        return self._kind(**{name: value for name, value in self.get_params(False).items() if name not in _OF_SEARCH})

    @property
    def _has_gamma(self) -> bool:
        return self.kernel in ("rbf", "poly")

    def _axes(self, model: Estimator, data: Data) -> tuple[list[float], list[Any]]:
        Cs = axis(self.Cs, "Cs", C_POWERS, self._scale_of_C(data))
        if self._has_gamma:
            scale = vars(model._kernel("scale", data.X, data.weights))["gamma"]
            return Cs, axis(self.gammas, "gammas", GAMMA_POWERS, scale, ("scale", "auto"))
        if self.gammas is not None:
            warnings.warn("gammas is ignored: only the kernels 'rbf' and 'poly' have a gamma.", stacklevel=3)
        return Cs, ["scale"]

    def _folds(self, model: Estimator, data: Data, groups: Any) -> Iterator[Fold]:
        splitter, rows = check_cv(self.cv, data.y, classifier=is_classifier(self)), np.arange(len(data.y))
        if not (splits := list(splitter.split(data.given, data.y, groups))):
            raise InputError("cv gives no folds. If it is a generator, it may have been used up: give a list.")
        for k, (train, test) in enumerate(splits):
            weights = data.weights * np.bincount(rows[train], minlength=len(rows))
            try:
                if not (weights.any() and data.weights[test].any()):
                    raise InputError("It has no row of positive weight to train on, or none to score.")
                yield Fold(weights, model._pose(data.y, weights), rows[test])
            except InputError as error:
                raise InputError(f"Fold {k} cannot be used. {error} Choose another cv.") from None

    def _scorer(self, model: Estimator, data: Data) -> Callable[[Estimator, Indices], float] | None:
        """From a fitted estimator and the held-out rows. None for the usual score."""
        if not (self.scoring is None or isinstance(self.scoring, str) or callable(self.scoring)):
            raise InputError(f"scoring is {self.scoring!r}, but it must be one scorer, or its name.")
        if self.scoring in (None, self._usual_scoring):
            return None
        scorer = check_scoring(model, self.scoring)
        takes_weights = bool({"sample_weight", "kwargs"} & set(inspect.signature(scorer).parameters))
        if data.is_weighted and not takes_weights:
            warnings.warn("The scorer takes no sample_weight, so the weights count in the fits only.", stacklevel=3)
        weights = {"sample_weight": data.weights} if data.is_weighted and takes_weights else {}
        return lambda fitted, test: scorer(
            fitted, _safe_indexing(data.given, test), data.y[test], **{name: s[test] for name, s in weights.items()}
        )

    def _scores(
        self, scorer: Any, model: Estimator, data: Data, fold: Fold, kernel: Kernel, path: dict[float, Fits]
    ) -> Vector:
        if scorer is not None:
            fitted = (copy(model).set_params(C=C)._adopt(data.X, kernel, fold.posed, fits) for C, fits in path.items())
            return np.array([scorer(each, fold.test) for each in fitted])
        fits, classes = Fits.joined(list(path.values())), fold.posed.classes
        predictor = predictor_of(model._predictor_type, classes, data.X, kernel, fits, fits.support)
        scores = predictor.decision_function(data.X[fold.test]).reshape(len(fold.test), len(path), -1)
        return self._usual_scores(scores, classes, data.y[fold.test], data.weights[fold.test])

    def _refit(self, results: dict[str, Any], folds: int, X: Any, y: Any, sample_weight: Any) -> Self:
        """Of equal scores the first wins, as in `GridSearchCV`."""
        best = int(results["rank_test_score"].argmin())
        if np.isnan(score := float(results["mean_test_score"][best])):
            raise InputError("Every cell's score is NaN: the scorer is not defined on some fold. Use larger folds.")
        self.best_estimator_: Any = self._model().set_params(**results["params"][best]).fit(X, y, sample_weight)
        self.cv_results_, self.n_splits_ = results, folds
        self.best_index_, self.best_params_, self.best_score_ = best, results["params"][best], score
        return self


def _paths(
    model: Estimator, X: Matrix, places: Indices, folds: list[Fold], Cs: list[float], done: Callable[[int], object]
) -> Iterator[tuple[Kernel, dict[float, Fits]]]:
    """Each fold's kernel, and its fits for each C. With gamma="scale" the folds have kernels of their own."""
    for kernel, group in groupby(folds, lambda fold: model._kernel(model.gamma, X, fold.weights)):
        problems, trainer = [fold.posed.problems for fold in group], model._trainer(X, places, kernel)
        trainer.done, trainer.gap_only = done, True
        path, counts = trainer.fit(Problems.joined(problems), Cs), np.cumsum([len(each) for each in problems])
        for chosen in np.split(np.arange(counts[-1]), counts[:-1]):
            yield kernel, {C: fits.take(chosen) for C, fits in zip(Cs, path, strict=True)}


def _warn_of_uncertified(cells: list[dict[str, Any]], failed: Indices, gaps: Vector) -> None:
    if len(failed):
        warnings.warn(
            f"{len(failed)} of {len(cells)} cells have a fit that is not certified, such as {cells[failed[0]]}. "
            f"The largest gap is {gaps.max():.2g}; see cv_results_['max_gap'].",
            ConvergenceWarning,
            stacklevel=3,
        )
