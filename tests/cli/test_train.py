"""From a table as it is to a model of any type, and on to predictions. Pipelines built by hand are the reference."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.datasets import dump_svmlight_file
from sklearn.impute import SimpleImputer
from sklearn.model_selection import KFold, StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from svm_cvx.estimator import SVC, SVR, NuSVC, NuSVR, OneClassSVM
from svm_cvx.io import load_model, save_model
from tests.helpers import blobs, close, data_for, patients

TABLE = patients()
PREPARED = "table.csv --drop id --one-hot --impute median --standardise"
X, y = blobs(80, 3)


@pytest.fixture
def run(run):
    TABLE.to_csv("table.csv", index=False)
    dump_svmlight_file(X, y, "rows.svm", zero_based=False)
    return run


def by_hand(estimator):
    numbers = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    cities = make_pipeline(SimpleImputer(strategy="most_frequent"), OneHotEncoder())
    front = make_column_transformer((numbers, ["age", "dose"]), (cities, ["city"]), (OneHotEncoder(), ["smoker"]))
    return make_pipeline(front, estimator)


def folds(count, kind=StratifiedKFold):
    return kind(count, shuffle=True, random_state=0)


def table_of(text):
    return pd.read_csv(io.StringIO(text), dtype={"id": str})


@pytest.mark.parametrize(
    ("options", "estimator", "classes"),
    [
        ("", SVC(kernel="linear"), 3),
        ("--kernel rbf --class-weight 1=3", SVC(class_weight={1: 3}), 2),
        ("--kernel rbf --class-weight 1=3 --class-weight 2=0.5", SVC(class_weight={1: 3, 2: 0.5}), 4),
        ("--class-weight balanced", SVC(kernel="linear", class_weight="balanced"), 2),
        ("--l1 4 -p 2", SVC(kernel="linear", l1=4, p=2), 3),
        ("--type nu-svc --nu 0.4 --kernel rbf", NuSVC(nu=0.4), 2),
        ("--type nu-svc --nu 0.4 --kernel rbf", NuSVC(nu=0.4), 3),
        ("--type svr --epsilon 0.3 -C 2 --kernel rbf", SVR(epsilon=0.3, C=2), 2),
        ("--type nu-svr --nu 0.3", NuSVR(nu=0.3, kernel="linear"), 2),
        ("--type one-class --nu 0.2 --kernel rbf", OneClassSVM(nu=0.2), 2),
    ],
)
def test_every_type_trains_predicts_and_checks(run, options, estimator, classes):
    rows, targets = (each[:59] for each in data_for(type(estimator).__name__, classes=classes))
    np.savez("rows.npz", X=rows, y=targets)
    np.savez("other.npz", X=np.vstack([rows, rows[:9] + 2]), y=np.r_[targets, targets[:9]])
    record, scores = (
        run(f"train rows.npz {options} --cv 3 -o model --json"),
        load_model("model").decision_function(rows),
    )
    assert scores == close(getattr(estimator.fit(rows, targets), "decision_function", estimator.predict)(rows), 1e-6)
    assert np.array(run("predict model rows.npz").split(), float) == close(estimator.predict(rows), 1e-6)
    assert run("check model rows.npz --json")["objective"] == close(record["objective"])
    assert run("check model other.npz --json", 1)["gap"] > 1e-4
    if "one-class" not in options:
        splitter = folds(3, KFold if "svr" in options else StratifiedKFold)
        assert record["score"] == close(estimator.score(rows, targets), 1e-6)
        assert record["cv_score"] == close(cross_val_score(estimator, rows, targets, cv=splitter).mean(), 1e-6)


def test_two_commands_lead_from_a_table_to_probabilities_with_ids(run):
    text = run(f"train {PREPARED} --kernel rbf -C 4 --gamma 0.2 --probability --cv 3 -o model")
    assert "6 in age, 3 in city" in text
    assert "accuracy, cross-validated" in text
    TABLE.drop(columns="outcome").iloc[:, ::-1].to_csv("new.csv", index=False)
    found = table_of(run("predict model new.csv --csv --keep id"))
    reference = by_hand(SVC(C=4, gamma=0.2, probability=True)).fit(TABLE, TABLE.outcome)
    assert list(found) == ["id", "label", "score", "probability_high", "probability_low", "probability_mid"]
    labels = by_hand(SVC(C=4, gamma=0.2)).fit(TABLE, TABLE.outcome).predict(TABLE)
    assert (found.id.tolist(), found.label.tolist()) == (TABLE.id.tolist(), labels.tolist())
    assert found.iloc[:, 3:].to_numpy() == pytest.approx(reference.predict_proba(TABLE), abs=0.05)
    assert run("check model table.csv --json")["status"] == "optimal"


def test_no_held_out_row_reaches_the_imputer_or_the_scaler(run):
    table = TABLE.assign(outcome=TABLE.dose + TABLE.smoker)
    table.to_csv("table.csv", index=False)
    honest = cross_val_score(by_hand(SVR()), table, table.outcome, cv=folds(3, KFold)).mean()
    leaky = cross_val_score(SVR(), by_hand(None)[0].fit_transform(table), table.outcome, cv=folds(3, KFold)).mean()
    assert run(f"train {PREPARED} --type svr --kernel rbf --cv 3 --json")["cv_score"] == close(honest) != leaky


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_a_tuned_nu_gives_the_classifier_of_the_tuned_C(run, kernel):
    dump_svmlight_file(*blobs(80, 3, distance=3.5), "rows.svm", zero_based=False)
    nu = run(f"train rows.svm --kernel {kernel} --type nu-svc --tune -o nu --json")["tuned"]["nu"]
    run(f"train rows.svm --kernel {kernel} --tune -o C")
    assert 0 < nu < 0.8
    assert load_model("nu").decision_function(X) == close(load_model("C").decision_function(X), 1e-5)


def test_a_new_category_is_reported_and_a_new_gap_is_filled(run):
    run(f"train {PREPARED} -o model")
    Path("new.csv").write_text(f"age,dose,city,smoker\n30,,Lima,True\n30,{TABLE.dose.median()},Kyiv,True\n")
    first, second = table_of(run("predict model new.csv --csv")).score
    assert first == second
    assert "'city' has 'Lima', 'Kyiv', which training never saw, in 2 of 2 rows" in run.messages


def test_a_spreadsheets_truth_values_match_pythons(run):
    run(f"train {PREPARED} -o model")
    TABLE.assign(smoker=TABLE.smoker.astype(str).str.upper()).to_csv("upper.csv", index=False)
    assert run("predict model table.csv --csv") == run("predict model upper.csv --csv")
    assert not run.messages


@pytest.mark.parametrize(
    ("column", "slip", "usual"),
    [("outcome", "MID", "mid"), ("outcome", "mid.", "mid"), ("city", "São\xa0Paulo", "São Paulo")],
)
def test_a_second_spelling_of_a_class_or_category_is_reported(run, column, slip, usual):
    run(f"train {PREPARED}")
    assert not run.messages
    TABLE.assign(**{column: TABLE[column].mask(TABLE.id == "080", slip)}).to_csv("table.csv", index=False)
    run(f"train {PREPARED}")
    assert "line 82" in run.messages
    assert f"{slip!r} counts as another value than {usual!r}" in run.messages


def test_a_table_without_a_header_and_an_arff_file_give_the_same_model(run):
    TABLE.to_csv("bare.csv", index=False, header=False)
    kinds = ["string", "real", "real", "{Oslo,'São Paulo','Rome, GA'}", "{True,False}", "{low,mid,high}"]
    head = "".join(f"@attribute {name} {kind}\n" for name, kind in zip(TABLE, kinds, strict=True))
    cells = TABLE.replace("São Paulo", "'São Paulo'").replace("Rome, GA", "'Rome, GA'").astype(object).fillna("?")
    rows = "".join(",".join(map(str, row)) + "\n" for row in cells.to_numpy())
    Path("table.arff").write_text(f"@relation r\n{head}@data\n{rows}", "utf-8")
    expected = run(f"train {PREPARED} --json")["objective"]
    for name in ("bare.csv", "table.arff"):
        assert run(f"train {name} --drop 1 --one-hot --impute median --standardise --json")["objective"] == expected


def test_a_pipeline_from_python_predicts_and_checks_in_the_shell(run):
    save_model(fitted := by_hand(SVC()).fit(TABLE.drop(columns="outcome"), TABLE.outcome), "model")
    assert run("predict model table.csv").split() == fitted.predict(TABLE).tolist()
    assert run("check model table.csv --json")["status"] == "optimal"


def test_a_kept_column_stays_text_and_gives_way_to_ours(run):
    Path("t.csv").write_text("label,x,y\n=A1,0,0\n-5,2,1\n")
    run("train t.csv --drop label -o model")
    lines = run("predict model t.csv --csv --keep label").splitlines()
    assert [line.split(",")[0] for line in lines] == ["input_label", "'=A1", "-5"]


def test_an_id_that_is_encoded_is_noticed(run):
    TABLE.assign(id="P" + TABLE.id).to_csv("table.csv", index=False)
    run("train table.csv --one-hot --impute median")
    assert "id has 90 categories" in run.messages


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("train table.csv --drop id --impute median", ["'city'", "--one-hot"]),
        ("train table.csv --drop id --one-hot", ["line 6", "'age'", "--impute median"]),
        ("train table.csv --drop id --drop age --one-hot", ["line 9", "'city'", "--impute median"]),
        (f"train {PREPARED} --label dose", ["--type svr"]),
        (f"train {PREPARED} --type svr", ["'outcome'", "numbers"]),
        (f"train {PREPARED} --class-weight top=2", ["'top'", "'high'"]),
        (f"train {PREPARED} --libsvm -o model", ["--libsvm"]),
        ("train rows.svm --cv 1", ["--cv is 1"]),
        ("train rows.svm --type one-class --tune", ["--nu"]),
        ("train rows.svm --type svr -p 0.2", ["--epsilon 0.2"]),
        ("train rows.svm -t 3", ["sigmoid", "--kernel rbf"]),
        ("predict rows.svm model out", ["svm-cvx predict model rows.svm > out"]),
        ("predict -b 1 rows.svm model out", ["--csv", "--probability"]),
    ],
)
def test_a_message_names_the_cause_and_the_flag(run, command, words):
    message = run(command, 2)
    assert [word for word in words if word not in message] == []


def test_an_option_of_another_type_is_named(run):
    run("train rows.svm --type svr --nu 0.2 --probability")
    assert sorted(line.split()[1] for line in run.messages.splitlines()) == ["--nu", "--probability"]


@pytest.mark.parametrize(
    "flags", ["-c 4 -g 0.5 -w1 2 -w-1 0.5", "-g 0", "-h 0", "-s 1 -n 0.6 -t 0", "-s 3 -p 0.3 -t 1 -d 2 -r 1"]
)
def test_libsvms_flags_are_answered_with_a_command_for_the_same_model(run, flags, svmutil):
    command = run(f"train {flags} rows.svm model", 2).partition("write: svm-cvx ")[2].splitlines()[0]
    run(command)
    theirs = svmutil.svm_train(y.tolist(), X.tolist(), f"-q -e 1e-8 {flags}")
    labels, _, scores = svmutil.svm_predict(y.tolist(), X.tolist(), theirs, "-q")
    our_labels, _, our_scores = svmutil.svm_predict(y.tolist(), X.tolist(), svmutil.svm_load_model("model"), "-q")
    assert our_labels == close(labels, 1e-4)
    assert np.abs(np.ravel(our_scores)) == close(np.abs(np.ravel(scores)), 1e-4)


@pytest.mark.filterwarnings("ignore:The optimum has w = 0")
def test_the_score_of_a_model_in_libsvms_format_is_that_of_its_file(run):
    rng = np.random.default_rng(0)
    labels = rng.integers(8, size=200)  # noise, so that many votes tie
    np.savetxt("noise.csv", np.column_stack([rng.normal(size=(200, 6)), labels]), delimiter=",")
    score = run("train noise.csv --libsvm -o model --json")["score"]
    assert score == np.mean(np.equal(run("predict model noise.csv --json")["labels"], labels))
    assert score == run("train noise.csv --json")["score"]
    rows = np.loadtxt("noise.csv", delimiter=",")[:, :-1]
    assert score == SVC(kernel="linear").fit(rows, labels).score(rows, labels)
    assert score != SVC(kernel="linear", break_ties=True).fit(rows, labels).score(rows, labels)


def test_a_score_of_zero_goes_to_the_second_class_as_in_svc(run):
    np.savez("rows.npz", X=[[-1.0], [1.0]], y=[0, 1])
    run("train rows.npz -o model")
    assert load_model("model").predict([[0.0]]) == 1
