"""Converting a table's columns to numbers, categories or labels.

A cell that cannot be converted raises an error that names its row and column. `cells` defines the kinds of cell: a
number, a missing value, or a word.
"""

import re
from collections.abc import Collection, Container, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from svm_cvx.base.arrays import Vector
from svm_cvx.base.errors import InputError
from svm_cvx.base.limits import require_memory
from svm_cvx.io.cells import Cells, is_number, is_word, looks_missing, to_number, whole_if_possible

MAYBE_THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2},\d{3}")  # The comma may mark thousands or decimals.
CODE_OF_DIGITS = re.compile(r"0\d|\d{16}")  # As a number, such a code would lose leading zeros or its last digits.
_WORDS_LIKE_MISSING = ("Na", "Nan")  # No program writes a missing value in these spellings, so they are words.
_MAX_CLASSES = 1000  # A label column with more distinct numbers holds measurements, whose spelling does not matter.
_RARE = 0.02  # Among fractional numbers, words in up to this fraction of the rows are taken for mistakes.
# Patterns of cells that were probably meant as numbers, each with its explanation.
_FAULTY_NUMBERS = {
    r"(?i)[+-]?(inf|infinity|∞)": "is infinite. Give a finite value, or delete the row",
    r"#[A-Z/0]+[!?]": "is a spreadsheet's error. Correct the formula, or delete the row",
    r"\d{1,4}([-/.])\d\d?\1\d{1,4}\b.*|\d\d?:\d\d.*": "is a date or time. Turn it into a number, or --drop the column",
    r"[-+(]?[$€£]?\s?\d[\d.,'\s]*[%$€)]?": "is not a plain number. Write digits, with no units or thousands separators",
}


class Remedies(NamedTuple):
    """The advice that ends a message about text or a missing value. It depends on what the column is read for."""

    for_text: str
    for_missing: str


IN_TRAINING = Remedies(
    "but features must be numbers. Encode each category with --one-hot, or give the column to --label or --drop",
    "Fill it in, as --impute median does, or delete the row, or --drop the column",
)
FOR_MODEL = Remedies(
    "but the model takes numbers there. Correct the cell, or --drop a column that is not a feature",
    "Fill it in, or delete the row. A model that is trained with --impute median fills in missing values itself",
)
AS_TARGET = Remedies("but a regression's targets must be numbers. Choose them with --label", "Delete the row")


