"""The user's constraints and the L1 penalty, as rows of a `Program` that have no offset.

A constraint a·w ≤ h is the margin condition −a·w ≥ −h, without slack. And l1·|wⱼ| is the largest u·wⱼ for |u| ≤ l1:
the constraint wⱼ = 0, with a bound on its multiplier. So wⱼ is exactly 0 wherever that multiplier is free.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from svm_cvx.base.arrays import Indices, Matrix, Vector, scale_rows
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.points import Iterate

_NOT_ZERO = 1e-13  # of the largest term in a score; a weight at its kink with a smaller one is round-off


@dataclass(frozen=True, eq=False)
class ConstraintRows:
    """The constraint rows, then the L1 rows. Each is scaled to the size of the data in the columns that it uses."""

    rows: Matrix
    targets: Vector
    lower: Vector
    upper: Vector
    scales: Vector
    constraints: int  # how many of the rows are the user's
    kinks: Indices  # the weights that have an l1

    @classmethod
    def of(cls, form: StandardForm) -> Self:
        A, h = form.constraints.A, form.constraints.h
        n = form.sample.shape[1]
        lower, upper = form.constraints.lower, np.full(len(h), np.inf)
        kinks = np.flatnonzero(np.broadcast_to(np.not_equal(form.penalty.l1, 0), n))
        if len(kinks):
            l1 = np.broadcast_to(form.penalty.l1, n)[kinks]
            A = sparse.vstack([A, sparse.eye_array(n, format="csr")[kinks]], format="csr")
            h = np.r_[h, np.zeros(len(kinks))]
            lower, upper = np.r_[lower, -l1], np.r_[upper, l1]
        if len(h) == 0:
            return cls(A, h, h, h, h, 0, kinks)
        column_norms = form.sample.rows.column_norms
        sizes = np.sqrt(A.power(2) @ np.where(column_norms > 0, column_norms, column_norms.max() or 1.0) ** -2.0)
        scales = 1 / np.where(sizes > 0, sizes, 1.0)
        rows = scale_rows(A, -scales)
        return cls(rows, -scales * h, lower / scales, upper / scales, scales, len(form.constraints), kinks)

    def __len__(self) -> int:
        return len(self.targets)

    def weights(self, of_terms: Vector, alpha_size: float) -> Vector:
        """A constraint is as stiff as all terms together, and a kink as the terms that would fill its box."""
        if len(self) == 0:
            return np.zeros(0)
        return np.clip(self.upper / alpha_size, np.median(of_terms), of_terms.sum())

    def multipliers_at(self, start: Iterate, Z: Matrix, gradient: Vector) -> Vector:
        """`Z` has the signed rows of the terms, and then these. `gradient` is that of all else, at zero weights."""
        assert start.w is not None
        k = self.constraints
        w = start.w[self.kinks]
        mu = start.mu / self.scales[:k]
        if len(self) == k:
            return mu
        v = (Z.T @ np.r_[start.alpha, mu, np.zeros(len(w))] - gradient)[self.kinks]
        return np.r_[mu, np.where(w == 0, v / self.scales[k:], self.upper[k:] * np.sign(w))]

    def read(self, w: Vector, multipliers: Vector) -> tuple[Vector, Vector]:
        """w with its exact zeros, and μ."""
        k = self.constraints
        if len(self) > k:
            terms = w[self.kinks] * self.scales[k:] * np.sign(multipliers[k:])
            w = w.copy()
            is_zero = (np.abs(multipliers[k:]) < self.upper[k:]) | (terms <= _NOT_ZERO * terms.max())
            w[self.kinks[is_zero]] = 0.0
        return w, multipliers[:k] * self.scales[:k]
