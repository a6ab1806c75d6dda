"""LIBSVM's text format for models.

It lists the classes in any order. A pair (i, j) is positive for i, with rho = −b; the support vectors are grouped
by class, and class i's keep their coefficient against j in column j − 1, and class j's theirs in column i.
A regression or a one-class model is laid out as one pair, without the lines on the classes.
"""

import re
from dataclasses import replace
from itertools import pairwise, starmap
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from svm_cvx.base.arrays import Matrix, Vector
from svm_cvx.base.errors import InputError, UnsupportedError
from svm_cvx.data import validation
from svm_cvx.io.files import PathLike, reading
from svm_cvx.io.libsvm_text import COSTS, first_index, parse_libsvm, rebased
from svm_cvx.io.models import model_of
from svm_cvx.io.saving import replacing
from svm_cvx.io.text_files import TextFile
from svm_cvx.kernels.named import RBF, Kernel, Polynomial
from svm_cvx.prediction.model import Layout, Model, Training
from svm_cvx.prediction.pairs import joined, pairs
from svm_cvx.prediction.predictors import Ball, Classifier, Detector, Predictor, Regressor

_WORD, _WHOLE, _REAL = r"\w+", r"[+-]?[0-9]+", r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
# The header lines that LIBSVM knows: the form of their values, and what there is one for.
_HEADER = {
    "svm_type": (_WORD, "one"),
    "kernel_type": (_WORD, "one"),
    "degree": (_WHOLE, "one"),
    "gamma": (_REAL, "one"),
    "coef0": (_REAL, "one"),
    "nr_class": (_WHOLE, "one"),
    "total_sv": (_WHOLE, "one"),
    "rho": (_REAL, "pair"),
    "label": (_WHOLE, "class"),
    "probA": (r"\S+", "pair"),
    "probB": (r"\S+", "pair"),
    "prob_density_marks": (r"\S+", "decile"),
    "nr_sv": (r"[0-9]+", "class"),
}
_TYPES: dict[str, type[Predictor]] = {
    "c_svc": Classifier,
    "nu_svc": Classifier,
    "one_class": Detector,
    "epsilon_svr": Regressor,
    "nu_svr": Regressor,
}


def write_libsvm_model(model: Any, path: PathLike) -> None:
    """Write a model that svm-predict reads. A linear one is written as one vector, w, for each pair."""
    model = model_of(model)
    if not isinstance(model, Model) or model.encoding or model.against_rest:
        raise UnsupportedError(
            "LIBSVM's format holds no calibration, imputer or encoder, and no classes that go one against the rest. "
            "Use save_model."
        )
    model = _with_ties_in_offsets(model)
    first = model.predictor
    if isinstance(first, Ball):
        raise UnsupportedError("LIBSVM has no ball, except with the RBF kernel, as a one-class model. Use save_model.")
    kernel_lines, is_nu = _kernel_lines(first.kernel), model.training and model.training.builder.startswith("nu_")
    if isinstance(first, Classifier):
        svm_type, (vectors, coefficients, rhos, class_lines) = "nu_svc" if is_nu else "c_svc", _by_class(model)
    else:
        svm_type = "one_class" if isinstance(first, Detector) else "nu_svr" if is_nu else "epsilon_svr"
        vectors, weights = _expansion(first := _unscaled(first, model))
        coefficients, rhos, class_lines = weights.toarray(), [-first.b], []
    lines = [
        f"svm_type {svm_type}",
        *kernel_lines,
        f"nr_class {coefficients.shape[1] + 1}",
        f"total_sv {len(coefficients)}",
        "rho " + " ".join(repr(float(rho)) for rho in rhos),
        *class_lines,
        "SV",
    ]
    base = 0 if model.layout.index_base == 0 else 1
    for row, span in enumerate(starmap(slice, pairwise(vectors.indptr))):
        entries = zip((vectors.indices[span] + base).tolist(), vectors.data[span].tolist(), strict=True)
        lines.append(" ".join([*map(repr, coefficients[row].tolist()), *(f"{k}:{v!r}" for k, v in entries)]) + " ")
    with replacing(Path(path)) as file:
        file.write("\n".join([*lines, ""]).encode())


def _with_ties_in_offsets(model: Model) -> Model:
    """LIBSVM goes by the sign of a score as it is computed. So b moves by the resolution, to the side that 0 is on."""
    predictor = model.predictor
    if predictor.resolution is None or model.is_from_libsvm:
        return model
    shift = np.maximum(predictor.resolution, np.finfo(np.float64).tiny)
    zero_is_positive = model.zero_to_second or isinstance(predictor, Detector)
    return replace(model, predictor=replace(predictor, b=predictor.b + (shift if zero_is_positive else -shift)))


