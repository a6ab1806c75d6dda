"""Benchmarks of the analyses: paths over C, leave-one-out, support sets and bounds on the risk."""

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

_PATH_LENGTH = 20  # values of C
_REFITS = 20  # rows that are really left out, to estimate the time of leaving out all


def paths(folder: Path) -> None:
    """Time `solve_path` over 20 values of C, evenly spaced in their logarithm, against 20 fits from scratch."""
    rows = []
    for name in present(folder, ["a9a", "magic"]):
        if name == "magic":
            X, y, gamma = standardised(folder, name)
            kernel, kernel_name = sc.RBF(gamma), "RBF"
        else:
            X, y = load(folder, name)
            kernel = kernel_name = "linear"
        build = partial(sc.soft_margin_dual, X, y, kernel=kernel)
        for low, high in ((0.01, 10), (0.1, 100)):
            Cs = np.geomspace(low, high, _PATH_LENGTH)
            (warm, _), (cold, _) = race(partial(_path, build, Cs), partial(_cold, build, Cs), rounds=3, patience=30)
            rows.append([f"{name}, {kernel_name}", f"{low} to {high}", warm, cold, warm / cold])
    print_table(["set", "C", "path, s", "cold, s", "ratio"], rows)


def _path(build, Cs):
    return sc.solve_path(build(), Cs)


def _cold(build, Cs):
    return [build(C=C).solve() for C in Cs]


def loo(folder: Path) -> None:
    """Time leave-one-out with the RBF kernel and C = 10, against m refits of SVC, whose time is estimated from 20."""
    rows = []
    for name in present(folder, ["svmguide1", "a1a"]):
        X, y, gamma = standardised(folder, name)
        chosen = np.random.default_rng(0).choice(len(y), _REFITS, replace=False)
        (ours, result), (theirs, errors) = race(partial(_loo, X, y, gamma), partial(_refits, X, y, gamma, chosen))
        theirs *= len(y) / _REFITS
        agreements = (result.errors[chosen] == errors).sum()
        rows.append([name, result.error, ours, theirs, theirs / ours, f"{agreements} of {_REFITS}"])
    print_table(["set", "error", "ours, s", "refits, s", "× refits", "same verdict"], rows)


def _loo(X, y, gamma):
    return sc.leave_one_out(sc.soft_margin_dual(X, y, C=10, kernel=sc.RBF(gamma)))


def _refits(X, y, gamma, chosen):
    """Return, for each chosen row, whether SVC misclassifies it when trained on all the other rows."""
    errors = []
    for row in chosen:
        fit = SVC(C=10, gamma=gamma).fit(np.delete(X, row, 0), np.delete(y, row))
        errors.append(fit.predict(X[[row]])[0] != y[row])
    return errors


def sets(folder: Path) -> None:
    """Time `analyze_support` on a9a, and print the support sets that it finds."""
    for name in present(folder, ["a9a"]):
        solution = sc.soft_margin_dual(*load(folder, name)).solve()
        [(seconds, analysis)] = race(partial(sc.analyze_support, solution))
        print(f"{analysis}\n{seconds:.1f} s\n")


def bounds(folder: Path) -> None:
    """Print the bounds at δ = 0.05 beside the test error, for the soft margin at C = 1: linear, and then with RBF."""
    _linear_bounds(folder)
    _rbf_bounds(folder)


def _linear_bounds(folder: Path) -> None:
    rows = []
    for name in present(folder, ["skin_nonskin", "cod-rna", "magic", "htru2", "phishing", "a9a"]):
        X, test_X, y, test_y = _standardised_split(folder, name)
        solution = sc.soft_margin_primal(X, y).solve()
        by_margin = theory.risk_bound(solution)
        others = [
            theory.dimension_bound(solution),
            theory.compression_bound(solution),
            by_margin,
            *_at_one_rho(solution, by_margin.rho),
        ]
        rows.append(_row_of_bounds(name, X.shape, theory.holdout_bound(solution, test_X, test_y), others))
    names = ["held out", "dimension", "compression", "`risk_bound`", "one ρ", "one ρ, empirical"]
    print_table(["set", "training rows", "test error", *names], rows)


def _rbf_bounds(folder: Path) -> None:
    """Print the table for the RBF kernel, with gamma = 1/N for N features."""
    rows = []
    for name in present(folder, ["svmguide1", "cod-rna", "magic"]):
        X, test_X, y, test_y = _standardised_split(folder, name)
        solution = sc.soft_margin_dual(X, y, kernel=sc.RBF(1 / X.shape[1])).solve()
        others = [theory.compression_bound(solution), theory.risk_bound(solution)]
        rows.append(_row_of_bounds(name, X.shape, theory.holdout_bound(solution, test_X, test_y), others))
    print_table(["set", "training rows", "test error", "held out", "compression", "`risk_bound`"], rows)


def _standardised_split(folder: Path, name: str):
    """Return X, test X, y and test y. A random fifth of the rows is the test set, and the rest decide the scaling."""
    X, y = load(folder, name)
    if sparse.issparse(X):
        X = X.toarray()
    X, test_X, y, test_y = train_test_split(X, y, test_size=0.2, random_state=0)
    scaler = StandardScaler().fit(X)
    return scaler.transform(X), scaler.transform(test_X), y, test_y


def _row_of_bounds(name: str, shape: tuple[int, int], held_out: theory.Bound, others: list[theory.Bound]) -> list[str]:
    """Return a table's row: the data set, its test error, and each bound with its ratio to that error."""
    test_error = held_out.loss
    cells = [f"{bound.value:.3f} ({bound.value / test_error:.2f}×)" for bound in (held_out, *others)]
    return [name, f"{shape[0]:,} × {shape[1]}", f"{test_error:.4f}", *cells]


def _at_one_rho(solution: sc.Solution, rho: float) -> list[theory.Bound]:
    """Return the two bounds for a fixed ρ. As in `risk_bound`, x gets a constant feature 1, and (w, b) has norm 1."""
    y = solution.formulation.y
    X = np.c_[solution.formulation.X, np.ones(len(y))]
    weights = np.r_[solution.w, solution.b]
    loss = theory.empirical_margin_loss(X @ weights / np.linalg.norm(weights), y, rho)
    common = {"rho": rho, "m": len(y), "delta": 0.05}
    return [
        theory.bounded_weight_bound(loss, radius=np.linalg.norm(X, axis=1).max(), norm=1, **common),
        theory.margin_bound(loss, theory.empirical_rademacher(X, 1).value, empirical=True, **common),
    ]
