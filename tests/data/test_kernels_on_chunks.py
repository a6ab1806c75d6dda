"""RBF and polynomial kernels on memory maps and Dask arrays."""

import os
import pickle
import signal
from functools import partial

import dask
import dask.array as da
import numpy as np
import pytest
from dask.distributed import Client, LocalCluster

import svm_cvx as sc
from svm_cvx import io
from svm_cvx.api.formulation import reduction_of
from svm_cvx.backends.dual.streamed_scores import StreamedScores
from svm_cvx.data import rows as rows_module
from svm_cvx.kernels import named, streamed
from tests.data.test_chunks import mapped
from tests.helpers import blobs, close

X, y = blobs(900, 3)
X = X.astype(np.float32)
X[10:20], y[10:20] = X[0], y[0]
TARGETS = X[:, 0] + np.sin(X[:, 1])
CHUNKS = ((7, 493, 0, 400), (1, 2))
RBF = sc.RBF(0.3)
IN_BLOCKS = {"solver_options": {"cache_size": 1}}  # of 176 rows
BUILDERS = {
    "soft margin": lambda X, kernel: sc.soft_margin_dual(X, y, kernel=kernel, sample_weight=np.arange(900) % 3),
    "hard margin": lambda X, kernel: sc.hard_margin_dual(X, TARGETS > 0, kernel=RBF),
    "nu_svc": lambda X, kernel: sc.nu_svc(X, y, kernel=kernel),
    "svr": lambda X, kernel: sc.svr(X, TARGETS, epsilon=0.3, kernel=kernel),
    "nu_svr": lambda X, kernel: sc.nu_svr(X, TARGETS, C=0.1, nu=0.2, kernel=kernel),
    "quantile": lambda X, kernel: sc.quantile_regression(X, TARGETS, C=0.1, kernel=kernel),
    "one_class": lambda X, kernel: sc.one_class(X, nu=0.1, kernel=kernel),
    "svdd": lambda X, kernel: sc.svdd(X, nu=0.1, kernel=kernel),
}


@pytest.fixture(autouse=True)
def by_passes(monkeypatch):
    """Or so few rows would simply be fetched."""
    monkeypatch.setattr(streamed, "_FEW_ROWS", 200)


@pytest.fixture(params=["memmap", "dask"])
def chunks(request, tmp_path):
    return mapped(tmp_path, X) if request.param == "memmap" else da.from_array(X, chunks=CHUNKS)


def assert_same(solution, in_memory):
    assert solution.objective == close(in_memory.objective)
    assert solution.decision_function(X) == close(in_memory.decision_function(X), 1e-7)
    assert solution.support.tolist() == in_memory.support.tolist()


@pytest.mark.parametrize("kernel", [RBF, sc.Polynomial(2, 0.3, 1)], ids=["rbf", "polynomial"])
@pytest.mark.parametrize("name", BUILDERS)
def test_the_family_on_a_memory_map_gives_the_answer_of_memory(name, kernel, tmp_path):
    build = BUILDERS[name]
    assert_same(build(mapped(tmp_path, X), kernel).solve(**IN_BLOCKS), build(X, kernel).solve())


@pytest.mark.parametrize("name", ["soft margin", "svr", "svdd"])
def test_a_dask_array_gives_the_answer_of_memory(name):
    build = BUILDERS[name]
    assert_same(build(da.from_array(X, chunks=CHUNKS), RBF).solve(**IN_BLOCKS), build(X, RBF).solve())


