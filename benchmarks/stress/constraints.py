"""Hostile constraints on w, whose feasibility is known by construction."""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

KINDS = ("signs", "bounds", "budget", "dense rows", "scaled rows", "barely feasible")
FEW_FEATURES = 8  # equalities and hard margins may need an exact LP, which is quick up to here


@dataclass(frozen=True)
class Constraints:
    """Aw ≤ h, with equality in the last `equalities` rows.

    `anchor` meets each inequality exactly, and each equality to its last bit. It is None if they contradict each other.
    """

    A: np.ndarray
    h: np.ndarray
    equalities: int = 0
    anchor: np.ndarray | None = None

    @property
    def is_equality(self) -> np.ndarray:
        return np.arange(len(self.h)) >= len(self.h) - self.equalities

    def __call__(self, variables) -> list:
        w, count = variables["w"], len(self.h) - self.equalities
        written = [self.A[:count] @ w <= self.h[:count]]
        return [*written, self.A[count:] @ w == self.h[count:]] if self.equalities else written


def random_constraints(rng: np.random.Generator, X: np.ndarray, y: np.ndarray, has) -> Constraints:
    """`has(trait, chance)` draws a trait and records it."""
    n, anchor = X.shape[1], _anchor(rng, X, y)
    kinds = [kind for kind in KINDS if has(kind, 0.25)] or ["signs"]
    blocks = [_inequalities(rng, kind, anchor) for kind in kinds]
    if is_contradictory := has("contradictory constraints", 0.12):
        blocks.append(_contradiction(rng, anchor))
    equalities = int(rng.integers(1, 3)) if n <= FEW_FEATURES and has("equalities", 0.3) else 0
    rows = [np.ones(n), np.eye(n)[rng.integers(n)], rng.normal(size=n) / np.abs(anchor)]
    E = rng.permutation(rows)[:equalities]
    A, h = (np.concatenate(parts) for parts in zip(*blocks, (E, _ceilings(E, anchor)), strict=True))
    return Constraints(A, h, equalities, None if is_contradictory else anchor)


def _anchor(rng: np.random.Generator, X: np.ndarray, y: np.ndarray) -> np.ndarray:
    """A w of about the optimum's size and direction, so that constraints near it may be active or not."""
    spread = np.where(np.ptp(X, axis=0) > 0, X.std(axis=0), 1.0)
    difference = (X[y > 0].mean(axis=0) - X[y < 0].mean(axis=0)) / spread
    return (difference + 0.2 * rng.normal(size=len(spread))) / spread * 10 ** rng.uniform(-1.5, 1.5)


def _inequalities(rng: np.random.Generator, kind: str, anchor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    n = len(anchor)
    units = np.eye(n)[rng.permutation(n)[: rng.choice([1, (n + 1) // 2, n])]]
    dense = rng.normal(size=(rng.integers(1, 5), n)) / np.abs(anchor)
    if kind == "signs":
        return -units * np.sign(anchor), np.zeros(len(units))
    A = {
        "bounds": np.r_[units, -units],
        "budget": rng.choice([-1.0, 1.0]) * np.ones((1, n)),
        "dense rows": dense,
        "scaled rows": dense * 10 ** rng.uniform(-6, 6, n) * 10 ** rng.uniform(-8, 8, (len(dense), 1)),
        "barely feasible": np.r_[dense, -dense.sum(axis=0, keepdims=True)],
    }[kind]
    slack = 10 ** rng.uniform(-17, -6) if kind == "barely feasible" else rng.choice([0, 0.1, 1, 100], len(A))
    return A, _ceilings(A, anchor) + slack * (np.abs(A) @ np.abs(anchor))


def _contradiction(rng: np.random.Generator, anchor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rows that sum to exactly 0 ≤ a negative number, before each is scaled by a power of two."""
    A = rng.integers(-3, 4, (rng.integers(1, 4), len(anchor))) * 2.0 ** -np.frexp(anchor)[1]
    A = np.r_[A, -A.sum(axis=0, keepdims=True)]
    h = A @ anchor
    h[-1] = -h[:-1].sum() - 10 ** rng.uniform(-12, 0) * (np.abs(h).sum() or 1.0)
    scales = 2.0 ** rng.integers(-20, 21, len(A))
    return A * scales[:, None], h * scales


def _ceilings(A: np.ndarray, w: np.ndarray) -> np.ndarray:
    """The exact Aw, rounded up."""
    sums = [sum(Fraction(row[j]) * Fraction(w[j]) for j in np.flatnonzero(row)) for row in A]
    return np.array([float(s) if float(s) >= s else math.nextafter(s, math.inf) for s in sums])
