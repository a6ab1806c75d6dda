"""Slack variables: those that the constraints only bound from below, and that the objective wants low.

Each is then the largest of its bounds, and its cost becomes a loss of the expression that they share.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from svm_cvx.base.arrays import Indices, Vector
from svm_cvx.formulations.from_cvxpy.affine import Affine, one_a_row
from svm_cvx.formulations.from_cvxpy.curves import Curve
from svm_cvx.formulations.from_cvxpy.functions import MOST_BOUNDS, Function, Recogniser, layers_of
from svm_cvx.formulations.from_cvxpy.program import Cost, Program

_SAME_SLOPE = 1e-9  # relative


class _Layer(NamedTuple):
    """A bound for each slack, as a curve of their base; the constraint's number, and the slack's factor in it."""

    curve: Curve
    numbers: Indices | None  # None for the floor that a square sets by itself
    factors: Any = 1.0


class _Bounds(NamedTuple):
    rows: Affine
    owners: Indices
    numbers: Indices
    factors: Vector


@dataclass(frozen=True, eq=False)
class Slack:
    columns: Indices
    function: Function
    layers: list[_Layer]
    before: list[Cost]  # on the slacks
    after: list[Cost]  # the same, on their base

    def at(self, z: Vector) -> Vector:
        return self.function.at(z)

    def size_at(self, sizes: Vector) -> Vector:
        steepest = np.abs(self.function.curve.coefficients[1]).max(axis=1)
        return sizes[self.columns] + steepest * abs(self.function.base).at(sizes)

    def fill_in(self, multipliers: Vector, slopes: Vector, z: Vector) -> None:
        """The bounds' multipliers sum to the slack's price, and their slopes average to that of the loss.

        So two of them will do: the tightest on either side of that average.
        """
        count, u = len(self.columns), self.function.base.at(z)
        prices, pulls = np.zeros((2, count))
        for old, new in zip(self.before, self.after, strict=True):
            prices += np.bincount(owners := _owners(old, self.columns), old.slopes(z) * _single(old)[1], count)
            pulls += np.bincount(owners, slopes[new.numbers], count)
        values = np.array([layer.curve.at(u) for layer in self.layers])
        own = np.array([layer.curve.slope(u) for layer in self.layers])
        mean = np.clip(np.divide(pulls, prices, out=np.zeros(count), where=prices > 0), own.min(0), own.max(0))
        near = _SAME_SLOPE * np.abs(own).max(axis=0)
        sides = [np.where(side * (own - mean) >= -near, values, -np.inf).argmax(axis=0) for side in (-1, 1)]
        low, high = (own[side, np.arange(count)] for side in sides)
        share = np.divide(mean - low, high - low, out=np.zeros(count), where=high > low).clip(0, 1)
        for k, (_, numbers, factors) in enumerate(self.layers):
            if numbers is not None:
                multipliers[numbers] += prices * ((sides[0] == k) * (1 - share) + (sides[1] == k) * share) / factors


def without_slacks(
    program: Program, variables: list[Indices], recogniser: Recogniser, new_cost: Callable[..., Cost]
) -> tuple[Program, list[Slack]]:
    """`new_cost` makes a cost from the number of a constraint's row, weights and a function."""
    slacks = []
    for columns in _groups(program, variables):
        if found := _eliminated(program, columns, recogniser, new_cost):
            program, slack = found
            slacks.append(slack)
    return program, slacks


def _groups(program: Program, variables: list[Indices]) -> Iterator[Indices]:
    """The candidates: each vector by itself, and all scalars together."""
    is_ruled_out = program.linear < 0
    is_ruled_out[program.inside_nodes] = True
    for used in [c.base for c in program.costs if c.base.single is None] + [
        rows.excess for rows in program.rows if rows.is_equality
    ]:
        is_ruled_out[used.columns] = True
    # A scalar without a price is a weight or an offset.
    variables = [columns for columns in variables if len(columns) > 1 or program.linear[columns[0]] > 0]

    def survivors() -> list[Indices]:
        return [columns for columns in variables if not is_ruled_out[columns].any()]

    for look in (Affine.glance, lambda excess: excess):
        columns = np.concatenate([np.zeros(0, np.intp), *survivors()])
        blocks = [look(rows.excess).nonzeros(columns).tocoo() for rows in program.rows]
        counts = sum((np.bincount(block.col, minlength=len(columns)) for block in blocks), np.zeros(len(columns)))
        is_ruled_out[columns[counts > MOST_BOUNDS]] = True
        for block in blocks:
            is_ruled_out[columns[block.col[block.data > 0]]] = True
    # On very few rows a weight can look like a slack. The slack is the one with a price, or with fewer bounds.
    ranks = np.where(is_ruled_out[columns], np.inf, counts + 2 * MOST_BOUNDS * (program.linear[columns] == 0))
    for block in blocks:
        best = np.full(block.shape[0], np.inf)
        np.minimum.at(best, block.row, ranks[block.col])
        is_ruled_out[columns[block.col[ranks[block.col] > best[block.row]]]] = True
    yield from (columns for columns in survivors() if len(columns) > 1)
    if scalars := [columns for columns in survivors() if len(columns) == 1]:
        yield np.concatenate(scalars)


