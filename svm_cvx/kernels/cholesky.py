"""Cholesky's factorisation as a test of definiteness, for a matrix that is read in square pieces, or *tiles*.

The method is the blocked, left-looking one. It uses every core, can be interrupted, and costs little if it fails early.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import linalg
from scipy.linalg import lapack
from scipy.sparse.linalg import LinearOperator, eigsh

from svm_cvx.base.arrays import Vector, tiles
from svm_cvx.base.threads import in_parallel

TileOf = Callable[[slice, slice], Vector]  # returns a new array with these rows and columns of a symmetric matrix S

_TILE = 512  # the number of rows and of columns in a tile
_EIGENVALUE_TOL = 1e-4  # the relative accuracy asked of the inverse's largest eigenvalue


class Cholesky(NamedTuple):
    """LLᵀ = S + shift·I on the first `size` rows and columns. The next pivot, if there is one, is not positive."""

    L: Vector
    size: int

    @property
    def is_complete(self) -> bool:
        return self.size == len(self.L)


def cholesky(tile_of: TileOf, m: int, shift: float) -> Cholesky:
    """Factor S + shift·I, which has m rows, up to the first pivot that is not positive."""
    L = np.zeros((m, m))
    for columns in tiles(m, _TILE):
        corner = _schur_complement(tile_of, L, columns, columns)
        corner[np.diag_indices_from(corner)] += shift
        triangle, failure = lapack.dpotrf(corner, lower=True)
        if failure:
            count = failure - 1
            done = slice(columns.start, columns.start + count)
            if count:  # the output of a failed call is unspecified, so factor the leading part again
                L[done, done] = lapack.dpotrf(corner[:count, :count], lower=True)[0]
            return Cholesky(L, done.stop)
        L[columns, columns] = triangle
        _fill_below(tile_of, L, columns)
    return Cholesky(L, m)


def _schur_complement(tile_of: TileOf, L: Vector, rows: slice, columns: slice) -> Vector:
    """Return a tile of S, less the contribution of the columns of L that are already computed."""
    return tile_of(rows, columns) - L[rows, : columns.start] @ L[columns, : columns.start].T


def _fill_below(tile_of: TileOf, L: Vector, columns: slice) -> None:
    """Compute these columns of L below their diagonal tile."""

    def solved(rows: slice) -> Vector:
        rest = _schur_complement(tile_of, L, rows, columns)
        return linalg.solve_triangular(L[columns, columns], rest.T, lower=True, check_finite=False).T

    bands = [rows for rows in tiles(len(L), _TILE) if rows.start >= columns.stop]
    for rows, values in zip(bands, in_parallel(solved, bands), strict=True):
        L[rows, columns] = values


def lowest_direction(tile_of: TileOf, factor: Cholesky) -> Vector:
    """Return a unit vector v for which vᵀSv is low. If v has fewer entries than S has rows, the rest count as 0.

    If the factorisation is complete, v is the eigenvector of the least eigenvalue, by Lanczos's method on the inverse.
    Otherwise v is the direction of negative curvature that the failed pivot gives, and `factor.L` is overwritten.
    """
    L, size = factor
    if factor.is_complete:
        inverse = LinearOperator(L.shape, lambda v: _solve(L, v), dtype=np.float64)
        start = np.random.default_rng(0).normal(size=size)
        return eigsh(inverse, k=1, v0=start, tol=_EIGENVALUE_TOL)[1][:, 0]
    # LAPACK would copy a leading submatrix of L. To avoid that, pad it with the identity and solve with all of L.
    L[size:] = 0
    np.fill_diagonal(L[size:, size:], 1.0)
    column = np.zeros(len(L))
    column[:size] = tile_of(slice(size), slice(size, size + 1))[:, 0]
    vector = np.append(-_solve(L, column)[:size], 1.0)
    return vector / np.linalg.norm(vector)


def _solve(L: Vector, vector: Vector) -> Vector:
    return linalg.cho_solve((L.T, False), vector, check_finite=False)


def curvature(tile_of: TileOf, vector: Vector) -> float:
    """Return vᵀSv."""
    spans = list(tiles(len(vector), _TILE))
    return float(sum(vector[i] @ tile_of(i, j) @ vector[j] for i in spans for j in spans))
