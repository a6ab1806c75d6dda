"""The user's constraints and the L1 penalty, as rows of a `Program` that have no offset.

A constraint a·w ≤ h is the margin condition −a·w ≥ −h, without slack. And l1·|wⱼ| is the largest u·wⱼ for |u| ≤ l1:
the constraint wⱼ = 0, with a bound on its multiplier. So wⱼ is exactly 0 wherever that multiplier is free.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse

from svm_cvx.base.arrays import Indices, Matrix, Vector, scale_rows
from svm_cvx.base.roundoff import roundoff
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.points import Iterate

_CLEARANCE = 1.5  # errors of v: the one that the checker allows for, and more than the one that it makes
_HARMLESS = 0.05  # of tol: the checker can scale α down for a smaller relative error, and ties then stay ties
_NOT_ZERO = 1e-13  # of the largest term in a score; a weight at its kink with a smaller one is round-off


def aimed(form: StandardForm, alpha: Vector | float, tol: float) -> StandardForm:
    """With l1 lowered by the round-off in v = Σαᵢyᵢxᵢ, so that |v| ≤ l1 can be proved. Σα will do for α, roughly.

    That costs about as much as the round-off in the scores: a column with a large error has a small weight.
    """
    if not form.penalty.is_sparse:
        return form
    l1, rows, share = form.penalty.l1, form.sample.rows, _CLEARANCE * roundoff(len(form.sample))
    errors, harmless = share * np.abs(alpha).sum() * rows.column_norms, _HARMLESS * tol * l1
    if isinstance(alpha, np.ndarray) and ((errors > harmless) & (l1 > 0)).any():
        errors = share * rows.magnitudes(np.abs(alpha))
    return replace(form, penalty=replace(form.penalty, l1=l1 - np.fmin(errors, l1 / 2) * (errors > harmless)))


@dataclass(frozen=True, eq=False)
class FurtherRows:
    """The constraints come first. Each row is scaled to be as large as the data in the columns that it uses."""

    rows: Matrix
    targets: Vector
    lower: Vector
    upper: Vector
    units: Vector  # the scales
    constraints: int
    kinks: Indices  # the weights that have an l1

    @classmethod
    def of(cls, form: StandardForm) -> Self:
        A, h, n = form.constraints.A, form.constraints.h, form.sample.shape[1]
        lower, upper = form.constraints.lower, np.full(len(h), np.inf)
        kinks = np.flatnonzero(np.broadcast_to(form.penalty.l1, n))
        if len(kinks):
            l1, units = np.broadcast_to(form.penalty.l1, n)[kinks], sparse.eye_array(n, format="csr")[kinks]
            A, h = sparse.vstack([A, units], format="csr"), np.r_[h, np.zeros(len(kinks))]
            lower, upper = np.r_[lower, -l1], np.r_[upper, l1]
        if len(h) == 0:
            return cls(A, h, h, h, h, 0, kinks)
        extents = form.sample.rows.column_norms
        sizes = np.sqrt(A.power(2) @ np.where(extents > 0, extents, extents.max() or 1.0) ** -2.0)
        units = 1 / np.where(sizes > 0, sizes, 1.0)
        return cls(scale_rows(A, -units), -units * h, lower / units, upper / units, units, len(form.constraints), kinks)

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
        k, w = self.constraints, start.w[self.kinks]
        mu = start.mu / self.units[:k]
        if len(self) == k:
            return mu
        v = (Z.T @ np.r_[start.alpha, mu, np.zeros(len(w))] - gradient)[self.kinks]
        return np.r_[mu, np.where(w == 0, v / self.units[k:], self.upper[k:] * np.sign(w))]

    def read(self, w: Vector, multipliers: Vector) -> tuple[Vector, Vector]:
        """w with its exact zeros, and μ."""
        k = self.constraints
        if len(self) > k:
            terms, w = w[self.kinks] * self.units[k:] * np.sign(multipliers[k:]), w.copy()
            is_zero = (np.abs(multipliers[k:]) < self.upper[k:]) | (terms <= _NOT_ZERO * terms.max())
            w[self.kinks[is_zero]] = 0.0
        return w, multipliers[:k] * self.units[:k]
