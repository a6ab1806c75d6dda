"""`--tune` as an estimator, so that cross-validation can repeat the whole search within each fold."""

import sys
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, clone

from svm_cvx.base.arrays import Matrix, Vector
from svm_cvx.estimator import SVC, NuSVC
from svm_cvx.estimator.base import fits_of
from svm_cvx.estimator.folds import Grid
from svm_cvx.estimator.posing import class_factors
from svm_cvx.estimator.svc import largest_nu

_FIRST_EPSILON = 1 / 8  # the value of ε while C and γ are chosen, relative to the targets' standard deviation
_EPSILONS = 4.0 ** np.arange(-3, 2)  # the candidates for ε, relative to that first value
# ν is kept below this fraction of its feasible maximum, since a fold's classes may be less balanced than the data's.
_FRACTION_OF_LARGEST_NU = 0.8
_NUS = np.array([1, 3 / 4, 1 / 2, 1 / 4])  # the candidates for ν, relative to that limit
_SAME_SCORE = 1e-12  # Scores that differ by less count as equal.


class Tuned(BaseEstimator):
    """An estimator whose `free` parameters are chosen by the grid search of `SVCCV` and `SVRCV`.

    It differs from those two in three ways. Class weights count in the scores. Of equally good grid points, the one
    nearest to the defaults wins. And it can also choose ν and ε.
    """

    def __init__(self, estimator: Any, free: tuple[str, ...], cv: Any) -> None:
        self.estimator = estimator
        self.free = free
        self.cv = cv

    def fit(self, X: Matrix, y: Vector) -> Self:
        parameters, _ = self.search(X, y)
        self.best_estimator_ = clone(self.estimator).set_params(**parameters).fit(X, y)
        return self

    def predict(self, X: Matrix) -> Vector:
        return self.best_estimator_.predict(X)

    def search(self, X: Matrix, y: Vector) -> tuple[dict[str, float], float]:
        """Return the best parameters and their score. ν is chosen through C; see `_nu_of`."""
        model = self._as_svc() if "nu" in self.free else clone(self.estimator)
        grid = Grid(model, X, y)
        defaults = grid.defaults()
        axes = grid.axes(None, None)
        axes = {name: axes[name] for name in axes if name in self.free or (name == "C" and "nu" in self.free)}
        if "epsilon" in self.free:
            defaults["epsilon"] = _FIRST_EPSILON * float(np.std(y))
            axes["epsilon"] = [defaults["epsilon"]]
        best, score = self._best_of(grid, axes, defaults)
        fixed = {name: [value] for name, value in best.items()}
        if "epsilon" in self.free:  # ε matters least, so it is chosen last, which keeps the grid small.
            return self._best_of(grid, fixed | {"epsilon": (defaults["epsilon"] * _EPSILONS).tolist()}, defaults)
        if "nu" not in self.free:
            return best, score
        defaults["nu"], largest = _nu_of(model.set_params(**best), X, y)
        del best["C"], fixed["C"]
        if len(model.classes_) == 2:
            return {"nu": defaults["nu"], **best}, score
        # No single ν reproduces the C-SVC of every pair of classes, so several values are scored as ν-SVCs.
        values = [defaults["nu"], NuSVC.nu, *(largest * _NUS).tolist()]
        return self._best_of(Grid(clone(self.estimator), X, y), fixed | {"nu": values}, defaults)

    def _as_svc(self) -> SVC:
        shared = SVC().get_params().keys() & self.estimator.get_params().keys()
        return SVC(**{name: getattr(self.estimator, name) for name in shared})

    def _best_of(self, grid: Grid, axes: dict[str, Any], defaults: dict[str, float]) -> tuple[dict[str, float], float]:
        """Return the best point of the grid with these axes, and its score."""
        scoring = _weighted_accuracy(getattr(self.estimator, "class_weight", None), grid.y)
        results = grid.results(axes, self.cv, scoring=scoring, bar=sys.stderr.isatty())
        scores = results["mean_test_score"]
        best_score = float(np.max(scores))

        def distance_from_defaults(cell: dict[str, float]) -> float:
            return sum(abs(np.log(value / defaults[name])) for name, value in cell.items() if value)

        is_best = scores >= best_score - _SAME_SCORE
        return min(np.compress(is_best, results["params"]), key=distance_from_defaults), best_score


def _weighted_accuracy(class_weight: Any, y: Vector) -> Callable[[Any, Matrix, Vector], float] | None:
    """Return a scorer that weights each row as the fit does, or None if there are no class weights."""
    if class_weight is None:
        return None
    classes, counts = np.unique(y, return_counts=True)
    factors = class_factors(class_weight, classes, counts)

    def score(fitted: Any, X: Matrix, truth: Vector) -> float:
        return float(np.average(fitted.predict(X) == truth, weights=factors[classes.searchsorted(truth)]))

    return score


def _nu_of(estimator: SVC, X: Matrix, y: Vector) -> tuple[float, float]:
    """Return the ν that is equivalent to the estimator's C, and the largest ν that may be chosen.

    A C-SVC is the ν-SVC with ν = Σα/(C·Σ row weights) (Chang and Lin, "Training ν-support vector classifiers").
    Searching over C avoids small values of ν, whose equivalent C would be too large to certify in float64.
    """
    fits = fits_of(estimator, X, y)
    nu = np.abs(fits.coefficients).sum() / (estimator.C * fits.problems.weights.sum())
    _, counts = np.unique(y, return_counts=True)
    largest = _FRACTION_OF_LARGEST_NU * largest_nu(counts * estimator.class_weight_)
    return min(float(nu), largest), largest
