"""The polish of a kernel problem: the dual, solved exactly on the rows near the margin, with the other α held fixed.

It is one step of a decomposition method whose block holds every free row.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from svm_cvx.backends.dual.pacing import SMO_NAME
from svm_cvx.backends.newton.grams import DenseGram
from svm_cvx.backends.newton.program import NEWTON, Program, State
from svm_cvx.backends.newton.proximal import minimise
from svm_cvx.backends.safety_margin import safety_margin
from svm_cvx.base.arrays import Indices, Vector, smallest
from svm_cvx.base.roundoff import EPS
from svm_cvx.base.run import Run
from svm_cvx.kkt.measure import with_target_errors
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.merging import Merged
from svm_cvx.standard.points import Iterate

_MOST_ROWS = 4500  # a factorisation of this size takes about a second, and cannot be interrupted
_BYTES_PER_ENTRY = 24  # the Gram matrix, and the two copies that factoring it makes
_ALL_ROWS_UP_TO = 600  # so few are as quick to solve as to choose from
_SPARE_ROWS = 200  # beside the rows that must move,
_ROWS_PER_SPARE = 5  # or one for every so many of those
_PROBES = 100  # rows whose round-off stands for that of a large block
_SMO_FROM = 1000  # free rows; with this many, SMO on the stored matrix is often quicker than factoring it
_STEPS_A_ROW = 10  # in one call of SMO, after which Python looks at the clock
_ROWS_A_CALL = 400  # so that all calls together take about as long as a few factorisations
_FINEST_VIOLATION = 1e-11  # of the residual scale: what the round-off of many SMO steps leaves in the gradient
_ERROR_OVER_NOISE = 8  # a score's bound on round-off, over what round-off usually is


def polish_kernel(form: StandardForm, start: Iterate, run: Run, precise: bool) -> tuple[Iterate, str] | None:
    """The polished point, and the method that found it. None if more rows are free than one Gram matrix can hold.

    Its safety margin comes from a bound on round-off, or if `precise`, from the round-off that it finds.
    """
    alpha, equal = np.clip(start.alpha, 0, form.loss_of().upper), form.sample.equal_rows
    most_rows = min(_MOST_ROWS, math.isqrt(int(run.cache_bytes / _BYTES_PER_ENTRY)))
    if (near := _near_groups(form, alpha, start, most_rows)) is None:
        return None
    merged = Merged.of(form, equal.among(np.isin(equal.groups, near)))
    block = _DualOnBlock.of(merged, replace(start, alpha=alpha), precise)
    method = SMO_NAME
    found = None if precise else block.by_smo(run)
    if found is None:
        method = NEWTON
        found = block.by_newton(form.offsets.intercepts(start.offset, start.epsilon), run)
    block_alpha, intercepts = found
    offset, epsilon = form.offsets.b_and_epsilon(intercepts)
    return Iterate(None, offset, block.fixed + merged.distribute(block_alpha), start.mu, epsilon), method


def _near_groups(form: StandardForm, alpha: Vector, start: Iterate, most_rows: int) -> Indices | None:
    """Of the groups of equal rows: the free ones, those on the wrong side, and some of the nearest others."""
    equal, upper = form.sample.equal_rows, form.loss_of().upper
    if start.margins is None or len(equal) <= min(_ALL_ROWS_UP_TO, most_rows):
        return np.arange(len(equal)) if len(equal) <= most_rows else None
    margin_residual = form.margin_residuals(start.margins, start.epsilon)
    by_row = np.where((alpha > 0) & (alpha < upper), -np.inf, np.where(alpha > 0, margin_residual, -margin_residual))
    distances = np.full(len(equal), np.inf)
    np.minimum.at(distances, equal.groups[upper > 0], by_row[upper > 0])
    if np.isneginf(distances).sum() > most_rows:
        return None
    unsettled = int((distances < 0).sum())
    return np.sort(smallest(distances, min(most_rows, unsettled + max(_SPARE_ROWS, unsettled // _ROWS_PER_SPARE))))


@dataclass(frozen=True, eq=False)
class _DualOnBlock:
    """The dual on the merged rows."""

    merged: Merged
    K: Vector
    y: Vector
    alpha: Vector
    targets: Vector  # less what the fixed rows give
    errors: Vector  # of the scores
    fixed: Vector  # the α of every other row
    residual_scale: float

    @classmethod
    def of(cls, merged: Merged, start: Iterate, precise: bool) -> Self:
        form, leaders, alpha = merged.form, merged.rows.leaders, start.alpha
        embedding, coefficients = form.sample.embedding, alpha * form.signs
        rows, y, block_alpha = embedding.take(leaders), merged.terms.signs.astype(np.float64), merged.merge(alpha)
        errors, fixed = _score_errors(form, leaders, coefficients, start.offset), alpha.copy()
        fixed[merged.rows.members] = 0
        K, others = rows.gram(rows), np.flatnonzero(fixed)
        fixed_scores = rows.sums(embedding.take(others), coefficients[others])
        if precise:
            scores, score_errors = form.sample.precise_sums(leaders, coefficients)
            if np.isfinite(score_errors).all():
                fixed_scores = scores - K @ (block_alpha * y)  # this takes up the error in K, while α hardly moves
                rounding = np.sqrt(np.einsum("ij,ij,j->i", K, K, block_alpha**2)) + np.abs(fixed_scores)
                errors = score_errors + EPS * (np.abs(merged.terms.targets) + abs(start.epsilon) + rounding)
        errors = with_target_errors(form, start.epsilon, errors, leaders)
        tightened = merged.terms.targets + safety_margin(errors, form.tube_half_width(start.epsilon, leaders))
        targets = tightened - y * fixed_scores
        return cls(merged, K, y, block_alpha, targets, errors, fixed, form.residual_scale(start.offset, start.epsilon))

    def by_smo(self, run: Run) -> tuple[Vector, Vector] | None:
        """α and the intercepts, if SMO suits the block and ends it. Even if not, it leaves a better α."""
        if np.count_nonzero((self.alpha > 0) & (self.alpha < self.merged.loss.upper)) < _SMO_FROM:
            return None
        goal = max(float(self.errors.max()), _FINEST_VIOLATION * self.residual_scale)
        intercepts = _finish_by_smo(self.K, self.merged, self.alpha, self.targets, goal, run)
        return None if intercepts is None else (self.alpha, intercepts)

    def by_newton(self, intercepts: Vector, run: Run) -> tuple[Vector, Vector]:
        """α and the intercepts. K becomes Q in place, since memory is what limits the block."""
        form, Q = self.merged.form, self.K
        Q *= self.y
        Q *= self.y[:, None]
        program = Program(
            rows=form.offsets.columns(self.y),
            penalty=np.zeros(len(intercepts)),
            linear=-form.offsets.excess(self.fixed, form.signs),  # what the fixed rows leave of the sums
            targets=self.targets,
            loss=self.merged.loss,
            weights=self.merged.terms.weights,
            residual_scale=self.residual_scale,
            gram=DenseGram(Q),
            noise=float(np.median(self.errors)) / _ERROR_OVER_NOISE,
        )
        state, _ = minimise(program, State.at(intercepts, self.alpha), run)
        return state.alpha, state.theta


def _score_errors(form: StandardForm, rows: Indices, coefficients: Vector, offset: float) -> Vector:
    """Bounds on the round-off in these rows' scores. Of many rows, each gets the worst among a few."""
    embedding, support = form.sample.embedding, np.flatnonzero(coefficients)
    probes = rows if len(rows) <= _ALL_ROWS_UP_TO else rows[:: len(rows) // _PROBES]
    scores, errors = embedding.take(probes).sums_with_errors(embedding.take(support), coefficients[support])
    errors += EPS * (np.abs(scores) + abs(offset))
    return errors if len(probes) == len(rows) else np.full(len(rows), errors.max())


def _finish_by_smo(K: Vector, merged: Merged, alpha: Vector, targets: Vector, goal: float, run: Run) -> Vector | None:
    """Improve α in place, for as long as a few factorisations of K would take. If that ends it, the intercepts."""
    from svm_cvx.backends.dual.coordinate_steps import smo_steps  # loads Numba

    loss, offsets, y = merged.loss, merged.form.offsets, merged.terms.signs
    directions, most_steps = offsets.directions(y), _STEPS_A_ROW * len(y)
    K = K if (directions == y).all() else K * y * y[:, None]
    gradient = directions * (targets - loss.conjugate_slope(alpha)) - K @ (alpha * directions)
    for _ in range(1 + len(y) // _ROWS_A_CALL):
        steps = smo_steps(K, directions, alpha, gradient, loss.parameters, offsets.count, goal, run.allowed(most_steps))
        run.count(SMO_NAME, steps)
        if steps < most_steps and run.iterations_left > 0:
            free = (alpha > 0) & (alpha < loss.upper)
            intercepts = [gradient[free & (offsets.groups(y) == k)] for k in range(offsets.count)]
            return np.array([*map(np.median, intercepts)]) if all(map(len, intercepts)) else None
        if run.expired:
            break
    return None
