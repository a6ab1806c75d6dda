"""How far a classifier from elsewhere is from the optimum."""

import inspect
import math
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from svm_cvx.base.arrays import Matrix, Vector, dense
from svm_cvx.base.errors import InputError, UnsupportedError
from svm_cvx.base.roundoff import EPS, roundoff
from svm_cvx.data import validation
from svm_cvx.data.own_rows import OwnRows
from svm_cvx.formulations.base import Formulation, check_kkt, solved
from svm_cvx.formulations.soft_margin import primal_of
from svm_cvx.kernels import named
from svm_cvx.kernels.functions import rows_for
from svm_cvx.kkt.report import KKTReport
from svm_cvx.kkt.residuals import square
from svm_cvx.prediction.predictors import Classifier, Predictor
from svm_cvx.solution import Solution, outcome_of
from svm_cvx.solving.options import DEFAULT_TOL
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.sample import Sample

_FILE_ROUNDING = 5e-6  # the relative error of a number written with six digits
_PROJECTIONS = 6  # enough to tell rows apart, and few enough for a k-d tree


def audit(estimator: Any, X: Any, y: Any, *, sample_weight: Any = None, tol: float = DEFAULT_TOL) -> KKTReport:
    """Judge a fitted binary scikit-learn `SVC` or `LinearSVC` on its training data, against the true optimum."""
    from sklearn.svm import SVC, LinearSVC

    if not isinstance(estimator, SVC | LinearSVC) or not hasattr(estimator, "classes_"):
        raise InputError(
            "audit takes a fitted scikit-learn SVC or LinearSVC. For a Pipeline, pass its last step and the "
            "transformed X. This package's own SVC has reports_."
        )
    X = validation.in_order(X, validation.fitted_names(estimator))
    has_function = isinstance(estimator, SVC) and named.is_function(estimator.kernel)
    X = rows_for(estimator.kernel, X) if has_function else validation.matrix(X)
    classes, signs = validation.labels(y, X.shape[0])
    # With a kernel that it can call, scikit-learn does not count the features.
    same_width = isinstance(X, OwnRows) or X.shape[1] == getattr(estimator, "n_features_in_", X.shape[1])
    if not (np.array_equal(classes, estimator.classes_) and same_width):
        raise InputError("X and y differ from the estimator's training data in features or classes. Pass those.")
    notes: tuple[str, ...] = ()
    weights = validation.row_weights(sample_weight, len(signs))
    if math.isinf(estimator.C) and not weights.all():
        raise UnsupportedError("A hard margin takes no weights. Drop the rows of weight zero, and fit again.")
    if isinstance(estimator, SVC):
        factors, p, fit_intercept = estimator.class_weight_, 1, True
        kernel = named.from_parameters(estimator.kernel, estimator.gamma, estimator.degree, estimator.coef0, X)
        classifier = _classifier_of_svc(estimator, kernel, weights)
    else:
        if estimator.penalty != "l2" or estimator.multi_class != "ovr":
            raise UnsupportedError("Only LinearSVC with penalty='l2' and multi_class='ovr' solves this problem.")
        factors = _class_factors(estimator, classes[(signs > 0).astype(np.intp)], weights)
        p, fit_intercept = 1 if estimator.loss == "hinge" else 2, estimator.fit_intercept
        classifier = Classifier(classes, "linear", np.ravel(dense(estimator.coef_)), np.ravel(estimator.intercept_)[0])
        if fit_intercept:
            notes = ("LinearSVC penalises its offset, and this optimum does not: that is part of the gap.",)
    weights = weights * factors[(signs > 0).astype(np.intp)]
    form = primal_of(X, signs, classifier.kernel, estimator.C, p, fit_intercept, weights)
    report = judge(form, classifier, tol)
    return replace(report, notes=report.notes + notes)


def _class_factors(estimator: Any, y: Vector, weights: Vector) -> Vector:
    """As `LinearSVC` finds them. Before scikit-learn 1.7, "balanced" counts rows and not their weights."""
    from sklearn.utils.class_weight import compute_class_weight

    counts_weights = "sample_weight" in inspect.signature(compute_class_weight).parameters
    options = {"sample_weight": weights} if counts_weights else {}
    return compute_class_weight(estimator.class_weight, classes=estimator.classes_, y=y, **options)


def _classifier_of_svc(estimator: Any, kernel: named.Kernel, weights: Vector) -> Classifier:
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
    if kernel == "precomputed" or callable(estimator.kernel):  # it keeps no rows, so each row gets a coefficient
        return Classifier(classes, kernel, np.bincount(support, coefficients, len(weights)), b)
    return Classifier(classes, kernel, coefficients, b, validation.matrix(estimator.support_vectors_))


