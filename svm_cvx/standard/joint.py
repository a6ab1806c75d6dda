"""Many small problems on the rows of one sample, joined into a single sample.

The problems are, for example, the pairs of classes or the folds of a search. They share one cache of kernel values,
and each step of the solver and of the checker serves them all. Rows of different problems have the kernel value 0, so
the joint kernel matrix is block-diagonal.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from svm_cvx.base.arrays import Indices
from svm_cvx.base.segments import ONE_PROBLEM, ManySegments, Segments
from svm_cvx.data.duplicates import EqualRows
from svm_cvx.data.terms import Terms
from svm_cvx.kernels.cache import CachedRows, KernelCache
from svm_cvx.kernels.named import Kernel
from svm_cvx.standard.sample import Sample


@dataclass(frozen=True, eq=False)
class JointSample(Sample):
    """The sample of a batch, which a builder accepts in place of X.

    Its own X has two columns: the index of each row's problem, and the index of that row in the cache.
    """

    has_equal_rows: bool = True  # False if it is known that no problem has two equal rows

    @classmethod
    def on(cls, cache: KernelCache, kernel: Kernel, rows: Indices, sizes: Indices, has_equal_rows: bool) -> Self:
        """Return the batch in which problem k has the next `sizes[k]` of these `rows` of the cache."""
        cached = CachedRows(cache, rows, np.arange(len(sizes)).repeat(sizes))
        X = np.array([cached.problems, rows]).T
        return cls(X, Terms.uniform(len(rows)), kernel, cached=cached, has_equal_rows=has_equal_rows)

    def validated(self) -> Self:
        """Return this sample. The sample that filled the cache was validated already."""
        return self

    @cached_property
    def segments(self) -> Segments:
        problems = self.X[:, 0]
        if problems[-1] == 0:
            return ONE_PROBLEM
        # The rows are sorted by problem. These are the first term of each problem, and then the end of the last.
        return ManySegments(self.multiplicity * problems.searchsorted(np.arange(problems[-1] + 2)))

    @cached_property
    def equal_rows(self) -> EqualRows:
        if not self.has_equal_rows:
            return EqualRows.all_different(len(self))
        has_one_target = self.terms.targets.strides == (0,)  # that is, they are one broadcast number
        if self.multiplicity > 1 or not has_one_target:  # terms are then equal only if their targets are too
            return super().equal_rows
        problems, rows = self.X.T
        row_keys = problems * (rows.max() + 1) + rows
        return EqualRows.by_keys(2 * row_keys + (self.terms.signs > 0))  # the lowest bit of a key is the sign
