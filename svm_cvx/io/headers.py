"""Whether a table's first row is a header. Taken wrongly, it would put every prediction one row off."""

import warnings
from collections.abc import Collection, Sequence
from typing import NamedTuple, Self

import numpy as np

from svm_cvx.base.errors import InputError
from svm_cvx.io.cells import cleaned, is_number, is_word, to_number
from svm_cvx.io.tables import DataTable
from svm_cvx.prediction.model import Model

_ENOUGH_ROWS = 4  # to tell what a column is like
_VOTING_ROWS = 9
_ADVICE = "Say which with --header or --no-header (header=True or False)."

Columns = Sequence[Sequence[str]]  # the first cells under the top row, for each of its columns


class Known(NamedTuple):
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


def is_clearly_header(top: list[str], below: Columns, known: Known) -> bool:
    """Whether it names the model's features, or has words above the columns of numbers. The first rows tell that."""
    if known.names and set(known.names) <= set(top) and not set(top) <= {"0", "1"}:  # 0 and 1 are common as values
        return True
    # A model without names cannot refuse a false header, so there it must not be a row of faults such as #DIV/0!.
    words = list(filter(is_word, top))
    look_like_names = len(set(words)) == len(words) and any(word[0].isalpha() for word in words)
    if known.features and not known.names and not look_like_names:
        return False
    votes = 0
    for cell, column in zip(top, below, strict=True):
        if is_number(cell):
            votes -= _holds_numbers(column)
        elif is_word(cell):
            votes += -1 if cell in column or cell in known.categories else _holds_numbers(column)
    return votes > 0


def is_header(top: list[str], below: Columns, table: DataTable, known: Known) -> bool:
    """For a row that is not clearly one, and is still the first of the `table`. What stays unclear is an error."""
    words = [k for k, cell in enumerate(top) if is_word(cell)]
    recurring = [k for k in words if top[k] in known.categories or _rows_like_the_first(table, k) > 1]
    if any(map(is_number, top)):
        verdict = False if recurring else _numbers_are_names(top, below, table)
    else:
        # A word that does not recur suggests a name, if the words below it do recur. In a column of ids none does.
        new = [k for k in words if k not in recurring and len(table.cells(k).distinct) - 1 <= len(table.frame) / 2]
        if not words or len(recurring) > len(new):
            verdict = False
        elif recurring:  # such as the name "smoker" above the values "smoker" and "non-smoker"
            verdict = True if len(new) > 2 * len(recurring) else None
        else:  # to a model without names, these may as well be categories that it never saw
            verdict = None if known.features and not known.names else True
    if verdict is None:
        raise InputError(f"{_ambiguity(top, table)} {_ADVICE}")
    return verdict


def _numbers_are_names(top: list[str], below: Columns, table: DataTable) -> bool | None:
    """True for `0,1,kind` above two classes. None, for a question, for `0,1,2` or `2023,2024` above other numbers.

    `1,2,3` above rows that are like it is taken as data, with a warning.
    """
    numbered = [k for k, cell in enumerate(top) if is_number(cell)]
    cells = [top[k] for k in numbered]
    from_zero, from_one = (cells == [str(first + k) for k in range(len(cells))] for first in (0, 1))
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
    """Whether the first cell stands alone above two values, as a name above two classes does."""
    has_three = len(table.frame) > _ENOUGH_ROWS and len(table.cells(column).distinct) == 3
    return has_three and _rows_like_the_first(table, column) == 1


def _is_far(value: float, column: Sequence[str]) -> bool:
    """Whether the value is further from the column than the column is wide."""
    numbers = [to_number(cell) for cell in column if is_number(cell)]
    if len(numbers) < _ENOUGH_ROWS:
        return False
    return not 2 * min(numbers) - max(numbers) <= value <= 2 * max(numbers) - min(numbers)
