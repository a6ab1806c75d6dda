"""The back end `newton`, for linear problems and small kernel problems.

A guide to this package:

- `program` defines the problem that is solved, and `proximal` solves it by the method of multipliers with Newton steps.
  `directions` and `grams` solve the Newton equations, and `interior` supplies a close start.
- `whole` turns a linear problem into a `Program` on all its rows, and `kernel_dual` does so for a kernel problem.
- For a tall problem, with many more rows than features, `locate` finds the rows near the margin, and `working_set`
  solves a `Program` on those rows only.
- `finite` solves a tall problem with the squared hinge directly, and `degenerate` detects the optimum w = 0. Like
  `locate`, both use the damped Newton method in `damped`.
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
            subproblem = KernelSubproblem(Merged.of(form), start)
            yield Candidate(solve_kernel_dual(subproblem, run), is_exact=True, step=NEWTON)
            return
        if not run.raw and suits_finite_newton(form):
            optimum = finite_newton(form, run, task.start)
            if optimum is not None:
                run.record_step(NEWTON)
                yield Candidate(optimum, 0.0, is_exact=True)
        if not run.raw or form.sample.is_streamed:
            yield Candidate(solve_linear(form, run, task.start), is_exact=True, step=NEWTON)
            return
        # A raw run works on all rows. It stops at the requested accuracy first, and goes on to round-off only if asked
        # for another point.
        start = task.start or Iterate.zero(form)
        accuracy = run.accuracy or run.tol / 2
        if accuracy >= CLOSE:
            iterate, has_converged = solve_whole(form, start, run, accuracy=accuracy)
            run.record_step(NEWTON)
            yield Candidate(iterate, accuracy if has_converged else math.inf, is_exact=True, may_polish=False)
        iterate, _ = solve_whole(form, start, run)
        yield Candidate(iterate, is_exact=True, step=NEWTON)
