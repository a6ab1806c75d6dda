"""Which problems `smo` solves jointly, and which of those share a kernel cache."""

from typing import NamedTuple

import numpy as np

from svm_cvx.base.arrays import Indices, Matrix, Vector, append_columns, dense
from svm_cvx.base.threads import serial_blas
from svm_cvx.estimator.problems import Problems

_ONE_CACHE = 4000  # up to this many distinct rows, all classes share one cache
_GROUP = 1000  # roughly the rows in a group of classes; a larger class is a group of its own

# The sizes of the linear problems that `smo` solves jointly.
_FEW_ROWS = 30  # so few rows go through `solve`, whose result an estimator can round to a textbook's exact numbers
_MOST_ROWS = 3000  # the largest mean number of rows in a problem
_MANY_FEATURES = 400
_MOST_WIDE_ROWS = 500  # replaces `_MOST_ROWS` with more than `_MANY_FEATURES`
_PILOTED_ROWS = range(1300, 10_001)  # for a single pair of classes of this size, `overlaps_little` decides instead
_PILOT_ROWS = 1000  # the rows on which `overlaps_little` fits its least-squares classifier
_MOST_ERRORS_TIMES_ROWS = 4e5  # where `smo` and `newton` take about as long, for 4 to 256 features
_RIDGE = 1e-6  # relative to the diagonal; it keeps the least-squares system regular where features are dependent


class Grouping(NamedTuple):
    """The indices of some problems that form one batch, and whether they are solved jointly on one kernel cache."""

    problems: Indices
    fits_cache: bool


def is_small_linear(X: Matrix, problems: Problems) -> bool:
    """Return whether these linear problems are of a size at which `smo` is the quickest method, whatever their rows."""
    most_rows = _MOST_ROWS if X.shape[1] <= _MANY_FEATURES else _MOST_WIDE_ROWS
    return bool(len(problems.rows) > _FEW_ROWS and len(problems.rows) <= most_rows * len(problems))


def needs_pilot(X: Matrix, problem: Problems) -> bool:
    """Return whether the quickest method for this linear problem depends on how much its two classes overlap."""
    return len(problem.rows) in _PILOTED_ROWS and X.shape[1] <= _MANY_FEATURES


def overlaps_little(X: Matrix, problem: Problems) -> bool:
    """Return whether two classes overlap so little that `smo` is quicker than `newton`.

    SMO's time grows with the rows times the support vectors, while Newton's method is at its slowest where support
    vectors are few. Their number is estimated from the errors of a least-squares classifier on some of the rows.
    """
    pilot = np.linspace(0, len(problem.rows) - 1, _PILOT_ROWS).astype(np.intp)
    rows = dense(X[problem.rows[pilot]])
    signs = problem.y[pilot]
    with serial_blas(), np.errstate(all="ignore"):  # rows that overflow are refused later
        rows = append_columns(rows - rows.mean(axis=0), np.ones((len(rows), 1)))
        gram = rows.T @ rows
        ridge = _RIDGE * gram.diagonal()
        ridge[ridge == 0] = 1.0  # for a constant feature
        weights = np.linalg.solve(gram + np.diag(ridge), signs @ rows)
        errors = len(problem.rows) * np.mean(~(signs * (rows @ weights) > 0))
    return bool(errors * len(problem.rows) <= _MOST_ERRORS_TIMES_ROWS)


def cache_groups(problems: Problems, class_indices: Indices, counts: Vector, most_rows: int) -> list[Grouping]:
    """Return the batches of problems that share a kernel cache, the largest first.

    `class_indices` has each row's class, and `counts` each class's number of distinct rows. A cache holds `most_rows`.
    Neighbouring classes form groups, and the pairs of classes between the same two groups form a batch.
    """
    if counts.sum() <= min(_ONE_CACHE, most_rows):
        return [Grouping(np.arange(len(problems)), True)]
    group_size = max(min(_GROUP, most_rows // 4), 1)
    is_large = counts > group_size
    starts_group = (np.diff(np.cumsum(counts) // group_size) > 0) | is_large[:-1]
    group_of_class = np.append(0, np.cumsum(starts_group))
    rows_in_group = np.bincount(group_of_class, counts)

    group_of_row = group_of_class[class_indices[problems.rows]]
    first_group = np.minimum.reduceat(group_of_row, problems.bounds[:-1])
    second_group = np.maximum.reduceat(group_of_row, problems.bounds[:-1])
    cached_rows = rows_in_group[first_group] + np.where(first_group < second_group, rows_in_group[second_group], 0)

    batch_keys = first_group * len(rows_in_group) + second_group
    order = np.lexsort((batch_keys, -cached_rows))
    batches = np.split(order, 1 + np.flatnonzero(np.diff(batch_keys[order])))
    return [Grouping(members, bool(cached_rows[members[0]] <= most_rows)) for members in batches]
