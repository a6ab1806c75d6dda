"""Points that have the same w as a checked point, and may be easier to certify or better to return.

P and D are the primal and the dual objective. b and ε are the offsets of `standard.form`.
"""

from dataclasses import replace

import numpy as np

from svm_cvx.base.run import Run
from svm_cvx.explain.offset import centred, optimal_shifts
from svm_cvx.kkt.checker import Verdict
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.points import Answer


def with_zero_multipliers(verdict: Verdict) -> Answer | None:
    """Return the point with α = 0 and μ = 0 if it is uncertified and has P = 0, and otherwise None.

    The relative gap is undefined at P = 0 unless D = 0 exactly, which zero multipliers give.
    """
    answer = verdict.answer
    if verdict.report.ok or verdict.report.primal_objective != 0 or not (answer.alpha.any() or answer.mu.any()):
        return None
    return replace(answer, alpha=0 * answer.alpha, mu=0 * answer.mu)


def with_centred_offsets(form: StandardForm, verdict: Verdict, run: Run) -> Answer | None:
    """Return the point with b and ε in the middle of their optimal intervals, or None if there is nothing to centre.

    Normally only a certified point is centred. But if b or ε appears in the objective, its interval can be unbounded,
    and a solver may have gone so far along it that rounding error fails the check. So in that case an uncertified point
    is centred too.
    """
    is_worth_trying = verdict.report.ok or (form.offsets.has_cost and not (run.raw or run.expired))
    if form.loss.is_zero or not is_worth_trying:
        return None
    shifts = optimal_shifts(form, verdict)
    return centred(form, verdict.answer, shifts) if np.ptp(shifts, axis=1).any() else None
