"""RBF problems on standardised rows, with gamma "scale"."""

import time
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
from sklearn.svm import SVC

import svm_cvx as sc
from benchmarks.common import (
    gaussian_rows,
    geometric_mean,
    in_fresh_process,
    load,
    names,
    peak_resident_gb,
    present,
    print_table,
    race,
    standardised,
)
from svm_cvx import estimator

SETS = {"magic": 10, "cod-rna": 10, "htru2": 10, "ijcnn1.val": 10, "madelon": 10, "a9a": 1}


def fit(X, y, gamma, C):
    return sc.soft_margin_dual(X, y, C=C, kernel=sc.RBF(gamma)).solve()


def excess(optimum: sc.Solution, peer) -> str:
    alpha = np.bincount(peer.support_, np.abs(np.ravel(peer.dual_coef_)), len(optimum.alpha))
    primal = sc.check_kkt(optimum.formulation, alpha=alpha, b=peer.intercept_).primal_objective
    return f"{1 - optimum.report.dual_objective / primal:.0e}"


def rbf(folder: Path) -> None:
    """`smo` against scikit-learn's SVC and Intel's, each at its default tolerance with a cache of 2,000 MB."""
    from sklearnex.svm import SVC as IntelSVC

    fits, predictions = [], []
    for name in present(folder, SETS):
        (X, y, gamma), C = standardised(folder, name), SETS[name]
        peers = [kind(C=C, gamma=gamma, cache_size=2000) for kind in (SVC, IntelSVC)]
        (ours, best), (libsvm, _), (intel, _) = race(
            partial(fit, X, y, gamma, C), *(partial(p.fit, X, y) for p in peers), rounds=9
        )
        gaps = [excess(best, peer) for peer in peers]
        fits.append([name, ours, f"{best.report.gap:.0e}", libsvm, gaps[0], intel, gaps[1], min(libsvm, intel) / ours])
        seconds = [
            t for t, _ in race(*(partial(each.decision_function, X[:10_000]) for each in (best, *peers)), rounds=9)
        ]
        predictions.append([name, *seconds, min(seconds[1:]) / seconds[0]])
    fits.append(["geometric mean", *[""] * 6, geometric_mean([row[-1] for row in fits])])
    print_table(["fit", "ours, s", "gap", "SVC, s", "gap", "Intel, s", "gap", "× the faster"], fits)
    print_table(["predict ≤ 10,000 rows", "ours, s", "SVC, s", "Intel, s", "× the faster"], predictions)


def grid(folder: Path) -> None:
    """The usual grid, C = 2⁻⁵, 2⁻³, …, 2¹⁵ by γ = 2⁻¹⁵, 2⁻¹³, …, 2³, on every set of up to 1,500 rows."""
    cells = {}
    for name in names(folder):
        if len(load(folder, name)[1]) <= 1500:
            X, y, _ = standardised(folder, name)
            for C, gamma in product(2.0 ** np.arange(-5, 16, 2), 2.0 ** np.arange(-15, 4, 2)):
                cells[name, C, gamma] = sc.soft_margin_dual(X, y, C=C, kernel=sc.RBF(gamma)).solve(strict=False).report
    failed = [cell for cell, report in cells.items() if not report.ok]
    print(f"{len(cells) - len(failed):,} of {len(cells):,} cells certified; failed: {failed}\n")


def skin(folder: Path) -> None:
    """All of skin_nonskin, at C = 1."""
    if present(folder, ["skin_nonskin"]):
        print(in_fresh_process(_skin, folder))


def _skin(folder: Path) -> str:
    X, y, gamma = standardised(folder, "skin_nonskin")
    start = time.perf_counter()
    gap = fit(X, y, gamma, 1).report.gap
    return f"gap {gap:.0e} in {time.perf_counter() - start:.1f} s; the process peaked at {peak_resident_gb():.2f} GB\n"


def definiteness() -> None:
    """What the test of a precomputed RBF matrix adds to a fit, against vouching for it and against scikit-learn."""
    rows = []
    for m in (1000, 4000, 8000, 15_000):
        X, y = gaussian_rows(m, 10)
        K = sc.RBF(0.1)(X, X)
        models = estimator.SVC(kernel="precomputed"), estimator.SVC(kernel=sc.psd_wrap("precomputed"))
        fits = race(*(partial(model.fit, K, y) for model in (*models, SVC(kernel="precomputed"))), rounds=3)
        gaps = [model.reports_[0].gap for model in models]
        their_gap = sc.audit(fits[2][1], K, y).gap
        results = zip(fits, (*gaps, their_gap), strict=True)
        rows.append([f"{m:,}", *(cell for (seconds, _), gap in results for cell in (seconds, f"{gap:.0e}"))])
    print_table(["rows", "tested, s", "gap", "vouched, s", "gap", "SVC, s", "gap"], rows)
