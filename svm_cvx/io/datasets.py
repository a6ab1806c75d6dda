"""Reading a data set: choosing the format, checking the options, and the formats that are not tables."""

import re
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from svm_cvx.base.arrays import Vector
from svm_cvx.base.errors import InputError
from svm_cvx.data import validation
from svm_cvx.io.archives import read_npy, read_npz
from svm_cvx.io.cells import whole_if_possible
from svm_cvx.io.files import PathLike, reading, refuse_other_kinds, warn_ignored
from svm_cvx.io.libsvm_text import COSTS, first_index, parse_libsvm, rebased
from svm_cvx.io.request import Dataset, Request
from svm_cvx.io.surplus import ends_in_labels
from svm_cvx.io.text_files import Costs, TextFile, start_of_text
from svm_cvx.prediction.calibration import Calibrated
from svm_cvx.prediction.model import Layout, Model
from svm_cvx.prediction.predictors import Detector

FORMATS = ("libsvm", "csv", "arff", "parquet", "xlsx", "npz", "npy")
_SUFFIXES = {
    **dict.fromkeys((".csv", ".tsv", ".tab", ".data"), "csv"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".xlsx", ".xlsm"), "xlsx"),
    ".arff": "arff",
    ".npz": "npz",
    ".npy": "npy",
}
_AMBIGUOUS_SUFFIXES = (".txt", ".dat")  # tables and LIBSVM text both have these suffixes
_LIBSVM_ROW = re.compile(rb"(?m)^(\S+[ \t]+)?(\d+|qid):[-+.\deE]+(\s|$)")
_COMPRESSED = (".gz", ".bz2", ".xz", ".zip")
_TABLES = ("csv", "arff", "parquet", "xlsx")
# The formats that each option applies to.
_OPTIONS = {
    "label": (*_TABLES, "npy"),
    "drop": _TABLES,
    "keep": _TABLES,
    "one_hot": _TABLES,
    "impute": (*_TABLES, "npz"),
    "labels": ("npy",),
    "header": ("csv", "xlsx"),
    "decimal": ("csv", "xlsx"),
    "index_base": ("libsvm",),
    "encoding": ("csv", "arff", "libsvm"),
}
_CSV_COSTS = Costs(b"\t;,", per_value=40, per_line=160)  # a number is parsed, joined, and copied into X
_ARFF_COSTS = Costs(b", \t", per_value=160, per_line=320)  # each cell is a string first


def read_dataset(
    path: PathLike,
    *,
    label: str | int | None = None,
    drop: Sequence[str | int] = (),
    labels: PathLike | None = None,
    format: str | None = None,
    index_base: int | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    header: bool | None = None,
    model: Model | Calibrated | None = None,
) -> tuple[Any, Vector | None]:
    """Read the features and labels of a data file.

    A column is given by its name, or by its number counted from 1. An option that does not apply to the file's format
    gives a warning, or an error if it is `label`, `drop` or `labels`.

    Parameters
    ----------
    path : str or Path
        LIBSVM text, a table (CSV, ARFF, Parquet or .xlsx), an .npz file with the arrays X and y, or an .npy file.
        Text may be compressed.
    label : str or int, optional
        The column of labels. The default is the last, unless that holds measurements: a regression's target column
        must be given. In an .npy file it must be the first or the last column.
    drop : sequence of str or int, optional
        Columns of a table to leave out.
    labels : str or Path, optional
        For an .npy file, a second .npy file that holds the labels.
    format : {"libsvm", "csv", "arff", "parquet", "xlsx", "npz", "npy"}, optional
        By default the suffix decides, and an unknown suffix means "libsvm".
    index_base : {0, 1}, optional
        The index of the first feature in LIBSVM text. The default is 1, unless the index 0 occurs.
    decimal : {".", ","}, optional
        The decimal mark of a CSV file or a workbook. By default it is detected.
    encoding : str, optional
        The encoding of a text file. The default is UTF-8.
    header : bool, optional
        Whether a CSV file or a workbook has a header. By default this is detected.
    model : loaded model, optional
        A result of `load_model` or `read_libsvm_model`. The file is then read as that model's training file was, and
        it need not have labels.

    Returns
    -------
    X : array, sparse array or DataFrame
        The features: sparse for LIBSVM text, a memory map for an .npy file, a DataFrame for a table that has column
        names and is read without a model, and otherwise an array.
    y : array or None
        The labels. None if `model` is given and the file has no labels.

    Raises
    ------
    InputError
        If the file cannot be read, is ambiguous, or has a missing or non-numeric feature. The message says where.

    Examples
    --------
    >>> from pathlib import Path
    >>> from svm_cvx import io
    >>> with Path("trial.csv").open("w") as file:
    ...     print("id,dose,outcome", "A1,0.5,ill", "A2,3.5,well", sep="\\n", file=file)
    >>> X, y = io.read_dataset("trial.csv", label="outcome", drop=["id"])
    >>> X["dose"].tolist(), y.tolist()
    ([0.5, 3.5], ['ill', 'well'])
    """
    drop = [drop] if isinstance(drop, str | int) else list(drop)
    request = Request(label, drop, labels, format, index_base, decimal, encoding, header)
    if model is not None:
        request = for_model(request, model, needs_labels=False)
    dataset = read(Path(path), request)
    return dataset.X, dataset.y


