"""Which training rows belong on or within a one-class boundary, and by how much their scores can miss it."""

import numpy as np

from svm_cvx.base.arrays import Indices
from svm_cvx.kernels.repair import RepairedRows
from svm_cvx.kkt.checker import Verdict
from svm_cvx.standard.form import StandardForm

_ERRORS_APART = 8  # the checker's score of a row and a later one differ by less than so many of its errors


def terms_without_slack(form: StandardForm, verdict: Verdict) -> Indices:
    """At the optimum a term's β or its ξ is 0. Of the two, each relative to its own scale, the smaller counts as 0."""
    slacks = form.margin_residuals(verdict.margins, verdict.answer.epsilon) / form.residual_scale(verdict.answer.b)
    upper = form.loss_of().upper
    return np.flatnonzero((upper - verdict.answer.alpha >= upper * slacks) & (form.weights > 0))


def boundary_error(form: StandardForm, verdict: Verdict, only_proves_zero: bool) -> float:
    """How far outside a certified one-class boundary the rows that belong on it can seem to be."""
    if only_proves_zero:  # every row is on the boundary, and b is only round-off
        return abs(verdict.answer.b)
    if not verdict.report.ok:
        return 0.0
    margin_residuals = (
        form.margin_residuals(verdict.margins, verdict.answer.epsilon) + _ERRORS_APART * verdict.measured.errors
    )
    if isinstance(kernel := form.sample.repaired, RepairedRows):
        # Prediction has no ridge, and a kernel that needed one may round each value as float32 does.
        alpha, norms = verdict.answer.alpha, np.sqrt(kernel.diagonal)
        margin_residuals += kernel.ridge * alpha + np.finfo(np.float32).eps * norms * (norms @ alpha)
    return float(margin_residuals[terms_without_slack(form, verdict)].max(initial=0))
