"""The certificate: P − D as a sum of terms that are each ≥ 0 and each one KKT condition.

    P − D = [Ω(w) + Ω*(v) − w·v] + Σ αᵢ(ξᵢ − dᵢ) + Σ [lossᵢ(ξᵢ) + φᵢ(αᵢ) − αᵢξᵢ] + μᵀ(h − Aw)

with v = Σαᵢyᵢxᵢ − Aᵀμ and the margin residuals dᵢ = rᵢ − ε − yᵢf(xᵢ). Summing these cancels nothing,
unlike subtracting D from P. Each is taken at the worst that round-off allows.

Every sum over terms goes through `Segments`, so the same lines judge one problem, or all of a batch at once.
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
from svm_cvx.kkt.stationarity import PenaltyTerms, is_roundoff, penalty_terms, stands_for_zero
from svm_cvx.kkt.wording import requirements
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.losses import Loss
from svm_cvx.standard.points import Answer, Iterate

DEFAULT_TOL = 1e-8

_TERM_ROUNDOFF = 16 * EPS  # of forming and adding the terms, relative to P, for a well-conditioned loss
_NO_SCORE = 1e-9  # of the margin: larger scores are never put down to round-off
_SAME_SCORE = 8  # errors apart: a score has its own error, and that of the α that made it
# A gap that exceeds tol by at most this many rounding-error bounds is computed again with more exact sums.
# One is for the bound that the gap includes, one for the error itself, and one is to spare.
_RECHECK_WITHIN = 3


@dataclass(frozen=True, eq=False)
class Verdict:
    """The report's objectives are the user's. All else is in the standard form's units."""

    answer: Answer
    report: KKTReport
    measured: Measurements
    scale: float  # what the gap is relative to
    objective_error: float  # how far round-off can have moved P
    float64_roundoff: float  # the rounding-error bound before any more exact sums
    vanishes: bool = False  # whether P and D are both 0, to within round-off
    evaluation: Evaluation | None = None  # of the user's own problem

    @property
    def margins(self) -> Vector:
        return self.measured.margins

    @property
    def is_constant(self) -> bool:
        """Whether w = 0. With a kernel w lies in the span of the rows, so it is 0 if they all have the score b."""
        if self.answer.w is not None:
            return not self.answer.w.any()
        apart = np.abs(np.abs(self.margins) - abs(self.answer.b))
        is_roundoff = apart <= np.minimum(_SAME_SCORE * self.measured.errors, _NO_SCORE)
        return self.vanishes or (self.measured.w_squared <= self.measured.w_error and bool(is_roundoff.all()))

    @property
    def breaks_kkt(self) -> bool:
        """Whether a finite point is at fault. A verdict can also fail for NaN, or for a premise such as the kernel."""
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
    """Judge the answer. ξ and β default to the best values for it.

    If the form was read from a user's own problem, `evaluator` gives that problem's values, and they must agree.
    If round-off alone may be why it fails, the data are read again with more exact sums, unless `float64_only`.
    """
    with np.errstate(all="ignore"):  # an overflow gives inf or NaN, and either fails
        evaluation = None if evaluator is None else evaluator(answer, tol)
        if not (answer.is_finite and all(np.isfinite(v).all() for v in (xi, beta) if v is not None)):
            unknown = Measurements.unknown(len(form.sample))
            return Verdict(answer, _not_finite(tol), unknown, math.inf, math.inf, 0.0, evaluation=evaluation)
        multipliers = made_feasible(form, answer)
        multipliers, measured = repaired(form, answer, multipliers, measure(form, answer, multipliers))
        if stands_for_zero(form, answer, measured):
            answer, measured = replace(answer, epsilon=0.0), measured.at_zero()
        verdict = Examination(
            form, answer, *scaled_down(form, multipliers, measured), tol, xi, beta, evaluation
        ).verdict()
        if float64_only or not _needs_precise_sums(verdict):
            return _with_roundoff_note(form, verdict)
        measured = measure_precisely(form, answer, multipliers, measured)
        closer = Examination(
            form, answer, *scaled_down(form, multipliers, measured), tol, xi, beta, evaluation
        ).verdict()
    return _with_roundoff_note(form, replace(closer, float64_roundoff=verdict.report.roundoff))


def check_expansion(form: StandardForm, expansion: Expansion, answer: Answer, tol: float) -> Verdict:
    """Judge a kernel model whose w is this expansion, and not the one that the answer's α gives.

    With an optimal α, the gap is the model's true excess over the optimum.
    """
    with np.errstate(all="ignore"):
        multipliers = made_feasible(form, answer)
        measured = measure_expansion(form, expansion, answer, multipliers)
        return Examination(form, answer, multipliers, measured, tol).verdict()


