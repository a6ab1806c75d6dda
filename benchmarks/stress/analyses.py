"""Judging what follows a certificate: the objective, the margin, the offsets, cross-checks and leave-one-out."""

import math
import re
from decimal import Decimal

import numpy as np

import svm_cvx as sc
from benchmarks.stress.exact import Exact, Hyperplane, decimals, power, precisely, require
from benchmarks.stress.judge import EPS, ROUNDOFF, TOL, noted_ridge
from svm_cvx.verifier import Verification

_MARGIN_SHARE = Decimal("1e-3")  # a margin is quoted to a few digits
_CLEAR_GAP = 1e-4  # a point with this gap is clearly not the optimum


def judge_objective(solution: sc.Solution, verification: Verification) -> None:
    """`objective` is within TOL of the verified interval, or within what the report admits."""
    low, high = sorted((verification.lower, verification.upper))
    unit = (high - low) / verification.gap if verification.gap else 0.0  # what the gap is relative to
    admitted = re.search(r"known only to ±(\S+):", " ".join(solution.report.notes))
    tolerance = TOL * max(unit, abs(high)) + (float(admitted[1]) if admitted else 0.0)
    is_near = low - tolerance <= solution.objective <= high + tolerance
    require(is_near, f"it is given as {solution.objective:.12g}, but is in [{low:.12g}, {high:.12g}]")


@precisely
def judge_margin(exact: Exact, solution: sc.Solution, plane: Hyperplane) -> None:
    """`margin` is 1/‖w‖. With a kernel ‖w‖² is a sum that cancels, and its round-off may only lower the margin."""
    stated, low, high = Decimal(1 / solution.margin), *(plane.norm * (1 + s * _MARGIN_SHARE) for s in (-1, 1))
    if not exact.is_linear:
        size = decimals(solution.alpha) @ np.sqrt(exact.K.diagonal())
        low -= Decimal(16 * EPS) * size  # α's own last bits keep an optimum of w = 0 from being exact
        high += Decimal(ROUNDOFF).sqrt() * size
    require(low <= stated <= high, f"the margin is given as {solution.margin:.6g}, but ‖w‖ is {plane.norm:.6g}")


@precisely
def judge_offsets(exact: Exact, solution: sc.Solution, plane: Hyperplane) -> None:
    """Both ends of `b_interval` are optimal for this w, and it leaves out no clear part of an optimal interval."""
    low, high = solution.b_interval
    if not exact.case.fit_intercept:
        require(low == high == 0, "there is no offset, but an interval for it")
        return
    require(math.isfinite(high - low), f"the interval is [{low}, {high}]")
    errors = decimals(ROUNDOFF * (1 + exact.term_sizes(solution)))  # an end has the round-off of a score
    for end in {low, high} - {solution.b}:
        margins = exact.y * (plane.scores + Decimal(end)) + errors
        if exact.case.is_hard:
            require(1 - margins.min() <= TOL, f"b = {end!r} breaks a hard margin")
        else:
            excess = (plane.norm**2 / 2 + exact.loss(margins)) / plane.primal - 1
            require(excess <= TOL, f"b = {end!r} raises the objective by {excess:.1e} of it")
    if ends := _offset_interval(exact, plane.scores):
        (first, i), (last, j) = ends
        # Where w* puts both rows on their margins, w may leave this much between them.
        error_bound = plane.radius * exact.distance(i, j) + errors[i] + errors[j]
        is_covered = last - first <= error_bound or (low <= first + error_bound and high >= last - error_bound)
        require(is_covered, f"the interval is [{first:.12g}, {last:.12g}], not [{low:.12g}, {high:.12g}]")


