"""Preconditioned conjugate gradients, which minimise ½xᵀAx − bᵀx for a positive semidefinite A.

This is algorithm 5.3 of Nocedal and Wright ("Numerical optimization", 2006). The steps are yielded and the caller adds
them to x, so that the caller can refuse a step that would violate a bound on x.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np

from svm_cvx.base.arrays import Vector

# A floor on the curvature dᵀAd, relative to rᵀM⁻¹r. It makes a step along a flat direction d long but finite.
_MIN_CURVATURE = 1e-20


def conjugate_steps(
    times: Callable[[Vector], Vector],
    precondition: Callable[[Vector], Vector],
    residual: Vector,
    is_solved: Callable[[float], bool],
) -> Iterator[Vector]:
    """Yield the steps in x, starting from a point whose residual r = b − Ax is `residual`.

    `times` multiplies by A, and `precondition` by the preconditioner's inverse M⁻¹. The steps end when `is_solved`
    accepts rᵀM⁻¹r.

    `residual` is updated in place for each step when the next step is requested. A preconditioner that projects onto
    equality constraints may subtract their multipliers' contribution from `residual`, also in place.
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
        length = square / np.maximum(direction @ image, _MIN_CURVATURE * square)
        yield length * direction
        residual -= length * image
        last_square = square
