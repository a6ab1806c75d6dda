"""Paths, leave-one-out and support sets."""

from functools import partial
from pathlib import Path

import numpy as np
from sklearn.svm import SVC

import svm_cvx as sc
from benchmarks.common import load, present, print_table, race, standardised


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
    """Support sets of a9a, and the risk bound on skin_nonskin scaled to [−1, 1]."""
    for name in present(folder, ["a9a"]):
        [(seconds, analysis)] = race(partial(sc.analyze_support, sc.soft_margin_dual(*load(folder, name)).solve()))
        print(f"{analysis}\n{seconds:.1f} s\n")
    for name in present(folder, ["skin_nonskin"]):
        X, y = load(folder, name)
        solution = sc.soft_margin_dual(X / 127.5 - 1, y).solve()
        print(
            f"{sc.theory.risk_bound(solution, radius=3**0.5)}\nerror {np.mean(solution.functional_margins <= 0):.3f}\n"
        )
