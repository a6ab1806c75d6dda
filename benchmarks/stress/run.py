"""Solve each case with `auto` and with one named back end, and count the outcomes."""

import time
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
from threadpoolctl import threadpool_limits

import svm_cvx as sc
from benchmarks.common import print_table
from benchmarks.stress.cases import Case, case
from benchmarks.stress.judge import is_witness, true_gap

TOL = 1e-8
HANG = 60  # seconds
NAMED = ("newton", "smo", "bcd", "osqp", "ecos", "clarabel", "scs")
FAULTS = ("FALSE CERTIFICATE", "FALSE WITNESS", "EXCEPTION", "HANG")


def outcome(problem: Case, backend: str) -> str:
    try:
        with warnings.catch_warnings(action="ignore"):  # of w = 0
            solution = problem.formulation().solve(backend, tol=TOL, strict=False, time_limit=HANG)
    except sc.NotSeparableError as error:
        return "not separable" if is_witness(problem, error.witness) else "FALSE WITNESS"
    except sc.UnsupportedError:
        return "unsupported"
    except Exception:  # every case is valid input, so even an SVMError is a fault
        return "EXCEPTION"
    if solution.status == "optimal":
        return "certified" if true_gap(problem, solution.w, solution.b, solution.alpha) <= TOL else "FALSE CERTIFICATE"
    return {"time_limit": "HANG", "precision_limit": "beyond float64"}.get(solution.status, "not certified")


def trial(seed: int) -> list[tuple[str, str, float]]:
    problem, results = case(seed), []
    named = [name for name in NAMED if name in sc.available_backends()]
    for backend in ("auto", str(np.random.default_rng([seed, 1]).choice(named))):
        start = time.perf_counter()
        results.append((backend, outcome(problem, backend), time.perf_counter() - start))
    return results


def stress(problems: int = 10_000) -> None:
    """No false certificate, hang or stray exception on hostile problems."""
    counts: dict[str, Counter] = {}
    slowest = 0.0
    with ProcessPoolExecutor(mp_context=get_context("spawn"), initializer=threadpool_limits, initargs=(1,)) as pool:
        for seed, results in enumerate(pool.map(trial, range(problems), chunksize=20)):
            for backend, result, seconds in results:
                counts.setdefault(backend, Counter())[result] += 1
                slowest = max(slowest, seconds)
                if result in FAULTS or (backend, result) == ("auto", "not certified"):
                    print(f"seed {seed}, {backend}: {result}", flush=True)
    columns = ("certified", "not separable", "beyond float64", "not certified", "unsupported", *FAULTS)
    print_table(["back end", *columns], [[name, *(counts[name][c] for c in columns)] for name in sorted(counts)])
    print(f"Slowest run, with its judging: {slowest:.1f} s")
