"""What `bcd` does under an L1 penalty, for p = 2: one weight at a time, since most of them stay 0.

    min  l1·‖w‖₁ + l2·½‖w‖² + Σ Cᵢ·max(dᵢ, 0)²,   with the margin residuals dᵢ = rᵢ − yᵢ(w·xᵢ + b).

It is the coordinate descent of Yuan, Chang, Hsieh and Lin ("A comparison of optimization methods and software for
large-scale L1-regularized linear classification", 2010). Here it runs on a working set of features, the offset is not
penalised, and conjugate gradients on the weights other than 0 end the slow tail. α is the loss's slope.
A *sweep* updates each weight of the working set once. A *round* picks that set, sweeps it several times, and may end
with a second-order step. v is Σαᵢyᵢxᵢ.
"""

import math

import numpy as np
from scipy import sparse

from svm_cvx import core
from svm_cvx.backends.dual.face import Face
from svm_cvx.backends.line_search import minimise_along
from svm_cvx.base.arrays import Indices, Vector, append_columns, compressed, scale_rows, smallest
from svm_cvx.base.grams import SparseGram
from svm_cvx.base.run import Run
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.points import Iterate

_LEAST_JOINING = 300  # a round adds up to this many features, or as many as have a weight if that is more
_SWEEPS_PER_ROUND = 8
_SECOND_ORDER_FROM = 0.1  # the gap below which the signs of most weights are known
_SECOND_ORDER_AFTER = 20  # after this many rounds, second-order steps begin whatever the gap
_REDUCTION = 0.01  # a second-order step aims to multiply the largest violation by this
_SUFFICIENT = 0.1  # a step must achieve this fraction of the gain that its initial slope predicts
_IMBALANCE = 100  # what a relative error in Σαᵢyᵢ adds to the gap, roughly: mending it moves v


class FeatureDescent:
    """θ is w, followed by the offset if there is one."""

    def __init__(self, form: StandardForm, start: Iterate, run: Run, name: str) -> None:
        assert start.w is not None
        X = sparse.csr_array(form.sample.rows.take(np.arange(len(form.sample))))
        count = form.offsets.count
        self.form = form
        self.loss = form.loss_of()
        self.run = run
        self.name = name
        self.n = X.shape[1]
        self.y = form.signs.astype(np.float64)
        self.columns = scale_rows(append_columns(X, np.ones((len(self.y), count))), self.y).T.tocsr()
        self.arrays = compressed(self.columns)
        self.l1, self.l2 = (np.pad(np.full(self.n, part), (0, count)) for part in (form.penalty.l1, form.penalty.l2))
        self.theta = np.r_[start.w, [start.offset] * count]
        self.curvatures = 2 * self.loss.costs
        self.margin_residuals = form.targets - self.theta @ self.columns

    def iterate(self) -> Iterate:
        w, offset = self.theta[: self.n].copy(), float(self.theta[self.n :].sum())
        return Iterate(w, offset, self.loss.slope(self.margin_residuals), np.zeros(0))

    def descend(self, goal: float, rounds: int) -> float:
        """Go on until the estimated gap is below `goal`, and return it."""
        for round_ in range(rounds):
            gap, excess = self._assess()
            self.run.show(self.name, gap)
            if gap <= goal or self.run.expired:
                break
            members = np.flatnonzero((self.theta != 0) | (self.l1 == 0))
            outside = np.flatnonzero((excess > 0) & (self.theta == 0))
            joining = outside[smallest(-excess[outside], max(_LEAST_JOINING, len(members)))]
            self._sweep(np.union1d(members, joining), _SWEEPS_PER_ROUND)
            if gap < _SECOND_ORDER_FROM or round_ >= _SECOND_ORDER_AFTER:
                self._second_order_step()
                self._sweep(np.arange(self.n, len(self.theta)), 1)  # an exact balance is worth more than it costs
        return gap

    def _assess(self) -> tuple[float, Vector]:
        """Return the estimated gap, and by how much each entry of v exceeds l1."""
        penalty = self.form.penalty
        w = self.theta[: self.n]
        alpha = self.loss.slope(self.margin_residuals)
        v = self.columns @ alpha
        excess = np.abs(v) - self.l1
        primal = penalty.value(w) + self.loss.value(np.maximum(self.margin_residuals, 0)).sum()
        factor = 1.0 if penalty.is_strongly_convex else penalty.l1 / max(np.abs(v[: self.n]).max(), penalty.l1)
        used = np.flatnonzero((w != 0) | (excess[: self.n] > 0))
        gap = penalty.fenchel_young(w[used], factor * v[used]).sum() / primal + (1 - factor) ** 2
        return float(gap + _IMBALANCE * np.abs(v[self.n :]).sum() / (alpha.sum() or math.inf)), excess

    def _sweep(self, features: Indices, times: int) -> None:
        for _ in range(self.run.allowed(times)):
            self.run.count(self.name)
            core.loops.feature_sweep(
                *self.arrays, features, self.curvatures, self.l1, self.l2, self.theta, self.margin_residuals
            )

    def _second_order_step(self) -> None:
        """Take a Newton step on the nonzero weights, which keep their signs, using the rows that have slack."""
        free = np.flatnonzero((self.theta != 0) | (self.l1 == 0))
        if len(free) == 0:
            return
        columns, theta = self.columns[free], self.theta[free]
        l1, l2 = self.l1[free], self.l2[free]
        slack = np.maximum(self.margin_residuals, 0)
        residual = columns @ (self.curvatures * slack) - (l1 * np.sign(theta) + l2 * theta)
        inside = np.flatnonzero(slack)
        weighted = columns[:, inside]
        weighted.data *= np.sqrt(self.curvatures[inside])[weighted.indices]
        low = np.where((l1 > 0) & (theta > 0), -theta, -np.inf)
        high = np.where((l1 > 0) & (theta < 0), -theta, np.inf)
        face = Face(SparseGram(weighted), l2, low, high, np.zeros((len(free), 0)))
        step, _ = face.minimise(residual, np.zeros(0), _REDUCTION * np.abs(residual).max(), self.run)
        step = np.clip(step, low, high)
        descent = float(residual @ step)
        fall = step @ columns

        # The step is the longest with a sufficient gain, and not the best: a longer one brings more weights to 0.
        # Its length is a zero of the mean slope, which rises as the slope does.
        def mean_slope(length: float) -> float:
            # The slack's change is not taken as a difference, which would cancel near the optimum.
            lost = length * fall
            change = np.where(slack > 0, np.maximum(-lost, -slack), np.maximum(self.margin_residuals - lost, 0))
            curved = self.curvatures @ (slack * (change + lost) + change**2 / 2) / length
            return curved + length * step @ (l2 * step) / 2 - (1 - _SUFFICIENT) * descent

        if descent > 0:
            length = minimise_along(mean_slope, (1 - _SUFFICIENT) * descent, _SUFFICIENT)
            self.theta[free] += length * step
            self.margin_residuals -= length * fall
