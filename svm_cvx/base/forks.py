"""Keeping a forked child from inheriting a lock of Python's that a solving thread held."""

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
    """CVXPY and the modules that need it are imported on first use. Importing one again waits until it is whole."""
    # Not `sys.modules`, which lists a module only some time after its lock is taken.
    locks = getattr(sys.modules["importlib._bootstrap"], "_module_locks", {})
    awaited: set[str] = set()
    while names := {name for name in locks.copy() if name.startswith((_PREFIX, "cvxpy"))} - awaited:
        for name in names:
            importlib.import_module(name)
        awaited |= names


def _in_child() -> None:
    if sys.version_info < (3, 12):  # there a cached property has one lock for all instances
        modules = [module for name, module in sys.modules.items() if name.startswith(_PREFIX)]
        classes = {value for module in modules for value in vars(module).values() if isinstance(value, type)}
        for member in (member for class_ in classes for member in vars(class_).values()):
            if isinstance(member, cached_property):
                vars(member)["lock"] = threading.RLock()
