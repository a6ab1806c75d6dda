"""Testing and factoring kernel matrices. The certificate holds only if they are positive semidefinite."""

import math
from itertools import combinations_with_replacement

import numpy as np
from scipy import linalg
from scipy.linalg import lapack

from svm_cvx.base.arrays import Indices, Vector, tiles
from svm_cvx.base.errors import InputError
from svm_cvx.base.limits import memory_limit
from svm_cvx.base.roundoff import EPS
from svm_cvx.base.threads import serial_blas
from svm_cvx.kernels.embedding import TILE, Embedding, FunctionRows, PrecomputedRows
from svm_cvx.kernels.repair import RepairedRows

# How far round-off may have moved a user's Kᵢⱼ, as a share of √(KᵢᵢKⱼⱼ): a few dozen roundings in float32, which
# any matrix may once have been. So vᵀKv proves nothing until it is below −KERNEL_ROUNDOFF·(Σ|vᵢ|√Kᵢᵢ)².
KERNEL_ROUNDOFF = 32 * float(np.finfo(np.float32).eps)
_LAST_BITS = 4 * EPS  # the same share for float64's own rounding, which needs no repair
_CANCELLED = 1e-12  # of the median diagonal entry: centring can leave a row this small, and all round-off
_WHOLE_UP_TO = 4000  # rows; testing this many takes about a second, and finding a repair several
_BLOCK = 1000
_COPIES = 3  # of a block's matrix, while it is tested


class IndefiniteError(InputError):
    """A kernel is provably not positive semidefinite."""


def indefinite(evidence: str) -> IndefiniteError:
    return IndefiniteError(
        f"The kernel is not positive semidefinite: {evidence}, which round-off cannot explain. "
        "The problem would not be convex. Use a valid kernel, or add a multiple of the identity to its matrix."
    )


