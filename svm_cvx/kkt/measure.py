"""The part of a check that reads the data. It computes margins and norms, each with a bound on its rounding error.

Every error bound has the same form: `roundoff(n)` for a sum of n products, times the sum of the products' magnitudes.
"""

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
from svm_cvx.data.terms import by_row, by_term
from svm_cvx.kernels.definiteness import KERNEL_ROUNDOFF, indefinite
from svm_cvx.kernels.embedding import Embedding
from svm_cvx.kkt.feasibility import Multipliers
from svm_cvx.kkt.residuals import square
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.points import Answer

_FEW_TERMS = 1000  # for up to this many support vectors, extended precision takes about as long as the fit did
_ALPHA_ROUNDOFF = 4 * EPS  # the relative error of each α from rounding it, and from making Σαy = 0
_NEGLIGIBLE_REPAIR = 100 * EPS  # a smaller relative change of α is bounded by the triangle inequality, not measured
_NORM_ACCURACY = 1e-6  # a ‖w‖² with a larger relative error is summed again in extended precision
# An extended-precision dot product sums a small remainder in plain float64. Relative to the products' magnitudes, the
# remainder is at most this number times the count of products.
_TAIL = 4 * EPS


@dataclass(frozen=True, eq=False)
class Measurements:
    """What a check needs to know of the data. v is Σαᵢyᵢxᵢ − Aᵀμ, for the multipliers after they were made feasible.

    Each field with "error" in its name is a bound on a rounding error.
    """

    margins: Vector  # yᵢf(xᵢ)
    errors: Vector  # of each margin residual
    w_squared: PerProblem  # ‖w‖²
    w_error: PerProblem  # of ‖w‖²
    v_squared: PerProblem  # ‖v‖²
    stationarity_residual: PerProblem  # ‖w − v‖
    stationarity_error: PerProblem  # of ‖w − v‖
    sum_of_norms: PerProblem = 0.0  # what ‖v‖ would be if no terms cancelled; 0 if it has not been measured
    v: Vector | None = None  # None with a kernel
    v_errors: Vector | None = None  # of each entry of v
    squares_error: float = 0.0  # of ‖w − v‖², where that is computed as ‖w‖² − 2w·v + ‖v‖²
    scaling_error: float = 0.0  # the fraction by which α was scaled down only because of the rounding error in v

    @classmethod
    def unknown(cls, rows: int) -> Self:
        """Return measurements that are all NaN, for a point that cannot be measured."""
        return cls(np.full(rows, np.nan), np.full(rows, np.nan), math.nan, math.nan, math.nan, math.nan, math.nan)

    def at_zero(self) -> Self:
        """Return the measurements of the point w = 0, b = 0, with the same multipliers.

        ‖0 − v‖ is at most ‖w‖ + ‖w − v‖ for the measured w, by the triangle inequality.
        """
        zeros = np.zeros(len(self.margins))
        norm_of_v = math.sqrt(self.w_squared + self.w_error) + self.stationarity_residual
        return replace(self, margins=zeros, errors=zeros, w_squared=0.0, w_error=0.0, stationarity_residual=norm_of_v)


def measure(form: StandardForm, answer: Answer, multipliers: Multipliers) -> Measurements:
    """Measure the answer in float64. Linear rows all share one error bound, from each column's largest entry."""
    if answer.w is None:
        measured = _measure_with_kernel(form, answer, multipliers)
    else:
        measured = _measure_linear(form, answer, answer.w, multipliers)
    errors = with_target_errors(form, answer.epsilon, measured.errors)
    return measured if errors is measured.errors else replace(measured, errors=errors)


def with_target_errors(
    form: StandardForm, epsilon: PerProblem, errors: Vector, terms: Indices | slice = slice(None)
) -> Vector:
    """Return the error bounds of the margin residuals: those of the scores, plus those of the targets and of ε."""
    target_errors = form.sample.target_errors
    if target_errors is not None:
        errors = errors + target_errors[terms]
    if form.offsets.has_epsilon:
        errors = errors + EPS * form.sample.segments.spread(abs(epsilon), terms)
    return errors


