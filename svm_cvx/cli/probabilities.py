"""`--probability`: Platt's curves, fitted to the scores of held-out rows."""

import math
import warnings
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.calibration import CalibratedClassifierCV

from svm_cvx.base.arrays import Matrix, Vector
from svm_cvx.base.errors import InputError
from svm_cvx.cli.folds import Folds, in_folds_of
from svm_cvx.cli.recipe import Recipe
from svm_cvx.cli.selection import estimator_of, pipeline_of, targets_of
from svm_cvx.estimator.base import fitted_model
from svm_cvx.estimator.sklearn_private import calibrated_members
from svm_cvx.prediction.calibration import SIGMOID, Calibration
from svm_cvx.prediction.model import Model
from svm_cvx.prediction.pairs import pairs

_FOLDS = 5  # as in LIBSVM


class _WithAlignedIntercepts(ClassifierMixin, BaseEstimator):
    """An estimator whose intercepts are shifted after each fit, so that its `_midpoints` are those of the full model.

    At a small C, a fold that trains on one more row of a class shifts all its scores towards that class, by more than
    the scores vary. The held-out rows then have one fewer of that class, so without the alignment their scores would
    seem to point the wrong way.

    y holds indices into `labels`, because scikit-learn recodes it that way. Class weights and messages need the labels.
    """

    def __init__(self, estimator: Any, labels: Vector, midpoints: Vector) -> None:
        self.estimator = estimator
        self.labels = labels
        self.midpoints = midpoints

    def fit(self, X: Matrix, y: Vector) -> Self:
        model = fitted_model(clone(self.estimator).fit(X, self.labels[y]))
        b = model.predictor.b + self.midpoints - _midpoints(model, X, y)
        self.model_ = replace(model, predictor=replace(model.predictor, b=b))
        self.classes_ = np.arange(len(self.labels))
        return self

    def decision_function(self, X: Matrix) -> Vector:
        return self.model_.decision_function(X)

    def predict(self, X: Matrix) -> Vector:
        return self.labels.searchsorted(self.model_.predict(X))


def _midpoints(model: Model, X: Matrix, y: Vector) -> Vector:
    """Return, for each pair of classes, the midpoint of the two classes' mean scores, in the shape of b."""
    by_class = [model.predictor.decision_function(X[np.flatnonzero(y == label)]).mean(axis=0) for label in np.unique(y)]
    means = np.reshape(by_class, (len(by_class), -1))  # classes × pairs
    firsts, seconds = pairs(len(means))
    each = np.arange(len(firsts))
    return ((means[firsts, each] + means[seconds, each]) / 2).reshape(np.shape(model.predictor.b))


def calibration(recipe: Recipe, model: Model, X: Matrix) -> Calibration:
    """Return Platt's curves for a model that was trained on the preprocessed rows X."""
    labels, y, counts = np.unique(targets_of(recipe), return_inverse=True, return_counts=True)
    if counts.min() < 2:
        raise InputError(
            f"--probability holds rows out in folds, and class {recipe.classes[counts.argmin()]} has only one. "
            "Add rows of that class, or delete it."
        )
    aligned = _WithAlignedIntercepts(estimator_of(recipe), labels, _midpoints(model, X, y))
    pipeline = pipeline_of(recipe, aligned)
    splits = Folds(min(_FOLDS, counts.min()), stratified=True).split(None, y)
    with in_folds_of("--probability"):
        fitted = CalibratedClassifierCV(pipeline, cv=splits, ensemble=False).fit(recipe.rows, y)
    [(_, curves)] = calibrated_members(fitted)
    return _non_decreasing(curves, recipe.classes, counts)


def _non_decreasing(fitted: Calibration, classes: Vector, counts: Vector) -> Calibration:
    """Replace each decreasing curve by its class's frequency. Uninformative scores can give such a curve by chance."""
    curves = []
    flat = []
    scored = slice(1, None) if len(classes) == 2 else slice(None)  # two classes have one curve, for the second
    for (A, B), label, count in zip(fitted.curves, classes[scored].tolist(), counts[scored], strict=True):
        if A > 0:  # the curve is 1/(1 + exp(A·f + B))
            A = 0.0
            B = math.log((counts.sum() - count) / count)
            flat.append(label)
        curves.append((A, B))
    if flat:
        warnings.warn(
            f"On held-out rows the score does not tell the classes {flat} from the rest, "
            "so their probabilities follow their frequencies.",
            stacklevel=2,
        )
    return Calibration(SIGMOID, curves)
