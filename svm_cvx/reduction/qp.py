"""Exporting a CVXPY problem as the matrices of a quadratic program, for tools such as qpsolvers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from svm_cvx.base import lazy_cvxpy as cp
from svm_cvx.base.arrays import Matrix, Vector
from svm_cvx.base.errors import UnsupportedError
from svm_cvx.base.limits import require_memory

# The order of a builder's variables in the exported program.
TEXTBOOK_ORDER = ("alpha", "alpha_star", "w", "b", "offset", "rho", "epsilon", "xi", "xi_star")


def as_qp(problem: cp.Problem, first: Sequence[cp.Variable], dense: bool) -> dict[str, Any]:
    """Return the matrices of  min ½xᵀPx + qᵀx  subject to  Gx ≤ h,  Ax = b  and  lb ≤ x ≤ ub.

    x starts with the entries of the variables in `first`, and CVXPY's auxiliary variables follow.
    """
    from svm_cvx.base.cvxpy_internals import first_column  # loads CVXPY

    if not problem.is_qp():
        raise UnsupportedError(
            "This problem is no quadratic program: of the losses ξᵖ, only p = 1 and p = 2 give one. "
            "Use its CVXPY problem instead."
        )
    # CVXPY replaces a variable that is declared with a sign, so its columns are found through a copy without one.
    unsigned = [cp.Variable(each.shape) if each.is_nonneg() or each.is_nonpos() else each for each in first]
    copies = [copy == each for copy, each in zip(unsigned, first, strict=True) if copy is not each]
    data, _, _ = cp.Problem(problem.objective, problem.constraints + copies).get_problem_data(cp.OSQP)
    n = len(data["q"])
    leading = np.concatenate([first_column(data, variable) + np.arange(variable.size) for variable in unsigned])
    order = np.r_[leading, np.delete(np.arange(n), leading)]
    P, G, A = (sparse.csr_array(data[name])[:, order] for name in "PFA")
    G, h, lb, ub = _with_bounds_apart(G, data["G"])
    if dense:
        size = 8 * n * (n + G.shape[0] + A.shape[0])
        require_memory(size, f"A dense program in {n:,} variables", "Leave dense=False.", UnsupportedError)

    def matrix(M: Matrix) -> Any:
        return M.toarray() if dense else sparse.csc_matrix(M)

    return {
        "P": matrix(P[order]),
        "q": data["q"][order],
        "G": matrix(G) if len(h) else None,
        "h": h if len(h) else None,
        "A": matrix(A) if A.shape[0] else None,
        "b": data["b"] if A.shape[0] else None,
        "lb": lb if np.isfinite(lb).any() else None,
        "ub": ub if np.isfinite(ub).any() else None,
    }


def _with_bounds_apart(G: Matrix, h: Vector) -> tuple[Matrix, Vector, Vector, Vector]:
    """Split Gx ≤ h into the rows with several entries and the bounds that the other rows set. Return G, h, lb, ub."""
    G.eliminate_zeros()
    is_bound = np.diff(G.indptr) == 1
    bounds = G[is_bound]
    values = h[is_bound] / bounds.data + 0.0  # adding 0.0 turns −0.0 into 0.0
    is_upper = bounds.data > 0
    lb = np.full(G.shape[1], -np.inf)
    ub = np.full(G.shape[1], np.inf)
    np.minimum.at(ub, bounds.indices[is_upper], values[is_upper])
    np.maximum.at(lb, bounds.indices[~is_upper], values[~is_upper])
    return G[~is_bound], h[~is_bound], lb, ub
