"""A failed verdict, restated for the numbers as they were given, with those of each broken condition's worst row.

The gap needs feasible numbers, so the checker repairs them first. Its repairs must not be blamed on the user.
"""

from dataclasses import dataclass, replace

import numpy as np

from svm_cvx.base.arrays import Vector
from svm_cvx.kkt.checker import Examination, Verdict
from svm_cvx.kkt.feasibility import unrepaired, wrong_signs
from svm_cvx.kkt.report import Condition, KKTReport
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.points import Answer


def restated(form: StandardForm, verdict: Verdict, xi: Vector | None = None, beta: Vector | None = None) -> KKTReport:
    """The report to show. It has the verdict's gap, and fails if the verdict does."""
    answer, report = verdict.answer, verdict.report
    if not verdict.breaks_kkt:
        return report
    with np.errstate(all="ignore"):
        given = unrepaired(form, answer)
        v = _combination(form, answer, given.coefficients)
        measured = replace(
            verdict.measured, stationarity_residual=0.0 if v is None else float(np.linalg.norm(answer.w - v)), v=v
        )
        examination = Examination(form, answer, given, measured, report.tol, xi, beta, as_given=True)
        numbers = _Numbers(form, answer, verdict.margins, v, xi, beta)
        conditions = {
            name: found if found.ok else replace(found, evidence=numbers.against(name, found))
            for name, found in examination.verdict().report.conditions.items()
        }
    shown = replace(report, conditions={**report.conditions, **conditions})
    return report if shown.ok else shown


def _combination(form: StandardForm, answer: Answer, coefficients: Vector) -> Vector | None:
    """Σαᵢyᵢxᵢ − Aᵀμ. Where Σαᵢyᵢ ≠ 0 that depends on the origin, and the one that suits w is taken."""
    if answer.w is None:
        return None
    rows = form.sample.rows
    v = rows.combine(coefficients) - form.constraints.A.T @ answer.mu
    w = answer.w
    return min(v, v + coefficients.sum() * rows.origin, key=lambda each: form.penalty.fenchel_young(w, each).sum())


