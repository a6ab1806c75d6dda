"""LIBSVM's text format for models.

It lists the classes in any order. A pair (i, j) is positive for i, with rho = −b; the support vectors are grouped
by class, and class i's keep their coefficient against j in column j − 1, and class j's theirs in column i.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from svm_cvx.base.arrays import Matrix, Vector, stack_rows
from svm_cvx.base.errors import UnsupportedError
from svm_cvx.classifier import Classifier
from svm_cvx.data import validation
from svm_cvx.data.duplicates import distinct
from svm_cvx.data.kernels import RBF, Kernel, Polynomial
from svm_cvx.io.datasets import parse_libsvm, rebased
from svm_cvx.io.files import PathLike, reading, replacing
from svm_cvx.io.models import model_of
from svm_cvx.model import Layout, Model, Training, pairs


def write_libsvm_model(model: Any, path: PathLike) -> None:
    """Write a model that svm-predict reads. A linear one is written as one vector, w, for each pair."""
    model = model_of(model)
    labels, count = model.classes, len(model.classes)
    if labels.dtype.kind not in "iuf" or (labels % 1).any() or np.abs(labels).max() >= 2**31:
        raise UnsupportedError(f"LIBSVM's labels are whole numbers, and these are {labels.tolist()}. Use save_model.")
    kernel_lines = _kernel_lines(model._classifiers[0].kernel)
    by_pair = dict(zip(pairs(count), (_unscaled(c, model) for c in model._classifiers), strict=True))
    # With the classes listed last first, each pair keeps its sign.
    listed = [by_pair[count - 1 - j, count - 1 - i] for i, j in pairs(count)]
    vectors, owners, coefficients = _support_table(listed, count)
    lines = [
        "svm_type c_svc",
        *kernel_lines,
        f"nr_class {count}",
        f"total_sv {len(owners)}",
        "rho " + " ".join(repr(-float(c.b)) for c in listed),
        "label " + " ".join(str(int(label)) for label in labels[::-1]),
        "nr_sv " + " ".join(map(str, np.bincount(owners, minlength=count))),
        "SV",
    ]
    base = 0 if model._layout.index_base == 0 else 1
    for row in np.argsort(owners, kind="stable"):
        span = slice(vectors.indptr[row], vectors.indptr[row + 1])
        entries = zip((vectors.indices[span] + base).tolist(), vectors.data[span].tolist(), strict=True)
        lines.append(" ".join([*map(repr, coefficients[row].tolist()), *(f"{k}:{v!r}" for k, v in entries)]) + " ")
    with replacing(Path(path)) as file:
        file.write("\n".join([*lines, ""]).encode())


def _kernel_lines(kernel: Kernel) -> list[str]:
    if isinstance(kernel, RBF):
        return ["kernel_type rbf", f"gamma {kernel.gamma!r}"]
    if isinstance(kernel, Polynomial):
        return ["kernel_type polynomial", *(f"{name} {value!r}" for name, value in vars(kernel).items())]
    if kernel == "linear":
        return ["kernel_type linear"]
    raise UnsupportedError("Only linear, RBF and polynomial kernels can be written for LIBSVM.")


def _unscaled(classifier: Classifier, model: Model) -> Classifier:
    if model._scaling is None:
        return classifier
    if classifier.centres is not None:
        raise UnsupportedError("LIBSVM's format cannot hold a scaler in front of a kernel. Use save_model.")
    w = classifier.weights / model._scaling.scale
    return replace(classifier, weights=w, b=classifier.b - float(w @ model._scaling.mean))


def _support_table(listed: list[Classifier], count: int) -> tuple[Matrix, Vector, Vector]:
    """The distinct support vectors, each one's class, and its coefficients."""
    parts, owners, columns, values = [], [], [], []
    for (i, j), c in zip(pairs(count), listed, strict=True):
        centres, weights = (c.weights[None], np.ones(1)) if c.centres is None else (c.centres, c.weights)
        parts.append(sparse.csr_array(centres))
        owners.append(np.where(weights > 0, i, j))
        columns.append(np.where(weights > 0, j - 1, i))
        values.append(weights)
    vectors, classes = stack_rows(parts), np.concatenate(owners)
    # Pairs share their support vectors. Within a pair, equal rows stay apart, so that α keeps to its box.
    repeats = np.concatenate([_repeat_numbers(part) for part in parts])
    keys = np.column_stack([distinct(vectors, classes * 0)[1], classes, repeats])
    _, leaders, groups = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    coefficients = np.zeros((len(leaders), count - 1))
    coefficients[groups, np.concatenate(columns)] = np.concatenate(values)
    return vectors[leaders], classes[leaders], coefficients


