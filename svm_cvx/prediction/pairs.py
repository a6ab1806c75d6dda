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
    """The first and the second class of each, in LIBSVM's order. A pair's score is positive for its second."""
    firsts, seconds = np.nonzero(np.arange(classes)[:, None] < np.arange(classes))
    return read_only(firsts), read_only(seconds)


def votes(second_wins: Vector, classes: int) -> Vector:
    """Rows × classes: how many pairs each class wins, from rows × pairs that say whether the second does."""
    return second_wins.astype(np.float64) @ pair_signs(classes) + np.arange(classes)[::-1]


def contenders(counts: Vector, sums: Vector, tolerance: float) -> Vector:
    """Rows × classes: those with the most votes, and of these the ones whose summed scores are as good as the best."""
    sums = np.where(counts == counts.max(axis=1, keepdims=True), sums, -np.inf)
    return sums >= sums.max(axis=1, keepdims=True) - tolerance


@lru_cache(8)
def pair_signs(classes: int) -> Matrix:
    """Pairs × classes: −1 at the first class, and +1 at the second."""
    columns = np.column_stack(pairs(classes)).ravel()
    csr = np.tile([-1.0, 1.0], len(columns) // 2), columns, np.arange(0, len(columns) + 1, 2)
    return dense_if_cheaper(sparse.csr_array(csr))


def by_pair(classifier: Predictor) -> Iterator[Predictor]:
    """A classifier for each pair."""
    if classifier.weights.ndim == 1:
        yield classifier
        return
    for k, pair in enumerate(np.column_stack(pairs(len(classifier.classes)))):
        yield one_of(classifier, k, classifier.classes[pair])


def one_of(classifier: Predictor, k: int, classes: Any) -> Predictor:
    """Its function k alone, on its own centres."""
    weights, centres = dense(classifier.weights[:, [k]]).ravel(), classifier.centres
    if centres is not None:
        weights, centres = weights[used := np.flatnonzero(weights)], centres[used]
    b, resolution = np.ravel(classifier.b), classifier.resolution
    resolution = None if resolution is None else np.broadcast_to(resolution, len(b))[k]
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
    keys = groups * len(groups) + _repeat_numbers(groups * len(b) + columns)
    _, leaders, rows = np.unique(keys, return_index=True, return_inverse=True)
    values = np.concatenate([each.weights for each in classifiers])
    weights = sparse.csr_array((values, (rows, columns)), shape=(len(leaders), len(b)))
    return replace(first, classes=classes, weights=weights, b=b, centres=centres[leaders])


def _repeat_numbers(keys: Indices) -> Indices:
    """How often each key has occurred before."""
    order, numbers = np.argsort(keys, kind="stable"), np.empty(len(keys), np.intp)
    numbers[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return numbers
