"""The checker, which decides whether a point is optimal by bounding its duality gap.

By weak duality, D ≤ P* ≤ P, where P is the objective of any feasible point, D is the dual objective of any feasible
multipliers, and P* is the optimum. So P − D bounds how far a point is from optimal, however the point was found.

Subtracting D from P would cancel nearly all of their digits. The gap is instead computed from the identity

    P − D = [Ω(w) + Ω*(v) − w·v] + Σ αᵢ(ξᵢ − dᵢ) + Σ [lossᵢ(ξᵢ) + φᵢ(αᵢ) − αᵢξᵢ] + μᵀ(h − Aw)

where v = Σαᵢyᵢxᵢ − Aᵀμ, and dᵢ = rᵢ − ε − yᵢf(xᵢ) is the margin residual of term i. The offsets b and ε do not appear
by themselves, because α meets the dual's equalities.

The symbols are those of `standard.form`: Ω is the penalty, Ω* its conjugate, rᵢ the target of term i, φᵢ the conjugate
of its loss, and μ the multipliers of Aw ≤ h. In φ(xᵢ), however, φ is a kernel's feature map.

Each of the four parts is ≥ 0, and measures one KKT condition:

| Part                       | It is ≥ 0 because            | Its condition                                  |
| Ω(w) + Ω*(v) − w·v         | of Fenchel–Young for Ω       | stationarity                                   |
| αᵢ(ξᵢ − dᵢ)                | αᵢ ≥ 0 and ξᵢ ≥ dᵢ           | margin_slackness                               |
| lossᵢ(ξᵢ) + φᵢ(αᵢ) − αᵢξᵢ  | of Fenchel–Young for a loss  | slack_slackness; for p > 1, slack_stationarity |
| μᵀ(h − Aw)                 | μ ≥ 0 and Aw ≤ h             | constraint_slackness                           |

Each part is taken at the largest value that the rounding errors of the margins and of v allow. Those errors follow
the statistical model of `base.roundoff`, not the worst case. `verifier` gives a proof that needs no such model.

Every sum over terms goes through `Segments`, so the same code checks one problem, or all problems of a batch at once.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from svm_cvx.base.arrays import Indices, Vector, tiles
from svm_cvx.base.roundoff import EPS, roundoff
from svm_cvx.base.segments import PerProblem
from svm_cvx.kkt.condition_table import ConditionTable
from svm_cvx.kkt.domain import repaired, scaled_down
from svm_cvx.kkt.evaluation import Evaluation, Evaluator
from svm_cvx.kkt.feasibility import ROWS_AT_ONCE, Multipliers, made_feasible, violations
from svm_cvx.kkt.measure import Expansion, Measurements, has_few_terms, measure, measure_expansion, measure_precisely
from svm_cvx.kkt.report import REQUIREMENTS, Condition, KKTReport
from svm_cvx.kkt.residuals import Residual, Tally, safe_ratio, square
from svm_cvx.kkt.stationarity import PenaltyTerms, is_zero_objective, penalty_terms, represents_zero_w
from svm_cvx.kkt.wording import requirements
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.losses import Loss
from svm_cvx.standard.points import Answer, Iterate

DEFAULT_TOL = 1e-8

# The rounding error of forming and adding the gap's terms, relative to P, for a loss whose condition number is 1.
_TERM_ROUNDOFF = 16 * EPS
# Two scores count as equal if they differ by at most this many rounding-error bounds. It is more than 1 because a score
# has the error of its own sum, and also that of the α in the sum.
_EQUAL_SCORE_ERRORS = 8
_LARGEST_SCORE_NOISE = 1e-9  # scores that differ by more never count as equal, however large their error bounds are
# A gap that exceeds tol by at most this many rounding-error bounds is computed again in extended precision.
# The gap includes one such bound, its actual error can be a second, and the third is a safety margin.
_RECHECK_WITHIN = 3


@dataclass(frozen=True, eq=False)
class Verdict:
    """The result of checking one point.

    The objectives in `report` are in the units of the builder's problem. All else is in the standard form's units.
    """

    answer: Answer
    report: KKTReport
    measured: Measurements
    scale: float  # the denominator of the relative gap, usually |P|
    objective_error: float  # a bound on the rounding error of P
    float64_roundoff: float  # what `report.roundoff` was before any sums were repeated in extended precision
    objectives_are_zero: bool = False  # whether P and D are both 0, to within rounding error
    evaluation: Evaluation | None = None  # CVXPY's values at this point, if the problem is a user's own

    @property
    def margins(self) -> Vector:
        return self.measured.margins

    @property
    def is_constant(self) -> bool:
        """Whether w = 0. With a kernel, w lies in the span of the rows, so w = 0 if every row has the score b."""
        if self.answer.w is not None:
            return not self.answer.w.any()
        differences = np.abs(np.abs(self.margins) - abs(self.answer.b))
        equals_b = differences <= np.minimum(_EQUAL_SCORE_ERRORS * self.measured.errors, _LARGEST_SCORE_NOISE)
        return self.objectives_are_zero or (self.measured.w_squared <= self.measured.w_error and bool(equals_b.all()))

    @property
    def breaks_kkt(self) -> bool:
        """Whether the point is finite, and fails a KKT condition or the gap.

        A verdict can fail without this: for NaN in the point, or for a kernel not known to be positive semidefinite.
        """
        report = self.report
        is_broken = any(not condition for name, condition in report.conditions.items() if name in REQUIREMENTS)
        return (is_broken or not report.gap <= report.tol) and "finite" not in report.conditions

    def with_notes(self, *notes: str) -> Self:
        return replace(self, report=self.report.with_notes(*notes))


def check(
    form: StandardForm,
    answer: Answer,
    tol: float,
    *,
    xi: Vector | None = None,
    beta: Vector | None = None,
    evaluator: Evaluator | None = None,
    float64_only: bool = False,
) -> Verdict:
    """Return the verdict on a complete answer. ξ and β default to the values that make the gap smallest.

    If the form was read from a user's CVXPY problem, `evaluator` gives that problem's values, which must agree with
    the checker's. If the answer may fail only because of rounding error, the margins are computed again in extended
    precision, unless `float64_only` is set.
    """
    with np.errstate(all="ignore"):  # an overflow gives inf or NaN, and either fails
        evaluation = None if evaluator is None else evaluator(answer, tol)
        if not (answer.is_finite and all(np.isfinite(given).all() for given in (xi, beta) if given is not None)):
            unknown = Measurements.unknown(len(form.sample))
            return Verdict(answer, _not_finite(tol), unknown, math.inf, math.inf, 0.0, evaluation=evaluation)
        multipliers = made_feasible(form, answer)
        multipliers, measured = repaired(form, answer, multipliers, measure(form, answer, multipliers))
        if represents_zero_w(form, answer, measured):
            answer = replace(answer, epsilon=0.0)
            measured = measured.at_zero()
        feasible = scaled_down(form, multipliers, measured)
        verdict = Examination(form, answer, *feasible, tol, xi, beta, evaluation).verdict()
        if float64_only or not _needs_precise_sums(verdict):
            return _with_roundoff_note(form, verdict)
        measured = measure_precisely(form, answer, multipliers, measured)
        feasible = scaled_down(form, multipliers, measured)
        precise_verdict = Examination(form, answer, *feasible, tol, xi, beta, evaluation).verdict()
    return _with_roundoff_note(form, replace(precise_verdict, float64_roundoff=verdict.report.roundoff))


def check_expansion(form: StandardForm, expansion: Expansion, answer: Answer, tol: float) -> Verdict:
    """Return the verdict on a kernel model whose w is the given expansion, and not Σαᵢyᵢφ(xᵢ) for the answer's α.

    If that α is optimal then D = P*, so the gap is exactly the amount by which the model misses the optimum.
    """
    with np.errstate(all="ignore"):
        multipliers = made_feasible(form, answer)
        measured = measure_expansion(form, expansion, answer, multipliers)
        return Examination(form, answer, multipliers, measured, tol).verdict()


@dataclass(frozen=True, eq=False)
class BatchVerdict:
    """The result of checking each problem of a batch."""

    reports: list[KKTReport]  # one for each problem
    is_certified: Vector
    measured: Measurements


def check_batch(form: StandardForm, answer: Answer, tol: float, gap_only: bool) -> BatchVerdict:
    """Check all problems of a batch at once, in float64.

    Two kinds of problem are left uncertified even with a small gap, for `check` to look at more closely: those whose
    w may be only rounding error, and those whose P is less accurate than tol. `gap_only` turns both tests off.
    """
    if not answer.is_finite:
        count = form.sample.segments.count
        return BatchVerdict([_not_finite(tol)] * count, np.zeros(count, bool), Measurements.unknown(len(form.sample)))
    with np.errstate(all="ignore"):
        multipliers = made_feasible(form, answer)
        measured = measure(form, answer, multipliers)
        examination = Examination(form, answer, multipliers, measured, tol)
        gap = examination.gap()
        table = examination.conditions(gap)
    is_certified = (gap.relative <= tol) & table.all_hold
    if not gap_only:
        has_accurate_objective = gap.objective_error <= tol * gap.scale
        has_nonzero_w = (measured.w_squared > measured.w_error) & (not gap.objectives_are_zero)
        is_certified &= has_accurate_objective & has_nonzero_w
    return BatchVerdict(examination.reports(gap, table.views()), is_certified, measured)


def _not_finite(tol: float) -> KKTReport:
    """Return the failing report for a point that holds NaN or inf."""
    return KKTReport(math.inf, 0.0, tol, math.inf, -math.inf, {"finite": Condition(math.inf, False)})


def quick_gap(form: StandardForm, iterate: Iterate, tol: float) -> float:
    """Return the relative gap of a solver's point, in float64 only. It serves to record the solver's progress."""
    return check(form, iterate.answer(form), tol, float64_only=True).report.gap


def _with_roundoff_note(form: StandardForm, verdict: Verdict) -> Verdict:
    """Add a note to a certified verdict if its P is 0 to within rounding error, or is less accurate than tol.

    P can be less accurate than the gap, because an error that P and D share cancels in their difference.
    """
    report = verdict.report
    if report.ok and verdict.objectives_are_zero:
        return verdict.with_notes("P and D are 0 to within round-off, so the gap is relative to ½(Σαᵢ‖xᵢ‖)².")
    if not (report.ok and verdict.objective_error > report.tol * verdict.scale):
        return verdict
    error = verdict.objective_error * form.notation.factor
    return verdict.with_notes(f"P and D are known only to ±{error:.1e}: their round-off cancels in the gap.")


def _needs_precise_sums(verdict: Verdict) -> bool:
    """Return whether extended precision could bring the gap under tol, or cheaply make an inaccurate P accurate."""
    report = verdict.report
    if report.gap > report.tol:
        return report.gap <= report.tol + _RECHECK_WITHIN * report.roundoff
    return verdict.objective_error > report.tol * verdict.scale and has_few_terms(verdict.answer)


@dataclass(frozen=True, eq=False)
class Gap:
    """The duality gap and the sums that it was found from, in the standard form's units."""

    relative: PerProblem  # the bound on (P − D)/scale
    roundoff_bound: PerProblem  # the part of `relative` that allows for rounding errors
    primal: PerProblem  # P
    dual: PerProblem  # D
    penalty: PenaltyTerms
    scale: PerProblem  # the denominator of the relative gap, usually |P|
    objective_error: PerProblem  # a bound on the rounding error of P
    objectives_are_zero: bool  # whether P and D are both 0, to within rounding error
    agreement: dict[str, Condition]  # the conditions that CVXPY's values of a user's own problem agree with these


