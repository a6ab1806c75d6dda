import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from threadpoolctl import threadpool_info, threadpool_limits

import svm_cvx as sc
from svm_cvx.api.formulation import reduction_of
from svm_cvx.backends.dual.active_rows import AllRows
from svm_cvx.backends.newton.feasible_steps import kept_feasible
from svm_cvx.backends.newton.locate import locate
from svm_cvx.solving.options import new_run
from svm_cvx.standard.constraints import Constraints
from svm_cvx.standard.merging import Merged
from tests.helpers import blobs, close, documents

X, y = blobs(2500, 5)
RBF = sc.RBF(0.2)


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("p", [1, 1.5, 2, 4])
def test_smo_solves_samples_larger_than_a_block(p, fit_intercept):
    weights = np.random.default_rng(0).integers(3, size=len(y))
    form = sc.soft_margin_dual(X, y, kernel=RBF, p=p, fit_intercept=fit_intercept, sample_weight=weights)
    assert sc.cross_check(form.solve("smo"), form.solve("smo", raw=True, tol=1e-6)).ok


@pytest.mark.parametrize("features", [30, 300])
def test_smo_ends_exact_with_many_free_rows(features):
    solution = sc.soft_margin_dual(*blobs(2300, features), C=10, kernel=sc.RBF(2 / features)).solve()
    free = (solution.alpha > 0) & (solution.alpha < 10)
    assert free.sum() > 1000
    assert solution.functional_margins[free] == close(1, 1e-9)


@pytest.mark.parametrize(("cache_size", "expected"), [(500, 469.1), (50, 19.1), (1, 0.25)])
def test_a_linear_system_leaves_part_of_the_cache_to_the_rest_of_the_solve(cache_size, expected):
    form = reduction_of(sc.soft_margin_dual(X, y, kernel=RBF)).standard_form
    rows = AllRows(Merged.of(form), new_run(solver_options={"cache_size": cache_size}))
    assert rows.spare_bytes == close(1e6 * expected)


def test_smo_keeps_to_its_cache():
    def build():
        return sc.soft_margin_dual(*blobs(3000, 30), C=10, kernel=sc.RBF(0.07))

    def solve(form, cache_size):
        with threadpool_limits(1):  # each thread has tiles of its own
            form.solve(solver_options={"cache_size": cache_size})

    def peak_mb(cache_size):
        form = build()
        tracemalloc.start()
        solve(form, cache_size)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak / 1e6

    solve(build(), 10)  # compiling takes memory of its own, and is slow while memory is traced
    two_tiles = 4.2
    assert peak_mb(10) < 10 + two_tiles
    assert peak_mb(500) > 50  # so this problem would use more


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("p", [1, 1.5, 2, None])
def test_bcd_and_newton_agree_on_wide_sparse_rows(p, fit_intercept):
    build = sc.hard_margin_dual if p is None else lambda *data, **more: sc.soft_margin_dual(*data, p=p, **more)
    form = build(*documents(), fit_intercept=fit_intercept)
    solution = form.solve()
    assert solution.backend == "bcd"
    assert sc.cross_check(solution, form.solve("newton"), form.solve("bcd", raw=True)).ok


@pytest.mark.parametrize(
    ("backend", "kernel"), [("smo", sc.Polynomial(2, 0.2, 1)), ("smo", "linear"), ("bcd", "linear")]
)
def test_the_hard_margin_ends_with_a_witness(backend, kernel):
    rows = X if kernel != "linear" else sparse.hstack([sparse.csr_array(X), sparse.csr_array((2500, 1000))])
    with pytest.raises(sc.NotSeparableError) as caught:
        sc.hard_margin_dual(rows, y, kernel=kernel).solve(backend)
    assert (caught.value.witness * y) @ X == close(np.zeros(5), 1e-6)
    assert caught.value.witness[y > 0].sum() == close(1)


def test_smo_stops_soon_on_an_unbounded_dual(monkeypatch):
    monkeypatch.setattr("svm_cvx.solving.search.refute_from", lambda *_: None)
    monkeypatch.setattr("svm_cvx.solving.search.refute_early", lambda *_: None)
    solution = sc.hard_margin_dual(X, y, kernel=sc.Polynomial(2, 0.2, 1)).solve("smo", raw=True, strict=False)
    assert solution._result.iterations["smo"] < 100_000  # it would take millions to overflow


def test_a_margin_too_thin_for_float64_is_said_to_be():
    solution = sc.hard_margin_dual([[0], [1e-5], [1], [2]], [0, 1, 0, 1], kernel=sc.RBF(1)).solve(strict=False)
    assert solution.status == "precision_limit"


@pytest.mark.parametrize("backend", ["smo", "bcd", "newton"])
def test_runs_repeat_exactly_even_in_threads(backend):
    form = sc.soft_margin_dual(X, y, kernel=RBF) if backend == "smo" else sc.soft_margin_dual(*documents())
    blas_threads, alone = threadpool_info(), form.solve(backend)
    with ThreadPoolExecutor(3) as pool:
        for solution in pool.map(form.solve, [backend] * 3):
            assert np.array_equal(solution.alpha, alone.alpha)
    assert all(library in threadpool_info() for library in blas_threads)


