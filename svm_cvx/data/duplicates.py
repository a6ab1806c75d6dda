"""Finding rows that repeat."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from svm_cvx.base.arrays import Indices, Matrix, Vector, tiles
from svm_cvx.data.own_rows import OwnRows

_MIXER = np.uint64(0x9E3779B97F4A7C15)
_AT_ONCE = 2**15  # entries, so that the temporary arrays stay in the cache


def fingerprints(X: Matrix) -> Vector:
    """A 64-bit hash of each row. Rows that only a kernel function can read all count as different."""
    if isinstance(X, OwnRows):
        return np.arange(X.shape[0], dtype=np.uint64)
    keys = _mixed(np.arange(1.0, X.shape[1] + 1)) | 1
    if sparse.issparse(X):
        return sparse.csr_array((_mixed(X.data), X.indices, X.indptr), shape=X.shape) @ keys
    spans = tiles(max(len(X), 1), 1 + _AT_ONCE // X.shape[1])
    return np.concatenate([_mixed(X[span]) @ keys for span in spans])


def _mixed(values: Vector) -> Vector:
    bits = np.add(values, 0.0, dtype=np.float64).view(np.uint64)  # the sum turns −0 into 0
    bits ^= bits >> 32
    bits *= _MIXER
    bits ^= bits >> 29
    return bits


@dataclass(frozen=True, eq=False)
class EqualRows:
    """Rows, sorted into groups of equal ones."""

    members: Indices
    groups: Indices  # of each member
    leaders: Indices  # a row for each group

    @classmethod
    def of(cls, X: Matrix, *columns: Vector) -> Self:
        """Group the rows that are equal both in X and in the extra `columns`."""
        rows, keys = np.arange(X.shape[0]), fingerprints(X)
        if np.diff(np.sort(keys)).all():
            return cls.all_different(len(rows))
        beside = np.column_stack([*columns] or [np.zeros(X.shape[0])])
        keys, groups = np.unique(keys + _MIXER * fingerprints(beside), return_inverse=True)
        leaders = np.empty(len(keys), np.intp)
        leaders[groups] = rows
        repeats = np.flatnonzero(leaders[groups] != rows)
        originals = leaders[groups[repeats]]
        if len(repeats) and any((part[repeats] != part[originals]).sum() for part in (X, beside)):  # hashes collided
            return cls.all_different(len(rows))
        order = np.argsort(leaders)  # keep the sample's order, and with it its locality in memory
        return cls(rows, np.argsort(order)[groups], leaders[order])

    @classmethod
    def all_different(cls, rows: int) -> Self:
        return cls(np.arange(rows), np.arange(rows), np.arange(rows))

    def __len__(self) -> int:
        return len(self.leaders)

    def repeated(self, times: int) -> "EqualRows":
        """Return the groups of terms, where each row has `times` terms. The kth terms of equal rows are equal."""
        fields = (self.members, self.groups, self.leaders)
        return EqualRows(*((times * indices[:, None] + np.arange(times)).ravel() for indices in fields))

    def among(self, is_kept: Vector) -> "EqualRows":
        """The groups of some members only."""
        if is_kept.all():
            return self
        used, groups = np.unique(self.groups[is_kept], return_inverse=True)
        return EqualRows(self.members[is_kept], groups, self.leaders[used])

    def sum(self, values: Vector) -> Vector:
        """Sum the values over each group. They are given for all rows, members or not."""
        return np.bincount(self.groups, values[self.members], len(self))

    def distribute(self, totals: Vector, sizes: Vector, scale: float = 1.0) -> Vector:
        """Divide each group's total among its rows, in proportion to their `sizes`. Other rows get 0.

        A total of exactly scale·Σsizes gives each row exactly scale·size.
        """
        values = np.zeros(len(sizes))
        wholes = scale * self.sum(sizes)
        values[self.members] = (totals / np.where(wholes > 0, wholes, 1))[self.groups] * (scale * sizes[self.members])
        return values
