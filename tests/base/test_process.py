"""The library as a guest in someone's process: threads, forks, consoles, folders, and whichever solvers are there."""

import io
import os
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import cvxpy as cp
import dask
import dask.array as da
import numpy as np
import pytest
import threadpoolctl
from cvxpy.reductions.solvers.defines import SOLVER_MAP_CONIC, SOLVER_MAP_QP
from dask.distributed import Client

import svm_cvx as sc
from svm_cvx.backends.general import dialects
from svm_cvx.base import threads
from svm_cvx.base.console import legible
from svm_cvx.data import dask_rows
from svm_cvx.estimator import SVC
from tests.helpers import GENERAL, blobs, close

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's forks, signals and affinity")

FORM = sc.soft_margin_primal(*blobs(30))
PRELUDE = """if True:
        import os, signal, sys, threading, numpy as np, threadpoolctl, svm_cvx as sc
        X, y = np.arange(4.0)[:, None], [0, 0, 1, 1]
        form = sc.soft_margin_primal(X, y)
"""


def output_of(code, **environment):
    child = subprocess.run(
        [sys.executable, "-c", PRELUDE + code], capture_output=True, env=os.environ | environment, timeout=240
    )
    assert child.returncode == 0, child.stderr.decode("latin-1")
    return child.stdout.decode("latin-1")


def blas_threads():
    return [library.num_threads for library in threads._blas().all.lib_controllers]


@pytest.fixture
def paused(monkeypatch):
    """Starts a solve on another thread, where Clarabel prints and then waits for the block to end."""
    interface = SOLVER_MAP_CONIC["CLARABEL"]
    solve, local = interface.solve_via_data, threading.local()

    def noisy(*arguments):
        print("noise")
        local.inside.set()
        local.resume.wait()
        return solve(*arguments)

    def job(inside, resume):
        local.inside, local.resume = inside, resume
        return FORM.solve("clarabel")

    @contextmanager
    def start():
        inside, resume = threading.Event(), threading.Event()
        with ThreadPoolExecutor(1) as pool:
            future = pool.submit(job, inside, resume)
            assert inside.wait(60)
            try:
                yield
            finally:
                resume.set()
            future.result()

    monkeypatch.setattr(interface, "solve_via_data", noisy)
    return start


def test_overlapping_solves_leave_the_process_as_it_was(paused, capsys):
    def state():
        return sys.stdout, dict(vars(sys.stdout)), list(warnings.filters), np.geterr(), blas_threads()

    before, first, second = state(), paused(), paused()
    first.__enter__()
    with second:
        first.__exit__(None, None, None)  # the first in is the first out
        assert sys.stdout is before[0]
        assert set(blas_threads()) <= {1}
        print("mine")
        with pytest.raises(UserWarning):
            warnings.warn("mine", stacklevel=1)
    assert state() == before
    assert capsys.readouterr().out == "mine\n"


@pytest.mark.parametrize("backend", GENERAL)
def test_solves_are_silent(backend, capfd):
    X, y = blobs(10)
    for scale in (1e-9, 1e4, 1e9, 1e30):
        for build in (sc.soft_margin_primal, sc.hard_margin_primal):
            build((X + 3 * y[:, None]) * scale, y).solve(backend, raw=True, strict=False, tol=1e-3)
    FORM.solve(backend, raw=True, strict=False, time_limit=0)
    for p in () if backend == "osqp" else (1.3, 1.6, np.pi):
        sc.soft_margin_dual(X, y, p=p).solve(backend, raw=True, tol=1e-4)
    assert capfd.readouterr() == ("", "")


@linux_only
def test_ctrl_c_works_after_overlapping_solves():
    code = """
        from concurrent.futures import ThreadPoolExecutor
        signal.signal(signal.SIGINT, lambda *_: print("heard"))
        rng = np.random.default_rng(0)
        form = sc.soft_margin_primal(rng.normal(size=(300, 10)), rng.random(300) < 0.5)
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(lambda _: form.solve("osqp", raw=True, strict=False), range(9)))
        signal.raise_signal(signal.SIGINT)
    """
    assert output_of(code) == "heard\n"


