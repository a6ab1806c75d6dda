"""The part of a check that reads the data: margins and norms, each with its round-off."""

import math
from dataclasses import dataclass

import numpy as np

from svm_cvx.base.arrays import Vector
from svm_cvx.base.roundoff import EPS, roundoff
from svm_cvx.data.definiteness import indefinite
from svm_cvx.data.points import Answer
from svm_cvx.data.svm import SVM


@dataclass(frozen=True, eq=False)
class Measurements:
    """v is Σαᵢyᵢxᵢ − Aᵀμ, for the multipliers made feasible."""

    margins: Vector  # yᵢf(xᵢ)
    errors: Vector  # how far round-off can have moved each margin
    w_squared: float
    v_squared: float
    drift: float  # ‖w − v‖
    drift_error: float


def measure(svm: SVM, answer: Answer, coefficients: Vector, mu: Vector, total: float) -> Measurements:
    """`coefficients` are the feasible αᵢyᵢ, and `total` is Σαᵢ."""
    if answer.w is None:
        return _with_kernel(svm, answer, coefficients)
    rows, A, w = svm.sample.rows, svm.restrictions.A, answer.w
    offset = rows.local_offset(w, answer.b)
    margins, v = rows.margins_and_sum(w, offset, coefficients)
    v_error = roundoff(int(np.count_nonzero(coefficients))) * total * np.linalg.norm(rows.extents)
    if len(mu):
        v = v - A.T @ mu
        v_error += roundoff(len(mu)) * np.linalg.norm(abs(A).T @ np.abs(mu))
    errors = np.broadcast_to(rows.score_error(w, offset), len(margins))
    return Measurements(margins, errors, float(w @ w), float(v @ v), float(np.linalg.norm(w - v)), float(v_error))


def _with_kernel(svm: SVM, answer: Answer, feasible: Vector) -> Measurements:
    embedding, signs = svm.sample.embedding, svm.sample.signs
    given = answer.alpha * signs
    leaders, groups = svm.sample.distinct
    merged, sums = np.bincount(groups, given), np.empty((2, len(leaders)))
    used, support = merged != 0, embedding.take(leaders[merged != 0])
    sums[:, used] = support.sums_with_errors(support, merged[used])
    sums[:, ~used] = embedding.take(leaders[~used]).sums_with_errors(support, merged[used])
    scores, errors = sums[:, groups]
    norms = np.sqrt(np.abs(embedding.diagonal))
    reach = float(np.abs(given) @ norms)  # ‖w‖ if nothing cancelled
    w_squared, w_error = float(given @ scores), float(np.abs(given) @ errors)
    if w_squared < -w_error - 1e-12 * reach**2:
        raise indefinite(f"these α give ‖w‖² = {w_squared:.3g}")
    repair = given - feasible
    drift = float(np.abs(repair) @ norms)
    if drift > 100 * EPS * reach:  # a real repair: measure it instead of bounding it
        changed = np.flatnonzero(repair)
        moved = embedding.take(changed)
        shifts, sum_errors = moved.sums_with_errors(moved, repair[changed])
        drift = math.sqrt(abs(repair[changed] @ shifts) + np.abs(repair[changed]) @ sum_errors)
    v_squared = max(w_squared - 2 * float(repair @ scores) + drift**2, 0.0)
    return Measurements(
        signs * (scores + answer.b),
        errors + EPS * (np.abs(scores) + abs(answer.b)),
        w_squared if w_squared > w_error else 0.0,
        v_squared,
        drift,
        4 * EPS * reach,
    )
