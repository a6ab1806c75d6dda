"""How far a classifier from elsewhere is from the optimum."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from svm_cvx.base.arrays import Matrix, Vector, column_extents, dense, squared_norms
from svm_cvx.base.errors import InputError, UnsupportedError
from svm_cvx.classifier import Classifier
from svm_cvx.data import kernels, validation
from svm_cvx.formulation import Formulation, check_kkt, primal_of
from svm_cvx.kkt.report import KKTReport
from svm_cvx.solving import pipeline
from svm_cvx.solving.options import DEFAULT_TOL, new_run


def audit(estimator: Any, X: Any, y: Any, *, sample_weight: Any = None, tol: float = DEFAULT_TOL) -> KKTReport:
    """Judge a fitted binary scikit-learn `SVC` or `LinearSVC` on its training data, against the true optimum."""
    from sklearn.svm import SVC, LinearSVC
    from sklearn.utils.class_weight import compute_class_weight

    if not isinstance(estimator, SVC | LinearSVC) or not hasattr(estimator, "classes_"):
        raise InputError(
            "audit takes a fitted scikit-learn SVC or LinearSVC. For a Pipeline, pass its last step and the "
            "transformed X. This package's own SVC has reports_."
        )
    names = validation.fitted_names(estimator)
    X = validation.matrix(validation.in_order(X, names))
    classes, signs = validation.labels(y, X.shape[0])
    if not np.array_equal(classes, estimator.classes_) or X.shape[1] != estimator.n_features_in_:
        raise InputError("X and y differ from the estimator's training data in features or classes. Pass those.")
    notes: tuple[str, ...] = ()
    weights = validation.row_weights(sample_weight, len(signs))
    if isinstance(estimator, SVC):
        factors, p, fit_intercept = estimator.class_weight_, 1, True
        kernel = kernels.named(estimator.kernel, estimator.gamma, estimator.degree, estimator.coef0, X)
        classifier = _classifier_of_svc(estimator, kernel, X, weights)
    else:
        if estimator.penalty != "l2" or estimator.multi_class != "ovr":
            raise UnsupportedError("Only LinearSVC with penalty='l2' and multi_class='ovr' solves this problem.")
        factors = compute_class_weight(estimator.class_weight, classes=classes, y=np.ravel(y), sample_weight=weights)
        p, fit_intercept = 1 if estimator.loss == "hinge" else 2, estimator.fit_intercept
        classifier = Classifier(classes, "linear", np.ravel(dense(estimator.coef_)), np.ravel(estimator.intercept_)[0])
        if fit_intercept:
            notes = ("LinearSVC penalises its offset, and this optimum does not: that is part of the gap.",)
    weights = weights * factors[(signs > 0).astype(np.intp)]
    form = primal_of(X, signs, classifier.kernel, estimator.C, p, fit_intercept, weights)
    report = judge(form, classifier, tol)
    return replace(report, notes=report.notes + notes)


def _classifier_of_svc(estimator: Any, kernel: kernels.Kernel, X: Matrix, weights: Vector) -> Classifier:
    classes, b, coefficients = (
        estimator.classes_,
        estimator.intercept_[0],
        np.ravel(dense(estimator.dual_coef_)),
    )
    if kernel == "linear":
        return Classifier(classes, kernel, np.ravel(dense(estimator.coef_)), b)
    if estimator.shape_fit_[0] != len(weights):
        raise InputError(f"The estimator was fitted on {estimator.shape_fit_[0]} rows. Pass those same rows.")
    support = np.flatnonzero(weights)[estimator.support_]  # SVC does not count rows of weight zero
    if kernel == "precomputed":
        return Classifier(classes, kernel, np.bincount(support, coefficients, len(weights)), b)
    centres = X[support] if callable(estimator.kernel) else validation.matrix(estimator.support_vectors_)
    return Classifier(classes, kernel, coefficients, b, centres)


def judge(form: Formulation, classifier: Classifier, tol: float) -> KKTReport:
    """The classifier's report, with the optimum's dual value for D, so that the gap is its true excess."""
    optimum = pipeline.solve(form, "auto", new_run())
    if form.sample.is_linear:
        return check_kkt(form, w=classifier.weights, b=classifier.b, alpha=optimum.alpha, tol=tol)
    own, best = check_kkt(form, b=classifier.b, alpha=_alpha_of(form, classifier), tol=tol), optimum.report
    gap = max(1 - best.dual_objective / own.primal_objective, 0) + own.roundoff + best.roundoff
    return replace(own, gap=gap, dual_objective=best.dual_objective) if gap < own.gap else own


def _alpha_of(form: Formulation, classifier: Classifier) -> Vector:
    """Each row's α, by finding the support vectors among the rows. Files may have rounded them."""
    sample, centres = form.sample, classifier.centres
    if centres is None:
        return classifier.weights * sample.signs
    leaders, groups = sample.distinct
    extents = np.maximum(column_extents(sample.X), 1e-300)
    shadows = np.random.default_rng(0).normal(size=(len(extents), 6)) / extents[:, None]
    rows = np.column_stack([sample.X[leaders] @ shadows, sample.signs[leaders]])
    distances, found = KDTree(rows).query(np.column_stack([centres @ shadows, np.sign(classifier.weights)]))
    if missing := np.count_nonzero(distances > 1e-6 * np.sqrt(squared_norms(rows).max())):
        raise InputError(f"{missing} of the model's support vectors are not among these rows. Give its training data.")
    totals = np.bincount(found, np.abs(classifier.weights), len(leaders))
    masses = np.bincount(groups, sample.weights)
    return (totals / np.where(masses > 0, masses, 1))[groups] * sample.weights