@dataclass(frozen=True, eq=False)
class BatchVerdict:
    reports: list[KKTReport]  # for each problem
    is_certified: Vector
    measured: Measurements


def check_batch(form: StandardForm, answer: Answer, tol: float, gap_only: bool) -> BatchVerdict:
    """Judge each problem of a batch.

    A problem does not count as certified if round-off could account for all of its w, or leaves its P less accurate
    than tol: it then needs `check`. With `gap_only`, neither matters.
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
        has_nonzero_w = (measured.w_squared > measured.w_error) & (not gap.vanishes)
        is_certified &= has_accurate_objective & has_nonzero_w
    return BatchVerdict(examination.reports(gap, table.views()), is_certified, measured)


def _not_finite(tol: float) -> KKTReport:
    return KKTReport(math.inf, 0.0, tol, math.inf, -math.inf, {"finite": Condition(math.inf, False)})


def quick_gap(form: StandardForm, iterate: Iterate, tol: float) -> float:
    """The relative gap of a solver's point, in float64 only, for the record of its progress."""
    return check(form, iterate.answer(form), tol, float64_only=True).report.gap


def _with_roundoff_note(form: StandardForm, verdict: Verdict) -> Verdict:
    """A certified point's P can be known less well than its gap."""
    report, error = verdict.report, verdict.objective_error
    if report.ok and verdict.vanishes:
        return verdict.with_notes("P and D are 0 to within round-off, so the gap is relative to ½(Σαᵢ‖xᵢ‖)².")
    if not (report.ok and error > report.tol * verdict.scale):
        return verdict
    error *= form.notation.factor
    return verdict.with_notes(f"P and D are known only to ±{error:.1e}: their round-off cancels in the gap.")


def _needs_precise_sums(verdict: Verdict) -> bool:
    """Whether more exact sums could bring the gap under tol, or cheaply make an inaccurate P accurate."""
    report = verdict.report
    if report.gap > report.tol:
        return report.gap <= report.tol + _RECHECK_WITHIN * report.roundoff
    return verdict.objective_error > report.tol * verdict.scale and has_few_terms(verdict.answer)


@dataclass(frozen=True, eq=False)
class Gap:
    """The sums of an examination, in the standard form's units."""

    relative: PerProblem
    roundoff_bound: PerProblem  # the part of `relative` that allows for rounding errors
    primal: PerProblem
    dual: PerProblem
    penalty: PenaltyTerms
    scale: PerProblem
    objective_error: PerProblem
    vanishes: bool
    agreement: dict[str, Condition]  # with the evaluation of the user's own problem


