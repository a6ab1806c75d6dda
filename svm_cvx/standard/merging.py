"""Merging equal rows into one, and splitting its α among them again. Equal rows would make linear systems singular."""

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
    """One term for each group of equal rows, with the sum of their weights. Rows of weight zero are left out."""

    form: StandardForm
    rows: EqualRows
    terms: Terms
    loss: Loss

    @classmethod
    def of(cls, form: StandardForm, rows: EqualRows | None = None) -> Self:
        """Merge the given groups of rows, or by default all equal rows."""
        rows = form.sample.equal_rows if rows is None else rows
        rows = rows.among(form.weights[rows.members] > 0)
        terms = form.sample.terms
        if len(rows) < len(terms):
            terms = replace(terms.take(rows.leaders), weights=rows.sum(form.weights))
        return cls(form, rows, terms, form.loss.weighted(terms))

    @property
    def merges_nothing(self) -> bool:
        """Whether each term is a group of its own."""
        return len(self.rows) == len(self.form.sample)

    def merge(self, alpha: Vector) -> Vector:
        """Return each group's sum of α. If every member is at its bound, the sum is exactly the group's bound."""
        members_below_bound = self.rows.sum(alpha < self.form.loss_of().upper)
        return np.where(members_below_bound, self.rows.sum(alpha), self.loss.upper)

    def distribute(self, alpha: Vector) -> Vector:
        """Split each group's α in proportion to the weights. A group at its bound puts each member at its own."""
        if self.merges_nothing:
            return alpha.copy()
        return self.rows.distribute(alpha, self.form.weights, self.form.loss.alpha_scale)
