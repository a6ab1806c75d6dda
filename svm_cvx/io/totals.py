"""A spreadsheet's row of totals, which would pass for one more row of data, and a very large one."""

import numpy as np

from svm_cvx.base.arrays import Vector

_SAMPLE = 1000  # rows, which tell the size of a column's cells
# Tolerances, relative to a column's summed magnitudes. A spreadsheet exports numbers as rounded as it shows them.
_IF_ROUNDED, _IF_EXACT = 1e-3, 1e-9
_ENOUGH_CELLS, _ENOUGH_COLUMNS = 8, 3  # with fewer that are not 0, a row can be the sum by chance


def row_of_totals(*blocks: Vector) -> int | None:
    """The last or the first row, if it holds the sums of the others. The blocks are rows × columns, with NaN gaps."""
    rows = len(blocks[0])
    with np.errstate(all="ignore"):
        sums = np.concatenate([_sums(block) for block in blocks])
        sample = np.nan_to_num(np.hstack([block[1:-1][:_SAMPLE] for block in blocks]))
        for row in (rows - 1, 0) if len(sample) else ():
            cells = np.concatenate([block[row] for block in blocks])
            if _are_totals(cells, sums - cells, sample, rows - 1):
                return row
    return None


def _sums(block: Vector) -> Vector:
    sums = block.sum(axis=0)
    has_gaps = np.isnan(sums)
    sums[has_gaps] = np.nansum(block[:, has_gaps], axis=0)
    return sums


def _are_totals(cells: Vector, sums: Vector, sample: Vector, rows: int) -> bool:
    """`sums` are those of the other `rows`."""
    magnitudes = np.abs(sample)
    terms = np.count_nonzero(sample, axis=0)
    is_informative = ~np.isnan(cells) & (terms > 1)
    is_whole = (cells % 1 == 0) & (sums % 1 == 0)
    scale = np.where(is_whole, 0, rows * magnitudes.mean(axis=0))  # whole numbers must match exactly
    is_sum = is_informative & (np.abs(cells - sums) <= _IF_ROUNDED * scale)
    if 2 * is_sum.sum() < is_informative.sum() or terms[is_sum].sum() < _ENOUGH_CELLS:
        return False
    # Where signs cancel, the sums are small and a row of data may be near them by chance, though not equal to them.
    stands_out = is_sum & (np.abs(cells) > magnitudes.max(axis=0) + _IF_ROUNDED * scale)
    is_exact = is_sum & ~is_whole & (np.abs(cells - sums) <= _IF_EXACT * scale) & (cells != 0)
    return bool(stands_out.any() or is_exact.sum() >= _ENOUGH_COLUMNS)
