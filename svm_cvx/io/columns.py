"""Choosing the feature columns and the label column of a table, for training or for a trained model."""

import unicodedata
import warnings
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from svm_cvx.base.arrays import Vector
from svm_cvx.base.errors import InputError
from svm_cvx.io.cells import cleaned, is_mostly_distinct, is_number, is_word
from svm_cvx.io.files import warn_ignored
from svm_cvx.io.request import Dataset, Request
from svm_cvx.io.surplus import ends_in_labels
from svm_cvx.io.tables import AS_TARGET, FOR_MODEL, IN_TRAINING, DataTable, Remedies
from svm_cvx.io.totals import row_of_totals
from svm_cvx.prediction.model import Layout, Model
from svm_cvx.prediction.predictors import Classifier, Regressor

_MANY = 20  # A pattern in more rows or values than this is unlikely to be a coincidence.
_NAMES_OF_AN_INDEX = ("Unnamed: 0", "index", "X", "...1")  # what pandas and R call an index that they have read back


def for_training(table: DataTable, request: Request) -> Dataset:
    """Return the table's features and labels, with the layout that a model needs to read later files alike."""
    table = table.without(table.empty_rows)
    names = _names(table)
    unused = {_find(table, column) for column in request.drop} | _empty_columns(table) | set(table.row_names)
    kept = [k for k in range(table.width) if k not in unused]
    if len(kept) < 1 + request.needs_labels:
        raise InputError(
            "it needs a label and at least one feature. Separate columns by commas, semicolons, tabs or spaces."
        )
    target = kept[-1] if request.needs_labels else None
    if request.label is not None:
        target = _find(table, request.label)
    features = [k for k in kept if k != target]
    _warn_if_used(table, request.drop, [target], "it is the label")
    _require_named(table, features)
    _warn_of_row_numbers(table, features)
    if request.label is None and target is not None and not names[target] and table.missing_labels(target).any():
        raise InputError(
            f"{table.describe(target)} is the last, but has missing values and no name. --drop it if it holds notes."
        )
    if request.label is None and request.task == Classifier.task:
        _require_classes(table, kept[-1])
    texts = {k: None for k in features if request.one_hot and table.holds_categories(k)}
    for column in sorted(set(table.nominal).intersection(features).difference(texts)):
        table.require_numbers_as_declared(column, IN_TRAINING)
    may_be_missing = set(features) if request.impute else set()
    X, y = _features_and_labels(table, features, texts, may_be_missing, target, request)
    for column in texts:
        _warn_of_two_spellings(table, column)
        _warn_of_word_among_numbers(table, column)
    if target is not None and y is not None and y.dtype.kind == "U":
        _warn_of_two_spellings(table, target)
    layout = Layout(
        columns=tuple(names),
        features=tuple(names[k] for k in features),
        label=None if target is None else names[target],
    )
    if table.names is not None:
        X = pd.DataFrame(X, columns=layout.features, dtype=X.dtype, copy=False)
    return Dataset(X, y, layout)


def for_model(table: DataTable, model: Model, request: Request) -> Dataset:
    """Return the table's features in the order that the model expects, and its labels if it has any."""
    features, others = _matched(table.without(table.empty_rows), model, request)
    target = others[-1] if others else None
    if request.label is not None:
        target = _find(table, request.label)
    _warn_if_used(table, request.drop, features, "the model needs that feature")
    if target in features:
        warnings.warn(
            f"--label {request.label} is also one of the model's features, and is used as both.", stacklevel=2
        )
    if target is None and request.needs_labels:
        raise InputError("it has no column of labels. Choose one with --label.")

    encoded = model.encoding.columns if model.encoding else ()
    in_table = dict(zip(model.sources, features, strict=False))  # from the model's columns to the table's
    texts = {in_table[each.source]: set(each.categories or ()) for each in encoded if each.takes_text}
    may_be_missing = {in_table[each.source] for each in encoded if each.takes_missing}
    table = table.without(_rows_to_skip(table, features, may_be_missing, request))
    if target is not None and not request.needs_labels and table.missing_labels(target, _classes(model)).any():
        target = None  # rows that await a prediction may have an empty label
    X, y = _features_and_labels(table, features, texts, may_be_missing, target, request)
    if model.encoding is not None:  # The model expects all training columns. Those that it ignores are left as NaN.
        cells = X
        X = np.full((len(cells), model.features), np.nan, cells.dtype)
        X[:, model.sources] = cells
    copied = [_find(table, column) for column in request.keep]
    kept = tuple((_names(table)[k], table.cells(k).each(str, object)) for k in copied)
    return Dataset(X, y, model.layout, kept)


