"""Certificate files: writing them, verifying them with and without the package, and refusing bad ones."""

import io
import json
import os
import runpy
import shutil
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import svm_cvx as sc
from svm_cvx import verifier
from svm_cvx.io import load_model, save_certificate, save_model
from tests.helpers import FIXTURES, blobs, patients
from tests.test_verifier import FORMS, LABELS, WEIGHTS, X

# Runs a script with the package hidden, as where it is not installed.
ALONE = "import runpy, sys; sys.modules['svm_cvx'] = sys.modules['scipy'] = None; del sys.argv[0]; "
ALONE += "runpy.run_path(sys.argv[0], run_name='__main__')"


@pytest.fixture
def saved(tmp_path, monkeypatch):
    """Writes proof.npz for one of the forms, with changes to its arrays. None removes an array."""
    monkeypatch.chdir(tmp_path)

    def saved(name="soft", **changes):
        save_certificate(FORMS[name]().solve(), "proof.npz")
        arrays = dict(np.load("proof.npz"))
        arrays |= {key: change(arrays[key]) if callable(change) else change for key, change in changes.items()}
        np.savez("proof.npz", **{key: array for key, array in arrays.items() if array is not None})
        return arrays

    return saved


@pytest.mark.parametrize("name", FORMS)
def test_a_file_proves_what_its_solution_does(name, tmp_path):
    solution = FORMS[name]().solve()
    save_certificate(solution, tmp_path / "proof")
    assert verifier.verify_file(tmp_path / "proof") == [sc.verify(solution)]


def test_the_file_holds_the_users_own_numbers(tmp_path):
    rows, targets = X + 1e6, X[:, 0] + 1e6
    solution = sc.svr(rows, targets, C=0.7, epsilon=0.1, p=1.5, sample_weight=WEIGHTS).solve()
    save_certificate(solution, tmp_path / "proof.npz")
    expected = {"X": rows, "y": targets, "sample_weight": WEIGHTS, "C": 0.7, "epsilon": 0.1, "p": 1.5}
    expected |= {"builder": "svr", "w": solution.w, "b": solution.b, "alpha": solution.alpha, "certificate_version": 1}
    with np.load(tmp_path / "proof.npz") as file:
        assert [name for name, value in expected.items() if not np.array_equal(file[name], value)] == []


def test_a_file_of_version_1_is_still_proved():
    results = verifier.verify_file(FIXTURES / "certificate_v1.npz")
    assert all(results)
    assert {result.problem.split("builder=")[1].split(",")[0] for result in results} == set(verifier.BUILDERS)


def test_the_script_needs_no_package(saved):
    shutil.copy(verifier.__file__, "verifier.py")

    def script(*words):
        command = [sys.executable, "-c", ALONE, "verifier.py", *words]
        return subprocess.run(command, capture_output=True, text=True, env=os.environ | {"PYTHONIOENCODING": "ascii"})

    saved("soft, ridge")
    assert (done := script("proof.npz")).returncode == 0
    assert "Proved under assumptions" in done.stdout
    assert "Assumed" in done.stdout
    saved(w=lambda w: 1.001 * w)
    assert (done := script("proof.npz")).returncode == 1
    assert "NOT proved" in done.stdout
    assert script("proof.npz", "--tol", "0.01").returncode == 0
    assert (done := script("absent.npz")).returncode == 2
    assert "No such file" in done.stderr
    assert "Traceback" not in done.stderr


def test_the_script_runs_where_it_lies_among_the_packages_folders(saved):
    saved()
    assert subprocess.run([sys.executable, verifier.__file__, "proof.npz"], capture_output=True).returncode == 0