@pytest.mark.parametrize("name", BUILDERS)
def test_the_scores_that_stay_with_the_blocks_are_those_of_alpha(name, chunks, monkeypatch):
    gather, errors = StreamedScores.gather, []

    def gather_and_compare(self):
        gather(self)
        whole = self._whole
        rows = X[whole.merged.rows.leaders // whole.form.sample.multiplicity]
        errors.append(np.abs(whole.scores - RBF(rows, rows) @ (whole.alpha * whole.y))[self._rows].max())

    monkeypatch.setattr(StreamedScores, "gather", gather_and_compare)
    monkeypatch.setattr(rows_module, "BLOCK_ENTRIES", 500)
    monkeypatch.setattr(streamed, "_ENTRIES_PER_PASS", 300)
    assert BUILDERS[name](chunks, RBF).solve("smo", raw=True, tol=1e-4, solver_options={"cache_size": 0.3}).report.ok
    assert 0 < max(errors) < 1e-8


@pytest.mark.parametrize("build", [sc.soft_margin_dual, partial(sc.nu_svc, nu=0.1)], ids=["soft margin", "nu_svc"])
def test_few_passes_return_a_number_for_every_row(build, monkeypatch):
    """They come before and after the rounds: for the rows' hashes, the first and last scores, and the check."""
    rows, labels = blobs(30_000, 2, distance=4)
    order = labels.argsort()  # so that most chunks have violators of one side only
    compute, sizes = dask.compute, []

    def measured(*jobs):
        results = compute(*jobs)
        sizes.append(len(pickle.dumps(results)))
        return results

    monkeypatch.setattr(dask, "compute", measured)
    build(da.from_array(rows[order], chunks=(8000, 2)), labels[order], kernel=RBF).solve()
    assert 10 < len(sizes) < 40
    assert sum(size > 6 * len(rows) for size in sizes) <= 4


def test_the_active_set_method_works_on_chunks(tmp_path):
    solutions = [
        sc.soft_margin_dual(rows, y, C=10, kernel=sc.RBF(8)).solve(**IN_BLOCKS) for rows in (mapped(tmp_path, X), X)
    ]
    assert len(solutions[0].support) > 2 * 176
    assert_same(*solutions)


def test_few_rows_are_fetched_at_a_time_and_few_passes_are_made(tmp_path, monkeypatch):
    rows, labels = blobs(6000, 3, distance=4)
    fetched, remember = [], streamed._Source.remember
    monkeypatch.setattr(streamed._Source, "remember", lambda *given: fetched.append(len(given[1])) or remember(*given))
    form = sc.soft_margin_dual(mapped(tmp_path, rows), labels, kernel=RBF)
    form.solve(**IN_BLOCKS)
    assert 0 < max(fetched) <= 6000 / 8
    sample = reduction_of(form).sample
    assert sample.rows.passes + sample.embedding.source.rows.passes <= 20


def test_sums_over_several_batches_of_centres_are_those_of_memory(chunks, monkeypatch):
    monkeypatch.setattr(streamed, "_ENTRIES_PER_PASS", 300)
    rows = reduction_of(sc.one_class(chunks, kernel=RBF)).sample.embedding
    coefficients = np.random.default_rng(0).normal(size=450)
    sums, errors = rows.take(np.arange(600, 100, -1)).sums_with_errors(rows.take(slice(450)), coefficients)
    assert sums == close(RBF(X[600:100:-1], X[:450]) @ coefficients, 1e-13)
    assert 0 < errors.min() <= errors.max() < 1e-11


def test_the_checker_finds_a_wrong_alpha_on_chunks(chunks):
    solution = BUILDERS["soft margin"](X, RBF).solve()
    form = BUILDERS["soft margin"](chunks, RBF)
    assert sc.check_kkt(form, alpha=solution.alpha, b=solution.b)
    assert not sc.check_kkt(form, alpha=solution.alpha * (1 - 1e-4), b=solution.b)


def test_a_solution_on_chunks_is_analysed_verified_and_saved(chunks, tmp_path):
    solution = sc.soft_margin_dual(chunks[:200], y[:200], kernel=RBF).solve()
    assert sc.analyze_support(solution) is not None
    assert sc.verify(solution).ok
    io.save_certificate(solution, tmp_path / "certificate.npz")
    assert np.array_equal(np.load(tmp_path / "certificate.npz")["X"], X[:200])
    io.save_model(solution, tmp_path / "model.npz")
    assert io.load_model(tmp_path / "model.npz").predict(X).tolist() == solution.predict(X).tolist()


def test_gamma_scale_is_that_of_memory(chunks):
    found, expected = (named.from_parameters("rbf", "scale", 3, 0, rows).gamma for rows in (chunks, X))
    assert found == close(expected, 1e-12)


def test_a_nan_is_named(tmp_path):
    spoiled = np.where(np.arange(X.size).reshape(X.shape) == 3 * 700 + 1, np.nan, X)
    with pytest.raises(sc.InputError, match="NaN at row 700, column 1"):
        sc.one_class(mapped(tmp_path, spoiled), kernel=RBF)


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs POSIX signals")
def test_a_solve_on_a_cluster_survives_a_killed_worker(monkeypatch):
    """The worker takes its chunks' scores with it, so Dask must repeat the rounds before."""
    fetch, rounds = StreamedScores.fetch_candidates, []

    def kill_and_fetch(self, size):
        rounds.append(size)
        if len(rounds) == 2:
            os.kill(victim, signal.SIGKILL)
        return fetch(self, size)

    expected = BUILDERS["soft margin"](X, RBF).solve()
    monkeypatch.setattr(StreamedScores, "fetch_candidates", kill_and_fetch)
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster,
        Client(cluster) as client,
    ):
        victim = min(client.run(os.getpid).values())
        solution = BUILDERS["soft margin"](da.from_array(X, chunks=CHUNKS), RBF).solve(**IN_BLOCKS)
        assert len(rounds) > 2
        assert victim not in client.run(os.getpid).values()
        assert any(client.run(lambda dask_worker: dask_worker.state.executed_count).values())
    assert_same(solution, expected)
