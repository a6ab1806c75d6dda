"""Restating a failed verdict for the numbers as they were given, with the evidence against each failed condition.

The gap needs feasible numbers, so the checker repairs them first. A repair can break other conditions, and the report
must not blame those on the user.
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
    """Return the report to show. It has the verdict's gap, and it fails whenever the verdict does."""
    answer = verdict.answer
    report = verdict.report
    if not verdict.breaks_kkt:
        return report
    with np.errstate(all="ignore"):
        given = unrepaired(form, answer)
        v = _v_as_given(form, answer, given.coefficients)
        distance = 0.0 if v is None else float(np.linalg.norm(answer.w - v))
        measured = replace(verdict.measured, stationarity_residual=distance, v=v)
        examination = Examination(form, answer, given, measured, report.tol, xi, beta, as_given=True)
        evidence = _Evidence(form, answer, verdict.margins, v, xi, beta)
        conditions = {
            name: found if found.ok else replace(found, evidence=evidence.against(name, found))
            for name, found in examination.verdict().report.conditions.items()
        }
    shown = replace(report, conditions={**report.conditions, **conditions})
    return report if shown.ok else shown


def _v_as_given(form: StandardForm, answer: Answer, coefficients: Vector) -> Vector | None:
    """Return Σαᵢyᵢxᵢ − Aᵀμ for the unrepaired multipliers, or None with a kernel.

    If Σαᵢyᵢ ≠ 0, the sum depends on whether the rows are shifted. The result that fits w better is returned.
    """
    if answer.w is None:
        return None
    rows = form.sample.rows
    v = rows.combine(coefficients) - form.constraints.A.T @ answer.mu
    w = answer.w
    return min(v, v + coefficients.sum() * rows.origin, key=lambda each: form.penalty.fenchel_young(w, each).sum())


@dataclass(frozen=True, eq=False)
class _Evidence:
    """The writer of the sentence that shows, in the user's own numbers, why a condition fails."""

    form: StandardForm
    answer: Answer
    margins: Vector
    v: Vector | None
    xi: Vector | None
    beta: Vector | None

    def against(self, name: str, condition: Condition) -> str:
        """Return the evidence against this failed condition."""
        form = self.form
        answer = self.answer
        if name == "stationarity":
            return self._worst_weight()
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
        """What must be added to the standard form's w to give the user's. It is 0 except for a ball."""
        sample = self.form.sample
        return np.zeros(sample.shape[1]) if sample.centre is None else sample.centre

    def _worst_weight(self) -> str:
        """Describe the entry of w that is farthest from stationarity."""
        w, v = self.answer.w, self.v
        penalty = self.form.penalty
        if w is None or v is None:
            return "α is too far from feasible to give w"
        if penalty.is_strongly_convex:
            j = int(np.abs(w - penalty.w_of(v)).argmax())
            given = w[j] + self._centre[j]
            derived = penalty.w_of(v)[j] + self._centre[j]
            return f"w[{j}] = {given:.10g}, but the right side gives {derived:.10g}"
        excess = np.abs(penalty.excess(v))
        j = int((excess if excess.any() else penalty.fenchel_young(w, v)).argmax())
        l1 = np.broadcast_to(penalty.l1, len(w))[j]
        right_side = (v - penalty.linear)[j]
        return f"w[{j}] = {w[j]:.10g} and l1 = {l1:.10g}, but the right side is {right_side:.10g} there"

    def _constraint(self, row: int) -> str:
        """Describe this row of Aw ≤ h, as an entry of the constraint that the user wrote."""
        constraints = self.form.constraints
        a = constraints.A[[row]]
        index, span = next((k, span) for k, span in enumerate(constraints.spans()) if row < span.stop)
        entry = f", entry {row - span.start}," if span.stop - span.start > 1 else ""
        shift = (a @ self._centre)[0]
        mu = self.form.notation.factor * self.answer.mu[row]
        values = {"a·w": (a @ self.answer.w)[0] + shift, "h": constraints.h[row] + shift, "μ": mu}
        return f"constraint {constraints.label(index)}{entry} has {_listed(values)}"

    def _row(self, name: str, row: int) -> str:
        """Describe this row of X, by the numbers that occur in the named condition."""
        form = self.form
        notation = form.notation
        multiplicity = form.sample.multiplicity
        terms = np.arange(multiplicity * row, multiplicity * (row + 1))
        margin_residuals = form.margin_residuals(self.margins[terms], self.answer.epsilon, terms)
        alphas = self.answer.alpha[terms]
        # Of a row's two terms, a condition on α concerns the one with the larger α, and any other the one with slack.
        side = int((alphas if name in ("dual_feasibility", "margin_slackness") else margin_residuals).argmax())
        term = terms[side]
        alpha = alphas[side]
        loss = form.loss_of(terms[[side]])
        if not loss.allows_slack and name.endswith("feasibility"):
            given = self._nonzero_xi_and_beta(row)
            if given:
                return f"row {row} has {_listed(given)}, but a hard margin has no slack"
        cost = loss.costs[0]
        xi = max(margin_residuals[side], 0.0) if self.xi is None else self.xi[term]
        beta = loss.beta(alphas[[side]])[0] if self.beta is None else self.beta[term]
        if name == "dual_feasibility":
            return f"row {row} " + self._broken_bound(alpha, beta, cost)
        if notation.margin_residual is None:
            margin_symbol, margin_value = "yf(x)", self.margins[term]
        else:
            margin_symbol, margin_value = notation.margin_residual, margin_residuals.max()
        values = {
            "α": alpha if multiplicity == 1 else alphas @ form.signs[terms],
            "β": beta,
            notation.cost: cost,
            margin_symbol: notation.factor * margin_value,
            "ξ": notation.factor * xi,
        }
        shown = {
            "primal_feasibility": (margin_symbol, "ξ"),
            "margin_slackness": ("α", margin_symbol, "ξ"),
            "slack_slackness": ("α", "β", notation.cost, "ξ"),
            "slack_stationarity": ("α", "β", notation.cost) if loss.has_box else ("α", "C", "ξ"),
        }[name]
        return f"row {row} has " + _listed({key: values[key] for key in shown if loss.allows_slack or key != "ξ"})

    def _nonzero_xi_and_beta(self, row: int) -> dict[str, float]:
        given = {"ξ": self.xi, "β": self.beta}
        return {symbol: values[row] for symbol, values in given.items() if values is not None and values[row]}

    def _broken_bound(self, alpha: float, beta: float, cost: float) -> str:
        """Say which bound on its multipliers a term breaks."""
        if alpha < 0:
            return f"breaks α ≥ 0, with α = {alpha:.10g}"
        if alpha > cost and self.form.loss.has_box:
            symbol = "α" if self.form.sample.multiplicity == 1 else "|α|"
            bound = self.form.notation.cost
            return f"breaks {symbol} ≤ {bound}, with {symbol} = {alpha:.10g} and {bound} = {cost:.10g}"
        if alpha > cost > 0 and self.form.loss.is_mixed:
            return f"has α = {alpha:.10g}, which is above its loss's steepest slope"
        if alpha > 0 and cost == 0:
            return f"costs nothing and must have α = 0, but has α = {alpha:.10g}"
        return f"breaks β ≥ 0, with β = {beta:.10g}"


def _listed(values: dict[str, float]) -> str:
    """Return the values as "α = 0.5, ξ = 0". Adding 0.0 keeps −0 from being printed."""
    return ", ".join(f"{symbol} = {value + 0.0:.10g}" for symbol, value in values.items())
