"""Using every core, a tile to a thread.

BLAS is held to one thread meanwhile. Its own threads slow the many small products here several times
over, and without them a result does not depend on the number of cores.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")


class _Blas:
    """The limit is global to the process, so the first caller in sets it and the last one out lifts it."""

    def __init__(self) -> None:
        self.controller = ThreadpoolController().select(user_api="blas")
        self.lock = threading.Lock()
        self.callers = 0
        self.limit: Any = None
        self.cores = 1

    def enter(self) -> None:
        with self.lock:
            if self.callers == 0:
                # Obey whoever has limited BLAS already: OMP_NUM_THREADS, or joblib in its workers.
                counts = [library.num_threads for library in self.controller.lib_controllers]
                self.cores = max(counts, default=os.cpu_count() or 1)
                self.limit = self.controller.limit(limits=1)
                self._release()
            self.callers += 1

    def leave(self) -> None:
        with self.lock:
            self.callers -= 1
            if self.callers == 0:
                self.limit.restore_original_limits()
                self._release()

    def _release(self) -> None:
        """threadpoolctl ignores other threads until the one that set a limit has left a `with` block."""
        with self.controller.limit():
            pass


_blas = cache(_Blas)
_creating = threading.Lock()


@contextmanager
def serial_blas() -> Iterator[int]:
    """Hold BLAS to one thread, and give the number of cores that are ours to use instead."""
    with _creating:
        blas = _blas()
    blas.enter()
    try:
        yield blas.cores
    finally:
        blas.leave()


@cache
def _pool(cores: int, process: int) -> ThreadPoolExecutor:
    # Keyed by process, because a fork inherits the pool without its threads.
    return ThreadPoolExecutor(cores, thread_name_prefix=__name__)


def in_parallel(task: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`map`, in order. Only a few tasks run ahead, which bounds memory and lets Ctrl-C act at once."""
    items = list(items)
    if len(items) == 1 or threading.current_thread().name.startswith(__name__):
        yield from map(task, items)
        return
    with serial_blas() as cores:
        pool = _pool(cores, os.getpid())
        guarded = np.errstate(**np.geterr())(task)
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(pool.submit(guarded, item))
            if len(pending) > 4 * cores:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
