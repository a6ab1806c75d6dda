"""Which rows are support vectors in every optimum, in some, and in none."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from svm_cvx.analysis.polytope import Polytope, Undecided
from svm_cvx.base.arrays import (
    Indices,
    Matrix,
    Vector,
    append_columns,
    column_extents,
    dense,
    read_only,
    scale_rows,
    stack_rows,
)
from svm_cvx.base.errors import InputError
from svm_cvx.base.limits import require_memory
from svm_cvx.base.tables import Table, Tabular
from svm_cvx.base.threads import serial_blas
from svm_cvx.data.duplicates import EqualRows
from svm_cvx.data.terms import by_row
from svm_cvx.formulations.base import solved
from svm_cvx.formulations.warm_start import starting_point
from svm_cvx.kernels.definiteness import factor
from svm_cvx.kernels.named import RBF
from svm_cvx.kkt.checker import Verdict
from svm_cvx.solution import Solution, outcome_of
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.points import Answer

_NEVER, _SOMETIMES, _UNDECIDED, _ALWAYS = range(4)  # a row is of the highest kind among its terms
_NEGLIGIBLE = 1e-12  # of the largest α on the margin
_CLEAR = 1e-6  # of the largest α: a unique α between this and the last is not told from zero
_LEAST_TOLERANCE = 1e-10  # units, of "on the margin": a polish leaves its rows a hundredth of this beyond it
_OVER_NOISE = 10  # what counts as exact, over the round-off that is seen
# Pivots that count as zero, in the strict and the generous view. A factor of the Gram matrix has half the digits.
_RANK_IN_FEATURES, _RANK_IN_GRAM = (1e-12, 1e-9), (3e-7, 3e-6)
_REACHED = 1e-9  # how near to a bound a linear program, or a constraint, must come
_DOUBT = 100  # results this many times a tolerance or less are not trusted either way
_NARROW = 1000  # features; up to here, or to twice the rows, the rows themselves are factored
_BYTES_PER_ENTRY = 32  # the rows, and the copies that factoring them makes


@dataclass(frozen=True, eq=False, repr=False)
class SupportAnalysis(Tabular):
    """Sorted row indices. A row counts as on the margin if it is within `tolerance` of its target."""

    always: Indices
    sometimes: Indices
    never: Indices
    undecided: Indices
    marginal: Indices
    outliers: Indices
    vertex_alpha: Vector
    tolerance: float

    def _table(self) -> Table:
        meanings = {
            "always": "a support vector in every optimum",
            "sometimes": "in some optima, not all",
            "never": "in none",
            "undecided": "too close to call",
            "marginal": "support vectors on the margin",
            "outliers": "support vectors inside it",
        }
        rows = [
            (name, f"{len(found):,}", meaning, " ".join(map(str, found[:8])) + " …" * (len(found) > 8))
            for name, meaning in meanings.items()
            for found in [getattr(self, name)]
        ]
        note = f"On the margin means within {self.tolerance:.0e} of it, in the units of the score."
        return Table("Support vectors", ("set", "size", "meaning", "rows"), rows, (note,))


def analyze_support(solution: Solution) -> SupportAnalysis:
    """Sort the rows by their part in all optima of the solution's problem, not only in the one found."""
    if not isinstance(solution, Solution):
        raise InputError("analyze_support takes a Solution. Call .solve() on the formulation first.")
    solution.formulation.require_textbook("analyze_support")
    exact = _polished(solution)
    form, verdict = exact.formulation.standard_form, outcome_of(exact).verdict
    alpha, times = verdict.answer.alpha, form.sample.multiplicity
    loss, deficit = form.loss_of(), form.deficits(verdict.margins, verdict.answer.epsilon)
    free = np.flatnonzero((alpha > 0) & (alpha < loss.upper))
    noise = np.abs(deficit[free] - loss.take(free).conjugate_slope(alpha[free])).max(initial=0)
    tolerance = float(max(_LEAST_TOLERANCE * form.unit(verdict.answer.b, verdict.answer.epsilon), _OVER_NOISE * noise))
    with serial_blas():
        kinds, vertex = _kinds(form, verdict, tolerance, is_generous=False)
        # What a more generous view of "on the margin" or "dependent" would change is not decided.
        kinds[_kinds(form, verdict, _DOUBT * tolerance, is_generous=True)[0] != kinds] = _UNDECIDED
    if not exact.report.ok:
        kinds[loss.upper > 0] = _UNDECIDED
    inside = (by_row(deficit > tolerance, times) > 0) | (not loss.is_piecewise_linear)
    if times > 1:
        kinds, vertex = _of_differences(kinds.reshape(-1, times), exact.alpha), by_row(vertex * form.signs, times)
    supports = (kinds == _ALWAYS) | (kinds == _SOMETIMES)
    sets = [kinds == kind for kind in (_ALWAYS, _SOMETIMES, _NEVER, _UNDECIDED)]
    always, sometimes, never, undecided, marginal, outliers = (
        read_only(np.flatnonzero(rows)) for rows in (*sets, supports & ~inside, supports & inside)
    )
    tolerance *= form.notation.factor
    return SupportAnalysis(always, sometimes, never, undecided, marginal, outliers, read_only(vertex), tolerance)


