"""A model as a header and plain arrays: the versioned format of files and of pickles. docs/files.md describes it.

A record that is pickled may hold more than a file can: labels of any type, a kernel function, and its rows. This
module reads today's version only, and `migrations` converts the earlier ones.
"""

from dataclasses import asdict
from typing import Any

import numpy as np
from scipy import sparse

from svm_cvx.base.arrays import Matrix, Vector, narrowed
from svm_cvx.base.errors import InputError
from svm_cvx.data import validation
from svm_cvx.data.own_rows import OwnRows
from svm_cvx.kernels.named import RBF, Kernel, Polynomial
from svm_cvx.prediction.calibration import Calibrated, Calibration
from svm_cvx.prediction.encoding import Column, Encoding
from svm_cvx.prediction.model import Layout, Model, Scaling, Training
from svm_cvx.prediction.packed_reports import packed, unpacked
from svm_cvx.prediction.predictors import PREDICTORS, Classifier, Predictor, Regressor

Header = dict[str, Any]
Arrays = dict[str, Any]

FUNCTION = "function"  # the name of a kernel that is the user's own
VERSION = 5
_FORMAT = "svm-cvx model"
_KERNELS = {"rbf": RBF, "poly": Polynomial}


def to_record(model: Model | Calibrated) -> tuple[Header, Arrays]:
    """Return the header and the arrays that store this model."""
    if isinstance(model, Model):
        header, arrays = _record_of(model)
    else:
        headers, member_arrays = zip(*map(_record_of, model.members), strict=True)
        header = {"members": headers, "calibrations": list(map(asdict, model.calibrations))}
        header["keeps_labels"] = model.keeps_labels
        arrays = {f"{k}/{name}": array for k, own in enumerate(member_arrays) for name, array in own.items()}
    return {"format": _FORMAT, "version": VERSION, "arrays": list(arrays)} | header, arrays


def _record_of(model: Model) -> tuple[Header, Arrays]:
    predictor = model.predictor
    outlines, of_reports = packed(model.reports)
    header = {
        "task": predictor.task,
        "classes": model.classes,
        "kernel": kernel_entry(predictor.kernel),
        "features": predictor.features,
        "feature_names": model.feature_names,
        "training": model.training and _training_entry(model.training),
        "layout": asdict(model.layout),
        "tie_ranks": model.tie_ranks,
        "encoding": model.encoding and asdict(model.encoding),
        "against_rest": model.against_rest,
        "breaks_ties": model.breaks_ties,
        "zero_to_second": model.zero_to_second,
        "scores_by_pair": model.scores_by_pair,
        "reports": outlines,
    }
    arrays = {"offsets": np.ravel(predictor.b), **arrays_for("weights", predictor.weights), **of_reports}
    if predictor.resolution is not None:
        arrays["resolutions"] = np.full(np.size(predictor.b), predictor.resolution)
    if predictor.centres is not None:
        arrays |= arrays_for("centres", predictor.centres)
    if model.scaling is not None:
        arrays |= asdict(model.scaling)
    return header, arrays


def from_record(header: Header, arrays: Arrays) -> Any:
    """Return a `Model`, or a `Calibrated` one. Raise `ValueError` or `KeyError` for a damaged record."""
    if header["format"] != _FORMAT:
        raise ValueError(f"its format is {header['format']!r}")
    if header["version"] != VERSION:
        raise InputError(
            f"it has format version {header['version']}, and this release reads up to version {VERSION}. "
            "If a newer release wrote it, upgrade svm-cvx."
        )
    disputed = set(header["arrays"]) ^ set(arrays)
    if disputed:
        raise ValueError(f"it is damaged, since its header and its content disagree on the arrays {sorted(disputed)}")
    if "members" not in header:
        return _model_of(header, arrays)
    members = (_model_of(own, _under(f"{k}/", arrays)) for k, own in enumerate(header["members"]))
    calibrations = (Calibration(**entry) for entry in header["calibrations"])
    return Calibrated(tuple(members), tuple(calibrations), header["keeps_labels"])


def _under(prefix: str, arrays: Arrays) -> Arrays:
    """Return the arrays whose names start with the prefix, under their names without it."""
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}


def _model_of(header: Header, arrays: Arrays) -> Model:
    predictor = _predictor_of(header, arrays)
    scaling = None
    if "mean" in arrays:
        scaling = Scaling(_numbers(arrays, "mean", predictor.features), _numbers(arrays, "scale", predictor.features))
    model = Model(
        predictor.classes,
        predictor,
        unpacked(header["reports"], arrays),
        _frozen(header["feature_names"]),
        header["training"] and _training(**_all_frozen(header["training"])),
        scaling,
        Layout(**_all_frozen(header["layout"])),
        _frozen(header["tie_ranks"]),
        encoding=_encoding(**header["encoding"]) if header["encoding"] else None,
        against_rest=header["against_rest"],
        breaks_ties=header["breaks_ties"],
        zero_to_second=header["zero_to_second"],
        scores_by_pair=header["scores_by_pair"],
    )
    _require_consistent(model)
    return model