def _rows_to_skip(table: DataTable, features: list[int], may_be_missing: set[int], request: Request) -> Sequence[int]:
    """Return the empty rows that get no prediction. In any other empty row, all values count as missing.

    A model that fills in every feature predicts every empty row. Otherwise, if the table has an id or a label, a real
    row would show at least that, so all empty rows are skipped. If it has neither, only the empty rows at the end are
    skipped: spreadsheets often write those, and skipping them misaligns no prediction.
    """
    empty = table.empty_rows
    if not (request.is_for_prediction and empty):
        return empty
    if may_be_missing >= set(features):
        return ()
    if len(empty) == len(table.frame):
        raise InputError("it has no rows.")
    if any(not table.is_empty(k) for k in range(table.width) if k not in features):
        return empty
    last_filled = np.setdiff1d(np.arange(len(table.frame)), empty)[-1]
    return [row for row in empty if row > last_filled]


def _matched(table: DataTable, model: Model, request: Request) -> tuple[list[int], list[int]]:
    """Return the columns that the model reads, and the columns that may hold its labels.

    Columns are matched by name if both the table and the model have names, and otherwise by position.
    """
    ignored = {_find(table, column) for column in request.drop}
    if request.label is not None:
        ignored.add(_find(table, request.label))
    kept = [k for k in range(table.width) if k not in ignored]
    if table.names is not None and model.feature_names is not None and model.needed_names:
        return _by_name(table, table.names, model, kept)
    kept = [k for k in kept if k not in table.row_names]
    layout = model.layout
    surplus = len(kept) - model.features
    if surplus > 0 and layout.index_base is not None:
        return _of_unknown_width(table, model, request, kept)
    absent_columns = len(layout.columns or ()) - len(kept)
    as_in_training = absent_columns == 0 or (absent_columns == 1 and layout.label is not None)
    if surplus == 0:
        features, others = kept, []
    elif layout.columns and layout.features and as_in_training:  # The label column may be absent.
        present = [name for name in layout.columns if name != layout.label or len(kept) == len(layout.columns)]
        features = [kept[present.index(name)] for name in layout.features]
        others = [kept[present.index(layout.label)]] if layout.label in present else []
    elif surplus == 1 and not layout.columns and request.label is None:
        features, others = kept[:-1], kept[-1:]
    else:
        advice = "--drop the others" if surplus > 0 else "Give the columns that it was trained on"
        raise InputError(f"it has {len(kept)} columns, but the model has {model.features} features. {advice}.")
    return [features[k] for k in model.sources], others


def _by_name(table: DataTable, names: list[str], model: Model, kept: list[int]) -> tuple[list[int], list[int]]:
    """Return what `_matched` does, for a table and a model that both have column names."""
    positions = {cleaned(name): k for k, name in enumerate(names)} | {name: k for k, name in enumerate(names)}
    found = {name: positions.get(name, positions.get(cleaned(name))) for name in model.needed_names or ()}
    if missing := [name for name, position in found.items() if position is None]:
        advice = " If its first row is data, use --no-header." if len(missing) == len(found) else ""
        raise InputError(f"it lacks the columns {missing}, which the model was trained on. It has {names}.{advice}")
    features = [position for position in found.values() if position is not None]
    _require_named(table, features)
    if model.layout.columns:
        return features, [k for k in kept if names[k] == model.layout.label]
    of_model = {*(model.feature_names or ()), *(names[k] for k in features)}
    return features, [k for k in kept if names[k] not in of_model and k not in table.row_names]


def _of_unknown_width(table: DataTable, model: Model, request: Request, kept: list[int]) -> tuple[list[int], list[int]]:
    """Return what `_matched` does, for a table that is wider than a model trained on LIBSVM text.

    Such a model does not know of trailing features that were 0 in all its training rows.
    """
    if request.label is not None:
        return kept, []
    last = kept[-1]
    holds_text = table.missing_labels(last).any() or any(map(is_word, table.cells(last).distinct))
    if holds_text or ends_in_labels(table.numbers(kept, (), FOR_MODEL), model, request.needs_labels):
        return kept[:-1], [last]
    return kept, []


