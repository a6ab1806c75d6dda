"""The screened rows, which lie outside the working set, and how the reduced problem accounts for them.

Those beyond the margin add nothing, and are dropped. Those inside it are aggregated: into weighted means where the
loss is linear, and into a quadratic term where it is curved.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from svm_cvx.backends.newton.primal import bordered_gram
from svm_cvx.backends.newton.program import Background
from svm_cvx.base.arrays import Indices, Matrix, Vector
from svm_cvx.data.terms import Terms
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.losses import Loss

_SMOOTHING = 0.1  # of the residual scale: the widest band over which a first α rises from 0 to its bound


@dataclass(frozen=True, eq=False)
class Sums:
    """Sums over the screened rows, each with the α that is optimal for its side."""

    rows: Vector  # Σα·(x, 1), for each kind
    targets: Vector  # Σα·r, for each kind
    hessian: Vector | float = 0.0

    def __add__(self, other: "Sums") -> "Sums":
        return Sums(self.rows + other.rows, self.targets + other.targets, self.hessian + other.hessian)

    @property
    def masses(self) -> Vector:
        return self.rows[:, -1]


@dataclass(frozen=True, eq=False)
class ScreenedRows:
    """Without slack no row is inside the margin, so nothing needs to be aggregated.

    Rows were `placed` on their sides by one point, and have their `present` margin residuals from a later one.
    """

    loss: Loss
    residual_scale: float

    is_exact: ClassVar[bool] = True  # whether the aggregate is right for as long as no row changes sides
    failures_allowed: ClassVar[int] = 0  # reduced problems that may stay unsolved: here none would have a solution
    # For each kind of screened row: its sign, and the fraction of its `alpha` that it is expected to get.
    signs: ClassVar[tuple[int, ...]] = (-1, 1)
    fractions: ClassVar[tuple[float, ...]] = (1.0, 1.0)

    def kinds(self, signs: Vector, placed: Vector) -> Vector:
        return (signs > 0).view(np.int8)

    def misplaced(self, terms: Terms, placed: Vector, present: Vector) -> Vector:
        return present > 0

    def alpha(self, terms: Terms, placed: Vector, present: Vector) -> Vector:
        return np.zeros(len(present))

    def first_alpha(self, terms: Terms, placed: Vector, band: float | None) -> Vector:
        """A start for rows that join: from within `band` of the margin, or else from their side."""
        return np.zeros(len(placed))

    def sums(self, X: Matrix, terms: Terms, alpha: Vector, placed: Vector, present: Vector) -> Sums:
        return Sums(np.zeros((len(self.signs), X.shape[1] + 1)), np.zeros(len(self.signs)))

    def as_rows(self, sums: Sums) -> tuple[Vector, Terms, Indices]:
        """The aggregated rows, their terms, and their kinds."""
        return np.zeros((0, sums.rows.shape[1] - 1)), Terms.uniform(0), np.zeros(0, np.intp)

    def as_background(self, sums: Sums, theta: Vector, size: int) -> Background | None:
        """The aggregate as a quadratic term, in the first `size` entries of θ."""
        return None


class _WithSlack(ScreenedRows):
    def misplaced(self, terms: Terms, placed: Vector, present: Vector) -> Vector:
        return (placed > 0) != (present > 0)

    def first_alpha(self, terms: Terms, placed: Vector, band: float | None) -> Vector:
        loss = self.loss.weighted(terms)
        return (
            loss.slope(placed)
            if band is None
            else loss.smoothed_slope(placed, min(_SMOOTHING * self.residual_scale, 2 * band))
        )

    def sums(self, X: Matrix, terms: Terms, alpha: Vector, placed: Vector, present: Vector) -> Sums:
        sums, kinds = super().sums(X, terms, alpha, placed, present), self.kinds(terms.signs, placed)
        for k in range(len(self.signs)):
            part = alpha * (kinds == k)
            sums.rows[k, :-1] = X.T @ part
            sums.rows[k, -1] = part.sum()
            sums.targets[k] = (part * terms.targets).sum()
        return sums


class _Means(_WithSlack):
    """Where the loss is linear, each sign's rows inside the margin act as their weighted mean."""

    failures_allowed = 2

    def alpha(self, terms: Terms, placed: Vector, present: Vector) -> Vector:
        return np.where(placed > 0, self.loss.weighted(terms).costs, 0.0)

    def as_rows(self, sums: Sums) -> tuple[Vector, Terms, Indices]:
        used = np.flatnonzero(sums.masses > 0)
        masses = sums.masses[used]
        terms = Terms(np.array(self.signs, np.int8)[used], sums.targets[used] / masses, masses / self.loss.costs)
        return sums.rows[used, :-1] / masses[:, None], terms, used


class _MeansOfBothSides(_Means):
    """Where Σα is prescribed, the rows beyond the margin need means too, or the reduced dual might be infeasible."""

    signs = (-1, 1, -1, 1)
    fractions = (1.0, 1.0, 0.0, 0.0)

    def kinds(self, signs: Vector, placed: Vector) -> Vector:
        return super().kinds(signs, placed) + 2 * (placed <= 0).view(np.int8)

    def alpha(self, terms: Terms, placed: Vector, present: Vector) -> Vector:
        return self.loss.weighted(terms).costs


class _Quadratic(_WithSlack):
    """Where it is curved, they act as their loss to second order, which is taken anew at each point."""

    is_exact = False

    def misplaced(self, terms: Terms, placed: Vector, present: Vector) -> Vector:
        loss = self.loss.weighted(terms)
        return loss.piece(placed) != loss.piece(present)

    def alpha(self, terms: Terms, placed: Vector, present: Vector) -> Vector:
        return self.loss.weighted(terms).slope(present)

    def sums(self, X: Matrix, terms: Terms, alpha: Vector, placed: Vector, present: Vector) -> Sums:
        sums, inside = super().sums(X, terms, alpha, placed, present), np.flatnonzero(alpha > 0)
        curvature = self.loss.weighted(terms).take(inside).curvature(present[inside])
        return Sums(sums.rows, sums.targets, bordered_gram(X[inside], terms.signs[inside], curvature))

    def as_background(self, sums: Sums, theta: Vector, size: int) -> Background | None:
        return Background(theta[:size], (sums.rows[0] - sums.rows[1])[:size], np.asarray(sums.hessian)[:size, :size])


def screened_rows_of(form: StandardForm, residual_scale: float) -> ScreenedRows:
    loss = form.loss
    if not loss.allows_slack:
        return ScreenedRows(loss, residual_scale)
    if not loss.is_piecewise_linear:
        return _Quadratic(loss, residual_scale)
    return _MeansOfBothSides(loss, residual_scale) if form.offsets.has_cost else _Means(loss, residual_scale)
