"""Telling the penalty from the losses: it is made of squares and absolute values of single unknowns."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from svm_cvx.base.arrays import Vector
from svm_cvx.cvxpy_reader.parsed_problem import Cost, ParsedProblem


@dataclass(frozen=True, eq=False)
class Split:
    """Σ l1·|z − centre| + l2·(z − centre)²/2 + linear·z + constant + the pieces of the losses."""

    l1: Vector
    l2: Vector
    centre: Vector
    linear: Vector
    constant: float
    penalties: list[Cost]
    losses: list[Cost]

    @classmethod
    def of(cls, parsed: ParsedProblem) -> Self:
        l1, l2 = np.zeros((2, parsed.width))
        centre = np.full(parsed.width, np.nan)
        linear = parsed.linear.copy()
        constant = parsed.constant
        penalties = []
        losses = []
        for cost in parsed.costs:
            intercept, slope, _ = cost.function.decomposed
            constant += float(cost.weights @ (intercept + slope * cost.argument.constant))
            if slope.any():
                linear += cost.argument.gradient(cost.weights * slope, parsed.width)
            if (even := as_even(cost)) is not None and (single := cost.argument.single) is not None:
                is_used = single[1] != 0
                columns, factors, offsets, ones, twos = (values[is_used] for values in (*single, *even))
                trial = centre.copy()
                trial[columns] = np.where(np.isnan(centre[columns]), 0.0 - offsets / factors, centre[columns])
                if (trial[columns] == -offsets / factors).all():
                    centre = trial
                    l1 += np.bincount(columns, ones * np.abs(factors), parsed.width)
                    l2 += np.bincount(columns, 2 * twos * factors**2, parsed.width)
                    offsets, ones, twos = (values[~is_used] for values in even)
                    constant += float(ones @ np.abs(offsets) + twos @ offsets**2)
                    penalties.append(cost)
                    continue
            losses.append(cost)
        return cls(l1, l2, np.nan_to_num(centre), linear, constant, penalties, losses)


def as_even(cost: Cost) -> Vector | None:
    """The offset, a and b, if the pieces sum to a·|v| + b·v², where v is the argument's linear part plus an offset."""
    pieces = cost.function.decomposed.pieces
    sums = np.zeros((2, 2, len(cost)))
    for piece in pieces:
        if (
            piece.exponent not in (1, 2)
            or np.any(piece.huber_threshold < np.inf)
            or np.any(piece.knot != pieces[0].knot)
        ):
            return None
        sums[int(piece.direction > 0), int(piece.exponent) - 1] += piece.cost
    if not pieces or (sums[0] != sums[1]).any():
        return None
    return np.array([cost.argument.constant - pieces[0].knot, *(cost.weights * sums[0])])


def as_square(cost: Cost) -> Vector | None:
    """The factors, if the cost is ½‖factors × the argument's linear part‖²."""
    even = as_even(cost)
    return None if even is None or even[:2].any() else np.sqrt(2 * even[2])
