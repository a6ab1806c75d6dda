"""The groups of parameters that estimators and searches share. The fields of a class are its parameters."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar, dataclass_transform

from svm_cvx.kkt.checker import DEFAULT_TOL
from svm_cvx.standard.points import Point

Class = TypeVar("Class", bound=type)

# Each estimator takes this as its `__module__`, so that a pickle names the public path, which stays when files move.
PUBLIC_MODULE = "svm_cvx.estimator"


@dataclass_transform(kw_only_default=True, eq_default=False, field_specifiers=(field,))
def parameters(kind: Class) -> Class:
    """Write the class's `__init__`, with a keyword for each field."""
    dataclass(kw_only=True, eq=False, repr=False)(kind)
    return kind


@parameters
class SolverParameters:
    """The parameters that control how the problems are solved."""

    tol: float = DEFAULT_TOL
    max_iter: int = -1
    verbose: int = False
    backend: str | Callable[[Any], Point] = "auto"
    time_limit: float | None = None


@parameters
class KernelParameters:
    """The parameters of the kernel, except gamma, which a search chooses by itself."""

    kernel: Any = "rbf"
    degree: int = 3
    coef0: float = 0.0
    shrinking: bool = True
    cache_size: float = 200


@parameters
class FormulationParameters:
    """The parameters that `SVC` and `SVR` take beyond scikit-learn's."""

    p: float = 1.0
    l1: float = 0.0
    l2: float = 1.0
    fit_intercept: bool = True
    constraints: Callable[[Mapping[str, Any]], Any] | None = None

    @property
    def penalty(self) -> str:
        """scikit-learn's name for the penalty. `SelectFromModel` reads it, to keep every nonzero weight under L1."""
        if not self.l1:
            return "l2"
        return "elasticnet" if self.l2 else "l1"


@parameters
class ClassifierParameters:
    """The parameters of the classifiers that go one against one."""

    class_weight: Mapping[Any, float] | str | None = None
    decision_function_shape: str = "ovr"
    break_ties: bool = False
    probability: bool | str = False
    random_state: Any = None
