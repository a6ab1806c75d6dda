import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from scipy import sparse

import svm_cvx as sc
from benchmarks.stress import run as stress
from benchmarks.stress.cases import case
from benchmarks.stress.judge import true_gap
from tests.helpers import BACKENDS, blobs

posix_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's signals and resource limits")


@pytest.mark.parametrize("first", range(0, 200, 25))
def test_a_slice_of_the_stress_run(first):
    for seed in range(first, first + 25):
        (_, auto, _), (_, named, _) = stress.trial(seed)
        assert auto in ("certified", "not separable", "beyond float64"), seed
        assert named not in stress.FAULTS, seed


def test_the_stress_runs_judge_can_fail():
    problem = next(c for c in map(case, range(100)) if c.kernel == "linear" and "hard" not in c.traits)
    solution = problem.formulation().solve()
    assert true_gap(problem, solution.w, solution.b, 0.99 * solution.alpha) > 1e-8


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
