"""The reading of a `FixedProblem` as a `ParsedProblem` without auxiliary variables.

An *auxiliary* variable is a slack, or a variable that an equality defines. For example,

    Minimize(sum_squares(w) + sum(xi)),  [X @ w >= 1 - xi,  xi >= 0,  abs(w) <= 2]

is read as the costs ‖w‖² and Σ max(1 − Xw, 0), with the constraint rows w − 2 ≤ 0 and −w − 2 ≤ 0. The `Reading` keeps
what is needed to recover xi, and the multipliers of all three constraints, from a solution of that problem.
"""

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
from svm_cvx.cvxpy_reader.functions import MAX_BOUNDS, Function, Recogniser
from svm_cvx.cvxpy_reader.nodes import Maximum, QuadraticAtom
from svm_cvx.cvxpy_reader.parsed_problem import ConstraintBlock, Cost, ParsedProblem
from svm_cvx.cvxpy_reader.slacks import Slack, without_slacks
from svm_cvx.cvxpy_reader.trees import Unreadable, as_text

_FEW_ROWS = 4  # constraints with at most this many rows probably come from a loop, and are joined into one block


@dataclass(frozen=True, eq=False)
class Reading:
    """A problem, its parsed form, and the record of what was eliminated on the way."""

    fixed_problem: FixedProblem
    parsed: ParsedProblem
    auxiliaries: list[Definition | Slack]  # in an order in which each one's value depends only on earlier ones
    as_written: list[ConstraintBlock]  # the constraints before any rewriting, with one row for each entry
    entries: Indices  # by row number, the entry of the user's constraints that the row comes from
    costs: list[Cost]  # every cost that was made, including replaced ones, in the order of their row numbers

    @classmethod
    def of(cls, fixed_problem: FixedProblem) -> Self:
        """Read the problem, or raise `Unreadable` if it has a part that the standard form cannot hold."""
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

        # Constraints on a maximum become linear rows, and recognised atoms in the objective become costs.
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
        auxiliaries: list[Definition | Slack] = [*slacks, *reversed(definitions)]
        return cls(fixed_problem, parsed, auxiliaries, as_written, numbering.entries, numbering.costs)

    @cached_property
    def unknowns(self) -> Indices:
        """The columns of the variables that the parsed problem still has."""
        is_left = np.arange(self.parsed.width) < self.fixed_problem.width
        for auxiliary in self.auxiliaries:
            is_left[auxiliary.columns] = False
        return np.flatnonzero(is_left)

    def z_from_values(self, variables: list[cp.Variable]) -> Vector:
        """Return the z made of the present values of these variables, with zeros in the nodes' columns."""
        values = self.fixed_problem.z_from_values(variables)
        return np.pad(values, (0, self.parsed.width - len(values)))

    def completed(self, z: Vector) -> Vector:
        """Return a copy of z with the auxiliary variables at their optimal values."""
        z = z.copy()
        for auxiliary in self.auxiliaries:
            z[auxiliary.columns] = auxiliary.at(z)
        return z

    def sizes(self, z: Vector, least: Vector) -> Vector:
        """Return, for each entry of the constraints, the sum of its terms' magnitudes at z.

        `least` is added to the size of each unknown, so that an unknown of 0 still gives its constraints a scale.
        """
        z = z.copy()
        totals = np.zeros(self.fixed_problem.starts[-1])
        sizes = np.abs(z) + least
        constraints_alone = ParsedProblem(0 * z, 0.0, [], self.as_written, self.parsed.nodes)
        for node in constraints_alone.unrecognised_atoms:
            assert not isinstance(node, QuadraticAtom)
            z[node.columns] = node.at(z)
            sizes[node.columns] = least[node.columns] + node.size_at(z, sizes)
        for auxiliary in self.auxiliaries:
            sizes[auxiliary.columns] = auxiliary.size_at(sizes)
        for rows in self.as_written:
            totals[rows.numbers] = abs(rows.excess).at(sizes)
        return totals

    def multipliers(self, row_multipliers: Vector, slopes: Vector, z: Vector) -> Vector:
        """Return the multiplier of each entry of the user's constraints, from the parsed problem's.

        `row_multipliers` and the costs' `slopes` are indexed by row number. `slopes` is overwritten.
        """
        row_multipliers = row_multipliers.copy()
        for auxiliary in self.auxiliaries:
            auxiliary.recover_multipliers(row_multipliers, slopes, z)
        return np.bincount(self.entries, row_multipliers, self.fixed_problem.starts[-1])

    def constraint_of(self, numbers: Indices) -> Indices:
        """Return, for each of these row numbers, the index of the row's constraint in the CVXPY problem."""
        return np.searchsorted(self.fixed_problem.starts, self.entries[numbers], side="right") - 1


