"""CSV and its kin: the separator, and the rows that make up the table."""

import csv
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, islice

from svm_cvx.base.errors import InputError
from svm_cvx.io.cells import Packed, Sheet, is_number, is_word
from svm_cvx.io.headers import Below, has_words_on_top, holds_names, question_numbers

SEPARATORS = "\t;,"  # in order of preference: a comma may also be a decimal mark
_VOTING_LINES = 25


def from_csv(lines: list[str], decimal: str | None, header: bool | None, known: Sequence[str] | None) -> Sheet:
    """`known` are the names that a model expects."""
    places: list[str] = []
    if not (rows := Packed.of(_rows(lines, places))):
        raise InputError("it has no rows.")
    lengths = rows.lengths()
    width, start = _width(rows, lengths), 0
    columns = rows.transposed(width)
    while header is not False and start < len(rows) - 2 and _is_title(rows[start], width):
        start += 1
    if header is None:
        below = Below(rows[start + 1 :], columns)
        header = holds_names(rows[start], known) or has_words_on_top(rows[start], below)
        if not header:
            question_numbers(rows[start], below, places[start])
    # Without a header, what looked like a title may be a row with gaps, unless it is words above numbers.
    if not header and not (width > 2 and is_number(rows[start][0]) and all(is_word(row[0]) for row in rows[:start])):
        start = 0
    for k in range(start, len(rows)):
        if lengths[k] < width or (lengths[k] > width and any(rows[k][width:])):
            raise InputError(
                f"{places[k]} has {lengths[k]} cells, but most rows have {width}. "
                "Delete titles and notes, and put quotes round cells that hold the separator."
            )
    first = start + header
    if first == len(rows):
        raise InputError("it has a header, but no rows.")
    return Sheet(rows[start][:width] if header else None, columns.after(first), places[first:], decimal)


def _rows(lines: list[str], places: list[str]) -> Iterator[list[str]]:
    """Those that are not empty. Their places are added to the list."""
    texts = (unicodedata.normalize("NFC", line) for line in lines)  # é has two spellings, which would make two classes
    # The added line is a row of its own, unless an open quote swallows it.
    reader, line = csv.reader(chain(texts, [""]), delimiter=_separator(lines), skipinitialspace=True), 1
    try:
        for row in reader:
            if any(cells := list(map(str.strip, row))):
                places.append(f"line {line}")
                yield cells
            if row and reader.line_num > len(lines):
                raise InputError(f"line {line} opens a quote that is never closed. Close it, or remove it.")
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"line {line} cannot be split into cells: {error}. Is a quote left open?") from None


def _separator(lines: list[str]) -> str:
    """The last lines, which are no titles, each vote for the mark that splits them into the most numbers."""

    def merit(line: str, mark: str) -> tuple[bool, int]:
        try:
            cells = next(csv.reader([line], delimiter=mark, skipinitialspace=True))
        except csv.Error:  # one cell of huge length
            return False, 0
        return len(cells) > 1, sum(is_number(cell.strip()) for cell in cells)

    marked = (line for line in reversed(lines) if any(mark in line.strip() for mark in SEPARATORS))
    votes = Counter(max(SEPARATORS, key=lambda mark: merit(line, mark)) for line in islice(marked, _VOTING_LINES))
    return max(votes, key=votes.__getitem__, default=",")


def _width(rows: Packed, lengths: list[int]) -> int:
    """The usual number of cells, without columns at the end that are empty throughout."""
    width = Counter(reversed(lengths)).most_common(1)[0][0]
    while not any(any(row[width - 1 :]) for row in rows):
        width -= 1
    return width


def _is_title(row: list[str], width: int) -> bool:
    return width > 1 and bool(row[0]) and not any(row[1:]) and not is_number(row[0])