def test_ctrl_c_ends_the_script_quietly(saved, monkeypatch, capsys):
    saved()
    monkeypatch.setattr(sys, "argv", ["verifier.py", "proof.npz"])
    monkeypatch.setattr(np, "nonzero", lambda _: signal.default_int_handler(signal.SIGINT, None))
    with pytest.raises(SystemExit) as ended:
        runpy.run_path(verifier.__file__, run_name="__main__")
    assert ended.value.code == 130
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("name", "changes", "cause"),
    [
        ("soft", {"certificate_version": 2}, "version 2"),
        ("soft", {"certificate_version": None}, "not a certificate"),
        ("soft", {"problems": 0}, "no problem"),
        ("soft", {"problems": 10**15}, "no array 0/builder"),
        ("soft", {"builder": "labels"}, "builder is none of"),
        ("soft", {"kernel": 1.0}, "kernel has the wrong type"),
        ("soft", {"alpha": None}, "no array alpha"),
        ("soft", {"w": np.ones(2)}, "w has the shape (2,), where (3,)"),
        ("soft", {"w": np.ones(3, complex)}, "w has the wrong type"),
        ("soft", {"builder": np.array(2**31 - 1, "<u4").view("<U1")}, "builder is none of"),
        (
            "hard, RBF",
            {"X": lambda X: np.nan * X, "alpha": np.zeros_like, "coefficients": np.zeros_like},
            "X holds NaN",
        ),
        ("soft", {"b": np.nan}, "b holds NaN"),
        ("soft", {"X": lambda X: X * [1, np.inf, 1]}, "X holds NaN or inf"),
        ("soft", {"X": lambda X: X[0]}, "X is not a matrix"),
        ("soft", {"y": lambda y: y.clip(0)}, "only -1 and +1"),
        ("soft", {"sample_weight": np.negative}, "at least 0"),
        ("svdd", {"sample_weight": np.zeros_like}, "not all 0"),
        ("soft", {"C": -1.0}, "C is -1.0"),
        ("soft", {"p": 0.5}, "p is 0.5"),
        ("soft", {"l2": -1.0}, "l2 is -1.0"),
        ("svr", {"epsilon": -1.0}, "epsilon is -1.0"),
        ("svdd", {"nu": 0.0}, "nu is 0.0"),
        ("nu_svr", {"nu": 1.5}, "nu is 1.5"),
        ("nu_svc", {"nu": 1.0}, "nu is too large"),
        ("quantile", {"quantile": 2.0}, "quantile is 2.0"),
        ("hard, RBF", {"gamma": -1.0}, "gamma is -1.0"),
        ("soft, cubic", {"degree": 2.5}, "whole number"),
        ("soft, ridge", {"X": lambda K: K[:, :5]}, "dense and square"),
        ("svr", {"A_shape": np.array([3, 4])}, "columns of X"),
        ("svr", {"kernel": "rbf"}, "linear kernel"),
        ("soft, L1", {"X_indices": np.zeros_like}, "rise within each row"),
        ("soft, L1", {"X_indices": lambda j: j - 1}, "out of range"),
        ("soft, L1", {"X_indptr": lambda starts: starts[[0, 2, 1, *range(3, 13)]]}, "must rise from 0"),
        ("soft, L1", {"X_shape": np.array([12, 10**12])}, "GB of memory"),
        ("soft", {"w": np.array([print] * 3)}, "Object arrays cannot be loaded"),
    ],
)
def test_a_file_that_states_no_problem_is_refused(name, changes, cause, saved, run):
    saved(name, **changes)
    assert cause in run("verify proof.npz", 2)


def test_no_damaged_byte_changes_what_is_proved(tmp_path):
    save_certificate(FORMS["svr"]().solve(), path := tmp_path / "proof.npz")
    whole, expected, refusals = path.read_bytes(), verifier.verify_file(path), 0
    rng = np.random.default_rng(0)
    for place in rng.choice(len(whole), 150, replace=False):
        flipped = whole[:place] + bytes([whole[place] ^ 1 << rng.integers(8)]) + whole[place + 1 :]
        for content in (flipped, whole[:place]):
            path.write_bytes(content)
            try:
                assert verifier.verify_file(path) == expected
            except verifier.CertificateError:
                refusals += 1
    assert refusals > 200


def test_an_oversized_file_is_refused_before_it_is_unpacked(saved, run, monkeypatch):
    np.savez_compressed("large.npz", **saved() | {"X": np.zeros((2000, 1000))})
    monkeypatch.setenv("SVM_CVX_MEMORY_GB", "0.01")
    monkeypatch.setattr(zipfile.ZipFile, "open", None)
    assert "needs 0.016 GB of memory, and SVM_CVX_MEMORY_GB allows 0.01" in run("verify large.npz", 2)


def test_a_header_that_claims_too_much_is_refused(run):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": (10**7, 10**7)})
    with zipfile.ZipFile("claims.npz", "w") as archive:
        archive.writestr("X.npy", header.getvalue())
    assert "cannot be read" in run("verify claims.npz", 2)


