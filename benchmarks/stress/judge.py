"""The duality gap again, in 100-digit decimals, as P − D straight from the textbook. It imports no checker."""

from decimal import Decimal, localcontext

import numpy as np

_DIGITS = 100
_decimals = np.frompyfunc(lambda value: Decimal(float(value)), 1, 1)


def true_gap(case, w, b, alpha) -> float:
    """(P − D)/P for this hyperplane, and for α made feasible."""
    with localcontext(prec=_DIGITS, Emax=10**15, Emin=-(10**15)):
        X, y, given = _decimals(case.X), _decimals(case.y), _decimals(alpha)
        p, costs = Decimal(case.p), None if np.isinf(case.C) else Decimal(case.C) * _decimals(case.weights)
        alpha = np.maximum(given, Decimal(0))
        if costs is not None:
            alpha = np.minimum(alpha, costs) if p == 1 else alpha * (costs > 0)
        if case.fit_intercept:
            lighter = min(alpha[y > 0].sum(), alpha[y < 0].sum())
            for side in (y > 0, y < 0):
                alpha[side] *= lighter / (alpha[side].sum() or 1)
        elif b != 0:
            return np.inf
        if case.kernel == "linear":
            w, v = _decimals(w), (alpha * y) @ X
            scores, w_squared, v_squared = X @ w, w @ w, v @ v
        else:
            K = _gram(case.kernel, X)
            scores = K @ (given * y)
            w_squared, v_squared = (given * y) @ scores, (alpha * y) @ K @ (alpha * y)
        margins = y * (scores + Decimal(b))
        dual = alpha.sum() - v_squared / 2
        if costs is None:
            if margins.min() <= 0:
                return np.inf
            primal = w_squared / margins.min() ** 2 / 2
        else:
            primal = w_squared / 2 + sum(c * _power(1 - u, p) for c, u in zip(costs, margins, strict=True) if u < 1)
            if p > 1:
                pairs = zip(costs, alpha, strict=True)
                dual -= sum((p - 1) * c * _power(a / (p * c), p / (p - 1)) for c, a in pairs if a > 0)
        return float((primal - dual) / primal) if primal else 0.0


def is_witness(case, weights) -> bool:
    """Whether λ puts a point in both hulls, to within round-off for the data's spread."""
    used = np.flatnonzero(weights)
    hulls = [case.y > 0, case.y < 0] if case.fit_intercept else [case.y != 0]
    if weights.min() < 0 or any(abs(weights[hull].sum() - 1) > 1e-12 for hull in hulls):
        return False
    with localcontext(prec=_DIGITS):
        exact = _decimals(weights)
        signed = sum(hull * exact / exact[hull].sum() for hull in hulls)[used] * _decimals(case.y[used])
        X = _decimals(case.X[used])
        if case.kernel == "linear":
            spread = np.ptp(case.X, axis=0) if case.fit_intercept else np.abs(case.X).max(axis=0)
            return bool((np.abs((signed @ X).astype(float)) <= 1e-12 * spread + 1e-80).all())
        K = _gram(case.kernel, X)
        return float(signed @ K @ signed / K.diagonal().max()) <= 1e-12


def _power(base: Decimal, exponent: Decimal) -> Decimal:
    with localcontext(prec=30):  # nothing cancels inside a power, and each digit of one is costly
        return (+base) ** exponent


def _gram(kernel, X: np.ndarray) -> np.ndarray:
    gamma = Decimal(kernel.gamma)
    if hasattr(kernel, "degree"):
        return (gamma * (X @ X.T) + Decimal(kernel.coef0)) ** kernel.degree
    return np.array([[(-gamma * ((a - b) @ (a - b))).exp() for b in X] for a in X])
