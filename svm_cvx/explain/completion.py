"""Checking a point that a user gives. What the point leaves out is derived, and what it gives is never changed.

A missing w follows from α, and a missing b or ε minimises the objective at that w. Missing multipliers are bounded by
complementary slackness, and then fitted to stationarity by least squares. The result goes to the checker like any other
point, so a poor guess here can fail a good point, but cannot pass a bad one.
"""

from collections.abc import Iterator

import numpy as np
from scipy import sparse
from scipy.optimize import lsq_linear

from svm_cvx.base.arrays import Matrix, Vector, append_columns, dense, scale_rows, squared_norms, stack_rows
from svm_cvx.base.errors import InputError
from svm_cvx.base.threads import serial_blas
from svm_cvx.data import validation
from svm_cvx.data.duplicates import EqualRows
from svm_cvx.kkt.checker import Verdict, check
from svm_cvx.kkt.evaluation import Evaluator
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.offsets import Offsets, midpoints
from svm_cvx.standard.points import Answer, Point

Bounds = tuple[Vector, Vector]  # lower and upper

# The relative distances within which a row counts as on its margin. They are tried in turn.
_WIDTHS = (1e-9, 1e-7, 1e-5, 1e-3, 1e-2, 1e-1)
_KNOWN = 1e-3  # an α that its margin determines to this relative accuracy is taken from the margin, and not fitted
_DENSE_ENTRIES = 4_000_000  # a larger least-squares system is solved iteratively
_DENSE_RANK = 400  # a sparse system is also solved iteratively if both of its dimensions exceed this
_DENSE_WORK = 1e10  # the most operations for a dense solve, which take a few seconds
_ENTRIES_PER_NONZERO = 10  # a system with fewer entries than this for each nonzero counts as dense
_STEPS_PER_UNKNOWN = 5  # each unknown may enter and leave its bounds a few times
_TO_ROUNDOFF = 1e-15  # least squares goes as far as it can, and the checker decides whether that is enough
_ITERATIVE = {"lsmr_tol": 1e-14, "lsmr_maxiter": 1000, "max_iter": 50}  # the iteration limits also bound the time


def check_point(
    form: StandardForm,
    point: Point,
    tol: float,
    xi: Vector | None = None,
    beta: Vector | None = None,
    evaluator: Evaluator | None = None,
) -> Verdict:
    """Return the verdict on the first completion of the point that is certified, or else on the one with least gap."""
    best = None
    with serial_blas(), np.errstate(all="ignore"):
        for answer in _completions(form, point):
            verdict = check(form, answer, tol, xi=xi, beta=beta, evaluator=evaluator)
            if best is None or verdict.report.ok or verdict.report.gap < best.report.gap:
                best = verdict
            if best.report.ok:
                break
    assert best is not None
    return best


def completed(form: StandardForm, point: Point) -> Answer:
    """Return the first completion of the point. It is the only one unless multipliers have to be fitted."""
    with serial_blas(), np.errstate(all="ignore"):
        return next(_completions(form, point))


def _completions(form: StandardForm, point: Point) -> Iterator[Answer]:
    """Yield the point with its missing parts filled in. If multipliers are fitted, yield one for each of `_WIDTHS`."""
    sample = form.sample
    constraints = form.constraints
    m, n = sample.shape
    if point.w is not None and not sample.is_linear:
        raise InputError("With a kernel there is no w to give. Give alpha, and b if you have it.")
    if point.w is None and point.alpha is None:
        raise InputError("There is nothing to check. Give w or alpha (alpha, with a kernel).")
    w = None if point.w is None else validation.vector(point.w, "w", n)
    b = None if point.b is None else float(validation.vector(np.ravel(point.b), "b", 1)[0])
    alpha = None if point.alpha is None else validation.vector(point.alpha, "alpha", m)
    mu = None
    if point.multipliers is not None:
        mu = constraints.flatten(point.multipliers)
    elif not constraints.shapes:
        mu = np.zeros(0)
    alpha_or_zero = np.zeros(m) if alpha is None else alpha
    mu_or_zero = np.zeros(len(constraints)) if mu is None else mu
    filled = Answer(w, b or 0.0, alpha_or_zero, mu_or_zero)
    if not filled.is_finite:
        yield filled
        return
    if w is None and sample.is_linear:
        if mu is None:
            raise InputError("With your own constraints alpha alone does not give w. Give w or multipliers too.")
        if not form.penalty.is_strongly_convex:
            raise InputError("With l2 = 0 alpha does not give w. Give w too.")
        w = form.penalty.w_of(sample.rows.combine(filled.alpha * form.signs) - constraints.A.T @ mu)
    b, epsilon = _best_offsets(form, w, filled.alpha, b)
    if w is None or (alpha is not None and mu is not None):
        yield Answer(w, b, filled.alpha, filled.mu, epsilon)
        return
    margin_residual = sample.terms.margin_residuals(sample.rows.scores(w) + sample.rows.local_offset(w, b), epsilon)
    scale = form.residual_scale(b, epsilon)
    for width in _WIDTHS:
        alpha_bounds = _alpha_bounds(form, margin_residual, scale * width) if alpha is None else (alpha, alpha)
        mu_bounds = _mu_bounds(form, w, width) if mu is None else (mu, mu)
        fitted = _fit_multipliers(form, w, alpha_bounds, mu_bounds, _u_bounds(form, w, scale * width))
        yield Answer(w, b, *fitted, epsilon)


