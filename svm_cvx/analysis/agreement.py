"""Whether solutions of one problem agree, as closely as their duality gaps imply.

Pair one solution's w and b with another's α. The gap of that pair is at most the sum of the two solutions' gaps. It is
also a sum of one nonnegative contribution from each row, so every row's contribution has that same limit. This holds
whichever of several optimal α or b a solver chose.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import permutations
from typing import NamedTuple

import numpy as np

from svm_cvx.analysis.sameness import what_differs
from svm_cvx.base.arrays import Vector
from svm_cvx.base.errors import InputError
from svm_cvx.base.roundoff import EPS, roundoff
from svm_cvx.data.terms import by_row
from svm_cvx.kkt.feasibility import made_feasible
from svm_cvx.solving.result import Result

_LAST_BITS = 16 * EPS  # the relative difference that round-off allows between two exact solutions
_B_BITS = 4 * EPS  # the relative error of b, which is rounded a few times when the shift of the rows is undone
# The next two constants are in units of a typical margin residual, `StandardForm.residual_scale`.
_SHIFTS = 4.0 ** np.arange(-25, 25)  # trial shifts of an intercept, from round-off to beyond any score
_DETECTABLE = 0.01  # a support vector counts as compared if a margin this far off would have been caught


@dataclass(frozen=True)
class _Difference:
    """How much two solutions differ in one quantity, how much their gaps allow, and at which row."""

    found: float
    allowed: float
    where: str = ""

    @property
    def excess(self) -> float:
        """The difference as a multiple of what is allowed. Above 1 the solutions disagree."""
        if self.found == 0 or self.allowed == math.inf:
            return 0.0
        return self.found / self.allowed if self.allowed > 0 and self.found < math.inf else math.inf


def dependence_of(results: Sequence[Result]) -> str | None:
    """Return why these answers are not independent, or None. Each is credited to the last method that worked on it."""
    computations: dict[tuple[str, str | None], int] = {}
    for k, result in enumerate(results):
        provenance = result.provenance
        method = provenance.method
        if method is None:
            return f"solution {k} was given, or started from other numbers, so no method is known to have reached it."
        j = computations.setdefault((method, provenance.side), k)  # the first solution from the same computation
        if j != k:
            if provenance.finished_by or results[j].provenance.finished_by:
                return f"{method} finished solutions {j} and {k}. With raw=True each solver answers by itself."
            return f"solutions {j} and {k} are one computation by {method}."
    methods = {method for method, _ in computations}
    return None if len(methods) > 1 else f"{methods.pop()} reached them all."


class Agreement(NamedTuple):
    reasons: tuple[str, ...]  # why the solutions do not agree
    findings: tuple[str, ...]  # the quantities in which they agree
    rows_compared: int


def agreement_of(results: Sequence[Result]) -> Agreement:
    """Compare two or more results for one problem."""
    for other in results[1:]:
        if what := what_differs(results[0].reduction, other.reduction):
            raise InputError(f"The solutions belong to problems that differ in {what}. Solve one problem.")
    reasons = [
        f"solution {k} is not certified: its status is '{result.status}', with a gap of {result.report.gap:.1e}"
        for k, result in enumerate(results)
        if not result.report.ok
    ]
    if any(result.is_conic for result in results):
        return _by_objectives(results, reasons)
    worst: dict[str, tuple[_Difference, int, int]] = {}
    compared = np.zeros(results[0].reduction.standard_form.sample.X.shape[0], bool)
    # A report has the condition "finite" only if its point has NaN or inf.
    finite = [(k, result) for k, result in enumerate(results) if "finite" not in result.report.conditions]
    with np.errstate(all="ignore"):
        for (j, first), (k, second) in permutations(finite, 2):
            pair = _Pair(first, second)
            compared |= pair.compared_rows()
            for name, difference in pair.differences().items():
                if name not in worst or difference.excess > worst[name][0].excess:
                    worst[name] = difference, j, k
    findings = []
    for name, (difference, j, k) in worst.items():
        sizes = f"{difference.found:.1e}, where {difference.allowed:.1e} is allowed"
        if difference.excess <= 1:
            findings.append(f"{name}: ok (off by {sizes})")
        else:
            reasons.append(f"{name}: solutions {j} and {k} differ{difference.where} by {sizes}")
    findings.append(f"{compared.sum():,} support vectors were compared with the other solutions' margins.")
    return Agreement(tuple(reasons), tuple(findings), int(compared.sum()))


def _by_objectives(results: Sequence[Result], reasons: list[str]) -> Agreement:
    """Compare the objectives alone. On the conic route the optimum may not be unique, so a gap limits nothing else."""
    objectives = [result.values.objective for result in results]
    low = int(np.argmin(objectives))
    high = int(np.argmax(objectives))
    size = min(result.values.objective_scale for result in results)
    allowed = size * (results[low].report.tol + results[high].report.tol) + _LAST_BITS * abs(objectives[low])
    sizes = f"{objectives[high] - objectives[low]:.1e}, where {allowed:.1e} is allowed"
    findings = ["On the conic route only the objectives are compared."]
    if objectives[high] - objectives[low] <= allowed:
        findings.insert(0, f"objective: ok (off by {sizes})")
    else:
        reasons = [*reasons, f"objective: solutions {low} and {high} differ by {sizes}"]
    return Agreement(tuple(reasons), tuple(findings), 0)


class _Pair:
    """Two solutions, of which the first one's w and b are tested against the second one's α."""

    def __init__(self, first: Result, second: Result) -> None:
        self.form = first.reduction.standard_form
        self.support = second.standard_values.supporting_rows()
        self.first = first.verdict
        self.second = second.verdict
        results = (first, second)
        verdicts = (self.first, self.second)
        self.loss = self.form.loss_of()
        feasible = made_feasible(second.reduction.standard_form, self.second.answer)
        self.alpha = feasible.coefficients * self.form.signs  # the α from which the checker computed D
        # No solution is allowed more than its `tol`. Otherwise a large gap would excuse any difference.
        size = min(verdict.scale for verdict in verdicts)
        self.tol = first.report.tol + second.report.tol
        self.gap = size * sum(min(_gap_bound(result), result.report.tol) + _LAST_BITS for result in results)
        self.rescaling_error = sum(min(_infeasibility(result), result.report.tol) for result in results) + _LAST_BITS
        if first.report.ok and second.report.ok:
            self.gap += _saving_from_violation(first, second) + _saving_from_violation(second, first)
            self.gap += sum(verdict.scale * verdict.report.gap for verdict in verdicts if verdict.objectives_are_zero)
        self.objective_error = sum(verdict.objective_error for verdict in verdicts)
        self.score_errors = self.first.measured.errors + self.second.measured.errors
        self.norm = math.sqrt(self.second.measured.w_squared + self.second.measured.w_error)
        self.residual_scale = self.form.residual_scale(self.second.answer.b, self.second.answer.epsilon)

    def differences(self) -> dict[str, _Difference]:
        """Return the difference in each quantity that the gaps limit, by the quantity's name."""
        first, second = self.first, self.second
        form = self.form
        in_objective = abs(first.report.primal_objective - second.report.primal_objective)
        found = {"objective": _Difference(in_objective, form.notation.factor * (self.gap + self.objective_error))}
        if not form.penalty.is_strongly_convex:  # a small gap then does not imply a nearby w
            return found
        one, other = first.answer, second.answer
        # By strong convexity, each solution has l2·‖w − w*‖² ≤ 2·(its own gap).
        allowed_in_w = 2 * math.sqrt(self.gap / np.min(form.penalty.l2))
        allowed_in_w += self.rescaling_error * self.norm
        moved = np.abs(form.signs * (first.margins - second.margins) - (one.b - other.b))  # the difference in w·xᵢ
        if one.w is not None and other.w is not None:
            found["w"] = _Difference(float(np.linalg.norm(one.w - other.w)), allowed_in_w)
        else:
            allowed = allowed_in_w * np.sqrt(np.abs(form.sample.embedding.diagonal)) + self.score_errors
            term = int(np.where(moved > 0, moved / allowed, 0).argmax())
            found["scores"] = _Difference(float(moved[term]), float(allowed[term]), self._at(term))
        intercepts = [form.offsets.intercepts(each.b, each.epsilon) for each in (one, other)]
        for column, ours, theirs in zip(form.offsets.columns(form.signs).T, *intercepts, strict=True):
            width = self._largest_shift(column, moved) + self._largest_shift(-column, moved)
            width += _B_BITS * (abs(one.b) + abs(one.epsilon))
            name = "offsets" if form.offsets.has_epsilon else "b"
            difference = _Difference(abs(ours - theirs), width)
            found[name] = max(difference, found.get(name, difference), key=lambda each: each.excess)
        gap_terms = self._gap_terms(form.margin_residuals(first.margins, one.epsilon))
        term = int(gap_terms.argmax())
        found["support sets"] = _Difference(max(float(gap_terms[term]), 0.0), self.gap, self._at(term))
        return found

    def compared_rows(self) -> Vector:
        """Return a mask of the support vectors whose α is so large that a wrong margin there would be caught."""
        alpha = by_row(self.alpha, self.form.sample.multiplicity)
        is_detectable = alpha * _DETECTABLE * self.residual_scale > self.gap
        is_support = np.isin(np.arange(len(alpha)), self.support)
        return is_support & is_detectable & self.form.penalty.is_strongly_convex

    def _at(self, term: int) -> str:
        return f" at row {term // self.form.sample.multiplicity}"

    def _gap_terms(self, margin_residuals: Vector) -> Vector:
        """Return each term's contribution to the gap, at the most favourable rounding of its margin residual.

        A contribution is zero where the margin residual and α are complementary.
        """
        ends = (margin_residuals + k * self.score_errors for k in (-1, 0, 1))
        return np.min([self.loss.fenchel_young(self.alpha, end, self.tol) for end in ends], axis=0)

    def _largest_shift(self, column: Vector, moved: Vector) -> float:
        """Return how far the second solution's intercept can move before one term's contribution exceeds the gap.

        `column` holds each margin's change for a unit move, and `moved` how much the solutions differ in each w·xᵢ.
        """
        margin_residuals = self.form.margin_residuals(self.second.margins, self.second.answer.epsilon)
        for shift in self.residual_scale * _SHIFTS:
            exceeds_gap = (self._gap_terms(margin_residuals - shift * column) > self.gap) & (column != 0)
            if exceeds_gap.any():
                return float(shift + (moved + self.score_errors)[exceeds_gap].min())
        return math.inf


def _saving_from_violation(violating: Result, other: Result) -> float:
    """Return what one solution saves by violating the constraints within tolerance, at the other's multipliers."""
    constraints = other.reduction.standard_form.constraints
    w = violating.verdict.answer.w
    if w is None or len(constraints) == 0:
        return 0.0
    excess = constraints.A @ w - constraints.h
    mu = other.verdict.answer.mu
    error = roundoff(len(w)) * (abs(constraints.A) @ np.abs(w) + np.abs(constraints.h))
    return float(np.maximum(mu * excess, 0).sum() + np.abs(mu) @ error)


def _gap_bound(result: Result) -> float:
    """Return the relative gap, plus what infeasibility within tolerance can take off the objective."""
    return result.report.gap + 2 * _infeasibility(result)


def _infeasibility(result: Result) -> float:
    conditions = result.report.conditions
    return sum(condition.residual for name, condition in conditions.items() if name.endswith("feasibility"))
