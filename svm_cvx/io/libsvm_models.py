"""LIBSVM's text format for models.

The format lists the classes in any order. The score of a pair (i, j) with i < j is positive for class i, and the
pair's `rho` is −b. The support vectors are grouped by class, and each has a coefficient against every other class.
For the pair (i, j), a vector of class i has its coefficient in column j − 1, and one of class j in column i.
A regression or a one-class model is laid out as one pair, without the lines that describe the classes.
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

_WORD = r"\w+"
_WHOLE = r"[+-]?[0-9]+"
_REAL = r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
# The header lines that LIBSVM knows. Each has the pattern of a value, and says whether the line holds one value, or
# one for each pair, class or decile.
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
    """Write a model in LIBSVM's text format, for `svm-predict` and other programs that read it.

    A linear model is written as one vector, w, for each pair of classes, with any scaler folded in.

    Parameters
    ----------
    model : Solution, fitted estimator, or loaded model
        A model with a linear, RBF or polynomial kernel. A classifier's labels must be whole numbers.
    path : str or Path
        The file to write. An existing file is replaced only once the new one is complete.

    Raises
    ------
    UnsupportedError
        If the format cannot hold the model: for example a calibration, an imputer, an encoder, a scaler in front of a
        kernel, or several classes that are trained one against the rest.

    Examples
    --------
    >>> from pathlib import Path
    >>> from svm_cvx import io
    >>> from svm_cvx.estimator import SVC
    >>> io.write_libsvm_model(SVC(gamma=0.5).fit([[0.0], [2.0]], [-1, 1]), "svc.model")
    >>> Path("svc.model").read_text().splitlines()[:3]
    ['svm_type c_svc', 'kernel_type rbf', 'gamma 0.5']
    """
    model = model_of(model)
    if not isinstance(model, Model) or model.encoding or model.against_rest:
        raise UnsupportedError(
            "A model with probabilities (a calibration), an imputer or an encoder, or with classes that go one against "
            "the rest, cannot be written in LIBSVM's format. Use save_model."
        )
    model = _with_ties_in_offsets(model)
    predictor = model.predictor
    if isinstance(predictor, Ball):
        raise UnsupportedError("LIBSVM has no ball, except with the RBF kernel, as a one-class model. Use save_model.")
    kernel_lines = _kernel_lines(predictor.kernel)
    if isinstance(predictor, Classifier):
        vectors, coefficients, rhos, class_lines = _by_class(model)
    else:
        predictor = _unscaled(predictor, model)
        vectors, weights = _expansion(predictor)
        coefficients = weights.toarray()
        rhos = [-predictor.b]
        class_lines = []
    lines = [
        f"svm_type {_svm_type(model)}",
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


def _svm_type(model: Model) -> str:
    is_nu = model.training is not None and model.training.builder.startswith("nu_")
    if isinstance(model.predictor, Classifier):
        return "nu_svc" if is_nu else "c_svc"
    if isinstance(model.predictor, Detector):
        return "one_class"
    return "nu_svr" if is_nu else "epsilon_svr"


def _with_ties_in_offsets(model: Model) -> Model:
    """Return the model with b shifted by the resolution, towards the label that a score of 0 gets.

    LIBSVM has no resolution and takes the sign of the computed score, so without the shift round-off would decide ties.
    """
    predictor = model.predictor
    if predictor.resolution is None or model.is_from_libsvm:
        return model
    shift = np.maximum(predictor.resolution, np.finfo(np.float64).tiny)
    zero_is_positive = model.zero_to_second or isinstance(predictor, Detector)
    return replace(model, predictor=replace(predictor, b=predictor.b + (shift if zero_is_positive else -shift)))


def _by_class(model: Model) -> tuple[Matrix, Vector, list[float], list[str]]:
    """Return a classifier's support vectors, their coefficients, each pair's rho, and the header's class lines."""
    labels = model.classes
    count = len(labels)
    if labels.dtype.kind not in "iuf" or (labels % 1).any() or np.abs(labels).max() >= 2**31:
        raise UnsupportedError(f"LIBSVM's labels are whole numbers, and these are {labels.tolist()}. Use save_model.")
    if len(set(labels.tolist())) < count:
        raise UnsupportedError(f"LIBSVM's labels must differ, and these are {labels.tolist()}. Use save_model.")
    # LIBSVM gives a tied vote to the class that it lists first, so a model that relies on that rule keeps its order.
    # Any other model lists its classes in reverse, which lets each pair's score keep its sign.
    if model.tie_ranks is not None:
        order = np.argsort(model.tie_ranks)
    elif model.breaks_ties or count == 2:
        order = np.arange(count)[::-1]
    else:
        order = np.arange(count)
    # Each of our pairs becomes the file's pair (i, j), whose score is `signs` times ours.
    firsts, seconds = np.argsort(order)[np.array(pairs(count))]
    i = np.minimum(firsts, seconds)
    j = np.maximum(firsts, seconds)
    signs = np.sign(firsts - seconds)
    classifier = _unscaled(model.predictor, model)
    vectors, weights = _expansion(classifier)
    rows, pair = weights.coords
    values = weights.data * signs[pair]
    # A positive coefficient belongs to a vector of class i, and a negative one to a vector of class j.
    owners = np.where(values > 0, i[pair], j[pair])
    columns = np.where(values > 0, j[pair] - 1, i[pair])
    # A vector is listed once under each class that it supports.
    (owners, rows), file_rows = np.unique([owners, rows], axis=1, return_inverse=True)
    coefficients = np.zeros((len(rows), count - 1))
    coefficients[file_rows.ravel(), columns] = values
    rhos = (-signs * classifier.b)[np.lexsort((j, i))]
    lines = [
        "label " + " ".join(str(int(label)) for label in labels[order]),
        "nr_sv " + " ".join(map(str, np.bincount(owners, minlength=count))),
    ]
    return vectors[rows], coefficients, list(rhos), lines


