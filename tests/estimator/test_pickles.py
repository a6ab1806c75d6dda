"""Pickled estimators: those of a released version still load, and new ones name nothing that may move."""

import io
import pickle
import subprocess
import sys
from datetime import date

import joblib
import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.metrics.pairwise import laplacian_kernel

import svm_cvx as sc
from svm_cvx.estimator import SVC
from svm_cvx.io import load_model, save_model
from tests.helpers import FIXTURES, blobs, close

X, y = blobs(30, 3)
FITS = {
    "linear": (SVC(kernel="linear"), X, y.astype(np.int8)),
    "three classes": (SVC(), X, np.resize(["a", "b", "c"], 30).astype(object)),
    "sparse": (SVC(kernel=sc.Polynomial(2)), sparse.csr_array(X), y),
    "precomputed": (SVC(kernel="precomputed"), X @ X.T, y > 0),
    "function": (SVC(kernel=laplacian_kernel), X, y),
    "dates": (SVC(kernel=sc.RBF(1)), X, np.resize(np.array([date(2020, 1, 1), date(2021, 1, 1)], "M8[D]"), 30)),
}
# Models of four classes from both releases, each as a pickle and as a file, with what that release predicted. The
# first rows of X have tied votes, which the summed scores settle otherwise than the order of the classes does.
TIED_VOTES = pickle.loads((FIXTURES / "tied_votes_0.1.0.pickle").read_bytes())


def names_in(pickled):
    """Of this package's classes."""
    names = set()

    class Listing(pickle.Unpickler):
        def find_class(self, module, name):
            names.add(f"{module}.{name}")
            return super().find_class(module, name)

    Listing(io.BytesIO(pickled)).load()
    return {name for name in names if name.startswith("svm_cvx")}


@pytest.mark.parametrize("name", ["linear", "rbf", "three_classes", "precomputed", "sparse_poly", "function"])
def test_a_released_pickle_opens_whole(name, tmp_path):
    stored = pickle.loads((FIXTURES / f"{name}_0.1.0.pickle").read_bytes())
    X = stored["X"]
    for estimator in (stored["estimator"], pickle.loads(pickle.dumps(stored["estimator"]))):
        assert estimator.decision_function(X) == close(stored["scores"], 1e-12)
        assert estimator.predict(X).tolist() == stored["labels"].tolist()
        assert all(report.ok and ": certified" in str(report) for report in estimator.reports_)
    if name != "function":
        save_model(stored["estimator"], tmp_path / "model")
        assert load_model(tmp_path / "model").decision_function(X) == close(stored["scores"], 1e-12)


def test_released_pickles_of_format_4_predict_as_they_did():
    for name, stored in pickle.loads((FIXTURES / "estimators_v4.pickle").read_bytes()).items():
        for estimator in (stored["estimator"], pickle.loads(pickle.dumps(stored["estimator"]))):
            scores = getattr(estimator, "decision_function", estimator.predict)(stored["X"])
            assert scores == close(stored["scores"], 1e-12), name
            assert estimator.predict(stored["X"]) == close(stored["labels"], 1e-12), name
            assert all(estimator.reports_)


@pytest.mark.parametrize("name", TIED_VOTES)
def test_a_released_pickle_keeps_its_tie_rule(name, tmp_path):
    stored = TIED_VOTES[name]
    opened = pickle.loads(stored["pickle"])
    save_model(opened, tmp_path / "model")
    for model in (opened, pickle.loads(pickle.dumps(opened)), load_model(tmp_path / "model")):
        assert model.predict(stored["X"]).tolist() == stored["labels"].tolist()
        assert model.decision_function(stored["X"]) == close(stored["scores"], 1e-12)


