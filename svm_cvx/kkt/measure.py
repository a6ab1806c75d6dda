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
_NORM_ACCURACY = 1e-6  # a ‖w‖² that is known no better than this relative error is summed again, more exactly
_TAIL = 4 * EPS  # for each term: the most that an extended product leaves to ordinary float64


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
    scaling_error: float = 0.0  # the fraction by which α was scaled down only because of the round-off in v

    @classmethod
    def unknown(cls, rows: int) -> Self:
        return cls(np.full(rows, np.nan), np.full(rows, np.nan), math.nan, math.nan, math.nan, math.nan, math.nan)

    def at_zero(self) -> Self:
        """The measurements with w = 0 in place of Σαᵢyᵢφ(xᵢ), and no offset."""
        zeros = np.zeros(len(self.margins))
        norm_of_v = math.sqrt(self.w_squared + self.w_error) + self.stationarity_residual
        return replace(self, margins=zeros, errors=zeros, w_squared=0.0, w_error=0.0, stationarity_residual=norm_of_v)


def measure(form: StandardForm, answer: Answer, multipliers: Multipliers) -> Measurements:
    """Measure the answer in float64. A linear problem's rows all get the error that the largest values would give."""
    measured = (
        _with_kernel(form, answer, multipliers) if answer.w is None else _linear(form, answer, answer.w, multipliers)
    )
    errors = with_target_errors(form, answer.epsilon, measured.errors)
    return measured if errors is measured.errors else replace(measured, errors=errors)


def with_target_errors(
    form: StandardForm, epsilon: PerProblem, errors: Vector, terms: Indices | slice = slice(None)
) -> Vector:
    """The rounding errors of the margin residuals, from those of the scores."""
    if (of_targets := form.sample.target_errors) is not None:
        errors = errors + of_targets[terms]
    return errors + EPS * form.sample.segments.spread(abs(epsilon), terms) if form.offsets.has_epsilon else errors


def _linear(form: StandardForm, answer: Answer, w: Vector, multipliers: Multipliers) -> Measurements:
    rows = form.sample.rows
    offset = rows.local_offset(w, answer.b)
    margins, v = rows.margins_and_sum(w, offset, multipliers.coefficients)
    if len(multipliers.mu):
        v = v - form.constraints.A.T @ multipliers.mu
    errors = np.broadcast_to(rows.score_error(w, offset), len(margins))
    magnitudes = multipliers.total * rows.column_norms
    if np.any(form.penalty.is_equality_constrained):
        # The error of v is then also the tolerance on those equalities, so a rough bound would accept too much.
        magnitudes = rows.magnitudes(np.abs(multipliers.coefficients))
    w_squared = float(w @ w)
    v_errors = _errors_of_v(form, multipliers, magnitudes)
    stationarity_residual = float(np.linalg.norm(w - v))
    stationarity_error = float(np.linalg.norm(v_errors))
    w_error = roundoff(len(w)) * w_squared
    return Measurements(
        margins, errors, w_squared, w_error, float(v @ v), stationarity_residual, stationarity_error, 0.0, v, v_errors
    )


def _errors_of_v(form: StandardForm, multipliers: Multipliers, magnitudes: Vector) -> Vector:
    """The rounding error of each entry of v. `magnitudes` bounds Σαᵢ|xᵢ|."""
    errors = roundoff(int(np.count_nonzero(multipliers.coefficients))) * magnitudes
    if len(mu := multipliers.mu):
        errors += roundoff(len(mu)) * (abs(form.constraints.A).T @ np.abs(mu))
    return errors