def _repeat_numbers(X: Matrix) -> Vector:
    groups = distinct(X, np.zeros(X.shape[0]))[1]
    order, numbers = np.argsort(groups, kind="stable"), np.empty(len(groups), np.intp)
    numbers[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    return numbers


def read_libsvm_model(path: PathLike) -> Model:
    """A C-SVC or ν-SVC model of svm-train, which then predicts as svm-predict does."""
    with reading(Path(path), "a LIBSVM model"):
        text = Path(path).read_text(encoding="utf-8-sig")
        lines = [line.split() for line in text.splitlines()]
        if ["SV"] not in lines:
            raise ValueError("it has no line 'SV'")
        start = lines.index(["SV"]) + 1
        header = {line[0]: line[1:] for line in lines[:start] if line}
        if header["svm_type"][0] not in ("c_svc", "nu_svc"):
            raise UnsupportedError(f"it is a model of type {header['svm_type'][0]}, and no classifier.")
        kernel, body = _kernel(header), [line for line in lines[start:] if line]
        labels, sizes = (np.array(header[name], dtype=np.int64) for name in ("label", "nr_sv"))
        if not (sizes.sum() == len(body) == int(header["total_sv"][0]) and len(set(labels)) == len(sizes) >= 2):
            raise ValueError(f"its header does not fit its {len(body)} support vectors")
        if not text.endswith(("\n", " ")):
            raise ValueError("its last line is cut short")
        others = len(labels) - 1
        coefficients = np.array([line[:others] for line in body], dtype=float).reshape(len(body), others)
        X = parse_libsvm([" ".join(["0", *line[others:]]) for line in body] or ["0"], start + 1)[0][: len(body)]
        X, base = rebased(X)
        X = validation.matrix(X)
        rhos = np.array(header["rho"], dtype=float)
        if not all(np.isfinite(values).all() for values in (rhos, coefficients, X.data)):
            raise ValueError("it holds NaN or inf")
        owners, by_labels = np.repeat(np.arange(len(labels)), sizes), {}
        for (i, j), rho in zip(pairs(len(labels)), rhos, strict=True):
            weights = coefficients[:, j - 1] * (owners == i) + coefficients[:, i] * (owners == j)
            sign, pair = np.sign(labels[i] - labels[j]), np.sort(labels[[i, j]])
            by_labels[tuple(pair)] = _classifier(pair, kernel, sign * weights, -sign * rho, X)
        # The format leaves C out, but a C-SVC's largest α is C, or a value of C with the same optimum.
        knows_C = header["svm_type"] == ["c_svc"] and len(body) > 1 and sizes.all()
        return Model(
            np.sort(labels),
            tuple(by_labels[pair] for pair in sorted(by_labels)),
            _training=Training(float(np.abs(coefficients).max()), 1.0, True, True) if knows_C else None,
            _layout=Layout(index_base=base),
            _tie_ranks=tuple(np.argsort(labels).tolist()),
        )


def _classifier(classes: Vector, kernel: Kernel, weights: Vector, b: float, X: Matrix) -> Classifier:
    if kernel == "linear":
        return Classifier(classes, kernel, X.T @ weights, b)
    return Classifier(classes, kernel, weights[weights != 0], b, X[weights != 0])


def _kernel(header: dict[str, list[str]]) -> Kernel:
    name = header["kernel_type"][0]
    if name == "rbf":
        return RBF(float(header["gamma"][0]))
    if name == "polynomial":
        return Polynomial(int(header["degree"][0]), float(header["gamma"][0]), float(header["coef0"][0]))
    if name == "linear":
        return name
    raise UnsupportedError(f"its kernel is {name}; linear, rbf and polynomial can be read.")
