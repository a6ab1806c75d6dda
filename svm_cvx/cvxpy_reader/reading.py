"""From a `FixedProblem` to a `ParsedProblem` without auxiliary variables, and the way back to their values."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import cvxpy as cp
import numpy as np
from scipy import sparse

from svm_cvx.base.arrays import Indices, Vector
from svm_cvx.cvxpy_reader.affine import Affine
from svm_cvx.cvxpy_reader.definitions import Definition, without_definitions
from svm_cvx.cvxpy_reader.expressions import Reader, not_of_an_svm
from svm_cvx.cvxpy_reader.fixed_problem import EQUALITY, LINEAR, FixedProblem
from svm_cvx.cvxpy_reader.functions import MOST_BOUNDS, Function, Recogniser
from svm_cvx.cvxpy_reader.nodes import Maximum, QuadraticAtom
from svm_cvx.cvxpy_reader.parsed_problem import ConstraintBlock, Cost, ParsedProblem
from svm_cvx.cvxpy_reader.slacks import Slack, without_slacks
from svm_cvx.cvxpy_reader.trees import Unreadable, spelled

_FEW_ROWS = 4  # constraints of up to so many rows come from a loop, and are joined into one block


@dataclass(frozen=True, eq=False)
class Reading:
    fixed_problem: FixedProblem
    parsed: ParsedProblem
    auxiliaries: list[Definition | Slack]  # in the order in which their values can be found
    as_written: list[ConstraintBlock]  # a row for each entry of the constraints
    entries: Indices  # of each row, by its number
    costs: list[Cost]  # all that there have been, in the order of their numbers

    @classmethod
    def of(cls, fixed_problem: FixedProblem) -> Self:
        _require_vectors_and_linear_constraints(fixed_problem)
        reader = Reader(fixed_problem)
        for expression in (fixed_problem.cost, *fixed_problem.excesses):
            reader.require_memory_for(expression)
        cost = reader.read(fixed_problem.cost)
        as_written = _blocks(fixed_problem, [*map(reader.read, fixed_problem.excesses)])
        nodes = reader.nodes()
        variables = list(fixed_problem.columns.values())
        numbering = _Numbering(fixed_problem)
        recogniser = Recogniser(nodes, reader.width)
        rows = as_written
        for node in reversed(nodes):
            if isinstance(node, Maximum):
                rows = [block for each in rows for block in _expanded(each, node, numbering)]
        parsed = ParsedProblem(cost.gradient(np.ones(1), reader.width), float(cost.constant[0]), [], rows, nodes)
        for node, function in recogniser.functions.items():
            if cost.uses(node.columns):
                loss = numbering.cost(node.source, parsed.linear[node.columns], function)
                parsed = replace(parsed.without_linear_term(node.columns), costs=[*parsed.costs, loss])
        parsed, definitions = without_definitions(parsed, variables)
        variables = [columns for columns in variables if not any(columns is each.columns for each in definitions)]
        parsed, slacks = without_slacks(parsed, variables, recogniser, numbering.cost_of_row)
        _require_recognised(parsed)
        return cls(
            fixed_problem, parsed, [*slacks, *reversed(definitions)], as_written, numbering.entries, numbering.costs
        )

    @cached_property
    def unknowns(self) -> Indices:
        """The columns of the variables that the parsed problem still has."""
        is_left = np.arange(self.parsed.width) < self.fixed_problem.width
        for auxiliary in self.auxiliaries:
            is_left[auxiliary.columns] = False
        return np.flatnonzero(is_left)

    def held_by(self, variables: list[cp.Variable]) -> Vector:
        """The z that the CVXPY problem's variables hold, or their copies."""
        values = self.fixed_problem.held_by(variables)
        return np.pad(values, (0, self.parsed.width - len(values)))

    def completed(self, z: Vector) -> Vector:
        """A copy of z with the auxiliary variables at their optima."""
        z = z.copy()
        for auxiliary in self.auxiliaries:
            z[auxiliary.columns] = auxiliary.at(z)
        return z

    def sizes(self, z: Vector, least: Vector) -> Vector:
        """For each entry of the constraints, the sum of its terms' magnitudes. No unknown counts below `least`."""
        z = z.copy()
        found = np.zeros(self.fixed_problem.starts[-1])
        sizes = np.abs(z) + least
        for node in ParsedProblem(0 * z, 0.0, [], self.as_written, self.parsed.nodes).unrecognised_atoms:
            assert not isinstance(node, QuadraticAtom)
            z[node.columns] = node.at(z)
            sizes[node.columns] = least[node.columns] + node.size_at(z, sizes)
        for auxiliary in self.auxiliaries:
            sizes[auxiliary.columns] = auxiliary.size_at(sizes)
        for rows in self.as_written:
            found[rows.numbers] = abs(rows.excess).at(sizes)
        return found

    def multipliers(self, of_rows: Vector, slopes: Vector, z: Vector) -> Vector:
        """The multiplier of each entry of the constraints, from the parsed rows' multipliers and the costs' slopes."""
        of_rows = of_rows.copy()
        for auxiliary in self.auxiliaries:
            auxiliary.fill_in(of_rows, slopes, z)
        return np.bincount(self.entries, of_rows, self.fixed_problem.starts[-1])

    def constraint_of(self, numbers: Indices) -> Indices:
        """For each of these rows, the index of its constraint in the CVXPY problem."""
        return np.searchsorted(self.fixed_problem.starts, self.entries[numbers], side="right") - 1


