"""Parsing the rows of a delimited file with pandas, in one pass.

Details that are rarely needed, such as a row's line number or the exact text of a number, are read again on demand.
"""

import io
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from svm_cvx.base.arrays import Vector
from svm_cvx.base.errors import InputError
from svm_cvx.base.limits import require_memory
from svm_cvx.io.cells import Cells, cleaned
from svm_cvx.io.splitting import SPACES, Record, records
from svm_cvx.io.tables import DataTable, is_parsed
from svm_cvx.io.text_files import TextFile

# pandas reads these as NaN. Rarer spellings leave a column as text, and `cells` recognises them later.
_COMMON_MISSING = ["", "?", "NA", "na", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null"]
_UNEVEN_ROWS_ADVICE = "Delete titles and notes, and put double quotes round cells that hold the separator."
_MISSING_NAME_ADVICE = "Give each column a name, and --drop the first if it holds row names; or delete a title."
_PER_TEXT = 100  # bytes for a cell that is read as text
# Before 3.1, pandas rounds numbers inexactly unless told, and overlooks a long record at the start of a chunk.
_IS_OLD_PANDAS = tuple(map(int, pd.__version__.split(".")[:2])) < (3, 1)
_EXACT_PARSING = {"float_precision": "round_trip", "low_memory": False} if _IS_OLD_PANDAS else {}


@dataclass(frozen=True)
class Body:
    """The part of a file that holds the rows of data."""

    file: TextFile
    separator: str
    first_line: int
    length: int  # the most common number of cells in a record, including a row name and empty trailing cells
    row_names: int = 0  # 1 if each record starts with a row name, which is not a column, and otherwise 0
    can_skip: bool = True  # whether pandas can be trusted to skip the lines above

    def records(self) -> Iterator[Record]:
        return (record for record in records(self.file.lines(""), self.separator) if record.line >= self.first_line)

    def records_at(self, rows: list[int], count: int) -> Iterable[tuple[int, Record]]:
        """Return pairs of a row's position and its record, at least for `rows`. The body has `count` rows.

        If each row is one line, only the requested rows are split into cells. Otherwise all rows are returned.
        """
        lines = enumerate(islice(self.file.lines(), self.first_line - 1, None))
        wanted = set(rows)
        found = {row: line for row, line in lines if row in wanted or row >= count}
        if any(line.strip("\n") for row, line in found.items() if row >= count):
            return enumerate(self.records())
        chosen = zip(rows, records(found.values(), self.separator), strict=True)
        return ((row, record._replace(line=self.first_line + row)) for row, record in chosen)

    def text(self) -> str:
        return "".join(islice(self.file.lines(""), self.first_line - 1, None))

    def parsed(self, as_text: list[int], decimal: str, cut_long_records: bool) -> pd.DataFrame:
        """Return the rows, with numeric columns parsed except for those `as_text`. Common missing values are NaN."""
        return self._read(
            usecols=range(self.length) if cut_long_records else None,
            dtype={k + self.row_names: str for k in as_text} or None,
            na_values=_COMMON_MISSING,
            decimal=decimal,
        )

    def texts(self, columns: Sequence[int], text: str | None = None) -> pd.DataFrame:
        """Return these columns as they are written in the body, or in another `text` with the same layout."""
        return self._read(text, usecols=[k + self.row_names for k in columns], dtype=str)

    def _read(self, text: str | None = None, **options: Any) -> pd.DataFrame:
        if text is None and not self.can_skip:
            text = self.text()
        with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
            frame = pd.read_csv(
                self.file.source() if text is None else io.StringIO(text),
                sep=r"\s+" if self.separator == SPACES else self.separator,
                header=None,
                index_col=False,
                names=range(self.length),
                skiprows=self.first_line - 1 if text is None else 0,
                skipinitialspace=self.file.has_spaces and self.separator != SPACES,  # slow, so only if needed
                keep_default_na=False,
                encoding=self.file.encoding,
                compression=None,
                **_EXACT_PARSING,
                **options,
            )
        frame.columns -= self.row_names
        return frame.drop(columns=-1) if -1 in frame.columns else frame


@dataclass(eq=False, kw_only=True)
class DelimitedTable(DataTable):
    """A table that can read its file again. The frame's index counts the records of the body."""

    body: Body
    texts: dict[int, pd.Series] = field(default_factory=dict)  # the columns that have been read again, as written

    def place(self, row: int) -> str:
        record = next(islice(self.body.records(), self.frame.index[row], None))
        return f"{self.row_word} {record.line if self.row_word == 'line' else record.row}"

    def _read_cells(self, column: int) -> Cells:
        values = self.frame[column]
        codes, written = pd.factorize(values if _is_as_written(values) else self._read_again(column))
        merged, distinct = pd.factorize(np.array([cleaned(cell) for cell in written.tolist()], object))
        return Cells(distinct.tolist(), merged[codes])

    def _read_again(self, column: int) -> pd.Series:
        if column not in self.texts:  # The other text columns will probably be needed too, so one pass reads them all.
            others = {k for k, dtype in enumerate(self.frame.dtypes) if not is_parsed(dtype)} - self.texts.keys()
            wanted = sorted({column} | others)
            what = f"Reading {len(wanted):,} columns as text, since they are not plain numbers,"
            require_memory(_PER_TEXT * len(self.frame) * len(wanted), what, "Raise the limit, or remove some.")
            self.texts.update(self.body.texts(wanted).items())
        return self._own_rows(self.texts[column])

    def _is_marked_as_text(self, cell: str, column: int) -> bool | Vector:
        """Return in which rows the cell is quoted. R quotes the text NA, and writes a missing value without quotes.

        pandas drops the quotes, so the quoted cells are replaced by a marker and the column is parsed again.
        """
        text = self.body.text()
        if f'"{cell}"' not in text:
            return False
        changed = self.body.texts([column], text.replace(f'"{cell}"', '"quoted"'))[column]
        return (self._own_rows(changed) == "quoted").to_numpy()

    def _own_rows(self, whole: pd.Series) -> pd.Series:
        """Return the entries of a whole column of the body for the rows that this table still has."""
        return whole if len(whole) == len(self.frame) else whole.take(self.frame.index)


def _is_as_written(column: pd.Series) -> bool:
    """Return whether the column is still all text, with no cell turned into a number, a boolean or NaN."""
    return pd.api.types.infer_dtype(column) == "string" and not column.hasnans


class _Survey(NamedTuple):
    short: list[Record]  # the first record of each length below the most common one
    empty_rows: list[int]


def parse(
    body: Body, header: Record | None, sample: list[Record], as_text: list[int], least_width: int, **settings: Any
) -> DataTable:
    """Return the table of the body. `sample` has its first records, and `settings` are fields of the table.

    pandas refuses a long record, but pads a short one with NaN. Telling that padding from missing values means
    splitting the records again, which is slow. So only the records that end in NaN are split, unless the records are
    already known to differ in length.
    """
    decimal = settings["parsed_decimal"]
    frame = _parsed_if_even(body, sample, as_text, decimal)
    survey = None
    if frame is None:
        survey = _survey(enumerate(body.records()), body.length)
        frame = body.parsed(as_text, decimal, cut_long_records=True)

    # Drop empty trailing columns. Spreadsheets write separators up to the last column that was ever used.
    names = [] if header is None else header.cells
    in_use = max(1, least_width, _used_length(names), *(_used_length(each.cells) - body.row_names for each in sample))
    width = frame.shape[1]
    while width > in_use and frame[width - 1].isna().all():
        width -= 1

    if survey is None:
        suspects = np.flatnonzero(frame[width - 1].isna()).tolist()
        survey = _survey(body.records_at(suspects, len(frame)) if suspects else (), body.length)
    if header is not None and not _used_length(names) <= width <= len(names):
        raise _wrong_length(header, width, _MISSING_NAME_ADVICE if len(names) == width - 1 else _UNEVEN_ROWS_ADVICE)
    for record in survey.short:
        if len(record.cells) < width + body.row_names:
            raise _wrong_length(record, width + body.row_names, _UNEVEN_ROWS_ADVICE)
    frame = frame.iloc[:, :width]
    return DelimitedTable(names=names[:width] or None, frame=frame, body=body, empty_rows=survey.empty_rows, **settings)


def _parsed_if_even(body: Body, sample: list[Record], as_text: list[int], decimal: str) -> pd.DataFrame | None:
    """Return the parsed rows, or None if a record of the sample has an unusual length or any record is too long."""
    if any(len(record.cells) != body.length for record in sample):
        return None
    try:
        return body.parsed(as_text, decimal, cut_long_records=False)
    except pd.errors.ParserError:
        return None


def _used_length(cells: list[str]) -> int:
    """Return the number of cells, not counting empty ones at the end."""
    return next((k for k in range(len(cells), 0, -1) if cells[k - 1]), 0)


def _survey(numbered: Iterable[tuple[int, Record]], length: int) -> _Survey:
    """Find the short records and the empty rows, from pairs of a position and a record. A long record is an error."""
    short: dict[int, Record] = {}
    empty_rows = []
    for position, record in numbered:
        cells = record.cells
        if not any(map(str.strip, cells)):
            empty_rows.append(position)
        elif len(cells) < length:
            short.setdefault(len(cells), record)
        elif len(cells) > length and any(map(str.strip, cells[length:])):
            raise _wrong_length(record, length, _UNEVEN_ROWS_ADVICE)
    return _Survey(list(short.values()), empty_rows)


def _wrong_length(record: Record, length: int, advice: str) -> InputError:
    return InputError(f"line {record.line} has {len(record.cells)} cells, but most rows have {length}. {advice}")