def judge(form: Formulation, classifier: Predictor, tol: float) -> KKTReport:
    """The classifier's report, with the optimum's dual value for D, so that the gap is its true excess."""
    optimum = solved(form)
    if form.sample.is_linear:
        report = check_kkt(form, w=classifier.weights, b=classifier.b, alpha=optimum.alpha, tol=tol)
    else:
        report = _judge_with_kernel(form, classifier, optimum, tol)
    if optimum.report.ok:
        return report
    note = f"The optimum is known only to a gap of {optimum.report.gap:.1e}, so the true excess may be that much less."
    return replace(report, notes=(*report.notes, note))


def _judge_with_kernel(form: Formulation, classifier: Predictor, optimum: Solution, tol: float) -> KKTReport:
    alpha, is_exact = _alpha_of(form.sample, classifier)
    report = check_kkt(form, b=classifier.b, alpha=alpha, tol=tol)
    with np.errstate(all="ignore"):
        primal = _primal_at_most(form.standard_form, classifier)
    dual = optimum.report.dual_objective - outcome_of(optimum).verdict.objective_error
    gap = 1 - dual / primal if 0 < dual <= primal else 1.0  # no objective is below zero
    # The gap of α alone speaks for the classifier only if its support vectors are the rows themselves.
    if is_exact and (report.gap <= gap or math.isinf(primal)):
        return report
    best = optimum.report
    excess = 1 - best.dual_objective / report.primal_objective if report.primal_objective else 0.0
    return replace(report, gap=gap, roundoff=float(np.clip(gap - excess, 0, gap)), dual_objective=best.dual_objective)


def _primal_at_most(form: StandardForm, classifier: Predictor) -> float:
    """The classifier's objective, with ‖w‖ and every margin at the worst that round-off allows."""
    rows, weights, b = form.sample.embedding, classifier.weights, classifier.b
    if classifier.centres is None:
        centres, weights = rows.take(np.flatnonzero(weights)), weights[weights != 0]
    else:
        centres = rows.alike(classifier.centres)
    sums, errors = centres.sums_with_errors(centres, weights)
    w_squared = weights @ sums + np.abs(weights) @ (errors + roundoff(len(weights)) * np.abs(sums))
    scores, errors = rows.sums_with_errors(centres, weights)
    margins = form.signs * (scores + b) - errors - EPS * (np.abs(scores) + abs(b))
    if (stretch := form.loss.stretch(margins, form.targets)) == math.inf:
        return math.inf
    loss = form.loss_of().value(form.loss.least_slack(form.targets - margins)).sum()
    return float(square(stretch) * w_squared / 2 + loss) * (1 + roundoff(len(margins)))


def _alpha_of(sample: Sample, classifier: Predictor) -> tuple[Vector, bool]:
    """Each row's α, by finding the support vectors among the rows, and whether no file has rounded them."""
    signs, equal = sample.terms.signs, sample.equal_rows
    if classifier.centres is None:
        return classifier.weights * signs, True
    leaders = equal.leaders
    rows, centres = _levelled(sample.X[leaders], classifier.centres)
    directions = np.random.default_rng(0).uniform(-1, 1, (rows.shape[1], _PROJECTIONS))
    tree = KDTree(np.column_stack([rows @ directions, signs[leaders]]))
    _, found = tree.query(np.column_stack([centres @ directions, np.sign(classifier.weights)]))
    differences = abs(rows[found] - centres).max(axis=1).toarray().ravel()
    is_missing = (differences > _FILE_ROUNDING) | (signs[leaders][found] * classifier.weights < 0)
    if missing := np.count_nonzero(is_missing):
        raise InputError(f"{missing} of the model's support vectors are not among these rows. Give its training data.")
    totals = np.bincount(found, np.abs(classifier.weights), len(leaders))
    is_exact = (sparse.csr_array(sample.X[leaders[found]]) != sparse.csr_array(classifier.centres)).nnz == 0
    return equal.share_out(totals, sample.terms.weights), is_exact


def _levelled(X: Matrix, centres: Matrix) -> tuple[Matrix, Matrix]:
    """Both on a scale where rounding moves all entries alike, and which no single huge entry can set."""
    X, n = sparse.csr_array(X), X.shape[1]
    columns, sizes = X.indices[X.data != 0], np.abs(X.data[X.data != 0])
    mean_logs = np.bincount(columns, np.log(sizes), n) / np.maximum(np.bincount(columns, minlength=n), 1)
    scaling = sparse.diags_array(np.exp(-mean_logs))
    return (X @ scaling).arcsinh(), (sparse.csr_array(centres) @ scaling).arcsinh()
