"""The part of a check that reads the data: margins and norms, each with its round-off."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from svm_cvx.base.arrays import Indices, Vector, terms_per_row
from svm_cvx.base.extended import Extended, matrix_times
from svm_cvx.base.roundoff import EPS, roundoff
from svm_cvx.base.segments import PerProblem
from svm_cvx.data.rows import Block, shifted
from svm_cvx.data.terms import by_row
from svm_cvx.kernels.definiteness import KERNEL_ROUNDOFF, indefinite
from svm_cvx.kernels.embedding import Embedding
from svm_cvx.kkt.feasibility import Multipliers
from svm_cvx.kkt.residuals import square
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.points import Answer

_FEW_TERMS = 1000  # support vectors, whose exact sums take about as long as their fit
_LAST_BITS = 4 * EPS  # of each α: rounding it, and balancing the signs
_REAL_REPAIR = 100 * EPS  # a larger change of α is measured; for a smaller one the triangle inequality will do
_NORM_DOUBT = 1e-6  # a ‖w‖² that is known no better than this share is summed again, more exactly
_TAIL = 4 * EPS  # for each term: the most that an extended product leaves to plain float64


@dataclass(frozen=True, eq=False)
class Measurements:
    """v is Σαᵢyᵢxᵢ − Aᵀμ, for the multipliers made feasible. Each error is how far round-off can have gone."""

    margins: Vector  # yᵢf(xᵢ)
    errors: Vector  # of the margin residuals
    w_squared: PerProblem
    w_error: PerProblem
    v_squared: PerProblem
    stationarity_residual: PerProblem  # ‖w − v‖
    stationarity_error: PerProblem
    sum_of_norms: PerProblem = 0.0  # ‖v‖ if nothing cancelled; 0 until that is measured
    v: Vector | None = None  # without a kernel
    v_errors: Vector | None = None
    squares_error: float = 0.0  # of ‖w − v‖², where that is found as ‖w‖² − 2w·v + ‖v‖²
    scaling_error: float = 0.0  # the share that α was scaled down by, for the round-off in v alone

    @classmethod
    def unknown(cls, rows: int) -> Self:
        return cls(np.full(rows, np.nan), np.full(rows, np.nan), math.nan, math.nan, math.nan, math.nan, math.nan)

    def at_zero(self) -> Self:
        """With w = 0 in place of Σαᵢyᵢφ(xᵢ), and no offset."""
        zeros, drift = (
            np.zeros(len(self.margins)),
            math.sqrt(self.w_squared + self.w_error) + self.stationarity_residual,
        )
        return replace(self, margins=zeros, errors=zeros, w_squared=0.0, w_error=0.0, stationarity_residual=drift)


def measure(form: StandardForm, answer: Answer, multipliers: Multipliers) -> Measurements:
    """In float64. A linear problem's rows all get the error that the largest values would give."""
    measured = (
        _with_kernel(form, answer, multipliers) if answer.w is None else _linear(form, answer, answer.w, multipliers)
    )
    return replace(measured, errors=with_target_errors(form, answer.epsilon, measured.errors))


def with_target_errors(
    form: StandardForm, epsilon: float, errors: Vector, terms: Indices | slice = slice(None)
) -> Vector:
    """Those of the margin residuals, from those of the scores."""
    if (of_targets := form.sample.target_errors) is not None:
        errors = errors + of_targets[terms]
    return errors + EPS * abs(epsilon) if epsilon else errors


def _linear(form: StandardForm, answer: Answer, w: Vector, multipliers: Multipliers) -> Measurements:
    rows = form.sample.rows
    offset = rows.local_offset(w, answer.b)
    margins, v = rows.margins_and_sum(w, offset, multipliers.coefficients)
    if len(multipliers.mu):
        v = v - form.constraints.A.T @ multipliers.mu
    errors = np.broadcast_to(rows.score_error(w, offset), len(margins))
    magnitudes = multipliers.total * rows.column_norms
    if np.any(form.penalty.is_equality_constrained):  # there the error is a licence too, so a rough one will not do
        magnitudes = rows.magnitudes(np.abs(multipliers.coefficients))
    w_squared, v_errors = float(w @ w), _errors_of_v(form, multipliers, magnitudes)
    drift, stationarity_error = float(np.linalg.norm(w - v)), float(np.linalg.norm(v_errors))
    w_error = roundoff(len(w)) * w_squared
    return Measurements(margins, errors, w_squared, w_error, float(v @ v), drift, stationarity_error, 0.0, v, v_errors)


