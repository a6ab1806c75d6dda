"""RBF problems with thousands of free support vectors. The whole sets are in FOLDER/large."""

import time
import tracemalloc
from pathlib import Path

import numpy as np
from sklearn.preprocessing import minmax_scale

import svm_cvx as sc
from benchmarks.common import in_fresh_process, peak_resident_gb, print_table, standardised
from benchmarks.kernels import PEER_COLUMNS, against_peers

COVTYPE = 32, 32  # γ and C, as tuning picks them


def covtype(folder: Path) -> tuple[np.ndarray, np.ndarray]:
    """In a random order, scaled to [0, 1], with the commonest class against the rest."""
    arrays = np.load(folder / "large" / "covtype.npz")
    order = np.random.default_rng(0).permutation(len(arrays["y"]))
    return minmax_scale(arrays["X"][order].astype(np.float64)), arrays["y"][order] == 2


def _cases(folder: Path):
    X, y, _ = standardised(folder / "multiclass", "usps")
    yield "usps, odd against even", X, y % 2, 6 / 256, 10
    X, y, _ = standardised(folder, "magic")
    yield "magic", X, y, 3, 10
    yield "magic", X, y, 1, 32
    arrays = np.load(folder / "large" / "ijcnn1.npz")
    yield "ijcnn1", arrays["X"], arrays["y"], 2, 32
    X, y = covtype(folder)
    for m in (20_000, 50_000, 100_000):
        yield "covtype", X[:m].copy(), y[:m], *COVTYPE


def narrow(folder: Path) -> None:
    """`smo` against Intel's SVC, and on up to 20,000 rows against scikit-learn's too."""
    rows = []
    for name, X, y, gamma, C in _cases(folder):
        best, _, cells = against_peers(X, y, gamma, C, with_scikit_learn=len(y) <= 20_000)
        free = np.count_nonzero((best.alpha > 0) & (best.alpha < C))
        rows.append([name, f"{len(y):,}", f"{gamma:.3g}, {C}", f"{free:,}", *cells])
    print_table(["set", "rows", "γ, C", "free", "ours, s", "gap", *PEER_COLUMNS], rows)


def all_of_covtype(folder: Path) -> None:
    """Four fifths of covtype, tested on the rest."""
    print(in_fresh_process(_all_of_covtype, folder))


def _all_of_covtype(folder: Path) -> str:
    X, y = covtype(folder)
    m, (gamma, C) = len(y) * 4 // 5, COVTYPE
    tracemalloc.start()
    start = time.perf_counter()
    solution = sc.soft_margin_dual(X[:m], y[:m], C=C, kernel=sc.RBF(gamma)).solve(progress=True, strict=False)
    seconds, allocated = time.perf_counter() - start, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return (
        f"{m:,} rows: {solution.status}, gap {solution.report.gap:.0e}, in {seconds:.0f} s, with "
        f"{len(solution.support):,} support vectors. It allocated at most {allocated / 1e9:.2f} GB beside the rows' "
        f"{X[:m].nbytes / 1e9:.2f}, and the process peaked at {peak_resident_gb():.2f} GB. "
        f"Test accuracy: {np.mean(solution.predict(X[m:]) == y[m:]):.2%}\n"
    )
