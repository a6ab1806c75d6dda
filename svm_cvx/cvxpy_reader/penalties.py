"""The separation of the objective into a penalty and losses.

A cost belongs to the penalty if it is made of squares and absolute values of single unknowns. Every other cost is a
loss. For example, `sum_squares(w - w0) + 3 * norm1(w - w0)` is a penalty with l2 = 2, l1 = 3 and the centre w0, whereas
`sum_squares(X @ w - y)` is a loss.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from svm_cvx.base.arrays import Vector
from svm_cvx.cvxpy_reader.parsed_problem import Cost, ParsedProblem


@dataclass(frozen=True, eq=False)
class Split:
    """The objective as  Σ l1·|z − centre| + l2·(z − centre)²/2 + linear·z + constant + the pieces of the losses.

    The four vectors have an entry for each column of z. `penalties` lists the costs that make up l1 and l2.
    """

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
        centre = np.full(parsed.width, np.nan)  # NaN until a penalty sets it
        linear = parsed.linear.copy()
        constant = parsed.constant
        penalties = []
        losses = []
        for cost in parsed.costs:
            intercept, slope, _ = cost.function.decomposed
            constant += float(cost.weights @ (intercept + slope * cost.argument.constant))
            if slope.any():
                linear += cost.argument.gradient(cost.weights * slope, parsed.width)
            even = as_l1_and_l2(cost)
            single = None if even is None else cost.argument.single
            if even is None or single is None:
                losses.append(cost)
                continue
            is_used = single[1] != 0
            columns, factors = (values[is_used] for values in single)
            offsets, l1_weights, l2_weights = even[:, is_used]
            own_centre = 0.0 - offsets / factors
            new_centre = centre.copy()
            new_centre[columns] = np.where(np.isnan(centre[columns]), own_centre, centre[columns])
            if not (new_centre[columns] == own_centre).all():  # an unknown can have only one centre
                losses.append(cost)
                continue
            centre = new_centre
            l1 += np.bincount(columns, l1_weights * np.abs(factors), parsed.width)
            l2 += np.bincount(columns, 2 * l2_weights * factors**2, parsed.width)
            # The rows that have no unknown are constants.
            offsets, l1_weights, l2_weights = even[:, ~is_used]
            constant += float(l1_weights @ np.abs(offsets) + l2_weights @ offsets**2)
            penalties.append(cost)
        return cls(l1, l2, np.nan_to_num(centre), linear, constant, penalties, losses)


def as_l1_and_l2(cost: Cost) -> Vector | None:
    """Return the array [offset, a, b] if the pieces of each row sum to a·|v| + b·v², or else None.

    Here v is the linear part of the cost's argument plus the offset. a and b include the row's weight.
    """
    pieces = cost.function.decomposed.pieces
    sums = np.zeros((2, 2, len(cost)))  # by direction (left, right), by exponent (1, 2), and by row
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
    """Return the factors if the cost is ½‖factors × the linear part of its argument‖², or else None."""
    even = as_l1_and_l2(cost)
    if even is None:
        return None
    offsets, l1_weights, l2_weights = even
    return None if offsets.any() or l1_weights.any() else np.sqrt(2 * l2_weights)
