"""Warnings that point at the user's own line, however deep in the package they arise."""

import inspect
import traceback
import warnings
from itertools import takewhile


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Issue a warning that is attributed to the nearest caller outside the package."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(inspect.currentframe()))
    own_frames = sum(1 for _ in takewhile(lambda name: name.startswith("svm_cvx."), modules))
    warnings.warn(message, category, stacklevel=own_frames + 1)
