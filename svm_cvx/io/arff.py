"""Reading Weka's ARFF format, with its quotes, escapes, comments, sparse rows, and weights in braces."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from svm_cvx.base.errors import InputError
from svm_cvx.base.limits import require_memory
from svm_cvx.io.tables import DataTable

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_TOKEN = re.compile(rf"""{_QUOTED}|%.*|[^\s,{{}}%'"]+|[{{}}'"]""")  # Commas and spaces both separate tokens.
_SPECIAL = re.compile(r"""[{}%'"]""")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}
_NUMERIC = ("numeric", "real", "integer")
_PER_CELL = 32  # bytes, even for a cell that a sparse row omits: two references (row and column) and two floats


@dataclass(frozen=True)
class _Attribute:
    name: str
    is_numeric: bool
    values: tuple[str, ...] = ()  # of a nominal attribute

    @property
    def omitted(self) -> str:
        """The value that a sparse row means by omitting this attribute."""
        if self.is_numeric:
            return "0"
        return self.values[0] if self.values else ""

    def objection(self, cell: str) -> str | None:
        """Return how the cell contradicts the attribute's declaration, or None if it does not."""
        if self.is_numeric:
            try:
                float(cell)
            except ValueError:
                return "is declared numeric"
        if self.values and cell not in self.values:
            return f"is declared as one of {list(self.values[:10])}"
        return None


def from_arff(lines: list[str]) -> DataTable:
    numbered = ((number, unicodedata.normalize("NFC", line).strip()) for number, line in enumerate(lines, 1))
    content = ((number, line) for number, line in numbered if line and not line.startswith("%"))
    attributes = _attributes(content)
    what = f"A table of {len(lines):,} × {len(attributes):,} cells"
    require_memory(_PER_CELL * len(lines) * len(attributes), what, "Sparse rows stay sparse in LIBSVM text.")
    omitted = [attribute.omitted for attribute in attributes]
    rows = {}
    note_on_weights = None
    for number, line in content:
        place = f"line {number}"
        tokens, weight = _without_weight(_tokens(line, place))
        if weight != 1:
            note_on_weights = note_on_weights or f"{place} has the row weight {weight:g}"
        rows[number] = _row(tokens, omitted, place)
    if not rows:
        raise InputError("it has no rows.")
    table = DataTable(
        names=[attribute.name for attribute in attributes],
        frame=pd.DataFrame(list(rows.values()), list(rows), dtype=object),
        row_word="line",
        nominal={k for k, attribute in enumerate(attributes) if attribute.values},
        note_on_weights=note_on_weights,
    )
    for k, attribute in enumerate(attributes):
        for cell in table.cells(k).distinct:
            if cell and (objection := attribute.objection(cell)):
                raise InputError(f"{table.place_of(cell, k)}: it has {cell!r}, but {objection}.")
    return table


def _attributes(content: Iterator[tuple[int, str]]) -> list[_Attribute]:
    """Return the declared attributes, consuming the lines up to and including @data."""
    attributes: list[_Attribute] = []
    for number, line in content:
        place = f"line {number}"
        keyword = line.split()[0].lower()
        if keyword == "@data" and attributes:
            return attributes
        if keyword == "@attribute":
            attributes.append(_attribute(line, place))
        elif keyword != "@relation":
            raise InputError(f"{place} ({line[:40]!r}) is not ARFF, which has @relation, @attribute, then @data.")
    raise InputError("it has no @data section.")


def _attribute(line: str, place: str) -> _Attribute:
    tokens = _tokens(line, place, by_commas=False)
    if len(tokens) < 3:
        raise InputError(f"{place} needs an attribute's name and its type.")
    name = _text(tokens[1])
    kind = tokens[2].lower()
    if kind != "{" or tokens.count("{") > 1:
        tokens, weight = _without_weight(tokens)
        if weight != 1:
            raise InputError(f"{place} gives {name!r} the weight {weight:g}. Remove it, and scale the feature.")
    if kind in (*_NUMERIC, "string", "date"):
        return _Attribute(name, kind in _NUMERIC)
    if kind == "{" and tokens[-1] == "}":
        unquoted = re.search(r"""\{([^{}%'"]*)\}$""", line) if line.count("{") == 1 else None
        # A list without quotes is split again by its commas, so that its values may hold spaces.
        values = _tokens(unquoted[1], place) if unquoted else tokens[3:-1]
        return _Attribute(name, False, tuple(map(_text, values)))
    raise InputError(f"{place}: {name!r} has the type {kind!r}. Numeric, string, date and {{a,b,…}} can be read.")


def _tokens(line: str, place: str, by_commas: bool = True) -> list[str]:
    """Return the line's tokens, with their quotes. In a list with commas and no quotes, a value may hold spaces."""
    if by_commas and "," in line and not _SPECIAL.search(line):
        return [cell.strip() for cell in line.rstrip(", ").split(",")]
    tokens = [token for token in _TOKEN.findall(line) if not token.startswith("%")]
    if "'" in tokens or '"' in tokens:
        raise InputError(f"{place} has a quote that is not closed. Put values with quotes in quotes, and escape those.")
    return tokens


def _text(token: str) -> str:
    """Return a token without its quotes and escapes."""
    if not token.startswith(("'", '"')):
        return token
    return re.sub(r"\\(.)", lambda match: _ESCAPES.get(match[1], match[1]), token[1:-1])


def _cell(token: str) -> str:
    """Return a token's text, or "" for an unquoted ?, which is ARFF's only missing value."""
    return "" if token == "?" else _text(token)


def _without_weight(tokens: list[str]) -> tuple[list[str], float]:
    """Return the tokens without a final {weight}, and that weight, which is 1 by default."""
    if len(tokens) > 3 and tokens[-3::2] == ["{", "}"]:
        return tokens[:-3], float(tokens[-2])
    return tokens, 1.0


def _row(tokens: list[str], omitted: list[str], place: str) -> list[str]:
    """Return the cells of a dense or a sparse row. `omitted` has the default value of each attribute."""
    if tokens[:1] != ["{"]:
        if len(tokens) != len(omitted):
            raise InputError(
                f"{place} has {len(tokens)} cells, but {len(omitted)} attributes are declared. "
                "Put quotes round values that hold spaces or commas."
            )
        return list(map(_cell, tokens))
    row = omitted.copy()
    indices = tokens[1:-1:2]
    values = tokens[2:-1:2]
    valid_indices = {int(index) for index in indices if index.isdecimal() and int(index) < len(row)}
    if tokens[-1] != "}" or not len(valid_indices) == len(indices) == len(values):
        raise InputError(f"{place} is not a sparse row, {{index value, …}} with distinct indices below {len(row)}.")
    for index, value in zip(indices, values, strict=True):
        row[int(index)] = _cell(value)
    return row
