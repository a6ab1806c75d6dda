"""Residuals of a condition, gathered row by row, and their size relative to a scale."""

import math
from dataclasses import dataclass, field

import numpy as np

from svm_cvx.base.arrays import Indices, Vector, smallest
from svm_cvx.base.segments import PerProblem, Segments

_BLAMED = 5  # rows that a condition names
_NOISE = 1e-12  # rows with a smaller residual are not worth naming


def safe_ratio(size: PerProblem, scale: PerProblem) -> PerProblem:
    """size/scale, where 0/0 is 0 and what cannot be computed is inf."""
    if isinstance(size, np.ndarray) or (isinstance(scale, np.ndarray) and size != 0):
        return np.fmin(safe_ratios(size, np.fmax(scale, 0.0) + 0.0), np.inf)
    ratio = 0.0 if size == 0 else size / scale if scale > 0 else math.inf
    return math.inf if math.isnan(ratio) else float(ratio)


def square(x: PerProblem) -> PerProblem:
    """Unlike `**`, this overflows to inf and does not raise."""
    return x * x


def safe_ratios(sizes: Vector, scales: Vector | float) -> Vector:
    return np.where(sizes == 0, 0.0, sizes / scales)


@dataclass(frozen=True)
class Residual:
    """One condition's residual: its relative size, and by problem the terms most to blame, worst first."""

    size: PerProblem
    blamed: dict[int, list[int]] = field(default_factory=dict)


@dataclass
class Tally:
    """The residuals of one condition, gathered tile by tile."""

    segments: Segments
    total: PerProblem = 0.0
    worst: tuple[tuple[Vector, Indices], ...] = ()  # residuals, and their terms

    def copy(self) -> "Tally":
        return Tally(self.segments, self.total, self.worst)

    def add(self, residuals: Vector, terms: Indices) -> None:
        """A negative residual counts as none."""
        if not np.count_nonzero(residuals):
            return
        residuals = np.fmin(np.maximum(residuals, 0), np.inf)
        self.total = self.total + self.segments.sum(residuals, terms)
        kept = smallest(-residuals, _BLAMED) if self.segments.count == 1 else slice(None)
        self.worst += ((residuals[kept], terms[kept]),)

    def by_total(self, scale: PerProblem, tol: float) -> Residual:
        return Residual(safe_ratio(self.total, scale), self._blamed(scale, tol))

    def by_largest(self, tol: float) -> Residual:
        largest: PerProblem = 0.0
        for residuals, terms in self.worst:
            largest = np.maximum(largest, self.segments.largest(residuals, terms))
        return Residual(largest, self._blamed(1.0, tol))

    def _blamed(self, scale: PerProblem, tol: float) -> dict[int, list[int]]:
        if not self.worst:
            return {}
        found: list[tuple[float, int, int]] = []
        least = min(_NOISE, tol / _BLAMED) * scale
        for residuals, terms in self.worst:
            if len(named := (residuals > self.segments.spread(least, terms)).nonzero()[0]):
                problems, places = self.segments.places(terms[named])
                found += zip(residuals[named].tolist(), problems.tolist(), places.tolist(), strict=True)
        blamed: dict[int, list[int]] = {}
        for _, problem, place in sorted(found, key=lambda entry: -entry[0]):
            if len(places_so_far := blamed.setdefault(problem, [])) < _BLAMED and place not in places_so_far:
                places_so_far.append(place)
        return blamed
