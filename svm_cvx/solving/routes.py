"""The choice between the native route, through the standard form, and the conic route.

A textbook problem always takes the native route. A user's own CVXPY model may take either.
"""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from svm_cvx.backends.general.solver import GeneralSolver, is_small
from svm_cvx.backends.protocol import Backend
from svm_cvx.base.errors import InfeasibleError, UnsupportedError
from svm_cvx.base.run import Run
from svm_cvx.reduction.protocol import Reduction
from svm_cvx.reduction.textbook import Textbook
from svm_cvx.solving.given import check_given
from svm_cvx.solving.options import new_run
from svm_cvx.solving.result import Result, Status
from svm_cvx.solving.search import solve
from svm_cvx.standard.declaration import Declare, last_solver
from svm_cvx.standard.points import Iterate, Point

if TYPE_CHECKING:
    from svm_cvx.own_models.model import CvxpyModel


def solve_by_route(
    reduction: Reduction, backend: Backend | None, run: Run, start: Iterate | None, declare: Declare | None = None
) -> Result:
    """Solve any problem whose parameters are fixed, by the route that suits it. See `search.solve`."""
    if isinstance(reduction, Textbook):
        return solve(reduction, backend, run, start, declare)
    from svm_cvx.solving.conic import INFEASIBLE  # loads CVXPY

    model = _as_model(reduction)
    try:
        result = _solve_model(model, backend, run, start)
    except InfeasibleError:
        _require_separable(model, run)
        raise
    if result.is_conic and any(call.status in INFEASIBLE for call in result.calls) and not result.report.ok:
        _require_separable(model, run)
    return result


def _require_separable(model: "CvxpyModel", run: Run) -> None:
    """Raise `NotSeparableError` if the model is a hard margin on classes that cannot be separated.

    That error says more than `InfeasibleError`, and only the native route can find its proof.
    """
    hard_margin = model.as_hard_margin()
    if hard_margin is not None:
        solve(hard_margin, run=new_run(time_limit=max(run.seconds_left, 0)))


def _solve_model(model: "CvxpyModel", backend: Backend | None, run: Run, start: Iterate | None) -> Result:
    from svm_cvx.solving.conic import solve_conic  # loads CVXPY

    if _takes_conic_route(model, backend, run):
        return solve_conic(model, backend, run)
    native = solve(model, backend, run, start)
    if native.status == Status.OPTIMAL or backend is not None or run.raw or run.expired:
        return native
    sample = model.standard_form.sample
    if not (is_small(sample) and sample.is_semidefinite):
        return native
    conic = solve_conic(model, None, run)  # the last resort of `auto`
    return conic if conic.status == Status.OPTIMAL else replace(native, steps=conic.steps)


def _takes_conic_route(model: "CvxpyModel", backend: Backend | None, run: Run) -> bool:
    fixed = model.fixed_model
    if fixed.translation is None:  # the model has no standard form
        return True
    # A raw run returns the solver's values of the user's variables, which only the conic checker may be able to judge.
    if isinstance(backend, GeneralSolver) and run.raw and not fixed.translation.can_judge_variables:
        return True
    # `why_conic` can also say that the native methods would be slower. They still run if the user has named one.
    return fixed.why_conic is not None and isinstance(backend, GeneralSolver | None)


def check_by_route(reduction: Reduction, point: Point | None, tol: float, xi: Any = None, beta: Any = None) -> Result:
    """Judge given numbers for any problem, by the route that suits it. See `given.check_given`."""
    if isinstance(reduction, Textbook):
        return check_given(reduction, point, tol, xi, beta)
    model = _as_model(reduction).fixed()
    fixed = model.fixed_model
    if xi is not None or beta is not None:
        raise UnsupportedError("For your own model, put the slacks in its variables and call solution_from().")
    if not fixed.has_variables_of(model.problem):
        raise UnsupportedError(
            "Your numbers cannot be judged, since CVXPY solves this problem in internal variables of its own. "
            "Compare your objective with that of solve()."
        )
    if fixed.why_conic is None and fixed.require_translation().can_judge_variables:
        return check_given(model, point, tol)
    from svm_cvx.solving.conic import check_given_on_cones  # loads CVXPY

    solver = last_solver(model.problem) if point is None else None
    return check_given_on_cones(model, model.variables_from(point), solver, tol)


def _as_model(reduction: Reduction) -> "CvxpyModel":
    from svm_cvx.own_models.model import CvxpyModel  # loads CVXPY

    assert isinstance(reduction, CvxpyModel)
    return reduction
