"""The RBF kernel, by matrix products where they are accurate and by differences where they are not.

A row's *radius* is γ‖x − origin‖², for an origin among the rows. The exponent −γ‖x − x′‖² is 2γ times the inner product
about that origin, less both radii. This cancels badly for a *far* row, one with a large radius, which uses x − x′.
The terms embedding, centre, tile and band are defined in `embedding`, and prepared rows in `stored`.
"""

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist

from svm_cvx import core
from svm_cvx.base.arrays import Indices, Matrix, Vector, constant, dense, squared_norms, terms_per_row, tiles
from svm_cvx.base.roundoff import EPS
from svm_cvx.data.rows import far_origin, shifted
from svm_cvx.kernels.embedding import FLOAT32_ERROR, TILE
from svm_cvx.kernels.stored import StoredRows, prepared_with_norms

MAX_RADIUS = 256.0  # a row with a larger radius is far. The exponent's error is about eps times the radius

_FLOAT32_RADIUS = 8  # up to this mean radius, single precision leaves six digits
_FLOAT32_MAX_RADIUS = 64  # up to this mean radius, single precision leaves five digits; beyond, it is not used

# The sums that the core computes without storing a kernel value.
_MOST_FEATURES_IN_CORE = 128  # with more, BLAS is quicker on some processors
_PANEL = 64  # the core works on up to so many rows at once, and fewer would leave its vector registers partly empty
_LEAST_VALUES_PER_JOB = 2**19  # fewer do not repay waking a thread
_MOST_VALUES_PER_JOB = 2**23  # Ctrl-C acts only between jobs
_JOBS = 4  # the number of jobs, if those limits allow

_NEGLIGIBLE = -80.0  # an exponent surely below this needs no more digits; `value_errors` allows for the whole value
_PAIR_ENTRIES = 2**17  # differences are taken this many at a time, to stay in the cache
_EXPONENT_SAFETY = 100  # times the usual rounding error of a far row's exponent, to give a bound that holds for any row
_TERMS_OVER_RADIUS = 8  # the exponent's terms add up to four radii, and scaling the rows rounds as much again
_EXP_ERROR = 2 * EPS  # the relative error of the exponential function
_PAIR_COST = 4  # a distance computed by itself costs this many times one computed by `cdist`


