"""The back end `newton`, for linear problems and small kernel problems.

`proximal` is the method, and `whole` lays a problem out for it. For a tall problem, `locate` finds the rows near the
margin, and `working_set` solves through them. With the squared hinge, `finite` does without both.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from svm_cvx import core
from svm_cvx.backends.newton.finite import finite_newton, suits_finite_newton
from svm_cvx.backends.newton.kernel_dual import solve_kernel_dual
from svm_cvx.backends.newton.program import NEWTON
from svm_cvx.backends.newton.whole import CLOSE, solve_whole
from svm_cvx.backends.newton.working_set import solve_linear
from svm_cvx.backends.protocol import NO_KERNELS, Backend, Candidate, Priority, Task
from svm_cvx.backends.subproblem import MOST_TERMS, KernelSubproblem
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.merging import Merged
from svm_cvx.standard.points import Iterate


class Newton(Backend):
    name = NEWTON

    def obstacle(self, form: StandardForm, raw: bool) -> str | None:
        is_too_large = not form.sample.is_linear and len(form.sample) > MOST_TERMS
        return f"{NO_KERNELS} with more than {MOST_TERMS:,} multipliers" if is_too_large else None

    def priority(self, form: StandardForm) -> Priority:
        return Priority.USUAL if form.sample.is_linear or core.loops is None else Priority.NEVER

    def candidates(self, task: Task) -> Iterator[Candidate]:
        form, run = task.form, task.run
        if not form.sample.is_linear:
            start = task.start or Iterate.zero(form)
            start = replace(start, alpha=np.clip(start.alpha, 0, form.loss_of().upper))
            yield Candidate(
                solve_kernel_dual(KernelSubproblem(Merged.of(form), start), run), is_exact=True, step=NEWTON
            )
            return
        if not run.raw and suits_finite_newton(form) and (exact := finite_newton(form, run, task.start)):
            run.finished(NEWTON)
            yield Candidate(exact, 0.0, is_exact=True)
        if not run.raw or form.sample.is_streamed:
            yield Candidate(solve_linear(form, run, task.start), is_exact=True, step=NEWTON)
            return
        start = task.start or Iterate.zero(form)
        accuracy = run.accuracy or run.tol / 2
        if accuracy >= CLOSE:
            iterate, has_converged = solve_whole(form, start, run, accuracy=accuracy)
            run.finished(NEWTON)
            yield Candidate(iterate, accuracy if has_converged else math.inf, is_exact=True, may_polish=False)
        iterate, _ = solve_whole(form, start, run)
        yield Candidate(iterate, is_exact=True, step=NEWTON)
