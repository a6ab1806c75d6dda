"""A first look at a tall linear problem, which only has to tell the rows near the margin from the rest.

It takes Newton steps on the primal with its loss smoothed at the kink (Chapelle, "Training a support vector machine
in the primal", 2007). Here the smoothing narrows from stage to stage while the subsample grows, the Hessian comes from
a sample of the curved rows, and no stage is solved to more than a small part of its smoothing.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from svm_cvx.backends.newton.directions import inverse
from svm_cvx.backends.newton.feasible_steps import kept_feasible
from svm_cvx.backends.newton.program import FLAT_STEP, NEWTON
from svm_cvx.base.arrays import Indices, Matrix, Vector
from svm_cvx.base.grams import weighted_gram
from svm_cvx.base.run import Run
from svm_cvx.data.rows import Block
from svm_cvx.data.terms import Terms
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.losses import Loss

# Widths of the smoothing, in units. The first covers every row at θ = 0; the last follows the band's share.
_FIRST_WIDTHS, _MIDDLE_WIDTH, _LAST_WIDTHS = (3.0, 0.7), 0.3, (0.02, 0.1)
_WIDE_BAND = 0.02  # a larger share of the rows means a small sample, which can afford one more stage
# Where w is small, most of a class crowds at its margin. Further stages then have these shares of the last width.
_NARROWINGS, _CROWD, _CROWD_OVER_BAND = (1 / 5, 1 / 25, 1 / 125), 0.1, 4
_GROWTH = 8  # from one subsample to the next
_SUBSAMPLE_ENTRIES = 2**23  # 64 MB
_LEAST_ROWS, _ROWS_PER_FEATURE = 500, 10  # a smaller subsample says too little about w
_RARE = 20  # each sign gets at least one row in this many
_STEPS = 20  # a stage that needs more is left to the working set
_LENGTHS = np.array([1e-3, 0.01, 0.05, 0.15, 0.3, 0.6, 1])  # tried in one pass
_MEMORY = 0.4  # of the earlier Hessians: it keeps some curvature for rare features that have left the band
_SMALL_STEP = 0.12  # of the width: a stage ends with a step that moves the curved rows' margins less
_WIDTH_OVER_BAND = 10  # so the last stage has many more curved rows than the working set will have members
_CURVED_PER_WIDTH = 1 / 8  # of the rows: a low guess, until the first pass has counted them
_KINK_WIDTH = 0.1  # of the width: a weight that moves no score by more than this has its L1 kink smoothed
_GIVE = 1e-6  # of the largest curvature
_HESSIAN_SHARE = 200  # a good Hessian has one row in this many, and twice those of a least subsample


def subsample(form: StandardForm, size: int) -> tuple[StandardForm, Indices]:
    """About `size` random terms, weighted to stand for all, and their indices. A rare sign keeps its voice."""
    sample, m = form.sample, len(form.sample)
    rng = np.random.default_rng(0)
    rows = np.unique(rng.integers(m, size=size))
    rows = rows[form.weights[rows] > 0]
    weights = form.weights[rows] * (m / size)
    for sign in (-1, 1):
        has_sign = form.signs[rows] == sign
        if has_sign.sum() < size // _RARE and len(members := np.flatnonzero((form.signs == sign) & (form.weights > 0))):
            drawn = rng.choice(members, min(len(members), size // _RARE), replace=False)
            rows = np.r_[rows[~has_sign], drawn]
            weights = np.r_[weights[~has_sign], form.weights[drawn] * (len(members) / len(drawn))]
        if form.offsets.has_cost and (has_sign := form.signs[rows] == sign).any():  # or α might not reach its sums
            weights[has_sign] *= (form.weights * (form.signs == sign)).sum() / weights[has_sign].sum()
    order = np.argsort(rows)
    rows = rows[order]
    return form.on_rows(sample.rows.take(rows), replace(sample.terms.take(rows), weights=weights[order])), rows


def margin_residuals_at(X: Matrix, terms: Terms, theta: Vector) -> Vector:
    """For θ = (w, offset, ε). The offsets that a problem lacks stay 0."""
    return terms.margin_residuals(X @ theta[:-2] + theta[-2], theta[-1])


def moving_parts(form: StandardForm) -> Indices:
    """The entries of θ that the problem has."""
    return np.flatnonzero(np.append(np.ones(form.sample.shape[1]), (form.offsets.has_b, form.offsets.has_epsilon)))


def prices_of(form: StandardForm) -> Vector:
    """Of the entries of θ."""
    of_weights = np.broadcast_to(form.penalty.linear, form.sample.shape[1])
    return np.append(of_weights, (form.offsets.balance or 0.0, form.offsets.mass or 0.0))


def bordered_gram(X: Matrix, signs: Vector, curvature: Vector) -> Vector:
    """Σ curvatureᵢ·(xᵢ, 1, yᵢ)(xᵢ, 1, yᵢ)ᵀ: the loss's Hessian in θ."""
    hessian, signed = np.empty((X.shape[1] + 2, X.shape[1] + 2)), curvature * signs
    hessian[:-2, :-2] = weighted_gram(X, curvature)
    hessian[:-2, -2:] = X.T @ np.column_stack([curvature, signed])
    hessian[-2:, :-2] = hessian[:-2, -2:].T
    hessian[-2:, -2:] = np.where(np.eye(2), curvature.sum(), signed.sum())
    return hessian


