"""The user's constraints and the L1 penalty, as extra rows of a `Program`. No intercept enters these rows' margins.

A constraint a·w ≤ h is the margin condition −a·w ≥ −h, without slack.

The penalty l1·|wⱼ| is the maximum of u·wⱼ over |u| ≤ l1. So it acts as the constraint wⱼ = 0, with its multiplier u
confined to a box. As a result wⱼ is exactly 0 wherever u is strictly inside that box.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from svm_cvx.base.arrays import Indices, Matrix, Vector, scale_rows
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.points import Iterate

# An L1-penalised weight is set to 0 if its part of a score is at most this fraction of the largest such part.
_ZERO_WEIGHT_TOLERANCE = 1e-13


@dataclass(frozen=True, eq=False)
class ConstraintRows:
    """The constraint rows, then the L1 rows. Each is scaled to the size of the data in the columns that it uses."""

    rows: Matrix
    targets: Vector
    lower: Vector  # the lower bound on each row's multiplier
    upper: Vector
    scales: Vector  # the factor by which each row was scaled; its multiplier is divided by the same factor
    constraints: int  # how many of the rows are the user's constraints
    kinks: Indices  # the weights that have an L1 penalty, one for each L1 row

    @classmethod
    def of(cls, form: StandardForm) -> Self:
        A = form.constraints.A
        h = form.constraints.h
        n = form.sample.shape[1]
        lower = form.constraints.lower
        upper = np.full(len(h), np.inf)
        kinks = np.flatnonzero(np.broadcast_to(np.not_equal(form.penalty.l1, 0), n))
        if len(kinks):
            l1 = np.broadcast_to(form.penalty.l1, n)[kinks]
            A = sparse.vstack([A, sparse.eye_array(n, format="csr")[kinks]], format="csr")
            h = np.r_[h, np.zeros(len(kinks))]
            lower = np.r_[lower, -l1]
            upper = np.r_[upper, l1]
        if len(h) == 0:
            return cls(A, h, h, h, h, 0, kinks)
        column_norms = form.sample.rows.column_norms
        # Scale each row to unit length, with each column measured in units of the data's largest entry there.
        column_scales = np.where(column_norms > 0, column_norms, column_norms.max() or 1.0)
        sizes = np.sqrt(A.power(2) @ column_scales**-2.0)
        scales = 1 / np.where(sizes > 0, sizes, 1.0)
        rows = scale_rows(A, -scales)
        return cls(rows, -scales * h, lower / scales, upper / scales, scales, len(form.constraints), kinks)

    def __len__(self) -> int:
        return len(self.targets)

    def weights(self, of_terms: Vector, alpha_size: float) -> Vector:
        """Return these rows' weights, which scale their penalty parameters in the method of multipliers.

        `of_terms` holds the terms' weights, and `alpha_size` is a typical α. A constraint weighs as much as all terms
        together. An L1 row weighs as much as the number of terms whose α would add up to its multiplier's bound.
        """
        if len(self) == 0:
            return np.zeros(0)
        return np.clip(self.upper / alpha_size, np.median(of_terms), of_terms.sum())

    def multipliers_at(self, start: Iterate, Z: Matrix, gradient: Vector) -> Vector:
        """Return the multipliers of these rows that go with the point `start`.

        `Z` holds the signed rows of the terms, followed by these rows. `gradient` is the gradient of the objective's
        smooth part at zero weights.
        """
        assert start.w is not None
        k = self.constraints
        w = start.w[self.kinks]
        mu = start.mu / self.scales[:k]
        if len(self) == k:
            return mu
        # At a zero weight, the multiplier is the value that makes the point stationary. Elsewhere it is at a bound.
        v = (Z.T @ np.r_[start.alpha, mu, np.zeros(len(w))] - gradient)[self.kinks]
        return np.r_[mu, np.where(w == 0, v / self.scales[k:], self.upper[k:] * np.sign(w))]

    def read(self, w: Vector, multipliers: Vector) -> tuple[Vector, Vector]:
        """Return w with its exact zeros set, and the multipliers μ of the user's constraints, unscaled."""
        k = self.constraints
        if len(self) > k:
            contributions = w[self.kinks] * self.scales[k:] * np.sign(multipliers[k:])
            w = w.copy()
            is_inside_box = np.abs(multipliers[k:]) < self.upper[k:]
            is_zero = is_inside_box | (contributions <= _ZERO_WEIGHT_TOLERANCE * contributions.max())
            w[self.kinks[is_zero]] = 0.0
        return w, multipliers[:k] * self.scales[:k]
