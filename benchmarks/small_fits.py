"""Fits of everyday size, against scikit-learn's estimators at their default tolerance."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from sklearn import datasets, svm
from sklearn.preprocessing import minmax_scale, scale

import svm_cvx as sc
from benchmarks.common import geometric_mean, present, print_table, race, standardised
from benchmarks.everyday import TINY, standardised_sets
from svm_cvx import estimator
from svm_cvx.estimator.svc import largest_nu

# Each set, with the most rows that are drawn from it.
CLASSES = [
    *(("ionosphere", None), ("dry_bean", 400), ("usps", 500), ("breast cancer", None), ("dna", 600)),
    *(("australian", None), ("diabetes", None), ("oil-spill", None), ("german.numer", None), ("dry_bean", 1000)),
    *(("phishing", 1000), ("svmguide3", None), ("banknote", None), ("a1a", None), ("digits", None)),
    *(("magic", 2000), ("covtype20k", 2000), ("madelon", None), ("26 classes", None), ("svmguide1", None)),
    *(("splice", None), ("dna", None), ("ijcnn1.val", 5000), ("usps", None), ("mushrooms", None), ("dry_bean", None)),
]
TARGETS = [("bike_hour", 300), ("cadata", 600), ("concrete", None), ("diamonds", 2000), ("abalone", None)]

Sets = Iterator[tuple[str, np.ndarray, np.ndarray]]


def _drawn(X: np.ndarray, y: np.ndarray, rows: int | None) -> tuple[np.ndarray, np.ndarray]:
    chosen = np.sort(np.random.default_rng(1).permutation(len(y))[:rows])
    return scale(X[chosen]), y[chosen]


def _with_classes(folder: Path) -> Sets:
    for name, rows in CLASSES:
        if name == "26 classes":
            shape = {"n_informative": 12, "n_classes": 26, "n_clusters_per_class": 1, "class_sep": 2}
            yield name, *_drawn(*datasets.make_classification(3000, 16, random_state=0, **shape), rows)
        for _, X, y in standardised_sets(folder, [name]):
            yield name, *_drawn(X, y, rows)


def _with_targets(folder: Path) -> Sets:
    for name, rows in TARGETS:
        if present(folder / "regression", [name]):
            X, y = _drawn(*standardised(folder / "regression", name)[:2], rows)
            yield name, X, scale(y)


def _nu_for(y: np.ndarray) -> float:
    return min(0.5, 0.9 * largest_nu(np.unique(y, return_counts=True)[1]))


def _gap_of(peer, X: np.ndarray, y: np.ndarray) -> float:
    with warnings.catch_warnings(action="ignore"):
        return sc.audit(peer, X, y).gap


def _table(sets: Sets, columns: dict[str, Callable]) -> None:
    """Print our milliseconds for each set and estimator, and the ratio of scikit-learn's time to ours.

    Each value of `columns` is a function that makes an estimator from a module and the labels y.
    """
    rows = []
    found = {title: [] for title in columns}
    for name, X, y in sets:
        rows.append([name, f"{len(y):,}", "" if "NuSVR" in "".join(columns) else len(set(y))])
        for title, make in columns.items():
            fitted_rows = minmax_scale(X) if "linear `OneClass" in title else X  # on centred rows its optimum is w = 0
            fits = [partial(make(module, y).fit, fitted_rows, y) for module in (estimator, svm)]
            (ours, fit), (theirs, peer) = race(*fits, rounds=5, patience=1)
            rows[-1].append(f"{1000 * ours:.3g} ({theirs / ours:.2f})")
            found[title].append((theirs / ours, max(r.gap for r in fit.reports_), _gap_of(peer, fitted_rows, y)))
    ratios, gaps, peers = zip(*(zip(*each, strict=True) for each in found.values()), strict=True)
    rows.append(["geometric mean", "", "", *map(geometric_mean, ratios)])
    rows.append(["worst", "", "", *map(min, ratios)])
    rows.append(["our largest gap", "", "", *(f"{max(each):.0e}" for each in gaps)])
    rows.append(["scikit-learn's median gap", "", "", *(f"{np.median(each):.0e}" for each in peers)])
    print_table(["set", "rows", "classes", *columns], rows)


def small(folder: Path) -> None:
    """Each cell has our milliseconds, and how many times as long scikit-learn takes."""
    rbf = {"RBF `SVC`": lambda module, _: module.SVC(), "RBF `SVC`, C = 10": lambda module, _: module.SVC(C=10)}
    linear = {
        "linear `SVC`": lambda module, _: module.SVC(kernel="linear"),
        "linear `NuSVC`": lambda module, y: module.NuSVC(kernel="linear", nu=_nu_for(y)),
        "linear `OneClassSVM`": lambda module, _: module.OneClassSVM(kernel="linear"),
    }
    others = {
        "RBF `NuSVC`": lambda module, y: module.NuSVC(nu=_nu_for(y)),
        "RBF `OneClassSVM`": lambda module, _: module.OneClassSVM(),
    }
    regressors = {
        "linear `NuSVR`": lambda module, _: module.NuSVR(kernel="linear"),
        "RBF `NuSVR`": lambda module, _: module.NuSVR(),
    }
    _table(_with_classes(folder), rbf | linear | others)
    _table(_with_targets(folder), regressors)
    _table(standardised_sets(folder, TINY), rbf)
