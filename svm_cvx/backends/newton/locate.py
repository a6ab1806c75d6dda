"""A first look at a tall linear problem, which only has to tell the rows near the margin from the rest.

It takes Newton steps on the primal with its loss smoothed at the kink (Chapelle, "Training a support vector machine
in the primal", 2007). Here the smoothing narrows from stage to stage while the subsample grows, the Hessian comes from
a sample of the curved rows, and no stage is solved to more than a small part of its smoothing.
"""

from functools import cached_property, partial

import numpy as np

from svm_cvx.backends.newton.damped import NewtonStep, Objective, damped_newton
from svm_cvx.backends.newton.feasible_steps import kept_feasible
from svm_cvx.backends.newton.primal import bordered_gram, bordered_sum, margin_residuals_at
from svm_cvx.backends.newton.subsamples import least_rows, subsamples
from svm_cvx.base.arrays import Vector
from svm_cvx.base.run import Run
from svm_cvx.data.rows import Block
from svm_cvx.data.terms import Terms
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.losses import Loss

# Widths of the smoothing, relative to a typical margin residual.
_FIRST_WIDTHS = (3.0, 0.7)  # the first covers every row at θ = 0
_MIDDLE_WIDTH = 0.3
_LAST_WIDTHS = (0.02, 0.1)  # the range of the last, which follows the fraction of rows in the working set
_WIDTH_OVER_BAND = 10  # so the last stage has many more curved rows than the working set will have members
_WIDE_BAND = 0.02  # a larger fraction of the rows means a small sample, which can afford one more stage
# Where w is small, most of a class crowds at its margin. More stages then follow, with these parts of the last width.
_NARROWINGS = (1 / 5, 1 / 25, 1 / 125)
_CROWD = 0.1  # the fraction of curved rows that counts as a crowd,
_CROWD_OVER_BAND = 4  # if it is also this many times the working set
_MEMORY = 0.4  # the weight of the earlier Hessians, which keep some curvature for rare features that have left the band
_SMALL_STEP = 0.12  # of the width: a stage ends with a step that moves the curved rows' margins less
_CURVED_PER_WIDTH = 1 / 8  # of the rows: a low guess, until the first pass has counted them
_KINK_WIDTH = 0.1  # of the width: a weight that moves no score by more than this has its L1 kink smoothed
_RIDGE = 1e-6  # of the largest curvature
_HESSIAN_STRIDE = 200  # a good Hessian has one row in this many, and twice those of the smallest subsample


def locate(
    form: StandardForm, band_fraction: float, residual_scale: float, theta: Vector, known: float, run: Run
) -> Vector:
    """A near-optimal θ, from one that is good for a sample of `known` terms.

    `band_fraction` is the fraction of terms that the working set will keep.
    `residual_scale` is a typical margin residual.
    """
    if len(form.constraints):  # the steps keep θ feasible, once it is
        squares = np.append(form.sample.rows.column_norms, (1, 1)) ** 2
        squares[squares == 0] = 1
        theta = theta + kept_feasible(np.zeros(len(theta)), theta[:-2], form.constraints, lambda a: a / squares)
    hessian = None
    for sample, width in _stages(form, band_fraction, known):
        stage = _Smoothed(sample, residual_scale, residual_scale * width, hessian)
        theta = stage.descend(theta, run)
        hessian = stage.mean_hessian
    crowd = max(_CROWD, _CROWD_OVER_BAND * band_fraction) * len(form.sample)
    for narrowing in _NARROWINGS:
        if form.loss.is_piecewise_linear and stage.curved > crowd:
            stage = _Smoothed(form, residual_scale, residual_scale * width * narrowing, stage.mean_hessian)
            theta = stage.descend(theta, run)
    return theta


def _stages(form: StandardForm, band_fraction: float, known: float) -> list[tuple[StandardForm, float]]:
    """For each stage, its sample and the relative width of its smoothing."""
    last = form, float(np.clip(_WIDTH_OVER_BAND * band_fraction, *_LAST_WIDTHS))
    if known >= len(form.sample):
        return [last]
    samples = list(subsamples(form, known))
    if not (samples or known):
        samples.append(form)
    if band_fraction > _WIDE_BAND or not samples:
        samples.append(form)
    first = []
    if not known:
        smallest = samples.pop(0)
        first = [(smallest, width) for width in _FIRST_WIDTHS]
    return [*first, *((sample, _MIDDLE_WIDTH) for sample in samples), last]


