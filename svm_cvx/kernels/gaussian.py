"""The RBF kernel, by matrix products where they are accurate and by differences where they are not.

A row's *radius* is γ‖x − origin‖², for an origin among the rows. The exponent −γ‖x − x′‖² is 2γ times the inner product
about that origin, less both radii. This cancels badly for a *far* row, one with a large radius, which uses x − x′.
The terms embedding, centre, tile and band are defined in `embedding`.
"""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist

from svm_cvx import core
from svm_cvx.base.arrays import Indices, Matrix, Vector, dense, even_tiles, squared_norms, terms_per_row, tiles
from svm_cvx.base.roundoff import EPS
from svm_cvx.data.rows import far_origin, shifted
from svm_cvx.kernels.embedding import (
    FLOAT32_ERROR,
    PROBES,
    TILE,
    Embedding,
    Tiler,
    inner_products,
    least_band_of,
    product_roundoff,
)

MAX_RADIUS = 256.0  # a row with a larger radius is far. The exponent's error is about eps times the radius

_FLOAT32_RADIUS = 8  # up to this mean radius, single precision leaves six digits
_FLOAT32_MAX_RADIUS = 64  # up to this mean radius, single precision leaves five digits; beyond, it is not used
_MOST_COPIED = 2**21  # rows with more entries in all are scaled as they are used, and no copy is kept
_BAND = 2**17  # about this many entries of X are scaled at a time

# The sums that the core computes without storing a kernel value.
_MOST_FEATURES_IN_CORE = 128  # with more, BLAS is quicker on some processors
_PANEL = 64  # the core works on up to so many rows at once, and fewer would leave its vector registers partly empty
_LEAST_VALUES_PER_JOB = 2**19  # fewer do not repay waking a thread
_MOST_VALUES_PER_JOB = 2**23  # Ctrl-C acts only between jobs
_JOBS = 4  # the number of jobs, if those limits allow

_ALL = slice(None)
_NEGLIGIBLE = -80.0  # an exponent surely below this needs no more digits; `value_errors` allows for the whole value
_PAIR_ENTRIES = 2**17  # differences are taken this many at a time, to stay in the cache
_EXPONENT_SAFETY = 100  # times the usual rounding error of a far row's exponent, to give a bound that holds for any row
_TERMS_OVER_RADIUS = 8  # the exponent's terms add up to four radii, and scaling the rows rounds as much again
_EXP_ERROR = 2 * EPS  # the relative error of the exponential function
_PAIR_COST = 4  # a distance computed by itself costs this many times one computed by `cdist`


