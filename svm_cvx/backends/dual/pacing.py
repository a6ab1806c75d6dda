"""When `smo` and `bcd` hand a point over, and the estimate of the gap that they go by."""

import math

import numpy as np

from svm_cvx.base.arrays import Vector
from svm_cvx.base.run import Run
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.losses import Loss
from svm_cvx.standard.offsets import Offsets

SMO_NAME = "smo"
FIRST_ORDER = 1e-3  # the weight of the scores' error, where the gap is only its square

_AT_BOUND = 1e-12  # a warm α this near to its bound was on it, before C was rescaled
_HANDOVERS = 6
_GOAL_FALLS = 30  # from one handover to the next
_LAST_GOAL = 1e-15  # the estimate's own round-off
_BALANCED = 1e-13  # of Σα: a repair for less would only take α off its bounds


def estimated_gap(loss: Loss, alpha: Vector, margin_residual: Vector, gain: float) -> float:
    """The relative gap that these rows account for. `gain` is Σαᵢrᵢ, which is at most twice the optimum."""
    if gain <= 0:
        return math.inf
    if not loss.allows_slack:  # stretching w to feasibility costs twice the largest margin residual
        return float(2 * margin_residual.max(initial=0) + 2 * (alpha @ np.abs(margin_residual)) / gain)
    gap = 2 * (loss.value(np.maximum(margin_residual, 0)).sum() + loss.conjugate(alpha).sum() - alpha @ margin_residual)
    if not loss.is_piecewise_linear:
        gap += FIRST_ORDER * (alpha @ np.abs(margin_residual - loss.conjugate_slope(alpha)))
    return float(gap / gain)


def gain_of(form: StandardForm, alpha: Vector, targets: Vector, b: float, epsilon: float) -> float:
    """Σαᵢrᵢ. Where all targets are 0, the offsets' linear term takes its place."""
    return float((alpha * targets).sum()) if form.target_size else abs(form.offsets.cost(b, epsilon))


def at_bounds(alpha: Vector, upper: Vector) -> Vector:
    """A warm α within its bounds, and exactly on those that it all but reaches."""
    return np.where(alpha > (1 - _AT_BOUND) * upper, upper, np.maximum(alpha, 0))


def feasible(alpha: Vector, signs: Vector, upper: Vector, offsets: Offsets) -> Vector:
    """A start for the dual. From nothing, random terms are filled to their bounds, as most will end."""
    alpha = np.clip(alpha, 0, upper)
    if offsets.has_cost and not alpha.any():
        for column, total in zip(offsets.columns(signs).T, np.abs(offsets.right_sides), strict=True):
            members = np.random.default_rng(0).permutation(np.flatnonzero(column))
            alpha[members] = np.clip(total - np.cumsum(upper[members]) + upper[members], 0, upper[members])
    offsets.repair(alpha, signs, upper, _BALANCED)
    return alpha


def stages(run: Run, first_goal: float, first_effort: int) -> list[tuple[float, int]]:
    """For each handover, the gap to reach and the most rounds to spend on it.

    The first is usually the last. The limits end slow tails, and inseparable hard margins. A raw run has its own goal.
    """
    goal = run.tol / 2 if run.raw else first_goal
    return [(run.accuracy or max(goal / _GOAL_FALLS**k, _LAST_GOAL), first_effort * 2**k) for k in range(_HANDOVERS)]
