"""Preconditioned conjugate gradients, which minimise ½xᵀAx − bᵀx for a positive semidefinite A.

It is algorithm 5.3 of Nocedal and Wright ("Numerical optimization", 2006). The caller sums the steps, so that it can
refuse one that would leave its bounds.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np

from svm_cvx.base.arrays import Vector

_LEAST_CURVATURE = 1e-20  # relative to the preconditioner's: a step along a flat direction is then long but finite


def conjugate_steps(
    times: Callable[[Vector], Vector],
    precondition: Callable[[Vector], Vector],
    residual: Vector,
    is_solved: Callable[[float], bool],
) -> Iterator[Vector]:
    """The steps in x from a point with this residual b − Ax, until `is_solved` accepts its preconditioned square.

    `times` multiplies by A. The residual is updated in place, once the step after it is asked for. A preconditioner
    that projects onto equalities may take their multipliers' part out of the residual, also in place.
    """
    direction = np.zeros(len(residual))
    last_square = math.inf
    while True:
        preconditioned = precondition(residual)
        square = float(residual @ preconditioned)
        if not square > 0 or is_solved(square):
            return
        direction = preconditioned + square / last_square * direction
        image = times(direction)
        length = square / np.maximum(direction @ image, _LEAST_CURVATURE * square)
        yield length * direction
        residual -= length * image
        last_square = square