def _expansion(predictor: Predictor) -> tuple[Matrix, Matrix]:
    """Return the vectors to write, and their coefficients with a column for each of the predictor's functions."""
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
    """Return the predictor with the model's scaling folded into w and b."""
    if model.scaling is None:
        return predictor
    if predictor.centres is not None:
        raise UnsupportedError("LIBSVM's format cannot hold a scaler in front of a kernel. Use save_model.")
    w = (predictor.weights.T / model.scaling.scale).T
    return replace(predictor, weights=w, b=predictor.b - model.scaling.mean @ w)


def read_libsvm_model(path: PathLike) -> Model:
    """Read a model that LIBSVM's `svm-train` wrote. It predicts as `svm-predict` does.

    Parameters
    ----------
    path : str or Path
        A model of any of LIBSVM's five types, with a linear, RBF or polynomial kernel.

    Returns
    -------
    model
        An object like that of `load_model`, with `predict`, `decision_function` and `classes`. Its `reports` are
        empty, since the file holds no certificate; `svm-cvx check` computes one from the training data.

    Raises
    ------
    InputError
        If the file cannot be read, is damaged, or is not a LIBSVM model.
    UnsupportedError
        If the model has another type or kernel.

    Examples
    --------
    >>> from svm_cvx import io
    >>> from svm_cvx.estimator import SVC
    >>> io.write_libsvm_model(SVC().fit([[0.0], [2.0]], [-1, 1]), "svc.model")
    >>> io.read_libsvm_model("svc.model").predict([[0.5], [1.5]]).tolist()
    [-1, 1]
    """
    with reading(Path(path), "a LIBSVM model"):
        lines = list(TextFile.checked(Path(path), None, COSTS, expected=b"svm_type").lines())
        header, start = _header(lines)
        kind = _TYPES[header["svm_type"][0]]
        kernel = _kernel(header)
        classes = int(header["nr_class"][0])
        if kind is not Classifier and classes != 2:
            raise ValueError(f"nr_class is {classes}, and a model of its type has 2")
        coefficients, X = _support_vectors(lines, start, classes - 1, int(header["total_sv"][0]))
        base = first_index(X)
        X = validation.matrix(rebased(X, base))
        rhos = np.array(header["rho"], dtype=float)
        if not all(np.isfinite(values).all() for values in (rhos, coefficients, X.data)):
            raise ValueError("it holds NaN or inf")
        if kind is Classifier:
            model = _classifiers(header, kernel, coefficients, rhos, X)
        else:
            labels = np.array([-1, 1]) if kind is Detector else None
            predictor = _predictor(kind, labels, kernel, coefficients[:, 0], -rhos[0], X)
            # With these ranks a one-class score of 0 counts as outside, as it does in LIBSVM.
            model = Model(labels, predictor, tie_ranks=(1, 0))
        if kind is not Regressor:
            # In LIBSVM only an exact 0 is a tie. Unlike None, a resolution of 0 still has scores near 0 summed in a
            # fixed order, so that a row's label does not depend on its batch.
            model = replace(model, predictor=replace(model.predictor, resolution=0.0))
        return replace(model, layout=Layout(index_base=base))


