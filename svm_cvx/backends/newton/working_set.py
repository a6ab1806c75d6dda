"""A working set of rows, which solves a tall linear problem through the few rows near its margin.

It follows the preprocessing of Portnoy and Koenker ("The Gaussian hare and the Laplacian tortoise", 1997):

1. A pilot estimate picks a band of rows around the margin. These rows are the *members* of the working set.
2. The other rows are *screened*: each is assumed to stay on its side of the margin, and they are aggregated.
3. The *reduced problem*, on the members and the aggregate, is solved exactly.
4. Screened rows that turn out to be on the wrong side join the set. Steps 2 to 4 repeat until no row joins.

Here the pilot estimate comes from `locate`, and `screened_rows` has an aggregate for each kind of loss. A pass over the
rows returns only sums and the joining rows, so the rows may be in chunks.

θ is (w, offset, ε), as in the module `primal`. The *residual scale* is the size of a typical margin residual. A
*curved* loss is one that is not piecewise linear, such as the squared hinge.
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

# Another back end, which solves a reduced problem first. Newton's method then polishes its answer.
Proposer = Callable[[StandardForm], Iterate]

# The size of the set.
_MIN_SIZE = 400  # a set with fewer rows saves nothing
# A hard margin needs a pilot solve on twice the set's size. So it gets a working set only if it has more than this many
# times as many rows as the set.
_SETS_WITHOUT_SLACK = 6
_ROWS_PER_FEATURE = 6  # up to one row per feature ends on the margin, and the pilot cannot tell exactly which
_PROBES = 200  # an estimate from a sample of the rows rests on about this many of them
# If very many rows tie at the band's edge, the first set may reach this multiple of its intended size.
_MAX_FIRST_SET = 30

# The rounds.
_EXTRA_QUOTA = 32  # this many rows may join from each block of rows, besides the fraction `_Plan.quota`
# A screened row is *misplaced* if it is on the wrong side of the margin. Among those that started within this many
# residual scales of the margin, the ones with the largest violation join first.
_NEARNESS = 0.01
_MAX_ROUNDS = 40  # ample, since the number of rows that may join doubles in each round
_MANY_JOINING = 10  # if more rows than this join, the last optimum is treated as far from the next one
# Under a curved loss, the rounds go on until the scores settle. These changes are relative to the residual scale.
_CONVERGED_MOVE = 1e-9  # a smaller change ends the rounds
_STALLED_MOVE = 1e-6  # a smaller change ends the rounds if it is larger than the change before

# Without l2, the reduced problem gets a proximal term. The term's *strength* is its slope, relative to l1, at a weight
# that has moved a score by one residual scale.
# Under a piecewise linear loss each of these strengths is used until no row joins, and then the term is removed. A weak
# enough term does not change a linear program's optimum, so the last solve has little left to do.
_PROXIMAL_STRENGTHS = (0.3, 1e-4)
_MOVING_STRENGTH = 0.01  # under a curved loss the term is centred on the last point, and so need never be removed
# This fraction of one row's gradient takes the place of l1 in the strength, where l1 is smaller.
_MIN_PROXIMAL_SLOPE = 0.01


def solve_linear(form: StandardForm, run: Run, start: Iterate | None = None, is_far: bool = False) -> Iterate:
    """Solve a linear problem to round-off: through a working set if that pays, and otherwise on all rows.

    `is_far` says that the start has many rows on the wrong side of the margin.
    """
    working_set = _working_set(form, run, start, None)
    if working_set is None:
        return solve_whole(form, start or Iterate.zero(form), run, is_far)[0]
    return working_set.solve()


def assist(
    form: StandardForm, run: Run, start: Iterate | None, propose: Proposer
) -> tuple[Iterate, Iterate | None] | None:
    """Solve through a working set, giving the reduced problems to another back end, `propose`, first.

    Return the optimum, and that back end's last answer as a point of the whole problem (None if it was never called).
    Return None instead of the pair if the problem is better solved on all rows.
    """
    working_set = _working_set(form, run, start, propose)
    if working_set is None:
        return None
    optimum = working_set.solve()
    return optimum, working_set.proposal


def _working_set(form: StandardForm, run: Run, start: Iterate | None, propose: Proposer | None) -> "_WorkingSet | None":
    """Return a working set with its pilot estimate, or None if the problem is better solved on all rows."""
    m, n = form.sample.shape
    # With √(mn) rows, a reduced solve costs about as much as a pass over all rows.
    size = int(max(_MIN_SIZE, _ROWS_PER_FEATURE * n, math.sqrt(m * n) / (2 if propose else 1)))
    fewest_sets = 2 if form.loss.allows_slack or propose else _SETS_WITHOUT_SLACK
    if not form.sample.is_streamed and (m <= fewest_sets * size or not is_narrow(form.sample)):
        return None
    can_smooth = form.loss.allows_slack and len(form.constraints) <= MOST_CONSTRAINTS and m > 2 * size
    # Find a first θ, and the number of terms that it was fitted to.
    if start is not None:
        theta = theta_of(start)
        known_terms = m
        support_count = 0 if can_smooth else min(size, int(np.count_nonzero(start.alpha)))
        members = np.sort(smallest(-start.alpha, support_count))
    elif can_smooth and form.is_margin_problem:
        theta = np.zeros(n + 2)
        known_terms = 0
    else:
        # Either smoothing does not apply, or it needs the size of the margin residuals first. So solve a subsample.
        smaller, rows = subsample(form, size if can_smooth else 2 * size)
        pilot, _ = solve_whole_as_posed(smaller, Iterate.zero(smaller), run, True, is_pilot=can_smooth)
        theta = theta_of(pilot)
        known_terms = len(rows)
        members = rows[pilot.alpha > 0]
    residual_scale = _typical_margin_residual(form, theta)
    if can_smooth:
        theta = locate(form, size / m, residual_scale, theta, known_terms, run)
        members = np.zeros(0, np.intp)
    run.record_step("locate")
    return _WorkingSet(form, theta, residual_scale, size, members, propose, run)


def _typical_margin_residual(form: StandardForm, theta: Vector) -> float:
    if form.is_margin_problem:
        return 1.0
    distances = _probe_distances(form, theta, max(1, len(form.sample) // _PROBES))
    median = float(np.median(distances)) if len(distances) else 0.0
    return median or form.residual_scale(*theta[-2:])


def _probe_distances(form: StandardForm, theta: Vector, stride: int) -> Vector:
    """Return the magnitude of the margin residual of about every `stride`th term."""
    if form.sample.multiplicity > 1 and stride % 2 == 0:
        stride += 1  # an even stride would sample only one of the two terms that each regression row has
    return np.concatenate(list(form.sample.rows.scan(partial(_distances, theta=theta, stride=stride))))


@dataclass(frozen=True, eq=False)
class _Plan:
    """What a pass over the rows needs in order to decide which rows join the set."""

    screened: ScreenedRows
    reference: Vector  # the θ that assigned the screened rows to their sides of the margin
    current: Vector  # the latest θ
    members: Indices
    band: tuple[float, float] | None  # on the first pass, the range of margin residuals whose rows join
    quota: float = 1.0  # the fraction of a block's rows that may join
    noise: float = 0.0  # a row that is misplaced by no more than this rounding error does not join

    def joining(self, block: Block, reference: Vector, current: Vector) -> Indices:
        """Return the block's rows that join, given their margin residuals at the reference and the current θ."""
        if self.band is not None:
            joins = (current >= self.band[0]) & (current <= self.band[1])
        else:
            joins = self.screened.misplaced(block.terms, reference, current) & (np.abs(current) > self.noise)
        joins[block.within(self.members)] = False
        rows = np.flatnonzero(joins)
        rows = rows[block.terms.weights[rows] > 0]
        quota = int(self.quota * len(current)) + _EXTRA_QUOTA
        if len(rows) <= quota:
            return rows
        if self.band is not None:
            ranks = np.abs(current[rows])
        else:
            # Prefer the rows that cross the margin first on the way from the reference to the current θ.
            near = _NEARNESS * self.screened.residual_scale
            ranks = (np.abs(reference[rows]) + near) / np.abs(current[rows])
        return np.sort(rows[smallest(ranks, quota)])