def locate(form: StandardForm, band_share: float, unit: float, theta: Vector, known: float, run: Run) -> Vector:
    """A near-optimal θ, from one that is good for a sample of `known` terms.

    `band_share` is the share of terms that the working set will keep, and `unit` a typical margin residual.
    """
    stages = [(form, float(np.clip(_WIDTH_OVER_BAND * band_share, *_LAST_WIDTHS)))]
    if known < len(form.sample):
        samples = [*subsamples(form, known)] or ([] if known else [form])
        samples += [form] * (band_share > _WIDE_BAND or not samples)
        first = [] if known else [(samples[0], width) for width in _FIRST_WIDTHS]
        stages[:0] = [*first, *((sample, _MIDDLE_WIDTH) for sample in samples[not known :])]
    hessian = None
    if len(form.constraints):  # the steps then keep it feasible
        squares = np.append(form.sample.rows.column_norms, (1, 1)) ** 2
        theta = theta + kept_feasible(
            0 * theta, theta[:-2], form.constraints, lambda a: a / np.where(squares, squares, 1)
        )
    for sample, width in stages:
        theta, hessian, curved = _descend(_Smoothed(sample, unit * width, unit), theta, hessian, run)
    for narrowing in _NARROWINGS * form.loss.is_piecewise_linear:
        if curved > max(_CROWD, _CROWD_OVER_BAND * band_share) * len(form.sample):
            theta, hessian, curved = _descend(_Smoothed(form, unit * width * narrowing, unit), theta, hessian, run)
    return theta


