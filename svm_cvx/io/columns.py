"""Which of a table's columns are the features, and which the label."""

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

_MANY = 20  # rows or values, too many for a coincidence
_NAMES_OF_AN_INDEX = ("Unnamed: 0", "index", "X", "...1")  # as pandas and R call one that they have read back


def for_training(table: DataTable, request: Request) -> Dataset:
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
            f"{table.describe(target)} is the last, but has gaps and no name. --drop it if it holds notes."
        )
    if request.label is None and request.task == Classifier.task:
        _require_classes(table, kept[-1])
    texts = {k: None for k in features if request.one_hot and table.holds_categories(k)}
    for column in sorted(set(table.nominal).intersection(features).difference(texts)):
        table.require_numbers_as_declared(column, IN_TRAINING)
    X, y = _features_and_labels(table, features, texts, set(features if request.impute else ()), target, request)
    for column in texts:
        _warn_of_two_spellings(table, column)
        _warn_of_word_among_numbers(table, column)
    if target is not None and y is not None and y.dtype.kind == "U":
        _warn_of_two_spellings(table, target)
    layout = Layout(None, tuple(names), tuple(names[k] for k in features), None if target is None else names[target])
    if table.names is not None:
        X = pd.DataFrame(X, columns=layout.features, dtype=X.dtype, copy=False)
    return Dataset(X, y, layout)


def for_model(table: DataTable, model: Model, request: Request) -> Dataset:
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
    places = dict(zip(model.sources, features, strict=False))
    texts = {places[each.source]: set(each.categories or ()) for each in encoded if each.takes_text}
    with_gaps = {places[each.source] for each in encoded if each.takes_gaps}
    table = table.without(_rows_to_skip(table, features, with_gaps, request))
    if target is not None and not request.needs_labels and table.missing_labels(target, _classes(model)).any():
        target = None  # rows that await a prediction may have an empty label
    X, y = _features_and_labels(table, features, texts, with_gaps, target, request)
    if model.encoding is not None:  # a column that it does not read is left empty
        cells, X = X, np.full((len(X), model.features), np.nan, X.dtype)
        X[:, model.sources] = cells
    copied = [_find(table, column) for column in request.keep]
    return Dataset(X, y, model.layout, tuple((_names(table)[k], table.cells(k).each(str, object)) for k in copied))


def _rows_to_skip(table: DataTable, features: list[int], with_gaps: set[int], request: Request) -> Sequence[int]:
    """The empty rows that get no prediction. Any other empty row is a row of gaps, which the model fills or refuses.

    A row of data would at least have an id or a label, if the table has those. And spreadsheets write empty rows
    after the last one, where skipping them shifts no answer.
    """
    empty = table.empty_rows
    if not (request.answers_each_row and empty):
        return empty
    if with_gaps >= set(features):
        return ()
    if len(empty) == len(table.frame):
        raise InputError("it has no rows.")
    if any(not table.is_empty(k) for k in range(table.width) if k not in features):
        return empty
    last_filled = np.setdiff1d(np.arange(len(table.frame)), empty)[-1]
    return [row for row in empty if row > last_filled]


