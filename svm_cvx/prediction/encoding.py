"""Turning a table's columns into features: missing values (gaps) are filled, and categories are one-hot encoded."""

import re
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from svm_cvx.base.arrays import Matrix, Vector, dense, dense_if_cheaper
from svm_cvx.base.errors import InputError
from svm_cvx.base.limits import require_memory
from svm_cvx.data import containers, validation

_LISTED = 5  # the most columns, and the most unseen categories of a column, that a warning lists


def _text(category: Any) -> str:
    """Return a category's text, normalised for the case of truth values, for line ends and for Weka's single quotes."""
    text = re.sub(r"\r\n?", "\n", str(category))
    text = re.sub(r"^'(.* .*)'$", r"\1", text)
    return text.lower() if text.lower() in ("true", "false") else text


@dataclass(frozen=True)
class Column:
    """How the table's column with the index `source` becomes one feature, or one for each category."""

    source: int
    fill: Any = None  # the value that replaces a gap
    categories: tuple[Any, ...] | None = None  # those seen in training, where None is a gap. A numeric column has none
    dropped: int | None = None  # the index of the category that gets no feature
    refuses_unseen: bool = False  # whether a category that training never saw is an error

    @property
    def width(self) -> int:
        """The number of features that the column becomes."""
        if self.categories is None:
            return 1
        return len(self.categories) if self.dropped is None else len(self.categories) - 1

    @property
    def takes_text(self) -> bool:
        return any(isinstance(category, str | bool) for category in self.categories or ())

    @property
    def takes_missing(self) -> bool:
        return self.fill is not None or None in (self.categories or ())

    def features(self, cells: Vector, name: str, findings: list[str]) -> Matrix:
        """Return the features of these cells. A sentence on any unseen categories is appended to `findings`."""
        import pandas as pd  # it is slow to load, and models without an encoding do not need it

        is_gap = pd.isna(cells)
        cells = np.where(is_gap, self.fill, cells) if is_gap.any() else cells
        if self.categories is not None:
            return self._indicators(cells, self.categories, name, findings)
        if is_gap.any() and self.fill is None:
            raise InputError(f"{name} has a gap in row {is_gap.argmax()}, and the model has no value to fill it with.")
        return validation.vector(cells, name)[:, None]

    def _indicators(self, cells: Vector, categories: tuple[Any, ...], name: str, findings: list[str]) -> Matrix:
        """Return the one-hot features. A category also matches its own text, since a file holds only text."""
        import pandas as pd

        indices: dict[Any, int] = {_text(category): k for k, category in enumerate(categories)}
        indices |= {category: k for k, category in enumerate(categories)}
        codes, distinct = pd.factorize(cells)
        values = [*distinct.tolist(), None]  # a gap has the code −1
        found = np.array([indices.get(value, indices.get(_text(value), -1)) for value in values])[codes]
        is_unseen = found < 0
        if is_unseen.any():
            unseen = ["a gap" if values[k] is None else repr(values[k]) for k in np.unique(codes[is_unseen])]
            listed = ", ".join(unseen[:_LISTED]) + (", …" if len(unseen) > _LISTED else "")
            finding = f"{name} has {listed}, which training never saw, in {is_unseen.sum():,} of {len(cells):,} rows."
            if self.refuses_unseen:
                raise InputError(f"{finding} The model's encoder had handle_unknown='error'.")
            findings.append(finding)
        [rows] = np.nonzero(~is_unseen)
        ones = sparse.csr_array((np.ones(len(rows)), (rows, found[rows])), shape=(len(cells), len(categories)))
        return ones[:, [k for k in range(len(categories)) if k != self.dropped]]


@dataclass(frozen=True)
class Encoding:
    """The encoding of a table of `width` columns. A table column that none of the `columns` names is not read."""

    width: int
    columns: tuple[Column, ...]

    @property
    def sources(self) -> list[int]:
        """The indices of the table's columns that are read."""
        return sorted({column.source for column in self.columns})

    def apply(self, X: Any, names: tuple[str, ...] | None) -> Matrix:
        """Return the features of the table X. `names` are the column names of the training table, if it had any."""
        cells = dict(zip(self.sources, self._cells(X, names).T, strict=True))
        blocks = []
        findings: list[str] = []
        for column in self.columns:
            name = f"Column {column.source + 1}" if names is None else f"Column {names[column.source]!r}"
            blocks.append(column.features(cells[column.source], name, findings))
        if findings:
            more = [f"So have {len(findings) - _LISTED:,} more columns."] if len(findings) > _LISTED else []
            effect = "Such a value counts as none of its column's categories."
            warnings.warn(" ".join([*findings[:_LISTED], *more, effect]), stacklevel=4)
        if any(map(sparse.issparse, blocks)):
            return dense_if_cheaper(sparse.hstack(list(map(sparse.csr_array, blocks)), format="csr"))
        return np.hstack(blocks)

    def _cells(self, X: Any, names: tuple[str, ...] | None) -> Vector:
        """Return the cells of the source columns."""
        is_by_name = names is not None and containers.column_names(X) is not None
        if names is not None and is_by_name:
            X = containers.in_order(X, tuple(names[k] for k in self.sources))
        if sparse.issparse(X):
            require_memory(8 * X.shape[0] * X.shape[1], "Encoding these sparse rows", "Give fewer rows at a time.")
        cells = np.asarray(dense(containers.cells(X, "X")), object if isinstance(X, list | tuple) else None)
        if not is_by_name and cells.shape[1:] != (self.width,):
            raise InputError(f"X has shape {cells.shape}, but the model expects {self.width} columns, as in training.")
        return cells if is_by_name else cells[:, self.sources]
