"""Which training rows belong on or within a one-class boundary, and by how much their scores can miss it."""

import numpy as np

from svm_cvx.base.arrays import Indices
from svm_cvx.kernels.repair import RepairedRows
from svm_cvx.solution import Solution, only_proves_zero, outcome_of

_ERRORS_APART = 8  # the checker's score of a row and a later one differ by less than so many of its errors


def terms_without_slack(solution: Solution) -> Indices:
    """At the optimum a term's β or its ξ is 0. Of the two, each relative to its own scale, the smaller counts as 0."""
    form, verdict = solution.formulation.standard_form, outcome_of(solution).verdict
    slacks = form.deficits(verdict.margins, verdict.answer.epsilon) / form.unit(verdict.answer.b)
    upper = form.loss_of().upper
    return np.flatnonzero((upper - verdict.answer.alpha >= upper * slacks) & (form.weights > 0))


def boundary_error(solution: Solution) -> float:
    """How far outside a certified one-class boundary the rows that belong on it can seem to be."""
    form, verdict = solution.formulation.standard_form, outcome_of(solution).verdict
    if only_proves_zero(solution):  # every row is on the boundary, and b is only round-off
        return abs(solution.b)
    if not solution.report.ok:
        return 0.0
    deficits = form.deficits(verdict.margins, verdict.answer.epsilon) + _ERRORS_APART * verdict.seen.errors
    if isinstance(kernel := form.sample.repaired, RepairedRows):
        # Prediction has no ridge, and a kernel that needed one may round each value as float32 does.
        alpha, norms = verdict.answer.alpha, np.sqrt(kernel.diagonal)
        deficits += kernel.ridge * alpha + np.finfo(np.float32).eps * norms * (norms @ alpha)
    return float(deficits[terms_without_slack(solution)].max(initial=0))
