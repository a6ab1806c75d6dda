"""Random subsamples of a tall linear problem, whose optima are cheap starts for it."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from svm_cvx.base.arrays import Indices
from svm_cvx.standard.form import StandardForm

_GROWTH = 8  # from one subsample to the next
_MOST_ENTRIES = 2**23  # 64 MB
_LEAST_ROWS = 500
_ROWS_PER_FEATURE = 10
_RARE = 20  # each sign gets at least one row in this many


def least_rows(form: StandardForm) -> int:
    """The size below which a subsample says too little about w."""
    return max(_LEAST_ROWS, _ROWS_PER_FEATURE * form.sample.shape[1])


def subsample(form: StandardForm, size: int) -> tuple[StandardForm, Indices]:
    """About `size` random terms, weighted to represent all, and their indices. A rare sign is oversampled."""
    sample = form.sample
    rng = np.random.default_rng(0)
    rows = np.sort(rng.integers(len(sample), size=size))
    rows = rows[np.diff(rows, prepend=-1) > 0]  # `np.unique` takes several times as long
    rows = rows[form.weights[rows] > 0]
    weights = form.weights[rows] * (len(sample) / size)
    for sign in (-1, 1):
        has_sign = form.signs[rows] == sign
        if has_sign.sum() < size // _RARE and len(members := np.flatnonzero((form.signs == sign) & (form.weights > 0))):
            drawn = rng.choice(members, min(len(members), size // _RARE), replace=False)
            rows = np.r_[rows[~has_sign], drawn]
            weights = np.r_[weights[~has_sign], form.weights[drawn] * (len(members) / len(drawn))]
        # Each sign keeps its total weight, since with less the dual's equalities might have no solution.
        if form.offsets.has_cost and (has_sign := form.signs[rows] == sign).any():
            weights[has_sign] *= form.weights[form.signs == sign].sum() / weights[has_sign].sum()
    order = np.argsort(rows)
    rows = rows[order]
    return form.on_rows(sample.rows.take(rows), replace(sample.terms.take(rows), weights=weights[order])), rows


def subsamples(form: StandardForm, known: float) -> Iterator[StandardForm]:
    """Ever larger subsamples, of at least twice `known` terms. Each is drawn from the next, so X is read once."""
    m, n = form.sample.shape
    size = min(m // _GROWTH, _MOST_ENTRIES // n)
    if size >= max(least_rows(form), 2 * known):
        smaller = subsample(form, size)[0]
        yield from subsamples(smaller, known)
        yield smaller
