"""The base class of the one-class SVM and the ball, which fit a boundary around most of some unlabelled rows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from svm_cvx.base.arrays import Indices, constant, read_only
from svm_cvx.data import validation
from svm_cvx.explain.far_rows import far_rows_warning
from svm_cvx.reduction.textbook import Textbook
from svm_cvx.standard.sample import Sample

OUTSIDE_AND_INSIDE = read_only(np.array([-1, 1]))  # the labels that these models predict
INSIDE_ON_OUTSIDE = ("inside", "on the boundary", "outside")  # the kinds of row in `Solution.to_pandas`


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Unlabelled(Textbook):
    """A problem without labels, in which at most a fraction ν of the rows ends outside the boundary.

    b is in the objective, so it cannot absorb a shift of the rows, and the sample's `may_shift` stays false.
    """

    nu: float

    parameter_names = ("nu",)

    def warnings(self, values: Any, where: str, rows: Indices | None) -> list[str]:
        verdict = values.verdict
        far_rows = far_rows_warning(self.standard_form, verdict.answer, verdict.measured, values.support, self.nu, rows)
        return super().warnings(values, where, rows) + ([far_rows] if far_rows else [])


def without_labels(sample: Sample, sample_weight: Any) -> Sample:
    """Return the sample with these weights and with targets of 0. Its signs stay +1."""
    weights = validation.some_weights(sample_weight, len(sample))
    return replace(sample, terms=replace(sample.terms, targets=constant(0.0, len(sample)), weights=weights))
