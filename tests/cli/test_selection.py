"""Class weights, --tune, --cv and --probability, alone and together."""

import io
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.calibration import _sigmoid_calibration
from sklearn.metrics import recall_score
from sklearn.model_selection import GridSearchCV, StratifiedKFold, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from svm_cvx.estimator import SVC, NuSVC
from svm_cvx.io import load_model
from tests.helpers import close

DEFAULT_CS = 4.0 ** np.arange(-2, 7)


def save(X, y, name="t.csv"):
    pd.DataFrame(X).add_prefix("x").assign(y=y).to_csv(name, index=False)


def two_classes(common, rare, distance, seed=0):
    y = np.repeat(["common", "rare"], [common, rare])
    return np.random.default_rng(seed).normal(size=(len(y), 2)) + distance * (y == "rare")[:, None], y


def folds(count):
    return StratifiedKFold(count, shuffle=True, random_state=0)


@pytest.mark.parametrize("options", ["", "--probability", "--tune", "--tune --probability --kernel rbf --gamma 0.1"])
def test_class_weights_hold_under_other_options(run, options):
    save(*(X_y := two_classes(370, 30, 1.0)))
    record = run(f"train t.csv --class-weight balanced {options} -o model --json")
    predicted = run("predict model t.csv").split()
    assert list(record["recall"].values()) == close(recall_score(X_y[1], predicted, average=None))
    assert min(record["recall"].values()) > 0.65


@pytest.mark.parametrize(("weights", "scoring"), [("", "accuracy"), ("--class-weight balanced", "balanced_accuracy")])
def test_the_search_scores_with_the_class_weights(run, weights, scoring):
    save(*(X_y := two_classes(100, 20, 1.0)))
    record = run(f"train t.csv --kernel rbf --gamma 2 --tune {weights} --json")
    model = SVC(gamma=2, class_weight="balanced" if weights else None)
    search = GridSearchCV(model, {"C": DEFAULT_CS}, cv=folds(5), scoring=scoring).fit(*X_y)
    scores = dict(zip(DEFAULT_CS, search.cv_results_["mean_test_score"], strict=True))
    assert record["best_search_score"] == close(search.best_score_) == scores[record["tuned"]["C"]]
    assert record["cv_score"] is None


def test_only_a_score_that_chose_nothing_is_called_cross_validated(run):
    save(*two_classes(30, 30, 0.0))
    assert "cross-validated" not in run("train t.csv --kernel rbf --gamma 3 --tune")
    text = run("train t.csv --kernel rbf --gamma 3 --tune --cv 2")
    assert all(words in text for words in ("accuracy, cross-validated", "recall, cross-validated", "optimistic"))


def test_cross_validation_repeats_the_preparation_and_the_search(run):
    X, y = two_classes(30, 30, 0.0, seed=3)
    save(X * [1, 100], y)
    record = run("train t.csv --standardise --kernel rbf --gamma 3 --tune --cv 3 --json")
    nearest_to_1_first = sorted(DEFAULT_CS, key=lambda C: abs(np.log(C)))
    search = GridSearchCV(SVC(gamma=3), {"C": nearest_to_1_first}, cv=folds(5))
    nested = cross_val_predict(make_pipeline(StandardScaler(), search), X, y, cv=folds(3))
    fixed = cross_val_predict(make_pipeline(StandardScaler(), SVC(gamma=3, **record["tuned"])), X, y, cv=folds(3))
    assert record["cv_score"] == close(np.mean(nested == y)) != np.mean(fixed == y)
    assert list(record["cv_recall"].values()) == close(recall_score(y, nested, average=None))


def test_of_equally_good_cells_the_defaults_win(run):
    save(*(X_y := two_classes(20, 20, 12.0)))
    record = run("train t.csv --kernel rbf --tune --probability --json")
    assert record["tuned"] == {"C": 1, "gamma": close(1 / (2 * X_y[0].var()))}
    assert record["score"] == 1


@pytest.mark.parametrize("unit", [0.04, 4000])
def test_epsilon_is_tuned_in_the_targets_unit(run, unit):
    x = np.linspace(0, 1, 40)
    save(x, unit * (5 + x))
    record = run("train t.csv --type svr --tune --cv 2 --json")
    assert min(record["score"], record["cv_score"]) > 0.999
    assert 0 < record["tuned"]["epsilon"] < unit / 100
    assert list(run("train t.csv --type svr --tune --epsilon 0.001 --json")["tuned"]) == ["C"]
    assert list(run("train t.csv --type svr --tune -C 1 --json")["tuned"]) == ["epsilon"]


@pytest.mark.parametrize("labels", [("no", "yes"), (2, 4), (0.5, 1.5)])
def test_a_weight_by_label_goes_with_every_other_option(run, labels):
    X, y = two_classes(30, 10, 2.0)
    save(X, np.where(y == "rare", labels[1], labels[0]))
    record = run(f"train t.csv --class-weight {labels[1]}=3 --tune --cv 2 --probability -o model --json")
    assert record["recall"][str(labels[1])] >= 0.9
    assert load_model("model").predict_proba([[4, 4]])[0, 1] > 0.9


