"""Where a weight has no l2, D is a bound only if its entry of v is within l1 of the linear term. This brings it there.

For a free weight that is an equality, as Σαᵢyᵢ = 0 is for b, and like that one it is held to its own round-off.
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

_ROUNDINGS = 4  # errors of v: that of the check, and those of the solve that made it
_REPAIRS = 4  # each starts from what the last has left
_AT_KINK = 1e-4  # of l1: an entry this near to it is held still by a repair
_GONE = 1e-6  # a multiplier that a repair cuts to this fraction should be 0
_LEAST_SQUARES = {"atol": 1e-12, "btol": 1e-12, "conlim": 1e14, "maxiter": 1000}


def is_in_domain(penalty: Penalty, v: Vector, v_errors: Vector) -> Vector:
    """Whether each entry of v lies in the domain of Ω*, to within round-off."""
    return np.abs(penalty.excess(v)) <= _ROUNDINGS * (v_errors + EPS * (penalty.l1 + np.abs(penalty.linear)))


def repaired(
    form: StandardForm, answer: Answer, multipliers: Multipliers, measured: Measurements
) -> tuple[Multipliers, Measurements]:
    """Bring the entries of v that no scaling can mend into the domain, if a small change of α and μ does that."""
    penalty = form.penalty
    if not np.any(penalty.is_equality_constrained):
        return multipliers, measured
    for _ in range(_REPAIRS):
        assert measured.v is not None and measured.v_errors is not None
        needs_no_repair = is_in_domain(penalty, measured.v, measured.v_errors) | ~penalty.is_equality_constrained
        if needs_no_repair.all() or not np.isfinite(measured.v).all():
            break
        multipliers = _moved(form, multipliers, measured.v)
        measured = measure(form, answer, multipliers)
    return multipliers, measured


def _moved(form: StandardForm, multipliers: Multipliers, v: Vector) -> Multipliers:
    """The multipliers after a least-squares repair, in which each change is relative to the distance to a bound."""
    penalty = form.penalty
    upper = form.loss_of().upper
    alpha, mu = np.abs(multipliers.coefficients), multipliers.mu
    columns = np.flatnonzero(
        penalty.is_equality_constrained & (np.abs(v - penalty.linear) >= (1 - _AT_KINK) * penalty.l1)
    )
    terms = np.flatnonzero((alpha > 0) & (alpha < upper))
    signs = form.signs[terms]
    distances = np.r_[np.minimum(alpha, upper - alpha)[terms], np.abs(mu)]
    Z = stack_rows([scale_rows(form.sample.rows.take(terms)[:, columns], signs), -form.constraints.A[:, columns]])
    Z = scale_rows(append_columns(Z, form.offsets.columns(np.r_[signs, np.zeros(len(mu))])), distances)
    misses = np.r_[penalty.excess(v)[columns], form.offsets.excess(alpha, form.signs)]
    sizes = squared_norms(Z.T) ** 0.5
    sizes[sizes == 0] = np.inf
    relative_steps = lsmr(scale_rows(sparse.csr_array(Z.T), 1 / sizes), -misses / sizes, **_LEAST_SQUARES)[0]
    before = np.r_[alpha[terms], mu]
    after = np.maximum(before + distances * relative_steps, np.r_[np.zeros(len(terms)), form.constraints.lower])
    after[np.abs(after) < _GONE * np.abs(before)] = 0
    alpha[terms] = np.minimum(after[: len(terms)], upper[terms])
    form.offsets.repair(alpha, form.signs, upper, EPS)
    return replace(multipliers, coefficients=alpha * form.signs, mu=after[len(terms) :], total=float(alpha.sum()))


def scaled_down(
    form: StandardForm, multipliers: Multipliers, measured: Measurements
) -> tuple[Multipliers, Measurements]:
    """Scale all multipliers down until |v| ≤ l1 for the other weights without l2. They stay feasible."""
    penalty = form.penalty
    if penalty.is_strongly_convex or penalty.has_linear_term:
        return multipliers, measured
    assert measured.v is not None and measured.v_errors is not None and not form.offsets.has_cost
    limits = np.where(np.not_equal(penalty.l2, 0) | penalty.is_equality_constrained, np.inf, penalty.l1)
    factor = float((limits / (np.abs(measured.v) + measured.v_errors)).min())
    if not factor < 1:
        return multipliers, measured
    scaling_error = min(1.0, float((limits / np.maximum(np.abs(measured.v) - measured.v_errors, 0)).min())) - factor
    scaled = replace(measured, v=factor * measured.v, v_errors=factor * measured.v_errors, scaling_error=scaling_error)
    return multipliers.scaled(factor), scaled
