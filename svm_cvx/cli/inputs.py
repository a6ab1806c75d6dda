"""From arguments to data, models and problems."""

import math
from argparse import Namespace
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from svm_cvx.base.arrays import dense_if_cheaper
from svm_cvx.base.errors import InputError, UnsupportedError
from svm_cvx.data import validation
from svm_cvx.formulations.base import Formulation
from svm_cvx.formulations.soft_margin import primal_of
from svm_cvx.io import datasets, load_model, read_libsvm_model
from svm_cvx.io.files import ZIP, reading, start_of, warn_ignored
from svm_cvx.kernels import named
from svm_cvx.prediction.model import Layout, Model, Scaling

_KERNELS_WITH = {"gamma": ("rbf", "poly"), "degree": ("poly",), "coef0": ("poly",)}


def any_model(path: Path) -> Model:
    with reading(path, "a model"):
        is_archive = start_of(path).startswith(ZIP)
    return load_model(path) if is_archive else read_libsvm_model(path)


def read_data(arguments: Namespace, model: Model | None = None, needs_labels: bool = True) -> tuple[Any, Any, Layout]:
    given = {
        name: getattr(arguments, name)
        for name in ("label", "drop", "labels", "format", "index_base", "decimal", "encoding", "header")
    }
    return datasets.read(arguments.data, datasets.Request(**given, model=model, needs_labels=needs_labels))


def read_problem(arguments: Namespace) -> tuple[Formulation, Scaling | None, Layout]:
    if arguments.hard and (arguments.C, arguments.p) != (None, None):
        raise InputError("--hard has no slack, so -C and -p do not apply. Leave them out.")
    for name, users in _KERNELS_WITH.items():
        if name in arguments.given and arguments.kernel not in users:
            warn_ignored(f"--{name}", f"the kernel is {arguments.kernel}. It is for --kernel {' or '.join(users)}")
    X, y, layout = read_data(arguments)
    if layout.columns and len(found := np.unique(y)) > 2:
        raise InputError(
            f"The label column, {layout.label!r}, has {len(found)} classes, such as {found[:8].tolist()}, "
            "but two are needed. Choose another with --label, or use svm_cvx.estimator.SVC in Python."
        )
    if validation.is_streamed(X) and (arguments.standardise or arguments.kernel != "linear"):
        raise UnsupportedError("An .npy file is read in chunks, which rules out kernels and --standardise. Use .npz.")
    scaling, X = None, dense_if_cheaper(X) if sparse.issparse(X) else X
    if arguments.standardise:
        from sklearn.preprocessing import StandardScaler  # slow to load

        from svm_cvx.io.estimators import scaling_of

        validation.require_finite(rows := validation.matrix(X))
        scaling = scaling_of(StandardScaler(with_mean=not sparse.issparse(X)).fit(rows))
        X = scaling.apply(rows) if validation.column_names(X) is None else (X - scaling.mean) / scaling.scale
    gamma = arguments.gamma
    with suppress(ValueError):
        gamma = float(gamma)
    kernel = named.from_parameters(arguments.kernel, gamma, arguments.degree, arguments.coef0, X)
    C, p = (1.0 if value is None else value for value in (arguments.C, arguments.p))
    return (
        primal_of(X, y, kernel, math.inf if arguments.hard else C, p, not arguments.no_intercept),
        scaling,
        layout,
    )
