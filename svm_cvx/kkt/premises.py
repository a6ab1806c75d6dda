"""The conditions on a user's kernel, without which a small gap proves nothing about it.

No solver can mend them, so they join a verdict when the search for a point has ended.
"""

import math
from dataclasses import replace

import numpy as np

from svm_cvx.kernels.repair import RepairedRows
from svm_cvx.kkt.checker import Verdict
from svm_cvx.kkt.report import Condition
from svm_cvx.standard.form import StandardForm


def with_premises(form: StandardForm, verdict: Verdict) -> Verdict:
    """The verdict with those conditions that fail."""
    conditions = dict(verdict.report.conditions)
    if not form.sample.is_semidefinite:
        conditions["kernel"] = Condition(math.inf, False, (), "K is positive semidefinite", "it is not known to be")
    if count := _separated_only_by_repair(form, verdict):
        evidence = f"{count:,} rows are separated only by what was added to the diagonal. Use a soft margin"
        conditions["separation"] = Condition(math.inf, False, (), "yᵢf(xᵢ) > 0 with K as given", evidence)
    return replace(verdict, report=replace(verdict.report, conditions=conditions))


def _separated_only_by_repair(form: StandardForm, verdict: Verdict) -> int:
    """How many rows a certified hard margin misclassifies, when it predicts with the kernel as given."""
    kernel = form.sample.repaired
    if form.loss.allows_slack or not isinstance(kernel, RepairedRows) or not verdict.report.ok:
        return 0
    return int(np.count_nonzero(verdict.margins <= kernel.ridge * verdict.answer.alpha))