def test_an_unfinished_pass_does_not_keep_blas_limited():
    before = blas_threads()
    results = threads.in_parallel(lambda _: blas_threads(), range(2))
    assert set(next(results) + next(results)) <= {1}
    assert blas_threads() == before


def test_parallel_tasks_end_in_order_and_the_first_error_is_raised():
    second_has_failed, begun = threading.Event(), []

    def task(item):
        begun.append(item)
        if item == 5:
            second_has_failed.wait(0.2)
        if item in (5, 6):
            second_has_failed.set()
            raise ValueError(item)
        return item

    results = threads.in_parallel(task, range(10_000))
    assert [next(results) for _ in range(5)] == list(range(5))
    with pytest.raises(ValueError, match="5"):
        next(results)
    assert len(begun) < 2000  # only a few for each core run ahead


def test_the_caller_does_the_tasks_that_no_helper_comes_for(monkeypatch):
    release = threading.Event()
    with ThreadPoolExecutor(1) as busy:
        busy.submit(release.wait, 20)
        monkeypatch.setattr(threads, "_pool", lambda *_: busy)
        workers = set(threads.in_parallel(lambda _: threading.get_ident(), range(50)))
        release.set()
    assert workers == {threading.get_ident()}


def test_a_blas_with_a_limit_for_each_thread_is_restored_in_each(monkeypatch):
    class Library(threading.local):
        user_api, internal_api, prefix, filepath, num_threads = "blas", "mkl", "libmkl_rt", "mkl", 4

        def info(self, **_):
            return {"num_threads": self.num_threads}

        def set_num_threads(self, count):
            self.num_threads = count

    controller = threadpoolctl.ThreadpoolController()
    controller.lib_controllers = [Library()]
    monkeypatch.setattr(threads, "ThreadpoolController", lambda: controller)
    monkeypatch.setattr(threads, "_blas", cache(threads._Blas))
    later = threads.serial_blas()
    with ThreadPoolExecutor(1) as other:
        with threads.serial_blas():
            other.submit(later.__enter__).result()
            assert blas_threads() == other.submit(blas_threads).result() == [1]
        other.submit(later.__exit__, None, None, None).result()
        assert blas_threads() == other.submit(blas_threads).result() == [4]


def test_dask_gets_no_large_graph(monkeypatch):
    X, y = blobs(20_000)
    weights = np.linspace(1, 2, len(y))
    monkeypatch.setattr(dask_rows, "_MESSAGE_BYTES", 24_000)
    with Client(processes=False, protocol="tcp://", n_workers=1, dashboard_address=None, host="127.0.0.1") as client:
        chunks = da.concatenate([da.from_delayed(part, (5000, 2), float) for part in client.scatter(np.split(X, 4))])
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "100kB"}):
            form = sc.soft_margin_primal(chunks, y, sample_weight=weights)
            assert form.solve().w == close(sc.soft_margin_primal(X, y, sample_weight=weights).solve().w)


# Each stops another thread's solve at a place where it holds something, by calling `wait`.
STOPS = {
    "in a solver": "target = lambda: form.solve(lambda f: wait() or sc.Point(w=[1], b=0))",
    "while limiting BLAS": """
        limit = threadpoolctl.ThreadpoolController.limit
        threadpoolctl.ThreadpoolController.limit = lambda *a, **k: wait() or limit(*a, **k)""",
    "in a cached property": """
        cached = type(sc.api.formulation.reduction_of(form).sample).equal_rows
        compute, cached.func = cached.func, lambda sample: wait() or compute(sample)""",
}