def _features_and_labels(
    table: DataTable,
    features: list[int],
    texts: Mapping[int, Collection[Any] | None],
    may_be_missing: set[int],
    target: int | None,
    request: Request,
) -> tuple[Vector, Vector | None]:
    """Return X and y. X is an array of objects if there are text columns.

    `texts` maps each text column to the categories that the model has for it, or in training to None.
    """
    remedies: Remedies = IN_TRAINING if request.model is None else FOR_MODEL
    numbers = table.numbers([k for k in features if k not in texts], may_be_missing, remedies)
    if target is None or (request.model is None and not request.needs_labels):
        y = None
    elif request.task == Regressor.task:
        y = table.numbers([target], (), AS_TARGET)[:, 0]
    else:
        y = table.labels(target, _classes(request.model))
    targets = [y[:, None]] if y is not None and request.task == Regressor.task else []
    if (row := row_of_totals(numbers, *targets)) is not None:
        raise InputError(
            f"{table.place(row)} holds the sums of the other rows, so it looks like a row of totals. Delete it, "
            "or if it is data, move it between the others."
        )
    if not texts:
        return numbers, y
    X = np.empty((len(numbers), len(features)), object)
    X[:, [k not in texts for k in features]] = numbers
    for position, column in enumerate(features):
        if column in texts:
            X[:, position] = table.categories(column, column in may_be_missing, remedies, texts[column])
    return X, y


def _classes(model: Model | None) -> list[Any] | None:
    return None if model is None or model.classes is None else model.classes.tolist()


def _names(table: DataTable) -> list[str]:
    return table.names or [str(k + 1) for k in range(table.width)]


def _empty_columns(table: DataTable) -> set[int]:
    """Return the columns that have neither a name nor any content."""
    return {k for k, name in enumerate(table.names or ()) if not name and table.is_empty(k)}


def _find(table: DataTable, column: str | int) -> int:
    """Return the position of a column that is given by its name, or by its number counted from 1."""
    if table.names and column in table.names:
        return table.names.index(str(column))
    if str(column).isdecimal() and 1 <= int(column) <= table.width:
        return int(column) - 1
    known = f"Its columns are {table.names}" if table.names else "It has no header"
    raise InputError(f"it has no column {column!r}. {known}; numbers from 1 to {table.width} also work.")


def _require_named(table: DataTable, features: list[int]) -> None:
    """Raise if a feature's name is empty or is shared with another column."""
    names = _names(table)
    counts = Counter(names)
    for k in features:
        if not names[k] or counts[names[k]] > 1:
            # If some column is named like this one's number, --drop would take the number for that name.
            key = repr(names[k]) if str(k + 1) in counts else k + 1
            hint = ", as pandas' index and R's row names have none" if k == 0 and not names[k] else ""
            raise InputError(f"{table.describe(k)} has no name of its own{hint}. Give it one, or use --drop {key}.")


def _require_classes(table: DataTable, last: int) -> None:
    """Raise if the last column, which is the default label, looks like measurements or ids."""
    if is_mostly_distinct(table.count_values(last), len(table.frame)):
        binary = [table.describe(k) for k in range(table.width) if table.count_values(k) == 2]
        hint = f" With two values: {', '.join(binary[:5])}." if binary else ""
        raise InputError(
            f"{table.describe(last)} is the last, but holds no classes. Choose the label with --label, "
            f"or predict its values with --type svr.{hint}"
        )


def _warn_if_used(table: DataTable, drop: Sequence[str | int], used: Sequence[int | None], why: str) -> None:
    for column in drop:
        if _find(table, column) in used:
            warn_ignored(f"--drop {column}", why)


def _warn_of_row_numbers(table: DataTable, features: list[int]) -> None:
    """Warn if the first feature only numbers the rows. In a table sorted by label, it would leak the labels."""
    if features[:1] != [0] or len(features) == 1 or (table.names and table.names[0] not in _NAMES_OF_AN_INDEX):
        return
    values = table.frame[0].to_numpy()
    if len(values) > _MANY and values.dtype.kind == "i" and values[0] in (0, 1) and (np.diff(values) == 1).all():
        warnings.warn("Column 1 only numbers the rows, but is a feature. Leave it out with --drop 1.", stacklevel=2)


def _warn_of_two_spellings(table: DataTable, column: int) -> None:
    """Warn of values that differ only in spelling, such as "Yes" and "yes", since each is a separate category."""
    first: dict[str, str] = {}
    for cell in filter(is_word, table.cells(column).distinct):
        simplified = "".join(unicodedata.normalize("NFKC", cell).casefold().split()).removesuffix(".")
        if first.setdefault(simplified, cell) != cell:
            warnings.warn(
                f"{table.place_of(cell, column)}: {cell!r} counts as another value than {first[simplified]!r}. "
                "If they mean the same, spell them alike.",
                stacklevel=2,
            )
            return


def _warn_of_word_among_numbers(table: DataTable, column: int) -> None:
    """Warn if a single word turns a column of many numbers into categories."""
    cells = table.cells(column).distinct
    words = list(filter(is_word, cells))
    if len(words) == 1 and sum(map(is_number, cells)) > _MANY and column not in table.nominal:
        warnings.warn(
            f"{table.place_of(words[0], column)}: because of {words[0]!r}, each number in the column is a category. "
            "If the column holds amounts, correct that cell.",
            stacklevel=2,
        )
