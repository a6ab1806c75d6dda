"""Dense rows for a model from LIBSVM text, which leaves zeros out and so does not tell how many features there are."""

import warnings

import numpy as np

from svm_cvx.base.arrays import Vector
from svm_cvx.base.errors import InputError
from svm_cvx.kernels.named import RBF
from svm_cvx.prediction.model import Model

_SAMPLE = 1000  # rows
_ENOUGH_ROWS = 10


def ends_in_labels(X: Vector, model: Model, needs_labels: bool) -> bool:
    """Whether the last column holds labels, or else a feature. X has more columns than the model knows of.

    Surplus features get a warning, or an error if the first column looks like an id.
    """
    X = np.asarray(X[:_SAMPLE])
    last = X[:, -1]
    if needs_labels or not last.any():  # a feature that is 0 changes no score, so leaving it out is harmless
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
    else:  # the model predicts its own targets better than their mean does. In a few rows, a 0 suggests a feature
        is_predicted = np.mean((model.predict(X[:, :-1]) - last) ** 2) < np.var(last)
        has_labels = bool(is_predicted and (len(X) >= _ENOUGH_ROWS or last.all()))
    features = X.shape[1] - has_labels
    if features > model.features:
        if len(X) >= _ENOUGH_ROWS and not (X[:, 0] % 1).any() and len(np.unique(X[:, 0])) == len(X):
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
