"""A problem as numbers:  min  linear·z + constant + Σ costs   subject to  rows,  and each node's columns ≥ the node."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from svm_cvx.base.arrays import Indices, Vector
from svm_cvx.cvxpy_reader.affine import Affine, union
from svm_cvx.cvxpy_reader.functions import Function
from svm_cvx.cvxpy_reader.nodes import Node


@dataclass(frozen=True, eq=False)
class ConstraintRows:
    """excess ≤ 0, or = 0. A row's `number` is its place among all multipliers, and stays with it."""

    excess: Affine
    numbers: Indices
    is_equality: bool = False

    def __len__(self) -> int:
        return len(self.numbers)

    def where(self, mask: Vector) -> "ConstraintRows":
        if mask.all():
            return self
        return replace(self, excess=self.excess.take(np.flatnonzero(mask)).pruned(), numbers=self.numbers[mask])


@dataclass(frozen=True, eq=False)
class Cost:
    """weights·function. A row's `number` is its place among all slopes: weight × the derivative in its base."""

    source: Any  # the CVXPY expression or constraint that it was read from
    weights: Vector
    function: Function
    numbers: Indices

    def __len__(self) -> int:
        return len(self.numbers)

    @property
    def base(self) -> Affine:
        return self.function.base

    def where(self, mask: Vector) -> "Cost":
        if mask.all():
            return self
        function = self.function.take(np.flatnonzero(mask))
        function = replace(function, base=function.base.pruned())
        return replace(self, weights=self.weights[mask], function=function, numbers=self.numbers[mask])

    def slopes(self, z: Vector) -> Vector:
        """From the right."""
        return self.weights * self.function.slope(self.base.at(z))


@dataclass(frozen=True, eq=False)
class ParsedProblem:
    linear: Vector
    constant: float
    costs: list[Cost]
    rows: list[ConstraintRows]
    nodes: list[Node]  # inner ones first, and also those that the costs have resolved

    @property
    def width(self) -> int:
        return len(self.linear)

    @cached_property
    def open_nodes(self) -> list[Node]:
        """Those whose columns are still among the unknowns."""
        is_used, found = self.linear != 0, []
        is_used[union([*(cost.base.columns for cost in self.costs), *(r.excess.columns for r in self.rows)])] = True
        for node in reversed(self.nodes):
            if is_used[node.columns].any():
                found.append(node)
                is_used[union(argument.columns for argument in node.arguments)] = True
        return found[::-1]

    @cached_property
    def inside_nodes(self) -> Indices:
        """The columns that the open nodes depend on."""
        return union(argument.columns for node in self.open_nodes for argument in node.arguments)

    def without_price(self, columns: Indices) -> Self:
        linear = self.linear.copy()
        linear[columns] = 0
        return replace(self, linear=linear)
