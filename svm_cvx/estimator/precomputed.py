"""Precomputed kernel matrices that are indefinite for a harmless reason, and how they are amended for training.

There are two such reasons. A matrix may become positive semidefinite when a constant is added to every entry, which
changes no model that has an offset. Or a valid matrix may have been cut to whole numbers.
"""

import warnings
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from svm_cvx.base.arrays import Matrix, Vector, dense
from svm_cvx.base.limits import memory_limit
from svm_cvx.estimator.problems import Fits
from svm_cvx.kernels.definiteness import IndefiniteError, examine_kernel
from svm_cvx.kernels.embedding import PrecomputedRows

_CONSTANT = 4  # what is added to every entry, relative to the largest one. A far larger constant would cost digits
_MOST_RIDGE = 0.25  # relative to the mean diagonal entry. If more is needed, the rounding was no small error
_MOST_ROWS = 4000  # the most for which the least eigenvalue is computed, which then takes seconds
_COPIES = 4  # of the matrix that an amendment may hold in memory


@dataclass(frozen=True, eq=False)
class Amendment:
    """The matrix to train on, what was added to all its entries, and a sentence for the reports."""

    K: Vector
    constant: float
    note: str

    def undone(self, fits: Fits) -> Fits:
        """Return the fits for the matrix as it was given. The constant had added constant·Σαᵢyᵢ to every score."""
        sums = np.add.reduceat(fits.coefficients, fits.problems.bounds[:-1])
        reports = np.fromiter((replace(report, notes=(*report.notes, self.note)) for report in fits.reports), object)
        return replace(fits, offsets=fits.offsets + self.constant * sums, reports=reports)


def amended(K: Matrix, has_offset: bool, warns: bool) -> Amendment | None:
    """Return a positive semidefinite matrix to train on, or None if K is indefinite for no known reason."""
    if 8 * _COPIES * K.shape[0] ** 2 > memory_limit():
        return None
    is_rounded = K.dtype.kind in "iu"
    K = np.asarray(dense(K), np.float64)
    amendment = _shifted(K) if has_offset else None
    if amendment is None and is_rounded:
        amendment = _unrounded(K)
        if amendment is not None and warns:
            warnings.warn(amendment.note, stacklevel=5)
    return amendment


def _shifted(K: Vector) -> Amendment | None:
    """Try adding a constant to every entry. With an offset Σαᵢyᵢ is fixed, so the constant changes no α."""
    constant = _CONSTANT * float(np.abs(K).max())
    shifted = K + constant
    try:
        examine_kernel(PrecomputedRows.of(shifted))
    except IndefiniteError:
        return None
    note = f"Training and this check add {constant:.6g} to every entry of the kernel matrix, which changes no score."
    return Amendment(shifted, constant, note)


def _unrounded(K: Vector) -> Amendment | None:
    """Try adding as little to the diagonal as the rounding to whole numbers can account for.

    That rounding moves each entry by less than 1, and so an eigenvalue by less than the number of rows.
    """
    if len(K) > _MOST_ROWS or (K != K.T).any():
        return None
    ridge = float(np.ceil(-linalg.eigvalsh(K, subset_by_index=(0, 0))[0]))
    if ridge > min(len(K), _MOST_RIDGE * K.diagonal().mean()):
        return None
    note = (
        f"The kernel matrix is indefinite, as its integer type may have made it, so training and its check "
        f"add {ridge:g} to the diagonal. Prediction uses the matrix as given."
    )
    return Amendment(K + ridge * np.eye(len(K)), 0.0, note)