def test_files_of_other_kinds_are_refused(saved, run):
    saved()
    save_model(FORMS["soft"]().solve(), "model.npz")
    Path("table.csv").write_text("a,b\n1,2\n")
    assert "not a certificate" in run("verify model.npz", 2)
    assert "cannot be read as an .npz file" in run("verify table.csv", 2)
    with pytest.raises(sc.InputError, match="it is a certificate"):
        load_model("proof.npz")


def test_a_refused_save_leaves_the_old_file(saved, monkeypatch):
    saved()
    before, form = Path("proof.npz").read_bytes(), FORMS["soft"]()
    with pytest.raises(sc.UnsupportedError):
        save_certificate(sc.from_cvxpy(form.problem).solve(), "proof.npz")
    solution = form.solve()
    monkeypatch.setenv("SVM_CVX_MEMORY_GB", "1e-7")
    with pytest.raises(sc.InputError, match="The certificate would need"):
        save_certificate(solution, "proof.npz")
    assert Path("proof.npz").read_bytes() == before


def test_sparse_rows_stay_sparse(tmp_path):
    rows = sparse.hstack([sparse.csr_array(X), sparse.csr_array((12, 10**6))])
    save_certificate(sc.soft_margin_primal(rows, LABELS, kernel=sc.RBF(0.3)).solve(), tmp_path / "proof.npz")
    assert "X" not in np.load(tmp_path / "proof.npz")
    assert all(verifier.verify_file(tmp_path / "proof.npz"))


@pytest.mark.parametrize(
    ("options", "problems"),
    [
        ("--label smoker --drop outcome --class-weight balanced", 1),
        ("--label smoker --drop outcome --type nu-svc --kernel rbf", 1),
        ("--label dose --type svr --l1 0.5", 1),
        ("--label dose --type nu-svr --kernel poly", 1),
        ("--type one-class --kernel rbf", 1),
        ("", 3),
        ("--kernel rbf --class-weight low=3 --tune --probability", 3),
        ("--kernel rbf --hard", 3),
        ("--type nu-svc", 3),
        ("--type nu-svc --kernel rbf --nu 0.8 --class-weight low=3", 3),
    ],
)
def test_train_writes_the_proof_of_its_model(options, problems, run):
    patients().to_csv("data.csv", index=False)
    prepared = "--drop id --one-hot --impute median --standardise"
    trained = run(f"train data.csv {prepared} {options} --certificate proof.npz --json")
    verified = run("verify proof.npz --json")
    assert verified["ok"]
    assert len(verified["problems"]) == problems
    assert sum(each["lower"] for each in verified["problems"]) == pytest.approx(trained["objective"], rel=1e-8)


def test_one_unproved_pair_fails_the_file(run):
    patients().to_csv("data.csv", index=False)
    run("train data.csv --drop id --one-hot --impute median --certificate proof.npz")
    arrays = dict(np.load("proof.npz"))
    np.savez("proof.npz", **arrays | {"1/b": arrays["1/b"] + 1})
    assert [each["ok"] for each in run("verify proof.npz --json", 1)["problems"]] == [True, False, True]
    assert not run("verify proof.npz --json", 1)["ok"]
    assert run("verify proof.npz", 1).count("NOT proved") == 1


def test_an_infinite_bound_is_null_in_json(saved, run):
    saved("hard", w=np.negative)
    record = run("verify proof.npz --json", 1)
    assert (record["upper"], record["problems"][0]["gap"]) == (None, None)
    json.dumps(record, allow_nan=False)


def test_a_certificate_replaces_only_a_certificate(run):
    rows, labels = blobs(20)
    pd.DataFrame(rows, columns=["a", "b"]).assign(y=labels).to_csv("data.csv", index=False)
    for _ in range(2):
        run("train data.csv -o model.npz --certificate proof.npz")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert "holds the data" in run("train data.csv --certificate data.csv", 2)
    assert "is not a certificate" in run("train data.csv --certificate model.npz", 2)
    assert "is not a model" in run("train data.csv -o proof.npz", 2)
    assert "both name" in run("train data.csv -o new.npz --certificate ./new.npz", 2)
    assert "cannot be written" in run("train data.csv --certificate absent/proof.npz", 2)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
