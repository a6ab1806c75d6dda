"""RBF problems on standardised rows, with gamma "scale"."""

import time
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
from scipy import ndimage
from sklearn.preprocessing import minmax_scale, scale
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

SETS = {"magic": 10, "cod-rna": 10, "htru2": 10, "ijcnn1.val": 10, "madelon": 10, "a9a": 1}  # with their C
PEER_COLUMNS = ["SVC, s", "gap", "Intel, s", "gap", "× the faster", "Intel with 2,000 MB, s"]


def fit(X, y, gamma, C):
    return sc.soft_margin_dual(X, y, C=C, kernel=sc.RBF(gamma)).solve()


def excess(optimum: sc.Solution, peer) -> str:
    alpha = np.bincount(peer.support_, np.abs(np.ravel(peer.dual_coef_)), len(optimum.alpha))
    primal = sc.check_kkt(optimum.formulation, alpha=alpha, b=peer.intercept_).primal_objective
    return f"{1 - optimum.report.dual_objective / primal:.0e}"


def against_peers(X, y, gamma, C, with_scikit_learn: bool = True) -> tuple[sc.Solution, list, list]:
    """Return our solution, the fitted peers, and a table's cells: our time and gap, and then `PEER_COLUMNS`.

    The ratio is to the faster peer at its defaults. The last column shows what a larger cache does for Intel's.
    """
    from sklearnex.svm import SVC as IntelSVC

    peers = [IntelSVC(C=C, gamma=gamma), IntelSVC(C=C, gamma=gamma, cache_size=2000)]
    if with_scikit_learn:
        peers.append(SVC(C=C, gamma=gamma))
    (ours, best), *fits = race(partial(fit, X, y, gamma, C), *(partial(peer.fit, X, y) for peer in peers), rounds=9)
    intel, with_large_cache, *libsvm = (seconds for seconds, _ in fits)
    of_libsvm = [*libsvm, excess(best, peers[2])] if libsvm else ["not run", ""]
    of_peers = [*of_libsvm, intel, excess(best, peers[0]), min([intel, *libsvm]) / ours, with_large_cache]
    return best, peers, [ours, f"{best.report.gap:.0e}", *of_peers]


def _large_cases(folder: Path):
    for name in present(folder, SETS):
        yield name, *standardised(folder, name), SETS[name]
    arrays = np.load(folder / "large" / "ijcnn1.npz")
    X = scale(arrays["X"].astype(np.float64))
    yield "ijcnn1", X, arrays["y"], 1 / X.shape[1], 10
    X, y = _enlarged_digits(folder, 12_000)
    yield "usps at 28 × 28", X, y, 1 / (X.shape[1] * X.var()), 10
    X, y = gaussian_rows(8000, 600)
    yield "Gaussian", X, y, 1 / X.shape[1], 10


def _enlarged_digits(folder: Path, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Digits drawn from usps, each enlarged to 24 × 24 pixels and put at random into 28 × 28. Odd against even."""
    X, y = load(folder / "multiclass", "usps")
    rng = np.random.default_rng(0)
    drawn = rng.integers(len(y), size=count)
    digits = ndimage.zoom(minmax_scale(X).reshape(-1, 16, 16), (1, 1.5, 1.5), order=1)
    images = np.zeros((count, 28, 28))
    for image, row, (top, left) in zip(images, drawn, rng.integers(5, size=(count, 2)), strict=True):
        image[top : top + 24, left : left + 24] = digits[row]
    return images.reshape(count, -1), y[drawn] % 2


def rbf(folder: Path) -> None:
    """`smo` against scikit-learn's SVC and Intel's, on large sets and on wide ones."""
    fits, predictions = [], []
    for name, X, y, gamma, C in _large_cases(folder):
        best, (intel, _, libsvm), cells = against_peers(X, y, gamma, C)
        fits.append([name, f"{X.shape[0]:,} × {X.shape[1]}", *cells])
        tasks = (partial(model.decision_function, X[:2000]) for model in (best, libsvm, intel))
        seconds = [each for each, _ in race(*tasks, rounds=9, patience=1)]
        predictions.append([name, *seconds, min(seconds[1:]) / seconds[0]])
    fits.append(["geometric mean", *[""] * 7, geometric_mean([row[-2] for row in fits]), ""])
    print_table(["set", "size", "ours, s", "gap", *PEER_COLUMNS], fits)
    print_table(["predicting 2,000 rows", "ours, s", "SVC, s", "Intel, s", "× the faster"], predictions)


def _many_free_cases():
    for m, n, C in (10_000, 500, 1), (16_000, 600, 10), (24_000, 500, 10):
        yield "plain", *gaussian_rows(m, n), C
    X, y = gaussian_rows(8000, 600)
    for distance in 1e-4, 1e-2, 1e-1:
        copies = X[:2000] + distance * X[::-1][:2000]
        yield f"near copies, {distance:g}", np.vstack([X, copies]), np.append(y, y[:2000]), 10
    yield "float32", X.astype(np.float32), y, 10


def many_free() -> None:
    """`smo` against Intel's SVC on wide Gaussian rows, of which thousands are free."""
    table = []
    for kind, X, y, C in _many_free_cases():
        m, n = X.shape
        best, _, cells = against_peers(X, y, 1 / n, C, with_scikit_learn=False)
        free = np.count_nonzero((best.alpha > 0) & (best.alpha < C))
        table.append([kind, f"{m:,} × {n}", C, f"{free:,}", *cells[:2], *cells[4:]])
    print_table(["rows", "size", "C", "free", "ours, s", "gap", "Intel, s", "gap", "×", PEER_COLUMNS[-1]], table)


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
