"""The problems that a fit or a search is made of, and their answers. Both are flat, since there may be thousands."""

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
    """Each has so many of the `rows` of one X, in turn, with their signs or targets and their weights."""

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
        return np.concatenate([[0], self.sizes.cumsum()])

    def entries(self, chosen: Indices) -> Indices | slice:
        """The places in `rows` of these problems, which are sorted."""
        if chosen[-1] - chosen[0] < len(chosen):
            return slice(self.bounds[chosen[0]], self.bounds[chosen[-1] + 1])
        return ranges(self.bounds[chosen], self.sizes[chosen])

    def take(self, chosen: Indices) -> Self:
        if len(chosen) == len(self):
            return self
        entries = self.entries(chosen)
        return type(self)(self.sizes[chosen], self.rows[entries], self.y[entries], self.weights[entries])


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
    """The answers for one C. A problem has a report once it is solved."""

    problems: Problems
    coefficients: Vector  # αᵢyᵢ, for each of the problems' rows
    offsets: Vector
    reports: Vector
    w: Vector  # of arrays, without a kernel
    iterations: Indices
    credits: Vector
    is_certified: Vector  # as the reports say; asking thousands of them would be slow
    resolutions: Vector  # up to which a score counts as 0, where the solve has measured that; else 0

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
        fields = zip(*((part.coefficients, *part.of_problems) for part in parts), strict=True)
        return cls(Problems.joined([part.problems for part in parts]), *map(np.concatenate, fields))

    @property
    def of_problems(self) -> tuple[Vector, ...]:
        return self.offsets, self.reports, self.w, self.iterations, self.credits, self.is_certified, self.resolutions

    def put(self, chosen: Indices, coefficients: Vector, offsets: Any, reports: Sequence[KKTReport]) -> None:
        self.coefficients[self.problems.entries(chosen)] = coefficients
        self.offsets[chosen], self.reports[chosen] = offsets, np.fromiter(reports, object, len(reports))

    def take(self, chosen: Indices) -> Self:
        of_problems = (values[chosen] for values in self.of_problems)
        return type(self)(self.problems.take(chosen), self.coefficients[self.problems.entries(chosen)], *of_problems)

    def by_row(self, rows: Indices) -> Matrix:
        """The coefficients as `rows` × problems, sparse; of one problem, as a vector. `rows` hold the support."""
        [used], problems = self.coefficients.nonzero(), self.problems
        places = np.zeros(max(problems.rows.max(), rows.max(initial=0)) + 1, np.intp)
        places[rows] = np.arange(len(rows))
        values, places = self.coefficients[used], places[problems.rows[used]]
        if len(problems) == 1:
            return np.bincount(places, values, len(rows)).astype(np.float64, copy=False)
        order, columns = places.argsort(kind="stable"), problems.bounds.searchsorted(used, "right") - 1
        parts = values[order], columns[order], places[order].searchsorted(np.arange(len(rows) + 1))
        return sparse.csr_array(parts, shape=(len(rows), len(problems)))

    @property
    def support(self) -> Indices:
        """The rows of X with a coefficient in any problem."""
        return np.bincount(self.problems.rows[self.coefficients != 0]).nonzero()[0]
