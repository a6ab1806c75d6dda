"""Temporary changes to process-wide state, which are undone correctly despite other threads and forks."""

import ctypes
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

Undo: TypeAlias = Callable[[], object]


class SharedChange:
    """A change to the process that several threads can hold at once.

    The first thread to enter `held` calls `make`, which applies the change and returns a function that undoes it. The
    last thread to leave calls that function.
    """

    def __init__(self, make: Callable[[], Undo]) -> None:
        self._make = make
        self._lock = threading.RLock()
        self._holders: list[int] = []  # a thread's id, once for each `held` block that the thread is in
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(
                before=self._lock.acquire, after_in_parent=self._lock.release, after_in_child=self._drop_other_threads
            )

    @contextmanager
    def held(self) -> Iterator[None]:
        with self._lock:
            if not self._holders:
                self._undo = self._make()
            self._holders.append(threading.get_ident())
        try:
            yield
        finally:
            self._drop(threading.get_ident())

    @property
    def is_held_by_this_thread(self) -> bool:
        return threading.get_ident() in self._holders

    def _drop(self, thread: int) -> None:
        with self._lock:
            self._holders.remove(thread)
            if not self._holders:
                self._undo()

    def _drop_other_threads(self) -> None:
        """In a forked child, release the holds of the other threads, which do not exist there and will never leave."""
        self._lock.release()
        for thread in [thread for thread in self._holders if thread != threading.get_ident()]:
            self._drop(thread)


def _filter_stdout() -> Undo:
    """Make standard output drop what muted threads write, and return the function that undoes this.

    The stream's `write` is shadowed, since replacing `sys.stdout` would race with any other thread that redirects it.
    """
    attributes = getattr(sys.stdout, "__dict__", {})
    write = getattr(sys.stdout, "write", len)
    was_shadowed = "write" in attributes
    attributes["write"] = lambda text: len(text) if _MUTE.is_held_by_this_thread else write(text)

    def undo() -> None:
        if was_shadowed:
            attributes["write"] = write
        else:
            attributes.pop("write", None)

    return undo


def _note_interrupt_handler() -> Undo:
    """Return a function that restores the current handler of Ctrl-C."""
    # Python's C API is used because the `signal` module cannot see a handler that C code has set, and works only on the
    # main thread.
    pointer: Any = ctypes.c_void_p
    get_handler = ctypes.PYFUNCTYPE(pointer, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))
    set_handler = ctypes.PYFUNCTYPE(pointer, ctypes.c_int, pointer)(("PyOS_setsig", ctypes.pythonapi))
    handler = get_handler(signal.SIGINT)
    return lambda: set_handler(signal.SIGINT, handler)


_MUTE = SharedChange(_filter_stdout)

# A context manager that drops what this thread prints, and passes on what other threads print.
muted = _MUTE.held
# A context manager that restores the handler of Ctrl-C. It guards C code that saves the old handler in one global
# variable, which a second thread would overwrite.
keeping_interrupt_handler = SharedChange(_note_interrupt_handler).held
