"""Proofs that the user's constraints leave no w, by Farkas's lemma."""

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from svm_cvx.base.arrays import Indices, Matrix, Vector, append_columns, scale_rows
from svm_cvx.base.errors import InfeasibleError
from svm_cvx.data.rows import shifted
from svm_cvx.kkt.cancellation import cancelling, tolerance
from svm_cvx.standard.form import StandardForm

# The tightest that HiGHS accepts. Its answer is only a candidate for the proof.
_PRECISE = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}
_LEAST_SECONDS = 0.1  # enough for a few constraints, so that a contradiction among them is always named
_FEW_CONSTRAINTS = 100
_ROWS_PER_CONSTRAINT = 10
_EQUILIBRATION_ROUNDS = 8  # the scales need only come within a few powers of two


def is_cheap_to_refute(form: StandardForm) -> bool:
    """Whether the search for a contradiction costs little beside a solve. If not, it can wait until one fails."""
    return len(form.constraints) <= max(_FEW_CONSTRAINTS, len(form.sample) / _ROWS_PER_CONSTRAINT)


def require_consistent(form: StandardForm, seconds: float) -> None:
    """Raise if no w satisfies the user's constraints, and a proof is found in that time."""
    constraints = form.constraints
    if constraints.admit_zero:
        return
    blamed = _contradiction(constraints.A, constraints.h, constraints.lower, seconds)
    if blamed.any():
        numbers = [str(constraints.label(k)) for k, span in enumerate(constraints.spans()) if blamed[span].any()]
        raise InfeasibleError.of(numbers)


def require_feasible_margin(form: StandardForm, rows: Indices, seconds: float) -> None:
    """Raise if no w within the user's constraints gives the sorted `rows` a hard margin."""
    constraints = form.constraints
    if len(constraints) == 0 or len(rows) == 0:
        return
    signs, X = form.signs[rows].astype(np.float64), sparse.csr_array(form.sample.stored_rows.take(rows))
    if form.offsets.absorb_shift:
        # Columns far from zero lose their digits without a shift. No entry may grow by it, or its round-off would.
        origin = np.clip(0, X.min(axis=0).toarray(), X.max(axis=0).toarray()).ravel()
        X = shifted(X, origin)
    margins = append_columns(scale_rows(X, signs), (signs * form.offsets.count)[:, None])
    A = sparse.vstack([-margins, append_columns(constraints.A, np.zeros((len(constraints), 1)))], format="csr")
    h, lower = np.r_[-form.targets[rows], constraints.h], np.r_[np.zeros(len(rows)), constraints.lower]
    if _contradiction(A, h, lower, seconds).any():
        raise InfeasibleError("No w within your constraints separates the classes. Relax them, or use a soft margin.")


def _contradiction(A: Matrix, h: Vector, lower: Vector, seconds: float) -> Vector:
    """Which rows take part in a checked proof against Aw ≤ h: μ ≥ lower with Aᵀμ = 0 and hᵀμ < 0."""
    system = _equilibrated(append_columns(A, h[:, None]))
    A, h = system[:, :-1], system[:, [-1]].toarray().ravel()
    bounds = np.column_stack([np.maximum(lower, -1), np.ones(len(h))])
    options = _PRECISE | {"time_limit": max(seconds, _LEAST_SECONDS)}
    found = linprog(h, A_eq=A.T, b_eq=np.zeros(A.shape[1]), bounds=bounds, options=options).x
    mu = None if found is None else cancelling(A, np.maximum(found, lower))
    if mu is None:
        return np.zeros(len(h), bool)
    return (mu != 0) & (h @ mu < -tolerance(len(np.flatnonzero(mu))) * (np.abs(h) @ np.abs(mu)))


def _equilibrated(A: Matrix) -> Matrix:
    """A with its rows and columns scaled by powers of two, which is exact, to entries of geometric mean 1."""
    A = sparse.coo_array(A)
    A.eliminate_zeros()
    logarithms, exponents = np.log2(np.abs(A.data)), np.zeros(A.nnz, int)
    for indices in (A.row, A.col) * _EQUILIBRATION_ROUNDS:
        means = np.bincount(indices, logarithms + exponents)[indices] / np.bincount(indices)[indices]
        exponents -= np.rint(means).astype(int)
    return sparse.csr_array((np.ldexp(A.data, exponents), (A.row, A.col)), shape=A.shape)
