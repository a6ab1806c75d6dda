"""The screened rows, which are those outside the working set, and how the reduced problem accounts for them.

A screened row beyond the margin has no loss, and is normally dropped. The screened rows inside the margin are
aggregated: into weighted means if the loss is linear there, and into a quadratic term if it is curved.

The methods below take two sets of margin residuals. `reference` holds those at the point that assigned each row to a
side of the margin, and `current` holds those at the latest solution of the reduced problem.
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

_SMOOTHING = 0.1  # the cap, in residual scales, on the band over which a starting α rises from 0 to its bound


@dataclass(frozen=True, eq=False)
class Sums:
    """Sums over the screened rows, weighted by `ScreenedRows.alpha`, for each kind of screened row."""

    rows: Vector  # Σα·(x, 1), with a row for each kind
    targets: Vector  # Σα·r, with an entry for each kind
    hessian: Vector | float = 0.0  # the Hessian of the screened rows' loss, if that loss is curved

    def __add__(self, other: "Sums") -> "Sums":
        return Sums(self.rows + other.rows, self.targets + other.targets, self.hessian + other.hessian)

    @property
    def masses(self) -> Vector:
        """Σα for each kind."""
        return self.rows[:, -1]


@dataclass(frozen=True, eq=False)
class ScreenedRows:
    """The treatment of screened rows for the hard margin, and the base class of the other treatments.

    Without slack, no row may lie inside the margin, so there is nothing to aggregate.
    """

    loss: Loss
    residual_scale: float

    is_exact: ClassVar[bool] = True  # whether the aggregate is exact for as long as no row crosses the margin
    # How many reduced problems may fail to converge. If a reduced hard margin has no solution, no larger one has.
    failures_allowed: ClassVar[int] = 0
    # Rows of one *kind* are aggregated together. Each kind has a sign, and a fraction of `alpha` that its rows are
    # expected to have at the optimum.
    signs: ClassVar[tuple[int, ...]] = (-1, 1)
    fractions: ClassVar[tuple[float, ...]] = (1.0, 1.0)

    def kinds(self, signs: Vector, reference: Vector) -> Vector:
        """Return each row's kind, as an index into the class's `signs` and `fractions`."""
        return (signs > 0).view(np.int8)

    def misplaced(self, terms: Terms, reference: Vector, current: Vector) -> Vector:
        """Return a mask of the rows that the aggregate no longer describes, and that must join the working set."""
        return current > 0

    def alpha(self, terms: Terms, reference: Vector, current: Vector) -> Vector:
        """Return the α with which each row enters the sums."""
        return np.zeros(len(current))

    def first_alpha(self, terms: Terms, reference: Vector, band: float | None) -> Vector:
        """Return a starting α for rows that join the working set.

        `band` is the half-width of the band around the margin that the rows were picked from. It is None if they join
        because they are misplaced.
        """
        return np.zeros(len(reference))

    def sums(self, X: Matrix, terms: Terms, alpha: Vector, reference: Vector, current: Vector) -> Sums:
        """Return the sums over these rows. The caller sets α = 0 for the members of the working set."""
        return Sums(np.zeros((len(self.signs), X.shape[1] + 1)), np.zeros(len(self.signs)))

    def as_rows(self, sums: Sums) -> tuple[Vector, Terms, Indices]:
        """Return the aggregated rows to append to the reduced problem: their features, their terms and their kinds."""
        return np.zeros((0, sums.rows.shape[1] - 1)), Terms.uniform(0), np.zeros(0, np.intp)

    def as_background(self, sums: Sums, theta: Vector, size: int) -> Background | None:
        """Return the aggregate as a quadratic term in the first `size` entries of θ, or None if it has no such term."""
        return None


class _WithSlack(ScreenedRows):
    """What the treatments have in common for the losses that allow rows inside the margin."""

    def misplaced(self, terms: Terms, reference: Vector, current: Vector) -> Vector:
        return (reference > 0) != (current > 0)

    def first_alpha(self, terms: Terms, reference: Vector, band: float | None) -> Vector:
        loss = self.loss.weighted(terms)
        if band is None:
            return loss.slope(reference)
        return loss.smoothed_slope(reference, min(_SMOOTHING * self.residual_scale, 2 * band))

    def sums(self, X: Matrix, terms: Terms, alpha: Vector, reference: Vector, current: Vector) -> Sums:
        sums = super().sums(X, terms, alpha, reference, current)
        kinds = self.kinds(terms.signs, reference)
        for k in range(len(self.signs)):
            part = alpha * (kinds == k)
            sums.rows[k, :-1] = X.T @ part
            sums.rows[k, -1] = part.sum()
            sums.targets[k] = (part * terms.targets).sum()
        return sums


class _Means(_WithSlack):
    """For the hinge, which is linear inside the margin: the rows of each sign there act as their weighted mean."""

    failures_allowed = 2

    def alpha(self, terms: Terms, reference: Vector, current: Vector) -> Vector:
        return np.where(reference > 0, self.loss.weighted(terms).costs, 0.0)

    def as_rows(self, sums: Sums) -> tuple[Vector, Terms, Indices]:
        used = np.flatnonzero(sums.masses > 0)
        masses = sums.masses[used]
        signs = np.array(self.signs, np.int8)[used]
        terms = Terms(signs, sums.targets[used] / masses, masses / self.loss.costs)
        means = sums.rows[used, :-1] / masses[:, None]
        return means, terms, used


class _MeansOfBothSides(_Means):
    """For the hinge with Σα prescribed: the rows beyond the margin are aggregated too, as two further kinds.

    Without them, the reduced dual might be unable to reach the prescribed sum.
    """

    signs = (-1, 1, -1, 1)
    fractions = (1.0, 1.0, 0.0, 0.0)

    def kinds(self, signs: Vector, reference: Vector) -> Vector:
        return super().kinds(signs, reference) + 2 * (reference <= 0).view(np.int8)

    def alpha(self, terms: Terms, reference: Vector, current: Vector) -> Vector:
        return self.loss.weighted(terms).costs


class _Quadratic(_WithSlack):
    """For a curved loss: the screened rows' loss is replaced by its second-order model, renewed at each point."""

    is_exact = False

    def misplaced(self, terms: Terms, reference: Vector, current: Vector) -> Vector:
        loss = self.loss.weighted(terms)
        return loss.piece(reference) != loss.piece(current)

    def alpha(self, terms: Terms, reference: Vector, current: Vector) -> Vector:
        return self.loss.weighted(terms).slope(current)

    def sums(self, X: Matrix, terms: Terms, alpha: Vector, reference: Vector, current: Vector) -> Sums:
        sums = super().sums(X, terms, alpha, reference, current)
        inside = np.flatnonzero(alpha > 0)
        curvature = self.loss.weighted(terms).take(inside).curvature(current[inside])
        return Sums(sums.rows, sums.targets, bordered_gram(X[inside], terms.signs[inside], curvature))

    def as_background(self, sums: Sums, theta: Vector, size: int) -> Background | None:
        gradient = sums.rows[0] - sums.rows[1]  # −Σαᵢyᵢ(xᵢ, 1), since the two kinds have the signs −1 and 1
        return Background(theta[:size], gradient[:size], np.asarray(sums.hessian)[:size, :size])


def screened_rows_of(form: StandardForm, residual_scale: float) -> ScreenedRows:
    """Return the treatment of screened rows that suits the problem's loss and offsets."""
    loss = form.loss
    if not loss.allows_slack:
        return ScreenedRows(loss, residual_scale)
    if not loss.is_piecewise_linear:
        return _Quadratic(loss, residual_scale)
    return _MeansOfBothSides(loss, residual_scale) if form.offsets.has_cost else _Means(loss, residual_scale)
