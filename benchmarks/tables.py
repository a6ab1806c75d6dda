"""Reading tables, beside pandas alone."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.common import gaussian_rows, print_table, race
from svm_cvx.io import read_dataset


def _frame(rows: int, columns: int, digits: int | None = None, labels=("no", "yes")) -> pd.DataFrame:
    X, y = gaussian_rows(rows, columns)
    X = X if digits is None else X.round(digits) if digits else (3 * X).astype(int)
    return pd.DataFrame(X).add_prefix("x").assign(label=np.array(labels)[y * 1])


def _cases():
    """Yield each table's name, file suffix and frame, the options for pandas, and those for `read_dataset`."""
    usual = _frame(200_000, 40, 6)
    yield "200,000 × 40, six decimals", ".csv", usual, {}, {}
    yield "the same, with semicolons and decimal commas", ".csv", usual, {"sep": ";", "decimal": ","}, {}
    yield "the same, with spaces", ".data", usual, {"sep": " "}, {}
    yield "the same, with an id to drop", ".csv", usual.assign(id=usual.index.astype(str) + "a"), {}, {"drop": "id"}
    yield "the same, compressed", ".csv.gz", usual, {}, {}
    yield "the same, with an empty last column", ".csv", usual.assign(**{"": np.nan}), {}, {}
    yield "the same, with an empty row at the end", ".csv", usual.reindex(range(200_001)), {}, {}
    yield "100,000 × 50, all 17 digits", ".csv", _frame(100_000, 50), {}, {}
    yield "200,000 × 50, small whole numbers", ".csv", _frame(200_000, 50, 0, (0, 1)), {}, {}
    yield "1,000,000 × 4", ".csv", _frame(1_000_000, 4, 4), {}, {}
    yield "300 × 7,000", ".csv", _frame(300, 7000, 4), {}, {}
    yield "10,000 × 20", ".csv", _frame(10_000, 20, 4), {}, {}


def tables() -> None:
    """`read_dataset` against `pandas.read_csv`, which is told the separator and the decimal mark."""
    exactly = {"float_precision": "round_trip"}  # the default from pandas 3.1 on
    rows = []
    for name, suffix, frame, dialect, options in _cases():
        with tempfile.TemporaryDirectory() as scratch:
            frame.to_csv(path := Path(scratch) / f"table{suffix}", index=False, **dialect)
            dialect = {"sep": r"\s+"} if suffix == ".data" else dialect  # as we do, any run of spaces
            readers = partial(read_dataset, path, **options), partial(pd.read_csv, path, **dialect, **exactly)
            (ours, (X, _)), (theirs, read) = race(*readers, rounds=9)
            is_exact = all(X.equals(each[X.columns].dropna().astype(float)) for each in (frame, read))
            rows.append([name, path.stat().st_size / 1e6, ours, theirs, ours / theirs, "yes" if is_exact else "NO"])
    print_table(["table", "MB", "ours, s", "pandas, s", "times as long", "both exact"], rows)
