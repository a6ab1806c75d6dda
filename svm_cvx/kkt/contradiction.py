"""Proofs that no w satisfies the user's constraints Aw ≤ h, by Farkas's lemma.

The proof is a μ ≥ 0, of any sign on equalities, with Aᵀμ = 0 and hᵀμ < 0. A feasible w would give 0 = μᵀAw ≤ hᵀμ < 0.
A linear program proposes μ, which is then refined and tested here.
"""

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from svm_cvx.base.arrays import Indices, Matrix, Vector, append_columns, scale_rows
from svm_cvx.base.errors import InfeasibleError
from svm_cvx.data.rows import shifted
from svm_cvx.kkt.cancellation import cancelling, tolerance
from svm_cvx.standard.form import StandardForm

# These are the tightest tolerances that HiGHS accepts.
_PRECISE = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}
_LEAST_SECONDS = 0.1  # enough for a few constraints, so that a contradiction among them is found under any time limit
_FEW_CONSTRAINTS = 100  # the search for a proof is cheap for up to this many constraints
_ROWS_PER_CONSTRAINT = 10  # it is also cheap, relative to a solve, with this many rows of X for each constraint
_EQUILIBRATION_ROUNDS = 8  # few are needed, since the scales need only come within a few powers of two


def is_cheap_to_refute(form: StandardForm) -> bool:
    """Return whether seeking a contradiction costs little beside a solve. If not, it can wait until a solve fails."""
    return len(form.constraints) <= max(_FEW_CONSTRAINTS, len(form.sample) / _ROWS_PER_CONSTRAINT)


def require_consistent(form: StandardForm, seconds: float) -> None:
    """Raise `InfeasibleError` if a proof that the user's constraints contradict each other is found in time."""
    constraints = form.constraints
    if constraints.admit_zero:
        return
    blamed = _contradiction(constraints.A, constraints.h, constraints.lower, seconds)
    if blamed.any():
        numbers = [str(constraints.label(k)) for k, span in enumerate(constraints.spans()) if blamed[span].any()]
        raise InfeasibleError.of(numbers)


def require_feasible_margin(form: StandardForm, rows: Indices, seconds: float) -> None:
    """Raise `InfeasibleError` on a proof that no w within the user's constraints separates the sorted `rows`.

    The rows' margin constraints are joined to Aw ≤ h, as one system of inequalities in (w, b).
    """
    constraints = form.constraints
    if len(constraints) == 0 or len(rows) == 0:
        return
    signs = form.signs[rows].astype(np.float64)
    X = sparse.csr_array(form.sample.stored_rows.take(rows))
    if form.offsets.absorb_shift:
        # A column far from zero would lose its digits, so it is shifted by its value nearest to zero. That makes
        # no entry larger, and so adds no larger rounding error.
        origin = np.clip(0, X.min(axis=0).toarray(), X.max(axis=0).toarray()).ravel()
        X = shifted(X, origin)
    # The last column is that of b. It is 0 if the problem has no b.
    margins = append_columns(scale_rows(X, signs), (signs * form.offsets.count)[:, None])
    A = sparse.vstack([-margins, append_columns(constraints.A, np.zeros((len(constraints), 1)))], format="csr")
    h = np.r_[-form.targets[rows], constraints.h]
    lower = np.r_[np.zeros(len(rows)), constraints.lower]
    if _contradiction(A, h, lower, seconds).any():
        raise InfeasibleError("No w within your constraints separates the classes. Relax them, or use a soft margin.")


def _contradiction(A: Matrix, h: Vector, lower: Vector, seconds: float) -> Vector:
    """Return, for each row of Aw ≤ h, whether it takes part in a proof of infeasibility. Without a proof, none does.

    `lower` is the lower bound on μ: 0 for an inequality, and −inf for an equality.
    """
    system = _equilibrated(append_columns(A, h[:, None]))
    A = system[:, :-1]
    h = system[:, [-1]].toarray().ravel()
    bounds = np.column_stack([np.maximum(lower, -1), np.ones(len(h))])
    options = _PRECISE | {"time_limit": max(seconds, _LEAST_SECONDS)}
    found = linprog(h, A_eq=A.T, b_eq=np.zeros(A.shape[1]), bounds=bounds, options=options).x
    mu = None if found is None else cancelling(A, np.maximum(found, lower))
    if mu is None:
        return np.zeros(len(h), bool)
    is_proof = h @ mu < -tolerance(len(np.flatnonzero(mu))) * (np.abs(h) @ np.abs(mu))  # hᵀμ < 0 beyond its error
    return (mu != 0) & is_proof


def _equilibrated(A: Matrix) -> Matrix:
    """Return A with its rows and columns scaled to a geometric mean near 1. The scales are powers of two, so exact."""
    A = sparse.coo_array(A)
    A.eliminate_zeros()
    logarithms = np.log2(np.abs(A.data))
    exponents = np.zeros(A.nnz, int)
    for indices in (A.row, A.col) * _EQUILIBRATION_ROUNDS:
        means = np.bincount(indices, logarithms + exponents)[indices] / np.bincount(indices)[indices]
        exponents -= np.rint(means).astype(int)
    return sparse.csr_array((np.ldexp(A.data, exponents), (A.row, A.col)), shape=A.shape)
