"""How the other optima of a problem differ from an exact one."""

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

NEGLIGIBLE = 1e-12  # of the largest α on the margin
OVER_NOISE = 10  # an error of up to this many times the measured round-off counts as zero
REACHED = 1e-9  # how near to a bound a linear program, or a constraint, must come

# The least tolerance of "on the margin", relative to the residual scale. A polish leaves its rows a hundredth of this
# beyond the margin.
_LEAST_TOLERANCE = 1e-10
# Pivots that count as zero, in the strict and the generous view. A factor of the Gram matrix has half the digits.
_RANK_IN_FEATURES, _RANK_IN_GRAM = (1e-12, 1e-9), (3e-7, 3e-6)
_NEAR_L1 = 1e-7  # relative: the solvers aim below l1 by the round-off in v
_NARROW = 1000  # features; up to here, or to twice the rows, the rows themselves are factored
_BYTES_PER_ENTRY = 32  # the rows, and the copies that factoring them makes


def margin_tolerance(form: StandardForm, verdict: Verdict) -> float:
    """The margin residual up to which a term is on the margin."""
    answer, loss = verdict.answer, form.loss_of()
    free = np.flatnonzero((answer.alpha > 0) & (answer.alpha < loss.upper))
    margin_residual = form.margin_residuals(verdict.margins[free], answer.epsilon, free)
    noise = np.abs(margin_residual - loss.take(free).conjugate_slope(answer.alpha[free])).max(initial=0)
    return float(max(_LEAST_TOLERANCE * form.residual_scale(answer.b, answer.epsilon), OVER_NOISE * noise))


