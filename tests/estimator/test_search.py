"""`SVCCV` and `SVRCV`, against `GridSearchCV` over certified fits."""

import pickle

import matplotlib
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import config_context
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import accuracy_score, make_scorer
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, ShuffleSplit

import svm_cvx as sc
from svm_cvx import plots
from svm_cvx.estimator import SVC, SVCCV, SVR, SVRCV
from svm_cvx.io import load_model, save_model
from tests.helpers import blobs, close

matplotlib.use("Agg")

X, y = blobs(90, 3, distance=1.5)
THREE, TARGETS = np.array(["a", "b", "c"])[y * (X[:, 1] > 0) + 1], np.sin(X).sum(axis=1)
WEIGHTS, GROUPS = np.random.default_rng(0).uniform(0.2, 3, 90), np.arange(90) % 7
Cs, GAMMAS = [30, 0.5, 2.0**15], [2.0**-9, 0.7, "scale"]

CASES = {
    "two classes": (SVC(), X, y, {}, {}),
    "three classes": (SVC(class_weight="balanced"), X, THREE, {}, {}),
    "sparse, p = 2": (SVC(p=2), sparse.csr_array(X), y, {"cv": ShuffleSplit(2, random_state=0)}, {}),
    "a scorer of scores": (SVC(), pd.DataFrame(X, columns=list("uvw")), y, {"scoring": "roc_auc"}, {}),
    "a function": (SVC(), X, THREE, {"scoring": lambda model, X, y: -len(model.support_)}, {}),
    "groups": (SVC(), X, y, {"cv": GroupKFold(2)}, {"groups": GROUPS}),
    "weights": (SVC(), X, y, {}, {"sample_weight": WEIGHTS}),
    "weights and a scorer": (SVC(), X, THREE, {"scoring": "f1_macro"}, {"sample_weight": WEIGHTS}),
    "linear": (SVC(kernel="linear"), X, THREE, {}, {}),
    "precomputed": (SVC(kernel="precomputed"), sc.RBF(0.3)(X, X), y, {}, {}),
    "regression": (SVR(epsilon=0.2), X, TARGETS, {}, {"sample_weight": WEIGHTS}),
    "regression and a scorer": (SVR(), X, TARGETS, {"scoring": "neg_mean_absolute_error"}, {}),
    "a metric without weights": (SVR(), X, TARGETS, {"scoring": "neg_max_error"}, {"sample_weight": WEIGHTS}),
    "COO rows and a scorer": (SVC(), sparse.coo_matrix(X), y, {"scoring": "f1"}, {}),
}


@pytest.mark.filterwarnings("ignore:The scor.*sample_weight")
@pytest.mark.parametrize("case", CASES)
def test_every_cell_has_the_score_of_a_fit_on_its_own(case):
    model, rows, labels, options, of_rows = CASES[case]
    options, grid = {"cv": 3} | options, {"C": Cs} | ({"gamma": GAMMAS} if model.kernel == "rbf" else {})
    settings = {name: value for name, value in model.get_params().items() if name not in ("C", "gamma")}
    search = (SVCCV if isinstance(model, SVC) else SVRCV)(*grid.values(), **options, **settings)
    ours, theirs = (each.fit(rows, labels, **of_rows) for each in (search, GridSearchCV(model, grid, **options)))
    assert ours.cv_results_["params"] == theirs.cv_results_["params"]
    for name in ("split0_test_score", "mean_test_score", "std_test_score"):
        assert ours.cv_results_[name] == close(theirs.cv_results_[name], 1e-6), name
    assert ours.best_score_ == close(theirs.best_score_)
    assert ours.best_params_ == theirs.best_params_ or isinstance(model, SVR)  # there, round-off breaks ties
    assert ours.score(rows, labels) == close(theirs.score(rows, labels))
    assert ours.cv_results_["max_gap"].max() <= 1e-8
    assert all(ours.reports_)


@pytest.mark.parametrize("is_weighted", [False, True])
def test_a_scorer_gets_the_weights_only_if_it_asks(is_weighted):
    with config_context(enable_metadata_routing=True):
        scorer = make_scorer(accuracy_score).set_score_request(sample_weight=is_weighted)
        theirs = GridSearchCV(SVC().set_fit_request(sample_weight=True), {"C": [1, 9]}, scoring=scorer)
        ours = SVCCV([1, 9], ["scale"], scoring=scorer)
        assert ours.fit(X, y, WEIGHTS).best_score_ == close(theirs.fit(X, y, sample_weight=WEIGHTS).best_score_)


@pytest.mark.parametrize(("search", "kind", "labels"), [(SVCCV, SVC, y), (SVRCV, SVR, TARGETS)])
def test_a_constraint_on_the_offset_is_tuned_like_any_other(search, kind, labels):
    settings = {"kernel": "linear", "p": 2, "l1": 0.1, "constraints": lambda v: [v["b"] >= 0.5]}
    ours = search([0.01, 5], cv=2, **settings).fit(X, labels)
    theirs = GridSearchCV(kind(**settings), {"C": [0.01, 5]}, cv=2).fit(X, labels)
    assert ours.cv_results_["mean_test_score"] == close(theirs.cv_results_["mean_test_score"])
    assert ours.intercept_ == close([0.5])
    v = ours.dual_coef_ @ ours.support_vectors_
    assert ours.coef_ == close(np.sign(v) * np.maximum(np.abs(v) - 0.1, 0))


def test_the_default_grid_follows_the_units_of_the_data():
    plain, scaled = (SVRCV(3, 3, 2, epsilon=unit / 8).fit(X * unit, TARGETS * unit) for unit in (1, 1024))
    assert scaled.cv_results_["mean_test_score"] == close(plain.cv_results_["mean_test_score"], 1e-6)


def test_a_search_shows_progress_and_can_be_drawn_pickled_and_saved(tmp_path, capsys):
    rows, labels = load_iris(return_X_y=True)
    search = SVCCV(progress=True).fit(rows, labels)
    assert "1080/1080" in capsys.readouterr().err  # 9 × 8 cells, 5 folds and 3 pairs
    assert search.best_score_ > 0.97
    [image] = plots.plot_grid(search).images
    assert np.array_equal(image.get_array().T.ravel(), search.cv_results_["mean_test_score"])
    save_model(search, tmp_path / "model")
    for restored in (load_model(tmp_path / "model"), pickle.loads(pickle.dumps(search))):
        assert restored.decision_function(rows) == close(search.decision_function(rows))


def test_uncertified_cells_are_counted():
    with pytest.warns(ConvergenceWarning) as caught:
        SVCCV([1, 2], [1], 2, tol=1e-17).fit(X, y)
    assert "2 of 2 cells" in str(caught[0].message)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"Cs": []}, "Cs is"),
        ({"Cs": [1, -1]}, "A value in Cs"),
        ({"gammas": "scale"}, "gammas is"),
        ({"scoring": ["accuracy", "f1"]}, "one scorer"),
        ({"cv": iter([])}, "no folds"),
        ({"cv": KFold(2)}, "Fold 0.*one class"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(sc.InputError, match=message):
        SVCCV(**settings).fit(X, np.sort(y))
