"""The public kernel classes, and the functions that validate and interpret a `kernel=` argument."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from svm_cvx.base.arrays import Matrix, Vector, dense, squared_norms, tiles
from svm_cvx.base.errors import InputError
from svm_cvx.base.limits import require_memory
from svm_cvx.data import validation
from svm_cvx.data.sources import rows_of
from svm_cvx.data.terms import Terms
from svm_cvx.kernels.embedding import Embedding, FunctionRows, PrecomputedRows
from svm_cvx.kernels.gaussian import GaussianRows
from svm_cvx.kernels.polynomial import PolynomialRows

_ENTRIES_AT_ONCE = 2**17  # so many entries of X stay in the processor's cache


@dataclass(frozen=True)
class RBF:
    """The Gaussian kernel, K(x, x′) = exp(−gamma·‖x − x′‖²).

    Pass it to a builder as `kernel=`, or call it on two matrices A and B to get K between their rows.

    Parameters
    ----------
    gamma : float
        At least 0. The larger it is, the narrower the kernel.

    Examples
    --------
    >>> import svm_cvx as sc
    >>> sc.RBF(gamma=1.0)([[0.0]], [[0.0], [1.0]]).round(3).tolist()
    [[1.0, 0.368]]
    """

    __module__ = "svm_cvx"  # pickles name the public path, which stays when files move

    gamma: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "gamma", validation.number(self.gamma, "gamma", at_least=0))

    def __call__(self, A: Any, B: Any) -> Vector:
        return _matrix_of(self, A, B)


@dataclass(frozen=True)
class Polynomial:
    """The polynomial kernel, K(x, x′) = (gamma·x·x′ + coef0)^degree.

    Pass it to a builder as `kernel=`, or call it on two matrices A and B to get K between their rows.

    Parameters
    ----------
    degree : int, default 3
        The exponent, at least 0.
    gamma : float, default 1.0
        The factor of the inner product, at least 0.
    coef0 : float, default 0.0
        The constant term. If it is negative, the kernel need not be positive semidefinite, so its matrix is tested.

    Examples
    --------
    >>> import svm_cvx as sc
    >>> sc.Polynomial(degree=2, coef0=1.0)([[1.0]], [[1.0], [2.0]]).tolist()
    [[4.0, 9.0]]
    """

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

    Parameters
    ----------
    kernel : str or callable
        "precomputed", or a function (A, B) → the kernel matrix between the rows of A and those of B.

    Examples
    --------
    >>> import svm_cvx as sc
    >>> K = [[1.0, 0.0], [0.0, 1.0]]
    >>> solution = sc.svr(K, [-1.0, 1.0], C=10, epsilon=0.5, kernel=sc.psd_wrap("precomputed")).solve()
    >>> solution.alpha.round(3).tolist()
    [-0.5, 0.5]
    """

    __module__ = "svm_cvx"

    kernel: Any

    def __post_init__(self) -> None:
        object.__setattr__(self, "kernel", unwrapped(self.kernel))
        if not (isinstance(self.kernel, str) or callable(self.kernel)):
            raise InputError("psd_wrap takes a kernel. For a matrix, use kernel=psd_wrap('precomputed').")


Kernel: TypeAlias = str | RBF | Polynomial | psd_wrap | Callable[[Any, Any], Any]


def unwrapped(kernel: Any) -> Any:
    """Return the kernel inside a `psd_wrap`, or the argument itself if it is not wrapped."""
    return kernel.kernel if isinstance(kernel, psd_wrap) else kernel


def wrapped_like(given: Any, kernel: Kernel) -> Kernel:
    """Return `kernel`, in a `psd_wrap` if `given` is in one."""
    return psd_wrap(kernel) if isinstance(given, psd_wrap) else kernel


def validated(kernel: Any) -> Kernel:
    """Return the kernel without any `psd_wrap`. Raise `InputError` if it is not a kernel."""
    kernel = unwrapped(kernel)
    if isinstance(kernel, str) and kernel in ("linear", "precomputed"):
        return kernel
    if callable(kernel) and not isinstance(kernel, type):
        return kernel
    raise InputError(
        f"Unknown kernel {kernel!r}. Use 'linear', 'precomputed', RBF(gamma), "
        "Polynomial(degree, gamma, coef0) or a function (A, B) → matrix."
    )


