"""Slack variables: those that the constraints only bound from below, and that the objective wants low.

Each is then the largest of its bounds, and its cost becomes a loss of the expression that they share.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from svm_cvx.base.arrays import Indices, Vector
from svm_cvx.cvxpy_reader.affine import Affine
from svm_cvx.cvxpy_reader.curves import Curve
from svm_cvx.cvxpy_reader.functions import MOST_BOUNDS, Function, Recogniser, layers_of
from svm_cvx.cvxpy_reader.parsed_problem import Cost, ParsedProblem

_SAME_SLOPE = 1e-9  # relative
_DISTANCES = np.logspace(-15, 2, 18)  # from a row to a kink, relative to the largest argument of the loss


class _Layer(NamedTuple):
    """A bound for each slack, as a curve of their argument; the constraint's number, and the slack's factor in it."""

    curve: Curve
    numbers: Indices | None  # None for the bound that the cost implies, as a square implies 0
    factors: Any = 1.0


class _Bounds(NamedTuple):
    rows: Affine
    owners: Indices
    numbers: Indices
    factors: Vector


class _Derivatives(NamedTuple):
    """For each slack: its value, which of its bounds is tightest, the slope of its cost, and that of the whole loss."""

    slacks: Vector
    tightest: Indices
    of_cost: Vector
    of_loss: Vector


@dataclass(frozen=True, eq=False)
class Slack:
    columns: Indices
    function: Function
    layers: list[_Layer]
    before: list[Cost]  # as functions of the slacks
    after: list[Cost]  # the same costs, as functions of the slacks' argument

    def at(self, z: Vector) -> Vector:
        return self.function.at(z)

    def size_at(self, sizes: Vector) -> Vector:
        steepest = np.abs(self.function.curve.coefficients[1]).max(axis=1)
        return sizes[self.columns] + steepest * abs(self.function.argument).at(sizes)

    def fill_in(self, multipliers: Vector, slopes: Vector, z: Vector) -> None:
        """Add the bounds' multipliers, and set the slopes of the costs on the slacks, from the losses' slopes.

        Away from a kink the chain rule gives them. At a kink they are a mean of the chain rule's results on its two
        sides, with the weights that give the loss the slope that the solver found. Round-off hides where a kink is,
        so the second point moves away from the first until their slopes enclose the solver's.
        """
        u = self.function.argument.at(z)
        wanted = self._by_slack([slopes[cost.numbers] for cost in self.after])
        near = self._chain_rule(u)
        miss = wanted - near.of_loss
        far = near
        weights = np.zeros(len(u))
        is_unmatched = np.abs(miss) > _SAME_SLOPE * np.abs(wanted).max()
        for distance in _DISTANCES * (np.abs(u).max() or 1.0):
            if not is_unmatched.any():
                break
            trial = self._chain_rule(u + np.sign(miss) * distance)
            change = trial.of_loss - near.of_loss
            encloses = is_unmatched & (np.abs(change) >= (1 - _SAME_SLOPE) * np.abs(miss))
            weights[encloses] = np.minimum(miss[encloses] / change[encloses], 1)
            far = _Derivatives(*(np.where(encloses, new, old) for new, old in zip(trial, far, strict=True)))
            is_unmatched &= ~encloses
        for cost in self.before:
            slopes[cost.numbers] = 0
        for side, fraction in ((near, 1 - weights), (far, weights)):
            cost_slopes = self._cost_slopes(side.slacks)
            for k, (_, numbers, factors) in enumerate(self.layers):
                if numbers is None:  # at its implied bound a slack's cost has the slope 0, and no constraint is active
                    continue
                of_layer = fraction * (side.tightest == k)
                np.add.at(multipliers, numbers, of_layer * side.of_cost / factors)
                for cost, own in zip(self.before, cost_slopes, strict=True):
                    slopes[cost.numbers] += of_layer[_owners(cost, self.columns)] * own

    def _chain_rule(self, u: Vector) -> _Derivatives:
        values = np.array([layer.curve.at(u) for layer in self.layers])
        tightest, slacks = values.argmax(axis=0), values.max(axis=0)
        of_bound = np.array([layer.curve.slope(u) for layer in self.layers])[tightest, np.arange(len(u))]
        pairs = zip(self.before, self._cost_slopes(slacks), strict=True)
        of_cost = self._by_slack([slopes * _single(cost)[1] for cost, slopes in pairs])
        return _Derivatives(slacks, tightest, of_cost, of_cost * of_bound)

    def _cost_slopes(self, slacks: Vector) -> list[Vector]:
        """For each cost on the slacks, its slopes where they have these values."""
        z = np.zeros(1 + max(self.columns.max(), *(cost.argument.columns.max() for cost in self.before)))
        z[self.columns] = slacks
        return [cost.slopes(z) for cost in self.before]

    def _by_slack(self, of_costs: list[Vector]) -> Vector:
        """For each slack, the sum of the numbers that belong to its rows of the costs."""
        owners = np.concatenate([_owners(cost, self.columns) for cost in self.before])
        return np.bincount(owners, np.concatenate(of_costs), len(self.columns))


def without_slacks(
    parsed: ParsedProblem, variables: list[Indices], recogniser: Recogniser, new_cost: Callable[..., Cost]
) -> tuple[ParsedProblem, list[Slack]]:
    """Eliminate the slacks. `new_cost` makes a cost from the number of a constraint's row, weights and a function."""
    slacks = []
    for columns in _groups(parsed, variables):
        if found := _eliminated(parsed, columns, recogniser, new_cost):
            parsed, slack = found
            slacks.append(slack)
    return parsed, slacks


