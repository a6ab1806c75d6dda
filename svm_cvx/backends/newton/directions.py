"""Newton directions for a `Program`, given each row's curvature."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from svm_cvx.backends.newton.program import Program
from svm_cvx.base.arrays import Vector, dense, scale_rows, triangle_of
from svm_cvx.base.grams import weighted_gram
from svm_cvx.base.run import Run
from svm_cvx.kernels.definiteness import factor

_SMALL_PIVOT = 1e-6  # a smaller pivot of the scaled Cholesky factor leaves only four digits
_ROOT_RIDGE, _RIDGE = 1e-15, 1e-12  # the least that make a singular root, or matrix (for each row), solvable
_NO_CURVATURE = 1e-100  # its reciprocal would overflow in the products that follow


@dataclass(frozen=True, eq=False)
class Direction:
    theta: Vector
    gamma: Vector
    margins: Vector  # their change along it
    descent: float  # minus the objective's slope along it
    stiffness: float  # the curvature along it, without the rows' losses


# From the gradient in θ, the residual α − γ and the length of a flat step to the direction.
System = Callable[[Vector, Vector, Vector | float], Direction]


def newton_system(program: Program, curvature: Vector, run: Run) -> System:
    return _explicit(program, curvature) if program.gram is None else _bordered(program, curvature, run)


def inverse(hessian: Vector, root: Callable[[], Vector] | None = None) -> Callable[..., Vector]:
    """Solving with a positive semidefinite matrix. `root` gives R with RᵀR = hessian, for twice the digits.

    With no row on the margin an intercept has no curvature. It gets `flat_step`, a long step that a line search cuts.
    """
    if len(hessian) == 0:
        return lambda gradient, flat_step: gradient
    diagonal = hessian.diagonal()
    flat = ~(diagonal > 0)
    scale = 1 / np.sqrt(np.where(flat, 1.0, diagonal))
    scaled = hessian * scale
    scaled *= scale[:, None]
    scaled.flat[:: len(scaled) + 1] = 1.0
    has_flat = np.count_nonzero(flat)
    triangle, failed = lapack.dpotrf(scaled.T, lower=True, clean=False)
    if root is not None and (failed or triangle.diagonal().min() < _SMALL_PIVOT):
        triangle = triangle_of(np.vstack([root() * scale, np.diag(flat + _ROOT_RIDGE)])).T
    elif failed:
        triangle, _ = lapack.dpotrf(scaled + _RIDGE * len(scaled) * np.eye(len(scaled)), lower=True)

    def solve(gradient: Vector, flat_step: Vector | float) -> Vector:
        step = scale * lapack.dpotrs(triangle, scale * gradient, lower=True)[0]
        return np.where(flat, flat_step * np.sign(gradient), step) if has_flat else step

    return solve


def _explicit(program: Program, curvature: Vector) -> System:
    free = np.flatnonzero(curvature)
    rows, rest = program.rows[free], program.background
    hessian = weighted_gram(rows, curvature[free]) + program.smooth_hessian

    def root() -> Vector:
        parts = [dense(scale_rows(rows, np.sqrt(curvature[free]))), np.diag(np.sqrt(program.penalty))]
        return np.vstack(parts if rest is None else [*parts, factor(rest.hessian).T])

    solve = inverse(hessian, root)

    def direction(gradient: Vector, residual: Vector, flat_step: Vector | float) -> Direction:
        step = solve(-gradient, flat_step)
        return Direction(step, residual, program.rows @ step, float(-gradient @ step), program.stiffness(step))

    return direction


def _bordered(program: Program, curvature: Vector, run: Run) -> System:
    """Eliminates γ on the free rows, which leaves a small system in θ."""
    gram = program.gram
    assert gram is not None
    free = np.flatnonzero(curvature > _NO_CURVATURE)
    ridge, border = 1 / curvature[free], program.rows[free]
    solve_free = gram.solver(free, ridge, run) if len(free) else lambda columns: columns
    response = solve_free(border) if border.size else border
    schur = border.T @ response
    solve_border = inverse((schur + schur.T) / 2 + np.diag(program.penalty))

    def direction(gradient: Vector, residual: Vector, flat_step: Vector | float) -> Direction:
        gamma = residual.copy()
        gamma[free] = 0
        right_side = ridge * residual[free] - gram.times(gamma)[free]
        partial = solve_free(right_side[:, None])[:, 0]
        theta = solve_border(border.T @ (partial - residual[free]) - gradient, flat_step)
        gamma[free] = partial - response @ theta
        image = gram.times(gamma)
        descent = float(residual @ image - gradient @ theta)
        stiffness = program.stiffness(theta) + max(float(gamma @ image), 0.0)
        return Direction(theta, gamma, image + program.rows @ theta, descent, stiffness)

    return direction
