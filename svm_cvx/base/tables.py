"""Results that print as a table, in a terminal and in Jupyter."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

from svm_cvx.base.console import legible


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()

    def text(self) -> str:
        rows = [self.header, *self.rows] if self.header else self.rows
        lines = [list(map(legible, row)) for row in rows]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        body = ["  " + "  ".join(map(str.ljust, line, widths)).rstrip() for line in lines]
        return "\n".join([legible(self.title), *body, *map(legible, self.notes)])

    def html(self) -> str:
        def line(cells: Sequence[str], tag: str) -> str:
            joined = "".join(f'<{tag} style="text-align:left">{escape(cell)}</{tag}>' for cell in cells)
            return f"<tr>{joined}</tr>" if cells else ""

        body = line(self.header, "th") + "".join(line(row, "td") for row in self.rows)
        notes = "".join(f"<p>{escape(note)}</p>" for note in self.notes)
        whole = f"<p><b>{escape(self.title)}</b></p><table>{body}</table>{notes}"
        # These CSS classes keep Jupyter from reading the text between two dollar signs as a formula.
        return f'<div class="tex2jax_ignore mathjax_ignore">{whole}</div>'


class Tabular(ABC):
    """A base class that derives a result's text and HTML from its `_table`.

    A dataclass needs `repr=False` in order to inherit the text.
    """

    @abstractmethod
    def _table(self) -> Table: ...

    def __repr__(self) -> str:
        return self._table().text()

    def _repr_html_(self) -> str:
        return self._table().html()
