"""A user's problem as arrays of coefficients:

    min  linear·z + constant + Σ costs   subject to  the constraint rows,  and  z[node.columns] ≥ node  for each node.

For example, the soft margin `sum_squares(w) / 2 + C * sum(pos(1 - multiply(y, X @ w + b)))` has no rows and two costs:
u² of u = w with the weights ½, and max(u, 0) of u = 1 − y(Xw + b) with the weights C.

Blocks of rows are split and merged during the reading, so each row carries a permanent *number*. A constraint row's
number is its index in the vector of multipliers. A cost row's number is its index in the vector of *slopes*, where a
slope is the row's weight times the derivative of its function.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from svm_cvx.base.arrays import Indices, Vector
from svm_cvx.cvxpy_reader.affine import Affine, union
from svm_cvx.cvxpy_reader.functions import Function
from svm_cvx.cvxpy_reader.nodes import Node


@dataclass(frozen=True, eq=False)
class ConstraintBlock:
    """The constraint rows excess ≤ 0, or excess = 0."""

    excess: Affine
    numbers: Indices
    is_equality: bool = False

    def __len__(self) -> int:
        return len(self.numbers)

    def where(self, mask: Vector) -> "ConstraintBlock":
        """Return the block of the rows that the mask selects."""
        if mask.all():
            return self
        return replace(self, excess=self.excess.take(np.flatnonzero(mask)).pruned(), numbers=self.numbers[mask])


@dataclass(frozen=True, eq=False)
class Cost:
    """A summand of the objective: the sum over its rows of weight × function."""

    source: Any  # the CVXPY expression or constraint that it was read from
    weights: Vector
    function: Function
    numbers: Indices

    def __len__(self) -> int:
        return len(self.numbers)

    @property
    def argument(self) -> Affine:
        return self.function.argument

    def where(self, mask: Vector) -> "Cost":
        """Return the cost of the rows that the mask selects."""
        if mask.all():
            return self
        function = self.function.take(np.flatnonzero(mask))
        function = replace(function, argument=function.argument.pruned())
        return replace(self, weights=self.weights[mask], function=function, numbers=self.numbers[mask])

    def slopes(self, z: Vector) -> Vector:
        """Return each row's weight times the right derivative of its function, at z."""
        return self.weights * self.function.slope(self.argument.at(z))


@dataclass(frozen=True, eq=False)
class ParsedProblem:
    linear: Vector
    constant: float
    costs: list[Cost]
    rows: list[ConstraintBlock]
    nodes: list[Node]  # inner ones first, including those that have become costs

    @property
    def width(self) -> int:
        return len(self.linear)

    @cached_property
    def unrecognised_atoms(self) -> list[Node]:
        """The nodes that have not become a loss or a penalty, so that their columns are still unknowns."""
        is_used = self.linear != 0
        is_used[union(cost.argument.columns for cost in self.costs)] = True
        is_used[union(block.excess.columns for block in self.rows)] = True
        found = []
        for node in reversed(self.nodes):
            if is_used[node.columns].any():
                found.append(node)
                is_used[union(argument.columns for argument in node.arguments)] = True
        return found[::-1]

    @cached_property
    def columns_inside_atoms(self) -> Indices:
        """The columns that the unrecognised atoms depend on."""
        return union(argument.columns for node in self.unrecognised_atoms for argument in node.arguments)

    def without_linear_term(self, columns: Indices) -> Self:
        """Return the problem with the objective's coefficients of these columns set to 0."""
        linear = self.linear.copy()
        linear[columns] = 0
        return replace(self, linear=linear)
