"""The polytope of the optimal α on the rows that lie on the margin, and linear programs over it.

Given one optimum a₀, the polytope holds all a with Zᵀa = Zᵀa₀ and lower ≤ a ≤ upper. Each entry of a belongs to one
row of Z.
"""

from typing import Any

import numpy as np
from scipy import linalg, sparse
from scipy.optimize import linprog

from svm_cvx.base.arrays import Vector

_HIGHS_OPTIONS = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-9}
_LEAST_COEFFICIENT = 1e-10  # a smaller coefficient is below what the linear programs resolve


class Undecided(Exception):
    """A linear program failed."""


class Polytope:
    """The polytope around `point`, whose entries should be scaled to about 1.

    `Z` may be None if its rows are known to be linearly independent, which makes `point` the only point. `movable`
    lists the rows that take part in a linear dependency. Their changes d must satisfy `equations @ d = 0`, and lie
    within `bounds`.
    """

    def __init__(self, Z: Vector | None, point: Vector, lower: Vector, upper: Vector, rank_tol: float) -> None:
        self.point = point
        self.rank_tol = rank_tol
        self.is_on_bound = (point == lower) | (point == upper)
        self.movable = np.zeros(0, np.intp)
        self.equations = sparse.csr_array((0, 0))
        if Z is not None and Z.size:
            self._find_dependencies(Z, rank_tol)
        self.bounds = np.column_stack([lower - point, upper - point])[self.movable]

    def _find_dependencies(self, Z: Vector, rank_tol: float) -> None:
        """Express the rows in a basis of them, by pivoted QR. A basis row that no other row needs cannot move."""
        R, order = linalg.qr(Z.T, mode="r", pivoting=True)
        rank = np.count_nonzero(np.abs(R.diagonal()) > rank_tol * abs(R[0, 0]))
        coefficients = linalg.solve_triangular(R[:rank, :rank], R[:rank, rank:])
        coefficients[np.abs(coefficients) < max(rank_tol, _LEAST_COEFFICIENT)] = 0
        needed = np.flatnonzero(coefficients.any(axis=1))
        self.movable = np.r_[order[needed], order[rank:]]
        self.equations = sparse.hstack([sparse.eye_array(len(needed)), sparse.csr_array(coefficients[needed])], "csr")

    def vertex(self, costs: Vector) -> Vector:
        """Return a vertex that minimises costs·a. The simplex method always ends at a vertex."""
        vertex = self.point.copy()
        if len(self.movable):
            vertex[self.movable] += _solved(costs[self.movable], self.equations, self.bounds)
        return vertex

    def can_leave(self, rows: Vector) -> Vector:
        """Return a mask of those among `rows`, a mask of rows on a bound, that can leave their bound.

        The feasible directions form a cone. So one direction moves every such row by at least 1, and one linear program
        finds it.
        """
        asked = np.flatnonzero(rows[self.movable])
        count = len(self.movable)
        leaves = np.zeros(len(rows), bool)
        if len(asked):
            cone = np.where(self.bounds == 0, 0.0, [-np.inf, np.inf])
            # Each asked row gets a second variable in [0, 1], which moves it off its bound. Their sum is maximised.
            inwards = sparse.diags_array(np.where(self.bounds[asked, 0] == 0, 1.0, -1.0))
            distances = _solved(
                np.r_[np.zeros(count), -np.ones(len(asked))],
                sparse.hstack([self.equations, self.equations[:, asked] @ inwards]),
                np.vstack([cone, np.tile([0, 1], (len(asked), 1))]),
            )[count:]
            leaves[self.movable[asked]] = distances > 0.5
        return leaves

    def can_move(self) -> Vector:
        """Return a mask of the rows whose entry is not the same at all points.

        They are the rows that still take part in a dependency once those that cannot leave their bound are removed.
        """
        is_loose = (~self.is_on_bound | self.can_leave(self.is_on_bound))[self.movable]
        loose = self.movable[is_loose]
        # A column of zeros keeps Z from being empty where there are no equations.
        Z = np.pad(self.equations[:, np.flatnonzero(is_loose)].T.toarray(), [(0, 0), (0, 1)])
        zeros = np.zeros(len(loose))
        moves = np.zeros(len(self.point), bool)
        moves[loose[Polytope(Z, zeros, zeros, zeros, self.rank_tol).movable]] = True
        return moves

    def lowest(self, enough: Vector) -> Vector:
        """Return each row's least value over the polytope, or any value of it that is at most `enough`."""
        lowest = self.point.copy()
        unsettled = np.isin(np.arange(len(lowest)), self.movable) & (lowest > enough)
        # Minimising the sum of all unsettled rows settles many at once. When it settles none, each is minimised alone.
        together = True
        while unsettled.any():
            minimised = unsettled if together else np.arange(len(lowest)) == unsettled.argmax()
            lowest = np.minimum(lowest, self.vertex(minimised.astype(float)))
            remaining = unsettled & (lowest > enough)
            if together:
                together = remaining.sum() < unsettled.sum()
            else:
                remaining &= ~minimised
            unsettled = remaining
        return lowest


def _solved(costs: Vector, equations: Any, bounds: Vector) -> Vector:
    """Return the x that minimises costs·x subject to `equations @ x = 0` and the bounds, or raise `Undecided`."""
    result = linprog(
        costs,
        A_eq=equations,
        b_eq=np.zeros(equations.shape[0]),
        bounds=bounds,
        method="highs-ds",
        options=_HIGHS_OPTIONS,
    )
    if not result.success:
        raise Undecided(result.message)
    return result.x