def _measure_linear(form: StandardForm, answer: Answer, w: Vector, multipliers: Multipliers) -> Measurements:
    """Measure an explicit w, with one pass over the rows for both the margins and v."""
    rows = form.sample.rows
    offset = rows.local_offset(w, answer.b)
    margins, v = rows.margins_and_sum(w, offset, multipliers.coefficients)
    if len(multipliers.mu):
        v = v - form.constraints.A.T @ multipliers.mu
    errors = np.broadcast_to(rows.score_error(w, offset), len(margins))
    magnitudes = multipliers.total * rows.column_norms  # Σαᵢ|xᵢⱼ| ≤ Σαᵢ·maxᵢ|xᵢⱼ|, which needs no further pass
    if np.any(form.penalty.is_equality_constrained):
        # The error bound of v is then also the tolerance on some equalities, so a loose bound would accept too much.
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
    """Return a bound on the rounding error of each entry of v. `magnitudes` is an upper bound on Σαᵢ|xᵢ|."""
    errors = roundoff(int(np.count_nonzero(multipliers.coefficients))) * magnitudes
    mu = multipliers.mu
    if len(mu):
        errors += roundoff(len(mu)) * (abs(form.constraints.A).T @ np.abs(mu))
    return errors


def _measure_with_kernel(form: StandardForm, answer: Answer, multipliers: Multipliers) -> Measurements:
    """Measure an answer whose w is Σαᵢyᵢφ(xᵢ) for the α as given, since that is the w that predicts.

    v is the same sum for the feasible α. So w − v comes only from the repair of α, and is usually 0.
    """
    sample = form.sample.single
    multiplicity = form.sample.multiplicity
    embedding = sample.embedding
    segments = sample.segments
    given = by_row(answer.alpha * form.signs, multiplicity)
    feasible = by_row(multipliers.coefficients, multiplicity)

    scores, errors = sample.sums_with_errors(given)
    norms = np.sqrt(np.abs(embedding.diagonal))
    magnitudes = np.abs(given)
    sum_of_norms = segments.dot(magnitudes, norms)
    w_squared = segments.dot(given, scores)
    w_error = segments.dot(magnitudes, errors)
    if np.count_nonzero(w_squared < -w_error - KERNEL_ROUNDOFF * square(sum_of_norms)):
        raise indefinite(f"these α give ‖w‖² = {np.min(w_squared):.3g}")

    repair = given - feasible
    distance = segments.dot(np.abs(repair), norms)  # at least ‖w − v‖, by the triangle inequality
    if np.count_nonzero(distance > _NEGLIGIBLE_REPAIR * sum_of_norms):
        changed = np.flatnonzero(repair)
        changed_rows = embedding.take(changed)
        change = repair[changed]
        sums, sum_errors = changed_rows.sums_with_errors(changed_rows, change)
        squared = abs(segments.dot(change, sums, changed)) + segments.dot(np.abs(change), sum_errors, changed)
        distance = np.sqrt(squared)
    # ‖v‖² = ‖w‖² − 2w·(w − v) + ‖w − v‖², which needs no further kernel values.
    v_squared = np.maximum(w_squared - 2 * segments.dot(repair, scores) + square(distance), 0.0)

    b = segments.spread(answer.b)
    margins = form.signs * by_term(scores + b, multiplicity)
    has_support = segments.spread(segments.largest(magnitudes) > 0)  # if α = 0, every score is exactly b
    errors = by_term(errors + EPS * (np.abs(scores) + abs(b)) * has_support, multiplicity)
    w_squared = np.maximum(w_squared, 0.0)
    distance_error = _ALPHA_ROUNDOFF * sum_of_norms
    return Measurements(margins, errors, w_squared, w_error, v_squared, distance, distance_error, sum_of_norms)


class Expansion(NamedTuple):
    """w = Σⱼ coefficientⱼ·φ(centreⱼ). The centres need not be among the sample's rows."""

    centres: Embedding
    coefficients: Vector


def measure_expansion(form: StandardForm, w: Expansion, answer: Answer, multipliers: Multipliers) -> Measurements:
    """Measure in float64 a w that has its own expansion, and so can differ from the multipliers' v."""
    sample = form.sample.single
    multiplicity = form.sample.multiplicity
    v_coefficients = by_row(multipliers.coefficients, multiplicity)
    scores, errors = sample.embedding.sums_with_errors(*w)
    w_squared, w_error = _inner_product(w.coefficients, *w.centres.sums_with_errors(*w))
    v_squared, v_error = _inner_product(v_coefficients, *sample.sums_with_errors(v_coefficients))
    product, product_error = _inner_product(v_coefficients, scores, errors)
    distance = math.sqrt(max(w_squared - 2 * product + v_squared, 0.0))
    margins = form.signs * by_term(scores + answer.b, multiplicity)
    errors = by_term(errors + EPS * (np.abs(scores) + abs(answer.b)), multiplicity)
    errors = with_target_errors(form, answer.epsilon, errors)
    measured = Measurements(margins, errors, max(w_squared, 0.0), w_error, max(v_squared, 0.0), distance, 0.0)
    return replace(measured, squares_error=w_error + 2 * product_error + v_error)


