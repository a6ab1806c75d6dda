"""Answers to a problem: as users give them, as the checker takes them, and as solvers hold them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from svm_cvx.base.arrays import Vector
from svm_cvx.base.segments import PerProblem
from svm_cvx.standard.form import StandardForm


@dataclass(frozen=True, eq=False)
class Point:
    """Anyone's numbers for a problem. What is left out is derived."""

    w: Any = None
    b: Any = None
    alpha: Any = None
    multipliers: Sequence[Any] | None = None


@dataclass(frozen=True, eq=False)
class Answer:
    """A complete point of the standard form, with an α for each term. Its b is the score at x = 0."""

    w: Vector | None  # None with a kernel, where w is Σ αᵢyᵢφ(xᵢ) by definition
    b: PerProblem
    alpha: Vector
    mu: Vector  # the multipliers of the user's constraints, flattened
    epsilon: PerProblem = 0.0

    @property
    def is_finite(self) -> bool:
        parts = (self.b, self.epsilon, self.alpha, self.mu, 0.0 if self.w is None else self.w)
        return bool(np.isfinite(np.concatenate(parts, axis=None)).all())


@dataclass(frozen=True, eq=False)
class Iterate:
    """A solver's point. Its offset is the score at the origin of the sample's rows."""

    w: Vector | None
    offset: float
    alpha: Vector
    mu: Vector
    epsilon: float = 0.0
    margins: Vector | None = None  # roughly yᵢf(xᵢ), from a solver that has them anyway

    @classmethod
    def zero(cls, form: StandardForm) -> Self:
        m, n = form.sample.shape
        return cls(np.zeros(n) if form.sample.is_linear else None, 0.0, np.zeros(m), np.zeros(len(form.constraints)))

    @classmethod
    def of(cls, form: StandardForm, answer: Answer, margins: Vector | None = None) -> Self:
        offset = answer.b if answer.w is None else form.sample.rows.local_offset(answer.w, answer.b)
        return cls(answer.w, offset, answer.alpha, answer.mu, answer.epsilon, margins)

    def answer(self, form: StandardForm) -> Answer:
        w = self.w
        centre = form.sample.centre
        if w is not None and centre is not None:  # the user gets centre + w, so that is what must be checked
            w = (centre + w) - centre
        b = self.offset if w is None else form.sample.rows.user_offset(w, self.offset)
        return Answer(w, b, self.alpha, self.mu, self.epsilon)
