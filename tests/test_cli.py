import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import dump_svmlight_file

import svm_cvx as sc
from svm_cvx.cli import main
from tests.helpers import blobs, close

X, y = blobs(60, 3)
TABLE = pd.DataFrame({"id": range(60), "kind": np.where(y > 0, "=yes", "<no>"), "a": X[:, 0] * 50, "b": X[:, 1]})


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    TABLE.to_csv("table.csv", index=False)
    dump_svmlight_file(X, y, "rows.svm", zero_based=False)

    def run(command, status=0):
        assert main(command.split()) == status
        printed = capsys.readouterr()
        return printed.err if status == 2 else json.loads(printed.out) if "--json" in command else printed.out

    return run


def test_demo(run):
    assert "they agree" in run("demo")


def test_train_reports_the_optimum(run):
    record = run("train rows.svm -C 2 -p 1.5 --json")
    assert record["objective"] == close(sc.soft_margin_primal(X, y, C=2, p=1.5).solve().objective)
    assert [record[key] for key in ("status", "backend", "rows", "features")] == ["optimal", "newton", 60, 3]


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_a_tables_model_predicts_by_name_or_position_and_checks(run, kernel):
    run(f"train table.csv --label kind --drop id --standardise --kernel {kernel} -o model")
    labels = run("predict model table.csv")
    assert np.mean(labels.split() == TABLE.kind) > 0.8
    TABLE[["b", "a"]].to_csv("swapped.csv", index=False)
    TABLE.drop(columns="kind").to_csv("bare.csv", index=False, header=False)
    assert run("predict model swapped.csv") == run("predict model bare.csv") == labels
    assert "'=yes," in run("predict model table.csv --csv")
    assert run("check model table.csv --json")["gap"] <= 1e-8
    assert "NOT certified" in run("check model table.csv -C 50", 1)


def test_the_model_remembers_its_index_base(run):
    Path("zero.svm").write_text("1 0:5\n-1 1:5\n")
    Path("new.svm").write_text("0 1:7\n0 1:7 9:1\n")
    run("train zero.svm -o model")
    assert run("predict model new.svm").split() == ["-1", "-1"]


@pytest.mark.parametrize("kernel", [0, 2])
def test_check_measures_libsvms_own_model(run, kernel, svmutil):
    for name, tolerance in (("loose", 0.5), ("tight", 1e-7)):
        svmutil.svm_save_model(name, svmutil.svm_train(y.tolist(), X.tolist(), f"-q -c 3 -t {kernel} -e {tolerance}"))
    assert run("check loose rows.svm --json", 1)["gap"] > 1e-4
    assert run("check tight rows.svm --tol 1e-5 --json")["C"] == 3


def test_a_model_in_libsvms_format_checks_too(run):
    run("train rows.svm --kernel rbf --libsvm -o model")
    assert run("check model rows.svm --json")["status"] == "optimal"


def test_compare(run):
    results = run("compare rows.svm -p 3 --backend osqp --backend newton --json")["results"]
    assert [row["status"] for row in results] == ["unsupported", "optimal"] * 2


def test_npy_files_are_streamed(run):
    np.save("X.npy", X.astype(np.float32))
    np.save("y.npy", y)
    assert run("train X.npy --labels y.npy -o model --json")["objective"] == close(
        run("train rows.svm --json")["objective"], 1e-6
    )
    assert run("predict model X.npy") == run("predict model rows.svm")
    assert run("check model X.npy --labels y.npy --json")["status"] == "optimal"
    assert "chunks" in run("train X.npy --labels y.npy --kernel rbf", 2)


def test_no_certificate_is_status_1_and_writes_no_model(run):
    assert run("train rows.svm --hard --json -o model", 1)["status"] == "not_separable"
    assert run("train rows.svm --time-limit 0 --json -o model", 1)["status"] == "time_limit"
    assert not Path("model").exists()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train absent.svm", "cannot be read"),
        ("train table.csv", "With two values: column 2"),
        ("train table.csv --label sort", "no column 'sort'"),
        ("train table.csv --label id --drop kind", "60 classes"),
        ("train rows.svm -C -1", "C is -1"),
        ("train rows.svm --hard -C 2", "--hard"),
        ("train rows.svm --kernel rbf --gamma big", "gamma"),
        ("train rows.svm --backend magic", "Unknown back end"),
        ("train rows.svm -o rows.svm", "holds the data"),
        ("train rows.svm -o nowhere/model", "folder"),
        ("predict rows.svm rows.svm", "not a model"),
    ],
)
def test_mistakes_are_status_2_with_a_message(run, command, message):
    assert message in run(command, 2)
