"""What the text of a table's cell is: a number, a gap (a missing value) or a word (any other text)."""

import re
import unicodedata
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from svm_cvx.base.arrays import Indices, Vector

_NUMBER = re.compile(r"[-+−]?(\d+[.,]?\d*|[.,]\d+)([eE][-+−]?\d+)?")
_GAPS = {"", "?", "na", "n/a", "#n/a", "<na>", "nan", "null"}
_GAPS_AMONG_NUMBERS = _GAPS | {"none", "-"}  # among words, those two are categories
_QUOTED_BY_WEKA = re.compile(r"'(?=.*[ \\])((?:[^'\\]|\\.)*)'")  # it quotes only values with spaces or escapes
_FEW_VALUES = 20  # up to this many are no sign of a measurement or an id, however few the rows


class Cells(NamedTuple):
    """A column as text. Each distinct text is held once, so that a test of all cells looks at it once."""

    distinct: list[str]  # in the order of their first rows
    codes: Indices  # each row's position in `distinct`

    def at(self, row: int) -> str:
        return self.distinct[self.codes[row]]

    def each(self, function: Callable[[str], Any], dtype: Any = None) -> Vector:
        """The function's value for each row."""
        return np.array([function(cell) for cell in self.distinct], dtype)[self.codes]

    def first_row(self, cell: str) -> int:
        return int(np.argmax(self.codes == self.distinct.index(cell)))


def is_number(cell: str) -> bool:
    """With a decimal point or a decimal comma."""
    return _NUMBER.fullmatch(cell) is not None


def to_number(cell: str) -> float:
    return float(cell.replace(",", ".").replace("−", "-"))


def is_word(cell: str) -> bool:
    return not is_number(cell) and cell.lower() not in _GAPS_AMONG_NUMBERS


def looks_missing(cell: str) -> bool:
    """Whether it may be a gap even in a column of words."""
    return cell.lower() in _GAPS


def cleaned(cell: str) -> str:
    """Without padding or Weka's single quotes, and in Unicode's form NFC, since é has two encodings."""
    cell = unicodedata.normalize("NFC", cell.strip())
    if cell.startswith("'") and (quoted := _QUOTED_BY_WEKA.fullmatch(cell)):
        return re.sub(r"\\(.)", r"\1", quoted[1])
    return cell


def is_mostly_distinct(distinct_values: int, rows: int) -> bool:
    """Whether these counts suggest measurements or ids, and not classes."""
    return distinct_values > max(_FEW_VALUES, rows // 2)


def whole_if_possible(values: Vector) -> Vector:
    return values.astype(np.int64) if (np.abs(values) < 2**53).all() and (values % 1 == 0).all() else values
