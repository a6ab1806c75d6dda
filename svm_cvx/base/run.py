"""One solve in progress: its goal, its clock, and the record of what has run."""

import math
import threading
import time
from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any, Self

DEFAULT_CACHE_MB = 500
# What a back end may be asked for, in its own measure. Given less, solvers only run into their iteration limits.
ACCURACIES = tuple(float(f"1e-{digits}") for digits in range(1, 14))
EITHER_SIDE = "either side"  # what our own methods are posed: they work on the primal and the dual at once


@dataclass(frozen=True)
class Step:
    """A stage of a solve. `gap` is the relative gap after it, on the rows it worked on, or None if unmeasured."""

    name: str
    seconds: float
    gap: float | None


@dataclass(frozen=True)
class Call:
    """One call of a back end, by its own account."""

    posed: str  # the problem that it got
    status: str | None
    solve_seconds: float
    compile_seconds: float = 0.0
    options: Mapping[str, Any] = field(default_factory=dict)
    can_tighten: bool = False  # whether asking it for more accuracy could change its answer


class Run:
    def __init__(
        self,
        tol: float,
        time_limit: float | None = None,
        raw: bool = False,
        progress: bool = False,
        options: Mapping[str, Any] | None = None,
        cache_mb: float = DEFAULT_CACHE_MB,
        accuracy: float | None = None,
    ) -> None:
        self.tol = tol
        self.time_limit = math.inf if time_limit is None else time_limit
        self.raw = raw
        self.accuracy = accuracy  # at which a back end stops, whatever the checker says
        self.options = dict(options or {})
        self.cache_mb, self.cache_bytes = cache_mb, 1e6 * cache_mb  # for kernel values
        self.steps: list[Step] = []
        self.calls: list[Call] = []
        self.iterations: dict[str, int] = {}  # by method
        self.iterations_left = math.inf  # for our own methods, all together
        self.needs_support = True  # if so, a method goes on to round-off, where the zeros of α are the optimum's
        self.reserved = 0.0  # seconds to leave for the last check
        self.stop: threading.Event | None = None  # by which another thread can end it
        self._lap = time.perf_counter()
        self._deadline = self._lap + self.time_limit
        self._bar = None
        if progress:
            from tqdm import tqdm

            # The bar fills by digits of the gap, from 1 down to tol.
            self._bar = tqdm(total=1.0, miniters=0, bar_format="{bar:20} {elapsed} {desc}")

    @property
    def seconds_left(self) -> float:
        return self._deadline - self.reserved - time.perf_counter()

    @property
    def expired(self) -> bool:
        return self.seconds_left <= 0 or self.iterations_left <= 0 or bool(self.stop and self.stop.is_set())

    @property
    def has_stopped_as_asked(self) -> bool:
        """Whether the last back end stopped at `accuracy`. If so, a point that is not certified is no failure."""
        return bool(self.accuracy and self.calls and self.calls[-1].can_tighten)

    def extend(self, seconds: float) -> None:
        self._deadline += seconds

    def accuracies(self, first: float) -> list[float]:
        """Return the accuracies to ask of a back end, in turn, until the checker accepts its answer."""
        if self.accuracy:
            return [self.accuracy]
        return [max(first, ACCURACIES[-1]), *(each for each in ACCURACIES if each < first / 2)]

    def at(self, accuracy: float) -> Self:
        """Return a run at this accuracy, with the same clock and record."""
        run = copy(self)
        run.accuracy = accuracy
        return run

    def count(self, method: str, iterations: int = 1, is_native: bool = True) -> None:
        self.iterations[method] = self.iterations.get(method, 0) + iterations
        if is_native:
            self.iterations_left -= iterations

    def allowed(self, iterations: float) -> int:
        """Return `iterations`, capped at the number that the run has left."""
        return int(min(iterations, max(self.iterations_left, 0)))

    def measured(self, gap: float) -> None:
        """Record the gap after the last step."""
        self.steps[-1] = replace(self.steps[-1], gap=gap)

    def finished(self, name: str, gap: float | None = None) -> None:
        """Record that the time since the last step went to `name`."""
        now = time.perf_counter()
        self.steps.append(Step(name, now - self._lap, gap))
        self._lap = now
        self.show(name, gap)

    def show(self, name: str, gap: float | None = None) -> None:
        if self._bar is None:
            return
        if gap is not None and gap < 1:
            digits = math.log(max(gap, self.tol)) / math.log(self.tol)
            self._bar.n = max(self._bar.n, digits)  # tqdm would stop redrawing a bar that has gone back
        self._bar.set_description_str(name if gap is None else f"{name}: gap {gap:.1e}", refresh=False)
        self._bar.update(0)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
