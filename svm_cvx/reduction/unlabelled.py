"""What the problems for one class share: rows without labels, a fraction ν of outliers, and a boundary."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from svm_cvx.base.arrays import Indices, constant, read_only
from svm_cvx.data import validation
from svm_cvx.explain.far_rows import far_rows_warning
from svm_cvx.reduction.textbook import Textbook
from svm_cvx.standard.sample import Sample

OUTSIDE_AND_INSIDE = read_only(np.array([-1, 1]))
INSIDE_ON_OUTSIDE = ("inside", "on the boundary", "outside")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Unlabelled(Textbook):
    """b is in the objective, so the rows are never shifted: that would change the problem."""

    nu: float

    parameter_names = ("nu",)

    def warnings(self, values: Any, where: str, rows: Indices | None) -> list[str]:
        verdict = values.verdict
        far_rows = far_rows_warning(self.standard_form, verdict.answer, verdict.measured, values.support, self.nu, rows)
        return super().warnings(values, where, rows) + ([far_rows] if far_rows else [])


def without_labels(sample: Sample, sample_weight: Any) -> Sample:
    """The sample with these weights, signs that are all +1, and targets of 0."""
    weights = validation.some_weights(sample_weight, len(sample))
    return replace(sample, terms=replace(sample.terms, targets=constant(0.0, len(sample)), weights=weights))
