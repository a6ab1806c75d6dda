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

# The memory that a fit needs beside its kernel cache.
_BYTES_PER_PROBLEM = 3000
_BYTES_PER_ROW = 50  # a row counts once for each problem that it is in
_NEGLIGIBLE_BYTES = 1e6  # for less, the memory limit is not looked up


@dataclass(frozen=True, eq=False)
class Posed:
    """The problems of one fit, and the classes that they came from. Rows of weight zero are in no problem."""

    classes: Any  # None in regression
    class_indices: (
        Indices  # for each row of X, the index of its class in `classes`; 0 if there are no classes to separate
    )
    problems: Problems
    is_weighted: bool  # whether any row has a weight other than 1, apart from its class's weight
    class_weights: tuple[float, ...] | None = None
    against_rest: bool = False

    def name_of(self, k: int) -> str:
        """Return the name of problem k, as the subject of a sentence."""
        if self.classes is None or (self.problems.y > 0).all():
            return "The fit"
        return f"The fit of {self._opponents(self.problems.take(np.array([k])))}"

    def where(self, problem: Problems) -> str:
        """Return a phrase that names this problem, or a fold of it, in a warning. A lone problem needs none."""
        return f" in the fit of {self._opponents(problem)}" if len(self.problems) > 1 else ""

    def _opponents(self, problem: Problems) -> str:
        negative_and_positive = problem.rows[[problem.y.argmin(), problem.y.argmax()]]
        first, second = self.classes[self.class_indices[negative_and_positive]]
        return f"{second} against the rest" if self.against_rest else f"{first} against {second}"


def one_problem(y: Vector, weights: Vector, classes: Any = None) -> Posed:
    """Pose a single problem on all rows of positive weight."""
    [rows] = weights.nonzero()
    problem = Problems(np.array([len(rows)]), rows, y[rows], weights[rows])
    return Posed(classes, np.zeros(len(y), np.intp), problem, bool((weights != 1).any()))


def by_classes(y: Vector, weights: Vector, class_weight: Any, against_rest: bool = False) -> Posed:
    """Pose a problem for each pair of classes, or for each class against the rest.

    A class whose rows all have weight zero counts as absent.
    """
    used = weights.nonzero()[0]
    class_indices = np.zeros(len(y), np.intp)
    labels = y[used]
    classes = np.unique(labels)
    class_indices[used] = classes.searchsorted(labels)
    if len(classes) == 1:
        raise InputError(f"y has only one class, {classes[0]}. An SVM needs rows of two classes.")
    factors = class_factors(class_weight, classes, np.bincount(class_indices, weights))
    against_rest &= len(classes) > 2
    require_few_classes(len(classes), len(used), against_rest, "If y holds measurements, use a regressor, such as SVR.")
    if against_rest:
        problems = _against_rest(used, class_indices[used], weights[used], factors)
    else:
        problems = _one_against_one(used, class_indices, weights * factors[class_indices])
    class_weights = tuple(factors.tolist()) if (factors != 1).any() else None
    return Posed(classes, class_indices, problems, bool((weights != 1).any()), class_weights, against_rest)


def require_few_classes(classes: int, rows: int, against_rest: bool, advice: str) -> None:
    """Refuse so many classes that their problems, each with its rows and its report, would not fit in memory."""
    problems = classes if against_rest else classes * (classes - 1) // 2
    copies_of_rows = classes if against_rest else classes - 1
    size = _BYTES_PER_PROBLEM * problems + _BYTES_PER_ROW * rows * copies_of_rows
    if classes > 2 and size > _NEGLIGIBLE_BYTES:
        require_memory(size, f"The {problems:,} problems for {classes:,} classes", advice)


def require_labels(y: Vector) -> None:
    if y.dtype.kind not in "biU":  # truth values, integers and text are always labels
        check_classification_targets(y)


def class_factors(class_weight: Any, classes: Vector, totals: Vector) -> Vector:
    """Return each class's weight, given scikit-learn's `class_weight` and the total weight of each class's rows."""
    if class_weight is None:
        return np.ones(len(classes))
    if class_weight == "balanced":
        return totals.sum() / (len(classes) * totals)
    factors = compute_class_weight(class_weight, classes=classes, y=classes)
    if not (factors > 0).all():
        raise InputError("A class_weight is not positive. To leave a class out, drop its rows.")
    return factors


def _one_against_one(used: Indices, class_indices: Indices, weights: Vector) -> Problems:
    """Return a problem for each pair of classes, on the `used` rows in their order in X. The second class is +1."""
    if class_indices.max() == 1:
        return Problems(np.array([len(used)]), used, 2 * class_indices[used] - 1, weights[used])
    counts = np.bincount(class_indices[used])
    rows_by_class = used[class_indices[used].argsort(kind="stable")]
    class_starts = counts.cumsum() - counts
    firsts, seconds = pairs(len(counts))
    sizes = counts[firsts] + counts[seconds]
    classes_in_turn = np.array([firsts, seconds]).T.ravel()
    rows = rows_by_class[ranges(class_starts[classes_in_turn], counts[classes_in_turn])]
    # Shifting each problem's rows beyond those of the problem before lets one sort order them all.
    shifts = (np.arange(len(sizes)) * len(class_indices)).repeat(sizes)
    rows += shifts
    rows.sort()
    rows -= shifts
    is_second = class_indices[rows] == seconds.repeat(sizes)
    return Problems(sizes, rows, 2 * is_second.view(np.int8) - 1, weights[rows])


def _against_rest(used: Indices, class_indices: Indices, weights: Vector, factors: Vector) -> Problems:
    """Return a problem for each class against the rest. As in LIBLINEAR, a class's weight acts in its own one only."""
    count = len(factors)
    is_own = class_indices == np.arange(count)[:, None]  # problems × rows
    signs = np.where(is_own, np.int8(1), np.int8(-1))
    weights = weights * np.where(is_own, factors[:, None], 1.0)
    return Problems(np.full(count, len(used)), np.tile(used, count), signs.ravel(), weights.ravel())
