"""The memory that a kernel fit takes beside its X."""

import tracemalloc

import numpy as np
import pandas as pd
from scipy import sparse

from benchmarks.common import gaussian_rows, print_table
from svm_cvx.estimator import SVC

CACHE_MB = 100


def _apart(rows: int, features: int) -> tuple[np.ndarray, np.ndarray]:
    """Gaussian rows whose two classes lie apart in the first two features, so that few are support vectors."""
    X = np.random.default_rng(0).normal(size=(rows, features))
    y = X[:, 0] + X[:, 1] > 0
    X[:, :2] = 20 * X[:, :2] + 8 * y[:, None]
    return X, y


def _cases():
    X, y = _apart(200_000, 200)
    yield "float64", X, y, "rbf"
    yield "float64", X, y, "poly"
    yield "float32", X.astype(np.float32), y, "rbf"
    yield "data frame", pd.DataFrame(X), y, "rbf"
    yield "three classes", X, np.where(y & (X[:, 0] > X[:, 1]), 2, y), "rbf"
    yield "few features", *_apart(2_000_000, 5), "rbf"
    yield "most rows free", *gaussian_rows(8000, 600), "rbf"
    words = sparse.random_array((8000, 15_000), density=0.007, format="csr", rng=0)
    yield "sparse, most rows free", words, words @ np.cos(np.arange(15_000)) > 0, "rbf"


def kernel_memory() -> None:
    """The most that `SVC.fit` has allocated at any time, and what of that the fitted model keeps."""
    table = []
    for kind, X, y, kernel in _cases():
        model = SVC(kernel=kernel, cache_size=CACHE_MB)
        tracemalloc.start()
        model.fit(X, y)
        kept, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        size = X.data.nbytes + X.indices.nbytes if sparse.issparse(X) else np.asarray(X).nbytes
        megabytes = [f"{count / 1e6:.0f}" for count in (size, peak, kept)]
        table.append([kind, f"{X.shape[0]:,} × {X.shape[1]:,}", kernel, f"{len(model.support_):,}", *megabytes])
    print_table(["rows", "size", "kernel", "support vectors", "X, MB", "peak, MB", "the model, MB"], table)
