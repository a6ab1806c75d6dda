"""The back end `newton`, for linear problems.

`proximal` is the method, and `whole` lays a problem out for it. For a tall problem, `locate` finds the rows near the
margin, and `working_set` solves through them. With the squared hinge, `finite` does without both.
"""

import math
from collections.abc import Iterator

from svm_cvx.backends.newton.finite import finite_newton, suits_finite_newton
from svm_cvx.backends.newton.program import NEWTON
from svm_cvx.backends.newton.whole import CLOSE, solve_whole
from svm_cvx.backends.newton.working_set import solve_linear
from svm_cvx.backends.protocol import NO_KERNELS, Backend, Candidate, Priority, Task
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.points import Iterate


class Newton(Backend):
    name = NEWTON

    def obstacle(self, form: StandardForm, raw: bool) -> str | None:
        return None if form.sample.is_linear else NO_KERNELS

    def priority(self, form: StandardForm) -> Priority:
        return Priority.USUAL

    def candidates(self, task: Task) -> Iterator[Candidate]:
        form, run = task.form, task.run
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
