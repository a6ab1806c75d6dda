"""Following the optimum of a quadratic dual while one row's α is taken down to zero.

This is the decremental step of Cauwenberghs and Poggio ("Incremental and decremental support vector machine learning",
2000). It differs in two ways. The factorisation is never updated, so that one serves for every row. And a duality bound
ends most paths early.

The optimum is a piecewise linear function of that α, with a breakpoint wherever another row reaches a bound or the
margin. As in a simplex tableau, each row has one independent variable, its *control*, and one dependent variable, its
*response*. For a row of the basis (the free rows at the start) the control is its margin and the response its α. For
any other row it is the reverse. One factorisation gives the change of every response for a change of any control. So
a piece of the path costs only a small linear system, on the rows that have switched between free and bound.
"""

from functools import lru_cache

import numpy as np
from scipy import linalg
from scipy.linalg import lapack

from svm_cvx.base.arrays import Indices, Vector
from svm_cvx.base.roundoff import EPS
from svm_cvx.kernels.embedding import Embedding

_PAGE = 64  # the most rows whose responses are computed and cached together, as one page
_CACHE_BYTES = 1e9  # the memory for cached pages
_CLEAR = 1e-6  # if a margin is nearer to zero than this, a refit decides its sign
# Two kinds of change count as round-off below this size: an α's change for each unit of the removed α, and a margin's
# change over the whole path.
_NEGLIGIBLE_CHANGE = 1e-10
_DEPENDENT = 1e-11  # a free row stays out of the basis if its pivot is below this fraction of the largest
_MOST_PIECES = 1000  # a longer path is cycling, or slower than a refit
_FARTHEST = 10  # the duality bound extends a piece to at most this many times the α that is still to be removed
_SAFETY = 1.01  # a safety factor on the gain that the duality bound needs
_OPTIMAL = _CLEAR / 10  # if the KKT conditions hold to this tolerance, the margin's sign is trusted