@pytest.mark.parametrize("backend", ["smo", "bcd", "newton"])
def test_progress_shows_the_gap_on_standard_error(backend, capsys):
    sc.soft_margin_dual(X[:200], y[:200]).solve(backend, progress=True)
    printed = capsys.readouterr()
    assert "gap" in printed.err
    assert printed.out == ""


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
def test_kernel_values_are_accurate_far_from_the_origin(kind):
    rows = X[:600] + np.where(y[:600, None] > 0, 1e7, -3e6)
    assert RBF(kind(rows), kind(rows)) == close(np.exp(-0.2 * cdist(rows, rows, "sqeuclidean")), 1e-13)


@pytest.mark.parametrize("p", [1, 2])
@pytest.mark.parametrize(("backend", "kernel"), [("newton", "linear"), ("bcd", "linear"), ("smo", RBF)])
def test_a_path_equals_cold_fits_in_the_order_given(backend, kernel, p):
    Cs = [1, 0.1, 3, 1, 0.15]
    path = sc.solve_path(sc.soft_margin_dual(X, y, kernel=kernel, p=p), Cs, backend=backend)
    for C, solution in zip(Cs, path, strict=True):
        assert sc.cross_check(solution, sc.soft_margin_dual(X, y, kernel=kernel, p=p, C=C).solve()).ok


@pytest.mark.parametrize("p", [1, 2])
@pytest.mark.parametrize("build", [sc.soft_margin_primal, sc.soft_margin_dual])
def test_a_raw_path_compiles_once(build, p, monkeypatch):
    from cvxpy.reductions.solvers.solving_chain import SolvingChain

    compilations, apply = [], SolvingChain.apply
    monkeypatch.setattr(SolvingChain, "apply", lambda *a, **k: compilations.append(1) or apply(*a, **k))
    path = sc.solve_path(build(X[:50], y[:50], p=p), [0.1, 1, 10], backend="clarabel", raw=True)
    assert len(compilations) == 1
    assert path[2].objective == close(build(X[:50], y[:50], p=p, C=10).solve().objective)


def test_a_warm_start_from_another_kernel_is_only_a_start():
    form = sc.soft_margin_dual(X, y, kernel=RBF, C=2)
    other = sc.soft_margin_dual(X, y, kernel=sc.RBF(1)).solve()
    assert sc.cross_check(form.solve(warm_start=other), form.solve(warm_start=sc.Point(alpha=np.ones(2500)))).ok


@pytest.mark.parametrize("seed", range(5))
def test_a_step_is_kept_feasible_at_the_least_distance(seed):
    rng = np.random.default_rng(seed)
    root, A, w, step = rng.normal(size=(9, 6)), rng.normal(size=(4, 5)), rng.normal(size=5), 3 * rng.normal(size=6)
    constraints = Constraints(sparse.csr_array(A), rng.normal(size=4), np.arange(4) == 0, ((4,),))
    nearest = cp.Variable(6)
    excess = A @ (w + nearest[:5]) - constraints.h
    cp.Problem(cp.Minimize(cp.sum_squares(root @ (nearest - step))), [excess[0] == 0, excess[1:] <= 0]).solve(
        "CLARABEL"
    )
    found = kept_feasible(step, w, constraints, lambda a: np.linalg.solve(root.T @ root, a))
    assert found == close(nearest.value, 1e-5)


def test_bcd_finds_the_offset_in_few_sweeps_at_a_tiny_C():
    solution = sc.soft_margin_primal(*documents(), C=1e-6).solve("bcd", raw=True)
    assert solution.report.ok
    assert solution.iterations <= 50


def test_the_margin_is_located_under_constraints_that_crowd_it():
    X, y = blobs(12_000, 4)
    X, y = X[np.arange(len(y)) % 4 != 1], y[np.arange(len(y)) % 4 != 1]
    form = sc.soft_margin_primal(X, y).subject_to(lambda v: [v["w"][0] <= 0.02, v["w"][1] == 0.01])
    solution, standard = form.solve(), reduction_of(form).standard_form
    theta = locate(standard, 400 / len(y), 1.0, np.zeros(6), 0, new_run())
    assert theta[:2] == close([0.02, 0.01])
    assert standard.sample.rows.scores(theta[:4]) + theta[4] == close(solution.decision_function(X), 2e-3)


@pytest.mark.parametrize("C", [1, 100, 1e6])
def test_smo_leaves_no_round_off_on_a_row_that_only_touches_the_margin(C):
    form = sc.soft_margin_primal([[-1, 0], [1, 0], [1, 1]], [-1, 1, 1], C=C, kernel=sc.Polynomial(1, 1, 0))
    assert form.solve("smo").support.tolist() == [0, 1]
