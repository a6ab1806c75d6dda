import gc
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist

import svm_cvx as sc
from svm_cvx.estimator import SVC, SVCCV, LinearSVC
from svm_cvx.kernels import gaussian
from tests.helpers import BACKENDS, blobs, close

posix_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's signals and resource limits")


@posix_only
def test_a_dense_kernel_matrix_is_refused_under_a_memory_cap():
    code = """if True:
        import resource, numpy as np, svm_cvx as sc
        form = sc.soft_margin_dual(np.arange(1e5)[:, None], np.arange(1e5) % 2, kernel=sc.RBF(1))
        resource.setrlimit(resource.RLIMIT_AS, (6 * 10**9, -1))
        form.solve("clarabel")
    """
    message = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr.splitlines()[-1]
    assert all(part in message for part in ("UnsupportedError", "100,000 × 100,000", "limit is 3 GB", "smo"))


def test_a_huge_feature_index_is_refused():
    X = sparse.csr_array(([1.0, 1.0], [0, 3 * 10**9 - 1], [0, 1, 2]), shape=(2, 3 * 10**9))
    with pytest.raises(sc.InputError, match=r"3,000,000,000 features.*limit is 4 GB.*hash"):
        sc.soft_margin_primal(X, [0, 1])


def test_the_limit_can_be_set(monkeypatch):
    monkeypatch.setenv("SVM_CVX_MEMORY_GB", "0.001")
    with pytest.raises(sc.UnsupportedError, match="newton"):
        _ = sc.soft_margin_primal(*blobs(1000)).problem


@pytest.mark.parametrize("backend", BACKENDS)
def test_running_out_of_time_gives_the_best_point_and_its_true_gap(backend):
    form = sc.soft_margin_primal(*blobs(3000, 20))
    solution = form.solve(backend, time_limit=0, strict=False)
    assert solution.status == "time_limit"
    assert solution.report.gap == sc.check_kkt(form, w=solution.w, b=solution.b, alpha=solution.alpha).gap
    assert np.isfinite(solution.w).all()


@pytest.mark.parametrize("scale", [1, 1e9])
def test_far_rbf_rows_use_differences_only_for_pairs_that_matter(scale, monkeypatch):
    X = scale * blobs(600, 400)[0]
    X[1::2] = X[::2] + 0.05 * blobs(300, 400, seed=1)[0]
    monkeypatch.setattr(gaussian, "cdist", None)  # it would do all pairs
    rows = gaussian.GaussianRows.of(X, 1.0)
    coefficients = np.arange(600.0) % 4 == 0
    sums, errors = rows.sums_with_errors(rows, coefficients)
    exact = np.exp(-cdist(X, X, "sqeuclidean")) @ coefficients
    assert exact[1] > 0.1
    assert (np.abs(sums - exact) <= errors).all()
    assert errors.max() < 1e-14


@pytest.mark.parametrize(("gamma", "optimum"), [(0.3698712563469006, 6.193424), (1, 2.768453)])
def test_a_huge_kernel_value_does_not_slow_smo_on_the_other_rows(gamma, optimum):
    """scikit-learn's dual objectives are these, and its primal ones 6.39 and 2.92."""
    form = sc.soft_margin_primal(*blobs(100), kernel=sc.Polynomial(30, gamma, 1))
    assert form.solve("smo", raw=True, strict=False).objective == close(optimum, 1e-2)


def test_a_huge_row_does_not_slow_bcd_on_the_others():
    X, y = blobs(200, 5)
    X[0] = [-1e6, 0, 0, 0, 0]
    solution = sc.soft_margin_primal(X, y).solve("bcd", raw=True, tol=1e-6)
    assert solution.objective == close(sc.soft_margin_primal(X[1:], y[1:]).solve().objective, 1e-6)


def test_tiny_rows_do_not_stall_the_offset_of_bcd():
    X, y = blobs(200, 5)
    X[:150] *= 1e-4
    y[:100] = 1
    assert sc.soft_margin_primal(X, y).solve("bcd", raw=True, tol=1e-4).report.ok


