"""The warning for rows that lie far from all others, and that a one-class model nevertheless does not flag.

Under a kernel that decays with distance, a far row's score comes from its own α alone, or from its few neighbours'.
If those α can add up to −b within their bounds, the optimum gives the row a score of 0, and it has no slack.
"""

import numpy as np

from svm_cvx.base.arrays import Indices, Vector, tiles
from svm_cvx.explain.boundary import terms_without_slack
from svm_cvx.kernels.embedding import Embedding
from svm_cvx.kkt.measure import Measurements
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.points import Answer
from svm_cvx.standard.sample import Sample

_NEAR = 1e-3  # of K(x, x): two rows with a larger kernel value are neighbours
_LARGEST_GROUP = 0.05  # of all rows: more are a cluster of the data, whatever ν is
_FEWER = 10  # a typical row has at least this many times the neighbours of a far one
_TYPICAL_ROWS = 30  # whose neighbours are counted, to find the typical number
_PROBES = 2000  # rows among which neighbours are counted
_SAME_DIAGONAL = 1e-6  # relative
_ROWS_AT_ONCE = 128
_LISTED = 10  # rows


def far_rows_warning(
    form: StandardForm, answer: Answer, measured: Measurements, support: Indices, nu: float, rows: Indices | None
) -> str | None:
    """None if there are no such rows. `rows` gives each of the sample's rows its number in the user's data."""
    sample = form.sample
    if sample.is_linear:
        return None
    is_on_boundary = np.zeros(len(sample), bool)
    is_on_boundary[terms_without_slack(form, answer, measured)] = True
    if len(far := _far_rows(sample, support[is_on_boundary[support]], nu)) == 0:
        return None
    numbers = far if rows is None else rows[far]
    listed = ", ".join(map(str, numbers[:_LISTED])) + (", …" if len(far) > _LISTED else "")
    return (
        f"Some training rows lie far from nearly all others, and yet are not flagged as outliers: {listed} "
        f"({len(far):,} in all). They are support vectors on the boundary, with a score of 0. The kernel joins them to "
        "almost no other rows, so their own α can hold them there, and new rows close to them may count as inside. "
        "Drop them and fit again, or raise nu."
    )


def _far_rows(sample: Sample, on_boundary: Indices, nu: float) -> Indices:
    """Of the support vectors on the boundary, those whose neighbours are at most about a fraction ν of the rows."""
    embedding, used = sample.embedding, np.flatnonzero(sample.terms.weights)
    diagonal = embedding.diagonal.max()
    if np.ptp(embedding.diagonal) > _SAME_DIAGONAL * diagonal:  # so the kernel is no function of distance
        return on_boundary[:0]
    chosen = np.random.default_rng(0).permutation(used)[:_PROBES]
    probes, weights = embedding.take(chosen), sample.terms.weights[chosen] / sample.terms.weights[chosen].sum()
    typical = np.median(_neighbours(embedding.take(chosen[:_TYPICAL_ROWS]), probes, weights, diagonal))
    alone = 1.5 / len(chosen)  # a row is its own neighbour, and this fraction admits no second one
    most = min(typical / _FEWER, max(min(2 * nu, _LARGEST_GROUP), alone))
    if most < 1 / len(chosen):  # the kernel is so narrow that every row is far from the others
        return on_boundary[:0]
    return on_boundary[_neighbours(embedding.take(on_boundary), probes, weights, diagonal) <= most]


def _neighbours(rows: Embedding, probes: Embedding, weights: Vector, diagonal: float) -> Vector:
    """For each row, the fraction of the probes' weight that is on its neighbours."""
    fractions = np.empty(len(rows))
    for span in tiles(len(rows), _ROWS_AT_ONCE):
        values = probes.tiler(rows.take(span))(slice(None))  # this way round, a cache needs no kernel row of a probe
        fractions[span] = weights @ (values > _NEAR * diagonal)
    return fractions