def _with_kernel(form: StandardForm, answer: Answer, multipliers: Multipliers) -> Measurements:
    sample, times = form.sample.single, form.sample.multiplicity
    embedding = sample.embedding
    segments = sample.segments
    given, feasible = by_row(answer.alpha * form.signs, times), by_row(multipliers.coefficients, times)
    scores, errors = sample.sums_with_errors(given)
    norms = np.sqrt(np.abs(embedding.diagonal))
    magnitudes = np.abs(given)
    sum_of_norms = segments.dot(magnitudes, norms)
    w_squared = segments.dot(given, scores)
    w_error = segments.dot(magnitudes, errors)
    if np.count_nonzero(w_squared < -w_error - KERNEL_ROUNDOFF * square(sum_of_norms)):
        raise indefinite(f"these α give ‖w‖² = {np.min(w_squared):.3g}")
    repair = given - feasible
    stationarity_residual = segments.dot(np.abs(repair), norms)
    if np.count_nonzero(stationarity_residual > _REAL_REPAIR * sum_of_norms):
        changed = np.flatnonzero(repair)
        moved, change = embedding.take(changed), repair[changed]
        shifts, sum_errors = moved.sums_with_errors(moved, change)
        squared = abs(segments.dot(change, shifts, changed)) + segments.dot(np.abs(change), sum_errors, changed)
        stationarity_residual = np.sqrt(squared)
    v_squared = np.maximum(w_squared - 2 * segments.dot(repair, scores) + square(stationarity_residual), 0.0)
    b = segments.spread(answer.b)
    has_sum = segments.spread(segments.largest(magnitudes) > 0)
    margins = form.signs * (scores + b).repeat(times)
    errors = (errors + EPS * (np.abs(scores) + abs(b)) * has_sum).repeat(times)
    w_squared = np.maximum(w_squared, 0.0)
    return Measurements(
        margins, errors, w_squared, w_error, v_squared, stationarity_residual, _LAST_BITS * sum_of_norms, sum_of_norms
    )


class Expansion(NamedTuple):
    """w = Σⱼ coefficientⱼ·φ(centreⱼ). The centres need not be among the sample's rows."""

    centres: Embedding
    coefficients: Vector


def measure_expansion(form: StandardForm, w: Expansion, answer: Answer, multipliers: Multipliers) -> Measurements:
    """Measure in float64 a w that has its own expansion, and so can differ from the multipliers' v."""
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
    """The inner product of two expansions, and its error. `sums` are the second's values at the first's centres."""
    error = np.abs(coefficients) @ (errors + roundoff(len(sums)) * np.abs(sums))
    return float(coefficients @ sums), float(error)


def measure_precisely(
    form: StandardForm, answer: Answer, multipliers: Multipliers, measured: Measurements
) -> Measurements:
    """The same measurements, with the margins that matter summed in extended precision, each with its own error."""
    sample = form.sample
    alpha = multipliers.coefficients * form.signs
    margin_residual = form.margin_residuals(measured.margins, answer.epsilon)
    rows = np.flatnonzero(~form.loss_of().settled(alpha, margin_residual, measured.errors))
    if answer.w is None:
        if has_few_terms(answer):  # then all that ‖w‖² is made of
            rows = np.union1d(rows, np.flatnonzero(answer.alpha))
        scores, errors = sample.precise_sums(rows, answer.alpha * form.signs, answer.b)
    else:
        task = partial(_precise_block, rows=rows, w=answer.w, b=answer.b, origin=sample.rows.origin)
        by_block = list(sample.stored_rows.scan(task, multipliers.coefficients))
        scores, errors = np.hstack([result[0] for result in by_block])
        magnitudes = np.sum([result[1] for result in by_block], axis=0)
        v_errors = _errors_of_v(form, multipliers, magnitudes)
        sum_of_norms = float(np.linalg.norm(magnitudes))
        measured = replace(
            measured, stationarity_error=float(np.linalg.norm(v_errors)), v_errors=v_errors, sum_of_norms=sum_of_norms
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
    errors += EPS * (abs(X) @ np.abs(w * (block.origin != 0)))  # subtracting the centre rounds
    return np.array([scores, errors]), abs(shifted(block.load(used), origin)).T @ np.abs(coefficients[used])


def largest_norm(form: StandardForm, answer: Answer, measured: Measurements) -> float:
    """The most that ‖w‖ can be. With a kernel and a large C, its terms cancel to a small part of their size."""
    if answer.w is not None or not measured.w_error > _NORM_ACCURACY * measured.w_squared:
        return math.sqrt(measured.w_squared + measured.w_error * (answer.w is None))
    coefficients = answer.alpha * form.signs
    used = np.flatnonzero(coefficients)
    squared, error = _inner_product(coefficients[used], *form.sample.precise_sums(used, coefficients))
    if error < math.inf and abs(squared) <= square(measured.stationarity_error):
        return 0.0  # the last bits of α can account for all of it
    return math.sqrt(max(np.fmin(squared + error, measured.w_squared + measured.w_error), 0.0))
