"""A first look at a tall problem: Newton steps on a smoothed loss, over growing subsamples.

The result only has to tell the rows near the margin from the rest.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from svm_cvx.backends.directions import inverse
from svm_cvx.base.arrays import Indices, Matrix, Vector, weighted_gram
from svm_cvx.base.run import Run
from svm_cvx.data.rows import Block
from svm_cvx.data.svm import SVM

_GROWTH = 8
_SUBSAMPLE_ENTRIES = 2**23


def subsample(svm: SVM, size: int) -> tuple[SVM, Indices]:
    """About `size` random rows, weighted to stand for all, and their indices. A rare class keeps its voice."""
    sample, m = svm.sample, len(svm.sample)
    rng = np.random.default_rng(0)
    rows = np.unique(rng.integers(m, size=size))
    rows = rows[sample.weights[rows] > 0]
    weights = sample.weights[rows] * (m / size)
    for sign in (-1, 1):
        ours = sample.signs[rows] == sign
        if ours.sum() < size // 20:
            members = np.flatnonzero((sample.signs == sign) & (sample.weights > 0))
            drawn = rng.choice(members, min(len(members), size // 20), replace=False)
            rows = np.r_[rows[~ours], drawn]
            weights = np.r_[weights[~ours], sample.weights[drawn] * (len(members) / len(drawn))]
    order = np.argsort(rows)
    rows = rows[order]
    return svm.on_rows(sample.rows.take(rows), sample.signs[rows], weights[order]), rows


def smoothed(deficit: Vector, costs: Vector, p: float, width: float) -> tuple[Vector, Vector]:
    """α and its derivative, for the loss with its kink spread over `width` about the margin."""
    ramp = np.clip(deficit / width + 0.5, 0, 1)
    in_band = (ramp > 0) & (ramp < 1)
    if p == 1:
        return costs * ramp, in_band * (costs / width)
    slack = np.maximum(deficit, width / 2)
    height = p * costs * slack ** (p - 1)
    return height * ramp, height * np.where(in_band, 1 / width, ramp * (p - 1) / slack)


def bordered_gram(X: Matrix, curvature: Vector) -> Vector:
    """Σ curvatureᵢ·(xᵢ, 1)(xᵢ, 1)ᵀ."""
    hessian = np.empty((X.shape[1] + 1, X.shape[1] + 1))
    hessian[:-1, :-1] = weighted_gram(X, curvature)
    hessian[-1] = hessian[:, -1] = np.append(X.T @ curvature, curvature.sum())
    return hessian


def locate(svm: SVM, band_share: float, run: Run, theta: Vector | None = None) -> Vector:
    """A near-optimal θ = (w, offset). `band_share` is the share of rows that the working set will keep."""
    width = float(np.clip(10 * band_share, 0.02, 0.1))
    if theta is None:
        theta, widths = np.zeros(svm.sample.X.shape[1] + 1), [3.0, 0.7]
        for smaller in _subsamples(svm):
            for each in widths:
                theta = _descend(_Smoothed(smaller, each), theta, 0.1 * each, run)
            widths = [0.3]
    else:
        widths = [0.3]
    for each in widths if widths[0] > 1 or band_share > 0.02 else []:
        theta = _descend(_Smoothed(svm, each), theta, 0.1 * each, run)
    return _descend(_Smoothed(svm, width), theta, 0.1 * width, run)


def _subsamples(svm: SVM) -> Iterator[SVM]:
    """Smallest first. Each is drawn from the next, so the sample itself is read once."""
    m, n = svm.sample.X.shape
    size = min(m // _GROWTH, _SUBSAMPLE_ENTRIES // n)
    if size >= max(500, 10 * n):
        smaller = subsample(svm, size)[0]
        yield from _subsamples(smaller)
        yield smaller


@dataclass(frozen=True, eq=False)
class _Smoothed:
    svm: SVM
    width: float

    def derivatives(self, theta: Vector, stride: int) -> tuple[Vector, Vector, int]:
        """The gradient; the Hessian, from every `stride`th curved row (0: none); and the number of those rows."""
        task = partial(
            _block_derivatives, theta=theta, C=self.svm.C, p=self.svm.p, width=self.width, stride=stride
        )
        pull, hessian, curved = 0.0, 0.0, 0
        for part in self.svm.sample.rows.scan(task):
            pull, hessian, curved = pull + part[0], hessian + part[1], curved + part[2]
        penalty = np.append(np.ones(len(theta) - 1), 0.0)
        return penalty * theta - pull, hessian + np.diag(penalty) if stride else penalty, curved


def _block_derivatives(
    block: Block, theta: Vector, C: float, p: float, width: float, stride: int
) -> tuple[Vector, Vector | float, int]:
    X = block.load()
    deficit = 1 - block.signs * (X @ theta[:-1] + theta[-1])
    alpha, curvature = smoothed(deficit, C * block.weights, p, width)
    alpha *= block.signs
    curved = np.flatnonzero(curvature > 0)
    chosen = curved[block.start % stride :: stride] if stride else curved[:0]
    hessian = bordered_gram(X[chosen], stride * curvature[chosen]) if len(chosen) else 0.0
    return np.append(X.T @ alpha, alpha.sum()), hessian, len(curved)


def _descend(objective: _Smoothed, theta: Vector, accuracy: float, run: Run) -> Vector:
    """Newton steps until one moves the margins in the band by less than `accuracy`."""
    m, n = objective.svm.sample.X.shape
    moving = slice(None) if objective.svm.sample.fit_intercept else slice(-1)
    enough = max(2000, 30 * n, m // 200)  # rows for a good Hessian
    gradient, hessian, curved = objective.derivatives(
        theta, max(1, int(m * min(objective.width, 1) / 8 / enough))
    )
    for _ in range(20):
        step = np.zeros(len(theta))
        step[moving] = inverse(hessian[moving, moving])(-gradient[moving])
        descent = -gradient @ step
        if run.expired or not 0 < descent < np.inf:
            break
        if descent <= accuracy**2 * hessian[-1, -1]:
            return theta + step
        stride = max(1, curved // enough)
        gradient, hessian, curved = objective.derivatives(theta + step, stride)
        if (slope := gradient @ step) > 0.5 * descent:
            step *= _shortened(objective, theta, step, descent, slope)
            gradient, hessian, curved = objective.derivatives(theta + step, stride)
        theta = theta + step
        run.show("locate")
    return theta


def _shortened(objective: _Smoothed, theta: Vector, step: Vector, descent: float, overshoot: float) -> float:
    """A length at which the slope is small, by false position kept away from the bracket's ends."""
    (low, low_slope), (high, high_slope) = (0.0, -descent), (1.0, overshoot)
    for _ in range(20):
        length = low + (high - low) * float(np.clip(low_slope / (low_slope - high_slope), 0.1, 0.9))
        slope = objective.derivatives(theta + length * step, 0)[0] @ step
        if abs(slope) <= 0.5 * descent:
            return length
        if slope < 0:
            low, low_slope = length, slope
        else:
            high, high_slope = length, min(slope, 1e300)
    return low
