"""The inference of whether a user's model classifies or is a regression, which decides what `predict` returns.

Each row of the data term is  factor·f(x) + constant, and its *target* −constant/factor is the score at which it is 0.
In a classifier, such as `pos(1 - multiply(y, X @ w + b))`, the factors have both signs and the targets are ±1. In a
regression, such as `abs(X @ w + b - y)`, the targets take many values.

Where the problem shows neither clearly, the answer is None, and the user must give `task=`.
"""

from typing import Literal

import cvxpy as cp
import numpy as np

from svm_cvx.base.arrays import Indices, Vector
from svm_cvx.cvxpy_reader.translation import Translation
from svm_cvx.own_models.data_term import DataTerm

Task = Literal["classification", "regression"]

_DIGITS = 10  # two constants count as equal if they agree to this many digits, relative to the largest
_MOST_MARGINS = 3  # the distinct constants in a model of k classes: 0, 1 and 1/(k − 1)


def task_of(term: DataTerm, translation: Translation | None, scored: Indices) -> Task | None:
    """Return the model's task, or None. `scored` holds the columns of z that the user's score depends on."""
    if translation is not None and (translation.side == "dual" or not term.arguments):
        return _of_standard_form(translation)
    if not term.arguments:
        return _of_dual(term.linear[scored])
    return of_data_term(term)


def of_data_term(term: DataTerm) -> Task | None:
    """Return the task that a data term shows, or None. The data term must have been found."""
    constants = np.concatenate([argument.u.constant for argument in term.arguments])
    constant_count = _count_distinct(np.abs(constants))
    is_two_sided = term.arguments[0].is_two_sided
    factors = term.factors()
    if factors is None:  # as with many classes; only the constants are left to go by
        if constant_count > _MOST_MARGINS:
            return "regression" if is_two_sided else None
        return None if is_two_sided and constant_count > 1 else "classification"

    has_labels = any(_has_both_signs(own) for own in factors)
    if has_labels and (not is_two_sided or constant_count == 1):
        return "classification"
    all_factors = np.concatenate(factors)
    targets = -constants / all_factors
    target_count = _count_distinct(np.abs(targets))
    if target_count > 2:
        is_regression = is_two_sided or not _has_both_signs(all_factors) or term.has_rows_on_both_sides(factors)
        return "regression" if is_regression else None
    if target_count == 2:  # such as the labels 0 and 1, which the sign of a score would not tell apart
        return None
    if targets.any():
        return "classification"
    # All targets are 0, as in a one-class model. With exp(score), the model could also be a Poisson regression.
    return None if is_two_sided or isinstance(term.arguments[0].owner, cp.exp) else "classification"


def _of_standard_form(translation: Translation) -> Task | None:
    """Return the task that the terms of the standard form show, or None."""
    form = translation.form
    if not translation.has_training_rows:
        return None
    if form.has_tube:
        centres = (form.targets[::2] - form.targets[1::2]) / 2
        return _of_targets(centres)
    return "classification" if translation.side == "dual" or _count_distinct(np.abs(form.targets)) == 1 else None


def _of_dual(linear: Vector) -> Task | None:
    """Return the task of a dual from its linear term, which is all equal in a classifier and ±y in a regression."""
    if linear.any() and (_has_both_signs(linear) or np.ptp(linear) == 0):
        return _of_targets(linear)
    return None


def _of_targets(targets: Vector) -> Task | None:
    count = _count_distinct(np.abs(targets))
    if count == 1:
        return "classification"
    return "regression" if count > 2 else None


def _has_both_signs(values: Vector) -> bool:
    return bool(values.min() < 0 < values.max())


def _count_distinct(values: Vector) -> int:
    return len(np.unique(np.round(values / (np.abs(values).max() or 1.0), _DIGITS)))
