"""Using every core, a tile to a thread.

BLAS is held to one thread meanwhile. Its own threads slow the many small products here several times
over, and without them a result does not depend on the number of cores.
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
from threadpoolctl import ThreadpoolController

from svm_cvx.base.arrays import Indices, Vector
from svm_cvx.base.forks import guard_forks
from svm_cvx.base.process import SharedChange, Undo

Item = TypeVar("Item")
Result = TypeVar("Result")

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "VECLIB_MAXIMUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
_WORTH_A_THREAD = 4_000_000  # nanoseconds: several times what it takes to wake a thread on a busy machine
_TASKS_PER_CORE = 3  # several, since the costs are only estimates


class _Blas:
    """The BLAS libraries that are loaded: those with a limit for each thread, and those with one for the process."""

    def __init__(self) -> None:
        self.all = ThreadpoolController().select(user_api="blas")
        self.per_thread = self.all.select(internal_api="mkl", threading_layer="openmp")  # either
        shared = [library for library in self.all.lib_controllers if library not in self.per_thread.lib_controllers]
        self.shared = self.all.select(filepath=[library.filepath for library in shared])
        self.none = self.all.select(filepath=[])  # no library: a `with` block on it is cheap, and serves `_release`
        self.cores = 1

    def limit_shared(self) -> Undo:
        self.cores = _allowed_cores([library.num_threads for library in self.all.lib_controllers])
        limit = self.shared.limit(limits=1)
        self._release()

        def lift() -> None:
            limit.restore_original_limits()
            self._release()

        return lift

    def _release(self) -> None:
        """threadpoolctl ignores other threads until the one that set a limit has left a `with` block."""
        with self.none.limit():
            pass


def _allowed_cores(blas_counts: list[int]) -> int:
    """Obey whoever has limited BLAS, as joblib does in its workers; with no BLAS in sight, the usual variables."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if blas_counts:
        return min(cores, max(blas_counts))
    settings = (os.environ.get(name, "").partition(",")[0].strip() for name in _THREAD_VARIABLES)
    return min([cores, *(int(setting) for setting in settings if setting.isdecimal() and int(setting) > 0)])


guard_forks()  # first, so that its wait comes last: a fork runs such hooks in reverse
_blas = cache(_Blas)
_SHARED_LIMIT = SharedChange(lambda: _blas().limit_shared())


@contextmanager
def serial_blas() -> Iterator[int]:
    """Hold BLAS to one thread, and give the number of cores that are ours to use instead."""
    per_thread = _blas().per_thread
    with _SHARED_LIMIT.held(), per_thread.limit(limits=1) if per_thread.lib_controllers else nullcontext():
        yield _blas().cores


@cache
def _pool(cores: int, process: int) -> futures.Executor:
    # Keyed by process, because a fork inherits the pool without its threads.
    return futures.ThreadPoolExecutor(cores, thread_name_prefix=__name__)


def _started(task: Callable[[Item], Result], item: Item, cores: int) -> Callable[[], Result]:
    """Hand the task to a pool, and return what waits for its result.

    Once the main thread has ended, Python lets no pool start or take work. A thread that lives on then does its own.
    """
    try:
        return _pool(cores, os.getpid()).submit(task, item).result
    except RuntimeError as error:
        if "shutdown" not in str(error):
            raise
        return partial(task, item)


def in_parallel(task: Callable[[Item], Result], items: Iterable[Item], most: int | None = None) -> Iterator[Result]:
    """`map`, in order. Only a few tasks run ahead, which bounds memory and lets Ctrl-C act at once.

    `most` is a limit on the threads.
    """
    items = list(items)
    if len(items) == 1 or threading.current_thread().name.startswith(__name__):
        yield from map(task, items)
        return
    # Each task holds the limit itself: a generator that an error leaves unfinished would never lift it.
    with serial_blas() as cores:
        guarded = serial_blas()(np.errstate(**np.geterr())(task))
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
    """Run tasks that can use the cores themselves: each on one core if there are enough tasks, and else in turn."""
    with serial_blas() as cores:
        deque(in_parallel(task, items, most) if min(len(items), most) >= cores / 2 + 1 else map(task, items), maxlen=0)


def over_subsets(task: Callable[[Indices], object], items: Indices, costs: Vector) -> None:
    """Run a task that releases the GIL on subsets of the items, in parallel. The costs are roughly nanoseconds."""
    if len(items) < 2 or (total := costs.sum()) < _WORTH_A_THREAD:
        task(items)
        return
    with serial_blas() as cores:
        count = int(min(_TASKS_PER_CORE * cores, len(items), 1 + total // _WORTH_A_THREAD))
        order = items[np.argsort(-costs)]
        deque(in_parallel(task, [order[k::count].copy() for k in range(count)]), maxlen=0)
