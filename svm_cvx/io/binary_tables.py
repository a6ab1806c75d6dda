"""Parquet files and Excel workbooks, which pandas reads through the engines of the extra `tables`."""

import warnings
import zipfile
from pathlib import Path

import pandas as pd

from svm_cvx.base.errors import InputError
from svm_cvx.base.limits import require_memory
from svm_cvx.io.delimited import from_delimited
from svm_cvx.io.files import PARQUET, ZIP, optional_module, require_start
from svm_cvx.io.request import Request
from svm_cvx.io.tables import DataTable
from svm_cvx.io.text_files import TextFile

# Estimates of memory, in bytes.
_PER_PARQUET_CELL = 24  # A cell is held in Arrow's table, in the frame and in X.
_PER_WORKBOOK_CELL = 16  # Even an empty cell is held in pandas' list and in its frame.
_PER_WORKBOOK_BYTE = 3  # for each byte of the unpacked XML
_TOO_LARGE = "Raise the limit, or put the numbers in an .npy file, which is read in chunks."


def from_parquet(path: Path) -> DataTable:
    """Return a Parquet file's table. A pandas index is not a feature, but a named one can be kept or be the label."""
    parquet = optional_module("pyarrow.parquet", "reading Parquet", extra="tables")
    require_start(path, PARQUET, "a Parquet file")
    try:
        metadata = parquet.read_metadata(path)
    except ValueError:
        raise InputError("it is damaged: its end, which describes its columns, is missing. Get a new copy.") from None
    what = f"A table of {metadata.num_rows:,} × {metadata.num_columns:,} cells"
    require_memory(_PER_PARQUET_CELL * metadata.num_rows * metadata.num_columns, what, _TOO_LARGE)
    frame = pd.read_parquet(path.absolute(), engine="pyarrow")
    if frame.empty:
        raise InputError("it has no rows.")
    width = frame.shape[1]
    for name in frame.index.names:
        if name is not None and name not in frame.columns:
            frame[name] = frame.index.get_level_values(name)
    names = [str(name) for name in frame.columns]
    frame = frame.set_axis(range(len(names)), axis=1).set_axis(range(1, len(frame) + 1))
    nominal = {k for k, dtype in enumerate(frame.dtypes) if isinstance(dtype, pd.CategoricalDtype)}
    return DataTable(names=names, frame=frame, nominal=nominal, row_names=range(width, len(names)))


def from_workbook(path: Path, request: Request) -> DataTable:
    """Return the first sheet's table. It is converted to CSV in memory, so that the rules for CSV files apply."""
    optional_module("openpyxl", "reading an Excel workbook", extra="tables")
    require_start(path, ZIP, "an .xlsx workbook")
    with zipfile.ZipFile(path) as archive:
        if "[Content_Types].xml" not in archive.namelist():
            raise InputError("it is a ZIP archive, but no Excel workbook. Save it as .xlsx.")
        size = sum(member.file_size for member in archive.infolist())
    require_memory(_PER_WORKBOOK_BYTE * size, f"A workbook that unpacks to {size / 1e6:,.0f} MB", _TOO_LARGE)
    with warnings.catch_warnings():
        # openpyxl warns of styles and extensions that it could not save again, which do not matter for reading.
        warnings.filterwarnings("ignore", module="openpyxl")
        with pd.ExcelFile(path.absolute(), engine="openpyxl") as workbook:
            sheet, *others = workbook.book.worksheets
            what = f"A sheet that reaches to row {sheet.max_row} and column {sheet.max_column}"
            memory = _PER_WORKBOOK_CELL * (sheet.max_row or 0) * (sheet.max_column or 0)
            require_memory(memory, what, "Copy the table into a new workbook.")
            cells = pd.read_excel(workbook, sheet.title, header=None, dtype=object, na_filter=False)
    if any(other.max_row != 1 for other in others):  # An empty sheet reports one row.
        warnings.warn(f"Only the first sheet, {sheet.title!r}, is read. To use another, move it first.", stacklevel=2)
    # With na_filter=False, NaN stands only for a formula's error.
    text = cells.to_csv(header=False, index=False, na_rep="#ERROR!", lineterminator="\r\n")
    return from_delimited(TextFile(text.encode()), request, separator=",", row_word="row")