def _offset_interval(exact: Exact, scores: np.ndarray) -> list[tuple[Decimal, int]] | None:
    """The two ends of the best offsets, each with the row that sets it. None where p > 1 leaves one smooth minimum."""
    case = exact.case
    kinks = sorted((exact.y[i] - scores[i], i) for i in np.flatnonzero(case.weights))
    if case.is_hard or case.p > 1:
        ends = [max(k for k in kinks if case.y[k[1]] > 0), min(k for k in kinks if case.y[k[1]] < 0)]
        return ends if case.is_hard or ends[0] <= ends[1] else None
    # The loss's slope starts at minus the positive rows' weight, and each kink adds its row's.
    weights = decimals(case.weights)
    slopes = np.cumsum(weights[[i for _, i in kinks]]) - weights[case.y > 0].sum()
    return [kinks[np.argmax(slopes >= 0)], kinks[np.argmax(slopes > 0)]]


def judge_agreement(first: sc.Solution, second: sc.Solution) -> None:
    """For two solutions whose certificates are true."""
    result = sc.cross_check(first, second)
    require(result.ok, "; ".join(result.reasons))


def judge_disagreement(solution: sc.Solution) -> bool:
    """A solution must not agree with a clearly perturbed one. False if the perturbation makes no clear difference."""
    w = None if solution.w is None else 1.1 * solution.w
    b, alpha = 1.1 * solution.b, 1.1 * solution.alpha
    other = solution.formulation.solution_from(w, b, alpha, multipliers=solution.multipliers)
    if sc.verify(other).gap < _CLEAR_GAP:
        return False
    require(not sc.cross_check(solution, other).ok, "a solution agrees with 1.1 times itself")
    return True


def judge_leave_one_out(exact: Exact, errors: np.ndarray) -> list[bool]:
    """Raises a Fault if a refit proves a row's verdict wrong. Says of each row whether a refit decided it."""
    proved = [_is_error(exact, row) for row in range(len(errors))]
    wrong = [row for row, is_error in enumerate(proved) if is_error not in (None, errors[row])]
    require(not wrong, f"refits prove the opposite for rows {wrong}")
    return [is_error is not None for is_error in proved]


@precisely
def _is_error(exact: Exact, row: int) -> bool | None:
    """Whether yf(x) ≤ 0 at the optimum without this row. None if the refit's gap leaves it open."""
    rest = np.delete(np.arange(len(exact.y)), row)
    refit = Exact(exact.case.take(rest))
    case = refit.case
    if len(set(case.y[case.weights > 0])) == 1:  # the last row of its class
        return True
    solution = case.formulation().solve(tol=TOL, strict=False)
    if solution.status != "optimal" or noted_ridge(solution):
        return None
    if not exact.is_linear:
        refit.K = exact.K[np.ix_(rest, rest)]
    if (verification := sc.verify(solution)).violation:
        return None  # only a feasible w bounds the optimum
    plane = refit.hyperplane(solution, verification)
    if exact.is_linear:
        terms = exact.X[row] * decimals(solution.w)
    else:
        terms = exact.K[row, rest] * decimals(solution.alpha) * refit.y
    score, sizes = terms.sum(), float(np.abs(terms).sum())
    # A score within the round-off of its terms counts as a tie, whichever its true sign.
    tie = Decimal(ROUNDOFF * (sizes + case.fit_intercept * refit.term_sizes(solution).max()))
    if case.fit_intercept:
        # The best offset moves no more than the scores do, measured from this row.
        error_bound = plane.radius * max(exact.distance(row, other) for other in rest)
        error_bound += tie + Decimal(
            32 * EPS
        )  # b is 1 less a score, so no classifier in float64 resolves f(x) more finely
        signs = {_sign_of_offset(refit, plane.scores - score + change) for change in (-error_bound, error_bound)}
    else:
        error_bound = plane.radius * exact.K[row, row].sqrt() + tie
        signs = {np.sign(score + change) for change in (-error_bound, error_bound)}
    return bool(exact.y[row] * signs.pop() <= 0) if len(signs) == 1 else None


def _sign_of_offset(exact: Exact, scores: np.ndarray) -> int:
    """Of the midpoint of the best offsets for these scores."""
    if ends := _offset_interval(exact, scores):
        return np.sign(sum(end for end, _ in ends))
    rows = zip(exact.y, exact.costs, 1 - exact.y * scores, strict=True)
    return np.sign(sum(y * cost * power(slack, exact.p - 1) for y, cost, slack in rows if slack > 0))
