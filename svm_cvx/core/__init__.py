"""The compiled loops.

`loops.pxi` is their source. It is built once for each instruction set: vector instructions make some loops several
times as fast, and an installation may move to another machine. `loops` is the best build that this processor can run,
or None if the package was installed without a C compiler.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np

MISSING = (
    "The compiled core of svm_cvx is missing, and with it the solvers smo and bcd. Linear problems and kernel problems "
    "of a few thousand rows are still solved, more slowly. Install a C compiler, and then the package again."
)

# What each build needs of the processor, best first: as NumPy names it from version 2.4 on, or as it did before.
_REQUIREMENTS: dict[str, list[set[str]]] = {
    "avx512": [{"X86_V4"}, {"AVX512_SKX"}],
    "avx2": [{"X86_V3"}, {"AVX2", "FMA3"}],
    "baseline": [set()],
}


def runnable_builds() -> list[str]:
    """The modules that were built and that this processor can run, best first."""
    extensions = np.show_config(mode="dicts").get("SIMD Extensions", {})
    features = {*extensions.get("baseline", []), *extensions.get("found", [])}
    supported = [name for name, options in _REQUIREMENTS.items() if any(needed <= features for needed in options)]
    return [module for name in supported if find_spec(module := f"{__name__}._{name}")]


loops: Any = next(map(import_module, runnable_builds()), None)
