"""Models written as plain CVXPY scripts. Sets with a real target are in FOLDER/regression."""

import math
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cvxpy as cp
import numpy as np

import svm_cvx as sc
from benchmarks.common import geometric_mean, load, names, print_table, race

_TALL = 10_000
_ROUNDS = 5
_QUANTILE = 0.9
_FAIR_SHARE = 0.1  # of the covariance that a score equal to the label would have


def _classifier(X, y):
    """The weights, and each row's hinge loss."""
    w, b = cp.Variable(X.shape[1]), cp.Variable()
    return w, cp.pos(1 - cp.multiply(np.where(y == y.max(), 1.0, -1.0), X @ w + b))


def hinge(X, y) -> cp.Problem:
    w, losses = _classifier(X, y)
    return cp.Problem(cp.Minimize(cp.sum_squares(w) / 2 + cp.sum(losses)))


def huberised(X, y) -> cp.Problem:
    w, losses = _classifier(X, y)
    return cp.Problem(cp.Minimize(cp.sum_squares(w) / 2 + cp.sum(cp.huber(losses, 0.5))))


def pinball(X, y) -> cp.Problem:
    w, b = cp.Variable(X.shape[1]), cp.Variable()
    r = y - (X @ w + b)
    return cp.Problem(cp.Minimize(cp.sum_squares(w) / 2 + cp.sum(cp.maximum(_QUANTILE * r, (_QUANTILE - 1) * r))))


def l1(X, y) -> cp.Problem:
    w, losses = _classifier(X, y)
    return cp.Problem(cp.Minimize(cp.norm1(w) + cp.sum(losses)))


def fair(X, y) -> cp.Problem:
    """A bound on the score's covariance with a protected group.

    The sets have no such group. This one is the positive class with a quarter of the rows changed, so the bound binds.
    """
    is_positive = y == y.max()
    group = is_positive ^ (np.random.default_rng(0).random(len(y)) < 0.25)
    centred = (group - group.mean()) / len(y)
    w, losses = _classifier(X, y)
    bound = cp.abs((X.T @ centred) @ w) <= _FAIR_SHARE * abs(2 * centred @ is_positive)
    return cp.Problem(cp.Minimize(cp.sum_squares(w) / 2 + cp.sum(losses)), [bound])


_MODELS = {"hinge": hinge, "Huberised hinge": huberised, "pinball": pinball, "L1": l1, "fairness": fair}


def ours(build: Callable[[], cp.Problem]) -> tuple[float, sc.Solution]:
    """Each round has a new problem, since CVXPY caches what it learns of one."""
    problems = [build() for _ in range(_ROUNDS)]
    [timed] = race(lambda: sc.from_cvxpy(problems.pop()).solve(strict=False), rounds=_ROUNDS)
    return timed


def clarabel(problem: cp.Problem) -> tuple[float, float]:
    """Its seconds, and its value: NaN if it fails."""
    start = time.perf_counter()
    with warnings.catch_warnings(action="ignore"):
        try:
            value = problem.solve(solver="CLARABEL")
        except cp.SolverError:
            value = math.nan
    return time.perf_counter() - start, value


def own_models(folder: Path, least_rows: int = _TALL) -> None:
    """From a new `Problem` to a certified solution, against Clarabel, on the sets with 10,000 rows or more.

    The ratios are of certified solutions only.
    """
    ratios, cases = {title: [] for title in _MODELS}, dict.fromkeys(_MODELS, 0)
    for title, model in _MODELS.items():
        rows, place = [], folder / "regression" if model is pinball else folder
        for name in names(place):
            X, y = load(place, name)
            if len(y) < least_rows:
                continue
            (seconds, solution), (theirs, value) = ours(partial(model, X, y)), clarabel(model(X, y))
            is_certified = solution.status == "optimal"
            gap, ratio = (f"{solution.report.gap:.0e}", theirs / seconds) if is_certified else (solution.status, "")
            distance = f"{(value - solution.objective) / abs(solution.objective):+.0e}"
            rows.append(
                [name, f"{len(y):,}", seconds, gap, theirs, distance if math.isfinite(value) else "failed", ratio]
            )
            ratios[title] += [ratio] * is_certified
        cases[title] = len(rows)
        print_table([title, "rows", "ours, s", "gap", "Clarabel, s", "from ours", "× Clarabel"], rows)
    ratios["all"], cases["all"] = [ratio for each in ratios.values() for ratio in each], sum(cases.values())
    means = [[title, f"{len(each)} of {cases[title]}", geometric_mean(each)] for title, each in ratios.items() if each]
    print_table(["model", "certified", "× Clarabel, geometric mean"], means)