def _eliminated(
    program: Program, columns: Indices, recogniser: Recogniser, new_cost: Callable[..., Cost]
) -> tuple[Program, Slack] | None:
    bounds, other_rows = [], []
    for rows in program.rows:
        if (entries := one_a_row(rows.excess.nonzeros(columns))) is None:
            return None
        if (is_bound := entries[1] != 0).any():
            own, factors = rows.where(is_bound), -entries[1][is_bound]
            bounds.append(
                _Bounds(own.excess.without(columns).times(1 / factors), entries[0][is_bound], own.numbers, factors)
            )
        other_rows += [rows.where(~is_bound)] * (not is_bound.all())
    stacked = [(each, layer) for each in _covering(bounds, len(columns)) for layer in layers_of(each.owners)]
    aligned = recogniser.of_layers([each.rows.take(layer) for each, layer in stacked]) if stacked else None
    if aligned is None or not aligned[0].parts:
        return None
    layers = [_Layer(c, each.numbers[k], each.factors[k]) for c, (each, k) in zip(aligned[1], stacked, strict=True)]
    first_bound = next(each.numbers[0] for each, _ in stacked if each.rows.parts)

    before, other_costs = [], []
    if (prices := program.linear[columns]).any() or not any(cost.base.uses(columns) for cost in program.costs):
        before.append(new_cost(first_bound, prices, Function.of(Affine.of_columns(columns))))
    for cost in program.costs:
        is_own = np.isin(_single(cost)[0], columns) if cost.base.uses(columns) else np.zeros(len(cost), bool)
        before += [cost.where(is_own)] if is_own.any() else []
        other_costs += [cost.where(~is_own)] * (not is_own.all())
    outers = [cost.function.curve.of_line(_single(cost)[1], cost.base.constant) for cost in before]
    lowest = reduce(Curve.maximum, aligned[1])
    if (floor := _floor(before, outers, columns, lowest)) is None:
        return None
    if np.isfinite(floor).all():
        layers.append(_Layer(Curve.line(0, floor), None))
        lowest = lowest.maximum(layers[-1].curve)

    function, after = Function(aligned[0], lowest), []
    for cost, outer in zip(before, outers, strict=True):
        if (composed := function.take(_owners(cost, columns)).under(outer, cost.function.power)) is None:
            return None
        after.append(new_cost(first_bound, cost.weights, composed))
    program = replace(program.without_price(columns), costs=other_costs + after, rows=other_rows)
    return program, Slack(columns, function, layers, before, after)


def _covering(bounds: list[_Bounds], count: int) -> list[_Bounds]:
    """The same in blocks that each have a bound for every slack. None if some slack has no bound."""

    def covers(each: _Bounds) -> bool:
        return bool(np.bincount(each.owners, minlength=count).all())

    def joined(blocks: list[_Bounds]) -> _Bounds:
        rows, *rest = zip(*blocks, strict=True)
        return _Bounds(Affine.stack(rows), *map(np.concatenate, rest))

    whole, partial = [each for each in bounds if covers(each)], [each for each in bounds if not covers(each)]
    if partial and covers(rest := joined(partial)):
        return [*whole, rest]
    return [joined(bounds)] if partial and whole else whole


def _floor(costs: list[Cost], curves: list[Curve], columns: Indices, lowest: Curve) -> Vector | None:
    """Up to where the slacks would rise of their own accord, as to 0 under a square.

    −inf if their bounds are above that anyway, and None if their costs do not agree on it.
    """
    constant, slope, _ = lowest.decomposed
    least, tops = np.broadcast_to(np.where(slope == 0, constant, -np.inf), len(columns)), []
    for cost, curve in zip(costs, curves, strict=True):
        _, slope, pieces = curve.decomposed
        top = np.where(slope < 0, np.inf, np.full(len(cost), -np.inf))
        for piece in pieces:
            top = np.where((piece.direction < 0) & (piece.cost > 0), np.maximum(top, piece.knot), top)
        tops.append((_owners(cost, columns), top))
    if all((top <= least[owners]).all() for owners, top in tops):
        return np.full(1, -np.inf)
    floor = np.full(len(columns), np.nan)
    for owners, top in tops:
        floor[owners] = top
    return floor if np.isfinite(floor).all() and all((floor[owners] == top).all() for owners, top in tops) else None


def _single(cost: Cost) -> tuple[Indices, Vector]:
    assert cost.base.single is not None
    return cost.base.single


def _owners(cost: Cost, columns: Indices) -> Indices:
    return np.searchsorted(columns, _single(cost)[0])
