"""The method of multipliers with Newton steps, which solves a `Program` for the back end `newton` and for the polish.

As in `Program`, θ holds the explicit weights and the intercepts, γ the coefficients of the weights that are a
combination of the rows, and Q is the rows' Gram matrix. An *L1 row* stands for a penalty l1·|wⱼ|. The *residual scale*
is the size of a typical margin residual.

The outer loop is the method of multipliers, which is the proximal point method on the dual (Rockafellar, "Augmented
Lagrangians and applications of the proximal point algorithm in convex programming", 1976). One *round* of it, from the
multipliers α₀ and with the penalty parameter σ, does this:

1. Define α(θ, γ) = prox(t), where t = α₀ + σ·(targets − margins). This α is the derivative of the augmented Lagrangian
   in the margin residuals.
2. Minimise the augmented Lagrangian over (θ, γ), by semismooth Newton steps (Li, Sun and Toh, "A highly efficient
   semismooth Newton augmented Lagrangian method for solving Lasso problems", 2018). Their equations involve only the
   free rows, where dα/dt > 0.
3. Take α as the new α₀, and increase σ unless convergence is already fast.

A round's *residual* is max |α − α₀|/σ. It bounds how far any margin is from satisfying the KKT conditions with α. The
rounds end when the residual is down to the *noise*, which is the rounding error of the margins.

Here each row has its own σ, in proportion to its weight. The line search is exact if the loss is piecewise linear, and
the last round continues to round-off. The clipping in prox leaves exact zeros in α.
"""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy import sparse

from svm_cvx.backends.line_search import minimise_along, minimise_through_kinks
from svm_cvx.backends.newton.directions import Direction, System, newton_system
from svm_cvx.backends.newton.program import FLAT_STEP, NEWTON, Program, State
from svm_cvx.base.arrays import Vector, max_norms_of_columns
from svm_cvx.base.roundoff import EPS, roundoff
from svm_cvx.base.run import Run

# The rounds.
_MAX_ROUNDS = 80  # enough for σ to cross its whole range on any problem that float64 can solve
_SIGMA_GROWTH = 10.0  # the factor by which σ grows; a larger σ needs fewer rounds, but more Newton steps in each
_FAST_REDUCTION = 100  # while each round divides the residual by this, σ stays, so that its factorisation can be reused
_WARM_SIGMA = 30.0  # the first σ of a warm start, in units of (largest α)/(residual scale)
_CLOSE_SIGMA = 100  # a further factor on the first σ, for a start from the interior-point method
# σ is at most this many times (largest α)/(residual scale), and this many times 1/(Q's largest diagonal entry). Beyond
# that, the rounding error of t swamps α.
_LARGEST_SIGMA = 1e13
# A round stalls if it fails to halve the residual when a larger σ cannot help: either σ is at its cap, or the residual
# is within `_NEAR_NOISE` times the noise.
_MAX_STALLS = 3
_NEAR_NOISE = 100
_GOOD_ENOUGH = 1e-9  # if the noise is not reached, this residual, relative to its scale, still counts as converged

# Rounding error.
_LARGE_TERMS = 1e3  # the noise is estimated with more care if a margin's summands exceed this many residual scales
_ON_MARGIN = 4  # a row counts as on the margin if its margin residual is within this many times the noise
# The thresholds of `_negligible`, below which an α is set to 0.
_NEGLIGIBLE_AT_START = 1e-11  # at the start of a round
_NEGLIGIBLE_AT_END = 1e-14  # after convergence
_SLOPE_ERROR = 1e-15  # the rounding error of a slope in the line search, relative to the magnitudes of its summands

# The Newton steps within a round. A step's model error is the new α minus the α that the linearisation predicted.
_DAMPING = 1e-9  # the curvature that an L1 row always keeps, relative to that of a free row
_FULL_STEP = 0.9  # a step of more than this length counts as full, since it has crossed no kink that matters
_INEXACT = 0.1  # an early round ends when a full step's model error, over σ, is below this fraction of the residual
_REFINEMENT_ERROR = 1e-9  # a full step with a model error below this fraction of α is only iterative refinement
_REFINEMENT_GAIN = 4  # refinement ends unless each step is this many times smaller than the last
_LAST_BITS = 4 * EPS  # a relative change in α of this size is only rounding error
# From a bad start, a step may free or bind only one row. So each limit on the steps is a base number, plus a few steps
# for each row, up to a cap.
_STEPS_PER_ROW = 4
_BASE_TOTAL_STEPS = 1000
_MAX_TOTAL_STEPS = 5000
_BASE_ROUND_STEPS = 100
_MAX_ROUND_STEPS = 1100


