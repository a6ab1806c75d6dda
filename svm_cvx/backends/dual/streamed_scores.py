"""The scores of the decomposition method, kept with the rows of a memory map or a Dask array.

Each block of the data (see `data.rows`) is sent its own α and scores once, and keeps them. So the traffic of a round
does not grow with the number of rows. `update` sends out the rows whose α has changed, and each block updates its
scores and counts its violators. `fetch_candidates` then fetches the *candidates*, which the method optimises in memory.

A *term* is one α of the sample. Each row of X has one, or in regression two. The method merges equal terms, so it has
its own indices for them, which are called `rows` here as in `AllRows`. A *score* is f(x) without the offset.
A *violator* fails its optimality condition on one of two *sides*: its α times the direction of its intercept, which is
usually αy, should rise, or should fall. An equality's *worst pair* is its worst term of each side.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from svm_cvx.backends.dual.active_rows import ActiveRows, AllRows, some_violators
from svm_cvx.backends.dual.pacing import estimated_gap, gap_scale
from svm_cvx.base.arrays import Indices, Vector
from svm_cvx.data.rows import Block, Kept
from svm_cvx.data.terms import by_row, by_term, multiplicity
from svm_cvx.kernels.streamed import StreamedRows, SumsOfBlock
from svm_cvx.standard.losses import Loss
from svm_cvx.standard.offsets import Offsets

_STATE = np.dtype([("weight", float), ("alpha", float), ("score", float)])  # a term that is not active has weight 0
_PROBES = 500  # the scores of so many random terms, and of as many free ones, give the intercepts


class StreamedScores:
    """The scores of some active rows. Until `gather`, those in `whole.scores` are right only for the candidates."""

    def __init__(self, whole: AllRows, rows: Indices) -> None:
        sample = whole.form.sample
        embedding = sample.single.embedding
        assert isinstance(embedding, StreamedRows)
        self._whole = whole
        self._rows = rows
        self._terms = whole.merged.rows.leaders[rows]  # sorted, since `rows` and the leaders are
        self._source = embedding.source
        self._scored_alpha = whole.alpha[rows]
        self._assessments: list[_Assessment] = []
        self._worst_pairs = np.zeros(0, np.intp)  # as terms
        state = np.zeros(len(sample), _STATE)
        state["weight"][self._terms] = whole.merged.terms.weights[rows]
        state["alpha"][self._terms] = whole.alpha[rows]
        state["score"][self._terms] = whole.scores[rows]
        self._state: Vector | Kept = state  # the first pass sends it out, and from then on it is kept

    def update(self) -> float:
        """Bring the scores up to the present α, and return the estimated gap. Then find new intercepts.

        Far from the optimum, the intercepts that suit the last candidates can be far from those of all rows.
        """
        whole = self._whole
        sample = whole.form.sample
        alpha = whole.alpha[self._rows]
        [changed] = (alpha != self._scored_alpha).nonzero()
        terms = self._terms[changed]
        centres, places = np.unique(terms // sample.multiplicity, return_inverse=True)
        changes = (alpha[changed] - self._scored_alpha[changed]) * whole.y[self._rows[changed]]
        coefficients = np.bincount(places, changes, len(centres))
        self._scored_alpha = alpha
        probes = np.union1d(whole.rng.choice(self._terms, _PROBES), self._free_terms(_PROBES))
        conditions = self._conditions()
        for sums in self._source.in_batches(self._source.fetch(centres), coefficients, with_errors=False):
            task = partial(_updated, conditions, sums, terms, alpha[changed], probes)
            self._state, self._assessments = sample.rows.update(task, self._state)
        probed = ActiveRows(whole, np.concatenate([self._receive(*each.probed) for each in self._assessments]))
        probed.assess()
        self._worst_pairs = whole.merged.rows.leaders[probed.rows[probed.worst_pairs()]]
        return sum(each.gap for each in self._assessments)

    def fetch_candidates(self, size: int) -> Indices:
        """Fetch at most so many rows, with their scores, and return them.

        Up to half are free rows. The others are violators of both sides, with each equality's worst pair. `update` must
        have run since α last changed, and `size` must exceed 12, so that the violators get some places.
        """
        whole = self._whole
        sample = whole.form.sample
        wanted = np.union1d(self._free_terms(size // 2), self._worst_pairs)
        counts = self._counts_by_block((size - len(wanted)) // 2)
        task = partial(_candidates, self._conditions(), wanted, counts, int(whole.rng.integers(2**32)))
        terms, scores, X = map(np.concatenate, zip(*sample.rows.scan(task, self._state), strict=True))
        self._source.remember(np.unique(terms // sample.multiplicity), X)
        return self._receive(terms, scores)

    def gather(self) -> None:
        """Write the scores of all active rows to `whole.scores`."""
        scores, _ = self._whole.form.sample.rows.gather(_scores_of, self._state)
        self._whole.scores[self._rows] = scores[self._terms]

    def _conditions(self) -> "_Conditions":
        whole = self._whole
        b, epsilon = whole.b_and_epsilon
        scale = gap_scale(whole.form, whole.alpha, whole.targets, b, epsilon)
        return _Conditions(whole.form.loss, whole.offsets, b, epsilon, scale, whole.residual_scale)

    def _free_terms(self, most: int) -> Indices:
        """Return so many of the free terms, drawn at random, or all if there are fewer."""
        is_free = (self._scored_alpha > 0) & (self._scored_alpha < self._whole.loss.upper[self._rows])
        return self._whole.rng.permutation(self._terms[is_free])[:most]

    def _receive(self, terms: Indices, scores: Vector) -> Indices:
        """Write these terms' scores to `whole.scores`, and return their rows there."""
        rows = self._rows[self._terms.searchsorted(terms)]
        self._whole.scores[rows] = scores
        return rows

    def _counts_by_block(self, count: int) -> dict[int, Indices]:
        """Share out `count` candidates of each side. Return the two numbers of each block, by the block's start.

        The shares follow the blocks' numbers of violators, and if those are too few, also their numbers of terms. The
        violators were counted at the old intercepts. That can make a round less useful, but never wrong.
        """
        violators = np.array([each.violators for each in self._assessments])
        sizes = np.array([[each.size] for each in self._assessments])
        shares = violators + np.maximum(count - violators.sum(axis=0), 0) * sizes / sizes.sum()
        ends = np.round(count * shares.cumsum(axis=0) / shares.sum(axis=0)).astype(np.intp)
        starts = (each.start for each in self._assessments)
        return dict(zip(starts, np.diff(ends, axis=0, prepend=0), strict=True))


