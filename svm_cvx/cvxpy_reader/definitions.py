"""Variables that an equality defines, as r == y − X @ w − b does. They are substituted."""

from dataclasses import dataclass, replace

import numpy as np

from svm_cvx.base.arrays import Indices, Vector
from svm_cvx.cvxpy_reader.affine import Affine
from svm_cvx.cvxpy_reader.parsed_problem import ParsedProblem


@dataclass(frozen=True, eq=False)
class Definition:
    columns: Indices
    values: Affine
    numbers: Indices  # of the equalities
    coefficients: Vector  # of the variable in them
    before: ParsedProblem  # without those equalities

    def at(self, z: Vector) -> Vector:
        return self.values.at(z)

    def size_at(self, sizes: Vector) -> Vector:
        return abs(self.values).at(sizes)

    def fill_in(self, multipliers: Vector, slopes: Vector, z: Vector) -> None:
        """Set the equalities' multipliers, by stationarity in the variable."""
        parsed = self.before
        gradient = parsed.linear + sum(c.argument.gradient(slopes[c.numbers], len(z)) for c in parsed.costs)
        gradient += sum(rows.excess.gradient(multipliers[rows.numbers], len(z)) for rows in parsed.rows)
        multipliers[self.numbers] = -gradient[self.columns] / self.coefficients


def without_definitions(parsed: ParsedProblem, variables: list[Indices]) -> tuple[ParsedProblem, list[Definition]]:
    """Substitute the variables that equalities define. Among several candidates, one that is in no loss is taken."""
    definitions: list[Definition] = []
    if not any(rows.is_equality for rows in parsed.rows):
        return parsed, definitions
    for columns in sorted(variables, key=lambda columns: any(cost.argument.uses(columns) for cost in parsed.costs)):
        if definition := _definition(parsed, columns):
            parsed = _substituted(definition)
            definitions.append(definition)
    return parsed, definitions


def _definition(parsed: ParsedProblem, columns: Indices) -> Definition | None:
    """The variable's definition, if each of its entries is in one equality and no two are in the same."""
    blocks = [rows for rows in parsed.rows if rows.is_equality and rows.excess.uses(columns)]
    if not blocks or np.isin(columns, parsed.columns_inside_atoms).any():
        return None
    parts = []
    found = []
    others = [rows for rows in parsed.rows if rows not in blocks]
    for rows in blocks:
        if (entries := rows.excess.one_a_row(columns)) is None:
            return None
        is_own = entries[1] != 0
        parts.append(rows.where(is_own).excess.without(columns))
        found.append((entries[0][is_own], entries[1][is_own], rows.numbers[is_own]))
        if not is_own.all():
            others.append(rows.where(~is_own))
    owners, coefficients, numbers = map(np.concatenate, zip(*found, strict=True))
    if not np.array_equal(np.sort(owners), np.arange(len(columns))):
        return None
    order = np.argsort(owners)
    values = Affine.stack(parts).times(-1 / coefficients).take(order)
    return Definition(columns, values, numbers[order], coefficients[order], replace(parsed, rows=others))


def _substituted(definition: Definition) -> ParsedProblem:
    parsed = definition.before
    columns = definition.columns
    values = definition.values
    objective_coefficients = parsed.linear[columns]
    return replace(
        parsed,
        linear=parsed.without_linear_term(columns).linear + values.gradient(objective_coefficients, parsed.width),
        constant=parsed.constant + float(objective_coefficients @ values.constant),
        costs=[
            replace(cost, function=replace(cost.function, argument=cost.argument.substituted(columns, values)))
            for cost in parsed.costs
        ],
        rows=[replace(rows, excess=rows.excess.substituted(columns, values)) for rows in parsed.rows],
    )