@posix_only
@pytest.mark.parametrize("backend", ["newton", "smo", "bcd", "osqp", "scs"])
def test_ctrl_c_is_not_swallowed(backend):
    code = f"""if True:
        import signal, numpy as np, svm_cvx as sc
        signal.signal(signal.SIGINT, signal.default_int_handler)
        rng = np.random.default_rng(0)
        sc.soft_margin_primal([[0], [1]], [0, 1]).solve({backend!r})
        form = sc.soft_margin_primal(rng.normal(size=(4000, 60)) * 100, rng.random(4000) < 0.5)
        print(flush=True)
        while True:
            form.solve({backend!r}, raw=True, strict=False)
    """
    with subprocess.Popen(
        [sys.executable, "-c", code], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as child:
        try:
            child.stdout.readline()
            for _ in range(2):  # SCS loses one that comes during its set-up
                time.sleep(1.5)
                child.send_signal(signal.SIGINT)
            assert "KeyboardInterrupt" in child.communicate(timeout=60)[1]
        finally:
            child.kill()


@pytest.mark.filterwarnings("ignore:The number of unique classes")
@pytest.mark.parametrize("kind", [SVC, LinearSVC])
def test_too_many_classes_are_refused_with_the_likely_mistake(kind):
    with pytest.raises(sc.InputError, match=r"20,000 classes.*GB.*regressor"):
        kind().fit(np.zeros((40_000, 1)), np.arange(40_000) // 2)


def test_the_shell_names_its_own_remedy_for_them(run):
    Path("prices.csv").write_text("size,price\n" + "".join(f"{k},{k // 10}\n" for k in range(50_000)))
    assert "--type svr" in run("train prices.csv", status=2)


def test_an_array_that_is_used_in_place_must_not_change():
    rows, labels = blobs(30_000, 10)
    form = sc.soft_margin_primal(rows, labels)
    solution = form.solve()
    rows[:, 3] *= 2
    for use in (form.solve, lambda: form.problem, lambda: sc.check_kkt(form, w=solution.w, b=solution.b)):
        with pytest.raises(sc.InputError, match="X has been changed"):
            use()


@pytest.mark.parametrize("route", ["solve", "solution_from", "solve_path"])
def test_rbf_uses_a_large_array_in_place_and_its_solution_outlives_a_change(route):
    rows, labels = blobs(300, 7000, distance=30)
    kernel = sc.RBF(1e-4)
    expected = sc.soft_margin_dual(rows.copy(), labels, kernel=kernel).solve()
    form = sc.soft_margin_dual(rows, labels, kernel=kernel)
    assert np.shares_memory(form.X, rows)
    if route == "solution_from":
        solution = form.solution_from(alpha=expected.alpha, b=expected.b)
    else:
        solution = form.solve() if route == "solve" else sc.solve_path(form, [1.0])[0]
    new = rows[:5].copy()
    rows *= 2
    assert solution.decision_function(new) == pytest.approx(expected.decision_function(new))
    with pytest.raises(sc.InputError, match="X has been changed"):
        form.solve()


def test_a_variant_still_predicts_after_that_array_has_changed():
    rows, labels = blobs(30_000, 10)
    new = rows[:5].copy()
    solution = sc.soft_margin_primal(rows, labels).subject_to(lambda v: [v["b"] >= 0.1]).solve()
    expected = new @ solution.formulation.solve().w + 0.1
    rows[:, 3] *= 2
    assert solution.decision_function(new) == pytest.approx(expected)


FITS = {
    "jointly": lambda X, y: SVC().fit(X, y),
    "by blocks": lambda X, y: SVC(cache_size=1).fit(X, y),
    "a search": lambda X, y: SVCCV([1, 2], [0.1, 0.2], cv=2).fit(X, y),
    "newton": lambda X, y: sc.soft_margin_primal(X, y).solve(),
    "bcd": lambda X, y: sc.soft_margin_primal(X, y).solve("bcd"),
}


@pytest.mark.parametrize("name", FITS)
def test_a_fit_frees_its_memory_without_the_garbage_collector(name):
    """One reference cycle would keep the kernel cache alive, and a loop of fits would pile them up."""
    data = blobs(400, 4)
    FITS[name](*data)  # imports leave cycles
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        FITS[name](*data)
        gc.collect()
        kinds = {type(each) for each in gc.garbage}
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
    assert [kind for kind in kinds if kind.__module__.startswith("svm_cvx")] == []
