"""The certificate: P − D as a sum of terms that are each ≥ 0 and each one KKT condition.

    P − D = ½‖w − v‖² + Σ αᵢ(yᵢf(xᵢ) − 1 + ξᵢ) + Σ [Cᵢξᵢᵖ + φᵢ(αᵢ) − αᵢξᵢ] + μᵀ(h − Aw)

Summing these cancels nothing, unlike subtracting D from P. Each is taken at the worst that round-off allows.
"""

import math
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from svm_cvx.base.arrays import Indices, Vector, smallest, squared_norms, tiles
from svm_cvx.base.roundoff import EPS, roundoff
from svm_cvx.data.loss import Loss
from svm_cvx.data.points import Answer
from svm_cvx.data.svm import SVM
from svm_cvx.kkt.measure import Measurements, measure
from svm_cvx.kkt.report import MEANINGS, Condition, KKTReport

_TILE = 2**15
_BLAMED = 5
_NOISE = 1e-12  # rows with a smaller residual are not worth naming


@dataclass(frozen=True, eq=False)
class Verdict:
    answer: Answer
    report: KKTReport
    margins: Vector
    norm: float  # ‖w‖


@dataclass
class _Tally:
    """The residuals of one condition, gathered tile by tile."""

    total: float = 0.0
    worst: list[tuple[float, int]] = field(default_factory=list)

    def add(self, residuals: Vector, rows: Indices) -> None:
        residuals = np.where(np.isnan(residuals), np.inf, np.maximum(residuals, 0))
        self.total += float(residuals.sum())
        self.worst += [(float(residuals[i]), int(rows[i])) for i in smallest(-residuals, _BLAMED)]

    @property
    def largest(self) -> float:
        return max(self.worst, default=(0.0, 0))[0]

    def condition(self, size: float, unit: float, tol: float) -> Condition:
        ranked = sorted(self.worst, key=lambda entry: -entry[0])[:_BLAMED]
        rows = tuple(row for residual, row in ranked if residual > min(_NOISE, tol / _BLAMED) * unit)
        return _condition(size, unit, tol, rows)


def _share(size: float, unit: float) -> float:
    share = 0.0 if size == 0 else size / unit if unit > 0 else math.inf
    return math.inf if math.isnan(share) else float(share)


def _condition(size: float, unit: float, tol: float, rows: tuple[int, ...] = ()) -> Condition:
    return Condition(_share(size, unit), _share(size, unit) <= tol, rows)


def examine(svm: SVM, answer: Answer, tol: float, xi: Vector | None = None, beta: Vector | None = None) -> Verdict:
    """Judge the answer as it is. ξ and β default to the best values for it."""
    if not (answer.is_finite and all(np.isfinite(v).all() for v in (xi, beta) if v is not None)):
        report = KKTReport(math.inf, 0.0, tol, math.inf, -math.inf, {"finite": Condition(math.inf, False)})
        return Verdict(answer, report, np.full(len(svm.sample), np.nan), math.nan)
    with np.errstate(all="ignore"):  # an overflow gives inf or NaN, and either fails
        return _Examination(svm, answer, tol).verdict(xi, beta)


