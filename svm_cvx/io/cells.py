"""Classifying the text of a table's cell as a number, a missing value or a *word*, which means any other text."""

import re
import unicodedata
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from svm_cvx.base.arrays import Indices, Vector

_NUMBER = re.compile(r"[-+−]?(\d+[.,]?\d*|[.,]\d+)([eE][-+−]?\d+)?")
_MISSING = {"", "?", "na", "n/a", "#n/a", "<na>", "nan", "null"}
_MISSING_AMONG_NUMBERS = _MISSING | {"none", "-"}  # Among words, these two are categories.
_QUOTED_BY_WEKA = re.compile(r"'(?=.*[ \\])((?:[^'\\]|\\.)*)'")  # Weka quotes only values with spaces or escapes.
_FEW_VALUES = 20  # So few distinct values can be classes, however few rows there are.


class Cells(NamedTuple):
    """A column as text. Each distinct text is stored once, so that a test of all cells evaluates it only once."""

    distinct: list[str]  # in the order of their first rows
    codes: Indices  # each row's position in `distinct`

    def at(self, row: int) -> str:
        return self.distinct[self.codes[row]]

    def each(self, function: Callable[[str], Any], dtype: Any = None) -> Vector:
        """Return the function's value for each row."""
        return np.array([function(cell) for cell in self.distinct], dtype)[self.codes]

    def first_row(self, cell: str) -> int:
        return int(np.argmax(self.codes == self.distinct.index(cell)))


def is_number(cell: str) -> bool:
    """Return whether the cell is a number, with either a decimal point or a decimal comma."""
    return _NUMBER.fullmatch(cell) is not None


def to_number(cell: str) -> float:
    return float(cell.replace(",", ".").replace("−", "-"))


def is_word(cell: str) -> bool:
    return not is_number(cell) and cell.lower() not in _MISSING_AMONG_NUMBERS


def looks_missing(cell: str) -> bool:
    """Return whether the cell may be a missing value even in a column of words."""
    return cell.lower() in _MISSING


def cleaned(cell: str) -> str:
    """Return the cell without padding or Weka's single quotes, in Unicode's form NFC (é has two encodings)."""
    cell = unicodedata.normalize("NFC", cell.strip())
    if cell.startswith("'") and (quoted := _QUOTED_BY_WEKA.fullmatch(cell)):
        return re.sub(r"\\(.)", r"\1", quoted[1])
    return cell


def is_mostly_distinct(distinct_values: int, rows: int) -> bool:
    """Return whether these counts suggest measurements or ids rather than classes."""
    return distinct_values > max(_FEW_VALUES, rows // 2)


def whole_if_possible(values: Vector) -> Vector:
    """Return the values as integers if that is exact for all of them, and otherwise unchanged."""
    are_whole = (np.abs(values) < 2**53).all() and (values % 1 == 0).all()
    return values.astype(np.int64) if are_whole else values
