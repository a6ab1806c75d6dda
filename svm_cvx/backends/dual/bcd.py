"""The back end `bcd`: the dual of a linear problem, one α at a time. It suits wide sparse rows.

    max  Σ rᵢαᵢ − Σ φᵢ(αᵢ) − ½‖Σ αᵢyᵢxᵢ‖²   subject to  0 ≤ α ≤ upper,  and the offsets' equalities.

It is the coordinate descent of Hsieh, Chang, Lin, Keerthi and Sundararajan ("A dual coordinate descent method for
large-scale linear SVM", 2008), with their random order and shrinking. Unlike LIBLINEAR it does not penalise the
offsets: they are the equalities' multipliers, in a method of multipliers with parameter ρ. And once the sweeps have
found the free rows, conjugate gradients on those end the slow tail.
"""

import math
from collections.abc import Iterator

import numpy as np
from scipy import sparse

from svm_cvx.backends.dual.face import Face
from svm_cvx.backends.dual.features import FeatureDescent
from svm_cvx.backends.dual.pacing import estimated_gap, feasible, gain_of, stages
from svm_cvx.backends.newton.representation import is_narrow
from svm_cvx.backends.protocol import (
    EXACT,
    NO_CHUNKS,
    NO_CONSTRAINTS,
    NO_KERNELS,
    NO_POWERS,
    Backend,
    Candidate,
    Final,
    Intermediate,
    Priority,
    Task,
)
from svm_cvx.base.arrays import Indices, Vector, squared_norms, unsigned
from svm_cvx.base.run import Run
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.points import Iterate

_ROUNDS, _FEATURE_ROUNDS = 15, 200  # before the first handover
_SWEEPS_PER_ROUND = 10  # then the rows that were shrunk away come back
_BLOCK_NONZEROS = 2**24  # in one call, after which Python looks at the clock
_RHO = 0.03  # of a typical ‖x‖²: a larger one would shorten every step
_SECOND_ORDER_FROM = 1e-4  # the gap below which the free rows are known well enough
_SECOND_ORDER_AFTER = 3  # rounds, if the sweeps are slow to get there
_REDUCTION = 1e-4  # of the gap, that a second-order step aims at
_BELOW_GOAL = 10  # but no further than this below the goal
_LENGTHS = 0.25 ** np.arange(6)  # of that step: its model is exact only where φ is quadratic
_ROUNDOFF = 1e-14  # of α, and of the dual's value


class BCD(Backend):
    name = "bcd"
    is_compiled = True

    def obstacle(self, form: StandardForm, raw: bool) -> str | None:
        if not form.sample.is_linear:
            return NO_KERNELS
        if not form.penalty.is_uniform:
            return "take a penalty that differs between weights, or leaves some out"
        loss = form.loss
        if form.penalty.is_sparse and (loss.is_piecewise_linear or loss.is_mixed or not loss.is_piecewise_quadratic):
            return "take l1 unless p = 2"
        if not loss.has_one_power:
            return NO_POWERS
        return NO_CONSTRAINTS if form.constraints.shapes else NO_CHUNKS if form.sample.is_streamed else None

    def priority(self, form: StandardForm) -> Priority:
        is_wide_and_sparse = sparse.issparse(form.sample.X) and not is_narrow(form.sample)
        return Priority.SPECIALIST if is_wide_and_sparse else Priority.NEVER

    def candidates(self, task: Task) -> Iterator[Candidate]:
        form, run = task.form, task.run
        start = task.start or Iterate.zero(form)
        return self._on_features(form, start, run) if form.penalty.is_sparse else self._on_rows(form, start, run)

    def _on_rows(self, form: StandardForm, start: Iterate, run: Run) -> Iterator[Candidate]:
        method = _Descent(form, start, run)
        for goal, rounds in stages(run.tol / 2 if run.raw else EXACT, _ROUNDS):
            run.finished(self.name, gap := method.descend(goal, rounds))
            yield Intermediate(iterate := method.iterate(), gap, gap <= EXACT)
        yield Final(iterate.answer(form))

    def _on_features(self, form: StandardForm, start: Iterate, run: Run) -> Iterator[Candidate]:
        """Its zeros are exact, so the costly polish is left for a point that it cannot finish."""
        method = FeatureDescent(form, start, run, self.name)
        for goal, rounds in stages(run.tol / 2, _FEATURE_ROUNDS):
            run.finished(self.name, gap := method.descend(goal, rounds))
            yield Final(method.iterate().answer(form))
            if gap > goal and rounds > _FEATURE_ROUNDS:
                break
        yield Intermediate(method.iterate(), gap, gap <= EXACT)


