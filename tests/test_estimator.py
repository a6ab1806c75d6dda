import pickle
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import svm
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_digits, load_iris
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import svm_cvx as sc
from svm_cvx.analysis.judging import judge
from svm_cvx.estimator import SVC, SVCCV, SVR, SVRCV
from svm_cvx.io import save_model
from svm_cvx.solution import predictor_of
from tests.helpers import blobs, close

X, y = blobs(60, 3)


@pytest.mark.filterwarnings("ignore:The optimum has w = 0")
@parametrize_with_checks(
    [SVC(), SVC(kernel="linear"), SVR(), SVCCV([1, 10], ["scale"], 2), SVRCV([1, 10], ["scale"], 2)]
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("kernel", ["linear", "rbf", "poly", "precomputed"])
def test_attributes_mean_what_scikit_learns_do(kernel, classes):
    labels = np.arange(60) % classes
    rows = blobs(60, 3, distance=0)[0] + np.eye(4, 3)[labels] * 3
    rows = rows @ rows.T if kernel == "precomputed" else rows
    settings = {"kernel": kernel, "class_weight": {0: 1.7}, "coef0": 1}
    ours, theirs = SVC(**settings).fit(rows, labels), svm.SVC(tol=1e-6, **settings).fit(rows, labels)
    for name in ["support_", "n_support_", "support_vectors_", "dual_coef_", "intercept_"] + ["coef_"] * (
        kernel == "linear"
    ):
        assert getattr(ours, name) == close(getattr(theirs, name), 1e-3), name
    assert ours.decision_function(rows) == close(theirs.decision_function(rows), 1e-4)
    assert [report.ok for report in ours.reports_] == [True] * (classes * (classes - 1) // 2)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_the_regressors_attributes_do_too(kernel):
    settings, targets = {"kernel": kernel, "C": 3, "epsilon": 0.2}, np.sin(X).sum(axis=1)
    ours, theirs = SVR(**settings).fit(X, targets), svm.SVR(tol=1e-7, **settings).fit(X, targets)
    for name in ["support_", "support_vectors_", "dual_coef_", "intercept_"] + ["coef_"] * (kernel == "linear"):
        assert getattr(ours, name) == close(getattr(theirs, name), 1e-3), name
    assert ours.predict(X) == close(theirs.predict(X), 1e-4)


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_matrix])
def test_many_classes_store_each_support_vector_once(kind, tmp_path):
    rows, labels = load_digits(return_X_y=True)
    ours, theirs = (each(C=10).fit(kind(rows[:500]), labels[:500]) for each in (SVC, svm.SVC))
    save_model(ours, tmp_path / "model")
    assert max(len(pickle.dumps(ours)), (tmp_path / "model").stat().st_size) < 1.5 * len(pickle.dumps(theirs))
    restored = pickle.loads(pickle.dumps(ours))
    assert (restored.reports_, type(restored.support_vectors_)) == (ours.reports_, type(ours.support_vectors_))
    assert np.array_equal(restored.dual_coef_, ours.dual_coef_)
    assert restored.decision_function(rows[:1]) == close(ours.decision_function(rows)[:1], 1e-12)


def test_a_kernel_fit_warns_of_w_of_zero():
    with pytest.warns(UserWarning, match="w = 0"):
        SVC().fit([[1], [1], [3], [3]], [0, 1, 0, 1])


