"""The conversion of users' arguments into arrays and numbers, with errors that name the cause of a failure."""

import math
from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse

from svm_cvx.base.arrays import Matrix, Vector, constant, read_only, tiles
from svm_cvx.base.errors import InputError
from svm_cvx.base.limits import require_memory
from svm_cvx.data import containers
from svm_cvx.data.own_rows import OwnRows
from svm_cvx.data.row_view import RowView

LARGEST_VALUE = 1e100  # squares of larger values, summed and scaled by C, would overflow
_FEW_FEATURES = 10_000  # weight vectors this short take under a megabyte, so the memory limit is not looked up
_ENTRIES_AT_ONCE = 2**17  # of a `RowView`, which converts what is read

is_dask = containers.is_dask
column_names = containers.column_names
in_order = containers.in_order


def number(value: Any, name: str, *, at_least: float = -math.inf, above: float = -math.inf, remedy: str = "") -> float:
    """Return the value as a float, or raise `InputError` unless it is a finite real number within the given bounds."""
    if isinstance(value, (float, int, Real)) and math.isfinite(value) and at_least <= float(value) > above:
        return float(value)
    if above > -math.inf:
        bound = f" > {above:g}"
    elif at_least > -math.inf:
        bound = f" ≥ {at_least:g}"
    else:
        bound = ""
    raise InputError(f"{name} is {value!r}, but it must be a finite number{bound}. {remedy}".strip())


def fraction(value: Any, name: str, may_be_1: bool = True) -> float:
    """Return the value as a float, or raise `InputError` unless it lies in (0, 1], or in (0, 1) if 1 is excluded."""
    if isinstance(value, Real) and (0 < float(value) < 1 or (may_be_1 and value == 1)):
        return float(value)
    interval = "(0, 1]" if may_be_1 else "(0, 1)"
    raise InputError(f"{name} is {value!r}, but it is a fraction of the rows, and must be in {interval}.")


def whole_number(value: Any, name: str, *, at_least: int) -> int:
    if not number(value, name, at_least=at_least).is_integer():
        raise InputError(f"{name} is {value!r}, but it must be a whole number.")
    return int(value)


def is_streamed(X: Any) -> bool:
    """Return whether X is a memory map or a Dask array, whose rows stay where they are and are read in chunks."""
    return isinstance(X, np.memmap) or is_dask(X)


def fitted_names(estimator: Any) -> tuple[str, ...] | None:
    """Return the names of the columns that a scikit-learn estimator was fitted on, or None if they had no names."""
    return tuple(getattr(estimator, "feature_names_in_", ())) or None


def real_array(values: Any, name: str) -> Vector:
    """Return the values as an array of real numbers no wider than float64, without loading a streamed array."""
    if type(values) is np.ndarray and values.dtype == np.float64:
        return values
    try:
        array = containers.cells(values, name)
        array = array if is_streamed(array) else np.asarray(array)
        if array.dtype.kind in "OUS":
            array = array.astype(np.float64)
    except InputError:
        raise
    except (TypeError, ValueError, OverflowError, RuntimeError) as error:
        raise InputError(
            f"{name}, of type {type(values).__name__}, is not a rectangular array of numbers ({error}). "
            "Encode text as numbers, and fill in or drop missing values."
        ) from None
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} has type {array.dtype}. Convert it to real numbers.")
    if array.dtype.itemsize <= 8:
        return array
    if not is_dask(array):
        require_memory(8 * array.size, f"{name} in float64", f"Store it as float64, not as {array.dtype}.")
    with np.errstate(over="ignore"):  # a resulting inf is refused later, by an error that names its position
        return array.astype(np.float64) if is_dask(array) else np.asarray(array, dtype=np.float64)


