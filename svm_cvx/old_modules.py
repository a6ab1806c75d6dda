"""The modules that the first release's pickles name, and that have moved. Their classes load only on request."""

import sys
from functools import partial
from importlib import import_module
from types import ModuleType

_CLASSES = {
    "svm_cvx.classifier": ("Classifier",),
    "svm_cvx.model": ("Model", "Training", "Layout", "Scaling"),
    "svm_cvx.data.kernels": ("RBF", "Polynomial"),
    "svm_cvx.data.gaussian": ("GaussianRows",),
    "svm_cvx.data.embedding": ("PolynomialRows", "FunctionRows"),
}


def register() -> None:
    """Let pickle find the old names."""
    for name in _CLASSES:
        sys.modules[name] = module = ModuleType(name)
        vars(module)["__getattr__"] = partial(_class_of, name)


def _class_of(module: str, name: str) -> type:
    if name not in _CLASSES[module]:
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    return import_module("svm_cvx.old_pickles").CLASSES[name]
