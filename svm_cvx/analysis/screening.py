"""Leaving a row out of a problem with few free rows, by SMO on a block of the rows near the margin.

In such a problem thousands of rows lie inside the margin. Leaving one out hardly moves the classifier, yet `removal`
would follow a path of many pieces for it.

The duality bound of `removal` needs no path: any feasible change of α gives a bound, and a few SMO steps on the block
find such a change. If the bound does not decide the row, the block's optimum is usually the optimum on all rows.
"""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from svm_cvx import core
from svm_cvx.analysis.removal import Removal, Tableau, rules_out_error
from svm_cvx.base.arrays import Vector

_ROWS_PER_FREE_ROW = 8  # the block's size, relative to the number of free rows
_EXTRA_FREE_ROWS = 10  # added to that number, so that the block is never tiny
_MOST_ROWS = 1200  # a larger block is not used
_PAGE = 1024  # rows whose kernel values are computed together
_LARGEST_CHANGE = 4  # the largest change that the other rows may have to make up for, relative to the row's α
_BURSTS = 2 ** np.arange(1, 11)  # SMO steps for each free row, between two tests of the duality bound
_SOLVED = 1e-9  # the KKT violation at which SMO stops


class Screen:
    """A block of the rows nearest to the margin, with one extra place at its end for the row that is left out.

    That row is entered with the opposite label, so that raising the last α amounts to lowering the row's own.
    """

    def __init__(self, tableau: Tableau) -> None:
        self.tableau = tableau
        self.near = tableau.order[: _size(tableau)]
        rows = tableau.rows.take(self.near)
        self.K = np.pad(rows.gram(rows), (0, 1))
        gradient = tableau.y * (tableau.targets - tableau.margins)
        columns = tableau.y, tableau.alpha, tableau.upper, gradient
        self.columns = np.pad(np.array(columns)[:, self.near], [(0, 0), (0, 1)])
        self._page = lru_cache(1)(lambda k: tableau.rows.take(slice(k * _PAGE, (k + 1) * _PAGE)).gram(rows))

    @staticmethod
    def suits(tableau: Tableau) -> bool:
        """Return whether screening pays: the core is compiled, the block is small, and the loss adds no ridge."""
        is_small = _size(tableau) <= min(_MOST_ROWS, len(tableau.y) / 4)
        return core.loops is not None and is_small and not tableau.ridge.any()

    def is_error(self, row: int, new_bound: float) -> bool | None:
        """Return what `Removal.is_error` would, or None if the block cannot tell."""
        tableau = self.tableau
        margin = tableau.margins[row]
        excess = tableau.alpha[row] - new_bound
        largest_change = _LARGEST_CHANGE * excess
        if not tableau.is_precise_for(largest_change):
            return None
        self.K[-1, :-1] = self.K[:-1, -1] = self._page(row // _PAGE)[row % _PAGE]
        self.K[-1, -1] = tableau.rows.diagonal[row]
        if any(rules_out_error(gain, margin, excess) for gain, _, _ in self._descent(row, margin, largest_change)):
            return False
        # With this larger slope the last α goes all the way to its bound, unless the row's margin falls below −1 first.
        *_, (_, found, shift) = self._descent(row, margin + 1, excess)
        alpha = tableau.alpha.copy()
        alpha[self.near] = found[:-1]
        return Removal(tableau, row, new_bound).is_error_at(alpha, shift)

    def _descent(self, row: int, last_slope: float, last_bound: float) -> Iterator[tuple[float, Vector, float]]:
        """Run SMO on the block in ever longer bursts, and yield the dual's gain, α and the offset's change after each.

        The last α, of the row that is left out, has the upper bound `last_bound`. At the start the dual objective rises
        by `last_slope` for each unit of it.
        """
        tableau = self.tableau
        y, start, upper, first_gradient = self.columns.copy()
        y[-1] = -tableau.y[row]
        upper[-1] = last_bound
        first_gradient[-1] = y[-1] * last_slope
        place = tableau.places[row]
        if place < len(self.near):  # the row is also in the block itself, where it must not move
            start[place] = upper[place] = 0
        alpha = start.copy()
        gradient = first_gradient.copy()
        no_ridge = np.full(len(y), np.inf)
        for burst in _BURSTS:
            most_steps = burst * len(tableau.basis)
            dual = self.K, y, upper, no_ridge, alpha, gradient, int(tableau.balanced)
            steps = core.loops.improve_dense(*dual, _SOLVED, most_steps)
            shift = _intercept(y, upper, alpha, gradient) if tableau.balanced else 0.0
            gain = ((alpha - start) * y) @ (first_gradient + gradient) / 2  # exact, since the dual is quadratic
            yield gain, alpha, shift
            if steps < most_steps:
                return


def _intercept(y: Vector, upper: Vector, alpha: Vector, gradient: Vector) -> float:
    """Return the offset's change: the free rows' mean gradient, or without any, the middle of its allowed interval."""
    can_grow = alpha < upper
    can_shrink = alpha > 0
    is_free = can_grow & can_shrink
    if is_free.any():
        return float(gradient[is_free].mean())
    upper_end = gradient.min(where=np.where(y > 0, can_shrink, can_grow), initial=np.inf)
    lower_end = gradient.max(where=np.where(y > 0, can_grow, can_shrink), initial=-np.inf)
    return float(upper_end + lower_end) / 2


def _size(tableau: Tableau) -> int:
    """Return the number of rows in the block."""
    return _ROWS_PER_FREE_ROW * (len(tableau.basis) + _EXTRA_FREE_ROWS)
