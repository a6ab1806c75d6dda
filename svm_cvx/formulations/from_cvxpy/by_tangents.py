"""Solving a script that has terms outside the form: a general solver finds the point, and `tangents` the bound."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import cvxpy as cp
import numpy as np

from svm_cvx.backends.general.dialects import has_cone, solver_names
from svm_cvx.backends.general.solver import GeneralSolver, ever_tighter
from svm_cvx.backends.newton.program import NEWTON
from svm_cvx.backends.newton.working_set import solve_linear
from svm_cvx.backends.protocol import Backend, SolverFailure
from svm_cvx.base.errors import InputError, UnsupportedError
from svm_cvx.base.run import Run
from svm_cvx.base.threads import serial_blas
from svm_cvx.formulations.from_cvxpy.confirmation import confirmed
from svm_cvx.formulations.from_cvxpy.primal import Primal
from svm_cvx.formulations.from_cvxpy.reduction import Reduction
from svm_cvx.formulations.from_cvxpy.tangents import relaxed
from svm_cvx.formulations.from_cvxpy.trees import spelled
from svm_cvx.kkt.checker import Verdict, examine, examine_found
from svm_cvx.kkt.contradiction import require_consistent
from svm_cvx.solving.outcome import ADVICE, Outcome, Provenance, Status, status_of
from svm_cvx.standard.points import Answer, Iterate

_SOLVERS = ("clarabel", "ecos")  # of `auto`, in this order
_SAFETY = 1000  # a solver that is asked for tol over this is usually certified at the first try
_MOST_APART = 300  # columns of open nodes: Newton's method would hold them all in a dense matrix
_APART_A_WEIGHT = 2  # such columns, for each other unknown: more are taken for a maximum in each row
_NO_BOUND = "No bound was found: the tangents at this point leave the problem unbounded. A ridge on w gives one."

Try = tuple[Reduction, Verdict, Provenance]


def needs_general_solver(reduction: Reduction, backend: Backend | None) -> bool:
    """A maximum alone is a few constraints to Newton's method. One for each row would have it crawl."""
    apart = _columns_apart(reduction)
    is_large = apart > min(_MOST_APART, _APART_A_WEIGHT * (len(reduction.reading.unknowns) - apart))
    return bool(reduction.outside) or (backend is None and is_large)


def _columns_apart(reduction: Reduction) -> int:
    return sum(len(node.columns) for node in reduction.reading.program.open_nodes) * isinstance(reduction, Primal)


def solve_by_tangents(primal: Reduction, backend: Backend | None, run: Run) -> tuple[Reduction, Outcome]:
    """The best checked point, and the relaxation that it was checked against."""
    assert isinstance(primal, Primal)
    solvers, tries, notes = _solvers(primal, backend, run), [], []
    with serial_blas(), np.errstate(all="ignore"):
        for solver in solvers:
            try:
                for attempt in _tries(primal, solver, run):
                    tries.append(attempt)
                    if attempt[1].report.ok:
                        break
            except SolverFailure as failure:
                run.finished(solver.name)
                notes.append(str(failure))
            if run.expired or (tries and (tries[-1][1].report.ok or run.has_stopped_as_asked)):
                break
        if not tries:  # with a row for each of a maximum's bounds, this can take longer than a solve
            require_consistent(primal.form, run.seconds_left)
        nothing = (
            primal,
            examine(primal.form, Iterate.zero(primal.form).answer(primal.form), run.tol, float64_only=True),
        )
    reduction, verdict, provenance = min(tries, key=_rank, default=(*nothing, Provenance(solver.name, None)))
    status = status_of(verdict) if tries else Status.SOLVER_FAILED
    if status != Status.OPTIMAL:
        status = Status.TIME_LIMIT if run.expired else status
        notes += [_NO_BOUND if tries and verdict.report.dual_objective == -np.inf else ADVICE[status]]
        verdict = verdict.with_notes(*notes)
    return reduction, Outcome.of(run, status, verdict, provenance)


def _solvers(primal: Primal, backend: Backend | None, run: Run) -> list[GeneralSolver]:
    if backend is None:
        if run.options:
            raise InputError("solver_options need a named solver, such as backend='clarabel'.")
        return [GeneralSolver(name) for name in _SOLVERS if name in solver_names()]
    if not (isinstance(backend, GeneralSolver) and has_cone(backend.name, cp.SOC)):
        able = ", ".join(name for name in solver_names() if has_cone(name, cp.SOC))
        raise UnsupportedError(f"{backend.name} cannot take {spelled(primal.outside[0].source)}. These can: {able}.")
    return [backend]


def _tries(primal: Primal, solver: GeneralSolver, run: Run) -> Iterator[Try]:
    first = run.tol if run.raw else run.tol / _SAFETY
    for relaxation, answer in ever_tighter(partial(relaxed, primal, solver), run, first):
        run.finished(solver.name)
        yield _judged(primal, relaxation, answer, solver, run)


def _judged(primal: Primal, relaxation: Primal, answer: Answer, solver: GeneralSolver, run: Run) -> Try:
    alone = relaxation, _checked(relaxation, answer, run), Provenance(solver.name, solver.name, "primal")
    if alone[1].report.ok or run.raw or run.expired or _columns_apart(primal) > _MOST_APART or not answer.is_finite:
        return alone
    # The relaxation's exact multipliers give its best bound. Its own optimum may break the true terms.
    exact = solve_linear(relaxation.form, run, Iterate.of(relaxation.form, answer))
    run.finished("polish")
    answer = replace(answer, alpha=exact.alpha, mu=exact.mu) if primal.outside else exact.answer(relaxation.form)
    verdict = _checked(relaxation, answer, run)
    helped = replace(alone[2], finished_by=NEWTON, handover=alone[1].report.gap)
    return min(alone, (relaxation, verdict, helped), key=_rank)


def _checked(relaxation: Primal, answer: Answer, run: Run) -> Verdict:
    """A point can be optimal for the relaxation, and not for the script."""
    verdict = examine_found(relaxation.form, answer, run.tol, float64_only=run.expired)
    run.finished("check", verdict.report.gap)
    with_cvxpy, _ = confirmed(relaxation, verdict, relaxation.z_of(answer))
    return verdict if with_cvxpy.report.ok else with_cvxpy


def _rank(attempt: Try) -> tuple[bool, float]:
    return not attempt[1].report.ok, attempt[1].report.gap
