"""An interior-point method for a `Program` with the hinge loss, which brings a far start close to the optimum.

It is Mehrotra's predictor-corrector ("On the implementation of a primal-dual interior point method", 1992), with the
Newton equations reduced to θ. With surplus s = margin − target + ξ and β = C − α, it follows αs = βξ = μ·C down to
μ ≈ 0: so the central path is weighted, by costs capped at their median.

It takes 10 to 25 steps however many rows change sides, where the proximal method takes one for every few.
"""

from collections.abc import Callable

import numpy as np

from svm_cvx.backends.newton.directions import inverse
from svm_cvx.backends.newton.program import NEWTON, Program, State
from svm_cvx.base.arrays import Vector
from svm_cvx.base.grams import weighted_gram
from svm_cvx.base.run import Run

_STEPS = 60
_LEAST_SCALE = 1e-10  # of the first: where the optimum is θ = 0, the residual scale falls with the gap
_LEAST_MU = 0.1  # of the residual scale, at the start; nearer to the boundary the first steps are short
_TO_BOUNDARY = 0.995  # the fraction of the way that a step goes
_SHORT = 0.1  # after a shorter predictor, the full second-order correction can throw θ far away
_FINE = 100  # of all costs: for breaking a constraint, which so has a box too. The proximal method then enforces it
_STALLED = 1e-9  # a step's length


def approach(
    program: Program, theta: Vector, goal: float, residual_scale: Callable[[Vector], float], run: Run
) -> State:
    """A point near the optimum of an explicit program in which every term's α has a box, of some width.

    It ends at a gap of `goal`·Σα times the `residual_scale` at θ.
    """
    terms, largest = len(program.loss.costs), _FINE * program.loss.costs.sum()
    lower, upper = np.nan_to_num(program.bounds, posinf=largest, neginf=-largest)
    costs, margin_residual = upper - lower, program.targets - program.rows @ theta
    # A row that stands for very many would, at its full cost, swamp the others on the way. And L1's narrow
    # boxes would bar every long step.
    typical = np.median(costs[:terms])
    path_weights = np.r_[np.minimum(costs[:terms], typical), np.full(len(costs) - terms, typical)]
    mu = max(float(np.median(np.abs(margin_residual))), _LEAST_MU * program.residual_scale) * path_weights / costs
    # Constraints often meet at w = 0. From there their multipliers would start at half their huge boxes.
    margin_residual = np.where(
        np.isinf(program.bounds[1]) & (lower == 0), np.minimum(margin_residual, -mu[:terms].max()), margin_residual
    )
    root = np.hypot(mu, margin_residual / 2)
    slacks = mu + np.array([root - margin_residual / 2, root + margin_residual / 2])  # s and ξ
    duals = mu * costs / slacks  # α, from its lower bound, and β
    for _ in range(_STEPS):
        gap = float(np.vdot(duals, slacks))
        if (
            not gap > goal * max(residual_scale(theta), _LEAST_SCALE * program.residual_scale) * duals[0, :terms].sum()
            or run.expired
        ):
            break
        run.count(NEWTON)
        system = _System(program, theta, lower, duals, slacks)
        _, d_duals, d_slacks, length = system.step(-duals * slacks)
        reached = np.vdot(duals + length * d_duals, slacks + length * d_slacks)
        mu = (reached / gap) ** 3 * gap / (2 * path_weights.sum())
        correction = d_duals * d_slacks * min(1.0, length / _SHORT)
        d_theta, d_duals, d_slacks, length = system.step(mu * path_weights - duals * slacks - correction)
        if not (length > _STALLED and np.isfinite(d_theta).all()):
            break
        length *= _TO_BOUNDARY
        theta, duals, slacks = theta + length * d_theta, duals + length * d_duals, slacks + length * d_slacks
    return State.at(theta, lower + duals[0])


def on_bounds(program: Program, state: State) -> State:
    """With α on a bound wherever the row's distance from its margin outweighs α's from that bound."""
    margin_residual, largest = (
        program.targets - program.rows @ state.theta,
        state.alpha[: len(program.loss.costs)].max(),
    )
    pulled = state.alpha + largest * margin_residual / program.residual_scale
    bounded = np.clip(pulled, *program.bounds)
    alpha = np.where(bounded == pulled, state.alpha, bounded)
    return State.at(state.theta, alpha)


class _System:
    """The Newton equations at one point, reduced to θ and factored."""

    def __init__(self, program: Program, theta: Vector, lower: Vector, duals: Vector, slacks: Vector) -> None:
        self.program, self.duals, self.slacks = program, duals, slacks
        self.curvature = 1 / (slacks / duals).sum(axis=0)
        self.solve = inverse(weighted_gram(program.rows, self.curvature) + program.smooth_hessian)
        self.gradient = program.gradient(theta, lower + duals[0])
        self.shortfall = program.targets - program.rows @ theta + slacks[0] - slacks[1]

    def step(self, changes: Vector) -> tuple[Vector, Vector, Vector, float]:
        """The step that changes the products αs and βξ by `changes`, and how far it can go."""
        program, ratios = self.program, changes / self.duals
        driven = self.curvature * (self.shortfall + ratios[0] - ratios[1])
        d_theta = self.solve(program.columns @ driven - self.gradient, program.residual_scale)
        d_alpha = driven - self.curvature * (program.rows @ d_theta)
        d_duals = np.array([d_alpha, -d_alpha])
        relative_changes = d_duals / self.duals
        d_slacks = ratios - self.slacks * relative_changes
        return d_theta, d_duals, d_slacks, 1 / max(1.0, -relative_changes.min(), -(d_slacks / self.slacks).min())