@dataclass(frozen=True, eq=False)
class _Numbers:
    form: StandardForm
    answer: Answer
    margins: Vector
    v: Vector | None
    xi: Vector | None
    beta: Vector | None

    def against(self, name: str, condition: Condition) -> str:
        form, answer = self.form, self.answer
        if name == "stationarity":
            return self._weight()
        if name == "mass" or (name == "balance" and form.offsets.balance):
            right_side = form.offsets.mass or form.offsets.balance
            return f"the left side is {answer.alpha.sum():.10g}, and the right {right_side:.10g}"
        if name == "balance":
            negative, positive = (answer.alpha[form.signs == sign].sum() for sign in (-1, 1))
            if form.sample.multiplicity > 1:
                return f"α sums to {positive - negative:.10g}"
            return f"α sums to {positive:.10g} where y = +1, and to {negative:.10g} where y = −1"
        if name == "primal_feasibility" and not form.offsets.has_b and answer.b != 0:
            return f"b = {answer.b:.10g}, but this problem has no offset"
        if name == "dual_feasibility" and not condition.worst_rows and len(answer.mu):
            return self._constraint(int(wrong_signs(form, answer).argmax()))
        if not condition.worst_rows:
            return "no single row is to blame"
        row = condition.worst_rows[0]
        return self._constraint(row) if name.startswith("constraint") else self._row(name, row)

    @property
    def _centre(self) -> Vector:
        """The user's w minus the standard form's."""
        sample = self.form.sample
        return np.zeros(sample.shape[1]) if sample.centre is None else sample.centre

    def _weight(self) -> str:
        w, v, penalty = self.answer.w, self.v, self.form.penalty
        if w is None or v is None:
            return "α is too far from feasible to give w"
        if penalty.is_strongly_convex:
            j = int(np.abs(w - penalty.w_of(v)).argmax())
            given, derived = w[j] + self._centre[j], penalty.w_of(v)[j] + self._centre[j]
            return f"w[{j}] = {given:.10g}, but the right side gives {derived:.10g}"
        excess = np.abs(penalty.excess(v))
        j = int((excess if excess.any() else penalty.fenchel_young(w, v)).argmax())
        l1, pull = np.broadcast_to(penalty.l1, len(w))[j], (v - penalty.linear)[j]
        return f"w[{j}] = {w[j]:.10g} and l1 = {l1:.10g}, but the right side is {pull:.10g} there"

    def _constraint(self, row: int) -> str:
        constraints, a = self.form.constraints, self.form.constraints.A[[row]]
        number, span = next((k, span) for k, span in enumerate(constraints.spans()) if row < span.stop)
        entry = f", entry {row - span.start}," if span.stop - span.start > 1 else ""
        moved, mu = (a @ self._centre)[0], self.form.notation.factor * self.answer.mu[row]
        values = {"a·w": (a @ self.answer.w)[0] + moved, "h": constraints.h[row] + moved, "μ": mu}
        return f"constraint {constraints.label(number)}{entry} has {_listed(values)}"

    def _row(self, name: str, row: int) -> str:
        form, notation, times = self.form, self.form.notation, self.form.sample.multiplicity
        terms = np.arange(times * row, times * (row + 1))
        margin_residuals = form.margin_residuals(self.margins[terms], self.answer.epsilon, terms)
        alphas = self.answer.alpha[terms]
        # Of a row's two terms, the one that has its α, or the one that has its slack.
        place = int((alphas if name in ("dual_feasibility", "margin_slackness") else margin_residuals).argmax())
        term, alpha, margin_residual = terms[place], alphas[place], margin_residuals[place]
        loss = form.loss_of(terms[[place]])
        if not loss.allows_slack and (strays := self._strays(row)) and name.endswith("feasibility"):
            return f"row {row} has {_listed(strays)}, but a hard margin has no slack"
        cost = loss.costs[0]
        xi = max(margin_residual, 0.0) if self.xi is None else self.xi[term]
        beta = loss.beta(alphas[[place]])[0] if self.beta is None else self.beta[term]
        if name == "dual_feasibility":
            return f"row {row} " + self._outside(alpha, beta, cost)
        fit, value = (
            ("yf(x)", self.margins[term])
            if notation.margin_residual is None
            else (notation.margin_residual, margin_residuals.max())
        )
        values = {"α": alpha if times == 1 else alphas @ form.signs[terms], "β": beta, notation.cost: cost}
        values |= {fit: notation.factor * value, "ξ": notation.factor * xi}
        shown = {
            "primal_feasibility": (fit, "ξ"),
            "margin_slackness": ("α", fit, "ξ"),
            "slack_slackness": ("α", "β", notation.cost, "ξ"),
            "slack_stationarity": ("α", "β", notation.cost) if loss.has_box else ("α", "C", "ξ"),
        }[name]
        return f"row {row} has " + _listed({key: values[key] for key in shown if loss.allows_slack or key != "ξ"})

    def _strays(self, row: int) -> dict[str, float]:
        given = {"ξ": self.xi, "β": self.beta}
        return {symbol: values[row] for symbol, values in given.items() if values is not None and values[row]}

    def _outside(self, alpha: float, beta: float, cost: float) -> str:
        if alpha < 0:
            return f"breaks α ≥ 0, with α = {alpha:.10g}"
        if alpha > cost and self.form.loss.has_box:
            size, bound = "α" if self.form.sample.multiplicity == 1 else "|α|", self.form.notation.cost
            return f"breaks {size} ≤ {bound}, with {size} = {alpha:.10g} and {bound} = {cost:.10g}"
        if alpha > cost > 0 and self.form.loss.is_mixed:
            return f"has α = {alpha:.10g}, which is above its loss's steepest slope"
        if alpha > 0 == cost:
            return f"costs nothing and must have α = 0, but has α = {alpha:.10g}"
        return f"breaks β ≥ 0, with β = {beta:.10g}"


def _listed(values: dict[str, float]) -> str:
    return ", ".join(f"{symbol} = {value + 0.0:.10g}" for symbol, value in values.items())
