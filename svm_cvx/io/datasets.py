"""Data files, told apart by their suffix."""

import io
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.datasets import load_svmlight_file

from svm_cvx.base.arrays import Vector, with_columns
from svm_cvx.base.errors import InputError
from svm_cvx.base.limits import require_memory
from svm_cvx.data import validation
from svm_cvx.io import cells, columns
from svm_cvx.io.files import PathLike, opened, read_arrays, reading
from svm_cvx.model import Layout, Model

FORMATS = ("libsvm", "csv", "arff", "npz", "npy")
_SUFFIXES = {
    ".csv": "csv",
    ".tsv": "csv",
    ".tab": "csv",
    ".data": "csv",
    ".arff": "arff",
    ".npz": "npz",
    ".npy": "npy",
}


@dataclass(frozen=True)
class Request:
    """What the user has said about a file. With a `model`, it is read as that model's training file was."""

    label: str | int | None = None
    drop: Sequence[str | int] = ()
    labels: PathLike | None = None
    format: str | None = None
    index_base: int | None = None
    decimal: str | None = None
    encoding: str = "utf-8-sig"
    model: Model | None = None
    needs_labels: bool = True


def read_dataset(
    path: PathLike,
    *,
    label: str | int | None = None,
    drop: Sequence[str | int] = (),
    labels: PathLike | None = None,
    format: str | None = None,
    index_base: int | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8-sig",
    model: Model | None = None,
) -> tuple[Any, Vector | None]:
    """X and y from LIBSVM text, a table (CSV, TSV, ARFF), .npz, or .npy, which is memory-mapped.

    Columns go by name, or by number from 1; the `label` is the last unless given. With a loaded `model`, the
    file is read as that model's training file was, and y is None if it has no labels.
    """
    drop = [drop] if isinstance(drop, str | int) else drop
    request = Request(label, drop, labels, format, index_base, decimal, encoding, model, model is None)
    return read(Path(path), request)[:2]


def read(path: Path, request: Request) -> tuple[Any, Any, Layout]:
    kind = request.format or _SUFFIXES.get(Path(path.name.lower().removesuffix(".gz")).suffix, "libsvm")
    if kind not in FORMATS or request.index_base not in (None, 0, 1) or request.decimal not in (None, ".", ","):
        raise InputError(f"format must be one of {', '.join(FORMATS)}; index_base 0 or 1; and decimal '.' or ','.")
    given = {
        "label": request.label is not None,
        "drop": len(request.drop) > 0,
        "labels": request.labels is not None,
    }
    takes = {"csv": ("label", "drop"), "arff": ("label", "drop"), "npy": ("label", "labels")}.get(kind, ())
    with reading(path, f"a file in the {kind} format"):
        if unused := [name for name in given if given[name] and name not in takes]:
            raise InputError(f"--{unused[0]} does not apply to the {kind} format. Leave it out, or set --format.")
        try:
            return _READERS[kind](path, request)
        except UnicodeError:
            raise InputError(
                f"its text is not in the encoding {request.encoding.removesuffix('-sig')}. Save it as UTF-8, "
                "or name its encoding, as in --encoding cp1252 or --encoding utf-16."
            ) from None


def _text(path: Path, request: Request) -> str:
    with opened(path, "rt", encoding=request.encoding) as file:
        return str(file.read())


def _table(path: Path, request: Request, sheet: cells.Sheet) -> tuple[Any, Any, Layout]:
    if request.model is None:
        return columns.for_training(sheet, request.label, request.drop)
    return columns.for_model(sheet, request.model, request.label, request.drop, request.needs_labels)


def _csv(path: Path, request: Request) -> tuple[Any, Any, Layout]:
    return _table(path, request, cells.from_csv(_text(path, request), request.decimal))


def _arff(path: Path, request: Request) -> tuple[Any, Any, Layout]:
    return _table(path, request, cells.from_arff(_text(path, request)))


def _libsvm(path: Path, request: Request) -> tuple[Any, Any, Layout]:
    X, y = parse_libsvm(_text(path, request).splitlines())
    base = request.index_base
    if base is None and request.model is not None:
        base = request.model._layout.index_base
    X, base = rebased(X, base)
    if request.model is not None:  # the last features may happen not to occur
        X = with_columns(X, max(X.shape[1], request.model._features))
    return validation.matrix(X), cells.whole_if_possible(y), Layout(index_base=base)


def rebased(X: Any, base: int | None = None) -> tuple[Any, int]:
    """Parsed rows with their first index in column 0, and that index: if not given, 1 unless a 0 occurs."""
    has_zero = bool((X.indices == 0).any())
    base = int(not has_zero) if base is None else base
    if base and has_zero:
        raise InputError("it has a feature 0, but indices start at 1 here. If all start at 0, use --index-base 0.")
    return sparse.csr_array((X.data, X.indices - base, X.indptr), (X.shape[0], max(X.shape[1] - base, 1))), base


def parse_libsvm(lines: list[str], first_line: int = 1) -> tuple[Any, Vector]:
    """Rows in which column j holds index j, and their labels."""

    def parse(part: list[str]) -> Any:
        return load_svmlight_file(io.BytesIO("\n".join(part).encode()), zero_based=True)

    try:
        X, y = parse(lines)
    except (ValueError, OverflowError) as failure:
        low, high, error = 0, len(lines), failure
        while high - low > 1:  # the reader does not say where, so halve the lines
            try:
                parse(lines[low : (middle := (low + high) // 2)])
                low = middle
            except (ValueError, OverflowError) as failure:
                high, error = middle, failure
        if isinstance(error, OverflowError):
            index = max(int(key) for word in lines[low].split() if (key := word.partition(":")[0]).isdigit())
            require_memory(64 * index, f"Feature index {index:,} on line {first_line + low}", "Renumber the features.")
        raise InputError(
            f"line {first_line + low} ({lines[low][:40]!r}) is not LIBSVM text, 'label index:value …' with "
            f"rising indices: {error}. If this is a table, use --format csv."
        ) from None
    if len(y) == 0:
        raise InputError("it has no rows.")
    return X, y


def _npz(path: Path, request: Request) -> tuple[Any, Any, Layout]:
    arrays = read_arrays(path)
    if "X" not in arrays or ("y" not in arrays and request.needs_labels):
        raise InputError(f"it holds the arrays {list(arrays)}. Save it with numpy.savez(path, X=X, y=y).")
    return validation.matrix(arrays["X"]), arrays.get("y"), Layout()


def _npy(path: Path, request: Request) -> tuple[Any, Any, Layout]:
    X = validation.matrix(np.load(path, mmap_mode="r", allow_pickle=False))
    if request.labels is not None:
        with reading(Path(request.labels), "an .npy file of labels"):
            return X, np.asarray(np.load(request.labels, mmap_mode="r", allow_pickle=False)), Layout()
    if request.model is not None:
        if X.shape[1] == request.model._features and not request.needs_labels:
            return X, None, Layout()
        request = replace(request, label=request.label or request.model._layout.label)
    if str(request.label) == "1":
        return X[:, 1:], np.array(X[:, 0]), Layout(label="1")
    if request.label is None or str(request.label) == str(X.shape[1]):
        return X[:, :-1], np.array(X[:, -1]), Layout()
    raise InputError("the labels must be its first or last column, or in an .npy file of their own (--labels).")


_READERS = {"libsvm": _libsvm, "csv": _csv, "arff": _arff, "npz": _npz, "npy": _npy}
