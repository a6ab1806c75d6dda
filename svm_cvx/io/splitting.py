"""Detecting the separator of a delimited file, and splitting the file into records that know their line numbers.

pandas parses the table, but reports neither a row's line nor how many cells it had. So the `csv` module also splits
the first records, and all records if a fault is suspected.
"""

import csv
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from svm_cvx.base.errors import InputError
from svm_cvx.io.cells import is_number, is_word

SPACES = " "  # stands for any run of spaces and tabs
_PREFERENCE = ("\t", ";", SPACES, ",")  # a comma is last, since it may also be a decimal mark
_DECIMAL_COMMA = re.compile(r"[-+−]?\d+,\d+([eE][-+−]?\d+)?")
_QUOTED = re.compile(r'"[^"]*"')


class Record(NamedTuple):
    line: int  # where it starts, from 1
    row: int  # its row in a spreadsheet, where a record of several lines takes one row
    cells: list[str]


def records(lines: Iterable[str], separator: str) -> Iterator[Record]:
    """Yield the records of these lines. Blank lines are skipped, as they are by pandas."""
    padding = " \t\r\n" if separator != "\t" else " \r\n"
    line_numbers: list[int] = []  # of the lines that have been read for the current record

    def not_blank() -> Iterator[str]:
        for number, line in enumerate(lines, 1):
            if line.strip(padding):
                line_numbers.append(number)
                yield line.strip(padding).replace("\t", " ") + "\n" if separator == SPACES else line
        if line_numbers:
            raise InputError(f"line {line_numbers[0]} opens a quote that is never closed. Close it, or remove it.")

    extra_lines = 0
    try:
        for cells in csv.reader(not_blank(), delimiter=separator, skipinitialspace=True):
            yield Record(line_numbers[0], line_numbers[0] - extra_lines, cells)
            extra_lines += line_numbers[-1] - line_numbers[0]
            line_numbers.clear()
    except csv.Error as error:
        raise InputError(f"line {line_numbers[0]} cannot be split into cells: {error}. Is a quote left open?") from None


def separator_of(lines: list[str], decimal: str | None) -> str:
    """Return the separator of these lines.

    The candidates are the separators that split many of the lines. Of these, the best leaves the fewest cells that
    still contain another separator.
    """
    lines = [line for line in _QUOTED.sub('""', "".join(lines)).splitlines() if line.strip()]
    if _is_one_column_of_numbers(lines, decimal):
        return ";"  # Any separator that the lines do not contain would do.
    splits = {mark: [line.split(None if mark == SPACES else mark) for line in lines] for mark in _PREFERENCE}
    lengths = {mark: [len(row) for row in rows] for mark, rows in splits.items()}
    if len(set(lengths[SPACES])) > 1 and not _has_numbers(splits[SPACES]):
        del lengths[SPACES]  # The spaces are within phrases, as in a column with "Oslo" and "New York".
    counts = {mark: len(lines) - each.count(1) for mark, each in lengths.items()}
    candidates = [mark for mark, count in counts.items() if 2 * count > max(counts.values())]
    # If a candidate splits all lines alike, the first line is not a title, so the true separator must split it.
    if any(mark != SPACES and len(set(lengths[mark])) == 1 for mark in candidates):
        candidates = [mark for mark in candidates if lengths[mark][0] > 1]
    if len(candidates) < 2:
        return candidates[0] if candidates else ","
    return min(candidates, key=lambda mark: (_unsplit_cells(splits[mark]), not _has_numbers(splits[mark])))


def _is_one_column_of_numbers(lines: list[str], decimal: str | None) -> bool:
    """Return whether the lines are one column of numbers with decimal commas.

    `4,5` counts as two cells, unless the comma is given as the decimal mark or the header has only one name.
    """
    has_one_name = bool(lines) and is_word(lines[0].strip()) and not re.search("[,;\t]", lines[0])
    if not (has_one_name or decimal == ","):
        return False
    rows = lines[1:] if has_one_name else lines
    cells = [row.strip() for row in rows]
    return any(map(_DECIMAL_COMMA.fullmatch, cells)) and not any(map(is_word, cells))


def _has_numbers(rows: list[list[str]]) -> bool:
    return any(is_number(cell.strip()) for row in rows for cell in row)


def _unsplit_cells(rows: list[list[str]]) -> int:
    """Count the cells that still hold a separator other than a decimal comma, and all separators of unsplit lines."""
    whole_lines = "".join(row[0] for row in rows if len(row) == 1)
    cells = [cell for row in rows if len(row) > 1 for cell in row if "," in cell or ";" in cell or "\t" in cell]
    return sum(map(whole_lines.count, "\t;,")) + sum(not _DECIMAL_COMMA.fullmatch(cell.strip()) for cell in cells)
