"""Linear problems on the files as they come."""

from functools import partial
from itertools import product
from pathlib import Path

import cvxpy as cp
from sklearn.svm import LinearSVC

import svm_cvx as sc
from benchmarks.common import geometric_mean, load, names, present, print_table, race

WIDE = ("sector", "sms_spam")


def fit(X, y, C=1.0, p=1.0, **options):
    return sc.soft_margin_primal(X, y, C=C, p=p).solve(strict=False, **options)


def certify(folder: Path) -> None:
    """`auto` on every set, at C = 1."""
    solutions = {(name, p): fit(*load(folder, name), p=p) for name in names(folder) for p in (1, 2)}
    failed = [key for key, solution in solutions.items() if solution.status != "optimal"]
    worst = max(solution.report.gap for solution in solutions.values())
    print(f"{len(solutions) - len(failed)} of {len(solutions)} certified; largest gap {worst:.0e}; failed: {failed}\n")


def general(folder: Path) -> None:
    """OSQP, ECOS and Clarabel, primal and dual, on every set that is not wide and sparse."""
    rows = []
    for name in names(folder):
        if name not in WIDE:
            form = sc.soft_margin_primal(*load(folder, name))
            rows += sc.compare({name: form, name + " dual": form.dual()}, ["osqp", "ecos", "clarabel"], raw=False).rows
    table = []
    for backend, side in product(("osqp", "ecos", "clarabel"), ("primal", "dual")):
        runs = [row for row in rows if row.backend == backend and row.formulation.endswith(" dual") == (side == "dual")]
        alone = [sum(row.backend_gap <= gap for row in runs) for gap in (1e-4, 1e-8)]
        table.append([f"{backend}, {side}", len(runs), *alone, sum(row.status == "optimal" for row in runs)])
    table.append(["all", *(sum(row[k] for row in table) for k in range(1, 5))])
    print_table(["solver", "runs", "to 1e-4 alone", "to 1e-8 alone", "certified once `newton` has finished"], table)


def plain_cvxpy(X, signs):
    w, b = cp.Variable(X.shape[1]), cp.Variable()
    objective = cp.sum_squares(w) / 2 + cp.sum(cp.pos(1 - cp.multiply(signs, X @ w + b)))
    cp.Problem(cp.Minimize(objective)).solve(solver="CLARABEL")
    return w.value, b.value


def excess(optimum: sc.Solution, w, b) -> str:
    return f"{sc.check_kkt(optimum.formulation, w=w, b=b, alpha=optimum.alpha).gap:.0e}"


def tall(folder: Path) -> None:
    """From arrays to a certified solution on the sets with 10,000 rows or more, at C = 1."""
    rows = []
    for name in names(folder):
        X, y = load(folder, name)
        if len(y) >= 10_000:
            (ours, best), (liblinear, peer), (script, point) = race(
                partial(fit, X, y),
                partial(LinearSVC(loss="hinge", random_state=0).fit, X, y),
                partial(plain_cvxpy, X, 2.0 * (y == y.max()) - 1),
                rounds=9,
            )
            peers = liblinear, excess(best, peer.coef_[0], peer.intercept_), script, excess(best, *point)
            rows.append([name, ours, f"{best.report.gap:.0e}", *peers, liblinear / ours, script / ours])
    rows.append(["geometric mean", *[""] * 6, *(geometric_mean([row[k] for row in rows]) for k in (-2, -1))])
    print_table(["set", "ours, s", "gap", "LinearSVC, s", "gap", "CVXPY, s", "gap", "× LinearSVC", "× CVXPY"], rows)


def squared(folder: Path) -> None:
    """p = 2 against `LinearSVC()` with all its defaults, on the tall and the wide sparse sets."""
    rows = []
    for name in names(folder):
        X, y = load(folder, name)
        if len(y) >= 10_000 or name in WIDE:
            tasks = partial(fit, X, y, p=2), partial(LinearSVC(random_state=0).fit, X, y)
            (ours, best), (theirs, peer) = race(*tasks, rounds=9)
            gap = excess(best, peer.coef_[0], peer.intercept_)
            rows.append([name, ours, f"{best.report.gap:.0e}", theirs, gap, theirs / ours])
    rows.append(["geometric mean", *[""] * 4, geometric_mean([row[-1] for row in rows])])
    print_table(["set", "ours, s", "gap", "LinearSVC, s", "gap", "× LinearSVC"], rows)


def wide(folder: Path) -> None:
    """`bcd` on wide sparse sets, against LinearSVC at tol=1e-6 and at its defaults."""
    rows = []
    for name, C in product(present(folder, WIDE), (1, 10)):
        X, y = load(folder, name)
        best, peer = fit(X, y, C), partial(LinearSVC, C=C, loss="hinge", random_state=0)
        (ours, _), (strict, tight), (default, loose) = race(
            partial(fit, X, y, C), partial(peer(tol=1e-6, max_iter=3000).fit, X, y), partial(peer().fit, X, y)
        )
        gaps = [excess(best, each.coef_[0], each.intercept_) for each in (tight, loose)]
        # LinearSVC penalises its offset, so most of its gap is no fault of its stopping rule.
        [(matching, _)] = race(partial(fit, X, y, C, backend="bcd", raw=True, tol=min(float(gaps[1]), 0.5)))
        rows.append(
            [
                f"{name}, C = {C}",
                ours,
                f"{best.report.gap:.0e}",
                strict,
                gaps[0],
                strict / ours,
                default,
                gaps[1],
                matching,
            ]
        )
    rows.append(["geometric mean", *[""] * 4, geometric_mean([row[5] for row in rows]), *[""] * 3])
    print_table(
        ["set", "ours, s", "gap", "tol=1e-6, s", "gap", "× that", "defaults, s", "gap", "ours to that gap, s"],
        rows,
    )
