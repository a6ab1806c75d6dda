"""Following the optimum of a quadratic program while one row's α is taken away.

This is the decremental step of Cauwenberghs and Poggio ("Incremental and decremental support vector machine learning",
2000). Here the factorisation is never updated, so that it serves every row, and a duality bound ends most paths early.

The optimum is piecewise linear in that α, and bends where a row reaches a bound or the margin. Each row has a
control and a response: a free row's are its margin and its α, a bound row's the reverse. One factorisation
gives every response to every control, so a piece costs only a small system on the rows that have switched.
"""

from functools import lru_cache

import numpy as np
from scipy import linalg
from scipy.linalg import lapack

from svm_cvx.base.arrays import Indices, Vector
from svm_cvx.base.roundoff import EPS
from svm_cvx.kernels.embedding import Embedding

_PAGE = 64  # rows whose responses are computed together, where the basis is large enough for that to pay
_CACHE_BYTES = 1e9
_CLEAR = 1e-6  # a margin nearer to zero than this is left to a refit
_STILL = 1e-10  # a change that is round-off: of an α for a unit of the row's, or of a margin over the whole path
_DEPENDENT = 1e-11  # of the largest diagonal entry: a free row with a smaller pivot is left out of the basis
_MOST_PIECES = 1000  # a longer path is cycling, or slower than a refit
_FARTHEST = 10  # times the α that is left: how far a piece is trusted beyond its end
_SAFETY = 1.01  # on the cost that a duality bound must exceed
_OPTIMAL = _CLEAR / 10  # a path whose KKT conditions hold to this has its margin's sign right