class _Numbering:
    """Creates constraint rows and costs, and gives each new row the next number."""

    def __init__(self, fixed_problem: FixedProblem) -> None:
        self.fixed_problem = fixed_problem
        self.entries = np.arange(fixed_problem.starts[-1])
        self.costs: list[Cost] = []

    def rows(self, excess: Affine, parents: Indices) -> ConstraintBlock:
        """Return new inequalities, each of which belongs to the same entry as the row that `parents` names."""
        numbers = len(self.entries) + np.arange(len(excess))
        self.entries = np.r_[self.entries, self.entries[parents]]
        return ConstraintBlock(excess, numbers)

    def cost(self, source: Any, weights: Vector, function: Function) -> Cost:
        numbers = sum(map(len, self.costs)) + np.arange(len(weights))
        cost = Cost(source, weights, function, numbers)
        self.costs.append(cost)
        return cost

    def cost_of_row(self, number: int, weights: Vector, function: Function) -> Cost:
        """Return a new cost whose source is the user's constraint that has the row with this number."""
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
            raise Unreadable(f"{as_text(constraint)} is a cone")


def _require_recognised(parsed: ParsedProblem) -> None:
    """Raise `Unreadable` unless each atom has become a cost or linear rows, or is a uᵀQu in the objective."""
    arguments = [*(cost.argument for cost in parsed.costs), *(rows.excess for rows in parsed.rows)]
    for node in reversed(parsed.unrecognised_atoms):
        if not isinstance(node, QuadraticAtom) or any(argument.uses(node.columns) for argument in arguments):
            raise not_of_an_svm(node.source)
        arguments.append(node.u)


def _blocks(fixed_problem: FixedProblem, excesses: list[Affine]) -> list[ConstraintBlock]:
    """Return the constraints as blocks of rows, without the entries whose bound is infinite."""
    blocks: list[ConstraintBlock] = []
    small: dict[bool, list[ConstraintBlock]] = {False: [], True: []}
    for constraint, excess, start in zip(fixed_problem.constraints, excesses, fixed_problem.starts, strict=False):
        rows = ConstraintBlock(excess, start + np.arange(len(excess)), isinstance(constraint, EQUALITY))
        is_finite = ~fixed_problem.is_vacuous[rows.numbers]
        if not is_finite.any():
            continue
        rows = rows.where(is_finite)
        if len(rows) > _FEW_ROWS:
            blocks.append(rows)
        else:
            small[rows.is_equality].append(rows)
    for is_equality, group in small.items():
        if group:
            numbers = np.concatenate([rows.numbers for rows in group])
            blocks.append(ConstraintBlock(Affine.stack([rows.excess for rows in group]), numbers, is_equality))
    return blocks


def _expanded(rows: ConstraintBlock, node: Maximum, numbering: _Numbering) -> list[ConstraintBlock]:
    """Replace each row that uses exactly one value of the maximum by one row for each of that value's bounds.

    For example, max(u, v) + c ≤ 0 becomes u + c ≤ 0 and v + c ≤ 0.
    """
    if not rows.excess.uses(node.columns):
        return [rows]
    coefficients = rows.excess.nonzeros(node.columns)
    uses_one = np.diff(coefficients.indptr) == 1
    counts = np.sum([np.bincount(bound.owners) for bound in node.bounds], axis=0)
    new_rows = counts[coefficients[uses_one].indices].sum()
    # A long maximum that is used in many rows is left alone, since each of those rows would be repeated for each bound.
    if not 0 < new_rows <= MAX_BOUNDS * len(rows) + counts.sum():
        return [rows]
    own = rows.where(uses_one)
    blocks = [] if uses_one.all() else [rows.where(~uses_one)]
    for bounds, owners in node.bounds:
        membership = sparse.csr_array((np.ones(len(owners)), (owners, np.arange(len(owners)))))
        pairs = (coefficients[uses_one] @ membership).tocoo()
        excess = own.excess.without(node.columns).take(pairs.row) + bounds.take(pairs.col).times(pairs.data)
        blocks.append(numbering.rows(excess, own.numbers[pairs.row]))
    return blocks
