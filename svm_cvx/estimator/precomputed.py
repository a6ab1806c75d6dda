"""Precomputed matrices that are indefinite, and yet stand for a valid kernel."""

import warnings
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from svm_cvx.base.arrays import Matrix, Vector, dense
from svm_cvx.base.limits import memory_limit
from svm_cvx.estimator.problems import Fits
from svm_cvx.kernels.definiteness import IndefiniteError, examine_kernel
from svm_cvx.kernels.embedding import PrecomputedRows

_CONSTANT = 4  # times the largest entry. A far larger one would cost digits
_MOST_RIDGE = 0.25  # of the mean diagonal entry: beyond this, rounding is no small error
_MOST_ROWS = 4000  # for an eigenvalue, which then takes seconds
_COPIES = 4


@dataclass(frozen=True, eq=False)
class Amendment:
    """The matrix to train on, what was added to all its entries, and a sentence for the reports."""

    K: Vector
    constant: float
    note: str

    def undone(self, fits: Fits) -> Fits:
        """For the matrix as it was given. The constant adds Σαᵢyᵢ times itself to every score."""
        sums = np.add.reduceat(fits.coefficients, fits.problems.bounds[:-1])
        reports = np.fromiter((replace(report, notes=(*report.notes, self.note)) for report in fits.reports), object)
        return replace(fits, offsets=fits.offsets + self.constant * sums, reports=reports)


def amended(K: Matrix, has_offset: bool) -> Amendment | None:
    """None if it is indefinite for no known cause."""
    if 8 * _COPIES * K.shape[0] ** 2 > memory_limit():
        return None
    is_rounded, K = K.dtype.kind in "iu", np.asarray(dense(K), np.float64)
    return (_shifted(K) if has_offset else None) or (_unrounded(K) if is_rounded else None)


def _shifted(K: Vector) -> Amendment | None:
    """With an offset Σαᵢyᵢ is fixed, so a constant in every entry changes no α."""
    constant = _CONSTANT * float(np.abs(K).max())
    try:
        examine_kernel(PrecomputedRows.of(shifted := K + constant))
    except IndefiniteError:
        return None
    note = f"Training and this check add {constant:.6g} to every entry of the kernel matrix, which changes no score."
    return Amendment(shifted, constant, note)


def _unrounded(K: Vector) -> Amendment | None:
    """To cut entries to whole numbers moves each by less than 1, and an eigenvalue by less than the number of rows."""
    if len(K) > _MOST_ROWS or (K != K.T).any():
        return None
    ridge = float(np.ceil(-linalg.eigvalsh(K, subset_by_index=(0, 0))[0]))
    if ridge > min(len(K), _MOST_RIDGE * K.diagonal().mean()):
        return None
    note = (
        f"The kernel matrix is indefinite, as its integer type may have made it, so training and its check "
        f"add {ridge:g} to the diagonal. Prediction uses the matrix as given."
    )
    warnings.warn(note, stacklevel=6)
    return Amendment(K + ridge * np.eye(len(K)), 0.0, note)
