"""The rows of a delimited file, parsed by pandas in one pass. What only a message needs is read again on demand."""

import io
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from svm_cvx.base.errors import InputError
from svm_cvx.io.cells import Cells, cleaned
from svm_cvx.io.splitting import SPACES, Record, records
from svm_cvx.io.tables import Table, is_parsed
from svm_cvx.io.text_files import TextFile

_COMMON_GAPS = ["", "NA", "?", "NaN", "nan", "N/A", "NULL"]  # a column with any other is parsed from its text
# Before 3.1, pandas rounds numbers inexactly unless told, and overlooks a long record at the start of a chunk.
_IS_OLD_PANDAS = tuple(map(int, pd.__version__.split(".")[:2])) < (3, 1)
_EXACTLY = {"float_precision": "round_trip", "low_memory": False} if _IS_OLD_PANDAS else {}


@dataclass(frozen=True)
class Body:
    """The part of a file that holds the rows of data."""

    file: TextFile
    separator: str
    first_line: int
    length: int  # the usual number of cells in a record
    skipped: int = 0  # 1 if each record starts with a row name, which is no column
    can_skip: bool = True  # whether pandas can be trusted to skip the lines above

    def records(self) -> Iterator[Record]:
        return (record for record in records(self.file.lines(""), self.separator) if record.line >= self.first_line)

    def text(self) -> str:
        return "".join(islice(self.file.lines(""), self.first_line - 1, None))

    def parsed(self, as_text: list[int], decimal: str, cut_long_records: bool) -> pd.DataFrame:
        """Columns of numbers are parsed, unless they are wanted `as_text`. Common gaps are NaN."""
        return self._read(
            usecols=range(self.length) if cut_long_records else None,
            dtype={k + self.skipped: str for k in as_text} or None,
            na_values=_COMMON_GAPS,
            decimal=decimal,
        )

    def texts(self, columns: Sequence[int], text: str | None = None) -> pd.DataFrame:
        """As they are written in the body, or in another `text` of the same layout."""
        return self._read(text, usecols=[k + self.skipped for k in columns], dtype=str)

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
                skipinitialspace=self.file.has_spaces and self.separator != SPACES,  # which slows pandas
                keep_default_na=False,
                encoding=self.file.encoding,
                compression=None,
                **_EXACTLY,
                **options,
            )
        frame.columns -= self.skipped
        return frame.drop(columns=-1) if -1 in frame.columns else frame


@dataclass(eq=False, kw_only=True)
class DelimitedTable(Table):
    """The frame's index counts the records of the body."""

    body: Body
    parsed: pd.DataFrame  # with all of them, whereas the frame may have lost rows
    texts: dict[int, pd.Series] = field(default_factory=dict)  # the columns that have been read again, as written

    def place(self, row: int) -> str:
        record = next(islice(self.body.records(), self.frame.index[row], None))
        return f"{self.unit} {record.line if self.unit == 'line' else record.row}"

    def _written(self, column: int) -> Cells:
        if column not in self.texts and not _is_as_written(self.parsed[column]):
            # Other columns of text are likely to be needed too, and one pass serves all.
            others = {k for k, dtype in enumerate(self.parsed.dtypes) if not is_parsed(dtype)} - self.texts.keys()
            self.texts.update(self.body.texts(sorted({column} | others)).items())
        codes, written = pd.factorize(self._own_rows(self.texts.get(column, self.parsed[column])))
        merged, distinct = pd.factorize(np.array([cleaned(cell) for cell in written.tolist()], object))
        return Cells(distinct.tolist(), merged[codes])

    def _is_marked_as_text(self, cell: str, column: int) -> Any:
        """R quotes the text NA, and writes a gap bare. pandas drops quotes, so it parses a copy with those changed."""
        text = self.body.text()
        if f'"{cell}"' not in text:
            return False
        changed = self.body.texts([column], text.replace(f'"{cell}"', '"quoted"'))[column]
        return (self._own_rows(changed) == "quoted").to_numpy()

    def _own_rows(self, whole: pd.Series) -> pd.Series:
        return whole if len(whole) == len(self.frame) else whole.take(self.frame.index)


def _is_as_written(column: pd.Series) -> bool:
    """Not if pandas has turned any cell into a number, a truth value or NaN."""
    return pd.api.types.infer_dtype(column) == "string" and not column.hasnans


def parse(
    body: Body, header: Record | None, sample: list[Record], as_text: list[int], least_width: int, **settings: Any
) -> Table:
    """`sample` has the first records of the body, and `settings` are fields of the table.

    pandas refuses a long record, but fills a short one with gaps. To tell those from true gaps, the records must be
    split again. That is slow, so it is done only if the last column has a gap, or some record is known to be uneven.
    """
    frame = None
    if all(len(record.cells) == body.length for record in sample):
        with suppress(pd.errors.ParserError):
            frame = body.parsed(as_text, settings["parsed_decimal"], cut_long_records=False)
    short, empty_rows = _survey(body.records() if frame is None else (), body.length)
    is_surveyed = frame is None
    if frame is None:
        frame = body.parsed(as_text, settings["parsed_decimal"], cut_long_records=True)

    # Spreadsheets write separators as far as any cell was ever used.
    names = [] if header is None else header.cells
    in_use = max(least_width, _used_length(names), *(_used_length(each.cells) - body.skipped for each in sample))
    width = frame.shape[1]
    while width > max(1, in_use) and frame[width - 1].isna().all():
        width -= 1
    if not is_surveyed and frame[width - 1].hasnans:
        short, empty_rows = _survey(body.records(), body.length)

    if header is not None and not _used_length(names) <= width <= len(names):
        raise _wrong_length(header, width)
    for record in short:
        if len(record.cells) < width + body.skipped:
            raise _wrong_length(record, width + body.skipped)
    frame = frame.iloc[:, :width]
    return DelimitedTable(
        names=names[:width] or None, frame=frame, parsed=frame, body=body, empty_rows=empty_rows, **settings
    )


def _used_length(cells: list[str]) -> int:
    """Without the empty ones at the end."""
    return next((k for k in range(len(cells), 0, -1) if cells[k - 1]), 0)


def _survey(every_record: Iterable[Record], length: int) -> tuple[list[Record], list[int]]:
    """The first record of each length that is too short, and the positions of the empty ones. A long one is refused."""
    short: dict[int, Record] = {}
    empty_rows = []
    for position, record in enumerate(every_record):
        cells = record.cells
        if not any(map(str.strip, cells)):
            empty_rows.append(position)
        elif len(cells) < length:
            short.setdefault(len(cells), record)
        elif len(cells) > length and any(map(str.strip, cells[length:])):
            raise _wrong_length(record, length)
    return list(short.values()), empty_rows


def _wrong_length(record: Record, length: int) -> InputError:
    return InputError(
        f"line {record.line} has {len(record.cells)} cells, but most rows have {length}. "
        "Delete titles and notes, and put double quotes round cells that hold the separator."
    )
