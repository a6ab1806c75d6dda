"""Making multipliers feasible, and measuring how far the given multipliers and w were from feasible.

The dual objective is a lower bound only for feasible multipliers, so the gap is computed from repaired ones. The size
of each repair is recorded, and becomes the residual of a condition of its own.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from svm_cvx.base.arrays import Vector, tiles
from svm_cvx.base.roundoff import EPS
from svm_cvx.base.segments import PerProblem
from svm_cvx.data.terms import by_term
from svm_cvx.kkt.residuals import Tally, safe_ratio, safe_ratios
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.offsets import scale_down_heavier
from svm_cvx.standard.points import Answer

ROWS_AT_ONCE = 2**15  # small enough for the temporary arrays to stay in the processor's cache
_BALANCED = 2 * EPS  # an equality on α that holds to this fraction of Σα is left alone: the error bounds cover that


@dataclass(frozen=True, eq=False)
class Multipliers:
    """The feasible multipliers that a check uses, and how far from feasible the given ones were."""

    coefficients: Vector  # αᵢyᵢ
    mu: Vector
    total: PerProblem  # Σαᵢ
    outside_box: Tally  # how far each given α was outside its bounds
    equality_residuals: dict[str, PerProblem]  # the relative residuals of Σαᵢyᵢ = balance and Σαᵢ = mass, by name
    wrong_sign: float  # how far μ was below 0, as the largest of `wrong_signs`
    mass_shortfall: float  # by how much Σα is below the mass, which ν-SVR allows

    def scaled(self, factor: float) -> "Multipliers":
        return replace(self, coefficients=factor * self.coefficients, mu=factor * self.mu, total=factor * self.total)


def made_feasible(form: StandardForm, answer: Answer) -> Multipliers:
    """Return the answer's multipliers made feasible: α within its bounds and meeting its equalities, and μ ≥ 0."""
    alpha = _without_common_part(form, answer.alpha)
    offsets = form.offsets
    segments = form.sample.segments
    coefficients = np.empty(len(alpha))
    outside_box = Tally(segments)
    masses, balances = [], []  # each tile's Σα and Σαy
    largest = None
    for span in tiles(len(alpha), ROWS_AT_ONCE):
        upper = form.loss_of(span).upper
        clipped = np.minimum(np.maximum(alpha[span], 0), upper)
        [rows] = (clipped != alpha[span]).nonzero()
        if len(rows):
            # A violation is relative to the row's upper bound, or to the largest α if the bound is 0 or is larger.
            if largest is None:
                largest = np.maximum(segments.largest(np.abs(alpha)), _size_of_mu(form, answer) / len(alpha))
            widths = np.where(upper[rows] > 0, upper[rows], np.inf)
            scales = np.minimum(widths, segments.spread(largest, span.start + rows))
            outside_box.add(np.abs(clipped - alpha[span])[rows] / scales, span.start + rows)
        coefficients[span] = clipped * form.signs[span]
        masses.append(segments.sum(clipped, span))
        balances.append(segments.sum(coefficients[span], span))
    total, balance = np.add.reduce([masses, balances], axis=1)
    residuals = _equality_residuals(form, answer, total, balance)
    mass_shortfall = 0.0
    if not offsets.has_cost or form.has_tube:
        # The equalities are Σαy = 0 and, in ν-SVR, Σα ≤ mass. Scaling α down meets both, and keeps it within bounds.
        scale_down_heavier(coefficients, form.signs, total, balance * offsets.has_b, _BALANCED, segments)
        if offsets.mass:
            mass_shortfall = offsets.mass - float(np.abs(coefficients).sum())
            if mass_shortfall < -_BALANCED * total:
                coefficients *= offsets.mass / (offsets.mass - mass_shortfall)
    elif np.max([*residuals.values()]) > _BALANCED:
        # α must reach a sum that is not 0, so some entries may have to grow.
        repaired = np.abs(coefficients)
        offsets.repair(repaired, form.signs, form.loss_of().upper, _BALANCED, segments)
        coefficients = repaired * form.signs
        total = segments.sum(repaired)
    mu = answer.mu
    wrong_sign = 0.0
    if len(form.constraints):
        mu = np.maximum(answer.mu, form.constraints.lower)
        wrong_sign = float(wrong_signs(form, answer).max())
    return Multipliers(coefficients, mu, total, outside_box, residuals, wrong_sign, max(mass_shortfall, 0.0))


def _without_common_part(form: StandardForm, alpha: Vector) -> Vector:
    """Return α with min(α⁺, α⁻) subtracted from both terms of each regression row.

    The user gets only α⁺ − α⁻, so the proof must rest on that difference. Clipping each term alone could change it.
    """
    if form.sample.multiplicity == 1:
        return alpha
    return alpha - by_term(np.minimum(alpha[::2], alpha[1::2]), 2)


