from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import svm_cvx as sc

ROOT = Path(__file__).parent.parent
FIXTURES = ROOT / "tests" / "fixtures"
GENERAL = [name for name in ("osqp", "ecos", "clarabel", "scs") if name in sc.available_backends()]
BACKENDS = ["auto", "newton", "smo", "bcd", *GENERAL]
KERNEL_ESTIMATORS = ["SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM"]
ESTIMATORS = [*KERNEL_ESTIMATORS, "LinearSVC", "LinearSVR"]


def blobs(m, n=2, distance=2.0, seed=0):
    """Two Gaussian classes, `distance` apart along the first feature, with labels that alternate from −1."""
    y = np.where(np.arange(m) % 2, 1, -1)
    X = np.random.default_rng(seed).normal(size=(m, n))
    X[:, 0] += y * distance / 2
    return X, y


def data_for(estimator, kernel=None, classes=2):
    """60 rows, with labels or targets as the estimator of this name takes them."""
    labels = np.arange(60) % classes
    X = blobs(60, 3, distance=0)[0] + np.eye(4, 3)[labels] * 3 + 1
    return X @ X.T if kernel == "precomputed" else X, np.sin(X).sum(axis=1) if "SVR" in estimator else labels


def patients(m=90):
    """A table as people have it: an id, numbers, text, truth values, a few gaps, and three outcomes."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "id": [f"{k:03}" for k in range(m)],
            "age": rng.uniform(20, 80, m).round(),
            "dose": rng.lognormal(size=m).round(2),
            "city": rng.choice(["Oslo", "São Paulo", "Rome, GA"], m),
            "smoker": rng.random(m) < 0.4,
        }
    )
    risk = table.age / 15 + 1.5 * (table.city == "Oslo") + table.smoker + rng.normal(0, 0.5, m)
    table["outcome"] = np.array(["low", "mid", "high"])[3 * risk.rank().astype(int).sub(1) // m]
    table.loc[4::17, "age"] = table.loc[7::29, "city"] = np.nan
    return table


def documents(m=1200, n=30_000, commonness=3):
    """Sparse rows of 20 words."""
    rng = np.random.default_rng(0)
    words = (n * rng.random((m, 20)) ** commonness).astype(int)
    X = sparse.csr_array((rng.random(20 * m), (np.arange(m).repeat(20), words.ravel())), shape=(m, n))
    return X, X @ rng.normal(size=n) + rng.normal(size=m) > 1


def close(expected, tolerance=1e-7):
    """Equal to within `tolerance` of the largest expected value."""
    sizes = np.abs(np.asarray(expected, dtype=float))
    return pytest.approx(expected, abs=tolerance * (sizes[np.isfinite(sizes)].max(initial=0) or 1), rel=0)
