"""How the optimal value changes with C, the rows' weights and the rows.

By the envelope theorem, a derivative of the optimal value is that of the Lagrangian at the optimum. If that differs
between optima, the value has a kink, and the number that is returned lies between its left and right derivatives.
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

_SAME = 1e-9  # two derivatives count as equal if they differ by at most this fraction of the largest
_LARGEST_SHOWN = 3  # how many of the weights' derivatives the table shows


@dataclass(frozen=True, eq=False, repr=False)
class Sensitivity(Tabular):
    """The derivatives of the optimal value, as `Solution.sensitivity` returns them. Each is computed on first use.

    Attributes
    ----------
    C : float or None
        The derivative with respect to C. None for the hard margin, and for a problem without a C.
    sample_weight : ndarray of shape (n_rows,) or None
        The derivative with respect to each row's weight. None for the hard margin.
    X : ndarray of shape (n_rows, n_features) or None
        The derivative with respect to each entry of X. None with a kernel.
    one_sided : dict
        For "C", "sample_weight" and "X", flags that say where the left and right derivatives differ.
    """

    _problem: Textbook
    _exact: Result

    @property
    def C(self) -> float | None:
        """The derivative with respect to C. For the soft margin it is Σ sᵢξᵢᵖ."""
        problem = self._problem
        slopes = self.sample_weight
        if problem.C is None or slopes is None:
            return None
        return float(problem.sample_weight @ slopes / problem.C)  # the problem depends only on each C·sᵢ

    @cached_property
    def sample_weight(self) -> Vector | None:
        """The derivative with respect to each row's weight. For the soft margin it is Cξᵢᵖ."""
        form = self._problem.standard_form
        return read_only(self._weight_slopes(np.zeros(form.offsets.count))) if form.loss.allows_slack else None

    @cached_property
    def X(self) -> Vector | None:
        """The derivative with respect to each entry of X. For the soft margin, row i is −αᵢyᵢw."""
        w = self._exact.values.w
        if w is None:
            return None
        what = "The derivatives in all of X, which are dense,"
        require_memory(16 * len(w) * len(self._exact.values.alpha), what, "Use alpha and w.", UnsupportedError)
        return read_only(self._problem.row_slopes(self._exact.values.alpha, w))

    @cached_property
    def one_sided(self) -> dict[str, Any]:
        """Where the left and right derivatives differ: one flag for "C", and one for each row under the other names.

        A weight of 0 is flagged, since it has no left derivative. Where l2 or w is 0, a flag may be set needlessly.
        """
        problem = self._problem
        form = problem.standard_form
        verdict = self._exact.verdict
        flags: dict[str, Any] = {}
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
        form = self._problem.standard_form
        verdict = self._exact.verdict
        answer = verdict.answer
        margin_changes = form.offsets.columns(form.signs) @ shifts
        margin_residuals = form.margin_residuals(verdict.margins, answer.epsilon) - margin_changes
        losses = form.loss.value(np.where(margin_residuals > self._tolerance, margin_residuals, 0))
        offsets_cost = form.offsets.cost(answer.b, answer.epsilon) + form.offsets.right_sides @ shifts
        return self._problem.weight_slopes(losses, offsets_cost)

    def _vary_with_intercepts(self) -> Vector:
        """Return a mask of the weights whose derivative changes within the optimal intervals of b, ρ or ε."""
        form = self._problem.standard_form
        verdict = self._exact.verdict
        scale = form.residual_scale(verdict.answer.b, verdict.answer.epsilon)
        ends = np.nan_to_num(optimal_shifts(form, verdict), posinf=scale, neginf=-scale)
        slopes = np.array([self.sample_weight, *(self._weight_slopes(np.array(corner)) for corner in product(*ends))])
        return np.ptp(slopes, axis=0) > _SAME * np.abs(slopes).max()

    def _table(self) -> Table:
        """Summarise the derivatives. Those in X are not shown, since they can take much memory to compute."""
        shown = {"C": "" if self.C is None else f"{self.C:.6g}", "X": "a row for each row of X"}
        slopes = self.sample_weight
        if slopes is not None:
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