@pytest.mark.parametrize("name", TIED_VOTES)
def test_a_released_file_keeps_its_tie_rule(name, tmp_path):
    stored = TIED_VOTES[name]
    (tmp_path / "old").write_bytes(stored["file"])
    save_model(load_model(tmp_path / "old"), tmp_path / "new")
    for model in (load_model(tmp_path / "old"), load_model(tmp_path / "new")):
        assert model.predict(stored["X"]).tolist() == stored["labels"].tolist()
        assert model.decision_function(stored["X"]) == close(stored["file_scores"], 1e-12)


@pytest.mark.parametrize("name", TIED_VOTES)
def test_a_released_pickle_can_be_cloned_and_fitted_again(name):
    opened = pickle.loads(TIED_VOTES[name]["pickle"])
    assert opened.get_params().keys() <= vars(opened).keys()
    for estimator in (clone(opened), opened):
        assert estimator.fit(X, np.arange(30) % 3).predict(X).shape == (30,)


def test_a_released_pickle_still_obeys_break_ties():
    stored = TIED_VOTES["format 1, linear"]
    estimator = pickle.loads(stored["pickle"]).set_params(break_ties=False)
    assert estimator.predict(stored["X"]).tolist() == estimator.classes_[stored["scores"].round().argmax(1)].tolist()


def test_an_unfitted_released_pickle_keeps_its_tie_rule_where_a_parameter_can_state_it():
    svc, search, ovo, nu_svc = pickle.loads((FIXTURES / "unfitted_v4.pickle").read_bytes())
    assert [svc.break_ties, search.break_ties, ovo.break_ties, nu_svc.break_ties] == [True, True, False, False]


def test_a_released_sparse_fit_gets_sparse_coefficients():
    estimator = pickle.loads(TIED_VOTES["format 4, sparse linear"]["pickle"])
    assert sparse.issparse(estimator.coef_)
    assert sparse.issparse(estimator.dual_coef_)


def test_only_something_old_loads_the_migrations(tmp_path):
    program = f"""
import inspect, pickle, sys
import svm_cvx
from svm_cvx import estimator, io

model = estimator.SVCCV([1], [1], 2).fit([[0], [1], [2], [3]], [0, 0, 1, 1])
io.save_model(pickle.loads(pickle.dumps(model)), "model")
io.load_model("model").predict([[1]])
inspect.stack()  # asks every module for its file
assert "svm_cvx.migrations" not in sys.modules
io.load_model({str(FIXTURES / "tie_v4.npz")!r})
assert "svm_cvx.migrations" in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)


def test_the_first_releases_pickle_opens_in_a_process_that_has_imported_nothing():
    program = "import pickle, sys; pickle.load(sys.stdin.buffer)"
    subprocess.run([sys.executable, "-c", program], input=TIED_VOTES["format 1, sparse rbf"]["pickle"], check=True)


@pytest.mark.parametrize("name", FITS)
def test_a_new_pickle_keeps_everything_and_names_only_public_classes(name, tmp_path):
    estimator, rows, labels = FITS[name]
    scores, predicted = estimator.fit(rows, labels).decision_function(rows), estimator.predict(rows)
    assert names_in(pickle.dumps(estimator)) <= {"svm_cvx.estimator.SVC", "svm_cvx.RBF", "svm_cvx.Polynomial"}
    joblib.dump(estimator, tmp_path / "model")
    for restored in (pickle.loads(pickle.dumps(estimator)), joblib.load(tmp_path / "model", mmap_mode="r")):
        assert vars(restored).keys() == vars(estimator).keys()
        assert np.array_equal(restored.decision_function(rows), scores)
        np.testing.assert_array_equal(restored.predict(rows), predicted, strict=True)
        assert restored.reports_ == estimator.reports_


def test_a_pickle_of_a_newer_format_says_to_upgrade():
    state = SVC().fit(X, y).__getstate__()
    state["_record"][0]["version"] = 99
    with pytest.raises(sc.InputError, match=r"The pickled SVC.*version 99.*upgrade"):
        SVC().__setstate__(state)
