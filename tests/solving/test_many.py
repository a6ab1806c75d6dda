"""Pairs of classes that are solved and checked together, on one cache of kernel values."""

from dataclasses import replace
from decimal import Decimal
from itertools import combinations

import numpy as np
import pytest
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

import svm_cvx as sc
from svm_cvx.api.formulation import reduction_of
from svm_cvx.estimator import SVC, SVR, OneClassSVM
from svm_cvx.kernels.cache import KernelCache
from svm_cvx.kkt.checker import check_batch
from svm_cvx.solving import many, routes
from tests.helpers import blobs, close

RBF = sc.RBF(0.3)


def classes(m, count=4, features=4):
    labels = np.random.default_rng(1).integers(count, size=m)
    return blobs(m, features, distance=0)[0] + 2 * np.eye(count, features)[labels], labels


def pairs_of(X, labels, weights=None, **settings):
    for pair in combinations(np.unique(labels), 2):
        rows = np.flatnonzero(np.isin(labels, pair))
        chosen = None if weights is None else weights[rows]
        yield rows, sc.soft_margin_dual(X[rows], labels[rows], sample_weight=chosen, **settings)


@pytest.fixture
def no_search(monkeypatch):
    """Or it would mend whatever a joint solve got wrong."""
    monkeypatch.delattr(routes, "solve_by_route")


@pytest.mark.usefixtures("no_search")
@pytest.mark.parametrize(
    "settings",
    [{}, {"p": 2}, {"fit_intercept": False}, {"C": 1e-3}, {"C": 300}, {"kernel": sc.Polynomial(2, 0.2, 1)}],
    ids=str,
)
@pytest.mark.parametrize("rows", ["few", "many", "repeated and weighted", "sparse"])
def test_each_pair_has_the_certificate_that_it_would_have_alone(rows, settings):
    X, labels = classes(900 if rows == "many" else 100)
    weights, settings = None, {"kernel": RBF, "C": 3} | settings
    if rows == "repeated and weighted":
        X, weights = X.round(), np.random.default_rng(0).uniform(0.5, 2, len(X))
    X = sparse.csr_array(X * (X > 0)) if rows == "sparse" else X
    model = SVC(**settings).fit(X, labels, weights)
    coefficients = np.zeros((len(labels), 6))
    coefficients[model.support_] = model._model.predictor.weights.toarray()
    for k, (members, form) in enumerate(pairs_of(X, labels, weights, **settings)):
        alone = sc.check_kkt(form, alpha=coefficients[members, k] * form.y, b=-model.intercept_[k])
        assert alone.ok and model.reports_[k].ok
        assert model.reports_[k].primal_objective == close(alone.primal_objective, 1e-9)


@pytest.mark.usefixtures("no_search")
@pytest.mark.parametrize("p", [1, 2])
def test_regression_needs_no_polish_either(p):
    X, _ = classes(300)
    model = SVR(kernel=RBF, C=5, p=p).fit(X, targets := np.sin(X).sum(axis=1))
    alpha = np.bincount(model.support_, model.dual_coef_[0], len(X))
    assert sc.check_kkt(sc.svr(X, targets, C=5, p=p, kernel=RBF), alpha=alpha, b=model.intercept_[0])


@pytest.mark.usefixtures("no_search")
@pytest.mark.parametrize("kernel", ["linear", RBF], ids=["linear", "rbf"])
def test_a_joint_one_class_fit_counts_its_boundary_as_inside(kernel):
    X = classes(300)[0] + 5
    model = OneClassSVM(kernel=kernel, nu=0.2).fit(X)
    alpha = np.bincount(model.support_, model.dual_coef_[0], len(X))
    assert sc.check_kkt(sc.one_class(X, nu=0.2, kernel=kernel), alpha=alpha, b=model.intercept_[0])
    assert (model.decision_function(X[(alpha > 0) & (alpha < 1)]) == 0).all()


@pytest.mark.parametrize(("distance", "method"), [(1, "newton"), (8, "smo")])
def test_a_linear_pair_of_thousands_of_rows_goes_to_smo_if_it_overlaps_little(distance, method, capsys):
    assert all(SVC(kernel="linear", verbose=True).fit(*blobs(7000, 5, distance=distance)).reports_)
    assert capsys.readouterr().out.endswith(f"by {method}.\n")


