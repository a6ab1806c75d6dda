"""The separator of a delimited file, and its records one by one, each with its line.

pandas parses the table, but tells neither the line of a row nor how many cells it had. So the first records, and
all of them where a fault is suspected, are also split by the `csv` module.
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
    """As in pandas, a blank line is no record."""
    padding = " \t\r\n" if separator != "\t" else " \r\n"
    taken: list[int] = []  # the numbers of the lines that the present record has so far

    def not_blank() -> Iterator[str]:
        for number, line in enumerate(lines, 1):
            if line.strip(padding):
                taken.append(number)
                yield line.strip(padding).replace("\t", " ") + "\n" if separator == SPACES else line
        if taken:
            raise InputError(f"line {taken[0]} opens a quote that is never closed. Close it, or remove it.")

    extra_lines = 0
    try:
        for cells in csv.reader(not_blank(), delimiter=separator, skipinitialspace=True):
            yield Record(taken[0], taken[0] - extra_lines, cells)
            extra_lines += taken[-1] - taken[0]
            taken.clear()
    except csv.Error as error:
        raise InputError(f"line {taken[0]} cannot be split into cells: {error}. Is a quote left open?") from None


def separator_of(lines: list[str], decimal: str | None) -> str:
    """Of those that split most lines, the one that leaves the fewest cells with another separator in them."""
    lines = [line for line in _QUOTED.sub('""', "".join(lines)).splitlines() if line.strip()]
    if _is_one_column_of_numbers(lines, decimal):
        return ";"  # which splits none of them
    splits = {mark: [line.split(None if mark == SPACES else mark) for line in lines] for mark in _PREFERENCE}
    lengths = {mark: [len(row) for row in rows] for mark, rows in splits.items()}
    if len(set(lengths[SPACES])) > 1 and not _has_numbers(splits[SPACES]):
        del lengths[SPACES]  # a column of phrases, such as "Oslo" and "New York"
    counts = {mark: len(lines) - each.count(1) for mark, each in lengths.items()}
    candidates = [mark for mark, count in counts.items() if 2 * count > max(counts.values())]
    # If a candidate splits all lines alike, the first line is no title, so the true separator splits that line too.
    if any(mark != SPACES and len(set(lengths[mark])) == 1 for mark in candidates):
        candidates = [mark for mark in candidates if lengths[mark][0] > 1]
    if len(candidates) < 2:
        return candidates[0] if candidates else ","
    return min(candidates, key=lambda mark: (_unsplit_cells(splits[mark]), not _has_numbers(splits[mark])))


def _is_one_column_of_numbers(lines: list[str], decimal: str | None) -> bool:
    """`4,5` is two cells, unless the comma is given as the decimal mark, or there is one name above."""
    has_one_name = bool(lines) and is_word(lines[0].strip()) and not re.search("[,;\t]", lines[0])
    cells = [line.strip() for line in lines[has_one_name:]]
    return (
        (has_one_name or decimal == ",") and any(map(_DECIMAL_COMMA.fullmatch, cells)) and not any(map(is_word, cells))
    )


def _has_numbers(rows: list[list[str]]) -> bool:
    return any(is_number(cell.strip()) for row in rows for cell in row)


def _unsplit_cells(rows: list[list[str]]) -> int:
    """How many cells still hold a separator, other than a decimal comma. In an unsplit line, each one counts."""
    whole_lines = "".join(row[0] for row in rows if len(row) == 1)
    cells = [cell for row in rows if len(row) > 1 for cell in row if "," in cell or ";" in cell or "\t" in cell]
    return sum(map(whole_lines.count, "\t;,")) + sum(not _DECIMAL_COMMA.fullmatch(cell.strip()) for cell in cells)