class _Descent:
    def __init__(self, form: StandardForm, start: Iterate, run: Run) -> None:
        X = sparse.csr_array(form.sample.rows.take(np.arange(len(form.sample))))
        self.root = math.sqrt(form.penalty.l2)  # in these units of w the penalty is ½‖w‖²
        self.X = X = X if self.root == 1 else X / self.root
        self.arrays = (unsigned(X.indptr), unsigned(X.indices), np.require(X.data, requirements="W"))
        self.y, self.targets, self.norms = form.signs.astype(np.float64), np.array(form.targets), squared_norms(X)
        self.form, self.loss, self.offsets = form, form.loss_of(), form.offsets
        self.columns = self.offsets.columns(self.y)
        self.parameters, self.usable = self.loss.parameters, np.flatnonzero(form.weights > 0)
        rho = _rho(self.norms[self.usable], self.loss.in_units(form.unit()).costs[self.usable])
        self.rhos = rho * self.offsets.has_b, rho * self.offsets.has_epsilon
        self.alpha = feasible(start.alpha, self.y, self.loss.upper, form.offsets)
        self.w, self.offset, self.epsilon = X.T @ (self.alpha * self.y), start.offset, start.epsilon
        self.rng, self.run = np.random.default_rng(0), run

    def iterate(self) -> Iterate:
        return Iterate(self.w / self.root, self.offset, self.alpha.copy(), np.zeros(0), self.epsilon)

    def descend(self, goal: float, rounds: int) -> float:
        """Go on until the estimated gap is below `goal`, and return it."""
        for round_ in range(rounds):
            self._sweep_shrinking()
            gap = self._gap()
            if gap > goal and (gap < _SECOND_ORDER_FROM or round_ >= _SECOND_ORDER_AFTER):
                unit = self.form.unit(self.offset, self.epsilon)
                self._second_order_step(unit * max(_REDUCTION * gap, goal / _BELOW_GOAL))
                gap = self._gap()
            self.run.show(BCD.name, gap)
            if gap <= goal or self.run.expired:
                break
        return gap

    def _sweep_shrinking(self) -> None:
        active, deficits, upper = self.usable, np.zeros(len(self.y)), self.loss.upper
        for _ in range(_SWEEPS_PER_ROUND):
            self._sweep(active, deficits)
            alpha, deficit = self.alpha[active], deficits[active]
            # How far each row is pressed against a bound; below zero, how far it is from optimal.
            clearance = np.where(alpha == 0, -deficit, np.where(alpha == upper[active], deficit, -np.abs(deficit)))
            drift = _SWEEPS_PER_ROUND * sum(self.rhos) * np.abs(self._excess()).max(initial=0)  # of the levels
            active = active[clearance <= drift - clearance.min(initial=0)]

    def _second_order_step(self, accuracy: float) -> None:
        free = np.flatnonzero((self.alpha > 0) & (self.alpha < self.loss.upper))
        if len(free) == 0:
            return
        X, y, alpha, loss = self.X[free], self.y[free], self.alpha[free], self.loss.take(free)
        low, high = np.sort([-alpha * y, (loss.upper - alpha) * y], axis=0)
        face = Face(X, loss.conjugate_curvature(alpha), low, high, sums := self.columns[free] * y[:, None])
        residual, excess = y * (self.targets[free] - self.epsilon) - (X @ self.w + self.offset), self._excess()
        u, shift = face.minimise(residual - y * loss.conjugate_slope(alpha), excess, accuracy, self.run)
        for length in _LENGTHS:
            moved = np.clip(alpha + length * u * y, 0, loss.upper)
            moved[moved < _ROUNDOFF * alpha] = 0
            change = (moved - alpha) * y
            w, more = X.T @ change, change @ sums
            gain = residual @ change - shift @ more - w @ w / 2 - (loss.conjugate(moved) - loss.conjugate(alpha)).sum()
            gain -= sum(self.rhos) * more @ (excess + more / 2)
            if gain > -_ROUNDOFF * alpha.sum() * self.form.unit(self.offset, self.epsilon):
                self.alpha[free], self.w = moved, self.w + w
                self._move_levels(length * shift)
                return

    def _sweep(self, rows: Indices, deficits: Vector) -> None:
        from svm_cvx.backends.dual.coordinate_steps import bcd_sweep  # loads Numba

        self.run.count(BCD.name)
        for block in np.array_split(self.rng.permutation(rows), 1 + self.X.nnz // _BLOCK_NONZEROS):
            if not self.run.expired:
                self.offset, self.epsilon = bcd_sweep(
                    self.arrays, block, self.y, self.targets, self.norms, self.parameters,
                    self.rhos, (self.offset, self.epsilon), self.alpha, self.w, deficits,
                )  # fmt: skip
        self._move_levels(sum(self.rhos) * self._excess())

    def _excess(self) -> Vector:
        return self.alpha @ self.columns - self.offsets.prices

    def _move_levels(self, shifts: Vector) -> None:
        b, epsilon = self.offsets.b_and_epsilon(shifts)
        self.offset, self.epsilon = self.offset + b, self.epsilon + epsilon

    def _gap(self) -> float:
        deficit = self.targets - self.epsilon - self.y * (self.X @ self.w + self.offset)
        gain = gain_of(self.form, self.alpha, self.targets, self.offset, self.epsilon)
        imbalance = float(np.abs(self._excess()).sum() / (self.alpha.sum() or 1.0))
        return estimated_gap(self.loss, self.alpha, deficit, gain) + imbalance


def _rho(norms: Vector, costs: Vector) -> float:
    """The mean ‖x‖² sets it, within a cap: one huge row must not shorten every other row's step.

    The cap is the median, or 1/C where rows are so small that a step within the box would hardly move the offset.
    """
    if not norms.any():
        return _RHO
    return _RHO * float(min(norms.mean(), max(np.median(norms[norms > 0]), 1 / np.median(costs))))
