"""Solving many problems on one X, for one C or several.

They go in batches, side by side on the cores. A batch is solved as one stack, if it fits a kernel cache. Whatever a
stack cannot take, or leaves uncertified, goes through the pipeline alone.
"""

import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from svm_cvx.backends.dual.cached import most_cached_rows, suits_cache
from svm_cvx.backends.dual.pacing import SMO_NAME
from svm_cvx.backends.registry import Choice, chosen
from svm_cvx.base.arrays import Indices, Matrix, entries
from svm_cvx.base.limits import memory_limit
from svm_cvx.base.run import Run
from svm_cvx.base.threads import side_by_side
from svm_cvx.data.duplicates import EqualRows
from svm_cvx.data.terms import by_row
from svm_cvx.estimator.batches import Batch, batches
from svm_cvx.estimator.problems import Fits, Problems
from svm_cvx.formulations.base import Formulation, solved
from svm_cvx.formulations.warm_start import starting_point
from svm_cvx.kernels import named
from svm_cvx.kernels.cache import KernelCache
from svm_cvx.solution import deliver
from svm_cvx.solving.options import new_run
from svm_cvx.solving.together import solve_together
from svm_cvx.standard.points import Point
from svm_cvx.standard.sample import Sample
from svm_cvx.standard.stack import Stack

Builder = Callable[[Any, Problems, named.Kernel, float], Formulation]  # from their rows, the kernel and C


@dataclass(eq=False)
class Trainer:
    X: Matrix
    places: Indices  # of each row's class among all; 0 in regression
    kernel: named.Kernel
    build: Builder
    backend: Choice
    tol: float
    time_limit: float | None  # for each problem and C
    cache_size: float
    done: Callable[[int], object] = int  # is told how many more problems are solved
    gap_only: bool = False  # whether the reports' objectives go unread
    _stop: threading.Event = field(default_factory=threading.Event)

    def fit(self, problems: Problems, Cs: Sequence[float]) -> list[Fits]:
        """For each of the rising `Cs`. Each starts from the last."""
        results, backend = [Fits.empty(problems) for _ in Cs], chosen(self.backend)
        cache_bytes = self._run().cache_bytes
        is_named = self.kernel != "linear" and named.is_psd_by_construction(self.kernel)
        if not is_named or (backend and backend.identity != SMO_NAME):
            self._fit_batch(Batch(np.arange(len(problems)), False), Cs, results)
            return results
        counts = np.bincount(self.places[self._equal_rows.leaders], minlength=self.places.max() + 1)
        most_rows = most_cached_rows(cache_bytes, self._sample.X, len(problems) * len(Cs) > 1)
        jobs = batches(problems, self.places, counts, most_rows)
        try:
            side_by_side(lambda batch: self._fit_batch(batch, Cs, results), jobs, int(memory_limit() / cache_bytes))
        except BaseException:  # Ctrl-C reaches this thread only
            self._stop.set()
            raise
        return results

    def _run(self, problems: int = 1, spent: float = 0.0) -> Run:
        run = new_run(self.tol, self.time_limit, solver_options={"cache_size": self.cache_size})
        run.stop = self._stop
        run.extend((problems - 1) * (self.time_limit or 0.0) - spent)
        return run

    @cached_property
    def _sample(self) -> Sample:
        return Sample.of(self.X, self.kernel).validated()

    @cached_property
    def _equal_rows(self) -> EqualRows:
        return EqualRows.of(self._sample.X)

    def _fit_batch(self, batch: Batch, Cs: Sequence[float], results: list[Fits]) -> None:
        spent = self._fit_stack(batch.problems, Cs, results) if batch.fits_cache else []
        for k in batch.problems:
            if any(fits.reports[k] is None for fits in results) and not self._stop.is_set():
                self._fit_alone(k, Cs, results, spent)

    def _stack(self, problems: Problems) -> Stack:
        """Its cache has each distinct row once, and those of a class next to each other."""
        sample, equal = self._sample, self._equal_rows
        groups, places = equal.groups[problems.rows], np.zeros(len(equal), np.intp)
        [used] = np.bincount(groups).nonzero()
        used = used[self.places[equal.leaders[used]].argsort(kind="stable")]
        places[used] = np.arange(len(used))
        cache = KernelCache(sample.embedding.take(equal.leaders[used]), entries(sample.X) / len(sample))
        return Stack.on(cache, self.kernel, places[groups], problems.sizes, len(equal) < len(sample))

    def _fit_stack(self, batch: Indices, Cs: Sequence[float], results: list[Fits]) -> list[float]:
        """Returns the seconds that each C took, for each problem."""
        problems, start, spent = results[0].problems.take(batch), None, []
        formulation = self.build(self._stack(problems), problems, self.kernel, Cs[0])
        for k, fits in enumerate(results):
            if not suits_cache(form := formulation.standard_form) or self._stop.is_set():
                break
            began = time.perf_counter()
            answer, reports = solve_together(form, self._run(len(batch)), start, self.gap_only)
            fits.put(batch, by_row(answer.alpha * form.signs, form.sample.multiplicity), answer.b, reports)
            spent.append((time.perf_counter() - began) / len(batch))
            self.done(sum(report is not None for report in reports))
            if k + 1 < len(Cs):  # an α at its bound grows with C. If none is, the optimum stays
                is_bounded = form.sample.parts.sum(1.0 * (answer.alpha >= form.loss_of().upper)) > 0
                start = answer.alpha * form.sample.parts.spread(np.where(is_bounded, Cs[k + 1] / Cs[k], 1.0))
                formulation = replace(formulation, C=Cs[k + 1])
        return spent

    def _fit_alone(self, k: int, Cs: Sequence[float], results: list[Fits], spent: list[float]) -> None:
        """Problem k, at each C that has no report yet: from what its stack reached, or else from the last C."""
        X, only = self.X, np.array([k])
        if len((problem := results[0].problems.take(only)).rows) < X.shape[0]:
            X = X[problem.rows][:, problem.rows] if self.kernel == "precomputed" else X[problem.rows]
        first = self.build(X, problem, self.kernel, Cs[0]).fixed()
        signs = 1.0 if first.classes is None else first.y
        last: Any = None
        for step, fits in enumerate(results):
            if fits.reports[k] is not None:
                continue
            formulation, reached = replace(first, C=Cs[step]) if step else first, fits.take(only)
            point, run = last, self._run()
            if step < len(spent):
                point, run = Point(b=reached.offsets, alpha=signs * reached.coefficients), self._run(spent=spent[step])
            start = starting_point(formulation.standard_form, point, formulation.standard_point)
            last = deliver(solved(formulation, self.backend, run, start), strict=False)
            fits.put(only, signs * last.alpha, last.b, [last.report])
            fits.w[k] = last.w
            self.done(1)