def _of_differences(kinds: Vector, alpha: Vector) -> Vector:
    """Those of α⁺ − α⁻. In a tube of no width both terms can be in use, and that says nothing of their difference."""
    may_cancel = (kinds.min(axis=1) > _NEVER) & (np.abs(alpha) <= _CLEAR * np.abs(alpha).max())
    return np.where(may_cancel, _UNDECIDED, kinds.max(axis=1))


def _polished(solution: Solution) -> Solution:
    """A gap of 1e-8 does not say which rows are on the margin, so only an exact point will do."""
    formulation, report = solution.formulation, solution.report
    if report.ok and outcome_of(solution).provenance.has_exact_zeros and report.gap <= _OVER_NOISE * report.roundoff:
        return solution
    start = starting_point(formulation.standard_form, solution, formulation.standard_point) if report.ok else None
    return solved(formulation, start=start)


def _kinds(form: StandardForm, verdict: Verdict, tolerance: float, is_generous: bool) -> tuple[Vector, Vector]:
    """Each term's kind, and a vertex."""
    alpha, deficit = verdict.answer.alpha, form.deficits(verdict.margins, verdict.answer.epsilon)
    # The most α that each row could ask for. Under a clearly curved loss that is next to nothing on the margin.
    most = form.loss_of().slope(deficit + tolerance)
    kinds = np.where((deficit > tolerance) & (most > 0), _ALWAYS, _NEVER)
    rows = np.flatnonzero((np.abs(deficit) <= tolerance) & (most > 0))
    vertex = alpha.copy()
    if not form.loss.is_piecewise_linear:  # α is unique
        kinds[rows[alpha[rows] > _NEGLIGIBLE * alpha.max()]] = _UNDECIDED
        kinds[rows[alpha[rows] > _CLEAR * alpha.max()]] = _ALWAYS
    elif len(rows):
        try:
            kinds[rows], vertex[rows] = _on_margin(form, verdict.answer, rows, is_generous)
        except Undecided:
            kinds[rows] = _UNDECIDED
    return kinds, vertex


