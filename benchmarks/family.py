"""Regression, ν, one-class and L1. Sets with a real target are in FOLDER/regression."""

from functools import partial
from itertools import product
from pathlib import Path

import cvxpy as cp
import numpy as np
from sklearn import svm
from sklearn.preprocessing import scale

import svm_cvx as sc
from benchmarks.common import geometric_mean, load, names, present, print_table, race, standardised
from benchmarks.linear import WIDE
from svm_cvx.api.formulation import reduction_of

_TALL = 10_000
_PENALTIES = {"elastic net": {"l1": 1.0, "l2": 1.0}, "L1": {"l1": 1.0, "l2": 0.0}}
_PEER_TOLS = 10.0 ** -np.arange(4, 13)
_PEER_SECONDS = 30  # after a fit this long, no tighter tolerance is tried


def fit(builder, *data, **settings):
    return builder(*data, **settings).solve(strict=False)


def excess(optimum: sc.Solution, **point) -> float:
    """Return how far another library's objective is above the optimum, relative to the optimum."""
    primal = sc.check_kkt(optimum.formulation, **{"alpha": optimum.alpha} | point).primal_objective
    return (primal - optimum.report.dual_objective) / abs(optimum.objective)


def regression(folder: Path) -> None:
    """`auto` on every regression set as it comes, with each builder's defaults."""
    rows, folder = [], folder / "regression"
    for name in names(folder):
        X, y = load(folder, name)
        timed = race(*(partial(fit, builder, X, y) for builder in (sc.svr, sc.nu_svr, sc.quantile_regression)))
        cells = [(seconds, f"{s.report.gap:.0e}" if s.report.ok else s.status) for seconds, s in timed]
        rows.append([name, f"{len(y):,}", *(cell for pair in cells for cell in pair)])
    print_table(["set", "rows", "ε-SVR, s", "gap", "ν-SVR, s", "gap", "quantile, s", "gap"], rows)


def linear_svr(folder: Path) -> None:
    """ε-SVR at C = 1 and ε = 0.1 on the sets above 10,000 rows, against LinearSVR at its default tolerance."""
    folder = folder / "regression"
    for title, is_scaled in (("as they come", False), ("standardised", True)):
        rows = []
        for name in names(folder):
            X, y = standardised(folder, name)[:2] if is_scaled else load(folder, name)
            if len(y) > _TALL:
                y = scale(y) if is_scaled else y
                peer = svm.LinearSVR(epsilon=0.1, random_state=0)
                (ours, best), (theirs, _) = race(partial(fit, sc.svr, X, y), partial(peer.fit, X, y), rounds=9)
                gap = excess(best, w=peer.coef_, b=peer.intercept_)
                rows.append([name, ours, f"{best.report.gap:.0e}", theirs, f"{gap:.0e}", theirs / ours])
        rows.append(["geometric mean", *[""] * 4, geometric_mean([row[-1] for row in rows])])
        print_table([title, "ours, s", "gap", "LinearSVR, s", "gap", "× LinearSVR"], rows)


def rbf_family(folder: Path) -> None:
    """Standardised rows and targets, against scikit-learn's and Intel's estimators with a cache of 2,000 MB."""
    from sklearnex import svm as intel

    tasks = [
        *(
            (name, folder / "regression", sc.svr, "SVR", {"C": 10})
            for name in present(folder / "regression", ["abalone", "cpusmall", "cadata"])
        ),
        *((name, folder, sc.nu_svc, "NuSVC", {"nu": 0.35}) for name in present(folder, ["magic"])),
        *((name, folder, sc.one_class, "OneClassSVM", {"nu": 0.1}) for name in present(folder, ["magic"])),
    ]
    rows = []
    for name, place, builder, kind, settings in tasks:
        X, y, gamma = standardised(place, name)
        data = {"SVR": (X, scale(y)), "NuSVC": (X, y), "OneClassSVM": (X,)}[kind]
        peers = [
            getattr(each, kind)(gamma=gamma, cache_size=2000, **settings)
            for each in (svm, intel)
            if hasattr(each, kind)
        ]
        (ours, best), *timed = race(
            partial(fit, builder, *data, kernel=sc.RBF(gamma), **settings),
            *(partial(peer.fit, *data) for peer in peers),
            rounds=9,
        )
        cells = [cell for seconds, peer in timed for cell in (seconds, f"{excess(best, **_point_of(peer, best)):.0e}")]
        ratio = min(seconds for seconds, _ in timed) / ours
        rows.append(
            [
                f"{name}, {reduction_of(best.formulation).title}",
                ours,
                f"{best.report.gap:.0e}",
                *[*cells, "", ""][:4],
                ratio,
            ]
        )
    rows.append(["geometric mean", *[""] * 6, geometric_mean([row[-1] for row in rows])])
    print_table(["set", "ours, s", "gap", "scikit-learn, s", "gap", "Intel, s", "gap", "× the faster"], rows)


