"""Judging the fits of scikit-learn's estimators, and of ours."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse
from sklearn import svm
from sklearn.pipeline import make_pipeline

import svm_cvx as sc
from svm_cvx import estimator
from svm_cvx.analysis.judging import judge
from svm_cvx.api.formulation import reduction_of
from svm_cvx.api.solution import result_of
from svm_cvx.estimator import SVC
from tests.helpers import KERNEL_ESTIMATORS, blobs, close, data_for

X, y = blobs(60, 3)


@pytest.mark.parametrize("kernel", ["linear", "rbf", "precomputed"])
@pytest.mark.parametrize("name", KERNEL_ESTIMATORS)
def test_audit_tells_a_loose_fit_of_each_kind_from_a_tight_one(name, kernel):
    rows, targets = data_for(name, kernel, classes=3)
    weights, settings = 1.0 + np.arange(len(rows)) % 2, {"kernel": kernel, "gamma": 0.3}
    if kernel != "precomputed":
        rows[-3:], targets[-3:] = rows[:3], targets[:3]
    fits = [getattr(svm, name)(tol=tol, **settings) for tol in (30 if name == "OneClassSVM" else 0.9, 1e-9)]
    fits.append(getattr(estimator, name)(**settings))
    loose, tight, ours = (
        sc.audit(fit.fit(rows, targets, weights), rows, targets, sample_weight=weights) for fit in fits
    )
    assert tight.gap < 1e-4 < loose.gap
    assert ours.ok


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("LinearSVC", {"class_weight": {1: 3}}),
        ("LinearSVC", {"penalty": "l1"}),
        ("LinearSVR", {"epsilon": 0.2}),
        ("LinearSVR", {"loss": "squared_epsilon_insensitive"}),
    ],
)
def test_audit_judges_the_linear_estimators(name, settings, container):
    rows, targets = data_for(name, classes=3)
    theirs = getattr(svm, name)(fit_intercept=False, tol=1e-10, max_iter=10**5, random_state=0, **settings)
    assert sc.audit(theirs.fit(container(rows), targets), container(rows), targets, tol=1e-5).ok
    ours = getattr(estimator, name)(**settings).fit(container(rows), targets)
    assert sc.audit(ours, container(rows), targets).ok
    ours.coef_ = 1.1 * ours.coef_
    assert sc.audit(ours, container(rows), targets).gap > 1e-4


def test_of_many_classes_audit_reports_the_worst_problem():
    rows, labels = data_for("LinearSVC", classes=4)
    fitted = estimator.LinearSVC().fit(rows, labels)
    fitted.intercept_ = fitted.intercept_ + np.array([0, 0, 1, 0])
    assert "Of 4 problems, 3 are certified. This is the worst: 2 against the rest" in str(
        sc.audit(fitted, rows, labels)
    )


@pytest.mark.parametrize(
    ("fitted", "message"),
    [
        (lambda: svm.SVC(), "takes a fitted"),
        (lambda: make_pipeline(svm.SVC()).fit(X, y), "last step"),
        (lambda: svm.SVC().fit(X[:, :2], y), "differ"),
        (lambda: svm.SVC(kernel="sigmoid").fit(X, y), "not positive semidefinite"),
        (lambda: svm.LinearSVC(multi_class="crammer_singer", tol=1).fit(X, y), "ovr"),
    ],
)
def test_what_audit_cannot_judge_is_named(fitted, message):
    with pytest.raises(sc.SVMError, match=message):
        sc.audit(fitted(), X, y)


@pytest.mark.parametrize("kernel", ["linear", "rbf", "poly", "precomputed"])
def test_audit_measures_an_svc_against_the_optimum(kernel):
    rows, weights = X @ X.T if kernel == "precomputed" else X, 1.0 + np.arange(60) % 3
    settings = {"kernel": kernel, "class_weight": {1: 2}}
    if kernel in ("rbf", "poly"):
        settings["gamma"], weights[:3] = 0.3, 0
    loose, tight = (
        sc.audit(svm.SVC(tol=tol, **settings).fit(rows, y, weights), rows, y, sample_weight=weights)
        for tol in (0.5, 1e-6)
    )
    optimum = SVC(**settings).fit(rows, y, weights).reports_[0].primal_objective
    assert loose.gap == close(1 - optimum / loose.primal_objective, 1e-4)
    assert tight.gap < 1e-5 < loose.gap


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_audit_exposes_a_penalised_offset(loss):
    report = sc.audit(svm.LinearSVC(loss=loss, max_iter=10**6).fit([[100], [102]], [0, 1]), [[100], [102]], [0, 1])
    assert report.gap > 0.5
    assert "penalises its offset" in str(report)
    through_origin = svm.LinearSVC(loss=loss, fit_intercept=False, tol=1e-10, max_iter=10**6).fit(X, y)
    assert sc.audit(through_origin, X, y, tol=1e-6).ok


def test_audit_weighs_classes_as_linear_svc_does():
    weights = 1.0 + 3 * (y > 0)
    settings = {"class_weight": "balanced", "fit_intercept": False, "tol": 1e-10, "max_iter": 10**6}
    assert sc.audit(svm.LinearSVC(**settings).fit(X, y, weights), X, y, sample_weight=weights, tol=1e-6).ok


def test_audit_finds_support_vectors_beside_a_huge_value():
    rows = np.vstack([X, [1e15, 0, 0]])
    labels = np.r_[y, 1]
    fitted = svm.SVC(gamma=0.5, tol=1e-8).fit(rows, labels)
    assert sc.audit(fitted, rows, labels).gap < 1e-5
    rows[:-1, 0] += 0.01
    with pytest.raises(sc.InputError, match="not among these rows"):
        sc.audit(fitted, rows, labels)


def test_rounded_support_vectors_are_judged_as_they_are():
    form = sc.soft_margin_dual(X + 1000, y, kernel=sc.RBF(0.5))
    optimum = form.solve()
    exact = result_of(optimum).values.predictor
    rounded = replace(exact, centres=exact.centres.round(3))
    w_squared = rounded.weights @ form.kernel(rounded.centres, rounded.centres) @ rounded.weights
    objective = w_squared / 2 + np.maximum(1 - y * rounded.decision_function(X + 1000), 0).sum()
    assert judge(reduction_of(form), exact, 1e-8).ok
    assert judge(reduction_of(form), rounded, 1e-8).gap == close(1 - optimum.objective / objective, 1e-4)
