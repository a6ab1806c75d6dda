"""Making a conic solver's multipliers feasible to within rounding error, so that they prove a lower bound.

A solver's z lies in K*, but misses Qx + c + Aᵀz = 0 by the solver's tolerance. The nearest point on that equality
would be outside the cone, since many multipliers are very close to its boundary. So distance is measured by Dikin's
ellipsoid at z (Dikin, 1967), in which a multiplier near the boundary can hardly move. Let the columns of L be the
ellipsoid's axes, Δz = Lu and B = LᵀA, and let κ be the size of the dual objective. The step solves

    min  ‖u‖² + ΔxᵀQΔx/κ   subject to  QΔx + Bᵀu = −(Qx + c + Aᵀz),

which costs about as much as one iteration of an interior-point method.

If an unknown occurs only in inactive constraints, their multipliers are only the solver's noise, and no small step
makes them cancel. They are set to 0, as they are at the optimum.

The *gradient* is Qx + c + Aᵀz, and the *terms* of one of its entries are the products that add up to that entry.

No proof rests on this file: `conic_checker` tests the result.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import qdldl
from scipy import linalg, sparse

from svm_cvx.base.arrays import Matrix, Vector
from svm_cvx.conic.program import ConeProgram, ConicPoint

# A repair is good enough if it lowers D by at most _GAPS_LOST times the solver's own gap, plus _RELATIVE_LOSS of D.
_GAPS_LOST = 10
_RELATIVE_LOSS = 1e-9
_FACTORISATIONS = 4  # the most factorisations for each strategy of `_stationary_points`
_REFINEMENTS = 12  # the most steps with one factorisation; each must halve the residual
_NOISE = 1e-3  # if an entry of the gradient exceeds this fraction of its terms, those terms are taken to be noise
_SMALL = 1e-8  # a multiplier that adds less than this fraction to every entry of the gradient is probably 0
_NOISE_PASSES = 20  # the most rounds of setting noise to 0; each can uncover more
# Each axis of the ellipsoid is shortened until it changes no entry of the gradient by more than this fraction of the
# entry's terms. Longer axes are not needed, and beside them the short ones would be lost in rounding error.
_LARGEST_MOVE = 1e-7
_MOVES_PER_RESIDUAL = 100  # `_LARGEST_MOVE` is raised to at least this many times the largest relative residual
_LEAST_TERMS = 1e-2  # this fraction of an average entry's terms is added to each entry's, so that none is tiny
_REGULARISATION = 1e-14  # added to the diagonal of the step's equations, which is scaled to 1
_CANCELLED = 1e-4  # a multiplier that a step leaves at this fraction of the step's size is set to exactly 0
_DENSE = 0.05  # a matrix with at least this fraction of nonzeros counts as dense

_Solve = Callable[[Vector], Vector]


def made_stationary(program: ConeProgram, point: ConicPoint) -> ConicPoint:
    """Return a nearby point with z ∈ K*, whose gradient is within rounding error of 0 if that can be reached."""
    start = ConicPoint(point.x, program.in_dual_cone(point.z))
    solver_value = program.dual_value(start)
    solver_gap = abs(program.primal_value(start.x) - solver_value)
    enough = solver_value - _GAPS_LOST * solver_gap - _RELATIVE_LOSS * _dual_value_size(program, start)
    best = None
    for found in _stationary_points(program, start):
        if best is None or program.dual_value(found) > program.dual_value(best):
            best = found
        if program.dual_value(best) >= enough:
            break
    return best or start


def _stationary_points(program: ConeProgram, start: ConicPoint) -> Iterator[ConicPoint]:
    """Yield the stationary point that each of three strategies finds, if it finds one.

    The strategies differ in when they set small multipliers to 0, since no one rule suits every problem.
    """
    for drops_small, steps_with_noise in ((True, 0), (False, 0), (False, 2)):
        point = _without_small(program, start) if drops_small else start
        for steps in range(_FACTORISATIONS + 1):
            point = point if steps < steps_with_noise else _without_noise(program, point)
            if not point.is_finite:
                break
            if not program.unexplained_gradient(point).any():
                yield point
                break
            if steps < _FACTORISATIONS:
                point = _Correction(program, point).refined(point)


def _without_small(program: ConeProgram, point: ConicPoint) -> ConicPoint:
    """Return the point with its negligible multipliers set to 0.

    If the optimal set is unbounded, a constraint whose slack grows along it needs a multiplier of exactly 0.
    """
    effects = (program.magnitudes.A * _relative_units(program, point)).max(axis=1).toarray()
    is_small = (effects > 0) & (effects * np.abs(point.z) < _SMALL)
    return ConicPoint(point.x, program.in_dual_cone(np.where(is_small, 0.0, point.z)))


def _relative_units(program: ConeProgram, point: ConicPoint) -> Vector:
    """Return, for each entry of the gradient, the reciprocal of the size of its terms."""
    average = _dual_value_size(program, point) / len(point.x) * _inverse(program.typical_sizes(point.x))
    return _inverse(program.gradient_sizes(point) + _LEAST_TERMS * average)


def _dual_value_size(program: ConeProgram, point: ConicPoint) -> float:
    """Return xᵀQx + |bᵀz|, the size of the two terms of D."""
    return float(point.x @ (program.Q @ point.x) + abs(program.b @ point.z))


def _without_noise(program: ConeProgram, point: ConicPoint) -> ConicPoint:
    """Find the entries of the gradient whose terms are far from cancelling, and set the z and x in those terms to 0."""
    for _ in range(_NOISE_PASSES):
        is_noise = (np.abs(program.gradient(point)) > _NOISE * program.gradient_sizes(point)) & (program.c == 0)
        if not is_noise.any():
            break
        z = np.where(program.magnitudes.A @ is_noise > 0, 0.0, point.z)
        point = ConicPoint(np.where(is_noise & program.is_curved, 0.0, point.x), program.in_dual_cone(z))
    return point


class _Correction:
    """The equations of the step from one point, scaled so that their diagonal is 1."""

    def __init__(self, program: ConeProgram, point: ConicPoint) -> None:
        self.program = program
        self.kappa = _dual_value_size(program, point)
        directions, radii = program.moves(point.z)
        B = sparse.csr_array(directions.T @ program.A)
        sizes = program.gradient_sizes(point)
        units = _relative_units(program, point)
        effects = abs(B * units).max(axis=1).toarray()
        largest_move = max(_LARGEST_MOVE, _MOVES_PER_RESIDUAL * np.abs(units * program.gradient(point)).max())
        # Where all terms of an entry are exactly 0, a free multiplier in it must stay 0, despite its infinite radius.
        is_held = np.isinf(radii) & (abs(B) @ (sizes == 0) > 0)
        radii = np.where(is_held, 0.0, np.minimum(radii / largest_move, _inverse(effects)))
        self.L = directions * radii
        B = B * radii[:, None]
        self.scales = _inverse(np.sqrt(self.kappa * program.Q.diagonal() + (B * B).sum(axis=0)))
        self.B = sparse.csr_array(B * self.scales)
        self.curvature = self.kappa * program.Q * self.scales * self.scales[:, None]
        self.curvature += _REGULARISATION * sparse.eye_array(len(sizes))

    def refined(self, point: ConicPoint) -> ConicPoint:
        """Return the point after several steps. One is not enough: the regularisation and the cone leave a residual."""
        try:
            solve = _solver(self.curvature, self.B)
        except (RuntimeError, ValueError):  # a pivot is 0
            return point
        last = math.inf
        for _ in range(_REFINEMENTS):
            point = self._stepped(point, solve)
            residual = float(np.linalg.norm(self.scales * self.program.unexplained_gradient(point)))
            if not 0 < residual < last / 2:
                break
            last = residual
        return point

    def _stepped(self, point: ConicPoint, solve: _Solve) -> ConicPoint:
        """Return the point after one step, with its z put back into K*."""
        program = self.program
        y = solve(-self.scales * program.gradient(point))
        u = self.B @ y
        z = point.z + self.L @ u
        z[np.abs(z) <= _CANCELLED * (abs(self.L) @ np.abs(u))] = 0
        return ConicPoint(point.x + self.kappa * self.scales * y * program.is_curved, program.in_dual_cone(z))


def _solver(curvature: Matrix, B: Matrix) -> _Solve:
    """Return a function that solves (curvature + BᵀB)y = r.

    A system that holds a kernel matrix is dense, and a dense factorisation is then far faster than a sparse one.
    """
    count = B.shape[1]
    if curvature.nnz + B.nnz < _DENSE * count**2:
        # One row of B with many entries would make BᵀB dense, so the augmented system is factored instead.
        equations = sparse.block_array(
            [[sparse.triu(curvature), B.T], [None, -sparse.eye_array(B.shape[0])]], format="csc"
        )
        factors = qdldl.Solver(equations, upper=True)
        return lambda r: factors.solve(np.r_[r, np.zeros(B.shape[0])])[:count]
    is_long = np.diff(B.indptr) > _DENSE * count
    long_rows = B[is_long].toarray()
    matrix = (curvature + B[~is_long].T @ B[~is_long]).toarray() + long_rows.T @ long_rows
    return partial(linalg.cho_solve, linalg.cho_factor(matrix, overwrite_a=True))


def _inverse(values: Vector) -> Vector:
    """Return 1/value for each positive value, and 0 for the others."""
    return np.divide(1.0, values, out=np.zeros(len(values)), where=values > 0)
