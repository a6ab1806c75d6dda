"""`audit`: how far a fitted estimator, scikit-learn's or this package's, is from the optimum of its problem."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import svm
from sklearn.base import is_classifier, is_regressor
from sklearn.utils.class_weight import compute_class_weight

from svm_cvx.analysis.judging import judge_model
from svm_cvx.base.arrays import Matrix, Vector, dense
from svm_cvx.base.errors import InputError, UnsupportedError
from svm_cvx.data import validation
from svm_cvx.data.own_rows import OwnRows
from svm_cvx.estimator.base import Estimator, fitted_model, training_of
from svm_cvx.estimator.inputs import row_weights
from svm_cvx.estimator.linear import LinearSVC, LinearSVR
from svm_cvx.estimator.one_class import OneClassSVM
from svm_cvx.estimator.svc import SVC, NuSVC
from svm_cvx.estimator.svr import SVR, NuSVR
from svm_cvx.kernels import named
from svm_cvx.kernels.functions import rows_for
from svm_cvx.kkt.checker import DEFAULT_TOL
from svm_cvx.kkt.report import KKTReport
from svm_cvx.prediction.model import Model
from svm_cvx.prediction.pairs import pairs
from svm_cvx.prediction.predictors import Classifier, Detector, Predictor, Regressor
from svm_cvx.reduction.unlabelled import OUTSIDE_AND_INSIDE

# This package's estimator for each of scikit-learn's.
_COUNTERPARTS = {
    getattr(svm, kind.__name__): kind for kind in (SVC, NuSVC, SVR, NuSVR, OneClassSVM, LinearSVC, LinearSVR)
}
_LINEAR = svm.LinearSVC | svm.LinearSVR


def audit(estimator: Any, X: Any, y: Any = None, *, sample_weight: Any = None, tol: float = DEFAULT_TOL) -> KKTReport:
    """Measure how far a fitted estimator is from the optimum of its training problem.

    The problem is solved anew, and the estimator's objective is compared with that optimum. Round-off counts against
    the estimator, so the gap is an upper bound.

    Parameters
    ----------
    estimator : fitted estimator
        An `SVC`, `NuSVC`, `SVR`, `NuSVR`, `OneClassSVM`, `LinearSVC` or `LinearSVR`, of `sklearn.svm` or of
        `svm_cvx.estimator`. Of a `Pipeline`, pass the last step; of a search, its `best_estimator_`.
    X : array-like or sparse matrix of shape (n_samples, n_features)
        The rows that the estimator was fitted on.
    y : array-like of shape (n_samples,), optional
        Their labels or targets. A `OneClassSVM` needs none.
    sample_weight : array-like of shape (n_samples,), optional
        The row weights of the fit.
    tol : float, default=1e-8
        The largest relative gap that counts as certified.

    Returns
    -------
    KKTReport
        With more than two classes, the report of the worst problem. Its notes count the certified problems.

    Raises
    ------
    InputError
        If the estimator is not fitted or of another kind, or if the data cannot be its training data.
    UnsupportedError
        For `constraints`, for `multi_class="crammer_singer"`, and for `C=inf` in regression or with a weight of zero.

    Examples
    --------
    >>> from sklearn.svm import SVC
    >>> import svm_cvx as sc
    >>> X, y = [[0], [2]], [-1, 1]
    >>> sc.audit(SVC(kernel="linear").fit(X, y), X, y).ok
    True
    """
    if not (isinstance(estimator, (Estimator, *_COUNTERPARTS)) and hasattr(estimator, "intercept_")):
        raise InputError(
            f"audit takes a fitted {', '.join(kind.__name__ for kind in _COUNTERPARTS)}. For a Pipeline, pass its "
            "last step and the transformed X; for a search, its best_estimator_."
        )
    X, y = _training_data(estimator, X, y)
    weights = row_weights(sample_weight, len(y))
    if getattr(estimator, "C", None) == math.inf and not (is_classifier(estimator) and weights.all()):
        raise UnsupportedError("With C=inf, audit takes a classifier without weights. Drop the rows of weight zero.")
    model = fitted_model(estimator) if isinstance(estimator, Estimator) else _model_of(estimator, X, y, weights)
    if getattr(estimator, "constraints", None) is not None:
        raise UnsupportedError("audit cannot take constraints into account. Read the estimator's reports_, which do.")
    reports = list(judge_model(model, X, y, weights, tol, getattr(estimator, "kernel", None)))
    name, worst = max(reports, key=lambda entry: (not entry[1].ok, entry[1].gap))
    notes = []
    if len(reports) > 1:
        certified = sum(report.ok for _, report in reports)
        notes.append(f"Of {len(reports)} problems, {certified} are certified. This is the worst: {name}.")
    if isinstance(estimator, _LINEAR) and estimator.fit_intercept:
        kind = "LinearSVC" if is_classifier(estimator) else "LinearSVR"
        notes.append(f"{kind} penalises its offset, and this optimum does not: that is part of the gap.")
    return replace(worst, notes=(*worst.notes, *notes))


def _training_data(estimator: Any, X: Any, y: Any) -> tuple[Matrix, Vector]:
    """Return the validated X and y, and refuse data that the estimator cannot have been fitted on."""
    X = validation.in_order(X, validation.fitted_names(estimator))
    kernel = named.unwrapped(getattr(estimator, "kernel", None))
    X = rows_for(kernel, X) if named.is_function(kernel) else validation.matrix(X)
    if is_classifier(estimator):
        y = validation.label_array(y)
        if y.shape != X.shape[:1]:
            raise InputError(f"X has {X.shape[0]} rows, but y has shape {y.shape}. Give one label for each row.")
    else:
        y = validation.targets(y, X.shape[0]) if is_regressor(estimator) else np.ones(X.shape[0])
    # With a kernel that it can call, scikit-learn does not count the features.
    same_width = isinstance(X, OwnRows) or X.shape[1] == getattr(estimator, "n_features_in_", X.shape[1])
    if not same_width or (is_classifier(estimator) and set(y.tolist()) != set(estimator.classes_.tolist())):
        raise InputError(
            "X and y differ from the estimator's training data in features or classes. Pass the training data."
        )
    return X, y


def _model_of(theirs: Any, X: Matrix, y: Vector, weights: Vector) -> Model:
    """Return the `Model` that has the coefficients and the problem of a fitted estimator of scikit-learn's."""
    if getattr(theirs, "multi_class", "ovr") != "ovr":
        raise UnsupportedError("Only LinearSVC with multi_class='ovr' solves a problem that can be certified here.")
    # This package's estimator of the same name knows which problem the parameters ask for.
    ours = next(kind for other, kind in _COUNTERPARTS.items() if isinstance(theirs, other))()
    ours.set_params(**{name: getattr(theirs, name) for name in ours.get_params() if name in vars(theirs)})
    training = replace(training_of(ours), class_weights=_class_weights(theirs, y, weights), intercept_scaling=None)
    kind: type[Predictor]
    if is_classifier(theirs):
        kind, classes = Classifier, theirs.classes_
    elif is_regressor(theirs):
        kind, classes = Regressor, None
    else:
        kind, classes = Detector, OUTSIDE_AND_INSIDE
    against_rest = isinstance(theirs, _LINEAR) and classes is not None and len(classes) > 2
    kernel, coefficients, centres = _expansion(theirs, X, weights)
    offsets = np.resize(theirs.intercept_, coefficients.shape[1])
    predictor = kind(classes, kernel, coefficients, offsets, centres)
    if coefficients.shape[1] == 1:
        predictor = replace(predictor, weights=dense(coefficients).ravel(), b=float(offsets[0]))
    elif not against_rest:  # in scikit-learn, the score of one pair among several is positive for its first class
        predictor = predictor.times(-1)
    return Model(classes, predictor, training=training, against_rest=against_rest)


