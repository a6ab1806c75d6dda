import tracemalloc

import dask.array as da
import numpy as np
import pytest
from dask.distributed import Client, LocalCluster

import svm_cvx as sc
from tests.helpers import blobs, close

X, y = blobs(30_000, 5)
ORDER = np.argsort(y, kind="stable")  # so that chunks hold one class
X, y = (X[ORDER] + np.array([0, 0, 0, 0, 1000])).astype(np.float32), y[ORDER]
UNEVEN = ((7, 14_993, 0, 10_000, 5_000), (2, 3))


def mapped(folder, X):
    np.save(folder / "X.npy", X)
    return np.load(folder / "X.npy", mmap_mode="r")


@pytest.fixture(params=["memmap", "dask"])
def streamed(request, tmp_path):
    return mapped(tmp_path, X) if request.param == "memmap" else da.from_array(X, chunks=UNEVEN)


@pytest.mark.parametrize(("p", "backend"), [(1, "auto"), (2, "newton"), (1, "clarabel")])
def test_chunks_give_the_answer_of_memory(streamed, p, backend):
    weights = np.arange(len(y)) % 3
    solution = sc.soft_margin_primal(streamed, y, p=p, sample_weight=weights).solve(backend)
    in_memory = sc.soft_margin_primal(X, y, p=p, sample_weight=weights).solve()
    assert sc.cross_check(solution, in_memory).ok
    assert solution.decision_function(streamed) == close(in_memory.decision_function(X))
    assert sc.check_kkt(solution.formulation, w=solution.w, b=solution.b).ok


def test_the_hard_margin_and_constraints_work_on_chunks(streamed):
    assert sc.hard_margin_primal(streamed, X[:, 0] > X[:, 1]).solve(tol=1e-6).status == "optimal"
    assert sc.soft_margin_primal(streamed, y).subject_to(lambda v: v["w"][0] <= 1).solve().w[0] == 1
    with pytest.raises(sc.NotSeparableError):
        sc.hard_margin_primal(streamed, y).solve()


def test_a_memory_map_is_not_copied(tmp_path):
    X, y = blobs(400_000, 80)
    rows = mapped(tmp_path, X.astype(np.float32))
    tracemalloc.start()
    solution = sc.soft_margin_primal(rows, y).solve()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert solution.status == "optimal"
    assert peak < X.nbytes / 2


def test_passes_run_on_workers_and_survive_losing_one():
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster,
        Client(cluster) as client,
    ):
        form = sc.soft_margin_primal(da.from_array(X, chunks=UNEVEN), y)
        first = form.solve()
        assert all(client.run(lambda dask_worker: dask_worker.state.executed_count).values())
        client.retire_workers(list(client.nthreads())[:1])
        assert np.array_equal(form.solve().w, first.w)
    assert first.w == close(sc.soft_margin_primal(X, y).solve().w)


def test_what_cannot_stream_is_refused_without_reading():
    def explode(block):
        raise AssertionError("the rows were read")

    rows = da.zeros((len(y), 5), chunks=5000).map_blocks(explode, dtype=float, meta=np.empty((0, 0)))
    with pytest.raises(sc.UnsupportedError, match="kernel must be"):
        sc.soft_margin_dual(rows, y, kernel=lambda A, B: A @ B.T)
    form = sc.soft_margin_dual(rows, y)
    for attempt in (
        lambda: form.solve("smo"),
        lambda: form.solve("bcd"),
        lambda: form.solve("osqp", raw=True),
        lambda: form.problem,
    ):
        with pytest.raises(sc.UnsupportedError, match="chunks"):
            attempt()


def test_a_nan_in_a_late_chunk_is_named():
    spoiled = X.copy()
    spoiled[29_000, 2] = np.nan
    with pytest.raises(sc.InputError, match="NaN at row 29000, column 2"):
        sc.soft_margin_primal(da.from_array(spoiled, chunks=UNEVEN), y).solve()


TARGETS = 1000 * (X[:, 0] + np.sin(7 * X[:, 1]))
FAMILY = {
    "svr": lambda rows: sc.svr(rows, TARGETS, C=10, epsilon=100, sample_weight=np.arange(len(y)) % 3),
    "squared svr": lambda rows: sc.svr(rows, TARGETS, p=2),
    "nu_svr": lambda rows: sc.nu_svr(rows, TARGETS),
    "quantile": lambda rows: sc.quantile_regression(rows, TARGETS, quantile=0.9),
    "nu_svc": lambda rows: sc.nu_svc(rows, y),
    "one_class": lambda rows: sc.one_class(rows, nu=0.1),
    "svdd": lambda rows: sc.svdd(rows, nu=0.1),
    "l1": lambda rows: sc.soft_margin_primal(rows, y, l1=200, l2=0),
}


@pytest.mark.parametrize("name", FAMILY)
def test_the_family_works_on_chunks(streamed, name):
    solution, in_memory = FAMILY[name](streamed).solve(), FAMILY[name](X).solve()
    assert [step.name for step in solution.steps] == ["locate", "newton", "check"]
    assert sc.cross_check(solution, in_memory).ok
    assert solution.decision_function(streamed) == close(in_memory.decision_function(X))
