"""Several classes, one against one: a classifier with a column for each pair, and the vote between them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
from scipy import sparse

from svm_cvx.base.arrays import Indices, Matrix, Vector, dense, dense_if_cheaper, read_only, stack_rows
from svm_cvx.data.duplicates import EqualRows
from svm_cvx.prediction.predictors import Predictor


@lru_cache(maxsize=4)
def pairs(classes: int) -> tuple[Indices, Indices]:
    """Return the first and the second class of each pair, in LIBSVM's order. A score is positive for the second."""
    firsts, seconds = np.nonzero(np.arange(classes)[:, None] < np.arange(classes))
    return read_only(firsts), read_only(seconds)


def votes(second_wins: Vector, classes: int) -> Vector:
    """Return rows × classes with the number of pairs that each class wins. `second_wins` has the shape rows × pairs."""
    # Each class starts with the pairs in which it is the first. A win of the second class moves that pair's vote over.
    return second_wins.astype(np.float64) @ pair_signs(classes) + np.arange(classes)[::-1]


def contenders(counts: Vector, sums: Vector, tolerance: float) -> Vector:
    """Return rows × classes, true for a class that has the most votes and, among those, about the best summed score."""
    sums = np.where(counts == counts.max(axis=1, keepdims=True), sums, -np.inf)
    return sums >= sums.max(axis=1, keepdims=True) - tolerance


@lru_cache(8)
def pair_signs(classes: int) -> Matrix:
    """Return pairs × classes, with −1 at each pair's first class and +1 at its second."""
    columns = np.column_stack(pairs(classes)).ravel()
    csr = np.tile([-1.0, 1.0], len(columns) // 2), columns, np.arange(0, len(columns) + 1, 2)
    return dense_if_cheaper(sparse.csr_array(csr))


def by_pair(classifier: Predictor) -> Iterator[Predictor]:
    """Yield a classifier of two classes for each pair."""
    if classifier.weights.ndim == 1:
        yield classifier
        return
    for k, pair in enumerate(np.column_stack(pairs(len(classifier.classes)))):
        yield one_of(classifier, k, classifier.classes[pair])


def one_of(classifier: Predictor, k: int, classes: Any) -> Predictor:
    """Return the classifier's function k as a predictor of these two classes, with only the centres that it uses."""
    weights = dense(classifier.weights[:, [k]]).ravel()
    centres = classifier.centres
    if centres is not None:
        used = np.flatnonzero(weights)
        weights = weights[used]
        centres = centres[used]
    b = np.ravel(classifier.b)
    resolution = None if classifier.resolution is None else np.broadcast_to(classifier.resolution, len(b))[k]
    return replace(classifier, classes=classes, weights=weights, b=b[k], centres=centres, resolution=resolution)


def joined(classes: Any, classifiers: Sequence[Predictor]) -> Predictor:
    """Join the pairs' classifiers into one predictor.

    Equal centres of different pairs become one. Within a pair they stay apart, each with its α.
    """
    first = classifiers[0]
    if len(classifiers) == 1:
        return first
    b = np.array([classifier.b for classifier in classifiers])
    if first.centres is None:
        return replace(first, classes=classes, weights=np.column_stack([each.weights for each in classifiers]), b=b)
    centres = stack_rows([each.centres for each in classifiers])
    columns = np.arange(len(b)).repeat([len(each.weights) for each in classifiers])
    groups = EqualRows.of(centres).groups
    # Two centres merge if they are equal, and each is the same repetition of that row within its own pair.
    keys = groups * len(groups) + _repeat_numbers(groups * len(b) + columns)
    _, leaders, rows = np.unique(keys, return_index=True, return_inverse=True)
    values = np.concatenate([each.weights for each in classifiers])
    weights = sparse.csr_array((values, (rows, columns)), shape=(len(leaders), len(b)))
    return replace(first, classes=classes, weights=weights, b=b, centres=centres[leaders])


def _repeat_numbers(keys: Indices) -> Indices:
    """Return, for each key, how often it has occurred before."""
    order = np.argsort(keys, kind="stable")
    numbers = np.empty(len(keys), np.intp)
    numbers[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return numbers