def matrix(X: Any, copies_sparse: bool = True) -> Matrix:
    """Return X as a 2-D array, CSR array, memory map or Dask array. Its values are not checked for NaN or inf.

    Without `copies_sparse`, a CSR array may share its entries with X. X itself is never changed.
    """
    if isinstance(X, OwnRows):
        return X
    is_sparse = sparse.issparse(X)
    X = X if is_sparse else real_array(X, "X")
    if X.ndim != 2:
        raise InputError(
            f"X has shape {X.shape}, but it must be 2-D, with a row for each example. "
            "For a single feature use X.reshape(-1, 1)."
        )
    if is_dask(X) and np.isnan(X.shape).any():
        raise InputError("The chunks of X have unknown sizes. Call X.compute_chunk_sizes() first.")
    if X.shape[1] == 0:
        raise InputError("X has no features. Give at least one column.")
    if X.shape[1] > _FEW_FEATURES:
        require_features(X.shape[1])
    if not is_sparse:
        return X
    real_array(np.empty(0, X.dtype), "X")  # refuses a dtype that is not real
    X = sparse.csr_array(X, dtype=np.float64, copy=copies_sparse)
    if not (copies_sparse or X.has_canonical_format):
        X = X.copy()
    X.sum_duplicates()
    return X


def require_features(count: int) -> None:
    """Raise `InputError` if eight float64 vectors with `count` entries would exceed the memory limit."""
    require_memory(
        8 * 8 * count,
        f"The weight vectors for {count:,} features",
        "Number the features consecutively, or hash them into fewer columns.",
    )


def require_finite(X: Matrix, first_row: int = 0) -> None:
    """Raise `InputError` at the first entry that is NaN, infinite or too large. Rows are numbered from `first_row`."""
    if isinstance(X, RowView):
        for span in tiles(len(X), 1 + _ENTRIES_AT_ONCE // X.shape[1]):
            require_finite(X[span], first_row + span.start)
        return
    values = X.data if sparse.issparse(X) else X
    limit = np.float64(LARGEST_VALUE)
    if -limit <= values.min(initial=0) and values.max(initial=0) <= limit:
        return
    at = int((np.abs(values) <= limit).argmin())
    if sparse.issparse(X):
        row, column = np.searchsorted(X.indptr, at, side="right") - 1, X.indices[at]
    else:
        row, column = np.unravel_index(at, X.shape)
    value = values.flat[at]
    remedy = "Rescale that feature." if np.isfinite(value) else "Fill it in or drop the row."
    raise InputError(
        f"X has {'NaN' if np.isnan(value) else value} at row {first_row + row}, column {column}, "
        f"but values must be finite and below {LARGEST_VALUE:g}. {remedy}"
    )


def vector(values: Any, name: str, length: int | None = None) -> Vector:
    """Return a float64 copy of a vector, which must have this `length` if one is given. NaN and inf are allowed."""
    array = _flat(np.array(real_array(values, name), dtype=np.float64))
    if array.ndim != 1 or length not in (None, len(array)):
        expected = "a vector" if length is None else f"a vector of length {length}"
        raise InputError(f"{name} has shape {array.shape}, but it must be {expected}.")
    return array


def _flat(array: Vector) -> Vector:
    """Return a matrix that has a single column or row as a vector, and any other array unchanged."""
    return array.ravel() if array.ndim == 2 and 1 in array.shape else array


def label_array(y: Any) -> Vector:
    try:
        return _flat(np.asarray(containers.cells(y, "y")))
    except InputError:
        raise
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            f"y, of type {type(y).__name__}, is not a list of labels ({error}). Give one label for each row."
        ) from None


