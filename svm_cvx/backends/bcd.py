"""Dual coordinate descent for wide sparse problems, a block of rows to a call, with shrinking.

Σαᵢyᵢ = 0 is held by a method of multipliers whose multiplier is the offset, so the offset is never penalised.
"""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from svm_cvx.backends.coordinate_steps import bcd_sweep
from svm_cvx.backends.pacing import estimated_gap, feasible, stages
from svm_cvx.base.arrays import Indices, Vector, squared_norms
from svm_cvx.base.run import Run
from svm_cvx.data.points import Iterate
from svm_cvx.data.svm import SVM

_HANDOVER_GAP = 1e-4
_PENALTY = 0.03  # of a typical ‖x‖²
_BLOCK_NONZEROS = 2**24
_SWEEPS_PER_ROUND = 10


def bcd(svm: SVM, start: Iterate | None, run: Run) -> Iterator[Iterate]:
    """Ever better points."""
    method = _Descent(svm, start or Iterate.zero(svm), run)
    for goal, rounds in stages(_HANDOVER_GAP, 200 if run.raw else 10, run):
        run.finished("bcd", method.descend(goal, rounds))
        yield Iterate(method.w.copy(), method.offset, method.alpha.copy(), np.zeros(0))


class _Descent:
    def __init__(self, svm: SVM, start: Iterate, run: Run) -> None:
        sample = svm.sample
        self.X = X = sparse.csr_array(sample.rows.take(np.arange(len(sample))))
        # Unsigned indices spare the compiled loop its test for negative ones.
        self.arrays = (_unsigned(X.indptr), _unsigned(X.indices), np.require(X.data, requirements="W"))
        self.y, self.loss, self.norms = sample.signs.astype(np.float64), svm.loss(), squared_norms(X)
        self.usable = np.flatnonzero(sample.weights > 0)
        self.penalty = _PENALTY * (self.norms.mean() or 1.0) * sample.fit_intercept
        self.alpha = feasible(start.alpha, self.y, self.loss.upper, sample.fit_intercept)
        self.w, self.offset = X.T @ (self.alpha * self.y), start.offset
        self.rng, self.run = np.random.default_rng(0), run

    def descend(self, goal: float, rounds: int) -> float:
        """Go on until the estimated gap is below `goal`, and return it."""
        deficits, upper = np.zeros(len(self.y)), self.loss.upper
        for _ in range(rounds):
            active = self.usable
            for _ in range(_SWEEPS_PER_ROUND):
                self._sweep(active, deficits)
                alpha, deficit = self.alpha[active], deficits[active]
                # How far each row is pressed against a bound; below zero, how far it is from optimal.
                clearance = np.where(
                    alpha == 0, -deficit, np.where(alpha == upper[active], deficit, -np.abs(deficit))
                )
                active = active[clearance <= -clearance.min(initial=0)]
            gap = self._gap()
            self.run.show("bcd", gap)
            if gap <= goal or self.run.expired:
                break
        return gap

    def _sweep(self, rows: Indices, deficits: Vector) -> None:
        for block in np.array_split(self.rng.permutation(rows), 1 + self.X.nnz // _BLOCK_NONZEROS):
            if not self.run.expired:
                self.offset = bcd_sweep(
                    self.arrays, block, self.y, self.norms, self.loss.costs, self.loss.p,
                    self.penalty, self.offset, self.alpha, self.w, deficits,
                )  # fmt: skip
        self.offset += self.penalty * float(self.alpha @ self.y)

    def _gap(self) -> float:
        total = self.alpha.sum()
        deficit = 1 - self.y * (self.X @ self.w + self.offset)
        imbalance = abs(self.alpha @ self.y) / total if self.penalty and total else 0.0
        return estimated_gap(self.loss, self.alpha, deficit, total) + imbalance


def _unsigned(indices: Vector) -> Vector:
    return indices.view(f"u{indices.itemsize}")
