"""The public `Formulation`: a thin face on a reduction."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from html import escape
from types import MappingProxyType
from typing import Any, TypeAlias, final

from svm_cvx.api.solution import Solution, result_of
from svm_cvx.backends.general.function import UserFunction
from svm_cvx.backends.protocol import Backend
from svm_cvx.backends.registry import backend_named
from svm_cvx.base import lazy_cvxpy as cp
from svm_cvx.base.arrays import Matrix, Vector
from svm_cvx.base.console import legible
from svm_cvx.base.errors import InputError
from svm_cvx.data.own_rows import OwnRows, copy_for_user
from svm_cvx.kernels.named import Kernel
from svm_cvx.kkt.checker import DEFAULT_TOL
from svm_cvx.reduction.protocol import Reduction
from svm_cvx.reduction.textbook import Textbook
from svm_cvx.solving.options import checked_tol, new_run
from svm_cvx.solving.result import Result, Status
from svm_cvx.solving.routes import check_by_route, solve_by_route
from svm_cvx.solving.warm_start import WarmStart, start_from_neighbour, starting_point, warn_if_unused
from svm_cvx.standard.points import Iterate, Point

Choice: TypeAlias = str | Callable[..., Point]  # "auto", a back end's name, or the user's function


@final
class Formulation:
    """A problem on a sample. Builders such as `soft_margin_primal`, `svr` and `from_cvxpy` make them."""

    __slots__ = ("__weakref__", "_last_optimum", "_reduction")

    def __init__(self, reduction: Reduction) -> None:
        self._reduction = reduction
        self._last_optimum: Result | None = None  # of a CVXPY model, to start the next solve of a sweep

    # The data and the parameters.

    @property
    def name(self) -> str:
        return self._reduction.name

    @property
    def X(self) -> Matrix:
        X = self._reduction.sample.X
        return copy_for_user(X) if isinstance(X, OwnRows) else X

    @property
    def y(self) -> Vector:
        """The labels as −1 and +1, or in regression the targets."""
        return self._reduction.y

    @property
    def classes(self) -> Any:
        """The labels that stand for −1 and +1. None in regression."""
        return getattr(self._reduction.like, "classes", None)

    @property
    def sample_weight(self) -> Vector:
        return self._reduction.sample_weight

    @property
    def kernel(self) -> Kernel:
        return self._reduction.sample.kernel

    @property
    def fit_intercept(self) -> bool:
        return self._reduction.fit_intercept

    @property
    def C(self) -> Any:
        """inf for the hard margin, and None where there is no C."""
        return getattr(self._reduction.like, "C", None)

    @property
    def p(self) -> Any:
        """The exponent of the slacks. Like `l1` and `l2`, it is None for your own model without `like`."""
        return getattr(self._reduction.like, "p", None)

    @property
    def l1(self) -> Any:
        return getattr(self._reduction.like, "l1", None)

    @property
    def l2(self) -> Any:
        return getattr(self._reduction.like, "l2", None)

    @property
    def nu(self) -> float:
        return self._parameter("nu")

    @property
    def epsilon(self) -> float:
        return self._parameter("epsilon")

    @property
    def quantile(self) -> float:
        return self._parameter("quantile")

    def _parameter(self, name: str) -> float:
        if not hasattr(self._reduction.like, name):
            raise AttributeError(f"The formulation {self.name!r} has no parameter {name}.")
        return getattr(self._reduction.like, name)

    # The problem itself.

    @property
    def problem(self) -> cp.Problem:
        """The CVXPY problem, built on first use. It is yours: only a solution's `unpack` touches it."""
        return self._reduction.problem

    @property
    def variables(self) -> Mapping[str, cp.Variable]:
        return MappingProxyType(self._reduction.variables)

    @property
    def constraints(self) -> Mapping[str, cp.Constraint]:
        return MappingProxyType(self._reduction.constraints)

    def latex(self, part: str = "problem") -> str:
        """The "problem", the primal's "lagrangian" or the "kkt" conditions, in LaTeX. Jupyter typesets the result."""
        return self._reduction.latex(part)

    def to_qp(self, *, dense: bool = False) -> dict[str, Any]:
        """`P, q, G, h, A, b, lb, ub` of  min ½xᵀPx + qᵀx  subject to  Gx ≤ h, Ax = b and lb ≤ x ≤ ub.

        `qpsolvers.solve_qp(**form.to_qp(), solver=…)` takes them. A primal's x is w, b, ρ or ε, and ξ; a dual's is α,
        and its objective is negated. For your own model, x starts with `problem.variables()`, in their order. Helper
        variables come last. The matrices are sparse unless `dense`.
        """
        return self._reduction.to_qp(dense)

    # Related problems.

    def primal(self) -> Formulation:
        """The primal side of the same problem."""
        return self._around(self._reduction.primal())

    def dual(self, *, lifted: bool = True) -> Formulation:
        """The dual side of the same problem.

        Lifted, its `problem` has w = Σαᵢyᵢxᵢ as a variable, and needs no m × m matrix. With `lifted=False` it has
        the textbook's `quad_form(alpha, Q)`, which suits general solvers better if there is a kernel.
        """
        return self._around(self._reduction.dual(lifted))

    def subject_to(self, f: Callable[[Mapping[str, cp.Variable]], Any]) -> Formulation:
        """This linear primal with more constraints: `f(variables)` returns convex ones on "w" and "b".

        If X was a DataFrame, `variables[name]` is the weight of the column of that name. CVXPY parameters
        are read at each solve. Unless all are affine and on w alone, the result is as that of `from_cvxpy`.
        """
        from svm_cvx.own_models.subject_to import subject_to  # loads CVXPY

        return Formulation(subject_to(self._reduction, f))

    def _around(self, reduction: Reduction) -> Formulation:
        return self if reduction is self._reduction else Formulation(reduction)

    # Solving and judging.

    def solve(
        self,
        backend: Choice = "auto",
        *,
        tol: float = DEFAULT_TOL,
        time_limit: float | None = None,
        warm_start: Solution | Point | None = None,
        raw: bool = False,
        strict: bool = True,
        progress: bool = False,
        solver_options: Mapping[str, Any] | None = None,
    ) -> Solution:
        """Solve to a certified relative duality gap of `tol`.

        `backend` is a name, or a function from a `Formulation` to a `Point`. `raw=True` turns off conditioning,
        the working set and the polish. An uncertified result raises `NotCertifiedError`, unless `strict=False`.
        """
        reduction = self._reduction.fixed()
        chosen = backend_of(backend, [self])
        given_start = warm_start_of(warm_start)
        start = starting_point(reduction, given_start)
        warn_if_unused(given_start, chosen)
        if start is None and not raw and (chosen is None or chosen.is_native):
            start = self._start_from_last_optimum(reduction)
        result = solve_by_route(reduction, chosen, new_run(tol, time_limit, raw, progress, solver_options), start)
        if result.status == Status.OPTIMAL and not isinstance(reduction, Textbook):
            self._last_optimum = result
        return delivered(Solution(self._around(result.reduction), result), strict)

    def _start_from_last_optimum(self, reduction: Reduction) -> Iterate | None:
        """Only at other values of the parameters. At the same ones each solve is its own, as a comparison needs."""
        last = self._last_optimum
        return None if last is None or last.reduction is reduction else start_from_neighbour(reduction, last)

    def solution_from(
        self,
        w: Any = None,
        b: Any = None,
        alpha: Any = None,
        *,
        multipliers: Sequence[Any] | None = None,
        tol: float = DEFAULT_TOL,
    ) -> Solution:
        """A checked, unpolished solution from anyone's numbers; with none, from the solved `problem`."""
        is_given = any(part is not None for part in (w, b, alpha, multipliers))
        point = Point(w, b, alpha, multipliers) if is_given else None
        result = check_by_route(self._reduction, point, checked_tol(tol))
        return Solution(self._around(result.reduction), result)

    # Printing and pickling.

    def __repr__(self) -> str:
        if description := self._reduction.description():
            return description.text()
        m, n = self._reduction.sample.X.shape
        return legible(f"<Formulation: {self.name}, {m:,} × {n:,}, kernel={self.kernel!r}>")

    def _repr_latex_(self) -> str:
        return f"$${self.latex()}$$"

    def _repr_html_(self) -> str | None:
        """Jupyter prefers HTML to LaTeX, and typesets the formulas in it. None leaves it the LaTeX."""
        description = self._reduction.description()
        return None if description is None else f"<div>{escape(self._repr_latex_())}</div>{description.html()}"

    def __reduce__(self) -> tuple[Any, ...]:
        return Formulation, (self._reduction,)


def reduction_of(formulation: Formulation) -> Reduction:
    """For the rest of the package. It is no part of the public class."""
    return formulation._reduction  # noqa: SLF001


def solution_of(result: Result) -> Solution:
    return Solution(Formulation(result.reduction), result)


def backend_of(choice: Choice, known: Sequence[Formulation] = ()) -> Backend | None:
    """None for "auto". A user's function is given the `known` formulation itself, if that is the one to solve."""

    def formulation_of(reduction: Reduction) -> Formulation:
        return next((each for each in known if reduction_of(each) is reduction), Formulation(reduction))

    return UserFunction(choice, formulation_of) if callable(choice) else backend_named(choice)


def warm_start_of(given: Solution | Point | None) -> WarmStart:
    if not isinstance(given, Solution | Point | None):
        raise InputError(f"warm_start is a {type(given).__name__}, but it must be a Solution or a Point.")
    return result_of(given) if isinstance(given, Solution) else given


def delivered(solution: Solution, strict: bool) -> Solution:
    """The solution, after any warnings about it. If `strict`, one that is not certified raises."""
    result = result_of(solution)
    if strict:
        result.require_certified(solution)
    result.warn_if_misleading()
    return solution