def subsamples(form: StandardForm, known: float) -> Iterator[StandardForm]:
    """Smallest first. Each is drawn from the next, so the sample itself is read once."""
    m, n = form.sample.shape
    size = min(m // _GROWTH, _SUBSAMPLE_ENTRIES // n)
    if size >= max(_LEAST_ROWS, _ROWS_PER_FEATURE * n, 2 * known):
        smaller = subsample(form, size)[0]
        yield from subsamples(smaller, known)
        yield smaller


@dataclass(frozen=True, eq=False)
class _Smoothed:
    form: StandardForm
    width: float
    unit: float

    def derivatives(self, theta: Vector, stride: int) -> tuple[Vector, Vector, int]:
        """The gradient; the Hessian, from every `stride`th curved row; and the number of curved rows."""
        combination, hessian, curved = self._total(_block_derivatives, theta=theta, stride=stride)
        return self._gradient_without_loss(theta) - combination, hessian + np.diag(self._penalty(theta)), curved

    def shortened(self, theta: Vector, step: Vector, descent: float) -> Vector:
        """The part of the step after which the slope, which starts at −descent, is about zero."""
        (slopes,) = self._total(_block_slopes, theta=theta, step=step)
        slopes += self._gradient_without_loss(theta + np.outer(_LENGTHS, step)) @ step
        rising = np.maximum.accumulate(np.r_[-descent, np.nan_to_num(slopes, nan=1e300, posinf=1e300)])
        return step * np.interp(0, rising, np.r_[0, _LENGTHS])

    def _gradient_without_loss(self, theta: Vector) -> Vector:
        return self._penalty(theta) * theta + prices_of(self.form)

    def _penalty(self, theta: Vector) -> Vector:
        """Its curvature."""
        penalty, curvature = self.form.penalty, np.zeros(theta.shape)
        curvature[..., :-2] = (
            penalty.smoothed_curvature(theta[..., :-2], self._kinks) if penalty.is_sparse else penalty.l2
        )
        return curvature

    @cached_property
    def _kinks(self) -> Vector:
        extents = self.form.sample.rows.column_norms
        return _KINK_WIDTH * self.width / np.where(extents > 0, extents, extents.max() or 1.0)

    def _total(self, task: Callable[..., Any], **arguments: Any) -> tuple[Any, ...]:
        return self.form.sample.rows.total(partial(task, loss=self.form.loss, width=self.width, **arguments))


def _block_derivatives(
    block: Block, theta: Vector, loss: Loss, width: float, stride: int
) -> tuple[Vector, Vector, int]:
    """Σαᵢyᵢ(xᵢ, 1, yᵢ), the loss's Hessian, and the number of curved rows."""
    X, terms, loss = block.load(), block.terms, loss.weighted(block.terms)
    margin_residual = margin_residuals_at(X, terms, theta)
    alpha, curved = loss.smoothed_slope(margin_residual, width), loss.curved(margin_residual, width)
    chosen, coefficients = curved[block.start % stride :: stride], alpha * terms.signs
    curvature = stride * loss.take(chosen).smoothed_curvature(margin_residual[chosen], width)
    combination = np.append(X.T @ coefficients, (coefficients.sum(), alpha.sum()))
    return combination, bordered_gram(X[chosen], terms.signs[chosen], curvature), len(curved)


def _block_slopes(block: Block, theta: Vector, step: Vector, loss: Loss, width: float) -> tuple[Vector]:
    """The loss's slope along the step, at each of the trial lengths."""
    X, terms = block.load(), block.terms
    margin_residual = margin_residuals_at(X, terms, theta)
    rise = terms.signs * (X @ step[:-2] + step[-2]) + step[-1]
    live = np.flatnonzero(np.maximum(margin_residual, margin_residual - rise) > -width / 2)
    margin_residual, rise, loss = margin_residual[live], rise[live], loss.weighted(terms).take(live)
    return (np.array([-loss.smoothed_slope(margin_residual - length * rise, width) @ rise for length in _LENGTHS]),)


def _with_give(hessian: Vector, form: StandardForm) -> Vector:
    """A weight that is in constraints alone has no curvature. With a little, it gives way to them."""
    if len(form.constraints) == 0:
        return hessian
    curvatures = hessian.diagonal()[:-2]
    return hessian + np.diag(np.append((curvatures == 0) * _GIVE * curvatures.max(), (0, 0)))


def _descend(objective: _Smoothed, theta: Vector, hessian: Vector | None, run: Run) -> tuple[Vector, Any, int]:
    """One stage. Returns θ, the Hessian for the next to remember, and the number of curved rows."""
    (m, n), moving = objective.form.sample.shape, moving_parts(objective.form)
    enough = max(2 * _LEAST_ROWS, 2 * _ROWS_PER_FEATURE * n, m // _HESSIAN_SHARE)
    at_least = m * min(objective.width / objective.unit, 1) * _CURVED_PER_WIDTH
    gradient, latest, curved = objective.derivatives(theta, max(1, int(at_least / enough)))
    is_cautious = False
    for _ in range(run.allowed(_STEPS)):
        run.count(NEWTON)
        hessian = latest if hessian is None else (1 - _MEMORY) * latest + _MEMORY * hessian
        step = np.zeros(len(theta))
        solve = inverse(_with_give(hessian, objective.form)[moving][:, moving])
        free_step = solve(-gradient[moving], FLAT_STEP * objective.unit)
        step[moving] = kept_feasible(free_step, theta[:-2], objective.form.constraints, partial(solve, flat_step=0.0))
        descent = float(-gradient @ step)
        if run.expired or not 0 < descent < np.inf:
            break
        if descent <= (_SMALL_STEP * objective.width) ** 2 * hessian[-1, -1]:
            return theta + step, hessian, curved
        stride = max(1, curved // enough)
        if not is_cautious:  # full steps save a pass, for as long as they do not overshoot
            gradient, latest, curved = objective.derivatives(theta + step, stride)
            is_cautious = not gradient @ step <= descent / 2
        if is_cautious:
            step = objective.shortened(theta, step, descent)
            gradient, latest, curved = objective.derivatives(theta + step, stride)
        theta = theta + step
        run.show("locate")
    return theta, hessian, curved