def minimise(
    program: Program, start: State, run: Run, is_close: bool = False, most_steps: float = math.inf, accuracy: float = 0
) -> tuple[State, bool]:
    """Return the last point, and whether it is the minimiser.

    The method aims at round-off, or, if `accuracy` is given, at that accuracy in every margin, relative to the residual
    scale. If the start `is_close`, σ begins larger, which skips the first rounds. `most_steps` limits the Newton steps.
    """
    method = _MethodOfMultipliers(program, start, run, most_steps)
    converged = method.run_rounds(_CLOSE_SIGMA if is_close else 1, accuracy)
    return method.state, converged


@dataclass(frozen=True, eq=False)
class _InnerStep:
    """The outcome of one Newton step."""

    is_full: bool  # whether the line search accepted nearly all of the step
    is_stuck: bool  # whether the step was too short to move any margin
    change: float  # the largest change in any α
    model_error: Vector  # the new α, minus the α that the linearisation predicted


class _Subproblem:
    """The minimisation of the augmented Lagrangian in one round. It updates θ and γ of `state` in place.

    `centre` is the round's α₀, `sigma` holds each row's σ, and `rate` is dα/dt.
    """

    def __init__(self, program: Program, state: State, sigma: Vector, centre: Vector, margin_residual: Vector) -> None:
        self.program = program
        self.state = state
        self.sigma = sigma
        self.centre = centre
        self.t = centre + sigma * margin_residual
        self.alpha, self.rate = program.prox(self.t, sigma)

    @property
    def residual(self) -> float:
        """How far the margins are from satisfying the KKT conditions with the current α."""
        return float(np.abs((self.alpha - self.centre) / self.sigma).max())

    @property
    def mismatch(self) -> float:
        """The largest difference between γ and α, which are equal at the round's minimum."""
        return 0.0 if self.program.gram is None else float(np.abs(self.alpha - self.state.gamma).max())

    @property
    def curvature(self) -> Vector:
        """The second derivative σ·dα/dt of the augmented Lagrangian in each row's margin.

        Where the Hessian could be singular, an L1 row keeps a little curvature even if its multiplier is at a bound.
        """
        program = self.program
        curvature = self.sigma * self.rate
        if program.is_damped:
            terms = len(program.loss.costs)
            of_free_row = (curvature / program.weights)[:terms].max() or (self.sigma / program.weights)[0]
            floor = _DAMPING * of_free_row
            l1_rows = terms + np.flatnonzero(np.isfinite(program.upper))
            curvature[l1_rows] = np.maximum(curvature[l1_rows], floor * program.weights[l1_rows])
        return curvature

    def _flat_step(self, gradient: Vector) -> Vector:
        """Return, for each entry of θ, the length of its step in case the objective has no curvature in that entry.

        With no free row, the objective is linear in b or ε. If that variable has an objective coefficient, its step
        must reach past the next kink, however far away, unless the gradient is only rounding error.
        """
        linear = self.program.linear
        least = FLAT_STEP * self.program.residual_scale
        column_norms = np.where(self.program.column_norms, self.program.column_norms, 1.0)
        if not linear.any():
            return least / column_norms
        exceeds_roundoff = np.abs(gradient) > roundoff(len(self.t), repeats=len(self.t)) * np.abs(linear)
        far = 0.0
        if exceeds_roundoff[linear != 0].any():
            far = max(least, 2 * float(np.abs(self.t / self.sigma).max()))
        return np.where(linear, far, least) / column_norms

    def step(self, system: System) -> _InnerStep | None:
        """Take one Newton step with a line search. Return None if the Newton direction is no descent direction."""
        program = self.program
        state = self.state
        old_alpha = self.alpha
        gradient = program.gradient(state.theta, old_alpha)
        direction = system(gradient, old_alpha - state.gamma, self._flat_step(gradient))
        if not 0 < direction.descent < math.inf:
            return None
        t_decrease = self.sigma * direction.margins  # over a full step
        length, (self.alpha, rate) = self._line_search(direction, t_decrease)
        state.theta[:] += length * direction.theta
        state.gamma[:] += length * direction.gamma
        # Update t by increments, since recomputing it would multiply the margins' rounding error by σ.
        self.t -= length * t_decrease
        predicted = old_alpha - self.rate * (length * t_decrease)
        self.rate = rate
        is_stuck = length * np.abs(direction.margins).max() < EPS**2 * program.residual_scale
        change = np.abs(self.alpha - old_alpha).max()
        return _InnerStep(length > _FULL_STEP, is_stuck, change, self.alpha - predicted)

    def _line_search(self, direction: Direction, t_decrease: Vector) -> tuple[float, tuple[Vector, Vector]]:
        """Return the best step length up to 1, and the result of `Program.prox` at that length."""
        if self.program.loss.is_piecewise_linear:
            length = self._exact_length(direction, t_decrease)
            return length, self.program.prox(self.t - length * t_decrease, self.sigma)

        @lru_cache(maxsize=1)  # the last length that is tried is nearly always the one that is taken
        def prox(length: float) -> tuple[Vector, Vector]:
            return self.program.prox(self.t - length * t_decrease, self.sigma)

        def slope(length: float) -> float:
            alpha, _ = prox(length)
            value = length * direction.smooth_curvature - direction.descent + (self.alpha - alpha) @ direction.margins
            error = _SLOPE_ERROR * (np.abs(alpha) @ np.abs(direction.margins))
            return 0.0 if abs(value) <= error else value

        length = minimise_along(slope, direction.descent)
        return length, prox(length)

    def _exact_length(self, direction: Direction, t_decrease: Vector) -> float:
        """Return the exact minimiser along the direction, for a piecewise linear loss.

        The augmented Lagrangian is then piecewise quadratic. A row adds curvature between the lengths at which its t
        enters and leaves the box of its α.
        """
        lower, upper = self.program.bounds
        to_lower = (self.t - lower) / t_decrease
        to_upper = (self.t - upper) / t_decrease
        entry = np.minimum(to_lower, to_upper)
        exit_ = np.maximum(to_lower, to_upper)
        rows = np.flatnonzero((entry < 1) & (exit_ > 0))  # these are free somewhere along the step
        entry, exit_ = entry[rows], exit_[rows]
        curvatures = t_decrease[rows] * direction.margins[rows]
        enters = entry > 0
        exits = exit_ < 1
        kinks = np.concatenate([entry[enters], exit_[exits]])
        jumps = np.concatenate([curvatures[enters], -curvatures[exits]])
        first_curvature = direction.smooth_curvature + curvatures[~enters].sum()
        return minimise_through_kinks(direction.descent, first_curvature, kinks, jumps)


