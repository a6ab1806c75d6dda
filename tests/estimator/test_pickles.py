"""Pickled estimators: those of a released version still load, and new ones name nothing that may move."""

import io
import pickle
from datetime import date

import joblib
import numpy as np
import pytest
from scipy import sparse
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
