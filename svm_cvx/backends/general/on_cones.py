"""Solving a cone program with a general solver.

Clarabel is called directly: it takes the program's matrices as they are, and returns its last point whatever its
status. Any other solver gets the program through CVXPY, which knows that solver's format.
"""

import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import clarabel
import cvxpy as cp
import numpy as np
from scipy import sparse

from svm_cvx.backends.general.dialects import has_cone
from svm_cvx.backends.general.solver import GeneralSolver
from svm_cvx.base.arrays import Indices, Vector
from svm_cvx.base.errors import InputError
from svm_cvx.base.run import Call, Run
from svm_cvx.conic import cones
from svm_cvx.conic.program import ConeProgram, ConicPoint

CLARABEL = "clarabel"

_POSED = "as written"
_CLARABEL_STATUSES = {
    "Solved": cp.OPTIMAL,
    "AlmostSolved": cp.OPTIMAL_INACCURATE,
    "InsufficientProgress": cp.OPTIMAL_INACCURATE,
    "PrimalInfeasible": cp.INFEASIBLE,
    "AlmostPrimalInfeasible": cp.INFEASIBLE_INACCURATE,
    "DualInfeasible": cp.UNBOUNDED,
    "AlmostDualInfeasible": cp.UNBOUNDED_INACCURATE,
    "MaxIterations": cp.USER_LIMIT,
    "MaxTime": cp.USER_LIMIT,
}
_IN_CVXPY = {
    cones.SecondOrderCone: cp.SOC,
    cones.ExponentialCone: cp.ExpCone,
    cones.PowerCone: cp.PowCone3D,
    cones.SemidefiniteCone: cp.PSD,
}


class ConicAnswer(NamedTuple):
    """A solver's point and status. If the status says infeasible, the point's z is the solver's proof of that."""

    point: ConicPoint
    status: str  # in CVXPY's words. It is only a hint, since the checker decides


def missing_cone(solver: GeneralSolver, program: ConeProgram) -> str | None:
    """Return the name of a cone that the program has and the solver lacks, or None."""
    needed = (cone for cone in program.cones if type(cone) in _IN_CVXPY)
    return next((cone.name for cone in needed if not has_cone(solver.name, _IN_CVXPY[type(cone)])), None)


def solve_cones(solver: GeneralSolver, program: ConeProgram, run: Run, settings: dict[str, Any]) -> ConicAnswer:
    """Return the solver's answer to the program.

    `settings` apply to Clarabel only, and the user's options override them. If any other solver gives no point, this
    raises `SolverFailure`.
    """
    if solver.name == CLARABEL:
        return _by_clarabel(solver, program, run, settings)
    return _through_cvxpy(solver, program, run)


def _by_clarabel(solver: GeneralSolver, program: ConeProgram, run: Run, defaults: dict[str, Any]) -> ConicAnswer:
    options = defaults | solver.dialect.settings(run)
    settings = clarabel.DefaultSettings()
    try:
        for name, value in ({"verbose": False} | solver.dialect.deadline(run) | options).items():
            if name not in ("accept_unknown", "warm_start"):  # these two are options of CVXPY, not of Clarabel
                setattr(settings, name, value)
    except (AttributeError, TypeError, OverflowError) as error:
        raise InputError(f"clarabel refused solver_options ({error}). See that solver's settings.") from error
    start = time.perf_counter()
    kinds = [kind for cone in program.cones for kind in _for_clarabel(cone)]
    Q = sparse.triu(program.Q, format="csc")
    found = clarabel.DefaultSolver(Q, program.c, program.A, program.b, kinds, settings).solve()
    status = _CLARABEL_STATUSES.get(str(found.status), cp.SOLVER_ERROR)
    run.count(solver.name, found.iterations, is_native=False)
    run.calls.append(Call(_POSED, status, time.perf_counter() - start, 0.0, options, solver.can_tighten(status, run)))
    return ConicAnswer(ConicPoint(np.array(found.x), np.array(found.z)), status)


