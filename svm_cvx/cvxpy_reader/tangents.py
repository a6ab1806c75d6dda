"""Convex terms outside the standard form.

Each is an unrecognised atom f, with columns t among the weights and the constraint t ≥ f(u), for a general solver.
A tangent has f(u) ≥ g·u + c, so with t ≥ g·u + c in its place the problem is a relaxation in the standard form, and
that relaxation's D is a true bound. Where f has kinks, the right g comes from the solver's multipliers.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import cvxpy as cp
import numpy as np
from scipy import sparse

from svm_cvx.base.arrays import Matrix, Vector
from svm_cvx.cvxpy_reader.affine import Affine
from svm_cvx.cvxpy_reader.expressions import jacobian, owners_of
from svm_cvx.cvxpy_reader.nodes import Applied, LossAtom, QuadraticAtom
from svm_cvx.cvxpy_reader.primal import PrimalTranslation
from svm_cvx.cvxpy_reader.radii import radii
from svm_cvx.cvxpy_reader.trees import flat, on_variables, refusal
from svm_cvx.kkt.feasibility import made_feasible
from svm_cvx.standard.constraints import Constraints
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.points import Answer

_PROBE_STEP = 1e-5  # relative
_SAME = 1e-11  # relative: round-off in an atom's value


class _Tangent(NamedTuple):
    """t ≥ Σ slopeₖ·uₖ + constant, with this multiplier."""

    slopes: list[sparse.csr_array]
    constant: Vector
    multipliers: Vector


@dataclass(frozen=True, eq=False)
class Link:
    """An atom's epigraph constraint, on copies of its arguments. The copies' multipliers give its subgradient."""

    node: Applied
    epigraph: cp.Constraint
    copies: list[cp.Constraint]

    @classmethod
    def of(cls, node: Applied, primal: PrimalTranslation, w: cp.Expression) -> "Link":
        def declared(expression: Affine) -> cp.Expression:
            matrix, at_zero = primal.coordinates.in_w(expression)
            return matrix @ w + at_zero

        fresh = {variable: cp.Variable(variable.shape) for variable in node.variables}
        copies = [declared(u) - cp.vec(v, order="F") == 0 for u, v in zip(node.arguments, fresh.values(), strict=True)]
        values = cp.vec(on_variables(node.template, fresh), order="F")
        return cls(node, values <= declared(Affine.of_columns(node.columns)), copies)

    def multipliers(self) -> tuple[Vector, Vector]:
        """τ, and τ times the slope in the first argument."""
        return np.maximum(flat(self.epigraph.dual_value), 0), flat(self.copies[0].dual_value)


def relaxed(
    primal: PrimalTranslation, answer: Answer, links: list[Link], multiplier_scale: float
) -> tuple[PrimalTranslation, Answer]:
    """The relaxation at a solver's answer, and that answer as one of the relaxation.

    `links` hold the solver's multipliers for the terms outside the form, divided by `multiplier_scale`.
    """
    z = primal.z_of(answer)
    constraints = primal.form.constraints
    mu = [answer.mu]
    subgradients = {}
    for link in links:
        tangent = _tangent(link.node, z, *link.multipliers())
        subgradients[link.node.source] = tangent.slopes[0].sum(axis=0)
        line = Affine.sum([u.after(slope) for u, slope in zip(link.node.arguments, tangent.slopes, strict=True)])
        A, at_zero = primal.coordinates.in_w(line + Affine(tangent.constant) + -Affine.of_columns(link.node.columns))
        constraints += _inequalities(A, -at_zero)
        mu.append(multiplier_scale * tangent.multipliers)
    constraints.A.eliminate_zeros()
    form = replace(primal.form, constraints=constraints)
    answer = replace(answer, w=primal.coordinates.w_and_b(z)[0], mu=np.concatenate(mu))
    form, answer = _within(radii(primal, z), form, answer)
    return replace(primal, form=form, subgradients=subgradients), answer


def _within(radii: Vector, form: StandardForm, answer: Answer) -> tuple[StandardForm, Answer]:
    """Add |w| ≤ radii for the weights without l2, with multipliers that cancel their stationarity residual."""
    columns = np.flatnonzero(np.isfinite(radii) & np.equal(form.penalty.l2, 0))
    if len(columns) == 0 or not answer.is_finite:
        return form, answer
    feasible = made_feasible(form, answer)
    v = form.sample.rows.combine(feasible.coefficients) - form.constraints.A.T @ feasible.mu
    excess = form.penalty.excess(v)[columns]
    identity_rows = sparse.eye_array(len(v), format="csr")[columns]
    box = _inequalities(sparse.vstack([identity_rows, -identity_rows]), np.tile(radii[columns], 2))
    mu = np.r_[answer.mu, np.maximum(excess, 0), np.maximum(-excess, 0)]
    return replace(form, constraints=form.constraints + box), replace(answer, mu=mu)


def _inequalities(A: Matrix, h: Vector) -> Constraints:
    return Constraints(sparse.csr_array(A), h, np.zeros(len(h), bool), ((len(h),),))


def _tangent(node: Applied, z: Vector, tau: Vector, scaled_slopes: Vector) -> _Tangent:
    atom = node.template
    if isinstance(atom, cp.Pnorm):  # ‖u‖ ≥ g·u for every g in the dual norm's unit ball
        owners = owners_of(atom)
        q = float(atom.p / (atom.p - 1))
        largest = np.abs(scaled_slopes).max() or 1.0
        tau = np.maximum(tau, largest * np.bincount(owners, np.abs(scaled_slopes / largest) ** q) ** (1 / q))
        g = _ratios(scaled_slopes, tau[owners])
        return _Tangent([sparse.csr_array((g, (owners, np.arange(len(owners)))))], 0 * tau, tau)
    if isinstance(atom, cp.sum_largest) and atom.size == 1:  # it is ≥ g·u for every g in [0, 1] that sums to k
        g = np.clip(_ratios(scaled_slopes, tau), 0, 1)
        k = min(float(atom.k), len(scaled_slopes))
        distances_to_bound = 1 - g if g.sum() < k else g
        g = g + distances_to_bound * (k - g.sum()) / (distances_to_bound.sum() or 1.0)
        return _Tangent([sparse.csr_array([g])], 0 * tau, tau)
    if isinstance(node, LossAtom):  # the multipliers tell where to touch far more exactly than the variables do
        p = node.exponent
        g = _ratios(scaled_slopes, tau)
        g = np.clip(g, -2 * node.huber_threshold if node.is_even else 0, 2 * node.huber_threshold)
        return _Tangent([sparse.diags_array(g, format="csr")], (1 - p) * np.abs(g / p) ** (p / (p - 1)), tau)
    if isinstance(node, QuadraticAtom):
        _ = node.root  # refuses a matrix that is not semidefinite
    points = [u.at(z) for u in node.arguments]
    fresh = {
        v: cp.Variable(v.shape, value=u.reshape(v.shape, order="F"))
        for v, u in zip(node.variables, points, strict=True)
    }
    atom = on_variables(atom, fresh)
    slopes = [jacobian(atom, variable) for variable in fresh.values()]
    tangent = _Tangent(slopes, flat(atom.value) - sum(g @ u for g, u in zip(slopes, points, strict=True)), tau)
    _require_below(node, tangent, z)
    return tangent


def _require_below(node: Applied, tangent: _Tangent, z: Vector) -> None:
    """CVXPY's gradients of some atoms are wrong. A wrong tangent crosses its function, and would give a false bound."""
    step = _PROBE_STEP * np.abs(z) * np.random.default_rng(0).normal(size=len(z))
    for probe in (z + step, z - step):
        moved, values = [u.at(probe) for u in node.arguments], node.at(probe)
        line = tangent.constant + sum(g @ u for g, u in zip(tangent.slopes, moved, strict=True))
        sizes = np.abs(values) + sum(abs(g) @ np.abs(u) for g, u in zip(tangent.slopes, moved, strict=True))
        if (line - values > _SAME * sizes).any():
            raise refusal(node.source, "CVXPY's gradient of one of its atoms disagrees with CVXPY's values of it")


def _ratios(tops: Vector, bottoms: Vector) -> Vector:
    return np.divide(tops, bottoms, out=np.zeros(len(tops)), where=bottoms > 0)
