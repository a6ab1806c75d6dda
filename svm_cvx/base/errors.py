"""The errors that the package raises on purpose. All derive from `SVMError`."""

from typing import Any, Self

from svm_cvx.base.arrays import Vector
from svm_cvx.base.console import legible

_MAX_NAMED = 8  # the message of an `InfeasibleError` names at most this many constraints


class SVMError(Exception):
    """The base class of every error that the package raises on purpose.

    Examples
    --------
    >>> import svm_cvx as sc
    >>> try:
    ...     sc.hard_margin_primal([[0.0], [1.0], [2.0]], [1, -1, 1]).solve()
    ... except sc.SVMError as error:
    ...     print(type(error).__name__)
    NotSeparableError
    """

    def __str__(self) -> str:
        # Only the first argument is the message. Subclasses put their attributes in `args` too, so that their errors
        # can be pickled and passed between processes.
        return legible(str(self.args[0])) if self.args else ""

    def __repr__(self) -> str:
        return legible(super().__repr__())


class InputError(SVMError, ValueError):
    """The data, a setting or a file is not valid. This error is also a `ValueError`.

    Examples
    --------
    >>> import svm_cvx as sc
    >>> try:
    ...     sc.soft_margin_primal([[0.0], [2.0]], [1, 1])
    ... except sc.InputError as error:
    ...     print(error)
    y has only one class, 1. An SVM needs rows of two classes.
    """


class UnsupportedError(SVMError):
    """The request is valid, but the chosen back end, file format or operation cannot handle this problem.

    It is also raised for a CVXPY problem that is not convex, and for an attribute that your own model does not have.

    Examples
    --------
    The back end `bcd` solves only linear problems.

    >>> import svm_cvx as sc
    >>> formulation = sc.soft_margin_dual([[0.0], [2.0]], [-1, 1], kernel=sc.RBF(1.0))
    >>> try:
    ...     formulation.solve(backend="bcd")
    ... except sc.UnsupportedError:
    ...     print("unsupported")
    unsupported
    """


class InfeasibleError(SVMError):
    """No w satisfies your own constraints, either by themselves or together with a hard margin.

    Examples
    --------
    >>> import svm_cvx as sc
    >>> formulation = sc.soft_margin_primal([[0.0], [2.0]], [-1, 1])
    >>> try:
    ...     formulation.subject_to(lambda v: [v["w"] >= 1, v["w"] <= 0]).solve()
    ... except sc.InfeasibleError:
    ...     print("infeasible")
    infeasible
    """

    @classmethod
    def of(cls, numbers: list[str]) -> Self:
        """Return the error that blames the constraints with these numbers, or with none, the variables' domains."""
        if not numbers:
            named = "the domains of the variables and functions"
        else:
            more = f" and {len(numbers) - _MAX_NAMED:,} more" if len(numbers) > _MAX_NAMED else ""
            named = f"number {' and '.join(numbers[:_MAX_NAMED])}{more} (counted from 0)"
        return cls(f"Your constraints contradict each other: no w satisfies {named}. Relax or remove one.")


class NotSeparableError(SVMError):
    """No hard margin exists, because the convex hulls of the two classes intersect.

    Parameters
    ----------
    message : str
        The text of the error.
    witness : ndarray of shape (n_samples,)
        See Attributes.
    margin_bound : float
        See Attributes.

    Attributes
    ----------
    witness : ndarray of shape (n_samples,)
        The proof: weights λ ≥ 0 that sum to 1 on each class, with Σλᵢyᵢφ(xᵢ) = 0 up to rounding error. So the
        weighted means of the two classes coincide. Without an intercept, the weights sum to 1 over all rows.
    margin_bound : float
        An upper bound on any margin. It is of the size of the rounding error in the witness's rows.

    Examples
    --------
    The negative row lies midway between the two positive rows.

    >>> import svm_cvx as sc
    >>> try:
    ...     sc.hard_margin_primal([[0.0], [1.0], [2.0]], [1, -1, 1]).solve()
    ... except sc.NotSeparableError as error:
    ...     print(error.witness.round(6).tolist(), bool(error.margin_bound < 1e-9))
    [0.5, 1.0, 0.5] True
    """

    def __init__(self, message: str, witness: Vector, margin_bound: float) -> None:
        super().__init__(message, witness, margin_bound)
        self.witness = witness
        self.margin_bound = margin_bound


class NotCertifiedError(SVMError):
    """The checker did not accept the answer. Pass `strict=False` to `solve` to get that answer without an error.

    Parameters
    ----------
    message : str
        The text of the error.
    solution : Solution, optional
        See Attributes.

    Attributes
    ----------
    solution : Solution or None
        The best point that was found, if `solve` raised the error. Its `status` and `report` say what went wrong.

    Examples
    --------
    This solver always answers w = 0, which is not optimal. `raw=True` keeps the package from improving on it.

    >>> import svm_cvx as sc
    >>> def poor_solver(formulation):
    ...     return sc.Point(w=[0.0], b=0.0, alpha=[0.0, 0.0])
    >>> try:
    ...     sc.soft_margin_primal([[0.0], [2.0]], [-1, 1]).solve(backend=poor_solver, raw=True)
    ... except sc.NotCertifiedError as error:
    ...     print(error.solution.status)
    not_certified
    """

    def __init__(self, message: str, solution: Any = None) -> None:
        super().__init__(message, solution)
        self.solution = solution
