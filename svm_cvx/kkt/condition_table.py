"""The KKT conditions of a batch of problems, as one table.

For hundreds of small problems, making an object for each condition would take longer than solving them. So a report of
a batch has a view of the table, which makes a `Condition` when it is read.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from svm_cvx.base.arrays import Vector
from svm_cvx.kkt.report import Condition


@dataclass(frozen=True, eq=False)
class ConditionTable:
    """Each field but `tol` is by the condition's name."""

    tol: float
    requirements: dict[str, str]
    residuals: dict[str, list[float]]  # for each problem
    worst_rows: dict[str, dict[int, tuple[int, ...]]]  # by problem, where there are any

    def condition(self, name: str, problem: int) -> Condition:
        residual = self.residuals[name][problem]
        return Condition(
            residual, residual <= self.tol, self.worst_rows[name].get(problem, ()), self.requirements[name]
        )

    def of(self, problem: int) -> dict[str, Condition]:
        return {name: self.condition(name, problem) for name in self.requirements}

    def views(self) -> list[Mapping[str, Condition]]:
        """Return the conditions of each problem."""
        holds: Vector = (np.array([*self.residuals.values()]) <= self.tol).min(axis=0)
        return [_View(self, problem, all_hold) for problem, all_hold in enumerate(holds.tolist())]


@dataclass(slots=True, eq=False, repr=False)
class _View(Mapping[str, Condition]):
    table: ConditionTable
    problem: int
    all_hold: bool  # `KKTReport.ok` reads this

    def __getitem__(self, name: str) -> Condition:
        return self.table.condition(name, self.problem)

    def __iter__(self) -> Iterator[str]:
        return iter(self.table.requirements)

    def __len__(self) -> int:
        return len(self.table.requirements)

    def __repr__(self) -> str:
        return repr(dict(self))

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy or a pickle is a plain dict, without the other problems."""
        return dict, (dict(self),)
