"""Terms whose rows are nearly equal, and how the active set method divides α among them.

Moving α from one such term to another hardly changes any score. So the dual is almost linear along that move, and
all of their α usually ends on one of them. Steps with a proximal term would take it there only a little at a time.
Instead each *cluster* of such terms is solved by itself, for a fixed sum of its α, by sequential minimal optimisation.

Distances are those of the kernel's feature space. The squared distance of two terms is the dual's curvature along the
move between them.
"""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from svm_cvx.base.arrays import Indices, Vector, tiles
from svm_cvx.kernels.embedding import Embedding

_NEAR = 3e-3  # a near copy's squared distance is at most this fraction of the largest in the row's group
_MOST_TERMS = 16  # a larger cluster is left to the proximal steps
_STEPS_PER_TERM = 3  # the solve of a cluster ends after so many steps for each of its terms
_GROUPS_AT_ONCE = 256  # the kernel matrices of so many groups are computed in one call
_TINY = 1e-300


class NearCopies:
    """The pairs of near copies that are known so far. A cluster is a set of terms that those pairs connect."""

    def __init__(self, embedding: Embedding, signs: Vector, curvatures: Vector, upper: Vector) -> None:
        """The arguments have an entry for each term. The `curvatures` are those of the loss's conjugate."""
        self._embedding = embedding
        self._signs = signs
        self._curvatures = curvatures
        self._upper = upper
        self._is_searched = np.zeros(len(signs), bool)  # whether an earlier search has had the term
        self._pairs = np.zeros((0, 2), np.intp)
        self._pair_curvatures = np.zeros(0)
        self._clusters: list[Indices] = []  # for each size of cluster, an array with a row of terms for each

    def __bool__(self) -> bool:
        return bool(self._clusters)

    def search(self, terms: Indices, rows: Embedding, groups: Indices) -> None:
        """Add the pairs among these terms, given their rows and the `groups` of their `KernelSystem`.

        Only each row's nearest neighbour is tried. A pair that is missed costs steps, and changes no answer.
        """
        triples = groups[:, [0, -2, -1]]  # the farthest neighbour, the nearest, and the row itself
        triples = triples[~self._is_searched[terms[triples[:, 1:]]].all(axis=1)]
        self._is_searched[terms] = True
        if len(triples) == 0:
            return
        K = _grams_of(rows, triples)
        to_farthest, to_nearest = (K[:, k, k] - 2 * K[:, k, 2] + K[:, 2, 2] for k in (0, 1))
        pairs = terms[triples[:, 1:]]
        # Between terms of one sign, a move changes none of the equalities.
        is_near = (to_nearest < _NEAR * to_farthest) & (self._signs[pairs[:, 0]] == self._signs[pairs[:, 1]])
        curvatures = to_nearest + self._curvatures[pairs].sum(axis=1)
        self._pairs, firsts = np.unique(np.vstack([self._pairs, pairs[is_near]]), return_index=True, axis=0)
        self._pair_curvatures = np.append(self._pair_curvatures, curvatures[is_near])[firsts]

    def form_clusters(self, most_curvature: float) -> None:
        """Form the clusters from the pairs with less than this curvature."""
        self._clusters = []
        pairs = self._pairs[self._pair_curvatures < most_curvature]
        if len(pairs) == 0:
            return
        count = len(self._signs)
        graph = sparse.coo_array((np.ones(len(pairs)), tuple(pairs.T)), (count, count))
        _, labels = connected_components(graph, directed=False)
        sizes = np.bincount(labels)[labels]
        for size in np.unique(sizes[(sizes > 1) & (sizes <= _MOST_TERMS)]):
            [terms] = (sizes == size).nonzero()
            self._clusters.append(terms[labels[terms].argsort(kind="stable")].reshape(-1, size))

    def in_cluster_with(self, is_marked: Vector) -> Vector:
        """Return a mask of the terms whose cluster has a marked term."""
        mask = np.zeros(len(is_marked), bool)
        for terms in self._clusters:
            mask[terms] = is_marked[terms].any(axis=1, keepdims=True)
        return mask

    def solved(self, alpha: Vector, gradient: Vector, least_violation: float) -> Vector:
        """Return α with each cluster solved, up to this violation. `gradient` is that of the maximised dual, at α."""
        solved = alpha.copy()
        for terms in self._clusters:
            hessians = _grams_of(self._embedding, terms) + self._curvatures[terms][:, None] * np.eye(terms.shape[1])
            solved[terms] = _solved(alpha[terms], gradient[terms], hessians, self._upper[terms], least_violation)
        return solved


def _solved(start: Vector, gradient: Vector, hessians: Vector, upper: Vector, least_violation: float) -> Vector:
    """Solve clusters of one size together. The first axis of each array runs over the clusters.

    If the bounds do not allow a cluster's sum, its first term ends beyond its bound, so that the sum is kept. The next
    step of the active set method clips it.
    """
    alpha, excess = _within_bounds(start, upper)
    gradient = gradient - np.einsum("cij,cj->ci", hessians, alpha - start)
    each = np.arange(len(alpha))
    for _ in range(_STEPS_PER_TERM * alpha.shape[1]):
        rising = np.where(alpha < upper, gradient, -np.inf)
        falling = np.where(alpha > 0, gradient, np.inf)
        i = rising.argmax(axis=1)
        j = falling.argmin(axis=1)
        violations = rising[each, i] - falling[each, j]
        violations[violations <= least_violation] = 0
        if not violations.any():
            break
        slopes = hessians[each, i] - hessians[each, j]  # of the gradient, as α moves from term j to term i
        curvatures = np.maximum(slopes[each, i] - slopes[each, j], _TINY)
        most_rise = upper[each, i] - alpha[each, i]
        with np.errstate(over="ignore"):
            steps = np.minimum(violations / curvatures, np.minimum(most_rise, alpha[each, j]))
        alpha[each, i] = np.where(steps == most_rise, upper[each, i], alpha[each, i] + steps)
        alpha[each, j] -= steps
        gradient -= steps[:, None] * slopes
    alpha[:, 0] += excess
    return alpha


def _within_bounds(alpha: Vector, upper: Vector) -> tuple[Vector, Vector]:
    """Clip each cluster's α, and let its terms in turn make up for that. Also return what is left of its sum."""
    clipped = np.clip(alpha, 0, upper)
    excess = (alpha - clipped).sum(axis=1)
    for k in range(alpha.shape[1]):
        wanted = clipped[:, k] + excess
        clipped[:, k] = np.clip(wanted, 0, upper[:, k])
        excess = wanted - clipped[:, k]
    return clipped, excess


def _grams_of(rows: Embedding, groups: Indices) -> Vector:
    spans = tiles(len(groups), _GROUPS_AT_ONCE)
    return np.concatenate(list(rows.map_jobs(lambda span: rows.grams_of(groups[span]), spans)))