def test_with_several_classes_nu_is_scored_by_its_own_models(run):
    y = np.repeat([0, 1, 2], [40, 12, 8])
    save(X := np.random.default_rng(0).normal(size=(60, 2)) + 2 * np.eye(3, 2)[y], y)
    record = run("train t.csv --type nu-svc --tune --json")
    with pytest.warns(UserWarning, match="nu is lowered"):
        default = cross_val_score(NuSVC(kernel="linear"), X, y, cv=folds(5)).mean()
    with warnings.catch_warnings(action="ignore"):
        own = cross_val_score(NuSVC(kernel="linear", **record["tuned"]), X, y, cv=folds(5)).mean()
    assert record["best_search_score"] == close(own)
    assert own >= default


def test_leave_one_out_regression_has_a_score(run):
    save(x := np.linspace(0, 10, 12), 2 * x)
    assert 0.99 < run("train t.csv --type svr --cv 12 --json")["cv_score"] < 1


def test_a_warning_that_every_fold_repeats_is_shown_once(run):
    save(np.linspace(0, 1, 12), np.linspace(0, 0.01, 12))
    run("train t.csv --type svr --cv 3")
    of_model, of_folds = run.messages.splitlines()
    assert of_folds == of_model.replace("warning:", "warning: In the folds of --cv:")


@pytest.mark.parametrize(
    ("options", "chosen"),
    [
        ("--type nu-svc --nu 0.3 --kernel rbf --class-weight balanced", ["gamma"]),
        ("--type nu-svc --class-weight rare=2", ["nu"]),
        ("--hard --kernel rbf --probability", ["gamma"]),
        ("--hard", []),
    ],
)
def test_what_is_given_is_held(run, options, chosen):
    save(*two_classes(20, 12, 6.0))
    record = run(f"train t.csv {options} --tune --cv 2 --json")
    assert (list(record["tuned"]), record["cv_score"]) == (chosen, 1)


@pytest.mark.parametrize("counts", [(12, 12), (13, 12), (7, 9)])
def test_probabilities_change_no_label_and_rise_with_the_score(run, counts):
    save(*two_classes(*counts, 6.0))
    run("train t.csv --kernel rbf -C 0.01 -o bare")
    run("train t.csv --kernel rbf -C 0.01 --probability -o model")
    assert not run.messages
    table = pd.read_csv(io.StringIO(run("predict model t.csv --csv"))).sort_values("score")
    assert table.sort_index().label.tolist() == run("predict bare t.csv").split()
    assert table.probability_rare.is_monotonic_increasing
    assert table.probability_rare.iloc[0] < 0.25 < 0.75 < table.probability_rare.iloc[-1]


def test_scores_that_tell_nothing_give_the_frequencies(run):
    flat = 0
    for seed in range(4):
        save(*(X_y := two_classes(24, 16, 0.0, seed)))
        run("train t.csv --kernel rbf --probability -o model")
        model = load_model("model")
        probabilities = model.predict_proba(X_y[0])[model.decision_function(X_y[0]).argsort(), 1]
        assert (np.diff(probabilities) >= 0).all()
        if "frequencies" in run.messages:
            flat += 1
            assert probabilities == close(np.full(40, 0.4))
    assert flat


@pytest.mark.parametrize(
    ("counts", "options", "words"),
    [
        ((9, 1), "--cv 3", ["--cv", "fold", "rare has one row"]),
        ((9, 1), "--tune", ["--tune", "fold", "rare has one row"]),
        ((9, 1), "--probability", ["--probability", "fold", "rare"]),
        ((9, 2), "--tune --cv 2", ["--cv", "fold", "rare has one row"]),
        ((14, 6), "--type nu-svc --nu 0.59 --cv 5", ["--cv", "fold", "nu is infeasible"]),
        ((14, 6), "--type nu-svc --nu 0.59 --kernel rbf --tune", ["--tune", "fold", "nu is infeasible"]),
    ],
)
def test_a_fold_that_cannot_be_trained_is_named_in_the_shells_terms(run, counts, options, words):
    save(*two_classes(*counts, 3.0))
    message = run(f"train t.csv {options} -o model", 2)
    assert [word for word in words if word not in message] == []
    assert "another cv" not in message
    assert "class_weight" not in message
    assert not Path("model").exists()


def test_the_curve_is_platts_on_held_out_scores_that_are_aligned_with_the_models(run):
    def midpoint(scores, labels):
        return pd.Series(scores).groupby(labels).mean().mean()

    X, y = two_classes(31, 18, 1.5)
    save(X, y)
    run("train t.csv --probability -o model")
    scores, held_out = SVC(kernel="linear").fit(X, y).decision_function(X), np.empty(len(y))
    for train, test in folds(5).split(X, y):
        own = SVC(kernel="linear").fit(X[train], y[train]).decision_function(X)
        held_out[test] = own[test] - midpoint(own[train], y[train]) + midpoint(scores, y)
    A, B = _sigmoid_calibration(held_out, y == "rare")
    assert load_model("model").predict_proba(X)[:, 1] == close(expit(-(A * scores + B)), 1e-5)
