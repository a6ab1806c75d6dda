"""The dual of a linear problem, one α at a time. It suits wide sparse rows.

    max  Σ rᵢαᵢ − Σ φᵢ(αᵢ) − ½‖Σ αᵢyᵢxᵢ‖²   subject to  0 ≤ α ≤ upper,  and the offsets' equalities.

It is the coordinate descent of Hsieh, Chang, Lin, Keerthi and Sundararajan ("A dual coordinate descent method for
large-scale linear SVM", 2008), with their random order and shrinking. Unlike LIBLINEAR it does not penalise the
offsets: they are the equalities' multipliers, in a method of multipliers with parameter ρ. And once the sweeps have
found the free rows, conjugate gradients on those end the slow tail.

A constraint on w is one more row, with no offset and no slack. An equality is two.

A *sweep* updates each active α once. A *round* is several sweeps, and perhaps a second-order step on a *face*: the
free rows move, while the others stay at their bounds.
"""

import math
from dataclasses import replace

import numpy as np
from scipy import sparse

from svm_cvx import core
from svm_cvx.backends.dual.face import Face
from svm_cvx.backends.dual.pacing import FIRST_ORDER, estimated_gap, feasible, gap_scale
from svm_cvx.backends.line_search import minimise_along
from svm_cvx.backends.newton.constraint_rows import ConstraintRows
from svm_cvx.backends.newton.representation import is_narrow
from svm_cvx.base.arrays import Indices, Vector, compressed, smallest, squared_norms, stack_rows, tiles
from svm_cvx.base.grams import SparseGram
from svm_cvx.base.run import Run
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.points import Iterate

_SWEEPS = 10  # the sweeps of a round. After them, the rows that shrinking set aside come back
_FAST = 30  # if a second-order step divides the gap by more than this, its face was nearly right
_FEW_SWEEPS = 2  # the sweeps of a round that follows a step on a nearly right face
_PATIENCE = 10  # beyond its limit on rounds, a descent continues while the gap halves in this many
_BLOCK_NONZEROS = 2**24  # one compiled call handles about this many nonzeros, between two looks at the clock
_RHO = 0.03  # ρ as a fraction of a typical ‖x‖². A larger ρ would shorten every step
_LEAST_RHO = 0.003  # the least ρ, as a fraction of 1/C
_NO_SLACK = 1e300  # a constraint's cost: an infinite one would make φ NaN
_SECOND_ORDER_FROM = 2e-4  # the margin residuals' error below which the free rows are known well enough
_SECOND_ORDER_FROM_IF_CURVED = 1e-2  # under a curved loss, a row that is wrongly free or wrongly bound costs little
_SECOND_ORDER_AFTER = 3  # after this many rounds, second-order steps begin whatever the error
_ROUNDS_PER_SECOND_ORDER_STEP = 2  # such a step costs at least as much as so many rounds of sweeps
_REDUCTION = 1e-4  # a second-order step aims to multiply the margin residuals' error by this
_BELOW_GOAL = 4  # a second-order step aims no lower than the goal divided by this
_SPARE = 0.2  # a face is reused while its other rows are at most this fraction of the free ones
_FULL_STEP = 0.5  # a step is taken whole if its final slope is below this fraction of the initial descent
_ROUNDOFF = 1e-14  # the relative rounding error of α, and of the dual's value


