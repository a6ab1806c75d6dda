"""Paths, leave-one-out, support sets and bounds on the risk."""

from functools import partial
from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import svm_cvx as sc
from benchmarks.common import load, present, print_table, race, standardised
from svm_cvx import theory


def paths(folder: Path) -> None:
    """20 values of C, evenly spaced in their logarithm, against 20 cold fits."""
    rows = []
    for name in present(folder, ["a9a", "magic"]):
        X, y, gamma = standardised(folder, name) if name == "magic" else (*load(folder, name), None)
        build = partial(sc.soft_margin_dual, X, y, kernel=sc.RBF(gamma) if gamma else "linear")
        for ends in ((0.01, 10), (0.1, 100)):
            Cs = np.geomspace(*ends, 20)
            (warm, _), (cold, _) = race(partial(_path, build, Cs), partial(_cold, build, Cs), rounds=3, patience=30)
            rows.append([f"{name}, {'RBF' if gamma else 'linear'}", "{} to {}".format(*ends), warm, cold, warm / cold])
    print_table(["set", "C", "path, s", "cold, s", "share"], rows)


def _path(build, Cs):
    return sc.solve_path(build(), Cs)


def _cold(build, Cs):
    return [build(C=C).solve() for C in Cs]


def loo(folder: Path) -> None:
    """Leave-one-out with the RBF kernel and C = 10, against m refits of SVC, estimated from 20."""
    rows = []
    for name in present(folder, ["svmguide1", "a1a"]):
        X, y, gamma = standardised(folder, name)
        chosen = np.random.default_rng(0).choice(len(y), 20, replace=False)
        (ours, result), (theirs, errors) = race(partial(_loo, X, y, gamma), partial(_refits, X, y, gamma, chosen))
        theirs *= len(y) / 20
        rows.append(
            [
                name,
                result.error,
                ours,
                theirs,
                theirs / ours,
                f"{(result.errors[chosen] == errors).sum()} of 20",
            ]
        )
    print_table(["set", "error", "ours, s", "refits, s", "ratio", "same verdict"], rows)


def _loo(X, y, gamma):
    return sc.leave_one_out(sc.soft_margin_dual(X, y, C=10, kernel=sc.RBF(gamma)))


def _refits(X, y, gamma, chosen):
    return [SVC(C=10, gamma=gamma).fit(np.delete(X, i, 0), np.delete(y, i)).predict(X[[i]])[0] != y[i] for i in chosen]


def sets(folder: Path) -> None:
    """Support sets of a9a."""
    for name in present(folder, ["a9a"]):
        [(seconds, analysis)] = race(partial(sc.analyze_support, sc.soft_margin_dual(*load(folder, name)).solve()))
        print(f"{analysis}\n{seconds:.1f} s\n")


def bounds(folder: Path) -> None:
    """Every bound at δ = 0.05, for the linear soft margin on four fifths of the rows, beside its error on the rest."""
    rows = []
    for name in present(folder, ["skin_nonskin", "cod-rna", "magic", "htru2", "phishing", "a9a"]):
        X, y = load(folder, name)
        X, test_X, y, test_y = train_test_split(
            X.toarray() if sparse.issparse(X) else X, y, test_size=0.2, random_state=0
        )
        scaler = StandardScaler().fit(X)
        X, test_X = scaler.transform(X), scaler.transform(test_X)
        solution = sc.soft_margin_primal(X, y).solve()
        held_out, by_dimension = theory.holdout_bound(solution, test_X, test_y), theory.dimension_bound(solution)
        by_margin = theory.risk_bound(solution)
        found = [held_out, by_dimension, by_margin, *_at_one_rho(solution, by_margin.rho)]
        cells = [f"{each.value:.3f} ({each.value / held_out.loss:.2f}×)" for each in found]
        rows.append([name, f"{len(y):,} × {X.shape[1]}", f"{held_out.loss:.4f}", *cells])
    names = ["held out", "dimension", "`risk_bound`", "one ρ", "one ρ, empirical"]
    print_table(["set", "training rows", "test error", *names], rows)


def _at_one_rho(solution: sc.Solution, rho: float) -> list[theory.Bound]:
    """In the terms of `risk_bound`: x has a constant 1 appended, and (w, b) has norm 1."""
    X, y = np.c_[solution.formulation.X, np.ones(len(solution.alpha))], solution.formulation.y
    weights, common = np.r_[solution.w, solution.b], {"rho": rho, "m": len(y), "delta": 0.05}
    loss = theory.empirical_margin_loss(X @ weights / np.linalg.norm(weights), y, rho)
    return [
        theory.bounded_weight_bound(loss, radius=np.linalg.norm(X, axis=1).max(), norm=1, **common),
        theory.margin_bound(loss, theory.empirical_rademacher(X, 1).value, empirical=True, **common),
    ]