def _inner_product(coefficients: Vector, sums: Vector, errors: Vector) -> tuple[float, float]:
    """Return the inner product of two kernel expansions, and a bound on its rounding error.

    `coefficients` belong to the first expansion. `sums` are the second one's values at the first one's centres, and
    `errors` are their error bounds.
    """
    error = np.abs(coefficients) @ (errors + roundoff(len(sums)) * np.abs(sums))
    return float(coefficients @ sums), float(error)


def measure_precisely(
    form: StandardForm, answer: Answer, multipliers: Multipliers, measured: Measurements
) -> Measurements:
    """Return the measurements with the uncertain margins computed again in extended precision.

    A margin is uncertain if its error can affect the gap. A new value replaces the old only if its bound is smaller.
    """
    sample = form.sample
    alpha = multipliers.coefficients * form.signs
    margin_residual = form.margin_residuals(measured.margins, answer.epsilon)
    rows = np.flatnonzero(~form.loss_of().settled(alpha, margin_residual, measured.errors))
    if answer.w is None:
        if has_few_terms(answer):  # ‖w‖² is a sum over all support vectors, so this makes it precise too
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
    margins = measured.margins.copy()
    margins[rows[better]] = (scores * form.signs[rows])[better]
    all_errors = measured.errors.copy()
    all_errors[rows[better]] = errors[better]
    if answer.w is None:  # ‖w‖² = Σαᵢyᵢ(f(xᵢ) − b), so better margins give a better norm
        w_squared = max(float(answer.alpha @ (margins - answer.b * form.signs)), 0.0)
        summation_errors = roundoff(len(sample)) * (np.abs(margins) + abs(answer.b))
        w_error = float(np.abs(answer.alpha) @ (all_errors + summation_errors))
        if w_error < measured.w_error:
            v_squared = max(measured.v_squared + w_squared - measured.w_squared, 0.0)
            measured = replace(measured, w_squared=w_squared, w_error=w_error, v_squared=v_squared)
    return replace(measured, margins=margins, errors=all_errors)


def has_few_terms(answer: Answer) -> bool:
    """Return whether the support vectors are few enough for their kernel sums to be cheap in extended precision."""
    return bool(np.count_nonzero(answer.alpha) <= _FEW_TERMS)


def _precise_block(
    block: Block, coefficients: Vector, rows: Indices, w: Vector, b: float, origin: Vector
) -> tuple[Vector, Vector]:
    """Return the scores of this block's `rows` stacked on their error bounds, and the block's part of Σαᵢ|xᵢ − origin|.

    The scores are computed in extended precision from the rows as the user gave them, without the shift to `origin`.
    """
    X = block.load(block.within(rows))
    used = np.flatnonzero(coefficients)
    scores = (matrix_times(X, w) + Extended(b)).rounded
    terms = terms_per_row(X) + 1
    # The errors are those of the last rounding to float64, and of the small part of the sum that float64 carries.
    errors = EPS * np.abs(scores) + terms * _TAIL * roundoff(terms) * (abs(X) @ np.abs(w) + abs(b))
    errors += EPS * (abs(X) @ np.abs(w * (block.origin != 0)))  # an enclosing ball's rows were rounded when centred
    return np.array([scores, errors]), abs(shifted(block.load(used), origin)).T @ np.abs(coefficients[used])


def largest_norm(form: StandardForm, answer: Answer, measured: Measurements) -> float:
    """Return an upper bound on ‖w‖.

    With a kernel and a large C, the terms of ‖w‖² cancel to a small part of their size. It is then summed again in
    extended precision.
    """
    if answer.w is not None:
        return math.sqrt(measured.w_squared)
    if not measured.w_error > _NORM_ACCURACY * measured.w_squared:
        return math.sqrt(measured.w_squared + measured.w_error)
    coefficients = answer.alpha * form.signs
    used = np.flatnonzero(coefficients)
    squared, error = _inner_product(coefficients[used], *form.sample.precise_sums(used, coefficients))
    if error < math.inf and abs(squared) <= square(measured.stationarity_error):
        return 0.0  # the rounding of α alone can account for all of w
    return math.sqrt(max(np.fmin(squared + error, measured.w_squared + measured.w_error), 0.0))
