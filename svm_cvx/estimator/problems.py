"""The problems that a fit or a search is made of, and their answers.

There may be thousands of problems, so they are held in a few flat arrays, and not in an object for each.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from svm_cvx.base.arrays import Indices, Matrix, Vector, ranges
from svm_cvx.kkt.report import KKTReport
from svm_cvx.solving.result import Status, credit


@dataclass(frozen=True, eq=False)
class Problems:
    """Several problems on the rows of one X.

    `rows` lists the rows of each problem in turn, and `sizes` says how many each has. `y` and `weights` give each entry
    of `rows` its sign or target, and its weight.
    """

    sizes: Indices
    rows: Indices
    y: Vector
    weights: Vector

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        fields = zip(*((part.sizes, part.rows, part.y, part.weights) for part in parts), strict=True)
        return cls(*map(np.concatenate, fields))

    def __len__(self) -> int:
        return len(self.sizes)

    @cached_property
    def bounds(self) -> Indices:
        """Where each problem starts in `rows`, followed by where the last one ends."""
        return np.concatenate([[0], self.sizes.cumsum()])

    def entries(self, chosen: Indices) -> Indices | slice:
        """Return the positions in `rows` of the problems with these indices, which are sorted."""
        if chosen[-1] - chosen[0] < len(chosen):  # the problems are consecutive
            return slice(self.bounds[chosen[0]], self.bounds[chosen[-1] + 1])
        return ranges(self.bounds[chosen], self.sizes[chosen])

    def take(self, chosen: Indices) -> Self:
        """Return the problems with these indices, which are sorted."""
        if len(chosen) == len(self):
            return self
        entries = self.entries(chosen)
        return type(self)(self.sizes[chosen], self.rows[entries], self.y[entries], self.weights[entries])

    def without_rows(self, rows: Indices) -> Self:
        """Return the same problems without these rows of X."""
        is_kept = ~np.isin(self.rows, rows)
        sizes = np.add.reduceat(is_kept, self.bounds[:-1], dtype=np.intp)
        return type(self)(sizes, self.rows[is_kept], self.y[is_kept], self.weights[is_kept])


@dataclass(frozen=True)
class Credit:
    """How a problem's solve ended, and who did the work."""

    status: Status
    backend: str
    finished_by: str | None = None

    def __str__(self) -> str:
        return credit(self.backend, self.finished_by)


@dataclass(frozen=True, eq=False)
class Fits:
    """The answers to some problems, for one C. All arrays but `coefficients` have an entry for each problem."""

    problems: Problems
    coefficients: Vector  # αᵢyᵢ, for each entry of `problems.rows`
    offsets: Vector
    reports: Vector  # of `KKTReport`; None until the problem is solved
    w: Vector  # of arrays for a linear kernel, and otherwise of None
    iterations: Indices
    credits: Vector  # of `Credit`
    is_certified: Vector  # repeats the reports' verdicts, since asking thousands of reports would be slow
    resolutions: Vector  # the size up to which a score counts as 0, where the solve has measured that; otherwise 0

    @classmethod
    def empty(cls, problems: Problems) -> Self:
        count = len(problems)
        reports, w, credits = np.empty((3, count), object)
        offsets, resolutions = np.zeros((2, count))
        coefficients = np.zeros(len(problems.rows))
        iterations = np.zeros(count, int)
        return cls(problems, coefficients, offsets, reports, w, iterations, credits, np.zeros(count, bool), resolutions)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        fields = zip(*((part.coefficients, *part.per_problem) for part in parts), strict=True)
        return cls(Problems.joined([part.problems for part in parts]), *map(np.concatenate, fields))

    @property
    def per_problem(self) -> tuple[Vector, ...]:
        """The fields that have an entry for each problem, in their order."""
        return self.offsets, self.reports, self.w, self.iterations, self.credits, self.is_certified, self.resolutions

    def put(self, chosen: Indices, coefficients: Vector, offsets: Any, reports: Sequence[KKTReport]) -> None:
        """Store the answers to the problems with these indices."""
        self.coefficients[self.problems.entries(chosen)] = coefficients
        self.offsets[chosen] = offsets
        self.reports[chosen] = np.fromiter(reports, object, len(reports))

    def take(self, chosen: Indices) -> Self:
        per_problem = (values[chosen] for values in self.per_problem)
        return type(self)(self.problems.take(chosen), self.coefficients[self.problems.entries(chosen)], *per_problem)

    def by_row(self, rows: Indices) -> Matrix:
        """Return the coefficients as a sparse matrix of `rows` × problems, or for one problem as a vector.

        `rows` are rows of X, and must include all support vectors.
        """
        problems = self.problems
        [nonzero] = self.coefficients.nonzero()
        values = self.coefficients[nonzero]
        position_of_row = np.zeros(max(problems.rows.max(), rows.max(initial=0)) + 1, np.intp)
        position_of_row[rows] = np.arange(len(rows))
        positions = position_of_row[problems.rows[nonzero]]
        if len(problems) == 1:
            return np.bincount(positions, values, len(rows)).astype(np.float64, copy=False)
        columns = problems.bounds.searchsorted(nonzero, "right") - 1
        order = positions.argsort(kind="stable")
        row_starts = positions[order].searchsorted(np.arange(len(rows) + 1))
        return sparse.csr_array((values[order], columns[order], row_starts), shape=(len(rows), len(problems)))

    @property
    def support(self) -> Indices:
        """The rows of X with a coefficient in any problem."""
        return np.bincount(self.problems.rows[self.coefficients != 0]).nonzero()[0]
