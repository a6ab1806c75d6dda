"""The constraints of an SVM's dual: a box for each α, and up to two sums.

The sums must be combinations of Σeᵢαᵢ and Σ|eᵢ|αᵢ for one vector e, whose signs are the classes. In the standard form
their multipliers are the offsets b and ε.
"""

from typing import NamedTuple

import numpy as np

from svm_cvx.base.arrays import Indices, Vector, dense
from svm_cvx.cvxpy_reader.parsed_problem import ConstraintBlock
from svm_cvx.standard.offsets import Offsets

_PARALLEL = 1e-14  # relative


class BoxSide(NamedTuple):
    """For each α, its tightest bound from one side: the value, the row's number (−1 if none), and α's factor in it."""

    values: Vector
    numbers: Indices
    factors: Vector


class DualSums(NamedTuple):
    """Row k is  combinations[k] · (Σeᵢαᵢ − balance, Σ|eᵢ|αᵢ − mass), without the parts that `offsets` lacks."""

    e: Vector
    offsets: Offsets
    numbers: Indices
    combinations: Vector
    direction: int = 0  # of the last sum: 0 if it is fixed, −1 if it is bounded from below, and 1 if from above


class _Sum(NamedTuple):
    """coefficients·α = total, or ≤ total."""

    coefficients: Vector
    total: float
    number: int
    is_equality: bool


def dual_constraints(blocks: list[ConstraintBlock], columns: Indices) -> tuple[BoxSide, BoxSide, DualSums] | None:
    """The lower bounds, the upper bounds and the sums; None if the constraints are not of that kind."""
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
    found.sort(key=lambda each: (not each.is_equality, each.total != 0))
    sums = _one_sum(*found) if len(found) == 1 else _balance_and_mass(*found) or _sum_for_each_class(*found)
    return None if sums is None else (low, high, sums)


def _tighten(low: BoxSide, high: BoxSide, rows: ConstraintBlock, columns: Indices) -> None:
    entries = rows.excess.one_a_row(columns)
    assert entries is not None
    owners, factors = entries
    values = 0.0 - rows.excess.constant / factors
    for side, sign in ((low, -1), (high, 1)):
        own = np.flatnonzero((sign * factors > 0) & (sign * values < sign * side.values[owners]))
        own = own[np.argsort(-sign * values[own])]  # the tightest is written last
        for table, new in zip(side, (values, rows.numbers, factors), strict=True):
            table[owners[own]] = new[own]


def _one_sum(only: _Sum) -> DualSums | None:
    """Σαᵢyᵢ = 0; or for one class, Σαᵢ = total or Σαᵢ ≥ total."""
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
    """Σαᵢyᵢ = 0, and Σαᵢ fixed or bounded."""
    if not (balance.is_equality and balance.total == 0 and balance.coefficients.all()):
        return None
    size = np.abs(balance.coefficients).max()
    e = balance.coefficients / size
    factors = mass.coefficients / np.abs(e)
    factor = factors[0]
    if np.ptp(factors) > _PARALLEL * abs(factor) or not mass.total * factor > 0:
        return None
    direction = 0 if mass.is_equality else int(np.sign(factor))
    numbers = np.array([balance.number, mass.number])
    return DualSums(e, Offsets(0.0, mass.total / factor), numbers, np.diag([size, factor]), direction)


def _sum_for_each_class(first: _Sum, second: _Sum) -> DualSums | None:
    """Each class has a fixed sum, as in the nearest points of two convex hulls. The first is the positive class."""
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
