"""Inputs that are hard for one method or another, each beside an easier one or a peer."""

from functools import partial
from pathlib import Path

import cvxpy as cp
from sklearn import svm

import svm_cvx as sc
from benchmarks.common import gaussian_rows, load, print_table, race, standardised
from benchmarks.scaling import documents


def _fit(data, constraints=None, **settings):
    form = sc.soft_margin_primal(*data, **settings)
    return (form.subject_to(constraints) if constraints else form).solve()


def _cases(folder: Path):
    """Yield each case's name, the task to time, and the tasks that it is compared with."""
    X, y, _ = standardised(folder, "a1a")
    for C in (2, 128):
        ours, theirs = partial(_fit, (X, y), C=C, kernel=sc.RBF(8)), partial(svm.SVC(C=C, gamma=8).fit, X, y)
        yield f"a1a, RBF with γ = 8, C = {C}", ours, "`SVC`", theirs
    data = gaussian_rows(6000, 5000)
    yield "dense, 6,000 × 5,000", partial(_fit, data), "`LinearSVC`", partial(svm.LinearSVC(loss="hinge").fit, *data)
    data = gaussian_rows(4000, 2000)
    yield (
        "w ≥ 0, dense, 4,000 × 2,000",
        partial(_fit, data, lambda v: [v["w"] >= 0]),
        "no constraint",
        partial(_fit, data),
    )
    data, budget = load(folder, "sector"), lambda v: [cp.sum(v["w"]) <= 1e6]
    yield "sector, an inactive constraint", partial(_fit, data, budget), "no constraint", partial(_fit, data)
    data = documents(200_000, 50_000)
    yield "text, 200,000 × 50,000, C = 100", partial(_fit, data, C=100), "C = 1", partial(_fit, data)
    large, small = (partial(sc.leave_one_out, sc.soft_margin_primal(*gaussian_rows(m, 20))) for m in (30_000, 3000))
    yield "linear `leave_one_out`, 30,000 × 20", large, "3,000 rows", small


def awkward(folder: Path) -> None:
    """`auto` on problems that defeat one of its methods."""
    rows = []
    for name, ours, other, theirs in _cases(folder):
        (seconds, result), (others, _) = race(ours, theirs, rounds=3)
        gap = f"{result.report.gap:.0e}" if isinstance(result, sc.Solution) else ""
        rows.append([name, seconds, gap, other, others, seconds / others])
    print_table(["problem", "seconds", "gap", "compared with", "seconds", "times as long"], rows)
