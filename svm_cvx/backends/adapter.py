"""Any CVXPY solver as a back end."""

import contextlib
import io
import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import cvxpy as cp
import numpy as np

from svm_cvx.backends.conditioning import conditioned, moderate_C
from svm_cvx.base.errors import InputError
from svm_cvx.base.run import Run
from svm_cvx.data.points import Answer, Iterate
from svm_cvx.data.svm import SVM
from svm_cvx.formulations.declarations import Declaration, declare
from svm_cvx.formulations.reading import read_answer
from svm_cvx.formulations.terms import Terms


class SolverFailure(Exception):
    """A back end gave no point. The pipeline turns this into a status."""


@dataclass(frozen=True)
class Dialect:
    """What a solver calls its settings. One that is not listed below runs with its defaults."""

    tolerances: tuple[str, ...] = ()
    time_limit: str | None = None
    fixed: dict[str, Any] = field(default_factory=dict)
    iterations: str | None = None  # for first-order methods, which the polish relieves early
    cones: bool = True
    power_cones: bool = False
    # Each measures residuals in its own way; tol / margin usually meets the checker's gap.
    margin: float = 1000
    was_interrupted: Callable[[Any], bool] = lambda result: False  # some catch Ctrl-C, and report a failure


_DIALECTS = {
    "osqp": Dialect(
        ("eps_abs", "eps_rel"),
        "time_limit",
        {"polishing": True},
        "max_iter",
        cones=False,
        was_interrupted=lambda result: result.info.status == "interrupted",
    ),
    "scs": Dialect(
        ("eps_abs", "eps_rel"),
        "time_limit_secs",
        {},
        "max_iters",
        power_cones=True,
        margin=100,
        was_interrupted=lambda result: result["info"]["status_val"] == -5,
    ),
    "ecos": Dialect(
        ("abstol", "reltol", "feastol"),
        None,
        {"max_iters": 200},
        margin=1e6,
        was_interrupted=lambda result: result["info"]["exitFlag"] == -4,
    ),
    "clarabel": Dialect(
        ("tol_gap_abs", "tol_gap_rel", "tol_feas"), "time_limit", {"accept_unknown": True}, power_cones=True
    ),
    "highs": Dialect((), "time_limit", {"qp_iteration_limit": 100_000, "qp_regularization_value": 1e-12}, cones=False),
    "piqp": Dialect(("eps_abs", "eps_rel", "eps_duality_gap_abs", "eps_duality_gap_rel"), cones=False),
}
_UNSUITED = {"scipy", "glpk", "glpk_mi", "cbc", "glop", "pdlp", "ecos_bb"}  # for linear or integer programs


@cache
def solver_names() -> tuple[str, ...]:
    return tuple(name for name in map(str.lower, cp.installed_solvers()) if name not in _UNSUITED)


def handles_power(solver: str, p: float) -> bool:
    return p in (1, 2) or _DIALECTS.get(solver, Dialect()).cones


def textbook_terms(svm: SVM, solver: str) -> Terms:
    return replace(Terms.of(svm), power_cones=_DIALECTS.get(solver, Dialect()).power_cones)


def solve_as_written(svm: SVM, solver: str, run: Run, declaration: Declaration | None = None) -> Answer:
    """The solver's own answer to the textbook problem, or to a `declaration` of it that is being reused."""
    return _solve(declaration or declare(textbook_terms(svm, solver)), solver, run, svm.sample.is_linear)


def solve_conditioned(svm: SVM, solver: str, run: Run) -> Iterate:
    """A start for the polish. If the solver gives up, it gets the problem again with a moderate C and p."""
    terms = textbook_terms(svm, solver)
    if svm.sample.is_linear:
        terms = replace(terms, X=svm.sample.rows.take(np.arange(len(svm.sample))))
    try:
        return _solve_in_better_units(terms, solver, run, svm.sample.is_linear)
    except SolverFailure:
        if run.expired:
            raise
        run.finished(f"{solver} (no answer; retried with moderate C and p)")
    C = min(svm.C, moderate_C(terms.X, terms.weights))
    easier = replace(terms, is_hard=False, C=C, p=1.0 if svm.p < 1.5 else 2.0)
    return _solve_in_better_units(easier, solver, run, svm.sample.is_linear)


def _solve_in_better_units(terms: Terms, solver: str, run: Run, is_linear: bool) -> Iterate:
    better, restore = conditioned(terms, is_linear)
    return restore(_solve(declare(better), solver, run, True))


def _settings(dialect: Dialect, run: Run) -> dict[str, Any]:
    accuracy = max(run.tol / dialect.margin, 1e-13) if run.raw else 1e-5 if dialect.iterations else 1e-9
    settings: dict[str, Any] = dict.fromkeys(dialect.tolerances, accuracy) | dialect.fixed
    if dialect.iterations:
        settings[dialect.iterations] = 100_000 if run.raw else 2000
    if dialect.time_limit and math.isfinite(run.seconds_left):
        settings[dialect.time_limit] = max(run.seconds_left, 1e-3)
    return settings | run.options


def _solve(declaration: Declaration, solver: str, run: Run, is_linear: bool) -> Answer:
    problem, dialect = declaration.problem, _DIALECTS.get(solver, Dialect())
    settings = _settings(dialect, run)
    warm_start, verbose = settings.pop("warm_start", False), settings.pop("verbose", False)
    # The checker will say what the solver's warnings hint at. OSQP prints even when told not to.
    quiet = contextlib.nullcontext() if verbose else contextlib.redirect_stdout(io.StringIO())
    try:
        with warnings.catch_warnings(action="ignore"), quiet:
            data, chain, inverse = problem.get_problem_data(solver.upper(), solver_opts=settings)
            result = chain.solve_via_data(problem, data, warm_start, verbose, settings)
            if dialect.was_interrupted(result):
                raise KeyboardInterrupt
            problem.unpack_results(result, chain, inverse)
    except (cp.SolverError, TypeError, ValueError, ArithmeticError) as error:
        reason = f"{error} {error.__cause__ or error.__context__ or ''}".strip()
        if run.options and (isinstance(error, TypeError) or any(name in reason for name in run.options)):
            raise InputError(f"{solver} refused solver_options ({reason}). See that solver's settings.") from error
        raise SolverFailure(f"{solver} failed: {reason}") from error
    answer = read_answer(declaration, is_linear) if problem.status in cp.settings.SOLUTION_PRESENT else None
    if answer is None or not answer.is_finite:
        raise SolverFailure(f"{solver} gave no point; its own status was {problem.status!r}")
    return answer
