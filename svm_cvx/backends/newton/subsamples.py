"""Random subsamples of a tall linear problem, whose optima are cheap starting points for the whole problem."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from svm_cvx.base.arrays import Indices
from svm_cvx.standard.form import StandardForm

_GROWTH = 8  # the ratio between the sizes of successive subsamples
_MAX_ENTRIES = 2**23  # limits a subsample to 64 MB
_MIN_ROWS = 500
_ROWS_PER_FEATURE = 10
_RARE = 20  # each sign gets at least one in this many of a subsample's rows, if it has enough


def least_rows(form: StandardForm) -> int:
    """Return the size below which a subsample says too little about w."""
    return max(_MIN_ROWS, _ROWS_PER_FEATURE * form.sample.shape[1])


def subsample(form: StandardForm, size: int) -> tuple[StandardForm, Indices]:
    """Return the problem on about `size` random terms, weighted to represent all terms, and those terms' indices.

    A rare sign is oversampled, and its weights are lowered to match.
    """
    sample = form.sample
    rng = np.random.default_rng(0)
    rows = np.sort(rng.integers(len(sample), size=size))
    rows = rows[np.diff(rows, prepend=-1) > 0]  # drops repeats; `np.unique` takes several times as long
    rows = rows[form.weights[rows] > 0]
    weights = form.weights[rows] * (len(sample) / size)
    for sign in (-1, 1):
        has_sign = form.signs[rows] == sign
        if has_sign.sum() < size // _RARE:
            members = np.flatnonzero((form.signs == sign) & (form.weights > 0))
            if len(members):
                drawn = rng.choice(members, min(len(members), size // _RARE), replace=False)
                rows = np.r_[rows[~has_sign], drawn]
                weights = np.r_[weights[~has_sign], form.weights[drawn] * (len(members) / len(drawn))]
        if form.offsets.has_cost:
            # Each sign keeps its total weight, since with less the dual's equalities might have no solution.
            has_sign = form.signs[rows] == sign
            if has_sign.any():
                weights[has_sign] *= form.weights[form.signs == sign].sum() / weights[has_sign].sum()
    order = np.argsort(rows)
    rows = rows[order]
    terms = replace(sample.terms.take(rows), weights=weights[order])
    return form.on_rows(sample.rows.take(rows), terms), rows


def subsamples(form: StandardForm, known_terms: float) -> Iterator[StandardForm]:
    """Yield ever larger subsamples, each of about twice `known_terms` terms or more.

    Each subsample is drawn from the next larger one, so X is read only once.
    """
    m, n = form.sample.shape
    size = min(m // _GROWTH, _MAX_ENTRIES // n)
    if size >= max(least_rows(form), 2 * known_terms):
        smaller = subsample(form, size)[0]
        yield from subsamples(smaller, known_terms)
        yield smaller