def for_model(request: Request, model: Model | Calibrated, needs_labels: bool) -> Request:
    """Return the request adapted to a trained model. If it needs no labels, its rows are to be predicted."""
    task = model.members[0].predictor.task
    request = replace(request, model=model.members[0], task=task, is_for_prediction=not needs_labels)
    return replace(request, needs_labels=needs_labels and task != Detector.task)


def read(path: Path, request: Request) -> Dataset:
    kind = request.format or _format_of(path)
    if kind not in FORMATS or request.index_base not in (None, 0, 1) or request.decimal not in (None, ".", ","):
        raise InputError(f"format must be one of {', '.join(FORMATS)}; index_base 0 or 1; and decimal '.' or ','.")
    if not isinstance(request.header, bool | np.bool_ | None):  # pandas' header=0 would mean the opposite
        raise InputError(f"header is {request.header!r}, but it must be True, False or None.")
    with reading(path, f"a file in the {kind} format"):
        _check_options(request, kind)
        return _READERS[kind](path, request)


def _format_of(path: Path) -> str:
    suffix = (path.with_suffix("") if path.suffix.lower() in _COMPRESSED else path).suffix.lower()
    if suffix in _SUFFIXES or not path.is_file():  # A pipe can be read only once, so it is not inspected.
        return _SUFFIXES.get(suffix, "libsvm")
    with reading(path, "text"):
        start = start_of_text(path)
        refuse_other_kinds(start)
    start = start.replace(b"\0", b"")  # UTF-16 puts a zero byte beside each ASCII character.
    is_table = suffix in _AMBIGUOUS_SUFFIXES and not _LIBSVM_ROW.search(start)
    return "csv" if is_table else "libsvm"


def _check_options(request: Request, kind: str) -> None:
    """Raise or warn for each given option that does not apply to the format `kind`."""
    for name, kinds in _OPTIONS.items():
        if kind in kinds:
            continue
        value = getattr(request, name)
        is_default = value in (None, (), []) or (name == "one_hot" and value is False)
        if is_default:
            continue
        if name in ("label", "drop", "labels", "keep"):  # Ignoring one of these would use the wrong columns.
            raise InputError(f"--{name} does not apply to the {kind} format. Leave it out, or set --format.")
        prefix = "--no-" if value is False else "--"
        flag = prefix + name.replace("_", "-")
        warn_ignored(f"{flag} ({name}={value!r})", f"it does not apply to the {kind} format")


def _refuse_weights(found: str, request: Request) -> None:
    """Raise for row weights in training data, or only warn if the rows are to be predicted."""
    if request.needs_labels or request.model is None:
        raise InputError(f"{found}, and weights are not read. Remove them, and give sample_weight in Python.")
    warnings.warn(f"{found}. Weights have no part in prediction.", stacklevel=2)


