"""A model as a header and plain arrays: the versioned format of files and of pickles. docs/files.md describes it.

A record that is pickled may hold more than a file can: labels of any type, a kernel function, and its rows.
"""

from dataclasses import asdict
from typing import Any

import numpy as np
from scipy import sparse

from svm_cvx.base.arrays import Matrix, Vector
from svm_cvx.base.errors import InputError
from svm_cvx.data import validation
from svm_cvx.data.own_rows import OwnRows
from svm_cvx.kernels.named import RBF, Kernel, Polynomial
from svm_cvx.kkt.report import Condition, KKTReport
from svm_cvx.prediction.model import Layout, Model, Scaling, Training, pairs
from svm_cvx.prediction.predictors import PREDICTORS, Classifier, Regressor

Header = dict[str, Any]
Arrays = dict[str, Any]

FUNCTION = "function"  # the name of a kernel that is the user's own
_FORMAT, _VERSION = "svm-cvx model", 2
_KERNELS = {"rbf": RBF, "poly": Polynomial}
_SPARSE_PARTS = ("data", "indices", "indptr")


def to_record(model: Model) -> tuple[Header, Arrays]:
    header = {
        "format": _FORMAT,
        "version": _VERSION,
        "task": model.predictors[0].task,
        "classes": model.classes,
        "kernel": _kernel_entry(model.predictors[0].kernel),
        "features": model.features,
        "feature_names": model.feature_names,
        "training": model.training and asdict(model.training),
        "layout": asdict(model.layout),
        "tie_ranks": model.tie_ranks,
        "reports": [asdict(report) for report in model.reports],
    }
    arrays: Arrays = {"offsets": np.array([predictor.b for predictor in model.predictors])}
    for k, predictor in enumerate(model.predictors):
        arrays[f"weights_{k}"], centres = predictor.weights, predictor.centres
        if isinstance(centres, OwnRows):
            arrays[f"centres_{k}_rows"] = centres.rows
        elif sparse.issparse(centres):
            arrays |= {f"centres_{k}_{part}": getattr(centres, part) for part in _SPARSE_PARTS}
        elif centres is not None:
            arrays[f"centres_{k}"] = centres
    return header, arrays | ({} if model.scaling is None else asdict(model.scaling))


def from_record(header: Header, arrays: Arrays) -> Model:
    """Raises `ValueError` or `KeyError` for a record that is not whole."""
    if header["format"] != _FORMAT:
        raise ValueError(f"its format is {header['format']!r}")
    if header["version"] not in range(1, _VERSION + 1):
        raise InputError(
            f"it has format version {header['version']}, and this release reads up to version {_VERSION}. "
            "If a newer release wrote it, upgrade svm-cvx."
        )
    kind, features = PREDICTORS[header["task"]] if header["version"] > 1 else Classifier, header["features"]
    classes = None if kind is Regressor else np.array(header["classes"])
    validation.require_features(features)
    kernel, offsets = _kernel(**header["kernel"]), _numbers(arrays, "offsets")
    labels = 2 if classes is None else len(classes)
    if labels < 2 or len(offsets) != labels * (labels - 1) // 2 or (labels > 2 and kind is not Classifier):
        raise ValueError("it needs a classifier for each pair of classes, or else one predictor")
    predictors = []
    for k, pair in enumerate(pairs(labels)):
        count = features if isinstance(kernel, str) else len(arrays[f"weights_{k}"])
        centres = None if isinstance(kernel, str) else _centres(arrays, f"centres_{k}", count, features, kernel)
        weights = _numbers(arrays, f"weights_{k}", count)
        predictors.append(kind(None if classes is None else classes[list(pair)], kernel, weights, offsets[k], centres))
    return Model(
        classes,
        tuple(predictors),
        tuple(map(_report, header["reports"])),
        _frozen(header["feature_names"]),
        header["training"] and Training(**header["training"]),
        Scaling(*(_numbers(arrays, name, features) for name in ("mean", "scale"))) if "mean" in arrays else None,
        Layout(**{key: _frozen(value) for key, value in header["layout"].items()}),
        _frozen(header["tie_ranks"]),
    )


def _kernel_entry(kernel: Kernel) -> dict[str, Any]:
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
    values = np.asarray(arrays[name], np.float64)
    if (shape and values.shape != shape) or not np.isfinite(values).all():
        raise ValueError(f"{name} has the wrong shape, or is not finite")
    return values


def _centres(arrays: Arrays, name: str, count: int, features: int, kernel: Kernel) -> Matrix:
    if f"{name}_rows" in arrays and type(kernel) not in _KERNELS.values():
        return OwnRows(arrays[f"{name}_rows"], features)
    if f"{name}_data" not in arrays:
        return _numbers(arrays, name, count, features)
    parts = _numbers(arrays, f"{name}_data"), arrays[f"{name}_indices"], arrays[f"{name}_indptr"]
    centres = sparse.csr_array(parts, shape=(count, features))
    centres.check_format(full_check=True)
    return centres


def _report(entry: dict[str, Any]) -> KKTReport:
    conditions = {
        name: Condition(**{key: _frozen(value) for key, value in fields.items()})
        for name, fields in entry["conditions"].items()
    }
    return KKTReport(**{**entry, "conditions": conditions, "notes": tuple(entry["notes"])})


def _frozen(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value
