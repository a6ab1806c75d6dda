"""Time and memory on generated data."""

import subprocess
import sys
import tempfile
import tracemalloc
from functools import partial

import numpy as np
from scipy import sparse

import svm_cvx as sc
from benchmarks.common import gaussian_rows, print_table, race
from svm_cvx.api.formulation import reduction_of


def documents(m: int, n: int = 200_000):
    """Unit rows of 50 words, a few common and most rare."""
    rng = np.random.default_rng(0)
    words = (n * rng.random(50 * m) ** 4).astype(int)
    X = sparse.csr_array((np.full(50 * m, 50**-0.5), (np.arange(m).repeat(50), words)), shape=(m, n))
    scores = X @ rng.normal(size=n) + 0.3 * rng.normal(size=m)
    return X, scores > np.median(scores)


def _fit(X, y, backend="auto", build=sc.soft_margin_dual):
    return build(X, y).solve(backend)


def _peak_megabytes(task) -> float:
    tracemalloc.start()
    task()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def dense() -> None:
    """2,000,000 × 50 Gaussian rows. The time is also given as a multiple of that of one product X @ w."""
    X, y = gaussian_rows(2_000_000, 50)
    (product, _), (ours, solution) = race(lambda: X @ np.ones(50), partial(_fit, X, y), rounds=7)
    extra = _peak_megabytes(partial(_fit, X, y)) * 1e6 / X.nbytes
    print(
        f"{ours:.2f} s = {ours / product:.1f} products; gap {solution.report.gap:.0e}; extra memory {extra:.2f} of X\n"
    )


def growth() -> None:
    """Each solver at m and 10m rows."""
    tall, few, rbf = partial(gaussian_rows, n=50), partial(gaussian_rows, n=10), sc.RBF(0.1)
    rows = []
    for backend, data, m, build in [
        ("newton", tall, 200_000, sc.soft_margin_dual),
        ("bcd", documents, 20_000, sc.soft_margin_dual),
        ("smo", few, 5000, partial(sc.soft_margin_dual, kernel=rbf)),
        ("newton", partial(_with_targets, tall), 200_000, sc.svr),
        ("newton", partial(_with_targets, tall), 200_000, sc.nu_svr),
        ("newton", partial(_with_targets, tall), 200_000, sc.quantile_regression),
        ("newton", tall, 200_000, partial(sc.nu_svc, nu=0.7)),
        ("newton", tall, 200_000, lambda X, _: sc.svdd(X, nu=0.1)),
        ("newton", tall, 200_000, partial(sc.soft_margin_dual, l1=1, l2=0)),
        ("bcd", documents, 20_000, partial(sc.soft_margin_dual, p=2, l1=1, l2=0)),
        ("smo", partial(_with_targets, few), 5000, partial(sc.svr, kernel=rbf)),
        ("smo", few, 5000, partial(sc.nu_svc, nu=0.6, kernel=rbf)),
        ("smo", few, 5000, lambda X, _: sc.one_class(X, nu=0.1, kernel=rbf)),
    ]:
        cells = []
        for size in (m, 10 * m):
            task = partial(_fit, *data(size), backend, build)
            [(seconds, solution)] = race(task, rounds=3)
            cells += [seconds, f"{_peak_megabytes(task):.0f}", f"{solution.report.gap:.0e}"]
        form = solution.formulation
        rows.append([reduction_of(form).title + " with L1" * bool(form.l1), backend, f"{m:,}", *cells])
    print_table(["problem", "back end", "m", "seconds", "extra MB", "gap", "at 10m, s", "extra MB", "gap"], rows)


def _with_targets(data, m: int):
    X, _ = data(m)
    return X, X.sum(axis=1) / np.sqrt(X.shape[1]) + np.random.default_rng(1).standard_normal(m) / 2


def startup() -> None:
    """The wall time of whole processes on a small table."""
    fit = "from {} import SVC; from sklearn.datasets import load_iris; SVC().fit(*load_iris(return_X_y=True))"
    command = [sys.executable, "-m", "svm_cvx"]
    with tempfile.TemporaryDirectory() as scratch:
        table, model = f"{scratch}/table.csv", f"{scratch}/model.npz"
        np.savetxt(table, np.column_stack(gaussian_rows(300, 4)), delimiter=",")
        commands = {
            "a script that fits `SVC()` to iris": [sys.executable, "-c", fit.format("svm_cvx.estimator")],
            "the same with scikit-learn's": [sys.executable, "-c", fit.format("sklearn.svm")],
            "`svm-cvx train`, linear": [*command, "train", table, "-o", model],
            "`svm-cvx train --backend bcd`": [*command, "train", table, "-o", model, "--backend", "bcd"],
            "`svm-cvx train --kernel rbf`": [*command, "train", table, "-o", model, "--kernel", "rbf"],
            "`svm-cvx predict`, with that model": [*command, "predict", model, table],
        }
        tasks = [partial(subprocess.run, words, check=True, capture_output=True) for words in commands.values()]
        times = [seconds for seconds, _ in race(*tasks, rounds=9, patience=30)]
    print_table(["process", "seconds"], [*zip(commands, times, strict=True)])
