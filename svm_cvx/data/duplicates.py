"""The detection of equal rows, by hashing."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np
from scipy import sparse

from svm_cvx import core
from svm_cvx.base.arrays import Indices, Matrix, Vector, even_tiles, terms_per_row, tiles
from svm_cvx.data.own_rows import OwnRows
from svm_cvx.data.rows import Block, Rows

_MIXER = np.uint64(0x9E3779B97F4A7C15)  # 2⁶⁴ divided by the golden ratio, the usual multiplier of Fibonacci hashing
_ENTRIES_AT_ONCE = 2**15  # so few entries are hashed at a time that the temporary arrays stay in the processor's cache
_ENTRIES_COPIED = 2**19  # so many entries are copied at a time, where each piece has the overhead of a sparse matrix


def fingerprints(X: Matrix) -> Vector:
    """Return a 64-bit hash of each row. Rows that only a kernel function can read all count as different."""
    if isinstance(X, OwnRows):
        return np.arange(X.shape[0], dtype=np.uint64)
    keys = _keys_of_columns(X.shape[1])
    hashes = np.empty(X.shape[0], np.uint64)
    if sparse.issparse(X):
        for span in even_tiles(X.shape[0], 1 + _ENTRIES_COPIED * X.shape[0] // (1 + X.nnz)):
            pointers = X.indptr[span.start : span.stop + 1]
            stored = slice(pointers[0], pointers[-1])
            arrays = _mixed(X.data[stored]), X.indices[stored], pointers - pointers[0]
            hashes[span] = sparse.csr_array(arrays, shape=(len(pointers) - 1, X.shape[1])) @ keys
        return hashes
    for span in tiles(len(X), 1 + _ENTRIES_AT_ONCE // X.shape[1]):
        if core.loops:
            core.loops.hash_rows(np.ascontiguousarray(X[span], np.float64), keys, hashes[span])
        else:
            hashes[span] = _mixed(X[span]) @ keys
    return hashes


def _fingerprints_of(block: Block) -> Vector:
    return fingerprints(block.load())


@lru_cache(maxsize=4)
def _keys_of_columns(count: int) -> Vector:
    """Return an odd pseudo-random multiplier for each column."""
    return _mixed(np.arange(1.0, count + 1)) | 1


def _mixed(values: Vector) -> Vector:
    """Return a hash of each value. 0 is mapped to 0, so a row has the same hash whether it is dense or sparse."""
    bits = np.add(values, 0.0, dtype=np.float64).view(np.uint64)  # the sum turns −0 into 0
    bits ^= bits >> 32
    bits *= _MIXER
    bits ^= bits >> 29
    return bits


@dataclass(frozen=True, eq=False)
class EqualRows:
    """Rows, sorted into groups of equal ones."""

    members: Indices  # the rows that are grouped, which may be only some of all rows
    groups: Indices  # the group of each member
    leaders: Indices  # a representative row for each group

    @classmethod
    def of(cls, X: Matrix, *columns: Vector) -> Self:
        """Group the rows that are equal both in X and in the extra `columns`."""
        keys = fingerprints(X)
        parts = [X]
        if columns:
            parts.append(np.column_stack(columns))
            keys += _MIXER * fingerprints(parts[1])
        equal = cls.by_keys(keys)
        if len(equal) == len(keys):
            return equal
        # Compare each row with its group's leader. If two different rows share a hash, give up on grouping.
        [repeats] = (equal.leaders[equal.groups] != equal.members).nonzero()
        originals = equal.leaders[equal.groups[repeats]]
        spans = tiles(len(repeats), 1 + _ENTRIES_COPIED // (1 + terms_per_row(X)))
        have_collided = any((part[repeats[span]] != part[originals[span]]).sum() for span in spans for part in parts)
        return cls.all_different(len(keys)) if have_collided else equal

    @classmethod
    def of_streamed(cls, rows: Rows, *columns: Vector) -> Self:
        """Group rows in chunks as `of` does, but by their hashes alone, since comparing rows would mean moving them.

        A collision of hashes would go unnoticed, so no certificate may depend on this grouping.
        """
        keys = np.concatenate(list(rows.scan(_fingerprints_of)))
        return cls.by_keys(keys + _MIXER * fingerprints(np.column_stack(columns)))

    @classmethod
    def by_keys(cls, keys: Vector) -> Self:
        """Group the rows that have the same integer key. A group's leader is its last row.

        The groups are in the order of their leaders, which keeps the sample's locality in memory.
        """
        rows = np.arange(len(keys))
        if core.loops:
            groups, leaders = np.empty_like(rows), np.empty_like(rows)
            leaders = leaders[: core.loops.group_by_keys(keys.astype(np.uint64, copy=False), groups, leaders)]
        else:
            _, from_end, places = np.unique(keys[::-1], return_index=True, return_inverse=True)
            leaders, groups = np.unique(rows[::-1][from_end][places[::-1]], return_inverse=True)
        return cls(rows, groups, leaders) if len(leaders) < len(rows) else cls.all_different(len(keys))

    @classmethod
    def all_different(cls, rows: int) -> Self:
        each = np.arange(rows)
        return cls(each, each, each)

    def __len__(self) -> int:
        return len(self.leaders)

    def repeated(self, times: int) -> "EqualRows":
        """Return the groups of terms, where each row has `times` terms. The kth terms of equal rows are equal."""
        fields = (self.members, self.groups, self.leaders)
        return EqualRows(*((times * indices[:, None] + np.arange(times)).ravel() for indices in fields))

    def among(self, is_kept: Vector) -> "EqualRows":
        """Return the groups of only those members that `is_kept` marks. A leader need not be among the kept members."""
        if is_kept.all():
            return self
        used, groups = np.unique(self.groups[is_kept], return_inverse=True)
        return EqualRows(self.members[is_kept], groups, self.leaders[used])

    def sum(self, values: Vector) -> Vector:
        """Sum the values over each group. `values` has an entry for every row, whether it is a member or not."""
        return np.bincount(self.groups, values[self.members], len(self))

    def distribute(self, totals: Vector, sizes: Vector, scale: float = 1.0) -> Vector:
        """Divide each group's total among its members, in proportion to their `sizes`. Other rows get 0.

        If a total is exactly scale·Σsizes, each member gets exactly scale·size. So an α at its bound stays at its
        bound.
        """
        values = np.zeros(len(sizes))
        wholes = scale * self.sum(sizes)
        fractions = totals / np.where(wholes > 0, wholes, 1)
        values[self.members] = fractions[self.groups] * (scale * sizes[self.members])
        return values
