"""The validated training sample."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from svm_cvx.base.arrays import Indices, Matrix, Vector, entries, entries_per_row, read_only, tiles
from svm_cvx.base.errors import InputError, UnsupportedError
from svm_cvx.base.limits import require_memory
from svm_cvx.base.segments import ONE_PROBLEM, Segments
from svm_cvx.data import validation
from svm_cvx.data.borrowed import Borrowed
from svm_cvx.data.duplicates import EqualRows
from svm_cvx.data.own_rows import OwnRows
from svm_cvx.data.row_view import RowView
from svm_cvx.data.rows import Rows, far_origin
from svm_cvx.data.sources import rows_of
from svm_cvx.data.terms import Terms, by_row, multiplicity
from svm_cvx.kernels import named
from svm_cvx.kernels.cache import CachedRows, KernelCache
from svm_cvx.kernels.definiteness import examine_kernel, is_tested_whole
from svm_cvx.kernels.embedding import Embedding
from svm_cvx.kernels.functions import rows_for
from svm_cvx.kernels.named import Kernel
from svm_cvx.kernels.partition import partitioned
from svm_cvx.kernels.precise import precise_sums
from svm_cvx.kernels.repeated import RepeatedRows
from svm_cvx.kernels.stored import MOST_COPIED
from svm_cvx.kernels.streamed import StreamedRows

_COPY_UP_TO = 250_000  # a linear problem's X with more entries is used in place, since a copy would be slow
_CONVERT_UP_TO = 2**21  # replaces `_COPY_UP_TO` if X is not contiguous, since every pass then gains from a copy
_ROWS_AT_ONCE = 2**17  # the kernel sums of so many rows are computed together, which limits the temporary arrays


@dataclass(frozen=True, eq=False)
class Sample:
    """Rows with their terms. What is derived from them is cached here, and so serves every C.

    Its length and all indices count terms. Only X and `single` have each row once.
    """

    X: Matrix  # or `OwnRows` for a kernel function, or a `RowView` for a large X with an RBF or polynomial kernel
    terms: Terms
    kernel: Kernel = "linear"
    may_shift: bool = False  # whether rows may be measured from another origin: only an offset can absorb that
    feature_names: tuple[str, ...] | None = None
    repaired: Embedding | None = None  # what is trained on, where round-off has spoilt the user's kernel
    notes: tuple[str, ...] = ()  # for every report: the repair, and what is assumed of the kernel
    is_vouched: bool = False  # whether the user has said that the kernel is positive semidefinite
    is_semidefinite: bool = True  # False if that is not known, so that nothing can be certified
    centre: Vector | None = None  # if given, a linear problem is posed on X − centre
    target_errors: Vector | None = None  # how far round-off can have moved each target, if at all
    cached: CachedRows | None = None  # the rows of X, for the length of a solve that keeps their kernel values
    column_norms: Vector | None = None  # each column's largest magnitude, if found once for many problems
    borrowed: Borrowed | None = None  # if X is the user's own array

    @classmethod
    def of(cls, X: Any, kernel: Any, may_change: bool = True) -> Self:
        """Return the user's rows with uniform terms. The costly checks of their values are left to `validated`.

        `may_change` says whether the user can change X while the sample is in use. If not, X needs no copy.
        """
        if isinstance(X, cls):
            return X
        names = validation.column_names(X)
        is_vouched = isinstance(kernel, named.psd_wrap)
        X, kernel = _rows_and_kernel(X, kernel, may_change)
        names = None if kernel == "precomputed" else names
        borrowed = None
        if _is_used_in_place(X, kernel, is_vouched):
            X = read_only(X)
            borrowed = Borrowed.of(X)
            X = RowView(X) if isinstance(kernel, named.RBF | named.Polynomial) else X
        else:
            X = _protected(X, may_change)
        return cls(X, Terms.uniform(X.shape[0]), kernel, feature_names=names, is_vouched=is_vouched, borrowed=borrowed)

    def require_unchanged(self) -> None:
        if self.borrowed is not None:
            self.borrowed.require_unchanged()

    def validated(self) -> Self:
        if len(self) == 0:
            raise InputError("X has no rows. Give at least one.")
        if self.is_linear:
            if not self.is_streamed:  # streamed rows are checked by their first pass
                _ = self.rows.column_norms
            return self
        self._require_kernel_values()
        if named.is_psd_by_construction(self.kernel):
            return self
        found = examine_kernel(self.single.embedding, self.is_vouched)
        return replace(self, repaired=found.repaired, notes=found.notes, is_semidefinite=found.is_semidefinite)

    def with_cache(self, most_bytes: float = math.inf) -> Self:
        equal = self.single.equal_rows
        cache = self._new_cache(equal.leaders, most_bytes)
        cached = replace(self, cached=CachedRows(cache, equal.groups, np.zeros(len(equal.groups), np.intp)))
        vars(cached)["equal_rows"] = self.equal_rows  # spares a second search
        return cached

    def cached_rows(self, terms: Indices) -> CachedRows:
        """Return the rows of these terms: in the sample's cache if it has one, or else in a new cache of their own."""
        rows = terms // self.multiplicity
        if self.cached is not None:
            return self.cached.take(rows)
        distinct, places = np.unique(rows, return_inverse=True)
        return CachedRows(self._new_cache(distinct), places, np.zeros(len(places), np.intp))

    def _new_cache(self, rows: Indices, most_bytes: float = math.inf) -> KernelCache:
        return KernelCache(self.single.embedding.take(rows), entries_per_row(self.X), most_bytes)

    def take(self, rows: Indices) -> Self:
        """Return the sample of these rows only. Each row must have one term."""
        if isinstance(self.X, RowView):
            X = self.X.view_of(rows)
            borrowed = self.borrowed
        else:
            X = self.X[rows][:, rows] if self.kernel == "precomputed" else self.X[rows]
            borrowed = None
        repaired = None if self.repaired is None else self.repaired.take(rows)
        cached = None if self.cached is None else self.cached.take(rows)
        return replace(self, X=X, terms=self.terms.take(rows), repaired=repaired, cached=cached, borrowed=borrowed)

    def sums_with_errors(self, coefficients: Vector) -> tuple[Vector, Vector]:
        """Σⱼ coefficientⱼ·K(xᵢ, xⱼ) for every row, and each sum's error. Each row must have one term."""
        # A cache has merged equal rows already. Streamed ones are only known by their hashes, which prove nothing.
        if self.cached is not None or self.is_streamed:
            used = coefficients != 0
            return self.embedding.sums_with_errors(self.embedding.take(used), coefficients[used])
        # Equal rows need one value, and the support vectors' own matrix is symmetric.
        equal = self.equal_rows
        embedding = self.embedding
        merged = equal.sum(coefficients)
        used = merged != 0
        support = embedding.take(equal.leaders[used])
        results = np.empty((2, len(equal)))
        of_support = merged[used]
        results[:, used] = support.sums_with_errors(support, of_support)
        for span in tiles(len(equal), _ROWS_AT_ONCE):
            others = span.start + np.flatnonzero(~used[span])
            results[:, others] = embedding.take(equal.leaders[others]).sums_with_errors(support, of_support)
        return results[0, equal.groups], results[1, equal.groups]

    def precise_sums(self, rows: Indices, coefficients: Vector, offset: float = 0.0) -> tuple[Vector, Vector]:
        """Σⱼ coefficientⱼ·K(xᵢ, xⱼ) + offset for these rows, in extended precision, and each sum's error."""
        rows, places = np.unique(rows // self.multiplicity, return_inverse=True)
        coefficients = by_row(coefficients, self.multiplicity)
        sums, errors = precise_sums(self.kernel, self.rows_at, self.single.embedding, rows, coefficients, offset)
        return sums[places], errors[places]

    def rows_at(self, indices: Indices) -> Matrix:
        """Return the rows of X at these indices, in memory. They count rows, not terms."""
        if not self.is_streamed:
            self.require_unchanged()
            return self.X[indices]
        distinct, places = np.unique(indices, return_inverse=True)
        return self._rows_of_X.take(distinct)[places]

    @cached_property
    def _rows_of_X(self) -> Rows:
        return rows_of(self.X, Terms.uniform(self.X.shape[0]), np.zeros(self.X.shape[1]))

    def has_kernel_matrix_of(self, other: Self) -> bool:
        """Return whether two samples' kernel matrices act alike on a random vector: functions compare only by value."""
        if len(self) != len(other):
            return False
        norms = np.sqrt(np.abs(self.embedding.diagonal))
        probe = np.random.default_rng(0).normal(size=len(self)) / np.where(norms > 0, norms, 1)
        (ours, our_errors), (theirs, their_errors) = (
            sample.embedding.sums_with_errors(sample.embedding, probe) for sample in (self, other)
        )
        return bool((np.abs(ours - theirs) <= our_errors + their_errors).all())

    def _require_kernel_values(self) -> None:
        if self.is_streamed:
            _ = self.rows.column_norms  # refuses NaN and inf
        elif not isinstance(self.X, OwnRows):
            validation.require_finite(self.X)
        if self.kernel == "precomputed" and self.X.shape[0] != self.X.shape[1]:
            raise InputError(
                f"A precomputed kernel must be square, but X has shape {self.X.shape}. "
                "Pass the kernel matrix of the training rows."
            )
        if self.kernel == "precomputed" and sparse.issparse(self.X):
            require_memory(8 * self.X.shape[0] ** 2, "The dense kernel matrix", "Pass the kernel as a function.")
        with np.errstate(over="ignore", invalid="ignore"):
            if not np.abs(self.embedding.diagonal).max() <= validation.LARGEST_VALUE:
                raise InputError("The kernel's values overflow. Rescale the features, or lower gamma.")

    def __len__(self) -> int:
        return len(self.terms)

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of terms and of features."""
        return len(self), self.X.shape[1]

    @cached_property
    def multiplicity(self) -> int:
        return multiplicity(self.X, self.terms)

    @property
    def segments(self) -> Segments:
        """The division of the terms into problems. Only a `JointSample` has several."""
        return ONE_PROBLEM

    @property
    def single(self) -> Self:
        """The sample with only the first term of each row."""
        return self if self.multiplicity == 1 else self._first_terms

    @cached_property
    def _first_terms(self) -> Self:
        return replace(self, terms=self.terms.take(slice(None, None, self.multiplicity)), target_errors=None)

    @property
    def is_linear(self) -> bool:
        return self.kernel == "linear"

    @property
    def is_streamed(self) -> bool:
        return validation.is_streamed(self.X)

    @cached_property
    def rows(self) -> Rows:
        """The rows of a linear problem."""
        origin = np.zeros(self.X.shape[1])
        if self.is_linear and self.may_shift:
            origin = far_origin(self.X[:1000].compute() if validation.is_dask(self.X) else self.X)
        rows = rows_of(self.X, self.terms, origin, self.centre)
        if self.column_norms is not None and self.centre is None and not origin.any():
            vars(rows)["column_norms"] = self.column_norms  # spares a pass
        return rows

    @property
    def stored_rows(self) -> Rows:
        """`rows`, from the user's origin: a proof is about the values as given, which a shift would round."""
        return rows_of(self.X, self.terms, np.zeros(self.X.shape[1]), self.centre)

    @cached_property
    def equal_rows(self) -> EqualRows:
        """The terms with the same features, sign and target."""
        if self.multiplicity > 1:
            return self.single.equal_rows.repeated(self.multiplicity)
        if self.kernel == "precomputed" or self.repaired is not None:  # a repair sets equal rows apart
            return EqualRows.all_different(len(self))
        if self.is_streamed:
            return EqualRows.of_streamed(self._rows_of_X, *self.terms.traits)
        return EqualRows.of(self.X, *self.terms.traits)

    @cached_property
    def embedding(self) -> Embedding:
        """The rows in feature space. Linear ones are measured from the origin of `rows`."""
        if self.multiplicity > 1:
            return RepeatedRows.of(self.single.embedding, self.multiplicity)
        if self.cached is not None:
            return self.cached
        if self.repaired is not None:
            return self.repaired
        if self.is_streamed and not self.is_linear:
            return StreamedRows.of(self._rows_of_X, self.kernel)
        X = self.rows.take(np.arange(len(self))) if self.is_linear else self.X
        return partitioned(named.embed(self.kernel, X))


def _rows_and_kernel(X: Any, kernel: Any, may_change: bool) -> tuple[Matrix, Kernel]:
    kernel = named.validated(kernel)
    if named.is_function(kernel):
        X = rows_for(kernel, X)
    elif isinstance(X, OwnRows):
        X = validation.matrix(X.rows)
    else:
        X = validation.matrix(X, copies_sparse=may_change)
    if validation.is_streamed(X) and not named.is_psd_by_construction(kernel):
        raise UnsupportedError(
            "On chunks of a memory map or Dask array, the kernel must be 'linear', RBF, or Polynomial with coef0 ≥ 0. "
            "For another, load the rows with numpy.array(X) if they fit in memory."
        )
    return X, kernel


def _is_used_in_place(X: Matrix, kernel: Kernel, is_vouched: bool) -> bool:
    """Return whether X is left uncopied, because a copy is costly.

    A kernel matrix that is proved semidefinite is always copied, so that it cannot change after the proof.
    """
    if type(X) is not np.ndarray:
        return False
    if kernel == "precomputed":
        return X.dtype == np.float64 and not is_tested_whole(len(X), is_vouched)
    if kernel == "linear":
        return X.size > (_COPY_UP_TO if X.flags.c_contiguous else _CONVERT_UP_TO)
    return named.is_psd_by_construction(kernel) and X.size > MOST_COPIED


def _protected(X: Matrix, may_change: bool) -> Matrix:
    """Return X read-only: the sample's own copy, if it may change or must be converted. Streamed rows stay in place."""
    if validation.is_streamed(X) or isinstance(X, OwnRows):  # `OwnRows` already holds a copy
        return X
    if sparse.issparse(X):  # validation has copied it, if it may change
        X.data = read_only(X.data)
        return X
    if not may_change and X.dtype == np.float64 and X.flags.c_contiguous:
        return read_only(X)
    if entries(X) > _CONVERT_UP_TO:
        require_memory(8 * entries(X), "A copy of X in float64", "Train on fewer rows, or with kernel='linear'.")
    return read_only(np.array(X, dtype=np.float64, order="C"))