def _by_class(model: Model) -> tuple[Matrix, Vector, list[float], list[str]]:
    """A classifier's support vectors and their coefficients, each pair's rho, and the header's lines on the classes."""
    labels, count = model.classes, len(model.classes)
    if labels.dtype.kind not in "iuf" or (labels % 1).any() or np.abs(labels).max() >= 2**31:
        raise UnsupportedError(f"LIBSVM's labels are whole numbers, and these are {labels.tolist()}. Use save_model.")
    if len(set(labels.tolist())) < count:
        raise UnsupportedError(f"LIBSVM's labels must differ, and these are {labels.tolist()}. Use save_model.")
    # With the classes listed last first, each pair keeps its sign. LIBSVM's own order stays, as it settles ties.
    order = np.arange(count)[:: -1 if model.breaks_ties or count == 2 else 1]
    order = order if model.tie_ranks is None else np.argsort(model.tie_ranks)
    (firsts, seconds), classifier = np.argsort(order)[np.array(pairs(count))], _unscaled(model.predictor, model)
    i, j, signs = np.minimum(firsts, seconds), np.maximum(firsts, seconds), np.sign(firsts - seconds)
    vectors, weights = _expansion(classifier)
    (rows, columns), values = weights.coords, weights.data * signs[weights.col]
    owners, others = (np.where(values > 0, a[columns], b[columns]) for a, b in ((i, j), (j - 1, i)))
    # A vector is listed under each class that it supports.
    (owners, rows), places = np.unique([owners, rows], axis=1, return_inverse=True)
    coefficients = np.zeros((len(rows), count - 1))
    coefficients[places.ravel(), others] = values
    lines = [
        "label " + " ".join(str(int(label)) for label in labels[order]),
        "nr_sv " + " ".join(map(str, np.bincount(owners, minlength=count))),
    ]
    return vectors[rows], coefficients, list((-signs * classifier.b)[np.lexsort((j, i))]), lines


def _expansion(predictor: Predictor) -> tuple[Matrix, Matrix]:
    """Vectors, and their coefficients in each of the predictor's functions."""
    weights = predictor.weights.reshape(predictor.weights.shape[0], np.size(predictor.b))
    if predictor.centres is None:
        return sparse.csr_array(weights.T), sparse.eye_array(weights.shape[1], format="coo")
    return sparse.csr_array(predictor.centres), sparse.coo_array(weights)


def _kernel_lines(kernel: Kernel) -> list[str]:
    if isinstance(kernel, RBF):
        return ["kernel_type rbf", f"gamma {kernel.gamma!r}"]
    if isinstance(kernel, Polynomial):
        return ["kernel_type polynomial", *(f"{name} {value!r}" for name, value in vars(kernel).items())]
    if kernel == "linear":
        return ["kernel_type linear"]
    raise UnsupportedError("Only linear, RBF and polynomial kernels can be written for LIBSVM.")


def _unscaled(predictor: Predictor, model: Model) -> Predictor:
    if model.scaling is None:
        return predictor
    if predictor.centres is not None:
        raise UnsupportedError("LIBSVM's format cannot hold a scaler in front of a kernel. Use save_model.")
    w = (predictor.weights.T / model.scaling.scale).T
    return replace(predictor, weights=w, b=predictor.b - model.scaling.mean @ w)


def read_libsvm_model(path: PathLike) -> Model:
    """A model of svm-train, of any of its five types, which then predicts as svm-predict does."""
    with reading(Path(path), "a LIBSVM model"):
        lines = list(TextFile.checked(Path(path), None, COSTS, expected=b"svm_type").lines())
        header, start = _header(lines)
        kind, kernel, classes = _TYPES[header["svm_type"][0]], _kernel(header), int(header["nr_class"][0])
        if kind is not Classifier and classes != 2:
            raise ValueError(f"nr_class is {classes}, and a model of its type has 2")
        coefficients, X = _support_vectors(lines, start, classes - 1, int(header["total_sv"][0]))
        base = first_index(X)
        X, rhos = validation.matrix(rebased(X, base)), np.array(header["rho"], dtype=float)
        if not all(np.isfinite(values).all() for values in (rhos, coefficients, X.data)):
            raise ValueError("it holds NaN or inf")
        if kind is Classifier:
            model = _classifiers(header, kernel, coefficients, rhos, X)
        else:  # the ranks give a score of 0 to the outside, as LIBSVM does
            labels = np.array([-1, 1]) if kind is Detector else None
            model = Model(labels, _predictor(kind, labels, kernel, coefficients[:, 0], -rhos[0], X), tie_ranks=(1, 0))
        if kind is not Regressor:  # only an exact 0 is a tie in LIBSVM; a resolution also turns on the fixed order
            model = replace(model, predictor=replace(model.predictor, resolution=0.0))
        return replace(model, layout=Layout(index_base=base))


