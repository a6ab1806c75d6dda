"""A spreadsheet's row of totals, which would pass for one more row of data, and a very large one."""

import numpy as np

from svm_cvx.base.arrays import Vector

_LONGEST_FOOTER = 3  # rows
_SAMPLE = 200  # rows, which tell the size of a column's cells
# Tolerances, relative to a column's summed magnitudes. A spreadsheet exports numbers as rounded as it shows them.
_IF_ROUNDED, _IF_EXACT = 1e-3, 1e-9
_ENOUGH_CELLS, _ENOUGH_COLUMNS = 8, 3  # with fewer that are not 0, a row can be the sum by chance


def row_of_totals(*blocks: Vector) -> int | None:
    """The first row or one of the last, if it holds the sums of the data. Blocks are rows × columns, with NaN gaps."""
    count = len(blocks[0])
    # The rows that may be no data: a first one, or a footer that may also have a row of means and one of counts.
    margins = [[0], *(list(range(count - size, count)) for size in range(1, _LONGEST_FOOTER + 1))]
    with np.errstate(all="ignore"):
        sums = np.concatenate([_sums(block) for block in blocks])
        first_rows = np.nan_to_num(np.hstack([block[:_SAMPLE] for block in blocks]))
        for margin in margins[: max(count - 1, 0)]:
            cells = np.hstack([block[margin] for block in blocks])
            sample = np.delete(first_rows, [row for row in margin if row < _SAMPLE], axis=0)
            are_totals = _are_totals(cells, sums - np.nansum(cells, axis=0), sample, count - len(margin))
            if are_totals.any():
                return margin[are_totals.argmax()]
    return None


def _sums(block: Vector) -> Vector:
    sums = block.sum(axis=0)
    has_gaps = np.isnan(sums)
    sums[has_gaps] = np.nansum(block[:, has_gaps], axis=0)
    return sums


def _are_totals(cells: Vector, sums: Vector, sample: Vector, rows: int) -> Vector:
    """For each row of `cells`. The data have so many `rows`, with these `sums`, and start with the `sample`."""
    magnitudes = np.abs(sample)
    terms = np.count_nonzero(sample, axis=0)
    is_informative = ~np.isnan(cells) & (terms > 1)
    is_whole = (cells % 1 == 0) & (sums % 1 == 0)
    scale = np.where(is_whole, 0, rows * magnitudes.mean(axis=0))  # whole numbers must match exactly
    is_sum = is_informative & (np.abs(cells - sums) <= _IF_ROUNDED * scale)
    are_enough = (2 * is_sum.sum(axis=1) >= is_informative.sum(axis=1)) & (is_sum @ terms >= _ENOUGH_CELLS)
    # Where signs cancel, the sums are small and a row of data may be near them by chance, though not equal to them.
    # So a sum must also exceed its column's cells, and clearly if no other column agrees.
    factor = np.where(is_sum.sum(axis=1, keepdims=True) > 1, 1, 2)
    stands_out = is_sum & (np.abs(cells) > factor * magnitudes.max(axis=0) + _IF_ROUNDED * scale)
    is_exact = is_sum & ~is_whole & (np.abs(cells - sums) <= _IF_EXACT * scale) & (cells != 0)
    return are_enough & (stands_out.any(axis=1) | (is_exact.sum(axis=1) >= _ENOUGH_COLUMNS))