def from_parameters(name: Any, gamma: Any, degree: Any, coef0: Any, X: Any, weights: Vector | None = None) -> Kernel:
    """Return the kernel that scikit-learn's parameters describe. For gamma="scale", the variance is weighted."""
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
        X = validation.matrix(X, copies_sparse=False)
        features = X.shape[1]
        if gamma == "scale":
            variance = _variance(X, weights) or 1 / features  # a constant X gets gamma = 1, as in scikit-learn
            gamma = 1 / (features * variance)
        else:
            gamma = 1 / features
    return RBF(gamma) if name == "rbf" else Polynomial(degree, gamma, coef0)


def _variance(X: Matrix, weights: Vector | None) -> float:
    """Return the variance of all entries of X together, with the rows weighted."""
    weights = np.ones(X.shape[0]) if weights is None else weights
    count = weights.sum() * X.shape[1]
    if validation.is_streamed(X):
        rows = rows_of(X, Terms.uniform(X.shape[0]), np.zeros(X.shape[1]))
        _ = rows.column_norms  # computing the norms raises an error if X has NaN or inf
        mean = rows.combine(weights).sum() / count
        return float(sum(rows.scan(lambda block, own: own @ squared_norms(block.load() - mean), weights)) / count)
    validation.require_finite(X)
    mean = (weights * X.sum(axis=1, dtype=np.float64)).sum() / count
    if sparse.issparse(X):
        return float((weights * squared_norms(X)).sum() / count - mean**2)
    spans = tiles(len(X), 1 + _ENTRIES_AT_ONCE // X.shape[1])  # X − mean at once would be as large as X
    return float((weights * np.concatenate([squared_norms(X[span] - mean) for span in spans])).sum() / count)


def is_function(kernel: Any) -> bool:
    """Return whether the kernel is the user's own function."""
    return callable(kernel) and not isinstance(kernel, RBF | Polynomial | type)


def is_psd_by_construction(kernel: Kernel) -> bool:
    return kernel == "linear" or isinstance(kernel, RBF) or (isinstance(kernel, Polynomial) and kernel.coef0 >= 0)


def embed(kernel: Kernel, X: Matrix) -> Embedding:
    """Return the *embedding* of X: its rows as points of the kernel's feature space, known by their inner products.

    For "precomputed", X is the square kernel matrix.
    """
    if isinstance(kernel, RBF):
        return GaussianRows.of(X, kernel.gamma)
    if isinstance(kernel, Polynomial):
        return PolynomialRows.of(X, kernel.degree, kernel.gamma, kernel.coef0)
    if callable(kernel):
        return FunctionRows(X, kernel)
    if kernel == "linear":
        return PolynomialRows.of(X)
    return PrecomputedRows.of(dense(X))


def _matrix_of(kernel: Kernel, A: Any, B: Any) -> Vector:
    """Return the kernel matrix between the rows of A and B. Columns that have the same names are matched by name."""
    if set(validation.column_names(A) or ()) == set(validation.column_names(B) or ()):
        A = validation.in_order(A, validation.column_names(B))
    A, B = validation.matrix(A), validation.matrix(B)
    m, n = A.shape
    count = B.shape[0]
    if n != B.shape[1]:
        raise InputError(f"The rows of A have {n} features and those of B {B.shape[1]}. Give the same features.")
    densified_columns = n if sparse.issparse(A) and not sparse.issparse(B) else 0
    require_memory(
        8 * m * (count + densified_columns),
        f"The kernel matrix of {m:,} × {count:,} rows",
        "Call the kernel on fewer rows at a time. For training, pass it as kernel=, which stores no matrix.",
    )
    A, B = (X if sparse.issparse(X) else np.asarray(X, dtype=np.float64) for X in (A, B))
    centres = embed(kernel, B)
    return centres.alike(A).gram(centres)
