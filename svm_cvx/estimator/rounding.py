"""Answers in few digits, where they have few: a textbook example gives α = 0.25, not 0.25000000000002."""

import numpy as np

from svm_cvx.base.arrays import Vector
from svm_cvx.solution import Solution

_DECIMALS = 6
_ROUNDOFF = 1e-12  # of the largest entry, or for b of a margin of 1


def in_few_digits(solution: Solution) -> Solution:
    """The same answer without its round-off, if the checker certifies that too."""
    alpha, w, b = solution.alpha, solution.w, np.array([solution.b, 1.0])
    if not (_is_short(b) and _is_short(alpha) and (w is None or _is_short(w))):
        return solution
    if not solution.report.ok or len(solution.multipliers) or not solution.formulation.is_textbook:
        return solution
    numbers = None if w is None else _short(w), _short(b)[0], _short(alpha)
    short = solution.formulation.solution_from(*numbers, tol=solution.report.tol)
    return short if short.report.ok else solution


def _short(values: Vector) -> Vector:
    return values.round(_DECIMALS) + 0.0


def _is_short(values: Vector) -> bool:
    return bool(np.abs(values - _short(values)).max() <= _ROUNDOFF * np.abs(values).max())