def _table(kind: str, path: Path, request: Request) -> Dataset:
    from svm_cvx.io import arff, binary_tables, columns, delimited  # imported late, because they load pandas

    if kind == "csv":
        table = delimited.from_delimited(TextFile.checked(path, request.encoding, _CSV_COSTS), request)
    elif kind == "arff":
        table = arff.from_arff(list(TextFile.checked(path, request.encoding, _ARFF_COSTS).lines()))
    elif kind == "xlsx":
        table = binary_tables.from_workbook(path, request)
    else:
        table = binary_tables.from_parquet(path)
    if table.note_on_weights:
        _refuse_weights(table.note_on_weights, request)
    if request.model is None:
        return columns.for_training(table, request)
    return columns.for_model(table, request.model, request)


def _libsvm(path: Path, request: Request) -> Dataset:
    X, y = parse_libsvm(list(TextFile.checked(path, request.encoding, COSTS).lines()))
    base = _index_base(first_index(X), request.index_base, request.model)
    X = rebased(X, base, 1 if request.model is None else request.model.features)
    return Dataset(validation.matrix(X), whole_if_possible(y), Layout(index_base=base))


def _index_base(found: int, given: int | None, model: Model | None) -> int:
    """Return the index of the first feature. If the model was trained on LIBSVM text, its base is the default."""
    trained = None if model is None else model.layout.index_base
    if model is not None and trained is not None and model.is_from_libsvm:
        if given is not None:
            warn_ignored(f"--index-base (index_base={given})", "a LIBSVM model uses the indices as they are written")
        return trained
    if given is not None:
        if given > found:
            raise InputError("it has a feature 0, but --index-base is 1. Leave that out, or use --index-base 0.")
        return given
    if trained is not None and trained > found:
        warnings.warn(
            "The data have a feature 0, which training never saw. If every index is one less than in training, "
            "use --index-base 0.",
            stacklevel=2,
        )
    return found if trained is None else trained


def _npz(path: Path, request: Request) -> Dataset:
    arrays = read_npz(path, "an .npz file")
    if "X" not in arrays or ("y" not in arrays and request.needs_labels):
        raise InputError(f"it holds the arrays {list(arrays)}. Save it with numpy.savez(path, X=X, y=y).")
    for name in sorted(arrays.keys() - {"X", "y"}):
        if "weight" in name.lower():
            _refuse_weights(f"it holds the array {name!r}", request)
        else:
            warn_ignored(f"The array {name!r}", "only X and y are read")
    return Dataset(validation.matrix(arrays["X"]), _decoded_labels(arrays["y"]) if "y" in arrays else None, Layout())


def _npy(path: Path, request: Request) -> Dataset:
    X = validation.matrix(read_npy(path))
    label = request.label
    model = request.model
    if model is None:
        is_unlabelled = not request.needs_labels and label is None
    elif model.layout.index_base is not None and X.shape[1] > model.features:
        is_unlabelled = label is None and request.labels is None and not ends_in_labels(X, model, request.needs_labels)
    else:
        is_unlabelled = not request.needs_labels and X.shape[1] == model.features
    if label is not None and (is_unlabelled or request.labels is not None):
        warn_ignored("--label", "every column of the file is a feature")
    if request.labels is not None:
        with reading(Path(request.labels), "an .npy file of labels"):
            return Dataset(X, _decoded_labels(read_npy(Path(request.labels))), Layout())
    if is_unlabelled:
        return Dataset(X, None, Layout())
    if label is None and model is not None:
        label = model.layout.label
    if str(label) == "1":
        return Dataset(X[:, 1:], np.array(X[:, 0]), Layout(label="1"))
    if label is None or str(label) == str(X.shape[1]):
        return Dataset(X[:, :-1], np.array(X[:, -1]), Layout())
    raise InputError("the labels must be its first or last column, or in an .npy file of their own (--labels).")


def _decoded_labels(y: Vector) -> Vector:
    """Return the labels with text as str, whether it was saved as bytes or as objects.

    Labels of mixed types are left as they are, so that validation can report them.
    """
    if y.dtype.kind == "O" and len(set(map(type, y.flat))) == 1:
        y = np.array(y.tolist())
    return np.strings.decode(y, "utf-8") if y.dtype.kind == "S" else np.asarray(y)


_READERS: dict[str, Callable[[Path, Request], Dataset]] = {
    "libsvm": _libsvm,
    "npz": _npz,
    "npy": _npy,
    **{kind: partial(_table, kind) for kind in _TABLES},
}