def _groups(parsed: ParsedProblem, variables: list[Indices]) -> Iterator[Indices]:
    """The candidates: each vector by itself, and all scalars together."""
    is_ruled_out = parsed.linear < 0
    is_ruled_out[parsed.columns_inside_atoms] = True
    for used in [c.argument for c in parsed.costs if c.argument.single is None] + [
        rows.excess for rows in parsed.rows if rows.is_equality
    ]:
        is_ruled_out[used.columns] = True
    # A scalar without a positive objective coefficient is a weight or an offset.
    variables = [columns for columns in variables if len(columns) > 1 or parsed.linear[columns[0]] > 0]

    def survivors() -> list[Indices]:
        return [columns for columns in variables if not is_ruled_out[columns].any()]

    for look in (Affine.first_rows, lambda excess: excess):
        if not survivors():
            return
        columns = np.concatenate(survivors())
        blocks = [look(rows.excess).nonzeros(columns).tocoo() for rows in parsed.rows]
        counts = sum((np.bincount(block.col, minlength=len(columns)) for block in blocks), np.zeros(len(columns)))
        is_ruled_out[columns[counts > MOST_BOUNDS]] = True
        for block in blocks:
            is_ruled_out[columns[block.col[block.data > 0]]] = True
    # On very few rows a weight can look like a slack. The slack has an objective coefficient, or fewer bounds.
    ranks = np.where(is_ruled_out[columns], np.inf, counts + 2 * MOST_BOUNDS * (parsed.linear[columns] == 0))
    for block in blocks:
        best = np.full(block.shape[0], np.inf)
        np.minimum.at(best, block.row, ranks[block.col])
        is_ruled_out[columns[block.col[ranks[block.col] > best[block.row]]]] = True
    yield from (columns for columns in survivors() if len(columns) > 1)
    if scalars := [columns for columns in survivors() if len(columns) == 1]:
        yield np.concatenate(scalars)


