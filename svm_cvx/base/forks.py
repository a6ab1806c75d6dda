"""Hooks that keep a forked child from inheriting one of Python's locks while another thread holds it.

The child has only the thread that forked, so nothing would ever release such a lock.
"""

import importlib
import os
import sys
import threading
from functools import cached_property

_PREFIX = __name__.partition(".")[0] + "."


def guard_forks() -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=_wait_for_imports, after_in_child=_in_child)


def _wait_for_imports() -> None:
    """Wait until other threads have finished importing any module of this package or of CVXPY.

    These modules are imported on first use, possibly by a solving thread. Importing a module again blocks until the
    first import is complete.
    """
    # `sys.modules` would not do, since it lists a module only some time after the module's lock is taken.
    locks = getattr(sys.modules["importlib._bootstrap"], "_module_locks", {})
    awaited: set[str] = set()
    while True:
        names = {name for name in locks.copy() if name.startswith((_PREFIX, "cvxpy"))} - awaited
        if not names:
            return
        for name in names:
            importlib.import_module(name)
        awaited |= names


def _in_child() -> None:
    """Give the package's cached properties new locks. Before Python 3.12, each has one lock for all instances."""
    if sys.version_info < (3, 12):
        modules = [module for name, module in sys.modules.items() if name.startswith(_PREFIX)]
        classes = {value for module in modules for value in vars(module).values() if isinstance(value, type)}
        for class_ in classes:
            for member in vars(class_).values():
                if isinstance(member, cached_property):
                    vars(member)["lock"] = threading.RLock()
