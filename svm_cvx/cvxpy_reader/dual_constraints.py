"""The recognition of the constraints of an SVM's dual: a box for each α, and up to two sums.

The sums must be combinations of Σeᵢαᵢ = balance and Σ|eᵢ|αᵢ = mass for one vector e, whose signs are the classes. In
the standard form their multipliers are the offsets b and ε. For example,

    [a >= 0,  a <= 1,  y @ a == 0,  sum(a) >= 5]

gives the box 0 ≤ α ≤ 1, e = y, balance = 0, and mass = 5 as a lower bound. This is the dual of ν-SVC.
"""

from typing import NamedTuple

import numpy as np

from svm_cvx.base.arrays import Indices, Vector, dense
from svm_cvx.cvxpy_reader.parsed_problem import ConstraintBlock
from svm_cvx.standard.offsets import Offsets

_PARALLEL_TOL = 1e-14  # two vectors count as parallel if their entries' ratios agree to this relative accuracy


class BoxSide(NamedTuple):
    """The tightest lower bound on each α, or the tightest upper bound."""

    values: Vector  # ±inf where there is no bound
    numbers: Indices  # the number of the constraint row that gives the bound, or −1 if there is none
    factors: Vector  # the coefficient of α in that row


class DualSums(NamedTuple):
    """The constraints that are no bounds.

    The excess of the kth is  combinations[k] · (Σeᵢαᵢ − balance, Σ|eᵢ|αᵢ − mass), without the parts that `offsets`
    lacks. Its row number is numbers[k].
    """

    e: Vector
    offsets: Offsets
    numbers: Indices
    combinations: Vector
    direction: int = 0  # 0 if the last sum is fixed, −1 if it is bounded from below, and 1 if from above


class _Sum(NamedTuple):
    """coefficients·α = total, or ≤ total."""

    coefficients: Vector
    total: float
    number: int
    is_equality: bool


def dual_constraints(blocks: list[ConstraintBlock], columns: Indices) -> tuple[BoxSide, BoxSide, DualSums] | None:
    """Return the lower bounds, the upper bounds and the sums, or None if the constraints are not of these kinds."""
    count = len(columns)
    low = BoxSide(np.full(count, -np.inf), np.full(count, -1), np.full(count, -1.0))
    high = BoxSide(np.full(count, np.inf), np.full(count, -1), np.full(count, 1.0))
    found: list[_Sum] = []
    for rows in blocks:
        is_bound = (np.diff(rows.excess.nonzeros(columns).indptr) == 1) & (not rows.is_equality)
        if len(found) + np.count_nonzero(~is_bound) > 2:
            return None
        if is_bound.any():
            _tighten(low, high, rows.where(is_bound), columns)
        for k in np.flatnonzero(~is_bound):
            row = rows.excess.take(np.array([k]))
            found.append(_Sum(dense(row.matrix(columns))[0], 0.0 - row.constant[0], rows.numbers[k], rows.is_equality))
    if not found:
        return low, high, DualSums(np.ones(count), Offsets(), np.zeros(0, np.intp), np.zeros((0, 0)))
    # The equality with the right side 0 comes first, and an inequality last.
    found.sort(key=lambda each: (not each.is_equality, each.total != 0))
    sums = _one_sum(*found) if len(found) == 1 else (_balance_and_mass(*found) or _sum_for_each_class(*found))
    return None if sums is None else (low, high, sums)


def _tighten(low: BoxSide, high: BoxSide, rows: ConstraintBlock, columns: Indices) -> None:
    """Update `low` and `high` in place with these rows, each of which bounds a single α."""
    sole = rows.excess.sole_coefficients(columns)
    assert sole is not None
    places, factors = sole
    values = 0.0 - rows.excess.constant / factors
    for side, sign in ((low, -1), (high, 1)):
        tighter = np.flatnonzero((sign * factors > 0) & (sign * values < sign * side.values[places]))
        tighter = tighter[np.argsort(-sign * values[tighter])]  # the tightest is written last, and so is kept
        side.values[places[tighter]] = values[tighter]
        side.numbers[places[tighter]] = rows.numbers[tighter]
        side.factors[places[tighter]] = factors[tighter]


def _one_sum(only: _Sum) -> DualSums | None:
    """Recognise Σαᵢyᵢ = 0, or the one-class model's Σαᵢ = total or Σαᵢ ≥ total. Return None for any other sum."""
    if not only.coefficients.all():
        return None
    factor = np.abs(only.coefficients).max() * (-1 if (only.coefficients < 0).all() else 1)
    total = only.total / factor + 0.0
    if total < 0 or not (only.is_equality or (factor < 0 < total)):
        return None
    direction = 0 if only.is_equality else -1
    return DualSums(
        only.coefficients / factor, Offsets(total), np.array([only.number]), np.array([[factor]]), direction
    )


def _balance_and_mass(balance: _Sum, mass: _Sum) -> DualSums | None:
    """Recognise Σαᵢyᵢ = 0 together with a Σαᵢ that is fixed or bounded. Return None for any other pair."""
    if not (balance.is_equality and balance.total == 0 and balance.coefficients.all()):
        return None
    size = np.abs(balance.coefficients).max()
    e = balance.coefficients / size
    factors = mass.coefficients / np.abs(e)
    factor = factors[0]
    if np.ptp(factors) > _PARALLEL_TOL * abs(factor) or not mass.total * factor > 0:
        return None
    direction = 0 if mass.is_equality else int(np.sign(factor))
    numbers = np.array([balance.number, mass.number])
    return DualSums(e, Offsets(0.0, mass.total / factor), numbers, np.diag([size, factor]), direction)


def _sum_for_each_class(first: _Sum, second: _Sum) -> DualSums | None:
    """Recognise a fixed sum for each class, as in the nearest points of two convex hulls, or else return None.

    The first sum is taken to be that of the positive class.
    """
    if not (second.is_equality and first.total and second.total):
        return None
    positive = first.coefficients / first.total
    negative = second.coefficients / second.total
    if (np.minimum(positive, negative) != 0).any() or not (positive + negative).all():
        return None
    size = (positive + negative).max()
    combinations = size / 2 * np.array([[first.total, first.total], [-second.total, second.total]])
    numbers = np.array([first.number, second.number])
    return DualSums((positive - negative) / size, Offsets(0.0, 2 / size), numbers, combinations)
