"""What CVXPY's solvers can do, and what each calls its settings."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from svm_cvx.base import lazy_cvxpy as cp
from svm_cvx.base.run import ACCURACIES, Run
from svm_cvx.standard.cones import Cones

# The accuracies that a solver is asked for when the polish will follow.
_FIRST_ORDER_ACCURACY = 1e-5  # beyond this a first-order method converges slowly
_INTERIOR_ACCURACY = 1e-9  # about the best that an interior-point method reaches
_ASSISTED_ITERATIONS = 2000  # a first-order method's limit when the polish will follow
_RAW_ITERATIONS = 100_000  # and its limit when it runs alone
_LEAST_SECONDS = 1e-3  # the shortest time limit that is passed on, since some solvers read 0 as no limit
# CVXPY warns if a power needs more than four second-order cones and the solver has power cones. An exponent whose
# denominator is at most 8 never needs that many.
_DENOMINATOR_BESIDE_POWER_CONES = 8


@dataclass(frozen=True)
class Dialect:
    """The names of one solver's settings. A solver that is not in `DIALECTS` runs with its defaults."""

    tolerances: tuple[str, ...] = ()
    time_limit: str | None = None
    fixed: dict[str, Any] = field(default_factory=dict)  # settings that are the same in every run
    iterations: str | None = None  # the iteration limit, named only for first-order methods
    tightest: float = ACCURACIES[-1]  # the smallest tolerance that the solver accepts
    was_interrupted: Callable[[Any], bool] | None = None  # for solvers that catch Ctrl-C and report a failure
    is_last_resort: bool = False  # whether `auto` tries this solver after the native ones
    nested: str = ""  # an option under which CVXPY takes a dictionary of further options

    def settings(self, run: Run) -> dict[str, Any]:
        """Return the solver's settings for this run, without its time limit. The user's own take precedence."""
        before_polish = _FIRST_ORDER_ACCURACY if self.iterations else _INTERIOR_ACCURACY
        accuracy = run.accuracy or before_polish
        settings: dict[str, Any] = dict.fromkeys(self.tolerances, max(accuracy, self.tightest)) | self.fixed
        if self.iterations:
            settings[self.iterations] = _RAW_ITERATIONS if run.accuracy else _ASSISTED_ITERATIONS
        return settings | self._given(run)

    def _given(self, run: Run) -> dict[str, Any]:
        """Return the user's options as one flat dictionary, so that nested options also override the defaults."""
        options = dict(run.options)
        if isinstance(options.get(self.nested), Mapping):
            options |= options.pop(self.nested)
        return options

    def deadline(self, run: Run) -> dict[str, float]:
        """Return the setting that limits the solver to the time that is left, if it has such a setting."""
        if self.time_limit is None or not math.isfinite(run.seconds_left):
            return {}
        return {self.time_limit: max(run.seconds_left, _LEAST_SECONDS)}

    def can_tighten(self, run: Run) -> bool:
        """Return whether a finer accuracy would change the settings. It cannot change those that the user gave."""
        return (run.accuracy or 0) > self.tightest and not set(self.tolerances) <= set(self._given(run))


DIALECTS = {
    "osqp": Dialect(
        tolerances=("eps_abs", "eps_rel"),
        time_limit="time_limit",
        fixed={"polishing": True},
        iterations="max_iter",
        was_interrupted=lambda result: result.info.status == "interrupted",
    ),
    "scs": Dialect(
        tolerances=("eps_abs", "eps_rel"),
        time_limit="time_limit_secs",
        iterations="max_iters",
        was_interrupted=lambda result: result["info"]["status_val"] == -5,
    ),
    "ecos": Dialect(
        tolerances=("abstol", "reltol", "feastol"),
        fixed={"max_iters": 200},
        was_interrupted=lambda result: result["info"]["exitFlag"] == -4,
    ),
    "clarabel": Dialect(
        tolerances=("tol_gap_abs", "tol_gap_rel", "tol_feas"),
        time_limit="time_limit",
        fixed={"accept_unknown": True},
        is_last_resort=True,
    ),
    "highs": Dialect(
        tolerances=("primal_feasibility_tolerance", "dual_feasibility_tolerance"),
        time_limit="time_limit",
        fixed={"qp_iteration_limit": 100_000, "qp_regularization_value": 1e-12},
        tightest=1e-10,
        nested="highs_options",
    ),
    "piqp": Dialect(tolerances=("eps_abs", "eps_rel", "eps_duality_gap_abs", "eps_duality_gap_rel")),
}


@cache
def solver_names() -> tuple[str, ...]:
    """Return the installed solvers that take a quadratic program, except ECOS_BB, which only repeats ECOS."""
    from svm_cvx.base.cvxpy_internals import takes_quadratic_programs  # loads CVXPY

    installed = [name.lower() for name in cp.installed_solvers() if name != cp.ECOS_BB]
    return tuple(name for name in installed if takes_quadratic_programs(name) or has_cone(name, cp.SOC))


def has_cone(solver: str, cone: type) -> bool:
    from svm_cvx.base import cvxpy_internals  # loads CVXPY

    return cvxpy_internals.has_cone(solver, cone)


def cones_of(solver: str) -> Cones:
    """Return which cones to use for powers in a problem for this solver."""
    if has_cone(solver, cp.PowCone3D):
        return Cones(largest_denominator=_DENOMINATOR_BESIDE_POWER_CONES)
    return Cones(has_power_cones=False)
