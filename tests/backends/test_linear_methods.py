"""The parts of `newton` and `bcd` for large problems, each without the polish that would mend it."""

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse

import svm_cvx as sc
from svm_cvx.api.formulation import reduction_of
from svm_cvx.backends.dual import face, row_descent, smo
from svm_cvx.backends.newton import grams, representation
from svm_cvx.backends.newton.finite import finite_newton
from svm_cvx.base.grams import SparseGram, gram_of_columns, weighted_gram
from svm_cvx.solving.options import new_run
from tests.helpers import blobs, close, documents


@pytest.mark.parametrize("shape", [(30, 5, 1.0), (3000, 120, 0.05), (1200, 1000, 1.0)], ids=str)
def test_a_weighted_gram_matrix_is_the_plain_product(shape):
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=shape[:2]) * (rng.random(shape[:2]) < shape[2]), rng.random(shape[0])
    assert np.allclose(weighted_gram(sparse.csr_array(X)[:, ::-1], weights)[::-1, ::-1], X.T * weights @ X)
    assert np.allclose(gram_of_columns(X), X.T @ X)


@pytest.mark.parametrize("share", [10**6, 5000])
def test_the_sparse_gram_operator_is_too(share, monkeypatch):
    monkeypatch.setattr("svm_cvx.base.grams._ENTRIES_PER_THREAD", share)
    X, _ = documents()
    u = np.random.default_rng(0).normal(size=X.shape[0])
    assert SparseGram(X).times(u) == close(X @ (X.T @ u), 1e-13)


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("case", ["plain", "unscaled", "nearly separable", "weights and l2", "regression"])
def test_finite_newton_steps_end_at_the_optimum(case, fit_intercept, kind):
    X, y = blobs(6000, 4, distance=7 if case == "nearly separable" else 1)
    X = kind(X * [1e3, 1, 1e-3, 30] + [0, 1e4 * fit_intercept, 0, 0] if case == "unscaled" else X)
    settings = {"sample_weight": np.arange(6000) % 3, "l2": 40} if case == "weights and l2" else {"C": 10}
    build = sc.svr if case == "regression" else sc.soft_margin_primal
    form, run = build(X, y, p=2, fit_intercept=fit_intercept, **settings), new_run(1e-8, None)
    answer = finite_newton(reduction_of(form).standard_form, run, None).answer(reduction_of(form).standard_form)
    alpha = answer.alpha[::2] - answer.alpha[1::2] if case == "regression" else answer.alpha
    assert sc.check_kkt(form, w=answer.w, b=answer.b, alpha=alpha, tol=1e-11)
    assert run.iterations["newton"] < 25


CONSTRAINTS = {
    "inactive": lambda v: [cp.sum(v["w"]) <= 1e6],
    "active": lambda v: [cp.sum(v["w"][:50]) >= 30],
    "equalities": lambda v: [cp.sum(v["w"]) == -3, v["w"][0] == 2],
    "signs": lambda v: [v["w"] >= 0],
}


@pytest.mark.parametrize("settings", [{}, {"p": 2, "l2": 3}, {"p": 1.5, "fit_intercept": False}], ids=str)
@pytest.mark.parametrize("name", CONSTRAINTS)
def test_bcd_takes_constraints_by_itself(name, settings):
    form = sc.soft_margin_primal(*documents(300, 3000), **settings).subject_to(CONSTRAINTS[name])
    solution = form.solve(raw=True)
    assert (solution.backend, solution.finished_by) == ("bcd", None)
    assert solution.multipliers[0].any() == (name != "inactive")


def test_signs_do_not_slow_the_interior_point_start():
    form = sc.soft_margin_primal(*blobs(400, 200, distance=1))
    assert form.subject_to(CONSTRAINTS["signs"]).solve().iterations < 2 * form.solve().iterations


def test_common_words_do_not_slow_conjugate_gradients(monkeypatch):
    def products():
        calls.clear()
        assert form.solve("bcd").finished_by is None
        return len(calls)

    form, calls, times = sc.soft_margin_primal(*documents(6000, 3000, commonness=6)), [], SparseGram.times
    monkeypatch.setattr(SparseGram, "times", lambda *given: calls.append(1) or times(*given))
    preconditioned = products()
    monkeypatch.setattr(face, "_LEAST_HEAVY", np.inf)
    assert preconditioned < 0.8 * products()


def test_bcd_goes_on_for_as_long_as_it_makes_progress(monkeypatch):
    monkeypatch.setattr(face, "_PRODUCTS", 10)
    solution = sc.soft_margin_primal(*documents(2000, 700), C=3).solve()
    assert (solution.backend, solution.finished_by) == ("bcd", None)
    assert solution.iterations > 15 * row_descent._SWEEPS


def test_auto_leaves_bcd_when_it_makes_none(monkeypatch):
    monkeypatch.setattr(row_descent.RowDescent, "_sweep", lambda *_: None)
    solution = sc.soft_margin_primal(*documents(300, 3000)).solve()
    assert (solution.backend, solution.finished_by) == ("bcd", "newton")


@pytest.mark.parametrize("p", [1, 2])
def test_auto_takes_smo_for_dense_rows_with_many_features(p):
    form = sc.soft_margin_primal(*blobs(300, 200), p=p)
    solution = form.solve()
    assert (solution.backend, solution.finished_by) == ("smo", None)
    assert sc.cross_check(solution, form.solve("newton")).ok


def test_auto_leaves_newton_when_its_linear_solves_fail(monkeypatch):
    monkeypatch.setattr(representation, "_gram", grams.ProductGram)
    monkeypatch.setattr(grams, "_MOST_STEPS", 1)
    monkeypatch.setattr(smo, "_beats_newton", lambda _: False)
    solution = sc.soft_margin_primal(*blobs(700, 900)).solve()
    assert (solution.backend, solution.finished_by) == ("bcd", None)
    assert 0 < solution._result.iterations["newton"] < 200
