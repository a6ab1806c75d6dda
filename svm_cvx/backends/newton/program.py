"""The form of problem that Newton's method solves."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np

from svm_cvx.backends.newton.grams import Gram
from svm_cvx.base.arrays import Matrix, Vector, max_norms_of_columns
from svm_cvx.standard.losses import Loss

NEWTON = "newton"  # the name under which the method gets its credit and counts its steps
FLAT_STEP = 10  # the least length, in typical margin residuals, of a step in an intercept without curvature


@dataclass(frozen=True, eq=False)
class Background:
    """The loss of the rows that were left out, to second order about `centre`."""

    centre: Vector
    gradient: Vector
    hessian: Vector


@dataclass(frozen=True, eq=False)
class Program:
    """min ½Σ penaltyⱼθⱼ² + linear·θ + ½γᵀQγ + Σ lossᵢ(targetᵢ − marginᵢ) + background,  with margins = rows·θ + Qγ.

    θ holds the weights that are kept explicitly, and then the intercepts. γ stands for the other weights, through their
    Gram matrix Q. Rows beyond those of `loss` have multipliers between `lower` and `upper`. Such a row is a
    constraint, or if both bounds are finite, a term l1·|wⱼ|.
    """

    rows: Matrix
    penalty: Vector
    linear: Vector
    targets: Vector
    loss: Loss
    weights: Vector  # how many rows of the sample each represents
    residual_scale: float  # the size of a typical margin residual
    lower: Vector = field(default_factory=lambda: np.zeros(0))
    upper: Vector = field(default_factory=lambda: np.zeros(0))
    is_damped: bool = False  # whether some weights have no curvature but that of their kinks
    gram: Gram | None = None
    background: Background | None = None
    noise: float = 0.0  # in the margins, beyond the round-off of rows·θ

    @cached_property
    def columns(self) -> Matrix:
        return self.rows.T

    @cached_property
    def column_norms(self) -> Vector:
        return max_norms_of_columns(self.rows)

    @cached_property
    def bounds(self) -> tuple[Vector, Vector]:
        upper = self.loss.upper
        return np.r_[np.zeros(len(upper)), self.lower], np.r_[upper, self.upper]

    @cached_property
    def smooth_hessian(self) -> Vector:
        """Of the penalty and the background."""
        return np.diag(self.penalty) + (0.0 if self.background is None else self.background.hessian)

    def margins(self, theta: Vector, gamma: Vector) -> Vector:
        return self.rows @ theta if self.gram is None else self.rows @ theta + self.gram.times(gamma)

    def gradient(self, theta: Vector, alpha: Vector) -> Vector:
        gradient = self.penalty * theta + self.linear - self.columns @ alpha
        if (rest := self.background) is not None:
            gradient += rest.hessian @ (theta - rest.centre) + rest.gradient
        return gradient

    def stiffness(self, step: Vector) -> float:
        """The curvature of the smooth terms along a step in θ."""
        rest = 0.0 if self.background is None else step @ self.background.hessian @ step
        return float(step @ (self.penalty * step) + rest)

    def prox(self, t: Vector, sigma: Vector) -> tuple[Vector, Vector]:
        """`Loss.prox`, for the constraint rows and L1 rows too."""
        if len(self.lower) == 0:
            return self.loss.prox(t, sigma)
        k = len(self.loss.costs)
        alpha, rate = self.loss.prox(t[:k], sigma[:k])
        is_free = (t[k:] > self.lower) & (t[k:] < self.upper)
        return np.r_[alpha, np.clip(t[k:], self.lower, self.upper)], np.r_[rate, is_free]


@dataclass(frozen=True, eq=False)
class State:
    """A point of a `Program`. At the optimum γ equals α."""

    theta: Vector
    gamma: Vector
    alpha: Vector

    @classmethod
    def at(cls, theta: Vector, alpha: Vector) -> Self:
        """The point whose γ equals its α."""
        return cls(theta, alpha, alpha)
