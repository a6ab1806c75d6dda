"""Whether a table's first row is a header. Taken wrongly, it would put every prediction one row off."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

from svm_cvx.base.errors import InputError
from svm_cvx.io.cells import Packed, is_number, is_word, to_number

_ENOUGH_ROWS = 4  # to tell what a column is like
_SAMPLE = 50
_ADVICE = "Say which with --header or --no-header (header=True or False)."


@dataclass(frozen=True)
class Below:
    """The rows under the first, and the whole table's columns, which end in the cells of those."""

    rows: Packed
    columns: Packed

    def __len__(self) -> int:
        return len(self.rows)

    def column(self, k: int) -> list[str]:
        return self.columns[k][-len(self) :] if self and k < len(self.columns) else []


def holds_names(top: list[str], known: Sequence[str] | None) -> bool:
    """Whether it names a model's features. The names 0 and 1 alone are too common as values."""
    return known is not None and set(known) <= set(top) and not set(top) <= {"0", "1"}


def has_words_on_top(top: list[str], below: Below) -> bool:
    """Whether most columns of numbers have a word on top, or a column of classes has a word of its own."""
    votes, first_rows = [], list(below.rows[:_SAMPLE])
    for k, cell in enumerate(top):
        sample = [row[k] for row in first_rows if k < len(row)]
        may_name_classes = is_word(cell) and not re.match(r"[+-]?\d", cell) and len(set(sample)) <= 2
        if may_name_classes and _is_third_class(cell, below.column(k)):
            return True
        if 2 * sum(map(is_number, sample)) > len(sample):
            votes.append(is_word(cell))
    return 2 * sum(votes) > len(votes) if votes else all(map(is_word, top))


def question_numbers(top: list[str], below: Below, place: str) -> None:
    """Stop at numbers that are probably names, such as pandas' 0, 1, 2 or years. Warn where they only may be."""
    if not below or any(is_word(cell) and cell in below.column(k) for k, cell in enumerate(top)):
        return  # a label that recurs marks a row of data
    numbered = [k for k, cell in enumerate(top) if is_number(cell)]
    cells = [top[k] for k in numbered]
    from_zero, from_one = (cells == [str(first + k) for k in range(len(cells))] for first in (0, 1))
    if cells and (from_zero or (from_one and len(cells) > 1)):
        is_likely = (from_zero and len(cells) > 1) or any(_stands_out(top[k], below.column(k)) for k in numbered)
    elif _is_far(numbered, top, below) or _ends_in_name(top, below):
        is_likely = True
    else:
        return
    doubt = f"{place} ({', '.join(top[:5])}{', …' * (len(top) > 5)}) may be a header of numbers or a row of data."
    if is_likely:
        raise InputError(f"{doubt} {_ADVICE}")
    warnings.warn(f"{doubt} It is read as data. {_ADVICE}", stacklevel=2)


def _is_third_class(cell: str, column: list[str]) -> bool:
    return len(column) >= _ENOUGH_ROWS and len(set(column)) == 2 and cell not in column


def _stands_out(digits: str, column: list[str]) -> bool:
    has_fractions = not all(cell.lstrip("+-").isdecimal() for cell in column)
    return _is_third_class(digits, column) or (len(column) >= _ENOUGH_ROWS and has_fractions)


def _is_far(numbered: list[int], top: list[str], below: Below) -> bool:
    """Whether the numbers are in order, and each is further from its column than that is wide, as years would be."""
    values = [to_number(top[k]) for k in numbered]
    ordered = sorted(set(values))
    if len(values) < 2 or values not in (ordered, ordered[::-1]) or len(below) < _ENOUGH_ROWS:
        return False
    for k, value in zip(numbered, values, strict=True):
        column = [to_number(cell) for cell in below.column(k) if is_number(cell)]
        if column and 2 * min(column) - max(column) <= value <= 2 * max(column) - min(column):
            return False
    return True


def _ends_in_name(top: list[str], below: Below) -> bool:
    """Whether a word is above labels that are all numbers, where it would pass for one more class."""
    return is_word(top[-1]) and len(below) >= _ENOUGH_ROWS and all(is_number(row[-1]) for row in below.rows)
