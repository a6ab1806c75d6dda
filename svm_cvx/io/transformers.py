"""Converting scikit-learn's common transformers to a model's own preprocessing: an encoding, and then a scaling.

In whatever order these transformers come, each output feature is an affine function of one input column, with its
missing values filled in, or of the indicator of one of that column's categories. Only those functions are kept, so a
saved model does not depend on scikit-learn's version.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    MaxAbsScaler,
    MinMaxScaler,
    OneHotEncoder,
    RobustScaler,
    StandardScaler,
)

from svm_cvx.base.arrays import Vector
from svm_cvx.base.errors import InputError
from svm_cvx.data import validation
from svm_cvx.prediction.encoding import Column, Encoding
from svm_cvx.prediction.model import Scaling

USE_SKOPS = "skops.io.dump stores any pipeline around our estimators, and its files load without running code."


@dataclass(frozen=True, eq=False)
class Features:
    """The features that some transformers make from a table: the `encoded` columns, then (x − mean)/scale."""

    encoded: tuple[Column, ...] | None  # None while feature k is still column k of the table
    mean: Vector
    scale: Vector

    @classmethod
    def of(cls, columns: Sequence[Column]) -> Self:
        count = sum(column.width for column in columns)
        return cls(tuple(columns), np.zeros(count), np.ones(count))

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        columns = tuple(column for part in parts for column in part.columns)
        return cls(columns, np.hstack([part.mean for part in parts]), np.hstack([part.scale for part in parts]))

    @property
    def columns(self) -> tuple[Column, ...]:
        return tuple(map(Column, range(len(self.mean)))) if self.encoded is None else self.encoded

    @property
    def is_scaled(self) -> bool:
        return bool(self.mean.any() or (self.scale != 1).any())

    @property
    def has_categories(self) -> bool:
        return any(column.categories is not None for column in self.encoded or ())

    def take(self, positions: Vector) -> Self:
        columns = self.columns
        return type(self)(tuple(columns[k] for k in positions), self.mean[positions], self.scale[positions])

    def scaled(self, mean: Any, scale: Any) -> Self:
        """Return these features after the further scaling (x − mean)/scale."""
        return replace(self, mean=self.mean + mean * self.scale, scale=self.scale * scale)


def preprocessing_of(steps: Sequence[Any]) -> dict[str, Any]:
    """Return the fields of a `Model` that are equivalent to these fitted transformers."""
    steps = [step for step in steps if not does_nothing(step)]
    if not steps:
        return {}
    if not hasattr(steps[0], "n_features_in_"):
        raise InputError(f"This {type(steps[0]).__name__} is not fitted. Call fit first.")
    width = steps[0].n_features_in_
    features = reduce(_after_step, steps, Features(None, np.zeros(width), np.ones(width)))
    return {
        "feature_names": validation.fitted_names(steps[0]),
        "encoding": None if features.encoded is None else Encoding(width, features.encoded),
        "scaling": Scaling(features.mean, features.scale) if features.is_scaled else None,
    }


def does_nothing(step: Any) -> bool:
    return step in (None, "passthrough") or (type(step) is FunctionTransformer and step.func is None)


def _after_step(features: Features, step: Any) -> Features:
    if does_nothing(step):
        return features
    if type(step) not in _STEPS:  # A subclass is refused too, because it may behave differently.
        raise _refusal(step)
    return _STEPS[type(step)](features, step)


def _refusal(step: Any, detail: str = "") -> InputError:
    subject = f"{type(step).__name__} {detail}".rstrip()
    return InputError(
        f"A {subject} cannot be saved: a model holds the usual scalers, "
        f"SimpleImputer and OneHotEncoder, also in a ColumnTransformer. {USE_SKOPS}"
    )


def _require_defaults(step: Any, *names: str) -> None:
    """Raise if any of the named options, which a model cannot represent, is turned on."""
    for name in names:
        if value := getattr(step, name, None):
            raise _refusal(step, f"with {name}={value!r}")


def _scaler(mean_and_scale: Callable[[Any], tuple[Any, Any]]) -> Callable[[Features, Any], Features]:
    """Return the conversion of a type of scaler, given a function that reads a fitted scaler's mean and scale."""

    def convert(features: Features, scaler: Any) -> Features:
        _require_defaults(scaler, "clip")
        return features.scaled(*mean_and_scale(scaler))

    return convert


