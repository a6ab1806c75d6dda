"""Prove that the optimum of a support vector machine lies between two numbers:  python verifier.py FILE

FILE is a certificate (see docs/verifier.md): a problem's data and parameters, a primal point, and multipliers. The
proof is weak duality: P ≥ optimum ≥ D, where P is the objective of any feasible point, and D is the dual objective of
any feasible multipliers. So neither the point nor the multipliers are trusted, and poor ones only widen the interval.
Each float is read as the exact number that it is. The multipliers are made feasible in rational arithmetic (`fmpq`).
P and D are then computed in ball arithmetic (`arb`), where each result is an interval that holds the true value.
"""

import math
import os
import sys
import threading
import zipfile
from argparse import ArgumentParser
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from functools import cached_property, reduce
from typing import Any

import numpy as np
from flint import arb, arb_mat, ctx, fmpq

VERSION = 1  # of the certificate's format
BITS = 256  # the precision of each ball. Fewer bits would widen the interval, but never make it false
BLOCK = 2**17  # about this many entries of a matrix are read at a time
TILE = 256  # at most this many rows and columns of the kernel matrix are computed at a time
BYTES_PER_ROW = 700  # the memory for the vectors of exact numbers. Each column and constraint counts as a row too
CLASSIFIERS = ("hard_margin", "soft_margin", "nu_svc")
BUILDERS = (*CLASSIFIERS, "svr", "nu_svr", "quantile_regression", "one_class", "svdd")
RANGES = {"p": (1, math.inf), "nu": (math.ulp(0), 1), "quantile": (0, 1), "coef0": (-math.inf, math.inf)}  # others: ≥ 0
NUMBERS = np.typecodes["AllInteger"] + "?efd"  # the NumPy types that convert to Python's numbers without rounding
LOCK = threading.Lock()  # flint has one precision for the whole process, so threads must take turns
balls = np.frompyfunc(arb, 1, 1)  # turns each entry of an array into a ball
slack = np.frompyfunc(lambda u: arb(u).upper().max(0), 1, 1)  # an upper bound on (u)₊ = max(u, 0), for each entry


class CertificateError(ValueError):
    """A certificate is damaged or too large, or states no problem that is known here."""


def require(condition: Any, complaint: str) -> None:
    if not condition:
        raise CertificateError(complaint)


def require_memory(size: int) -> None:
    limit = float(os.environ.get("SVM_CVX_MEMORY_GB", "4"))
    require(size <= 1e9 * limit, f"it needs {size / 1e9:,.3g} GB of memory, and SVM_CVX_MEMORY_GB allows {limit:g}")


def read(arrays: dict[str, Any], name: str, shape: tuple[int, ...] = (), types: str = NUMBERS) -> np.ndarray:
    """Return the array of this name. It must be finite, have this shape, and have one of these NumPy type codes."""
    require(name in arrays, f"it has no array {name}")
    array = np.asarray(arrays[name])
    require(array.shape == shape, f"{name} has the shape {array.shape}, where {shape} is needed")
    require(array.dtype.char in types, f"{name} has the wrong type, {array.dtype}")
    require(array.dtype.kind != "f" or np.isfinite(array).all(), f"{name} holds NaN or inf")
    return array


def exact(numbers: np.ndarray) -> Any:
    """Return the same numbers as exact rationals. Equal numbers share one object, which saves memory."""
    distinct, places = np.unique(numbers, return_inverse=True)
    return np.array([fmpq(*value.as_integer_ratio()) for value in distinct.tolist()], object)[places]


def round_up(ball: arb) -> float:
    """Return a float that is at least every number in the ball. The loop proves that, however `float` has rounded."""
    value = float(ball.upper()) if ball.is_finite() else math.inf
    while value < math.inf and not arb(value) >= ball:
        value = math.nextafter(value, math.inf)
    return value


def split(indices: np.ndarray, size: int) -> list[np.ndarray]:
    return [indices[start : start + size] for start in range(0, len(indices), size)]


