"""Solving and checking all problems of a stack at once."""

import numpy as np

from svm_cvx.backends.dual.cached import CachedDescent
from svm_cvx.base.arrays import Vector
from svm_cvx.base.run import Run
from svm_cvx.base.threads import serial_blas
from svm_cvx.kkt.checker import examine_stack
from svm_cvx.kkt.report import KKTReport
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.merging import Merged
from svm_cvx.standard.points import Answer


def solve_together(
    form: StandardForm, run: Run, start: Vector | None, gap_only: bool
) -> tuple[Answer, list[KKTReport | None], Vector]:
    """The answer of `smo`, from this α, each problem's report if it certifies, and each one's number of steps.

    The problems without a report need the pipeline.
    """
    with serial_blas(), np.errstate(all="ignore"):
        method = CachedDescent(merged := Merged.of(form), start, run)
        is_solved = method.descend()
        b = method.b if form.sample.parts.count > 1 else float(method.b[0])
        answer = Answer(None, b, merged.share_out(method.alpha), np.zeros(0))
        reports = examine_stack(form, answer, run.tol, gap_only)
    certified = [report if solved and report else None for report, solved in zip(reports, is_solved, strict=True)]
    return answer, certified, method.steps
