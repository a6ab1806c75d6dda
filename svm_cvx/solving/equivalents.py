"""Points with the same w as a checked one, which may be easier to certify or better to return."""

from dataclasses import replace

import numpy as np

from svm_cvx.base.run import Run
from svm_cvx.explain.offset import centred, optimal_shifts
from svm_cvx.kkt.checker import Verdict
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.points import Answer


def with_zero_multipliers(verdict: Verdict) -> Answer | None:
    """The relative gap is undefined at P = 0, so there it tries α = 0 and μ = 0, which give D = 0 exactly."""
    answer = verdict.answer
    if verdict.report.ok or verdict.report.primal_objective != 0 or not (answer.alpha.any() or answer.mu.any()):
        return None
    return replace(answer, alpha=0 * answer.alpha, mu=0 * answer.mu)


def with_centred_offsets(form: StandardForm, verdict: Verdict, run: Run) -> Answer | None:
    """Where b or ε is not unique, the point with it in the middle of its interval.

    If it is in the objective, that interval can be unbounded, and a solver may have gone so far along it that
    round-off fails the check. So then an uncertified point is centred too.
    """
    is_worth_trying = verdict.report.ok or (form.offsets.has_cost and not (run.raw or run.expired))
    if form.loss.is_zero or not is_worth_trying:
        return None
    shifts = optimal_shifts(form, verdict)
    return centred(form, verdict.answer, shifts) if np.ptp(shifts, axis=1).any() else None