def _on_margin(form: StandardForm, answer: Answer, rows: Indices, is_generous: bool) -> tuple[Vector, Vector]:
    sample, alpha = form.sample, answer.alpha
    X = sample.rows.take(rows) if sample.is_linear else sample.X[rows // sample.multiplicity]
    equal = EqualRows.of(X, form.signs[rows], form.targets[rows])
    leaders, groups = equal.leaders, equal.groups
    count, unit = len(leaders), alpha[rows].max() or alpha.max() or 1.0
    costs, totals = form.loss_of(rows).upper / unit, equal.sum(alpha[rows]) / unit
    upper = equal.sum(costs)
    totals = np.where(totals < _NEGLIGIBLE, 0, np.where(totals > (1 - _NEGLIGIBLE) * upper, upper, totals))
    # What a row's equals can hold without it.
    spare = np.where(np.bincount(groups)[groups] > 1, upper[groups] - costs if form.loss.has_box else np.inf, 0)
    least_spare = np.full(count, np.inf)
    np.minimum.at(least_spare, groups, spare)

    polytope = _polytope(form, answer, rows[leaders], totals, upper, unit, is_generous)
    others = np.full(len(polytope.point) - count, np.inf)  # the multipliers of constraints and of L1's kinks
    reached = _REACHED * (_DOUBT if is_generous else 1)
    lowest = polytope.lowest(np.r_[least_spare + reached, others])[:count]
    # Where a program has not moved a row, its value is exact, however small.
    slack = np.where(lowest < totals - _NEGLIGIBLE, reached, _NEGLIGIBLE * (_DOUBT if is_generous else 1))
    can_be_used = (totals > 0) | polytope.can_rise(np.r_[totals == 0, others == 0])[:count]
    can_be_dropped = (lowest - slack)[groups] <= spare
    kinds = np.where(can_be_used[groups], np.where(can_be_dropped, _SOMETIMES, _ALWAYS), _NEVER)

    generic = np.r_[1 + np.random.default_rng(0).random(count), np.zeros(len(others))]
    corner = polytope.vertex(generic)[:count]
    vertex = _filled_in_turn(corner, groups, np.minimum(costs, 2 * corner.max() + 1))
    return kinds, np.where(
        vertex > (1 - _NEGLIGIBLE) * costs, form.loss_of(rows).upper, unit * vertex * (vertex > _NEGLIGIBLE)
    )


def _filled_in_turn(totals: Vector, groups: Indices, capacities: Vector) -> Vector:
    """Each group's total, poured into its rows one after another, so that at most one is partly full."""
    left, filled = totals.copy(), np.zeros(len(groups))
    for row, group in enumerate(groups):
        filled[row] = min(max(left[group], 0), capacities[row])
        left[group] -= filled[row]
    return filled


def _polytope(
    form: StandardForm, answer: Answer, rows: Indices, totals: Vector, upper: Vector, unit: float, is_generous: bool
) -> Polytope:
    sample, lower, signs = form.sample, np.zeros(len(rows)), form.signs[rows]
    is_gaussian = isinstance(sample.kernel, RBF) and sample.kernel.gamma > 0
    if is_gaussian and len(EqualRows.of(sample.X[rows // sample.multiplicity])) == len(rows):
        return Polytope(None, totals, lower, upper, 0)  # distinct rows are independent there
    levels, features = form.offsets.columns(signs), np.inf
    if answer.w is not None:
        A, *further = _tight_rows(form, answer, answer.w)
        totals, lower, upper = (
            np.r_[ours, more / unit] for ours, more in zip((totals, lower, upper), further, strict=True)
        )
        X = scale_rows(sample.rows.take(rows), signs)
        X = append_columns(stack_rows([X, -A]) if A.shape[0] else X, np.pad(levels, [(0, A.shape[0]), (0, 0)]))
        # Dependence ignores the columns' scales, so they are levelled.
        extents = column_extents(X)
        X = X[:, np.flatnonzero(extents)] @ sparse.diags_array(1 / extents[extents > 0])
        features = X.shape[1]
    what = f"The support sets of {len(totals):,} distinct rows on the margin"
    require_memory(_BYTES_PER_ENTRY * len(totals) * min(len(totals), features), what, "Use solution.support.")
    if features <= max(2 * len(totals), _NARROW):
        return Polytope(dense(X), totals, lower, upper, _RANK_IN_FEATURES[is_generous])
    if answer.w is None:
        embedded = sample.embedding.take(rows)
        Q = embedded.gram(embedded) * signs * signs[:, None]
        Q += (Q.diagonal().max() or 1) * (levels @ levels.T)
    else:
        Q = dense(X @ X.T)
    return Polytope(factor(Q), totals, lower, upper, _RANK_IN_GRAM[is_generous])


def _tight_rows(form: StandardForm, answer: Answer, w: Vector) -> tuple[Matrix, Vector, Vector, Vector]:
    """The constraints that hold with equality, and wⱼ = 0 at L1's kinks: their rows, multipliers and bounds."""
    constraints, l1 = form.constraints, form.penalty.l1
    size = abs(constraints.A) @ np.full(len(w), np.abs(w).max()) + np.abs(constraints.h)
    tight = np.flatnonzero(constraints.h - constraints.A @ w <= _REACHED * size)
    kinks, u = np.flatnonzero((w == 0) & form.penalty.is_sparse), np.zeros(len(w))
    if len(kinks):
        u = form.penalty.u_of(form.sample.rows.combine(answer.alpha * form.signs) - constraints.A.T @ answer.mu)
    return (
        stack_rows([constraints.A[tight], sparse.eye_array(len(w), format="csr")[kinks]]),
        np.r_[answer.mu[tight], u[kinks]],
        np.r_[constraints.lower[tight], np.full(len(kinks), -l1)],
        np.r_[np.full(len(tight), np.inf), np.full(len(kinks), l1)],
    )