def _matched(table: DataTable, model: Model, request: Request) -> tuple[list[int], list[int]]:
    """The columns that the model reads, and those that may hold its labels.

    They go by name where both the table and the model have names, and otherwise by position.
    """
    ignored = {_find(table, column) for column in [*request.drop, *([] if request.label is None else [request.label])]}
    kept = [k for k in range(table.width) if k not in ignored]
    if table.names is not None and model.feature_names is not None and model.needed_names:
        return _by_name(table, table.names, model, kept)
    kept = [k for k in kept if k not in table.row_names]
    layout, surplus = model.layout, len(kept) - model.features
    if surplus > 0 and layout.index_base is not None:
        return _of_unknown_width(table, model, request, kept)
    as_in_training = len(layout.columns or ()) - len(kept) in ((0,) if layout.label is None else (0, 1))
    if surplus == 0:
        features, others = kept, []
    elif layout.columns and layout.features and as_in_training:  # perhaps without the label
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
    places = {cleaned(name): k for k, name in enumerate(names)} | {name: k for k, name in enumerate(names)}
    found = {name: places.get(name, places.get(cleaned(name))) for name in model.needed_names or ()}
    if missing := [name for name, place in found.items() if place is None]:
        advice = " If its first row is data, use --no-header." if len(missing) == len(found) else ""
        raise InputError(f"it lacks the columns {missing}, which the model was trained on. It has {names}.{advice}")
    features = [place for place in found.values() if place is not None]
    _require_named(table, features)
    if model.layout.columns:
        return features, [k for k in kept if names[k] == model.layout.label]
    of_model = {*(model.feature_names or ()), *(names[k] for k in features)}
    return features, [k for k in kept if names[k] not in of_model and k not in table.row_names]


def _of_unknown_width(table: DataTable, model: Model, request: Request, kept: list[int]) -> tuple[list[int], list[int]]:
    """For a model from LIBSVM text, which does not know of last features that were 0 in all of its rows."""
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
    with_gaps: set[int],
    target: int | None,
    request: Request,
) -> tuple[Vector, Vector | None]:
    """X is an array of objects if some columns are `texts`. Those map to the categories that a model has for them."""
    remedies: Remedies = IN_TRAINING if request.model is None else FOR_MODEL
    numbers = table.numbers([k for k in features if k not in texts], with_gaps, remedies)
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
            X[:, position] = table.categories(column, column in with_gaps, remedies, texts[column])
    return X, y


def _classes(model: Model | None) -> list[Any] | None:
    return None if model is None or model.classes is None else model.classes.tolist()


def _names(table: DataTable) -> list[str]:
    return table.names or [str(k + 1) for k in range(table.width)]


def _empty_columns(table: DataTable) -> set[int]:
    """The columns with neither a name nor a cell."""
    return {k for k, name in enumerate(table.names or ()) if not name and table.is_empty(k)}


def _find(table: DataTable, column: str | int) -> int:
    if table.names and column in table.names:
        return table.names.index(str(column))
    if str(column).isdecimal() and 1 <= int(column) <= table.width:
        return int(column) - 1
    known = f"Its columns are {table.names}" if table.names else "It has no header"
    raise InputError(f"it has no column {column!r}. {known}; numbers from 1 to {table.width} also work.")


def _require_named(table: DataTable, features: list[int]) -> None:
    names = _names(table)
    counts = Counter(names)
    for k in features:
        if not names[k] or counts[names[k]] > 1:
            key = repr(names[k]) if str(k + 1) in counts else k + 1  # a name goes before a number
            hint = ", as pandas' index and R's row names have none" if k == 0 and not names[k] else ""
            raise InputError(f"{table.describe(k)} has no name of its own{hint}. Give it one, or use --drop {key}.")


def _require_classes(table: DataTable, last: int) -> None:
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
    """In a table that is sorted by its labels, they would give those away."""
    if features[:1] != [0] or len(features) == 1 or (table.names and table.names[0] not in _NAMES_OF_AN_INDEX):
        return
    values = table.frame[0].to_numpy()
    if len(values) > _MANY and values.dtype.kind == "i" and values[0] in (0, 1) and (np.diff(values) == 1).all():
        warnings.warn("Column 1 only numbers the rows, but is a feature. Leave it out with --drop 1.", stacklevel=2)


def _warn_of_two_spellings(table: DataTable, column: int) -> None:
    """A mistake such as "Yes" for "yes" makes a class or a category of its own."""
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
    cells = table.cells(column).distinct
    words = list(filter(is_word, cells))
    if len(words) == 1 and sum(map(is_number, cells)) > _MANY and column not in table.nominal:
        warnings.warn(
            f"{table.place_of(words[0], column)}: because of {words[0]!r}, each number in the column is a category. "
            "If the column holds amounts, mend that cell.",
            stacklevel=2,
        )