def _errors_of_v(form: StandardForm, multipliers: Multipliers, magnitudes: Vector) -> Vector:
    """`magnitudes` bounds Σαᵢ|xᵢ|."""
    errors = roundoff(int(np.count_nonzero(multipliers.coefficients))) * magnitudes
    if len(mu := multipliers.mu):
        errors += roundoff(len(mu)) * (abs(form.constraints.A).T @ np.abs(mu))
    return errors


def _with_kernel(form: StandardForm, answer: Answer, multipliers: Multipliers) -> Measurements:
    sample, times = form.sample.single, form.sample.multiplicity
    embedding, parts = sample.embedding, sample.segments
    given, feasible = by_row(answer.alpha * form.signs, times), by_row(multipliers.coefficients, times)
    scores, errors = sample.sums_with_errors(given)
    norms, magnitudes = np.sqrt(np.abs(embedding.diagonal)), np.abs(given)
    reach, w_squared, w_error = parts.dot(magnitudes, norms), parts.dot(given, scores), parts.dot(magnitudes, errors)
    if np.any(w_squared < -w_error - KERNEL_ROUNDOFF * square(reach)):
        raise indefinite(f"these α give ‖w‖² = {np.min(w_squared):.3g}")
    repair = given - feasible
    drift = parts.dot(np.abs(repair), norms)
    if np.any(drift > _REAL_REPAIR * reach):
        changed = np.flatnonzero(repair)
        moved, change = embedding.take(changed), repair[changed]
        shifts, sum_errors = moved.sums_with_errors(moved, change)
        drift = np.sqrt(abs(parts.dot(change, shifts, changed)) + parts.dot(np.abs(change), sum_errors, changed))
    v_squared = np.maximum(w_squared - 2 * parts.dot(repair, scores) + square(drift), 0.0)
    b, has_sum = parts.spread(answer.b), parts.spread(parts.largest(magnitudes) > 0)
    margins = form.signs * (scores + b).repeat(times)
    errors = (errors + EPS * (np.abs(scores) + abs(b)) * has_sum).repeat(times)
    w_squared = np.maximum(w_squared, 0.0)
    return Measurements(margins, errors, w_squared, w_error, v_squared, drift, _LAST_BITS * reach, reach)


class Expansion(NamedTuple):
    """w = Σⱼ coefficientⱼ·φ(centreⱼ). The centres need not be among the sample's rows."""

    centres: Embedding
    coefficients: Vector


def measure_expansion(form: StandardForm, w: Expansion, answer: Answer, multipliers: Multipliers) -> Measurements:
    """In float64, for a w of its own beside the multipliers' v."""
    sample, times = form.sample.single, form.sample.multiplicity
    of_v = by_row(multipliers.coefficients, times)
    scores, errors = sample.embedding.sums_with_errors(*w)
    w_squared, w_error = _inner_product(w.coefficients, *w.centres.sums_with_errors(*w))
    v_squared, v_error = _inner_product(of_v, *sample.sums_with_errors(of_v))
    product, product_error = _inner_product(of_v, scores, errors)
    distance = math.sqrt(max(w_squared - 2 * product + v_squared, 0.0))
    margins = form.signs * (scores + answer.b).repeat(times)
    errors = (errors + EPS * (np.abs(scores) + abs(answer.b))).repeat(times)
    errors = with_target_errors(form, answer.epsilon, errors)
    measured = Measurements(margins, errors, max(w_squared, 0.0), w_error, max(v_squared, 0.0), distance, 0.0)
    return replace(measured, squares_error=w_error + 2 * product_error + v_error)


def _inner_product(coefficients: Vector, sums: Vector, errors: Vector) -> tuple[float, float]:
    """That of two expansions, from one's coefficients and the other's sums at those centres; and its error."""
    error = np.abs(coefficients) @ (errors + roundoff(len(sums)) * np.abs(sums))
    return float(coefficients @ sums), float(error)