class Tableau:
    """An optimum, with Q = yyᵀ∘K + diag(ridge). `margins` include the ridge's part."""

    def __init__(
        self,
        rows: Embedding,
        y: Vector,
        alpha: Vector,
        upper: Vector,
        margins: Vector,
        targets: Vector,
        ridge: Vector,
        balanced: bool,
    ) -> None:
        self.rows, self.y, self.ridge, self.balanced = rows, y, ridge, balanced
        self.alpha, self.upper, self.margins, self.targets = alpha, upper, margins, targets
        self.basis = self._independent(np.flatnonzero((alpha > 0) & (alpha < upper)))
        self.in_basis = np.isin(np.arange(len(y)), self.basis)
        # The margins' change for the basis rows' α, and for the offset. The offset is scaled by Q's size:
        # otherwise the factorisation could prefer Q's round-off to the balance as a pivot.
        Q = self._Q(self.basis)
        self.size = float(np.abs(Q[:, self.basis]).max()) or 1.0
        border = y * self.size
        self.effects = np.vstack([Q, border[None][: int(balanced)]])
        bordered = np.zeros((len(self.effects),) * 2)
        bordered[:, : len(self.basis)] = self.effects[:, self.basis]
        bordered[: len(self.basis), len(self.basis) :] = border[self.basis, None]
        self.factors = linalg.lu_factor(bordered)
        self.order = np.argsort(np.abs(margins - targets))  # pages near the margin are the ones in demand
        self.places, self.page = np.argsort(self.order), min(len(self.basis) // 4 + 1, _PAGE)
        self._page = lru_cache(max(2, int(_CACHE_BYTES / (16 * self.page * len(y)))))(self._compute_page)

    def is_precise_for(self, change: float) -> bool:
        """If not, Q's round-off alone would move the margins too far when an α changes by so much."""
        return bool(EPS * self.size * change <= _OPTIMAL)

    def _Q(self, chosen: Indices) -> Vector:
        Q = self.rows.take(chosen).gram(self.rows) * self.y * self.y[chosen, None]
        Q[np.arange(len(chosen)), chosen] += self.ridge[chosen]
        return Q

    def _independent(self, free: Indices) -> Indices:
        rows = self.rows.take(free)
        K = rows.gram(rows) + np.diag(self.ridge[free])
        K += self.balanced * (K.diagonal().max() or 1.0)
        _, order, rank, _ = lapack.dpstrf(K, tol=_DEPENDENT * K.diagonal().max())
        return np.sort(free[order[:rank] - 1])

    def _compute_page(self, number: int) -> tuple[Vector, Vector]:
        chosen = self.order[number * self.page : (number + 1) * self.page]
        Q, is_free = self._Q(chosen), self.in_basis[chosen]
        right_side = -self.effects[:, chosen] * ~is_free
        right_side[np.searchsorted(self.basis, chosen[is_free]), is_free] = 1
        changes = linalg.lu_solve(self.factors, right_side, check_finite=False).T
        responses = changes @ self.effects + Q * ~is_free[:, None]
        responses[:, self.basis] = changes[:, : len(self.basis)]
        return np.column_stack([responses, changes[:, -1] * self.balanced]), Q

    def lookup(self, row: int) -> tuple[Vector, Vector]:
        """Every row's response to this row's control, followed by the offset's; and this row of Q."""
        number, place = divmod(int(self.places[row]), self.page)
        responses, Q = self._page(number)
        return responses[place], Q[place]


class Removal:
    def __init__(self, tableau: Tableau, row: int, left: float) -> None:
        """`row` is to go down to an α of `left`, which its equals hold."""
        self.tableau, self.row, self.excess = tableau, row, tableau.alpha[row] - left
        self.alpha, self.margins, self.shift = tableau.alpha.copy(), tableau.margins.copy(), 0.0
        self.is_free = tableau.in_basis.copy()
        self.is_free[row] = False
        # Rows whose response is held. The first is the row itself, whose α is driven.
        self.switched = [row]
        self.responses = np.empty((16, len(self.alpha) + 1))
        self.responses[0] = tableau.lookup(row)[0]

    def is_error(self) -> bool | None:
        """Whether the margin is negative at the end. None if the path cannot tell."""
        tableau, row = self.tableau, self.row
        if not tableau.is_precise_for(self.excess):
            return None
        for _ in range(_MOST_PIECES):
            if (tableau.balanced and not self.is_free.any()) or (direction := self._direction()) is None:
                return None
            d_alpha, d_margins, d_shift = direction
            leaving, to_bound = self._first_to_bound(d_alpha)
            if self._gap_rules_out_error(-d_margins[row], to_bound):
                return False if self._is_optimal() else None
            entering, to_margin = self._first_to_margin(d_margins)
            length = min(to_bound, to_margin, self.excess)
            self.alpha += length * d_alpha
            self.margins += length * d_margins
            self.shift, self.excess = self.shift + length * d_shift, self.excess - length
            if self.margins[row] < -_CLEAR:  # it only falls from here
                return True if self._is_optimal() else None
            if self.excess <= 0:
                return (
                    False if self.margins[row] > _CLEAR and self._has_unique_offset() and self._is_optimal() else None
                )
            if to_bound <= to_margin:
                self.alpha[leaving] = 0 if d_alpha[leaving] < 0 else tableau.upper[leaving]
            self._switch(leaving if to_bound <= to_margin else entering)
        return None

    def is_error_at(self, alpha: Vector, shift: float) -> bool | None:
        """Like `is_error`, from a guess at the other α and at the offset's change. None if those are not optimal."""
        tableau, row = self.tableau, self.row
        self.alpha, self.shift = alpha, shift / tableau.size
        alpha[row] = tableau.alpha[row] - self.excess
        self.is_free, self.margins = (alpha > 0) & (alpha < tableau.upper), self._fresh_margins()
        self.is_free[row] = False
        is_clear = abs(self.margins[row]) > _CLEAR and self._has_unique_offset() and self._is_optimal(self.margins)
        return bool(self.margins[row] < 0) if is_clear else None

    def _direction(self) -> tuple[Vector, Vector, float] | None:
        """The changes of α, the margins and the offset, as the row's α falls by 1."""
        switched, in_basis = np.array(self.switched), self.tableau.in_basis
        responses = self.responses[: len(switched)]
        system, right_side = responses[:, switched].T, np.zeros(len(switched))
        right_side[0] = -1
        if not in_basis[self.row]:
            system[0] = -right_side
        _, _, controls, singular = lapack.dgesv(system, right_side)
        if singular or not np.isfinite(controls).all():
            return None
        changes = controls @ responses
        d_alpha = changes[:-1] * in_basis
        d_margins = changes[:-1] - d_alpha
        was_free = in_basis[switched]
        d_alpha[switched], d_margins[switched] = controls * ~was_free, controls * was_free
        if not was_free[0]:
            d_margins[self.row] = changes[self.row]
        d_alpha[self.row] = -1
        return d_alpha, d_margins, changes[-1]

    def _first_to_bound(self, d_alpha: Vector) -> tuple[int, float]:
        rows = np.flatnonzero(self.is_free & (np.abs(d_alpha) > _STILL))
        rates = d_alpha[rows]
        return _first(rows, (np.where(rates > 0, self.tableau.upper[rows], 0) - self.alpha[rows]) / rates)

    def _first_to_margin(self, d_margins: Vector) -> tuple[int, float]:
        comes = np.where(d_margins > 0, self.alpha > 0, self.alpha < self.tableau.upper)
        comes[self.row] = False
        rows = np.flatnonzero(comes & (np.abs(d_margins) * self.excess > _STILL))
        return _first(rows, (self.tableau.targets[rows] - self.margins[rows]) / d_margins[rows])

    def _gap_rules_out_error(self, stiffness: float, to_bound: float) -> bool:
        """Whether the duality bound rules out an error, when this piece of the path is continued past α = 0."""
        margin = self.margins[self.row]
        length = min(to_bound, margin / stiffness if stiffness > 0 else np.inf, _FARTHEST * self.excess)
        gain = length * (margin - length * stiffness / 2)
        return length > self.excess and rules_out_error(gain, margin, self.excess)

    def _switch(self, row: int) -> None:
        self.is_free[row] = not self.is_free[row]
        if row in self.switched:
            place = self.switched.index(row)
            self.switched[place], self.responses[place] = (
                self.switched[-1],
                self.responses[len(self.switched) - 1],
            )
            self.switched.pop()
            return
        if len(self.switched) == len(self.responses):
            self.responses = np.vstack([self.responses, self.responses])
        self.responses[len(self.switched)] = self.tableau.lookup(row)[0]
        self.switched.append(row)

    def _has_unique_offset(self) -> bool:
        """Whether there is no offset, or an α that is clearly within its bounds fixes it."""
        alpha = self.alpha[self.is_free]
        least = _CLEAR * self.alpha.max()
        distances_to_bound = np.minimum(alpha, self.tableau.upper[self.is_free] - alpha)
        return not self.tableau.balanced or bool((distances_to_bound > least).any())

    def _fresh_margins(self) -> Vector:
        tableau, change = self.tableau, self.alpha - self.tableau.alpha
        margins = tableau.margins + np.r_[change[tableau.basis], self.shift][: len(tableau.effects)] @ tableau.effects
        for row in np.flatnonzero((change != 0) & ~tableau.in_basis).tolist():
            margins += change[row] * tableau.lookup(row)[1]
        return margins

    def _is_optimal(self, margins: Vector | None = None) -> bool:
        """The KKT conditions of the other rows, on margins computed afresh from α."""
        tableau, change = self.tableau, self.alpha - self.tableau.alpha
        margins = self._fresh_margins() if margins is None else margins
        margin_residual = tableau.targets - margins
        wrong = np.where(margin_residual < 0, self.alpha > 0, self.alpha < tableau.upper) * np.abs(margin_residual)
        wrong[self.row] = abs(margins[self.row] - self.margins[self.row])
        imbalance = tableau.balanced * abs(change @ tableau.y) / tableau.alpha.max()
        return bool(max(wrong.max(), imbalance) < _OPTIMAL)


def rules_out_error(gain: float, margin: float, excess: float) -> bool:
    """Whether every classifier that gets a row wrong costs more than the present one, in the problem without it.

    `gain` is that of the dual with the constraint yf(x) ≤ 0 added, whose multiplier takes the row's α below 0.
    """
    return bool(margin > _CLEAR and gain > excess * (_SAFETY * margin + _CLEAR))


def _first(rows: Indices, lengths: Vector) -> tuple[int, float]:
    if len(rows) == 0:
        return 0, np.inf
    first = lengths.argmin()
    return int(rows[first]), max(float(lengths[first]), 0.0)
