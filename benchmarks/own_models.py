"""Models written as plain CVXPY scripts. Sets with a real target are in FOLDER/regression."""

import math
import sys
import time
import warnings
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cvxpy as cp
import numpy as np

import svm_cvx as sc
from benchmarks.common import geometric_mean, load, names, print_table, race
from benchmarks.models import MODELS, data_for

_TALL = 10_000
_ROUNDS = 5
_SIZES = (300, 1_000, 10_000)
_KERNEL_SIZES = (300, 1_000, 2_000)
_QUANTILE = 0.9
_FAIR_SHARE = 0.1  # the covariance bound, relative to the covariance of a score equal to the label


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
    """Solve with Clarabel, and return the seconds and the optimal value, which is NaN if Clarabel fails."""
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


def styles() -> None:
    """Every model of the catalogue at three sizes, from a new `Problem` to a certified solution, against Clarabel.

    Each cell has our seconds, and their ratio to Clarabel's.
    """
    for model in MODELS:  # so that everything is imported
        sc.from_cvxpy(model.build(*data_for(model.task, 100))).solve(strict=False)
    rows = []
    ratios = defaultdict(list)
    for model in MODELS:
        cells = []
        for place, size in enumerate(_KERNEL_SIZES if model.is_kernel else _SIZES):
            X, y = data_for(model.task, size)
            (seconds, solution), (theirs, value) = _side_by_side(partial(model.build, X, y))
            route = "conic" if solution.backend in ("clarabel", "ecos") else "native"
            cells.append(f"{seconds:.3g} ({seconds / theirs:.2f})")
            if solution.status != "optimal":
                cells[-1] += f", {solution.status}"
            if math.isnan(value):
                cells[-1] += ", Clarabel fails"
            else:
                distance = abs(value - solution.objective) / abs(solution.objective)
                ratios[route, place].append((seconds / theirs, seconds - 3 * theirs, solution.report.gap, distance))
        rows.append([f"{model.name} (kernel)" if model.is_kernel else model.name, route, *cells])
        print(rows[-1], file=sys.stderr, flush=True)
    print_table(["model", "route", "300 rows", "1,000", "10,000; with a kernel 2,000"], rows)
    header = ["route", "size", "models", "mean ratio", "worst", "most s over 3×", "largest gap", "Clarabel's distance"]
    summary = []
    for (route, place), found in sorted(ratios.items()):
        each, *others = zip(*found, strict=True)
        summary.append([route, _SIZES[place], len(each), geometric_mean(each), max(each), *map(max, others)])
    print_table(header, summary)


def _side_by_side(build: Callable[[], cp.Problem]) -> list[tuple[float, object]]:
    """Our time and solution, and Clarabel's time and value. Building the problems is in neither time."""
    problems = [build() for _ in range(2 * _ROUNDS)]
    return race(
        lambda: sc.from_cvxpy(problems.pop()).solve(strict=False),
        lambda: clarabel(problems.pop())[1],
        rounds=_ROUNDS,
        patience=1.0,
    )
