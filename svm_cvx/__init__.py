"""Support vector machines in which every answer comes with its proof.

Build a problem, such as `soft_margin_primal`, `svr` or your own CVXPY model with `from_cvxpy`, and call its `solve`.
The solution's `report` has the duality gap that certifies it. `check_kkt` judges numbers from any other source,
`cross_check` tests solutions against each other, and `compare` times solvers.

`svm_cvx.theory` has bounds on the risk. Import these modules by name: `svm_cvx.estimator` for scikit-learn,
`svm_cvx.io` for files, `svm_cvx.plots` for pictures, and `svm_cvx.testing` to test a solver of your own.

Examples
--------
>>> import svm_cvx as sc
>>> solution = sc.soft_margin_primal([[0], [1], [3], [4]], ["no", "no", "yes", "yes"], C=10).solve()
>>> solution.report.ok, solution.predict([[0.5], [3.5]]).tolist()
(True, ['no', 'yes'])
"""

import sys
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from svm_cvx import theory
    from svm_cvx.api.builders import (
        from_cvxpy,
        hard_margin_dual,
        hard_margin_primal,
        nu_svc,
        nu_svr,
        one_class,
        quantile_regression,
        soft_margin_dual,
        soft_margin_primal,
        svdd,
        svr,
    )
    from svm_cvx.api.checks import analyze_support, check_kkt, leave_one_out, verify
    from svm_cvx.api.compare import compare
    from svm_cvx.api.cross_check import cross_check
    from svm_cvx.api.formulation import Formulation
    from svm_cvx.api.path import solve_path
    from svm_cvx.api.solution import Solution
    from svm_cvx.backends.registry import available_backends
    from svm_cvx.base.errors import (
        InfeasibleError,
        InputError,
        NotCertifiedError,
        NotSeparableError,
        SVMError,
        UnsupportedError,
    )
    from svm_cvx.estimator.auditing import audit
    from svm_cvx.kernels.named import RBF, Polynomial, psd_wrap
    from svm_cvx.kkt.report import KKTReport
    from svm_cvx.solving.result import Status
    from svm_cvx.standard.points import Point

__all__ = [
    "RBF",
    "Formulation",
    "InfeasibleError",
    "InputError",
    "KKTReport",
    "NotCertifiedError",
    "NotSeparableError",
    "Point",
    "Polynomial",
    "SVMError",
    "Solution",
    "Status",
    "UnsupportedError",
    "analyze_support",
    "audit",
    "available_backends",
    "check_kkt",
    "compare",
    "cross_check",
    "from_cvxpy",
    "hard_margin_dual",
    "hard_margin_primal",
    "leave_one_out",
    "nu_svc",
    "nu_svr",
    "one_class",
    "psd_wrap",
    "quantile_regression",
    "soft_margin_dual",
    "soft_margin_primal",
    "solve_path",
    "svdd",
    "svr",
    "theory",
    "verify",
]

# Each name is loaded on first use, so that no program waits for CVXPY or scikit-learn unless it needs them, and so that
# the command `svm-cvx` can catch Ctrl-C before anything slow is imported.
_MODULES = {
    "api.builders": (
        "from_cvxpy",
        "hard_margin_dual",
        "hard_margin_primal",
        "nu_svc",
        "nu_svr",
        "one_class",
        "quantile_regression",
        "soft_margin_dual",
        "soft_margin_primal",
        "svdd",
        "svr",
    ),
    "api.checks": ("analyze_support", "check_kkt", "leave_one_out", "verify"),
    "api.compare": ("compare",),
    "api.cross_check": ("cross_check",),
    "api.formulation": ("Formulation",),
    "api.path": ("solve_path",),
    "api.solution": ("Solution",),
    "backends.registry": ("available_backends",),
    "base.errors": (
        "InfeasibleError",
        "InputError",
        "NotCertifiedError",
        "NotSeparableError",
        "SVMError",
        "UnsupportedError",
    ),
    "estimator.auditing": ("audit",),
    "kernels.named": ("RBF", "Polynomial", "psd_wrap"),
    "kkt.report": ("KKTReport",),
    "solving.result": ("Status",),
    "standard.points": ("Point",),
}


def __getattr__(name: str) -> Any:
    if name == "theory":
        return import_module(f"{__name__}.theory")
    for module, names in _MODULES.items():
        if name in names:
            globals()[name] = getattr(import_module(f"{__name__}.{module}"), name)
            return globals()[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


def _class_in_old_pickle(name: str) -> type:
    """Return today's class for a name that a pickle of the first release looks up."""
    if not name[:1].isupper():  # tools ask every module for names such as __file__, which must load nothing
        raise AttributeError(name)
    return import_module("svm_cvx.migrations").pickled_class(name)


# The first release's pickles name these modules, which no longer exist.
for _name in ("classifier", "model", "data.embedding", "data.gaussian", "data.kernels"):
    _module = ModuleType(f"svm_cvx.{_name}")
    vars(_module)["__getattr__"] = _class_in_old_pickle
    sys.modules[_module.__name__] = _module
