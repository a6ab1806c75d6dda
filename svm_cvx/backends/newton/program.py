"""`Program`: the form in which `proximal` and `interior` take a problem, linear or with a kernel."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np

from svm_cvx.backends.newton.grams import Gram
from svm_cvx.base.arrays import Matrix, Vector, max_norms_of_columns
from svm_cvx.standard.losses import Loss

NEWTON = "newton"  # the name under which the method is credited and its iterations are counted
FLAT_STEP = 10  # the minimum step, in typical margin residuals, for an intercept that has no curvature


@dataclass(frozen=True, eq=False)
class Background:
    """A quadratic term in θ, given by its gradient and Hessian at `centre`.

    It is either the second-order model of the loss of the rows outside a working set, or a proximal term.
    """

    centre: Vector
    gradient: Vector
    hessian: Vector


@dataclass(frozen=True, eq=False)
class Program:
    """A convex problem in the variables θ and γ:

        min  ½Σ penaltyⱼθⱼ² + linear·θ + ½γᵀQγ + Σ lossᵢ(targetᵢ − marginᵢ) + background(θ),
        where  margins = rows·θ + Qγ.

    θ holds the weights that are kept explicitly, and then the intercepts. Any other weights are a combination of the
    rows, with the coefficients γ, and enter only through the rows' Gram matrix Q, which is `gram`.

    The first rows are the terms of `loss`. Each remaining row has a multiplier between `lower` and `upper`. Such a row
    is a constraint, or, if both bounds are finite, an L1 term l1·|wⱼ|: see `constraint_rows`.
    """

    rows: Matrix
    penalty: Vector
    linear: Vector
    targets: Vector
    loss: Loss
    weights: Vector  # how many rows of the sample each row represents
    residual_scale: float  # the size of a typical margin residual
    lower: Vector = field(default_factory=lambda: np.zeros(0))
    upper: Vector = field(default_factory=lambda: np.zeros(0))
    is_damped: bool = False  # whether some weights have no l2, so that L1 rows must keep the Hessian regular
    gram: Gram | None = None
    background: Background | None = None
    noise: float = 0.0  # the rounding error of the margins, beyond that of rows·θ

    @cached_property
    def columns(self) -> Matrix:
        return self.rows.T

    @cached_property
    def column_norms(self) -> Vector:
        """The largest magnitude in each column of `rows`."""
        return max_norms_of_columns(self.rows)

    @cached_property
    def bounds(self) -> tuple[Vector, Vector]:
        """The lower and the upper bound on the multiplier of every row."""
        upper = self.loss.upper
        return np.r_[np.zeros(len(upper)), self.lower], np.r_[upper, self.upper]

    @cached_property
    def smooth_hessian(self) -> Vector:
        """The Hessian in θ of the penalty and the background."""
        return np.diag(self.penalty) + (0.0 if self.background is None else self.background.hessian)

    def margins(self, theta: Vector, gamma: Vector) -> Vector:
        return self.rows @ theta if self.gram is None else self.rows @ theta + self.gram.times(gamma)

    def gradient(self, theta: Vector, alpha: Vector) -> Vector:
        """Return the gradient in θ of the Lagrangian with the multipliers α."""
        gradient = self.penalty * theta + self.linear - self.columns @ alpha
        background = self.background
        if background is not None:
            gradient += background.hessian @ (theta - background.centre) + background.gradient
        return gradient

    def smooth_curvature(self, step: Vector) -> float:
        """Return the second derivative of the penalty and the background along a step in θ."""
        of_background = 0.0 if self.background is None else step @ self.background.hessian @ step
        return float(step @ (self.penalty * step) + of_background)

    def prox(self, t: Vector, sigma: Vector) -> tuple[Vector, Vector]:
        """Return α = prox(t) and dα/dt for every row.

        For the terms this is `Loss.prox`. For the other rows it clips t to the multiplier's bounds.
        """
        if len(self.lower) == 0:
            return self.loss.prox(t, sigma)
        k = len(self.loss.costs)
        alpha, rate = self.loss.prox(t[:k], sigma[:k])
        is_free = (t[k:] > self.lower) & (t[k:] < self.upper)
        return np.r_[alpha, np.clip(t[k:], self.lower, self.upper)], np.r_[rate, is_free]


@dataclass(frozen=True, eq=False)
class State:
    """A primal point (θ, γ) of a `Program`, with multipliers α. At the optimum γ equals α."""

    theta: Vector
    gamma: Vector
    alpha: Vector

    @classmethod
    def at(cls, theta: Vector, alpha: Vector) -> Self:
        """Return the point whose γ equals its α."""
        return cls(theta, alpha, alpha)
