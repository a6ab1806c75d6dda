"""A user's problem as a cone program, and the way back from that program's points."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import cvxpy as cp
import numpy as np
from scipy import sparse

from svm_cvx.base.arrays import Vector
from svm_cvx.base.cvxpy_internals import ConeData
from svm_cvx.base.errors import UnsupportedError
from svm_cvx.base.limits import require_memory
from svm_cvx.conic import cones
from svm_cvx.conic.program import ConeProgram, ConicPoint
from svm_cvx.cvxpy_reader.confirmation import feasibility
from svm_cvx.cvxpy_reader.fixed_problem import LINEAR, FixedProblem
from svm_cvx.cvxpy_reader.trees import flat
from svm_cvx.kkt.conic_checker import PrimalValue
from svm_cvx.own_models.solver_copy import Epigraphs, copy_for_solver

_PROBES = 4  # random steps; that a constraint's terms all but cancel in every one is too unlikely to matter
_PROBE_STEP = 1e-6  # relative to each unknown's typical size
_MOST_CANCELLATION = 1e-3  # of its terms: the least size of a constraint, since a solver resolves no less
_BYTES_PER_PAIR = 60  # of a semidefinite cone's rows: the solver and the checker each hold dense matrices of them


@dataclass(frozen=True, eq=False)
class ConeForm:
    fixed_problem: FixedProblem
    program: ConeProgram
    data: ConeData
    variables: list[cp.Variable]  # of the copy that CVXPY has reduced
    constraints: list[cp.Constraint]  # of that copy; the user's come first
    epigraphs: Epigraphs

    @classmethod
    def of(cls, fixed_problem: FixedProblem) -> Self:
        problem, variables, epigraphs = copy_for_solver(fixed_problem)
        data = ConeData(problem)
        return cls(fixed_problem, _program_of(data), data, variables, problem.constraints, epigraphs)

    def variables_at(self, x: Vector) -> Vector:
        """The user's variables at a point of the program, laid end to end, and within their own signs and bounds."""
        pairs = zip(self.variables, self._values_at(x), strict=True)
        return np.concatenate([flat(variable.project(value)) for variable, value in pairs])

    def _values_at(self, x: Vector) -> list[Any]:
        values, _ = self.data.inverted(x, np.zeros(len(self.program.b)))
        return [values[variable.id] for variable in self.variables]

    def dual_values(self, point: ConicPoint) -> Callable[[cp.Constraint], Any]:
        """A function that gives the dual value of each of `constraints`."""
        _, dual_values = self.data.inverted(*point)
        return lambda constraint: dual_values[constraint.id]

    def primal_value(self, z: Vector, optimum: ConicPoint, tol: float) -> PrimalValue:
        """CVXPY's values of the user's problem at z. The program's `optimum` tells what a violation is worth."""
        fixed_problem = self.fixed_problem
        cost, excesses = fixed_problem.evaluate(z)
        violations = fixed_problem.violations(excesses)
        condition = feasibility(fixed_problem, violations, partial(self._sizes, z, excesses, optimum.x), tol)
        return PrimalValue(z, cost, condition, self._saving(violations, optimum) if violations.any() else 0.0)

    def _sizes(self, z: Vector, excesses: Vector, x: Vector) -> Vector:
        """For each entry of the constraints, how much it changes when every variable moves by its own size.

        Where large terms cancel, a fraction of them could hide a whole margin. There a constraint's constants count.
        """
        fixed_problem = self.fixed_problem
        least = np.concatenate([*map(flat, self._values_at(self.program.least_sizes(x)))])
        steps = _PROBE_STEP * (np.abs(z) + np.abs(least)) * np.random.default_rng(0).normal(size=(_PROBES, len(z)))
        changes = np.abs([fixed_problem.evaluate(z + step)[1] - excesses for step in steps])
        terms = _finite(changes).max(axis=0) / _PROBE_STEP
        at_zero = np.split(np.abs(_finite(fixed_problem.evaluate(0 * z)[1])), fixed_problem.starts[1:-1])
        constants = np.repeat([own.mean() for own in at_zero], np.diff(fixed_problem.starts))
        return np.where(constants > 0, np.clip(constants, _MOST_CANCELLATION * terms, terms), terms)

    def _saving(self, violations: Vector, optimum: ConicPoint) -> float:
        dual_value = self.dual_values(optimum)
        by_constraint = np.split(violations, self.fixed_problem.starts[1:-1])
        saving = 0.0
        for constraint, own in zip(self.constraints[: self.fixed_problem.implied.start], by_constraint, strict=False):
            if own.any():
                multipliers = np.abs(flat(dual_value(constraint)))
                saving += multipliers @ own if isinstance(constraint, LINEAR) else multipliers.sum() * own.max()
        return float(saving)


def _finite(values: Vector) -> Vector:
    return np.where(np.isfinite(values), values, 0.0)


def _program_of(data: ConeData) -> ConeProgram:
    triangles = [side * (side + 1) // 2 for side in data.semidefinite]
    what = f"A semidefinite cone of side {max(data.semidefinite, default=0):,}"
    size = _BYTES_PER_PAIR * sum(rows**2 for rows in triangles)
    require_memory(size, what, "Use fewer features or rows in that term.", UnsupportedError)
    exponents = np.array([exponent for each in data.powers for exponent in (*each, 0.0)])
    kinds = [
        cones.ZeroCone(np.ones(data.equalities, np.intp)),
        cones.Orthant(np.ones(data.inequalities, np.intp)),
        cones.SecondOrderCone(np.array(data.second_order, np.intp)),
        cones.SemidefiniteCone(np.array(triangles, np.intp)),
        cones.ExponentialCone(np.full(data.exponential, 3)),
        cones.PowerCone(np.array([len(each) + 1 for each in data.powers], np.intp), exponents),
    ]
    is_bound = np.isfinite(data.b)  # an infinite bound becomes 0 ≤ 1
    A = sparse.csc_array(data.A if is_bound.all() else data.A * is_bound[:, None])
    b = np.where(is_bound, data.b, 1.0)
    Q = sparse.csc_array((data.Q + data.Q.T) / 2)
    return ConeProgram(Q, data.c, data.constant, A, b, [kind for kind in kinds if len(kind.sizes)])