def examine_kernel(embedding: Embedding) -> tuple[RepairedRows | None, tuple[str, ...]]:
    """Refuse a kernel that is provably not positive semidefinite. Give its repair, if it needs one, and notes.

    A small sample's matrix is tested whole, and a large one's in random diagonal blocks that cover it.
    """
    m = len(embedding)
    is_whole = m <= _BLOCK or (m <= _WHOLE_UP_TO and _COPIES * 8 * m**2 <= memory_limit())
    blocks = np.array_split(np.random.default_rng(0).permutation(m), 1 if is_whole else -(-m // _BLOCK))
    is_stored = isinstance(embedding, PrecomputedRows)
    is_asymmetric = isinstance(embedding, PrecomputedRows) and _examine_pairs(embedding.K, np.arange(m))
    deficit, sizes, cancelled = 0.0, np.empty(m), 0
    for rows in map(np.sort, blocks):
        K = embedding.take(rows).gram(embedding.take(rows))  # two copies, so that no half is mirrored
        sizes[rows] = _sizes(K)
        cancelled += int(np.count_nonzero(sizes[rows] != np.abs(K.diagonal())))
        if not is_stored:
            is_asymmetric |= _examine_pairs(K, rows)
        with serial_blas():  # on busy cores, BLAS's own threads make the eigenvalue several times slower
            deficit = max(deficit, _deficit(K))
    # The eigenvalues of round-off grow at most in proportion to the number of rows.
    delta = _rounded_up(deficit * len(blocks))
    notes = _repair_notes(is_asymmetric, delta, cancelled)
    notes += () if is_whole else (_assumption(m, len(blocks), is_stored),)
    if not (is_asymmetric or delta):
        return None, notes
    if is_whole and isinstance(embedding, FunctionRows):  # another call might round otherwise
        embedding = PrecomputedRows.of(K)
    return RepairedRows(embedding, is_asymmetric, delta * sizes, np.arange(m)), notes


def _examine_pairs(K: Vector, rows: Indices) -> bool:
    """Test symmetry and the 1 × 1 and 2 × 2 minors. Say whether K is asymmetric beyond its last bits."""
    norms, is_asymmetric = np.sqrt(_sizes(K)), False
    for down, across in combinations_with_replacement(tiles(len(K), TILE), 2):
        upper, lower, sizes = K[down, across], K[across, down].T, np.outer(norms[down], norms[across])
        half_difference, mean = np.abs(upper - lower) / 2, np.abs(upper + lower) / 2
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


def _deficit(K: Vector) -> float:
    """The multiple of its own diagonal that K lacks to be positive semidefinite, if round-off explains that."""
    norms, last_bits = _norms(_sizes(K)), _LAST_BITS * len(K)
    S = K + K.T
    S /= 2 * norms
    S /= norms[:, None]
    shifted = S.copy()
    shifted[np.diag_indices_from(S)] += last_bits
    size = lapack.dpotrf(shifted.T, lower=True, overwrite_a=True, clean=False)[1]
    del shifted
    if size == 0:
        return 0.0
    # From the leading block that failed up to the whole: round-off explains less on fewer rows.
    while True:
        block = S[:size, :size]
        vector = linalg.eigh(block, subset_by_index=(0, 0), check_finite=False)[1][:, 0]
        lowest = float(vector @ block @ vector)
        if lowest < -KERNEL_ROUNDOFF * np.abs(vector).sum() ** 2:
            raise indefinite(f"scaled to a unit diagonal, its matrix has an eigenvalue of {lowest:.3g} or less")
        if size == len(S):
            return max(-lowest, 0.0) + last_bits
        size = 4 * size if 8 * size < len(S) else len(S)


def _rounded_up(value: float) -> float:
    """To two digits, so that a note can state it exactly."""
    if value == 0:
        return 0.0
    exponent = math.floor(math.log10(value)) - 1
    return float(f"{math.ceil(value / 10.0**exponent)}e{exponent}")


def _repair_notes(is_asymmetric: bool, delta: float, cancelled: int) -> tuple[str, ...]:
    averaged = "The kernel matrix is asymmetric within round-off, so training and this check use (K + Kᵀ)/2."
    exception = f", or times the median entry in the {cancelled:,} rows that are all but zero"
    added = (
        f"The kernel matrix is indefinite within round-off, so training and this check add {delta:.2g} times each "
        f"diagonal entry to the diagonal{exception * bool(cancelled)}. Prediction uses the kernel as given."
    )
    return (averaged,) * is_asymmetric + (added,) * (delta > 0)


def _assumption(m: int, blocks: int, is_stored: bool) -> str:
    return (
        f"The kernel is assumed to be {'' if is_stored else 'symmetric and '}positive semidefinite: its {m:,} rows "
        f"are too many to test whole, so it was tested on {'every pair of rows and on ' * is_stored}"
        f"{blocks} random diagonal blocks."
    )


def _sizes(K: Vector) -> Vector:
    """What each row's round-off is a share of: its diagonal entry, unless the whole row has cancelled."""
    sizes = np.abs(K.diagonal())
    typical = np.median(sizes)
    small = np.flatnonzero(sizes <= _CANCELLED * typical)
    largest = np.abs(K[small]).max(axis=1)
    sizes[small[(largest > 0) & (largest <= _CANCELLED * typical)]] = typical
    return sizes


def _norms(diagonal: Vector) -> Vector:
    """What scales a matrix to a unit diagonal. A row of zeros stays as it is."""
    return np.sqrt(np.where(diagonal > 0, diagonal, 1.0))


def factor(K: Vector) -> Vector:
    """Rows L with LLᵀ = K and as few columns as round-off allows: a linear problem equal to the kernel's."""
    norms = _norms(K.diagonal())
    triangle, order, rank, _ = lapack.dpstrf(K / np.outer(norms, norms), tol=_LAST_BITS, lower=True)
    L = np.zeros((len(K), max(rank, 1)))
    L[order - 1, :rank] = np.tril(triangle)[:, :rank]
    return L * norms[:, None]