@linux_only
@pytest.mark.parametrize("stop", STOPS)
def test_a_child_forked_during_a_solve_can_solve(stop):
    code = f"""
        inside, forked = threading.Event(), threading.Event()
        def wait():
            if not inside.is_set():
                inside.set()
                forked.wait(1)  # the fork may be waiting for this thread
        counts = lambda: [library["num_threads"] for library in controller.info()]
        controller = threadpoolctl.ThreadpoolController()
        before, target = counts(), lambda: form.solve("smo")
        {STOPS[stop]}
        threading.Thread(target=target).start()
        assert inside.wait(100)
        if os.fork() == 0:
            signal.alarm(100)
            print(counts() == before, form.solve("smo").status, counts() == before, flush=True)
            os._exit(0)
        forked.set()
        os.wait()
    """
    assert output_of(code) == "True optimal True\n"


@linux_only
@pytest.mark.parametrize(
    ("variables", "blas", "cores"),
    [
        ({}, [], 6),
        ({"OMP_NUM_THREADS": "1"}, [], 1),
        ({"OMP_NUM_THREADS": "4,2"}, [], 4),
        ({"OMP_NUM_THREADS": "4", "VECLIB_MAXIMUM_THREADS": "3"}, [], 3),
        ({"OMP_NUM_THREADS": "0", "MKL_NUM_THREADS": "many"}, [], 6),
        ({"OMP_NUM_THREADS": "1"}, [2], 2),
        ({}, [64], 6),
    ],
)
def test_limits_on_cores_are_obeyed(variables, blas, cores, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(6)))
    monkeypatch.setattr(os, "environ", variables)
    assert threads._allowed_cores(blas) == cores


@pytest.mark.parametrize("encoding", ["ascii", "cp1252", "cp932"])
def test_results_and_errors_print_on_a_legacy_console(encoding, monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), encoding))
    solution = FORM.solve()
    with pytest.raises(sc.NotCertifiedError) as failure:
        sc.check_kkt(FORM, w=[1, 1], b=0).raise_if_failed()
    results = [solution, solution.report, sc.theory.risk_bound(solution, delta=0.1), sc.leave_one_out(FORM)]
    print(*results, sc.analyze_support(solution), failure.value, sc.InputError("α ≤ ∞"), [sc.InputError("‖w‖²")])
    sys.stdout.flush()
    assert "\\u" not in sys.stdout.buffer.getvalue().decode(encoding)
    header, *rows = str(solution.report).splitlines()[1:4]
    assert all(row[header.index("residual")].isdigit() for row in rows)


@pytest.mark.parametrize(
    ("encoding", "text", "shown"),
    [
        ("utf-8", "Σαᵢyᵢ ≤ ∞", "Σαᵢyᵢ ≤ ∞"),
        ("ascii", "w = Σαᵢyᵢxᵢ − Aᵀμ", "w = sum alpha_i y_i x_i - A^T mu"),
        ("ascii", "‖w‖² ≥ √λ·φ(ε) + Ω", "||w||^2 >= sqrt lambda*phi(epsilon) + Omega"),
        ("cp1252", "é × 2⁻¹⁵·ξ², 良性", "é × 2^-15·xi², \\u826f\\u6027"),
    ],
)
def test_only_what_the_console_lacks_is_spelled_out(encoding, text, shown, monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), encoding))
    assert legible(text) == shown


@pytest.fixture
def install(monkeypatch):
    """Installs, as the solver "other", a variant of one that CVXPY has."""

    def install(solvers, like, **changes):
        variant = type("Other", (type(solvers[like]),), {"name": lambda self: "OTHER", **changes})
        monkeypatch.setitem(solvers, "OTHER", variant())
        dialects.solver_names.cache_clear()

    yield install
    dialects.solver_names.cache_clear()


class LicenceError(Exception):
    pass


def test_a_solver_without_cones_gets_only_quadratic_programs(install):
    install(SOLVER_MAP_QP, "OSQP")
    assert FORM.solve("other").backend == "other"
    with pytest.raises(sc.UnsupportedError, match="only the quadratic programs"):
        sc.soft_margin_primal(*blobs(30), p=1.5).solve("other")


def test_a_solver_of_linear_programs_is_not_offered(install):
    install(SOLVER_MAP_CONIC, "SCIPY")
    assert "OTHER" in cp.installed_solvers()
    assert "other" not in dialects.solver_names()


