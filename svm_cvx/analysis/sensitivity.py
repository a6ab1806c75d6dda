"""How the optimal value changes with the data.

By the envelope theorem a derivative is the Lagrangian's, at the optimum. Where that is not the same for all optima,
the value has a kink, and the number found lies between its slopes to the left and to the right.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from svm_cvx.analysis.exact import exact_optimum
from svm_cvx.analysis.optima import is_w_unique, margin_tolerance, rows_of_varying_alpha
from svm_cvx.base.arrays import Vector, read_only
from svm_cvx.base.errors import UnsupportedError
from svm_cvx.base.limits import require_memory
from svm_cvx.base.tables import Table, Tabular
from svm_cvx.base.threads import serial_blas
from svm_cvx.explain.offset import optimal_shifts
from svm_cvx.reduction.protocol import require_textbook
from svm_cvx.reduction.textbook import Textbook
from svm_cvx.solving.result import Result

_SAME = 1e-9  # of the largest slope
_LARGEST_SHOWN = 3


@dataclass(frozen=True, eq=False, repr=False)
class Sensitivity(Tabular):
    """The derivatives of the optimal value. One that the formulation does not have is None."""

    _problem: Textbook
    _exact: Result

    @property
    def C(self) -> float | None:
        """For the soft margin, Σsᵢξᵢᵖ."""
        problem, slopes = self._problem, self.sample_weight
        if problem.C is None or slopes is None:
            return None
        return float(problem.sample_weight @ slopes / problem.C)  # only the products C·sᵢ count

    @cached_property
    def sample_weight(self) -> Vector | None:
        """For the soft margin, each Cξᵢᵖ."""
        form = self._problem.standard_form
        return read_only(self._weight_slopes(np.zeros(form.offsets.count))) if form.loss.allows_slack else None

    @cached_property
    def X(self) -> Vector | None:
        """In the shape of X, with the linear kernel. For the soft margin, each row is −αᵢyᵢw."""
        problem, w = self._problem, self._exact.values.w
        if w is None:
            return None
        what = "The derivatives in all of X, which are dense,"
        require_memory(16 * len(w) * len(self._exact.values.alpha), what, "Use alpha and w.", UnsupportedError)
        return read_only(problem.row_slopes(self._exact.values.alpha, w))

    @cached_property
    def one_sided(self) -> dict[str, Any]:
        """By name, where the slopes to the left and right differ: a bool for "C", and else one for each row.

        A weight of 0 has only a right side. Where l2 or w is 0, the flags err on the side of caution.
        """
        problem, verdict = self._problem, self._exact.verdict
        form, flags = problem.standard_form, dict[str, Any]()
        with serial_blas():
            w_varies = not is_w_unique(form, verdict.answer)
            slacks_vary = w_varies and form.loss.is_piecewise_linear
            if self.C is not None:
                flags["C"] = slacks_vary
            if self.sample_weight is not None:
                flags["sample_weight"] = self._vary_with_intercepts() | (problem.sample_weight == 0) | slacks_vary
            if form.sample.is_linear:
                flags["X"] = (self._exact.values.alpha != 0) & w_varies
                flags["X"][rows_of_varying_alpha(form, verdict)] = True
        return flags

    @cached_property
    def _tolerance(self) -> float:
        return margin_tolerance(self._problem.standard_form, self._exact.verdict)

    def _weight_slopes(self, shifts: Vector) -> Vector:
        """Return the derivatives in the sample weights, with the intercepts moved by `shifts`."""
        problem, verdict = self._problem, self._exact.verdict
        form, answer = problem.standard_form, verdict.answer
        margin_residuals = (
            form.margin_residuals(verdict.margins, answer.epsilon) - form.offsets.columns(form.signs) @ shifts
        )
        losses = form.loss.value(np.where(margin_residuals > self._tolerance, margin_residuals, 0))
        of_offsets = form.offsets.cost(answer.b, answer.epsilon) + form.offsets.right_sides @ shifts
        return problem.weight_slopes(losses, of_offsets)

    def _vary_with_intercepts(self) -> Vector:
        """Which weights' slopes change within the optimal intervals of b, ρ or ε."""
        form = self._problem.standard_form
        verdict = self._exact.verdict
        scale = form.residual_scale(verdict.answer.b, verdict.answer.epsilon)
        ends = np.nan_to_num(optimal_shifts(form, verdict), posinf=scale, neginf=-scale)
        slopes = np.array([self.sample_weight, *(self._weight_slopes(np.array(corner)) for corner in product(*ends))])
        return np.ptp(slopes, axis=0) > _SAME * np.abs(slopes).max()

    def _table(self) -> Table:
        """X is left to be computed when it is asked for."""
        shown = {"C": "" if self.C is None else f"{self.C:.6g}", "X": "a row for each row of X"}
        if (slopes := self.sample_weight) is not None:
            largest = np.argsort(-np.abs(slopes), kind="stable")[:_LARGEST_SHOWN]
            shown["sample_weight"] = "largest: " + ", ".join(f"{slopes[row]:.4g} (row {row})" for row in largest)
        rows = [
            (name, shown[name], f"{np.count_nonzero(flags):,} of {np.size(flags):,}")
            for name, flags in self.one_sided.items()
        ]
        return Table("Derivatives of the optimal value", ("in", "derivative", "one-sided"), rows)


def sensitivity_of(result: Result) -> Sensitivity:
    problem = require_textbook(result.reduction, "sensitivity")
    if problem.C == 0:
        raise UnsupportedError("At C = 0 every b is optimal, so this one says nothing of the slopes. Take C > 0.")
    exact = exact_optimum(result)
    exact.require_certified()
    return Sensitivity(problem, exact)
