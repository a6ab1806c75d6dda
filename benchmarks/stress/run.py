"""Try a range of seeds, print each fault, and count the outcomes."""

import math
import os
import pickle
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from statistics import mean

from threadpoolctl import threadpool_limits

from benchmarks.common import print_table
from benchmarks.stress import models
from benchmarks.stress.cases import Case, case
from benchmarks.stress.family_cases import MEMBERS, family_case
from benchmarks.stress.kernels import KINDS
from benchmarks.stress.trial import NAMED, Finding, trial

_SEEDS_PER_WORKER = 500  # fewer are not worth another process's start-up
_OF_SOLVES = ("certified", "not separable", "infeasible", "no kernel", "beyond float64", "not certified")
_TRAITS = (*KINDS, "float32", "hard margin", "own constraints", "weights over 16 orders", "outlier")
_FAMILY_TRAITS = ("targets in other units", "targets far from 0", "a tiny ν", "the largest ν", "own constraints")
_OF_FAMILY = ("objective", "cross_check agrees", "a spoiled point's interval")
_DERIVED = (
    *_OF_FAMILY,
    "margin",
    "b_interval",
    "cross_check disagrees",
    "leave_one_out",
    "leave_one_out, by row",
)


def stress(first: int = 9_000_000, count: int = 10_000) -> None:
    """No false statement, hang or stray exception on hostile problems with a hard or a soft margin."""
    _run(case, range(first, first + count), _TRAITS, _DERIVED)


def stress_family(first: int = 11_000_000, count: int = 10_000) -> None:
    """The same for the rest of the family."""
    _run(family_case, range(first, first + count), (*MEMBERS, *_FAMILY_TRAITS), _OF_FAMILY)


def stress_models(first: int = 2_000_000, count: int = 2_000) -> None:
    """The same for random models in plain CVXPY, built here and read by `from_cvxpy` in another process."""
    counts, seeds = Counter(), range(first, first + count)
    built = [models.Model(seed) for seed in seeds]
    with _pool_for(seeds) as pool:
        results = pool.map(models.judged_pickle, map(pickle.dumps, built), chunksize=20)
        for model, (outcome, complaint) in zip(built, results, strict=True):
            counts.update((trait, outcome) for trait in ("all", *model.traits))
            if complaint:
                print(f"seed {model.seed}, {outcome}: {complaint}", flush=True)
    print()
    rows = [[trait, *(counts[trait, outcome] for outcome in models.OUTCOMES)] for trait in ("all", *models.TRAITS)]
    print_table(["models", *models.OUTCOMES], rows)
    print(f"Seeds {seeds[0]:,} to {seeds[-1]:,}")


def _pool_for(seeds: range) -> ProcessPoolExecutor:
    workers = min(os.cpu_count() or 1, math.ceil(len(seeds) / _SEEDS_PER_WORKER))
    return ProcessPoolExecutor(workers, get_context("spawn"), threadpool_limits, (1,))


def _run(make: Callable[[int], Case], seeds: range, traits: Sequence[str], statements: Sequence[str]) -> None:
    counts, times = Counter(), []
    with _pool_for(seeds) as pool:
        trials = pool.map(partial(_timed_trial, make), seeds, chunksize=20)
        for seed, (findings, seconds) in zip(seeds, trials, strict=True):
            times.append(seconds)
            counts.update((finding.subject, finding.outcome) for finding in findings)
            counts.update((trait, findings[0].outcome) for trait in make(seed).traits)
            for finding in findings:
                if finding.complaint or (finding.subject, finding.outcome) == ("auto", "not certified"):
                    print(f"seed {seed}, {finding.subject}: {finding.outcome} {finding.complaint}", flush=True)
    print()
    _print_counts(counts, "back end", ("auto", *sorted(NAMED)), (*_OF_SOLVES, "out of time", "unsupported"))
    _print_counts(counts, "`auto` on", traits, _OF_SOLVES)
    _print_counts(counts, "statement", statements, ("true", "too close to call", "not certified"))
    print(f"Seeds {seeds[0]:,} to {seeds[-1]:,}, with judging: mean {mean(times):.3f} s, slowest {max(times):.1f} s")


def _timed_trial(make: Callable[[int], Case], seed: int) -> tuple[list[Finding], float]:
    start = time.perf_counter()
    return trial(seed, make), time.perf_counter() - start


def _print_counts(counts: Counter, title: str, subjects: Sequence[str], outcomes: Sequence[str]) -> None:
    rows = [[subject, *(counts[subject, outcome] for outcome in (*outcomes, "FAULT"))] for subject in subjects]
    print_table([title, *outcomes, "faults"], rows)
