"""The exact leave-one-out errors of a classifier, from one fit.

Most rows need no work: a misclassified row stays misclassified, and a row with α = 0 can affect only b. For each other
row, three methods are tried in turn: SMO on the rows near the margin (`screening`), following the optimum while the
row's α goes to zero (`removal`), and a refit from a warm start.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from svm_cvx.analysis.removal import Removal, Tableau
from svm_cvx.analysis.screening import Screen
from svm_cvx.base.arrays import Indices, Vector, max_norms_of_columns, read_only, tiles
from svm_cvx.base.errors import UnsupportedError
from svm_cvx.base.limits import memory_limit
from svm_cvx.base.roundoff import EPS
from svm_cvx.base.tables import Table, Tabular
from svm_cvx.base.threads import serial_blas
from svm_cvx.data.duplicates import EqualRows
from svm_cvx.explain.offset import best_shifts, has_unique_intercepts
from svm_cvx.kernels.embedding import TILE
from svm_cvx.reduction.protocol import Reduction, require_textbook
from svm_cvx.reduction.textbook import Textbook
from svm_cvx.reduction.values import UserValues
from svm_cvx.solving.search import solve
from svm_cvx.standard.merging import Merged
from svm_cvx.standard.points import Answer, Iterate
from svm_cvx.standard.sample import Sample

_TIE = 1e-12  # a polished score below this fraction of its terms' sizes counts as zero, and so as an error
_OFFSET_ERRORS = 16  # the tolerance for a tie also gets this many rounding errors of the score that determined b
_AT_END = 1e-7  # a row whose kink is this near an end of the interval of optimal b counts as setting that end
_CLEARLY_FREE = 1e-6  # an α is clearly free if it is below its bound by this fraction of the bound
_BYTES_PER_ENTRY = 32  # the memory that a `Tableau` needs, for each pair of a free row and any row


@dataclass(frozen=True, eq=False, repr=False)
class LeaveOneOut(Tabular):
    """The result of `leave_one_out`.

    Attributes
    ----------
    errors : ndarray of bool, of shape (n_rows,)
        Whether the classifier that is trained without row i has yᵢf(xᵢ) ≤ 0.
    support_bound : float or None
        N_SV/m, the fraction of the rows that are support vectors. None if the problem has your own constraints.
    conditions : str
        Whether N_SV/m bounds the error for this problem, and what such a bound means.
    """

    errors: Vector
    support_bound: float | None
    conditions: str

    @property
    def error(self) -> float:
        """The fraction of the rows that are errors, whatever their weights."""
        return float(self.errors.mean())

    def _table(self) -> Table:
        rows = [
            ("error", f"{self.error:.4g} ({self.errors.sum():,} of {len(self.errors):,} rows)"),
            ("N_SV/m", "none" if self.support_bound is None else f"{self.support_bound:.4g}"),
        ]
        return Table("Leave-one-out", (), rows, (self.conditions,))


def leave_each_out(reduction: Reduction) -> LeaveOneOut:
    """Find for each row whether the classifier that is trained on the other rows has yf(x) ≤ 0 there."""
    problem = require_textbook(reduction, "leave_one_out")
    if not problem.standard_form.is_margin_problem:
        raise UnsupportedError(
            f"leave_one_out is for classification with a hard or a soft margin, and this is {problem.title}. "
            "Use cross-validation."
        )
    if problem.l2 == 0:
        raise UnsupportedError("With l2 = 0 the classifier without a row need not be unique. Give l2 a value above 0.")
    if problem.sample.is_streamed:
        raise UnsupportedError("Leave-one-out needs the rows in memory. Load them with numpy.array(X).")
    problem = problem.fixed()
    optimum = _certified(problem, None)
    form = optimum.form
    margins = optimum.functional_margins
    errors = margins <= 0
    used = form.weights > 0
    absent = np.flatnonzero(~used)  # leaving out a row of weight 0 does not change the fit
    errors[absent] = margins[absent] <= _ties(optimum, optimum.alpha, absent, form.sample)
    # Leaving a row out cannot raise its margin, so errors stay errors. Leaving out a row with α = 0 can move only b.
    is_undecided = used & ~errors & ((optimum.alpha > 0) | _ends_offset_interval(optimum))
    is_undecided |= used & _is_far_out(optimum)
    for sign in (-1, 1):
        rows = np.flatnonzero(used & (form.signs == sign))
        if len(rows) == 1:  # without this row, only the other class is left
            errors[rows] = True
            is_undecided[rows] = False
    is_error_without_refit = _method_without_refit(optimum)
    groups = form.sample.equal_rows.groups
    answers: dict[tuple[int, float], bool] = {}  # equal rows have equal answers
    with serial_blas(), np.errstate(all="ignore"):
        for row in np.flatnonzero(is_undecided).tolist():
            key = (groups[row], form.weights[row])
            if key not in answers:
                found = is_error_without_refit(row)
                answers[key] = _is_error_after_refit(problem, optimum, row) if found is None else found
            errors[row] = answers[key]
    return LeaveOneOut(read_only(errors), *_support_bound(optimum, errors))


def _certified(problem: Textbook, start: Iterate | None) -> UserValues:
    result = solve(problem, start=start)
    result.require_certified()
    return result.standard_values


def _ends_offset_interval(optimum: UserValues) -> Vector:
    """Return a mask of the rows that set the ends of the interval of optimal b. If b is unique, there are none."""
    form = optimum.form
    margins = optimum.functional_margins
    if not form.offsets.count or has_unique_intercepts(form, optimum.verdict):
        return np.zeros(len(margins), bool)
    kinks = form.signs * (form.targets - margins)  # the shift of b that puts each row on its margin
    return (np.abs(kinks[:, None] - best_shifts(form, margins)[0]) <= _AT_END).any(axis=1)


def _is_far_out(optimum: UserValues) -> Vector:
    """Return a mask of the rows whose norm is far larger than that of every support vector.

    An error in w that is too small to show at the support vectors could change the sign of such a row's score.
    """
    squared_norms = optimum.form.sample.embedding.diagonal
    return EPS * squared_norms > max(squared_norms[optimum.alpha > 0], default=np.inf)


def _method_without_refit(optimum: UserValues) -> Callable[[int], bool | None]:
    """Return a function that tells without a refit whether a row is an error. It gives None if it cannot tell."""
    form = optimum.form
    # Equal rows would make the free rows' Gram matrix singular, so they are merged. A strictly convex loss, such as
    # the squared hinge, needs no merging, since it adds a ridge to that matrix.
    merged = Merged.of(form, None if form.loss.is_piecewise_linear else EqualRows.all_different(len(form.sample)))
    equal = merged.rows
    alpha = merged.merge(optimum.alpha)
    upper = merged.loss.upper
    bounds = form.loss_of().upper
    size = _BYTES_PER_ENTRY * np.count_nonzero((alpha > 0) & (alpha < upper)) * len(alpha)
    is_qp_in_alpha = (
        form.loss.is_piecewise_quadratic and form.penalty.is_half_squared_norm and len(form.constraints) == 0
    )
    if not (is_qp_in_alpha and 0 < size < memory_limit()):
        return lambda row: None

    @cache
    def tableau() -> Tableau:
        rows = form.sample.embedding.take(equal.leaders)
        y = merged.terms.signs.astype(np.float64)
        ridge = merged.loss.conjugate_curvature(alpha)
        margins = optimum.functional_margins[equal.leaders] + ridge * alpha
        return Tableau(rows, y, alpha, upper, margins, merged.terms.targets, ridge, form.offsets.has_b)

    @cache
    def screen() -> Screen | None:
        return Screen(tableau()) if Screen.suits(tableau()) else None

    by_group = equal.members[equal.groups.argsort(kind="stable")]
    starts = np.append(0, np.bincount(equal.groups).cumsum())

    def is_error(row: int) -> bool | None:
        group = equal.groups[np.searchsorted(equal.members, row)]
        members = by_group[starts[group] : starts[group + 1]]
        new_bound = float(bounds[members[members != row]].sum())  # on the group's α, once this row is left out
        if 0 < alpha[group] < (1 - _CLEARLY_FREE) * new_bound:  # the row's duplicates take over its α, and stay free
            return False
        if not alpha[group] > new_bound:
            return None
        block = screen()
        found = block.is_error(group, new_bound) if block else None
        return Removal(tableau(), group, new_bound).is_error() if found is None else found

    return is_error


def _is_error_after_refit(problem: Textbook, optimum: UserValues, row: int) -> bool:
    sample = optimum.form.sample
    rest = np.delete(np.arange(len(optimum.alpha)), row)
    smaller = replace(problem, sample=sample.take(rest))
    start = Answer(optimum.w, optimum.b, optimum.alpha[rest], np.zeros(len(smaller.user_constraints)))
    x = sample.X[[row]][:, rest] if sample.kernel == "precomputed" else sample.X[[row]]
    refit = _certified(smaller, Iterate.of(smaller.standard_form, start))
    tie = _ties(refit, np.insert(refit.alpha, row, 0), np.array([row]), sample)[0]
    return bool(sample.terms.signs[row] * refit.predictor.decision_function(x)[0] <= tie)


def _ties(fit: UserValues, alpha: Vector, rows: Indices, sample: Sample) -> Vector:
    """Return, for each of `rows`, the size up to which its score counts as zero, since round-off could explain it.

    `alpha` is the fit's α, with an entry for each row of `sample`.
    """
    support = np.flatnonzero(alpha)
    if len(rows) == 0:
        return np.zeros(0)
    if fit.w is None:
        centres = sample.embedding.take(support)
        tiles_of_rows = (sample.embedding.take(rows[span]) for span in tiles(len(rows), TILE))
        sizes = np.concatenate([np.abs(each.gram(centres)) @ alpha[support] for each in tiles_of_rows])
    else:  # each weight is accurate only relative to the largest term in the support vectors' scores
        column_norms = max_norms_of_columns(sample.rows.take(support))
        largest_term = (column_norms * np.abs(fit.w)).max()
        weight_scales = np.divide(largest_term, column_norms, out=np.abs(fit.w), where=column_norms > 0)
        sizes = abs(sample.rows.take(rows)) @ weight_scales
    # b is computed from a row on the margin, so it has the rounding error of that row's score.
    form = fit.form
    error = fit.verdict.measured.errors[np.abs(fit.functional_margins - form.targets).argmin()]
    return _TIE * sizes + form.offsets.count * _OFFSET_ERRORS * (EPS + error)


def _support_bound(optimum: UserValues, errors: Vector) -> tuple[float | None, str]:
    """Return N_SV/m, and the text that says whether it bounds the error."""
    form = optimum.form
    if form.constraints.shapes:
        return None, "With your own constraints the support vectors do not give w, and N_SV/m is not offered."
    meaning = "It bounds the risk averaged over samples of m − 1 rows, not the risk of this classifier."
    bound = len(optimum.support) / len(errors)
    if not form.loss.allows_slack:
        return bound, f"For the hard margin the error is at most N_SV/m. {meaning}"
    holds = "holds" if errors.mean() <= bound else "does NOT hold"
    return bound, f"N_SV/m is proved for separable data only; on this sample it {holds}. {meaning}"
