"""Which of a table's columns are the features, and which the label."""

import unicodedata
import warnings
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from svm_cvx.base.errors import InputError
from svm_cvx.io.cells import AS_TARGET, FOR_MODEL, IN_TRAINING, Remedies, Sheet, is_word
from svm_cvx.io.files import warn_ignored
from svm_cvx.io.request import Dataset, Request
from svm_cvx.prediction.model import Layout, Model
from svm_cvx.prediction.predictors import Classifier, Regressor

_FEW_VALUES = 20  # so many are no sign of a measurement or an id, however few the rows


def for_training(sheet: Sheet, request: Request) -> Dataset:
    import pandas as pd  # slow to load, for prediction

    names, label = _names(sheet), request.label
    dropped = {_find(sheet, column) for column in request.drop}
    spacers = {k for k, name in enumerate(names) if not (name or any(sheet.columns[k]))}
    kept = [k for k in range(len(names)) if k not in dropped | spacers]
    if len(kept) < 1 + request.needs_labels:
        raise InputError("it needs a label and at least one feature. Separate columns by commas, semicolons or tabs.")
    target = _find(sheet, label) if label is not None else kept[-1] if request.needs_labels else None
    features = [k for k in kept if k != target]
    _warn_if_used(sheet, request.drop, [target], "it is the label")
    _require_named(sheet, features)
    last = sheet.columns[kept[-1]]
    if label is None and request.task == Classifier.task and is_mostly_distinct(len(set(last)), len(last)):
        raise InputError(
            f"{sheet.describe(kept[-1])} is the last, but holds no classes. Choose the label with --label, "
            f"or predict its values with --type svr.{_hint(sheet)}"
        )
    texts = [k for k in features if request.one_hot and sheet.holds_categories(k)]
    X = _features(sheet, features, texts, features if request.impute else (), IN_TRAINING)
    layout = Layout(None, tuple(names), tuple(names[k] for k in features), None if target is None else names[target])
    if sheet.names is not None:
        X = pd.DataFrame(X, columns=layout.features, dtype=X.dtype)
    y = _labels(sheet, target, request) if request.needs_labels else None
    for column in texts:
        _warn_of_two_spellings(sheet, column)
    if target is not None and y is not None and y.dtype.kind == "U":
        _warn_of_two_spellings(sheet, target)
    return Dataset(X, y, layout)


def for_model(sheet: Sheet, model: Model, request: Request) -> Dataset:
    features, others = _matched(sheet, model, request)
    target = _find(sheet, request.label) if request.label is not None else others[-1] if others else None
    _warn_if_used(sheet, request.drop, features, "the model needs that feature")
    if target in features:
        warnings.warn(
            f"--label {request.label} is also one of the model's features, and is used as both.", stacklevel=2
        )
    if target is None and request.needs_labels:
        raise InputError("it has no column of labels. Choose one with --label.")
    # Rows that await a prediction may have an empty label.
    has_labels = target is not None and (request.needs_labels or not sheet.missing_labels(target))
    kept = tuple((_names(sheet)[k], sheet.columns[k]) for k in (_find(sheet, column) for column in request.keep))
    y = _labels(sheet, target, request) if has_labels else None
    return Dataset(_as_model_takes(sheet, model, features), y, model.layout, kept)


