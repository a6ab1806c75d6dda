"""Which problems share a kernel cache: all of them, or on many rows those between two groups of classes."""

from typing import NamedTuple

import numpy as np

from svm_cvx.base.arrays import Indices, Vector
from svm_cvx.estimator.problems import Problems

_ONE_CACHE = 4000  # rows: all classes of so few share one
_GROUP = 1000  # rows of a group of classes, roughly; a larger class is a group of its own


class Grouping(NamedTuple):
    problems: Indices
    fits_cache: bool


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
