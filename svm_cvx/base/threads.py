"""Thread pools that spread tasks over the cores.

BLAS is limited to one thread meanwhile. Its own threads would make the many small products here several times slower,
and without them a result does not depend on the number of cores.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from contextlib import contextmanager, nullcontext
from functools import cache, partial
from typing import TypeVar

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


def _started(task: Callable[[Item], Result], item: Item, cores: int) -> Callable[[], Result]:
    """Submit the task to a pool, and return a function that waits for the task's result.

    Once the main thread has ended, Python lets no pool start or accept work. The returned function then runs the task
    itself.
    """
    try:
        return _pool(cores, os.getpid()).submit(task, item).result
    except RuntimeError as error:
        if "shutdown" not in str(error):
            raise
        return partial(task, item)


def in_parallel(task: Callable[[Item], Result], items: Iterable[Item], most: int | None = None) -> Iterator[Result]:
    """Yield task(item) for each item, in order, using at most `most` threads.

    Only a few tasks run ahead of the consumer, which bounds the memory and lets Ctrl-C act at once.
    """
    items = list(items)
    # A worker of the pool runs nested tasks itself, since waiting for other workers could deadlock.
    if len(items) == 1 or threading.current_thread().name.startswith(__name__):
        yield from map(task, items)
        return
    # Each task holds the BLAS limit itself, because a generator that an error leaves unfinished would never lift it.
    # Each task also takes over the caller's handling of floating-point errors, which NumPy keeps per thread.
    with serial_blas() as cores:
        with_error_state = np.errstate(**np.geterr())(task)
        guarded = serial_blas()(with_error_state)
    if cores == 1:
        yield from map(guarded, items)
        return
    pending: deque[Callable[[], Result]] = deque()  # each waits for a task's result when it is called
    for item in items:
        pending.append(_started(guarded, item, min(cores, most or cores)))
        if len(pending) > 4 * cores:
            yield pending.popleft()()
    while pending:
        yield pending.popleft()()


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
