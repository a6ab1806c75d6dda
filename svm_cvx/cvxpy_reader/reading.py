"""From a script to a program without the variables that only help to write it, and the way back."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import cvxpy as cp
import numpy as np
from scipy import sparse

from svm_cvx.base.arrays import Indices, Vector
from svm_cvx.base.errors import InputError
from svm_cvx.cvxpy_reader.affine import Affine
from svm_cvx.cvxpy_reader.definitions import Definition, without_definitions
from svm_cvx.cvxpy_reader.expressions import Reader
from svm_cvx.cvxpy_reader.functions import MOST_BOUNDS, Function, Recogniser
from svm_cvx.cvxpy_reader.nodes import Maximum
from svm_cvx.cvxpy_reader.program import ConstraintRows, Cost, ParsedProblem
from svm_cvx.cvxpy_reader.script import EQUALITY, Script
from svm_cvx.cvxpy_reader.slacks import Slack, without_slacks
from svm_cvx.cvxpy_reader.trees import flat

_FEW_ROWS = 4  # constraints of up to so many come from a loop, and are stacked


@dataclass(frozen=True, eq=False)
class Reading:
    script: Script
    program: ParsedProblem
    helpers: list[Definition | Slack]  # in the order in which their values can be found
    as_written: list[ConstraintRows]  # a row for each entry of the constraints
    entries: Indices  # of each row, by its number
    costs: list[Cost]  # all that there have been, in the order of their numbers

    @classmethod
    def of(cls, script: Script) -> Self:
        reader = Reader(script)
        cost, as_written = reader.read(script.cost), _blocks(script, [*map(reader.read, script.excesses)])
        nodes, variables = reader.nodes(), list(script.columns.values())
        ledger, recogniser, rows = _Ledger(script), Recogniser(nodes, reader.width), as_written
        for node in reversed(nodes):
            if isinstance(node, Maximum):
                rows = [block for each in rows for block in _expanded(each, node, ledger)]
        program = ParsedProblem(cost.gradient(np.ones(1), reader.width), float(cost.constant[0]), [], rows, nodes)
        for node, function in recogniser.functions.items():
            if cost.uses(node.columns):
                loss = ledger.cost(node.source, program.linear[node.columns], function)
                program = replace(program.without_price(node.columns), costs=[*program.costs, loss])
        program, definitions = without_definitions(program, variables)
        variables = [columns for columns in variables if not any(columns is each.columns for each in definitions)]
        program, slacks = without_slacks(program, variables, recogniser, ledger.cost_of_row)
        return cls(script, program, [*slacks, *reversed(definitions)], as_written, ledger.entries, ledger.costs)

    @cached_property
    def unknowns(self) -> Indices:
        """The columns that the program still has: of variables first, and then of the open nodes."""
        is_left = np.arange(self.program.width) < sum(map(len, self.script.columns.values()))
        for helper in self.helpers:
            is_left[helper.columns] = False
        for node in self.program.open_nodes:
            is_left[node.columns] = True
        return np.flatnonzero(is_left)

    def held_by(self, variables: list[cp.Variable]) -> Vector:
        """The z that the script's variables hold, or their copies."""
        if any(variable.value is None for variable in variables):
            raise InputError("The problem holds no solution. Call .problem.solve() first, or give w or alpha.")
        values = np.concatenate([flat(variable.value) for variable in variables])
        return np.pad(values, (0, self.program.width - len(values)))

    def with_nodes(self, z: Vector) -> Vector:
        """The open nodes at their values."""
        z = z.copy()
        for node in self.program.open_nodes:
            z[node.columns] = node.at(z)
        return z

    def completed(self, z: Vector) -> Vector:
        """And the helper variables at their best."""
        z = self.with_nodes(z)
        for helper in self.helpers:
            z[helper.columns] = helper.at(z)
        return z

    def sizes(self, z: Vector, least: Vector) -> Vector:
        """For each entry of the constraints, the sum of its terms' magnitudes. No unknown counts below `least`."""
        z, found = z.copy(), np.zeros(self.script.starts[-1])
        sizes = np.abs(z) + least
        for node in ParsedProblem(0 * z, 0.0, [], self.as_written, self.program.nodes).open_nodes:
            z[node.columns] = node.at(z)
            sizes[node.columns] = least[node.columns] + node.size_at(z, sizes)
        for helper in self.helpers:
            sizes[helper.columns] = helper.size_at(sizes)
        for rows in self.as_written:
            found[rows.numbers] = abs(rows.excess).at(sizes)
        return found

    def multipliers(self, of_rows: Vector, slopes: Vector, z: Vector) -> Vector:
        """For each entry of the constraints, from those of the program's rows and the slopes of its costs."""
        of_rows = of_rows.copy()
        for helper in self.helpers:
            helper.fill_in(of_rows, slopes, z)
        return np.bincount(self.entries, of_rows, self.script.starts[-1])

    def constraint_of(self, numbers: Indices) -> Indices:
        """The place among the script's constraints, for these rows."""
        return np.searchsorted(self.script.starts, self.entries[numbers], side="right") - 1


