"""Telling the penalty from the losses: it is made of squares and absolute values of single unknowns."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from svm_cvx.base.arrays import Vector
from svm_cvx.cvxpy_reader.program import Cost, ParsedProblem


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
    def of(cls, program: ParsedProblem) -> Self:
        (l1, l2), centre = np.zeros((2, program.width)), np.full(program.width, np.nan)
        linear, constant, penalties, losses = program.linear.copy(), program.constant, [], []
        for cost in program.costs:
            level, slope, _ = cost.function.decomposed
            constant += float(cost.weights @ (level + slope * cost.base.constant))
            if slope.any():
                linear += cost.base.gradient(cost.weights * slope, program.width)
            if (even := as_even(cost)) is not None and (single := cost.base.single) is not None:
                is_used = single[1] != 0
                columns, factors, offsets, ones, twos = (values[is_used] for values in (*single, *even))
                trial = centre.copy()
                trial[columns] = np.where(np.isnan(centre[columns]), 0.0 - offsets / factors, centre[columns])
                if (trial[columns] == -offsets / factors).all():
                    centre = trial
                    l1 += np.bincount(columns, ones * np.abs(factors), program.width)
                    l2 += np.bincount(columns, 2 * twos * factors**2, program.width)
                    offsets, ones, twos = (values[~is_used] for values in even)
                    constant += float(ones @ np.abs(offsets) + twos @ offsets**2)
                    penalties.append(cost)
                    continue
            losses.append(cost)
        return cls(l1, l2, np.nan_to_num(centre), linear, constant, penalties, losses)


def as_even(cost: Cost) -> Vector | None:
    """If its pieces are a·|v| + b·v², where v is the base's linear part plus an offset: that offset, a and b."""
    pieces, sums = cost.function.decomposed.pieces, np.zeros((2, 2, len(cost)))
    for piece in pieces:
        if piece.exponent not in (1, 2) or np.any(piece.knee < np.inf) or np.any(piece.knot != pieces[0].knot):
            return None
        sums[int(piece.direction > 0), int(piece.exponent) - 1] += piece.cost
    if not pieces or (sums[0] != sums[1]).any():
        return None
    return np.array([cost.base.constant - pieces[0].knot, *(cost.weights * sums[0])])


def as_square(cost: Cost) -> Vector | None:
    """If it is ½‖factors × the base's linear part‖², those factors."""
    even = as_even(cost)
    return None if even is None or even[:2].any() else np.sqrt(2 * even[2])
