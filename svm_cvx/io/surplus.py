"""Dense rows for a model from LIBSVM text, which leaves zeros out and so does not tell how many features there are."""

import warnings

import numpy as np

from svm_cvx.base.arrays import Vector
from svm_cvx.base.errors import InputError
from svm_cvx.prediction.model import Model

_SAMPLE = 1000  # rows
_ENOUGH_IDS = 10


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
    else:  # the model predicts its own targets better than their mean does
        has_labels = bool(np.mean((model.predict(X[:, :-1]) - last) ** 2) < np.var(last))
    features = X.shape[1] - has_labels
    if features > model.features:
        if len(X) >= _ENOUGH_IDS and not (X[:, 0] % 1).any() and len(np.unique(X[:, 0])) == len(X):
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
