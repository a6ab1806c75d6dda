"""The judging of numbers that the user supplies. Missing parts are derived, but the numbers are never polished."""

from dataclasses import replace
from typing import Any

import numpy as np

from svm_cvx.base.threads import serial_blas
from svm_cvx.explain.completion import check_point
from svm_cvx.explain.evidence import restated
from svm_cvx.kkt.premises import with_premises
from svm_cvx.reduction.protocol import Reduction
from svm_cvx.solving.options import new_run
from svm_cvx.solving.result import Provenance, Result, status_of
from svm_cvx.solving.search import solve
from svm_cvx.standard.points import Point


def check_given(reduction: Reduction, point: Point | None, tol: float, xi: Any = None, beta: Any = None) -> Result:
    """Check a point that is given in the user's row order and units, and return the result.

    If `point` is None, the values held by the variables of the reduction's CVXPY `problem` are checked.
    """
    reduction.sample.require_unchanged()
    given = reduction.given(point, xi, beta)
    reduction = reduction.fixed()
    point = given.point
    notes = []
    if given.needs_solve:
        point, note = _with_other_side(reduction, point, tol)
        notes.append(note)
    form = reduction.standard_form
    with serial_blas(), np.errstate(all="ignore"):
        evaluator = given.evaluator or reduction.evaluator
        verdict = check_point(form, point, tol, given.xi, given.beta, evaluator)
        verdict = with_premises(form, verdict)
        if verdict.breaks_kkt:
            notes += reduction.explain_failure(point, verdict)
        report = restated(form, verdict, given.xi, given.beta).with_notes(*notes, *form.sample.notes)
    return Result(reduction, status_of(verdict), verdict, report, Provenance("given", given.solver, reduction.side))


def _with_other_side(reduction: Reduction, point: Point, tol: float) -> tuple[Point, str]:
    """Solve the problem, and return the point with its missing w or α taken from the optimum, and a note saying so."""
    optimum = solve(reduction, run=new_run(tol))
    answer = optimum.verdict.answer
    if point.w is None:
        side = "w"
        point = replace(point, w=answer.w, b=answer.b if point.b is None else point.b)
    else:
        side = "α"
        point = replace(point, alpha=answer.alpha if point.alpha is None else point.alpha)
    point = replace(point, multipliers=reduction.standard_form.constraints.unflatten(answer.mu))
    return point, f"The bound rests on the {side} that {optimum.provenance.backend} found."
