import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import svm_cvx as sc
from svm_cvx.estimator import SVC
from svm_cvx.io import load_model, read_libsvm_model, save_model, write_libsvm_model
from tests.helpers import blobs, close

FIXTURES = Path(__file__).parent / "fixtures"
X, y = blobs(60, 3)
X[50:] = X[:10]
FOUR = np.array([7, 2, 5, -1])[np.arange(60) % 4]
NEW = blobs(300, 3, seed=1)[0]
MODELS = {
    "linear": lambda: sc.soft_margin_primal(X, y).solve(),
    "sparse rbf": lambda: sc.soft_margin_dual(sparse.csr_array(X), y > 0, kernel=sc.RBF(0.5)).solve(),
    "scaled poly": lambda: make_pipeline(StandardScaler(), SVC(kernel="poly")).fit(X + 1, np.where(y > 0, "é", "=a")),
    "four classes": lambda: SVC().fit(X, FOUR),
    "hard": lambda: SVC(C=np.inf, gamma=5).fit(X, y),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model"


@pytest.mark.parametrize("name", MODELS)
def test_saved_models_predict_as_before(name, path):
    model = MODELS[name]()
    save_model(model, path)
    loaded = load_model(path)
    assert loaded.decision_function(NEW) == close(model.decision_function(NEW), 1e-12)
    assert loaded.predict(NEW).tolist() == model.predict(NEW).tolist()
    assert all(report.ok for report in loaded.reports)


def test_the_certificate_and_column_names_are_kept(path):
    frame = pd.DataFrame(X, columns=list("abc"))
    solution = sc.soft_margin_primal(frame, y).solve()
    save_model(solution, path)
    assert load_model(path).reports == (solution.report,)
    assert load_model(path).decision_function(frame[list("cab")]) == close(solution.decision_function(X))


def test_version_1_files_still_load():
    linear = load_model(FIXTURES / "linear_v1.npz")  # x = 0 against x = 2, standardised, hard margin
    assert linear.decision_function([[0], [5]]) == close([-1, 4])
    assert (linear.predict([[0]]).tolist(), linear.feature_names, linear.reports[0].ok) == (
        ["no"],
        ("dose",),
        True,
    )
    rbf = load_model(FIXTURES / "rbf_v1.npz")  # x = 0 against x = 1, sparse, gamma = 1, hard margin
    assert rbf.decision_function([[2]]) == close([(np.exp(-1) - np.exp(-4)) / (1 - np.exp(-1))])


def test_damage_is_refused_or_harmless(path):
    whole = (FIXTURES / "linear_v1.npz").read_bytes()
    flipped = [whole[:k] + bytes([whole[k] ^ 0x55]) + whole[k + 1 :] for k in range(0, len(whole), 3)]
    for content in [b"", b"text", whole[:-30], *flipped]:
        path.write_bytes(content)
        try:
            scores = load_model(path).decision_function([[5]])
        except sc.InputError:
            continue
        assert content in flipped
        assert scores == close([4])


def test_a_newer_format_is_refused(path):
    with path.open("wb") as file:
        np.savez(
            file,
            header=np.frombuffer(json.dumps({"format": "svm-cvx model", "version": 2}).encode(), np.uint8),
        )
    with pytest.raises(sc.InputError, match=r"version 2.*upgrade"):
        load_model(path)


def test_a_claim_of_a_huge_array_is_refused(path):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": (10**11,)})
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("weights_0.npy", header.getvalue())
    with pytest.raises(sc.InputError, match=r"800\.0 GB.*limit"):
        load_model(path)


def test_a_failed_save_leaves_the_old_file(path, monkeypatch):
    def full_disk(file, **arrays):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    path.write_text("old")
    monkeypatch.setattr(np, "savez_compressed", full_disk)
    with pytest.raises(sc.InputError, match="No space"):
        save_model(MODELS["linear"](), path)
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]


def libsvm_predictions(svmutil, path):
    labels, _, scores = svmutil.svm_predict([], NEW.tolist(), svmutil.svm_load_model(str(path)), "-q")
    return np.array(labels), np.array(scores)


@pytest.mark.parametrize("labels", [y, FOUR], ids=["two", "four"])
@pytest.mark.parametrize(
    "model", [SVC(), SVC(kernel="poly", coef0=1), make_pipeline(StandardScaler(), SVC(kernel="linear"))]
)
def test_libsvm_reads_our_models(model, labels, path, svmutil):
    write_libsvm_model(model.fit(X, labels), path)
    predicted, scores = libsvm_predictions(svmutil, path)
    ours = model.decision_function(NEW)
    if ours.ndim == 1:
        assert scores[:, 0] == close(ours, 1e-12)
    untied = np.full(300, True) if ours.ndim == 1 else np.diff(np.sort(ours.round()))[:, -1] > 0
    assert np.array_equal(predicted[untied], model.predict(NEW)[untied])


@pytest.mark.parametrize("labels", [y, (y > 0) * 1, FOUR], ids=["signs", "zero first", "four"])
@pytest.mark.parametrize("options", ["-t 0", "-t 1 -r 1", "-t 2 -b 1"])
def test_we_read_libsvms_models(options, labels, path, svmutil):
    svmutil.svm_save_model(str(path), svmutil.svm_train(labels.tolist(), X[:, :2].tolist(), options + " -q"))
    predicted, _ = libsvm_predictions(svmutil, path)
    assert np.array_equal(read_libsvm_model(path).predict(NEW), predicted)  # with a feature that training lacked
    path.write_text(path.read_text()[:-40])
    with pytest.raises(sc.InputError, match="damaged"):
        read_libsvm_model(path)


@pytest.mark.parametrize(
    ("write", "model"),
    [
        (write_libsvm_model, lambda: SVC().fit(X, y.astype(str))),
        (write_libsvm_model, lambda: make_pipeline(StandardScaler(), SVC()).fit(X, y)),
        (save_model, lambda: SVC(kernel=lambda A, B: A @ B.T).fit(X, y)),
    ],
)
def test_what_a_format_cannot_hold_is_refused(write, model, path):
    with pytest.raises(sc.UnsupportedError):
        write(model(), path)
    assert not path.exists()
