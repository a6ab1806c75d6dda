"""A user's problem as a cone program, and the conversion of that program's points back to the user's variables.

CVXPY does the reduction. For example, `Minimize(norm(w))` gets a new unknown t, and becomes min t with (t, w) in a
second-order cone.

Here x is the cone program's unknowns, and z is the concatenation of the user's variables. The program's multipliers,
which `ConicPoint` also calls z, appear only inside such a point.
"""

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

_PROBES = 4  # the number of random steps that measure a constraint's size; its terms are unlikely to cancel in all
_PROBE_STEP = 1e-6  # the length of such a step, relative to each unknown's typical size
_LEAST_RELATIVE_SIZE = 1e-3  # a constraint's size is at least this fraction of its terms, since no solver resolves less
_BYTES_PER_PAIR = 60  # the memory for each pair of a semidefinite cone's rows; solver and checker hold dense matrices


@dataclass(frozen=True, eq=False)
class ConeForm:
    """The cone program of a user's problem, with what is needed to map its solution back."""

    fixed_problem: FixedProblem
    program: ConeProgram
    data: ConeData  # CVXPY's record of the reduction, which can invert it
    variables: list[cp.Variable]  # the variables of the copy that CVXPY has reduced
    constraints: list[cp.Constraint]  # the constraints of that copy; those that match the user's come first
    epigraphs: Epigraphs

    @classmethod
    def of(cls, fixed_problem: FixedProblem) -> Self:
        problem, variables, epigraphs = copy_for_solver(fixed_problem)
        data = ConeData(problem)
        return cls(fixed_problem, _program_of(data), data, variables, problem.constraints, epigraphs)

    def variables_at(self, x: Vector) -> Vector:
        """Return the z of the program's point x, with each variable projected onto its declared sign and bounds."""
        pairs = zip(self.variables, self._values_at(x), strict=True)
        return np.concatenate([flat(variable.project(value)) for variable, value in pairs])

    def _values_at(self, x: Vector) -> list[Any]:
        values, _ = self.data.inverted(x, np.zeros(len(self.program.b)))
        return [values[variable.id] for variable in self.variables]

    def dual_values(self, point: ConicPoint) -> Callable[[cp.Constraint], Any]:
        """Return a function that gives the dual value of any of `self.constraints` at this point."""
        _, dual_values = self.data.inverted(*point)
        return lambda constraint: dual_values[constraint.id]

    def primal_value(self, z: Vector, optimum: ConicPoint, tol: float) -> PrimalValue:
        """Return CVXPY's values of the user's problem at z.

        The multipliers of the program's `optimum` tell how much a violated constraint can have lowered the cost.
        """
        fixed_problem = self.fixed_problem
        cost, excesses = fixed_problem.evaluate(z)
        violations = fixed_problem.violations(excesses)
        condition = feasibility(fixed_problem, violations, partial(self._sizes, z, excesses, optimum.x), tol)
        saving = self._saving(violations, optimum) if violations.any() else 0.0
        return PrimalValue(z, cost, condition, saving)

    def _sizes(self, z: Vector, excesses: Vector, x: Vector) -> Vector:
        """Return, for each entry of the constraints, the size that its violation is measured against.

        That starts from the size of its terms: how much the entry changes when every variable moves by its own size.
        Where large terms cancel, even a small fraction of them could hide a whole margin. So if a constraint has
        constants that are smaller than its terms, the constants give the size.
        """
        fixed_problem = self.fixed_problem
        least = np.concatenate([*map(flat, self._values_at(self.program.least_sizes(x)))])
        steps = _PROBE_STEP * (np.abs(z) + np.abs(least)) * np.random.default_rng(0).normal(size=(_PROBES, len(z)))
        changes = np.abs([fixed_problem.evaluate(z + step)[1] - excesses for step in steps])
        terms = _finite(changes).max(axis=0) / _PROBE_STEP
        _, at_zero = fixed_problem.evaluate(0 * z)
        by_constraint = np.split(np.abs(_finite(at_zero)), fixed_problem.starts[1:-1])
        constants = np.repeat([own.mean() for own in by_constraint], np.diff(fixed_problem.starts))
        return np.where(constants > 0, np.clip(constants, _LEAST_RELATIVE_SIZE * terms, terms), terms)

    def _saving(self, violations: Vector, optimum: ConicPoint) -> float:
        """Return Σ |multiplier|·violation over the user's constraints: to first order, what the violations gain."""
        dual_value = self.dual_values(optimum)
        by_constraint = np.split(violations, self.fixed_problem.starts[1:-1])
        saving = 0.0
        for constraint, own in zip(self.constraints[: self.fixed_problem.implied.start], by_constraint, strict=False):
            if own.any():
                multipliers = np.abs(flat(dual_value(constraint)))
                if isinstance(constraint, LINEAR):
                    saving += multipliers @ own
                else:  # a cone's multipliers do not correspond to the entries of its violation
                    saving += multipliers.sum() * own.max()
        return float(saving)


def _finite(values: Vector) -> Vector:
    return np.where(np.isfinite(values), values, 0.0)


def _program_of(data: ConeData) -> ConeProgram:
    """Return the cone program in CVXPY's data. The kinds of cones come in the order of CVXPY's rows."""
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
    is_finite = np.isfinite(data.b)  # a row with an infinite bound is replaced by 0 ≤ 1
    A = sparse.csc_array(data.A if is_finite.all() else data.A * is_finite[:, None])
    b = np.where(is_finite, data.b, 1.0)
    Q = sparse.csc_array((data.Q + data.Q.T) / 2)
    return ConeProgram(Q, data.c, data.constant, A, b, [kind for kind in kinds if len(kind.sizes)])
