"""The layout of CSV and its kin, found from the first lines: titles, the header, row names and the decimal mark."""

import re
from collections import Counter
from dataclasses import replace
from itertools import islice, pairwise

from svm_cvx.base.errors import InputError
from svm_cvx.io import headers
from svm_cvx.io.cells import cleaned, is_mostly_distinct, is_number, is_word
from svm_cvx.io.parsing import Body, parse
from svm_cvx.io.request import Request
from svm_cvx.io.splitting import Record, records, separator_of
from svm_cvx.io.tables import MAYBE_THOUSANDS, Table
from svm_cvx.io.text_files import TextFile

_FEWEST_LINES, _MOST_LINES, _ENOUGH_TEXT = 8, 100, 2**14  # lines that are not blank, and their characters
_WIDE = 500  # columns


def from_delimited(file: TextFile, request: Request, separator: str | None = None, unit: str = "line") -> Table:
    if next(file.lines(""), "").endswith("\r"):  # pandas misreads lines that end in a lone \r
        file = TextFile("".join(file.lines()).encode())
    lines = _first_lines(file)
    separator = separator or separator_of(lines)
    written = list(islice(records(file.lines(""), separator), len(lines)))
    sample = [record._replace(cells=list(map(cleaned, record.cells))) for record in written]
    filled = [record for record in sample if any(record.cells)]
    if not (filled or (sample and request.answers_each_row)):
        raise InputError("it has no rows.")
    length = Counter(len(record.cells) for record in reversed(filled or sample)).most_common(1)[0][0]
    known = headers.Known.of(request.model)

    def table_from(first_row: int, header: Record | None = None, skipped: int = 0) -> Table:
        first_rows = [record for record in sample if record.row >= first_row]
        if not any(any(record.cells) or request.answers_each_row for record in first_rows):
            raise InputError("it has a header, but no rows.")
        # pandas loses track of quotes in the lines that it skips.
        above = [cell for record in written if record.row < first_row for cell in record.cells]
        can_skip = not any(re.search(rf'["\r\n]|{separator}$', cell) for cell in above)
        body = Body(file, separator, first_rows[0].line, length, skipped, can_skip)
        return _table_of(body, header, first_rows, request, unit)

    if not filled:
        return table_from(1)
    titles = 0 if request.header is False else _count_titles(filled, length, known)
    top, *rows = filled[titles:]
    if request.header is not False and _lacks_cell_for_row_names(top, rows, lines[-1].startswith('"')):
        return table_from(top.row + 1, top, skipped=1)
    names = _padded(top.cells, length)
    below = list(zip(*(_padded(row.cells, length) for row in rows), strict=True)) or [()] * length
    if request.header or (request.header is None and headers.is_clearly_header(names, below, known)):
        return table_from(top.row + 1, top)
    table = table_from(top.row if titles else 1)
    names, below = names[: table.width], below[: table.width]
    if request.header is None and headers.is_header(names, below, table.without(table.empty_rows), known):
        if len(table.frame) == len(table.empty_rows) + 1:
            raise InputError("it has a header, but no rows.")
        rows_to_header = 1 if titles else sample.index(top) + 1
        return replace(table.without(range(rows_to_header)), names=names)
    # Without a header, what looked like a title may be a row with gaps, unless it is a word above numbers.
    return table_from(1) if titles and not (table.width > 2 and is_number(names[0])) else table


def _first_lines(file: TextFile) -> list[str]:
    lines, size = [], 0
    for line in file.lines(""):
        if not line.strip(" \r\n"):
            continue
        lines.append(line)
        size += len(line)
        if len(lines) >= (_FEWEST_LINES if size > _ENOUGH_TEXT else _MOST_LINES):
            break
    return lines


def _padded(cells: list[str], length: int) -> list[str]:
    return cells[:length] + [""] * (length - len(cells))


def _count_titles(filled: list[Record], length: int, known: headers.Known) -> int:
    """A title is a lone word in the first column that is used, above a table of several columns."""
    used = [k for k in range(length) if any(any(record.cells[k : k + 1]) for record in filled)]

    def is_title(cells: list[str]) -> bool:
        text, *others = filter(None, cells)
        return not others and cells.index(text) <= used[0] and is_word(text) and text not in known.names

    count = 0
    while len(used) > 1 and count < len(filled) - 2 and is_title(filled[count].cells):
        count += 1
    return count


def _lacks_cell_for_row_names(top: Record, rows: list[Record], rows_start_quoted: bool) -> bool:
    """As R's write.table does. Its row names are distinct, and are quoted, or words, or count from 1."""
    if not rows or any(len(row.cells) != len(top.cells) + 1 for row in rows):
        return False
    if not (all(map(is_word, top.cells)) and any(row.cells[-1] for row in rows)):
        return False
    firsts = [row.cells[0] for row in rows]
    counts_up = firsts == [str(k + 1) for k in range(len(rows))]
    return len(set(firsts)) == len(rows) and (rows_start_quoted or counts_up or all(map(is_word, firsts)))


def _table_of(body: Body, header: Record | None, sample: list[Record], request: Request, unit: str) -> Table:
    """`sample` has the first records of the body."""
    if body.length == 1 and request.answers_each_row:
        _refuse_blank_lines(body, header)
    rows = [record.cells[body.skipped :] for record in sample]
    # Labels that are numbers are needed as written: 007, 3.10. In a narrow table, a second pass for that is dear.
    label = _likely_label(header, body.length - body.skipped, request)
    labels = {row[label] for row in rows if label < len(row)}
    are_classes = all(map(is_number, labels)) and not is_mostly_distinct(len(labels), len(rows))
    return parse(
        body,
        header,
        sample,
        as_text=[label] if are_classes and body.length < _WIDE else [],
        least_width=request.model.features if request.model and not header else 0,
        unit=unit,
        decimal=request.decimal,
        parsed_decimal=request.decimal or _decimal_mark(rows),
    )


def _refuse_blank_lines(body: Body, header: Record | None) -> None:
    """In a single column, that is how a spreadsheet writes a gap. To skip it would shift the later answers."""
    rows = [record.row for record in body.records()]
    for row, next_row in pairwise([header.row, *rows] if header else rows):
        if next_row > row + 1:
            raise InputError(f"line {row + 1} is blank. Write NA if it is a row with a gap, and otherwise delete it.")


def _likely_label(header: Record | None, width: int, request: Request) -> int:
    label = str(request.label or (request.model and request.model.layout.label))
    if header and label in header.cells[:width]:
        return header.cells.index(label)
    return int(label) - 1 if label.isdecimal() and 1 <= int(label) <= width else width - 1


def _decimal_mark(rows: list[list[str]]) -> str:
    """A comma, if some number has one that cannot separate thousands."""
    numbers = (cell for row in rows for cell in row if "," in cell and is_number(cell))
    return "." if all(map(MAYBE_THOUSANDS.fullmatch, numbers)) else ","
