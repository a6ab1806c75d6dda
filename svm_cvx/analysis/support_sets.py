"""Which rows are support vectors in every optimum, in some, and in none."""

from dataclasses import dataclass

import numpy as np

from svm_cvx.analysis.exact import exact_optimum
from svm_cvx.analysis.optima import NEGLIGIBLE, REACHED, margin_tolerance, optimal_alphas
from svm_cvx.analysis.polytope import Undecided
from svm_cvx.base.arrays import (
    Indices,
    Vector,
    read_only,
)
from svm_cvx.base.tables import Table, Tabular
from svm_cvx.base.threads import serial_blas
from svm_cvx.data.duplicates import EqualRows
from svm_cvx.data.terms import by_row
from svm_cvx.kkt.checker import Verdict
from svm_cvx.reduction.protocol import require_textbook
from svm_cvx.solving.result import Result
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.points import Answer

_NEVER, _SOMETIMES, _UNDECIDED, _ALWAYS = range(4)  # a row is of the highest kind among its terms
_CLEAR = 1e-6  # relative to the largest α: a unique α between `NEGLIGIBLE` and this is not told from zero
_GENEROUS_FACTOR = 100  # the generous view widens tolerances by this factor, and what that changes is left undecided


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
            (name, f"{len(found):,}", meaning, " ".join(map(str, found[:8])) + (" …" if len(found) > 8 else ""))
            for name, meaning in meanings.items()
            for found in [getattr(self, name)]
        ]
        note = f"On the margin means within {self.tolerance:.0e} of it, in the units of the score."
        return Table("Support vectors", ("set", "size", "meaning", "rows"), rows, (note,))


def support_sets(result: Result) -> SupportAnalysis:
    """Sort the rows by their part in all optima of the result's problem."""
    require_textbook(result.reduction, "analyze_support")
    exact = exact_optimum(result)
    form, verdict = exact.reduction.standard_form, exact.verdict
    tolerance, times = margin_tolerance(form, verdict), form.sample.multiplicity
    loss, margin_residual = form.loss_of(), form.margin_residuals(verdict.margins, verdict.answer.epsilon)
    with serial_blas():
        kinds, vertex = _kinds(form, verdict, tolerance, is_generous=False)
        # What a more generous view of "on the margin" or "dependent" would change is not decided.
        kinds[_kinds(form, verdict, _GENEROUS_FACTOR * tolerance, is_generous=True)[0] != kinds] = _UNDECIDED
    if not exact.report.ok:
        kinds[loss.upper > 0] = _UNDECIDED
    inside = (by_row(margin_residual > tolerance, times) > 0) | (not loss.is_piecewise_linear)
    if times > 1:
        kinds, vertex = (
            _of_differences(kinds.reshape(-1, times), exact.values.alpha),
            by_row(vertex * form.signs, times),
        )
    supports = (kinds == _ALWAYS) | (kinds == _SOMETIMES)
    sets = [kinds == kind for kind in (_ALWAYS, _SOMETIMES, _NEVER, _UNDECIDED)]
    always, sometimes, never, undecided, marginal, outliers = (
        read_only(np.flatnonzero(rows)) for rows in (*sets, supports & ~inside, supports & inside)
    )
    tolerance *= form.notation.factor
    return SupportAnalysis(always, sometimes, never, undecided, marginal, outliers, read_only(vertex), tolerance)


def _of_differences(kinds: Vector, alpha: Vector) -> Vector:
    """Return each row's kind by α⁺ − α⁻, from the kinds of its two terms.

    In a tube of no width both terms can be in use, and that says nothing of their difference.
    """
    may_cancel = (kinds.min(axis=1) > _NEVER) & (np.abs(alpha) <= _CLEAR * np.abs(alpha).max())
    return np.where(may_cancel, _UNDECIDED, kinds.max(axis=1))


