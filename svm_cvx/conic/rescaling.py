"""A change of a cone program's units, after which a rough answer to it has numbers near 1.

A solver's tolerances and regularisation are partly absolute, so it solves such a program most accurately. The new
program has the unknowns x/x_units, the constraint T(b − Ax) ∈ K, and the objective divided by cost_unit.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse

from svm_cvx.base.arrays import Matrix, Vector
from svm_cvx.conic.cones import SecondOrderCone
from svm_cvx.conic.program import ConeProgram, ConicPoint

# The cost's unit is at least this fraction of the size of the objective's terms, in case the optimum is nearly 0.
_LEAST_COST = 1e-6
# The largest ratio u/v that `_balancing` removes, roughly. A larger one may only mean that the cone is inactive.
_MOST_IMBALANCE = 1e3


@dataclass(frozen=True, eq=False)
class Rescaling:
    """A rescaled program, and the units that convert its points back."""

    program: ConeProgram
    x_units: Vector
    T: Matrix  # it multiplies the rows, and maps each cone onto itself
    cost_unit: float

    @classmethod
    def of_objective(cls, program: ConeProgram) -> Self:
        """Rescale only the objective, which needs no answer. A mean of losses is then as easy as their sum."""
        coefficients = np.abs(np.r_[program.c, program.Q.diagonal()])
        unit = float(np.median(coefficients[coefficients > 0])) if coefficients.any() else 1.0
        rescaled = replace(program, Q=program.Q / unit, c=program.c / unit, constant=0.0)
        return cls(rescaled, np.ones(len(program.c)), sparse.eye_array(len(program.b)), unit)

    @classmethod
    def at(cls, program: ConeProgram, x: Vector) -> Self:
        """Rescale the unknowns, the rows and the objective by their sizes at the rough answer x."""
        x = np.nan_to_num(x, nan=1.0, posinf=1.0, neginf=1.0)
        x_units = _positive(program.typical_sizes(x))
        T = _balancing(program, program.b - program.A @ x)
        row_sizes = abs(T @ program.A) @ x_units + np.abs(T @ program.b)
        # All rows of a cone must be scaled alike, or it would no longer be the same cone.
        cone_sizes = np.bincount(program.owners, row_sizes) / np.bincount(program.owners)
        T = T / _positive(cone_sizes)[program.owners, None]
        cost = abs(program.primal_value(x))
        cost_unit = max(cost, _LEAST_COST * program.objective_size(x)) or 1.0
        Q = sparse.csc_array(program.Q * x_units * x_units[:, None] / cost_unit)
        A = sparse.csc_array(T @ program.A * x_units)
        rescaled = ConeProgram(Q, program.c * x_units / cost_unit, 0.0, A, T @ program.b, program.cones)
        return cls(rescaled, x_units, T, cost_unit)

    def restored(self, point: ConicPoint) -> ConicPoint:
        """Return a point of the rescaled program in the original units."""
        return ConicPoint(self.x_units * point.x, self.cost_unit * (self.T.T @ point.z))


def _balancing(program: ConeProgram, s: Vector) -> Matrix:
    """Return the map of the rows that balances each second-order cone at the slack s = b − Ax.

    CVXPY writes x² ≤ uv as the cone (u + v, u − v, 2x), which loses the digits of the smaller of u and v. The map
    multiplies u and divides v by the factor that makes them equal. That is a hyperbolic rotation of the first two rows,
    which keeps the cone.
    """
    diagonal = np.ones(len(s))
    off_diagonal = np.zeros(len(s))
    for cone, span in program.spans():
        if isinstance(cone, SecondOrderCone):
            heads = span.start + cone.starts[cone.sizes > 2]
            least = np.abs(s[heads]) / _MOST_IMBALANCE
            u = _positive(np.maximum(s[heads] + s[heads + 1], least))
            v = _positive(np.maximum(s[heads] - s[heads + 1], least))
            angles = np.log(v / u) / 2
            diagonal[heads] = np.cosh(angles)
            diagonal[heads + 1] = diagonal[heads]
            off_diagonal[heads] = np.sinh(angles)
    return sparse.csr_array(sparse.diags_array([off_diagonal[:-1], diagonal, off_diagonal[:-1]], offsets=(-1, 0, 1)))


def _positive(sizes: Vector) -> Vector:
    """Return the sizes, with 1 in place of any that is not positive."""
    return np.where(sizes > 0, sizes, 1.0)