def rows_of_varying_alpha(form: StandardForm, verdict: Verdict) -> Indices:
    """The rows whose α is not the same in all optima; in regression that is α⁺ − α⁻."""
    answer = verdict.answer
    upper = form.loss_of().upper
    is_marginal = np.abs(form.margin_residuals(verdict.margins, answer.epsilon)) <= margin_tolerance(form, verdict)
    terms = np.flatnonzero(is_marginal & (upper > 0) & form.loss.is_piecewise_linear)
    alpha, lower = answer.alpha[terms], np.zeros(len(terms))
    if form.has_tube and is_marginal[terms ^ 1].any():  # it has no width, so a row has one α, of either sign
        form = form.with_offsets(replace(form.offsets, mass=None))
        terms = np.unique(terms // 2 * 2)
        alpha, lower = answer.alpha[terms] - answer.alpha[terms + 1], -upper[terms + 1]
    if len(terms):
        scale = np.abs(alpha).max() or answer.alpha.max() or 1.0
        for bound in (lower, upper[terms]):
            alpha = np.where(np.abs(alpha - bound) < NEGLIGIBLE * scale, bound, alpha)
        polytope = optimal_alphas(form, answer, terms, (alpha / scale, lower / scale, upper[terms] / scale), scale)
        with suppress(Undecided):  # then any may vary
            terms = terms[polytope.can_move()[: len(terms)]]
    return terms // form.sample.multiplicity


def is_w_unique(form: StandardForm, answer: Answer) -> bool:
    """Whether w is provably unique: by strong convexity, or by the equalities that this α puts on every optimum.

    If this returns False, w may still be unique.
    """
    if form.penalty.is_strongly_convex:
        return True
    rows = form.sample.rows
    constraints = form.constraints
    least = NEGLIGIBLE * answer.alpha.max()
    v = rows.combine(answer.alpha * form.signs) - constraints.A.T @ answer.mu
    weights = np.flatnonzero(np.abs(v) >= (1 - _NEAR_L1) * form.penalty.l1)  # the others are 0
    free = np.flatnonzero((answer.alpha > least) & (answer.alpha < form.loss_of().upper - least))
    A = constraints.A[np.flatnonzero((answer.mu != 0) | constraints.equality)]
    Z = np.vstack([dense(scale_rows(rows.take(free), form.signs[free])[:, weights]), dense(A[:, weights])])
    intercept_columns = np.pad(form.offsets.columns(form.signs[free]), [(0, A.shape[0]), (0, 0)])
    return _rank(np.hstack([Z, intercept_columns])) == len(weights) + _rank(intercept_columns)


def _rank(M: Vector) -> int:
    return int(np.linalg.matrix_rank(M / np.abs(M).max(axis=0, initial=np.finfo(float).tiny))) if M.size else 0


def optimal_alphas(
    form: StandardForm, answer: Answer, rows: Indices, box: tuple[Vector, ...], scale: float, is_generous: bool = False
) -> Polytope:
    """Return the polytope of the optimal α on these marginal terms.

    `box` has their α and its lower and upper bounds, each divided by `scale`.
    """
    sample = form.sample
    signs = form.signs[rows]
    totals, lower, upper = box
    is_gaussian = isinstance(sample.kernel, RBF) and sample.kernel.gamma > 0
    if is_gaussian and len(EqualRows.of(sample.rows_at(rows // sample.multiplicity))) == len(rows):
        return Polytope(None, totals, lower, upper, 0)  # distinct rows are independent there
    intercept_columns = form.offsets.columns(signs)
    features = np.inf
    if answer.w is not None:
        A, *of_tight_rows = _tight_rows(form, answer, answer.w)
        totals, lower, upper = (
            np.r_[ours, more / scale] for ours, more in zip((totals, lower, upper), of_tight_rows, strict=True)
        )
        X = scale_rows(sample.rows.take(rows), signs)
        if A.shape[0]:
            X = stack_rows([X, -A])
        X = append_columns(X, np.pad(intercept_columns, [(0, A.shape[0]), (0, 0)]))
        # Dependence ignores the columns' scales, so they are equilibrated.
        column_norms = max_norms_of_columns(X)
        X = X[:, np.flatnonzero(column_norms)] @ sparse.diags_array(1 / column_norms[column_norms > 0])
        features = X.shape[1]
    what = f"The support sets of {len(totals):,} distinct rows on the margin"
    require_memory(_BYTES_PER_ENTRY * len(totals) * min(len(totals), features), what, "Use solution.support.")
    if features <= max(2 * len(totals), _NARROW):
        return Polytope(dense(X), totals, lower, upper, _RANK_IN_FEATURES[is_generous])
    if answer.w is None:
        embedded = sample.embedding.take(rows)
        Q = embedded.gram(embedded) * signs * signs[:, None]
        Q += (Q.diagonal().max() or 1) * (intercept_columns @ intercept_columns.T)
    else:
        Q = dense(X @ X.T)
    return Polytope(factor(Q), totals, lower, upper, _RANK_IN_GRAM[is_generous])


def _tight_rows(form: StandardForm, answer: Answer, w: Vector) -> tuple[Matrix, Vector, Vector, Vector]:
    """The constraints that hold with equality, and wⱼ = 0 at L1's kinks: their rows, multipliers and bounds."""
    constraints, l1 = form.constraints, form.penalty.l1
    size = abs(constraints.A) @ np.full(len(w), np.abs(w).max()) + np.abs(constraints.h)
    tight = np.flatnonzero(constraints.h - constraints.A @ w <= REACHED * size)
    kinks, u = np.flatnonzero((w == 0) & form.penalty.is_sparse), np.zeros(len(w))
    if len(kinks):
        u = form.penalty.u_of(form.sample.rows.combine(answer.alpha * form.signs) - constraints.A.T @ answer.mu)
    return (
        stack_rows([constraints.A[tight], sparse.eye_array(len(w), format="csr")[kinks]]),
        np.r_[answer.mu[tight], u[kinks]],
        np.r_[constraints.lower[tight], np.full(len(kinks), -l1)],
        np.r_[np.full(len(tight), np.inf), np.full(len(kinks), l1)],
    )
