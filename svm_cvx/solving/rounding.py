"""The choice of a linear solution's last bits, so that rounding error does not spoil its certificate.

Three things are arranged here. The rows on the margin are moved just beyond it (see `backends.safety_margin`). Bounds
on single weights are made to hold exactly. And where the rows lie far from the origin, w is adjusted so that rounding b
to a float changes the scores as little as possible.
"""

from dataclasses import replace

import numpy as np

from svm_cvx.backends.safety_margin import safety_margin
from svm_cvx.base.arrays import Indices, Vector, max_norms_of_columns
from svm_cvx.base.roundoff import EPS
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.losses import Squared
from svm_cvx.standard.points import Answer, Iterate

# A safety margin for a relative error of this size raises the objective by about the same fraction, which is harmless.
_CHEAP_ERROR = 1e-12
_CHEAP_ERROR_IF_SMOOTH = 1e-10  # under the squared hinge, which has no kink, the cost is only about the error's square
_MAX_PROBES = 5000  # at most this many free rows are read, to estimate the magnitudes in all of them
# A score below this fraction of a typical margin residual is too small for any tolerance to detect.
_NEGLIGIBLE_SCORE = 1e-13
_SUM_ERROR = 8 * EPS  # the rounding error of Σαᵢyᵢxᵢ, relative to the magnitudes of its summands
_MAX_SCALINGS = 4  # attempts to scale (w, b) up; each at least doubles the safety margin
_MAX_LAST_BIT_STEPS = 256  # how many multiples of a weight's last bit are tried, to bring the exact b near a float
_SAFETY_OVER_ERROR = 4  # the safety margin must be this many times the error that rounding b causes in the scores


def rounded(form: StandardForm, iterate: Iterate) -> Answer:
    """Return the iterate as an `Answer`, with the rows on the margin moved beyond it by the safety margin."""
    w = iterate.w
    if w is None or not np.isfinite(w).all():
        return iterate.answer(form)
    if _is_only_roundoff(form, w, iterate.alpha):
        w = np.zeros(len(w))
        iterate = replace(iterate, w=w)
        if form.target_size == 0:  # if all targets are 0, the optimal b and ε scale with w
            iterate = replace(iterate, offset=0.0, epsilon=0.0)
    safety = 0.0
    if w.any():
        safety = float(safety_margin(_score_error_on_margin(form, w, iterate.offset, iterate.alpha)))
    if form.is_margin_problem:
        return _scaled_up(form, iterate, w, safety)
    # In other problems scaling up does not help. An offset is moved instead, if one raises all margins at once.
    iterate = replace(iterate, w=_on_bounds(form, w.copy(), iterate.mu))
    target_errors = form.sample.target_errors
    if target_errors is not None:
        free = _free(form, iterate.alpha)
        if len(free):
            safety += float(safety_margin(target_errors[free].max()))
    centre = form.sample.centre
    if centre is not None:  # an enclosing ball is solved for w − centre, and adding the centre back rounds w
        safety += EPS * float(np.abs(centre) @ form.sample.rows.column_norms)
    if form.offsets.has_epsilon and not (form.has_tube and iterate.epsilon <= 0):  # a tube of width 0 is not widened
        iterate = replace(iterate, epsilon=iterate.epsilon + safety + 4 * EPS * abs(iterate.epsilon))
    elif form.offsets.balance:
        iterate = replace(iterate, offset=iterate.offset + safety)
    answer = iterate.answer(form)
    assert answer.w is not None
    w, b, _ = _with_nearest_offset(form, answer.w, iterate.offset)
    return replace(answer, w=w, b=b)


def _scaled_up(form: StandardForm, iterate: Iterate, w: Vector, safety: float) -> Answer:
    """Return the answer with (w, b) scaled by 1 + safety, which moves the rows on the margin beyond it.

    `safety` is increased if rounding b would use up too much of it.
    """
    for _ in range(_MAX_SCALINGS):
        scaled = _on_bounds(form, (1 + safety) * w, iterate.mu)
        nudged, b, error = _with_nearest_offset(form, scaled, (1 + safety) * iterate.offset)
        if error <= safety / _SAFETY_OVER_ERROR:
            break
        safety = max(_SAFETY_OVER_ERROR * error, 2 * safety)
    return Answer(nudged, b, iterate.alpha, iterate.mu)


def _free(form: StandardForm, alpha: Vector) -> Indices:
    """Return the terms whose α is strictly between its bounds."""
    return np.flatnonzero((alpha > 0) & (alpha < form.loss_of().upper))


