"""Judging anyone's numbers for a script. They are seldom more than one side, so a solve of ours supplies the other."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from svm_cvx.base.arrays import Vector
from svm_cvx.base.errors import InputError
from svm_cvx.formulations.from_cvxpy.reduction import Reduction
from svm_cvx.kkt.checker import Verdict
from svm_cvx.kkt.completion import check_point
from svm_cvx.kkt.evidence import as_given
from svm_cvx.kkt.premises import with_premises
from svm_cvx.solving.outcome import Outcome
from svm_cvx.standard.points import Point


def judge(
    reduction: Reduction, point: Point | None, tol: float, solve: Callable[[], tuple[Reduction, Outcome]]
) -> tuple[Reduction, Verdict, Vector | None]:
    """With no point, of what the variables hold. Also the reduction that gave the bound, and those values."""
    reading, z = reduction.reading, None
    if point is None:
        point = reduction.point_of(z := reading.held_by(reading.script.variables))
    elif point.w is None and point.alpha is None:
        raise InputError("There is nothing to check. Give w, or for a dual alpha.")
    else:
        point = reduction.standard_point(point)
    notes = []
    if reduction.form.sample.is_linear and (point.w is None or point.alpha is None or reduction.outside):
        helper, outcome = solve()
        answer, reduction = outcome.verdict.answer, helper if outcome.verdict.report.ok else reduction
        mu = reduction.form.constraints.unflatten(answer.mu)
        if point.w is None:
            point, side = replace(point, w=answer.w, b=answer.b if point.b is None else point.b), "w"
        else:
            point, side = replace(point, alpha=answer.alpha if point.alpha is None else point.alpha), "α"
        point = replace(point, multipliers=mu)
        notes.append(f"The bound rests on the {side} that {outcome.provenance.backend} found.")
    with np.errstate(all="ignore"):
        verdict = as_given(reduction.form, check_point(reduction.form, point, tol))
    return reduction, with_premises(reduction.form, verdict.with_notes(*notes)), z
