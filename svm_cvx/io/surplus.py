"""Interpreting dense rows that have more columns than a model trained on LIBSVM text has features.

LIBSVM text omits zeros, so such a model does not know the true number of features. An extra column may therefore be
either a label or a feature.
"""

import warnings

import numpy as np

from svm_cvx.base.arrays import Vector
from svm_cvx.base.errors import InputError
from svm_cvx.kernels.named import RBF
from svm_cvx.prediction.model import Model

_SAMPLE = 1000  # the number of rows that are inspected
_ENOUGH_ROWS = 10  # With fewer rows, a pattern may be a coincidence.


def ends_in_labels(X: Vector, model: Model, needs_labels: bool) -> bool:
    """Return whether the last column holds labels rather than a feature. X has more columns than the model knows.

    Any remaining extra features give a warning, or an error if the first column looks like an id.
    """
    X = np.asarray(X[:_SAMPLE])
    last = X[:, -1]
    if needs_labels or not last.any():  # An all-zero feature changes no score, so dropping it is harmless.
        has_labels = True
    elif model.classes is not None:
        has_labels = bool(np.isin(last, model.classes).all())
        could_be_indicator = has_labels and last.min() == 0 and isinstance(model.predictor.kernel, RBF)
        if could_be_indicator and np.mean(model.predict(X[:, :-1]) == last) < np.mean(last == 0):
            warnings.warn(
                "The last column is taken as the label, though the model seldom predicts it. If it is a feature that "
                "the model does not know of, give the rows as LIBSVM text, or add a column of labels.",
                stacklevel=2,
            )
    else:
        # A regression predicts its own targets better than their mean does. With few rows that test is weak, so a 0
        # in the column is then taken as the sign of a sparse feature.
        is_predicted = np.mean((model.predict(X[:, :-1]) - last) ** 2) < np.var(last)
        has_labels = bool(is_predicted and (len(X) >= _ENOUGH_ROWS or last.all()))
    features = X.shape[1] - 1 if has_labels else X.shape[1]
    if features > model.features:
        first = X[:, 0]
        looks_like_id = len(X) >= _ENOUGH_ROWS and not (first % 1).any() and len(np.unique(first)) == len(X)
        if looks_like_id:
            raise InputError(
                f"it has {X.shape[1]} columns, and the model knows of {model.features} features. "
                "If column 1 is an id, --drop it. Otherwise give the rows as LIBSVM text."
            )
        warnings.warn(
            f"The first {features} columns are taken as features, though the model knows of {model.features}: "
            "LIBSVM's format leaves out those that are 0. If one is a label or an id, use --label or --drop.",
            stacklevel=2,
        )
    return has_labels
