"""A table's columns as numbers, categories or labels. A cell that does not fit is an error that names its place."""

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

MAYBE_THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2},\d{3}")
CODE_OF_DIGITS = re.compile(r"0\d|\d{16}")  # as a number, it would lose its zeros or its last digits
_WORDS_LIKE_GAPS = ("Na", "Nan")  # no program writes a gap in these ways
_MOST_CLASSES = 1000  # with more distinct numbers, a label is a measurement, whose spelling does not matter
_RARE = 0.02  # of the rows
# Cells that were meant as numbers, and why each is none.
_FAULTY_NUMBERS = {
    r"(?i)[+-]?(inf|infinity|∞)": "is infinite. Give a finite value, or delete the row",
    r"#[A-Z/0]+[!?]": "is a spreadsheet's error. Mend the formula, or delete the row",
    r"\d{1,4}([-/.])\d\d?\1\d{1,4}\b.*|\d\d?:\d\d.*": "is a date or time. Turn it into a number, or --drop the column",
    r"[-+(]?[$€£]?\s?\d[\d.,'\s]*[%$€)]?": "is not a plain number. Write digits, with no units or thousands separators",
}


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


@dataclass(eq=False, kw_only=True)
class DataTable:
    """Columns and rows go by their positions, from 0."""

    names: list[str] | None  # None without a header
    frame: pd.DataFrame  # a column of numbers may be parsed already. The index tells where each row is in the file
    row_word: str = "row"  # what that index counts, for messages: "row" or "line"
    decimal: str | None = None  # the decimal mark that the user gave
    parsed_decimal: str = "."  # the mark of the columns that are parsed already
    nominal: Collection[int] = ()  # the columns that the file declares to hold categories
    row_names: Collection[int] = ()  # the columns that the file declares to be an index
    empty_rows: Sequence[int] = ()  # those with nothing but separators
    note_on_weights: str | None = None  # says which row has a weight, if any has
    _cells: dict[int, Cells] = field(default_factory=dict, init=False)

    @property
    def width(self) -> int:
        return self.frame.shape[1]

    def without(self, rows: Sequence[int]) -> Self:
        if not len(rows):
            return self
        is_kept = np.ones(len(self.frame), bool)
        is_kept[list(rows)] = False
        is_empty = np.isin(np.arange(len(is_kept)), self.empty_rows)
        count = int(is_kept.sum())
        frame = self.frame.iloc[:count] if is_kept[:count].all() else self.frame[is_kept]  # a slice is no copy
        return replace(self, frame=frame, empty_rows=np.flatnonzero(is_empty[is_kept]).tolist())

    def describe(self, column: int) -> str:
        return f"column {column + 1}" + (f" ({self.names[column]!r})" if self.names and self.names[column] else "")

    def place(self, row: int) -> str:
        return f"{self.row_word} {self.frame.index[row]}"

    def place_of(self, cell: str, column: int) -> str:
        """Where this text first occurs."""
        return f"{self.place(self.cells(column).first_row(cell))}, {self.describe(column)}"

    def cells(self, column: int) -> Cells:
        if column not in self._cells:
            self._cells[column] = self._written(column)
        return self._cells[column]

    def count_values(self, column: int) -> int:
        values = self.frame[column]
        return values.nunique() if is_parsed(values.dtype) else len(self.cells(column).distinct)

    def is_empty(self, column: int) -> bool:
        values = self.frame[column]
        has_numbers = is_parsed(values.dtype) and values.notna().any()
        return not (has_numbers or any(self.cells(column).distinct))

    def _written(self, column: int) -> Cells:
        try:
            codes, values = pd.factorize(self.frame[column], use_na_sentinel=False)
        except TypeError:  # they cannot be hashed
            raise InputError(f"{self.describe(column)} holds lists. Give each entry a column, or --drop it.") from None
        texts = (value.decode() if isinstance(value, bytes) else value for value in values)
        return Cells(["" if pd.isna(text) else str(text) for text in texts], codes)

    def _is_marked_as_text(self, cell: str, column: int) -> bool | Vector:
        """Whether the file says that this text is a value, though it looks like a gap: in all rows, or in each."""
        return True

    # Numbers

    def numbers(self, chosen: Sequence[int], with_gaps: Container[int], remedies: Remedies) -> Vector:
        """Rows × the chosen columns. A gap is NaN in the columns that may have them."""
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
            if column not in with_gaps:
                self._refuse_gaps(np.isnan(values), column, "value", remedies.of_gap)
        return X

    def require_numbers_as_declared(self, column: int, remedies: Remedies) -> None:
        """Declared categories can serve as numbers only if they are distinct numbers, such as {0,1}."""
        values = list(filter(None, self.cells(column).distinct))
        if not all(map(is_number, values)) or _merge_as_numbers(values):
            raise InputError(f"{self.describe(column)} has the categories {values[:5]}, {remedies.of_text}.")

    def _from_text(self, column: int, remedies: Remedies) -> Vector:
        cells = self.cells(column)
        if (word := next(filter(is_word, cells.distinct), None)) is not None:
            raise InputError(f"{self.place_of(word, column)}: {word!r} {self._why_no_number(word, column, remedies)}.")
        return cells.each(lambda cell: to_number(cell) if is_number(cell) else np.nan)

    def _why_no_number(self, word: str, column: int, remedies: Remedies) -> str:
        if cause := _fault_of_number(word):
            return cause
        is_on_top = self.cells(column).each(word.__eq__).nonzero()[0].tolist() == [0]
        if is_on_top and sum(map(is_word, self.cells(column).distinct)) == 1 and not re.search(r"\d", word):
            remedy = "holds units or more names, delete it" if self.names else "is a header, use --header"
            return f"is not a number. If this row {remedy}; otherwise it is text, {remedies.of_text}"
        if not self.holds_categories(column):
            return "is not a plain number, unlike the rest of its column. Mend the cell, or --drop the column"
        if re.match(r"[-+]?\d", word):
            return f"is not a plain number. Leave out any unit; otherwise it is text, {remedies.of_text}"
        return f"is text, {remedies.of_text}"

    def _require_one_decimal_mark(self, texts: list[int], parsed: list[int]) -> None:
        """pandas parses a column only if it has the expected mark throughout, so any other is in the `texts`."""
        numbers = [(cell, k) for k in texts for cell in self.cells(k).distinct]
        marked = {mark: [(cell, k) for cell, k in numbers if mark in cell] for mark in ",."}
        counts = {mark: len(cells) for mark, cells in marked.items()}
        counts[self.parsed_decimal] += int((self.frame[parsed] % 1 > 0).to_numpy(bool, na_value=False).sum())
        if self.decimal is not None:
            odd = marked["," if self.decimal == "." else "."]
            why = f"does not have the mark {self.decimal!r} that --decimal gives"
        elif counts[","] and counts["."]:
            odd = marked[min(counts, key=counts.__getitem__)] or marked[","] or marked["."]
            why = "does not have the decimal mark of the rest. Use one mark, and no thousands separators"
        elif self.parsed_decimal == "." and all(MAYBE_THOUSANDS.fullmatch(cell) for cell, _ in marked[","]):
            odd = marked[","]
            why = "may have a decimal comma or a thousands separator. Use --decimal ',', or remove the separators"
        else:
            return
        if odd:
            cell, column = odd[0]
            raise InputError(f"{self.place_of(cell, column)}: {cell!r} {why}.")

    # Categories and labels

    def holds_categories(self, column: int) -> bool:
        """Words among whole numbers are codes, such as 4, 6 and "rotary". A rare one among fractions is a mistake."""
        if column in self.nominal or is_parsed(self.frame[column].dtype):
            return column in self.nominal
        cells = self.cells(column)
        words = list(filter(is_word, cells.distinct))
        numbers = list(filter(is_number, cells.distinct))
        if len(words) > len(numbers):
            return True
        name = self.names[column] if self.names else None  # joined files repeat their header
        codes = {word for word in words if word != name and not _fault_of_number(word)}
        rows_with_codes = int(cells.each(codes.__contains__).sum())
        has_fractions = any("." in number or "," in number for number in numbers)
        return rows_with_codes > (max(1, _RARE * len(self.frame)) if has_fractions else 0)

    def categories(self, column: int, has_gaps: bool, remedies: Remedies, known: Container[Any] | None) -> Vector:
        """Its texts, with NaN for a gap. `known` are the categories that a model has for it."""
        is_gap = self._gaps_among_words(column, known)
        if not has_gaps:
            self._refuse_gaps(is_gap, column, "value", remedies.of_gap)
        texts = self.cells(column).each(str, object)
        texts[is_gap] = np.nan
        return texts

    def missing_labels(self, column: int, known: Container[Any] | None = None) -> Vector:
        """Whether each row lacks its label."""
        if self._holds_measurements(column):
            return self.frame[column].isna().to_numpy()
        cells = self.cells(column)
        if column in self.nominal or any(map(is_word, cells.distinct)):
            return self._gaps_among_words(column, known)
        return ~cells.each(is_number)

    def labels(self, column: int, known: Collection[Any] | None = None) -> Vector:
        """Numbers, unless that would lose something. A model's `known` classes decide, if they are text."""
        self._refuse_gaps(self.missing_labels(column, known), column, "label", "Fill it in, or delete the row")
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
        return is_parsed(self.frame[column].dtype) and self.count_values(column) > _MOST_CLASSES

    def _labels_are_text(self, column: int) -> bool:
        texts = self.cells(column).distinct
        if any(not is_number(text) or CODE_OF_DIGITS.match(text) for text in texts):
            return True
        fractions = [text for text in texts if to_number(text) % 1]
        if column in self.nominal:  # several numbers with fractions would pass for measurements
            return _merge_as_numbers(texts) or (bool(fractions) and len(texts) > 2)
        return _merge_as_numbers(fractions)  # 3.1 and 3.10 are two versions, but 1 and 1.0 one class

    def _gaps_among_words(self, column: int, known: Container[Any] | None) -> Vector:
        cells = self.cells(column)
        is_gap = np.zeros(len(self.frame), bool)
        for cell in filter(looks_missing, cells.distinct):
            is_gap |= cells.each(cell.__eq__) & np.logical_not(self._is_value(cell, column, known))
        return is_gap

    def _is_value(self, cell: str, column: int, known: Container[Any] | None) -> bool | Vector:
        """For text such as NA. In training the file must mark it as text; later the model must know it."""
        if not cell or (known is not None and cell not in known):
            return False
        is_marked = cell in _WORDS_LIKE_GAPS or self._is_marked_as_text(cell, column)
        # A file that never marks it may have no means to. One that marks it in some rows has gaps in the others.
        return True if known is not None and not np.any(is_marked) else is_marked

    def _refuse_gaps(self, is_gap: Vector, column: int, what: str, remedy: str) -> None:
        if not is_gap.any():
            return
        row = int(is_gap.argmax())
        cell = self.cells(column).at(row)
        if cell and not is_parsed(self.frame[column].dtype) and self.holds_categories(column):
            remedy += f". If {cell} is a value and no gap, rename it, or in a text file put it in quotes"
        raise InputError(f"{self.place(row)}, {self.describe(column)}: the {what} is missing ({cell!r}). {remedy}.")


def is_parsed(dtype: Any) -> bool:
    return dtype.kind in "iuf"


def _fault_of_number(word: str) -> str | None:
    return next((cause for pattern, cause in _FAULTY_NUMBERS.items() if re.fullmatch(pattern, word)), None)


def _merge_as_numbers(texts: list[str]) -> bool:
    """Whether two of these distinct texts are the same number."""
    return len(set(map(to_number, texts))) < len(texts)