class _Ledger:
    """It hands out the numbers of rows and costs."""

    def __init__(self, script: Script) -> None:
        self.script, self.entries = script, np.arange(script.starts[-1])
        self.costs: list[Cost] = []

    def rows(self, excess: Affine, parents: Indices) -> ConstraintRows:
        numbers, self.entries = len(self.entries) + np.arange(len(excess)), np.r_[self.entries, self.entries[parents]]
        return ConstraintRows(excess, numbers)

    def cost(self, source: Any, weights: Vector, function: Function) -> Cost:
        self.costs.append(Cost(source, weights, function, sum(map(len, self.costs)) + np.arange(len(weights))))
        return self.costs[-1]

    def cost_of_row(self, number: int, weights: Vector, function: Function) -> Cost:
        place = np.searchsorted(self.script.starts, self.entries[number], side="right") - 1
        return self.cost(self.script.constraints[place], weights, function)


def _blocks(script: Script, excesses: list[Affine]) -> list[ConstraintRows]:
    blocks: list[ConstraintRows] = []
    small: dict[bool, list[ConstraintRows]] = {False: [], True: []}
    for constraint, excess, start in zip(script.constraints, excesses, script.starts, strict=False):
        rows = ConstraintRows(excess, start + np.arange(len(excess)), isinstance(constraint, EQUALITY))
        if (is_bound := ~script.is_vacuous[rows.numbers]).any():
            rows = rows.where(is_bound)
            (blocks if len(rows) > _FEW_ROWS else small[rows.is_equality]).append(rows)
    for is_equality, group in small.items():
        if group:
            numbers = np.concatenate([rows.numbers for rows in group])
            blocks.append(ConstraintRows(Affine.stack([rows.excess for rows in group]), numbers, is_equality))
    return blocks


def _expanded(rows: ConstraintRows, node: Maximum, ledger: _Ledger) -> list[ConstraintRows]:
    """A row that holds one value of the node becomes a row for each of that value's bounds."""
    if not rows.excess.uses(node.columns):
        return [rows]
    coefficients = rows.excess.nonzeros(node.columns)
    holds_one = np.diff(coefficients.indptr) == 1
    counts = np.sum([np.bincount(bound.owners) for bound in node.bounds], axis=0)
    # A long maximum that is in many rows would multiply them.
    if not 0 < counts[coefficients[holds_one].indices].sum() <= MOST_BOUNDS * len(rows) + counts.sum():
        return [rows]
    own, blocks = rows.where(holds_one), [rows.where(~holds_one)] * (not holds_one.all())
    for bounds, owners in node.bounds:
        membership = sparse.csr_array((np.ones(len(owners)), (owners, np.arange(len(owners)))))
        pairs = (coefficients[holds_one] @ membership).tocoo()
        excess = own.excess.without(node.columns).take(pairs.row) + bounds.take(pairs.col).times(pairs.data)
        blocks.append(ledger.rows(excess, own.numbers[pairs.row]))
    return blocks
