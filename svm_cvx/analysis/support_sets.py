"""Which rows are support vectors in every optimum, in some, and in none.

A row inside the margin always is one, and a row beyond it never is. For the rows on the margin, linear programs over
the polytope of the optimal α decide.
"""

from dataclasses import dataclass

import numpy as np

from svm_cvx.analysis.exact import exact_optimum
from svm_cvx.analysis.optima import NEGLIGIBLE, REACHED, margin_tolerance, optimal_alphas
from svm_cvx.analysis.polytope import Undecided
from svm_cvx.base.arrays import Indices, Vector, read_only
from svm_cvx.base.tables import Table, Tabular
from svm_cvx.base.threads import serial_blas
from svm_cvx.data.duplicates import EqualRows
from svm_cvx.data.terms import by_row
from svm_cvx.kkt.checker import Verdict
from svm_cvx.reduction.protocol import require_textbook
from svm_cvx.solving.result import Result
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.points import Answer

# The *kind* of a term says in which optima it is a support vector. A row has the highest kind of its terms.
_NEVER, _SOMETIMES, _UNDECIDED, _ALWAYS = range(4)
_CLEAR = 1e-6  # where α is unique, a row is undecided if its α over the largest is between `NEGLIGIBLE` and this
_GENEROUS_FACTOR = 100  # the generous tolerances are this many times the strict ones
_ROWS_SHOWN = 8  # of each set, in the table


@dataclass(frozen=True, eq=False, repr=False)
class SupportAnalysis(Tabular):
    """The result of `analyze_support`. Each set is a sorted array of row indices.

    Attributes
    ----------
    always, sometimes, never : ndarray
        The rows with α ≠ 0 in every optimum, in some but not all, and in none.
    undecided : ndarray
        The rows whose set would change if the tolerances were about a hundred times as wide.
    marginal, outliers : ndarray
        The rows of `always` and `sometimes` that have no slack, and those that have some.
    vertex_alpha : ndarray of shape (n_rows,)
        An optimal α that is a vertex of the set of optima, so that few of its entries are strictly between bounds.
    tolerance : float
        How near to the margin a row must be to count as on it, in the unit of the scores.
    """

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
        rows = []
        for name, meaning in meanings.items():
            members = getattr(self, name)
            shown = " ".join(map(str, members[:_ROWS_SHOWN]))
            if len(members) > _ROWS_SHOWN:
                shown += " …"
            rows.append((name, f"{len(members):,}", meaning, shown))
        note = f"On the margin means within {self.tolerance:.0e} of it, in the units of the score."
        return Table("Support vectors", ("set", "size", "meaning", "rows"), rows, (note,))


def support_sets(result: Result) -> SupportAnalysis:
    """Sort the rows by whether they are support vectors in all, some or none of the optima of the result's problem."""
    require_textbook(result.reduction, "analyze_support")
    exact = exact_optimum(result)
    form = exact.reduction.standard_form
    verdict = exact.verdict
    tolerance = margin_tolerance(form, verdict)
    multiplicity = form.sample.multiplicity
    loss = form.loss_of()
    margin_residual = form.margin_residuals(verdict.margins, verdict.answer.epsilon)
    with serial_blas():
        kinds, vertex = _kinds(form, verdict, tolerance, is_generous=False)
        generous_kinds, _ = _kinds(form, verdict, _GENEROUS_FACTOR * tolerance, is_generous=True)
    kinds[generous_kinds != kinds] = _UNDECIDED  # these depend on the tolerances
    if not exact.report.ok:
        kinds[loss.upper > 0] = _UNDECIDED
    # With a strictly convex loss, every support vector has some slack.
    has_slack = (by_row(margin_residual > tolerance, multiplicity) > 0) | (not loss.is_piecewise_linear)
    if multiplicity > 1:
        kinds = _of_differences(kinds.reshape(-1, multiplicity), exact.values.alpha)
        vertex = by_row(vertex * form.signs, multiplicity)
    is_support = (kinds == _ALWAYS) | (kinds == _SOMETIMES)
    return SupportAnalysis(
        always=_indices(kinds == _ALWAYS),
        sometimes=_indices(kinds == _SOMETIMES),
        never=_indices(kinds == _NEVER),
        undecided=_indices(kinds == _UNDECIDED),
        marginal=_indices(is_support & ~has_slack),
        outliers=_indices(is_support & has_slack),
        vertex_alpha=read_only(vertex),
        tolerance=tolerance * form.notation.factor,
    )


