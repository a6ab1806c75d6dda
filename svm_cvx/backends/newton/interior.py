"""An interior-point method for a `Program` with the hinge loss, which brings a distant start close to the optimum.

It is Mehrotra's predictor-corrector ("On the implementation of a primal-dual interior point method", 1992), with the
Newton equations reduced to θ.

Each row has a slack ξ ≥ 0 and a surplus s = margin − target + ξ ≥ 0. Their multipliers are β = C − α and α. The method
follows the weighted central path αᵢsᵢ = βᵢξᵢ = μ·weightᵢ down to μ ≈ 0. A term's weight is its cost Cᵢ, capped at the
median cost. In the code, `slacks` stacks (s, ξ) and `duals` stacks (α, β), with α measured from its lower bound.

The method takes 10 to 25 steps however many rows must cross the margin, whereas the method of multipliers takes a step
for every few such rows.
"""

from collections.abc import Callable

import numpy as np

from svm_cvx.backends.newton.directions import inverse
from svm_cvx.backends.newton.program import NEWTON, Program, State
from svm_cvx.base.arrays import Vector
from svm_cvx.base.grams import weighted_gram
from svm_cvx.base.run import Run

_MAX_STEPS = 60
# A floor on the residual scale, relative to its first value. If the optimum is θ = 0, the scale falls with the gap.
_MIN_RELATIVE_SCALE = 1e-10
# A floor on the first μ, relative to the residual scale. From nearer to the boundary, the first steps are short.
_MIN_FIRST_MU = 0.1
_TO_BOUNDARY = 0.995  # a step goes this fraction of the way to the boundary
# After a shorter predictor step the second-order correction is scaled down, since in full it can throw θ far away.
_SHORT_PREDICTOR = 0.1
# Violating a constraint costs this many times the sum of all costs, so that the constraint's multiplier has a box too.
# The method of multipliers enforces the constraint exactly afterwards.
_CONSTRAINT_PENALTY = 100
_MIN_LENGTH = 1e-9  # a shorter step means that the method has stalled


def interior_point(
    program: Program, theta: Vector, goal: float, residual_scale: Callable[[Vector], float], run: Run
) -> State:
    """Return a point near the optimum, starting from `theta`.

    The program must have no Gram matrix, and each term's α must have a box of positive width. The method stops once the
    duality gap is at most goal·Σα·residual_scale(θ).
    """
    terms = len(program.loss.costs)
    largest = _CONSTRAINT_PENALTY * program.loss.costs.sum()
    lower, upper = np.nan_to_num(program.bounds, posinf=largest, neginf=-largest)
    costs = upper - lower
    margin_residual = program.targets - program.rows @ theta

    # The cap keeps an aggregated row, whose cost is huge, from dominating the path. Constraint rows and L1 rows get
    # the median too, since weighting by the narrow box of an L1 row would prevent every long step.
    median_cost = np.median(costs[:terms])
    path_weights = np.r_[np.minimum(costs[:terms], median_cost), np.full(len(costs) - terms, median_cost)]
    first_mu = max(float(np.median(np.abs(margin_residual))), _MIN_FIRST_MU * program.residual_scale)
    mu = first_mu * path_weights / costs
    # Inequality constraints are often tight at w = 0, where their multipliers would start in the middle of their huge
    # boxes. So they start as if they held strictly.
    is_inequality = np.isinf(program.bounds[1]) & (lower == 0)
    margin_residual = np.where(is_inequality, np.minimum(margin_residual, -mu[:terms].max()), margin_residual)
    # Start from the solution of αs = βξ = mu·C, α + β = C and ξ − s = margin residual.
    root = np.hypot(mu, margin_residual / 2)
    slacks = mu + np.array([root - margin_residual / 2, root + margin_residual / 2])
    duals = mu * costs / slacks

    for _ in range(_MAX_STEPS):
        gap = float(np.vdot(duals, slacks))
        scale = max(residual_scale(theta), _MIN_RELATIVE_SCALE * program.residual_scale)
        if not gap > goal * scale * duals[0, :terms].sum() or run.expired:
            break
        run.count(NEWTON)
        system = _System(program, theta, lower, duals, slacks)
        # The predictor aims at μ = 0. Its progress sets the μ that the corrector aims at.
        _, d_duals, d_slacks, length = system.step(-duals * slacks)
        predicted_gap = np.vdot(duals + length * d_duals, slacks + length * d_slacks)
        mu = (predicted_gap / gap) ** 3 * gap / (2 * path_weights.sum())
        correction = d_duals * d_slacks * min(1.0, length / _SHORT_PREDICTOR)
        d_theta, d_duals, d_slacks, length = system.step(mu * path_weights - duals * slacks - correction)
        if not (length > _MIN_LENGTH and np.isfinite(d_theta).all()):
            break
        length *= _TO_BOUNDARY
        theta = theta + length * d_theta
        duals = duals + length * d_duals
        slacks = slacks + length * d_slacks
    return State.at(theta, lower + duals[0])


def on_bounds(program: Program, state: State) -> State:
    """Return an interior point with each α moved onto its bound where the margin residual points to that bound.

    An α moves if its row's relative distance from the margin exceeds the relative distance of α from the bound.
    """
    margin_residual = program.targets - program.rows @ state.theta
    largest = state.alpha[: len(program.loss.costs)].max()
    shifted = state.alpha + largest * margin_residual / program.residual_scale
    bounded = np.clip(shifted, *program.bounds)
    alpha = np.where(bounded == shifted, state.alpha, bounded)
    return State.at(state.theta, alpha)


class _System:
    """The Newton equations at one point, reduced to θ and factored."""

    def __init__(self, program: Program, theta: Vector, lower: Vector, duals: Vector, slacks: Vector) -> None:
        self.program = program
        self.duals = duals
        self.slacks = slacks
        self.curvature = 1 / (slacks / duals).sum(axis=0)
        self.solve = inverse(weighted_gram(program.rows, self.curvature) + program.smooth_hessian)
        self.gradient = program.gradient(theta, lower + duals[0])
        self.primal_residual = program.targets - program.rows @ theta + slacks[0] - slacks[1]

    def step(self, changes: Vector) -> tuple[Vector, Vector, Vector, float]:
        """Return the Newton step that changes the products αs and βξ by `changes`.

        The results are the changes in θ, the duals and the slacks, and the greatest length, up to 1, that keeps the
        duals and slacks nonnegative.
        """
        program = self.program
        ratios = changes / self.duals
        d_alpha_at_fixed_theta = self.curvature * (self.primal_residual + ratios[0] - ratios[1])
        d_theta = self.solve(program.columns @ d_alpha_at_fixed_theta - self.gradient, program.residual_scale)
        d_alpha = d_alpha_at_fixed_theta - self.curvature * (program.rows @ d_theta)
        d_duals = np.array([d_alpha, -d_alpha])
        relative_changes = d_duals / self.duals
        d_slacks = ratios - self.slacks * relative_changes
        length = 1 / max(1.0, -relative_changes.min(), -(d_slacks / self.slacks).min())
        return d_theta, d_duals, d_slacks, length
