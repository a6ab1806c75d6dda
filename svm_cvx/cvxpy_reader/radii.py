"""How large the weights can be at an optimum, by the norms that the CVXPY problem bounds or penalises.

A relaxation by tangents has lost those norms' curvature. Where it has no ridge either, the least error in a multiplier
would leave D at −∞. A known radius turns that error into a small cost.
"""

import cvxpy as cp
import numpy as np

from svm_cvx.base.arrays import Vector, dense
from svm_cvx.cvxpy_reader.affine import Affine
from svm_cvx.cvxpy_reader.expressions import owners_of
from svm_cvx.cvxpy_reader.nodes import Applied, LossAtom, Node, QuadraticAtom
from svm_cvx.cvxpy_reader.primal import PrimalTranslation

_SAFETY_FACTOR = 2.0  # for round-off, and for a point that is only nearly feasible
_MOST_INVERTED = 2000  # unknowns within one norm
_WELL_POSED = 1e-8  # the least singular value, relative to the largest


def radii(primal: PrimalTranslation, z: Vector) -> Vector:
    """Bounds on the magnitudes of the standard form's weights at an optimum. z is feasible, so none costs more."""
    parsed = primal.reading.parsed
    split = primal.split
    coordinates = primal.coordinates
    limits = np.full(parsed.width, np.inf)
    is_size = np.zeros(parsed.width, bool)
    for node in parsed.unrecognised_atoms:
        is_size[node.columns] = node.is_nonnegative
    if (split.linear >= 0).all() and not split.linear[~is_size].any():  # so every part of the cost is ≥ 0
        budget = max(primal.evaluate(z)[0] - split.constant, 0.0)
        with np.errstate(divide="ignore", invalid="ignore"):
            by_penalty = np.abs(split.centre) + np.fmin(budget / split.l1, np.sqrt(2 * budget / split.l2))
            limits = np.fmin(limits, np.fmin(by_penalty, budget / split.linear))
    for rows in parsed.rows:
        if rows.excess.uses(np.flatnonzero(is_size)):  # Σ factor·size ≤ limit
            matrix = rows.excess.nonzeros(rows.excess.columns).tocoo()
            columns = rows.excess.columns[matrix.col]
            is_sum = ~np.isin(matrix.row, matrix.row[(matrix.data < 0) | ~is_size[columns]])
            np.minimum.at(
                limits, columns[is_sum], np.maximum(-rows.excess.constant[matrix.row] / matrix.data, 0)[is_sum]
            )
    for node in reversed(parsed.unrecognised_atoms):
        if (found := _of_arguments(node, limits[node.columns])) is not None:
            _limit(limits, *found)
    return _SAFETY_FACTOR * (limits + np.abs(coordinates.centre))[coordinates.columns] / coordinates.scales


def _of_arguments(node: Node, limits: Vector) -> tuple[Affine, Vector] | None:
    """An expression, and limits on its entries' magnitudes that follow from those on the node's values."""
    u = node.arguments[0]
    if isinstance(node, QuadraticAtom):
        return u.after(node.root), np.full(len(node.root), np.sqrt(limits[0]))
    if isinstance(node, LossAtom):
        return (u, limits ** (1 / node.exponent)) if node.is_even and node.huber_threshold == np.inf else None
    if isinstance(node, Applied):
        return (u, limits[owners_of(node.template)]) if isinstance(node.template, cp.Pnorm) else None
    return (u, limits[node.bounds[0].owners]) if node.is_even else None


def _limit(limits: Vector, u: Affine, of_entries: Vector) -> None:
    of_entries = of_entries + np.abs(u.constant)
    if u.single is not None:
        (columns, factors), is_used = u.single, u.single[1] != 0
        np.minimum.at(limits, columns[is_used], of_entries[is_used] / np.abs(factors[is_used]))
    elif np.isfinite(of_entries).all() and 0 < len(u.columns) <= min(len(u), _MOST_INVERTED):
        values = np.linalg.svd(dense(u.matrix(u.columns)), compute_uv=False)
        if values[-1] > _WELL_POSED * values[0]:
            limits[u.columns] = np.minimum(limits[u.columns], np.linalg.norm(of_entries) / values[-1])
