"""Thread pools that spread tasks over the cores.

BLAS is limited to one thread meanwhile. Its own threads would make the many small products here several times slower,
and without them a result does not depend on the number of cores.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from contextlib import contextmanager, nullcontext, suppress
from functools import cache, partial
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import LibController, ThreadpoolController

from svm_cvx.base.arrays import Indices, Vector
from svm_cvx.base.forks import guard_forks
from svm_cvx.base.process import SharedChange, Undo

Item = TypeVar("Item")
Result = TypeVar("Result")

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "VECLIB_MAXIMUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
# The least work, in nanoseconds, that gets a thread of its own. It is several times what it takes to wake a thread on a
# busy machine.
_WORTH_A_THREAD = 4_000_000
_TASKS_PER_CORE = 3  # several tasks balance the load better, since their costs are only estimates
_THREAD = threading.local()


class _Blas:
    """The loaded BLAS libraries, split by whether a limit on their threads applies per thread or to the process."""

    def __init__(self) -> None:
        self.all = ThreadpoolController().select(user_api="blas")
        self.per_thread = self.all.select(internal_api="mkl", threading_layer="openmp")  # matches either condition
        self.shared = [lib for lib in self.all.lib_controllers if lib not in self.per_thread.lib_controllers]
        self.no_limit = self.all.select(filepath=[]).limit()  # on no library
        self.cores = 1

    def limit_shared(self) -> Undo:
        """Limit the process-wide libraries to one thread, and return the function that lifts the limit."""
        counts = {library: library.num_threads for library in self.all.lib_controllers}
        self.cores = _allowed_cores(list(counts.values()))
        self._set_shared(dict.fromkeys(self.shared, 1))
        return partial(self._set_shared, counts)

    def _set_shared(self, counts: dict[LibController, int]) -> None:
        """Set the libraries one by one, since threadpoolctl's `limit` would take a twentieth of a small fit."""
        with self.no_limit:  # until a `with` block has been left, threadpoolctl ignores the calls of other threads
            for library in self.shared:
                library.set_num_threads(counts[library])


def _allowed_cores(blas_counts: list[int]) -> int:
    """Return how many cores may be used, given the BLAS libraries' thread counts.

    A limit on BLAS, such as joblib sets in its workers, applies here too. If no BLAS library was found, the usual
    environment variables set the limit.
    """
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if blas_counts:
        return min(cores, max(blas_counts))
    settings = (os.environ.get(name, "").partition(",")[0].strip() for name in _THREAD_VARIABLES)
    return min([cores, *(int(setting) for setting in settings if setting.isdecimal() and int(setting) > 0)])


# A fork runs its hooks in reverse order. This one is registered first, so that its wait comes last.
guard_forks()
_blas = cache(_Blas)
_SHARED_LIMIT = SharedChange(lambda: _blas().limit_shared())


@contextmanager
def serial_blas() -> Iterator[int]:
    """Limit BLAS to one thread, and yield the number of cores that the package's own threads may use instead."""
    per_thread = _blas().per_thread
    with _SHARED_LIMIT.held(), per_thread.limit(limits=1) if per_thread.lib_controllers else nullcontext():
        yield _blas().cores


@cache
def _pool(cores: int, process: int) -> futures.Executor:
    # Keyed by process, because a fork inherits the pool without its threads.
    return futures.ThreadPoolExecutor(cores, thread_name_prefix=__name__)