class RowDescent:
    """Arrays have an entry for each term, and then for each row of the constraints."""

    def __init__(self, form: StandardForm, start: Iterate, run: Run, name: str) -> None:
        self.form = form
        self.offsets = form.offsets
        self.run = run
        self.name = name
        self.terms = len(form.sample)
        self.totals = form.offsets.right_sides  # the right-hand sides of the equalities
        self.constraints = ConstraintRows.of(form)
        # For each row after the terms, the constraint that it belongs to, and its sign.
        self.owners = np.r_[np.arange(len(self.constraints)), np.flatnonzero(form.constraints.equality)]
        extra = len(self.owners)
        sides = np.where(np.arange(extra) < len(self.constraints), 1.0, -1.0)

        X, loss = sparse.csr_array(form.sample.rows.take(np.arange(self.terms))), form.loss_of()
        X = stack_rows([X, self.constraints.rows[self.owners]]) if extra else X
        self.root = math.sqrt(form.penalty.l2)  # in these units of w the penalty is ½‖w‖²
        self.X = X = X if self.root == 1 else X / self.root
        self.arrays = compressed(X)
        self.y = np.append(form.signs, sides)
        self.norms = squared_norms(X)
        self.targets = np.append(form.targets, sides * self.constraints.targets[self.owners])
        self.loss = replace(loss, costs=np.append(loss.costs, np.full(extra, _NO_SLACK)))
        self.columns = np.pad(self.offsets.columns(self.y[: self.terms]), [(0, extra), (0, 0)])
        self.parameters = self.loss.parameters
        used = np.flatnonzero(form.weights)
        self.usable = np.append(used, self.terms + np.arange(extra))
        rho = _rho(self.norms[used], loss.rescaled(form.residual_scale()).costs[used])
        self.rhos = rho * self.offsets.has_b, rho * self.offsets.has_epsilon

        mu = np.maximum(sides * (start.mu / self.constraints.scales)[self.owners], 0)
        self.alpha = np.append(feasible(start.alpha, self.y[: self.terms], loss.upper, form.offsets), mu)
        self.w = X.T @ (self.alpha * self.y) if self.alpha.any() else np.zeros(X.shape[1])
        self.offset = start.offset
        self.epsilon = start.epsilon
        self.slopes = np.zeros(len(self.y))  # as in `row_sweep` in the core, from each row's last sweep
        self.sweeps = 0
        self._face: tuple[Indices, SparseGram] | None = None

    def iterate(self) -> Iterate:
        mu = np.bincount(self.owners, (self.alpha * self.y)[self.terms :]) * self.constraints.scales
        return Iterate(self.w / self.root, self.offset, self.alpha[: self.terms].copy(), mu, self.epsilon)

    def descend(self, goal: float, rounds: int) -> float:
        """Go on until the estimated gap is below `goal`, and return it.

        On wide rows the polish is slow too, so there it goes on beyond the `rounds` for as long as the gap falls.
        """
        sweeps = _SWEEPS
        weight = 1.0 if self.loss.is_piecewise_linear else FIRST_ORDER
        gaps: list[float] = []
        is_wide = not is_narrow(self.form.sample)
        while len(gaps) < rounds or (is_wide and 2 * min(gaps[-_PATIENCE:]) < min(gaps[:-_PATIENCE])):
            self._sweep_shrinking(sweeps)
            gap = before = self._gap()
            error = min(gap / weight, 1)
            is_near = error < (_SECOND_ORDER_FROM if self.loss.is_piecewise_linear else _SECOND_ORDER_FROM_IF_CURVED)
            is_step_due = is_near or len(gaps) >= _SECOND_ORDER_AFTER or sweeps < _SWEEPS
            if gap > goal and is_step_due and not self._sweeps_suffice(gaps[-1] if gaps else weight, gap, goal):
                # Under a curved loss the free rows are right by then, and one step can go all the way.
                aim = 0.0 if is_near and not self.loss.is_piecewise_linear else _REDUCTION * error
                residual_scale = self.form.residual_scale(self.offset, self.epsilon)
                self._second_order_step(residual_scale * max(aim, goal / weight / _BELOW_GOAL))
                gap = self._gap()
            sweeps = _FEW_SWEEPS if _FAST * gap < before else _SWEEPS
            gaps.append(gap)
            self.run.show(self.name, gap)
            if gap <= goal or self.run.expired:
                break
        return gap

    def _sweeps_suffice(self, last_gap: float, gap: float, goal: float) -> bool:
        """Whether a few more rounds at the last one's rate would reach the goal. Only a curved loss keeps its rate."""
        if self.loss.is_piecewise_linear or not gap < last_gap:
            return False
        return gap * (gap / last_gap) ** _ROUNDS_PER_SECOND_ORDER_STEP <= goal

    def _sweep_shrinking(self, sweeps: int) -> None:
        active = self.usable.copy()
        for _ in range(self.run.allowed(sweeps)):
            self._sweep(active)
            slopes = self.slopes[active]
            # A row is set aside only if it would stay at its bound while the intercepts move as far as they may.
            movement = _SWEEPS * sum(self.rhos) * np.abs(self._excess()).max(initial=0)
            active = active[slopes <= movement - slopes.min(initial=0)]

    def _face_of(self, is_free: Vector) -> tuple[Indices, SparseGram]:
        """Return the free rows and those nearest to being free, and their Gram matrix."""
        free = np.count_nonzero(is_free)
        if self._face is None or is_free[self._face[0]].sum() < free or len(self._face[0]) > (1 + _SPARE) * free:
            slopes = np.where(is_free[self.usable], -np.inf, self.slopes[self.usable])
            rows = np.sort(self.usable[smallest(slopes, int((1 + _SPARE / 4) * free))])
            self._face = None  # its memory is free for the next
            self._face = rows, SparseGram(self.X[rows])
        return self._face

    def _second_order_step(self, accuracy: float) -> None:
        is_free = (self.alpha > 0) & (self.alpha < self.loss.upper)
        if not is_free.any():
            return
        rows, gram = self._face_of(is_free)
        X, y = gram.X, self.y[rows]
        alpha, is_free = self.alpha[rows], is_free[rows]
        loss = self.loss.take(rows)
        low, high = np.where(is_free, np.sort([-alpha * y, (loss.upper - alpha) * y], axis=0), 0)
        sums = self.columns[rows] * y[:, None]
        excess = self._excess()
        face = Face(gram, np.where(is_free, loss.conjugate_curvature(alpha), 0), low, high, sums)
        intercepts = np.where(rows < self.terms, self.offset + y * self.epsilon, 0.0)
        residual = y * self.targets[rows] - X @ self.w - intercepts
        u, shift = face.minimise(residual - y * loss.conjugate_slope(alpha), excess, accuracy, self.run)
        end = np.clip(alpha + u * y, 0, loss.upper)
        end[end < _ROUNDOFF * alpha] = 0
        step = end - alpha
        w_step, sums_step = X.T @ (step * y), (step * y) @ sums
        # The line search is on minus the dual, with the equalities in an augmented Lagrangian. Near the optimum the
        # slope is only rounding error, but the multipliers still need their shift. So that error counts as descent.
        rho = sum(self.rhos)
        error = _ROUNDOFF * alpha.sum() * self.form.residual_scale(self.offset, self.epsilon)
        linear = (shift + rho * excess) @ sums_step - residual @ (step * y) - error
        quadratic = w_step @ w_step + rho * sums_step @ sums_step

        def slope(length: float) -> float:
            return linear + length * quadratic + loss.conjugate_slope(alpha + length * step) @ step

        descent = -slope(0.0)
        if descent > 0:
            length = minimise_along(slope, descent, _FULL_STEP)
            self.alpha[rows] = end if length == 1 else alpha + length * step
            self.w = self.w + length * w_step
            self._move_intercepts(length * shift)

    def _sweep(self, rows: Indices) -> None:
        """Update the α of these rows once, in a random order. `rows` is shuffled in place."""
        self.sweeps += 1
        core.loops.shuffle(rows, self.sweeps)
        for span in tiles(len(rows), 1 + len(rows) // (1 + self.X.nnz // _BLOCK_NONZEROS)):
            if not self.run.expired:
                self.offset, self.epsilon = core.loops.row_sweep(
                    *self.arrays, rows[span], self.terms, self.y, self.targets, self.norms, *self.parameters,
                    *self.rhos, self.offset, self.epsilon, self.alpha, self.w, self.slopes,
                )  # fmt: skip
        self._move_intercepts(sum(self.rhos) * self._excess())
        self.run.count(self.name)

    def _excess(self) -> Vector:
        return self.alpha.dot(self.columns) - self.totals

    def _move_intercepts(self, shifts: Vector) -> None:
        b, epsilon = self.offsets.b_and_epsilon(shifts)
        self.offset, self.epsilon = self.offset + b, self.epsilon + epsilon

    def _gap(self) -> float:
        terms, residual_scale = slice(self.terms), self.form.residual_scale(self.offset, self.epsilon)
        margin_residual, broken = np.split(self.targets - self.y * (self.X @ self.w), [self.terms])
        margin_residual -= self.epsilon + self.y[terms] * self.offset
        gain = gap_scale(self.form, self.alpha, self.targets, self.offset, self.epsilon)
        imbalance = np.abs(self._excess()).sum() / (self.alpha.sum() or 1.0)
        infeasibility = np.where(self.alpha[self.terms :] > 0, np.abs(broken), broken).max(initial=0) / residual_scale
        return float(
            estimated_gap(self.loss.take(terms), self.alpha[terms], margin_residual, gain) + imbalance + infeasibility
        )


def _rho(norms: Vector, costs: Vector) -> float:
    """Return ρ, in proportion to the mean ‖x‖², or the median if that is less: one huge row must not slow all others.

    If C‖x‖² is small, it is C that limits a step. ρ then grows as 1/C, or else the offset would hardly move.
    """
    if not norms.any():
        return _RHO
    typical_norm = min(norms.mean(), np.median(norms[norms > 0]))
    return float(max(_RHO * typical_norm, _LEAST_RHO / np.median(costs)))
