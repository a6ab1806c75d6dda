"""Loading, timing and printing, for every benchmark."""

import time
import warnings
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn.preprocessing import scale

from svm_cvx.io import read_dataset

SUFFIX = ".svm.gz"


def names(folder: Path) -> list[str]:
    return sorted(path.name.removesuffix(SUFFIX) for path in folder.glob("*" + SUFFIX))


def present(folder: Path, wanted: Iterable[str]) -> list[str]:
    return [name for name in wanted if name in names(folder)]


def gaussian_rows(m: int, n: int, seed: int = 0):
    """Labels follow a hyperplane through noise, so that a quarter of them are on its wrong side."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((m, n))
    return X, X.sum(axis=1) / np.sqrt(n) + rng.standard_normal(m) > 0


def in_fresh_process(task: Callable, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(task, *arguments).result()


def peak_resident_gb() -> float:
    """Return the peak resident memory on Linux. Unlike getrusage's figure, it excludes the parent process's."""
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e9


def load(folder: Path, name: str):
    """Load a set unscaled: dense if a fifth of its cells are nonzero, else sparse as other libraries need it."""
    X, y = read_dataset(folder / (name + SUFFIX))
    if 5 * X.nnz > np.prod(X.shape):
        return X.toarray(), y
    return sparse.csr_matrix((X.data, X.indices.astype(np.int32), X.indptr.astype(np.int32)), X.shape), y


def standardised(folder: Path, name: str):
    """Dense rows with mean 0 and variance 1, their labels, and gamma "scale"."""
    X, y = load(folder, name)
    X = scale(X.toarray() if sparse.issparse(X) else X)
    return X, y, 1 / (X.shape[1] * X.var())


def race(*tasks: Callable, rounds: int = 5, patience: float = 6.0) -> list[tuple[float, object]]:
    """Run the tasks in turn, and return each one's median seconds and result.

    A slow task is not repeated after `patience` seconds.
    """
    times, results = [[] for _ in tasks], [None] * len(tasks)
    with warnings.catch_warnings(action="ignore"):
        for _ in range(rounds):
            for k, task in enumerate(tasks):
                if sum(times[k]) < patience:
                    time.sleep(0.1)  # the last task's threads spin for a while
                    start = time.perf_counter()
                    results[k] = task()
                    times[k].append(time.perf_counter() - start)
    return [(float(np.median(each)), result) for each, result in zip(times, results, strict=True)]


def geometric_mean(ratios: Sequence[float]) -> float:
    return float(np.exp(np.log(ratios).mean()))


def print_table(header: Sequence[str], rows: Sequence[Sequence]) -> None:
    """Print a table in Markdown."""
    for row in (header, ["---", *["--:"] * (len(header) - 1)], *rows):
        print("| " + " | ".join(f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in row) + " |")
    print(flush=True)