@dataclass(frozen=True, eq=False)
class GaussianRows(StoredRows):
    """A prepared row is √(2γ)·(x − origin). The exponent −γ‖x − x′‖² is the inner product of two, less their radii."""

    radii: Vector  # γ‖x − origin‖²
    gamma: float
    origin: Vector

    @classmethod
    def of(cls, X: Matrix, gamma: float, origin: Vector | None = None) -> Self:
        if origin is None:
            origin = _typical_row(X)
        prepared, norms = prepared_with_norms(X, partial(_scaled, gamma=gamma, origin=origin))
        return cls(X, np.arange(X.shape[0]), prepared, norms / 2, gamma, origin)

    def take(self, indices: Indices | slice) -> Self:
        return type(self)(*self._taken(indices), self.radii[indices], self.gamma, self.origin)

    def _prepare(self, rows: Matrix) -> Matrix:
        if sparse.issparse(rows):
            return _scaled(rows, self.gamma, self.origin)
        rows -= self.origin
        rows *= np.sqrt(2 * self.gamma)
        return rows

    def sums(self, centres: Self, coefficients: Matrix) -> Vector:
        if coefficients.ndim == 1 and self._suits_core(centres):
            return self._sums_and_sizes(centres, coefficients)[0]
        return super().sums(centres, coefficients)

    def _suits_core(self, centres: Self) -> bool:
        """Whether the core can compute these rows' sums, and is quicker. If `centres is self`, tiles use symmetry."""
        if not core.loops or centres is self or sparse.issparse(self.X) or len(self) < _PANEL or len(centres) == 0:
            return False
        features = (self.X if self.prepared is None else self.prepared).shape[1]
        return features <= _MOST_FEATURES_IN_CORE and bool(self.radii.max() <= MAX_RADIUS)

    def _sums_and_sizes(self, centres: Self, coefficients: Vector) -> Vector:
        if not self._suits_core(centres):
            return super()._sums_and_sizes(centres, coefficients)
        packed = partial(np.ascontiguousarray, dtype=self.dtype)
        results = np.zeros((2, len(self)))

        def add(band: slice, of_centres: list[Vector]) -> None:
            of_rows = packed(self._prepared_at(band)), packed(self.radii[band])
            core.loops.gaussian_sums(*of_rows, *of_centres, TILE, *results[:, band])

        tiles_at_once = 1 + int(min(len(centres), centres.most_centres)) // TILE
        for span in tiles(len(centres), TILE * tiles_at_once):
            of_centres = [packed(centres._prepared_at(span)), packed(centres.radii[span]), packed(coefficients[span])]
            bands = self._bands_for_core(span.stop - span.start)
            deque(self.map_jobs(partial(add, of_centres=of_centres), bands), maxlen=0)
        return results

    def _bands_for_core(self, centres: int) -> Iterator[slice]:
        """Split the rows into the threads' jobs, for a sum over so many centres."""
        values_per_job = min(max(len(self) * centres // _JOBS, _LEAST_VALUES_PER_JOB), _MOST_VALUES_PER_JOB)
        rows_per_job = int(min(values_per_job // centres, self.most_band))
        return tiles(len(self), _PANEL * (1 + rows_per_job // _PANEL))

    def alike(self, X: Matrix) -> Self:
        return self.of(
            X if sparse.issparse(self.X) == sparse.issparse(X) else self._stored_alike(X),
            self.gamma,
            self.origin,
        )

    def _stored_alike(self, X: Matrix) -> Matrix:
        return sparse.csr_array(X) if sparse.issparse(self.X) else dense(X)

    def in_float32(self) -> Self:
        prepared = None if self.prepared is None else self.prepared.astype(np.float32)
        return replace(self, prepared=prepared, radii=self.radii.astype(np.float32))

    @property
    def float32_error(self) -> float:
        radius = float(self.radii.mean())
        if radius < _FLOAT32_MAX_RADIUS:
            return FLOAT32_ERROR * max(radius / _FLOAT32_RADIUS, 1.0)
        return math.inf

    @property
    def dtype(self) -> Any:
        return self.radii.dtype

    @cached_property
    def diagonal(self) -> Vector:
        return constant(1.0, len(self))

    def grams_of(self, groups: Indices) -> Vector:
        if sparse.issparse(self.X):
            return super().grams_of(groups)
        stack = self._prepared_at(groups)
        stack -= stack[:, -1:].copy()  # with a group's last row as origin, the radii are small and little cancels
        products = np.asarray(stack @ stack.transpose(0, 2, 1), np.float64)
        radii = products.diagonal(axis1=1, axis2=2) / 2
        products -= radii[:, None, :]
        exponents = products.reshape(-1, groups.shape[1])
        return self._exponential(exponents, radii.ravel(), np.zeros(groups.shape[1])).reshape(products.shape)

    def _values(self, products: Vector, rows: Indices | slice, centres: Self) -> Vector:
        radii = self.radii[rows]
        [far] = (radii > MAX_RADIUS).nonzero()
        exponents = self._of_far_rows(products[far], self.rows[rows][far], radii[far], centres) if len(far) else None
        values = self._exponential(products, radii, centres.radii)
        if exponents is not None:
            values[far] = self._exponential(exponents, np.zeros_like(radii[far]), np.zeros_like(centres.radii))
        return values

    def _exponential(self, products: Vector, radii: Vector, centre_radii: Vector) -> Vector:
        if core.loops:  # NumPy's own exponential of float64 has vector instructions only with AVX-512
            products = products if products.strides[1] == products.itemsize else products.copy()
            core.loops.exponentiate(products, np.ascontiguousarray(radii), np.ascontiguousarray(centre_radii))
            return products
        with np.errstate(over="ignore", invalid="ignore"):  # far rows may overflow, and are recomputed
            products -= radii[:, None]
            products -= centre_radii
            return np.exp(products, out=products)

    def _of_far_rows(self, products: Vector, originals: Indices, radii: Vector, centres: Self) -> Vector:
        """Return far rows' exponents, by differences. If most values are negligible, only the others are recomputed."""
        terms = max(terms_per_row(self.X), 1)
        is_sparse = sparse.issparse(self.X)
        exponents = products - radii[:, None] - centres.radii
        roundoff_bound = _EXPONENT_SAFETY * np.finfo(exponents.dtype).eps * np.sqrt(terms) * radii[:, None]
        matters = ~(exponents < _NEGLIGIBLE - roundoff_bound)  # NaN too
        if not is_sparse and _PAIR_COST * np.count_nonzero(matters) > matters.size:
            exponents[:] = -self.gamma * cdist(self.X[originals], centres.X[centres.rows], "sqeuclidean")
            return exponents
        i, j = np.nonzero(matters)
        for pairs in tiles(len(i), 4096 if is_sparse else 1 + _PAIR_ENTRIES // terms):
            differences = self.X[originals[i[pairs]]] - centres.X[centres.rows[j[pairs]]]
            exponents[i[pairs], j[pairs]] = -self.gamma * squared_norms(differences)
        return exponents

    def _abs(self, tile: Vector) -> Vector:
        return tile

    def value_errors(self) -> tuple[Vector, Vector]:
        cancelled = np.where(self.radii > MAX_RADIUS, 0.0, self.radii)
        relative = self._product_roundoff * (1 + 2 * cancelled)
        return relative, np.full(len(self), np.exp(_NEGLIGIBLE))

    def pair_errors(self) -> tuple[Vector, Vector]:
        """With a small γ the exponent is small, and so is its error. Little is left but that of exp itself."""
        relative, absolute = self.value_errors()
        of_exponent = _TERMS_OVER_RADIUS * self.radii * relative / (1 + 2 * np.minimum(self.radii, 1))
        return np.minimum(relative, _EXP_ERROR + of_exponent), absolute


def _scaled(X: Matrix, gamma: float, origin: Vector) -> Matrix:
    return shifted(X, origin) * np.sqrt(2 * gamma)


def _typical_row(X: Matrix) -> Vector:
    if X.shape[0] == 0:
        return np.zeros(X.shape[1])
    if sparse.issparse(X):
        return far_origin(X)
    probes = np.sort(X[:: 1 + len(X) // 100], axis=0)
    return (probes[len(probes) // 2] + probes[(len(probes) - 1) // 2]) / 2  # `median` takes several times as long
