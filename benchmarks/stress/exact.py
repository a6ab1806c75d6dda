"""A case in 100-digit decimals, with P and D straight from the textbook. Nothing here comes from the checker."""

from dataclasses import dataclass
from decimal import Decimal, localcontext
from functools import cached_property, wraps
from itertools import combinations_with_replacement

import numpy as np

import svm_cvx as sc
from benchmarks.stress.cases import Case

ZERO, ONE = Decimal(0), Decimal(1)
_POWER_DIGITS = 30  # nothing cancels inside a power, and each digit of one is costly
_POWER_ERROR = Decimal("1e-24")  # the share of P that those digits leave in doubt, for p down to 1.0001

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
class Bracket:
    """A hyperplane's objective, and a dual value. The optimum is between them if the hyperplane is feasible."""

    primal: Decimal
    dual: Decimal
    scores: np.ndarray  # w·x, without b
    norm: Decimal
    stretch: Decimal  # what (w, b) was multiplied by, in `primal`, to meet every hard margin

    @property
    def gap(self) -> float:
        """(P − D)/P."""
        return float(1 - self.dual / self.primal) if self.primal else float(-self.dual)

    @property
    def radius(self) -> Decimal:
        """A bound on ‖w − w*‖."""
        squared = 2 * (abs(self.primal - self.dual) + _POWER_ERROR * self.primal)
        return squared.sqrt() + (self.stretch - 1) * self.norm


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
    def bracket(self, point: sc.Solution | sc.Point, ridge: float = 0.0) -> Bracket:
        """P at the point, and D at its α and μ made feasible. The diagonal of K is repaired by `ridge`."""
        y, given = self.y, decimals(point.alpha)
        alpha = self._feasible(given)
        dual = alpha.sum() - self.conjugate(alpha)
        if self.is_linear:
            w, used = decimals(point.w), np.flatnonzero(alpha)
            v = (alpha * y)[used] @ self.X[used]
            if self.case.constraints:
                mu = decimals(np.hstack(point.multipliers))
                mu = np.where(self.case.constraints.is_equality, mu, np.maximum(mu, ZERO))
                v, dual = v - mu @ self.A, dual - mu @ self.h
            scores, w_squared, v_squared = self.X @ w, w @ w, v @ v
        else:
            K = self.repaired(ridge)
            scores = K @ (given * y)
            w_squared, v_squared = (given * y) @ scores, (alpha * y) @ K @ (alpha * y)
        margins = y * (scores + Decimal(point.b))
        if self.case.is_hard:
            stretch = max(ONE, 1 / margins.min()) if margins.min() > 0 else Decimal("inf")
            primal = stretch**2 * w_squared / 2 if stretch.is_finite() else stretch
        else:
            stretch, primal = ONE, w_squared / 2 + self.loss(margins)
        return Bracket(primal, dual - Decimal(v_squared) / 2, scores, max(w_squared, ZERO).sqrt(), stretch)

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
        typical, largest = np.median(sizes.diagonal()), sizes.max(axis=1)
        units = np.where((largest > 0) & (largest <= 1e-12 * typical), Decimal(typical), self.K.diagonal())
        return self.K + np.diag(Decimal(ridge) * units)

    def _feasible(self, alpha: np.ndarray) -> np.ndarray:
        alpha = np.maximum(alpha, ZERO)
        alpha = np.minimum(alpha, self.costs) if self.p == 1 else alpha * (self.costs > 0)
        if self.case.fit_intercept:
            sides = self.case.y > 0, self.case.y < 0
            lighter = min(alpha[side].sum() for side in sides)
            for side in sides:
                alpha[side] *= lighter / (alpha[side].sum() or 1)
        return alpha

    def conjugate(self, alpha: np.ndarray) -> Decimal:
        """Σφᵢ(αᵢ)."""
        p, pairs = self.p, zip(self.costs, alpha, strict=True)
        return sum((p - 1) * c * power(a / (p * c), p / (p - 1)) for c, a in pairs if a > 0) if p > 1 else ZERO