def _indices(mask: Vector) -> Indices:
    return read_only(np.flatnonzero(mask))


def _of_differences(kinds: Vector, alpha: Vector) -> Vector:
    """Return each regression row's kind, which depends on whether α⁺ − α⁻ is 0, from the kinds of its two terms.

    In a tube of no width both α⁺ and α⁻ can be positive, which does not tell whether their difference is zero.
    """
    may_cancel = (kinds.min(axis=1) > _NEVER) & (np.abs(alpha) <= _CLEAR * np.abs(alpha).max())
    return np.where(may_cancel, _UNDECIDED, kinds.max(axis=1))


def _kinds(form: StandardForm, verdict: Verdict, tolerance: float, is_generous: bool) -> tuple[Vector, Vector]:
    """Return each term's kind, such as `_ALWAYS`, and an optimal α that is a vertex."""
    alpha = verdict.answer.alpha
    margin_residual = form.margin_residuals(verdict.margins, verdict.answer.epsilon)
    # An optimal α is a slope of the term's loss. So α is zero where the loss is flat, as for a row of weight 0.
    can_be_positive = form.loss_of().slope(margin_residual + tolerance) > 0
    kinds = np.where((margin_residual > tolerance) & can_be_positive, _ALWAYS, _NEVER)
    rows = np.flatnonzero((np.abs(margin_residual) <= tolerance) & can_be_positive)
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
    """Return the kinds of the terms on the margin, and their α at a vertex.

    Equal terms are merged into groups first, since only the total α of a group matters to the other terms.
    """
    sample = form.sample
    alpha = answer.alpha
    X = sample.rows.take(rows) if sample.is_linear else sample.rows_at(rows // sample.multiplicity)
    equal = EqualRows.of(X, form.signs[rows], form.targets[rows])
    leaders, groups = equal.leaders, equal.groups
    count = len(leaders)
    scale = alpha[rows].max() or alpha.max() or 1.0
    bounds = form.loss_of(rows).upper / scale
    upper = equal.sum(bounds)
    totals = equal.sum(alpha[rows]) / scale
    is_zero = totals < NEGLIGIBLE
    totals = np.where(totals > (1 - NEGLIGIBLE) * upper, upper, totals)
    totals[is_zero] = 0
    # A term's α can be zero if its group's total can fall to `spare`, the sum of the bounds of the group's other terms.
    has_duplicates = np.bincount(groups)[groups] > 1
    bound_of_duplicates = upper[groups] - bounds if form.loss.has_box else np.inf
    spare = np.where(has_duplicates, bound_of_duplicates, 0)
    least_spare = np.full(count, np.inf)
    np.minimum.at(least_spare, groups, spare)

    polytope = optimal_alphas(form, answer, rows[leaders], (totals, np.zeros(count), upper), scale, is_generous)
    others = np.full(len(polytope.point) - count, np.inf)  # the multipliers of constraints and of L1's kinks
    widening = _GENEROUS_FACTOR if is_generous else 1
    reached = REACHED * widening
    lowest = polytope.lowest(np.r_[least_spare + reached, others])[:count]
    # A total that no linear program has lowered is still exact, so it has the smaller error.
    error = np.where(lowest < totals - NEGLIGIBLE, reached, NEGLIGIBLE * widening)
    can_be_used = (totals > 0) | polytope.can_leave(np.r_[totals == 0, others == 0])[:count]
    can_be_dropped = (lowest - error)[groups] <= spare
    kinds = np.where(can_be_dropped, _SOMETIMES, _ALWAYS)
    kinds[~can_be_used[groups]] = _NEVER

    random_costs = np.r_[1 + np.random.default_rng(0).random(count), np.zeros(len(others))]
    vertex_totals = polytope.vertex(random_costs)[:count]
    vertex = _filled_in_turn(vertex_totals, groups, np.minimum(bounds, 2 * vertex_totals.max() + 1))
    is_at_upper = vertex > (1 - NEGLIGIBLE) * bounds
    vertex[vertex <= NEGLIGIBLE] = 0
    return kinds, np.where(is_at_upper, form.loss_of(rows).upper, scale * vertex)


def _filled_in_turn(totals: Vector, groups: Indices, capacities: Vector) -> Vector:
    """Divide each group's total among its rows, filling one after another, so that at most one is partly full."""
    left = totals.copy()
    filled = np.zeros(len(groups))
    for row, group in enumerate(groups):
        filled[row] = min(max(left[group], 0), capacities[row])
        left[group] -= filled[row]
    return filled
