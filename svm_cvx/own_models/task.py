"""Whether a user's model classifies or is a regression, which decides what `predict` gives.

A classifier asks each row for a margin on the side of its label. A regression has real targets. Where the problem shows
neither clearly, the answer is None, and the user must say.
"""

from typing import Literal

import cvxpy as cp
import numpy as np

from svm_cvx.base.arrays import Indices, Vector
from svm_cvx.cvxpy_reader.translation import Translation
from svm_cvx.own_models.data_term import DataTerm

Task = Literal["classification", "regression"]

_DIGITS = 10  # to which two constants must agree, to count as one


def task_of(term: DataTerm, translation: Translation | None, scored: Indices) -> Task | None:
    """`scored` are the columns of the variables that make a score."""
    if translation is not None and (translation.side == "dual" or not term.arguments):
        return _of_standard_form(translation)
    if not term.arguments:
        return _of_dual(term.linear[scored])
    return of_data_term(term)


def of_data_term(term: DataTerm) -> Task | None:
    constants = np.concatenate([argument.u.constant for argument in term.arguments])
    is_two_sided = term.arguments[0].is_two_sided
    if (factors := term.factors()) is None:  # as with many classes, whose margins are 0, 1 or 1/(k − 1)
        if _distinct(np.abs(constants)) > 3:
            return "regression" if is_two_sided else None
        return None if is_two_sided and _distinct(np.abs(constants)) > 1 else "classification"
    all_factors = np.concatenate(factors)
    targets = -constants / all_factors
    has_labels = any(own.min() < 0 < own.max() for own in factors)
    if has_labels and (not is_two_sided or _distinct(np.abs(constants)) == 1):
        return "classification"
    if _distinct(np.abs(targets)) > 2:
        has_one_sign = not all_factors.min() < 0 < all_factors.max()
        return "regression" if is_two_sided or has_one_sign or term.has_rows_on_both_sides(factors) else None
    if _distinct(np.abs(targets)) > 1:  # such as the labels 0 and 1, which a sign would not tell apart
        return None
    if targets.any():
        return "classification"
    return None if is_two_sided or isinstance(term.arguments[0].owner, cp.exp) else "classification"


def _of_standard_form(translation: Translation) -> Task | None:
    form = translation.form
    if not translation.has_training_rows:
        return None
    if form.has_tube:
        centres = (form.targets[::2] - form.targets[1::2]) / 2
        return _of_targets(centres)
    return "classification" if translation.side == "dual" or _distinct(np.abs(form.targets)) == 1 else None


def _of_dual(linear: Vector) -> Task | None:
    """The objective's coefficients are the targets of a regression, and all equal in a classifier."""
    return _of_targets(linear) if linear.any() and (linear.min() < 0 < linear.max() or np.ptp(linear) == 0) else None


def _of_targets(targets: Vector) -> Task | None:
    count = _distinct(np.abs(targets))
    return "classification" if count == 1 else "regression" if count > 2 else None


def _distinct(values: Vector) -> int:
    return len(np.unique(np.round(values / (np.abs(values).max() or 1.0), _DIGITS)))
