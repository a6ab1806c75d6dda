"""The dual of a kernel problem, restricted to the terms near the margin, with the other terms' α held fixed.

Solving this subproblem exactly is the last step of `smo`, and the polish of any other back end's point.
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
_ALL_TERMS_UP_TO = 600  # solving for this many terms is as quick as selecting among them
# Besides the terms that must move, the subproblem takes extra terms near the margin: at least `_MIN_EXTRA_TERMS`, and
# one for every `_TERMS_PER_EXTRA_TERM` that must move.
_MIN_EXTRA_TERMS = 200
_TERMS_PER_EXTRA_TERM = 5
_PROBES = 100  # a large subproblem bounds the rounding error of only about this many scores


@dataclass(frozen=True, eq=False)
class KernelSubproblem:
    """The terms whose α may change, and the point that fixes the α of all other terms."""

    merged: Merged  # the terms that may move, with equal rows merged
    start: Iterate  # a point of the whole problem, with α within its bounds

    @classmethod
    def near_margin(cls, form: StandardForm, start: Iterate, run: Run) -> Self | None:
        """Return the subproblem on the free terms, the terms that violate a KKT condition, and the nearest others.

        Return None if the free terms alone exceed the limit on its size. If `start` has no margins to select by, all
        terms count as free.
        """
        equal = form.sample.equal_rows
        max_terms = min(MOST_TERMS, math.isqrt(int(run.cache_bytes / _BYTES_PER_ENTRY)))
        if start.margins is None or len(equal) <= min(_ALL_TERMS_UP_TO, max_terms):
            return cls(Merged.of(form), start) if len(equal) <= max_terms else None
        alpha = start.alpha
        upper = form.loss_of().upper
        margin_residuals = form.margin_residuals(start.margins, start.epsilon)
        # Rank the terms by their distance from violating a KKT condition: violators are negative, and free terms come
        # first. A group of equal rows takes the rank of its first-ranked term.
        by_term = np.where(alpha > 0, margin_residuals, -margin_residuals)
        by_term[(alpha > 0) & (alpha < upper)] = -np.inf
        distances = np.full(len(equal), np.inf)
        np.minimum.at(distances, equal.groups[upper > 0], by_term[upper > 0])
        if np.isneginf(distances).sum() > max_terms:
            return None
        must_move = int((distances < 0).sum())
        extra = max(_MIN_EXTRA_TERMS, must_move // _TERMS_PER_EXTRA_TERM)
        near = smallest(distances, min(max_terms, must_move + extra))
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
        """Return what the fixed α contribute to the score of each term of the subproblem."""
        embedding = self.form.sample.embedding
        coefficients = self.fixed_alpha * self.form.signs
        centres = np.flatnonzero(coefficients)
        if len(centres) == 0:
            return np.zeros(len(self.terms))
        return embedding.take(self.terms).sums(embedding.take(centres), coefficients[centres])

    def score_errors(self, alpha: Vector) -> Vector:
        """Return a bound on the rounding error of each term's score, for this α of the whole problem.

        In a large subproblem only a few scores are examined, and every term gets the largest of their bounds.
        """
        embedding = self.form.sample.embedding
        terms = self.terms
        support = np.flatnonzero(alpha)
        if len(support) == 0:
            return np.full(len(terms), EPS * abs(self.start.offset))
        probes = terms if len(terms) <= _ALL_TERMS_UP_TO else terms[:: len(terms) // _PROBES]
        coefficients = (alpha * self.form.signs)[support]
        scores, errors = embedding.take(probes).sums_with_errors(embedding.take(support), coefficients)
        errors += EPS * (np.abs(scores) + abs(self.start.offset))
        return errors if len(probes) == len(terms) else np.full(len(terms), errors.max())

    def iterate(self, alpha: Vector, intercepts: Vector) -> Iterate:
        """Return the point of the whole problem that results from the subproblem's α and intercepts."""
        offset, epsilon = self.form.offsets.b_and_epsilon(intercepts)
        return Iterate(None, offset, self.fixed_alpha + self.merged.distribute(alpha), self.start.mu, epsilon)
