"""A case in 100-digit decimals, for the statements that the verifier does not cover: refusals, margins and offsets."""

from dataclasses import dataclass
from decimal import Decimal, localcontext
from functools import cached_property, wraps
from itertools import combinations_with_replacement

import numpy as np

import svm_cvx as sc
from benchmarks.stress.cases import Case
from svm_cvx.verifier import Verification

ZERO = Decimal(0)
_POWER_DIGITS = 30  # nothing cancels inside a power, and each digit of one is costly

decimals = np.frompyfunc(lambda value: Decimal(float(value)), 1, 1)


class Fault(Exception):
    """The package has said something that is not so."""


def require(condition, complaint: str) -> None:
    if not condition:
        raise Fault(complaint)


def precisely(function):
    """Runs the function in 100 digits."""

    @wraps(function)
    def wrapper(*arguments, **keywords):
        with localcontext(prec=100, Emax=10**15, Emin=-(10**15)):
            return function(*arguments, **keywords)

    return wrapper


def power(base: Decimal, exponent: Decimal) -> Decimal:
    with localcontext(prec=_POWER_DIGITS):
        return (+base) ** exponent


@dataclass(frozen=True)
class Hyperplane:
    """A classifier's w, and what the verifier proves of it."""

    scores: np.ndarray  # w·x, without b
    norm: Decimal
    primal: Decimal  # an upper bound on its objective
    radius: Decimal  # a bound on ‖w − w*‖


class Exact:
    @precisely
    def __init__(self, case: Case) -> None:
        self.case, self.is_linear = case, case.kernel == "linear"
        self.y, self.p = decimals(case.y), Decimal(case.p)
        self.costs = Decimal(case.C) * decimals(case.weights)
        own = case.constraints
        self.A, self.h = (decimals(own.A), decimals(own.h)) if own else (None, None)

    @cached_property
    def X(self) -> np.ndarray:
        return decimals(self.case.X)

    @cached_property
    def given_matrix(self) -> np.ndarray | None:
        """The user's own kernel values, which count as exact. None for a named kernel."""
        X, kernel = self.case.X, self.case.kernel
        if self.is_linear or isinstance(kernel, sc.RBF | sc.Polynomial):
            return None
        return X if kernel == "precomputed" else kernel(X, X)

    @cached_property
    @precisely
    def K(self) -> np.ndarray:
        kernel = self.case.kernel
        if self.given_matrix is not None:
            return decimals((self.given_matrix.astype(float) + self.given_matrix.T) / 2)
        X = self.X
        if self.is_linear:
            return X @ X.T
        if isinstance(kernel, sc.Polynomial):
            return (Decimal(kernel.gamma) * (X @ X.T) + Decimal(kernel.coef0)) ** kernel.degree
        K = np.empty((len(X), len(X)), object)
        for i, j in combinations_with_replacement(range(len(X)), 2):
            K[i, j] = K[j, i] = (-Decimal(kernel.gamma) * ((X[i] - X[j]) ** 2).sum()).exp()
        return K

    @precisely
    def distance(self, i: int, j: int) -> Decimal:
        """Between two rows, in feature space."""
        if self.is_linear:
            return ((self.X[i] - self.X[j]) ** 2).sum().sqrt()
        return abs(self.K[i, i] - 2 * self.K[i, j] + self.K[j, j]).sqrt()

    @precisely
    def hyperplane(self, solution: sc.Solution, verification: Verification, ridge: float = 0.0) -> Hyperplane:
        """The diagonal of K is repaired by `ridge`."""
        if self.is_linear:
            w = decimals(solution.w)
            scores, w_squared = self.X @ w, w @ w
        else:
            coefficients = decimals(solution.alpha) * self.y
            scores = self.repaired(ridge) @ coefficients
            w_squared = coefficients @ scores
        norm, primal = max(w_squared, ZERO).sqrt(), Decimal(verification.upper)
        radius = (2 * abs(primal - Decimal(verification.lower))).sqrt()
        if self.case.is_hard:  # the bounds are those of (w, b) divided by its least margin
            least = (self.y * (scores + Decimal(solution.b))).min()
            radius += max(1 / least - 1, ZERO) * norm
        return Hyperplane(scores, norm, primal, radius)

    def term_sizes(self, solution: sc.Solution) -> np.ndarray:
        """For each row, the sum of the sizes of the terms of f(x): round-off is a share of that."""
        if self.is_linear:
            return np.abs(self.case.X) @ np.abs(solution.w) + abs(solution.b)
        return np.abs(self.K.astype(float)) @ solution.alpha + abs(solution.b)

    @precisely
    def loss(self, margins: np.ndarray) -> Decimal:
        short = margins < 1
        slacks = 1 - margins[short]
        return ZERO + self.costs[short] @ (slacks if self.p == 1 else [power(slack, self.p) for slack in slacks])

    @precisely
    def violations(self, w: np.ndarray) -> np.ndarray:
        """Of the user's constraints, by a w in decimals."""
        excess = self.A @ w - self.h
        return np.where(self.case.constraints.is_equality, np.abs(excess), np.maximum(excess, ZERO))

    @precisely
    def repaired(self, ridge: float) -> np.ndarray:
        """K with `ridge` times each Kᵢᵢ added; or their median, in a row that is not zero but all below 1e-12 of it."""
        sizes = np.abs(self.K.astype(float))
        typical, largest = np.quantile(sizes.diagonal(), 0.5, method="lower"), sizes.max(axis=1)
        units = np.where((largest > 0) & (largest <= 1e-12 * typical), Decimal(typical), self.K.diagonal())
        return self.K + np.diag(Decimal(ridge) * units)
