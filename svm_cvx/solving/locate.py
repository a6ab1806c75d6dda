"""A first look at a tall problem: Newton steps on a smoothed loss, over growing subsamples.

The result only has to tell the rows near the margin from the rest.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from svm_cvx.backends.directions import inverse
from svm_cvx.base.arrays import Indices, Matrix, Vector, weighted_gram
from svm_cvx.base.run import Run
from svm_cvx.data.rows import Block
from svm_cvx.data.svm import SVM

_LENGTHS = np.array([1e-3, 0.01, 0.05, 0.15, 0.3, 0.6, 1])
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


def pull(deficit: Vector, costs: Vector, p: float, width: float) -> Vector:
    """α for the loss with its kink spread over `width` about the margin."""
    ramp = np.minimum(np.maximum(deficit / width + 0.5, 0), 1)
    return costs * ramp if p == 1 else p * costs * np.maximum(deficit, width / 2) ** (p - 1) * ramp


def _curvature(deficit: Vector, costs: Vector, p: float, width: float) -> Vector:
    """The derivative of `pull`, for rows where it is not zero."""
    slack = np.maximum(deficit, width / 2)
    return p * costs * slack ** (p - 1) * np.where(deficit < width / 2, 1 / width, (p - 1) / slack)


def bordered_gram(X: Matrix, curvature: Vector) -> Vector:
    """Σ curvatureᵢ·(xᵢ, 1)(xᵢ, 1)ᵀ."""
    hessian = np.empty((X.shape[1] + 1, X.shape[1] + 1))
    hessian[:-1, :-1] = weighted_gram(X, curvature)
    hessian[-1] = hessian[:, -1] = np.append(X.T @ curvature, curvature.sum())
    return hessian


def locate(svm: SVM, band_share: float, run: Run, theta: Vector | None = None) -> Vector:
    """A near-optimal θ = (w, offset). `band_share` is the share of rows that the working set will keep."""
    width = float(np.clip(10 * band_share, 0.02, 0.1))
    stages = [(svm, width)]
    if theta is None:
        if band_share > 0.02:
            stages.insert(0, (svm, 0.3))
        first, *others = [*_subsamples(svm)] or [svm]
        stages = [(first, 3.0), (first, 0.7), *((other, 0.3) for other in others), *stages]
        theta = np.zeros(svm.sample.X.shape[1] + 1)
    hessian = None
    for problem, width in stages:
        theta, hessian = _descend(_Smoothed(problem, width), theta, hessian, run)
    return theta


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
        """The gradient; the Hessian, from every `stride`th curved row; and the number of curved rows."""
        pulled, hessian, curved = self._total(_block_derivatives, theta=theta, stride=stride)
        penalty = np.append(np.ones(len(theta) - 1), 0.0)
        return penalty * theta - pulled, hessian + np.diag(penalty), curved

    def shortened(self, theta: Vector, step: Vector, descent: float) -> Vector:
        """The part of the step after which the slope, which starts at −descent, is about zero."""
        (slopes,) = self._total(_block_slopes, theta=theta, step=step)
        slopes += theta[:-1] @ step[:-1] + _LENGTHS * (step[:-1] @ step[:-1])
        rising = np.maximum.accumulate(np.r_[-descent, np.nan_to_num(slopes, nan=1e300, posinf=1e300)])
        return step * np.interp(0, rising, np.r_[0, _LENGTHS])

    def _total(self, task: Callable[..., Any], **arguments: Any) -> tuple[Any, ...]:
        return self.svm.sample.rows.total(partial(task, C=self.svm.C, p=self.svm.p, width=self.width, **arguments))


def _block_derivatives(
    block: Block, theta: Vector, C: float, p: float, width: float, stride: int
) -> tuple[Vector, Vector, int]:
    X = block.load()
    deficit = 1 - block.signs * (X @ theta[:-1] + theta[-1])
    costs = C * block.weights
    alpha = pull(deficit, costs, p, width) * block.signs
    curved = np.flatnonzero(np.abs(deficit) < width / 2 if p == 1 else deficit > -width / 2)
    chosen = curved[block.start % stride :: stride]
    hessian = bordered_gram(X[chosen], stride * _curvature(deficit[chosen], costs[chosen], p, width))
    return np.append(X.T @ alpha, alpha.sum()), hessian, len(curved)


def _block_slopes(block: Block, theta: Vector, step: Vector, C: float, p: float, width: float) -> tuple[Vector]:
    """The loss's slope along the step, at each of the trial lengths."""
    X = block.load()
    deficit = 1 - block.signs * (X @ theta[:-1] + theta[-1])
    rise = block.signs * (X @ step[:-1] + step[-1])
    live = np.flatnonzero(np.maximum(deficit, deficit - rise) > -width / 2)
    deficit, rise, costs = deficit[live], rise[live], C * block.weights[live]
    return (np.array([-pull(deficit - length * rise, costs, p, width) @ rise for length in _LENGTHS]),)


def _descend(objective: _Smoothed, theta: Vector, hessian: Vector | None, run: Run) -> tuple[Vector, Any]:
    """Newton steps until one moves the margins in the band by a small part of its width."""
    m, n = objective.svm.sample.X.shape
    moving = slice(None) if objective.svm.sample.fit_intercept else slice(-1)
    enough = max(1000, 20 * n, m // 200)  # rows for a good Hessian
    gradient, latest, curved = objective.derivatives(theta, max(1, int(m * min(objective.width, 1) / 8 / enough)))
    is_cautious = False
    for _ in range(20):
        # Remembering earlier Hessians keeps some curvature for rare features that have left the band.
        hessian = latest if hessian is None else 0.6 * latest + 0.4 * hessian
        step = np.zeros(len(theta))
        step[moving] = inverse(hessian[moving, moving])(-gradient[moving])
        descent = float(-gradient @ step)
        if run.expired or not 0 < descent < np.inf:
            break
        if descent <= (0.12 * objective.width) ** 2 * hessian[-1, -1]:
            return theta + step, hessian
        stride = max(1, curved // enough)
        if not is_cautious:  # full steps save a pass, for as long as they do not overshoot
            gradient, latest, curved = objective.derivatives(theta + step, stride)
            is_cautious = not gradient @ step <= 0.5 * descent
        if is_cautious:
            step = objective.shortened(theta, step, descent)
            gradient, latest, curved = objective.derivatives(theta + step, stride)
        theta = theta + step
        run.show("locate")
    return theta, hessian
