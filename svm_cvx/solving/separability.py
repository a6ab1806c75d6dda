"""The search for a witness, which proves that no hard margin exists.

A witness is a point in the convex hulls of both classes. This module only chooses the rows in which to look for one.
`kkt.witness` finds their weights by least squares, and raises `NotSeparableError` if the weights are a proof.
"""

import math

import numpy as np

from svm_cvx.backends.newton.working_set import solve_linear
from svm_cvx.base.arrays import Indices, Vector, smallest
from svm_cvx.base.run import Run
from svm_cvx.data.duplicates import fingerprints
from svm_cvx.kkt.contradiction import require_feasible_margin
from svm_cvx.kkt.witness import refute_margin, require_no_witness
from svm_cvx.standard.form import StandardForm

_FEW = 300  # least squares on this many rows or features takes milliseconds
_MAX_ROWS = 1200  # least squares on more rows could not be interrupted within a second
_ROWS_PER_SAMPLED_ROW = 10  # the early search samples one row in this many, so that it costs little beside the solve
_SAMPLED_ROWS_PER_FEATURE = 4  # fewer than 2 rows per feature are nearly always separable, whatever their labels
# No certificate is possible if the relative error of the hulls' squared distance exceeds this many times tol.
_BEYOND_PROOF = 10
_PROGRESS = 0.8  # the hulls' squared distance must fall to this fraction of its last value, or the search ends
# How many of the rows with the largest α are tried, in turn. A witness may need a row for each feature.
_SUSPECT_COUNTS = (_FEW, 3 * _FEW, 9 * _FEW)


def refute_early(form: StandardForm, run: Run) -> None:
    """Raise an error in the cheap cases: a few random rows already overlap, or the same row has both labels."""
    if form.loss.allows_slack:
        return
    sample = form.sample
    m, n = sample.X.shape
    if sample.is_linear and n <= _FEW:
        count = min(max(m // _ROWS_PER_SAMPLED_ROW, _FEW, _SAMPLED_ROWS_PER_FEATURE * n), _MAX_ROWS)
        rows = np.random.default_rng(0).choice(m, min(count, m), replace=False)
        _refute(form, np.sort(rows), run)
    if not sample.is_streamed:
        keys = fingerprints(sample.X)
        positive = form.signs > 0
        in_both_classes = np.intersect1d(keys[positive], keys[~positive])
        if len(in_both_classes):
            is_repeated_row = keys == in_both_classes[0]
            pair = np.sort([np.argmax(is_repeated_row & side) for side in (positive, ~positive)])
            require_no_witness(form, pair, np.ones(2))


def _refute(form: StandardForm, rows: Indices, run: Run) -> None:
    """Raise an error if these rows rule out a hard margin, by themselves or together with the user's constraints."""
    refute_margin(form, rows)
    require_feasible_margin(form, rows, run.seconds_left)


def refute_from(form: StandardForm, alpha: Vector | None, run: Run) -> float | None:
    """Look for a witness among the rows with the largest α, and raise an error if one is found.

    Where no margin exists, the dual is unbounded, and α grows fastest on the rows of a witness.

    With a kernel, a margin may exist and yet be too thin for float64 to certify. In that case return an upper bound on
    the margin. Otherwise return None.
    """
    if form.loss.allows_slack:
        return None
    alpha = np.zeros(len(form.sample)) if alpha is None else alpha
    if not form.sample.is_linear:
        return _approach_nearest_points(form, smallest(-alpha, _FEW), run)
    _try_largest(form, alpha, run)
    if not run.expired:
        _try_largest(form, solve_linear(form, run).alpha, run)
    return None


def _try_largest(form: StandardForm, alpha: Vector, run: Run) -> None:
    """Look for a witness in ever larger sets of the rows with the largest α."""
    used = int((alpha > 0).sum())
    # A witness may need a row for each feature, so smaller sets are skipped.
    width = min(form.sample.X.shape[1], used)
    for count in _SUSPECT_COUNTS:
        if not run.expired and count >= min(width, _SUSPECT_COUNTS[-1]):
            _refute(form, np.sort(smallest(-alpha, min(count, used))), run)
        if count >= used:
            break


def _approach_nearest_points(form: StandardForm, rows: Indices, run: Run) -> float | None:
    """Approach the nearest points of the two classes' convex hulls in a kernel's feature space.

    Each round finds the nearest points within the current rows, and then adds each class's rows of smallest margin.
    Return an upper bound on the margin if it is too thin to certify, and otherwise None.
    """
    embedding = form.sample.embedding
    previous = np.inf
    margin_bound = None
    rows = np.sort(rows)
    while not run.expired:
        weights = refute_margin(form, rows)
        rows, weights = rows[weights > 0], weights[weights > 0]
        scores, errors = embedding.sums_with_errors(embedding.take(rows), weights * form.signs[rows])
        margins = scores * form.signs
        squared_distance = float(weights @ margins[rows])
        error = float(weights @ errors[rows])
        if error > _BEYOND_PROOF * run.tol * squared_distance:
            # With an offset, the margin is half the distance between the hulls. Without one, it is the distance to 0.
            margin_bound = math.sqrt(max(squared_distance, 0) + error) / (1 + form.offsets.count)
        if not 0 < squared_distance < _PROGRESS * previous:
            break
        violators = [smallest(np.where(form.signs == sign, margins, np.inf), _FEW // 2) for sign in (-1, 1)]
        rows = np.unique(np.r_[rows[smallest(-weights, _MAX_ROWS - _FEW)], *violators])
        previous = squared_distance
    return margin_bound
