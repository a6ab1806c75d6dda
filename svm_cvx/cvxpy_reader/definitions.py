"""The elimination of variables that an equality defines.

For example, with the constraint `r == y - X @ w - b`, the cost `sum_squares(r)` becomes ‖y − Xw − b‖², and both r and
the constraint leave the problem. A `Definition` recovers r and the constraint's multipliers after the solve.
"""

from dataclasses import dataclass, replace

import numpy as np

from svm_cvx.base.arrays import Indices, Vector
from svm_cvx.cvxpy_reader.affine import Affine
from svm_cvx.cvxpy_reader.parsed_problem import ParsedProblem


@dataclass(frozen=True, eq=False)
class Definition:
    """An eliminated variable: z[columns] = values."""

    columns: Indices
    values: Affine
    numbers: Indices  # the row number of the equality that defines each entry of the variable
    coefficients: Vector  # each entry's coefficient in its equality
    before: ParsedProblem  # the problem before the substitution, but without the defining equalities

    def at(self, z: Vector) -> Vector:
        return self.values.at(z)

    def size_at(self, sizes: Vector) -> Vector:
        """Return the sum of the magnitudes of the terms that define each entry, if the unknowns have these sizes."""
        return abs(self.values).at(sizes)

    def recover_multipliers(self, multipliers: Vector, slopes: Vector, z: Vector) -> None:
        """Write the defining equalities' multipliers into `multipliers`, from stationarity in the variable."""
        parsed = self.before
        gradient = parsed.linear + sum(c.argument.gradient(slopes[c.numbers], len(z)) for c in parsed.costs)
        gradient += sum(rows.excess.gradient(multipliers[rows.numbers], len(z)) for rows in parsed.rows)
        multipliers[self.numbers] = -gradient[self.columns] / self.coefficients


def without_definitions(parsed: ParsedProblem, variables: list[Indices]) -> tuple[ParsedProblem, list[Definition]]:
    """Return the problem without the variables that equalities define, and their definitions.

    `variables` holds the columns of each variable. Those that are in no cost are tried first.
    """
    definitions: list[Definition] = []
    if not any(rows.is_equality for rows in parsed.rows):
        return parsed, definitions
    for columns in sorted(variables, key=lambda columns: any(cost.argument.uses(columns) for cost in parsed.costs)):
        if definition := _definition(parsed, columns):
            parsed = _substituted(definition)
            definitions.append(definition)
    return parsed, definitions


def _definition(parsed: ParsedProblem, columns: Indices) -> Definition | None:
    """Return the variable's definition if each of its entries is in exactly one equality of its own, or else None."""
    blocks = [rows for rows in parsed.rows if rows.is_equality and rows.excess.uses(columns)]
    if not blocks or np.isin(columns, parsed.columns_inside_atoms).any():
        return None
    remainders = []
    occurrences = []
    others = [rows for rows in parsed.rows if rows not in blocks]
    for rows in blocks:
        sole = rows.excess.sole_coefficients(columns)
        if sole is None:
            return None
        places, coefficients = sole
        is_defining = coefficients != 0
        remainders.append(rows.where(is_defining).excess.without(columns))
        occurrences.append((places[is_defining], coefficients[is_defining], rows.numbers[is_defining]))
        if not is_defining.all():
            others.append(rows.where(~is_defining))
    places, coefficients, numbers = map(np.concatenate, zip(*occurrences, strict=True))
    if not np.array_equal(np.sort(places), np.arange(len(columns))):
        return None
    order = np.argsort(places)
    values = Affine.stack(remainders).times(-1 / coefficients).take(order)
    return Definition(columns, values, numbers[order], coefficients[order], replace(parsed, rows=others))


def _substituted(definition: Definition) -> ParsedProblem:
    """Return the problem with the variable replaced by its definition in the objective and the constraints."""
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
