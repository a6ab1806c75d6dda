"""Adding up the residuals of a condition row by row, and dividing them by a scale without producing NaN."""

import math
from dataclasses import dataclass, field

import numpy as np

from svm_cvx.base.arrays import Indices, Vector, smallest
from svm_cvx.base.segments import PerProblem, Segments

_MOST_BLAMED = 5  # the most rows that a condition names
_FEW_RESIDUALS = 200  # so few are all kept, which is quicker than picking the largest
_NOISE = 1e-12  # a row with a smaller relative residual is not named, unless tol is about as small


def safe_ratio(size: PerProblem, scale: PerProblem) -> PerProblem:
    """Return size/scale. It is 0 if the size is 0, and else inf for NaN or a scale ≤ 0, so that the check fails."""
    if isinstance(size, np.ndarray) or (isinstance(scale, np.ndarray) and size != 0):
        # Adding 0.0 turns −0.0 into 0.0, so that the quotient is +inf. `fmin` turns NaN into inf.
        return np.fmin(safe_ratios(size, np.fmax(scale, 0.0) + 0.0), np.inf)
    if size == 0:
        return 0.0
    ratio = size / scale if scale > 0 else math.inf
    return math.inf if math.isnan(ratio) else float(ratio)


def square(x: PerProblem) -> PerProblem:
    """Return x². On overflow this gives inf, where a Python float's `**` would raise an error."""
    return x * x


def safe_ratios(sizes: Vector, scales: Vector | float) -> Vector:
    """Return sizes/scales, with 0 wherever the size is 0."""
    return np.where(sizes == 0, 0.0, sizes / scales)


@dataclass(frozen=True)
class Residual:
    """The residual of one condition."""

    size: PerProblem  # relative, so that it can be compared with tol
    blamed: dict[int, list[int]] = field(default_factory=dict)  # for each problem, its worst terms, worst first


@dataclass
class Tally:
    """The sum of one condition's residuals, and the largest of them. Rows are added one tile at a time."""

    segments: Segments
    total: PerProblem = 0.0
    worst: tuple[tuple[Vector, Indices], ...] = ()  # for each tile, its largest residuals and their terms

    def copy(self) -> "Tally":
        return Tally(self.segments, self.total, self.worst)

    def add(self, residuals: Vector, terms: Indices) -> None:
        """Add the residuals of these terms. A negative residual counts as 0, and NaN counts as inf."""
        if not np.count_nonzero(residuals):
            return
        residuals = np.fmin(np.maximum(residuals, 0), np.inf)
        self.total = self.total + self.segments.sum(residuals, terms)
        is_long = self.segments.count == 1 and len(residuals) > _FEW_RESIDUALS
        kept = smallest(-residuals, _MOST_BLAMED) if is_long else slice(None)
        self.worst += ((residuals[kept], terms[kept]),)

    def by_total(self, scale: PerProblem, tol: float) -> Residual:
        """Return the residual whose size is the sum over all terms, divided by the scale."""
        return Residual(safe_ratio(self.total, scale), self._blamed(scale, tol))

    def by_largest(self, tol: float) -> Residual:
        """Return the residual whose size is the largest of any term. The terms' residuals must be relative already."""
        largest: PerProblem = 0.0
        for residuals, terms in self.worst:
            largest = np.maximum(largest, self.segments.largest(residuals, terms))
        return Residual(largest, self._blamed(1.0, tol))

    def _blamed(self, scale: PerProblem, tol: float) -> dict[int, list[int]]:
        """Return the terms with the largest residuals, worst first, for each problem that has any worth naming."""
        if not self.worst:
            return {}
        candidates: list[tuple[float, int, int]] = []  # each is a residual, its problem, and its term in that problem
        threshold = min(_NOISE, tol / _MOST_BLAMED) * scale
        for residuals, terms in self.worst:
            [named] = (residuals > self.segments.spread(threshold, terms)).nonzero()
            if len(named):
                problems, own_terms = self.segments.places(terms[named])
                candidates += zip(residuals[named].tolist(), problems.tolist(), own_terms.tolist(), strict=True)
        blamed: dict[int, list[int]] = {}
        for _, problem, term in sorted(candidates, key=lambda entry: -entry[0]):
            terms_so_far = blamed.setdefault(problem, [])
            if len(terms_so_far) < _MOST_BLAMED and term not in terms_so_far:
                terms_so_far.append(term)
        return blamed
