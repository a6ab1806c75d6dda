"""The public class `Formulation`, which wraps a `Reduction` and shows only the documented names."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from html import escape
from types import MappingProxyType
from typing import Any, TypeAlias, final

import numpy as np

from svm_cvx.api.solution import Solution, result_of
from svm_cvx.backends.general.function import UserFunction
from svm_cvx.backends.protocol import Backend
from svm_cvx.backends.registry import backend_named
from svm_cvx.base import lazy_cvxpy as cp
from svm_cvx.base.arrays import Matrix, Vector, read_only
from svm_cvx.base.console import legible
from svm_cvx.base.errors import InputError
from svm_cvx.data.own_rows import OwnRows, copy_for_user
from svm_cvx.data.row_view import unviewed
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
    """An optimisation problem together with its training data, ready to be solved.

    You do not call this class. Builders such as `soft_margin_primal`, `svr` and `from_cvxpy` return its instances,
    which are read-only. In Jupyter a formulation is displayed as its formulas.

    Attributes
    ----------
    name : str
        The kind of problem, its side and its main parameters, such as "soft primal (C=1, p=1)".
    X, y, classes, sample_weight
        The training data.
    kernel, fit_intercept, C, p, l1, l2
        The builder's parameters.
    nu, epsilon, quantile
        Further parameters, which only some builders have. The others raise `AttributeError`.
    problem, variables, constraints
        The problem in CVXPY, and its variables and constraints by name.

    Examples
    --------
    >>> import svm_cvx as sc
    >>> form = sc.soft_margin_primal([[0], [2]], ["no", "yes"], C=10)
    >>> form.name, form.C, form.classes.tolist()
    ('soft primal (C=10, p=1)', 10.0, ['no', 'yes'])
    >>> round(form.solve().objective, 6), round(form.dual().solve().objective, 6)
    (0.5, 0.5)
    """

    __slots__ = ("__weakref__", "_last_optimum", "_reduction")

    def __init__(self, reduction: Reduction) -> None:
        self._reduction = reduction
        self._last_optimum: Result | None = None  # of a user's model, as a start when its parameters change

    # The data and the parameters.

    @property
    def name(self) -> str:
        """The kind of problem, its side and its main parameters, such as "soft primal (C=1, p=1)"."""
        return self._reduction.name

    @property
    def X(self) -> Matrix:
        """The training rows, or with a precomputed kernel their kernel matrix."""
        X = self._reduction.sample.X
        return copy_for_user(X) if isinstance(X, OwnRows) else unviewed(X)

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
        """The weight of each row in the loss."""
        return read_only(np.ascontiguousarray(self._reduction.sample_weight))  # scikit-learn refuses a broadcast

    @property
    def kernel(self) -> Kernel:
        """The kernel: "linear", "precomputed", an `RBF`, a `Polynomial` or your own function."""
        return self._reduction.sample.kernel

    @property
    def fit_intercept(self) -> bool:
        """Whether the intercept b is a variable. If not, it is fixed at 0."""
        return self._reduction.fit_intercept

    @property
    def C(self) -> Any:
        """The weight of the loss. It is inf for the hard margin, and None for a problem that has no C."""
        return getattr(self._reduction.like, "C", None)

    @property
    def p(self) -> Any:
        """The exponent of the slacks. It is None for your own model without `like`."""
        return getattr(self._reduction.like, "p", None)

    @property
    def l1(self) -> Any:
        """The weight of ‖w‖₁. It is None for your own model without `like`."""
        return getattr(self._reduction.like, "l1", None)

    @property
    def l2(self) -> Any:
        """The weight of ½‖w‖². It is None for your own model without `like`."""
        return getattr(self._reduction.like, "l2", None)

    @property
    def nu(self) -> float:
        """The parameter ν of `nu_svc`, `nu_svr`, `one_class` and `svdd`."""
        return self._parameter("nu")

    @property
    def epsilon(self) -> float:
        """The parameter ε of `svr`: the half-width of the tube."""
        return self._parameter("epsilon")

    @property
    def quantile(self) -> float:
        """The parameter τ of `quantile_regression`."""
        return self._parameter("quantile")

    def _parameter(self, name: str) -> float:
        if not hasattr(self._reduction.like, name):
            raise AttributeError(f"The formulation {self.name!r} has no parameter {name}.")
        return getattr(self._reduction.like, name)

    # The problem itself.

    @property
    def problem(self) -> cp.Problem:
        """The problem as a `cvxpy.Problem`, which is built on first use.

        You may solve it or build on it. `solve` never changes it; only `Solution.unpack` writes to it.
        """
        return self._reduction.problem

    @property
    def variables(self) -> Mapping[str, cp.Variable]:
        """The CVXPY variables of `problem` by name, such as "w", "b" and "xi", or in a dual "alpha"."""
        return MappingProxyType(self._reduction.variables)

    @property
    def constraints(self) -> Mapping[str, cp.Constraint]:
        """The CVXPY constraints of `problem` by name, such as "margin" and "slack"."""
        return MappingProxyType(self._reduction.constraints)

    def latex(self, part: str = "problem") -> str:
        """Return the problem's formulas in LaTeX.

        Parameters
        ----------
        part : {"problem", "lagrangian", "kkt"}, default="problem"
            What to show: this side of the problem, the Lagrangian of the primal, or the KKT conditions.

        Returns
        -------
        str
            The formulas, without dollar signs. Jupyter typesets the string when it is displayed.

        Examples
        --------
        >>> import svm_cvx as sc
        >>> form = sc.hard_margin_primal([[0], [2]], [-1, 1])
        >>> "alpha" in form.latex("problem"), "alpha" in form.latex("kkt")
        (False, True)
        """
        return self._reduction.latex(part)

    def to_qp(self, *, dense: bool = False) -> dict[str, Any]:
        """Return the problem as the matrices of a quadratic program. This needs p = 1 or p = 2.

        The program is::

            minimise    ½xᵀPx + qᵀx
            subject to  Gx ≤ h,  Ax = b  and  lb ≤ x ≤ ub

        For a primal, x holds w, b, ρ or ε, and ξ, without those that the problem lacks. For a dual, x holds α, and the
        objective is negated. For your own model, x holds `problem.variables()` in their order. Any auxiliary variables
        come last.

        Parameters
        ----------
        dense : bool, default=False
            Whether the matrices are NumPy arrays. Otherwise they are SciPy's `csc_matrix`.

        Returns
        -------
        dict
            It has the keys "P", "q", "G", "h", "A", "b", "lb" and "ub", as `qpsolvers.solve_qp` takes them. A part
            that the problem does not need is None.

        Examples
        --------
        >>> import svm_cvx as sc
        >>> form = sc.hard_margin_primal([[0], [2]], [-1, 1])
        >>> form.dual().to_qp(dense=True)["q"].tolist()
        [-1.0, -1.0]
        """
        return self._reduction.to_qp(dense)

    # Related problems.

    def primal(self) -> Formulation:
        """Return the primal side of the same problem.

        Returns
        -------
        Formulation
            The primal, which is this formulation itself if that is already the primal.

        Examples
        --------
        >>> import svm_cvx as sc
        >>> sc.hard_margin_dual([[0], [2]], [-1, 1]).primal().name
        'hard primal'
        """
        return self._around(self._reduction.primal())

    def dual(self, *, lifted: bool = True) -> Formulation:
        """Return the dual side of the same problem.

        Parameters
        ----------
        lifted : bool, default=True
            How the dual is written in CVXPY. The lifted dual has w = Σ αᵢyᵢxᵢ as a variable, and so needs no m × m
            matrix for m rows. With False it has the textbook's `quad_form(alpha, Q)`, which suits general solvers
            better if there is a kernel.

        Returns
        -------
        Formulation
            The dual.

        Examples
        --------
        >>> import svm_cvx as sc
        >>> form = sc.hard_margin_primal([[0], [2]], [-1, 1])
        >>> sorted(form.dual().variables), sorted(form.dual(lifted=False).variables)
        (['alpha', 'w'], ['alpha'])
        """
        return self._around(self._reduction.dual(lifted))

    def subject_to(self, f: Callable[[Mapping[str, cp.Variable]], Any]) -> Formulation:
        """Return this problem with your own constraints added. It must be a primal with the linear kernel.

        If every constraint is affine and involves w alone, the result is still one of the builders' problems. Otherwise
        it is a model of your own, as from `from_cvxpy` with this formulation as `like`.

        Parameters
        ----------
        f : callable
            It takes a mapping of CVXPY variables, and returns a list of convex CVXPY constraints on them. The mapping
            has "w" and "b". If X was a DataFrame, it also has each column's weight under that column's name. CVXPY
            parameters in the constraints are read at each solve.

        Returns
        -------
        Formulation
            A new formulation. Its solutions have the constraints' `multipliers`.

        Examples
        --------
        >>> import svm_cvx as sc
        >>> form = sc.hard_margin_primal([[0, 0], [2, 2]], [-1, 1])
        >>> form.subject_to(lambda v: [v["w"][0] <= 0.25]).solve().w.round(6).tolist()
        [0.25, 0.75]
        """
        from svm_cvx.own_models.subject_to import subject_to  # loads CVXPY

        return Formulation(subject_to(self._reduction, f))

    def _around(self, reduction: Reduction) -> Formulation:
        """Return a formulation of `reduction`: this one if it wraps that very reduction, and otherwise a new one."""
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
        """Solve the problem, and certify the answer by its duality gap.

        Parameters
        ----------
        backend : str or callable, default="auto"
            The solver: "auto", a name from `available_backends`, or your own function from a `Formulation` to a
            `Point`. If your function has a parameter `accuracy`, it is given `tol`. In a raw solve it is then given
            each smaller power of ten, until its answer is certified.
        tol : float, default=1e-8
            The relative duality gap up to which an answer is certified.
        time_limit : float, optional
            The seconds after which the search stops, with the best point so far.
        warm_start : Solution or Point, optional
            Where to start: a solution of the same kind of problem on the same rows, or your own numbers. Only this
            package's own solvers can use it.
        raw : bool, default=False
            If True, the back end solves the problem as written, by itself. By default it is assisted: the problem is
            rescaled, a problem with many rows is cut down to those near the margin, and the answer is polished to
            round-off by this package's own methods. The answer is checked either way.
        strict : bool, default=True
            If False, an answer that is not certified is returned and not raised. Its `status` says what went wrong.
        progress : bool, default=False
            Whether to show a progress bar.
        solver_options : dict, optional
            Settings for a CVXPY solver, which are passed on as they are. Two keys are this package's own. "cache_size"
            is the megabytes of kernel values to keep (500 by default). "accuracy", with `raw=True`, is the one
            tolerance at which the back end stops, whatever the gap then is.

        Returns
        -------
        Solution
            The primal and dual values, with the checker's report.

        Raises
        ------
        NotCertifiedError
            If `strict` is True and no answer reached `tol`. The error's `solution` is the best point found.
        NotSeparableError
            If the problem is a hard margin, and the classes cannot be separated.
        InfeasibleError
            If no point satisfies your own constraints.
        UnsupportedError
            If the chosen back end cannot solve this kind of problem.

        Examples
        --------
        >>> import svm_cvx as sc
        >>> form = sc.hard_margin_primal([[0], [2]], [-1, 1])
        >>> solution = form.solve("newton", tol=1e-6)
        >>> print(solution.status, solution.w.round(6).tolist(), round(solution.b, 6))
        optimal [1.0] -1.0
        """
        reduction = self._reduction.fixed()
        chosen = backend_of(backend, [self])
        given_start = warm_start_of(warm_start)
        start = starting_point(reduction, given_start)
        warn_if_unused(given_start, chosen)
        if start is None and not raw and (chosen is None or chosen.is_native):
            start = self._start_from_last_optimum(reduction)
        run = new_run(tol, time_limit, raw, progress, solver_options)
        result = solve_by_route(reduction, chosen, run, start)
        if result.status == Status.OPTIMAL and not isinstance(reduction, Textbook):
            self._last_optimum = result
        return delivered(Solution(self._around(result.reduction), result), strict)

    def _start_from_last_optimum(self, reduction: Reduction) -> Iterate | None:
        """Return a start from the last optimum, if the model's CVXPY parameters have changed since.

        A repeated solve at the same values starts cold, so that its time and its answer can be compared with others.
        """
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
        """Check numbers from any source, and return them as a solution. They are not polished.

        Give at least `w` or `alpha`; the parts that you leave out are derived. With no numbers at all, the values are
        read from `problem`, which you must have solved.

        Parameters
        ----------
        w : array-like of shape (n_features,), optional
            The weights.
        b : float, optional
            The intercept.
        alpha : array-like of shape (n_rows,), optional
            The dual variables. In regression they are α⁺ − α⁻.
        multipliers : sequence of array-like, optional
            The multipliers of the constraints from `subject_to`, one entry for each constraint.
        tol : float, default=1e-8
            The relative duality gap up to which the numbers are certified.

        Returns
        -------
        Solution
            Its `status` is "optimal" only if the numbers are certified. If they are not, its `report` says why.

        Examples
        --------
        >>> import svm_cvx as sc
        >>> form = sc.hard_margin_primal([[0], [2]], [-1, 1])
        >>> print(form.solution_from(alpha=[0.5, 0.5]).status)
        optimal
        >>> print(form.solution_from(w=[2], b=-2).status)
        not_certified
        """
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
        """Return the formulas and description of a user's model, or None to have Jupyter show the LaTeX alone.

        Jupyter prefers HTML to LaTeX, and typesets the formulas within the HTML.
        """
        description = self._reduction.description()
        return None if description is None else f"<div>{escape(self._repr_latex_())}</div>{description.html()}"

    def __reduce__(self) -> tuple[Any, ...]:
        return Formulation, (self._reduction,)


def reduction_of(formulation: Formulation) -> Reduction:
    """Return the reduction that a formulation wraps. This is a function so that the public class does not show it."""
    return formulation._reduction  # noqa: SLF001


def solution_of(result: Result) -> Solution:
    return Solution(Formulation(result.reduction), result)


def backend_of(choice: Choice, known: Sequence[Formulation] = ()) -> Backend | None:
    """Return the back end that the user chose, or None for "auto".

    If the problem to solve is that of a `known` formulation, a user's function is given that very object.
    """

    def formulation_of(reduction: Reduction) -> Formulation:
        return next((each for each in known if reduction_of(each) is reduction), Formulation(reduction))

    return UserFunction(choice, formulation_of) if callable(choice) else backend_named(choice)


def warm_start_of(given: Solution | Point | None) -> WarmStart:
    if not isinstance(given, Solution | Point | None):
        raise InputError(f"warm_start is a {type(given).__name__}, but it must be a Solution or a Point.")
    return result_of(given) if isinstance(given, Solution) else given


def delivered(solution: Solution, strict: bool) -> Solution:
    """Issue any warnings about a solution, and return it. If `strict`, raise unless it is certified."""
    result = result_of(solution)
    if strict:
        result.require_certified(solution)
    result.warn_if_misleading()
    return solution
