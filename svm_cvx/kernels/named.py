"""The kernels that users name."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from svm_cvx.base.arrays import Matrix, Vector, dense, squared_norms
from svm_cvx.base.errors import InputError
from svm_cvx.base.limits import require_memory
from svm_cvx.data import validation
from svm_cvx.data.sources import rows_of
from svm_cvx.data.terms import Terms
from svm_cvx.kernels.embedding import Embedding, FunctionRows, PolynomialRows, PrecomputedRows
from svm_cvx.kernels.gaussian import GaussianRows


@dataclass(frozen=True)
class RBF:
    """K(x, x′) = exp(−gamma·‖x − x′‖²)."""

    __module__ = "svm_cvx"  # pickles name the public path, which stays when files move

    gamma: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "gamma", validation.number(self.gamma, "gamma", at_least=0))

    def __call__(self, A: Any, B: Any) -> Vector:
        return _matrix_of(self, A, B)


@dataclass(frozen=True)
class Polynomial:
    """K(x, x′) = (gamma·x·x′ + coef0)^degree."""

    __module__ = "svm_cvx"

    degree: int = 3
    gamma: float = 1.0
    coef0: float = 0.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "degree", validation.whole_number(self.degree, "degree", at_least=0))
        object.__setattr__(self, "gamma", validation.number(self.gamma, "gamma", at_least=0))
        object.__setattr__(self, "coef0", validation.number(self.coef0, "coef0"))

    def __call__(self, A: Any, B: Any) -> Vector:
        return _matrix_of(self, A, B)


@dataclass(frozen=True)
class psd_wrap:
    """A kernel that you vouch to be positive semidefinite, so that its whole matrix need not be tested.

    Give it wherever a kernel goes: `kernel=psd_wrap("precomputed")`, or `kernel=psd_wrap(function)`. A certificate then
    holds only if you are right, and its report says so. Up to 1,000 rows are tested all the same.
    """

    __module__ = "svm_cvx"

    kernel: Any

    def __post_init__(self) -> None:
        object.__setattr__(self, "kernel", unwrapped(self.kernel))
        if not (isinstance(self.kernel, str) or callable(self.kernel)):
            raise InputError("psd_wrap takes a kernel. For a matrix, use kernel=psd_wrap('precomputed').")


Kernel: TypeAlias = str | RBF | Polynomial | psd_wrap | Callable[[Any, Any], Any]


def unwrapped(kernel: Any) -> Any:
    """The kernel itself, whether or not the user vouches for it."""
    return kernel.kernel if isinstance(kernel, psd_wrap) else kernel


def wrapped_like(given: Any, kernel: Kernel) -> Kernel:
    """The kernel, vouched for if the `given` one is."""
    return psd_wrap(kernel) if isinstance(given, psd_wrap) else kernel


def validated(kernel: Any) -> Kernel:
    """The kernel, without any `psd_wrap`."""
    kernel = unwrapped(kernel)
    if (isinstance(kernel, str) and kernel in ("linear", "precomputed")) or (
        callable(kernel) and not isinstance(kernel, type)
    ):
        return kernel
    raise InputError(
        f"Unknown kernel {kernel!r}. Use 'linear', 'precomputed', RBF(gamma), "
        "Polynomial(degree, gamma, coef0) or a function (A, B) → matrix."
    )


def from_parameters(name: Any, gamma: Any, degree: Any, coef0: Any, X: Any, weights: Vector | None = None) -> Kernel:
    """A kernel from scikit-learn's parameters. For gamma "scale", a row counts as often as its weight says."""
    if name == "sigmoid":
        raise InputError(
            "The sigmoid kernel is not positive semidefinite, so its problem is not convex, and no answer to it can "
            "be certified. Use 'rbf', which it resembles at its best settings."
        )
    if name not in ("rbf", "poly"):
        if isinstance(name, str) and name not in ("linear", "precomputed"):
            raise InputError(
                f"kernel is {name!r}. Use 'linear', 'rbf', 'poly', 'precomputed' or a function: "
                "a certificate needs a positive semidefinite kernel."
            )
        return validated(name)
    if gamma in ("scale", "auto"):
        X = validation.matrix(X)
        gamma = 1 / (X.shape[1] * ((_variance(X, weights) or 1 / X.shape[1]) if gamma == "scale" else 1))
    return RBF(gamma) if name == "rbf" else Polynomial(degree, gamma, coef0)


def _variance(X: Matrix, weights: Vector | None) -> float:
    """Return the variance of all entries of X together, with the rows weighted."""
    weights = np.ones(X.shape[0]) if weights is None else weights
    count = weights.sum() * X.shape[1]
    if validation.is_streamed(X):
        rows = rows_of(X, Terms.uniform(X.shape[0]), np.zeros(X.shape[1]))
        _ = rows.column_norms  # refuses NaN and inf
        mean = rows.combine(weights).sum() / count
        return float(sum(rows.scan(lambda block, own: own @ squared_norms(block.load() - mean), weights)) / count)
    X = X.astype(np.float64, copy=False)
    validation.require_finite(X)
    mean = (weights * X.sum(axis=1)).sum() / count
    if sparse.issparse(X):
        return float((weights * squared_norms(X)).sum() / count - mean**2)
    return float((weights * squared_norms(X - mean)).sum() / count)


def is_function(kernel: Any) -> bool:
    """Whether the kernel is the user's own function."""
    return callable(kernel) and not isinstance(kernel, RBF | Polynomial | type)


def is_psd_by_construction(kernel: Kernel) -> bool:
    return kernel == "linear" or isinstance(kernel, RBF) or (isinstance(kernel, Polynomial) and kernel.coef0 >= 0)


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
    if set(validation.column_names(A) or ()) == set(validation.column_names(B) or ()):
        A = validation.in_order(A, validation.column_names(B))
    A, B = validation.matrix(A), validation.matrix(B)
    (m, n), count = A.shape, B.shape[0]
    if n != B.shape[1]:
        raise InputError(f"The rows of A have {n} features and those of B {B.shape[1]}. Give the same features.")
    made_dense = n if sparse.issparse(A) and not sparse.issparse(B) else 0
    require_memory(
        8 * m * (count + made_dense),
        f"The kernel matrix of {m:,} × {count:,} rows",
        "Call the kernel on fewer rows at a time. For training, pass it as kernel=, which stores no matrix.",
    )
    A, B = (X if sparse.issparse(X) else np.asarray(X, dtype=np.float64) for X in (A, B))
    centres = embed(kernel, B)
    return centres.alike(A).gram(centres)
