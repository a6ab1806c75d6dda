"""Sums over the terms of one problem, or over the terms of each problem in a batch.

A batch stores its problems' terms one after the other, so each problem is a *segment* of every array. Code that does
its sums through `Segments` serves a single problem and a batch alike.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from svm_cvx.base.arrays import Indices, Vector

PerProblem: TypeAlias = Any  # a number; for a batch, an array with one for each problem

_ALL = slice(None)


def _is_array(per_problem: PerProblem) -> bool:
    return isinstance(per_problem, np.ndarray) and per_problem.ndim > 0  # quicker than `np.ndim`


class Segments:
    """The segments of a single problem: one segment that holds every term.

    If `values` covers only some of the terms, the argument `terms` says which, in increasing order.
    """

    count: int = 1

    def sum(self, values: Vector, terms: Indices | slice = _ALL) -> PerProblem:
        return float(values.sum())

    def dot(self, a: Vector, b: Vector, terms: Indices | slice = _ALL) -> PerProblem:
        return float(a @ b)

    def sums_before(self, values: Vector) -> Vector:
        """Return, for each term, the sum of the values of the earlier terms of its problem."""
        return values.cumsum() - values

    def largest(self, values: Vector, terms: Indices | slice = _ALL) -> PerProblem:
        """Return each problem's largest value, or 0 if that is greater."""
        return float(values.max(initial=0))

    def spread(self, per_problem: PerProblem, terms: Indices | slice = _ALL) -> Vector:
        """Broadcast each problem's value to its terms."""
        return per_problem

    def places(self, terms: Indices) -> tuple[Indices, Indices]:
        """Return each term's problem, and its index within that problem."""
        return np.zeros(len(terms), np.intp), terms

    def terms_of(self, problem: int) -> slice:
        return _ALL

    def listed(self, per_problem: PerProblem) -> list[float]:
        """Return a list with a Python number for each problem. A scalar is repeated for all of them."""
        return per_problem.tolist() if _is_array(per_problem) else [float(per_problem)] * self.count


ONE_PROBLEM = Segments()


@dataclass(frozen=True, eq=False)
class ManySegments(Segments):
    """The segments of a batch. Problem k has the terms from bounds[k] up to, but not including, bounds[k + 1]."""

    bounds: Indices

    def __post_init__(self) -> None:
        object.__setattr__(self, "count", len(self.bounds) - 1)

    @cached_property
    def _terms(self) -> int:
        return int(self.bounds[-1])

    @cached_property
    def _has_no_empty(self) -> bool:
        return bool((self.bounds[:-1] < self.bounds[1:]).all())

    @cached_property
    def owners(self) -> Indices:
        """The problem that each term belongs to."""
        return np.arange(self.count).repeat(self.bounds[1:] - self.bounds[:-1])

    def sum(self, values: Vector, terms: Indices | slice = _ALL) -> PerProblem:
        return self._reduce(np.add, values, terms)

    def dot(self, a: Vector, b: Vector, terms: Indices | slice = _ALL) -> PerProblem:
        return self.sum(a * b, terms)

    def sums_before(self, values: Vector) -> Vector:
        in_batch = values.cumsum() - values
        return in_batch - in_batch[self.bounds[self.owners]]

    def largest(self, values: Vector, terms: Indices | slice = _ALL) -> PerProblem:
        return np.maximum(self._reduce(np.maximum, values, terms), 0)

    def spread(self, per_problem: PerProblem, terms: Indices | slice = _ALL) -> Vector:
        return per_problem[self.owners[terms]] if _is_array(per_problem) else per_problem

    def places(self, terms: Indices) -> tuple[Indices, Indices]:
        return self.owners[terms], terms - self.bounds[self.owners[terms]]

    def terms_of(self, problem: int) -> slice:
        return slice(self.bounds[problem], self.bounds[problem + 1])

    def _reduce(self, operation: np.ufunc, values: Vector, terms: Indices | slice) -> Vector:
        """Reduce each problem's values by this operation. A problem that has no values gets 0."""
        # `reduceat` sums pairwise, as accurately as `sum`, but it cannot handle an empty segment.
        if len(values) == self._terms and self._has_no_empty:
            return operation.reduceat(values, self.bounds[:-1], dtype=np.float64)
        if isinstance(terms, slice):
            bounds = np.minimum(np.maximum(self.bounds - (terms.start or 0), 0), len(values))
        else:
            bounds = terms.searchsorted(self.bounds)
        results = np.zeros(self.count)
        is_used = bounds[:-1] < bounds[1:]
        results[is_used] = operation.reduceat(values, bounds[:-1][is_used])
        return results
