"""Judging a claim that something is impossible."""

from collections.abc import Iterator
from decimal import Decimal
from fractions import Fraction
from itertools import combinations_with_replacement

import numpy as np

import svm_cvx as sc
from benchmarks.stress.cases import Case
from benchmarks.stress.exact import Exact, decimals, precisely, require
from benchmarks.stress.judge import EPS, ROUNDOFF
from benchmarks.stress.simplex import fractions, is_feasible

_COEFFICIENT_ROUNDOFF = Fraction(1, 2**43)  # about 1e-13
_FLOAT32_ROUNDOFF = 64 * float(np.finfo(np.float32).eps)


def judge_unsupported(case: Case, backend: str) -> None:
    """By the table of docs/backends.md."""
    penalty = getattr(case, "penalty", {})
    cannot = (
        (backend in ("newton", "bcd") and case.kernel != "linear")
        or (backend == "smo" and case.constraints is not None)
        or (backend == "smo" and bool(penalty))
        or (backend == "bcd" and bool(penalty.get("l1")) and (case.p != 2 or case.constraints is not None))
        or (backend == "osqp" and case.p not in (1, 2))
    )
    require(cannot, "called unsupported, though the docs say otherwise")


@precisely
def judge_witness(exact: Exact, witness: np.ndarray) -> None:
    """Raises a Fault unless λ puts a point in both hulls, to within the round-off of its own rows."""
    case = exact.case
    require(case.is_hard, "a soft margin is called not separable")
    hulls = [case.y > 0, case.y < 0] if case.fit_intercept else [case.y != 0]
    require(
        witness.min() >= 0 and all(abs(witness[hull].sum() - 1) <= ROUNDOFF for hull in hulls),
        "λ is no witness: not convex",
    )
    weights, used = decimals(witness), np.flatnonzero(witness)
    signed = (sum(hull * weights / weights[hull].sum() for hull in hulls) * exact.y)[used]
    if exact.given_matrix is not None:
        share = ROUNDOFF if np.finfo(exact.given_matrix.dtype).eps == EPS else _FLOAT32_ROUNDOFF
        norms = np.sqrt(exact.K.diagonal())  # an entry's round-off follows its two rows' norms
        allowed = Decimal(share) * norms * (norms[used] @ np.abs(signed))
        require((np.abs(exact.K[:, used] @ signed) <= allowed).all(), "λ is no witness: K(λ∘y) is more than round-off")
        return
    groups = np.unique(case.X[used], axis=0, return_inverse=True)[1].ravel()
    if all(_cancels(signed[groups == group]) for group in set(groups)):  # equal rows with both labels
        return
    require(not isinstance(case.kernel, sc.RBF), "λ is no witness: an RBF kernel separates distinct rows")
    # The heaviest row is the origin, since a light one may be far from the rest.
    origin = witness[used].argmax()
    for feature in _features(exact.X[used], case.kernel):
        terms = signed * (feature - feature[origin] * case.fit_intercept)
        require(_cancels(terms), f"λ is no witness: terms of size {np.abs(terms).sum():.1e} sum to {terms.sum():.1e}")


def _cancels(terms: np.ndarray) -> bool:
    return abs(terms.sum()) <= Decimal(ROUNDOFF) * np.abs(terms).sum()


def _features(X: np.ndarray, kernel) -> Iterator[np.ndarray]:
    """The columns of the feature space, each up to a factor."""
    degree, coef0 = (1, 0) if kernel == "linear" else (kernel.degree, kernel.coef0)
    columns = [column for column in (*X.T, decimals(np.full(len(X), coef0))) if any(column)]
    return (np.prod(factors, axis=0) for factors in combinations_with_replacement(columns, degree))


@precisely
def judge_infeasible(exact: Exact) -> None:
    """Raises a Fault if some w is feasible: the anchor, or one that survives round-off in every inequality."""
    case, own = exact.case, exact.case.constraints
    require(own, "called infeasible, without constraints")
    if own.anchor is None:
        return
    require(case.is_hard or any(exact.violations(decimals(own.anchor))), "called infeasible, but the anchor is not")
    # Gz ≤ g for z = (w, b), with each equality as two rows.
    G, g = np.r_[own.A, -own.A[own.is_equality]], np.r_[own.h, -own.h[own.is_equality]]
    is_inequality = np.arange(len(g)) < len(own.h) - own.equalities
    if case.is_hard:
        margins = case.y[:, None] * np.c_[case.X, np.full(len(case.y), case.fit_intercept)]
        G, g = np.r_[np.c_[G, np.zeros(len(G))], -margins], np.r_[g, -np.ones(len(margins))]
        is_inequality = np.r_[is_inequality, np.ones(len(margins), bool)]
    G, g, shares = fractions(G), fractions(g), is_inequality * _COEFFICIENT_ROUNDOFF
    worst = shares[:, None] * np.abs(G)  # z is split into its positive and negative parts
    has_point = is_feasible(np.c_[worst + G, worst - G], g - shares * np.abs(g))
    require(not has_point, "called infeasible, but an exact LP finds a point")
