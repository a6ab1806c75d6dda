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
from svm_cvx.base.arrays import Indices, Matrix, Vector, entries
from svm_cvx.base.limits import memory_limit
from svm_cvx.base.run import DEFAULT_CACHE_MB, Run
from svm_cvx.base.threads import side_by_side
from svm_cvx.data.duplicates import EqualRows
from svm_cvx.data.terms import by_row
from svm_cvx.estimator.batches import Batch, batches
from svm_cvx.estimator.problems import Credit, Fits, Problems
from svm_cvx.formulations.base import Formulation, solved
from svm_cvx.formulations.one_class import OneClassSolution
from svm_cvx.formulations.recipes import score_factor
from svm_cvx.formulations.warm_start import starting_point
from svm_cvx.kernels import named
from svm_cvx.kernels.cache import KernelCache
from svm_cvx.solution import Solution, deliver, only_proves_zero, outcome_of, predictor_of
from svm_cvx.solving.options import new_run
from svm_cvx.solving.outcome import Status
from svm_cvx.solving.together import solve_together
from svm_cvx.standard.points import Point
from svm_cvx.standard.sample import Sample
from svm_cvx.standard.stack import Stack

Builder = Callable[[Any, Problems, named.Kernel, float], Formulation]  # from their rows, the kernel and C

_BY_STACK = Credit(Status.OPTIMAL, SMO_NAME)  # a stack's report counts only if it certifies
_NOISE_AT_ZERO = 1e-6  # relative to (Σαᵢ‖xᵢ‖)²: a bound on the scores of a fit in which the checker finds w = 0
_WORTH_A_CORE = 200_000  # entries of a linear problem: a smaller one is mostly Python, which one thread runs at a time
_BYTES_AN_ENTRY = 64  # in the copies that its solve may make


@dataclass(eq=False)
class Trainer:
    X: Matrix
    places: Indices  # of each row's class among all; 0 in regression
    kernel: named.Kernel
    build: Builder
    choose: Callable[[Solution], Solution]  # among the optima of a problem that is solved alone
    where: Callable[[Problems], str]  # for a warning about one
    backend: Choice
    tol: float
    time_limit: float | None  # for each problem and C
    max_iter: float  # likewise
    cache_size: float = DEFAULT_CACHE_MB
    done: Callable[[int], object] = int  # is told how many more problems are solved
    gap_only: bool = False  # whether the reports' objectives go unread
    needs_support: bool = True  # whether the zeros of α matter
    _stop: threading.Event = field(default_factory=threading.Event, init=False)

    def fit(self, problems: Problems, Cs: Sequence[float]) -> list[Fits]:
        """For each of the rising `Cs`. Each starts from the last."""
        results, (jobs, bytes_each) = [Fits.empty(problems) for _ in Cs], self._batches(problems, len(Cs))
        try:
            side_by_side(lambda batch: self._fit_batch(batch, Cs, results), jobs, int(memory_limit() / bytes_each))
        except BaseException:  # Ctrl-C reaches this thread only
            self._stop.set()
            raise
        return results

    def _batches(self, problems: Problems, steps: int) -> tuple[list[Batch], float]:
        """And the memory that each may take."""
        backend, cache_bytes, everything = chosen(self.backend), self._run().cache_bytes, np.arange(len(problems))
        if self.kernel == "linear" and (backend is None or backend.is_native):
            size = entries(self.X) * problems.sizes.mean() / self.X.shape[0]
            shares = everything[:, None] if size > _WORTH_A_CORE else [everything]
            return [Batch(share, False) for share in shares], 1 + _BYTES_AN_ENTRY * size
        if not named.is_psd_by_construction(self.kernel) or (backend and backend.identity != SMO_NAME):
            return [Batch(everything, False)], cache_bytes
        counts = np.bincount(self.places[self._equal_rows.leaders], minlength=self.places.max() + 1)
        most_rows = most_cached_rows(cache_bytes, self._sample.X, len(problems) * steps > 1)
        return batches(problems, self.places, counts, most_rows), cache_bytes

    def _run(self, problems: int = 1, spent: float = 0.0) -> Run:
        run = new_run(self.tol, self.time_limit, solver_options={"cache_size": self.cache_size})
        run.stop, run.iterations_left = self._stop, self.max_iter
        run.needs_support = self.needs_support
        run.extend((problems - 1) * (self.time_limit or 0.0) - spent)
        return run

    @cached_property
    def _sample(self) -> Sample:
        return Sample.of(self.X, self.kernel).validated()

    @cached_property
    def _linear_sample(self) -> Sample:
        """For all problems that have every row, so that it is copied and measured once."""
        sample = Sample.of(self.X, "linear")
        return replace(sample, extents=sample.rows.extents)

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
            answer, reports, steps = solve_together(form, self._run(len(batch)), start, self.gap_only)
            fits.put(batch, by_row(answer.alpha * form.signs, form.sample.multiplicity), answer.b, reports)
            fits.iterations[batch], fits.credits[batch] = steps, _BY_STACK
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
        elif self.kernel == "linear" and len(results[0].problems) > 1:
            X = self._linear_sample
        first = self.build(X, problem, self.kernel, Cs[0]).fixed()
        signs, where = 1.0 if first.classes is None else first.y, self.where(problem)
        last: Any = None
        for step, fits in enumerate(results):
            if fits.reports[k] is not None:
                continue
            formulation, reached = first, fits.take(only)
            if step and first.is_textbook:  # a copy keeps what was derived from the rows
                formulation = replace(first, C=Cs[step])
            elif step:  # C is a constant within a CVXPY problem
                formulation = self.build(X, problem, self.kernel, Cs[step]).fixed()
            point, run = last, self._run()
            if step < len(spent):
                point, run = Point(b=reached.offsets, alpha=signs * reached.coefficients), self._run(spent=spent[step])
            run.iterations_left -= reached.iterations[0]
            start = starting_point(formulation.standard_form, point, formulation.standard_point)
            last = deliver(solved(formulation, self.backend, run, start), strict=False, where=where, rows=problem.rows)
            factor = score_factor(kept := self.choose(last))
            fits.put(only, factor * signs * _alpha_of(kept), factor * kept.b, [kept.report])
            fits.w[k] = None if kept.w is None else factor * kept.w
            if only_proves_zero(last):  # the model keeps α for its attributes, but its scores are only round-off
                fits.resolutions[k] = factor * _NOISE_AT_ZERO * outcome_of(last).verdict.seen.reach ** 2
            elif isinstance(kept, OneClassSolution):
                fits.resolutions[k] = predictor_of(kept).resolution
            fits.iterations[k] += sum(outcome_of(last).iterations.values())
            fits.credits[k] = Credit(last.status, last.backend, last.finished_by)
            self.done(1)


def _alpha_of(solution: Solution) -> Vector:
    """One number for each row. A CVXPY problem's `alpha` may have two, so its multipliers serve instead."""
    if solution.formulation.is_textbook:
        return solution.alpha
    solution.unpack()
    duals = {name: constraint.dual_value for name, constraint in solution.formulation.constraints.items()}
    return duals["margin"] if "margin" in duals else duals["above"] - duals["below"]
