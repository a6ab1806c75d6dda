"""The elimination of slack variables.

A slack is a variable that the constraints bound only from below, and that the objective wants to be small. At the
optimum it equals the largest of its bounds. If all of them depend on one affine expression, the slack's cost is a loss
of that expression. For example, with u = multiply(y, X @ w + b),

    C * sum(xi),  [u >= 1 - xi,  xi >= 0]   becomes   C·Σ max(1 − uᵢ, 0).

A cost can imply a bound of its own. `sum_squares(xi)` keeps xi from going below 0 even without `xi >= 0`.

A `Slack` recovers the variable and the multipliers of its bounds after the solve.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from svm_cvx.base.arrays import Indices, Vector
from svm_cvx.cvxpy_reader.affine import Affine
from svm_cvx.cvxpy_reader.curves import Curve
from svm_cvx.cvxpy_reader.functions import MAX_BOUNDS, Function, Recogniser, layers_of
from svm_cvx.cvxpy_reader.parsed_problem import ConstraintBlock, Cost, ParsedProblem

_SLOPE_TOL = 1e-9  # two slopes count as equal if they agree to this relative accuracy
# The distances at which a kink is sought from a row's argument, relative to the largest argument of the loss.
_KINK_DISTANCES = np.logspace(-15, 2, 18)


class _Layer(NamedTuple):
    """One lower bound for each entry of a slack variable. The example above has the layers 1 − u and 0."""

    curve: Curve  # the bound, as a function of the argument that all layers share
    numbers: Indices | None  # the bounds' row numbers; None for a bound that the cost implies
    factors: Any = 1.0  # the magnitude of the slack's coefficient in each of those rows


class _Bounds(NamedTuple):
    """Lower bounds from one block of constraints: slack number owners[i] is at least rows[i]."""

    rows: Affine
    owners: Indices
    numbers: Indices  # the constraints' row numbers
    factors: Vector  # the magnitude of the slack's coefficient in each constraint


class _Derivatives(NamedTuple):
    """The parts of the chain rule at one value of the argument, with an entry for each slack."""

    slacks: Vector  # the slack's value
    tightest: Indices  # the layer that gives this value
    of_cost: Vector  # the derivative of the cost in the slack
    of_loss: Vector  # the derivative of the cost in the argument


@dataclass(frozen=True, eq=False)
class Slack:
    """An eliminated slack variable: z[columns] = function, which is the maximum of the layers."""

    columns: Indices
    function: Function
    layers: list[_Layer]
    before: list[Cost]  # the slacks' costs, as functions of the slacks
    after: list[Cost]  # the same costs, as functions of the argument of the bounds

    def at(self, z: Vector) -> Vector:
        return self.function.at(z)

    def size_at(self, sizes: Vector) -> Vector:
        """Return a scale for each slack that includes the terms of its bounds, if the unknowns have these sizes."""
        steepest = np.abs(self.function.curve.coefficients[1]).max(axis=1)
        return sizes[self.columns] + steepest * abs(self.function.argument).at(sizes)

    def recover_multipliers(self, multipliers: Vector, slopes: Vector, z: Vector) -> None:
        """Add the bounds' multipliers to `multipliers`, and write the slopes of the costs `before` into `slopes`.

        Both follow from the slopes that the solver found for the losses `after`. Away from a kink, the chain rule gives
        them. At a kink they are a weighted mean of the chain rule's results on its two sides, with the weights that
        reproduce the solver's slope. Rounding error hides where exactly the kink is, so a second point moves away from
        the solution until the slopes at the two points enclose the solver's.
        """
        u = self.function.argument.at(z)
        solver_slopes = self._by_slack([slopes[cost.numbers] for cost in self.after])
        near = self._chain_rule(u)
        mismatch = solver_slopes - near.of_loss
        far = near
        weights = np.zeros(len(u))
        is_unmatched = np.abs(mismatch) > _SLOPE_TOL * np.abs(solver_slopes).max()
        for distance in _KINK_DISTANCES * (np.abs(u).max() or 1.0):
            if not is_unmatched.any():
                break
            trial = self._chain_rule(u + np.sign(mismatch) * distance)
            change = trial.of_loss - near.of_loss
            encloses = is_unmatched & (np.abs(change) >= (1 - _SLOPE_TOL) * np.abs(mismatch))
            weights[encloses] = np.minimum(mismatch[encloses] / change[encloses], 1)
            far = _Derivatives(*(np.where(encloses, new, old) for new, old in zip(trial, far, strict=True)))
            is_unmatched &= ~encloses
        for cost in self.before:
            slopes[cost.numbers] = 0
        for side, fraction in ((near, 1 - weights), (far, weights)):
            cost_slopes = self._cost_slopes(side.slacks)
            for k, (_, numbers, factors) in enumerate(self.layers):
                if numbers is None:  # at its implied bound a slack's cost has the slope 0, and no constraint is active
                    continue
                layer_weights = fraction * (side.tightest == k)
                np.add.at(multipliers, numbers, layer_weights * side.of_cost / factors)
                for cost, own_slopes in zip(self.before, cost_slopes, strict=True):
                    slopes[cost.numbers] += layer_weights[_owners(cost, self.columns)] * own_slopes

    def _chain_rule(self, u: Vector) -> _Derivatives:
        values = np.array([layer.curve.at(u) for layer in self.layers])
        tightest = values.argmax(axis=0)
        slacks = values.max(axis=0)
        of_bound = np.array([layer.curve.slope(u) for layer in self.layers])[tightest, np.arange(len(u))]
        pairs = zip(self.before, self._cost_slopes(slacks), strict=True)
        of_cost = self._by_slack([slopes * _single(cost)[1] for cost, slopes in pairs])
        return _Derivatives(slacks, tightest, of_cost, of_cost * of_bound)

    def _cost_slopes(self, slacks: Vector) -> list[Vector]:
        """Return the slopes of each cost in `before`, where the slacks have these values."""
        z = np.zeros(1 + max(self.columns.max(), *(cost.argument.columns.max() for cost in self.before)))
        z[self.columns] = slacks
        return [cost.slopes(z) for cost in self.before]

    def _by_slack(self, of_costs: list[Vector]) -> Vector:
        """Return, for each slack, the sum of the values of its rows. There is an array of values for each cost."""
        owners = np.concatenate([_owners(cost, self.columns) for cost in self.before])
        return np.bincount(owners, np.concatenate(of_costs), len(self.columns))


def without_slacks(
    parsed: ParsedProblem, variables: list[Indices], recogniser: Recogniser, new_cost: Callable[..., Cost]
) -> tuple[ParsedProblem, list[Slack]]:
    """Return the problem without its slack variables, and the record of each.

    `variables` holds the columns of each variable. `new_cost(number, weights, function)` makes a cost whose source is
    the constraint row with that number.
    """
    slacks = []
    for columns in _candidates(parsed, variables):
        if found := _eliminated(parsed, columns, recogniser, new_cost):
            parsed, slack = found
            slacks.append(slack)
    return parsed, slacks


def _candidates(parsed: ParsedProblem, variables: list[Indices]) -> Iterator[Indices]:
    """Yield the columns of the variables that may be slacks: each vector by itself, and then all scalars together."""
    # A slack has no negative objective coefficient. It is in no atom, no equality, and no cost with other unknowns.
    is_ruled_out = parsed.linear < 0
    is_ruled_out[parsed.columns_inside_atoms] = True
    for cost in parsed.costs:
        if cost.argument.single is None:
            is_ruled_out[cost.argument.columns] = True
    for rows in parsed.rows:
        if rows.is_equality:
            is_ruled_out[rows.excess.columns] = True
    # A scalar without a positive objective coefficient is a weight or an offset.
    variables = [columns for columns in variables if len(columns) > 1 or parsed.linear[columns[0]] > 0]

    def survivors() -> list[Indices]:
        return [columns for columns in variables if not is_ruled_out[columns].any()]

    # A slack has only a few bounds, and none from above. The first rows rule out the weights cheaply, before all rows
    # are examined.
    for select_rows in (Affine.first_rows, lambda excess: excess):
        if not survivors():
            return
        columns = np.concatenate(survivors())
        blocks = [select_rows(rows.excess).nonzeros(columns).tocoo() for rows in parsed.rows]
        counts = sum((np.bincount(block.col, minlength=len(columns)) for block in blocks), np.zeros(len(columns)))
        is_ruled_out[columns[counts > MAX_BOUNDS]] = True
        for block in blocks:
            is_ruled_out[columns[block.col[block.data > 0]]] = True
    # With very few rows, a weight can look like a slack. So among the candidates that share a constraint row, keep
    # those of the lowest rank: first those with an objective coefficient, and then those with the fewest bounds.
    ranks = np.where(is_ruled_out[columns], np.inf, counts + 2 * MAX_BOUNDS * (parsed.linear[columns] == 0))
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
    """Return the problem without these columns and their record as a `Slack`, or None if they are no slacks."""
    separated = _separate_bounds(parsed.rows, columns)
    if separated is None:
        return None
    bounds, other_rows = separated

    # Write all the bounds as curves of one argument.
    stacked = [(block, layer) for block in _covering(bounds, len(columns)) for layer in layers_of(block.owners)]
    aligned = recogniser.of_layers([block.rows.take(layer) for block, layer in stacked]) if stacked else None
    if aligned is None:
        return None
    argument, curves = aligned
    if not argument.parts:
        return None
    layers = [
        _Layer(curve, block.numbers[layer], block.factors[layer])
        for curve, (block, layer) in zip(curves, stacked, strict=True)
    ]
    first_bound = next(block.numbers[0] for block, _ in stacked if block.rows.parts)

    # Collect the costs of the slacks.
    before = []
    other_costs = []
    objective_coefficients = parsed.linear[columns]
    if objective_coefficients.any() or not any(cost.argument.uses(columns) for cost in parsed.costs):
        before.append(new_cost(first_bound, objective_coefficients, Function.of(Affine.of_columns(columns))))
    for cost in parsed.costs:
        is_own = np.isin(_single(cost)[0], columns) if cost.argument.uses(columns) else np.zeros(len(cost), bool)
        if is_own.any():
            before.append(cost.where(is_own))
        if not is_own.all():
            other_costs.append(cost.where(~is_own))
    cost_curves = [cost.function.curve.of_line(_single(cost)[1], cost.argument.constant) for cost in before]

    # Each slack equals the largest of its bounds, including the one that its cost implies.
    slack_curve = reduce(Curve.maximum, curves)
    implied_bound = _implied_bound(before, cost_curves, columns, slack_curve)
    if implied_bound is None:
        return None
    if np.isfinite(implied_bound).all():
        layers.append(_Layer(Curve.line(0, implied_bound), None))
        slack_curve = slack_curve.maximum(layers[-1].curve)

    # Substitute that value into the costs.
    function = Function(argument, slack_curve)
    after = []
    for cost, cost_curve in zip(before, cost_curves, strict=True):
        composed = function.take(_owners(cost, columns)).composed_with(cost_curve, cost.function.power)
        if composed is None:
            return None
        after.append(new_cost(first_bound, cost.weights, composed))
    parsed = replace(parsed.without_linear_term(columns), costs=other_costs + after, rows=other_rows)
    return parsed, Slack(columns, function, layers, before, after)


def _separate_bounds(
    blocks: list[ConstraintBlock], columns: Indices
) -> tuple[list[_Bounds], list[ConstraintBlock]] | None:
    """Return the rows that bound these slacks and the other rows, or None if a row has several of the slacks."""
    bounds = []
    other_rows = []
    for rows in blocks:
        sole = rows.excess.sole_coefficients(columns)
        if sole is None:
            return None
        owners, coefficients = sole
        is_bound = coefficients != 0
        if is_bound.any():
            own = rows.where(is_bound)
            factors = -coefficients[is_bound]
            values = own.excess.without(columns).times(1 / factors)
            bounds.append(_Bounds(values, owners[is_bound], own.numbers, factors))
        if not is_bound.all():
            other_rows.append(rows.where(~is_bound))
    return bounds, other_rows


def _covering(bounds: list[_Bounds], count: int) -> list[_Bounds]:
    """Regroup the bounds into blocks that each bound all `count` slacks. Return none if a slack has no bound."""

    def covers(each: _Bounds) -> bool:
        return bool(np.bincount(each.owners, minlength=count).all())

    def joined(blocks: list[_Bounds]) -> _Bounds:
        rows, *rest = zip(*blocks, strict=True)
        return _Bounds(Affine.stack(rows), *map(np.concatenate, rest))

    whole = [each for each in bounds if covers(each)]
    partial = [each for each in bounds if not covers(each)]
    if not partial:
        return whole
    rest = joined(partial)
    if covers(rest):
        return [*whole, rest]
    return [joined(bounds)] if whole else []


def _implied_bound(costs: list[Cost], curves: list[Curve], columns: Indices, slack_curve: Curve) -> Vector | None:
    """Return the lower bound that the slacks' costs imply: the value up to which they fall, such as 0 for a square.

    `curves` are the costs as functions of the slacks, and `slack_curve` is the largest of the explicit bounds. The
    result is −inf if those bounds keep the slacks above that value anyway. It is None if a cost falls for ever, or if
    the costs of one slack disagree on the value.
    """
    constant, slope, _ = slack_curve.decomposed
    least = np.broadcast_to(np.where(slope == 0, constant, -np.inf), len(columns))
    minimisers = []
    for cost, curve in zip(costs, curves, strict=True):
        _, slope, pieces = curve.decomposed
        minimiser = np.where(slope < 0, np.inf, np.full(len(cost), -np.inf))
        for piece in pieces:
            is_falling = (piece.direction < 0) & (piece.cost > 0)
            minimiser = np.where(is_falling, np.maximum(minimiser, piece.knot), minimiser)
        minimisers.append((_owners(cost, columns), minimiser))
    if all((minimiser <= least[owners]).all() for owners, minimiser in minimisers):
        return np.full(1, -np.inf)
    bound = np.full(len(columns), np.nan)
    for owners, minimiser in minimisers:
        bound[owners] = minimiser
    costs_agree = all((bound[owners] == minimiser).all() for owners, minimiser in minimisers)
    return bound if costs_agree and np.isfinite(bound).all() else None


def _single(cost: Cost) -> tuple[Indices, Vector]:
    """Return the one column and its coefficient for each row of a cost on slacks."""
    assert cost.argument.single is not None
    return cost.argument.single


def _owners(cost: Cost, columns: Indices) -> Indices:
    """Return, for each row of a cost on slacks, the index of its slack in `columns`."""
    return np.searchsorted(columns, _single(cost)[0])