class _MethodOfMultipliers:
    """The outer loop. A scalar `sigma` is the σ of a row of weight 1."""

    def __init__(self, program: Program, start: State, run: Run, most_steps: float) -> None:
        self.program = program
        self.run = run
        self.state = State(start.theta.copy(), start.gamma.copy(), np.clip(start.alpha, *program.bounds))
        squares = program.rows.power(2) if sparse.issparse(program.rows) else program.rows**2
        # Only the penalised weights count in a row's norm, and not the intercepts.
        self.squared_row_norms = squares @ (program.penalty > 0) + (
            0.0 if program.gram is None else program.gram.diagonal
        )
        steps_for_rows = _STEPS_PER_ROW * len(program.targets)
        self.steps_left = min(_BASE_TOTAL_STEPS + steps_for_rows, _MAX_TOTAL_STEPS, most_steps)
        self.steps_per_round = min(_BASE_ROUND_STEPS + steps_for_rows, _MAX_ROUND_STEPS, most_steps)
        self._last_refinement = math.inf  # the size of the last step, if that step was iterative refinement
        self._factored: tuple[Vector, System] | None = None  # the last Newton equations, with their curvatures

    def run_rounds(self, sigma_factor: float, accuracy: float) -> bool:
        """Run the rounds, with the first σ multiplied by `sigma_factor`, and return whether they converged."""
        sigma = min(sigma_factor * self._first_sigma(), self._max_sigma())
        previous = math.inf  # the residual of the round before
        stalls = 0
        for _ in range(_MAX_ROUNDS):
            residual, noise = self._round(sigma)
            if residual <= max(noise, accuracy * self.program.residual_scale):
                if self.program.loss.is_piecewise_linear:
                    self.state.alpha[self._negligible(_NEGLIGIBLE_AT_END)] = 0
                return True
            max_sigma = self._max_sigma()
            if residual > previous / 2 and (sigma >= max_sigma or residual <= _NEAR_NOISE * noise):
                stalls += 1
            if self.steps_left <= 0 or self._must_stop or not math.isfinite(residual):
                break
            if stalls >= _MAX_STALLS:
                residual, _ = self._round(sigma, is_last=True)
                break
            if residual > previous / _FAST_REDUCTION or previous == math.inf:
                sigma *= _SIGMA_GROWTH
            sigma = min(sigma, max_sigma)
            previous = residual
        return residual <= _GOOD_ENOUGH * self.program.residual_scale

    @property
    def _must_stop(self) -> bool:
        return self.run.expired or (self.program.gram is not None and self.program.gram.is_stuck)

    def _round(self, sigma: float, is_last: bool = False) -> tuple[float, float]:
        """Run one round, and return its residual and the noise. A round that `is_last` is solved to round-off."""
        subproblem, noise = self._subproblem(sigma * self.program.weights)
        self._last_refinement = math.inf
        for _ in range(self.run.allowed(self.steps_per_round)):
            self.steps_left -= 1
            self.run.count(NEWTON)
            step = subproblem.step(self._system(subproblem.curvature))
            if step is None or self._must_stop:
                break
            if subproblem.residual > noise and not is_last:
                is_done = self._has_done_enough(subproblem, step)
            else:
                is_done = self._has_stopped_moving(subproblem, step)
            if is_done:
                break
        self.state.alpha[:] = subproblem.alpha
        return subproblem.residual, noise

    def _subproblem(self, sigma: Vector) -> tuple[_Subproblem, float]:
        """Return the next round's subproblem, centred on the current α, and the noise."""
        program, state = self.program, self.state
        margin_residual = program.targets - program.margins(state.theta, state.gamma)
        noise = self._noise(margin_residual)
        # If a row is on the margin and its α is only rounding error, set α₀ = 0 and treat the row as slightly beyond
        # the margin. Its α then becomes exactly 0.
        spurious = self._negligible(_NEGLIGIBLE_AT_START) & (np.abs(margin_residual) <= _ON_MARGIN * noise)
        centre = np.where(spurious, 0.0, state.alpha)
        margin_residual[spurious] -= _ON_MARGIN * noise
        return _Subproblem(program, state, sigma, centre, margin_residual), noise

    def _has_done_enough(self, subproblem: _Subproblem, step: _InnerStep) -> bool:
        """Return whether an early round can end: its error need only be a fraction of its residual."""
        error = np.abs(step.model_error / subproblem.sigma).max()
        return step.is_stuck or (step.is_full and error <= _INEXACT * subproblem.residual)

    def _has_stopped_moving(self, subproblem: _Subproblem, step: _InnerStep) -> bool:
        """Return whether the last round can end: only the last bits of α change, or refinement has stopped gaining."""
        move = max(step.change, subproblem.mismatch)
        size = np.abs(subproblem.alpha).max()
        is_refinement = step.is_full and np.abs(step.model_error).max() <= _REFINEMENT_ERROR * size
        previous = self._last_refinement
        self._last_refinement = move if is_refinement else math.inf
        return move <= _LAST_BITS * size or (is_refinement and move > previous / _REFINEMENT_GAIN)

    def _alpha_scale(self) -> float:
        """Return the largest α per unit weight, divided by the residual scale. This is the natural unit of σ."""
        return float(np.abs(self.state.alpha / self.program.weights).max()) / self.program.residual_scale

    def _first_sigma(self) -> float:
        if self._alpha_scale() > 0:
            return min(_WARM_SIGMA * self._alpha_scale(), self._max_sigma())
        # A cold start takes a σ so small that the penalty on w dominates, and lets α grow from there.
        costs = self.program.loss.rescaled(self.program.residual_scale).costs
        costs = costs / self.program.weights[: len(costs)]
        return float(min(costs.max(initial=0) or math.inf, 1 / (self.squared_row_norms.mean() or 1.0)))

    def _max_sigma(self) -> float:
        """Return the largest σ at which the rounding error of t stays well below α."""
        max_sigma = _LARGEST_SIGMA * self._alpha_scale() or math.inf
        gram = self.program.gram
        if gram is not None:
            size = (gram.diagonal * self.program.weights).max()
            if size > 0:
                max_sigma = min(max_sigma, _LARGEST_SIGMA / size)
        return max_sigma

    def _noise(self, margin_residual: Vector) -> float:
        """Return an estimate of the margins' rounding error."""
        theta = np.abs(self.state.theta)
        residual_scale = self.program.residual_scale
        size = self.program.column_norms @ theta
        if size > _LARGE_TERMS * residual_scale:
            # A huge row that lies far beyond the margin does not affect the solution, so it must not set the noise.
            near = np.flatnonzero((self.state.alpha != 0) | (margin_residual > -residual_scale))
            size = max_norms_of_columns(self.program.rows[near]) @ theta
        return 2 * EPS * (residual_scale + float(size)) + self.program.noise

    def _negligible(self, fraction: float) -> Vector:
        """Return a mask of the nonnegative multipliers that are too small to matter.

        Such an α moves its row's margin by less than `fraction` of the residual scale, and is less than `fraction` of
        the largest α.
        """
        alpha = self.state.alpha
        is_nonnegative = self.program.bounds[0] == 0
        largest = alpha[is_nonnegative].max(initial=0)
        has_no_effect = alpha * self.squared_row_norms < fraction * self.program.residual_scale
        return has_no_effect & (alpha < fraction * largest) & is_nonnegative

    def _system(self, curvature: Vector) -> System:
        """Return the factored Newton equations, reusing the last factorisation if the curvatures are unchanged."""
        if self._factored is None or not np.array_equal(self._factored[0], curvature):
            self._factored = curvature, newton_system(self.program, curvature, self.run)
        return self._factored[1]