class _Queue:
    """Tasks that wait for a thread. The caller works on them, and so do up to `helpers` threads of the pool.

    The caller never waits for a task that has not begun. So a helper that wakes late, or never, delays nothing.
    """

    def __init__(self, cores: int, helpers: int) -> None:
        self.waiting: deque[tuple[futures.Future[Any], Callable[[], object]]] = deque()
        self._pool = _pool(cores, os.getpid())
        self._most_helpers = helpers
        self._helpers: list[futures.Future[None]] = []
        self._error_state = np.geterr()  # NumPy keeps it per thread

    def add(self, task: Callable[[], Result]) -> futures.Future[Result]:
        future: futures.Future[Result] = futures.Future()
        self.waiting.append((future, task))
        return future

    def result_of(self, future: futures.Future[Result]) -> Result:
        """Work on the waiting tasks until this one is done, and return its result."""
        self._call_helpers()
        if not future.done():
            with serial_blas():  # spares setting and lifting the limit for each task
                self._work(until=future.done)
        return future.result()

    def _call_helpers(self) -> None:
        self._helpers = [helper for helper in self._helpers if not helper.done()]
        with suppress(RuntimeError):  # once the main thread has ended, Python lets no pool accept work
            while len(self._helpers) < min(self._most_helpers, len(self.waiting) - 1):
                self._helpers.append(self._pool.submit(self._help))

    def _help(self) -> None:
        with np.errstate(**self._error_state):
            self._work(until=lambda: False)

    def _work(self, until: Callable[[], bool]) -> None:
        _THREAD.is_in_task = True
        try:
            while not until() and self._run_next():
                pass
        finally:
            _THREAD.is_in_task = False

    def _run_next(self) -> bool:
        """Run the task that has waited longest. Return whether there was one."""
        try:
            future, task = self.waiting.popleft()
        except IndexError:
            return False
        try:
            with serial_blas():  # is left before the result is handed over, so the last result finds the limit lifted
                result = task()
        except BaseException as error:
            future.set_exception(error)
            if not isinstance(error, Exception):  # Ctrl-C must not wait for the earlier tasks
                raise
        else:
            future.set_result(result)
        return True


def in_parallel(task: Callable[[Item], Result], items: Iterable[Item], most: int | None = None) -> Iterator[Result]:
    """Yield task(item) for each item, in order, using at most `most` threads, of which the caller's is one.

    Only a few tasks run ahead of the consumer, which bounds the memory and lets Ctrl-C act at once.
    """
    items = list(items)
    if len(items) == 1 or getattr(_THREAD, "is_in_task", False):  # within a task, the other cores are busy
        yield from map(task, items)
        return
    # The limit on BLAS is not held across a yield, because a generator that an error leaves unfinished would keep it.
    with serial_blas() as cores:
        queue = _Queue(cores, min(cores, most or cores) - 1)
    pending: deque[futures.Future[Result]] = deque()
    try:
        for item in items:
            pending.append(queue.add(partial(task, item)))
            if len(pending) > 4 * cores:
                yield queue.result_of(pending.popleft())
        while pending:
            yield queue.result_of(pending.popleft())
    finally:
        queue.waiting.clear()


def side_by_side(task: Callable[[Item], object], items: list[Item], most: int) -> None:
    """Run tasks that can each use several cores themselves, on at most `most` threads.

    If there are enough tasks to fill most of the cores, each task gets one core. Otherwise they run one after another.
    """
    with serial_blas() as cores:
        fills_cores = min(len(items), most) >= cores / 2 + 1
        results = in_parallel(task, items, most) if fills_cores else map(task, items)
        deque(results, maxlen=0)  # runs the tasks, and discards their results


def over_subsets(task: Callable[[Indices], object], items: Indices, costs: Vector) -> None:
    """Run a task that releases the GIL on subsets of the items, in parallel. `costs` are roughly in nanoseconds."""
    total = costs.sum() if len(items) > 1 else 0
    if total < _WORTH_A_THREAD:
        task(items)
        return
    with serial_blas() as cores:
        count = int(min(_TASKS_PER_CORE * cores, len(items), 1 + total // _WORTH_A_THREAD))
        # Dealing the items out in order of falling cost gives the subsets about equal totals.
        order = items[np.argsort(-costs)]
        deque(in_parallel(task, [order[k::count].copy() for k in range(count)]), maxlen=0)
