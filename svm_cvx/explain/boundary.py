"""Which training rows belong on or inside a one-class boundary, and by how much their scores can fall short of it.

A row on the boundary has the exact score 0, so rounding error alone would decide whether it is flagged as an outlier.
The predictor therefore allows for the error that is computed here.
"""

import numpy as np

from svm_cvx.base.arrays import Indices
from svm_cvx.kernels.repair import RepairedRows
from svm_cvx.kkt.checker import Verdict
from svm_cvx.kkt.measure import Measurements
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.points import Answer

_ERRORS_APART = 8  # the checker's score of a row and the predictor's differ by less than this many error bounds


def terms_without_slack(form: StandardForm, answer: Answer, measured: Measurements) -> Indices:
    """Return the terms whose slack is 0 at the optimum.

    There, either β = C − α or ξ is 0. So the smaller of β/C and the relative slack counts as 0.
    """
    relative_slacks = form.margin_residuals(measured.margins, answer.epsilon) / form.residual_scale(answer.b)
    upper = form.loss_of().upper
    return np.flatnonzero((upper - answer.alpha >= upper * relative_slacks) & (form.weights > 0))


def boundary_error(form: StandardForm, verdict: Verdict, only_proves_zero: bool) -> float:
    """Return `error_at_optimum` for a certified verdict. An uncertified boundary gets no allowance."""
    if only_proves_zero:  # w = 0, so every row is on the boundary, and b is only rounding error
        return abs(verdict.answer.b)
    return error_at_optimum(form, verdict.answer, verdict.measured) if verdict.report.ok else 0.0


def error_at_optimum(form: StandardForm, answer: Answer, measured: Measurements) -> float:
    """Return the farthest outside a certified boundary that a row which belongs on or inside it can appear to be."""
    margin_residuals = form.margin_residuals(measured.margins, answer.epsilon) + _ERRORS_APART * measured.errors
    kernel = form.sample.repaired
    if isinstance(kernel, RepairedRows):
        # Prediction leaves out the ridge that training added. A kernel that needed one may be only as exact as float32.
        norms = np.sqrt(kernel.diagonal)
        margin_residuals += kernel.ridge * answer.alpha + np.finfo(np.float32).eps * norms * (norms @ answer.alpha)
    return float(margin_residuals[terms_without_slack(form, answer, measured)].max(initial=0))
