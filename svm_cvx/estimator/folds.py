"""Cross-validating a grid of C and γ.

For each γ, all folds and pairs of classes are solved together on one kernel matrix, and each C starts from the last.
Every cell is certified, so its score is that of a fit on its own.
"""

import threading
import warnings
from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import dataclass
from itertools import groupby
from typing import Any, Self

import numpy as np
from sklearn.base import is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import check_scoring, r2_score
from sklearn.model_selection import ParameterGrid, check_cv
from sklearn.utils import indexable
from tqdm import tqdm

from svm_cvx.base.arrays import Indices, Vector
from svm_cvx.base.errors import InputError
from svm_cvx.base.limits import memory_limit
from svm_cvx.base.threads import side_by_side
from svm_cvx.data import validation
from svm_cvx.estimator.base import predictor_of
from svm_cvx.estimator.grid import C_POWERS, GAMMA_POWERS, axis, results_of
from svm_cvx.estimator.inputs import row_weights
from svm_cvx.estimator.kernelised import KernelEstimator
from svm_cvx.estimator.posing import Posed
from svm_cvx.estimator.problems import Fits, Problems
from svm_cvx.estimator.scorers import takes_weights
from svm_cvx.estimator.sklearn_private import take_rows
from svm_cvx.kernels.named import Kernel, unwrapped
from svm_cvx.prediction.model import tie_tolerance
from svm_cvx.prediction.pairs import contenders, pair_signs, votes

Path = dict[float, Fits]  # by C


@dataclass(frozen=True, eq=False)
class Fold:
    """Its training rows are those that have a weight. A row that a splitter draws twice has twice its weight."""

    weights: Vector
    posed: Posed
    test: Indices