def _class_weights(theirs: Any, y: Vector, weights: Vector) -> tuple[float, ...] | None:
    """Return the class weights that scikit-learn used. Its `NuSVC` accepts them, but LIBSVM ignores them."""
    if isinstance(theirs, svm.SVC):
        return tuple(theirs.class_weight_)
    if not isinstance(theirs, svm.LinearSVC):
        return None
    return tuple(compute_class_weight(theirs.class_weight, classes=theirs.classes_, y=y, sample_weight=weights))


def _expansion(theirs: Any, X: Matrix, weights: Vector) -> tuple[named.Kernel, Matrix, Matrix | None]:
    """Return the estimator's kernel, a column of coefficients for each problem, and the centres that they multiply."""
    if isinstance(theirs, _LINEAR) or theirs.kernel == "linear":
        return "linear", np.atleast_2d(dense(theirs.coef_)).T, None
    if theirs.shape_fit_[0] != len(weights):
        raise InputError(f"The estimator was fitted on {theirs.shape_fit_[0]} rows. Pass those same rows.")
    kernel = named.from_parameters(theirs.kernel, theirs.gamma, theirs.degree, theirs.coef0, X)
    # Row c of the table has a support vector's coefficient against the c-th of the classes other than its own.
    table = dense(theirs.dual_coef_)
    own_class = np.arange(len(theirs.n_support_)).repeat(theirs.n_support_)
    by_pair = [
        table[j - 1] * (own_class == i) + table[i] * (own_class == j)
        for i, j in zip(*pairs(len(table) + 1), strict=True)
    ]
    coefficients = sparse.csr_array(np.transpose(by_pair))
    if kernel != "precomputed" and not callable(theirs.kernel):
        return kernel, coefficients, validation.matrix(theirs.support_vectors_)
    # For these kernels scikit-learn keeps no rows, so the coefficients go with all of X. Its `support_` numbers only
    # the rows of positive weight.
    support = np.flatnonzero(weights)[theirs.support_]
    return kernel, sparse.eye_array(len(weights), format="csc")[:, support] @ coefficients, None
