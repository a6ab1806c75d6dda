"""The builders: the public functions that make a `Formulation`. The problems themselves are in `formulations`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from svm_cvx.api.formulation import Formulation, reduction_of
from svm_cvx.base import lazy_cvxpy as cp
from svm_cvx.base.errors import InputError
from svm_cvx.formulations.hard_margin import HardMargin
from svm_cvx.formulations.nu_svc import NuClassification
from svm_cvx.formulations.one_class import OneClass
from svm_cvx.formulations.quantile import QuantileRegression
from svm_cvx.formulations.soft_margin import SoftMargin
from svm_cvx.formulations.svdd import SVDD
from svm_cvx.formulations.svr import EpsilonRegression, NuRegression
from svm_cvx.kernels.named import Kernel


def hard_margin_primal(X: Any, y: Any, *, kernel: Kernel = "linear", fit_intercept: bool = True) -> Formulation:
    """Build the primal problem of the hard-margin SVM, which separates two classes by the widest margin.

    With f(x) = w·x + b, the problem is::

        minimise    ½‖w‖²
        subject to  yᵢf(xᵢ) ≥ 1  for each row i

    The margin is 1/‖w‖. If no hyperplane separates the classes, solving raises `NotSeparableError`.

    Parameters
    ----------
    X : array-like of shape (n_rows, n_features)
        The training rows: an array, a sparse matrix, a table such as a DataFrame, a memory map or a Dask array. They
        are never rescaled. With `kernel="precomputed"`, X is the kernel matrix of the training rows.
    y : array-like of shape (n_rows,)
        The labels, which take any two values. The one that sorts last stands for +1, and the other for −1.
    kernel : {"linear", "precomputed"}, RBF, Polynomial or callable, default="linear"
        A callable takes two sets of rows and returns the matrix of their kernel values. With a kernel, x stands for its
        image in the feature space, and a solution's `w` is None.
    fit_intercept : bool, default=True
        If False, b is fixed at 0.

    Returns
    -------
    Formulation
        The primal problem. Call its `solve` for the solution, or its `dual` for the dual problem.

    Examples
    --------
    >>> import svm_cvx as sc
    >>> solution = sc.hard_margin_primal([[0], [4], [5]], ["no", "yes", "yes"]).solve()
    >>> round(solution.margin, 6), solution.support.tolist()
    (2.0, [0, 1])
    >>> solution.predict([[1], [3]]).tolist()
    ['no', 'yes']
    """
    return Formulation(HardMargin.of(X, y, None, kernel, fit_intercept))


def hard_margin_dual(X: Any, y: Any, *, kernel: Kernel = "linear", fit_intercept: bool = True) -> Formulation:
    """Build the dual problem of the hard-margin SVM.

    The problem is::

        maximise    Σ αᵢ − ½‖Σ αᵢyᵢxᵢ‖²
        subject to  α ≥ 0  and  Σ αᵢyᵢ = 0

    Its optimal value is that of `hard_margin_primal`, and w = Σ αᵢyᵢxᵢ. If no hyperplane separates the classes, solving
    raises `NotSeparableError`.

    Parameters
    ----------
    X : array-like of shape (n_rows, n_features)
        The training rows: an array, a sparse matrix, a table such as a DataFrame, a memory map or a Dask array. They
        are never rescaled. With `kernel="precomputed"`, X is the kernel matrix of the training rows.
    y : array-like of shape (n_rows,)
        The labels, which take any two values. The one that sorts last stands for +1, and the other for −1.
    kernel : {"linear", "precomputed"}, RBF, Polynomial or callable, default="linear"
        A callable takes two sets of rows and returns the matrix of their kernel values. With a kernel, x stands for its
        image in the feature space, and a solution's `w` is None.
    fit_intercept : bool, default=True
        If False, the primal's intercept b is fixed at 0, and the dual has no constraint Σ αᵢyᵢ = 0.

    Returns
    -------
    Formulation
        The dual problem. Call its `solve` for the solution, which has w and b as well as α.

    Examples
    --------
    >>> import svm_cvx as sc
    >>> solution = sc.hard_margin_dual([[0], [2], [5]], [-1, 1, 1]).solve()
    >>> solution.alpha.round(6).tolist()
    [0.5, 0.5, 0.0]
    """
    return hard_margin_primal(X, y, kernel=kernel, fit_intercept=fit_intercept).dual()


def soft_margin_primal(
    X: Any,
    y: Any,
    *,
    C: float = 1.0,
    p: float = 1.0,
    l1: float = 0.0,
    l2: float = 1.0,
    sample_weight: Any = None,
    kernel: Kernel = "linear",
    fit_intercept: bool = True,
) -> Formulation:
    """Build the primal problem of the soft-margin SVM, in which a row may violate the margin at a cost.

    With f(x) = w·x + b and a slack ξᵢ for each row, the problem is::

        minimise    l1·‖w‖₁ + l2·½‖w‖² + C·Σ sᵢξᵢᵖ
        subject to  yᵢf(xᵢ) ≥ 1 − ξᵢ  and  ξᵢ ≥ 0  for each row i

    The defaults give the usual objective, ½‖w‖² + C·Σ ξᵢ.

    Parameters
    ----------
    X : array-like of shape (n_rows, n_features)
        The training rows: an array, a sparse matrix, a table such as a DataFrame, a memory map or a Dask array. They
        are never rescaled. With `kernel="precomputed"`, X is the kernel matrix of the training rows.
    y : array-like of shape (n_rows,)
        The labels, which take any two values. The one that sorts last stands for +1, and the other for −1.
    C : float, default=1.0
        The weight of the loss relative to the penalty on w. A larger C fits the training rows more closely.
    p : float, default=1.0
        The exponent of the slacks, at least 1. The hinge loss has p = 1, and the squared hinge p = 2.
    l1 : float, default=0.0
        The weight of ‖w‖₁, for the linear kernel only. The weights that it drives to zero are exactly zero.
    l2 : float, default=1.0
        The weight of ½‖w‖². Only the linear kernel allows another value.
    sample_weight : array-like of shape (n_rows,), optional
        The weights sᵢ ≥ 0 of the rows. By default each is 1.
    kernel : {"linear", "precomputed"}, RBF, Polynomial or callable, default="linear"
        A callable takes two sets of rows and returns the matrix of their kernel values. With a kernel, x stands for its
        image in the feature space, and a solution's `w` is None.
    fit_intercept : bool, default=True
        If False, b is fixed at 0.

    Returns
    -------
    Formulation
        The primal problem. Call its `solve` for the solution, or its `dual` for the dual problem.

    Examples
    --------
    >>> import svm_cvx as sc
    >>> solution = sc.soft_margin_primal([[0], [2]], [-1, 1], C=0.25).solve()
    >>> solution.w.round(6).tolist(), solution.xi.round(6).tolist()
    ([0.5], [0.5, 0.5])
    """
    return Formulation(SoftMargin.of(X, y, sample_weight, kernel, fit_intercept, C=C, p=p, l1=l1, l2=l2))


def soft_margin_dual(
    X: Any,
    y: Any,
    *,
    C: float = 1.0,
    p: float = 1.0,
    l1: float = 0.0,
    l2: float = 1.0,
    sample_weight: Any = None,
    kernel: Kernel = "linear",
    fit_intercept: bool = True,
) -> Formulation:
    """Build the dual problem of the soft-margin SVM.

    With Cᵢ = C·sᵢ and the default p, l1 and l2, the problem is::

        maximise    Σ αᵢ − ½‖Σ αᵢyᵢxᵢ‖²
        subject to  0 ≤ αᵢ ≤ Cᵢ  and  Σ αᵢyᵢ = 0

    For p > 1, α has no upper bound. Instead, Σ (p − 1)·Cᵢ·(αᵢ/(pCᵢ))^(p/(p−1)) is subtracted from the objective.
    The parameters are those of `soft_margin_primal`, and the formulation's `latex` shows the dual for any of them.

    Parameters
    ----------
    X : array-like of shape (n_rows, n_features)
        The training rows: an array, a sparse matrix, a table such as a DataFrame, a memory map or a Dask array. They
        are never rescaled. With `kernel="precomputed"`, X is the kernel matrix of the training rows.
    y : array-like of shape (n_rows,)
        The labels, which take any two values. The one that sorts last stands for +1, and the other for −1.
    C : float, default=1.0
        The weight of the loss relative to the penalty on w. A larger C fits the training rows more closely.
    p : float, default=1.0
        The exponent of the slacks, at least 1. The hinge loss has p = 1, and the squared hinge p = 2.
    l1 : float, default=0.0
        The weight of ‖w‖₁, for the linear kernel only. The weights that it drives to zero are exactly zero.
    l2 : float, default=1.0
        The weight of ½‖w‖². Only the linear kernel allows another value.
    sample_weight : array-like of shape (n_rows,), optional
        The weights sᵢ ≥ 0 of the rows. By default each is 1.
    kernel : {"linear", "precomputed"}, RBF, Polynomial or callable, default="linear"
        A callable takes two sets of rows and returns the matrix of their kernel values. With a kernel, x stands for its
        image in the feature space, and a solution's `w` is None.
    fit_intercept : bool, default=True
        If False, the primal's intercept b is fixed at 0, and the dual has no constraint Σ αᵢyᵢ = 0.

    Returns
    -------
    Formulation
        The dual problem. Call its `solve` for the solution, which has w and b as well as α.

    Examples
    --------
    >>> import svm_cvx as sc
    >>> solution = sc.soft_margin_dual([[0], [2]], [-1, 1], C=0.25).solve()
    >>> solution.alpha.round(6).tolist()  # both are at their upper bound, C
    [0.25, 0.25]
    """
    return Formulation(SoftMargin.of(X, y, sample_weight, kernel, fit_intercept, C=C, p=p, l1=l1, l2=l2).dual())


def nu_svc(
    X: Any, y: Any, *, nu: float = 0.5, sample_weight: Any = None, kernel: Kernel = "linear", fit_intercept: bool = True
) -> Formulation:
    """Build the primal problem of the ν-SVM for classification, in which ν takes the place of C.

    With f(x) = w·x + b and S = Σ sᵢ, the problem over w, b, ρ and ξ is::

        minimise    ½‖w‖² − νSρ + Σ sᵢξᵢ
        subject to  yᵢf(xᵢ) ≥ ρ − ξᵢ  and  ξᵢ ≥ 0  for each row i

    A solution has ρ as `rho`, and its margin is ρ/‖w‖.

    Parameters
    ----------
    X : array-like of shape (n_rows, n_features)
        The training rows: an array, a sparse matrix, a table such as a DataFrame, a memory map or a Dask array. They
        are never rescaled. With `kernel="precomputed"`, X is the kernel matrix of the training rows.
    y : array-like of shape (n_rows,)
        The labels, which take any two values. The one that sorts last stands for +1, and the other for −1.
    nu : float, default=0.5
        ν, in (0, 1]. It is an upper bound on the fraction of rows that violate the margin, and a lower bound on the
        fraction of support vectors. With an intercept, it can be at most twice the smaller class's fraction of S.
    sample_weight : array-like of shape (n_rows,), optional
        The weights sᵢ ≥ 0 of the rows. By default each is 1.
    kernel : {"linear", "precomputed"}, RBF, Polynomial or callable, default="linear"
        A callable takes two sets of rows and returns the matrix of their kernel values. With a kernel, x stands for its
        image in the feature space, and a solution's `w` is None.
    fit_intercept : bool, default=True
        If False, b is fixed at 0.

    Returns
    -------
    Formulation
        The primal problem. Call its `solve` for the solution, or its `dual` for the dual problem.

    Examples
    --------
    >>> import svm_cvx as sc
    >>> solution = sc.nu_svc([[0], [1], [3], [4]], [-1, -1, 1, 1], nu=0.25).solve()
    >>> round(solution.rho, 6), round(solution.margin, 6)
    (1.0, 1.0)
    """
    return Formulation(NuClassification.of(X, y, sample_weight, kernel, fit_intercept, nu=nu))


def svr(
    X: Any,
    y: Any,
    *,
    C: float = 1.0,
    epsilon: float = 0.1,
    p: float = 1.0,
    l1: float = 0.0,
    l2: float = 1.0,
    sample_weight: Any = None,
    kernel: Kernel = "linear",
    fit_intercept: bool = True,
) -> Formulation:
    """Build the primal problem of support vector regression (ε-SVR), in which errors of up to ε cost nothing.

    With f(x) = w·x + b, the problem is::

        minimise    l1·‖w‖₁ + l2·½‖w‖² + C·Σ sᵢ·max(|yᵢ − f(xᵢ)| − ε, 0)ᵖ

    Each row has two dual variables: α⁺ for a target above f, and α⁻ for one below. A solution's `alpha` is α⁺ − α⁻.

    Parameters
    ----------
    X : array-like of shape (n_rows, n_features)
        The training rows: an array, a sparse matrix, a table such as a DataFrame, a memory map or a Dask array. They
        are never rescaled. With `kernel="precomputed"`, X is the kernel matrix of the training rows.
    y : array-like of shape (n_rows,)
        The targets, which are real numbers in any unit.
    C : float, default=1.0
        The weight of the loss relative to the penalty on w. A larger C fits the training rows more closely.
    epsilon : float, default=0.1
        ε, the half-width of the tube around f within which errors cost nothing. It is in the unit of y.
    p : float, default=1.0
        The exponent of the loss, at least 1.
    l1 : float, default=0.0
        The weight of ‖w‖₁, for the linear kernel only. The weights that it drives to zero are exactly zero.
    l2 : float, default=1.0
        The weight of ½‖w‖². Only the linear kernel allows another value.
    sample_weight : array-like of shape (n_rows,), optional
        The weights sᵢ ≥ 0 of the rows. By default each is 1.
    kernel : {"linear", "precomputed"}, RBF, Polynomial or callable, default="linear"
        A callable takes two sets of rows and returns the matrix of their kernel values. With a kernel, x stands for its
        image in the feature space, and a solution's `w` is None.
    fit_intercept : bool, default=True
        If False, b is fixed at 0.

    Returns
    -------
    Formulation
        The primal problem. Call its `solve` for the solution, or its `dual` for the dual problem.

    Examples
    --------
    >>> import svm_cvx as sc
    >>> solution = sc.svr([[0], [1], [2]], [0, 2, 4], C=10, epsilon=0.5).solve()
    >>> solution.predict([[0], [2]]).round(6).tolist()  # the flattest line within 0.5 of every target
    [0.5, 3.5]
    """
    return Formulation(
        EpsilonRegression.of(X, y, sample_weight, kernel, fit_intercept, C=C, epsilon=epsilon, p=p, l1=l1, l2=l2)
    )


def nu_svr(
    X: Any,
    y: Any,
    *,
    C: float = 1.0,
    nu: float = 0.5,
    sample_weight: Any = None,
    kernel: Kernel = "linear",
    fit_intercept: bool = True,
) -> Formulation:
    """Build the primal problem of ν-SVR: support vector regression that chooses the tube's half-width ε by itself.

    With f(x) = w·x + b and S = Σ sᵢ, the problem over w, b and ε is::

        minimise    ½‖w‖² + CνSε + C·Σ sᵢ·max(|yᵢ − f(xᵢ)| − ε, 0)

    A solution has ε as `epsilon`. As in `svr`, its `alpha` is α⁺ − α⁻.

    Parameters
    ----------
    X : array-like of shape (n_rows, n_features)
        The training rows: an array, a sparse matrix, a table such as a DataFrame, a memory map or a Dask array. They
        are never rescaled. With `kernel="precomputed"`, X is the kernel matrix of the training rows.
    y : array-like of shape (n_rows,)
        The targets, which are real numbers in any unit.
    C : float, default=1.0
        The weight of the loss relative to the penalty on w. A larger C fits the training rows more closely.
    nu : float, default=0.5
        ν, in (0, 1]. It is an upper bound on the fraction of rows outside the tube, and a lower bound on the
        fraction of support vectors.
    sample_weight : array-like of shape (n_rows,), optional
        The weights sᵢ ≥ 0 of the rows. By default each is 1.
    kernel : {"linear", "precomputed"}, RBF, Polynomial or callable, default="linear"
        A callable takes two sets of rows and returns the matrix of their kernel values. With a kernel, x stands for its
        image in the feature space, and a solution's `w` is None.
    fit_intercept : bool, default=True
        If False, b is fixed at 0.

    Returns
    -------
    Formulation
        The primal problem. Call its `solve` for the solution, or its `dual` for the dual problem.

    Examples
    --------
    >>> import svm_cvx as sc
    >>> solution = sc.nu_svr([[0], [0], [2], [2]], [-1, 1, 3, 5], C=10, nu=0.5).solve()
    >>> round(solution.epsilon, 6), solution.w.round(6).tolist()
    (1.0, [2.0])
    """
    return Formulation(NuRegression.of(X, y, sample_weight, kernel, fit_intercept, C=C, nu=nu))


def quantile_regression(
    X: Any,
    y: Any,
    *,
    C: float = 1.0,
    quantile: float = 0.5,
    sample_weight: Any = None,
    kernel: Kernel = "linear",
    fit_intercept: bool = True,
) -> Formulation:
    """Build the primal problem of quantile regression, which estimates the τ-quantile of y given x.

    With f(x) = w·x + b, the problem is::

        minimise    ½‖w‖² + C·Σ sᵢ·max(τ(yᵢ − f(xᵢ)), (1 − τ)(f(xᵢ) − yᵢ))

    As in `svr`, a solution's `alpha` is α⁺ − α⁻.

    Parameters
    ----------
    X : array-like of shape (n_rows, n_features)
        The training rows: an array, a sparse matrix, a table such as a DataFrame, a memory map or a Dask array. They
        are never rescaled. With `kernel="precomputed"`, X is the kernel matrix of the training rows.
    y : array-like of shape (n_rows,)
        The targets, which are real numbers in any unit.
    C : float, default=1.0
        The weight of the loss relative to the penalty on w. A larger C fits the training rows more closely.
    quantile : float, default=0.5
        τ, strictly between 0 and 1. About this fraction of the targets end up below f.
    sample_weight : array-like of shape (n_rows,), optional
        The weights sᵢ ≥ 0 of the rows. By default each is 1.
    kernel : {"linear", "precomputed"}, RBF, Polynomial or callable, default="linear"
        A callable takes two sets of rows and returns the matrix of their kernel values. With a kernel, x stands for its
        image in the feature space, and a solution's `w` is None.
    fit_intercept : bool, default=True
        If False, b is fixed at 0.

    Returns
    -------
    Formulation
        The primal problem. Call its `solve` for the solution, or its `dual` for the dual problem.

    Examples
    --------
    >>> import svm_cvx as sc
    >>> X, y = [[0], [0], [0], [1], [1], [1]], [1, 2, 3, 2, 3, 4]
    >>> sc.quantile_regression(X, y, C=10, quantile=0.9).solve().predict([[0], [1]]).round(6).tolist()
    [3.0, 4.0]
    """
    return Formulation(QuantileRegression.of(X, y, sample_weight, kernel, fit_intercept, C=C, quantile=quantile))


def one_class(X: Any, *, nu: float = 0.5, sample_weight: Any = None, kernel: Kernel = "linear") -> Formulation:
    """Build the primal problem of the one-class SVM, which detects outliers by separating the rows from the origin.

    With f(x) = w·x + b and S = Σ sᵢ, the problem is::

        minimise    ½‖w‖² + νSb + Σ sᵢξᵢ
        subject to  f(xᵢ) ≥ −ξᵢ  and  ξᵢ ≥ 0  for each row i

    A solution predicts +1 where f(x) ≥ 0, and −1 for an outlier. With the linear kernel the result depends on where the
    origin is.

    Parameters
    ----------
    X : array-like of shape (n_rows, n_features)
        The training rows: an array, a sparse matrix, a table such as a DataFrame, a memory map or a Dask array. They
        are never rescaled. With `kernel="precomputed"`, X is the kernel matrix of the training rows.
    nu : float, default=0.5
        ν, in (0, 1]. It is an upper bound on the fraction of rows that count as outliers, and a lower bound on the
        fraction of support vectors.
    sample_weight : array-like of shape (n_rows,), optional
        The weights sᵢ ≥ 0 of the rows. By default each is 1.
    kernel : {"linear", "precomputed"}, RBF, Polynomial or callable, default="linear"
        A callable takes two sets of rows and returns the matrix of their kernel values. With a kernel, x stands for its
        image in the feature space, and a solution's `w` is None.

    Returns
    -------
    Formulation
        The primal problem. Call its `solve` for the solution, or its `dual` for the dual problem.

    Examples
    --------
    >>> import svm_cvx as sc
    >>> solution = sc.one_class([[0], [1], [2], [3]], nu=0.5, kernel=sc.RBF(0.1)).solve()
    >>> solution.predict([[1.5], [10]]).tolist()
    [1, -1]
    """
    return Formulation(OneClass.of(X, None, sample_weight, kernel, nu=nu))


def svdd(X: Any, *, nu: float = 0.5, sample_weight: Any = None, kernel: Kernel = "linear") -> Formulation:
    """Build the primal problem of support vector data description (SVDD): the smallest ball around most of the rows.

    With S = Σ sᵢ, the problem over the centre w, the radius R and ξ is::

        minimise    R² + Σ sᵢξᵢ / (νS)
        subject to  ‖xᵢ − w‖² ≤ R² + ξᵢ  and  ξᵢ ≥ 0  for each row i

    A solution has R as `radius`, and R² as `b`. Its score is R² − ‖x − w‖², and it predicts +1 inside the ball and −1
    outside.

    Parameters
    ----------
    X : array-like of shape (n_rows, n_features)
        The training rows: an array, a sparse matrix, a table such as a DataFrame, a memory map or a Dask array. They
        are never rescaled. With `kernel="precomputed"`, X is the kernel matrix of the training rows.
    nu : float, default=0.5
        ν, in (0, 1]. It is an upper bound on the fraction of rows outside the ball, and a lower bound on the
        fraction of support vectors.
    sample_weight : array-like of shape (n_rows,), optional
        The weights sᵢ ≥ 0 of the rows. By default each is 1.
    kernel : {"linear", "precomputed"}, RBF, Polynomial or callable, default="linear"
        A callable takes two sets of rows and returns the matrix of their kernel values. With a kernel, x stands for its
        image in the feature space, and a solution's `w` is None.

    Returns
    -------
    Formulation
        The primal problem. Call its `solve` for the solution, or its `dual` for the dual problem.

    Examples
    --------
    >>> import svm_cvx as sc
    >>> solution = sc.svdd([[0], [1], [4]], nu=0.1).solve()
    >>> solution.w.round(6).tolist(), round(solution.radius, 6)
    ([2.0], 2.0)
    """
    return Formulation(SVDD.of(X, None, sample_weight, kernel, nu=nu))


def from_cvxpy(
    problem: cp.Problem,
    *,
    like: Formulation | None = None,
    score: Callable[[Any], cp.Expression] | None = None,
    task: str | None = None,
) -> Formulation:
    """Take your own convex CVXPY problem as a formulation, to be solved and certified like any other.

    A problem that is recognised as an SVM usually goes to this package's own solvers, and any other to a conic solver.
    Printing the formulation shows which, and why. The values of CVXPY parameters are read at each solve.

    Parameters
    ----------
    problem : cvxpy.Problem
        The problem. It must be convex by CVXPY's rules and have no integer variables, or `UnsupportedError` is raised.
    like : Formulation, optional
        The formulation on whose `variables` you built the problem. The solution then predicts and plots as a solution
        of that formulation would.
    score : callable, optional
        `score(rows)` gives a CVXPY expression in the problem's variables: one number for each row, or one for each
        class. The solution then has `decision_function`, `predict` and plots.
    task : {"classification", "regression"}, optional
        Whether `predict` gives labels or the scores themselves. By default this is inferred from the problem's losses.
        Where it cannot be inferred, `predict` raises an error.

    Returns
    -------
    Formulation
        It has only the side that you wrote, primal or dual.

    Examples
    --------
    >>> import cvxpy as cp, numpy as np, svm_cvx as sc
    >>> X, y = np.array([[0.0], [1.0], [3.0], [4.0]]), np.array([-1, -1, 1, 1])
    >>> w, b = cp.Variable(1), cp.Variable()
    >>> loss = cp.sum(cp.logistic(-cp.multiply(y, X @ w + b)))
    >>> form = sc.from_cvxpy(cp.Problem(cp.Minimize(loss + cp.norm1(w))), score=lambda rows: rows @ w + b)
    >>> form.solve().predict([[0.5], [3.5]]).tolist()
    [-1, 1]
    """
    from svm_cvx.own_models.model import model_of  # loads CVXPY

    if not isinstance(like, Formulation | None):
        raise InputError(f"like is a {type(like).__name__}, but it must be the Formulation that the problem builds on.")
    textbook = None if like is None else reduction_of(like).like
    return Formulation(model_of(problem, textbook, score, task))