class _Examination:
    def __init__(self, svm: SVM, answer: Answer, tol: float) -> None:
        self.svm, self.answer, self.tol = svm, answer, tol
        self.tallies: defaultdict[str, _Tally] = defaultdict(_Tally)
        self.conditions: dict[str, Condition] = {}
        self.slack_cost = self.conjugate = self.allowance = 0.0
        self.alpha_unit = float(max(answer.alpha.max(), -answer.alpha.min()))

    def verdict(self, xi: Vector | None, beta: Vector | None) -> Verdict:
        svm, own = self.svm, self.svm.restrictions
        coefficients, total = self._feasible_coefficients()
        mu = np.maximum(self.answer.mu, own.lower)
        seen = measure(svm, self.answer, coefficients, mu, total)
        stretch = self._stretch(seen) if svm.is_hard else 1.0
        for span in tiles(len(coefficients), _TILE):
            alpha = np.abs(coefficients[span])
            if svm.is_hard:
                self._add_hard_rows(span, alpha, seen, stretch, xi, beta)
            else:
                self._add_soft_rows(span, alpha, seen, xi, beta)
        primal = stretch**2 * seen.w_squared / 2 + self.slack_cost
        dual = total - self.conjugate - seen.v_squared / 2 - float(own.h @ mu)
        if len(own):
            self._add_restrictions(mu, stretch, primal)
        terms = self._stationarity(seen, stretch) + self._judge_rows(primal)
        self.conditions["stationarity"] = _condition(seen.drift**2 / 2, primal, self.tol)
        allowance = _share(self.allowance, primal) + (16 * svm.p * EPS if primal > 0 else 0.0)
        conditions = {name: self.conditions[name] for name in MEANINGS if name in self.conditions}
        report = KKTReport(_share(terms, primal) + allowance, allowance, self.tol, primal, dual, conditions)
        return Verdict(self.answer, report, seen.margins, math.sqrt(seen.w_squared))

    def _feasible_coefficients(self) -> tuple[Vector, float]:
        """αᵢyᵢ and Σαᵢ, after clipping α to its box and scaling the heavier class down. Only then is D a bound."""
        sample, alpha = self.svm.sample, self.answer.alpha
        coefficients = np.empty(len(alpha))
        masses, imbalances = [], []
        for span in tiles(len(alpha), _TILE):
            upper = np.inf if self.svm.is_hard else self.svm.loss(span).upper
            clipped = np.minimum(np.maximum(alpha[span], 0), upper)
            outside = np.flatnonzero(clipped != alpha[span])
            self.tallies["dual_feasibility"].add(np.abs(clipped - alpha[span])[outside], span.start + outside)
            coefficients[span] = clipped * sample.signs[span]
            masses.append(clipped.sum())
            imbalances.append(coefficients[span].sum())
        total, imbalance = float(np.sum(masses)), float(np.sum(imbalances))
        if not sample.fit_intercept:
            return coefficients, total
        self.conditions["balance"] = _condition(abs(imbalance), total, self.tol)
        # An imbalance within the sums' own round-off is covered by the allowances.
        if abs(imbalance) > 2 * EPS * total:
            heavier = sample.signs == np.sign(imbalance)
            factor = max(total - abs(imbalance), 0.0) / (total + abs(imbalance))
            np.multiply(coefficients, factor, out=coefficients, where=heavier)
            total -= abs(imbalance)
        return coefficients, total

    def _stretch(self, seen: Measurements) -> float:
        """What (w, b) must be multiplied by for every hard margin to reach 1."""
        lowest = float((seen.margins - seen.errors).min())
        return max(1.0, 1 / lowest) if lowest > 0 else math.inf

    def _add_hard_rows(
        self,
        span: slice,
        alpha: Vector,
        seen: Measurements,
        stretch: float,
        xi: Vector | None,
        beta: Vector | None,
    ) -> None:
        margins, rows = seen.margins[span], np.arange(span.start, span.stop)
        excess = np.where(alpha > 0, alpha * (stretch * margins - 1), 0.0)
        self.tallies["margin_slackness"].add(excess, rows)
        self.tallies["primal_feasibility"].add(1 - margins, rows)
        self.allowance += stretch * float(alpha @ seen.errors[span]) if stretch < math.inf else 0.0
        for name, given in (("primal_feasibility", xi), ("dual_feasibility", beta)):
            if given is not None:  # the hard margin has neither, so only zeros will do
                self.tallies[name].add(np.abs(given[span]), rows)

    def _add_soft_rows(
        self, span: slice, alpha: Vector, seen: Measurements, xi: Vector | None, beta: Vector | None
    ) -> None:
        loss, deficit, error = self.svm.loss(span), 1 - seen.margins[span], seen.errors[span]
        slack = np.maximum(deficit, 0)
        rows = np.arange(span.start, span.stop)
        if xi is not None:
            self.tallies["primal_feasibility"].add(slack - xi[span], rows)
            slack = np.maximum(slack, xi[span])
        if beta is not None:
            self._add_beta(loss, alpha, beta[span], rows)
        self.slack_cost += float(loss.value(slack).sum())
        if xi is None:  # most rows are clearly on their proper side, and add exactly nothing
            settled = (alpha == 0) & (deficit <= -error)
            if loss.p == 1:
                settled |= (alpha == loss.costs) & (deficit >= error)
            live = np.flatnonzero(~settled)
            loss, rows = loss.take(live), rows[live]
            alpha, deficit, slack, error = alpha[live], deficit[live], slack[live], error[live]
        conjugate = loss.conjugate(alpha)
        self.conjugate += float(conjugate.sum())
        self.tallies["margin_slackness"].add(alpha * (slack - deficit), rows)
        name = "slack_slackness" if loss.p == 1 else "slack_stationarity"
        self.tallies[name].add(loss.value(slack) + conjugate - alpha * slack, rows)
        # A row's share is convex in its margin, so its worst case lies at one end of the error.
        here, low, high = (loss.value(np.maximum(deficit + e, 0)) - alpha * e for e in (0.0, -error, error))
        self.allowance += float(np.maximum(np.maximum(low, high) - here, 0).sum())

    def _add_beta(self, loss: Loss, alpha: Vector, beta: Vector, rows: Indices) -> None:
        if loss.p == 1:
            unit = np.where(loss.costs > 0, loss.costs, self.alpha_unit)
            self.tallies["beta"].add(np.abs(alpha + beta - loss.costs) / unit, rows)
        else:  # the plain residual is useless near p = 1, so take what this β costs the dual
            lost = loss.conjugate(alpha + np.maximum(beta, 0)) - loss.conjugate(alpha)
            self.tallies["slack_slackness"].add(lost, rows)
        self.tallies["dual_feasibility"].add(-beta, rows)

    def _add_restrictions(self, mu: Vector, stretch: float, primal: float) -> None:
        own, w, extents = self.svm.restrictions, self.answer.w, self.svm.sample.rows.extents
        assert w is not None
        sizes, excess = abs(own.A), own.A @ w - own.h
        # A violation must be small both beside w and in what it would do to the scores.
        beside_w = np.sqrt(2 * primal * squared_norms(own.A))
        in_scores = sizes @ (max(1.0, (extents * np.abs(w)).max()) / extents)
        violation = np.where(own.equality, np.abs(excess), np.maximum(excess, 0))
        shares = np.where(violation > 0, violation / (np.fmin(beside_w, in_scores) + np.abs(own.h)), 0.0)
        self.tallies["constraint_feasibility"].add(shares, np.arange(len(own)))
        self.tallies["constraint_slackness"].add(np.abs(mu * (stretch * (own.A @ w) - own.h)), np.arange(len(own)))
        self.allowance += roundoff(len(w)) * float(np.abs(mu) @ (sizes @ np.abs(w) + np.abs(own.h)))
        wrong_sign = _share(float((mu - self.answer.mu).max()), max(np.abs(self.answer.mu).max(), self.alpha_unit))
        self.tallies["constraint_feasibility"].add(np.array([wrong_sign]), np.array([np.argmax(mu - self.answer.mu)]))

    def _stationarity(self, seen: Measurements, stretch: float) -> float:
        """½‖stretch·w − v‖²."""
        extra, drift_squared = stretch - 1, seen.drift**2
        cross = seen.w_squared + drift_squared - seen.v_squared  # 2·w·(w − v)
        squared = drift_squared + (abs(extra**2 * seen.w_squared + extra * cross) if extra else 0.0)
        self.allowance += seen.drift_error * (math.sqrt(squared) + seen.drift_error / 2) if squared < math.inf else 0.0
        return squared / 2

    def _judge_rows(self, primal: float) -> float:
        """Turn the tallies into conditions, and return the part of the gap that they hold."""
        svm, tallies, tol = self.svm, self.tallies, self.tol
        in_gap = ["margin_slackness"]
        largest = {"primal_feasibility": 1.0, "dual_feasibility": self.alpha_unit}
        if not svm.is_hard:
            in_gap += ["slack_slackness"] if svm.p == 1 else ["slack_slackness", "slack_stationarity"]
        if len(svm.restrictions):
            in_gap.append("constraint_slackness")
            largest["constraint_feasibility"] = 1.0
        for name in in_gap:
            self.conditions[name] = tallies[name].condition(tallies[name].total, primal, tol)
        for name, unit in largest.items():
            self.conditions[name] = tallies[name].condition(tallies[name].largest, unit, tol)
        if not svm.is_hard and svm.p == 1:
            self.conditions["slack_stationarity"] = tallies["beta"].condition(tallies["beta"].largest, 1.0, tol)
        if not svm.sample.fit_intercept and self.answer.b != 0:
            self.conditions["primal_feasibility"] = Condition(math.inf, False)
        return sum(tallies[name].total for name in in_gap)
