"""The kernels that users name."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

from svm_cvx.base.arrays import Matrix, Vector, dense
from svm_cvx.base.errors import InputError
from svm_cvx.data import validation
from svm_cvx.data.embedding import Embedding, FunctionRows, PolynomialRows, PrecomputedRows
from svm_cvx.data.gaussian import GaussianRows


@dataclass(frozen=True)
class RBF:
    """K(x, x′) = exp(−gamma·‖x − x′‖²)."""

    gamma: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "gamma", validation.number(self.gamma, "gamma", at_least=0))

    def __call__(self, A: Any, B: Any) -> Vector:
        return _matrix_of(self, A, B)


@dataclass(frozen=True)
class Polynomial:
    """K(x, x′) = (gamma·x·x′ + coef0)^degree."""

    degree: int = 3
    gamma: float = 1.0
    coef0: float = 0.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "degree", validation.whole_number(self.degree, "degree", at_least=0))
        object.__setattr__(self, "gamma", validation.number(self.gamma, "gamma", at_least=0))
        object.__setattr__(self, "coef0", validation.number(self.coef0, "coef0"))

    def __call__(self, A: Any, B: Any) -> Vector:
        return _matrix_of(self, A, B)


Kernel: TypeAlias = str | RBF | Polynomial | Callable[[Any, Any], Any]


def validated(kernel: Any) -> Kernel:
    if (isinstance(kernel, str) and kernel in ("linear", "precomputed")) or (
        callable(kernel) and not isinstance(kernel, type)
    ):
        return kernel
    raise InputError(
        f"Unknown kernel {kernel!r}. Use 'linear', 'precomputed', RBF(gamma), "
        "Polynomial(degree, gamma, coef0) or a function (A, B) → matrix."
    )


def is_psd_by_construction(kernel: Kernel) -> bool:
    return (
        kernel == "linear"
        or isinstance(kernel, RBF)
        or (isinstance(kernel, Polynomial) and kernel.coef0 >= 0)
    )


def embed(kernel: Kernel, X: Matrix) -> Embedding:
    """The rows of X in the kernel's feature space. For "precomputed", X is the square kernel matrix."""
    if isinstance(kernel, RBF):
        return GaussianRows.of(X, kernel.gamma)
    if isinstance(kernel, Polynomial):
        return PolynomialRows(X, kernel.degree, kernel.gamma, kernel.coef0)
    if callable(kernel):
        return FunctionRows(X, kernel)
    return PolynomialRows(X, 1, 1.0, 0.0) if kernel == "linear" else PrecomputedRows.of(dense(X))


def _matrix_of(kernel: Kernel, A: Any, B: Any) -> Vector:
    centres = embed(kernel, validation.matrix(B).astype(float))
    return centres.alike(validation.matrix(A).astype(float)).gram(centres)
