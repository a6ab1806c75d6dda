"""Solving a tall linear problem through the few rows near its margin.

It follows the preprocessing of Portnoy and Koenker ("The Gaussian hare and the Laplacian tortoise", 1997): a pilot
estimate picks a band of rows, those on either side of it are summarised, and the reduced problem is solved. Rows that
turn out to be on the wrong side join the set, until none is left.

Here the pilot comes from `locate`, and `screened_rows` has a summary for each kind of loss. Only sums and the set
itself come back from a pass, so the rows may be in chunks.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add

import numpy as np

from svm_cvx.backends.newton.feasible_steps import MOST_CONSTRAINTS
from svm_cvx.backends.newton.locate import locate
from svm_cvx.backends.newton.primal import iterate_at, margin_residuals_at, theta_of
from svm_cvx.backends.newton.program import Background
from svm_cvx.backends.newton.representation import is_narrow
from svm_cvx.backends.newton.screened_rows import ScreenedRows, Sums, screened_rows_of
from svm_cvx.backends.newton.subsamples import subsample
from svm_cvx.backends.newton.whole import solve_whole, solve_whole_as_posed
from svm_cvx.backends.safety_margin import with_tightened_l1
from svm_cvx.base.arrays import Indices, Matrix, Vector, smallest, stack_rows
from svm_cvx.base.run import Run
from svm_cvx.data.rows import Block
from svm_cvx.data.terms import Terms
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.merging import Merged
from svm_cvx.standard.points import Iterate

Proposer = Callable[[StandardForm], Iterate]  # another back end, whose answer Newton's method then polishes

_LEAST_SIZE = 400  # rows; a smaller set saves nothing
_SETS_WITHOUT_SLACK = 6  # a hard margin starts with a pilot of two sets, so up to this many it is faster whole
_ROWS_PER_FEATURE = 6  # up to one row for each feature ends on the margin, and the pilot cannot tell which
_PILOTS = 200  # of the set's rows: the band's width is estimated from a sample that has this many
_TIES = 30  # times its size, that the first set may reach if very many rows tie
_SPARE = 32  # rows that may join from any block, beyond its quota
_NEARNESS = (
    0.01  # of the residual scale: rows placed nearer to the margin than this are ranked by their violation alone
)
_ROUNDS = 40  # the quota doubles in each
_MANY = 10  # new rows, after which the last optimum is a far start
# The strengths of proximal terms: their slope, over l1, at a weight that has moved a score by a typical margin
# residual. Each lasts until no row joins. A weak enough one keeps a linear program's optimum, so the last solve has
# little left to do.
_PROXIMAL_STRENGTHS = (0.3, 1e-4)
_MOVING_STRENGTH = 0.01  # under a curved loss the term is centred on the last point, and so need never be removed
_ONE_ROW = 0.01  # of one row's gradient in a weight: it replaces an l1 that is less
_STILL = 1e-9  # of a typical margin residual: a smaller change of the scores ends the search
_STALLED = 1e-6  # so does a change below this, if it has grown


def solve_linear(form: StandardForm, run: Run, start: Iterate | None = None, is_far: bool = False) -> Iterate:
    """If the start `is_far`, many rows are on the wrong side."""
    if (working_set := _working_set(form, run, start, None)) is None:
        return solve_whole(form, start or Iterate.zero(form), run, is_far)[0]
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
    fewest_sets = 2 if form.loss.allows_slack or propose else _SETS_WITHOUT_SLACK
    if not form.sample.is_streamed and (m <= fewest_sets * size or not is_narrow(form.sample)):
        return None
    can_smooth = form.loss.allows_slack and len(form.constraints) <= MOST_CONSTRAINTS and m > 2 * size
    if start is not None:
        theta, known = theta_of(start), m
        members = np.sort(smallest(-start.alpha, 0 if can_smooth else min(size, int(np.count_nonzero(start.alpha)))))
    elif can_smooth and form.is_margin_problem:
        theta, known = np.zeros(n + 2), 0
    else:  # smoothing cannot begin before the size of the margin residuals is known
        smaller, rows = subsample(form, size if can_smooth else 2 * size)
        pilot, _ = solve_whole_as_posed(smaller, Iterate.zero(smaller), run, True, is_pilot=can_smooth)
        theta, known, members = theta_of(pilot), len(rows), rows[pilot.alpha > 0]
    residual_scale = _typical_margin_residual(form, theta)
    if can_smooth:
        theta, members = locate(form, size / m, residual_scale, theta, known, run), np.zeros(0, np.intp)
    run.finished("locate")
    return _WorkingSet(form, theta, residual_scale, size, members, propose, run)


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

    screened: ScreenedRows
    reference: Vector  # the θ that placed the rows on their sides
    current: Vector
    members: Indices
    band: tuple[float, float] | None  # on the first pass, the margin residuals that join
    quota: float = 1.0  # the fraction of a block that may join
    noise: float = 0.0

    def joining(self, block: Block, placed: Vector, present: Vector) -> Indices:
        if self.band is not None:
            joins = (present >= self.band[0]) & (present <= self.band[1])
        else:
            joins = self.screened.misplaced(block.terms, placed, present) & (np.abs(present) > self.noise)
        joins[block.within(self.members)] = False
        rows = np.flatnonzero(joins)
        rows = rows[block.terms.weights[rows] > 0]
        if len(rows) <= (quota := int(self.quota * len(present)) + _SPARE):
            return rows
        # Those that cross first on the way from the reference say the most.
        near = _NEARNESS * self.screened.residual_scale
        order = np.abs(present[rows]) if self.band else (np.abs(placed[rows]) + near) / np.abs(present[rows])
        return np.sort(rows[smallest(order, quota)])


def _survey(block: Block, plan: _Plan) -> tuple[Indices, Matrix, Sums]:
    """The rows that join, their features, and the sums over those still outside."""
    X = block.load()
    present = margin_residuals_at(X, block.terms, plan.current)
    placed = present if plan.reference is plan.current else margin_residuals_at(X, block.terms, plan.reference)
    joining = plan.joining(block, placed, present)
    alpha = plan.screened.alpha(block.terms, placed, present)
    alpha[block.within(plan.members)] = alpha[joining] = 0
    return block.start + joining, X[joining], plan.screened.sums(X, block.terms, alpha, placed, present)


def _screened_alpha(block: Block, screened: ScreenedRows, theta: Vector, fractions: Vector) -> tuple[Vector, float]:
    """The screened rows' α: each gets the same fraction of its bound as its aggregated row got."""
    margin_residual = margin_residuals_at(block.load(), block.terms, theta)
    alpha = screened.alpha(block.terms, margin_residual, margin_residual)
    if (fractions != 1).any():
        alpha = alpha * fractions[screened.kinds(block.terms.signs, margin_residual)]
    return alpha, 0.0


