"""A change of units that leaves the problem the same, and brings its numbers near 1 for a general solver."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import sparse

from svm_cvx.base.arrays import Matrix, Vector, dense_if_cheaper, scale_rows, squared_norms
from svm_cvx.data.points import Answer, Iterate
from svm_cvx.formulations.terms import Terms


def moderate_C(X: Matrix, weights: Vector) -> float:
    """A C for these rows that is large, yet well within any solver's range."""
    return float(100 / (_centred(X)[2] ** 2).sum() / weights.mean()) if _centred(X)[2].any() else 1.0


def _centred(X: Matrix, centre: bool = True) -> tuple[Matrix, Vector, Vector]:
    """The rows about their mean, that mean, and each column's spread. Sparse rows stay where they are."""
    mean = X.mean(axis=0) if centre and not sparse.issparse(X) else np.zeros(X.shape[1])
    X = X - mean if mean.any() else X
    return X, mean, np.sqrt(squared_norms(X.T) / X.shape[0])


def conditioned(terms: Terms, is_linear: bool) -> tuple[Terms, Callable[[Answer], Iterate]]:
    """The terms in better units, and the way back from their answer."""
    X, mean, spread = _centred(dense_if_cheaper(terms.X), terms.fit_intercept)
    weight = float(np.median(terms.weights[terms.weights > 0]))
    C = weight * terms.C if 0 < terms.C < np.inf else moderate_C(X, terms.weights)
    # The norm follows the columns, so the optimum is the same. The floor keeps its coefficients below m.
    scale = np.maximum(spread, 1 / np.sqrt(C * len(terms.y)))
    own = terms.restrictions
    A = sparse.csr_array(own.A / scale) if len(own) else sparse.csr_array((0, len(scale)))
    sizes = np.sqrt(squared_norms(A))
    sizes[sizes == 0] = 1.0
    better = replace(
        terms,
        X=sparse.csr_array(X / scale) if sparse.issparse(X) else X / scale,
        weights=terms.weights / weight,
        C=terms.C * weight / C,
        metric=1 / (C * scale**2),
        restrictions=replace(own, A=scale_rows(A, 1 / sizes), h=own.h / sizes),
    )

    def restore(answer: Answer) -> Iterate:
        assert answer.w is not None
        w = answer.w / scale
        return Iterate(w if is_linear else None, answer.b - float(w @ mean), C * answer.alpha, C * answer.mu / sizes)

    return better, restore