def labels(y: Any, rows: int) -> tuple[Vector, Vector]:
    """Return the two classes in sorted order, and each row's sign, which is +1 for the class that sorts last."""
    given = label_array(y)
    if given.shape != (rows,):
        raise InputError(f"X has {rows} rows, but y has shape {given.shape}. Give one label for each row.")
    if rows == 0:
        raise InputError("X has no rows. Give at least one row of each class.")
    # NumPy turns a NaN in a list of strings into the label "nan", so look at the list itself.
    listed = given.dtype.kind == "U" and isinstance(y, list | tuple)
    _require_present(np.array(y, dtype=object).ravel() if listed else given)
    like_first = given == given[0]
    other = int(like_first.argmin())
    if like_first[other]:
        raise InputError(f"y has only one class, {given[0]}. An SVM needs rows of two classes.")
    try:
        if not (like_first | (given == given[other])).all():
            found = np.unique(given)
            listing = ", ".join(map(str, found[:5]))
            if len(found) > 5:
                listing += ", …"
            raise InputError(
                f"y has {len(found)} classes ({listing}), but a formulation takes two. "
                "For more, use svm_cvx.estimator.SVC."
            )
        classes = np.sort(given[[0, other]])
    except TypeError:
        raise InputError("y mixes labels that cannot be sorted. Use all numbers or all strings.") from None
    positive = like_first if given[0] == classes[1] else ~like_first
    return read_only(classes), read_only(2 * positive.view(np.int8) - 1)


def targets(y: Any, rows: int) -> Vector:
    """Return the regression targets y as a read-only vector, with a finite number for each row."""
    given = label_array(y)
    if given.shape != (rows,):
        raise InputError(f"X has {rows} rows, but y has shape {given.shape}. Give one target for each row.")
    if given.dtype.kind in "OUS":
        given = np.array([_target(value, row) for row, value in enumerate(given.tolist())])
    values = vector(given, "y")
    is_valid = np.abs(values) <= LARGEST_VALUE
    if not is_valid.all():
        row = int(is_valid.argmin())
        raise InputError(
            f"y has {'NaN' if np.isnan(values[row]) else values[row]} at row {row}, but a target must be a finite "
            f"number below {LARGEST_VALUE:g}. Correct it or drop the row."
        )
    return read_only(values)


def _target(value: Any, row: int) -> float:
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        raise InputError(
            f"y has {value!r} at row {row}, but a target must be a finite number. Correct it or drop the row."
        ) from None


def _require_present(y: Vector) -> None:
    """Raise `InputError` at the first label that is missing."""
    if y.dtype.kind in "fmM":
        missing = ~np.isfinite(y)
    elif y.dtype.kind == "O":
        # NaN differs from itself, and pandas.NA compares as neither equal nor different.
        missing = np.array([v is None or str(v == v) != "True" for v in y])
    else:
        return
    if missing.any():
        row = int(missing.argmax())
        raise InputError(f"y has a missing, NaN or infinite label at row {row}. Label the row or drop it.")


def row_weights(sample_weight: Any, rows: int) -> Vector:
    """Return a finite, nonnegative weight for each row. If `sample_weight` is None, every weight is 1."""
    if sample_weight is None:
        return constant(1.0, rows)
    given = vector(sample_weight, "sample_weight", rows)
    bad = ~(np.isfinite(given) & (given >= 0))
    if bad.any():
        row = int(bad.argmax())
        raise InputError(
            f"sample_weight is {given[row]} at row {row}, but weights must be finite and not negative. "
            "Use 0 to leave a row out."
        )
    return read_only(given)


def some_weights(sample_weight: Any, rows: int) -> Vector:
    """Return `row_weights`, and require that some row has a positive weight."""
    if rows == 0:
        raise InputError("X has no rows. Give at least one.")
    given = row_weights(sample_weight, rows)
    if sample_weight is not None and not given.any():
        raise InputError("Every sample_weight is zero. Give some rows a positive weight.")
    return given


def weights(sample_weight: Any, signs: Vector, classes: Vector) -> Vector:
    """Return `row_weights`, and require that each class has a row with a positive weight."""
    given = row_weights(sample_weight, len(signs))
    if sample_weight is None or given.all():
        return given
    for sign, label in zip((-1, 1), classes, strict=True):
        if not given[signs == sign].any():
            raise InputError(
                f"Every sample_weight of class {label} is zero, which leaves one class at most. "
                "Give some row of each class a positive weight."
            )
    return given
