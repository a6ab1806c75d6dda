"""Time and memory on generated data."""

import os
import subprocess
import sys
import tempfile
import tracemalloc
from functools import partial

import numpy as np
from scipy import sparse

import svm_cvx as sc
from benchmarks.common import gaussian_rows, print_table, race


def documents(m: int, n: int = 200_000):
    """Unit rows of 50 words, a few common and most rare."""
    rng = np.random.default_rng(0)
    words = (n * rng.random(50 * m) ** 4).astype(int)
    X = sparse.csr_array((np.full(50 * m, 50**-0.5), (np.arange(m).repeat(50), words)), shape=(m, n))
    scores = X @ rng.normal(size=n) + 0.3 * rng.normal(size=m)
    return X, scores > np.median(scores)


def _fit(X, y, backend="auto", kernel="linear"):
    return sc.soft_margin_dual(X, y, kernel=kernel).solve(backend)


def _peak_megabytes(task) -> float:
    tracemalloc.start()
    task()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def dense() -> None:
    """2,000,000 × 50 Gaussian rows, in units of one product X @ w."""
    X, y = gaussian_rows(2_000_000, 50)
    (product, _), (ours, solution) = race(lambda: X @ np.ones(50), partial(_fit, X, y), rounds=7)
    extra = _peak_megabytes(partial(_fit, X, y)) * 1e6 / X.nbytes
    print(
        f"{ours:.2f} s = {ours / product:.1f} products; gap {solution.report.gap:.0e}; extra memory {extra:.2f} of X\n"
    )


def growth() -> None:
    """Each solver at m and 10m rows."""
    rows = []
    for backend, data, m, kernel in [
        ("newton", partial(gaussian_rows, n=50), 200_000, "linear"),
        ("bcd", documents, 20_000, "linear"),
        ("smo", partial(gaussian_rows, n=10), 5000, sc.RBF(0.1)),
    ]:
        for size in (m, 10 * m):
            task = partial(_fit, *data(size), backend, kernel)
            [(seconds, solution)] = race(task)
            rows.append([backend, f"{size:,}", seconds, f"{_peak_megabytes(task):.0f}", f"{solution.report.gap:.0e}"])
    print_table(["solver", "rows", "seconds", "extra MB", "gap"], rows)


def startup() -> None:
    """What Numba adds to the first fit of a process."""
    code = (
        "import time, numpy as np, svm_cvx as sc; X = np.random.default_rng(0).normal(size=(3000, 2));"
        "form = sc.soft_margin_dual; t = time.perf_counter(); form(X, X[:, 0] > 0, kernel={}).solve({!r});"
        "print(time.perf_counter() - t)"
    )
    rows = []
    for backend, kernel in (("smo", "sc.RBF(1)"), ("bcd", "'linear'")):
        with tempfile.TemporaryDirectory() as cache:
            command, settings = (
                [sys.executable, "-c", code.format(kernel, backend)],
                os.environ | {"NUMBA_CACHE_DIR": cache},
            )
            rows.append([backend, *(float(subprocess.check_output(command, env=settings)) for _ in range(2))])
    print_table(["solver", "first ever, s", "from the disk cache, s"], rows)