class Tableau:
    """An optimum of the dual with Q = yyᵀ∘K + diag(ridge), and the factorisation of its basis.

    `margins` include the ridge's part. `balanced` tells whether the dual has the equality Σαᵢyᵢ = 0, and so an offset.
    """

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
        self.rows = rows
        self.y = y
        self.alpha = alpha
        self.upper = upper
        self.margins = margins
        self.targets = targets
        self.ridge = ridge
        self.balanced = balanced
        self.basis = self._independent(np.flatnonzero((alpha > 0) & (alpha < upper)))
        self.in_basis = np.isin(np.arange(len(y)), self.basis)
        # `effects` has the change of all margins for a unit of each basis row's α, and for a unit of the offset. The
        # offset is scaled to the size of Q, or the factorisation could pivot on Q's round-off and not on the equality.
        Q = self._Q(self.basis)
        self.size = float(np.abs(Q[:, self.basis]).max()) or 1.0
        border = y * self.size
        self.effects = np.vstack([Q, border]) if balanced else Q
        bordered = np.zeros((len(self.effects),) * 2)
        bordered[:, : len(self.basis)] = self.effects[:, self.basis]
        bordered[: len(self.basis), len(self.basis) :] = border[self.basis, None]
        self.factors = linalg.lu_factor(bordered)
        # Paths mostly look up rows near the margin, so pages are cut from the rows in order of that distance.
        self.order = np.argsort(np.abs(margins - targets))
        self.places = np.argsort(self.order)
        self.page_size = min(len(self.basis) // 4 + 1, _PAGE)  # large pages save time only with a large basis
        page_bytes = 16 * self.page_size * len(y)
        self._page = lru_cache(max(2, int(_CACHE_BYTES / page_bytes)))(self._compute_page)

    def is_precise_for(self, change: float) -> bool:
        """Return whether an α can change by this much before the round-off in Q moves the margins too far."""
        return bool(EPS * self.size * change <= _OPTIMAL)

    def _Q(self, chosen: Indices) -> Vector:
        """Return the chosen rows of Q."""
        Q = self.rows.take(chosen).gram(self.rows) * self.y * self.y[chosen, None]
        Q[np.arange(len(chosen)), chosen] += self.ridge[chosen]
        return Q

    def _independent(self, free: Indices) -> Indices:
        """Return a largest subset of the free rows that is linearly independent, by pivoted Cholesky."""
        rows = self.rows.take(free)
        K = rows.gram(rows) + np.diag(self.ridge[free])
        if self.balanced:  # the offset acts as one more feature, which is constant
            K += K.diagonal().max() or 1.0
        _, order, rank, _ = lapack.dpstrf(K, tol=_DEPENDENT * K.diagonal().max())
        return np.sort(free[order[:rank] - 1])

    def _compute_page(self, number: int) -> tuple[Vector, Vector]:
        """Return what `lookup` gives, for all rows of one page."""
        chosen = self.order[number * self.page_size : (number + 1) * self.page_size]
        Q = self._Q(chosen)
        is_free = self.in_basis[chosen]
        right_side = -self.effects[:, chosen] * ~is_free
        right_side[np.searchsorted(self.basis, chosen[is_free]), is_free] = 1
        changes = linalg.lu_solve(self.factors, right_side, check_finite=False).T
        responses = changes @ self.effects + Q * ~is_free[:, None]
        responses[:, self.basis] = changes[:, : len(self.basis)]
        offset_changes = changes[:, -1] if self.balanced else np.zeros(len(chosen))
        return np.column_stack([responses, offset_changes]), Q

    def lookup(self, row: int) -> tuple[Vector, Vector]:
        """Return how the responses and, last, the offset change with this row's control; and the row of Q."""
        number, place = divmod(int(self.places[row]), self.page_size)
        responses, Q = self._page(number)
        return responses[place], Q[place]


class Removal:
    """The path of the optimum while the α of `row` falls to `new_bound`, which is 0 unless the row has duplicates."""

    def __init__(self, tableau: Tableau, row: int, new_bound: float) -> None:
        self.tableau = tableau
        self.row = row
        self.excess = tableau.alpha[row] - new_bound  # the α that is still to be removed
        self.alpha = tableau.alpha.copy()
        self.margins = tableau.margins.copy()
        self.shift = 0.0  # the offset's change so far, in units of `tableau.size`
        self.is_free = tableau.in_basis.copy()
        self.is_free[row] = False
        # The removed row comes first. The others have switched between free and bound, so their responses are fixed.
        self.switched = [row]
        self.responses = np.empty((16, len(self.alpha) + 1))
        self.responses[0] = tableau.lookup(row)[0]

    def is_error(self) -> bool | None:
        """Return whether the row's margin is negative at the end of the path, or None if the path cannot tell."""
        tableau = self.tableau
        row = self.row
        if not tableau.is_precise_for(self.excess):
            return None
        for _ in range(_MOST_PIECES):
            if tableau.balanced and not self.is_free.any():  # no row is left to keep Σαᵢyᵢ = 0
                return None
            direction = self._direction()
            if direction is None:
                return None
            d_alpha, d_margins, d_shift = direction
            leaving, to_bound = self._first_to_bound(d_alpha)
            if self._gap_rules_out_error(-d_margins[row], to_bound):
                return False if self._is_optimal() else None
            entering, to_margin = self._first_to_margin(d_margins)
            length = min(to_bound, to_margin, self.excess)
            self.alpha += length * d_alpha
            self.margins += length * d_margins
            self.shift += length * d_shift
            self.excess -= length
            if self.margins[row] < -_CLEAR:  # the margin can only fall further
                return True if self._is_optimal() else None
            if self.excess <= 0:
                is_clearly_correct = self.margins[row] > _CLEAR and self._has_unique_offset() and self._is_optimal()
                return False if is_clearly_correct else None
            if to_bound <= to_margin:
                self.alpha[leaving] = 0 if d_alpha[leaving] < 0 else tableau.upper[leaving]
                self._switch(leaving)
            else:
                self._switch(entering)
        return None

    def is_error_at(self, alpha: Vector, shift: float) -> bool | None:
        """Return what `is_error` would, from a guess at α and at the offset's change. None if that is not optimal."""
        tableau = self.tableau
        row = self.row
        self.alpha = alpha
        self.shift = shift / tableau.size
        alpha[row] = tableau.alpha[row] - self.excess
        self.margins = self._fresh_margins()
        self.is_free = (alpha > 0) & (alpha < tableau.upper)
        self.is_free[row] = False
        is_clear = abs(self.margins[row]) > _CLEAR and self._has_unique_offset() and self._is_optimal(self.margins)
        return bool(self.margins[row] < 0) if is_clear else None

    def _direction(self) -> tuple[Vector, Vector, float] | None:
        """Return how α, the margins and the offset change as the row's α falls by 1, or None if that is undefined."""
        switched = np.array(self.switched)
        in_basis = self.tableau.in_basis
        responses = self.responses[: len(switched)]
        system = responses[:, switched].T
        right_side = np.zeros(len(switched))
        right_side[0] = -1
        if not in_basis[self.row]:  # the row's α is then its control, so the first equation sets that control to −1
            system[0] = -right_side
        _, _, controls, singular = lapack.dgesv(system, right_side)
        if singular or not np.isfinite(controls).all():
            return None
        changes = controls @ responses
        d_alpha = changes[:-1] * in_basis
        d_margins = changes[:-1] - d_alpha
        was_free = in_basis[switched]
        d_alpha[switched] = controls * ~was_free
        d_margins[switched] = controls * was_free
        if not was_free[0]:
            d_margins[self.row] = changes[self.row]
        d_alpha[self.row] = -1
        return d_alpha, d_margins, changes[-1]

    def _first_to_bound(self, d_alpha: Vector) -> tuple[int, float]:
        """Return the first free row whose α reaches a bound in this direction, and the length of the step to there."""
        rows = np.flatnonzero(self.is_free & (np.abs(d_alpha) > _NEGLIGIBLE_CHANGE))
        rates = d_alpha[rows]
        bounds = np.where(rates > 0, self.tableau.upper[rows], 0)
        return _first(rows, (bounds - self.alpha[rows]) / rates)

    def _first_to_margin(self, d_margins: Vector) -> tuple[int, float]:
        """Return the first row that reaches its margin in this direction, and the length of the step to there."""
        approaches = np.where(d_margins > 0, self.alpha > 0, self.alpha < self.tableau.upper)
        approaches[self.row] = False
        rows = np.flatnonzero(approaches & (np.abs(d_margins) * self.excess > _NEGLIGIBLE_CHANGE))
        return _first(rows, (self.tableau.targets[rows] - self.margins[rows]) / d_margins[rows])

    def _gap_rules_out_error(self, curvature: float, to_bound: float) -> bool:
        """Return whether the duality bound rules out an error, when this piece of the path is continued past its end.

        `curvature` is how fast the row's margin falls with its α.
        """
        margin = self.margins[self.row]
        to_zero_margin = margin / curvature if curvature > 0 else np.inf
        length = min(to_bound, to_zero_margin, _FARTHEST * self.excess)
        gain = length * (margin - length * curvature / 2)
        return length > self.excess and rules_out_error(gain, margin, self.excess)

    def _switch(self, row: int) -> None:
        """Make a free row bound, or a bound row free."""
        self.is_free[row] = not self.is_free[row]
        if row in self.switched:
            place = self.switched.index(row)
            self.switched[place] = self.switched[-1]
            self.responses[place] = self.responses[len(self.switched) - 1]
            self.switched.pop()
            return
        if len(self.switched) == len(self.responses):
            self.responses = np.vstack([self.responses, self.responses])
        self.responses[len(self.switched)] = self.tableau.lookup(row)[0]
        self.switched.append(row)

    def _has_unique_offset(self) -> bool:
        """Return whether there is no offset, or an α that is clearly within its bounds makes the offset unique."""
        alpha = self.alpha[self.is_free]
        least = _CLEAR * self.alpha.max()
        distances_to_bound = np.minimum(alpha, self.tableau.upper[self.is_free] - alpha)
        return not self.tableau.balanced or bool((distances_to_bound > least).any())

    def _fresh_margins(self) -> Vector:
        """Return the margins computed from α and the offset, without the errors that the path has accumulated."""
        tableau = self.tableau
        change = self.alpha - tableau.alpha
        basis_change = np.r_[change[tableau.basis], self.shift] if tableau.balanced else change[tableau.basis]
        margins = tableau.margins + basis_change @ tableau.effects
        for row in np.flatnonzero((change != 0) & ~tableau.in_basis).tolist():
            margins += change[row] * tableau.lookup(row)[1]
        return margins

    def _is_optimal(self, margins: Vector | None = None) -> bool:
        """Return whether the KKT conditions hold for the other rows, on margins that are computed afresh from α."""
        tableau = self.tableau
        change = self.alpha - tableau.alpha
        margins = self._fresh_margins() if margins is None else margins
        margin_residual = tableau.targets - margins
        must_be_on_margin = np.where(margin_residual < 0, self.alpha > 0, self.alpha < tableau.upper)
        violations = must_be_on_margin * np.abs(margin_residual)
        violations[self.row] = abs(margins[self.row] - self.margins[self.row])  # the path's error in the row's margin
        imbalance = abs(change @ tableau.y) / tableau.alpha.max() if tableau.balanced else 0.0
        return bool(max(violations.max(), imbalance) < _OPTIMAL)


def rules_out_error(gain: float, margin: float, excess: float) -> bool:
    """Return whether a row is provably still classified correctly after it is left out.

    Add the constraint yf(x) ≤ 0 for that row to the problem without it. The new multiplier acts like a negative α of
    the row. `gain` is how far the dual objective has risen at some feasible point of that problem. If it exceeds
    `excess`·`margin`, weak duality puts the constrained optimum above the cost of the present classifier. So no
    optimum has yf(x) ≤ 0. Here `margin` is the row's present yf(x), and `excess` the α that is still to be removed.
    """
    return bool(margin > _CLEAR and gain > excess * (_SAFETY * margin + _CLEAR))


def _first(rows: Indices, lengths: Vector) -> tuple[int, float]:
    """Return the row with the shortest step, and that step's length. Without any rows the length is inf."""
    if len(rows) == 0:
        return 0, np.inf
    first = lengths.argmin()
    return int(rows[first]), max(float(lengths[first]), 0.0)