@dataclass(eq=False)
class Examination:
    """The computation of the gap and of the conditions' residuals, from the measurements. An instance is used once.

    P is an upper bound only at a feasible point. So a given ξ is raised until every margin constraint holds, and for
    a hard margin, which has no ξ, (w, b) is multiplied by `feasibility_scale`. With `as_given` neither is done. The
    conditions then describe the user's own numbers, and the gap is no bound.
    """

    form: StandardForm
    answer: Answer
    multipliers: Multipliers
    measured: Measurements
    tol: float
    xi: Vector | None = None
    beta: Vector | None = None
    evaluation: Evaluation | None = None
    as_given: bool = False

    def __post_init__(self) -> None:
        self.segments = self.form.sample.segments
        new_tally = partial(Tally, self.segments)  # a lambda would hold `self`, and so keep a kernel cache in a cycle
        self.tallies = defaultdict(new_tally, dual_feasibility=self.multipliers.outside_box.copy())
        self.slack_cost: PerProblem = 0.0  # Σ lossᵢ(ξᵢ)
        self.conjugate: PerProblem = 0.0  # Σ φᵢ(αᵢ)
        self.roundoff_bound: PerProblem = 0.0  # the most that rounding errors can hide of P − D
        is_rescaled = not (self.form.loss.allows_slack or self.as_given)
        self.feasibility_scale = self._least_feasible_scale() if is_rescaled else 1.0

    def verdict(self) -> Verdict:
        """Return the verdict, for a form that holds a single problem."""
        gap = self.gap()
        [report] = self.reports(gap, [self.conditions(gap).of(0) | gap.agreement])
        return Verdict(
            self.answer,
            report,
            self.measured,
            float(gap.scale),
            float(gap.objective_error),
            report.roundoff,
            gap.objectives_are_zero,
            self.evaluation,
        )

    def gap(self) -> Gap:
        """Return the gap. This also fills `tallies`, so it must be called once, before `conditions`."""
        form = self.form
        answer = self.answer
        measured = self.measured
        multipliers = self.multipliers

        # The rows' parts of P, D and the gap.
        add_rows = self._add_rows_with_slack if form.loss.allows_slack else self._add_rows_without_slack
        dual_linear_term = 0.0  # Σ αᵢrᵢ
        cost_error = 0.0  # the margins' effect on P, to first order: near an optimum αᵢ is the slope of term i's loss
        for span in tiles(len(form.sample), ROWS_AT_ONCE):
            alpha = multipliers.coefficients[span] * form.signs[span]
            add_rows(span, alpha)
            dual_linear_term += self.segments.sum(alpha * form.targets[span], span)
            cost_error += self.segments.dot(alpha, measured.errors[span], span)

        # P and D. They are reported and give the gap its scale, but the gap is not their computed difference.
        penalty = penalty_terms(form, answer, measured, self.feasibility_scale)
        offsets_cost = form.offsets.cost(answer.b, answer.epsilon)
        primal = penalty.value + offsets_cost + self.slack_cost
        magnitude = abs(penalty.value) + abs(offsets_cost) + self.slack_cost  # P, if none of its parts cancelled
        dual = dual_linear_term - self.conjugate - penalty.conjugate - form.constraints.h @ multipliers.mu

        # The absolute gap, as the sum of its nonnegative parts.
        if len(form.constraints):
            self._add_constraints(magnitude)
        self.roundoff_bound += penalty.roundoff_bound
        # In ν-SVR, Σα may fall short of its prescribed value, the mass. Then P − D gains ε times the shortfall.
        self.tallies["mass"].total = abs(answer.epsilon) * multipliers.mass_shortfall
        absolute_gap = penalty.gap + sum(self.tallies[name].total for name in (*self._gap_conditions(), "mass"))

        # The relative gap. Dividing by a lower bound on the scale keeps it an upper bound.
        objective_error = penalty.error + cost_error + self.roundoff_bound + roundoff(len(form.sample)) * magnitude
        scale, least_scale, objectives_are_zero = self._scale(primal, dual, penalty, absolute_gap, objective_error)
        roundoff_bound = safe_ratio(self.roundoff_bound, least_scale) + measured.scaling_error
        roundoff_bound += _TERM_ROUNDOFF * form.loss.condition_number * safe_ratio(magnitude, scale)
        if self.feasibility_scale == math.inf:
            # The hyperplane is not known to separate, so the gap is infinite. If every computed margin is positive,
            # only their rounding errors are to blame.
            roundoff_bound = math.inf if measured.margins.min() > 0 else _TERM_ROUNDOFF
        relative = safe_ratio(absolute_gap, least_scale) + roundoff_bound

        agreement: dict[str, Condition] = {}
        if self.evaluation is not None:  # where CVXPY's objective exceeds P, the gap must cover the difference too
            excess, agreement = self.evaluation.compared(primal, dual, objective_error, scale, self.tol)
            relative += excess
        return Gap(
            relative, roundoff_bound, primal, dual, penalty, scale, objective_error, objectives_are_zero, agreement
        )

    def conditions(self, gap: Gap) -> ConditionTable:
        """Return the residual and the worst rows of each KKT condition, for each problem."""
        formulas = requirements(self.form, self.beta is not None)
        formulas = {name: formulas[name] for name in REQUIREMENTS if name in formulas}  # in the order of a report
        residuals = self._residuals(gap, formulas)
        sizes = np.empty((len(formulas), self.segments.count))
        for row, name in enumerate(formulas):
            sizes[row] = residuals[name].size
        worst_rows = {name: self._worst_rows(name, residuals[name]) for name in formulas if residuals[name].blamed}
        return ConditionTable(self.tol, formulas, sizes, worst_rows)

    def reports(self, gap: Gap, conditions: Sequence[Mapping[str, Condition]]) -> list[KKTReport]:
        """Return a report for each problem, with P and D in the units of the builder's problem."""
        factor = self.form.notation.factor
        numbers = map(self.segments.listed, (gap.relative, gap.roundoff_bound, factor * gap.primal, factor * gap.dual))
        return [
            KKTReport(relative, roundoff_bound, self.tol, primal, dual, own_conditions)
            for relative, roundoff_bound, primal, dual, own_conditions in zip(*numbers, conditions, strict=True)
        ]

    def _scale(
        self, primal: PerProblem, dual: PerProblem, penalty: PenaltyTerms, absolute_gap: PerProblem, error: PerProblem
    ) -> tuple[PerProblem, PerProblem, bool]:
        """Return the denominator of the relative gap, a lower bound on it, and whether P and D are both 0.

        The denominator is |P|, except where P has parts of both signs, and so can be 0 while they are not.
        """
        form = self.form
        if form.penalty.has_linear_term:  # the linear term can cancel the rest of P
            assert self.answer.w is not None
            scale = max(abs(primal), form.penalty.norms(self.answer.w))
            return scale, max(scale - error, 0.0), False
        if not form.offsets.has_cost:  # P is Ω(w) ≥ 0 plus the slacks' cost, so it is at least that cost
            return primal, np.maximum(primal - penalty.error, self.slack_cost), False
        # A computed P of 0 may come from large parts that cancel, so the gap and D must be negligible too.
        largest_objective = np.maximum(abs(primal) + absolute_gap + self.roundoff_bound, abs(dual))
        if self.segments.count == 1 and not form.has_tube and is_zero_objective(form, self.measured, largest_objective):
            scale = square(self.measured.sum_of_norms) / 2  # what ½‖w‖² would be if no terms of w cancelled
            return scale, scale, True
        # Where all targets are 0, the optimal P is −Ω(w). Constraints on w can raise P to 0 while Ω(w) stays large.
        scale = np.maximum(abs(primal), penalty.value * (form.target_size == 0))
        return scale, np.maximum(scale - error, 0.0), False

    def _least_feasible_scale(self) -> float:
        """Return the factor on (w, b) that meets every hard margin, with each margin at the low end of its error."""
        return self.form.loss.feasibility_scale(self.measured.margins - self.measured.errors, self.form.targets)

    def _add_rows_without_slack(self, span: slice, alpha: Vector) -> None:
        """Add these rows of a hard margin. With t the feasibility scale, each adds αᵢ(t·yᵢf(xᵢ) − rᵢ) to the gap."""
        margins = self.measured.margins[span]
        targets = self.form.targets[span]
        rows = np.arange(span.start, span.stop)
        excess = np.where(alpha != 0, alpha * (self.feasibility_scale * margins - targets), 0.0)  # avoids 0·inf
        self.tallies["margin_slackness"].add(np.abs(excess), rows)
        self.tallies["primal_feasibility"].add(1 - margins / targets, rows)
        if self.feasibility_scale < math.inf:  # a row's term is linear in its margin, with the slope t·αᵢ
            self.roundoff_bound += self.feasibility_scale * float(alpha @ self.measured.errors[span])
        for name, given in (("primal_feasibility", self.xi), ("dual_feasibility", self.beta)):
            if given is not None:  # a hard margin has no ξ and no β, so any that are given must be 0
                self.tallies[name].add(np.abs(given[span]), rows)

    def _add_rows_with_slack(self, span: slice, alpha: Vector) -> None:
        """Add these terms' losses to P, their conjugates to D, and their two parts of the gap to the tallies."""
        loss = self.form.loss_of(span)
        error = self.measured.errors[span]
        rows = np.arange(span.start, span.stop)
        margin_residual = self.form.margin_residuals(self.measured.margins[span], self.answer.epsilon, span)
        slack = loss.least_slack(margin_residual)
        if self.xi is not None:
            scale = self.form.residual_scale(self.answer.b, self.answer.epsilon)
            self.tallies["primal_feasibility"].add((slack - self.xi[span]) / scale, rows)
            slack = self.xi[span] if self.as_given else np.maximum(slack, self.xi[span])
        if self.beta is not None:
            self._add_beta(loss, alpha, self.beta[span], rows)
        self.slack_cost += self.segments.sum(loss.value(np.maximum(slack, 0)), span)
        if self.xi is None and self.beta is None:
            # Most terms have α at a bound and lie clearly on that bound's side of the margin. They add exactly 0.
            [unsettled] = (~loss.settled(alpha, margin_residual, error)).nonzero()
            loss = loss.take(unsettled)
            rows = rows[unsettled]
            alpha = alpha[unsettled]
            margin_residual = margin_residual[unsettled]
            slack = slack[unsettled]
            error = error[unsettled]
        conjugate = loss.conjugate(np.maximum(alpha, 0))
        self.conjugate += self.segments.sum(conjugate, rows)
        self.tallies["margin_slackness"].add(np.abs(alpha * (slack - margin_residual)), rows)
        if loss.has_box:  # for the hinge, loss(ξ) + φ(α) − αξ = (C − α)ξ = βξ
            beta = self.beta[span] if self.as_given and self.beta is not None else loss.beta(alpha)
            self.tallies["slack_slackness"].add(np.abs(beta * slack), rows)
        else:
            self.tallies["slack_stationarity"].add(loss.value(np.maximum(slack, 0)) + conjugate - alpha * slack, rows)
        # As a function of its margin residual d, a term adds loss(d) + φ(α) − αd to the gap. That is convex in d, so
        # its largest value over d ± error lies at one end. φ(α) − αd is left out, since it cancels in the differences.
        here, low, high = (
            loss.value(np.maximum(margin_residual + shift, 0)) - alpha * shift for shift in (0.0, -error, error)
        )
        self.roundoff_bound += self.segments.sum(np.maximum(np.maximum(low, high) - here, 0), rows)

    def _add_beta(self, loss: Loss, alpha: Vector, beta: Vector, rows: Indices) -> None:
        """Tally how far a β that the user gave is from α + β = loss′(ξ), and from β ≥ 0."""
        scale = np.where(loss.costs > 0, loss.costs, np.abs(self.answer.alpha).max() or 1.0)
        if loss.has_box:
            self.tallies["slack_stationarity"].add(np.abs(alpha + beta - loss.costs) / scale, rows)
        else:
            # Near p = 1, the residual α + β − loss′(ξ) is large even at a very accurate point. So β is measured by
            # how much it lowers D, in which φ(α + β) takes the place of φ(α).
            alpha = np.maximum(alpha, 0)
            dual_decrease = loss.conjugate(alpha + np.maximum(beta, 0)) - loss.conjugate(alpha)
            self.tallies["slack_slackness"].add(dual_decrease, rows)
        self.tallies["dual_feasibility"].add(-beta / scale, rows)

    def _add_constraints(self, objective: float) -> None:
        """Tally the violations of Aw ≤ h, and add μᵀ(h − Aw) to the gap.

        Each row's product counts by its magnitude, so that a slightly violated row cannot make the gap smaller.
        """
        constraints = self.form.constraints
        w = self.answer.w
        mu = self.multipliers.mu
        assert w is not None
        rows = np.arange(len(constraints))
        self.tallies["constraint_feasibility"].add(violations(self.form, self.answer, objective), rows)
        excess = self.feasibility_scale * (constraints.A @ w) - constraints.h
        self.tallies["constraint_slackness"].add(np.abs(mu * excess), rows)
        sizes = abs(constraints.A) @ np.abs(w) + np.abs(constraints.h)
        self.roundoff_bound += roundoff(len(w)) * float(np.abs(mu) @ sizes)

    def _gap_conditions(self) -> list[str]:
        """Return the names of the conditions whose tallies are parts of the gap."""
        names = list(self.form.loss.gap_conditions)
        if len(self.form.constraints):
            names.append("constraint_slackness")
        return names

    def _residuals(self, gap: Gap, formulas: dict[str, str]) -> dict[str, Residual]:
        """Return each condition's residual.

        A condition that is a part of the gap is measured by that part, relative to the gap's scale. The others are
        measured by their largest relative violation.
        """
        tol = self.tol
        scale = gap.scale
        multipliers = self.multipliers
        found = {name: self.tallies[name].by_total(scale, tol) for name in self._gap_conditions()}
        found["stationarity"] = Residual(np.maximum(safe_ratio(gap.penalty.residual, scale), gap.penalty.excess))
        for name, residual in multipliers.equality_residuals.items():
            found[name] = Residual(np.maximum(residual, safe_ratio(self.tallies[name].total, scale)))
        found |= {name: self.tallies[name].by_largest(tol) for name in formulas if name not in found}
        if len(self.form.constraints) and multipliers.wrong_sign > found["dual_feasibility"].size:
            found["dual_feasibility"] = Residual(multipliers.wrong_sign)
        if not self.form.offsets.has_b:  # without an offset, any b other than 0 is infeasible
            given = found["primal_feasibility"]
            found["primal_feasibility"] = replace(given, size=np.where(self.answer.b != 0, math.inf, given.size))
        return found

    def _worst_rows(self, name: str, residual: Residual) -> dict[int, tuple[int, ...]]:
        """Return the blamed rows of X, or of A, for each problem that has any."""
        multiplicity = 1 if "constraint" in name else self.form.sample.multiplicity
        return {
            problem: tuple(dict.fromkeys(term // multiplicity for term in terms))
            for problem, terms in residual.blamed.items()
        }