def submatrix(rows: np.ndarray, columns: np.ndarray, i: np.ndarray, j: np.ndarray, values: np.ndarray) -> arb_mat:
    """Return the dense block of these sorted rows and columns. Row i[k] has the entry values[k] in column j[k]."""
    is_kept = np.isin(j, columns)
    block = np.zeros((len(rows), len(columns)), values.dtype)
    block[rows.searchsorted(i[is_kept]), columns.searchsorted(j[is_kept])] = values[is_kept]
    return arb_mat(block.tolist())


class Matrix:
    """An m × n matrix, dense or in compressed sparse rows. It is read in blocks, and only multiplied by balls."""

    def __init__(self, arrays: dict[str, Any], name: str, progress: bool) -> None:
        self.name, self.progress = name, progress
        self.dense: Any = arrays.get(name)
        if self.dense is not None:
            require(self.dense.ndim == 2 and self.dense.dtype.char in NUMBERS, f"{name} is not a matrix of numbers")
            self.m, self.n = self.dense.shape
            self.longest_row = self.n
            return
        self.m, self.n = np.maximum(read(arrays, f"{name}_shape", (2,), "bhilq"), 0).tolist()
        self.starts = read(arrays, f"{name}_indptr", (self.m + 1,), "bhilq")
        self.columns = read(arrays, f"{name}_indices", (int(self.starts[-1]),), "bhilq")
        self.values = read(arrays, f"{name}_data", self.columns.shape)
        require(self.starts[0] == 0 and (self.starts[1:] >= self.starts[:-1]).all(), f"{name}_indptr must rise from 0")
        require(((self.columns >= 0) & (self.columns < self.n)).all(), f"{name}_indices has a column out of range")
        restarts = 1 + np.flatnonzero(self.columns[1:] <= self.columns[:-1])  # each must be the start of a row
        require(np.isin(restarts, self.starts).all(), f"{name}_indices must rise within each row")
        self.longest_row = int(np.diff(self.starts).max(initial=0))

    def entries(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the row indices, the column indices and the values of these rows' nonzero entries."""
        if self.dense is None:
            stored = np.concatenate([np.arange(self.starts[row], self.starts[row + 1]) for row in rows])
            lengths = self.starts[rows + 1] - self.starts[rows]
            return rows.repeat(lengths), self.columns[stored], self.values[stored]
        block = np.asarray(self.dense[rows])
        require(np.isfinite(block).all(), f"{self.name} holds NaN or inf")
        places, columns = np.nonzero(block)
        return rows[places], columns, block[places, columns]

    def with_progress(self, steps: list[Any], task: str) -> Iterator[Any]:
        for done, step in enumerate(steps):
            if self.progress:
                bar = "#" * (30 * done // len(steps))
                print(f"{task:<12} [{bar:<30}] {done / len(steps):4.0%}", end="\r", file=sys.stderr, flush=True)
            yield step
        if self.progress:
            print(" " * 50, end="\r", file=sys.stderr, flush=True)

    def blocks(self, rows: np.ndarray, task: str) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        return map(self.entries, self.with_progress(split(rows, 1 + BLOCK // (1 + self.longest_row)), task))

    def row_sums(self, term: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> np.ndarray:
        """Return Σⱼ term(j, Xᵢⱼ) for each row i, where j runs over the row's nonzero entries."""
        sums = np.full(self.m, arb(0))
        for rows, columns, values in self.blocks(np.arange(self.m), "row sums"):
            np.add.at(sums, rows, term(columns, values))
        return sums

    def times(self, vector: np.ndarray) -> np.ndarray:
        factors = balls(vector)
        return self.row_sums(lambda columns, values: factors[columns] * values)

    def transposed_times(self, vector: np.ndarray) -> np.ndarray:
        factors = balls(vector)
        sums = np.full(self.n, arb(0))
        for rows, columns, values in self.blocks(np.flatnonzero(vector), "column sums"):
            np.add.at(sums, columns, factors[rows] * values)
        return sums

    @cached_property
    def squared_norms(self) -> np.ndarray:
        return self.row_sums(lambda _, values: balls(values) * values)

    def inner_products(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Return xᵢ·xⱼ for each row i of `left` and j of `right`. Only the columns that both use need be multiplied."""
        of_left, of_right = self.entries(left), self.entries(right)
        products = arb_mat(len(left), len(right))
        for columns in split(np.intersect1d(of_left[1], of_right[1]), 2 * BLOCK // max(len(left), len(right))):
            products += submatrix(left, columns, *of_left) * submatrix(right, columns, *of_right).transpose()
        return np.fromiter(products.entries(), object).reshape(len(left), len(right))


class Claim:
    """One problem of a certificate, with its primal point (w, b) and its multipliers α and μ.

    With a kernel, xᵢ stands for row i in the kernel's feature space, and w is Σ coefficientsᵢ·xᵢ.
    """

    def __init__(self, arrays: dict[str, Any], folder: str, progress: bool) -> None:
        self.arrays, self.folder = arrays, folder  # the names of this problem's arrays start with `folder`
        self.settings: dict[str, Any] = {}  # each is recorded when read, so that the result states what was proved
        self.assumptions: list[str] = []
        self.builder = self.choice("builder", BUILDERS)
        self.kernel = self.choice("kernel", ("linear", "rbf", "polynomial", "precomputed"))
        self.is_linear = self.kernel == "linear"
        self.has_b = self.settings["fit_intercept"] = bool(self.numbers("fit_intercept"))
        has_l1 = self.is_linear and self.builder in ("soft_margin", "svr")
        self.l1, self.l2 = (self.parameter("l1"), self.parameter("l2")) if has_l1 else (fmpq(0), fmpq(1))
        X = self.X = Matrix(arrays, folder + "X", progress)
        A = self.A = Matrix(arrays, folder + "A", progress)
        require_memory(BYTES_PER_ROW * (X.m + X.n + A.m))
        require(A.m == 0 or (self.is_linear and A.n == X.n), "A needs the linear kernel, and the columns of X")
        self.y = self.numbers("y", X.m)
        require(self.builder not in CLASSIFIERS or (np.abs(self.y) == 1).all(), "y must hold only -1 and +1")
        self.s = self.numbers("sample_weight", X.m)
        require((self.s >= 0).all() and any(self.s), "sample_weight must be at least 0, and not all 0")
        self.h = self.numbers("h", A.m)
        self.is_equality = self.numbers("equality", A.m).astype(bool)
        self.alpha = self.numbers("alpha", X.m)
        self.mu = self.numbers("mu", A.m)
        self.mu[~self.is_equality & (self.mu < 0)] = fmpq(0)  # weak duality needs μ ≥ 0 on the inequalities
        self.b = self.numbers("b")
        if self.is_linear:
            self.w = balls(self.numbers("w", X.n))
            self.scores = X.times(self.w)  # each w·xᵢ
            self.w_squared = arb(self.w @ self.w)
        else:
            self.read_kernel()
            self.coefficients = self.numbers("coefficients", X.m)
            self.scores = self.kernel_sums(np.arange(X.m), self.coefficients)
            self.w_squared = self.coefficients @ self.scores  # ‖w‖² = Σ coefficientsᵢ·(w·xᵢ)
        self.f = self.scores + self.b
        self.penalty = self.l2 * self.w_squared / 2 + (self.l1 * np.abs(self.w).sum() if has_l1 else 0)  # Ω(w)
        self.least_margin = arb(1)  # `hard_margin` sets this to a lower bound on min(1, min yf)

    def numbers(self, name: str, *shape: int) -> Any:
        return exact(read(self.arrays, self.folder + name, shape))

    def choice(self, name: str, known: tuple[str, ...]) -> str:
        matches = [text for text in known if read(self.arrays, self.folder + name, (), "U") == text]
        require(matches, f"its {name} is none of {', '.join(known)}")
        return self.settings.setdefault(name, matches[0])

    def parameter(self, name: str) -> fmpq:
        value = self.settings[name] = float(self.numbers(name))
        least, most = RANGES.get(name, (0, math.inf))
        require(least <= value <= most, f"{name} is {value}, which is out of its range")
        return self.numbers(name)

    def read_kernel(self) -> None:
        self.ridge = self.numbers("ridge", self.X.m)
        if self.kernel == "precomputed":
            require(self.X.dense is not None and self.X.m == self.X.n, "a precomputed X must be dense and square")
        else:
            self.gamma = self.parameter("gamma")
        if self.kernel == "polynomial":
            self.degree, self.coef0 = self.parameter("degree"), self.parameter("coef0")
            require(self.degree.denominator == 1, "degree must be a whole number")
        if largest := float(np.abs(self.ridge).max()):
            self.assumptions.append(f"The kernel matrix has a ridge of up to {largest:.2g} added to its diagonal.")
        if self.kernel == "precomputed" or self.settings.get("coef0", 0) < 0 or (self.ridge < 0).any():
            self.assumptions.append("The kernel matrix, averaged with its transpose, is positive semidefinite.")

    def kernel_values(self, products: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Return the RBF or polynomial kernel's values, from the pairs' inner products and their squared norms."""
        if self.kernel == "rbf":
            return np.exp(arb(2 * self.gamma) * (products - left / 2 - right / 2))  # exp(−γ‖x − x′‖²)
        return (arb(self.gamma) * products + arb(self.coef0)) ** int(self.degree)

    def kernel_sums(self, rows: np.ndarray, c: np.ndarray) -> np.ndarray:
        """Return Σⱼ Kᵢⱼcⱼ for each i in `rows`, which must include every i with cᵢ ≠ 0. K includes the ridge."""
        X, factors = self.X, balls(c)
        sums = self.ridge * factors
        if self.kernel == "precomputed":
            return (sums + (X.times(c) + X.transposed_times(c)) / 2)[rows]  # K is X averaged with its transpose
        size = min(TILE, 1 + 8 * BLOCK // (1 + X.longest_row))
        support, others = split(np.flatnonzero(c), size), split(rows[c[rows] == 0], size)
        for place, i in enumerate(X.with_progress(support + others, "kernel sums")):
            norms = X.squared_norms[i, None]
            for j in support[: place + 1]:
                tile = self.kernel_values(X.inner_products(i, j), norms, X.squared_norms[j])
                sums[i] += tile @ factors[j]
                if place < len(support) and i is not j:  # K is symmetric, so this tile serves for its mirror image too
                    sums[j] += factors[i] @ tile
        return sums[rows]

    def diagonal(self) -> np.ndarray:
        """Return each ‖xᵢ‖², which with a kernel is Kᵢᵢ."""
        if self.kernel == "precomputed":
            return self.ridge + balls(exact(self.X.dense.diagonal()))
        norms = self.X.squared_norms
        return norms if self.is_linear else self.ridge + self.kernel_values(norms, norms, norms)

    def v(self, c: np.ndarray, mu: np.ndarray) -> np.ndarray:
        """Return v = Σcᵢxᵢ − Aᵀμ, for the linear kernel. Here and below c is αy for classes, and otherwise α."""
        return self.X.transposed_times(c) - (self.A.transposed_times(mu) if self.A.m else 0)

    def conjugate(self, c: np.ndarray, mu: np.ndarray) -> arb:
        """Return Ω*(v) + hᵀμ. Ω*(v) is the largest w·v − Ω(w), which is ‖(|v| − l1)₊‖²/(2·l2), and usually ½‖v‖²."""
        if not self.is_linear:  # v = w + Σδᵢxᵢ, so ‖v‖² = ‖w‖² + Σδᵢ(2w·xᵢ + ΣⱼKᵢⱼδⱼ), which reuses the scores
            delta = c - self.coefficients
            rows = np.flatnonzero(delta)
            return (self.w_squared + delta[rows] @ (2 * self.scores[rows] + self.kernel_sums(rows, delta))) / 2
        if self.l2 == 0:  # Ω*(v) = 0, since `scaled_down` has made every |vⱼ| ≤ l1
            return arb(self.h @ mu)
        excess = slack(np.abs(self.v(c, mu)) - self.l1)  # rounding this up can only lower D
        return arb(excess @ excess) / (2 * self.l2) + self.h @ mu

    def scaled_down(self, c: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return c and μ with Σcᵢ = 0 if there is a b, and all |vⱼ| ≤ l1 if l2 = 0. No |cᵢ| grows, so bounds hold."""
        imbalance = c.sum()
        if self.has_b and imbalance:  # the side with the larger sum is scaled down to the other's, in exact arithmetic
            is_heavier = c > 0 if imbalance > 0 else c < 0
            c = np.where(is_heavier, c * (1 - imbalance / c[is_heavier].sum()), c)
        if self.l2 == 0:  # one factor on both c and μ scales v, and keeps Σcᵢ = 0
            largest = reduce(arb.max, np.abs(self.v(c, self.mu)), arb(0)).upper()
            factor = 1 if largest <= self.l1 else exact(np.array(-round_up(-self.l1 / largest)))  # rounded down
            return factor * c, factor * self.mu
        return c, self.mu

    def set_sum(self, rows: np.ndarray, upper: np.ndarray, total: fmpq, residuals: np.ndarray) -> None:
        """Make the α of these rows feasible, in exact arithmetic: between 0 and `upper`, and with this sum."""
        self.alpha[rows] = np.clip(self.alpha[rows], fmpq(0), upper[rows])
        missing = total - self.alpha[rows].sum()
        # The rows take up the difference in turn. Any order gives a true bound. This one tends to lower D least.
        for i in rows[np.argsort((np.abs(residuals) + abs(missing) / 2 * self.diagonal())[rows].astype(float))]:
            change = min(max(missing, -self.alpha[i]), upper[i] - self.alpha[i])
            self.alpha[i] += change
            missing -= change
        require(missing == 0, "nu is too large for these classes")

    # Each builder's method returns P and D. Sums are over the rows, f is w·x + b, s is a row's weight, and S is Σs.
    # Ω(w) is l1·‖w‖₁ + l2·½‖w‖². Any primal may also have Aw ≤ h. Without an offset, b = 0 and Σc = 0 is not required.
    # D is a lower bound because three inequalities hold at every feasible primal point, for all feasible α and μ:
    #     loss(r) ≥ αr − φ(α) for each row's residual r,     Ω(w) ≥ w·v − Ω*(v),     0 ≥ μᵀ(Aw − h).
    # Add them up, and add the objective's terms in b, ρ, ε or R². The left side is the objective. On the right, w
    # cancels by the definition of v, and the dual's conditions on the sums of α remove b, ρ, ε and R², which leaves D.
    # In regression the first inequality is for |α|, on α's side of f. For the ball, Ω(w) is the ‖w‖² within Σαr.

    def hard_margin(self) -> tuple[arb, arb]:
        """min ½‖w‖² subject to yf ≥ 1.  max Σα − ½‖Σαyx‖² subject to α ≥ 0 and Σαy = 0."""
        least = self.least_margin = 1 - reduce(arb.max, slack(1 - self.y * self.f))  # at most 1, and at most every yf
        primal = self.penalty / (least * least) if least > 0 else arb(math.inf)  # (w, b)/least is feasible
        c, mu = self.scaled_down(self.y * np.maximum(self.alpha, fmpq(0)))
        return primal, np.abs(c).sum() - self.conjugate(c, mu)

    def soft_margin(self) -> tuple[arb, arb]:
        """min Ω(w) + ΣCs(1 − yf)₊ᵖ.  max Σα − Σφ(α) − Ω*(Σαyx) subject to α ≥ 0, Σαy = 0, and if p = 1, α ≤ Cs."""
        y, costs, p = self.y, self.parameter("C") * self.s, self.parameter("p")
        primal = self.penalty + costs @ slack(1 - y * self.f) ** arb(p)
        c, mu = self.scaled_down(y * within_costs(np.maximum(self.alpha, fmpq(0)), costs, p))
        alpha = np.abs(c)
        return primal, alpha.sum() - phi(alpha, costs, p) - self.conjugate(c, mu)

    def svr(self) -> tuple[arb, arb]:
        """min Ω(w) + ΣCs(|y − f| − ε)₊ᵖ.  max Σ(yα − ε|α| − φ(|α|)) − Ω*(Σαx) with Σα = 0, and if p = 1, |α| ≤ Cs."""
        costs, p, epsilon = self.parameter("C") * self.s, self.parameter("p"), self.parameter("epsilon")
        primal = self.penalty + costs @ slack(np.abs(self.y - self.f) - epsilon) ** arb(p)
        alpha, mu = self.scaled_down(within_costs(self.alpha, costs, p))
        sizes = np.abs(alpha)
        return primal, self.y @ alpha - epsilon * sizes.sum() - phi(sizes, costs, p) - self.conjugate(alpha, mu)

    def nu_svr(self) -> tuple[arb, arb]:
        """min ½‖w‖² + CνSε + ΣCs(|y − f| − ε)₊ with ε ≥ 0.  max Σyα − ½‖Σαx‖² with Σα = 0, |α| ≤ Cs and Σ|α| ≤ CνS."""
        costs, epsilon = self.parameter("C") * self.s, max(self.numbers("epsilon"), fmpq(0))
        total = self.parameter("nu") * costs.sum()
        primal = self.penalty + total * epsilon + costs @ slack(np.abs(self.y - self.f) - epsilon)
        alpha, mu = self.scaled_down(np.clip(self.alpha, -costs, costs))
        if np.abs(alpha).sum() > total:  # scaling α down keeps its bounds and Σα = 0
            alpha = alpha * (total / np.abs(alpha).sum())
        return primal, self.y @ alpha - self.conjugate(alpha, mu)

    def quantile_regression(self) -> tuple[arb, arb]:
        """min ½‖w‖² + ΣCs[τ(y − f)₊ + (1 − τ)(f − y)₊].  max Σyα − ½‖Σαx‖² with Σα = 0 and (τ − 1)Cs ≤ α ≤ τCs."""
        costs, tau = self.parameter("C") * self.s, self.parameter("quantile")
        primal = self.penalty + costs @ (tau * slack(self.y - self.f) + (1 - tau) * slack(self.f - self.y))
        alpha, mu = self.scaled_down(np.clip(self.alpha, (tau - 1) * costs, tau * costs))
        return primal, self.y @ alpha - self.conjugate(alpha, mu)

    def nu_svc(self) -> tuple[arb, arb]:
        """min ½‖w‖² − νSρ + Σs(ρ − yf)₊.  max −½‖Σαyx‖² subject to 0 ≤ α ≤ s, Σαy = 0 and Σα = νS."""
        y, rho, total = self.y, self.numbers("rho"), self.parameter("nu") * self.s.sum()
        groups = [y > 0, y < 0] if self.has_b else [y != 0]  # Σαy = 0 means that each class has half of Σα
        most = len(groups) * min(self.s[group].sum() for group in groups)
        if most < total < most * (1 + fmpq(1, 10**9)):  # the largest feasible ν is seldom exactly a float
            self.assumptions.append("nu is just above the largest value that the classes allow, so that one is used.")
            total = most
        residuals = rho - y * self.f
        for group in groups:
            self.set_sum(np.flatnonzero(group), self.s, total / len(groups), residuals)
        return self.penalty - total * rho + self.s @ slack(residuals), -self.conjugate(self.alpha * y, self.mu)

    def one_class(self) -> tuple[arb, arb]:
        """min ½‖w‖² + νSb + Σs(−f)₊.  max −½‖Σαx‖² subject to 0 ≤ α ≤ s and Σα = νS."""
        total = self.parameter("nu") * self.s.sum()
        self.set_sum(np.arange(self.X.m), self.s, total, -self.f)
        return self.penalty + total * self.b + self.s @ slack(-self.f), -self.conjugate(self.alpha, self.mu)

    def svdd(self) -> tuple[arb, arb]:
        """min R² + Σs(‖x − w‖² − R²)₊/νS, where b holds R².  max Σα‖x‖² − ‖Σαx‖² subject to 0 ≤ α ≤ s/νS and Σα = 1."""
        costs = self.s / (self.parameter("nu") * self.s.sum())
        residuals = self.diagonal() - 2 * self.scores + self.w_squared - self.b  # ‖x − w‖² − R²
        self.set_sum(np.arange(self.X.m), costs, fmpq(1), residuals / 2)
        conjugate = 2 * self.conjugate(self.alpha, self.mu / 2)  # ‖Σαx − Aᵀμ/2‖² + hᵀμ
        return self.b + costs @ slack(residuals), self.alpha @ self.diagonal() - conjugate

    def constraint_violation(self, tol: float) -> tuple[float, arb]:
        """Return w's largest violation of Aw ≤ h, and what to add to P for it: Σ(μ(Aw − h))₊, or inf beyond `tol`."""
        X, A = self.X, self.A
        w = self.w / self.least_margin if self.least_margin > 0 else self.w  # the point that P was computed for
        excess = A.times(w) - self.h
        violations = slack(np.where(self.is_equality, np.abs(excess), excess))
        # A row may be violated by tol·(Σ|Aⱼwⱼ| + |h|). That can be 0, as in wⱼ ≥ 0, so the row's least |Aⱼ|uⱼ replaces
        # an h of 0. Here uⱼ is the weight at which column j matters to the scores. No bound rests on this tolerance.
        sizes, column_sizes, least = np.abs(w).astype(float), np.zeros(A.n), np.full(A.m, np.finfo(float).max)
        for _, columns, values in X.blocks(np.arange(X.m), "column sizes"):
            np.maximum.at(column_sizes, columns, np.abs(values * 1.0))
        u = np.fmin((column_sizes @ sizes + abs(float(self.b))) / column_sizes, math.hypot(*sizes))
        for rows, columns, values in A.blocks(np.arange(A.m), "constraints"):
            np.minimum.at(least, rows, np.abs(values * u[columns]))
        terms = A.row_sums(lambda j, values: np.abs(w[j] * values)) + np.where(self.h == 0, least, np.abs(self.h))
        is_small = (violations <= arb(tol) * terms).all()
        return round_up(reduce(arb.max, violations)), slack(self.mu * excess).sum() if is_small else arb(math.inf)

    def gap_scale(self, lower: float, upper: float) -> arb:
        """Return the gap's denominator: |P|, unless P has terms of both signs. See "The gap" in docs/verifier.md."""
        if self.builder not in ("nu_svc", "one_class", "svdd"):
            return arb(abs(upper))
        size = (self.alpha @ slack(self.diagonal()) ** 0.5) ** 2 / 2  # what ½‖Σαx‖² would be if nothing cancelled
        least, most = (-1e-22, 1e-28 * (self.X.m + 20)) if self.is_linear else (-2e-12, 2e-12)  # float64's noise
        zero_is_feasible = np.where(self.is_equality, self.h == 0, self.h >= 0).all()
        if zero_is_feasible and least * size <= lower and upper <= most * size:  # both bounds could be rounding error
            self.assumptions.append(f"The optimum counts as 0, and the gap is relative to {float(size):.3g}.")
            return size
        return arb(abs(upper)).max(0 if self.builder == "svdd" else self.penalty)


def within_costs(alpha: np.ndarray, costs: np.ndarray, p: fmpq) -> np.ndarray:
    """Return α clipped to where φ is finite. For p = 1 that is |α| ≤ Cs, and for p > 1 it is α = 0 wherever Cs = 0."""
    return np.clip(alpha, -costs, costs) if p == 1 else np.where(costs > 0, alpha, fmpq(0))


def phi(alpha: np.ndarray, costs: np.ndarray, p: fmpq) -> arb:
    """Return Σφ(α), where φ(α) = (p − 1)·Cs·(α/pCs)^(p/(p − 1)) is the largest αξ − Cs·ξᵖ. For p = 1 it is 0."""
    alpha, costs = alpha[alpha > 0], costs[alpha > 0]
    return arb(0) if p == 1 else arb(p - 1) * (costs @ balls(alpha / (p * costs)) ** arb(p / (p - 1)))


@dataclass(frozen=True, repr=False)
class Verification:
    """The result of `verify`: the optimum is in [`lower`, `upper`] if the `assumptions` hold. It is true if `ok`."""

    problem: str  # a line that states which problem this is about
    lower: float  # D, rounded down
    upper: float  # P, rounded up; inf if the point is not feasible
    gap: float  # (upper − lower)/|upper|, except as `gap_scale` says
    ok: bool  # whether the gap is at most tol
    violation: float  # the most by which w violates a row of Aw ≤ h
    assumptions: tuple[str, ...]  # sentences on what the proof takes on trust

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        lower = Context(17, ROUND_FLOOR).create_decimal(self.lower)  # the printed digits are rounded outward too
        upper = Context(17, ROUND_CEILING).create_decimal(self.upper)
        verdict = f"{'Proved' if self.ok else 'NOT proved'}{' under assumptions' if self.assumptions else ''}"
        lines = [self.problem, f"{verdict}: the gap is {self.gap:.1e}, and the optimum is in [{lower:g}, {upper:g}]."]
        return "\n".join(lines + [f"Assumed: {assumption}" for assumption in self.assumptions])


def verify(arrays: dict[str, Any], tol: float = 1e-8, progress: bool = False, folder: str = "") -> Verification:
    """Return an interval that holds the optimum of the problem whose arrays have names that start with `folder`."""
    with LOCK, ctx.workprec(BITS), np.errstate(all="ignore"):
        problem = Claim(arrays, folder, progress)
        primal, dual = getattr(problem, problem.builder)()
        violation, addition = problem.constraint_violation(tol) if problem.A.m else (0.0, 0)
        upper = round_up(primal + addition) if problem.has_b or problem.b == 0 else math.inf  # else b is infeasible
        lower = 0.0 - round_up(-dual)  # rounded down, and never −0.0
        lower, upper = sorted((lower, upper))  # they cross only under a kernel that is not quite semidefinite
        gap = 0.0 if lower == upper else round_up((arb(upper) - lower) / problem.gap_scale(lower, upper))
        gap = max(gap, round_up(1 - problem.least_margin))  # a point that falls short of a hard margin must fail too
    if violation and upper < math.inf:
        problem.assumptions.append(f"For the upper bound, h may be moved by up to {violation!r}.")
    settings = ", ".join(f"{name}={value}" for name, value in problem.settings.items())
    title = f"{problem.X.m:,} rows of weight {float(arb(problem.s.sum())):g}: {settings}, constraints={problem.A.m}"
    return Verification(title, lower, upper, gap, gap <= tol < math.inf, violation, tuple(problem.assumptions))


def verify_file(path: str | os.PathLike[str], tol: float = 1e-8, progress: bool = False) -> list[Verification]:
    """Return the result of `verify` for each problem in a certificate file. No code in the file is run."""
    try:
        with zipfile.ZipFile(path) as archive:
            require_memory(sum(member.file_size for member in archive.infolist()))
            methods = {member.compress_type for member in archive.infolist()}  # other methods need unbounded memory
            require(methods <= {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}, "it is damaged, or not packed as an .npz is")
            require(archive.testzip() is None, "it is damaged: a checksum fails")
        with np.load(path, allow_pickle=False) as file:
            arrays = {name: np.asarray(array) for name, array in file.items()}
    except CertificateError:
        raise
    except Exception as error:  # a damaged archive raises errors of many types
        raise CertificateError(f"it cannot be read as an .npz file ({error})") from None
    require("certificate_version" in arrays, "it is not a certificate, since it has no array certificate_version")
    version = int(read(arrays, "certificate_version"))
    require(version == VERSION, f"it has version {version}, and this verifier reads only version {VERSION}")
    count = int(read(arrays, "problems"))
    require(count >= 1, "it holds no problem")
    return [verify(arrays, tol, progress, f"{k}/" if count > 1 else "") for k in range(count)]


def main() -> int:
    parser = ArgumentParser(description="Verify an SVM's certificate. Exit status: 0 proved, 1 not proved, 2 bad file.")
    parser.add_argument("file", help="from svm-cvx train --certificate, or from svm_cvx.io.save_certificate")
    parser.add_argument("--tol", type=float, default=1e-8, help="the relative gap to prove (default: 1e-8)")
    arguments = parser.parse_args()
    try:
        results = verify_file(arguments.file, arguments.tol, sys.stderr.isatty())
    except (CertificateError, MemoryError) as error:
        parser.exit(2, f"{arguments.file}: {error}.\n")
    except KeyboardInterrupt:
        return 130
    print(*results, sep="\n\n")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
