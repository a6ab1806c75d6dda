import io
import re
import sys
import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import dump_svmlight_file

import svm_cvx as sc
from svm_cvx.cli import main
from svm_cvx.io import load_model, save_model
from tests.helpers import blobs, close

X, y = blobs(60, 3)
TABLE = pd.DataFrame({"id": range(60), "kind": np.where(y > 0, "=yes", "<no>"), "a": X[:, 0] * 50, "b": X[:, 1]})


@pytest.fixture
def run(run):
    TABLE.to_csv("table.csv", index=False)
    dump_svmlight_file(X, y, "rows.svm", zero_based=False)
    return run


def test_demo(run):
    text = run("demo")
    agreement, assistance = text.split("Unscaled")
    assert "The answers are independent" in agreement
    assert "40 support vectors were compared" in agreement
    assert "finished by" not in agreement
    assert "osqp, finished by newton" in assistance
    assert re.search(r"Proved: .* in \[48\.8757257\d+, 48\.8757257\d+\]\.$", text)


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
    with_kernel = (run(f"train {rows} --kernel rbf --json") for rows in ("X.npy --labels y.npy", "rows.svm"))
    assert next(with_kernel)["objective"] == close(next(with_kernel)["objective"], 1e-6)
    assert "chunks" in run("train X.npy --labels y.npy --standardise", 2)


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


def test_a_model_at_the_precision_limit_is_saved_and_says_so(run):
    assert run("train rows.svm --tol 1e-17 --json -o model", 1)["status"] == "precision_limit"
    assert "warning: model was saved" in run.messages
    assert not load_model("model").reports[0].ok
    assert len(run("predict model rows.svm").split()) == 60
    assert "warning: model is not certified" in run.messages


@pytest.mark.parametrize(
    ("command", "ignored"),
    [
        ("train rows.svm --gamma 0.5", ["--gamma"]),
        ("train rows.svm --kernel rbf --gamma 1 --degree 3 --coef0 1", ["--degree", "--coef0"]),
        ("train rows.svm --kernel poly --gamma 1 --degree 2 --coef0 1", []),
        ("compare rows.svm --backend newton --degree 2", ["--degree"]),
        ("train rows.svm --libsvm --header", ["--libsvm", "--header"]),
        ("train rows.svm -C 2 -C 3", ["-C"]),
        ("predict model table.csv --csv --json", ["--csv"]),
        ("predict model table.csv --drop a", ["--drop"]),
        ("check model table.csv --index-base 1", ["--index-base"]),
    ],
)
def test_an_ignored_option_is_named(run, command, ignored):
    run("train table.csv --label kind --drop id -o model")
    run(command)
    assert [line.split()[1] for line in run.messages.splitlines() if "is ignored" in line] == ignored


def test_pandas_default_header_never_becomes_a_row(run):
    pd.DataFrame(np.column_stack([X, y])).to_csv("numbered.csv", index=False)
    pd.DataFrame(X).to_csv("new.csv", index=False)
    run("train rows.svm -o unnamed")
    assert "--header" in run("predict unnamed new.csv", 2)
    run("train numbered.csv --header -o named")
    assert run("predict named new.csv") == run("predict unnamed new.csv --header") == run("predict unnamed rows.svm")
    assert len(run("predict unnamed new.csv --no-header").split()) == 61


def test_a_feature_0_that_the_model_lacks_shifts_nothing(run, svmutil):
    Path("zero.svm").write_text("-1 0:1 1:-5\n-1 1:-1\n1 1:1\n1 1:5\n")
    svmutil.svm_save_model("theirs", svmutil.svm_train(*svmutil.svm_read_problem("zero.svm"), "-q -t 0"))
    assert run("predict theirs zero.svm") == run("predict theirs zero.svm --index-base 0") == "-1\n-1\n1\n1\n"
    assert "--index-base" in run.messages
    run("check theirs zero.svm")
    Path("one.svm").write_text("-1 1:-1\n1 1:1\n")
    run("train one.svm -o ours")
    assert run("predict ours zero.svm") == "-1\n-1\n1\n1\n"
    assert "feature 0" in run.messages


@pytest.mark.parametrize("kernel", [0, 2])
def test_check_notices_class_weights(run, kernel, svmutil):
    for name, weights in (("plain", ""), ("weighted", "-w1 5")):
        svmutil.svm_save_model(name, svmutil.svm_train(y.tolist(), X.tolist(), f"-q -t {kernel} -e 1e-7 {weights}"))
    assert run("check plain rows.svm --tol 1e-5 --json")["notes"] == []
    assert "1 for class -1, 5 for class 1" in run("check weighted rows.svm --tol 1e-5")
    assert "leave -C out" in run("check weighted rows.svm --tol 1e-5 -C 1", 1)


@pytest.mark.parametrize(
    ("command", "is_terminal", "expected"),
    [
        ("check --help", False, "α".encode()),
        ("check --help", True, rb"\u03b1"),
        ("predict model signs.csv", False, "良性".encode()),
    ],
)
def test_a_legacy_console_is_served_and_left_as_it_was(run, monkeypatch, command, is_terminal, expected):
    Path("signs.csv").write_text("a,kind\n0,良性\n2,悪性\n", encoding="utf-8")
    run("train signs.csv -o model")
    console = io.TextIOWrapper(io.BytesIO(), "cp1252")
    console.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stdout", console)
    before = (warnings.showwarning, warnings.filters.copy())
    with suppress(SystemExit):
        main(command.split())
    assert expected in console.buffer.getvalue()
    assert (console.encoding, console.errors, warnings.showwarning, warnings.filters) == ("cp1252", "strict", *before)


def test_a_saved_regression_predicts_values_and_checks(run):
    solution = sc.svr(X, 10 * X[:, 0]).solve()
    save_model(solution, "svr.npz")
    np.savez("values.npz", X=X, y=10 * X[:, 0])
    assert [float(line) for line in run("predict svr.npz rows.svm").split()] == close(solution.predict(X))
    assert run("check svr.npz values.npz --json")["objective"] == close(solution.objective)
    assert "NOT certified" in run("check svr.npz rows.svm", 1)
