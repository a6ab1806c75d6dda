"""Turning the options of `train` and `compare` into a problem and the preprocessing of its rows."""

import math
import re
from argparse import Namespace
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from svm_cvx.api.formulation import Formulation
from svm_cvx.base.arrays import Matrix, Vector
from svm_cvx.base.errors import InputError, UnsupportedError
from svm_cvx.cli.inputs import read_for_training
from svm_cvx.data import validation
from svm_cvx.io.cells import is_mostly_distinct, is_number, to_number
from svm_cvx.io.files import warn_ignored
from svm_cvx.io.request import Dataset
from svm_cvx.kernels import named
from svm_cvx.prediction.model import MARGIN, Training
from svm_cvx.prediction.predictors import Classifier, Detector, Regressor
from svm_cvx.recipes import penalty_of, problem_of


class _SvmType(NamedTuple):
    """A value of --type."""

    builder: str
    task: str
    options: tuple[str, ...]  # those that apply to it


_CLASS_OPTIONS = ("class_weight", "probability")
_LOSS_OPTIONS = ("C", "p", "l1", "l2", "no_intercept")
_TYPES = {
    "svc": _SvmType(MARGIN, Classifier.task, (*_LOSS_OPTIONS, *_CLASS_OPTIONS, "hard")),
    "nu-svc": _SvmType("nu_svc", Classifier.task, ("nu", *_CLASS_OPTIONS)),
    "svr": _SvmType("svr", Regressor.task, (*_LOSS_OPTIONS, "epsilon")),
    "nu-svr": _SvmType("nu_svr", Regressor.task, ("C", "nu")),
    "one-class": _SvmType("one_class", Detector.task, ("nu",)),
}
_KERNELS_WITH = {"gamma": ("rbf", "poly"), "degree": ("poly",), "coef0": ("poly",)}
_CLASS_WEIGHT = r"(.+?)=(\d*\.?\d+(?:[eE][-+]?\d+)?)(?:,|$)"


@dataclass(frozen=True, eq=False)
class Recipe:
    """The problem that the options ask for, together with its data."""

    arguments: Namespace
    data: Dataset
    training: Training
    gamma: float | str
    classes: Any = None
    class_weight: list[float] | str | None = None  # in the order of the classes, or "balanced"

    @classmethod
    def of(cls, arguments: Namespace) -> Self:
        _warn_of_unused(arguments)
        training = _training(arguments)
        task = _TYPES[arguments.type].task
        gamma = arguments.gamma
        with suppress(ValueError):
            gamma = float(gamma)
        data = read_for_training(arguments, task)
        if validation.is_streamed(data.X) and arguments.standardise:
            raise UnsupportedError("An .npy file is read in chunks, which rules out --standardise. Use .npz.")
        recipe = cls(arguments, data, training, gamma)
        if task != Classifier.task:
            return recipe
        classes = _classes(data)
        return replace(recipe, classes=classes, class_weight=_class_weight(arguments.class_weight, classes))

    @property
    def task(self) -> str:
        return _TYPES[self.arguments.type].task

    @property
    def is_one_problem(self) -> bool:
        return self.classes is None or len(self.classes) <= 2

    @property
    def rows(self) -> Any:
        """X without its column names."""
        return self.data.X if validation.column_names(self.data.X) is None else self.data.X.to_numpy()

    def transformer(self) -> Any:
        """Return the unfitted scikit-learn transformer for the preprocessing, or None if there is none."""
        arguments = self.arguments
        X = self.rows
        imputes = arguments.impute and self.data.layout.index_base is None and not validation.is_streamed(X)
        if not (imputes or arguments.standardise or X.dtype == object):
            return None
        from svm_cvx.cli.transforming import transformer_for  # loads scikit-learn

        return transformer_for(X, arguments.impute if imputes else None, arguments.standardise)

    def prepared(self) -> tuple[dict[str, Any], Matrix]:
        """Fit the preprocessing to all rows. Return it as fields of a `Model`, and return the preprocessed rows."""
        X = self.rows
        names = validation.column_names(self.data.X)
        transformer = self.transformer()
        if transformer is None:
            return {"feature_names": names}, X
        from svm_cvx.io.transformers import preprocessing_of

        preprocessing: dict[str, Any] = preprocessing_of([transformer.fit(X)]) | {"feature_names": names}
        encoding = preprocessing["encoding"]
        scaling = preprocessing["scaling"]
        X = validation.matrix(X) if encoding is None else encoding.apply(X, names)
        if scaling is not None:
            X = scaling.apply(X)
        return preprocessing, X

    def formulation(self, X: Matrix) -> tuple[Formulation, Training]:
        """Return the single problem on the preprocessed rows X, and its description for the saved model."""
        arguments = self.arguments
        training = self.training
        y = self.data.y
        weights = None
        if self.class_weight is not None:
            class_indices = self.classes.searchsorted(np.ravel(y))
            counts = np.bincount(class_indices)
            factors = (
                len(class_indices) / (2 * counts) if self.class_weight == "balanced" else np.array(self.class_weight)
            )
            training = replace(training, class_weights=tuple(factors.tolist()))
            weights = factors[class_indices]
        kernel = named.from_parameters(arguments.kernel, self.gamma, arguments.degree, arguments.coef0, X)
        return Formulation(problem_of(training, X, y, kernel, weights)), training


