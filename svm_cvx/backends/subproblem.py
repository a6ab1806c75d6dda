"""The dual of a kernel problem on the terms near the margin, with the other α held fixed.

Its exact optimum is the last step of `smo`, and the polish of any other back end's point.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from svm_cvx.base.arrays import Indices, Vector, smallest
from svm_cvx.base.roundoff import EPS
from svm_cvx.base.run import Run
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.merging import Merged
from svm_cvx.standard.points import Iterate

MOST_TERMS = 4500  # a factorisation of this size takes about a second, and cannot be interrupted

_BYTES_PER_ENTRY = 24  # the kernel matrix, and the two copies that factoring it makes
_ALL_TERMS_UP_TO = 600  # so few are as quick to solve as to choose from
# Terms near the margin join those that must move: at least `_SPARE_TERMS`, or one for every `_TERMS_PER_SPARE`.
_SPARE_TERMS = 200
_TERMS_PER_SPARE = 5
_PROBES = 100  # a large subproblem measures the round-off in only about this many scores


@dataclass(frozen=True, eq=False)
class KernelSubproblem:
    merged: Merged  # the terms that may move, with equal rows merged
    start: Iterate  # of the whole problem, with α within its bounds

    @classmethod
    def near_margin(cls, form: StandardForm, start: Iterate, run: Run) -> Self | None:
        """Take the free terms, those on the wrong side, and some of the nearest others. None if too many are free."""
        equal = form.sample.equal_rows
        most = min(MOST_TERMS, math.isqrt(int(run.cache_bytes / _BYTES_PER_ENTRY)))
        if start.margins is None or len(equal) <= min(_ALL_TERMS_UP_TO, most):
            return cls(Merged.of(form), start) if len(equal) <= most else None
        alpha = start.alpha
        upper = form.loss_of().upper
        margin_residuals = form.margin_residuals(start.margins, start.epsilon)
        by_term = np.where(alpha > 0, margin_residuals, -margin_residuals)
        by_term[(alpha > 0) & (alpha < upper)] = -np.inf
        distances = np.full(len(equal), np.inf)
        np.minimum.at(distances, equal.groups[upper > 0], by_term[upper > 0])
        if np.isneginf(distances).sum() > most:
            return None
        must_move = int((distances < 0).sum())
        near = smallest(distances, min(most, must_move + max(_SPARE_TERMS, must_move // _TERMS_PER_SPARE)))
        return cls(Merged.of(form, equal.among(np.isin(equal.groups, near))), start)

    @property
    def form(self) -> StandardForm:
        return self.merged.form

    @property
    def terms(self) -> Indices:
        """For each merged term, the index of one of its members in the whole problem."""
        return self.merged.rows.leaders

    @cached_property
    def fixed_alpha(self) -> Vector:
        """The whole problem's α, with 0 for the terms that may move."""
        fixed = self.start.alpha.copy()
        fixed[self.merged.rows.members] = 0
        return fixed

    def fixed_scores(self) -> Vector:
        """Return the part of its terms' scores that the fixed α give."""
        embedding = self.form.sample.embedding
        coefficients = self.fixed_alpha * self.form.signs
        if len(centres := np.flatnonzero(coefficients)) == 0:
            return np.zeros(len(self.terms))
        return embedding.take(self.terms).sums(embedding.take(centres), coefficients[centres])

    def score_errors(self, alpha: Vector) -> Vector:
        """Bound the round-off in the scores that this α gives its terms. Of many, each gets the worst among a few."""
        embedding = self.form.sample.embedding
        terms = self.terms
        if len(support := np.flatnonzero(alpha)) == 0:
            return np.full(len(terms), EPS * abs(self.start.offset))
        probes = terms if len(terms) <= _ALL_TERMS_UP_TO else terms[:: len(terms) // _PROBES]
        coefficients = (alpha * self.form.signs)[support]
        scores, errors = embedding.take(probes).sums_with_errors(embedding.take(support), coefficients)
        errors += EPS * (np.abs(scores) + abs(self.start.offset))
        return errors if len(probes) == len(terms) else np.full(len(terms), errors.max())

    def iterate(self, alpha: Vector, intercepts: Vector) -> Iterate:
        """Return the whole problem's point, from the α of its own terms."""
        offset, epsilon = self.form.offsets.b_and_epsilon(intercepts)
        return Iterate(None, offset, self.fixed_alpha + self.merged.distribute(alpha), self.start.mu, epsilon)
