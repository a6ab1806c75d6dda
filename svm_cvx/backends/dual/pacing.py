"""What `smo` and `bcd` share: a feasible start, an estimate of the duality gap, and the schedule of their stages.

A *stage* runs until it reaches its goal for the gap or its limit on rounds, the solver's outer iterations. It ends in a
*handover*: the solver yields its point to be polished and checked, and continues only if that fails.
"""

import math

import numpy as np

from svm_cvx.base.arrays import Vector
from svm_cvx.base.run import Run
from svm_cvx.base.segments import ONE_PROBLEM, Segments
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.losses import Loss
from svm_cvx.standard.offsets import Offsets

SMO_NAME = "smo"
FIRST_ORDER = 1e-3  # the weight of a term linear in the scores' error, for losses whose gap is quadratic in it

_AT_BOUND = 1e-12  # a starting α within this relative distance of its upper bound is put on the bound
_HANDOVERS = 6  # the number of stages
_GOAL_FALLS = 30  # each stage divides the goal for the gap by this factor
_LAST_GOAL = 1e-15  # the smallest goal, which is the rounding error of the estimated gap
_BALANCED = 1e-14  # an equality's error below this fraction of Σα is left, as a repair would move α off its bounds
_GOLDEN = 0.6180339887498949  # the fractional parts of its multiples spread evenly over (0, 1)


def estimated_gap(loss: Loss, alpha: Vector, margin_residual: Vector, gain: float) -> float:
    """Return the relative gap that these rows account for. `gain` is Σαᵢrᵢ, which is at most twice the optimum."""
    if gain <= 0:
        return math.inf
    if not loss.allows_slack:  # scaling w up until it is feasible costs twice the largest margin residual
        return float(2 * margin_residual.max(initial=0) + 2 * (alpha @ np.abs(margin_residual)) / gain)
    gap = 2 * (loss.value(np.maximum(margin_residual, 0)).sum() + loss.conjugate(alpha).sum() - alpha @ margin_residual)
    if not loss.is_piecewise_linear:
        gap += FIRST_ORDER * (alpha @ np.abs(margin_residual - loss.conjugate_slope(alpha)))
    return float(gap / gain)


def gap_scale(form: StandardForm, alpha: Vector, targets: Vector, b: float, epsilon: float) -> float:
    """Return the divisor of the relative gap: Σαᵢrᵢ, or if all targets are 0, the size of the offsets' linear term."""
    return float((alpha * targets).sum()) if form.target_size else abs(form.offsets.cost(b, epsilon))


def feasible(alpha: Vector, signs: Vector, upper: Vector, offsets: Offsets, segments: Segments = ONE_PROBLEM) -> Vector:
    """Return a feasible start near α, exactly on the bounds that α all but reaches.

    Where α = 0 is not feasible, pseudo-random terms are set to their upper bounds, since most α end at a bound.
    """
    alpha = np.where(alpha > (1 - _AT_BOUND) * upper, upper, np.maximum(alpha, 0))
    if offsets.has_cost and not alpha.any():
        draws = np.arange(len(alpha)) * _GOLDEN % 1
        order = (segments.spread(np.arange(segments.count)) + draws).argsort()  # random within each problem
        for column, total in zip(offsets.columns(signs).T, np.abs(offsets.right_sides), strict=True):
            capacities = (upper * np.abs(column))[order]
            before = segments.sums_before(capacities)
            alpha[order] += np.minimum(np.maximum(segments.spread(total) - before, 0), capacities)
    offsets.repair(alpha, signs, upper, _BALANCED, segments)
    return alpha


def stages(run: Run, first_goal: float, first_effort: int) -> list[tuple[float, int]]:
    """Return, for each stage, the gap to reach and the most rounds to spend on it.

    One stage usually suffices. The limit on rounds ends slow convergence, and a hard margin on inseparable data.
    A raw run is not polished, so its first goal is half of the tolerance.
    """
    goal = run.tol / 2 if run.raw else first_goal
    return [(run.accuracy or max(goal / _GOAL_FALLS**k, _LAST_GOAL), first_effort * 2**k) for k in range(_HANDOVERS)]