def is_asked(arguments: Namespace, name: str) -> bool:
    """Return whether an option was given and applies to the chosen type of model."""
    return _is_given(arguments, name) and name in _TYPES[arguments.type].options


def _is_given(arguments: Namespace, name: str) -> bool:
    value = getattr(arguments, name, None)
    return name in arguments.given or value is True or (isinstance(value, list) and bool(value))


def _warn_of_unused(arguments: Namespace) -> None:
    for name in dict.fromkeys(name for svm_type in _TYPES.values() for name in svm_type.options):
        if _is_given(arguments, name) and not is_asked(arguments, name):
            users = " or ".join(kind for kind, svm_type in _TYPES.items() if name in svm_type.options)
            flag = f"-{name}" if len(name) == 1 else f"--{name.replace('_', '-')}"
            warn_ignored(flag, f"the type is {arguments.type}. It is for --type {users}")
    for name, kernels in _KERNELS_WITH.items():
        if name in arguments.given and arguments.kernel not in kernels:
            warn_ignored(f"--{name}", f"the kernel is {arguments.kernel}. It is for --kernel {' or '.join(kernels)}")


def _training(arguments: Namespace) -> Training:
    builder, _, names = _TYPES[arguments.type]
    is_hard = is_asked(arguments, "hard")
    if is_hard and any(is_asked(arguments, name) for name in ("C", "p", "l1", "l2", "class_weight")):
        raise InputError("--hard has no slack, so -C, -p, --l1, --l2 and --class-weight do not apply. Leave them out.")
    if "epsilon" in names and arguments.p < 1:
        raise InputError(f"-p is the exponent of slack, which is 1 or more. LIBSVM's -p is --epsilon {arguments.p:g}.")
    others: dict[str, float] = {name: getattr(arguments, name) for name in ("nu", "epsilon") if name in names}
    if "l1" in names:
        others |= penalty_of(arguments.l1, arguments.l2)
    C = arguments.C if "C" in names else None
    return Training(
        C=math.inf if is_hard else C,
        p=arguments.p if "p" in names else 1.0,
        fit_intercept=not is_asked(arguments, "no_intercept"),
        is_fully_specified=True,
        builder=builder,
        parameters=others,
    )


def _classes(data: Dataset) -> Vector:
    """Return the sorted classes. Raise if the labels look like measurements or ids."""
    y = validation.label_array(data.y)
    try:
        classes = np.unique(y)
    except TypeError:
        raise InputError("The labels cannot be sorted. Use all numbers or all text.") from None
    has_fractions = classes.dtype.kind == "f" and np.isfinite(classes).all() and (classes % 1).any()
    if len(classes) > 2 and (has_fractions or is_mostly_distinct(len(classes), len(y))):
        what = f"The label column, {data.layout.label!r}, has" if data.layout.columns else "The labels have"
        raise InputError(
            f"{what} {len(classes)} classes, such as {classes[:8].tolist()}, which look like measurements or ids. "
            "To predict their values use --type svr, or choose another column with --label."
        )
    if len(classes) > 2:
        from svm_cvx.estimator.posing import require_few_classes  # loads scikit-learn, which several classes need

        require_few_classes(len(classes), len(y), False, "If the labels are measurements, use --type svr.")
    return classes


def _class_weight(given: list[str], classes: Vector) -> list[float] | str | None:
    """Return the values of --class-weight as a weight for each class, as "balanced", or as None if there are none."""
    if given in ([], ["balanced"]):
        return given[0] if given else None
    weights = dict.fromkeys(classes.tolist(), 1.0)
    for text in given:
        if not re.fullmatch(f"(?:{_CLASS_WEIGHT})+", text):
            raise InputError(f"--class-weight is {text!r}, but it must be 'balanced' alone, or LABEL=WEIGHT.")
        for label, weight in re.findall(_CLASS_WEIGHT, text):
            key = to_number(label) if classes.dtype.kind in "iuf" and is_number(label) else label
            if key not in weights:
                raise InputError(f"--class-weight names {label!r}, but the classes are {classes.tolist()}.")
            weights[key] = validation.number(float(weight), f"The weight of class {label}", above=0)
    return list(weights.values())
