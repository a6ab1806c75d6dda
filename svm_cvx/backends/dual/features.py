"""What `bcd` does under an L1 penalty, for p = 2: one weight at a time, since most of them stay 0.

    min  l1·‖w‖₁ + l2·½‖w‖² + Σ Cᵢ·max(dᵢ, 0)²,   with the margin residuals dᵢ = rᵢ − yᵢ(w·xᵢ + b).

It is the coordinate descent of Yuan, Chang, Hsieh and Lin ("A comparison of optimization methods and software for
large-scale L1-regularized linear classification", 2010). Here it runs on a working set of features, the offset is not
penalised, and conjugate gradients on the weights other than 0 end the slow tail. α is the loss's slope.
"""

import math

import numpy as np
from scipy import sparse

from svm_cvx.backends.dual.face import Face
from svm_cvx.base.arrays import Indices, Vector, append_columns, compressed, scale_rows, smallest
from svm_cvx.base.grams import SparseGram
from svm_cvx.base.run import Run
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.points import Iterate

_LEAST_JOINING = 300  # features in a round; or as many as have a weight, so the set at most doubles
_SWEEPS_PER_ROUND = 8
_SECOND_ORDER_FROM = 0.1  # the gap below which the signs of most weights are known
_SECOND_ORDER_AFTER = 20  # rounds, if the sweeps are slow to get there
_REDUCTION = 0.01  # of the largest violation, that a second-order step aims at
_LENGTHS = 0.5 ** np.arange(8)  # of that step: its model is exact only while no row changes sides
_IMBALANCE = 100  # what a share of Σαᵢyᵢ adds to the gap, roughly: mending it moves v


class FeatureDescent:
    """θ is w, followed by the offset if there is one."""

    def __init__(self, form: StandardForm, start: Iterate, run: Run, name: str) -> None:
        assert start.w is not None
        X, count = sparse.csr_array(form.sample.rows.take(np.arange(len(form.sample)))), form.offsets.count
        self.form, self.loss, self.run, self.name, self.n = form, form.loss_of(), run, name, X.shape[1]
        self.y = form.signs.astype(np.float64)
        self.columns = scale_rows(append_columns(X, np.ones((len(self.y), count))), self.y).T.tocsr()
        self.arrays = compressed(self.columns)
        self.l1, self.l2 = (np.pad(np.full(self.n, part), (0, count)) for part in (form.penalty.l1, form.penalty.l2))
        self.theta, self.curvatures = np.r_[start.w, [start.offset] * count], 2 * self.loss.costs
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
        """The estimated gap, and by how much each entry of v exceeds l1."""
        penalty, w, alpha = self.form.penalty, self.theta[: self.n], self.loss.slope(self.margin_residuals)
        v = self.columns @ alpha
        excess, primal = (
            np.abs(v) - self.l1,
            penalty.value(w) + self.loss.value(np.maximum(self.margin_residuals, 0)).sum(),
        )
        factor = 1.0 if penalty.is_strongly_convex else penalty.l1 / max(np.abs(v[: self.n]).max(), penalty.l1)
        used = np.flatnonzero((w != 0) | (excess[: self.n] > 0))
        gap = penalty.fenchel_young(w[used], factor * v[used]).sum() / primal + (1 - factor) ** 2
        return float(gap + _IMBALANCE * np.abs(v[self.n :]).sum() / (alpha.sum() or math.inf)), excess

    def _sweep(self, features: Indices, times: int) -> None:
        from svm_cvx.backends.dual.coordinate_steps import feature_sweep  # loads Numba

        for _ in range(self.run.allowed(times)):
            self.run.count(self.name)
            feature_sweep(self.arrays, features, self.curvatures, self.l1, self.l2, self.theta, self.margin_residuals)

    def _second_order_step(self) -> None:
        """On the weights other than 0, which keep their signs, and the rows that have slack."""
        free, short = np.flatnonzero((self.theta != 0) | (self.l1 == 0)), np.flatnonzero(self.margin_residuals > 0)
        if len(free) == 0:
            return
        columns, theta, l2, slack = (
            self.columns[free],
            self.theta[free],
            self.l2[free],
            np.maximum(self.margin_residuals, 0),
        )
        slopes, signs = self.l1[free] * np.sign(theta) + l2 * theta, np.sign(theta) * (self.l1[free] > 0)
        descent = columns @ (self.curvatures * slack) - slopes
        weighted = columns[:, short]
        weighted.data *= np.sqrt(self.curvatures[short])[weighted.indices]
        low, high = np.where(signs > 0, -theta, -np.inf), np.where(signs < 0, -theta, np.inf)
        face = Face(SparseGram(weighted), l2, low, high, np.zeros((len(free), 0)))
        step, _ = face.minimise(descent, np.zeros(0), _REDUCTION * np.abs(descent).max(), self.run)
        step = np.clip(step, low, high)
        fall = step @ columns
        for length in _LENGTHS:
            # Taken as differences, since near the optimum the gain is far below the objective's round-off.
            change = np.where(
                slack > 0, np.maximum(-length * fall, -slack), np.maximum(self.margin_residuals - length * fall, 0)
            )
            rise = self.curvatures @ (change * (slack + change / 2)) + length * step @ (slopes + length * l2 * step / 2)
            if rise < 0:
                self.theta[free] += length * step
                self.margin_residuals -= length * fall
                return