# The rest runs where the blocks are.


class _Assessment(NamedTuple):
    """What a block says of its active terms."""

    start: int
    size: int
    gap: float  # its part of the estimated gap
    violators: Indices  # their number on each side
    probed: tuple[Indices, Vector]  # some terms and their scores: the probes, and each equality's worst pair


@dataclass(frozen=True, eq=False)
class _Conditions:
    """The optimality conditions at the present intercepts, with the scales that a block needs to assess its terms."""

    loss: Loss  # of a term with weight 1
    offsets: Offsets
    b: float
    epsilon: float
    gap_scale: float
    residual_scale: float

    def assess(self, block: Block, state: Vector) -> tuple[Indices, Vector, float]:
        """Return the active terms, a row of their violations for each side, and their part of the estimated gap.

        A term that a bound keeps from moving to a side has the violation −inf there.
        """
        [active] = state["weight"].nonzero()
        state = state[active]
        alpha = state["alpha"]
        terms = replace(block.terms.take(active), weights=state["weight"])
        loss = self.loss.weighted(terms)
        margin_residuals = terms.margin_residuals(state["score"] + self.b, self.epsilon)
        gradient = margin_residuals - loss.conjugate_slope(alpha)
        of_growing = np.where(alpha < loss.upper, gradient, -np.inf)
        of_shrinking = np.where(alpha > 0, -gradient, -np.inf)
        grows_by_rising = self.offsets.directions(terms.signs) > 0  # for the other terms, a growing α is a fall
        violations = np.where(grows_by_rising, [of_growing, of_shrinking], [of_shrinking, of_growing])
        return active, violations, estimated_gap(loss, alpha, margin_residuals, self.gap_scale)


def _updated(
    conditions: _Conditions,
    sums: SumsOfBlock,
    terms: Indices,
    alpha: Vector,
    probes: Indices,
    block: Block,
    state: Vector,
) -> tuple[Vector, _Assessment]:
    """Return the block's state, after `terms` have been given this α and `sums` added to the scores."""
    state = state.copy()  # Dask may run the task again, on the same state
    changed = block.within(terms)
    state["alpha"][changed] = alpha[terms.searchsorted(block.start + changed)]
    times = multiplicity(block.stored, block.terms)
    is_active = by_row(state["weight"], times) > 0
    first_terms = times * np.flatnonzero(is_active)
    state["score"][by_term(is_active, times)] += by_term(sums.at(block, first_terms), times)

    active, violations, gap = conditions.assess(block, state)
    groups = conditions.offsets.groups(block.terms.signs[active])
    worst = [active[groups == group][violations[:, groups == group].argmax(axis=1)] for group in np.unique(groups)]
    returned = np.unique(np.concatenate([block.within(probes), *worst]))
    probed = block.start + returned, state["score"][returned]
    return state, _Assessment(block.start, len(active), gap, (violations > 0).sum(axis=1), probed)


def _candidates(
    conditions: _Conditions, wanted: Indices, counts: dict[int, Indices], seed: int, block: Block, state: Vector
) -> tuple[Indices, Vector, Vector]:
    """Return the block's `wanted` terms and some violators, with their scores and with each of their rows once."""
    active, violations, _ = conditions.assess(block, state)
    rng = np.random.default_rng([seed, block.start])
    of_sides = zip(violations, counts[block.start], strict=True)
    chosen = [active[some_violators(of_side, count, conditions.residual_scale, rng)] for of_side, count in of_sides]
    terms = np.unique(np.concatenate([block.within(wanted), *chosen]))
    times = multiplicity(block.stored, block.terms)
    return block.start + terms, state["score"][terms], block.load(times * np.unique(terms // times))


def _scores_of(block: Block, state: Vector) -> tuple[Vector, float]:
    return state["score"].copy(), 0.0  # `Rows.gather` also takes a summand