class Grid:
    """An estimator's other parameters, with the rows to search on."""

    def __init__(self, model: KernelEstimator, X: Any, y: Any, sample_weight: Any = None) -> None:
        self.model, self.given, self.is_weighted = model, X, sample_weight is not None
        self.X, self.y = model._training_data(X, y)
        self.weights = row_weights(sample_weight, len(self.y))
        self.has_gamma = unwrapped(model.kernel) in ("rbf", "poly")

    def defaults(self) -> dict[str, float]:
        """The C and gamma that suit the data's own scale."""
        if not self.has_gamma:
            return {"C": self._scale_of_C()}
        kernel = copy(self.model).set_params(gamma="scale")._kernel(self.X, self.weights)
        return {"C": self._scale_of_C(), "gamma": vars(kernel)["gamma"]}

    def axes(self, Cs: Any, gammas: Any) -> dict[str, list[Any]]:
        """The values to try, from those of `SVCCV`'s parameters."""
        defaults = self.defaults()
        axes = {"C": axis(Cs, "Cs", C_POWERS, defaults["C"])}
        if self.has_gamma:
            axes["gamma"] = axis(gammas, "gammas", GAMMA_POWERS, defaults["gamma"], ("scale", "auto"))
        elif gammas is not None:
            warnings.warn("gammas is ignored: only the kernels 'rbf' and 'poly' have a gamma.", stacklevel=3)
        return axes

    def results(
        self, axes: dict[str, list[Any]], cv: Any, groups: Any = None, scoring: Any = None, bar: bool = False
    ) -> dict[str, Any]:
        """As in `cv_results_`. A parameter without an axis keeps the estimator's value."""
        Cs = axes.get("C", [getattr(self.model, "C", 1.0)])
        others = list(ParameterGrid({name: values for name, values in axes.items() if name != "C"}))
        posed, folds = self.model._pose(self.y, self.weights), list(self._folds(cv, groups))
        (rising, order), scorer = np.unique(Cs, return_inverse=True), self._scorer(scoring)
        table = np.empty((3, len(rising), len(others), len(folds)))
        total = len(rising) * len(others) * sum(len(fold.posed.problems) for fold in folds)
        stop = threading.Event()

        def fill_column(j: int) -> None:
            grid = self._with(others[j])
            for k, (kernel, path) in enumerate(grid._paths(posed, folds, rising.tolist(), progress.update, stop)):
                table[0, :, j, k] = grid._scores(scorer, folds[k], kernel, path)
                table[1, :, j, k] = [max(report.gap for report in fits.reports) for fits in path.values()]
                table[2, :, j, k] = [not fits.is_certified.all() for fits in path.values()]

        with tqdm(total=total, unit="fit", disable=not bar) as progress:
            try:
                side_by_side(fill_column, list(range(len(others))), self._most_threads(posed, scorer))
            finally:
                stop.set()  # Ctrl-C reaches this thread only
        cells = [{"C": C, **parameters} for C in Cs for parameters in others] if "C" in axes else others
        scores, gaps, failures = table[:, order].reshape(3, len(cells), -1)
        _warn_of_uncertified(cells, np.flatnonzero(failures.any(axis=1)), gaps)
        return results_of(cells, scores, gaps)

    def _with(self, parameters: dict[str, Any]) -> Self:
        grid = copy(self)
        grid.model = copy(self.model).set_params(**parameters)
        return grid

    def _most_threads(self, posed: Posed, scorer: Any) -> int:
        """How many kernels may be tried at once, each with its own cache. No code of the user's runs in a thread."""
        model = self.model
        if scorer is not None or model.backend != "auto" or not (self.has_gamma and model._may_solve_jointly(posed)):
            return 1
        return int(memory_limit() / (1e6 * validation.number(model.cache_size, "cache_size", above=0)))

    def _scale_of_C(self) -> float:
        """In regression with slacks to the power p, C has the units of y to the power 2 − p."""
        if is_classifier(self.model):
            return 1.0
        spread = np.sqrt(np.cov(self.y, aweights=self.weights, ddof=0))
        return float(spread ** (2 - self.model._training().p)) if spread else 1.0

    def _folds(self, cv: Any, groups: Any) -> Iterator[Fold]:
        splitter, rows = check_cv(cv, self.y, classifier=is_classifier(self.model)), np.arange(len(self.y))
        if not (splits := list(splitter.split(self.given, self.y, groups))):
            raise InputError("cv gives no folds. If it is a generator, it may have been used up: give a list.")
        for k, (train, test) in enumerate(splits):
            weights = self.weights * np.bincount(rows[train], minlength=len(rows))
            try:
                if not (weights.any() and self.weights[test].any()):
                    raise InputError("It has no row of positive weight to train on, or none to score.")
                yield Fold(weights, self.model._pose(self.y, weights), rows[test])
            except InputError as error:
                raise InputError(f"Fold {k} cannot be used. {error} Choose another cv.") from error

    def _paths(
        self, posed: Posed, folds: list[Fold], Cs: list[float], done: Callable[[int], object], stop: threading.Event
    ) -> Iterator[tuple[Kernel, Path]]:
        """Each fold's kernel and path. With gamma="scale" the folds have kernels of their own."""
        for kernel, group in groupby(folds, lambda fold: self.model._kernel(self.X, fold.weights)):
            problems, trainer = [fold.posed.problems for fold in group], self.model._trainer(self.X, posed, kernel)
            trainer.done = done
            trainer.gap_only = True
            trainer.stop = stop
            path, counts = trainer.fit(Problems.joined(problems), Cs), np.cumsum([len(each) for each in problems])
            if stop.is_set():
                return
            for chosen in np.split(np.arange(counts[-1]), counts[:-1]):
                yield kernel, {C: fits.take(chosen) for C, fits in zip(Cs, path, strict=True)}

    def _scorer(self, scoring: Any) -> Callable[[KernelEstimator, Indices], float] | None:
        """From a fitted estimator and the held-out rows. None for the usual score."""
        if not (scoring is None or isinstance(scoring, str) or callable(scoring)):
            raise InputError(f"scoring is {scoring!r}, but it must be one scorer, or its name.")
        if scoring in (None, "accuracy" if is_classifier(self.model) else "r2"):
            return None
        scorer = check_scoring(self.model, scoring)
        weights = {"sample_weight": self.weights} if self.is_weighted and takes_weights(scorer) else {}
        [rows] = indexable(self.given)
        return lambda fitted, test: scorer(
            fitted, take_rows(rows, test), self.y[test], **{name: s[test] for name, s in weights.items()}
        )

    def _scores(self, scorer: Any, fold: Fold, kernel: Kernel, path: Path) -> Vector:
        """For each C."""
        if scorer is None:
            return self._usual_scores(fold, kernel, path)
        scores = []
        for C, fits in path.items():
            model = copy(self.model).set_params(C=C) if hasattr(self.model, "C") else copy(self.model)
            scores.append(scorer(model._adopt(self.X, kernel, fold.posed, fits), fold.test))
        return np.array(scores)

    def _usual_scores(self, fold: Fold, kernel: Kernel, path: Path) -> Vector:
        """Accuracy or R², for all of the path at once. A scorer would take longer than the fits."""
        fits, classes = Fits.joined(list(path.values())), fold.posed.classes
        predictor = predictor_of(self.model._predictor_type, classes, self.X, kernel, fits, fits.support)
        scores = predictor.decision_function(self.X[fold.test]).reshape(len(fold.test) * len(path), -1)
        truth, weights = self.y[fold.test, None].repeat(len(path), axis=1), self.weights[fold.test]
        if classes is None:
            return r2_score(truth, scores.reshape(truth.shape), sample_weight=weights, multioutput="raw_values")
        count = len(classes)
        if self.model.break_ties and count > 2:
            tolerance = tie_tolerance(predictor, count)
            deciding = contenders(votes(scores > 0, count), scores @ pair_signs(count), tolerance)
        else:
            deciding = votes(scores >= 0, count)
        labels = classes[deciding.argmax(axis=1)]
        return np.average(labels.reshape(truth.shape) == truth, axis=0, weights=weights)


def _warn_of_uncertified(cells: list[dict[str, Any]], failed: Indices, gaps: Vector) -> None:
    if len(failed):
        warnings.warn(
            f"{len(failed)} of {len(cells)} cells have a fit that is not certified, such as {cells[failed[0]]}. "
            f"The largest gap is {gaps.max():.2g}.",
            ConvergenceWarning,
            stacklevel=4,
        )
