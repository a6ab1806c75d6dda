"""The choice of the class that reads an array's rows: `DaskRows` for a Dask array, and `Rows` for any other."""

from svm_cvx.base.arrays import Matrix, Vector
from svm_cvx.data.containers import is_dask
from svm_cvx.data.rows import Rows
from svm_cvx.data.terms import Terms


def rows_of(X: Matrix, terms: Terms, origin: Vector, centre: Vector | None = None) -> Rows:
    if not is_dask(X):
        return Rows(X, terms, origin, centre)
    from svm_cvx.data.dask_rows import DaskRows  # loads Dask

    return DaskRows(X, terms, origin, centre)
