"""Which of a table's columns are the features, and which the label."""

import warnings
from collections import Counter
from collections.abc import Sequence
from typing import Any

from svm_cvx.base.errors import InputError
from svm_cvx.io.cells import Sheet
from svm_cvx.io.files import warn_ignored
from svm_cvx.prediction.model import Layout, Model


def for_training(sheet: Sheet, label: str | int | None, drop: Sequence[str | int]) -> tuple[Any, Any, Layout]:
    import pandas as pd  # slow to load, for prediction

    names = _names(sheet)
    dropped = {_find(sheet, column) for column in drop}
    spacers = {k for k, name in enumerate(names) if not (name or any(sheet.columns[k]))}
    kept = [k for k in range(len(names)) if k not in dropped | spacers]
    if len(kept) < 2:
        raise InputError("it needs a label and at least one feature. Separate columns by commas, semicolons or tabs.")
    target = kept[-1] if label is None else _find(sheet, label)
    features = [k for k in kept if k != target]
    _warn_if_used(sheet, drop, [target], "it is the label")
    _require_named(sheet, features)
    if label is None and len(set(sheet.columns[target])) > max(20, len(sheet.places) // 2):
        raise InputError(
            f"{sheet.describe(target)} is the last, but holds no classes. Choose the label with --label.{_hint(sheet)}"
        )
    X, y = sheet.numbers(features), sheet.labels(target)
    layout = Layout(None, tuple(names), tuple(names[k] for k in features), names[target])
    return X if sheet.names is None else pd.DataFrame(X, columns=layout.features), y, layout


def for_model(
    sheet: Sheet, model: Model, label: str | int | None, drop: Sequence[str | int], needs_labels: bool
) -> tuple[Any, Any, Layout]:
    """By name where both the table and the model have names, and otherwise by position."""
    layout, count = model.layout, model.features
    ignored = {_find(sheet, column) for column in [*drop, *([] if label is None else [label])]}
    kept = [k for k in range(len(sheet.columns)) if k not in ignored]
    if sheet.names is not None and model.feature_names is not None:
        if missing := [name for name in model.feature_names if name not in sheet.names]:
            raise InputError(f"it lacks the columns {missing}, which the model was trained on. It has {sheet.names}.")
        features = [sheet.names.index(name) for name in model.feature_names]
        _require_named(sheet, features)
        others = [k for k in kept if k not in features and layout.label in (None, sheet.names[k])]
    elif len(kept) == count:
        features, others = kept, []
    elif layout.columns and layout.features and len(layout.columns) - len(kept) in (0, 1):
        present = [name for name in layout.columns if name != layout.label or len(kept) == len(layout.columns)]
        features = [kept[present.index(name)] for name in layout.features]
        others = [kept[present.index(layout.label)]] if layout.label in present else []
    elif len(kept) == count + 1 and not layout.columns:
        features, others = kept[:-1], kept[-1:]
    else:
        raise InputError(f"it has {len(kept)} columns, but the model has {count} features. --drop the others.")
    target = _find(sheet, label) if label is not None else others[-1] if others else None
    _warn_if_used(sheet, drop, features, "the model needs that feature")
    if target in features:
        warnings.warn(f"--label {label} is also one of the model's features, and is used as both.", stacklevel=2)
    if target is None and needs_labels:
        raise InputError("it has no column of labels. Choose one with --label.")
    # Rows that await a prediction may have an empty label.
    has_labels = target is not None and (needs_labels or not {"", "?"} & set(sheet.columns[target]))
    return (
        sheet.numbers(features),
        sheet.labels(target) if has_labels and target is not None else None,
        layout,
    )


def _names(sheet: Sheet) -> list[str]:
    return sheet.names or [str(k + 1) for k in range(len(sheet.columns))]


def _find(sheet: Sheet, column: str | int) -> int:
    if sheet.names and column in sheet.names:
        return sheet.names.index(str(column))
    if str(column).isdecimal() and 1 <= int(column) <= len(sheet.columns):
        return int(column) - 1
    known = f"Its columns are {sheet.names}" if sheet.names else "It has no header"
    raise InputError(f"it has no column {column!r}. {known}; numbers from 1 to {len(sheet.columns)} also work.")


def _warn_if_used(sheet: Sheet, drop: Sequence[str | int], used: list[int], why: str) -> None:
    for column in drop:
        if _find(sheet, column) in used:
            warn_ignored(f"--drop {column}", why)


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