def unrepaired(form: StandardForm, answer: Answer) -> Multipliers:
    """Return the multipliers exactly as given. They prove no bound, and serve only to explain a failure."""
    coefficients = answer.alpha * form.signs
    residuals = _equality_residuals(form, answer, float(np.abs(coefficients).sum()), float(coefficients.sum()))
    return replace(made_feasible(form, answer), coefficients=coefficients, mu=answer.mu, equality_residuals=residuals)


def _equality_residuals(
    form: StandardForm, answer: Answer, total: PerProblem, balance: PerProblem
) -> dict[str, PerProblem]:
    """Return the relative residual of each equality that the problem puts on α. `total` is Σα, and `balance` Σαy."""
    offsets = form.offsets
    has_fixed_sums = offsets.has_cost and not form.has_tube
    scale = np.abs(offsets.right_sides).sum(axis=0) if has_fixed_sums else np.maximum(total, _size_of_mu(form, answer))
    mass = np.maximum(total, offsets.mass or 0.0) if form.has_tube else total  # in ν-SVR only an excess is a violation
    sums = {"balance": (balance, offsets.balance), "mass": (mass, offsets.mass)}
    return {
        name: safe_ratio(abs(left_side - right_side), scale)
        for name, (left_side, right_side) in sums.items()
        if right_side is not None
    }


def _size_of_mu(form: StandardForm, answer: Answer) -> float:
    """Return |h|ᵀ|μ|, the scale for errors in α when α is only noise because the constraints alone determine w.

    It has the same units as Σα, because Σα − hᵀμ is ‖w‖² at a hard margin's optimum.
    """
    return float(np.abs(form.constraints.h) @ np.abs(answer.mu))


def wrong_signs(form: StandardForm, answer: Answer) -> Vector:
    """Return what each negative μ of an inequality adds to w, relative to the terms of w = Σαᵢyᵢxᵢ − Aᵀμ."""
    constraints = form.constraints
    negative = np.maximum(constraints.lower - answer.mu, 0)
    if not negative.any():
        return negative
    assert answer.w is not None
    sizes = abs(constraints.A)
    terms = np.abs(answer.w) + np.abs(answer.alpha).sum() * form.sample.rows.column_norms + sizes.T @ np.abs(answer.mu)
    # The weight of an all-zero column has no term from the data, so it borrows the largest size among the weights.
    terms = np.where(form.sample.rows.column_norms > 0, terms, terms.max())
    return safe_ratios(negative * sizes.power(2).sum(axis=1), sizes @ terms)


def violations(form: StandardForm, answer: Answer, objective: float) -> Vector:
    """Return by how much w violates each row of Aw ≤ h, relative to that row's own terms, |a|·|w| + |h|.

    Where h = 0 those terms can all vanish, as they do in wⱼ ≥ 0 at its bound. The smallest weight that matters then
    counts as one more term: a weight that moves a score by a typical margin residual, or ‖w‖ if that is less.

    An enclosing ball is solved for w − centre. Its constraints must hold both in those coordinates and in the user's.
    """
    constraints = form.constraints
    w = answer.w
    centre = form.sample.centre
    assert w is not None
    found = _violations(form, w, constraints.h, objective)
    if centre is None or constraints.given_h is None:
        return found
    return np.maximum(found, _violations(form, centre + w, constraints.given_h, math.inf))


def _violations(form: StandardForm, w: Vector, h: Vector, objective: float) -> Vector:
    """Return the relative violations for one choice of coordinates. `objective` is an upper bound on Ω(w)."""
    constraints = form.constraints
    column_norms = form.sample.rows.column_norms
    score_scale = form.target_size or float(column_norms @ np.abs(w))
    sizes = abs(constraints.A)
    excess = constraints.A @ w - h
    size_of_w = max(float(np.linalg.norm(w)), score_scale / column_norms.max())
    size_of_w = min(size_of_w, form.penalty.largest_norm(objective))
    # `column_norms` are those of the shifted rows. Adding the origin bounds the columns as the user gave them.
    least_weights = np.fmin(score_scale / (column_norms + np.abs(form.sample.rows.origin)), size_of_w)
    least_terms = np.full(len(constraints), np.inf)
    row_of_entry = np.repeat(np.arange(len(constraints)), np.diff(sizes.indptr))
    np.minimum.at(least_terms, row_of_entry, sizes.data * least_weights[sizes.indices])
    scales = sizes @ np.abs(w) + np.where(h == 0, least_terms, np.abs(h))
    return safe_ratios(np.where(constraints.equality, np.abs(excess), np.maximum(excess, 0)), scales)
