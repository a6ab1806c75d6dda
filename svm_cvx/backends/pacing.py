"""When `smo` and `bcd` hand a point over, and the estimate of the gap that they go by."""

import math

import numpy as np

from svm_cvx.base.arrays import Vector
from svm_cvx.data.loss import Loss

EXACT = 1e-12  # a point with this gap needs no polish
_HANDOVERS = 6


def estimated_gap(loss: Loss, alpha: Vector, deficit: Vector, total: float) -> float:
    """The relative gap that these rows account for. `total` is Σα, which is at most twice the optimum."""
    if total <= 0:
        return math.inf
    slack = np.maximum(deficit, 0)
    if len(alpha) and math.isinf(loss.costs[0]):
        return float(2 * slack.max() + 2 * (alpha @ np.abs(deficit)) / total)
    gap = 2 * (loss.value(slack).sum() + loss.conjugate(alpha).sum() - alpha @ deficit)
    if loss.p > 1:  # the gap is only the square of the scores' error here, so that error counts too
        gap += 1e-3 * (alpha @ np.abs(deficit - loss.slack(alpha)))
    return float(gap / total)


def feasible(alpha: Vector, y: Vector, upper: Vector, balanced: bool) -> Vector:
    """A start for the dual: within the box, with the heavier class scaled down."""
    alpha = np.clip(alpha, 0, upper)
    masses = alpha[y < 0].sum(), alpha[y > 0].sum()
    if balanced and max(masses) - min(masses) > 1e-13 * max(masses):
        alpha[(y > 0) == (masses[1] > masses[0])] *= min(masses) / max(masses)
    return alpha


def stages(first_goal: float, first_effort: int) -> list[tuple[float, int]]:
    """For each handover, the gap to reach and the most rounds to spend on it.

    The first is usually the last. The limits end slow tails, and inseparable hard margins.
    """
    return [(max(first_goal / 30**k, 1e-15), first_effort * 2**k) for k in range(_HANDOVERS)]
