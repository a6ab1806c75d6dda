"""Rows that stay on disk, or on Dask workers. The files go to the temporary folder."""

import os
import signal
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import numpy as np
import psutil

import svm_cvx as sc
from benchmarks.common import gaussian_rows, in_fresh_process
from svm_cvx.api.formulation import reduction_of

FEATURES, CHUNK = 100, 250_000


def _write(folder: str, m: int) -> tuple[Path, Path]:
    rows, labels = Path(folder, "X.npy"), Path(folder, "y.npy")
    X, y = np.lib.format.open_memmap(rows, "w+", np.float32, (m, FEATURES)), np.empty(m, bool)
    for start in range(0, m, CHUNK):
        X[start : start + CHUNK], y[start : start + CHUNK] = gaussian_rows(CHUNK, FEATURES, seed=start)
    X.flush()
    np.save(labels, y)
    return rows, labels


def memmap() -> None:
    """A 10 GB float32 file."""
    with tempfile.TemporaryDirectory() as folder:
        print(in_fresh_process(_solve_file, *_write(folder, 25_000_000)))


def _solve_file(rows: Path, labels: Path) -> str:
    private, done = [], threading.Event()

    def watch() -> None:
        while not done.wait(0.005):
            memory = psutil.Process().memory_info()
            private.append(memory.rss - memory.shared)  # the file's own pages are shared

    threading.Thread(target=watch).start()
    start, X = time.perf_counter(), np.load(rows, mmap_mode="r")
    try:
        solution = sc.soft_margin_primal(X, np.load(labels)).solve()
    finally:
        done.set()
    passes = reduction_of(solution.formulation).sample.rows.passes
    return (
        f"{X.shape[0]:,} × {X.shape[1]}: gap {solution.report.gap:.0e} in {time.perf_counter() - start:.0f} s and "
        f"{passes} passes; private memory peaked at {max(private) / 1e9:.2f} GB\n"
    )


def _read_chunk(rows: Path, size: int, block_id) -> np.ndarray:
    return np.array(np.load(rows, mmap_mode="r")[block_id[0] * size :][:size])


def dask() -> None:
    """4,000,000 × 100 float32 rows on two workers, one of which is then killed in mid-solve."""
    import dask.array as da
    from dask.distributed import Client, LocalCluster

    with (
        tempfile.TemporaryDirectory() as folder,
        LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster,
        Client(cluster) as client,
    ):
        rows, labels = _write(folder, 16 * CHUNK)
        X = da.map_blocks(
            _read_chunk, rows, CHUNK, chunks=((CHUNK,) * 16, (FEATURES,)), meta=np.empty((0, 0), np.float32)
        )
        y = np.load(labels)
        in_memory = sc.soft_margin_primal(np.load(rows), y).solve()

        def describe(solution: sc.Solution) -> str:
            return f"gap {solution.report.gap:.0e}, w within {np.abs(solution.w - in_memory.w).max():.0e} of memory's"

        form, start = sc.soft_margin_primal(X, y), time.perf_counter()
        with _traffic_of_passes() as traffic:
            solution = form.solve()
        seconds = time.perf_counter() - start
        print(f"Two workers: {describe(solution)}, in {seconds:.0f} s. The rows are {X.nbytes / 1e6:,.0f} MB.")
        print("MB moved in each pass:", ", ".join(f"{size / 1e6:.1f}" for size in traffic))
        victim = min(client.run(os.getpid).values())
        threading.Timer(seconds / 3, os.kill, (victim, signal.SIGKILL)).start()
        solution = sc.soft_margin_primal(X, y).solve()
        print(f"Worker killed: {victim not in client.run(os.getpid).values()}; {describe(solution)}.\n")


def dask_kernel() -> None:
    """RBF on 100,000 × 20 rows on two workers, one of which is then killed in mid-solve."""
    import dask.array as da
    from dask.distributed import Client, LocalCluster

    rows = np.random.default_rng(0).standard_normal((100_000, 20))
    y = rows[:, 0] * rows[:, 1] + rows[:, 2] > 0
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster,
        Client(cluster) as client,
        tempfile.TemporaryDirectory() as folder,
    ):
        np.save(path := Path(folder, "X.npy"), rows)
        chunks = (25_000,) * 4, (20,)
        on_dask = da.map_blocks(_read_chunk, path, 25_000, chunks=chunks, meta=np.empty((0, 0)))

        def timed(X) -> tuple[sc.Solution, str]:
            start = time.perf_counter()
            solution = sc.soft_margin_dual(X, y, kernel=sc.RBF(0.05)).solve()
            return solution, f"gap {solution.report.gap:.0e} in {time.perf_counter() - start:.0f} s"

        def distance(solution: sc.Solution) -> str:
            apart = solution.decision_function(rows[:5000]) - in_memory.decision_function(rows[:5000])
            return f"scores within {np.abs(apart).max():.0e} of memory's"

        in_memory, text = timed(rows)
        print(f"In memory: {text}, with {len(in_memory.support):,} support vectors.")
        solution, text = timed(np.load(path, mmap_mode="r"))
        print(f"Memory map: {text}; {distance(solution)}.")
        with _traffic_of_passes() as traffic:
            solution, text = timed(on_dask)
        sizes = np.array(traffic) / 1e6
        print(f"Two workers: {text}; {distance(solution)}.")
        print(f"{len(sizes)} passes moved {sizes.sum():.0f} MB: median {np.median(sizes):.2f}, most {sizes.max():.1f}.")
        print("MB moved in each pass:", ", ".join(f"{size:.1f}" for size in sizes))
        victim = min(client.run(os.getpid).values())
        threading.Timer(3, os.kill, (victim, signal.SIGKILL)).start()
        solution, text = timed(on_dask)
        print(f"Worker killed: {victim not in client.run(os.getpid).values()}; {text}; {distance(solution)}.\n")


@contextmanager
def _traffic_of_passes() -> Iterator[list[int]]:
    """Yield a list that ends up with the bytes that crossed the loopback interface in each pass.

    A result crosses twice, by way of the scheduler.
    """
    from svm_cvx.data.dask_rows import DaskRows

    def sent_so_far() -> int:
        return psutil.net_io_counters(pernic=True)["lo"].bytes_sent

    at_starts, traffic, jobs = [], [], DaskRows._jobs
    with patch.object(DaskRows, "_jobs", lambda *arguments: at_starts.append(sent_so_far()) or jobs(*arguments)):
        yield traffic
    traffic += np.diff([*at_starts, sent_so_far()]).tolist()
