"""A rough solve of a tall linear problem, which only has to tell the rows near the margin from the rest.

It takes Newton steps on the primal, with the loss smoothed at its kink (Chapelle, "Training a support vector machine in
the primal", 2007). A *curved* row is one at which the smoothed loss has a positive second derivative. The variable is
θ = (w, offset, ε), and zᵢ is the gradient of term i's margin in θ, as in the module `primal`.

Here the method runs in stages, in which the smoothing narrows while the subsample grows. The Hessian is estimated from
a sample of the curved rows, and each stage is solved only to a small fraction of its smoothing's width.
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

# The widths of the smoothing are relative to a typical margin residual.
_FIRST_WIDTHS = (3.0, 0.7)  # the two stages of a cold start; under the first, every row is curved at θ = 0
_MIDDLE_WIDTH = 0.3
_LAST_WIDTHS = (0.02, 0.1)  # the lower and upper limits on the last stage's width
# Within those limits, the last width is this many times the fraction of rows that the working set will keep. So the
# last stage has many more curved rows than the working set will have members.
_WIDTH_PER_BAND_FRACTION = 10
# If the working set keeps a larger fraction of the rows, the problem is small and can afford a further stage.
_WIDE_BAND = 0.02

# Where w is small, most rows of a class crowd near the margin. Further stages then follow, with these fractions of the
# last width, for as long as the curved rows exceed both of the limits below.
_NARROWINGS = (1 / 5, 1 / 25, 1 / 125)
_CROWD = 0.1  # as a fraction of all rows
_CROWD_OVER_BAND = 4  # as a multiple of the working set's size

# The weight of earlier Hessians in a moving average. They supply curvature for features that are 0 in all curved rows.
_HESSIAN_MEMORY = 0.4
_SMALL_STEP = 0.12  # a stage ends when a step moves the curved rows' margins by less than this fraction of the width
# A low guess of the fraction of rows that are curved, per unit of width. It serves until the first pass counts them.
_CURVED_PER_WIDTH = 1 / 8
_KINK_WIDTH = 0.1  # the L1 penalty is smoothed where a weight moves no score by more than this fraction of the width
_RIDGE = 1e-6  # the curvature given to a weight that has none, relative to the largest curvature
_HESSIAN_STRIDE = 200  # of m rows, the Hessian is estimated from at least m/_HESSIAN_STRIDE, if that many are curved


def locate(
    form: StandardForm, band_fraction: float, residual_scale: float, theta: Vector, known_terms: float, run: Run
) -> Vector:
    """Return a nearly optimal θ, starting from `theta`.

    `band_fraction` is the fraction of the terms that the working set will keep, and `residual_scale` is the size of a
    typical margin residual. `known_terms` is the size of the sample that `theta` was fitted to, or 0 for a cold start.
    """
    # Start from the nearest feasible point. The Newton steps then keep θ feasible.
    if len(form.constraints):
        squares = np.append(form.sample.rows.column_norms, (1, 1)) ** 2
        squares[squares == 0] = 1
        theta = theta + kept_feasible(np.zeros(len(theta)), theta[:-2], form.constraints, lambda a: a / squares)
    hessian = None
    for sample, width in _stages(form, band_fraction, known_terms):
        stage = _Smoothed(sample, residual_scale, residual_scale * width, hessian)
        theta = stage.descend(theta, run)
        hessian = stage.mean_hessian
    crowd = max(_CROWD, _CROWD_OVER_BAND * band_fraction) * len(form.sample)
    for narrowing in _NARROWINGS:
        if form.loss.is_piecewise_linear and stage.curved > crowd:
            stage = _Smoothed(form, residual_scale, residual_scale * width * narrowing, stage.mean_hessian)
            theta = stage.descend(theta, run)
    return theta


def _stages(form: StandardForm, band_fraction: float, known_terms: float) -> list[tuple[StandardForm, float]]:
    """Return the problem and the relative width of the smoothing for each stage."""
    last = form, float(np.clip(_WIDTH_PER_BAND_FRACTION * band_fraction, *_LAST_WIDTHS))
    if known_terms >= len(form.sample):
        return [last]
    samples = list(subsamples(form, known_terms))
    if not (samples or known_terms):
        samples.append(form)
    if band_fraction > _WIDE_BAND or not samples:
        samples.append(form)
    stages = []
    if not known_terms:
        smallest = samples.pop(0)
        stages = [(smallest, width) for width in _FIRST_WIDTHS]
    stages += [(sample, _MIDDLE_WIDTH) for sample in samples]
    return [*stages, last]


class _Smoothed(Objective):
    """The objective of one stage: the kinks of the loss are smoothed over `width`, and those of an L1 penalty too."""

    most_steps = 20  # if a stage needs more, the working set does the remaining work

    def __init__(self, form: StandardForm, residual_scale: float, width: float, mean_hessian: Vector | None) -> None:
        super().__init__(form, residual_scale)
        self.width = width
        self.mean_hessian = mean_hessian  # a moving average, which is carried from stage to stage
        # The number of curved rows in the last pass, or a guess before the first.
        self.curved = int(len(form.sample) * min(width / residual_scale, 1) * _CURVED_PER_WIDTH)

    def descend(self, theta: Vector, run: Run) -> Vector:
        """Return the θ that this stage reaches from `theta`."""
        theta, last = damped_newton(self, theta, lambda step: step.is_shorter_than(_SMALL_STEP * self.width), run)
        return theta if last is None else last.end

    def loss_derivatives(self, theta: Vector) -> tuple[Vector, Vector]:
        hessian_rows = max(2 * least_rows(self.form), len(self.form.sample) // _HESSIAN_STRIDE)
        stride = max(1, self.curved // hessian_rows)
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
            hessian = (1 - _HESSIAN_MEMORY) * hessian + _HESSIAN_MEMORY * self.mean_hessian
        self.mean_hessian = hessian
        if len(self.form.constraints) == 0:
            return hessian
        # A weight that occurs only in constraints has no curvature. It needs a little, or the projection onto the
        # constraints could not move it.
        curvatures = hessian.diagonal()[:-2]
        ridge = np.where(curvatures == 0, _RIDGE * curvatures.max(), 0.0)
        return hessian + np.diag(np.append(ridge, (0, 0)))

    @cached_property
    def _kink_widths(self) -> Vector:
        """For each weight, the width over which the kink of its L1 penalty is smoothed."""
        column_norms = self.form.sample.rows.column_norms
        return _KINK_WIDTH * self.width / np.where(column_norms > 0, column_norms, column_norms.max() or 1.0)


def _block_derivatives(
    block: Block, theta: Vector, loss: Loss, width: float, stride: int
) -> tuple[Vector, Vector, int]:
    """Return Σαᵢzᵢ, the loss's Hessian as estimated from every `stride`th curved row, and the number of curved rows."""
    X, terms = block.load(), block.terms
    loss = loss.weighted(terms)
    margin_residuals = margin_residuals_at(X, terms, theta)
    combination = bordered_sum(X, terms.signs, loss.smoothed_slope(margin_residuals, width))
    curved = loss.curved(margin_residuals, width)
    chosen = curved[block.start % stride :: stride]
    curvature = stride * loss.take(chosen).smoothed_curvature(margin_residuals[chosen], width)
    return combination, bordered_gram(X[chosen], terms.signs[chosen], curvature), len(curved)


def _slopes(
    loss: Loss, width: float, terms: Terms, margin_residuals: Vector, lengths: Vector, margin_changes: Vector
) -> Vector:
    """Return the smoothed loss's slope at each length, skipping rows that have no loss at either end of the step."""
    rows = np.flatnonzero(np.maximum(margin_residuals, margin_residuals - margin_changes) > -width / 2)
    margin_residuals, margin_changes = margin_residuals[rows], margin_changes[rows]
    loss = loss.weighted(terms).take(rows)
    return np.array(
        [-loss.smoothed_slope(margin_residuals - length * margin_changes, width) @ margin_changes for length in lengths]
    )