def _classifiers(header: dict[str, list[str]], kernel: Kernel, coefficients: Vector, rhos: Vector, X: Matrix) -> Model:
    labels, sizes = (np.array(header[name], dtype=np.int64) for name in ("label", "nr_sv"))
    if len(set(labels)) != len(labels) or sizes.sum() != len(coefficients):
        raise ValueError("its labels repeat, or nr_sv does not add up to total_sv")
    owners, by_labels = np.repeat(np.arange(len(labels)), sizes), {}
    for i, j, rho in zip(*pairs(len(labels)), rhos, strict=True):
        weights = coefficients[:, j - 1] * (owners == i) + coefficients[:, i] * (owners == j)
        sign, pair = 1 if labels[i] > labels[j] else -1, np.sort(labels[[i, j]])
        by_labels[tuple(pair)] = _predictor(Classifier, pair, kernel, sign * weights, -sign * rho, X)
    # The format leaves C out, but a C-SVC's largest α is C, or a value of C with the same optimum.
    knows_C = header["svm_type"] == ["c_svc"] and sizes.all()
    largest = tuple(float(np.abs(coefficients[owners == k]).max(initial=0)) for k in np.argsort(labels))
    return Model(
        np.sort(labels),
        joined(np.sort(labels), [by_labels[pair] for pair in sorted(by_labels)]),
        training=Training(max(largest), 1.0, True, True) if knows_C else None,
        tie_ranks=tuple(np.argsort(labels).tolist()),
        largest_alphas=largest if knows_C else None,
    )


def _header(lines: list[str]) -> tuple[dict[str, list[str]], int]:
    """Each entry's values, and the number of lines up to the support vectors."""
    end = next((k for k, line in enumerate(lines) if line.strip() == "SV"), len(lines))
    if not any(line.lstrip().startswith("svm_type") for line in lines[:end]):
        raise InputError("it is not a model: it has no line 'svm_type', as LIBSVM's have.")
    if end == len(lines):
        raise InputError("it has no line 'SV', so it may be cut short. Get a new copy.")
    header: dict[str, list[str]] = {}
    for number, line in enumerate(lines[:end], 1):
        if not line.strip():
            continue
        name, *values = line.split()
        if name not in _HEADER or name in header:
            raise InputError(f"line {number} has the {'repeated' if name in header else 'unknown'} entry {name!r}.")
        form, extent = _HEADER[name]
        classes = 0 if extent == "one" else int(header["nr_class"][0])
        count = {"one": 1, "decile": 10, "class": classes, "pair": classes * (classes - 1) // 2}[extent]
        if len(values) != count or not all(re.fullmatch(form, value) for value in values):
            raise InputError(f"line {number} ({line.strip()[:40]!r}) needs {count} value(s), as LIBSVM writes them.")
        if name == "svm_type" and values[0] not in _TYPES:
            raise UnsupportedError(f"it is a model of type {values[0]}; {', '.join(_TYPES)} can be read.")
        if name == "nr_class" and int(values[0]) < 2:
            raise UnsupportedError("it was trained on fewer than two classes.")
        header[name] = values
    return header, end + 1


def _support_vectors(lines: list[str], start: int, others: int, count: int) -> tuple[Vector, Matrix]:
    """Their coefficients against the `others` classes, and the vectors with index j in column j."""
    if not lines[-1].endswith("\n"):
        raise InputError("its last line has no end, so it may be damaged: cut short. If it is whole, end the line.")
    coefficients, rows = [], []
    form = re.compile(rf"\s*((?:{_REAL}\s+){{{others}}})((?:[0-9]+:{_REAL}\s+)*+)", re.ASCII)
    for number, line in enumerate(lines[start:], start + 1):
        if match := form.fullmatch(line):
            coefficients.append(np.array(match[1].split(), dtype=float))
        elif line.strip():
            raise InputError(f"line {number} is not {others} finite coefficient(s) and then 'index:value …'.")
        rows.append(f"0 {match[2].rstrip()}\n" if match else "\n")
    if len(coefficients) != count:
        raise InputError(f"it is damaged: it has {len(coefficients)} support vectors, and says it has {count}.")
    X = parse_libsvm([*rows, "0"], start + 1)[0][:-1]  # there may be no rows
    return np.reshape(coefficients, (-1, others)), X


def _predictor(kind: type[Predictor], classes: Any, kernel: Kernel, weights: Vector, b: float, X: Matrix) -> Predictor:
    if kernel == "linear":
        return kind(classes, kernel, X.T @ weights, b)
    return kind(classes, kernel, weights[weights != 0], b, X[weights != 0])


def _kernel(header: dict[str, list[str]]) -> Kernel:
    name = header["kernel_type"][0]
    if name == "rbf":
        return RBF(float(header["gamma"][0]))
    if name == "polynomial":
        return Polynomial(int(header["degree"][0]), float(header["gamma"][0]), float(header["coef0"][0]))
    if name == "linear":
        return name
    raise UnsupportedError(f"its kernel is {name}; linear, rbf and polynomial can be read.")
