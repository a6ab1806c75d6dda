"""The state of one solve in progress: its options, its clock, and the record of what has run."""

import math
import threading
import time
from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any, Self

DEFAULT_CACHE_MB = 500
# The accuracies that a back end may be asked for, each in the back end's own measure. At finer accuracies, solvers only
# run into their iteration limits.
ACCURACIES = tuple(float(f"1e-{digits}") for digits in range(1, 14))
EITHER_SIDE = "either side"  # the `Call.posed` of native methods, which work on the primal and the dual at once


@dataclass(frozen=True)
class Step:
    """One stage of a solve, as listed in `Solution.steps`.

    Attributes
    ----------
    name : str
        What ran: a back end, or a stage such as "locate", "polish" or "check".
    seconds : float
        The time that the stage took.
    gap : float or None
        The relative duality gap after the stage, on the rows that it worked on. None if it was not measured.

    Examples
    --------
    >>> import svm_cvx as sc
    >>> solution = sc.soft_margin_primal([[0.0], [2.0]], [-1, 1]).solve()
    >>> solution.steps[-1].name
    'check'
    """

    name: str
    seconds: float
    gap: float | None


@dataclass(frozen=True)
class Call:
    """One call of a back end, as the back end itself reports it."""

    posed: str  # which problem the back end was given
    status: str | None
    solve_seconds: float
    compile_seconds: float = 0.0
    options: Mapping[str, Any] = field(default_factory=dict)
    can_tighten: bool = False  # whether asking for more accuracy could change the back end's answer


class Run:
    """The options, the clock and the record of one solve. The clock starts when the run is made.

    `tol` is the relative gap that the checker requires. `raw` forbids the polish. `options` go to a general solver.
    """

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
        self.accuracy = accuracy  # if set, a back end stops at this accuracy, whatever the checker says
        self.options = dict(options or {})
        self.cache_mb = cache_mb  # the size of the cache of kernel values
        self.cache_bytes = 1e6 * cache_mb
        self.steps: list[Step] = []
        self.calls: list[Call] = []
        self.iterations: dict[str, int] = {}  # the count for each method
        self.iterations_left = math.inf  # shared by all native methods
        self.needs_support = True  # if so, methods go on to round-off, where α has the optimum's zeros
        self.reserved = 0.0  # seconds that are kept back for the last check
        self.stop: threading.Event | None = None  # another thread can set this event to end the run
        self._lap = time.perf_counter()  # when the last step ended
        self._deadline = self._lap + self.time_limit
        self._bar = None
        if progress:
            from tqdm import tqdm

            # The bar fills as the gap falls from 1 to tol, on a logarithmic scale.
            self._bar = tqdm(total=1.0, miniters=0, bar_format="{bar:20} {elapsed} {desc}")

    @property
    def seconds_left(self) -> float:
        return self._deadline - self.reserved - time.perf_counter()

    @property
    def expired(self) -> bool:
        """Whether the time or the iterations have run out, or another thread has asked the run to stop."""
        return self.seconds_left <= 0 or self.iterations_left <= 0 or bool(self.stop and self.stop.is_set())

    @property
    def has_stopped_as_asked(self) -> bool:
        """Whether the last back end stopped at `accuracy`. If so, a point that is not certified is no failure."""
        return bool(self.accuracy and self.calls and self.calls[-1].can_tighten)

    def extend(self, seconds: float) -> None:
        """Move the deadline by this many seconds, which may be negative."""
        self._deadline += seconds

    def accuracies(self, first: float) -> list[float]:
        """Return the accuracies to ask of a back end, in turn, until the checker accepts its answer."""
        if self.accuracy:
            return [self.accuracy]
        return [max(first, ACCURACIES[-1]), *(each for each in ACCURACIES if each < first / 2)]

    def with_accuracy(self, accuracy: float) -> Self:
        """Return a copy of the run with this accuracy. It has the same deadline, and shares the lists of the record."""
        run = copy(self)
        run.accuracy = accuracy
        return run

    def count(self, method: str, iterations: int = 1, is_native: bool = True) -> None:
        """Record iterations of this method. Only those of native methods count against `iterations_left`."""
        self.iterations[method] = self.iterations.get(method, 0) + iterations
        if is_native:
            self.iterations_left -= iterations

    def allowed(self, iterations: float) -> int:
        """Return `iterations`, capped at the number that the run has left."""
        return int(min(iterations, max(self.iterations_left, 0)))

    def record_gap(self, gap: float) -> None:
        """Record the gap after the last step."""
        self.steps[-1] = replace(self.steps[-1], gap=gap)

    def record_step(self, name: str, gap: float | None = None) -> None:
        """Record that the time since the last step went to `name`."""
        now = time.perf_counter()
        self.steps.append(Step(name, now - self._lap, gap))
        self._lap = now
        self.show(name, gap)

    def show(self, name: str, gap: float | None = None) -> None:
        """Update the progress bar, if there is one."""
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
