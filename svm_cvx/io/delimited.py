"""Detecting the layout of a delimited file from its first lines: titles, header, row names and decimal mark."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice, pairwise

from svm_cvx.base.errors import InputError
from svm_cvx.io import headers
from svm_cvx.io.cells import cleaned, is_mostly_distinct, is_number, is_word
from svm_cvx.io.parsing import Body, parse
from svm_cvx.io.request import Request
from svm_cvx.io.splitting import Record, records, separator_of
from svm_cvx.io.tables import CODE_OF_DIGITS, MAYBE_THOUSANDS, DataTable
from svm_cvx.io.text_files import TextFile

_MAX_LINES = 100  # The layout is detected from this many lines that are not blank,
_MIN_LINES = 8  # or from as few as this,
_ENOUGH_TEXT = 2**13  # once they have more than this many characters.
_WIDE = 500  # the number of columns from which a table counts as wide
_POINT_FOR_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")


@dataclass(frozen=True)
class _FirstRecords:
    """A file with its first records, from which its layout is detected."""

    file: TextFile
    separator: str
    as_written: list[Record]
    request: Request
    row_word: str  # as in `DataTable`

    @cached_property
    def records(self) -> list[Record]:
        return [record._replace(cells=list(map(cleaned, record.cells))) for record in self.as_written]

    @cached_property
    def filled(self) -> list[Record]:
        """The records that hold more than separators."""
        return [record for record in self.records if any(record.cells)]

    @cached_property
    def length(self) -> int:
        """The most common number of cells. A tie goes to the later records, since titles come first."""
        return Counter(len(record.cells) for record in reversed(self.filled or self.records)).most_common(1)[0][0]

    def table(self, first_row: int, header: Record | None = None, row_names: int = 0) -> DataTable:
        """Parse the whole file from `first_row` on. `row_names` is 1 if each row starts with its name, and else 0."""
        request = self.request
        first_records = [record for record in self.records if record.row >= first_row]
        if not any(any(record.cells) or request.is_for_prediction for record in first_records):
            raise InputError("it has no rows." if header is None else "it has a header, but no rows.")
        # When pandas skips lines, it misjudges the end of a cell that holds a quote, a line break or a final separator.
        above = [cell for record in self.as_written if record.row < first_row for cell in record.cells]
        can_skip = not any(re.search(rf'["\r\n]|{self.separator}$', cell) for cell in above)
        body = Body(self.file, self.separator, first_records[0].line, self.length, row_names, can_skip)
        if self.length == 1 and request.is_for_prediction:
            _refuse_blank_lines(body, header)
        rows = [_padded(record.cells, self.length)[row_names:] for record in first_records]
        return parse(
            body,
            header,
            first_records,
            as_text=_labels_to_read_as_text(header, rows, request),
            least_width=request.model.features if request.model and not header else 0,
            row_word=self.row_word,
            decimal=request.decimal,
            parsed_decimal=request.decimal or _decimal_mark(rows, self.separator),
        )


def from_delimited(file: TextFile, request: Request, separator: str | None = None, row_word: str = "line") -> DataTable:
    """Return the table of a delimited file. The separator is detected unless it is given."""
    if next(file.lines(""), "").endswith("\r"):  # pandas misreads lines that end in a lone \r
        file = TextFile("".join(file.lines()).encode())
    lines = _first_lines(file)
    separator = separator or separator_of(lines, request.decimal)
    first_records = list(islice(records(file.lines(""), separator), len(lines)))
    sample = _FirstRecords(file, separator, first_records, request, row_word)
    if request.header is False or not sample.filled:
        return sample.table(first_row=1)

    # The first row below any titles is a header as R writes it, another clear header, or ambiguous.
    expected = headers.Expected.of(request.model)
    titles = _count_titles(sample, expected)
    top, *rows = sample.filled[titles:]
    if _lacks_cell_for_row_names(top, rows, rows_start_quoted=lines[-1].startswith('"')):
        return sample.table(top.row + 1, top, row_names=1)
    if top.cells[0] == "#" and len(top.cells) == sample.length + 1:  # numpy.savetxt starts its header with #.
        top = top._replace(cells=top.cells[1:])
    names = _padded(top.cells, sample.length)
    others = [_padded(row.cells, sample.length) for row in rows if row.cells != top.cells]  # a header may be repeated
    below = list(zip(*others, strict=True)) or [()] * sample.length
    if request.header or headers.is_clearly_header(names, below, expected):
        return sample.table(top.row + 1, top)

    # Only whole columns can decide an ambiguous row, so it is read as data first.
    first_row = top.row if titles else 1
    table = sample.table(first_row)
    names, below = names[: table.width], below[: table.width]
    if headers.is_header(names, below, table.without(table.empty_rows), expected):
        if not rows:
            raise InputError("it has a header, but no rows.")
        up_to_header = sum(first_row <= record.row <= top.row for record in sample.records)
        return replace(table.without(range(up_to_header)), names=names)

    # There is no header, so the supposed titles may be incomplete rows of data. They are skipped only if they stand
    # above a number and lack at least two cells.
    are_surely_titles = is_number(names[0]) and table.width > 2
    return sample.table(first_row=1) if titles and not are_surely_titles else table


def _first_lines(file: TextFile) -> list[str]:
    lines = []
    size = 0
    for line in file.lines(""):
        if not line.strip(" \r\n"):
            continue
        lines.append(line)
        size += len(line)
        if len(lines) >= (_MIN_LINES if size > _ENOUGH_TEXT else _MAX_LINES):
            break
    return lines


def _padded(cells: list[str], length: int) -> list[str]:
    return cells[:length] + [""] * (length - len(cells))


def _count_titles(sample: _FirstRecords, expected: headers.Expected) -> int:
    """Return how many titles precede a table of several columns. A title is a lone word in the first used column."""
    filled = sample.filled
    used = [k for k in range(sample.length) if any(any(record.cells[k : k + 1]) for record in filled)]

    def is_title(cells: list[str]) -> bool:
        text, *others = filter(None, cells)
        return not others and cells.index(text) <= used[0] and is_word(text) and text not in expected.names

    count = 0
    while len(used) > 1 and count < len(filled) - 2 and is_title(filled[count].cells):
        count += 1
    return count


def _lacks_cell_for_row_names(top: Record, rows: list[Record], rows_start_quoted: bool) -> bool:
    """Return whether the header has no cell above a column of row names, as in the output of R's write.table.

    R's row names are distinct, and they are quoted, or are words, or count from 1.
    """
    if not rows or any(len(row.cells) != len(top.cells) + 1 for row in rows):
        return False
    if not (all(map(is_word, top.cells)) and any(row.cells[-1] for row in rows)):
        return False
    firsts = [row.cells[0] for row in rows]
    counts_up = firsts == [str(k + 1) for k in range(len(rows))]
    return len(set(firsts)) == len(rows) and (rows_start_quoted or counts_up or all(map(is_word, firsts)))


def _refuse_blank_lines(body: Body, header: Record | None) -> None:
    """Raise for a blank line within a table of one column.

    A spreadsheet writes a missing value that way, and skipping the line would misalign all later predictions.
    """
    rows = [record.row for record in body.records()]
    for row, next_row in pairwise([header.row, *rows] if header else rows):
        if next_row > row + 1:
            raise InputError(
                f"line {row + 1} is blank. Write NA if it is a row with a missing value, and otherwise delete it."
            )


def _labels_to_read_as_text(header: Record | None, rows: list[list[str]], request: Request) -> list[int]:
    """Return the label column in a list if it should be read as text, and otherwise an empty list.

    Numeric classes such as 007 and 3.10 are needed as they are written, and reading them as text at once saves a
    second pass. In a wide table the second pass is cheaper, because requesting a dtype slows pandas in all columns.
    """
    width = len(rows[0])
    label = request.label or (request.model.layout.label if request.model else None)
    if header and label in header.cells[:width]:
        column = header.cells.index(str(label))
    elif str(label).isdecimal() and 1 <= int(str(label)) <= width:
        column = int(str(label)) - 1
    else:
        column = width - 1
    cells = {row[column] for row in rows}
    are_classes = width < _WIDE and all(map(is_number, cells)) and not is_mostly_distinct(len(cells), len(rows))
    return [column] if are_classes or any(map(CODE_OF_DIGITS.match, cells)) else []


def _decimal_mark(rows: list[list[str]], separator: str) -> str:
    """Return "," if some number has a comma that cannot be a thousands separator, and otherwise "."."""
    with_commas = (cell for row in rows for cell in row if "," in cell and is_number(cell))
    if not all(map(MAYBE_THOUSANDS.fullmatch, with_commas)):
        return ","
    if separator == ";":
        _refuse_points_for_thousands(rows)
    return "."


def _refuse_points_for_thousands(rows: list[list[str]]) -> None:
    """Raise if every point could separate thousands. Between semicolons, 1.250 below 980 probably means 1250."""
    with_points = (cell for row in rows for cell in row if "." in cell and is_number(cell))
    if not all(map(_POINT_FOR_THOUSANDS.fullmatch, with_points)):
        return
    for position, column in enumerate(zip(*rows, strict=True), 1):
        ambiguous = list(filter(_POINT_FOR_THOUSANDS.fullmatch, column))
        if ambiguous and any(re.fullmatch(r"[1-9]\d\d", cell) for cell in column):
            raise InputError(
                f"column {position} has {ambiguous[0]!r}, with a decimal point or a thousands separator. "
                "Use --decimal '.', or remove the thousands separators."
            )
