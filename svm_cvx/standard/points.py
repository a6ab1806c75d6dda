"""Points of a problem: as users give them, as the checker takes them, and as solvers hold them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from svm_cvx.base.arrays import Vector
from svm_cvx.base.segments import PerProblem
from svm_cvx.standard.form import StandardForm


@dataclass(frozen=True, eq=False)
class Point:
    """Values for the variables of a problem, from any source and not yet checked.

    Your own solver returns a `Point`, and `Formulation.solve` takes one as `warm_start`. Give at least `w` or `alpha`.
    The package derives the parts that you leave out.

    Parameters
    ----------
    w : array-like of shape (n_features,), optional
        The weights. A problem with a kernel has none.
    b : float, optional
        The intercept.
    alpha : array-like of shape (n_rows,), optional
        The dual variables, one for each row. In regression they are α⁺ − α⁻.
    multipliers : sequence of array-like, optional
        The multipliers of the constraints from `Formulation.subject_to`, one entry for each constraint.
    iterations : int, optional
        How many iterations your solver made, in any unit that suits it. `Solution.iterations` and the rows of
        `compare` show the count. A warm start ignores it.

    Examples
    --------
    >>> import svm_cvx as sc
    >>> def my_solver(form):
    ...     return sc.Point(w=[1.0], b=-1.0, iterations=7)
    >>> solution = sc.hard_margin_primal([[0], [2]], [-1, 1]).solve(my_solver, raw=True)
    >>> print(solution.status, solution.iterations)
    optimal 7
    """

    w: Any = None
    b: Any = None
    alpha: Any = None
    multipliers: Sequence[Any] | None = None
    iterations: int | None = None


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
        w = 0.0 if self.w is None else self.w
        parts = (self.b, self.epsilon, self.alpha, self.mu, w)
        return bool(np.isfinite(np.concatenate(parts, axis=None)).all())


@dataclass(frozen=True, eq=False)
class Iterate:
    """A solver's point. Its `offset` is the score at the sample's own origin, which lies near the rows.

    Unlike b, that score keeps its digits when the rows are far from x = 0.
    """

    w: Vector | None
    offset: float
    alpha: Vector
    mu: Vector
    epsilon: float = 0.0
    margins: Vector | None = None  # approximate yᵢf(xᵢ), if the solver has computed them anyway

    @classmethod
    def zero(cls, form: StandardForm) -> Self:
        m, n = form.sample.shape
        w = np.zeros(n) if form.sample.is_linear else None
        return cls(w, 0.0, np.zeros(m), np.zeros(len(form.constraints)))

    @classmethod
    def of(cls, form: StandardForm, answer: Answer, margins: Vector | None = None) -> Self:
        offset = answer.b if answer.w is None else form.sample.rows.local_offset(answer.w, answer.b)
        return cls(answer.w, offset, answer.alpha, answer.mu, answer.epsilon, margins)

    def answer(self, form: StandardForm) -> Answer:
        w = self.w
        centre = form.sample.centre
        if w is not None and centre is not None:
            # The user gets centre + w, so the checker must see the rounding error of that sum.
            w = (centre + w) - centre
        b = self.offset if w is None else form.sample.rows.user_offset(w, self.offset)
        return Answer(w, b, self.alpha, self.mu, self.epsilon)
