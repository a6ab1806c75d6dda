"""When `smo` and `bcd` hand a point over, and the estimate of the gap that they go by."""

import math

import numpy as np

from svm_cvx.base.arrays import Vector
from svm_cvx.base.run import Run
from svm_cvx.base.segments import ONE_PROBLEM, Segments
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.losses import Loss
from svm_cvx.standard.offsets import Offsets

SMO_NAME = "smo"
FIRST_ORDER = 1e-3  # the weight of the scores' error, where the gap is only its square

_AT_BOUND = 1e-12  # a warm α this near to its bound was on it, before C was rescaled
_HANDOVERS = 6
_GOAL_FALLS = 30  # from one handover to the next
_LAST_GOAL = 1e-15  # the estimate's own round-off
_BALANCED = 1e-14  # of Σα: a repair for less would only take α off its bounds
_GOLDEN = 0.6180339887498949  # its multiples spread evenly over (0, 1)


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


def gap_scale(form: StandardForm, alpha: Vector, targets: Vector, b: float, epsilon: float) -> float:
    """Σαᵢrᵢ. Where all targets are 0, the offsets' linear term takes its place."""
    return float((alpha * targets).sum()) if form.target_size else abs(form.offsets.cost(b, epsilon))


def feasible(alpha: Vector, signs: Vector, upper: Vector, offsets: Offsets, segments: Segments = ONE_PROBLEM) -> Vector:
    """Return a feasible start near α, exactly on the bounds that α all but reaches.

    Where α = 0 is not feasible, random terms are filled to their bounds, as most will end.
    """
    alpha = np.where(alpha > (1 - _AT_BOUND) * upper, upper, np.maximum(alpha, 0))
    if offsets.has_cost and not alpha.any():
        draws = np.arange(len(alpha)) * _GOLDEN % 1
        order = np.argsort(segments.spread(np.arange(segments.count)) + draws)  # random within each problem
        for column, total in zip(offsets.columns(signs).T, np.abs(offsets.right_sides), strict=True):
            capacities = (upper * np.abs(column))[order]
            of_problems = segments.sum(capacities)
            before = np.cumsum(capacities) - capacities - segments.spread(np.cumsum(of_problems) - of_problems)
            alpha[order] += np.clip(segments.spread(total) - before, 0, capacities)
    offsets.repair(alpha, signs, upper, _BALANCED, segments)
    return alpha


def stages(run: Run, first_goal: float, first_effort: int) -> list[tuple[float, int]]:
    """For each handover, the gap to reach and the most rounds to spend on it.

    The first is usually the last. The limits end slow tails, and inseparable hard margins. A raw run has its own goal.
    """
    goal = run.tol / 2 if run.raw else first_goal
    return [(run.accuracy or max(goal / _GOAL_FALLS**k, _LAST_GOAL), first_effort * 2**k) for k in range(_HANDOVERS)]
