"""A table's cells as text, and as numbers or labels on request. Nothing is filled in or dropped in silence."""

import re
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice, zip_longest
from typing import Any, NamedTuple, Self

import numpy as np

from svm_cvx.base.arrays import Vector
from svm_cvx.base.errors import InputError
from svm_cvx.base.limits import require_memory

_NUMBER = re.compile(r"[-+−]?(\d+[.,]?\d*|[.,]\d+)([eE][-+−]?\d+)?")
_NOT_OF_A_NUMBER = re.compile(r"[^\d.eE+\0-]")
_GLUE = "\0"  # no text file has one
_CELLS_AT_ONCE, _LEAST_ROWS = 2**12, 64
_MAYBE_THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2},\d{3}")
_MISSING = {"", "?", "na", "n/a", "#n/a", "nan", "null", "none", "-"}
_MISSING_TEXT = _MISSING - {"none", "-"}  # among words, those two are categories
_FEW_NUMBERS, _RARE = 10, 0.02  # distinct numbers that may be categories beside a word, unless the word is this rare
# Why a cell is no number: the first pattern that it matches.
_CAUSES = {
    r"(?i)[+-]?(inf|infinity|∞)$": "is infinite. Give a finite value, or delete the row",
    r"#[A-Z/0]+[!?]$": "is a spreadsheet's error. Mend the formula, or delete the row",
    r"\d{1,4}([-/.])\d\d?\1\d{1,4}\b|\d\d?:\d\d": "is a date or a time. Turn it into a number, or --drop the column",
}


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def is_word(cell: str) -> bool:
    return cell.lower() not in _MISSING and not is_number(cell)


def to_number(cell: str) -> float:
    return float(_plain(cell))


def _plain(text: str) -> str:
    return text.replace(",", ".").replace("−", "-")


@dataclass(frozen=True)
class Packed(Sequence[list[str]]):
    """Rows or columns of cells. Each is held as one text, since a string for every cell takes many times the memory."""

    texts: list[str]

    @classmethod
    def of(cls, lines: Iterable[Iterable[str]]) -> Self:
        return cls([_GLUE.join(cells) for cells in lines])

    def __len__(self) -> int:
        return len(self.texts)

    def __getitem__(self, k: Any) -> Any:
        return Packed(self.texts[k]) if isinstance(k, slice) else self.texts[k].split(_GLUE)

    def lengths(self) -> list[int]:
        return [text.count(_GLUE) + 1 for text in self.texts]

    def transposed(self, width: int) -> "Packed":
        """The first so many columns of these rows. A short row gets empty cells."""
        parts, step = [], _LEAST_ROWS + _CELLS_AT_ONCE // width
        for top in range(0, len(self), step):
            columns = zip_longest(*self[top : top + step], [""] * width, fillvalue="")
            parts.append(Packed.of(column[:-1] for column in islice(columns, width)).texts)
        return Packed.of(zip(*parts, strict=True))

    def after(self, count: int) -> "Packed":
        """Each without its first so many cells, of which it has more."""
        return Packed([text.split(_GLUE, count)[-1] for text in self.texts])


class Remedies(NamedTuple):
    """How messages end, which depends on what the column is read for."""

    of_text: str
    of_gap: str


IN_TRAINING = Remedies(
    "but features must be numbers. Encode each category with --one-hot, or give the column to --label or --drop",
    "Fill it in, as --impute median does, or delete the row, or --drop the column",
)
FOR_MODEL = Remedies(
    "but the model takes numbers there. Mend the cell, or --drop a column that is no feature",
    "Fill it in, or delete the row. A model that is trained with --impute median fills gaps itself",
)
AS_TARGET = Remedies("but a regression's targets must be numbers. Choose them with --label", "Delete the row")