def _imputer(features: Features, imputer: Any) -> Features:
    """Return the features after a `SimpleImputer`, which drops a column that had only missing values."""
    _require_defaults(imputer, "add_indicator")
    if not pd.isna(imputer.missing_values):
        raise _refusal(imputer, f"with missing_values={imputer.missing_values!r}")
    # A one-hot column makes several features, so find the first feature of each column.
    if features.has_categories:
        first_features = np.cumsum([0, *(column.width for column in features.columns[:-1])])
    else:
        first_features = np.arange(len(features.mean))
    fills = imputer.statistics_.tolist()
    columns = []
    for column, k in zip(features.columns, first_features, strict=True):
        may_have_missing = column.fill is None and column.categories is None
        if may_have_missing and not pd.isna(fills[k]):
            fill = fills[k]
            if (features.mean[k], features.scale[k]) != (0, 1):  # A model fills before it scales, so undo the scaling.
                fill = features.mean[k] + features.scale[k] * fill
            column = replace(column, fill=fill)
        columns.append(column)
    filled = replace(features, encoded=tuple(columns))
    is_empty = pd.isna(imputer.statistics_)
    if not is_empty.any():
        return filled
    if features.has_categories:
        raise _refusal(imputer, "that drops an empty column, behind an encoder,")
    return filled.take(np.flatnonzero(~is_empty))


def _encoder(features: Features, encoder: Any) -> Features:
    """Return the features after a `OneHotEncoder`."""
    _require_defaults(encoder, "min_frequency", "max_categories")
    if features.is_scaled or features.has_categories:
        raise _refusal(encoder, "behind a scaler or another encoder")
    columns = []
    for k, (column, seen) in enumerate(zip(features.columns, encoder.categories_, strict=True)):
        categories = tuple(None if pd.isna(category) else category for category in seen.tolist())
        allowed_missing = 1 if column.fill is None else 0
        if categories.count(None) > allowed_missing:
            raise _refusal(encoder, "that has seen two kinds of missing value, such as None and NaN,")
        if not all(isinstance(category, str | int | float | np.integer | np.bool_ | None) for category in categories):
            raise _refusal(encoder, "whose categories are not text, numbers or truth values")
        dropped = None if encoder.drop_idx_ is None else encoder.drop_idx_[k]
        refuses_unseen = encoder.handle_unknown == "error"
        columns.append(replace(column, categories=categories, dropped=dropped, refuses_unseen=refuses_unseen))
    return Features.of(columns)


def _column_transformer(features: Features, transformer: Any) -> Features:
    """Return the features after a `ColumnTransformer`."""
    _require_defaults(transformer, "transformer_weights")
    if features.has_categories:
        raise _refusal(transformer, "behind an encoder")
    return Features.joined([_after_step(features.take(chosen), step) for step, chosen in parts_of(transformer)])


def parts_of(transformer: Any) -> list[tuple[Any, Vector]]:
    """Return each step of a fitted `ColumnTransformer` that has an output, with the positions of its columns."""
    positions: Any = np.arange(transformer.n_features_in_)[None]
    if names := validation.fitted_names(transformer):
        positions = pd.DataFrame(positions, columns=names)
    parts = [(step, _selected(positions, chosen)) for _, step, chosen in transformer.transformers_ if step != "drop"]
    return [(step, chosen) for step, chosen in parts if len(chosen)]


def _selected(positions: Any, chosen: Any) -> Vector:
    """Return the positions of the chosen columns, by having scikit-learn select them from a row of positions."""
    selector = make_column_transformer(("passthrough", [chosen] if np.isscalar(chosen) else chosen))
    return np.ravel(selector.set_output(transform="default").fit_transform(positions))


_STEPS: dict[type, Callable[[Features, Any], Features]] = {
    StandardScaler: _scaler(lambda s: (s.mean_ if s.with_mean else 0, s.scale_ if s.with_std else 1)),
    RobustScaler: _scaler(lambda s: (s.center_ if s.with_centering else 0, s.scale_ if s.with_scaling else 1)),
    MinMaxScaler: _scaler(lambda s: (-s.min_ / s.scale_, 1 / s.scale_)),
    MaxAbsScaler: _scaler(lambda s: (0, s.scale_)),
    SimpleImputer: _imputer,
    OneHotEncoder: _encoder,
    ColumnTransformer: _column_transformer,
    Pipeline: lambda features, pipeline: reduce(_after_step, [step for _, step in pipeline.steps], features),
}