def _best_offsets(form: StandardForm, w: Vector | None, alpha: Vector, b: float | None) -> tuple[float, float]:
    """Return the b and ε that minimise the objective at this w. A b that is given is kept."""
    sample = form.sample
    offsets = form.offsets if b is None else Offsets(mass=form.offsets.mass)
    if offsets.count == 0 or form.loss.is_zero:
        return b or 0.0, 0.0
    if w is None:
        used = np.flatnonzero(alpha)
        scores = sample.embedding.sums(sample.embedding.take(used), (alpha * form.signs)[used]) + (b or 0.0)
    else:
        scores = sample.rows.scores(w) + (0.0 if b is None else sample.rows.local_offset(w, b))
    if not np.isfinite(scores).all():
        return b or 0.0, 0.0
    shifts = offsets.best_shifts(form.loss_of(), form.signs, sample.terms.margin_residuals(scores))
    offset, epsilon = offsets.b_and_epsilon(midpoints(shifts))
    if b is None:
        b = offset if w is None else sample.rows.user_offset(w, offset)
    return b, epsilon


def _alpha_bounds(form: StandardForm, margin_residual: Vector, width: float) -> Bounds:
    """Return the range of α that is optimal for each term, if its margin residual is uncertain by ±width."""
    loss = form.loss_of()
    if not loss.allows_slack:  # a violated hard margin has an infinite slope, which is useless as a lower bound
        return np.zeros(len(margin_residual)), loss.slope(margin_residual + width)
    low = loss.slope(margin_residual - width)
    high = loss.slope(margin_residual + width)
    known = high - low <= _KNOWN * high
    return np.where(known, loss.slope(margin_residual), low), np.where(known, loss.slope(margin_residual), high)


def _u_bounds(form: StandardForm, w: Vector, width: float) -> Bounds:
    """Return the bounds on u, which is l1 times a subgradient of ‖w‖₁.

    A weight that changes no score by more than `width` counts as 0, so its entry of u may be anywhere within ±l1.
    """
    l1 = form.penalty.l1
    is_zero = np.abs(w) * form.sample.rows.column_norms <= width
    return np.where(is_zero, -l1, l1 * np.sign(w)), np.where(is_zero, l1, l1 * np.sign(w))


def _mu_bounds(form: StandardForm, w: Vector, width: float) -> Bounds:
    """Return the bounds on μ, which must be 0 for an inequality whose relative slack exceeds `width`."""
    constraints = form.constraints
    sizes = np.sqrt(squared_norms(constraints.A)) * np.linalg.norm(w) + np.abs(constraints.h)
    is_active = constraints.equality | (constraints.h - constraints.A @ w <= width * sizes)
    return constraints.lower, np.where(is_active, np.inf, 0.0)


def _fit_multipliers(form: StandardForm, w: Vector, *bounds: Bounds) -> tuple[Vector, Vector]:
    """Return the α and μ that come nearest to l2·w + linear = Σαᵢyᵢxᵢ − Aᵀμ − u, and to the equalities on α.

    `bounds` are those of α, μ and u, in that order.
    """
    sample = form.sample
    m, n = sample.shape
    A = stack_rows([form.constraints.A, sparse.eye_array(n, format="csr")])  # u acts as the multiplier of these rows
    low, high = (np.concatenate(ends) for ends in zip(*bounds, strict=True))
    values = np.where(np.isfinite(low), low, 0.0)
    unknown = np.flatnonzero(low < high)
    if len(unknown):
        terms = unknown[unknown < m]
        rows_of_A = unknown[unknown >= m] - m
        # Z has a row for each unknown, and a column for each equation: the entries of w, then the sums of α.
        signs = form.signs[terms]
        X = scale_rows(stack_rows([sample.rows.take(terms), A[rows_of_A]]), np.r_[signs, -np.ones(len(rows_of_A))])
        Z = append_columns(X, form.offsets.columns(np.r_[signs, np.zeros(len(rows_of_A))]))
        v = sample.rows.combine(values[:m] * form.signs) - A.T @ values[m:]
        residual = np.r_[form.penalty.l2 * w + form.penalty.linear - v, -form.offsets.excess(values[:m], form.signs)]
        values[unknown] += _bounded_least_squares(Z, residual, (low - values)[unknown], (high - values)[unknown])
    return values[:m], values[m:-n]


def _bounded_least_squares(Z: Matrix, residual: Vector, low: Vector, high: Vector) -> Vector:
    """Return the x within its bounds that brings Zᵀx nearest to `residual`, with each equation scaled to norm 1.

    Equal rows of Z are merged into one unknown, whose value is then split among them.
    """
    equal = EqualRows.of(Z, np.isinf(high - low))
    leaders = equal.leaders
    sizes = np.sqrt(squared_norms(Z[leaders].T))
    used = np.flatnonzero(sizes)
    if len(used) == 0 or not np.isfinite(residual).all():
        return np.zeros(len(low))
    system = scale_rows(sparse.csr_array(Z[leaders][:, used].T), 1 / sizes[used])
    scale = np.abs(residual[used] / sizes[used]).max() or 1.0
    bounds = equal.sum(low) / scale, equal.sum(high) / scale
    target = residual[used] / sizes[used] / scale
    rank = min(system.shape)
    entries = len(leaders) * len(used)
    if entries <= _DENSE_ENTRIES and (rank <= _DENSE_RANK or _ENTRIES_PER_NONZERO * system.nnz > entries):
        # Each step is a dense factorisation, of about entries·rank operations.
        steps = min(_STEPS_PER_UNKNOWN * len(leaders), 1 + int(_DENSE_WORK / (entries * rank)))
        totals = lsq_linear(dense(system), target, bounds, method="bvls", tol=_TO_ROUNDOFF, max_iter=steps).x
    else:
        totals = lsq_linear(system, target, bounds, tol=_TO_ROUNDOFF, **_ITERATIVE).x
    proportions = np.where(np.isinf(high - low), 1.0, high - low)
    return np.clip(equal.distribute(scale * totals, proportions), low, high)
