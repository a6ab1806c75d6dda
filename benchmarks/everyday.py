"""The estimators with many classes, serving and tuning."""

import pickle
import tempfile
from copy import copy
from functools import partial
from pathlib import Path

import numpy as np
from sklearn import datasets, svm
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import scale

import svm_cvx as sc
from benchmarks.common import geometric_mean, load, present, print_table, race, standardised
from svm_cvx.estimator import SVC, SVCCV, LinearSVC
from svm_cvx.io import save_model

BUNDLED = {"iris": datasets.load_iris, "breast cancer": datasets.load_breast_cancer, "digits": datasets.load_digits}
EVERYDAY = ("heart_scale", "breast cancer", "digits", "german.numer", "dna", "usps", "dry_bean", "shuttle")
TINY = ("iris", "40 classes")
GRID = {"C": 2.0 ** np.arange(-5, 16, 2), "gamma": 2.0 ** np.arange(-15, 4, 2)}


def standardised_sets(folder: Path, wanted):
    """Yield the wanted sets that are available. Sets of several classes are in FOLDER/multiclass."""
    for name in wanted:
        if name in BUNDLED:
            X, y = BUNDLED[name](return_X_y=True)
            yield name, scale(X), y
        elif name == "40 classes":
            rng, y = np.random.default_rng(0), np.arange(40).repeat(4)
            yield name, scale(rng.normal(size=(40, 16))[y] + rng.normal(size=(160, 16))), y
        for place in (folder, folder / "multiclass"):
            if present(place, [name]):
                yield name, *standardised(place, name)[:2]


def against_rest(folder: Path) -> None:
    """`LinearSVC()` against scikit-learn's. Text comes as it is, and dense rows are standardised."""
    place, rows = folder / "multiclass", []
    texts = [(name, *load(place, name)) for name in present(place, ["sector105"])]
    for name, X, y in [*texts, *standardised_sets(folder, ("digits", "dna", "usps", "dry_bean", "shuttle"))]:
        fits = (partial(kind().fit, X, y) for kind in (LinearSVC, svm.LinearSVC))
        (ours, fit), (theirs, peer) = race(*fits, rounds=7, patience=25)
        twin = copy(fit)  # with the peer's weights, so that audit penalises its offset too
        twin.coef_, twin.intercept_ = peer.coef_, peer.intercept_
        gaps = max(report.gap for report in fit.reports_), sc.audit(twin, X, y).gap
        same = f"{np.mean(fit.predict(X) == peer.predict(X)):.2%}"
        rows.append([name, f"{len(y):,}", len(fit.classes_), ours, f"{gaps[0]:.0e}", theirs, f"{gaps[1]:.0e}", same])
        rows[-1].append(theirs / ours)
    print_table(["set", "rows", "classes", "ours, s", "gap", "LinearSVC, s", "gap", "same labels", "×"], rows)


def serving(folder: Path) -> None:
    """Predicting one row and up to 2,000, and the size of a model, against scikit-learn's `SVC(C=10)`."""

    def one_by_one(model, X):
        return [model.predict(X[k : k + 1]) for k in range(100)]

    rows = []
    for name, X, y in standardised_sets(folder, EVERYDAY + TINY):
        models = [kind(C=10).fit(X, y) for kind in (SVC, svm.SVC)]
        (ours, _), (theirs, _) = race(*(partial(one_by_one, model, X) for model in models))
        (our_batch, _), (their_batch, _) = race(*(partial(model.predict, X[:2000]) for model in models))
        our_size, their_size = (len(pickle.dumps(model)) for model in models)
        with tempfile.TemporaryDirectory() as scratch:
            save_model(models[0], path := Path(scratch) / "model.npz")
            sizes = our_size / their_size, path.stat().st_size / their_size
        rows.append([name, 10 * ours, theirs / ours, their_batch / our_batch, *sizes])
    print_table(["set", "one row, ms", "× SVC", "batch, × SVC", "pickle / its pickle", "file / its pickle"], rows)


def tuning(folder: Path) -> None:
    """`SVCCV` against `GridSearchCV(SVC())` on the usual grid with 5 folds, each with its refit."""
    wanted = ("heart_scale", "breast cancer", "diabetes", "german.numer", "banknote", "a1a", "digits", "svmguide1")
    rows = []
    for name, X, y in standardised_sets(folder, wanted):
        searches = SVCCV(*GRID.values()), GridSearchCV(svm.SVC(), GRID)
        (ours, found), (theirs, peer) = race(*(partial(search.fit, X, y) for search in searches), rounds=3)
        gap, scores = f"{found.cv_results_['max_gap'].max():.0e}", [f"{s.best_score_:.4f}" for s in (found, peer)]
        rows.append([name, f"{len(y):,}", ours, gap, scores[0], theirs, scores[1], theirs / ours])
    rows.append(["geometric mean", *[""] * 6, geometric_mean([row[-1] for row in rows])])
    print_table(["set", "rows", "ours, s", "largest gap", "best score", "GridSearchCV, s", "best score", "×"], rows)