@dataclass(frozen=True)
class Sheet:
    names: list[str] | None  # None without a header
    columns: Packed
    places: list[str]  # each row's place in the file, as in "line 3"
    decimal: str | None = None
    weighted: str | None = None  # says which row has a weight, if any has
    nominal: frozenset[int] = frozenset()  # the columns that the file declares to hold categories

    def describe(self, column: int) -> str:
        return f"column {column + 1}" + (f" ({self.names[column]!r})" if self.names and self.names[column] else "")

    def place_of(self, cell: str, column: int) -> str:
        return f"{self.places[self.columns[column].index(cell)]}, {self.describe(column)}"

    def numbers(self, chosen: list[int], with_gaps: Container[int], remedies: Remedies) -> Vector:
        """A gap is NaN in the columns that may have them."""
        values = np.empty((len(chosen), len(self.places)))
        for k, column in enumerate(chosen):
            values[k] = self._numbers_of(column, column in with_gaps, remedies)
        self._require_one_decimal_mark(chosen)
        return values.T

    def categories(self, column: int, has_gaps: bool, remedies: Remedies) -> Vector:
        """Its texts, and NaN for a gap."""
        cells = self.columns[column]
        gaps = [cell for cell in dict.fromkeys(cells) if cell.lower() in _MISSING_TEXT]
        if gaps and not has_gaps:
            raise self._gap(gaps[0], column, remedies)
        return np.array([np.nan if cell in gaps else cell for cell in cells], dtype=object)

    def holds_categories(self, column: int) -> bool:
        """As against numbers, among which a word is a slip."""
        if column in self.nominal or not _NOT_OF_A_NUMBER.search(_plain(self.columns.texts[column])):
            return column in self.nominal
        counts = Counter(self.columns[column])
        words, numbers = list(filter(is_word, counts)), sum(map(is_number, counts))
        is_common = sum(map(counts.__getitem__, words)) > max(1, _RARE * len(self.places))
        return len(words) > numbers or (is_common and numbers <= _FEW_NUMBERS)

    def _numbers_of(self, column: int, has_gaps: bool, remedies: Remedies) -> list[float]:
        if not _NOT_OF_A_NUMBER.search(text := _plain(self.columns.texts[column])):  # float would take "nan"
            with suppress(ValueError):
                return list(map(float, text.split(_GLUE)))
        cells = self.columns[column]
        for cell in filter(is_word, dict.fromkeys(cells)):
            raise self._not_a_number(cell, column, remedies)
        if not has_gaps:
            raise self._gap(next(cell for cell in cells if not is_number(cell)), column, remedies)
        return [to_number(cell) if is_number(cell) else np.nan for cell in cells]

    def missing_labels(self, column: int) -> list[str]:
        """Among words, "none" may be a class. Among numbers it is a gap."""
        texts = [cell for cell in dict.fromkeys(self.columns[column]) if not is_number(cell)]
        return [cell for cell in texts if cell in ("", "?")] if any(map(is_word, texts)) else texts

    def labels(self, column: int) -> Vector:
        cells = self.columns[column]
        for cell in self.missing_labels(column):
            raise InputError(
                f"{self.place_of(cell, column)}: the label is missing ({cell!r}). Fill it in or delete the row."
            )
        if any(not is_number(cell) or re.match(r"0\d|\d{16}", cell) for cell in set(cells)):  # 007 stays text
            what = f"The labels in {self.describe(column)}, each as long as the longest,"
            require_memory(4 * len(cells) * max(map(len, cells)), what, "Choose the label with --label.")
            return np.array(cells)
        return whole_if_possible(np.array(list(map(to_number, cells))))

    def _gap(self, cell: str, column: int, remedies: Remedies) -> InputError:
        return InputError(f"{self.place_of(cell, column)}: the value is missing ({cell!r}). {remedies.of_gap}.")

    def _not_a_number(self, cell: str, column: int, remedies: Remedies) -> InputError:
        place, cells = self.place_of(cell, column), self.columns[column]
        if cause := next((cause for pattern, cause in _CAUSES.items() if re.match(pattern, cell)), None):
            return InputError(f"{place}: {cell!r} {cause}.")
        is_category = self.holds_categories(column)
        if is_category and (re.match(r"[^\W\d_]|\D*$", cell) or 2 * len(set(cells)) <= len(cells)):
            return InputError(f"{place}: {cell!r} is text, {remedies.of_text}.")
        if cell == cells[0] and not re.search(r"\d", cell):
            remedy = "holds units or more names, delete it" if self.names else "is a header, use --header"
            cause = f"is not a number. If this row {remedy}; otherwise mend the cell"
        else:
            cause = "is not a plain number. Write digits, with no units or thousands separators"
        return InputError(f"{place}: {cell!r} {cause}, or give the column to --label or --drop.")

    def _require_one_decimal_mark(self, chosen: list[int]) -> None:
        def marked(mark: str) -> Iterator[tuple[str, int]]:
            columns = (k for k in chosen if mark in self.columns.texts[k])
            return ((cell, k) for k in columns for cell in self.columns[k] if mark in cell)

        def count(mark: str) -> int:
            return sum(1 for _ in marked(mark))

        if not any(marked(",")) and self.decimal != ",":
            return
        if self.decimal is None and not any(marked(".")):
            if not all(_MAYBE_THOUSANDS.fullmatch(cell) for cell, _ in marked(",")):
                return
            odd, why = ",", "may have a decimal comma or a thousands separator. Use --decimal , or remove it"
        else:
            odd = min(",.", key=count) if self.decimal is None else ",.".replace(self.decimal, "")
            why = "does not have the decimal mark of the rest. Use one mark, and no thousands separators"
            why = why if self.decimal is None else f"does not have the mark {self.decimal!r} that --decimal gives"
        for cell, k in marked(odd):
            raise InputError(f"{self.place_of(cell, k)}: {cell!r} {why}.")


def whole_if_possible(values: Vector) -> Vector:
    return values.astype(np.int64) if (np.abs(values) < 2**53).all() and (values % 1 == 0).all() else values
