"""A training problem as plain data."""

import math
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from svm_cvx.base.arrays import Indices, Matrix, Vector
from svm_cvx.data.loss import Loss
from svm_cvx.data.restrictions import Restrictions
from svm_cvx.data.sample import Sample


@dataclass(frozen=True, eq=False, repr=False)
class SVM:
    """The public `Formulation` extends this, so a problem made from one by `replace` is one as well."""

    sample: Sample
    C: float  # inf for the hard margin
    p: float
    side: Literal["primal", "dual"]
    restrictions: Restrictions

    @property
    def is_hard(self) -> bool:
        return math.isinf(self.C)

    @property
    def name(self) -> str:
        if self.is_hard:
            return f"hard {self.side}"
        return f"soft {self.side} (C={self.C:g}, p={self.p:g})"

    def loss(self, rows: Indices | slice = slice(None)) -> Loss:
        return Loss(self.C * self.sample.weights[rows], self.p)

    def shared_out(self, merged: Vector, weights: Vector, groups: Indices, rows: Indices) -> Vector:
        """The α of `rows`, from that of their `groups`: as a share of the cost, so that a bound stays exact."""
        unit = 1.0 if self.is_hard or self.C == 0 else self.C
        return (merged / (unit * weights))[groups] * (unit * self.sample.weights[rows])

    def on_rows(self, X: Matrix, signs: Vector, weights: Vector) -> Self:
        """The same linear problem on other rows, which `sample.rows` has measured from its origin."""
        sample = Sample(X, signs, weights, np.array([-1, 1]), "linear", self.sample.fit_intercept, may_shift=False)
        return replace(self, sample=sample)
