"""Solving a tall linear problem through the few rows near its margin.

It follows the preprocessing of Portnoy and Koenker ("The Gaussian hare and the Laplacian tortoise", 1997): a pilot
estimate picks a band of rows, those on either side of it are summarised, and the reduced problem is solved. Rows that
turn out to be on the wrong side join the set, until none is left.

Here the pilot comes from `locate`, and `outsiders` has a summary for each kind of loss. Only sums and the set itself
come back from a pass, so the rows may be in chunks.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add

import numpy as np

from svm_cvx.backends.newton.feasible_steps import MOST_CONSTRAINTS
from svm_cvx.backends.newton.further_rows import aimed
from svm_cvx.backends.newton.locate import locate, margin_residuals_at, subsample
from svm_cvx.backends.newton.outsiders import Outsiders, Sums, outsiders_for
from svm_cvx.backends.newton.program import Background
from svm_cvx.backends.newton.representation import is_narrow
from svm_cvx.backends.newton.whole import solve_whole, solve_whole_as_posed
from svm_cvx.base.arrays import Indices, Matrix, Vector, smallest, stack_rows
from svm_cvx.base.run import Run
from svm_cvx.data.rows import Block
from svm_cvx.data.terms import Terms
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.merging import Merged
from svm_cvx.standard.points import Iterate

Proposer = Callable[[StandardForm], Iterate]  # another back end, whose answer Newton's method then polishes

_LEAST_SIZE = 400  # rows; a smaller set saves nothing
_ROWS_PER_FEATURE = 6  # up to one row for each feature ends on the margin, and the pilot cannot tell which
_PILOTS = 200  # of the set's rows: the band's width is estimated from a sample that has this many
_TIES = 30  # times its size, that the first set may reach if very many rows tie
_SPARE = 32  # rows that may join from any block, beyond its quota
_NEARNESS = 0.01  # in units: rows placed nearer to the margin than this are ranked by their violation alone
_ROUNDS = 40  # the quota doubles in each
_MANY = 10  # new rows, after which the last optimum is a far start
# A tether's pull, over l1, on a weight that has moved a score by a unit. Each lasts until no row joins. A linear
# program's optimum is that of a weak enough tether too, so the solve without one has little left to do.
_TETHERS = (0.3, 1e-4)
_DRAG = 0.01  # the same for a curved loss, whose tether follows the point and so need never be taken away
_ONE_ROW = 0.01  # of one row's pull on a weight: it stands in for an l1 that is less
_STILL, _STALLED = 1e-9, 1e-6  # units, of a score's change: one ends the search, and the other does if it has grown


def solve_linear(form: StandardForm, run: Run, start: Iterate | None = None) -> Iterate:
    if (working_set := _working_set(form, run, start, None)) is None:
        return solve_whole(form, start or Iterate.zero(form), run)[0]
    return working_set.solve()


def assist(
    form: StandardForm, run: Run, start: Iterate | None, propose: Proposer
) -> tuple[Iterate, Iterate | None] | None:
    """Solve through working sets that another back end gets first. None if the problem is better solved whole.

    Returns the optimum, and that back end's last answer as a point of the whole problem, if it was asked.
    """
    if (working_set := _working_set(form, run, start, propose)) is None:
        return None
    optimum = working_set.solve()
    return optimum, working_set.proposal


def _working_set(form: StandardForm, run: Run, start: Iterate | None, propose: Proposer | None) -> "_WorkingSet | None":
    """None where the problem is better solved whole. √(mn) rows balance a pass against a reduced solve."""
    m, n = form.sample.shape
    size = int(max(_LEAST_SIZE, _ROWS_PER_FEATURE * n, math.sqrt(m * n) / (2 if propose else 1)))
    if not form.sample.is_streamed and (m <= 2 * size or not is_narrow(form.sample)):
        return None
    can_smooth = form.loss.allows_slack and len(form.constraints) <= MOST_CONSTRAINTS and m > 2 * size
    if start is not None:
        theta, known = _theta(start), m
        members = np.sort(smallest(-start.alpha, 0 if can_smooth else min(size, int(np.count_nonzero(start.alpha)))))
    elif can_smooth and form.is_margin_problem:
        theta, known = np.zeros(n + 2), 0
    else:  # smoothing cannot begin before the size of the margin residuals is known
        smaller, rows = subsample(form, size if can_smooth else 2 * size)
        pilot, _ = solve_whole_as_posed(smaller, Iterate.zero(smaller), run, True, is_pilot=can_smooth)
        theta, known, members = _theta(pilot), len(rows), rows[pilot.alpha > 0]
    unit = _typical_margin_residual(form, theta)
    if can_smooth:
        theta, members = locate(form, size / m, unit, theta, known, run), np.zeros(0, np.intp)
    run.finished("locate")
    return _WorkingSet(form, theta, unit, size, members, propose, run)


def _theta(iterate: Iterate) -> Vector:
    assert iterate.w is not None
    return np.append(iterate.w, (iterate.offset, iterate.epsilon))


def _iterate(theta: Vector, alpha: Vector, mu: Vector) -> Iterate:
    return Iterate(theta[:-2], float(theta[-2]), alpha, mu, float(theta[-1]))


def _typical_margin_residual(form: StandardForm, theta: Vector) -> float:
    if form.is_margin_problem:
        return 1.0
    distances = _pilot_distances(form, theta, max(1, len(form.sample) // _PILOTS))
    return float(np.median(distances) if len(distances) else 0.0) or form.residual_scale(*theta[-2:])


def _pilot_distances(form: StandardForm, theta: Vector, stride: int) -> Vector:
    """From the margin, of every `stride`th row."""
    stride |= form.sample.multiplicity > 1  # an odd one meets both terms of a row
    return np.concatenate(list(form.sample.rows.scan(partial(_distances, theta=theta, stride=stride))))


@dataclass(frozen=True, eq=False)
class _Plan:
    """What a pass needs in order to place each row."""

    outsiders: Outsiders
    reference: Vector  # the θ that placed the rows on their sides
    current: Vector
    members: Indices
    band: tuple[float, float] | None  # on the first pass, the margin residuals that join
    quota: float = 1.0  # the share of a block that may join
    noise: float = 0.0

    def joining(self, block: Block, placed: Vector, present: Vector) -> Indices:
        if self.band is not None:
            joins = (present >= self.band[0]) & (present <= self.band[1])
        else:
            joins = self.outsiders.misplaced(block.terms, placed, present) & (np.abs(present) > self.noise)
        joins[block.within(self.members)] = False
        rows = np.flatnonzero(joins)
        rows = rows[block.terms.weights[rows] > 0]
        if len(rows) <= (quota := int(self.quota * len(present)) + _SPARE):
            return rows
        # Those that cross first on the way from the reference say the most.
        near = _NEARNESS * self.outsiders.unit
        order = np.abs(present[rows]) if self.band else (np.abs(placed[rows]) + near) / np.abs(present[rows])
        return np.sort(rows[smallest(order, quota)])


def _survey(block: Block, plan: _Plan) -> tuple[Indices, Matrix, Sums]:
    """The rows that join, their features, and the sums over those still outside."""
    X = block.load()
    present = margin_residuals_at(X, block.terms, plan.current)
    placed = present if plan.reference is plan.current else margin_residuals_at(X, block.terms, plan.reference)
    joining = plan.joining(block, placed, present)
    alpha = plan.outsiders.alpha(block.terms, placed, present)
    alpha[block.within(plan.members)] = alpha[joining] = 0
    return block.start + joining, X[joining], plan.outsiders.sums(X, block.terms, alpha, placed, present)


def _outsiders_alpha(block: Block, outsiders: Outsiders, theta: Vector, shares: Vector) -> tuple[Vector, float]:
    """What each asks for, times the share of that which its stand-in was given."""
    margin_residual = margin_residuals_at(block.load(), block.terms, theta)
    alpha = outsiders.alpha(block.terms, margin_residual, margin_residual)
    return alpha if (shares == 1).all() else alpha * shares[outsiders.kinds(block.terms.signs, margin_residual)], 0.0


def _distances(block: Block, theta: Vector, stride: int) -> Vector:
    rows = np.arange(-block.start % stride, len(block.terms), stride)
    terms = block.terms.take(rows)
    return np.abs(margin_residuals_at(block.load(rows), terms, theta))[terms.weights > 0]


class _WorkingSet:
    def __init__(
        self,
        form: StandardForm,
        theta: Vector,
        unit: float,
        size: int,
        members: Indices,
        propose: Proposer | None,
        run: Run,
    ) -> None:
        self.form, self.size, self.propose, self.run = form, size, propose, run
        self.outsiders = outsiders_for(form, unit)
        self.reference = self.theta = theta
        self.members = members
        self.X = form.sample.rows.take(members) if len(members) else np.zeros((0, len(theta) - 2))
        self.alpha, self.mu = np.zeros(len(members)), np.zeros(len(form.constraints))
        self.shares = np.array(self.outsiders.shares)
        self.proposal: Iterate | None = None
        # Without l2 a reduced problem would send the weights of rare features far away, and most rows with them.
        is_loose = self.outsiders.is_exact and not form.penalty.is_strongly_convex
        self.tethers = list(_TETHERS) if is_loose else []

    def solve(self) -> Iterate:
        rows, outsiders = self.form.sample.rows, self.outsiders
        plan, moved, last_moved, failures = self._first_plan(), math.inf, math.inf, 0
        for round_ in range(_ROUNDS):
            joined, sums = self._grow(plan)
            is_still = outsiders.is_exact or moved < _STILL or 0 < last_moved < moved < _STALLED
            if round_ and not joined and is_still:
                if not self.tethers:
                    break
                self.tethers.pop(0)
            before = self.theta
            failures += not self._solve_reduced(sums, joined)
            moved, last_moved = (
                float(np.r_[rows.column_norms, 1, 1] @ np.abs(self.theta - before)) / outsiders.unit,
                moved,
            )
            if not outsiders.is_exact:
                self.reference = before
            if self.run.expired or failures > outsiders.failures_allowed:
                break
            quota = min(self.size * 2.0**round_ / len(self.form.sample), 1.0)
            noise = rows.score_error(self.theta[:-2], np.abs(self.theta[-2:]).sum())
            plan = _Plan(outsiders, self.reference, self.theta, self.members, None, quota, noise)
        return self._whole(self.reference if outsiders.is_exact else self.theta)

    def _whole(self, reference: Vector) -> Iterate:
        """The present point, with an α for every row."""
        task = partial(_outsiders_alpha, outsiders=self.outsiders, theta=reference, shares=self.shares)
        alpha, _ = self.form.sample.rows.gather(task)
        alpha[self.members] = self.alpha
        return _iterate(self.theta, alpha, self.mu)

    def _first_plan(self) -> _Plan:
        sample, stride = self.form.sample, max(1, self.size // _PILOTS)
        distances = np.unique(_pilot_distances(self.form, self.theta, stride))  # equal rows will be merged
        farthest = float(distances[smallest(distances, self.size // stride)].max(initial=0))
        reach = farthest * (1 + 1e-9) + 1e-12 * self.outsiders.unit  # the next pass may round its distance otherwise
        plan = _Plan(self.outsiders, self.theta, self.theta, self.members, (-reach, reach))
        if self.propose and not self.outsiders.is_exact:  # another back end knows no background
            return replace(plan, band=(-reach, math.inf))
        return replace(plan, quota=_TIES * self.size / len(sample))

    def _grow(self, plan: _Plan) -> tuple[int, Sums]:
        """One pass. Returns how many rows joined, and the sums over those still outside."""
        indices, rows = [], []

        def keep(survey: tuple[Indices, Matrix, Sums]) -> Sums:
            indices.append(survey[0])
            rows.append(survey[1])
            return survey[2]

        sums = reduce(add, map(keep, self.form.sample.rows.scan(partial(_survey, plan=plan))))
        if len(joining := np.concatenate(indices)):
            X, terms = stack_rows(rows), self.form.sample.terms.take(joining)
            placed = margin_residuals_at(X, terms, self.reference)
            alpha = self.outsiders.first_alpha(terms, placed, None if plan.band is None else -plan.band[0])
            order = np.argsort(members := np.r_[self.members, joining])
            self.members, self.alpha = members[order], np.r_[self.alpha, alpha][order]
            self.X = stack_rows([self.X, X])[order]
        return len(joining), sums

    def _solve_reduced(self, sums: Sums, joined: int) -> bool:
        """On the members, merged, and what stands in for the rest. Returns whether it converged."""
        outsiders = self.outsiders
        form = aimed(self.form, float(self.alpha.sum() + sums.masses @ outsiders.shares), self.run.tol)
        merged = Merged.of(form.on_rows(self.X, form.sample.terms.take(self.members)))
        X, terms, kinds = outsiders.as_rows(sums)
        reduced = form.on_rows(stack_rows([self.X[merged.rows.leaders], X]), merged.terms + terms)
        background = outsiders.as_background(sums, self.theta, X.shape[1] + form.offsets.count)
        alpha = np.r_[merged.merge(self.alpha), (sums.masses * outsiders.shares)[kinds]]
        start, is_far = _iterate(self.theta, alpha, self.mu), joined > _MANY
        if self.tethers:
            background = self._tether(self.reference, self.tethers[0])
            start, is_far = _iterate(self.reference, alpha, self.mu), True
        elif background is not None and not form.penalty.is_strongly_convex:  # or w would drift among equal optima
            background = replace(background, hessian=background.hessian + self._tether(self.theta, _DRAG).hessian)
        if self.propose and joined and not self.run.expired:
            start, is_far = self.propose(reduced), bool(self.tethers)
            self._adopt(start, merged, terms, kinds)
            self.proposal = self._whole(self.reference)
            if not outsiders.is_exact:  # later sets have a background, which another back end would not see
                self.propose = None
        result, converged = solve_whole_as_posed(reduced, start, self.run, is_far, background)
        self._adopt(result, merged, terms, kinds)
        return converged

    def _tether(self, centre: Vector, pull: float) -> Background:
        """A quadratic term that draws each weight to the centre."""
        form, unit, extents = self.form, self.outsiders.unit, self.form.sample.rows.column_norms
        slopes = np.maximum(form.penalty.l1, _ONE_ROW * unit * form.loss.in_units(unit).alpha_scale * extents)
        stiffness = np.pad(pull * slopes * extents / unit, (0, form.offsets.count))
        return Background(centre[: len(stiffness)], np.zeros(len(stiffness)), np.diag(stiffness))

    def _adopt(self, point: Iterate, merged: Merged, stand_ins: Terms, kinds: Indices) -> None:
        of_members, of_stand_ins = np.split(point.alpha, [len(merged.terms)])
        self.alpha, self.theta, self.mu = merged.distribute(of_members), _theta(point), point.mu
        self.shares[kinds] = of_stand_ins / (self.form.loss.costs * stand_ins.weights)
