"""One hostile problem for each seed."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

import svm_cvx as sc

SHAPES = {"plain": 0.6, "two rows": 0.05, "wide": 0.15, "tall": 0.17, "imbalanced": 0.03}


@dataclass
class Case:
    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    C: float  # inf for the hard margin
    p: float
    kernel: object
    fit_intercept: bool
    is_dual: bool
    is_sparse: bool
    traits: list[str]

    def formulation(self) -> sc.Formulation:
        X = sparse.csr_array(self.X) if self.is_sparse else self.X
        common = {"kernel": self.kernel, "fit_intercept": self.fit_intercept}
        if np.isinf(self.C):
            form = sc.hard_margin_primal(X, self.y, **common)
        else:
            form = sc.soft_margin_primal(X, self.y, C=self.C, p=self.p, sample_weight=self.weights, **common)
        return form.dual() if self.is_dual else form


def case(seed: int) -> Case:
    rng = np.random.default_rng(seed)
    traits = [str(rng.choice(list(SHAPES), p=list(SHAPES.values())))]

    def has(trait: str, chance: float) -> bool:
        if found := rng.random() < chance:
            traits.append(trait)
        return found

    kind = "linear" if traits[0] in ("tall", "imbalanced") else rng.choice(["linear", "linear", "rbf", "poly"])
    is_hard = has("hard", 0.15)
    X, y = _sample(rng, traits[0], distance=rng.choice([1, 6, 10] if is_hard else [0, 1, 2, 6]))
    m, n = X.shape
    if has("rounded", 0.15):
        X = X.round()
    if m > 4 and has("duplicates", 0.2):
        copies = rng.integers(2, m, m // 3)
        originals = rng.integers(m, size=len(copies))
        X[copies], y[copies] = X[originals], y[originals]
    if m > 4 and has("contradictions", 0.15):
        X[2], y[2] = X[0], -y[0]
    if n > 1 and has("constant column", 0.15):
        X[:, 0] = rng.choice([0, 1, 3.7])
    if n > 2 and has("collinear columns", 0.15):
        X[:, -1] = 2 * X[:, -2]
    if has("column scales", 0.35):
        X *= 10 ** rng.uniform(-6, 6, n)
    elif has("one scale", 0.2):
        X *= 10 ** rng.uniform(-6, 6)
    spread = X.var(axis=0).sum() or 1.0
    if has("offsets", 0.25):
        X += rng.choice([-1, 1], n) * 10 ** rng.uniform(0, 8, n)
    kernel = {
        "linear": "linear",
        "rbf": sc.RBF(10 ** rng.uniform(-1, 1) / spread),
        "poly": sc.Polynomial(int(rng.integers(2, 4)), 1 / ((X**2).sum(axis=1).mean() or 1.0), 1.0),
    }[kind]
    weights = np.ones(m)
    if not is_hard and has("weights", 0.2):
        weights = 10 ** rng.uniform(-2, 2, m) * (rng.random(m) > 0.1)
        weights[:2] = 1
    C = np.inf if is_hard else 10 ** rng.uniform(-6, 8)
    p = 1.0 if is_hard else float(rng.choice([1, 1, 1, 2, 2, 1 + 10 ** rng.uniform(-4, 0), rng.uniform(1, 10)]))
    return Case(X, y, weights, C, p, kernel, not has("no offset", 0.15), has("dual", 0.5), has("sparse", 0.15), traits)


def _sample(rng: np.random.Generator, shape: str, distance: float) -> tuple[np.ndarray, np.ndarray]:
    m, n = {
        "plain": (rng.integers(3, 60), rng.integers(1, 8)),
        "two rows": (2, rng.integers(1, 5)),
        "wide": (rng.integers(3, 20), rng.choice([25, 60, 700])),
        "tall": (rng.integers(900, 2500), rng.integers(1, 8)),
        "imbalanced": (10_001, rng.integers(1, 4)),
    }[shape]
    y = -np.ones(m) if shape == "imbalanced" else rng.choice([-1.0, 1.0], m)
    y[:2] = -1, 1
    direction = rng.normal(size=n)
    return rng.normal(size=(m, n)) + np.outer(y, direction) * distance / 2 / np.linalg.norm(direction), y
