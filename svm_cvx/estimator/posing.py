"""The problems of one fit: all rows at once, each pair of classes, or each class against the rest."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets

from svm_cvx.base.arrays import Indices, Vector, ranges
from svm_cvx.base.errors import InputError
from svm_cvx.base.limits import require_memory
from svm_cvx.estimator.problems import Problems
from svm_cvx.prediction.pairs import pairs

_BYTES_PER_PROBLEM, _BYTES_PER_ROW = 3000, 50  # beside the kernel cache; a row counts once in each of its problems


@dataclass(frozen=True, eq=False)
class Posed:
    """Rows of weight zero are in no problem."""

    classes: Any  # None in regression
    places: Indices  # of each row's class among those
    problems: Problems
    is_weighted: bool  # row by row
    class_weights: tuple[float, ...] | None = None
    against_rest: bool = False

    def name_of(self, k: int) -> str:
        """Problem k, at the start of a sentence."""
        if self.classes is None or (self.problems.y > 0).all():
            return "The fit"
        return f"The fit of {self._opponents(self.problems.take(np.array([k])))}"

    def where(self, problem: Problems) -> str:
        """Says which it is, if there are several. It may be a fold's."""
        return f" in the fit of {self._opponents(problem)}" if len(self.problems) > 1 else ""

    def _opponents(self, problem: Problems) -> str:
        first, second = self.classes[self.places[problem.rows[[problem.y.argmin(), problem.y.argmax()]]]]
        return f"{second} against the rest" if self.against_rest else f"{first} against {second}"


def one_problem(y: Vector, weights: Vector, classes: Any = None) -> Posed:
    rows = np.flatnonzero(weights)
    problem = Problems(np.array([len(rows)]), rows, y[rows], weights[rows])
    return Posed(classes, np.zeros(len(y), np.intp), problem, bool((weights != 1).any()))


def by_classes(y: Vector, weights: Vector, class_weight: Any, against_rest: bool = False) -> Posed:
    """A class whose rows all have weight zero counts as absent."""
    used, places = weights.nonzero()[0], np.zeros(len(y), np.intp)
    classes = np.unique(y[used])
    places[used] = classes.searchsorted(y[used])
    if len(classes) == 1:
        raise InputError(f"y has only one class, {classes[0]}. An SVM needs rows of two classes.")
    factors = class_factors(class_weight, classes, np.bincount(places, weights))
    against_rest &= len(classes) > 2
    require_few_classes(len(classes), len(used), against_rest, "If y holds measurements, use a regressor, such as SVR.")
    if against_rest:
        problems = _against_rest(used, places[used], weights[used], factors)
    else:
        problems = _one_against_one(used, places, weights * factors[places])
    class_weights = tuple(factors.tolist()) if (factors != 1).any() else None
    return Posed(classes, places, problems, bool((weights != 1).any()), class_weights, against_rest)


def require_few_classes(classes: int, rows: int, against_rest: bool, advice: str) -> None:
    """Each problem has its rows and its report, and their number grows with the classes or with its square."""
    problems = classes if against_rest else classes * (classes - 1) // 2
    copies_of_rows = classes if against_rest else classes - 1
    size = _BYTES_PER_PROBLEM * problems + _BYTES_PER_ROW * rows * copies_of_rows
    if classes > 2:
        require_memory(size, f"The {problems:,} problems for {classes:,} classes", advice)


def require_labels(y: Vector) -> None:
    if y.dtype.kind not in "biU":  # those are always labels
        check_classification_targets(y)


def class_factors(class_weight: Any, classes: Vector, totals: Vector) -> Vector:
    """From scikit-learn's `class_weight`, and the weight of each class's rows."""
    if class_weight is None:
        return np.ones(len(classes))
    if class_weight == "balanced":
        return totals.sum() / (len(classes) * totals)
    if not ((factors := compute_class_weight(class_weight, classes=classes, y=classes)) > 0).all():
        raise InputError("A class_weight is not positive. To leave a class out, drop its rows.")
    return factors


def _one_against_one(used: Indices, places: Indices, weights: Vector) -> Problems:
    """Each pair has its rows in their order."""
    if places.max() == 1:
        return Problems(np.array([len(used)]), used, 2 * places[used] - 1, weights[used])
    counts, grouped = np.bincount(places[used]), used[places[used].argsort(kind="stable")]
    firsts, seconds = pairs(len(counts))
    both, sizes = np.array([firsts, seconds]).T.ravel(), counts[firsts] + counts[seconds]
    rows = grouped[ranges((counts.cumsum() - counts)[both], counts[both])]
    starts = (np.arange(len(sizes)) * len(places)).repeat(sizes)
    rows = np.sort(rows + starts) - starts
    return Problems(sizes, rows, np.where(places[rows] == seconds.repeat(sizes), 1, -1), weights[rows])


def _against_rest(used: Indices, places: Indices, weights: Vector, factors: Vector) -> Problems:
    """As in LIBLINEAR, a class's weight counts in its own problem only."""
    is_own, count = places == np.arange(len(factors))[:, None], len(factors)
    signs, weights = 2 * is_own.view(np.int8) - 1, weights * np.where(is_own, factors[:, None], 1.0)
    return Problems(np.full(count, len(used)), np.tile(used, count), signs.ravel(), weights.ravel())
