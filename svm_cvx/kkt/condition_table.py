"""The KKT conditions of a batch of problems, as one table.

For hundreds of small problems, making an object for each condition would take longer than solving them. So a report of
a batch has a view of the table, which makes a `Condition` when it is read.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from svm_cvx.base.arrays import Vector
from svm_cvx.kkt.report import Condition


@dataclass(frozen=True, eq=False)
class ConditionTable:
    """The residual of each condition in each problem. A condition holds if its residual is at most `tol`."""

    tol: float
    requirements: dict[str, str]  # each condition's formula, by its name
    residuals: Vector  # conditions × problems
    worst_rows: dict[str, dict[int, tuple[int, ...]]]  # by condition and then by problem; empty entries are left out

    @property
    def all_hold(self) -> Vector:
        """For each problem, whether all of its conditions hold."""
        return self.residuals.max(axis=0) <= self.tol

    def condition(self, name: str, problem: int) -> Condition:
        requirement = self.requirements[name]
        residual = self.residuals.item(list(self.requirements).index(name), problem)
        worst_rows = self.worst_rows.get(name, {}).get(problem, ())
        return Condition(residual, residual <= self.tol, worst_rows, requirement)

    def of(self, problem: int) -> dict[str, Condition]:
        """Return the conditions of one problem, by name."""
        return {name: self.condition(name, problem) for name in self.requirements}

    def views(self) -> list[Mapping[str, Condition]]:
        """Return the conditions of each problem, as mappings that read this table on demand."""
        return [_View(self, problem) for problem in range(self.residuals.shape[1])]


@dataclass(slots=True, eq=False, repr=False)
class _View(Mapping[str, Condition]):
    """One problem's conditions, by name."""

    table: ConditionTable
    problem: int

    def __getitem__(self, name: str) -> Condition:
        return self.table.condition(name, self.problem)

    def __iter__(self) -> Iterator[str]:
        return iter(self.table.requirements)

    def __len__(self) -> int:
        return len(self.table.requirements)

    def __repr__(self) -> str:
        return repr(dict(self))

    def __reduce__(self) -> tuple[Any, ...]:
        """Copy and pickle the view as a dict, so that the other problems of the table are left behind."""
        return dict, (dict(self),)