def _screen_block(block: Block, plan: _Plan) -> tuple[Indices, Matrix, Sums]:
    """Return the indices and features of the block's joining rows, and the sums over the rows that stay screened."""
    X = block.load()
    current = margin_residuals_at(X, block.terms, plan.current)
    reference = current if plan.reference is plan.current else margin_residuals_at(X, block.terms, plan.reference)
    joining = plan.joining(block, reference, current)
    alpha = plan.screened.alpha(block.terms, reference, current)
    alpha[block.within(plan.members)] = 0
    alpha[joining] = 0
    return block.start + joining, X[joining], plan.screened.sums(X, block.terms, alpha, reference, current)


def _screened_alpha(block: Block, screened: ScreenedRows, theta: Vector, fractions: Vector) -> tuple[Vector, float]:
    """Return the α that each of the block's rows has if it is screened, and a 0 for the sum that `Rows.gather` expects.

    Each row gets the same fraction of its upper bound as its aggregated row got in the reduced problem.
    """
    margin_residual = margin_residuals_at(block.load(), block.terms, theta)
    alpha = screened.alpha(block.terms, margin_residual, margin_residual)
    if (fractions != 1).any():
        alpha = alpha * fractions[screened.kinds(block.terms.signs, margin_residual)]
    return alpha, 0.0