def _kinds(form: StandardForm, verdict: Verdict, tolerance: float, is_generous: bool) -> tuple[Vector, Vector]:
    """Each term's kind, and a vertex."""
    alpha, margin_residual = verdict.answer.alpha, form.margin_residuals(verdict.margins, verdict.answer.epsilon)
    # The most α that each row could ask for. Under a clearly curved loss that is next to nothing on the margin.
    most = form.loss_of().slope(margin_residual + tolerance)
    kinds = np.where((margin_residual > tolerance) & (most > 0), _ALWAYS, _NEVER)
    rows = np.flatnonzero((np.abs(margin_residual) <= tolerance) & (most > 0))
    vertex = alpha.copy()
    if not form.loss.is_piecewise_linear:  # α is unique
        kinds[rows[alpha[rows] > NEGLIGIBLE * alpha.max()]] = _UNDECIDED
        kinds[rows[alpha[rows] > _CLEAR * alpha.max()]] = _ALWAYS
    elif len(rows):
        try:
            kinds[rows], vertex[rows] = _on_margin(form, verdict.answer, rows, is_generous)
        except Undecided:
            kinds[rows] = _UNDECIDED
    return kinds, vertex


def _on_margin(form: StandardForm, answer: Answer, rows: Indices, is_generous: bool) -> tuple[Vector, Vector]:
    sample, alpha = form.sample, answer.alpha
    X = sample.rows.take(rows) if sample.is_linear else sample.rows_at(rows // sample.multiplicity)
    equal = EqualRows.of(X, form.signs[rows], form.targets[rows])
    leaders, groups = equal.leaders, equal.groups
    count = len(leaders)
    scale = alpha[rows].max() or alpha.max() or 1.0
    costs, totals = form.loss_of(rows).upper / scale, equal.sum(alpha[rows]) / scale
    upper = equal.sum(costs)
    totals = np.where(totals < NEGLIGIBLE, 0, np.where(totals > (1 - NEGLIGIBLE) * upper, upper, totals))
    # What a row's equals can hold without it.
    spare = np.where(np.bincount(groups)[groups] > 1, upper[groups] - costs if form.loss.has_box else np.inf, 0)
    least_spare = np.full(count, np.inf)
    np.minimum.at(least_spare, groups, spare)

    polytope = optimal_alphas(form, answer, rows[leaders], (totals, np.zeros(count), upper), scale, is_generous)
    others = np.full(len(polytope.point) - count, np.inf)  # the multipliers of constraints and of L1's kinks
    reached = REACHED * (_GENEROUS_FACTOR if is_generous else 1)
    lowest = polytope.lowest(np.r_[least_spare + reached, others])[:count]
    # Where a program has not moved a row, its value is exact, however small.
    slack = np.where(lowest < totals - NEGLIGIBLE, reached, NEGLIGIBLE * (_GENEROUS_FACTOR if is_generous else 1))
    can_be_used = (totals > 0) | polytope.can_leave(np.r_[totals == 0, others == 0])[:count]
    can_be_dropped = (lowest - slack)[groups] <= spare
    kinds = np.where(can_be_used[groups], np.where(can_be_dropped, _SOMETIMES, _ALWAYS), _NEVER)

    generic = np.r_[1 + np.random.default_rng(0).random(count), np.zeros(len(others))]
    corner = polytope.vertex(generic)[:count]
    vertex = _filled_in_turn(corner, groups, np.minimum(costs, 2 * corner.max() + 1))
    return kinds, np.where(
        vertex > (1 - NEGLIGIBLE) * costs, form.loss_of(rows).upper, scale * vertex * (vertex > NEGLIGIBLE)
    )


def _filled_in_turn(totals: Vector, groups: Indices, capacities: Vector) -> Vector:
    """Each group's total, poured into its rows one after another, so that at most one is partly full."""
    left, filled = totals.copy(), np.zeros(len(groups))
    for row, group in enumerate(groups):
        filled[row] = min(max(left[group], 0), capacities[row])
        left[group] -= filled[row]
    return filled