def is_mostly_distinct(values: int, rows: int) -> bool:
    return values > max(_FEW_VALUES, rows // 2)


def _matched(sheet: Sheet, model: Model, request: Request) -> tuple[list[int], list[int]]:
    """The columns that the model reads, and those that may hold its labels.

    They go by name where both the table and the model have names, and otherwise by position.
    """
    layout, count, label = model.layout, model.features, request.label
    ignored = {_find(sheet, column) for column in [*request.drop, *([] if label is None else [label])]}
    kept = [k for k in range(len(sheet.columns)) if k not in ignored]
    if sheet.names is not None and model.feature_names is not None and (needed := model.needed_names):
        if missing := [name for name in needed if name not in sheet.names]:
            raise InputError(f"it lacks the columns {missing}, which the model was trained on. It has {sheet.names}.")
        features = [sheet.names.index(name) for name in needed]
        _require_named(sheet, features)
        others = [
            k for k in kept if sheet.names[k] not in model.feature_names and layout.label in (None, sheet.names[k])
        ]
        return features, [k for k in others if layout.label or not layout.columns]
    if len(kept) == count:
        features, others = kept, []
    elif layout.columns and layout.features and len(layout.columns) - len(kept) in (0, layout.label is not None):
        present = [name for name in layout.columns if name != layout.label or len(kept) == len(layout.columns)]
        features = [kept[present.index(name)] for name in layout.features]
        others = [kept[present.index(layout.label)]] if layout.label in present else []
    elif len(kept) == count + 1 and not layout.columns:
        features, others = kept[:-1], kept[-1:]
    else:
        raise InputError(f"it has {len(kept)} columns, but the model has {count} features. --drop the others.")
    return [features[k] for k in model.sources], others


def _as_model_takes(sheet: Sheet, model: Model, features: list[int]) -> Any:
    """A column that it does not read is left empty."""
    if model.encoding is None:
        return sheet.numbers(features, (), FOR_MODEL)
    places, columns = dict(zip(model.sources, features, strict=True)), model.encoding.columns
    texts = {places[column.source] for column in columns if column.takes_text}
    with_gaps = {places[column.source] for column in columns if column.takes_gaps}
    cells = _features(sheet, features, texts, with_gaps, FOR_MODEL)
    X = np.full((len(cells), model.features), np.nan, cells.dtype)
    X[:, model.sources] = cells
    return X


def _features(
    sheet: Sheet, features: list[int], texts: Collection[int], with_gaps: Collection[int], remedies: Remedies
) -> Any:
    """An array of numbers; of objects, if some columns are `texts`."""
    numbers = sheet.numbers([k for k in features if k not in texts], set(with_gaps), remedies)
    if not texts:
        return numbers
    X, is_text = np.empty((len(numbers), len(features)), object), np.isin(features, list(texts))
    X[:, ~is_text] = numbers
    X[:, is_text] = np.column_stack([sheet.categories(k, k in with_gaps, remedies) for k in features if k in texts])
    return X


def _labels(sheet: Sheet, target: Any, request: Request) -> Any:
    return sheet.numbers([target], (), AS_TARGET)[:, 0] if request.task == Regressor.task else sheet.labels(target)


def _names(sheet: Sheet) -> list[str]:
    return sheet.names or [str(k + 1) for k in range(len(sheet.columns))]


def _find(sheet: Sheet, column: str | int) -> int:
    if sheet.names and column in sheet.names:
        return sheet.names.index(str(column))
    if str(column).isdecimal() and 1 <= int(column) <= len(sheet.columns):
        return int(column) - 1
    known = f"Its columns are {sheet.names}" if sheet.names else "It has no header"
    raise InputError(f"it has no column {column!r}. {known}; numbers from 1 to {len(sheet.columns)} also work.")


def _warn_if_used(sheet: Sheet, drop: Sequence[str | int], used: Sequence[int | None], why: str) -> None:
    for column in drop:
        if _find(sheet, column) in used:
            warn_ignored(f"--drop {column}", why)


def _warn_of_two_spellings(sheet: Sheet, column: int) -> None:
    """A slip such as "Yes" for "yes" makes a class or a category of its own."""
    first: dict[str, str] = {}
    for cell in filter(is_word, dict.fromkeys(sheet.columns[column])):
        plain = "".join(unicodedata.normalize("NFKC", cell).casefold().split()).removesuffix(".")
        if first.setdefault(plain, cell) != cell:
            warnings.warn(
                f"{sheet.place_of(cell, column)}: {cell!r} counts as another value than {first[plain]!r}. "
                "If they mean the same, spell them alike.",
                stacklevel=2,
            )
            return


def _require_named(sheet: Sheet, features: list[int]) -> None:
    names = _names(sheet)
    counts = Counter(names)
    for k in features:
        if not names[k] or counts[names[k]] > 1:
            key = repr(names[k]) if str(k + 1) in counts else k + 1  # a name goes before a number
            raise InputError(f"{sheet.describe(k)} has no name of its own. Give it one, or use --drop {key}.")


def _hint(sheet: Sheet) -> str:
    pairs = [sheet.describe(k) for k, cells in enumerate(sheet.columns) if len(set(cells)) == 2]
    return f" With two values: {', '.join(pairs[:5])}." if pairs else ""
