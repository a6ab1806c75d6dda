"""Testing and factoring kernel matrices. The certificate holds only if they are positive semidefinite."""

import math
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from svm_cvx.base.arrays import Indices, Vector, tiles
from svm_cvx.base.errors import InputError
from svm_cvx.base.limits import memory_limit
from svm_cvx.base.roundoff import EPS
from svm_cvx.base.threads import serial_blas
from svm_cvx.kernels.cholesky import cholesky, curvature, lowest_direction
from svm_cvx.kernels.embedding import TILE, Embedding, FunctionRows, PrecomputedRows
from svm_cvx.kernels.repair import RepairedRows

# How far round-off may have moved a user's Kᵢⱼ, relative to √(KᵢᵢKⱼⱼ): a few dozen roundings in float32, which
# any matrix may once have been. So vᵀKv proves nothing until it is below −KERNEL_ROUNDOFF·(Σ|vᵢ|√Kᵢᵢ)².
KERNEL_ROUNDOFF = 32 * float(np.finfo(np.float32).eps)
_LAST_BITS = 4 * EPS  # the relative error of float64's own rounding, which needs no repair
_CANCELLED = 1e-12  # a row below this fraction of the median diagonal entry is only round-off, as after centring
_SPOT_CHECK = 1000  # a partial test takes this many rows, and a few hundredths of a second
_BYTES_PER_ENTRY = 16  # the full test holds a copy of the matrix, and its factor
_SHIFT_GROWTH = 10  # after a failed factorisation, the diagonal shift grows by at least this factor
_VOUCHED = f"The kernel is assumed to be positive semidefinite: psd_wrap says so, and {_SPOT_CHECK:,} rows were tested."


class IndefiniteError(InputError):
    """A kernel is provably not positive semidefinite."""


def indefinite(evidence: str) -> IndefiniteError:
    return IndefiniteError(
        f"The kernel is not positive semidefinite: {evidence}, which round-off cannot explain. "
        "The problem would not be convex. Use a valid kernel, or add a multiple of the identity to its matrix."
    )


class Findings(NamedTuple):
    """What the test of a kernel has found."""

    repaired: RepairedRows | None  # what to train on, where round-off has spoilt the kernel
    notes: tuple[str, ...]  # for every report
    is_semidefinite: bool  # by the test of its whole matrix, or by the user's word


def is_tested_whole(rows: int, is_vouched: bool) -> bool:
    return rows <= _SPOT_CHECK or (not is_vouched and _BYTES_PER_ENTRY * rows**2 <= memory_limit())


def examine_kernel(embedding: Embedding, is_vouched: bool = False) -> Findings:
    """Test the kernel's matrix, and refuse one that is provably not positive semidefinite.

    The whole matrix is tested, unless the user vouches for it or the memory limit forbids. Then only some random rows
    are, which can refute the kernel and cannot prove it.
    """
    m = len(embedding)
    is_whole = is_tested_whole(m, is_vouched)
    rows = np.arange(m) if is_whole else np.sort(np.random.default_rng(0).choice(m, _SPOT_CHECK, replace=False))
    if is_whole and isinstance(embedding, PrecomputedRows):
        K = embedding.K
    else:
        K = embedding.take(rows).gram(embedding.take(rows))  # two copies, so that no half is mirrored
    is_asymmetric = _examine_pairs(K, rows)
    with serial_blas():
        # The eigenvalues of round-off grow at most in proportion to the number of rows.
        delta = _rounded_up(_diagonal_shift(K) * (m / len(rows)))
    sizes = _sizes(K) if is_whole else np.abs(embedding.diagonal)
    cancelled = int(np.count_nonzero(sizes[rows] != np.abs(K.diagonal())))
    notes = _repair_notes(is_asymmetric, delta, cancelled)
    if not is_whole:
        notes += (_VOUCHED if is_vouched else _too_large(m),)
    if not (is_asymmetric or delta):
        return Findings(None, notes, is_whole or is_vouched)
    if is_whole and isinstance(embedding, FunctionRows):  # another call might round otherwise
        embedding = PrecomputedRows.of(K)
    return Findings(RepairedRows(embedding, is_asymmetric, delta * sizes, np.arange(m)), notes, is_whole or is_vouched)


def _examine_pairs(K: Vector, rows: Indices) -> bool:
    """Test symmetry and the 1 × 1 and 2 × 2 minors. Say whether K is asymmetric beyond its last bits."""
    norms = np.sqrt(_sizes(K))
    is_asymmetric = False
    for down, across in combinations_with_replacement(tiles(len(K), TILE), 2):
        upper = K[down, across]
        lower = K[across, down].T
        sizes = np.outer(norms[down], norms[across])
        half_difference = np.abs(upper - lower) / 2
        mean = np.abs(upper + lower) / 2
        if len(pairs := np.argwhere(half_difference > KERNEL_ROUNDOFF * np.maximum(sizes, mean))):
            i, j = pairs[0] + (down.start, across.start)
            raise indefinite(f"it is not symmetric, with {_entries(K, rows, (i, j), (j, i))}")
        if len(pairs := np.argwhere(mean > (1 + 2 * KERNEL_ROUNDOFF) * sizes)):
            i, j = pairs[0] + (down.start, across.start)
            raise indefinite(f"it has {_entries(K, rows, (i, j))}, but only {_entries(K, rows, (i, i), (j, j))}")
        is_asymmetric |= bool((half_difference > _LAST_BITS * sizes).any())
    if (is_negative := K.diagonal() < -KERNEL_ROUNDOFF * norms**2).any():
        i = is_negative.argmax()
        raise indefinite(f"its diagonal has {_entries(K, rows, (i, i))}")
    return is_asymmetric


