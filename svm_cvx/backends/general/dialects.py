"""What CVXPY's solvers can do, and what each calls its settings."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from svm_cvx.base import lazy_cvxpy as cp
from svm_cvx.base.run import ACCURACIES, Run
from svm_cvx.standard.cones import Cones

# Before the polish: where a first-order method's slow tail begins, and where an interior-point method's digits end.
_FIRST_ORDER_ACCURACY, _INTERIOR_ACCURACY = 1e-5, 1e-9
_ASSISTED_ITERATIONS, _RAW_ITERATIONS = 2000, 100_000  # of a first-order method
_LEAST_SECONDS = 1e-3  # some take 0 for no limit
# CVXPY warns of a power that takes over four second-order cones where one power cone would do. Eighths never do.
_DENOMINATOR_BESIDE_POWER_CONES = 8


@dataclass(frozen=True)
class Dialect:
    """The names of one solver's settings. A solver that is not in `DIALECTS` runs with its defaults."""

    tolerances: tuple[str, ...] = ()
    time_limit: str | None = None
    fixed: dict[str, Any] = field(default_factory=dict)
    iterations: str | None = None  # for first-order methods, which the polish relieves early
    tightest: float = ACCURACIES[-1]  # of the tolerances that it accepts
    was_interrupted: Callable[[Any], bool] | None = None  # some catch Ctrl-C, and report a failure
    is_last_resort: bool = False  # of `auto`
    nested: str = ""  # an option under which CVXPY takes a dictionary of further options

    def settings(self, run: Run) -> dict[str, Any]:
        accuracy = run.accuracy or (_FIRST_ORDER_ACCURACY if self.iterations else _INTERIOR_ACCURACY)
        settings: dict[str, Any] = dict.fromkeys(self.tolerances, max(accuracy, self.tightest)) | self.fixed
        if self.iterations:
            settings[self.iterations] = _RAW_ITERATIONS if run.accuracy else _ASSISTED_ITERATIONS
        return settings | self._given(run)

    def _given(self, run: Run) -> dict[str, Any]:
        """The user's options, in one flat dictionary, so that the nested ones too take the place of ours."""
        options = dict(run.options)
        if isinstance(options.get(self.nested), Mapping):
            options |= options.pop(self.nested)
        return options

    def deadline(self, run: Run) -> dict[str, float]:
        is_limited = self.time_limit and math.isfinite(run.seconds_left)
        return {str(self.time_limit): max(run.seconds_left, _LEAST_SECONDS)} if is_limited else {}

    def can_tighten(self, run: Run) -> bool:
        """Whether its settings would differ at a finer accuracy. The user's own always win."""
        return (run.accuracy or 0) > self.tightest and not set(self.tolerances) <= set(self._given(run))


DIALECTS = {
    "osqp": Dialect(
        ("eps_abs", "eps_rel"),
        "time_limit",
        {"polishing": True},
        "max_iter",
        was_interrupted=lambda result: result.info.status == "interrupted",
    ),
    "scs": Dialect(
        ("eps_abs", "eps_rel"),
        "time_limit_secs",
        {},
        "max_iters",
        was_interrupted=lambda result: result["info"]["status_val"] == -5,
    ),
    "ecos": Dialect(
        ("abstol", "reltol", "feastol"),
        None,
        {"max_iters": 200},
        was_interrupted=lambda result: result["info"]["exitFlag"] == -4,
    ),
    "clarabel": Dialect(
        ("tol_gap_abs", "tol_gap_rel", "tol_feas"), "time_limit", {"accept_unknown": True}, is_last_resort=True
    ),
    "highs": Dialect(
        ("primal_feasibility_tolerance", "dual_feasibility_tolerance"),
        "time_limit",
        {"qp_iteration_limit": 100_000, "qp_regularization_value": 1e-12},
        tightest=1e-10,
        nested="highs_options",
    ),
    "piqp": Dialect(("eps_abs", "eps_rel", "eps_duality_gap_abs", "eps_duality_gap_rel")),
}


@cache
def solver_names() -> tuple[str, ...]:
    """The installed solvers that take a quadratic program. ECOS_BB is only ECOS again, for integer programs."""
    from svm_cvx.base.cvxpy_internals import takes_quadratic_programs  # loads CVXPY

    installed = [name.lower() for name in cp.installed_solvers() if name != cp.ECOS_BB]
    return tuple(name for name in installed if takes_quadratic_programs(name) or has_cone(name, cp.SOC))


def has_cone(solver: str, cone: type) -> bool:
    from svm_cvx.base import cvxpy_internals  # loads CVXPY

    return cvxpy_internals.has_cone(solver, cone)


def cones_of(solver: str) -> Cones:
    if has_cone(solver, cp.PowCone3D):
        return Cones(largest_denominator=_DENOMINATOR_BESIDE_POWER_CONES)
    return Cones(has_power_cones=False)