def _classifiers(header: dict[str, list[str]], kernel: Kernel, coefficients: Vector, rhos: Vector, X: Matrix) -> Model:
    """Return the model of a file's classifiers, with its classes sorted."""
    labels, sizes = (np.array(header[name], dtype=np.int64) for name in ("label", "nr_sv"))
    if len(set(labels)) != len(labels) or sizes.sum() != len(coefficients):
        raise ValueError("its labels repeat, or nr_sv does not add up to total_sv")
    owners = np.repeat(np.arange(len(labels)), sizes)
    by_labels = {}
    for i, j, rho in zip(*pairs(len(labels)), rhos, strict=True):
        weights = coefficients[:, j - 1] * (owners == i) + coefficients[:, i] * (owners == j)
        sign = 1 if labels[i] > labels[j] else -1  # Our score is positive for the larger label.
        pair = np.sort(labels[[i, j]])
        by_labels[tuple(pair)] = _predictor(Classifier, pair, kernel, sign * weights, -sign * rho, X)
    # The format omits C. A C-SVC's largest α is either C, or another value of C that has the same optimum.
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
    """Return the values of each header line by name, and the index of the first line of support vectors."""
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
            fault = "repeated" if name in header else "unknown"
            raise InputError(f"line {number} has the {fault} entry {name!r}.")
        pattern, extent = _HEADER[name]
        classes = 0 if extent == "one" else int(header["nr_class"][0])
        count = {"one": 1, "decile": 10, "class": classes, "pair": classes * (classes - 1) // 2}[extent]
        if len(values) != count or not all(re.fullmatch(pattern, value) for value in values):
            raise InputError(f"line {number} ({line.strip()[:40]!r}) needs {count} value(s), as LIBSVM writes them.")
        if name == "svm_type" and values[0] not in _TYPES:
            raise UnsupportedError(f"it is a model of type {values[0]}; {', '.join(_TYPES)} can be read.")
        if name == "nr_class" and int(values[0]) < 2:
            raise UnsupportedError("it was trained on fewer than two classes.")
        header[name] = values
    return header, end + 1


def _support_vectors(lines: list[str], start: int, others: int, count: int) -> tuple[Vector, Matrix]:
    """Return the coefficients against the `others` other classes, and the vectors with index j in column j."""
    if not lines[-1].endswith("\n"):
        raise InputError("its last line has no end, so it may be damaged: cut short. If it is whole, end the line.")
    coefficients, rows = [], []
    pattern = re.compile(rf"\s*((?:{_REAL}\s+){{{others}}})((?:[0-9]+:{_REAL}\s+)*+)", re.ASCII)
    for number, line in enumerate(lines[start:], start + 1):
        if match := pattern.fullmatch(line):
            coefficients.append(np.array(match[1].split(), dtype=float))
        elif line.strip():
            raise InputError(f"line {number} is not {others} finite coefficient(s) and then 'index:value …'.")
        rows.append(f"0 {match[2].rstrip()}\n" if match else "\n")
    if len(coefficients) != count:
        raise InputError(f"it is damaged: it has {len(coefficients)} support vectors, and says it has {count}.")
    # A model may have no support vectors, but the parser refuses empty text. So a dummy row is added and removed.
    X = parse_libsvm([*rows, "0"], start + 1)[0][:-1]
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
