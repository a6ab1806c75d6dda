"""The warning for training rows that lie far from all others, and that a one-class model still does not flag.

Under a kernel that decays with distance, a far row's score comes only from its own α and those of its few neighbours.
If their terms can add up to −b within the bounds on α, the optimum puts the row on the boundary, and not outside it.
"""

import numpy as np

from svm_cvx.base.arrays import Indices, Vector, tiles
from svm_cvx.explain.boundary import terms_without_slack
from svm_cvx.kernels.embedding import Embedding
from svm_cvx.kkt.measure import Measurements
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.points import Answer
from svm_cvx.standard.sample import Sample

_NEAR = 1e-3  # two rows are neighbours if their kernel value exceeds this fraction of K(x, x)
_LARGEST_GROUP = 0.05  # a group with a larger fraction of all rows is a cluster of the data, whatever ν is
_NEIGHBOUR_RATIO = 10  # a typical row has at least this many times as many neighbours as a far row
_TYPICAL_ROWS = 30  # the typical number of neighbours is the median over this many rows
_PROBES = 2000  # neighbours are counted among a random sample of this many rows
_SAME_DIAGONAL = 1e-6  # a kernel's diagonal counts as constant if it varies by at most this fraction
_ROWS_AT_ONCE = 128  # limits the memory for kernel values
_MOST_LISTED = 10  # the most rows that the warning names


def far_rows_warning(
    form: StandardForm, answer: Answer, measured: Measurements, support: Indices, nu: float, rows: Indices | None
) -> str | None:
    """Return the warning, or None if there are no such rows. `rows` holds each row's index in the user's data."""
    sample = form.sample
    if sample.is_linear:
        return None
    is_on_boundary = np.zeros(len(sample), bool)
    is_on_boundary[terms_without_slack(form, answer, measured)] = True
    far = _far_rows(sample, support[is_on_boundary[support]], nu)
    if len(far) == 0:
        return None
    numbers = far if rows is None else rows[far]
    listed = ", ".join(map(str, numbers[:_MOST_LISTED])) + (", …" if len(far) > _MOST_LISTED else "")
    return (
        f"Some training rows lie far from nearly all others, and yet are not flagged as outliers: {listed} "
        f"({len(far):,} in all). They are support vectors on the boundary, with a score of 0. The kernel joins them to "
        "almost no other rows, so their own α can hold them there, and new rows close to them may count as inside. "
        "Drop them and fit again, or raise nu."
    )


def _far_rows(sample: Sample, on_boundary: Indices, nu: float) -> Indices:
    """Return the rows of `on_boundary` whose neighbours are far fewer than is typical, and at most about 2ν of all."""
    embedding = sample.embedding
    diagonal = embedding.diagonal.max()
    if np.ptp(embedding.diagonal) > _SAME_DIAGONAL * diagonal:  # the kernel is then not a function of distance
        return on_boundary[:0]
    chosen = np.random.default_rng(0).permutation(np.flatnonzero(sample.terms.weights))[:_PROBES]
    probes = embedding.take(chosen)
    weights = sample.terms.weights[chosen] / sample.terms.weights[chosen].sum()
    typical = np.median(_neighbours(embedding.take(chosen[:_TYPICAL_ROWS]), probes, weights, diagonal))
    alone = 1.5 / len(chosen)  # a row is its own neighbour, so this fraction allows it no other
    limit = min(typical / _NEIGHBOUR_RATIO, max(min(2 * nu, _LARGEST_GROUP), alone))
    if limit < 1 / len(chosen):  # the kernel is so narrow that every row is far from the others
        return on_boundary[:0]
    return on_boundary[_neighbours(embedding.take(on_boundary), probes, weights, diagonal) <= limit]


def _neighbours(rows: Embedding, probes: Embedding, weights: Vector, diagonal: float) -> Vector:
    """Return, for each row, the fraction of the probes' weight that lies on its neighbours."""
    fractions = np.empty(len(rows))
    for span in tiles(len(rows), _ROWS_AT_ONCE):
        # With the probes as the tile's first index, a cache need not compute a whole kernel row for each probe.
        values = probes.tiler(rows.take(span))(slice(None))
        fractions[span] = weights @ (values > _NEAR * diagonal)
    return fractions