def _distances(block: Block, theta: Vector, stride: int) -> Vector:
    """Return one block's part of `_probe_distances`, without the terms of weight 0."""
    rows = np.arange(-block.start % stride, len(block.terms), stride)
    terms = block.terms.take(rows)
    return np.abs(margin_residuals_at(block.load(rows), terms, theta))[terms.weights > 0]


class _WorkingSet:
    """The members, the latest solution of the reduced problem, and the loop that grows the set."""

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
        self.theta = theta
        self.reference = theta  # the θ that assigned the screened rows to their sides of the margin
        self.members = members  # sorted; `X` and `alpha` have an entry for each
        self.X = form.sample.rows.take(members) if len(members) else np.zeros((0, len(theta) - 2))
        self.alpha = np.zeros(len(members))
        self.mu = np.zeros(len(form.constraints))
        self.fractions = np.array(self.screened.fractions)  # for each kind of aggregated row, its α over its bound
        self.proposal: Iterate | None = None  # the last answer of `propose`, as a point of the whole problem
        # Without l2, a reduced problem could send the weights of rare features far away, and so misplace most rows.
        needs_proximal_term = self.screened.is_exact and not form.penalty.is_strongly_convex
        self.proximal_strengths = list(_PROXIMAL_STRENGTHS) if needs_proximal_term else []

    def solve(self) -> Iterate:
        """Grow the set and solve the reduced problem in turn, until no row joins. Return the whole problem's point."""
        rows, screened = self.form.sample.rows, self.screened
        plan = self._first_plan()
        moved = last_moved = math.inf  # bounds on the change in any score, relative to the residual scale
        failures = 0
        for round_ in range(_MAX_ROUNDS):
            joined, sums = self._grow(plan)
            has_settled = screened.is_exact or moved < _CONVERGED_MOVE or 0 < last_moved < moved < _STALLED_MOVE
            if round_ > 0 and not joined and has_settled:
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
        return self._full_iterate(self.reference if screened.is_exact else self.theta)

    def _full_iterate(self, reference: Vector) -> Iterate:
        """Return the current point with an α for every row. `reference` is the θ that sets the screened rows' α."""
        task = partial(_screened_alpha, screened=self.screened, theta=reference, fractions=self.fractions)
        alpha, _ = self.form.sample.rows.gather(task)
        alpha[self.members] = self.alpha
        return iterate_at(self.theta, alpha, self.mu)

    def _first_plan(self) -> _Plan:
        """Return the plan of the first pass, which takes a band around the margin that holds about `size` rows."""
        sample = self.form.sample
        stride = max(1, self.size // _PROBES)
        # Equal rows will be merged into one, so equal distances count once.
        distances = np.unique(_probe_distances(self.form, self.theta, stride))
        farthest = float(distances[smallest(distances, self.size // stride)].max(initial=0))
        # Widen the band a little, since the next pass may round the same margin residuals differently.
        half_width = farthest * (1 + 1e-9) + 1e-12 * self.screened.residual_scale
        plan = _Plan(self.screened, self.theta, self.theta, self.members, (-half_width, half_width))
        if self.propose and not self.screened.is_exact:
            # Another back end cannot be given a quadratic aggregate, so every row inside the margin must join.
            return replace(plan, band=(-half_width, math.inf))
        return replace(plan, quota=_MAX_FIRST_SET * self.size / len(sample))

    def _grow(self, plan: _Plan) -> tuple[int, Sums]:
        """Add rows to the set in one pass. Return how many joined, and the sums over the rows that stay screened."""
        indices = []
        rows = []

        def keep_joining(found: tuple[Indices, Matrix, Sums]) -> Sums:
            block_indices, block_rows, block_sums = found
            indices.append(block_indices)
            rows.append(block_rows)
            return block_sums

        # Each block's sums are added as they arrive, since they may hold a features × features matrix.
        sums = reduce(add, map(keep_joining, self.form.sample.rows.scan(partial(_screen_block, plan=plan))))
        joining = np.concatenate(indices)
        if len(joining):
            X = stack_rows(rows)
            terms = self.form.sample.terms.take(joining)
            margin_residuals = margin_residuals_at(X, terms, self.reference)
            half_width = None if plan.band is None else -plan.band[0]
            alpha = self.screened.first_alpha(terms, margin_residuals, half_width)
            members = np.r_[self.members, joining]
            order = np.argsort(members)
            self.members = members[order]
            self.alpha = np.r_[self.alpha, alpha][order]
            self.X = stack_rows([self.X, X])[order]
        return len(joining), sums

    def _solve_reduced(self, sums: Sums, joined: int) -> bool:
        """Solve the reduced problem, with equal members merged. Adopt its solution, and return whether it converged."""
        screened = self.screened
        total_alpha = float(self.alpha.sum() + sums.masses @ screened.fractions)
        form = with_tightened_l1(self.form, total_alpha, self.run.tol)
        merged = Merged.of(form.on_rows(self.X, form.sample.terms.take(self.members)))
        X, terms, kinds = screened.as_rows(sums)
        reduced = form.on_rows(stack_rows([self.X[merged.rows.leaders], X]), merged.terms + terms)
        background = screened.as_background(sums, self.theta, X.shape[1] + form.offsets.count)
        alpha = np.r_[merged.merge(self.alpha), (sums.masses * screened.fractions)[kinds]]
        start = iterate_at(self.theta, alpha, self.mu)
        is_far = joined > _MANY_JOINING
        if self.proximal_strengths:
            background = self._proximal_term(self.reference, self.proximal_strengths[0])
            start = iterate_at(self.reference, alpha, self.mu)
            is_far = True
        elif background is not None and not form.penalty.is_strongly_convex:
            # Without a proximal term, w would wander among equally good optima, and never settle.
            proximal = self._proximal_term(self.theta, _MOVING_STRENGTH)
            background = replace(background, hessian=background.hessian + proximal.hessian)
        if self.propose and joined and not self.run.expired:
            start = self.propose(reduced)
            is_far = bool(self.proximal_strengths)
            self._adopt(start, merged, terms, kinds)
            self.proposal = self._full_iterate(self.reference)
            # Under a curved loss, later reduced problems have a quadratic aggregate, which `propose` cannot take.
            if not screened.is_exact:
                self.propose = None
        result, converged = solve_whole_as_posed(reduced, start, self.run, is_far, background)
        self._adopt(result, merged, terms, kinds)
        return converged

    def _proximal_term(self, centre: Vector, strength: float) -> Background:
        """Return a quadratic term of this strength that draws each weight towards its value in `centre`."""
        form = self.form
        residual_scale = self.screened.residual_scale
        column_norms = form.sample.rows.column_norms
        floor = _MIN_PROXIMAL_SLOPE * residual_scale * form.loss.rescaled(residual_scale).alpha_scale * column_norms
        slopes = np.maximum(form.penalty.l1, floor)
        curvature = np.pad(strength * slopes * column_norms / residual_scale, (0, form.offsets.count))
        return Background(centre[: len(curvature)], np.zeros(len(curvature)), np.diag(curvature))

    def _adopt(self, point: Iterate, merged: Merged, aggregated: Terms, kinds: Indices) -> None:
        """Store a point of the reduced problem, whose rows are the merged members and then the `aggregated` rows."""
        of_members, of_aggregated = np.split(point.alpha, [len(merged.terms)])
        self.alpha = merged.distribute(of_members)
        self.theta = theta_of(point)
        self.mu = point.mu
        self.fractions[kinds] = of_aggregated / (self.form.loss.costs * aggregated.weights)
