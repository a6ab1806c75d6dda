"""The conditions on a user's kernel, without which a small gap proves nothing.

Weak duality needs a positive semidefinite kernel. And if a ridge was added to the kernel's diagonal to make it so, the
ridge alone can separate the classes. No solver can change either, so both are tested once, after the search has ended.
"""

import math
from dataclasses import replace

import numpy as np

from svm_cvx.kernels.repair import RepairedRows
from svm_cvx.kkt.checker import Verdict
from svm_cvx.kkt.report import Condition
from svm_cvx.standard.form import StandardForm


def with_premises(form: StandardForm, verdict: Verdict) -> Verdict:
    """Return the verdict with an added condition for each premise that fails."""
    conditions = dict(verdict.report.conditions)
    if not form.sample.is_semidefinite:
        conditions["kernel"] = Condition(math.inf, False, (), "K is positive semidefinite", "it is not known to be")
    count = _separated_only_by_repair(form, verdict)
    if count:
        evidence = f"{count:,} rows are separated only by what was added to the diagonal. Use a soft margin"
        conditions["separation"] = Condition(math.inf, False, (), "yᵢf(xᵢ) > 0 with K as given", evidence)
    return replace(verdict, report=replace(verdict.report, conditions=conditions))


def _separated_only_by_repair(form: StandardForm, verdict: Verdict) -> int:
    """Return how many rows a certified hard margin misclassifies when it predicts without the ridge.

    The ridge adds ridge·αᵢ to the margin of row i in training, and nothing in prediction.
    """
    kernel = form.sample.repaired
    if form.loss.allows_slack or not isinstance(kernel, RepairedRows) or not verdict.report.ok:
        return 0
    return int(np.count_nonzero(verdict.margins <= kernel.ridge * verdict.answer.alpha))