def _predictor_of(header: Header, arrays: Arrays) -> Predictor:
    kind = PREDICTORS[header["task"]]
    classes = None if kind is Regressor else np.array(header["classes"])
    features = header["features"]
    validation.require_features(features)
    kernel = _kernel(**header["kernel"])

    offsets = _numbers(arrays, "offsets")
    labels = 2 if classes is None else len(classes)
    functions = labels if header["against_rest"] else labels * (labels - 1) // 2
    if labels < 2 or offsets.shape != (functions,) or (labels > 2 and kind is not Classifier):
        raise ValueError("it needs a classifier for each class or pair of classes, or else one predictor")
    b = offsets if labels > 2 else offsets[0]

    centres = None if isinstance(kernel, str) else _centres(arrays, features, kernel)
    weights = matrix_in(arrays, "weights", *np.shape(b))
    if weights.shape[0] != (features if centres is None else centres.shape[0]):
        raise ValueError("weights has the wrong shape")
    resolution = None
    if "resolutions" in arrays:
        resolution = np.abs(_numbers(arrays, "resolutions", functions)).reshape(np.shape(b))[()]
    return kind(classes, kernel, weights, b, centres, resolution=resolution)


def _require_consistent(model: Model) -> None:
    classes = 2 if model.classes is None else len(model.classes)
    if model.classes is not None and model.classes.ndim != 1:
        raise ValueError("its classes are no list of labels")
    if model.feature_names is not None and len(model.feature_names) != model.features:
        raise ValueError("it has another number of feature names than of features")
    if model.encoding and sum(column.width for column in model.encoding.columns) != model.predictor.features:
        raise ValueError("its encoding gives another number of features than it has weights for")
    if model.scaling and not model.scaling.scale.all():
        raise ValueError("its scaling divides by 0")
    if model.tie_ranks is not None and sorted(model.tie_ranks) != list(range(classes)):
        raise ValueError("its tie_ranks are no order of its classes")
    if model.training and model.training.class_weights and len(model.training.class_weights) != classes:
        raise ValueError("it needs a class weight for each class")


def _encoding(width: int, columns: list[Header]) -> Encoding:
    if not all(0 <= entry["source"] < width for entry in columns):
        raise ValueError("its encoding reads a column that it lacks")
    return Encoding(width, tuple(Column(**_all_frozen(entry)) for entry in columns))


def _training_entry(training: Training) -> Header:
    entry = asdict(training)
    entry["is_plain"] = entry.pop("is_fully_specified")
    return entry


def _training(is_plain: bool, **others: Any) -> Training:
    """Read the header's entry, in which `is_fully_specified` has the key "is_plain"."""
    return Training(is_fully_specified=is_plain, **others)


def kernel_entry(kernel: Kernel) -> Header:
    """Return the header's entry for this kernel."""
    if isinstance(kernel, str):
        return {"name": kernel}
    for name, kind in _KERNELS.items():
        if type(kernel) is kind:
            return {"name": name, **vars(kernel)}
    return {"name": FUNCTION, FUNCTION: kernel}


def _kernel(name: str, **settings: Any) -> Kernel:
    if name == FUNCTION and callable(settings[FUNCTION]):
        return settings[FUNCTION]
    return name if name in ("linear", "precomputed") else _KERNELS[name](**settings)


def _numbers(arrays: Arrays, name: str, *shape: int) -> Vector:
    """Return the named array in float64. It must be finite, and have the shape if one is given."""
    values = np.asarray(arrays[name], np.float64)
    if (shape and values.shape != shape) or not np.isfinite(values).all():
        raise ValueError(f"{name} has the wrong shape, or is not finite")
    return values


def arrays_for(name: str, matrix: Matrix) -> Arrays:
    """Return the plain arrays that store a dense or sparse matrix, or the rows of a kernel function."""
    if isinstance(matrix, OwnRows):
        return {f"{name}_rows": matrix.rows}
    if not sparse.issparse(matrix):
        return {name: matrix}
    return {
        f"{name}_data": matrix.data,
        f"{name}_indices": narrowed(matrix.indices),
        f"{name}_indptr": narrowed(matrix.indptr),
    }


def matrix_in(arrays: Arrays, name: str, *width: int) -> Matrix:
    """Return the matrix that `arrays_for` stored under this name. Without a width it is a vector."""
    if f"{name}_data" not in arrays:
        return _numbers(arrays, name, len(arrays[name]), *width)
    csr = _numbers(arrays, f"{name}_data"), arrays[f"{name}_indices"], arrays[f"{name}_indptr"]
    matrix = sparse.csr_array(csr, shape=(len(csr[2]) - 1, *width))
    matrix.check_format(full_check=True)
    return matrix


def _centres(arrays: Arrays, features: int, kernel: Kernel) -> Matrix:
    if "centres_rows" in arrays and type(kernel) not in _KERNELS.values():
        return OwnRows(arrays["centres_rows"], features)
    return matrix_in(arrays, "centres", features)


def _all_frozen(entries: Header) -> Header:
    return {name: _frozen(value) for name, value in entries.items()}


def _frozen(value: Any) -> Any:
    """Return a list as a tuple, since JSON has turned the model's tuples into lists, and anything else as it is."""
    return tuple(value) if isinstance(value, list) else value
