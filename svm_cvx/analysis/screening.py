"""Leaving a row out of a problem with few free rows, by SMO on a block of the rows near the margin.

There, thousands of rows inside the margin hardly move the classifier, yet each has a path of many pieces. The bound
of `removal` needs no path: any feasible change of α will do. And the block's optimum is usually that of all rows.
"""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from svm_cvx import core
from svm_cvx.analysis.removal import Removal, Tableau, rules_out_error
from svm_cvx.base.arrays import Vector

_ROWS_A_FREE_ROW, _MOST_ROWS = 8, 1200  # of the block
_PAGE = 1024  # rows whose kernel values are computed together
_LARGEST_CHANGE = 4  # the largest change that the other rows may have to make up for, relative to the row's α
_BURSTS = 2 ** np.arange(1, 11)  # SMO steps for each free row, between two looks at the result
_SOLVED = 1e-9  # a violation


class Screen:
    """The block's last row is the one that leaves, with the other sign: its α takes from that row's."""

    def __init__(self, tableau: Tableau) -> None:
        self.tableau, self.near = tableau, tableau.order[: _size(tableau)]
        rows = tableau.rows.take(self.near)
        self.K = np.pad(rows.gram(rows), (0, 1))
        columns = tableau.y, tableau.alpha, tableau.upper, tableau.y * (tableau.targets - tableau.margins)
        self.columns = np.pad(np.array(columns)[:, self.near], [(0, 0), (0, 1)])
        self._page = lru_cache(1)(lambda k: tableau.rows.take(slice(k * _PAGE, (k + 1) * _PAGE)).gram(rows))

    @staticmethod
    def suits(tableau: Tableau) -> bool:
        is_small = _size(tableau) <= min(_MOST_ROWS, len(tableau.y) / 4)
        return core.loops is not None and is_small and not tableau.ridge.any()

    def is_error(self, row: int, left: float) -> bool | None:
        """Return what `Removal.is_error` would, or None if the block cannot tell."""
        tableau = self.tableau
        margin = tableau.margins[row]
        excess = tableau.alpha[row] - left
        largest_change = _LARGEST_CHANGE * excess
        if not tableau.is_precise_for(largest_change):
            return None
        self.K[-1, :-1] = self.K[:-1, -1] = self._page(row // _PAGE)[row % _PAGE]
        self.K[-1, -1] = tableau.rows.diagonal[row]
        if any(rules_out_error(gain, margin, excess) for gain, _, _ in self._descent(row, margin, largest_change)):
            return False
        # With this pull the last α goes to its bound, unless the margin falls below −1 first.
        *_, (_, found, shift) = self._descent(row, margin + 1, excess)
        alpha = tableau.alpha.copy()
        alpha[self.near] = found[:-1]
        return Removal(tableau, row, left).is_error_at(alpha, shift)

    def _descent(self, row: int, pull: float, most: float) -> Iterator[tuple[float, Vector, float]]:
        """The dual's gain, α, and the offset's change, on the way to the block's optimum."""
        tableau, K, (y, start, upper, first) = self.tableau, self.K, self.columns.copy()
        y[-1], upper[-1], first[-1] = -tableau.y[row], most, -tableau.y[row] * pull
        if (place := tableau.places[row]) < len(self.near):
            start[place] = upper[place] = 0
        alpha, gradient, no_ridge = start.copy(), first.copy(), np.full(len(y), np.inf)
        for burst in _BURSTS:
            most_steps = burst * len(tableau.basis)
            dual = K, y, upper, no_ridge, alpha, gradient, int(tableau.balanced)
            steps = core.loops.improve_dense(*dual, _SOLVED, most_steps)
            shift = _intercept(y, upper, alpha, gradient) if tableau.balanced else 0.0
            yield ((alpha - start) * y) @ (first + gradient) / 2, alpha, shift
            if steps < most_steps:
                return


def _intercept(y: Vector, upper: Vector, alpha: Vector, gradient: Vector) -> float:
    """Return the mean gradient of the free rows; without any, the middle of what the other rows allow."""
    can_grow = alpha < upper
    can_shrink = alpha > 0
    if (is_free := can_grow & can_shrink).any():
        return float(gradient[is_free].mean())
    low = gradient.min(where=np.where(y > 0, can_shrink, can_grow), initial=np.inf)
    high = gradient.max(where=np.where(y > 0, can_grow, can_shrink), initial=-np.inf)
    return float(low + high) / 2


def _size(tableau: Tableau) -> int:
    return _ROWS_A_FREE_ROW * (len(tableau.basis) + 10)
