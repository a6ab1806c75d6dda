"""Bringing v = Σαᵢyᵢxᵢ − Aᵀμ into the domain of Ω*, outside which the dual objective is −inf.

Ω* is the conjugate of the penalty Ω(w) = l1·‖w‖₁ + l2·½‖w‖² + linear·w. Only weights without an l2 term restrict its
domain: each requires |vⱼ − linearⱼ| ≤ l1ⱼ. There are two remedies.

- If l1ⱼ > 0 and the penalty has no linear term, vⱼ = 0 is strictly inside the domain. `scaled_down` then multiplies
  all multipliers by one factor below 1.
- Otherwise scaling does not help, and `repaired` moves the multipliers by least squares. For an unpenalised weight the
  requirement is an equality, as Σαᵢyᵢ = 0 is for b, and it is accepted if it holds to within its own rounding error.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import lsmr

from svm_cvx.base.arrays import Vector, append_columns, scale_rows, squared_norms, stack_rows
from svm_cvx.base.roundoff import EPS
from svm_cvx.kkt.feasibility import Multipliers
from svm_cvx.kkt.measure import Measurements, measure
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.penalty import Penalty
from svm_cvx.standard.points import Answer

_ROUNDINGS = 4  # v may miss the domain by this many error bounds, which covers the solver's errors and the checker's
_REPAIRS = 4  # the most least-squares steps
_AT_KINK = 1e-4  # an entry of v within this fraction of l1 from the domain's edge is held fixed by a repair
_VANISHED = 1e-6  # a multiplier that a repair shrinks to this fraction is set to 0
_LEAST_SQUARES = {"atol": 1e-12, "btol": 1e-12, "conlim": 1e14, "maxiter": 1000}


def is_in_domain(penalty: Penalty, v: Vector, v_errors: Vector) -> Vector:
    """Return whether each entry of v lies in the domain of Ω*, to within rounding error."""
    return np.abs(penalty.excess(v)) <= _ROUNDINGS * (v_errors + EPS * (penalty.l1 + np.abs(penalty.linear)))


def repaired(
    form: StandardForm, answer: Answer, multipliers: Multipliers, measured: Measurements
) -> tuple[Multipliers, Measurements]:
    """Return the multipliers and measurements after repairing the entries of v that scaling cannot fix.

    The repair can fail. `stationarity` tests the result, and makes the gap infinite if v is still outside the domain.
    """
    penalty = form.penalty
    if not np.any(penalty.is_equality_constrained):
        return multipliers, measured
    for _ in range(_REPAIRS):
        assert measured.v is not None and measured.v_errors is not None
        needs_no_repair = is_in_domain(penalty, measured.v, measured.v_errors) | ~penalty.is_equality_constrained
        if needs_no_repair.all() or not np.isfinite(measured.v).all():
            break
        multipliers = _least_squares_step(form, multipliers, measured.v)
        measured = measure(form, answer, multipliers)
    return multipliers, measured


def _least_squares_step(form: StandardForm, multipliers: Multipliers, v: Vector) -> Multipliers:
    """Return the multipliers after the least change that puts v in the domain and meets the equalities on α.

    Each change is measured relative to the multiplier's distance from its nearest bound, so one at a bound stays there.
    """
    penalty = form.penalty
    upper = form.loss_of().upper
    alpha = np.abs(multipliers.coefficients)
    mu = multipliers.mu
    is_near_edge_or_outside = np.abs(v - penalty.linear) >= (1 - _AT_KINK) * penalty.l1
    columns = np.flatnonzero(penalty.is_equality_constrained & is_near_edge_or_outside)
    terms = np.flatnonzero((alpha > 0) & (alpha < upper))
    signs = form.signs[terms]
    distances = np.r_[np.minimum(alpha, upper - alpha)[terms], np.abs(mu)]

    # Z has a row for each free α and each μ, and a column for each equation: the entries of v, then the sums of α.
    Z = stack_rows([scale_rows(form.sample.rows.take(terms)[:, columns], signs), -form.constraints.A[:, columns]])
    Z = scale_rows(append_columns(Z, form.offsets.columns(np.r_[signs, np.zeros(len(mu))])), distances)
    residuals = np.r_[penalty.excess(v)[columns], form.offsets.excess(alpha, form.signs)]
    sizes = squared_norms(Z.T) ** 0.5
    sizes[sizes == 0] = np.inf  # drops an equation that no free multiplier can change
    relative_steps = lsmr(scale_rows(sparse.csr_array(Z.T), 1 / sizes), -residuals / sizes, **_LEAST_SQUARES)[0]

    before = np.r_[alpha[terms], mu]
    after = np.maximum(before + distances * relative_steps, np.r_[np.zeros(len(terms)), form.constraints.lower])
    after[np.abs(after) < _VANISHED * np.abs(before)] = 0
    alpha[terms] = np.minimum(after[: len(terms)], upper[terms])
    form.offsets.repair(alpha, form.signs, upper, EPS)
    return replace(multipliers, coefficients=alpha * form.signs, mu=after[len(terms) :], total=float(alpha.sum()))


def scaled_down(
    form: StandardForm, multipliers: Multipliers, measured: Measurements
) -> tuple[Multipliers, Measurements]:
    """Return the multipliers and measurements, scaled so that |vⱼ| ≤ l1ⱼ for each weight that has l1 but no l2.

    A common factor below 1 keeps the multipliers feasible, because their bounds admit 0, and the right side of any
    equality on α is 0. The factor takes each |vⱼ| at the top of its rounding error.
    """
    penalty = form.penalty
    if penalty.is_strongly_convex or penalty.has_linear_term:
        return multipliers, measured
    assert measured.v is not None and measured.v_errors is not None and not form.offsets.has_cost
    limits = np.where(np.not_equal(penalty.l2, 0) | penalty.is_equality_constrained, np.inf, penalty.l1)
    factor = float((limits / (np.abs(measured.v) + measured.v_errors)).min())
    if not factor < 1:
        return multipliers, measured
    # The part of the scaling that the exact v might not have needed is reported as rounding error.
    largest_factor = min(1.0, float((limits / np.maximum(np.abs(measured.v) - measured.v_errors, 0)).min()))
    scaling_error = largest_factor - factor
    scaled = replace(measured, v=factor * measured.v, v_errors=factor * measured.v_errors, scaling_error=scaling_error)
    return multipliers.scaled(factor), scaled