def test_a_joint_solve_that_outgrows_its_cache_leaves_the_problem_to_the_search(monkeypatch, capsys):
    monkeypatch.setattr("svm_cvx.estimator.training.Trainer._cache_bytes", 1e7)  # for 312 kernel rows
    assert all(SVC(kernel="linear", C=1e-4, verbose=True).fit(*blobs(2000, 5, distance=8)).reports_)
    assert capsys.readouterr().out.endswith("by newton.\n")


@pytest.mark.parametrize("cache_size", [0.01, 0.2, 1])
def test_a_small_cache_changes_the_batches_and_not_the_model(cache_size):
    X, labels = classes(300, 6)
    whole, parts = (SVC(cache_size=size).fit(X, labels) for size in (500, cache_size))
    assert parts.decision_function(X) == close(whole.decision_function(X))


FAULTS = {
    "an offset": lambda answer, term, k: replace(answer, b=answer.b + 1e-4 * (np.arange(6) == k)),
    "an alpha": lambda answer, term, k: replace(answer, alpha=answer.alpha * np.where(term, 1 - 1e-4, 1)),
    "an alpha beyond its box": lambda answer, term, k: replace(answer, alpha=answer.alpha + 5 * term),
}


@pytest.mark.parametrize("k", [0, 3, 5])
@pytest.mark.parametrize("fault", FAULTS)
def test_the_checker_blames_the_one_pair_that_is_wrong(fault, k, monkeypatch):
    def spoiled(form, answer, *settings):
        term = np.arange(len(answer.alpha)) == (answer.alpha * (form.sample.X[:, 0] == k)).argmax()
        verdict = check_batch(form, FAULTS[fault](answer, term, k), *settings)
        assert verdict.is_certified.tolist() == [report.ok for report in verdict.reports]
        verdicts.extend(verdict.is_certified)
        return verdict

    verdicts = []
    monkeypatch.setattr(many, "check_batch", spoiled)
    model = SVC(kernel=RBF, C=3).fit(*classes(100))
    assert verdicts == [pair != k for pair in range(6)]
    assert all(model.reports_)  # that pair has gone through the search


def test_a_solver_that_claims_to_be_done_gets_no_certificate(monkeypatch):
    monkeypatch.setattr(many.DualBlock, "descend", lambda self, *_, **__: np.ones(self.segments.count, bool))
    monkeypatch.setattr("svm_cvx.solving.search.polish", lambda *_: None)
    monkeypatch.setattr("svm_cvx.solving.search.polish_again", lambda *_: None)
    with pytest.warns(ConvergenceWarning, match="not certified"):
        assert not any(SVC(backend="smo").fit(*classes(40)).reports_)


@pytest.mark.parametrize("features", [3, 50])
@pytest.mark.parametrize("is_filled", [False, True])
def test_the_cache_holds_the_kernels_values_and_no_solver_can_change_them(features, is_filled):
    X, wanted = blobs(600, features)[0] / np.sqrt(features), np.array([599, 3, 300, 3])
    cache = KernelCache(reduction_of(sc.one_class(X, kernel=RBF)).sample.embedding, features)
    cache.fill() if is_filled else cache.require(wanted)
    assert cache.row_count == (600 if is_filled else 3)
    assert cache.values[cache.slots[wanted]] == close(RBF(X[wanted], X), 1e-14)
    assert not cache.values.flags.writeable


@pytest.mark.parametrize("gamma", [1e-7, 1e-5, 1e-3, 4e-3])
@pytest.mark.parametrize("rounded", [False, True])
def test_the_cached_values_are_within_their_errors(gamma, rounded):
    X = blobs(30, 60)[0] * np.geomspace(0.01, 3, 30)[:, None] + 5
    X = X.round() / 3 if rounded else X
    cache = KernelCache(reduction_of(sc.one_class(X, kernel=sc.RBF(gamma))).sample.embedding, 60)
    cache.fill()
    relative, absolute = cache.embedding.pair_errors()
    for i, j in combinations(range(30), 2):
        exact = (-Decimal(gamma) * sum((Decimal(a) - Decimal(b)) ** 2 for a, b in X[[i, j]].T)).exp()
        assert abs(Decimal(cache.values[i, j]) - exact) <= max(relative[[i, j]]) * float(exact) + absolute[i]


def test_a_regression_on_few_distinct_rows_counts_all_its_terms_against_the_cache(monkeypatch):
    """With p = 2 all of them are free, so a joint solve would copy a matrix of their number squared."""
    monkeypatch.setattr(many, "_solve_jointly", None)
    rng = np.random.default_rng(0)
    assert SVR(p=2, cache_size=1).fit(rng.integers(3, size=(400, 1)), rng.normal(size=400)).reports_[0].ok