def _score_error_on_margin(form: StandardForm, w: Vector, offset: float, alpha: Vector) -> float:
    """Return a bound on the rounding error of the scores on the margin.

    The bound for all rows is used if a safety margin of that size is cheap. Otherwise the free rows are read.
    """
    rows = form.sample.rows
    cheap = _CHEAP_ERROR_IF_SMOOTH if isinstance(form.loss, Squared) else _CHEAP_ERROR
    error = rows.score_error(w, offset)
    if error <= cheap * form.target_size:
        return error
    free = _free(form, alpha)
    probes = free[:: 1 + len(free) // _MAX_PROBES]
    return rows.score_error(w, offset, max_norms_of_columns(rows.take(probes))) if len(free) else 0.0


def _is_only_roundoff(form: StandardForm, w: Vector, alpha: Vector) -> bool:
    """Return whether w is too small to move any score, and no larger than the rounding error of Σαᵢyᵢxᵢ."""
    rows = form.sample.rows
    if form.constraints.h.any() or form.penalty.has_linear_term:
        return False
    if np.linalg.norm(w) > _SUM_ERROR * alpha.sum() * np.linalg.norm(rows.column_norms):
        return False
    if form.target_size:
        return bool(rows.column_norms @ np.abs(w) <= _NEGLIGIBLE_SCORE * form.target_size)
    # If all targets are 0, the scores have no scale to be compared with. So use a sharper bound on the rounding error,
    # which a huge row with α = 0 cannot inflate.
    return bool(np.linalg.norm(w) <= _SUM_ERROR * np.linalg.norm(rows.magnitudes(alpha)))


def _on_bounds(form: StandardForm, w: Vector, mu: Vector) -> Vector:
    """Change w in place so that bounds on single weights hold exactly, and return it. So w ≥ 0 gives true zeros."""
    constraints = form.constraints
    rows = np.flatnonzero(np.diff(constraints.A.indptr) == 1)
    # Two bounds on one weight may differ in their last bits. So the active bounds are imposed first, and then any bound
    # that is still violated.
    active = rows[(mu[rows] != 0) | constraints.equality[rows]]
    for turn, row in enumerate([*active, *rows]):
        entry = constraints.A.indptr[row]
        column = constraints.A.indices[entry]
        coefficient = constraints.A.data[entry]
        if turn < len(active) or coefficient * w[column] > constraints.h[row]:
            w[column] = constraints.h[row] / coefficient + 0.0  # adding 0 turns −0 into 0
    return w


def _with_nearest_offset(form: StandardForm, w: Vector, offset: float) -> tuple[Vector, float, float]:
    """Return a slightly adjusted w, its b, and a bound on the resulting error in the scores.

    The user's b is offset − w·origin. Where the origin is far from 0, b is huge, and rounding it to a float changes
    every score noticeably. Changing the last bits of a weight moves the exact b, which allows two remedies. A large
    weight, `coarse`, is stepped until the exact b falls near a float. A small weight, `fine`, absorbs what remains.
    """
    rows = form.sample.rows
    is_constrained = np.bincount(form.constraints.A.indices, minlength=len(w)) > 0
    is_adjustable = ~is_constrained & ((w != 0) | (not form.penalty.is_sparse))  # an L1 penalty's zeros must stay
    b = rows.user_offset(w, offset)
    missing = offset - rows.local_offset(w, b)
    best_w, best_b = w, b
    best_error = abs(missing)
    shifted_columns = np.flatnonzero((rows.origin != 0) & is_adjustable)
    if len(shifted_columns) == 0:
        return best_w, best_b, best_error
    sizes = np.abs(w * rows.origin)[shifted_columns]
    coarse = shifted_columns[sizes.argmax()]
    # Choose the weight that leaves the least error: its last bit's effect on b, plus its change's effect on scores.
    fine = shifted_columns[
        np.argmin(EPS * sizes + np.abs(missing * rows.column_norms[shifted_columns] / rows.origin[shifted_columns]))
    ]
    for bits in range(_MAX_LAST_BIT_STEPS):
        error_of_step = bits * EPS * abs(w[coarse]) * rows.column_norms[coarse]
        if not best_error > max(_NEGLIGIBLE_SCORE * form.target_size, error_of_step):
            break
        trial = w.copy()
        trial[coarse] *= 1 + bits * EPS
        b = rows.user_offset(trial, offset)
        trimmed = trial.copy()
        trimmed[fine] += (offset - rows.local_offset(trial, b)) / rows.origin[fine]
        for candidate in (trial, trimmed):
            error = abs(rows.local_offset(candidate, b) - offset) + np.abs(candidate - w) @ rows.column_norms
            if error < best_error:
                best_w, best_b = candidate, b
                best_error = error
    return best_w, best_b, best_error