def test_neither_a_fit_nor_a_saved_model_loads_cvxpy(tmp_path):
    code = """
import pickle, sys, numpy as np, svm_cvx as sc
from svm_cvx import estimator, io
X = np.random.default_rng(0).normal(size=(40, 3))
for kernel in ("linear", sc.RBF(1)):
    sc.soft_margin_primal(X, X[:, 0] > 0, kernel=kernel).solve(), sc.nu_svr(X, X[:, 0], kernel=kernel).solve()
io.save_model(pickle.loads(pickle.dumps(estimator.SVC().fit(X, np.arange(40) % 3))), sys.argv[1])
print(len(io.load_model(sys.argv[1]).predict(X)), "cvxpy" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", code, tmp_path / "model"]).split() == [b"40", b"False"]


@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_weights_equal_repeats_in_gamma_and_class_weights(class_weight):
    rows, labels, counts = np.array([[0], [1], [2], [5]]), np.array([0, 0, 1, 1]), [5, 1, 1, 1]
    weighted = SVC(class_weight=class_weight).fit(rows, labels, counts)
    repeated = SVC(class_weight=class_weight).fit(rows.repeat(counts, axis=0), labels.repeat(counts))
    assert weighted.decision_function(rows) == close(repeated.decision_function(rows))


def test_predict_is_the_top_score_where_votes_tie():
    model = SVC(kernel="linear").fit([[0, 0], [4, 0], [1, 3], [5, 1], [-1, 2], [2, 5]], [0, 1, 2, 0, 1, 2])
    points = np.random.default_rng(0).uniform(-5, 10, (2000, 2))
    scores = model.decision_function(points)
    assert (scores.max(axis=1) < 1.5).any()
    assert np.array_equal(model.predict(points), scores.argmax(axis=1))


def test_it_works_in_searches_calibration_and_pickles():
    X, y = load_iris(return_X_y=True)
    search = GridSearchCV(make_pipeline(StandardScaler(), SVC()), {"svc__p": [1, 2]}, cv=3, n_jobs=2).fit(X, y)
    assert search.best_score_ > 0.9
    assert np.array_equal(pickle.loads(pickle.dumps(search)).predict(X), search.predict(X))
    assert CalibratedClassifierCV(SVC(kernel="linear"), cv=3).fit(X, y).score(X, y) > 0.9


def test_constraints_name_columns_in_model_selection():
    frame = pd.DataFrame(X, columns=["age", "dose", "noise"])
    model = SVC(kernel="linear", constraints=lambda v: [v["age"] <= 0.25])
    assert GridSearchCV(model, {"C": [1, 2]}, cv=2).fit(frame, y).best_estimator_.coef_[0, 0] == 0.25


def test_an_infinite_C_is_the_hard_margin():
    assert SVC(C=np.inf, kernel="linear").fit([[0], [0.01]], [0, 1]).coef_[0] == close([200])
    with pytest.raises(sc.NotSeparableError):
        SVC(C=np.inf, kernel="linear").fit(X, y)


def test_an_uncertified_fit_warns_with_its_gap():
    with pytest.warns(ConvergenceWarning, match=r"gap is \d"):
        assert not SVC(tol=1e-17).fit(X, y).reports_[0].ok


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
    exact = predictor_of(optimum)
    rounded = replace(exact, centres=exact.centres.round(3))
    w_squared = rounded.weights @ form.kernel(rounded.centres, rounded.centres) @ rounded.weights
    objective = w_squared / 2 + np.maximum(1 - y * rounded.decision_function(X + 1000), 0).sum()
    assert judge(form, exact, 1e-8).ok
    assert judge(form, rounded, 1e-8).gap == close(1 - optimum.objective / objective, 1e-4)


@pytest.mark.parametrize(
    ("settings", "weights", "name"),
    [({"p": 2}, None, "for p to"), ({"class_weight": {0: 2}}, None, "class_weight"), ({}, [1, 2, 1], "sample_weight")],
)
def test_what_a_hard_margin_cannot_use_warns(settings, weights, name):
    with pytest.warns(UserWarning, match=name):
        SVC(C=np.inf, **settings).fit([[0], [1], [2]], [0, 1, 1], weights)


@pytest.mark.filterwarnings("error")
def test_a_weight_of_zero_drops_its_row_from_a_hard_margin():
    assert SVC(C=np.inf, kernel="linear").fit([[0], [1], [2]], [0, 1, 1], [1, 0, 1]).coef_[0] == close([1])