def without_multipliers(self, *arguments):
    outcome = SOLVER_MAP_CONIC["CLARABEL"].invert(*arguments)
    outcome.dual_vars = {}
    return outcome


def licensed_for(variables):
    def solve_via_data(self, data, *arguments):
        if len(data["c"]) > variables:
            raise LicenceError("no licence for this")
        return SOLVER_MAP_CONIC["CLARABEL"].solve_via_data(data, *arguments)

    return {"solve_via_data": solve_via_data}


@pytest.mark.parametrize(
    ("changes", "cause"), [({"invert": without_multipliers}, "no multipliers"), (licensed_for(0), "no licence")]
)
def test_a_useless_solver_is_not_offered_and_is_refused_with_the_cause(changes, cause, install):
    install(SOLVER_MAP_CONIC, "CLARABEL", **changes)
    assert "other" not in sc.available_backends()
    with pytest.raises(sc.UnsupportedError, match=cause):
        FORM.solve("other")


def test_a_solvers_own_error_becomes_a_status(install):
    install(SOLVER_MAP_CONIC, "CLARABEL", **licensed_for(5))
    solution = FORM.solve("other", raw=True, strict=False)
    assert solution.status == "solver_failed"
    assert "no licence" in solution.report.notes[0]


def test_a_cache_size_that_nothing_uses_gives_a_warning():
    kernel, options = sc.soft_margin_primal(*blobs(30), kernel=sc.RBF(1)), {"cache_size": 10}
    for form, backend, raw in [(FORM, "auto", False), (FORM, "osqp", False), (kernel, "clarabel", True)]:
        with pytest.warns(UserWarning, match="cache_size has no effect") as caught:
            form.solve(backend, raw=raw, tol=1e-5, solver_options=options)
        assert caught[0].filename == __file__
    for form, backend in [(FORM, "smo"), (kernel, "auto"), (kernel, "clarabel")]:
        form.solve(backend, solver_options=options)
    SVC(kernel="linear").fit(*blobs(30))


@pytest.mark.parametrize("before", ["", "SVC().fit(rows, labels)"], ids=["the first fit", "a later one"])
def test_a_thread_that_outlives_the_main_one_can_fit(before):
    code = f"""
        from svm_cvx.estimator import SVC
        rows, labels = np.random.default_rng(0).normal(size=(4000, 5)), np.arange(4000) % 2
        {before}

        def fit():
            threading.main_thread().join()
            print(all(SVC().fit(rows, labels).reports_), form.solve("clarabel").status)

        threading.Thread(target=fit).start()
    """
    assert output_of(code).split() == ["True", "optimal"]


@linux_only
@pytest.mark.parametrize("module", ["numpy", "scipy.sparse", "sklearn"])
def test_ctrl_c_during_the_commands_imports_gives_130(module):
    code = f"""if True:
        import runpy, signal, sys

        class Interrupting:
            def find_spec(name, *_):
                if name == {module!r}:
                    try:
                        signal.raise_signal(signal.SIGINT)
                    except KeyboardInterrupt:  # as a compiled module does
                        raise ImportError("initialization failed") from None

        signal.signal(signal.SIGINT, signal.default_int_handler)
        sys.meta_path.insert(0, Interrupting)
        sys.argv = ["svm-cvx", "demo"]
        runpy.run_module("svm_cvx", run_name="__main__")
    """
    child = subprocess.run([sys.executable, "-c", code], capture_output=True, timeout=240)
    assert (child.returncode, child.stderr) == (130, b"")


@linux_only
def test_a_full_disk_on_standard_output_gives_2(tmp_path):
    (data := tmp_path / "data.svm").write_text("1 1:1\n-1 1:-1\n")
    with Path("/dev/full").open("w") as full:
        child = subprocess.run([sys.executable, "-m", "svm_cvx", "train", data], stdout=full, stderr=subprocess.PIPE)
    assert (child.returncode, child.stderr) == (2, b"svm-cvx: the result cannot be written: No space left on device.\n")


def test_every_public_name_loads():
    assert all(getattr(sc, name) is not None for name in sc.__all__)