@dataclass(eq=False, kw_only=True)
class DataTable:
    """A table from a file of any format. Its methods take rows and columns by position, counted from 0."""

    names: list[str] | None  # None without a header
    frame: pd.DataFrame  # Numeric columns may be parsed already. The index gives each row's location in the file.
    row_word: str = "row"  # what that index counts, for messages: "row" or "line"
    decimal: str | None = None  # the decimal mark that the user gave
    parsed_decimal: str = "."  # the mark of the columns that are parsed already
    nominal: Collection[int] = ()  # the columns that the file declares to hold categories
    row_names: Collection[int] = ()  # the columns that the file declares to be an index
    empty_rows: Sequence[int] = ()  # the rows that hold nothing but separators
    note_on_weights: str | None = None  # a message that names the first row with a weight, if there is one
    _cells: dict[int, Cells] = field(default_factory=dict, init=False)

    @property
    def width(self) -> int:
        return self.frame.shape[1]

    def without(self, rows: Sequence[int]) -> Self:
        """Return the table without these rows."""
        if not len(rows):
            return self
        is_kept = np.ones(len(self.frame), bool)
        is_kept[list(rows)] = False
        is_empty = np.isin(np.arange(len(is_kept)), self.empty_rows)
        count = int(is_kept.sum())
        frame = self.frame.iloc[:count] if is_kept[:count].all() else self.frame[is_kept]  # Slicing avoids a copy.
        return replace(self, frame=frame, empty_rows=np.flatnonzero(is_empty[is_kept]).tolist())

    def describe(self, column: int) -> str:
        if self.names and self.names[column]:
            return f"column {column + 1} ({self.names[column]!r})"
        return f"column {column + 1}"

    def place(self, row: int) -> str:
        """Return a row's location for messages, such as "line 7"."""
        return f"{self.row_word} {self.frame.index[row]}"

    def place_of(self, cell: str, column: int) -> str:
        """Return the location, for messages, of the first cell in the column that has this text."""
        return f"{self.place(self.cells(column).first_row(cell))}, {self.describe(column)}"

    def cells(self, column: int) -> Cells:
        """Return the column as text."""
        if column not in self._cells:
            self._cells[column] = self._read_cells(column)
        return self._cells[column]

    def count_values(self, column: int) -> int:
        values = self.frame[column]
        return values.nunique() if is_parsed(values.dtype) else len(self.cells(column).distinct)

    def is_empty(self, column: int) -> bool:
        values = self.frame[column]
        has_numbers = is_parsed(values.dtype) and values.notna().any()
        return not (has_numbers or any(self.cells(column).distinct))

    def _read_cells(self, column: int) -> Cells:
        try:
            codes, values = pd.factorize(self.frame[column], use_na_sentinel=False)
        except TypeError:  # Lists cannot be hashed.
            raise InputError(f"{self.describe(column)} holds lists. Give each entry a column, or --drop it.") from None
        texts = (value.decode() if isinstance(value, bytes) else value for value in values)
        return Cells(["" if pd.isna(text) else str(text) for text in texts], codes)

    def _is_marked_as_text(self, cell: str, column: int) -> bool | Vector:
        """Return whether the file marks a cell such as NA as real text: one answer for all rows, or one for each."""
        return True

    # Numbers

    def numbers(self, chosen: Sequence[int], may_be_missing: Container[int], remedies: Remedies) -> Vector:
        """Return the chosen columns as floats. Missing values are NaN in `may_be_missing`, and errors elsewhere."""
        parsed = np.array([is_parsed(dtype) for dtype in self.frame.dtypes])[list(chosen)]
        frame = self.frame.iloc[:, list(chosen)]
        if not parsed.all():
            texts = np.compress(~parsed, chosen).tolist()
            frame = pd.DataFrame({k: self._from_text(k, remedies) if k in texts else frame[k] for k in chosen})
            self._require_one_decimal_mark(texts, np.compress(parsed, chosen).tolist())
        X = frame.to_numpy(np.float64, copy=True)
        with np.errstate(all="ignore"):
            suspects = np.flatnonzero(~np.isfinite(X.sum(axis=0)))
        for position in suspects.tolist():
            values, column = X[:, position], chosen[position]
            if np.isinf(values).any():
                place = f"{self.place(int(np.isinf(values).argmax()))}, {self.describe(column)}"
                raise InputError(f"{place}: the value is infinite. Give a finite value, or delete the row.")
            if column not in may_be_missing:
                self._refuse_missing(np.isnan(values), column, "value", remedies.for_missing)
        return X

    def require_numbers_as_declared(self, column: int, remedies: Remedies) -> None:
        """Raise unless a column's declared categories can serve as numbers, by being distinct numbers such as {0,1}."""
        values = list(filter(None, self.cells(column).distinct))
        if not all(map(is_number, values)) or _has_equal_numbers(values):
            raise InputError(f"{self.describe(column)} has the categories {values[:5]}, {remedies.for_text}.")

    def _from_text(self, column: int, remedies: Remedies) -> Vector:
        cells = self.cells(column)
        word = next(filter(is_word, cells.distinct), None)
        if word is not None:
            raise InputError(f"{self.place_of(word, column)}: {word!r} {self._why_no_number(word, column, remedies)}.")
        return cells.each(lambda cell: to_number(cell) if is_number(cell) else np.nan)

    def _why_no_number(self, word: str, column: int, remedies: Remedies) -> str:
        """Return the part of a message that explains a word in a column that should hold numbers."""
        if cause := _fault_of_number(word):
            return cause
        cells = self.cells(column)
        is_only_in_first_row = cells.each(word.__eq__).nonzero()[0].tolist() == [0]
        is_only_word = sum(map(is_word, cells.distinct)) == 1
        if is_only_in_first_row and is_only_word and not re.search(r"\d", word):
            remedy = "holds units or more names, delete it" if self.names else "is a header, use --header"
            return f"is not a number. If this row {remedy}; otherwise it is text, {remedies.for_text}"
        if not self.holds_categories(column):
            return "is not a plain number, unlike the rest of its column. Correct the cell, or --drop the column"
        if re.match(r"[-+]?\d", word):
            return f"is not a plain number. Leave out any unit; otherwise it is text, {remedies.for_text}"
        return f"is text, {remedies.for_text}"

    def _require_one_decimal_mark(self, texts: list[int], parsed: list[int]) -> None:
        """Raise if the columns mix decimal marks, or if a comma is ambiguous.

        pandas parses a column only if it has the expected mark throughout, so any other mark is in the `texts` columns.
        """
        numbers = [(cell, k) for k in texts for cell in self.cells(k).distinct]
        marked = {mark: [(cell, k) for cell, k in numbers if mark in cell] for mark in ",."}
        counts = {mark: len(cells) for mark, cells in marked.items()}
        counts[self.parsed_decimal] += int((self.frame[parsed] % 1 > 0).to_numpy(bool, na_value=False).sum())
        if self.decimal is not None:
            offending = marked["," if self.decimal == "." else "."]
            why = f"does not have the mark {self.decimal!r} that --decimal gives"
        elif counts[","] and counts["."]:
            rarer_mark = min(counts, key=counts.__getitem__)
            offending = marked[rarer_mark] or marked[","] or marked["."]
            why = "does not have the decimal mark of the rest. Use one mark, and no thousands separators"
        elif self.parsed_decimal == "." and all(MAYBE_THOUSANDS.fullmatch(cell) for cell, _ in marked[","]):
            offending = marked[","]
            why = "may have a decimal comma or a thousands separator. Use --decimal ',', or remove the separators"
        else:
            return
        if offending:
            cell, column = offending[0]
            raise InputError(f"{self.place_of(cell, column)}: {cell!r} {why}.")

    # Categories and labels

    def holds_categories(self, column: int) -> bool:
        """Return whether the column holds categories, as opposed to numbers with some faulty cells.

        Words among whole numbers are categories, as in 4, 6, "rotary". A rare word among fractions is a mistake.
        """
        if column in self.nominal or is_parsed(self.frame[column].dtype):
            return column in self.nominal
        cells = self.cells(column)
        words = list(filter(is_word, cells.distinct))
        numbers = list(filter(is_number, cells.distinct))
        if len(words) > len(numbers):
            return True
        name = self.names[column] if self.names else None  # Concatenated files repeat their header.
        codes = {word for word in words if word != name and not _fault_of_number(word)}
        rows_with_codes = int(cells.each(codes.__contains__).sum())
        has_fractions = any("." in number or "," in number for number in numbers)
        tolerated = max(1, _RARE * len(self.frame)) if has_fractions else 0
        return rows_with_codes > tolerated

    def categories(self, column: int, may_be_missing: bool, remedies: Remedies, known: Container[Any] | None) -> Vector:
        """Return the column's texts, with NaN where one is missing. `known` holds a model's categories for it."""
        is_missing = self._missing_among_words(column, known)
        if not may_be_missing:
            self._refuse_missing(is_missing, column, "value", remedies.for_missing)
        texts = self.cells(column).each(str, object)
        texts[is_missing] = np.nan
        return texts

    def missing_labels(self, column: int, known: Container[Any] | None = None) -> Vector:
        """Return, for each row, whether its label is missing. `known` holds a model's classes."""
        if self._holds_measurements(column):
            return self.frame[column].isna().to_numpy()
        cells = self.cells(column)
        if column in self.nominal or any(map(is_word, cells.distinct)):
            return self._missing_among_words(column, known)
        return ~cells.each(is_number)

    def labels(self, column: int, known: Collection[Any] | None = None) -> Vector:
        """Return the labels as numbers, unless that would lose information or a model's `known` classes are text."""
        self._refuse_missing(self.missing_labels(column, known), column, "label", "Fill it in, or delete the row")
        if self._holds_measurements(column):
            return whole_if_possible(self.frame[column].to_numpy(np.float64))
        cells = self.cells(column)
        if any(isinstance(label, str) for label in known or ()) or self._labels_are_text(column):
            size = 4 * len(self.frame) * max(map(len, cells.distinct))
            what = f"The labels in {self.describe(column)}, each as long as the longest,"
            require_memory(size, what, "Choose the label with --label.")
            return cells.each(str)
        return whole_if_possible(np.array([to_number(cell) for cell in cells.distinct]))[cells.codes]

    def _holds_measurements(self, column: int) -> bool:
        return is_parsed(self.frame[column].dtype) and self.count_values(column) > _MAX_CLASSES

    def _labels_are_text(self, column: int) -> bool:
        texts = self.cells(column).distinct
        if any(not is_number(text) or CODE_OF_DIGITS.match(text) for text in texts):
            return True
        fractions = [text for text in texts if to_number(text) % 1]
        if column in self.nominal:  # As numbers, several fractional classes would be mistaken for measurements.
            return _has_equal_numbers(texts) or (bool(fractions) and len(texts) > 2)
        return _has_equal_numbers(fractions)  # 3.1 and 3.10 are two version numbers, but 1 and 1.0 are one class.

    def _missing_among_words(self, column: int, known: Container[Any] | None) -> Vector:
        cells = self.cells(column)
        is_missing = np.zeros(len(self.frame), bool)
        for cell in filter(looks_missing, cells.distinct):
            is_missing |= cells.each(cell.__eq__) & np.logical_not(self._is_value(cell, column, known))
        return is_missing

    def _is_value(self, cell: str, column: int, known: Container[Any] | None) -> bool | Vector:
        """Return whether text such as NA is a real value: one answer for all rows, or one for each.

        In training, the file must mark it as text. For a trained model, it must be one of the `known` values.
        """
        if not cell or (known is not None and cell not in known):
            return False
        is_marked = cell in _WORDS_LIKE_MISSING or self._is_marked_as_text(cell, column)
        # A file that never marks the text may be unable to, so the model decides. If a file marks it in some rows,
        # the value is missing in the others.
        if known is not None and not np.any(is_marked):
            return True
        return is_marked

    def _refuse_missing(self, is_missing: Vector, column: int, what: str, remedy: str) -> None:
        if not is_missing.any():
            return
        row = int(is_missing.argmax())
        cell = self.cells(column).at(row)
        if cell and not is_parsed(self.frame[column].dtype) and self.holds_categories(column):
            remedy += f". If {cell} is a real value, rename it, or in a text file put it in quotes"
        raise InputError(f"{self.place(row)}, {self.describe(column)}: the {what} is missing ({cell!r}). {remedy}.")


def is_parsed(dtype: Any) -> bool:
    """Return whether a column of this dtype already holds numbers."""
    return dtype.kind in "iuf"


def _fault_of_number(word: str) -> str | None:
    return next((cause for pattern, cause in _FAULTY_NUMBERS.items() if re.fullmatch(pattern, word)), None)


def _has_equal_numbers(texts: list[str]) -> bool:
    """Return whether two of these distinct texts are the same number."""
    return len(set(map(to_number, texts))) < len(texts)
