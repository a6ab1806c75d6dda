"""Sums over the terms of one problem, or of each problem in a stack. Code that goes through these serves both."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from svm_cvx.base.arrays import Indices, Vector

PerProblem: TypeAlias = Any  # a number; for a stack, an array with one for each problem

_ALL = slice(None)


class Segments:
    """The terms are one problem. Where `values` are of some terms only, `terms` says which, in order."""

    count: int = 1

    def sum(self, values: Vector, terms: Indices | slice = _ALL) -> PerProblem:
        return float(values.sum())

    def dot(self, a: Vector, b: Vector, terms: Indices | slice = _ALL) -> PerProblem:
        return float(a @ b)

    def largest(self, values: Vector, terms: Indices | slice = _ALL) -> PerProblem:
        """Or 0, if that is more."""
        return float(values.max(initial=0))

    def spread(self, each: PerProblem, terms: Indices | slice = _ALL) -> Vector:
        """For each term, its problem's number."""
        return each

    def places(self, terms: Indices) -> tuple[Indices, Indices]:
        """For each term, its problem and its place there."""
        return np.zeros(len(terms), np.intp), terms

    def terms_of(self, problem: int) -> slice:
        return _ALL

    def listed(self, each: PerProblem) -> list[float]:
        """As Python's numbers. One number stands for all."""
        return [float(each)] * self.count if np.ndim(each) == 0 else each.tolist()


@dataclass(frozen=True, eq=False)
class ManySegments(Segments):
    """Problem k has the terms from bounds[k] to bounds[k + 1]."""

    bounds: Indices

    def __post_init__(self) -> None:
        object.__setattr__(self, "count", len(self.bounds) - 1)

    @cached_property
    def owners(self) -> Indices:
        return np.arange(self.count).repeat(np.diff(self.bounds))

    def sum(self, values: Vector, terms: Indices | slice = _ALL) -> PerProblem:
        return self._reduce(np.add, values, terms)

    def dot(self, a: Vector, b: Vector, terms: Indices | slice = _ALL) -> PerProblem:
        return self.sum(a * b, terms)

    def largest(self, values: Vector, terms: Indices | slice = _ALL) -> PerProblem:
        return np.maximum(self._reduce(np.maximum, values, terms), 0)

    def spread(self, each: PerProblem, terms: Indices | slice = _ALL) -> Vector:
        return each[self.owners[terms]] if np.ndim(each) else each

    def places(self, terms: Indices) -> tuple[Indices, Indices]:
        return self.owners[terms], terms - self.bounds[self.owners[terms]]

    def terms_of(self, problem: int) -> slice:
        return slice(self.bounds[problem], self.bounds[problem + 1])

    def _reduce(self, operation: np.ufunc, values: Vector, terms: Indices | slice) -> Vector:
        """`reduceat` sums in pairs, as `sum` does, but takes no empty part."""
        if isinstance(terms, slice):
            bounds = np.minimum(np.maximum(self.bounds - (terms.start or 0), 0), len(values))
        else:
            bounds = terms.searchsorted(self.bounds)
        results, is_used = np.zeros(self.count), bounds[:-1] < bounds[1:]
        results[is_used] = operation.reduceat(values, bounds[:-1][is_used])
        return results
