"""Fitting a classifier's probabilities, for the estimators' `probability=True` and the command's `--probability`.

The method is LIBSVM's. Each row is scored by a classifier that was trained without it, in five stratified folds. For
each pair of classes, scikit-learn's sigmoid calibration then fits P(second class | f) = 1/(1 + exp(A·f + B)) to those
scores (Platt, "Probabilistic outputs for support vector machines", 1999). `prediction.calibration` combines the pairs.

It differs from LIBSVM's in two ways:

- Each fold's offsets are aligned with those of the classifier on all rows. At a small C, a fold that trains on one
  more row of a class shifts all its scores towards that class, by more than they vary. Its held-out rows have one
  fewer of that class, so without the alignment the scores would seem to point the wrong way.
- A probability never falls as the score rises. Where the fit says that it should, the curve is made flat.

No certificate covers the result.
"""

import math
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from sklearn.model_selection import StratifiedKFold

from svm_cvx.base.arrays import Indices, Matrix, Vector, tiles
from svm_cvx.base.threads import serial_blas
from svm_cvx.base.warning import warn
from svm_cvx.estimator.sklearn_private import fit_sigmoid
from svm_cvx.prediction.calibration import PAIRWISE, Calibration
from svm_cvx.prediction.pairs import pairs
from svm_cvx.prediction.predictors import Predictor

# Takes the held-out rows of each fold. Yields a classifier trained on the other rows, and all rows as it takes them.
FoldTrainer = Callable[[list[Indices]], Iterable[tuple[Predictor, Matrix]]]

_FOLDS = 5  # as in LIBSVM
_SCORES_AT_ONCE = 2**22  # rows times pairs of classes
_LEAST_SPREAD = 1e-10  # relative to the largest score: scores that vary less differ only by round-off


def fit_calibration(
    classifier: Predictor, X: Matrix, y: Indices, weights: Vector, train_folds: FoldTrainer, random_state: Any = 0
) -> Calibration:
    """Return the calibration of a classifier that was trained on X, one class against one.

    y holds indices into the classifier's classes. Rows of weight zero take no part.
    """
    # A row that is alone in its class cannot be held out, so it keeps its score under the classifier on all rows.
    scores = _scores_against_each_class(classifier, X, y)
    midpoints = _midpoints(scores, y, weights)
    folds = _held_out_rows(y, weights, random_state)
    for held_out, (fold_classifier, fold_X) in zip(folds, train_folds(folds) if folds else (), strict=True):
        fold_scores = _scores_against_each_class(fold_classifier, fold_X, y)
        training_weights = weights.copy()
        training_weights[held_out] = 0.0
        shifts = midpoints - _midpoints(fold_scores, y, training_weights)
        scores[held_out] = fold_scores[held_out] + shifts[y[held_out]]
    with serial_blas():  # each curve has two unknowns, for which more threads only wait
        return Calibration(PAIRWISE, _curves_of_pairs(scores, y, weights, classifier.classes))


def _held_out_rows(y: Indices, weights: Vector, random_state: Any) -> list[Indices]:
    """Return the held-out rows of each fold. Every class keeps a training row in every fold."""
    class_sizes = np.bincount(y[weights > 0])
    rows = np.flatnonzero((weights > 0) & (class_sizes[y] > 1))
    if len(rows) == 0:
        return []
    splitter = StratifiedKFold(min(_FOLDS, class_sizes.max()), shuffle=True, random_state=random_state)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")  # a fold need not hold out a row of each class
        warnings.filterwarnings("ignore", "The number of unique classes")  # the fit has given this warning already
        return [rows[held_out] for _, held_out in splitter.split(rows, y[rows])]


def _scores_against_each_class(classifier: Predictor, X: Matrix, y: Indices) -> Vector:
    """Return a rows × classes table whose entry (i, c) is row i's score in the pair of its own class and class c.

    The entry for a row's own class has no meaning.
    """
    class_count = len(classifier.classes)
    firsts, seconds = pairs(class_count)
    pair_index = np.zeros((class_count, class_count), np.intp)
    pair_index[firsts, seconds] = np.arange(len(firsts))
    pair_index += pair_index.T
    table = np.empty((len(y), class_count))
    for span in tiles(len(y), 1 + _SCORES_AT_ONCE // len(firsts)):
        pair_scores = classifier.decision_function(X[span]).reshape(-1, len(firsts))
        table[span] = np.take_along_axis(pair_scores, pair_index[y[span]], axis=1)
    return table


def _midpoints(scores: Vector, y: Indices, weights: Vector) -> Vector:
    """Return a classes × classes table of the score that lies halfway between the mean scores of each two classes."""
    sums = np.column_stack([np.bincount(y, weights * column) for column in scores.T])
    means = sums / np.bincount(y, weights)[:, None]
    return (means + means.T) / 2


def _curves_of_pairs(scores: Vector, y: Indices, weights: Vector, classes: Vector) -> list[tuple[float, float]]:
    """Return (A, B) for each pair of classes, and warn of the pairs whose scores carry no information."""
    rows_of_class = [np.flatnonzero((y == k) & (weights > 0)) for k in range(len(classes))]
    curves = []
    flat_pairs = []
    for first, second in zip(*pairs(len(classes)), strict=True):
        first_rows = rows_of_class[first]
        second_rows = rows_of_class[second]
        rows = np.concatenate([first_rows, second_rows])
        pair_scores = np.concatenate([scores[first_rows, second], scores[second_rows, first]])
        curve = _rising_curve(pair_scores, y[rows] == second, weights[rows])
        if curve is None:
            curve = 0.0, math.log(weights[first_rows].sum() / weights[second_rows].sum())
            flat_pairs.append(f"{classes[first]} from {classes[second]}")
        curves.append(curve)
    if flat_pairs:
        others = f" The same holds for {len(flat_pairs) - 1} more of the pairs." if len(flat_pairs) > 1 else ""
        warn(
            f"On held-out rows the score does not tell class {flat_pairs[0]}, so the probabilities of these two "
            f"classes follow their frequencies.{others}"
        )
    return curves


def _rising_curve(scores: Vector, is_second: Vector, weights: Vector) -> tuple[float, float] | None:
    """Return Platt's (A, B), or None if the second class does not become likelier as the score rises."""
    centre = scores.mean()
    spread = scores.std()
    if spread <= _LEAST_SPREAD * np.abs(scores).max():
        return None
    # The optimiser would stop early on the tiny scores of a small C, so it gets standardised ones. Platt's smoothing
    # reads the weights as counts of rows, so they are scaled to add up to the number of rows.
    slope, offset = fit_sigmoid((scores - centre) / spread, is_second, weights / weights.mean())
    if slope >= 0:
        return None
    return float(slope / spread), float(offset - slope * centre / spread)
