"""Detecting a spreadsheet's row of totals, which would otherwise be read as a row of data with very large values."""

import numpy as np

from svm_cvx.base.arrays import Vector

_LONGEST_FOOTER = 3  # rows
_SAMPLE = 200  # the number of rows from which the typical size of a column's cells is estimated
# Tolerances, relative to the sum of a column's magnitudes:
_ROUNDED_TOLERANCE = 1e-3  # A spreadsheet may export its numbers rounded, as it displays them.
_EXACT_TOLERANCE = 1e-9
# With less evidence than this, a row of data could equal the sums by chance:
_ENOUGH_CELLS = 8  # non-zero cells in the columns whose sums match
_ENOUGH_COLUMNS = 3  # columns that match exactly, if no sum is larger than its column's cells


def row_of_totals(*blocks: Vector) -> int | None:
    """Return the position of a row that holds the sums of the data, or None.

    Only the first row and the last few are tested. Each block has some columns of the table, with NaN where a value is
    missing.
    """
    count = len(blocks[0])
    # Groups of rows that may not be data: the first row, or a footer, which may also have rows of means and counts.
    candidates = [[0], *(list(range(count - size, count)) for size in range(1, _LONGEST_FOOTER + 1))]
    with np.errstate(all="ignore"):
        sums = np.concatenate([_sums(block) for block in blocks])
        first_rows = np.nan_to_num(np.hstack([block[:_SAMPLE] for block in blocks]))
        for excluded in candidates[: max(count - 1, 0)]:
            cells = np.hstack([block[excluded] for block in blocks])
            sample = np.delete(first_rows, [row for row in excluded if row < _SAMPLE], axis=0)
            are_totals = _are_totals(cells, sums - np.nansum(cells, axis=0), sample, count - len(excluded))
            if are_totals.any():
                return excluded[are_totals.argmax()]
    return None


def _sums(block: Vector) -> Vector:
    sums = block.sum(axis=0)
    has_missing = np.isnan(sums)
    sums[has_missing] = np.nansum(block[:, has_missing], axis=0)
    return sums


def _are_totals(cells: Vector, sums: Vector, sample: Vector, rows: int) -> Vector:
    """Return, for each row of `cells`, whether it holds the totals of the data.

    The data have `rows` rows and the column sums `sums`, and `sample` holds their first rows.
    """
    magnitudes = np.abs(sample)
    terms = np.count_nonzero(sample, axis=0)
    is_informative = ~np.isnan(cells) & (terms > 1)
    is_whole = (cells % 1 == 0) & (sums % 1 == 0)
    scale = np.where(is_whole, 0, rows * magnitudes.mean(axis=0))  # whole numbers must match exactly
    is_sum = is_informative & (np.abs(cells - sums) <= _ROUNDED_TOLERANCE * scale)
    are_enough = (2 * is_sum.sum(axis=1) >= is_informative.sum(axis=1)) & (is_sum @ terms >= _ENOUGH_CELLS)
    # Where signs cancel, the sums are small, and a row of data may be near them by chance. So a rounded sum must also
    # exceed all cells of its column, and by a factor of 2 if it is the only column that matches.
    factor = np.where(is_sum.sum(axis=1, keepdims=True) > 1, 1, 2)
    stands_out = is_sum & (np.abs(cells) > factor * magnitudes.max(axis=0) + _ROUNDED_TOLERANCE * scale)
    is_exact = is_sum & ~is_whole & (np.abs(cells - sums) <= _EXACT_TOLERANCE * scale) & (cells != 0)
    return are_enough & (stands_out.any(axis=1) | (is_exact.sum(axis=1) >= _ENOUGH_COLUMNS))