def _entries(K: Vector, rows: Indices, *places: tuple[int | np.intp, int | np.intp]) -> str:
    return " and ".join(f"K[{rows[i]}, {rows[j]}] = {K[i, j]:.8g}" for i, j in places)


def _diagonal_shift(K: Vector) -> float:
    """Return a small δ that makes K + δ·diag(K) positive semidefinite. Raise if round-off cannot explain it."""
    norms = _norms(_sizes(K))
    last_bits = _LAST_BITS * len(K)

    def scaled(rows: slice, columns: slice) -> Vector:
        """A tile of the symmetric part of K, scaled to a unit diagonal."""
        return (K[rows, columns] + K[columns, rows].T) / (2 * norms[columns]) / norms[rows, None]

    # Each factorisation that fails gives a direction on the first rows, where round-off explains less than on all.
    shift = last_bits
    while True:
        factor = cholesky(scaled, len(K), shift)
        is_enough = factor.is_complete
        if is_enough and shift == last_bits:
            return 0.0
        direction = lowest_direction(scaled, factor)
        del factor  # there may be no memory for two
        lowest = curvature(scaled, direction)
        if lowest < -KERNEL_ROUNDOFF * np.abs(direction).sum() ** 2:
            raise indefinite(f"scaled to a unit diagonal, its matrix has an eigenvalue of {lowest:.3g} or less")
        if is_enough:
            break
        shift = _SHIFT_GROWTH * max(shift, -lowest)
    # Lanczos's method only estimates the eigenvalue, so a factorisation must confirm the repair.
    least = _rounded_up(max(-lowest, 0.0) + last_bits)
    return least if cholesky(scaled, len(K), least).is_complete else shift


def _rounded_up(value: float) -> float:
    """Round up to two digits, so that a note can state the value exactly."""
    if float(f"{value:.1e}") == value:
        return value
    exponent = math.floor(math.log10(value)) - 1
    return float(f"{math.ceil(value / 10.0**exponent)}e{exponent}")


def _repair_notes(is_asymmetric: bool, delta: float, cancelled: int) -> tuple[str, ...]:
    averaged = "The kernel matrix is asymmetric within round-off, so training and this check use (K + Kᵀ)/2."
    exception = f", or times the median entry in the {cancelled:,} rows that are all but zero" if cancelled else ""
    added = (
        f"The kernel matrix is indefinite within round-off, so training and this check add {delta:.2g} times each "
        f"diagonal entry to the diagonal{exception}. Prediction uses the kernel as given."
    )
    notes = []
    if is_asymmetric:
        notes.append(averaged)
    if delta > 0:
        notes.append(added)
    return tuple(notes)


def _too_large(m: int) -> str:
    return (
        f"Testing the kernel on all {m:,} rows needs {_BYTES_PER_ENTRY * m**2 / 1e9:,.3g} GB of memory, and the limit "
        f"is {memory_limit() / 1e9:,.3g} GB. Raise SVM_CVX_MEMORY_GB, or if you know the kernel to be positive "
        "semidefinite, vouch for it: kernel=svm_cvx.psd_wrap(kernel)."
    )


def _sizes(K: Vector) -> Vector:
    """Return the scale of each row's rounding error: its diagonal entry, unless the whole row has cancelled."""
    sizes = np.abs(K.diagonal())
    typical = np.quantile(sizes, 0.5, method="lower")  # the mean of two middle entries could be half an outlier
    small = np.flatnonzero(sizes <= _CANCELLED * typical)
    largest = np.abs(K[small]).max(axis=1)
    sizes[small[(largest > 0) & (largest <= _CANCELLED * typical)]] = typical
    return sizes


def _norms(diagonal: Vector) -> Vector:
    """Return the divisors that scale a matrix to a unit diagonal. A row of zeros stays as it is."""
    return np.sqrt(np.where(diagonal > 0, diagonal, 1.0))


def factor(K: Vector) -> Vector:
    """Return rows L with LLᵀ = K and as few columns as round-off allows: a linear problem equal to the kernel's."""
    return pivoted_factor(K)[0]


def pivoted_factor(K: Vector) -> tuple[Vector, Indices]:
    """Return the L of `factor`, and the indices of the rows of L that form a lower triangle."""
    norms = _norms(K.diagonal())
    triangle, order, rank, _ = lapack.dpstrf(K / np.outer(norms, norms), tol=_LAST_BITS, lower=True)
    L = np.zeros((len(K), max(rank, 1)))
    L[order - 1, :rank] = np.tril(triangle)[:, :rank]
    return L * norms[:, None], order[:rank] - 1