def _eliminated(
    parsed: ParsedProblem, columns: Indices, recogniser: Recogniser, new_cost: Callable[..., Cost]
) -> tuple[ParsedProblem, Slack] | None:
    bounds = []
    other_rows = []
    for rows in parsed.rows:
        if (entries := rows.excess.one_a_row(columns)) is None:
            return None
        if (is_bound := entries[1] != 0).any():
            own = rows.where(is_bound)
            factors = -entries[1][is_bound]
            bounds.append(
                _Bounds(own.excess.without(columns).times(1 / factors), entries[0][is_bound], own.numbers, factors)
            )
        if not is_bound.all():
            other_rows.append(rows.where(~is_bound))
    stacked = [(each, layer) for each in _covering(bounds, len(columns)) for layer in layers_of(each.owners)]
    aligned = recogniser.of_layers([each.rows.take(layer) for each, layer in stacked]) if stacked else None
    if aligned is None or not aligned[0].parts:
        return None
    layers = [_Layer(c, each.numbers[k], each.factors[k]) for c, (each, k) in zip(aligned[1], stacked, strict=True)]
    first_bound = next(each.numbers[0] for each, _ in stacked if each.rows.parts)

    before = []
    other_costs = []
    objective_coefficients = parsed.linear[columns]
    if objective_coefficients.any() or not any(cost.argument.uses(columns) for cost in parsed.costs):
        before.append(new_cost(first_bound, objective_coefficients, Function.of(Affine.of_columns(columns))))
    for cost in parsed.costs:
        is_own = np.isin(_single(cost)[0], columns) if cost.argument.uses(columns) else np.zeros(len(cost), bool)
        before += [cost.where(is_own)] if is_own.any() else []
        if not is_own.all():
            other_costs.append(cost.where(~is_own))
    outers = [cost.function.curve.of_line(_single(cost)[1], cost.argument.constant) for cost in before]
    lowest = reduce(Curve.maximum, aligned[1])
    if (implied_bound := _implied_bound(before, outers, columns, lowest)) is None:
        return None
    if np.isfinite(implied_bound).all():
        layers.append(_Layer(Curve.line(0, implied_bound), None))
        lowest = lowest.maximum(layers[-1].curve)

    function = Function(aligned[0], lowest)
    after = []
    for cost, outer in zip(before, outers, strict=True):
        if (composed := function.take(_owners(cost, columns)).under(outer, cost.function.power)) is None:
            return None
        after.append(new_cost(first_bound, cost.weights, composed))
    parsed = replace(parsed.without_linear_term(columns), costs=other_costs + after, rows=other_rows)
    return parsed, Slack(columns, function, layers, before, after)


def _covering(bounds: list[_Bounds], count: int) -> list[_Bounds]:
    """The bounds, in blocks that each have one for every slack. The list is empty if some slack has no bound."""

    def covers(each: _Bounds) -> bool:
        return bool(np.bincount(each.owners, minlength=count).all())

    def joined(blocks: list[_Bounds]) -> _Bounds:
        rows, *rest = zip(*blocks, strict=True)
        return _Bounds(Affine.stack(rows), *map(np.concatenate, rest))

    whole = [each for each in bounds if covers(each)]
    partial = [each for each in bounds if not covers(each)]
    if partial and covers(rest := joined(partial)):
        return [*whole, rest]
    return [joined(bounds)] if partial and whole else whole


def _implied_bound(costs: list[Cost], curves: list[Curve], columns: Indices, lowest: Curve) -> Vector | None:
    """The lower bound that the slacks' costs imply, since they fall until there: 0 under a square.

    It is −inf if their constraints keep them above that anyway, and None if their costs do not agree on it.
    """
    constant, slope, _ = lowest.decomposed
    least = np.broadcast_to(np.where(slope == 0, constant, -np.inf), len(columns))
    tops = []
    for cost, curve in zip(costs, curves, strict=True):
        _, slope, pieces = curve.decomposed
        top = np.where(slope < 0, np.inf, np.full(len(cost), -np.inf))
        for piece in pieces:
            top = np.where((piece.direction < 0) & (piece.cost > 0), np.maximum(top, piece.knot), top)
        tops.append((_owners(cost, columns), top))
    if all((top <= least[owners]).all() for owners, top in tops):
        return np.full(1, -np.inf)
    implied_bound = np.full(len(columns), np.nan)
    for owners, top in tops:
        implied_bound[owners] = top
    if np.isfinite(implied_bound).all() and all((implied_bound[owners] == top).all() for owners, top in tops):
        return implied_bound
    return None


def _single(cost: Cost) -> tuple[Indices, Vector]:
    assert cost.argument.single is not None
    return cost.argument.single


def _owners(cost: Cost, columns: Indices) -> Indices:
    return np.searchsorted(columns, _single(cost)[0])
