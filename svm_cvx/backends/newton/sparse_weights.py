"""A working set of features, for a wide problem with an L1 penalty, where few weights are nonzero.

A weight is 0 at the optimum unless its entry of v = Σαᵢyᵢxᵢ reaches l1 in magnitude. So the problem is solved on a
working set of features, and the features with the largest ratios |vⱼ|/l1 > 1 join the set, until there are none left
(Johnson and Guestrin, "Blitz: a principled meta-algorithm for scaling sparse optimization", 2015). Unlike in Blitz, the
features are ranked by that ratio alone.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from svm_cvx.backends.safety_margin import with_tightened_l1
from svm_cvx.base.arrays import Indices, Vector, smallest
from svm_cvx.base.run import Run
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.points import Iterate

# A function with the arguments (form, start, run, is_far) that returns a point, and whether the point is optimal.
Solver = Callable[[StandardForm, Iterate, Run, bool], tuple[Iterate, bool]]

_JOINING_QUOTA = 100  # this many features may join in a round, or as many as have a nonzero weight if that is more
_MAX_ROUNDS = 60
_DROPPING_ROUNDS = 12  # after this many rounds no feature leaves the set, which prevents cycling
# A feature with a smaller |vⱼ|/l1 leaves the set; an unpolished start begins with all features in it.
_STAYING_RATIO = 0.9
_MANY_JOINING = 10  # if more features than this join, the last optimum counts as a far start


def solve_on_features(
    form: StandardForm, start: Iterate, run: Run, is_far: bool, solve: Solver
) -> tuple[Iterate, bool]:
    """Return the last point, and whether it is optimal. `solve` solves the problem on a subset of the features."""
    assert start.w is not None
    X = form.sample.rows.take(np.arange(len(form.sample)))
    A = form.constraints.A
    point = start
    w = start.w
    converged = False
    is_cold = not start.alpha.any()
    members = np.flatnonzero(w)
    # A feature that occurs in a constraint, or that has no L1 penalty, cannot be screened by its ratio.
    always_members = np.union1d(A.indices, np.flatnonzero(np.broadcast_to(form.penalty.l1, len(w)) == 0))
    for round_ in range(_MAX_ROUNDS):
        alpha = _first_alpha(form) if is_cold and round_ == 0 else point.alpha
        tightened = with_tightened_l1(form, point.alpha, run.tol)
        v = X.T @ (alpha * form.signs) - A.T @ point.mu - form.penalty.linear
        ratios = np.abs(v) / tightened.penalty.l1
        joining = _joining(ratios, members, max(_JOINING_QUOTA, int(np.count_nonzero(w))))
        if round_ > 0 and (len(joining) == 0 or run.expired):
            break
        if round_ < _DROPPING_ROUNDS:
            members = members[ratios[members] > _STAYING_RATIO]
        members = np.unique(np.r_[members, joining, always_members, ratios.argmax()])  # argmax keeps the set nonempty
        reduced = replace(
            form.on_rows(X[:, members], form.sample.terms),
            penalty=tightened.penalty.take(members),
            constraints=replace(form.constraints, A=A[:, members]),
        )
        point, converged = solve(reduced, replace(point, w=w[members]), run, is_far or len(joining) > _MANY_JOINING)
        assert point.w is not None
        w = np.bincount(members, point.w, len(w))  # with 0 for the features outside the set
        is_far = False
        run.show("features")
    return replace(point, w=w), converged


def _first_alpha(form: StandardForm) -> Vector:
    """Return the loss's derivatives at w = 0, adjusted to meet the dual's equalities. They rank the first features."""
    loss = form.loss_of()
    alpha = loss.slope(form.targets)
    form.offsets.repair(alpha, form.signs, loss.upper, 0.0)
    return alpha


def _joining(ratios: Vector, members: Indices, most: int) -> Indices:
    """Return up to `most` features outside the set whose ratios exceed 1, preferring the largest ratios."""
    outside = np.setdiff1d(np.flatnonzero(ratios > 1), members)
    return outside[smallest(-ratios[outside], most)]