def _point_of(peer, optimum: sc.Solution) -> dict:
    alpha, b = np.bincount(peer.support_, np.ravel(peer.dual_coef_), len(optimum.alpha)), np.ravel(peer.intercept_)
    if not hasattr(optimum, "rho"):
        return {"alpha": alpha, "b": b}
    rho = optimum.alpha.sum() / np.abs(alpha).sum()  # LIBSVM divides α and b by ρ
    return {"alpha": rho * np.abs(alpha), "b": rho * b}


def plain_cvxpy(X, signs, l1, l2):
    w, b = cp.Variable(X.shape[1]), cp.Variable()
    penalty = l1 * cp.norm1(w) + (l2 * cp.sum_squares(w) / 2 if l2 else 0)
    cp.Problem(cp.Minimize(penalty + cp.sum(cp.pos(1 - cp.multiply(signs, X @ w + b))))).solve(solver="CLARABEL")
    return {"w": w.value, "b": b.value}


def tall_l1(folder: Path) -> None:
    """The hinge at C = 1 with l1 = 1, and l2 = 1 or 0, on the sets with 10,000 rows or more."""
    rows = []
    for name in names(folder):
        X, y = load(folder, name)
        if len(y) >= _TALL:
            rows.append([name])
            for penalty in _PENALTIES.values():
                (ours, best), (script, point) = race(
                    partial(fit, sc.soft_margin_primal, X, y, **penalty),
                    partial(plain_cvxpy, X, 2.0 * (y == y.max()) - 1, **penalty),
                )
                rows[-1] += [ours, f"{best.report.gap:.0e}", script, f"{excess(best, **point):.0e}", script / ours]
    means = [geometric_mean([row[k] for row in rows]) for k in (5, 10)]
    rows.append(["geometric mean", *(cell for mean in means for cell in (*[""] * 4, mean))])
    columns = [cell for title in _PENALTIES for cell in (f"{title}, s", "gap", "CVXPY, s", "gap", "× CVXPY")]
    print_table(["set", *columns], rows)


def wide_l1(folder: Path) -> None:
    """p = 2 with L1 alone, against LinearSVC(penalty="l1") at the loosest tol that comes within 1e-8 of the optimum.

    LinearSVC penalises its offset, so only without one do both solve one problem.
    """
    rows = []
    for name, C in product(present(folder, WIDE), (1, 10)):
        X, y = load(folder, name)
        ours = partial(fit, sc.soft_margin_primal, X, y, C=C, p=2, l1=1, l2=0)
        best = ours(fit_intercept=False)
        for tol in _PEER_TOLS:
            peer = svm.LinearSVC(penalty="l1", C=C, tol=tol, fit_intercept=False, max_iter=100_000, random_state=0)
            [(seconds, _)] = race(partial(peer.fit, X, y), rounds=1)
            if (gap := excess(best, w=peer.coef_, b=0)) <= 1e-8 or seconds > _PEER_SECONDS:
                break
        (without, _), (theirs, _), (with_b, other) = race(
            partial(ours, fit_intercept=False), partial(peer.fit, X, y), ours
        )
        cells = without, f"{best.report.gap:.0e}", theirs, f"{tol:.0e}", f"{gap:.0e}", theirs / without
        rows.append([f"{name}, C = {C}", np.count_nonzero(best.w), *cells, with_b, f"{other.report.gap:.0e}"])
    header = ["set", "weights", "ours, s", "gap", "LinearSVC, s", "tol", "gap", "× LinearSVC", "with b, s", "gap"]
    print_table(header, rows)
