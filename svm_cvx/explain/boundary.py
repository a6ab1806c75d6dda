"""Which training rows belong on or within a one-class boundary, and by how much their scores can miss it."""

import numpy as np

from svm_cvx.base.arrays import Indices
from svm_cvx.kernels.repair import RepairedRows
from svm_cvx.kkt.checker import Verdict
from svm_cvx.kkt.measure import Measurements
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.points import Answer

_ERRORS_APART = 8  # the checker's score of a row and a later one differ by less than so many of its errors


def terms_without_slack(form: StandardForm, answer: Answer, measured: Measurements) -> Indices:
    """At the optimum a term's β or its ξ is 0. Of the two, each relative to its own scale, the smaller counts as 0."""
    slacks = form.margin_residuals(measured.margins, answer.epsilon) / form.residual_scale(answer.b)
    upper = form.loss_of().upper
    return np.flatnonzero((upper - answer.alpha >= upper * slacks) & (form.weights > 0))


def boundary_error(form: StandardForm, verdict: Verdict, only_proves_zero: bool) -> float:
    """As `error_at_optimum`, for any verdict. An uncertified boundary is taken as it is."""
    if only_proves_zero:  # every row is on the boundary, and b is only round-off
        return abs(verdict.answer.b)
    return error_at_optimum(form, verdict.answer, verdict.measured) if verdict.report.ok else 0.0


def error_at_optimum(form: StandardForm, answer: Answer, measured: Measurements) -> float:
    """How far outside a certified one-class boundary the rows that belong on it can seem to be."""
    margin_residuals = form.margin_residuals(measured.margins, answer.epsilon) + _ERRORS_APART * measured.errors
    if isinstance(kernel := form.sample.repaired, RepairedRows):
        # Prediction has no ridge, and a kernel that needed one may round each value as float32 does.
        norms = np.sqrt(kernel.diagonal)
        margin_residuals += kernel.ridge * answer.alpha + np.finfo(np.float32).eps * norms * (norms @ answer.alpha)
    return float(margin_residuals[terms_without_slack(form, answer, measured)].max(initial=0))
