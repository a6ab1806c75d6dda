"""The Newton equations of a `Program`, and their solution.

Write R for `program.rows`, and D for the diagonal matrix of the rows' curvatures. The *free* rows are those with Dᵢ >
0. A step (Δθ, Δγ) changes the margins by Δm = RΔθ + QΔγ, and to first order α by −DΔm. The equations ask that the
gradient in θ vanishes after the step, and that γ then equals α:

    HΔθ + RᵀDΔm = −gradient,   Δγ + DΔm = α − γ,

where H is the Hessian of the penalty and the background. Without a Gram matrix Q, the first equation stands alone.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from svm_cvx.backends.newton.program import Program
from svm_cvx.base.arrays import Vector, dense, scale_rows, triangle_of
from svm_cvx.base.grams import weighted_gram
from svm_cvx.base.run import Run
from svm_cvx.kernels.definiteness import factor

_SMALL_PIVOT = 1e-6  # a smaller pivot of the equilibrated Cholesky factor leaves only four correct digits
_ROOT_RIDGE = 1e-15  # the smallest ridge that makes a singular square root of a matrix solvable
_RIDGE = 1e-12  # times the number of rows: the smallest ridge that makes a singular matrix solvable
_MIN_CURVATURE = 1e-100  # a row with less curvature is not free, since products with its reciprocal would overflow


@dataclass(frozen=True, eq=False)
class Direction:
    """A Newton direction, and what a line search needs to know about it."""

    theta: Vector  # Δθ
    gamma: Vector  # Δγ
    margins: Vector  # the change in the margins over a full step
    descent: float  # the negative of the objective's slope along the direction
    smooth_curvature: float  # the objective's second derivative along the direction, without the rows' losses


# Factored Newton equations. The arguments are the gradient in θ, the residual α − γ, and `flat_step` as in `inverse`.
System = Callable[[Vector, Vector, Vector | float], Direction]


def newton_system(program: Program, curvature: Vector, run: Run) -> System:
    """Factor the Newton equations for these curvatures of the rows, and return a function that solves them."""
    return _explicit_system(program, curvature) if program.gram is None else _bordered_system(program, curvature, run)


def inverse(hessian: Vector, root: Callable[[], Vector] | None = None) -> Callable[..., Vector]:
    """Factor a positive semidefinite matrix, and return `solve(gradient, flat_step)`, which applies its inverse.

    `root` returns a matrix R with RᵀR = hessian. If the Cholesky factor is inaccurate, a QR factorisation of R takes
    its place, which keeps twice as many digits.

    A variable may have no curvature at all, as an intercept does when no row is on the margin. Its entry of the
    solution is then ±`flat_step`, a long step that the line search shortens.
    """
    if len(hessian) == 0:
        return lambda gradient, flat_step: gradient
    diagonal = hessian.diagonal()
    flat = ~(diagonal > 0)
    # Equilibrate the matrix to a unit diagonal.
    scale = 1 / np.sqrt(np.where(flat, 1.0, diagonal))
    scaled = hessian * scale
    scaled *= scale[:, None]
    scaled.flat[:: len(scaled) + 1] = 1.0
    flat_count = np.count_nonzero(flat)
    triangle, failed = lapack.dpotrf(scaled.T, lower=True, clean=False)
    if root is not None and (failed or triangle.diagonal().min() < _SMALL_PIVOT):
        regularised_root = np.vstack([root() * scale, np.diag(flat + _ROOT_RIDGE)])
        triangle = triangle_of(regularised_root).T
    elif failed:
        triangle, _ = lapack.dpotrf(scaled + _RIDGE * len(scaled) * np.eye(len(scaled)), lower=True)

    def solve(gradient: Vector, flat_step: Vector | float) -> Vector:
        step = scale * lapack.dpotrs(triangle, scale * gradient, lower=True)[0]
        return np.where(flat, flat_step * np.sign(gradient), step) if flat_count else step

    return solve


def _explicit_system(program: Program, curvature: Vector) -> System:
    """Return the Newton equations of a program that has no Gram matrix: (H + RᵀDR)Δθ = −gradient."""
    free = np.flatnonzero(curvature)
    rows = program.rows[free]
    background = program.background
    hessian = weighted_gram(rows, curvature[free]) + program.smooth_hessian

    def root() -> Vector:
        parts = [dense(scale_rows(rows, np.sqrt(curvature[free]))), np.diag(np.sqrt(program.penalty))]
        if background is not None:
            parts.append(factor(background.hessian).T)
        return np.vstack(parts)

    solve = inverse(hessian, root)

    def direction(gradient: Vector, residual: Vector, flat_step: Vector | float) -> Direction:
        step = solve(-gradient, flat_step)
        descent = float(-gradient @ step)
        return Direction(step, residual, program.rows @ step, descent, program.smooth_curvature(step))

    return direction


def _bordered_system(program: Program, curvature: Vector, run: Run) -> System:
    """Return the Newton equations of a program that has a Gram matrix Q.

    On the free rows, Δγ solves a system with the matrix Q + D⁻¹, bordered by those rows of R. Eliminating Δγ leaves a
    small system in Δθ, whose matrix is the Schur complement.
    """
    gram = program.gram
    assert gram is not None
    free = np.flatnonzero(curvature > _MIN_CURVATURE)
    ridge = 1 / curvature[free]
    border = program.rows[free]
    solve_free = gram.solver(free, ridge, run) if len(free) else lambda columns: columns
    response = solve_free(border) if border.size else border
    schur = border.T @ response
    solve_border = inverse((schur + schur.T) / 2 + np.diag(program.penalty))

    def direction(gradient: Vector, residual: Vector, flat_step: Vector | float) -> Direction:
        # The α of a row that is not free stays as it is, so the row's Δγ is simply α − γ.
        gamma = residual.copy()
        gamma[free] = 0
        right_side = ridge * residual[free] - gram.times(gamma)[free]
        gamma_at_fixed_theta = solve_free(right_side[:, None])[:, 0]
        theta = solve_border(border.T @ (gamma_at_fixed_theta - residual[free]) - gradient, flat_step)
        gamma[free] = gamma_at_fixed_theta - response @ theta
        image = gram.times(gamma)
        descent = float(residual @ image - gradient @ theta)
        smooth_curvature = program.smooth_curvature(theta) + max(float(gamma @ image), 0.0)
        return Direction(theta, gamma, image + program.rows @ theta, descent, smooth_curvature)

    return direction
