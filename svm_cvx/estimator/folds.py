"""Cross-validating a grid of C and γ. A *cell* of the grid is one combination of values.

For each γ, all folds and pairs of classes are solved together on one kernel matrix, and each C starts from the optimum
at the C before. Every fit is certified, so a cell has the score that separate fits would give it.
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
from svm_cvx.estimator.svc import NotCalibratedError
from svm_cvx.kernels.named import Kernel, unwrapped
from svm_cvx.prediction.model import tie_tolerance
from svm_cvx.prediction.pairs import contenders, pair_signs, votes

Path = dict[float, Fits]  # the fits for each value of C, in rising order


@dataclass(frozen=True, eq=False)
class Fold:
    """One split of the rows. Its training rows have a positive weight, which a splitter's repeated draws multiply."""

    weights: Vector
    posed: Posed
    test: Indices


class Grid:
    """A search over some parameters of an estimator, on given rows. The estimator supplies the other parameters."""

    def __init__(self, model: KernelEstimator, X: Any, y: Any, sample_weight: Any = None) -> None:
        self.model = model
        self.given = X  # in the user's own container, for the splitter and the scorer
        self.is_weighted = sample_weight is not None
        self.X, self.y = model._training_data(X, y)
        self.weights = row_weights(sample_weight, len(self.y))
        self.has_gamma = unwrapped(model.kernel) in ("rbf", "poly")

    def defaults(self) -> dict[str, float]:
        """Return the C, and any gamma, that suit the scale of the data."""
        if not self.has_gamma:
            return {"C": self._scale_of_C()}
        kernel = copy(self.model).set_params(gamma="scale")._kernel(self.X, self.weights)
        return {"C": self._scale_of_C(), "gamma": vars(kernel)["gamma"]}

    def axes(self, Cs: Any, gammas: Any) -> dict[str, list[Any]]:
        """Return the values to try for C and any gamma, given the parameters `Cs` and `gammas` of a search."""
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
        """Score every cell, and return the table that becomes `cv_results_`.

        A parameter without an axis keeps the estimator's value. `bar` shows a progress bar.
        """
        Cs = axes.get("C", [getattr(self.model, "C", 1.0)])
        others = list(ParameterGrid({name: values for name, values in axes.items() if name != "C"}))
        posed = self.model._pose(self.y, self.weights)
        folds = list(self._folds(cv, groups))
        rising, order = np.unique(Cs, return_inverse=True)
        scorer = self._scorer(scoring)
        table = np.empty((3, len(rising), len(others), len(folds)))  # the scores, the gaps, and which are uncertified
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
                stop.set()  # Ctrl-C reaches this thread only, so the other threads must be told to end
        cells = [{"C": C, **parameters} for C in Cs for parameters in others] if "C" in axes else others
        scores, gaps, failures = table[:, order].reshape(3, len(cells), -1)
        _warn_of_uncertified(cells, np.flatnonzero(failures.any(axis=1)), gaps)
        return results_of(cells, scores, gaps)

    def _with(self, parameters: dict[str, Any]) -> Self:
        """Return the same search, with these parameters of the estimator changed."""
        grid = copy(self)
        grid.model = copy(self.model).set_params(**parameters)
        return grid

    def _most_threads(self, posed: Posed, scorer: Any) -> int:
        """Return how many kernels may be tried at once, each with its own cache. It is 1 if a user's code runs."""
        model = self.model
        if scorer is not None or model.backend != "auto" or not (self.has_gamma and model._may_solve_jointly(posed)):
            return 1
        return int(memory_limit() / (1e6 * validation.number(model.cache_size, "cache_size", above=0)))

    def _scale_of_C(self) -> float:
        """Return the natural size of C. In regression with slacks to the power p, C has the units of y^(2 − p)."""
        if is_classifier(self.model):
            return 1.0
        spread = np.sqrt(np.cov(self.y, aweights=self.weights, ddof=0))
        return float(spread ** (2 - self.model._training().p)) if spread else 1.0

    def _folds(self, cv: Any, groups: Any) -> Iterator[Fold]:
        splitter = check_cv(cv, self.y, classifier=is_classifier(self.model))
        rows = np.arange(len(self.y))
        splits = list(splitter.split(self.given, self.y, groups))
        if not splits:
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
        """Yield each fold's kernel and path. With gamma="scale", each fold has a kernel of its own."""
        for kernel, group in groupby(folds, lambda fold: self.model._kernel(self.X, fold.weights)):
            problems = [fold.posed.problems for fold in group]
            trainer = self.model._trainer(self.X, posed, kernel)
            trainer.done = done
            trainer.gap_only = True
            trainer.stop = stop
            path = trainer.fit(Problems.joined(problems), Cs)
            if stop.is_set():
                return
            ends = np.cumsum([len(each) for each in problems])
            for chosen in np.split(np.arange(ends[-1]), ends[:-1]):
                yield kernel, {C: fits.take(chosen) for C, fits in zip(Cs, path, strict=True)}

    def _scorer(self, scoring: Any) -> Callable[[KernelEstimator, Indices], float] | None:
        """Return a function that scores a fitted estimator on held-out rows, or None for accuracy or R²."""
        if not (scoring is None or isinstance(scoring, str) or callable(scoring)):
            raise InputError(f"scoring is {scoring!r}, but it must be one scorer, or its name.")
        if scoring in (None, "accuracy" if is_classifier(self.model) else "r2"):
            return None
        scorer = check_scoring(self.model, scoring)
        is_weighted = self.is_weighted and takes_weights(scorer)
        [rows] = indexable(self.given)

        def score(fitted: KernelEstimator, test: Indices) -> float:
            weights = {"sample_weight": self.weights[test]} if is_weighted else {}
            return scorer(fitted, take_rows(rows, test), self.y[test], **weights)

        return score

    def _scores(self, scorer: Any, fold: Fold, kernel: Kernel, path: Path) -> Vector:
        """Return the score on the fold's held-out rows, for each C."""
        if scorer is None:
            return self._default_scores(fold, kernel, path)
        scores = []
        for C, fits in path.items():
            model = copy(self.model)
            if hasattr(model, "C"):
                model.set_params(C=C)
            model._adopt(self.X, kernel, fold.posed, fits)
            try:
                scores.append(scorer(model, fold.test))
            except NotCalibratedError:  # probabilities take five more fits, so only a scorer that asks gets them
                model._calibrate(self.X, kernel, fold.posed, fold.weights)
                scores.append(scorer(model, fold.test))
        return np.array(scores)

    def _default_scores(self, fold: Fold, kernel: Kernel, path: Path) -> Vector:
        """Return the accuracy or R² for every C at once. Calling a scorer for each would take longer than the fits."""
        fits = Fits.joined(list(path.values()))
        classes = fold.posed.classes
        predictor = predictor_of(self.model._predictor_type, classes, self.X, kernel, fits, fits.support)
        scores = predictor.decision_function(self.X[fold.test]).reshape(len(fold.test) * len(path), -1)
        truth = self.y[fold.test, None].repeat(len(path), axis=1)
        weights = self.weights[fold.test]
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
