"""Deciding whether a table's first row is a header. A wrong decision would put every prediction one row off."""

import warnings
from collections.abc import Collection, Sequence
from typing import NamedTuple, Self

import numpy as np

from svm_cvx.base.errors import InputError
from svm_cvx.io.cells import cleaned, is_number, is_word, to_number
from svm_cvx.io.tables import DataTable
from svm_cvx.prediction.model import Model

_ENOUGH_ROWS = 4  # the fewest cells from which a pattern is inferred
_VOTING_ROWS = 9  # how many of a column's first cells decide whether it holds numbers
_ADVICE = "Say which with --header or --no-header (header=True or False)."

Columns = Sequence[Sequence[str]]  # the first cells under the top row, for each of its columns


class Expected(NamedTuple):
    """What the model, if there is one, expects of the table."""

    features: int = 0
    names: Collection[str] = ()
    categories: Collection[str] = ()

    @classmethod
    def of(cls, model: Model | None) -> Self:
        if model is None:
            return cls()
        columns = model.encoding.columns if model.encoding else ()
        categories = {cleaned(str(category)) for column in columns for category in column.categories or ()}
        return cls(model.features, {cleaned(name) for name in model.needed_names or ()}, categories)


def is_clearly_header(top: list[str], below: Columns, expected: Expected) -> bool:
    """Return whether the top row names the model's features, or has words above the columns of numbers.

    The first rows are enough to decide this.
    """
    if (
        expected.names and set(expected.names) <= set(top) and not set(top) <= {"0", "1"}
    ):  # 0 and 1 are common as values
        return True
    # A model without feature names cannot detect a false header, such as a row of errors like #DIV/0!. For such a
    # model, the words must also look like names.
    words = list(filter(is_word, top))
    look_like_names = len(set(words)) == len(words) and any(word[0].isalpha() for word in words)
    if expected.features and not expected.names and not look_like_names:
        return False
    votes = 0  # Each column may vote for a header (+1) or for data (−1).
    for cell, column in zip(top, below, strict=True):
        if is_number(cell):
            if _holds_numbers(column):
                votes -= 1
        elif is_word(cell):
            if cell in column or cell in expected.categories:
                votes -= 1
            elif _holds_numbers(column):
                votes += 1
    return votes > 0


def is_header(top: list[str], below: Columns, table: DataTable, expected: Expected) -> bool:
    """Decide a top row that is not clearly a header, from the whole `table`, which still includes that row.

    If the row remains ambiguous, raise an error that asks the user.
    """
    words = [k for k, cell in enumerate(top) if is_word(cell)]
    recurring = [k for k in words if top[k] in expected.categories or _rows_like_the_first(table, k) > 1]
    if any(map(is_number, top)):
        decision = False if recurring else _numbers_are_names(top, below, table)
    else:
        # A word that does not recur is probably a name, provided that the words below it do recur. Ids never recur.
        new = [k for k in words if k not in recurring and len(table.cells(k).distinct) - 1 <= len(table.frame) / 2]
        if not words or len(recurring) > len(new):
            decision = False
        elif recurring:  # such as the name "smoker" above the values "smoker" and "non-smoker"
            decision = True if len(new) > 2 * len(recurring) else None
        else:  # For a model without feature names, the words could equally be categories that it never saw.
            decision = None if expected.features and not expected.names else True
    if decision is None:
        raise InputError(f"{_ambiguity(top, table)} {_ADVICE}")
    return decision


def _numbers_are_names(top: list[str], below: Columns, table: DataTable) -> bool | None:
    """Return whether a top row that has numbers is a header, or None if the user must say.

    `0,1,kind` above two classes is a header. `0,1,2` or `2023,2024` above unrelated numbers is ambiguous. `1,2,3` above
    similar rows is taken as data, with a warning.
    """
    numbered = [k for k, cell in enumerate(top) if is_number(cell)]
    cells = [top[k] for k in numbered]
    from_zero = cells == [str(k) for k in range(len(cells))]
    from_one = cells == [str(k + 1) for k in range(len(cells))]
    counts_up = from_zero or (from_one and len(cells) > 1)
    values = np.array([to_number(cell) for cell in cells])
    is_ordered = (np.diff(values) > 0).all() or (np.diff(values) < 0).all()
    is_far = is_ordered and all(_is_far(value, below[k]) for k, value in zip(numbered, values, strict=True))
    if any(is_word(cell) and _is_third_value(table, k) for k, cell in enumerate(top)):
        return True if counts_up or is_far or (is_ordered and len(cells) >= _ENOUGH_ROWS) else None
    if len(table.frame) == 1:
        return False
    ends_in_name = is_word(top[-1]) and len(below[-1]) >= _ENOUGH_ROWS and all(map(is_number, below[-1]))
    if (from_zero and len(cells) > 1) or (is_far and (len(cells) > 1 or any(map(is_word, top)))):
        return None
    if not counts_up:
        return None if ends_in_name else False
    if ends_in_name or any(_is_third_value(table, k) or _is_not_all_whole(below[k]) for k in numbered):
        return None
    warnings.warn(f"{_ambiguity(top, table)} It is read as data. {_ADVICE}", stacklevel=2)
    return False


def _ambiguity(top: list[str], table: DataTable) -> str:
    shown = ", ".join(top[:5]) + (", …" if len(top) > 5 else "")
    return f"{table.place(0)} ({shown}) may be a header or a row of data."


def _holds_numbers(column: Sequence[str]) -> bool:
    first = [cell for cell in column if cell][:_VOTING_ROWS]
    return 2 * sum(map(is_number, first)) > len(first)


def _is_not_all_whole(column: Sequence[str]) -> bool:
    return len(column) >= _ENOUGH_ROWS and not all(cell.lstrip("+-").isdecimal() for cell in column)


def _rows_like_the_first(table: DataTable, column: int) -> int:
    codes = table.cells(column).codes
    return int(np.count_nonzero(codes == codes[0]))


def _is_third_value(table: DataTable, column: int) -> bool:
    """Return whether the first cell is unique and stands above just two values, as a name above two classes does."""
    has_three = len(table.frame) > _ENOUGH_ROWS and len(table.cells(column).distinct) == 3
    return has_three and _rows_like_the_first(table, column) == 1


def _is_far(value: float, column: Sequence[str]) -> bool:
    """Return whether the value lies outside the column's range by more than the width of that range."""
    numbers = [to_number(cell) for cell in column if is_number(cell)]
    if len(numbers) < _ENOUGH_ROWS:
        return False
    return not 2 * min(numbers) - max(numbers) <= value <= 2 * max(numbers) - min(numbers)