@dataclass(eq=False)
class Examination:
    """The terms of the gap and the conditions' residuals, from the measurements.

    For the gap, ξ is raised, or where there is none (w, b) is scaled up, until the primal is feasible.
    With `as_given` neither is, and only the conditions have a meaning.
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
        self.slack_cost: PerProblem = 0.0
        self.conjugate: PerProblem = 0.0
        self.roundoff_bound: PerProblem = 0.0
        # The whole sample's margins are needed only where there is no slack.
        is_rescaled = not (self.form.loss.allows_slack or self.as_given)
        self.feasibility_scale = self._least_feasible_scale() if is_rescaled else 1.0

    def verdict(self) -> Verdict:
        """The verdict on a form that is one problem."""
        gap = self.gap()
        [report] = self.reports(gap, [self.conditions(gap).of(0) | gap.agreement])
        sizes = float(gap.scale), float(gap.objective_error)
        return Verdict(self.answer, report, self.measured, *sizes, report.roundoff, gap.vanishes, self.evaluation)

    def gap(self) -> Gap:
        form, answer, measured, multipliers = self.form, self.answer, self.measured, self.multipliers
        add_rows = self._add_rows_with_slack if form.loss.allows_slack else self._add_rows_without_slack
        gain = cost_error = 0.0
        for span in tiles(len(form.sample), ROWS_AT_ONCE):
            alpha = multipliers.coefficients[span] * form.signs[span]
            add_rows(span, alpha)
            gain += self.segments.sum(alpha * form.targets[span], span)
            cost_error += self.segments.dot(alpha, measured.errors[span], span)
        penalty = penalty_terms(form, answer, measured, self.feasibility_scale)
        offsets_cost = form.offsets.cost(answer.b, answer.epsilon)
        primal = penalty.value + offsets_cost + self.slack_cost
        magnitude = abs(penalty.value) + abs(offsets_cost) + self.slack_cost
        dual = gain - self.conjugate - penalty.conjugate - form.constraints.h @ multipliers.mu
        if len(form.constraints):
            self._add_constraints(magnitude)
        self.roundoff_bound += penalty.roundoff_bound
        self.tallies["mass"].total = abs(answer.epsilon) * multipliers.unspent
        terms = penalty.gap + sum(self.tallies[name].total for name in (*self._terms_of_rows(), "mass"))
        objective_error = penalty.error + cost_error + self.roundoff_bound + roundoff(len(form.sample)) * magnitude
        scale, least, vanishes = self._scale(primal, dual, penalty, terms, objective_error)
        roundoff_bound = safe_ratio(self.roundoff_bound, least) + measured.scaling_error
        roundoff_bound += _TERM_ROUNDOFF * form.loss.condition_number * safe_ratio(magnitude, scale)
        if self.feasibility_scale == math.inf:  # if every margin is positive, round-off alone hides that it separates
            roundoff_bound = math.inf if measured.margins.min() > 0 else _TERM_ROUNDOFF
        relative = safe_ratio(terms, least) + roundoff_bound
        agreement: dict[str, Condition] = {}
        if self.evaluation is not None:  # if the user's own objective is the larger, the gap must bound that
            excess, agreement = self.evaluation.compared(primal, dual, objective_error, scale, self.tol)
            relative += excess
        return Gap(relative, roundoff_bound, primal, dual, penalty, scale, objective_error, vanishes, agreement)

    def conditions(self, gap: Gap) -> ConditionTable:
        words = requirements(self.form, self.beta is not None)
        words = {name: words[name] for name in REQUIREMENTS if name in words}  # in the order of a report
        residuals = self._residuals(gap, words)
        sizes = np.empty((len(words), self.segments.count))
        for row, name in enumerate(words):
            sizes[row] = residuals[name].size
        worst_rows = {name: self._worst_rows(name, residuals[name]) for name in words if residuals[name].blamed}
        return ConditionTable(self.tol, words, sizes, worst_rows)

    def reports(self, gap: Gap, conditions: Sequence[Mapping[str, Condition]]) -> list[KKTReport]:
        """A report for each problem."""
        factor = self.form.notation.factor
        numbers = map(self.segments.listed, (gap.relative, gap.roundoff_bound, factor * gap.primal, factor * gap.dual))
        return [
            KKTReport(relative, roundoff_bound, self.tol, primal, dual, own)
            for relative, roundoff_bound, primal, dual, own in zip(*numbers, conditions, strict=True)
        ]

    def _scale(
        self, primal: PerProblem, dual: PerProblem, penalty: PenaltyTerms, terms: PerProblem, error: PerProblem
    ) -> tuple[PerProblem, PerProblem, bool]:
        """What the gap is relative to; the least that this can be; and whether P and D vanish."""
        form = self.form
        if form.penalty.has_linear_term:  # P can pass through 0 as a sum of parts that do not
            assert self.answer.w is not None
            scale = max(abs(primal), form.penalty.norms(self.answer.w))
            return scale, max(scale - error, 0.0), False
        if not form.offsets.has_cost:
            return primal, np.maximum(primal - penalty.error, self.slack_cost), False
        # P can round to 0 when its large terms cancel, so D must be negligible too.
        largest_objective = np.maximum(abs(primal) + terms + self.roundoff_bound, abs(dual))
        if self.segments.count == 1 and not form.has_tube and is_roundoff(form, self.measured, largest_objective):
            return square(self.measured.sum_of_norms) / 2, square(self.measured.sum_of_norms) / 2, True
        # Without targets the optimal P is −Ω(w). Constraints can raise it through 0, but not Ω(w) with it.
        scale = np.maximum(abs(primal), penalty.value * (form.target_size == 0))
        return scale, np.maximum(scale - error, 0.0), False

    def _least_feasible_scale(self) -> float:
        return self.form.loss.feasibility_scale(self.measured.margins - self.measured.errors, self.form.targets)

    def _add_rows_without_slack(self, span: slice, alpha: Vector) -> None:
        margins, targets = self.measured.margins[span], self.form.targets[span]
        rows = np.arange(span.start, span.stop)
        excess = np.where(alpha != 0, alpha * (self.feasibility_scale * margins - targets), 0.0)
        self.tallies["margin_slackness"].add(np.abs(excess), rows)
        self.tallies["primal_feasibility"].add(1 - margins / targets, rows)
        if self.feasibility_scale < math.inf:
            self.roundoff_bound += self.feasibility_scale * float(alpha @ self.measured.errors[span])
        for name, given in (("primal_feasibility", self.xi), ("dual_feasibility", self.beta)):
            if given is not None:  # the problem has neither, so only zeros will do
                self.tallies[name].add(np.abs(given[span]), rows)

    def _add_rows_with_slack(self, span: slice, alpha: Vector) -> None:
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
        if self.xi is None and self.beta is None:  # most rows lie clearly on their proper side, and add nothing
            [live] = (~loss.settled(alpha, margin_residual, error)).nonzero()
            loss, rows = loss.take(live), rows[live]
            alpha, margin_residual, slack, error = alpha[live], margin_residual[live], slack[live], error[live]
        conjugate = loss.conjugate(np.maximum(alpha, 0))
        self.conjugate += self.segments.sum(conjugate, rows)
        self.tallies["margin_slackness"].add(np.abs(alpha * (slack - margin_residual)), rows)
        if loss.has_box:  # there loss(ξ) + φ(α) − αξ is βξ
            beta = self.beta[span] if self.as_given and self.beta is not None else loss.beta(alpha)
            self.tallies["slack_slackness"].add(np.abs(beta * slack), rows)
        else:
            self.tallies["slack_stationarity"].add(loss.value(np.maximum(slack, 0)) + conjugate - alpha * slack, rows)
        # A row's term of the gap is convex in its margin, so its worst case lies at one end of the error.
        here, low, high = (loss.value(np.maximum(margin_residual + e, 0)) - alpha * e for e in (0.0, -error, error))
        self.roundoff_bound += self.segments.sum(np.maximum(np.maximum(low, high) - here, 0), rows)

    def _add_beta(self, loss: Loss, alpha: Vector, beta: Vector, rows: Indices) -> None:
        scale = np.where(loss.costs > 0, loss.costs, np.abs(self.answer.alpha).max() or 1.0)
        if loss.has_box:
            self.tallies["slack_stationarity"].add(np.abs(alpha + beta - loss.costs) / scale, rows)
        else:  # α + β − loss′(ξ) is useless for a nearly linear loss, so take what this β costs the dual
            alpha = np.maximum(alpha, 0)
            lost = loss.conjugate(alpha + np.maximum(beta, 0)) - loss.conjugate(alpha)
            self.tallies["slack_slackness"].add(lost, rows)
        self.tallies["dual_feasibility"].add(-beta / scale, rows)

    def _add_constraints(self, objective: float) -> None:
        constraints = self.form.constraints
        w, mu = self.answer.w, self.multipliers.mu
        assert w is not None
        rows = np.arange(len(constraints))
        self.tallies["constraint_feasibility"].add(violations(self.form, self.answer, objective), rows)
        excess = self.feasibility_scale * (constraints.A @ w) - constraints.h
        self.tallies["constraint_slackness"].add(np.abs(mu * excess), rows)
        sizes = abs(constraints.A) @ np.abs(w) + np.abs(constraints.h)
        self.roundoff_bound += roundoff(len(w)) * float(np.abs(mu) @ sizes)

    def _terms_of_rows(self) -> list[str]:
        """The conditions whose residuals, row by row, are terms of the gap."""
        names = list(self.form.loss.gap_conditions)
        if len(self.form.constraints):
            names.append("constraint_slackness")
        return names

    def _residuals(self, gap: Gap, words: dict[str, str]) -> dict[str, Residual]:
        tol, scale, penalty, multipliers = self.tol, gap.scale, gap.penalty, self.multipliers
        found = {name: self.tallies[name].by_total(scale, tol) for name in self._terms_of_rows()}
        found["stationarity"] = Residual(np.maximum(safe_ratio(penalty.residual, scale), penalty.excess))
        for name, miss in multipliers.misses.items():
            found[name] = Residual(np.maximum(miss, safe_ratio(self.tallies[name].total, scale)))
        found |= {name: self.tallies[name].by_largest(tol) for name in words if name not in found}
        if len(self.form.constraints) and multipliers.wrong_sign > found["dual_feasibility"].size:
            found["dual_feasibility"] = Residual(multipliers.wrong_sign)
        if not self.form.offsets.has_b:
            given = found["primal_feasibility"]
            found["primal_feasibility"] = replace(given, size=np.where(self.answer.b != 0, math.inf, given.size))
        return found

    def _worst_rows(self, name: str, residual: Residual) -> dict[int, tuple[int, ...]]:
        """For each problem that has any, the rows of the terms that are blamed."""
        times = 1 if "constraint" in name else self.form.sample.multiplicity
        return {k: tuple(dict.fromkeys(term // times for term in terms)) for k, terms in residual.blamed.items()}
