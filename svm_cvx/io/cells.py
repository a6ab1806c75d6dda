"""A table's cells as text, and as numbers or labels on request. Nothing is filled in or dropped in silence."""

import csv
import io
import re
import unicodedata
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.io import arff

from svm_cvx.base.arrays import Vector
from svm_cvx.base.errors import InputError

_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_MISSING = {"", "?", "na", "n/a", "#n/a", "nan", "null", "none", "-"}


@dataclass(frozen=True)
class Sheet:
    names: list[str] | None  # None without a header
    columns: list[tuple[str, ...]]
    places: list[str]  # each row's place in the file, as in "line 3"
    decimal: str | None = None

    def describe(self, column: int) -> str:
        return f"column {column + 1}" + (f" ({self.names[column]!r})" if self.names and self.names[column] else "")

    def numbers(self, chosen: list[int]) -> Vector:
        for column in chosen:
            for row, cell in enumerate(self.columns[column]):
                if not _NUMBER.fullmatch(cell):
                    raise self._not_a_number(row, column)
        self._require_one_decimal_mark(chosen)
        return np.array([[float(cell.replace(",", ".")) for cell in self.columns[k]] for k in chosen]).T

    def labels(self, column: int) -> Vector:
        cells = self.columns[column]
        texts = {cell for cell in set(cells) if not _NUMBER.fullmatch(cell)}
        # Among words, "none" may be a class. Among numbers it is a gap.
        markers = _MISSING if {text.lower() for text in texts} <= _MISSING else {"", "?"}
        for row, cell in enumerate(cells):
            if cell.lower() in markers:
                raise InputError(
                    f"{self.places[row]}, {self.describe(column)}: the label is missing ({cell!r}). "
                    "Fill it in or delete the row."
                )
        if texts or any(re.match(r"0\d|\d{16}", cell) for cell in set(cells)):  # codes such as 007 stay text
            return np.array(cells)
        return whole_if_possible(np.array([float(cell.replace(",", ".")) for cell in cells]))

    def _not_a_number(self, row: int, column: int) -> InputError:
        cell, place = self.columns[column][row], f"{self.places[row]}, {self.describe(column)}"
        if cell.lower() in _MISSING:
            return InputError(
                f"{place}: the value is missing ({cell!r}). Fill it in, delete the row, or --drop the column."
            )
        return InputError(
            f"{place}: {cell!r} is not a plain number. Remove units and thousands separators, "
            "or give the column to --label or --drop."
        )

    def _require_one_decimal_mark(self, chosen: list[int]) -> None:
        def marked(mark: str) -> list[tuple[int, int]]:
            return [(row, k) for k in chosen for row, cell in enumerate(self.columns[k]) if mark in cell]

        if not (commas := marked(",")) and self.decimal != ",":
            return
        points = marked(".")
        if self.decimal is None and not points:
            if not all(_MAYBE_THOUSANDS.fullmatch(self.columns[k][row]) for row, k in commas):
                return
            odd, why = (
                commas,
                "may have a decimal comma or a thousands separator. Use --decimal , or remove it",
            )
        else:
            odd = {",": points, ".": commas, None: min(commas, points, key=len)}[self.decimal]
            why = "does not have the decimal mark of the rest. Use one mark, and no thousands separators"
        for row, k in odd:
            raise InputError(f"{self.places[row]}, {self.describe(k)}: {self.columns[k][row]!r} {why}.")


def whole_if_possible(values: Vector) -> Vector:
    return values.astype(np.int64) if (np.abs(values) < 2**53).all() and (values % 1 == 0).all() else values


def from_csv(text: str, decimal: str | None) -> Sheet:
    last = text.rstrip().rpartition("\n")[2]
    separator = next((mark for mark in "\t;," if mark in last), ",")
    text = unicodedata.normalize("NFC", text)  # é has two spellings, which would make two classes
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    rows = [(f"line {reader.line_num}", [cell.strip() for cell in row]) for row in reader]
    return _Rows([(place, row) for place, row in rows if any(row)]).sheet(decimal)


def from_arff(text: str) -> Sheet:
    try:
        records, meta = arff.loadarff(io.StringIO(text))
    except StopIteration:
        raise InputError("it has no @data section.") from None
    columns = [tuple(records[name].astype(str).tolist()) for name in meta.names()]
    return Sheet(meta.names(), columns, [f"data row {row + 1}" for row in range(len(records))])


@dataclass
class _Rows:
    """The rows that are not empty: perhaps a title, perhaps a header, then the data."""

    rows: list[tuple[str, list[str]]]

    def sheet(self, decimal: str | None) -> Sheet:
        if not self.rows:
            raise InputError("it has no rows.")
        start = 0
        while start < len(self.rows) - 2 and self._is_title(self.rows[start][1]):
            start += 1
        if not self._is_header(start):
            start = 0  # what looked like a title may be a row with gaps
        names = self.rows[start][1] if self._is_header(start) else None
        for place, row in self.rows[start:]:
            if len(row) < self._width or any(row[self._width :]):
                raise InputError(
                    f"{place} has {len(row)} cells, but most rows have {self._width}. "
                    "Delete titles and notes, and put quotes round cells that hold the separator."
                )
        data = self.rows[start + (names is not None) :]
        if not data:
            raise InputError("it has a header, but no rows.")
        columns = list(zip(*(row[: self._width] for _, row in data), strict=True))
        return Sheet(names and names[: self._width], columns, [place for place, _ in data], decimal)

    @cached_property
    def _width(self) -> int:
        """The usual number of cells, without columns at the end that are empty throughout."""
        usual = Counter(len(row) for _, row in reversed(self.rows)).most_common(1)[0][0]
        return min(usual, max(max(k for k, cell in enumerate(row) if cell) + 1 for _, row in self.rows))

    def _is_title(self, row: list[str]) -> bool:
        return self._width > 1 and bool(row[0]) and not any(row[1:]) and not _NUMBER.fullmatch(row[0])

    def _is_header(self, start: int) -> bool:
        """Whether most columns of numbers have a word on top, or a column of classes has a word of its own."""
        top, below = self.rows[start][1], [row for _, row in self.rows[start + 1 :]]
        is_word = [cell.lower() not in _MISSING and not _NUMBER.fullmatch(cell) for cell in top]
        votes = []
        for k, cell in enumerate(top):
            cells = [row[k] for row in below if k < len(row)]
            if (
                is_word[k]
                and len(cells) >= 4
                and len(set(cells)) == 2
                and cell not in cells
                and not re.match(r"[+-]?\d", cell)
            ):
                return True
            if 2 * sum(bool(_NUMBER.fullmatch(other)) for other in cells[:50]) > len(cells[:50]):
                votes.append(is_word[k])
        return 2 * sum(votes) > len(votes) if votes else all(is_word)
