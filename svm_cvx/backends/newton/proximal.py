"""Newton's method for a `Program`: the work of the back end `newton`, and of the polish.

The outer loop is the method of multipliers, which is the proximal point method on the dual (Rockafellar, "Augmented
Lagrangians and applications of the proximal point algorithm in convex programming", 1976). Each round sets
t = α + σ·(targets − margins), and minimises over (θ, γ) with α = prox(t) following the margins. Semismooth Newton
steps do that, and involve the free rows only (Li, Sun and Toh, "A highly efficient semismooth Newton augmented
Lagrangian method for solving Lasso problems", 2018).

Here each row has its own σ, in proportion to its weight; the line search is exact; and the last round goes on to
round-off. The clipping in prox leaves exact zeros in α.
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

_ROUNDS = 80  # enough for σ to cross the range of any problem that float64 can solve
_GROWTH = 10.0  # of σ: rounds converge faster as it grows, and their Newton steps slower
_FAST = 100  # while a round divides the residual by this, σ and its factorisation still serve
_WARM_SIGMA = 30.0  # times the largest α, over the residual scale
_CLOSE_SIGMA = 100  # times that, from an interior point
_LARGEST_SIGMA = 1e13  # times the largest α, or over Q's diagonal: beyond it round-off in t swamps α
_STALLS = 3  # rounds that fail to halve the residual, where σ can no longer help
_NEAR_NOISE = 100  # a residual within this many times the noise is such a place
_GOOD_ENOUGH = 1e-9  # of the residual scale: a residual that counts as converged, if the noise is not reached
_LARGE_TERMS = 1e3  # of the residual scale: smaller terms in a margin leave too little round-off to look at
_ON_MARGIN = 4  # times the noise
# An α is negligible if it moves no margin by more than this, and is no more than this fraction of the largest.
_NEGLIGIBLE_AT_START, _NEGLIGIBLE_AT_END = 1e-11, 1e-14
_DAMPING = 1e-9  # of a free row's curvature
_FULL_STEP = 0.9  # a longer step has met no kink that matters
_INEXACT = 0.1  # of the residual: the error of the Newton model, at which an early round has done enough
_LINEAR = 1e-9  # of α: with a smaller error of the model, a step only refines the linear solve
_REFINING = 4  # and such a step must divide the change by this, or it is only stirring round-off
_LAST_BITS = 4 * EPS  # of α
_SLOPE_ERROR = 1e-15  # relative to the magnitudes of a slope's terms
# From a bad start a step may free or bind only one row. So the limits allow a few for each row, up to a cap.
_STEPS_A_ROW, _STEPS, _STEPS_A_ROUND = 4, (1000, 5000), (100, 1100)


def minimise(
    program: Program, start: State, run: Run, is_close: bool = False, most_steps: float = math.inf, accuracy: float = 0
) -> tuple[State, bool]:
    """The minimiser, and whether it was reached: to round-off, or to a relative `accuracy` in every margin.

    A start that `is_close` skips the first rounds.
    """
    method = _MethodOfMultipliers(program, start, run, most_steps)
    return method.state, method.run_rounds(_CLOSE_SIGMA if is_close else 1, accuracy)


@dataclass(frozen=True, eq=False)
class _InnerStep:
    is_full: bool
    is_stuck: bool
    change: float  # the largest, in α
    model_error: Vector  # α, less what the Newton model predicted


class _Subproblem:
    """One round's minimisation. It moves θ and γ of the `state` in place."""

    def __init__(self, program: Program, state: State, sigma: Vector, centre: Vector, margin_residual: Vector) -> None:
        self.program = program
        self.state = state
        self.sigma = sigma
        self.centre = centre
        self.t = centre + sigma * margin_residual
        self.alpha, self.rate = program.prox(self.t, sigma)

    @property
    def residual(self) -> float:
        """How far the margins are from optimal for this α."""
        return float(np.abs((self.alpha - self.centre) / self.sigma).max())

    @property
    def mismatch(self) -> float:
        """How far γ is from the α that it stands for."""
        return 0.0 if self.program.gram is None else float(np.abs(self.alpha - self.state.gamma).max())

    @property
    def curvature(self) -> Vector:
        """Each row's. Where the Hessian could be singular, a kink keeps a little even when it is left behind."""
        program, curvature = self.program, self.sigma * self.rate
        if program.is_damped:
            terms = len(program.loss.costs)
            least = _DAMPING * ((curvature / program.weights)[:terms].max() or (self.sigma / program.weights)[0])
            kinks = terms + np.flatnonzero(np.isfinite(program.upper))
            curvature[kinks] = np.maximum(curvature[kinks], least * program.weights[kinks])
        return curvature

    def _flat_step(self, gradient: Vector) -> Vector:
        """With no free row, the objective is linear in b or ε. The step then reaches past the next kink, however far.

        That does not hold if the gradient is only rounding error.
        """
        linear = self.program.linear
        least = FLAT_STEP * self.program.residual_scale
        column_norms = np.where(self.program.column_norms, self.program.column_norms, 1.0)
        if not linear.any():
            return least / column_norms
        is_driven = np.abs(gradient) > roundoff(len(self.t), repeats=len(self.t)) * np.abs(linear)
        far = 0.0
        if is_driven[linear != 0].any():
            far = max(least, 2 * float(np.abs(self.t / self.sigma).max()))
        return np.where(linear, far, least) / column_norms

    def step(self, system: System) -> _InnerStep | None:
        """None if there is no descent."""
        program, state, before = self.program, self.state, self.alpha
        gradient = program.gradient(state.theta, before)
        direction = system(gradient, before - state.gamma, self._flat_step(gradient))
        if not 0 < direction.descent < math.inf:
            return None
        fall = self.sigma * direction.margins  # of t, over the full step
        length, (self.alpha, rate) = self._line_search(direction, fall)
        state.theta[:] += length * direction.theta
        state.gamma[:] += length * direction.gamma
        # By increments, since recomputing t would multiply the margins' round-off by σ.
        self.t -= length * fall
        predicted = before - self.rate * (length * fall)
        self.rate = rate
        is_stuck = length * np.abs(direction.margins).max() < EPS**2 * program.residual_scale
        return _InnerStep(length > _FULL_STEP, is_stuck, np.abs(self.alpha - before).max(), self.alpha - predicted)

    def _line_search(self, direction: Direction, fall: Vector) -> tuple[float, tuple[Vector, Vector]]:
        """The best length up to 1, and `prox` there."""
        if self.program.loss.is_piecewise_linear:
            length = self._exact_length(direction, fall)
            return length, self.program.prox(self.t - length * fall, self.sigma)

        @lru_cache(maxsize=1)  # the last length that is tried is nearly always the one that is taken
        def prox(length: float) -> tuple[Vector, Vector]:
            return self.program.prox(self.t - length * fall, self.sigma)

        def slope(length: float) -> float:
            alpha, _ = prox(length)
            value = length * direction.stiffness - direction.descent + (self.alpha - alpha) @ direction.margins
            error = _SLOPE_ERROR * (np.abs(alpha) @ np.abs(direction.margins))
            return 0.0 if abs(value) <= error else value

        length = minimise_along(slope, direction.descent)
        return length, prox(length)

    def _exact_length(self, direction: Direction, fall: Vector) -> float:
        """Under a piecewise linear loss, a row adds curvature for as long as its t is inside its box."""
        lower, upper = self.program.bounds
        to_lower, to_upper = (self.t - lower) / fall, (self.t - upper) / fall
        enter, leave = np.minimum(to_lower, to_upper), np.maximum(to_lower, to_upper)
        rows = np.flatnonzero((enter < 1) & (leave > 0))
        enter, leave = enter[rows], leave[rows]
        added = fall[rows] * direction.margins[rows]
        enters, leaves = enter > 0, leave < 1
        kinks = np.concatenate([enter[enters], leave[leaves]])
        jumps = np.concatenate([added[enters], -added[leaves]])
        return minimise_through_kinks(direction.descent, direction.stiffness + added[~enters].sum(), kinks, jumps)


