"""The last bits of a solution, chosen so that round-off does not spoil its certificate."""

from dataclasses import replace

import numpy as np

from svm_cvx.backends.safety_margin import safety_margin
from svm_cvx.base.arrays import Indices, Vector, max_norms_of_columns
from svm_cvx.base.roundoff import EPS
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.losses import Squared
from svm_cvx.standard.points import Answer, Iterate

_CHEAP_ERROR = 1e-12  # a safety margin for this error costs about the same fraction of the objective
_CHEAP_ERROR_IF_SMOOTH = 1e-10  # without a kink in the loss, it costs only about its square
_MOST_PROBES = 5000  # free rows, whose sizes stand for those of all
_NO_SCORE = 1e-13  # of a typical margin residual: a few hundred roundings, which no tolerance can see
_SUM_ERROR = 8 * EPS  # of Σαᵢyᵢxᵢ, relative to its terms' sizes
_STRETCHES = 4  # tries, each of which at least doubles the safety margin
_MOST_BITS = 256  # steps of a weight's last bit, to bring b near a float
_OVER_LOSS = 4  # the safety margin, over what rounding b takes from the scores


def rounded(form: StandardForm, iterate: Iterate) -> Answer:
    """The answer, with the rows that are on the margin moved beyond it by the safety margin."""
    w = iterate.w
    if w is None or not np.isfinite(w).all():
        return iterate.answer(form)
    if _is_only_roundoff(form, w, iterate.alpha):
        w = np.zeros(len(w))
        iterate = replace(iterate, w=w)
        if form.target_size == 0:  # the offsets are as small as w
            iterate = replace(iterate, offset=0.0, epsilon=0.0)
    safety = float(safety_margin(_marginal_error(form, w, iterate.offset, iterate.alpha))) if w.any() else 0.0
    if form.is_margin_problem:
        return _stretched(form, iterate, w, safety)
    iterate = replace(iterate, w=_on_bounds(form, w.copy(), iterate.mu))
    if (errors := form.sample.target_errors) is not None and len(free := _free(form, iterate.alpha)):
        safety += float(safety_margin(errors[free].max()))
    if (base := form.sample.centre) is not None:  # adding it rounds w
        safety += EPS * float(np.abs(base) @ form.sample.rows.column_norms)
    if form.offsets.has_epsilon and not (form.has_tube and iterate.epsilon <= 0):  # a closed tube stays closed
        iterate = replace(iterate, epsilon=iterate.epsilon + safety + 4 * EPS * abs(iterate.epsilon))
    elif form.offsets.balance:
        iterate = replace(iterate, offset=iterate.offset + safety)
    answer = iterate.answer(form)
    assert answer.w is not None
    w, b, _ = _with_nearest_offset(form, answer.w, iterate.offset)
    return replace(answer, w=w, b=b)


def _stretched(form: StandardForm, iterate: Iterate, w: Vector, safety: float) -> Answer:
    for _ in range(_STRETCHES):
        stretched = _on_bounds(form, (1 + safety) * w, iterate.mu)
        nudged, b, lost = _with_nearest_offset(form, stretched, (1 + safety) * iterate.offset)
        if lost <= safety / _OVER_LOSS:
            break
        safety = max(_OVER_LOSS * lost, 2 * safety)
    return Answer(nudged, b, iterate.alpha, iterate.mu)


def _free(form: StandardForm, alpha: Vector) -> Indices:
    return np.flatnonzero((alpha > 0) & (alpha < form.loss_of().upper))


def _marginal_error(form: StandardForm, w: Vector, offset: float, alpha: Vector) -> float:
    """The round-off in the scores on the margin. The bound for all rows will do, unless it is costly."""
    rows = form.sample.rows
    cheap = _CHEAP_ERROR_IF_SMOOTH if isinstance(form.loss, Squared) else _CHEAP_ERROR
    if (error := rows.score_error(w, offset)) <= cheap * form.target_size:
        return error
    free = _free(form, alpha)
    probes = free[:: 1 + len(free) // _MOST_PROBES]
    return rows.score_error(w, offset, max_norms_of_columns(rows.take(probes))) if len(free) else 0.0


def _is_only_roundoff(form: StandardForm, w: Vector, alpha: Vector) -> bool:
    """Whether w moves no score, and is no more than the error of Σαᵢyᵢxᵢ."""
    rows = form.sample.rows
    if (
        form.constraints.h.any()
        or form.penalty.has_linear_term
        or np.linalg.norm(w) > _SUM_ERROR * alpha.sum() * np.linalg.norm(rows.column_norms)
    ):
        return False
    if form.target_size:
        return bool(rows.column_norms @ np.abs(w) <= _NO_SCORE * form.target_size)
    # Without targets no score is small in itself. So a huge row that is no support vector must have no say.
    return bool(np.linalg.norm(w) <= _SUM_ERROR * np.linalg.norm(rows.magnitudes(alpha)))


def _on_bounds(form: StandardForm, w: Vector, mu: Vector) -> Vector:
    """Constraints on single weights hold exactly, so that w ≥ 0 gives true zeros."""
    constraints = form.constraints
    rows = np.flatnonzero(np.diff(constraints.A.indptr) == 1)
    # Two bounds on a weight may differ in their last bits. So the active ones come first, and then any that is broken.
    active = rows[(mu[rows] != 0) | constraints.equality[rows]]
    for turn, row in enumerate([*active, *rows]):
        column, a = constraints.A.indices[constraints.A.indptr[row]], constraints.A.data[constraints.A.indptr[row]]
        if turn < len(active) or a * w[column] > constraints.h[row]:
            w[column] = constraints.h[row] / a + 0.0
    return w


def _with_nearest_offset(form: StandardForm, w: Vector, offset: float) -> tuple[Vector, float, float]:
    """w, b, and what rounding b took from the scores.

    Far from the origin b is huge and its last bit is coarse. Changing the last bits of a weight moves the
    exact b: a small weight can take up the rounding, and a large one can be stepped until b falls on a float.
    """
    rows, is_constrained = form.sample.rows, np.bincount(form.constraints.A.indices, minlength=len(w)) > 0
    b, adjustable = rows.user_offset(w, offset), ~is_constrained & ((w != 0) | (not form.penalty.is_sparse))
    missing = offset - rows.local_offset(w, b)
    best, far = (w, b, abs(missing)), np.flatnonzero((rows.origin != 0) & adjustable)
    if len(far) == 0:
        return best
    sizes = np.abs(w * rows.origin)[far]
    coarse = far[sizes.argmax()]
    fine = far[np.argmin(EPS * sizes + np.abs(missing * rows.column_norms[far] / rows.origin[far]))]
    for bits in range(_MOST_BITS):
        if not best[2] > max(_NO_SCORE * form.target_size, bits * EPS * abs(w[coarse]) * rows.column_norms[coarse]):
            break
        trial = w.copy()
        trial[coarse] *= 1 + bits * EPS
        b = rows.user_offset(trial, offset)
        trimmed = trial.copy()
        trimmed[fine] += (offset - rows.local_offset(trial, b)) / rows.origin[fine]
        for each in (trial, trimmed):
            lost = abs(rows.local_offset(each, b) - offset) + np.abs(each - w) @ rows.column_norms
            if lost < best[2]:
                best = each, b, lost
    return best