class _Numbering:
    """It hands out the numbers of rows and costs."""

    def __init__(self, fixed_problem: FixedProblem) -> None:
        self.fixed_problem = fixed_problem
        self.entries = np.arange(fixed_problem.starts[-1])
        self.costs: list[Cost] = []

    def rows(self, excess: Affine, parents: Indices) -> ConstraintBlock:
        numbers, self.entries = len(self.entries) + np.arange(len(excess)), np.r_[self.entries, self.entries[parents]]
        return ConstraintBlock(excess, numbers)

    def cost(self, source: Any, weights: Vector, function: Function) -> Cost:
        self.costs.append(Cost(source, weights, function, sum(map(len, self.costs)) + np.arange(len(weights))))
        return self.costs[-1]

    def cost_of_row(self, number: int, weights: Vector, function: Function) -> Cost:
        place = np.searchsorted(self.fixed_problem.starts, self.entries[number], side="right") - 1
        return self.cost(self.fixed_problem.constraints[place], weights, function)


def _require_vectors_and_linear_constraints(fixed_problem: FixedProblem) -> None:
    if fixed_problem.real is not None:
        raise Unreadable("it has complex numbers")
    for variable in fixed_problem.variables:
        if variable.size > max(variable.shape, default=1):
            raise Unreadable(f"the variable {variable.name()} is a matrix")
    for constraint in fixed_problem.constraints:
        if not isinstance(constraint, LINEAR):
            raise Unreadable(f"{spelled(constraint)} is a cone")


def _require_recognised(parsed: ParsedProblem) -> None:
    """Every atom must have become a loss, a penalty or linear constraints. Only a uᵀQu may stay in the objective."""
    arguments = [*(cost.argument for cost in parsed.costs), *(rows.excess for rows in parsed.rows)]
    for node in reversed(parsed.unrecognised_atoms):
        if not isinstance(node, QuadraticAtom) or any(argument.uses(node.columns) for argument in arguments):
            raise not_of_an_svm(node.source)
        arguments.append(node.u)


def _blocks(fixed_problem: FixedProblem, excesses: list[Affine]) -> list[ConstraintBlock]:
    blocks: list[ConstraintBlock] = []
    small: dict[bool, list[ConstraintBlock]] = {False: [], True: []}
    for constraint, excess, start in zip(fixed_problem.constraints, excesses, fixed_problem.starts, strict=False):
        rows = ConstraintBlock(excess, start + np.arange(len(excess)), isinstance(constraint, EQUALITY))
        if (is_bound := ~fixed_problem.is_vacuous[rows.numbers]).any():
            rows = rows.where(is_bound)
            (blocks if len(rows) > _FEW_ROWS else small[rows.is_equality]).append(rows)
    for is_equality, group in small.items():
        if group:
            numbers = np.concatenate([rows.numbers for rows in group])
            blocks.append(ConstraintBlock(Affine.stack([rows.excess for rows in group]), numbers, is_equality))
    return blocks


def _expanded(rows: ConstraintBlock, node: Maximum, numbering: _Numbering) -> list[ConstraintBlock]:
    """A row that holds one value of the node becomes a row for each of that value's bounds."""
    if not rows.excess.uses(node.columns):
        return [rows]
    coefficients = rows.excess.nonzeros(node.columns)
    holds_one = np.diff(coefficients.indptr) == 1
    counts = np.sum([np.bincount(bound.owners) for bound in node.bounds], axis=0)
    # A long maximum that is in many rows would multiply them.
    if not 0 < counts[coefficients[holds_one].indices].sum() <= MOST_BOUNDS * len(rows) + counts.sum():
        return [rows]
    own = rows.where(holds_one)
    blocks = [] if holds_one.all() else [rows.where(~holds_one)]
    for bounds, owners in node.bounds:
        membership = sparse.csr_array((np.ones(len(owners)), (owners, np.arange(len(owners)))))
        pairs = (coefficients[holds_one] @ membership).tocoo()
        excess = own.excess.without(node.columns).take(pairs.row) + bounds.take(pairs.col).times(pairs.data)
        blocks.append(numbering.rows(excess, own.numbers[pairs.row]))
    return blocks
