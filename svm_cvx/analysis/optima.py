"""The set of all optima of a problem, given one exact optimum: whether w is unique, and how α can vary.

With a piecewise linear loss, only the terms on the margin can change their α, and only in ways that keep w and the
dual's equalities. Which terms lie on the margin, and which are linearly dependent, depends on tolerances. So there are
strict tolerances and generous ones, and `support_sets` leaves a row undecided where they give different answers.
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np
from scipy import sparse

from svm_cvx.analysis.polytope import Polytope, Undecided
from svm_cvx.base.arrays import (
    Indices,
    Matrix,
    Vector,
    append_columns,
    dense,
    max_norms_of_columns,
    scale_rows,
    stack_rows,
)
from svm_cvx.base.limits import require_memory
from svm_cvx.data.duplicates import EqualRows
from svm_cvx.kernels.definiteness import factor
from svm_cvx.kernels.named import RBF
from svm_cvx.kkt.checker import Verdict
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.points import Answer

NEGLIGIBLE = 1e-12  # an α below this fraction of the largest on the margin counts as zero
OVER_NOISE = 10  # an error of up to this many times the measured round-off counts as zero
REACHED = 1e-9  # a linear program's variable, or a constraint, is on its bound if it is this near to it

# The least tolerance of "on the margin", relative to a typical margin residual. It is far above the usual safety
# margin, by which a polish leaves such rows beyond the margin.
_LEAST_TOLERANCE = 1e-10
# The relative size of a pivot that counts as zero. A factor of the Gram matrix has only half the digits of the rows.
_ROWS_RANK_TOL = 1e-12
_GENEROUS_ROWS_RANK_TOL = 1e-9
_GRAM_RANK_TOL = 3e-7
_GENEROUS_GRAM_RANK_TOL = 3e-6
_NEAR_L1 = 1e-7  # |vⱼ| within this fraction of l1 counts as l1, since solvers stay below l1 by the round-off in v
_NARROW = 1000  # the Gram matrix is factored only if there are more features than this, and than twice the rows
_BYTES_PER_ENTRY = 32  # for the rows, and for the copies that factoring them makes


def margin_tolerance(form: StandardForm, verdict: Verdict) -> float:
    """Return the margin residual up to which a term counts as on the margin, from the errors of the free terms."""
    answer = verdict.answer
    loss = form.loss_of()
    free = np.flatnonzero((answer.alpha > 0) & (answer.alpha < loss.upper))
    margin_residual = form.margin_residuals(verdict.margins[free], answer.epsilon, free)
    noise = np.abs(margin_residual - loss.take(free).conjugate_slope(answer.alpha[free])).max(initial=0)
    return float(max(_LEAST_TOLERANCE * form.residual_scale(answer.b, answer.epsilon), OVER_NOISE * noise))


def rows_of_varying_alpha(form: StandardForm, verdict: Verdict) -> Indices:
    """Return the rows whose α, or in regression α⁺ − α⁻, is not the same in all optima."""
    answer = verdict.answer
    upper = form.loss_of().upper
    is_marginal = np.abs(form.margin_residuals(verdict.margins, answer.epsilon)) <= margin_tolerance(form, verdict)
    terms = np.flatnonzero(is_marginal & (upper > 0) & form.loss.is_piecewise_linear)
    alpha = answer.alpha[terms]
    lower = np.zeros(len(terms))
    # In regression row i has the terms 2i and 2i + 1. If both are on the margin, the tube has no width, and the row is
    # treated as having one α of either sign.
    if form.has_tube and is_marginal[terms ^ 1].any():
        form = form.with_offsets(replace(form.offsets, mass=None))
        terms = np.unique(terms // 2 * 2)
        alpha = answer.alpha[terms] - answer.alpha[terms + 1]
        lower = -upper[terms + 1]
    if len(terms):
        scale = np.abs(alpha).max() or answer.alpha.max() or 1.0
        for bound in (lower, upper[terms]):
            alpha = np.where(np.abs(alpha - bound) < NEGLIGIBLE * scale, bound, alpha)
        polytope = optimal_alphas(form, answer, terms, (alpha / scale, lower / scale, upper[terms] / scale), scale)
        with suppress(Undecided):  # if a linear program fails, every term on the margin counts as varying
            terms = terms[polytope.can_move()[: len(terms)]]
    return terms // form.sample.multiplicity


def is_w_unique(form: StandardForm, answer: Answer) -> bool:
    """Return whether w is provably unique: by strong convexity, or by the equalities that α imposes on every optimum.

    If this returns False, w may still be unique.
    """
    if form.penalty.is_strongly_convex:
        return True
    rows = form.sample.rows
    constraints = form.constraints
    least = NEGLIGIBLE * answer.alpha.max()
    v = rows.combine(answer.alpha * form.signs) - constraints.A.T @ answer.mu
    weights = np.flatnonzero(np.abs(v) >= (1 - _NEAR_L1) * form.penalty.l1)  # every other weight is 0 in all optima
    free = np.flatnonzero((answer.alpha > least) & (answer.alpha < form.loss_of().upper - least))
    A = constraints.A[np.flatnonzero((answer.mu != 0) | constraints.equality)]
    Z = np.vstack([dense(scale_rows(rows.take(free), form.signs[free])[:, weights]), dense(A[:, weights])])
    intercept_columns = np.pad(form.offsets.columns(form.signs[free]), [(0, A.shape[0]), (0, 0)])
    return _rank(np.hstack([Z, intercept_columns])) == len(weights) + _rank(intercept_columns)


def _rank(M: Vector) -> int:
    """Return the rank of M, after its columns are scaled to equal size."""
    return int(np.linalg.matrix_rank(M / np.abs(M).max(axis=0, initial=np.finfo(float).tiny))) if M.size else 0


def optimal_alphas(
    form: StandardForm, answer: Answer, rows: Indices, box: tuple[Vector, ...], scale: float, is_generous: bool = False
) -> Polytope:
    """Return the polytope of the optimal α on `rows`, which are terms on the margin.

    `box` has their α and its lower and upper bounds, each divided by `scale`. With the linear kernel, the multipliers
    of the active constraints and of the zero weights under L1 follow as further entries.
    """
    sample = form.sample
    signs = form.signs[rows]
    totals, lower, upper = box
    is_gaussian = isinstance(sample.kernel, RBF) and sample.kernel.gamma > 0
    if is_gaussian and len(EqualRows.of(sample.rows_at(rows // sample.multiplicity))) == len(rows):
        return Polytope(None, totals, lower, upper, 0)  # a Gaussian kernel makes distinct rows independent
    intercept_columns = form.offsets.columns(signs)
    features = np.inf
    if answer.w is not None:
        A, multipliers, lower_multipliers, upper_multipliers = _active_constraints(form, answer, answer.w)
        totals = np.r_[totals, multipliers / scale]
        lower = np.r_[lower, lower_multipliers / scale]
        upper = np.r_[upper, upper_multipliers / scale]
        X = scale_rows(sample.rows.take(rows), signs)
        if A.shape[0]:
            X = stack_rows([X, -A])
        X = append_columns(X, np.pad(intercept_columns, [(0, A.shape[0]), (0, 0)]))
        # Scaling a column changes no linear dependency, so the columns are equilibrated for the test of rank.
        column_norms = max_norms_of_columns(X)
        X = X[:, np.flatnonzero(column_norms)] @ sparse.diags_array(1 / column_norms[column_norms > 0])
        features = X.shape[1]
    what = f"The support sets of {len(totals):,} distinct rows on the margin"
    require_memory(_BYTES_PER_ENTRY * len(totals) * min(len(totals), features), what, "Use solution.support.")
    if features <= max(2 * len(totals), _NARROW):
        rank_tol = _GENEROUS_ROWS_RANK_TOL if is_generous else _ROWS_RANK_TOL
        return Polytope(dense(X), totals, lower, upper, rank_tol)
    if answer.w is None:
        embedded = sample.embedding.take(rows)
        Q = embedded.gram(embedded) * signs * signs[:, None]
        Q += (Q.diagonal().max() or 1) * (intercept_columns @ intercept_columns.T)
    else:
        Q = dense(X @ X.T)
    rank_tol = _GENEROUS_GRAM_RANK_TOL if is_generous else _GRAM_RANK_TOL
    return Polytope(factor(Q), totals, lower, upper, rank_tol)


def _active_constraints(form: StandardForm, answer: Answer, w: Vector) -> tuple[Matrix, Vector, Vector, Vector]:
    """Return the active constraints' rows, their multipliers, and the multipliers' lower and upper bounds.

    Under L1, each weight that is zero counts as a constraint wⱼ = 0 whose multiplier lies in [−l1, l1].
    """
    constraints = form.constraints
    l1 = form.penalty.l1
    size = abs(constraints.A) @ np.full(len(w), np.abs(w).max()) + np.abs(constraints.h)
    tight = np.flatnonzero(constraints.h - constraints.A @ w <= REACHED * size)
    kinks = np.flatnonzero((w == 0) & form.penalty.is_sparse)
    u = np.zeros(len(w))
    if len(kinks):
        u = form.penalty.u_of(form.sample.rows.combine(answer.alpha * form.signs) - constraints.A.T @ answer.mu)
    return (
        stack_rows([constraints.A[tight], sparse.eye_array(len(w), format="csr")[kinks]]),
        np.r_[answer.mu[tight], u[kinks]],
        np.r_[constraints.lower[tight], np.full(len(kinks), -l1)],
        np.r_[np.full(len(tight), np.inf), np.full(len(kinks), l1)],
    )
