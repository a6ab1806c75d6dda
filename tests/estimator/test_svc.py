import pickle
import subprocess
import sys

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

import svm_cvx as sc
from svm_cvx.base.arrays import dense
from svm_cvx.estimator import SVC
from svm_cvx.io import save_model
from tests.helpers import blobs, close

X, y = blobs(60, 3)


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_matrix])
def test_many_classes_store_each_support_vector_once(kind, tmp_path):
    rows, labels = load_digits(return_X_y=True)
    ours, theirs = (each(C=10).fit(kind(rows[:500]), labels[:500]) for each in (SVC, svm.SVC))
    save_model(ours, tmp_path / "model")
    assert max(len(pickle.dumps(ours)), (tmp_path / "model").stat().st_size) < 1.5 * len(pickle.dumps(theirs))
    restored = pickle.loads(pickle.dumps(ours))
    assert (restored.reports_, type(restored.support_vectors_)) == (ours.reports_, type(ours.support_vectors_))
    assert np.array_equal(dense(restored.dual_coef_), dense(ours.dual_coef_))
    assert restored.decision_function(rows[:1]) == close(ours.decision_function(rows)[:1], 1e-12)


def test_a_kernel_fit_warns_of_w_of_zero():
    with pytest.warns(UserWarning, match="w = 0"):
        SVC().fit([[1], [1], [3], [3]], [0, 1, 0, 1])


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_the_warning_of_w_of_zero_names_the_pair(kernel):
    with pytest.warns(UserWarning, match="w = 0 in the fit of a against c,") as caught:
        SVC(kernel=kernel).fit([[1], [1], [3], [3], [9], [9]], list("acacbb"))
    assert len(caught) == 1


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


def test_a_joint_fit_loads_no_other_solver():
    """They are a third of the package's time to import."""
    code = "import sys; from svm_cvx.estimator import SVC; SVC().fit([[0], [1]], [0, 1]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "svm_cvx.backends.dual.block" in modules
    assert not [name for name in modules if name.startswith(("svm_cvx.backends.newton", "svm_cvx.api"))]


@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_weights_equal_repeats_in_gamma_and_class_weights(class_weight):
    rows, labels, counts = np.array([[0], [1], [2], [5]]), np.array([0, 0, 1, 1]), [5, 1, 1, 1]
    weighted = SVC(class_weight=class_weight).fit(rows, labels, counts)
    repeated = SVC(class_weight=class_weight).fit(rows.repeat(counts, axis=0), labels.repeat(counts))
    assert weighted.decision_function(rows) == close(repeated.decision_function(rows))


def test_break_ties_is_true_or_false():
    with pytest.raises(sc.InputError, match="break_ties is None"):
        SVC(break_ties=None).fit(X, y)


def test_with_break_ties_predict_is_the_top_score_where_votes_tie():
    model = SVC(kernel="linear", break_ties=True)
    model.fit([[0, 0], [4, 0], [1, 3], [5, 1], [-1, 2], [2, 5]], [0, 1, 2, 0, 1, 2])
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
