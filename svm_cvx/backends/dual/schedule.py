"""How `active_set` paces itself: the weight of its proximal term, the accuracy of its steps, and when it gives up.

The *changes* of a step are the terms that it frees or fixes, as a fraction of the free terms. The fewer they are, the
faster the weight fades. Weights are relative to a typical K(x, x).
"""

import math

_FIRST_WEIGHT = 0.1  # the first weight is at most this
_SMALL_WEIGHT = 1e-4  # below this weight, the linear systems need be solved no more accurately
_LEAST_WEIGHT = 1e-12  # the weight never falls below this
_FLOAT32_WEIGHT = 10  # nor below so many times the error of float32 values, which could make the system indefinite

_FLAT = 0.03  # a curvature below this fraction of the weight counts as flat
_ALWAYS_FLAT = 3  # and so does one below so many times the least weight

_HARDLY_ANY = 0.002  # with changes up to this, the free set is all but known
_FEW = 0.02  # changes up to this that stop falling are taken for a cycle
_MANY = 0.2  # with changes above this, the weight fades slowly
_AFTER_HARDLY_ANY = 0.01  # the factor on the weight after changes up to `_HARDLY_ANY`
_AFTER_SOME = 0.5  # the factor on the weight after changes up to `_MANY`
_AFTER_MANY = 0.8  # the factor on the weight after changes above `_MANY`

_LEAST_REDUCTION = 1e-3  # a step multiplies its residual by its changes, but by no smaller factor than this
_MOST_REDUCTION = 0.1  # the largest factor by which a step's residual is multiplied
_ERROR_OF_ALPHA = 0.5  # a step's residual may move α by this fraction of a typical free α. More causes cycling
_SLOW_FALL = 0.8  # changes above this fraction of the last step's have fallen too slowly
_TIGHTENING = 0.1  # each time that they have, the error of α is multiplied by this

_PATIENCE = 12  # the method has stalled if the changes reach no new low in this many steps
# At the least weight for float32, a step is *poor* if it has changes, or leaves more than this fraction of the
# residual. After more than so many poor steps, the matrix counts as too near to singular for that precision.
_FLOAT32_REDUCTION = 0.3
_FLOAT32_PATIENCE = 6


class Schedule:
    def __init__(self, violation: float, float32_error: float) -> None:
        """`violation` is the start's, relative to the residual scale. `float32_error` is 0 for values in float64."""
        self.weight = _FIRST_WEIGHT * min(violation, 1)
        self.reduction = _MOST_REDUCTION  # of the residual, that a step aims at
        self._is_float32 = float32_error > 0
        self._least_weight = max(_FLOAT32_WEIGHT * float32_error, _LEAST_WEIGHT)
        self._error_of_alpha = _ERROR_OF_ALPHA
        self._history: list[float] = []  # the changes in the last steps, since there were hardly any
        self._last_changes = math.inf
        self._last_residual = math.inf
        self._poor_steps = 0

    def advance(self, changes: float, residual: float, is_growing: bool, may_tighten: bool) -> None:
        """Set the weight and the accuracy of a step with these changes, which starts from this residual."""
        if self._is_float32 and self.weight == self._least_weight:
            self._poor_steps += changes > 0 or residual > _FLOAT32_REDUCTION * self._last_residual
        # A row that is nearly equal to a free one has nearly its residual. If that is too large, the row is freed in
        # one step, overshoots its bound, and is fixed again in the next.
        if may_tighten and not is_growing and _MANY >= changes > _SLOW_FALL * self._last_changes:
            self._error_of_alpha *= _TIGHTENING
        self._last_changes = changes
        self._last_residual = residual

        if is_growing or changes <= _HARDLY_ANY:
            self._history.clear()
        if changes <= _HARDLY_ANY:
            factor = _AFTER_HARDLY_ANY
        else:
            factor = _AFTER_SOME if changes <= _MANY else _AFTER_MANY
            self._history.append(changes)
        self.weight = max(factor * self.weight, self._least_weight)
        self.reduction = min(max(changes, _LEAST_REDUCTION), _MOST_REDUCTION)

    @property
    def largest_residual(self) -> float:
        """What a step may leave, relative to a typical free α times a typical K(x, x)."""
        return self._error_of_alpha * max(self.weight, _SMALL_WEIGHT)

    @property
    def flat_curvature(self) -> float:
        """The curvature below which the proximal term holds a move back, so that `near_copies` should make it.

        Clusters are solved as if each were alone. With more curvature, their moves together would overshoot.
        """
        return max(_FLAT * self.weight, _ALWAYS_FLAT * self._least_weight)

    @property
    def is_cycling(self) -> bool:
        """Whether few terms change sides, and yet the last step changed no fewer than some step before."""
        history = self._history
        return len(history) >= 2 and min(history[:-1]) <= history[-1] <= _FEW

    @property
    def has_stalled(self) -> bool:
        history = self._history
        has_no_new_low = len(history) > _PATIENCE and min(history[-_PATIENCE:]) >= min(history[:-_PATIENCE])
        return has_no_new_low or self._poor_steps > _FLOAT32_PATIENCE
