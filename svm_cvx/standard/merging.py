"""Merging equal rows into one, and splitting its α again. This removes their dependence from every linear system."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from svm_cvx.base.arrays import Vector
from svm_cvx.data.duplicates import EqualRows
from svm_cvx.data.terms import Terms
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.losses import Loss


@dataclass(frozen=True, eq=False)
class Merged:
    """A term for each group of equal rows, with the sum of their weights. Rows of weight zero are left out."""

    form: StandardForm
    rows: EqualRows
    terms: Terms
    loss: Loss

    @classmethod
    def of(cls, form: StandardForm, rows: EqualRows | None = None) -> Self:
        """Merge these groups of rows, or by default all equal rows."""
        rows = form.sample.equal_rows if rows is None else rows
        rows = rows.among(form.weights[rows.members] > 0)
        terms = replace(form.sample.terms.take(rows.leaders), weights=rows.sum(form.weights))
        return cls(form, rows, terms, form.loss.weighted(terms))

    def merge(self, alpha: Vector) -> Vector:
        """Each group's α: exactly at its bound, if that of every member is."""
        return np.where(self.rows.sum(alpha < self.form.loss_of().upper), self.rows.sum(alpha), self.loss.upper)

    def distribute(self, alpha: Vector) -> Vector:
        """Each row's α, in proportion to its weight. A group at its bound puts its members exactly at theirs."""
        return self.rows.distribute(alpha, self.form.weights, self.form.loss.alpha_scale)
