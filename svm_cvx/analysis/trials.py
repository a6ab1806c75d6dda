"""One back end on one formulation, timed by a rule that is the same for all back ends.

Each back end measures its accuracy in its own way, so equal settings would give them unequal tasks. So with `raw=True`,
a back end is run from scratch at the accuracies 0.1, 0.01, …, and the first run that the checker certifies counts.
"""

import gc
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from statistics import fmean
from typing import Any

from svm_cvx.backends.protocol import Backend
from svm_cvx.base.errors import InfeasibleError, NotSeparableError, UnsupportedError
from svm_cvx.base.run import ACCURACIES, EITHER_SIDE, Call
from svm_cvx.reduction.protocol import Reduction
from svm_cvx.solving.options import new_run
from svm_cvx.solving.result import Result, Status
from svm_cvx.solving.routes import solve_by_route
from svm_cvx.solving.warm_start import WarmStart, starting_point

_TIMES = ("seconds", "compile_seconds", "solve_seconds")
_OUTCOMES = {
    UnsupportedError: "unsupported",
    NotSeparableError: "not_separable",
    InfeasibleError: "infeasible",
}
_NO_CALL = Call("", None, 0.0)  # for a solve whose answer was known before any back end ran


@dataclass(frozen=True)
class Trial:
    """One row of a comparison: how one back end did on one formulation.

    Attributes
    ----------
    formulation, backend : str
        Their names.
    status : str
        The solution's status, or else "unsupported", "not_separable" or "infeasible".
    seconds : float
        The time of the whole solve, including the check.
    gap, objective : float
        The relative duality gap and the objective; NaN if the back end gave no point.
    support_vectors : int or None
        The number of support vectors.
    message : str
        Any remark, such as the reason for a failure.
    finished_by, backend_gap, iterations
        As in `Solution`.
    posed : str
        The problem that the back end was given, such as "primal" or "lifted dual".
    compile_seconds, solve_seconds : float
        The parts of `seconds` spent on building the problem, and in the back end itself.
    solver_status : str or None
        The back end's own status.
    options : mapping
        The settings that the back end was given. As `solver_options` of a raw solve, they repeat the run.
    trace : tuple of (float, float)
        The seconds and the gap of each run, from the loosest accuracy on.
    """

    formulation: str
    backend: str
    status: str
    seconds: float
    gap: float = math.nan
    objective: float = math.nan
    support_vectors: int | None = None
    message: str = ""
    finished_by: str | None = None
    backend_gap: float = math.nan
    posed: str = ""
    iterations: int | None = None
    compile_seconds: float = math.nan
    solve_seconds: float = math.nan
    solver_status: str | None = None
    options: Mapping[str, Any] = field(default_factory=dict, hash=False)
    trace: tuple[tuple[float, float], ...] = ()


@dataclass(frozen=True)
class Competitor:
    """A back end, with its name in the table and all the options of its solves."""

    name: str
    backend: Backend | None
    options: dict[str, Any]  # the arguments of `new_run`
    warm_start: WarmStart

    def trial(self, name: str, form: Reduction, repeats: int) -> Trial:
        """Return the row for one problem. Only a certified run is repeated, since no other has a time to compare."""
        runs = []
        for accuracy in self._accuracies():
            row, can_tighten = self._run(name, form, accuracy)
            runs.append(row)
            if row.status in (Status.OPTIMAL, Status.TIME_LIMIT) or not can_tighten:
                break
        if row.status == Status.OPTIMAL:
            repeated = [self._run(name, form, accuracy)[0] for _ in range(repeats - 1)]
            row = _median([row, *repeated])
            runs[-1] = row
        elif row.status == Status.SOLVER_FAILED:  # show the last looser run that gave a point, if any did
            row = next((run for run in reversed(runs) if not math.isnan(run.gap)), row)
        return replace(row, trace=tuple((run.seconds, run.gap) for run in runs if math.isfinite(run.gap)))

    def _accuracies(self) -> Sequence[float | None]:
        given = self.options["solver_options"]
        if self.options["raw"] and "accuracy" not in given:
            return ACCURACIES
        return [given.get("accuracy")]

    def _solved(self, form: Reduction, options: dict[str, Any]) -> Result:
        fixed = form.fixed()
        start = starting_point(fixed, self.warm_start)
        result = solve_by_route(fixed, self.backend, new_run(**options), start)
        result.warn_if_misleading()
        return result

    def _run(self, name: str, form: Reduction, accuracy: float | None) -> tuple[Trial, bool]:
        """Solve once. Return the trial, and whether a finer accuracy could change the result."""
        options = self.options | {"solver_options": self.options["solver_options"] | {"accuracy": accuracy}}
        start = time.perf_counter()
        try:
            with _without_collection():
                result = self._solved(form, options)
                seconds = time.perf_counter() - start
        except Exception as error:  # a user's own back end may raise anything
            status = _OUTCOMES.get(type(error), str(Status.SOLVER_FAILED))
            message = str(error) if type(error) in _OUTCOMES else f"{self.name} raised {error!r}"
            seconds = time.perf_counter() - start
            posed = EITHER_SIDE if self.backend and self.backend.is_native and status != "unsupported" else ""
            return Trial(name, self.name, status, seconds, message=message, posed=posed), False
        calls = result.calls or (_NO_CALL,)
        last_call = calls[-1]
        make_row = partial(
            Trial,
            formulation=name,
            backend=self.name,
            status=str(result.status),
            seconds=seconds,
            posed=last_call.posed,
            iterations=result.iterations.get(result.provenance.backend),
            compile_seconds=sum(call.compile_seconds for call in calls),
            solve_seconds=sum(call.solve_seconds for call in calls),
            solver_status=last_call.status,
            options=dict(last_call.options),
        )
        if result.status == Status.SOLVER_FAILED:
            return make_row(message=result.report.notes[0]), last_call.can_tighten
        row = make_row(
            gap=result.report.gap,
            objective=result.values.objective,
            support_vectors=result.values.support_count,
            message=" ".join(result.values.notes),
            finished_by=result.provenance.finished_by,
            backend_gap=result.backend_gap,
        )
        return row, last_call.can_tighten


@contextmanager
def _without_collection() -> Iterator[None]:
    """Turn off garbage collection, as `timeit` does. A full collection can take longer than a small solve."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _median(runs: list[Trial]) -> Trial:
    """Return the median of repeated runs, or the first that failed.

    All three times come from the middle one or two runs by total time, so that the parts never exceed the whole.
    """
    failed = [run for run in runs if run.status != Status.OPTIMAL]
    if failed:
        return failed[0]
    middle = sorted(runs, key=lambda run: run.seconds)[(len(runs) - 1) // 2 : len(runs) // 2 + 1]
    times: dict[str, Any] = {name: fmean(getattr(run, name) for run in middle) for name in _TIMES}
    return replace(middle[0], **times)
