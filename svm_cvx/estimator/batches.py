"""Which problems `smo` solves jointly, and which of those share a kernel cache."""

from typing import NamedTuple

import numpy as np

from svm_cvx.base.arrays import Indices, Matrix, Vector, append_columns, dense
from svm_cvx.base.threads import serial_blas
from svm_cvx.estimator.problems import Problems

_ONE_CACHE = 4000  # rows: all classes of so few share one
_GROUP = 1000  # rows of a group of classes, roughly; a larger class is a group of its own

# The sizes of linear problems.
_FEW_ROWS = 30  # a textbook's example goes through the search, whose result an estimator can round to few digits
_MOST_ROWS = 3000  # in a problem, on average
_MANY_FEATURES = 400
_MOST_WIDE_ROWS = 500  # replaces `_MOST_ROWS` with more than `_MANY_FEATURES`
_PILOTED_ROWS = range(1300, 10_001)  # replaces `_MOST_ROWS` for one pair of classes, if the pilot agrees
_PILOT_ROWS = 1000
_MOST_ERRORS_TIMES_ROWS = 4e5  # where the two methods take about as long, for 4 to 256 features
_RIDGE = 1e-6  # of the diagonal, for features that depend on each other


class Grouping(NamedTuple):
    problems: Indices
    fits_cache: bool


def is_small_linear(X: Matrix, problems: Problems) -> bool:
    """Whether `smo` is the quickest on these linear problems, whatever their rows are."""
    most_rows = _MOST_ROWS if X.shape[1] <= _MANY_FEATURES else _MOST_WIDE_ROWS
    return bool(len(problems.rows) > _FEW_ROWS and problems.sizes.mean() <= most_rows)


def needs_pilot(X: Matrix, problem: Problems) -> bool:
    """Whether the quickest method for this linear problem of two classes depends on how much they overlap."""
    return len(problem.rows) in _PILOTED_ROWS and X.shape[1] <= _MANY_FEATURES


def overlaps_little(X: Matrix, problem: Problems) -> bool:
    """Whether two classes overlap so little that `smo` is quicker than `newton`.

    SMO's time grows with the rows times the support vectors, while Newton's method is at its slowest where those are
    few. The errors of a least-squares classifier on some of the rows stand for the support vectors.
    """
    pilot = np.linspace(0, len(problem.rows) - 1, _PILOT_ROWS).astype(np.intp)
    rows = dense(X[problem.rows[pilot]])
    signs = problem.y[pilot]
    with serial_blas(), np.errstate(all="ignore"):  # rows that overflow are refused later
        rows = append_columns(rows - rows.mean(axis=0), np.ones((len(rows), 1)))
        gram = rows.T @ rows
        weights = np.linalg.solve(gram + np.diag(_RIDGE * gram.diagonal() + (gram.diagonal() == 0)), signs @ rows)
        errors = len(problem.rows) * np.mean(~(signs * (rows @ weights) > 0))
    return bool(errors * len(problem.rows) <= _MOST_ERRORS_TIMES_ROWS)


def cache_groups(problems: Problems, places: Indices, counts: Vector, most_rows: int) -> list[Grouping]:
    """The largest first. `places` has each row's class, and `counts` each class's number of distinct rows."""
    if counts.sum() <= min(_ONE_CACHE, most_rows):
        return [Grouping(np.arange(len(problems)), True)]
    size = max(min(_GROUP, most_rows // 4), 1)
    is_large = counts > size
    groups = np.append(0, np.cumsum((np.diff(np.cumsum(counts) // size) > 0) | is_large[:-1]))
    of_rows, totals = groups[places[problems.rows]], np.bincount(groups, counts)
    low, high = (extreme.reduceat(of_rows, problems.bounds[:-1]) for extreme in (np.minimum, np.maximum))
    rows, keys = totals[low] + totals[high] * (low < high), low * len(totals) + high
    order = np.lexsort((keys, -rows))
    sharing = np.split(order, 1 + np.flatnonzero(np.diff(keys[order])))
    return [Grouping(each, bool(rows[each[0]] <= most_rows)) for each in sharing]