class _Smoothed(Objective):
    """One stage: the problem with the kinks of its loss spread over `width`, and those of its L1 penalty likewise."""

    most_steps = 20  # a stage that needs more is left to the working set

    def __init__(self, form: StandardForm, residual_scale: float, width: float, mean_hessian: Vector | None) -> None:
        super().__init__(form, residual_scale)
        self.width = width
        self.mean_hessian = mean_hessian  # a moving average, which goes on from stage to stage
        self.curved = int(
            len(form.sample) * min(width / residual_scale, 1) * _CURVED_PER_WIDTH
        )  # rows, at the last pass

    def descend(self, theta: Vector, run: Run) -> Vector:
        theta, last = damped_newton(self, theta, lambda step: step.is_shorter_than(_SMALL_STEP * self.width), run)
        return theta if last is None else last.end

    def loss_derivatives(self, theta: Vector) -> tuple[Vector, Vector]:
        enough = max(2 * least_rows(self.form), len(self.form.sample) // _HESSIAN_STRIDE)
        stride = max(1, self.curved // enough)
        task = partial(_block_derivatives, theta=theta, loss=self.form.loss, width=self.width, stride=stride)
        combination, hessian, self.curved = self.form.sample.rows.total(task)
        return combination, hessian

    def line_search(self, step: NewtonStep) -> float:
        return self.tabulated_search(step, partial(_slopes, self.form.loss, self.width))

    def penalty_curvature(self, theta: Vector) -> Vector | float:
        penalty = self.form.penalty
        return penalty.smoothed_curvature(theta[..., :-2], self._kink_widths) if penalty.is_sparse else penalty.l2

    def regularised(self, gradient: Vector, hessian: Vector) -> Vector:
        if self.mean_hessian is not None:
            hessian = (1 - _MEMORY) * hessian + _MEMORY * self.mean_hessian
        self.mean_hessian = hessian
        if len(self.form.constraints) == 0:
            return hessian
        # A weight that occurs in constraints alone has no curvature, and needs a little for them to move it.
        curvatures = hessian.diagonal()[:-2]
        ridge = np.where(curvatures == 0, _RIDGE * curvatures.max(), 0.0)
        return hessian + np.diag(np.append(ridge, (0, 0)))

    @cached_property
    def _kink_widths(self) -> Vector:
        column_norms = self.form.sample.rows.column_norms
        return _KINK_WIDTH * self.width / np.where(column_norms > 0, column_norms, column_norms.max() or 1.0)


def _block_derivatives(
    block: Block, theta: Vector, loss: Loss, width: float, stride: int
) -> tuple[Vector, Vector, int]:
    """Σαᵢzᵢ; the loss's Hessian, from every `stride`th curved row; and the number of curved rows."""
    X, terms = block.load(), block.terms
    loss = loss.weighted(terms)
    margin_residuals = margin_residuals_at(X, terms, theta)
    combination = bordered_sum(X, terms.signs, loss.smoothed_slope(margin_residuals, width))
    curved = loss.curved(margin_residuals, width)
    chosen = curved[block.start % stride :: stride]
    curvature = stride * loss.take(chosen).smoothed_curvature(margin_residuals[chosen], width)
    return combination, bordered_gram(X[chosen], terms.signs[chosen], curvature), len(curved)


def _slopes(loss: Loss, width: float, terms: Terms, margin_residuals: Vector, lengths: Vector, rises: Vector) -> Vector:
    """The smoothed loss's slope at each length. Rows that have no loss at either end of the step are skipped."""
    rows = np.flatnonzero(np.maximum(margin_residuals, margin_residuals - rises) > -width / 2)
    margin_residuals, rises = margin_residuals[rows], rises[rows]
    loss = loss.weighted(terms).take(rows)
    return np.array([-loss.smoothed_slope(margin_residuals - length * rises, width) @ rises for length in lengths])