@dataclass(frozen=True, eq=False)
class GaussianRows(Embedding):
    """The exponent −γ‖x − x′‖² is the inner product of the scaled rows, less their radii."""

    X: Matrix
    rows: Indices
    scaled: Matrix | None  # √(2γ)·(x − origin). None if that would be large: then rows are scaled as they are used
    radii: Vector  # γ‖x − origin‖²
    gamma: float
    origin: Vector

    @classmethod
    def of(cls, X: Matrix, gamma: float, origin: Vector | None = None) -> Self:
        m = X.shape[0]
        if origin is None:
            origin = _typical_row(X)
        if _are_many(m, X):
            scaled = None
            radii = np.concatenate([squared_norms(_scaled(X[span], gamma, origin)) / 2 for span in tiles(m, TILE)])
        else:
            scaled = _scaled(X, gamma, origin)
            radii = squared_norms(scaled) / 2
        return cls(X, np.arange(m), scaled, radii, gamma, origin)

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, indices: Indices | slice) -> Self:
        return type(self)(self.X, *self._taken(indices), self.gamma, self.origin)

    def _taken(self, indices: Indices | slice) -> tuple[Indices, Matrix | None, Vector]:
        rows = self.rows[indices]
        stays_unscaled = self.scaled is None and _are_many(len(rows), self.X)
        scaled = None if stays_unscaled else self._scaled_at(indices)
        return rows, scaled, self.radii[indices]

    def _scaled_at(self, indices: Indices | slice) -> Matrix:
        if self.scaled is not None:
            return self.scaled[indices]
        rows = np.asarray(self.X.take(self.rows[indices], axis=0), np.float64)
        rows -= self.origin
        rows *= np.sqrt(2 * self.gamma)
        return rows.astype(self.dtype, copy=False)

    @property
    def defers_scaling(self) -> bool:
        return self.scaled is None

    def in_memory(self) -> Self:
        if not self.defers_scaling:
            return self
        scaled = np.empty((len(self), self.X.shape[1]), self.dtype)
        for span in tiles(len(self), TILE):
            scaled[span] = self._scaled_at(span)
        return replace(self, scaled=scaled)

    def reduce_tiles(self, centres: Self, shape: tuple[int, ...], reducer: Callable[[Vector, slice], Any]) -> Vector:
        """Rows that are not scaled yet go in bands, so that each is scaled once, however many the centres are."""
        if not self.defers_scaling:
            return super().reduce_tiles(centres, shape, reducer)
        ready = centres.in_memory()
        if centres is self:
            return ready.reduce_tiles(ready, shape, reducer)
        bands = even_tiles(len(self), max(_BAND // self.X.shape[1], TILE // 2))
        sums = self.map_jobs(lambda band: self.take(band).in_memory().reduce_tiles(ready, shape, reducer), bands)
        return np.concatenate(list(sums), axis=-1)

    def sums(self, centres: Self, coefficients: Matrix) -> Vector:
        if coefficients.ndim == 1 and self._suits_core(centres):
            return self._sums_and_sizes(centres, coefficients)[0]
        return super().sums(centres, coefficients)

    def _suits_core(self, centres: Self) -> bool:
        """Whether the core can compute these rows' sums, and is quicker. If `centres is self`, tiles use symmetry."""
        if not core.loops or centres is self or sparse.issparse(self.X) or len(self) < _PANEL or len(centres) == 0:
            return False
        features = self.X.shape[1] if self.scaled is None else self.scaled.shape[1]
        return features <= _MOST_FEATURES_IN_CORE and bool(self.radii.max() <= MAX_RADIUS)

    def _sums_and_sizes(self, centres: Self, coefficients: Vector) -> Vector:
        if not self._suits_core(centres):
            return super()._sums_and_sizes(centres, coefficients)
        packed = partial(np.ascontiguousarray, dtype=self.dtype)
        of_centres = packed(centres.in_memory().scaled), packed(centres.radii), packed(coefficients)
        results = np.zeros((2, len(self)))

        def add(band: slice) -> None:
            of_rows = packed(self._scaled_at(band)), packed(self.radii[band])
            core.loops.gaussian_sums(*of_rows, *of_centres, TILE, *results[:, band])

        values_per_job = min(max(len(self) * len(centres) // _JOBS, _LEAST_VALUES_PER_JOB), _MOST_VALUES_PER_JOB)
        rows_per_job = min(values_per_job // len(centres), _BAND // self.X.shape[1])
        deque(self.map_jobs(add, tiles(len(self), _PANEL * (1 + rows_per_job // _PANEL))), maxlen=0)
        return results

    def alike(self, X: Matrix) -> Self:
        return self.of(
            X if sparse.issparse(self.X) == sparse.issparse(X) else self._stored_alike(X),
            self.gamma,
            self.origin,
        )

    def _stored_alike(self, X: Matrix) -> Matrix:
        return sparse.csr_array(X) if sparse.issparse(self.X) else dense(X)

    @property
    def least_band(self) -> int:
        return least_band_of(self.X)

    def in_float32(self) -> Self:
        scaled = None if self.scaled is None else self.scaled.astype(np.float32)
        return replace(self, scaled=scaled, radii=self.radii.astype(np.float32))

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
        return np.ones(len(self))

    def tiler(self, centres: Self) -> Tiler:
        return lambda rows: self._values(centres._products(self._scaled_at(rows)), rows, centres)

    def write(self, rows: Indices | slice, centres: Self, out: Vector) -> None:
        if sparse.issparse(self.X):
            super().write(rows, centres, out)
        else:
            self._values(np.matmul(self._scaled_at(rows), centres._scaled_at(_ALL).T, out=out), rows, centres)

    def grams_of(self, groups: Indices) -> Vector:
        if sparse.issparse(self.X):
            return super().grams_of(groups)
        stack = self._scaled_at(groups)
        stack -= stack[:, -1:].copy()  # with a group's last row as origin, the radii are small and little cancels
        products = np.asarray(stack @ stack.transpose(0, 2, 1), np.float64)
        radii = products.diagonal(axis1=1, axis2=2) / 2
        products -= radii[:, None, :]
        exponents = products.reshape(-1, groups.shape[1])
        return self._exponential(exponents, radii.ravel(), np.zeros(groups.shape[1])).reshape(products.shape)

    @cached_property
    def _products(self) -> Callable[[Matrix], Vector]:
        return inner_products(self._scaled_at(_ALL) if self.scaled is None else self.scaled)

    def _values(self, products: Vector, rows: Indices | slice, centres: Self) -> Vector:
        """Return the kernel values, overwriting the inner products that they are computed from."""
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
        some = self._scaled_at(slice(None, None, 1 + len(self) // PROBES)) if self.scaled is None else self.scaled
        relative = product_roundoff(some, terms_per_row(self.X)) * (1 + 2 * cancelled)
        return relative, np.full(len(self), np.exp(_NEGLIGIBLE))

    def pair_errors(self) -> tuple[Vector, Vector]:
        """With a small γ the exponent is small, and so is its error. Little is left but that of exp itself."""
        relative, absolute = self.value_errors()
        of_exponent = _TERMS_OVER_RADIUS * self.radii * relative / (1 + 2 * np.minimum(self.radii, 1))
        return np.minimum(relative, _EXP_ERROR + of_exponent), absolute


def _are_many(rows: int, X: Matrix) -> bool:
    """Return whether a scaled copy of so many rows of X would be large."""
    return rows > 3 * TILE and rows * X.shape[1] > _MOST_COPIED and not sparse.issparse(X)


def _scaled(X: Matrix, gamma: float, origin: Vector) -> Matrix:
    return shifted(X, origin) * np.sqrt(2 * gamma)


def _typical_row(X: Matrix) -> Vector:
    if X.shape[0] == 0:
        return np.zeros(X.shape[1])
    if sparse.issparse(X):
        return far_origin(X)
    probes = np.sort(X[:: 1 + len(X) // 100], axis=0)
    return (probes[len(probes) // 2] + probes[(len(probes) - 1) // 2]) / 2  # `median` takes several times as long