class _MethodOfMultipliers:
    def __init__(self, program: Program, start: State, run: Run, most_steps: float) -> None:
        self.program, self.run = program, run
        self.state = State(start.theta.copy(), start.gamma.copy(), np.clip(start.alpha, *program.bounds))
        squares = program.rows.power(2) if sparse.issparse(program.rows) else program.rows**2
        self.row_sizes = squares @ (program.penalty > 0) + (0.0 if program.gram is None else program.gram.diagonal)
        self.steps_left, self.steps_a_round = (
            min(least + _STEPS_A_ROW * len(program.targets), most, most_steps)
            for least, most in (_STEPS, _STEPS_A_ROUND)
        )
        self._last_refinement = math.inf
        self._factored: tuple[Vector, System] | None = None

    def run_rounds(self, head_start: float, accuracy: float) -> bool:
        """Whether the rounds converged. `sigma` is the σ of a row of weight 1."""
        sigma = min(head_start * self._first_sigma(), self._ceiling())
        previous = math.inf
        stalls = 0
        for _ in range(_ROUNDS):
            residual, noise = self._round(sigma)
            if residual <= max(noise, accuracy * self.program.residual_scale):
                if self.program.loss.is_piecewise_linear:
                    self.state.alpha[self._negligible(_NEGLIGIBLE_AT_END)] = 0
                return True
            ceiling = self._ceiling()
            if residual > previous / 2 and (sigma >= ceiling or residual <= _NEAR_NOISE * noise):
                stalls += 1
            if self.steps_left <= 0 or self._must_stop or not math.isfinite(residual):
                break
            if stalls >= _STALLS:
                residual, _ = self._round(sigma, is_last=True)
                break
            if residual > previous / _FAST or previous == math.inf:
                sigma *= _GROWTH
            sigma = min(sigma, ceiling)
            previous = residual
        return residual <= _GOOD_ENOUGH * self.program.residual_scale

    @property
    def _must_stop(self) -> bool:
        return self.run.expired or (self.program.gram is not None and self.program.gram.is_stuck)

    def _round(self, sigma: float, is_last: bool = False) -> tuple[float, float]:
        """One proximal step. Returns how far the margins then are from optimal, and their noise."""
        subproblem, noise = self._subproblem(sigma * self.program.weights)
        self._last_refinement = math.inf
        for _ in range(self.run.allowed(self.steps_a_round)):
            self.steps_left -= 1
            self.run.count(NEWTON)
            step = subproblem.step(self._system(subproblem.curvature))
            if step is None or self._must_stop:
                break
            is_early = subproblem.residual > noise and not is_last
            if self._has_done_enough(subproblem, step) if is_early else self._has_stopped_moving(subproblem, step):
                break
        self.state.alpha[:] = subproblem.alpha
        return subproblem.residual, noise

    def _subproblem(self, sigma: Vector) -> tuple[_Subproblem, float]:
        """It is centred on the present α. A row on the margin whose α is mere round-off is helped to an exact zero."""
        program, state = self.program, self.state
        margin_residual = program.targets - program.margins(state.theta, state.gamma)
        noise = self._noise(margin_residual)
        spurious = self._negligible(_NEGLIGIBLE_AT_START) & (np.abs(margin_residual) <= _ON_MARGIN * noise)
        centre = np.where(spurious, 0.0, state.alpha)
        margin_residual[spurious] -= _ON_MARGIN * noise
        return _Subproblem(program, state, sigma, centre, margin_residual), noise

    def _has_done_enough(self, subproblem: _Subproblem, step: _InnerStep) -> bool:
        """An early round needs no more accuracy than its residual has."""
        error = np.abs(step.model_error / subproblem.sigma).max()
        return step.is_stuck or (step.is_full and error <= _INEXACT * subproblem.residual)

    def _has_stopped_moving(self, subproblem: _Subproblem, step: _InnerStep) -> bool:
        """The last round refines α until only its last bits change, or refinement gains nothing."""
        move, size = max(step.change, subproblem.mismatch), np.abs(subproblem.alpha).max()
        is_refinement = step.is_full and np.abs(step.model_error).max() <= _LINEAR * size
        previous = self._last_refinement
        self._last_refinement = move if is_refinement else math.inf
        return move <= _LAST_BITS * size or (is_refinement and move > previous / _REFINING)

    def _alpha_scale(self) -> float:
        return float(np.abs(self.state.alpha / self.program.weights).max()) / self.program.residual_scale

    def _first_sigma(self) -> float:
        if self._alpha_scale() > 0:
            return min(_WARM_SIGMA * self._alpha_scale(), self._ceiling())
        # A cold start begins where the norm still rules, and lets α grow from there.
        costs = self.program.loss.rescaled(self.program.residual_scale).costs
        costs = costs / self.program.weights[: len(costs)]
        return float(min(costs.max(initial=0) or math.inf, 1 / (self.row_sizes.mean() or 1.0)))

    def _ceiling(self) -> float:
        ceiling = _LARGEST_SIGMA * self._alpha_scale() or math.inf
        if (gram := self.program.gram) is not None and (size := (gram.diagonal * self.program.weights).max()) > 0:
            ceiling = min(ceiling, _LARGEST_SIGMA / size)
        return ceiling

    def _noise(self, margin_residual: Vector) -> float:
        """The margins' round-off. Where that is large, a huge row far beyond the margin must not be what sets it."""
        theta, residual_scale = np.abs(self.state.theta), self.program.residual_scale
        size = self.program.column_norms @ theta
        if size > _LARGE_TERMS * residual_scale:
            near = np.flatnonzero((self.state.alpha != 0) | (margin_residual > -residual_scale))
            size = max_norms_of_columns(self.program.rows[near]) @ theta
        return 2 * EPS * (residual_scale + float(size)) + self.program.noise

    def _negligible(self, fraction: float) -> Vector:
        alpha, is_signed = self.state.alpha, self.program.bounds[0] == 0
        largest = alpha[is_signed].max(initial=0)
        return (
            (alpha * self.row_sizes < fraction * self.program.residual_scale) & (alpha < fraction * largest) & is_signed
        )

    def _system(self, curvature: Vector) -> System:
        if self._factored is None or not np.array_equal(self._factored[0], curvature):
            self._factored = curvature, newton_system(self.program, curvature, self.run)
        return self._factored[1]