def measure_precisely(
    form: StandardForm, answer: Answer, multipliers: Multipliers, measured: Measurements
) -> Measurements:
    """The same measurements, with the margins that matter summed in extended precision, each with its own error."""
    sample = form.sample
    alpha, margin_residual = (
        multipliers.coefficients * form.signs,
        form.margin_residuals(measured.margins, answer.epsilon),
    )
    rows = np.flatnonzero(~form.loss_of().settled(alpha, margin_residual, measured.errors))
    if answer.w is None:
        if has_few_terms(answer):  # then all that ‖w‖² is made of
            rows = np.union1d(rows, np.flatnonzero(answer.alpha))
        scores, errors = sample.precise_sums(rows, answer.alpha * form.signs, answer.b)
    else:
        task = partial(_precise_block, rows=rows, w=answer.w, b=answer.b, origin=sample.rows.origin)
        parts = list(sample.stored_rows.scan(task, multipliers.coefficients))
        scores, errors = np.hstack([part[0] for part in parts])
        magnitudes = np.sum([part[1] for part in parts], axis=0)
        v_errors, reach = _errors_of_v(form, multipliers, magnitudes), float(np.linalg.norm(magnitudes))
        measured = replace(
            measured, stationarity_error=float(np.linalg.norm(v_errors)), v_errors=v_errors, sum_of_norms=reach
        )
    errors = with_target_errors(form, answer.epsilon, errors, rows)
    better = errors < measured.errors[rows]
    margins, all_errors = measured.margins.copy(), measured.errors.copy()
    margins[rows[better]], all_errors[rows[better]] = (scores * form.signs[rows])[better], errors[better]
    if answer.w is None:
        w_squared = max(float(answer.alpha @ (margins - answer.b * form.signs)), 0.0)
        summing = roundoff(len(sample)) * (np.abs(margins) + abs(answer.b))
        if (w_error := float(np.abs(answer.alpha) @ (all_errors + summing))) < measured.w_error:
            v_squared = max(measured.v_squared + w_squared - measured.w_squared, 0.0)
            measured = replace(measured, w_squared=w_squared, w_error=w_error, v_squared=v_squared)
    return replace(measured, margins=margins, errors=all_errors)


def has_few_terms(answer: Answer) -> bool:
    return bool(np.count_nonzero(answer.alpha) <= _FEW_TERMS)


def _precise_block(
    block: Block, coefficients: Vector, rows: Indices, w: Vector, b: float, origin: Vector
) -> tuple[Vector, Vector]:
    """The scores of `rows` with their errors, from the values as they are given; and Σαᵢ|xᵢ − origin|."""
    X, used = block.load(block.within(rows)), np.flatnonzero(coefficients)
    scores, terms = (matrix_times(X, w) + Extended(b)).rounded, terms_per_row(X) + 1
    errors = EPS * np.abs(scores) + terms * _TAIL * roundoff(terms) * (abs(X) @ np.abs(w) + abs(b))
    errors += EPS * (abs(X) @ np.abs(w * (block.origin != 0)))  # taking a base away rounds
    return np.array([scores, errors]), abs(shifted(block.load(used), origin)).T @ np.abs(coefficients[used])


def largest_norm(form: StandardForm, answer: Answer, measured: Measurements) -> float:
    """The most that ‖w‖ can be. With a kernel and a large C, its terms cancel to a small part of their size."""
    if answer.w is not None or not measured.w_error > _NORM_DOUBT * measured.w_squared:
        return math.sqrt(measured.w_squared + measured.w_error * (answer.w is None))
    coefficients = answer.alpha * form.signs
    used = np.flatnonzero(coefficients)
    scores, errors = form.sample.precise_sums(used, coefficients)
    squared = coefficients[used] @ scores
    error = np.abs(coefficients[used]) @ (errors + roundoff(len(used)) * np.abs(scores))
    if error < math.inf and abs(squared) <= square(
        measured.stationarity_error
    ):  # no more than the last bits of α leave over
        return 0.0
    return math.sqrt(max(np.fmin(squared + error, measured.w_squared + measured.w_error), 0.0))