def _distances(block: Block, theta: Vector, stride: int) -> Vector:
    rows = np.arange(-block.start % stride, len(block.terms), stride)
    terms = block.terms.take(rows)
    return np.abs(margin_residuals_at(block.load(rows), terms, theta))[terms.weights > 0]


class _WorkingSet:
    def __init__(
        self,
        form: StandardForm,
        theta: Vector,
        residual_scale: float,
        size: int,
        members: Indices,
        propose: Proposer | None,
        run: Run,
    ) -> None:
        self.form = form
        self.size = size
        self.propose = propose
        self.run = run
        self.screened = screened_rows_of(form, residual_scale)
        self.reference = self.theta = theta
        self.members = members
        self.X = form.sample.rows.take(members) if len(members) else np.zeros((0, len(theta) - 2))
        self.alpha, self.mu = np.zeros(len(members)), np.zeros(len(form.constraints))
        self.fractions = np.array(self.screened.fractions)
        self.proposal: Iterate | None = None
        # Without l2 a reduced problem would send the weights of rare features far away, and most rows with them.
        is_loose = self.screened.is_exact and not form.penalty.is_strongly_convex
        self.proximal_strengths = list(_PROXIMAL_STRENGTHS) if is_loose else []

    def solve(self) -> Iterate:
        rows, screened = self.form.sample.rows, self.screened
        plan = self._first_plan()
        moved = last_moved = math.inf
        failures = 0
        for round_ in range(_ROUNDS):
            joined, sums = self._grow(plan)
            is_still = screened.is_exact or moved < _STILL or 0 < last_moved < moved < _STALLED
            if round_ and not joined and is_still:
                if not self.proximal_strengths:
                    break
                self.proximal_strengths.pop(0)
            before = self.theta
            if not self._solve_reduced(sums, joined):
                failures += 1
            last_moved = moved
            moved = float(np.r_[rows.column_norms, 1, 1] @ np.abs(self.theta - before)) / screened.residual_scale
            if not screened.is_exact:
                self.reference = before
            if self.run.expired or failures > screened.failures_allowed:
                break
            quota = min(self.size * 2.0**round_ / len(self.form.sample), 1.0)
            noise = rows.score_error(self.theta[:-2], np.abs(self.theta[-2:]).sum())
            plan = _Plan(screened, self.reference, self.theta, self.members, None, quota, noise)
        return self._whole(self.reference if screened.is_exact else self.theta)

    def _whole(self, reference: Vector) -> Iterate:
        """The present point, with an α for every row."""
        task = partial(_screened_alpha, screened=self.screened, theta=reference, fractions=self.fractions)
        alpha, _ = self.form.sample.rows.gather(task)
        alpha[self.members] = self.alpha
        return iterate_at(self.theta, alpha, self.mu)

    def _first_plan(self) -> _Plan:
        sample, stride = self.form.sample, max(1, self.size // _PILOTS)
        distances = np.unique(_pilot_distances(self.form, self.theta, stride))  # equal rows will be merged
        farthest = float(distances[smallest(distances, self.size // stride)].max(initial=0))
        half_width = (
            farthest * (1 + 1e-9) + 1e-12 * self.screened.residual_scale
        )  # the next pass may round it otherwise
        plan = _Plan(self.screened, self.theta, self.theta, self.members, (-half_width, half_width))
        if self.propose and not self.screened.is_exact:  # another back end knows no background
            return replace(plan, band=(-half_width, math.inf))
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
            alpha = self.screened.first_alpha(terms, placed, None if plan.band is None else -plan.band[0])
            order = np.argsort(members := np.r_[self.members, joining])
            self.members, self.alpha = members[order], np.r_[self.alpha, alpha][order]
            self.X = stack_rows([self.X, X])[order]
        return len(joining), sums

    def _solve_reduced(self, sums: Sums, joined: int) -> bool:
        """On the members, merged, and the aggregate of the rest. Returns whether it converged."""
        screened = self.screened
        form = with_tightened_l1(self.form, float(self.alpha.sum() + sums.masses @ screened.fractions), self.run.tol)
        merged = Merged.of(form.on_rows(self.X, form.sample.terms.take(self.members)))
        X, terms, kinds = screened.as_rows(sums)
        reduced = form.on_rows(stack_rows([self.X[merged.rows.leaders], X]), merged.terms + terms)
        background = screened.as_background(sums, self.theta, X.shape[1] + form.offsets.count)
        alpha = np.r_[merged.merge(self.alpha), (sums.masses * screened.fractions)[kinds]]
        start = iterate_at(self.theta, alpha, self.mu)
        is_far = joined > _MANY
        if self.proximal_strengths:
            background = self._proximal_term(self.reference, self.proximal_strengths[0])
            start = iterate_at(self.reference, alpha, self.mu)
            is_far = True
        elif background is not None and not form.penalty.is_strongly_convex:
            # Without a proximal term, w would wander among equal optima.
            proximal = self._proximal_term(self.theta, _MOVING_STRENGTH)
            background = replace(background, hessian=background.hessian + proximal.hessian)
        if self.propose and joined and not self.run.expired:
            start = self.propose(reduced)
            is_far = bool(self.proximal_strengths)
            self._adopt(start, merged, terms, kinds)
            self.proposal = self._whole(self.reference)
            if not screened.is_exact:  # later sets have a background, which another back end would not see
                self.propose = None
        result, converged = solve_whole_as_posed(reduced, start, self.run, is_far, background)
        self._adopt(result, merged, terms, kinds)
        return converged

    def _proximal_term(self, centre: Vector, strength: float) -> Background:
        """A quadratic term that draws each weight to the centre."""
        form, residual_scale, column_norms = self.form, self.screened.residual_scale, self.form.sample.rows.column_norms
        slopes = np.maximum(
            form.penalty.l1, _ONE_ROW * residual_scale * form.loss.rescaled(residual_scale).alpha_scale * column_norms
        )
        stiffness = np.pad(strength * slopes * column_norms / residual_scale, (0, form.offsets.count))
        return Background(centre[: len(stiffness)], np.zeros(len(stiffness)), np.diag(stiffness))

    def _adopt(self, point: Iterate, merged: Merged, aggregated: Terms, kinds: Indices) -> None:
        of_members, of_aggregated = np.split(point.alpha, [len(merged.terms)])
        self.alpha = merged.distribute(of_members)
        self.theta = theta_of(point)
        self.mu = point.mu
        self.fractions[kinds] = of_aggregated / (self.form.loss.costs * aggregated.weights)
