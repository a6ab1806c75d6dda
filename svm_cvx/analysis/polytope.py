"""The optimal α on the marginal rows: all a with Zᵀa = Zᵀa₀ and lower ≤ a ≤ upper."""

from typing import Any

import numpy as np
from scipy import linalg, sparse
from scipy.optimize import linprog

from svm_cvx.base.arrays import Vector

_PRECISE = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-9}
_LEAST_COEFFICIENT = 1e-10  # a smaller coefficient is below what the linear programs resolve


class Undecided(Exception):
    """A linear program failed."""


class Polytope:
    """`Z` is None where its rows are known to be independent. The entries of `point` should be near 1."""

    def __init__(self, Z: Vector | None, point: Vector, lower: Vector, upper: Vector, rank_tol: float) -> None:
        self.point, self.rank_tol, self.is_on_bound = point, rank_tol, (point == lower) | (point == upper)
        self.movable, self.equations = np.zeros(0, np.intp), sparse.csr_array((0, 0))
        if Z is not None and Z.size:
            self._find_dependencies(Z, rank_tol)
        self.bounds = np.column_stack([lower - point, upper - point])[self.movable]

    def _find_dependencies(self, Z: Vector, rank_tol: float) -> None:
        """Write the rows in terms of a basis. A basis row that no other needs cannot move."""
        R, order = linalg.qr(Z.T, mode="r", pivoting=True)
        rank = np.count_nonzero(np.abs(R.diagonal()) > rank_tol * abs(R[0, 0]))
        coefficients = linalg.solve_triangular(R[:rank, :rank], R[:rank, rank:])
        coefficients[np.abs(coefficients) < max(rank_tol, _LEAST_COEFFICIENT)] = 0
        needed = np.flatnonzero(coefficients.any(axis=1))
        self.movable = np.r_[order[needed], order[rank:]]
        self.equations = sparse.hstack([sparse.eye_array(len(needed)), sparse.csr_array(coefficients[needed])], "csr")

    def vertex(self, costs: Vector) -> Vector:
        """A vertex with the least costs·a. The simplex method ends at one."""
        vertex = self.point.copy()
        if len(self.movable):
            vertex[self.movable] += _solved(costs[self.movable], self.equations, self.bounds)
        return vertex

    def can_leave(self, rows: Vector) -> Vector:
        """Which of these rows on a bound can leave it: one direction lifts all that can."""
        asked, count, rises = np.flatnonzero(rows[self.movable]), len(self.movable), np.zeros(len(rows), bool)
        if len(asked):
            cone = np.where(self.bounds == 0, 0.0, [-np.inf, np.inf])
            # Each asked row's change is split in two, and the first part, up to 1, is rewarded.
            inwards = sparse.diags_array(np.where(self.bounds[asked, 0] == 0, 1.0, -1.0))
            lifts = _solved(
                np.r_[np.zeros(count), -np.ones(len(asked))],
                sparse.hstack([self.equations, self.equations[:, asked] @ inwards]),
                np.vstack([cone, np.tile([0, 1], (len(asked), 1))]),
            )[count:]
            rises[self.movable[asked]] = lifts > 0.5
        return rises

    def can_move(self) -> Vector:
        """Which rows are not the same at all points: those that depend on each other, once the held ones are gone."""
        is_loose = (~self.is_on_bound | self.can_leave(self.is_on_bound))[self.movable]
        loose, zeros, moves = self.movable[is_loose], np.zeros(is_loose.sum()), np.zeros(len(self.point), bool)
        Z = np.pad(self.equations[:, np.flatnonzero(is_loose)].T.toarray(), [(0, 0), (0, 1)])
        moves[loose[Polytope(Z, zeros, zeros, zeros, self.rank_tol).movable]] = True
        return moves

    def lowest(self, enough: Vector) -> Vector:
        """Each row's least value, or some value of it that is no more than `enough`."""
        lowest = self.point.copy()
        open_rows = np.isin(np.arange(len(lowest)), self.movable) & (lowest > enough)
        together = True  # pressing on all open rows settles many at once, for as long as it settles any
        while open_rows.any():
            pressed = open_rows if together else np.arange(len(lowest)) == open_rows.argmax()
            lowest = np.minimum(lowest, self.vertex(pressed.astype(float)))
            left = open_rows & (lowest > enough) & (together | ~pressed)
            together, open_rows = together and left.sum() < open_rows.sum(), left
        return lowest


def _solved(costs: Vector, equations: Any, bounds: Vector) -> Vector:
    result = linprog(
        costs,
        A_eq=equations,
        b_eq=np.zeros(equations.shape[0]),
        bounds=bounds,
        method="highs-ds",
        options=_PRECISE,
    )
    if not result.success:
        raise Undecided(result.message)
    return result.x