def _for_clarabel(cone: cones.Cone) -> list[Any]:
    """Return Clarabel's objects for the cones of one kind."""
    match cone:
        case cones.ZeroCone():
            return [clarabel.ZeroConeT(len(cone.sizes))]
        case cones.Orthant():
            return [clarabel.NonnegativeConeT(len(cone.sizes))]
        case cones.SecondOrderCone():
            return [clarabel.SecondOrderConeT(size) for size in cone.sizes]
        case cones.ExponentialCone():
            return [clarabel.ExponentialConeT()] * len(cone.sizes)
        case cones.PowerCone():
            return [
                clarabel.PowerConeT(exponents[0]) if len(exponents) == 3 else clarabel.GenPowerConeT(exponents[:-1], 1)
                for exponents in np.split(cone.exponents, cone.starts[1:])
            ]
        case _:
            return [clarabel.PSDTriangleConeT(len(cones.Triangle.of(size).places)) for size in cone.sizes]


class _Declared(NamedTuple):
    """A CVXPY constraint, and where its dual values belong in z.

    For each dual variable k, z[rows[k]] is `factors` times that variable's value.
    """

    constraint: cp.Constraint
    rows: list[Indices]
    factors: Any = 1.0


def _through_cvxpy(solver: GeneralSolver, program: ConeProgram, run: Run) -> ConicAnswer:
    start = time.perf_counter()
    x = cp.Variable(len(program.c))
    cost = program.c @ x
    curved = np.flatnonzero(program.Q.diagonal())  # the variables of the quadratic term
    if len(curved):
        Q = program.Q[np.ix_(curved, curved)]
        is_diagonal = Q.count_nonzero() == len(curved)
        squares = cp.sum_squares(cp.multiply(np.sqrt(Q.diagonal()), x[curved]))
        cost += (squares if is_diagonal else cp.quad_form(x[curved], Q.toarray(), assume_PSD=True)) / 2
    declared = [each for cone, span in program.spans() for each in _declared(program, x, cone, span.start)]
    problem = cp.Problem(cp.Minimize(cost), [each.constraint for each in declared])
    status = solver.solve_problem(problem, _POSED, run, start)
    z = np.zeros(len(program.b))
    for constraint, places, factors in declared:
        for rows, part in zip(places, constraint.dual_variables, strict=True):
            z[rows] = np.nan if part.value is None else factors * np.reshape(part.value, rows.shape)
    return ConicAnswer(ConicPoint(np.array(x.value), z), status)


def _declared(program: ConeProgram, x: cp.Variable, cone: cones.Cone, first_row: int) -> Iterator[_Declared]:
    """Yield the CVXPY constraints b − Ax ∈ K for the cones of one kind. Cones of equal size share a constraint."""
    A = program.A.tocsr()

    def slacks(rows: Indices) -> cp.Expression:
        return cp.reshape(program.b[rows.ravel()] - A[rows.ravel()] @ x, rows.shape, order="C")

    for size in np.unique(cone.sizes):
        starts = cone.starts[cone.sizes == size]
        columns: Vector = first_row + starts + np.arange(size)[:, None]  # each column lists the rows of one cone
        match cone:
            case cones.ZeroCone():
                yield _Declared(-slacks(columns[0]) == 0, [columns[0]])
            case cones.Orthant():
                yield _Declared(slacks(columns[0]) >= 0, [columns[0]])
            case cones.SecondOrderCone():
                yield _Declared(cp.SOC(slacks(columns[0]), slacks(columns[1:])), [columns[0], columns[1:]])
            case cones.ExponentialCone():
                yield _Declared(cp.ExpCone(*map(slacks, columns)), list(columns))
            case cones.PowerCone() if size == 3:
                yield _Declared(cp.PowCone3D(*map(slacks, columns), cone.exponents[starts]), list(columns))
            case cones.PowerCone():
                exponents = cone.exponents[columns[:-1] - first_row]
                parts = [columns[:-1], columns[-1]]
                yield _Declared(cp.PowConeND(*map(slacks, parts), exponents), parts)
            case _:
                triangle = cones.Triangle.of(size)
                factors = triangle.factors[triangle.places]
                for rows in columns.T[:, triangle.places]:
                    yield _Declared(cp.PSD(slacks(rows) / factors), [rows], factors)
