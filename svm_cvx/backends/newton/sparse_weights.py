"""Solving a wide problem with an L1 penalty through the few features that have a weight.

A weight is 0 at the optimum unless its entry of v = Σαᵢyᵢxᵢ reaches l1. So the problem is solved on a working set of
features, and those whose v exceeds l1 the most join it, until none does (Johnson and Guestrin, "Blitz: a principled
meta-algorithm for scaling sparse optimization", 2015). Here they are ranked by v alone.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from svm_cvx.backends.safety_margin import with_tightened_l1
from svm_cvx.base.arrays import Indices, Vector, smallest
from svm_cvx.base.run import Run
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.points import Iterate

Solver = Callable[[StandardForm, Iterate, Run, bool], tuple[Iterate, bool]]

_LEAST_JOINING = 100  # features in a round; or as many as have a weight, so the set at most doubles
_ROUNDS = 60
_DROPPING_ROUNDS = 12  # after these no feature leaves, so that none can come and go for ever
_NEAR = 0.9  # of l1: a feature with a smaller v leaves. An unpolished start has weights on all of them
_MANY = 10  # new features, after which the last optimum is a far start


def solve_on_features(
    form: StandardForm, start: Iterate, run: Run, is_far: bool, solve: Solver
) -> tuple[Iterate, bool]:
    """The optimum, and whether it was reached. `solve` does that for a problem on some of the features."""
    assert start.w is not None
    X, A = form.sample.rows.take(np.arange(len(form.sample))), form.constraints.A
    point, w, converged, is_cold = start, start.w, False, not start.alpha.any()
    members = np.flatnonzero(w)
    staying = np.union1d(A.indices, np.flatnonzero(np.broadcast_to(form.penalty.l1, len(w)) == 0))
    for round_ in range(_ROUNDS):
        alpha = _first_alpha(form) if is_cold and not round_ else point.alpha
        posed = with_tightened_l1(form, point.alpha, run.tol)
        pressure = np.abs(X.T @ (alpha * form.signs) - A.T @ point.mu - form.penalty.linear) / posed.penalty.l1
        joining = _joining(pressure, members, max(_LEAST_JOINING, int(np.count_nonzero(w))))
        if round_ and (len(joining) == 0 or run.expired):
            break
        if round_ < _DROPPING_ROUNDS:
            members = members[pressure[members] > _NEAR]
        members = np.unique(np.r_[members, joining, staying, pressure.argmax()])
        reduced = replace(
            form.on_rows(X[:, members], form.sample.terms),
            penalty=posed.penalty.take(members),
            constraints=replace(form.constraints, A=A[:, members]),
        )
        point, converged = solve(reduced, replace(point, w=w[members]), run, is_far or len(joining) > _MANY)
        assert point.w is not None
        w, is_far = np.bincount(members, point.w, len(w)), False
        run.show("features")
    return replace(point, w=w), converged


def _first_alpha(form: StandardForm) -> Vector:
    """What the terms ask for at w = 0."""
    loss = form.loss_of()
    alpha = loss.slope(form.targets)
    form.offsets.repair(alpha, form.signs, loss.upper, 0.0)
    return alpha


def _joining(pressure: Vector, members: Indices, most: int) -> Indices:
    outside = np.setdiff1d(np.flatnonzero(pressure > 1), members)
    return outside[smallest(-pressure[outside], most)]
