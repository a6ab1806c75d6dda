"""Variables that an equality defines, as r == y − X @ w − b does. They are substituted."""

from dataclasses import dataclass, replace

import numpy as np

from svm_cvx.base.arrays import Indices, Vector
from svm_cvx.cvxpy_reader.affine import Affine, one_a_row
from svm_cvx.cvxpy_reader.program import ParsedProblem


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
        """The equalities' multipliers, by stationarity in the variable."""
        program = self.before
        gradient = program.linear + sum(c.base.gradient(slopes[c.numbers], len(z)) for c in program.costs)
        gradient += sum(rows.excess.gradient(multipliers[rows.numbers], len(z)) for rows in program.rows)
        multipliers[self.numbers] = -gradient[self.columns] / self.coefficients


def without_definitions(program: ParsedProblem, variables: list[Indices]) -> tuple[ParsedProblem, list[Definition]]:
    """Where an equality could define several variables, one that is in no loss is taken."""
    definitions: list[Definition] = []
    if not any(rows.is_equality for rows in program.rows):
        return program, definitions
    for columns in sorted(variables, key=lambda columns: any(cost.base.uses(columns) for cost in program.costs)):
        if definition := _definition(program, columns):
            program = _substituted(definition)
            definitions.append(definition)
    return program, definitions


def _definition(program: ParsedProblem, columns: Indices) -> Definition | None:
    """If each of its entries is in one equality, and no two are in the same."""
    blocks = [rows for rows in program.rows if rows.is_equality and rows.excess.uses(columns)]
    if not blocks or np.isin(columns, program.inside_nodes).any():
        return None
    parts, found, others = [], [], [rows for rows in program.rows if rows not in blocks]
    for rows in blocks:
        if (entries := one_a_row(rows.excess.nonzeros(columns))) is None:
            return None
        is_own = entries[1] != 0
        parts.append(rows.where(is_own).excess.without(columns))
        found.append((entries[0][is_own], entries[1][is_own], rows.numbers[is_own]))
        others += [rows.where(~is_own)] * (not is_own.all())
    owners, coefficients, numbers = map(np.concatenate, zip(*found, strict=True))
    if not np.array_equal(np.sort(owners), np.arange(len(columns))):
        return None
    order = np.argsort(owners)
    values = Affine.stack(parts).times(-1 / coefficients).take(order)
    return Definition(columns, values, numbers[order], coefficients[order], replace(program, rows=others))


def _substituted(definition: Definition) -> ParsedProblem:
    program, columns, values = definition.before, definition.columns, definition.values
    prices = program.linear[columns]
    return replace(
        program,
        linear=program.without_price(columns).linear + values.gradient(prices, program.width),
        constant=program.constant + float(prices @ values.constant),
        costs=[
            replace(cost, function=replace(cost.function, base=cost.base.substituted(columns, values)))
            for cost in program.costs
        ],
        rows=[replace(rows, excess=rows.excess.substituted(columns, values)) for rows in program.rows],
    )
