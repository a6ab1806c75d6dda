"""How far multipliers are from feasible, the feasible ones next to them, and how far w is from Aw ≤ h."""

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

ROWS_AT_ONCE = 2**15  # so that the temporary arrays stay in the cache, whatever the sample's size
_BALANCED = 2 * EPS  # relative to Σα: the rounding-error bounds cover an imbalance this small


@dataclass(frozen=True, eq=False)
class Multipliers:
    """The multipliers that a check uses, and what was wrong with those given."""

    coefficients: Vector  # αᵢyᵢ
    mu: Vector
    total: PerProblem  # Σαᵢ
    outside_box: Tally
    misses: dict[str, PerProblem]  # of the equalities "balance" and "mass", relative to Σαᵢ
    wrong_sign: float  # the largest of `wrong_signs`: how far μ is below 0, in relative terms
    unspent: float  # of the mass, where α may leave some

    def scaled(self, factor: float) -> "Multipliers":
        return replace(self, coefficients=factor * self.coefficients, mu=factor * self.mu, total=factor * self.total)


def made_feasible(form: StandardForm, answer: Answer) -> Multipliers:
    """α clipped to its box and brought to its sums, and μ ≥ 0. Only then is D a bound."""
    alpha = _netted(form, answer.alpha)
    offsets = form.offsets
    segments = form.sample.segments
    coefficients = np.empty(len(alpha))
    outside_box = Tally(segments)
    masses, balances = [], []
    largest = None
    for span in tiles(len(alpha), ROWS_AT_ONCE):
        upper = form.loss_of(span).upper
        clipped = np.minimum(np.maximum(alpha[span], 0), upper)
        if len(rows := (clipped != alpha[span]).nonzero()[0]):
            # A violation is relative to the row's own box, unless that is empty or far wider than any α.
            if largest is None:
                largest = np.maximum(segments.largest(np.abs(alpha)), _mass_of_mu(form, answer) / len(alpha))
            widths = np.where(upper[rows] > 0, upper[rows], np.inf)
            scales = np.minimum(widths, segments.spread(largest, span.start + rows))
            outside_box.add(np.abs(clipped - alpha[span])[rows] / scales, span.start + rows)
        coefficients[span] = clipped * form.signs[span]
        masses.append(segments.sum(clipped, span))
        balances.append(segments.sum(coefficients[span], span))
    total, balance = np.add.reduce([masses, balances], axis=1)
    misses = _misses(form, answer, total, balance)
    unspent = 0.0
    if not offsets.has_cost or form.has_tube:
        scale_down_heavier(coefficients, form.signs, total, balance * offsets.has_b, _BALANCED, segments)
        if offsets.mass:
            unspent = offsets.mass - float(np.abs(coefficients).sum())
            coefficients *= offsets.mass / (offsets.mass - unspent) if unspent < -_BALANCED * total else 1.0
    elif np.max([*misses.values()]) > _BALANCED:
        repaired = np.abs(coefficients)
        offsets.repair(repaired, form.signs, form.loss_of().upper, _BALANCED, segments)
        coefficients, total = repaired * form.signs, segments.sum(repaired)
    mu, wrong_sign = answer.mu, 0.0
    if len(form.constraints):
        mu = np.maximum(answer.mu, form.constraints.lower)
        wrong_sign = float(wrong_signs(form, answer).max())
    return Multipliers(coefficients, mu, total, outside_box, misses, wrong_sign, max(unspent, 0.0))


def _netted(form: StandardForm, alpha: Vector) -> Vector:
    """A row with two terms publishes α⁺ − α⁻, so that must be the proof. Repairing each term would change it."""
    return alpha if form.sample.multiplicity == 1 else alpha - by_term(np.minimum(alpha[::2], alpha[1::2]), 2)


def unrepaired(form: StandardForm, answer: Answer) -> Multipliers:
    """The multipliers as they are given."""
    coefficients = answer.alpha * form.signs
    misses = _misses(form, answer, float(np.abs(coefficients).sum()), float(coefficients.sum()))
    return replace(made_feasible(form, answer), coefficients=coefficients, mu=answer.mu, misses=misses)


def _misses(form: StandardForm, answer: Answer, total: PerProblem, balance: PerProblem) -> dict[str, PerProblem]:
    offsets = form.offsets
    has_fixed_sums = offsets.has_cost and not form.has_tube
    scale = np.abs(offsets.right_sides).sum(axis=0) if has_fixed_sums else np.maximum(total, _mass_of_mu(form, answer))
    mass = np.maximum(total, offsets.mass or 0.0) if form.has_tube else total
    sums = {"balance": (balance, offsets.balance), "mass": (mass, offsets.mass)}
    return {
        name: safe_ratio(abs(found - right_side), scale)
        for name, (found, right_side) in sums.items()
        if right_side is not None
    }


def _mass_of_mu(form: StandardForm, answer: Answer) -> float:
    """|h|ᵀ|μ|, which gives α a scale where the constraints alone determine w and α is only noise.

    The two are comparable because Σα − hᵀμ is ‖w‖² at a hard margin's optimum.
    """
    return float(np.abs(form.constraints.h) @ np.abs(answer.mu))


def wrong_signs(form: StandardForm, answer: Answer) -> Vector:
    """For each inequality, what a negative μ adds to w, relative to the terms in w = Σαᵢyᵢxᵢ − Aᵀμ."""
    constraints = form.constraints
    negative = np.maximum(constraints.lower - answer.mu, 0)
    if not negative.any():
        return negative
    assert answer.w is not None
    sizes = abs(constraints.A)
    terms = np.abs(answer.w) + np.abs(answer.alpha).sum() * form.sample.rows.column_norms + sizes.T @ np.abs(answer.mu)
    # Nothing acts on the weight of an empty column, so there the others set the size.
    terms = np.where(form.sample.rows.column_norms > 0, terms, terms.max())
    return safe_ratios(negative * sizes.power(2).sum(axis=1), sizes @ terms)


def violations(form: StandardForm, answer: Answer, objective: float) -> Vector:
    """By how much w breaks each row of Aw ≤ h, relative to that row's own terms.

    Those of a row with h = 0 may all vanish, as in wⱼ ≥ 0 at its bound. So there the least weight that
    matters counts as a term: one that moves a score by a typical margin residual, or is as large as w,
    whichever is less.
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
    constraints = form.constraints
    column_norms = form.sample.rows.column_norms
    score_scale = form.target_size or float(column_norms @ np.abs(w))
    sizes = abs(constraints.A)
    excess = constraints.A @ w - h
    size_of_w = min(
        max(float(np.linalg.norm(w)), score_scale / column_norms.max()), form.penalty.largest_norm(objective)
    )
    # Column norms are measured from the rows' origin, but a weight moves a score by its column as given.
    least_weights = np.fmin(score_scale / (column_norms + np.abs(form.sample.rows.origin)), size_of_w)
    least_terms = np.full(len(constraints), np.inf)
    owners = np.repeat(np.arange(len(constraints)), np.diff(sizes.indptr))
    np.minimum.at(least_terms, owners, sizes.data * least_weights[sizes.indices])
    scales = sizes @ np.abs(w) + np.where(h == 0, least_terms, np.abs(h))
    return safe_ratios(np.where(constraints.equality, np.abs(excess), np.maximum(excess, 0)), scales)
