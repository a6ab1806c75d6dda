"""Handing the problems of a fit or a search to `solve_many`, and keeping what a model needs of their results."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import sparse

from svm_cvx import core
from svm_cvx.backends.dual.block import most_cached_rows
from svm_cvx.backends.dual.pacing import SMO_NAME
from svm_cvx.backends.protocol import Backend
from svm_cvx.base.arrays import Indices, Matrix, Vector, dense, entries, entries_per_row
from svm_cvx.base.limits import memory_limit
from svm_cvx.base.run import DEFAULT_CACHE_MB, Run
from svm_cvx.base.warning import warn
from svm_cvx.data.duplicates import EqualRows
from svm_cvx.data.terms import by_row
from svm_cvx.data.validation import require_finite
from svm_cvx.estimator.batches import Grouping, cache_groups, is_small_linear, needs_pilot, overlaps_little
from svm_cvx.estimator.problems import Credit, Fits, Problems
from svm_cvx.explain.boundary import boundary_error, error_at_optimum
from svm_cvx.explain.far_rows import far_rows_warning
from svm_cvx.formulations.one_class import OneClass
from svm_cvx.kernels import named
from svm_cvx.kernels.cache import CachedRows, KernelCache
from svm_cvx.kernels.embedding import Embedding
from svm_cvx.kernels.polynomial import LinearRows
from svm_cvx.prediction.predictors import Detector
from svm_cvx.recipes import score_factor
from svm_cvx.reduction.protocol import Reduction
from svm_cvx.solving.many import Batch, JointResult, solve_many
from svm_cvx.solving.options import new_run
from svm_cvx.solving.result import Result, Status
from svm_cvx.standard.joint import JointSample
from svm_cvx.standard.sample import Sample

Builder = Callable[[Any, Problems, named.Kernel, float], Reduction]  # takes the rows, the problems, the kernel and C

_INNER_PRODUCT = named.Polynomial(1, 1.0, 0.0)  # the linear kernel, in a form that is checked through α and has no w
_JOINT_CREDIT = Credit(Status.OPTIMAL, SMO_NAME)  # a problem that a joint solve leaves uncertified is solved again
_NOISE_AT_ZERO = 1e-6  # relative to (Σαᵢ‖xᵢ‖)²: a bound on the scores of a fit in which the checker finds w = 0
_ENTRIES_WORTH_A_THREAD = 200_000  # a linear problem with fewer spends its time in Python, where threads take turns
_BYTES_PER_ENTRY = 64  # the memory that the solve of a linear problem may take, for each entry of X


@dataclass(eq=False)
class Trainer:
    """Solves problems on the rows of one X, with one kernel and one set of solver options."""

    X: Matrix
    class_indices: Indices  # each row's class; 0 in regression
    kernel: named.Kernel
    build: Builder
    choose: Callable[[Result], Result]  # picks among the optima of a problem that is solved alone
    where: Callable[[Problems], str]  # names a problem in a warning
    backend: Backend | None
    tol: float
    time_limit: float | None  # for each problem and C
    max_iter: float  # for each problem and C
    cache_size: float = DEFAULT_CACHE_MB
    done: Callable[[int], object] = int  # is called with the number of newly solved problems; `int` does nothing
    gap_only: bool = False  # whether the caller reads only the reports' gaps, and not their objectives
    stop: threading.Event | None = None  # another thread sets it to end the fit early
    may_solve_jointly: bool = False
    needs_support: bool = True  # whether the caller needs to know which α are exactly 0
    warns: bool = True  # whether to warn of an optimum that is certified and yet likely to be of no use

    def fit(self, problems: Problems, Cs: Sequence[float]) -> list[Fits]:
        """Solve every problem at each of the `Cs`, which rise, and return the answers for each C."""
        path = [Fits.empty(problems) for _ in Cs]
        groups, bytes_each = self._groups(problems, len(Cs))
        alone = partial(self._reduction_alone, problems, Cs[0])
        joint = partial(self._joint_reduction, problems, Cs[0])
        batches = [
            Batch(members, alone, partial(joint, members) if fits_cache else None) for members, fits_cache in groups
        ]

        def receive(step: int, members: Indices, result: Result | JointResult) -> None:
            if isinstance(result, JointResult):
                self._keep_joint(path[step], members, result)
            else:
                self._keep(path[step], members, result)

        most_threads = int(memory_limit() / bytes_each) if len(batches) > 1 else 1
        solve_many(
            batches,
            Cs,
            self.backend,
            self._run,
            receive,
            stop=self.stop,
            most_threads=most_threads,
            gap_only=self.gap_only,
        )
        return path

    def _run(self) -> Run:
        run = new_run(self.tol, self.time_limit, solver_options={"cache_size": self.cache_size})
        run.iterations_left = self.max_iter
        run.needs_support = self.needs_support
        return run

    # Forming the batches and their reductions.

    def _groups(self, problems: Problems, steps: int) -> tuple[list[Grouping], float]:
        """Return the problems of each batch, and the bytes that a batch may take. `steps` counts the values of C."""
        everything = np.arange(len(problems))
        is_linear = self.kernel == "linear"
        is_one_pair = len(problems) * steps == 1 and self.class_indices.any()
        is_joint = self._can_solve_jointly
        if is_joint and is_linear and is_one_pair and needs_pilot(self.X, problems):
            if overlaps_little(self.X, problems):  # `smo` then needs few kernel rows, so the cache need not hold all
                return [Grouping(everything, True)], self._cache_bytes
        elif is_joint and (not is_linear or is_small_linear(self.X, problems)):
            # Equal rows of one class merge into one term. In regression their targets keep them apart.
            distinct = self._equal_rows.leaders if self.class_indices.any() else slice(None)
            counts = np.bincount(self.class_indices[distinct], minlength=self.class_indices.max() + 1)
            most_rows = most_cached_rows(self._cache_bytes, self._sample.X, len(problems) * steps > 1)
            return cache_groups(problems, self.class_indices, counts, most_rows), self._cache_bytes
        if is_linear and (self.backend is None or self.backend.is_native):
            size = entries(self.X) * problems.sizes.mean() / self.X.shape[0]
            groups = everything[:, None] if size > _ENTRIES_WORTH_A_THREAD else [everything]
            return [Grouping(members, False) for members in groups], 1 + _BYTES_PER_ENTRY * size
        return [Grouping(everything, False)], self._cache_bytes

    @property
    def _can_solve_jointly(self) -> bool:
        is_allowed = self.may_solve_jointly and (self.backend is None or self.backend.identity == SMO_NAME)
        return bool(is_allowed and core.loops and named.is_psd_by_construction(self.kernel))

    @cached_property
    def _cache_bytes(self) -> float:
        return self._run().cache_bytes

    def _reduction_alone(self, problems: Problems, C: float, number: int) -> Reduction:
        """Return the reduction of the problem with this index, to be solved by itself."""
        X = self.X
        problem = problems.take(np.array([number]))
        has_all_rows = len(problem.rows) == X.shape[0]
        if self.kernel != "linear" and named.is_psd_by_construction(self.kernel):  # the sample spares a copy
            X = self._sample if has_all_rows else self._sample.take(problem.rows)
        elif not has_all_rows:
            X = X[problem.rows][:, problem.rows] if self.kernel == "precomputed" else X[problem.rows]
        elif self.kernel == "linear" and len(problems) > 1:
            X = self._linear_sample
        return self.build(X, problem, self.kernel, C).fixed()

    def _joint_reduction(self, problems: Problems, C: float, members: Indices) -> Reduction:
        """Return one reduction for all these problems, on a kernel cache that has each distinct row once.

        For several problems, the rows of a class lie next to each other in the cache.
        """
        problems = problems.take(members)
        sample = self._sample
        equal = self._equal_rows
        groups = equal.groups[problems.rows]
        [used] = np.bincount(groups).nonzero()
        if len(problems) > 1:
            used = used[self.class_indices[equal.leaders[used]].argsort(kind="stable")]
        cache_positions = np.zeros(len(equal), np.intp)
        cache_positions[used] = np.arange(len(used))
        most_bytes = self._cache_bytes / 2  # the other half is for a working set
        cache = KernelCache(self._embedding.take(equal.leaders[used]), entries_per_row(sample.X), most_bytes)
        joint = JointSample.on(
            cache,
            _INNER_PRODUCT if sample.is_linear else self.kernel,
            cache_positions[groups],
            problems.sizes,
            len(equal) < len(sample),
        )
        return self.build(joint, problems, self.kernel, C)

    @cached_property
    def _sample(self) -> Sample:
        """The sample of all rows. Each problem that is solved alone validates its own part."""
        return Sample.of(self.X, self.kernel, may_change=False)

    @cached_property
    def _embedding(self) -> Embedding:
        """All rows, validated, for the kernel caches of joint solves."""
        sample = self._sample
        if not sample.is_linear:
            return sample.validated().embedding
        require_finite(sample.X)
        return LinearRows.of(sample.X)

    @cached_property
    def _linear_sample(self) -> Sample:
        """The sample that all linear problems on every row share, so that X is copied and measured only once."""
        sample = Sample.of(self.X, "linear")
        return replace(sample, column_norms=sample.rows.column_norms)

    @cached_property
    def _equal_rows(self) -> EqualRows:
        return EqualRows.of(self._sample.X)

    # Storing the results.

    def _keep_joint(self, fits: Fits, members: Indices, result: JointResult) -> None:
        form = result.reduction.standard_form
        answer = result.answer
        sample = form.sample.single
        factors = score_factor(result.reduction, answer)
        coefficients = by_row(answer.alpha * form.signs, form.sample.multiplicity) * sample.segments.spread(factors)
        fits.put(members, coefficients, factors * answer.b, result.verdict.reports)
        fits.is_certified[members] = result.is_final
        if self.kernel == "linear":
            assert sample.cached is not None
            fits.w[members] = np.fromiter(_weights_of(sample.cached, coefficients), object, len(members))
        fits.iterations[members] = result.iterations
        fits.credits[members] = _JOINT_CREDIT
        if isinstance(result.reduction, OneClass) and result.is_final.all():
            self._keep_boundary(fits, members, result.reduction, result)
        self.done(int(np.count_nonzero(result.is_final)))

    def _keep_boundary(self, fits: Fits, members: Indices, problem: OneClass, result: JointResult) -> None:
        """Store how precisely a one-class model's boundary is known, and warn if far rows distort the model."""
        point = problem.standard_form, result.answer, result.verdict.measured
        fits.resolutions[members] = error_at_optimum(*point)
        if self.kernel != "linear":
            [support] = result.answer.alpha.nonzero()
            message = far_rows_warning(*point, support, problem.nu, fits.problems.rows)
            if message:
                warn(message)

    def _keep(self, fits: Fits, only: Indices, result: Result) -> None:
        """Store the result of a problem that was solved alone. `only` holds its index."""
        [k] = only
        problem = fits.problems.take(only)
        if self.warns:
            result.warn_if_misleading(self.where(problem), problem.rows)
        kept = self.choose(result)
        found = kept.values.scorer
        factor = 1.0 if kept.is_conic else score_factor(kept.reduction, kept.verdict.answer)
        signs = 1.0 if found.classes is None else found.y
        fits.put(only, factor * signs * _alpha_of(kept), factor * found.b, [kept.report])
        fits.is_certified[k] = kept.report.ok
        fits.w[k] = None if found.w is None else factor * found.w
        if result.values.scorer.only_proves_zero:
            # The model keeps α for its attributes, but its scores are only round-off.
            fits.resolutions[k] = factor * _NOISE_AT_ZERO * result.verdict.measured.sum_of_norms**2
        elif found.predictor_type is Detector:
            fits.resolutions[k] = boundary_error(found.form, found.verdict, found.only_proves_zero)
        fits.iterations[k] += sum(result.iterations.values())
        fits.credits[k] = Credit(result.status, result.provenance.backend, result.provenance.finished_by)
        self.done(1)


def _weights_of(rows: CachedRows, coefficients: Vector) -> Vector:
    """Return Σ coefficientᵢ·xᵢ for each problem, as the rows of a matrix."""
    embedding = rows.cache.embedding
    assert isinstance(embedding, LinearRows) and embedding.prepared is not None
    if rows.segments.count == 1:  # making a sparse matrix would take longer than the product
        return (coefficients @ embedding.prepared[rows.rows])[None]
    by_problem = sparse.csr_array((coefficients, rows.rows, rows.bounds), (len(rows.bounds) - 1, len(embedding)))
    return dense(by_problem @ embedding.prepared)


def _alpha_of(result: Result) -> Vector:
    """Return α with exact zeros outside the support, which a conic solver does not leave and `support_` needs."""
    alpha = result.values.alpha
    if not result.is_conic:
        return alpha
    return np.where(np.isin(np.arange(len(alpha)), result.values.support), alpha, 0.0)
