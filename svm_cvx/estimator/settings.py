"""The groups of parameters that estimators and searches share. The fields of a class are its parameters."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar, dataclass_transform

from svm_cvx.kkt.checker import DEFAULT_TOL
from svm_cvx.standard.points import Point

Class = TypeVar("Class", bound=type)

PUBLIC = "svm_cvx.estimator"  # pickles name the public path, which stays when files move


@dataclass_transform(kw_only_default=True, eq_default=False, field_specifiers=(field,))
def parameters(kind: Class) -> Class:
    """Write the class's `__init__`, with a keyword for each field."""
    dataclass(kw_only=True, eq=False, repr=False)(kind)
    return kind


@parameters
class OfSolving:
    tol: float = DEFAULT_TOL
    max_iter: int = -1
    verbose: int = False
    backend: str | Callable[[Any], Point] = "auto"
    time_limit: float | None = None


@parameters
class OfKernel:
    """All but gamma, which a search chooses."""

    kernel: Any = "rbf"
    degree: int = 3
    coef0: float = 0.0
    shrinking: bool = True
    cache_size: float = 200


@parameters
class OfBuilder:
    """What `SVC` and `SVR` take beyond scikit-learn's."""

    p: float = 1.0
    l1: float = 0.0
    l2: float = 1.0
    fit_intercept: bool = True
    constraints: Callable[[Mapping[str, Any]], Any] | None = None

    @property
    def penalty(self) -> str:
        """scikit-learn's name for it. `SelectFromModel` reads that, to keep every weight that L1 leaves."""
        if not self.l1:
            return "l2"
        return "elasticnet" if self.l2 else "l1"


@parameters
class OfPairs:
    class_weight: Mapping[Any, float] | str | None = None
    decision_function_shape: str = "ovr"
    break_ties: bool = False
    probability: bool | str = False
    random_state: Any = None
