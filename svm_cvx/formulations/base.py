"""What all formulations share: the public `Formulation`, and `check_kkt`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from types import MappingProxyType
from typing import Any, ClassVar, Self

import numpy as np

from svm_cvx.backends.protocol import Side, Task, Textbook
from svm_cvx.backends.registry import Choice, chosen, plan
from svm_cvx.base import lazy_cvxpy as cp
from svm_cvx.base.arrays import Indices, Matrix, Vector, read_only
from svm_cvx.base.console import legible
from svm_cvx.base.errors import InputError, UnsupportedError
from svm_cvx.base.run import Run
from svm_cvx.data import validation
from svm_cvx.data.own_rows import OwnRows, copy_for_user
from svm_cvx.data.terms import by_row
from svm_cvx.formulations.diagnosis import diagnose, require_w_of_alpha
from svm_cvx.formulations.letters import Letters
from svm_cvx.formulations.qp import TEXTBOOK_ORDER, as_qp
from svm_cvx.formulations.sensitivity import Sensitivity
from svm_cvx.formulations.statement import Statement
from svm_cvx.formulations.symbols import Symbols
from svm_cvx.formulations.unpacking import write_textbook
from svm_cvx.formulations.user_constraints import (
    GradientError,
    at_present_values,
    have_moved,
    is_affine_in,
    read_constraints,
    written_by,
)
from svm_cvx.formulations.warm_start import starting_point, warn_of_cold_start
from svm_cvx.kernels.named import Kernel
from svm_cvx.kkt.optima import OVER_NOISE
from svm_cvx.kkt.report import KKTReport
from svm_cvx.prediction.model import MARGIN
from svm_cvx.solution import Solution, deliver, outcome_of
from svm_cvx.solving import pipeline
from svm_cvx.solving.options import DEFAULT_TOL, checked_tol, new_run
from svm_cvx.solving.outcome import Outcome, Provenance, Status, status_of
from svm_cvx.standard.cones import Cones
from svm_cvx.standard.constraints import Constraints
from svm_cvx.standard.declaration import Declaration
from svm_cvx.standard.form import Notation, StandardForm
from svm_cvx.standard.losses import Loss
from svm_cvx.standard.offsets import Offsets, offsets_for
from svm_cvx.standard.penalty import Penalty
from svm_cvx.standard.points import Iterate, Point
from svm_cvx.standard.sample import Sample


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Formulation(ABC):
    """A textbook problem on a sample. Builders such as `soft_margin_primal` and `svr` make them."""

    sample: Sample
    classes: Any = None  # the labels that stand for −1 and +1; None in regression
    fit_intercept: bool = True
    C: Any = None  # inf for the hard margin, and None where there is none
    p: float = 1.0
    l1: float = 0.0
    l2: float = 1.0
    side: Side = "primal"
    lifted: bool = True  # of a dual: whether w is among its variables
    added_constraints: Constraints | None = None
    # The one whose parameters this has fixed. Neither `replace` nor a pickle carries it over.
    _original: Formulation | None = field(default=None, init=False)

    # What each formulation states.

    title: ClassVar[str]
    builder: ClassVar[str] = MARGIN  # its name in a saved model
    parameter_names: ClassVar[tuple[str, ...]]  # a path varies the first
    solution_type: ClassVar[type[Solution]] = Solution
    is_textbook: ClassVar[bool] = True  # if not, it is the user's own model

    @abstractmethod
    def _primal(self, t: Symbols) -> Declaration: ...

    @abstractmethod
    def _dual(self, t: Symbols) -> Declaration: ...

    @abstractmethod
    def _statement(self, t: Letters) -> Statement: ...

    @abstractmethod
    def _loss(self) -> Loss: ...

    @abstractmethod
    def _target_size(self) -> float: ...

    # What it states only if it differs from the soft margin.

    def _offsets(self) -> Offsets:
        return offsets_for(self.fit_intercept)

    def _constraints(self) -> Constraints:
        return self.user_constraints

    def _notation(self) -> Notation:
        return Notation()

    def standard_point(self, point: Point) -> Point:
        """The user's numbers, as the standard form has them."""
        return point

    def standard_slacks(self, point: Point, xi: Vector | None, beta: Vector | None) -> tuple[Any, Any]:
        """Likewise ξ and β, which go with this standard point."""
        return xi, beta

    def weight_slopes(self, losses: Vector, of_offsets: float) -> Vector:
        """The objective's derivative in each sᵢ, from each term's loss at weight 1 and the cost of the offsets."""
        return by_row(losses, self.sample.multiplicity) + of_offsets / self.total_weight

    def row_slopes(self, alpha: Vector, w: Vector) -> Vector:
        """The Lagrangian's gradient in each xᵢ."""
        return 0.0 - np.outer(alpha * self.sample.single.terms.signs, w)

    def why_constant(self, solution: Solution) -> str | None:
        """The cause of an optimum with w = 0, as a sentence. None if that is no fault."""
        if self.C == 0:
            return "C is 0."
        if self.l1 == 1:  # as in `LinearSVC`, which has no parameter l1
            return f"The L1 penalty outweighs what any feature gains at C = {self.C:g}. Raise C."
        if self.l1:
            return f"l1 = {self.l1:g} outweighs what any feature gains at C = {self.C:g}. Lower l1, or raise C."
        if len(self.user_constraints):
            return "No w within your constraints lowers the loss."
        return "No w lowers the loss: these features do not help, at least with this kernel."

    def why_misleading(self, solution: Solution, rows: Indices | None) -> str | None:
        """A warning, if this optimum is not what its user can have meant. `rows` are the user's numbers for them."""
        return None

    # What follows from that.

    @classmethod
    def on(cls, sample: Sample, fit_intercept: Any, **fields: Any) -> Self:
        """The primal, where b is free of charge or absent."""
        if fit_intercept not in (True, False):
            raise InputError(f"fit_intercept is {fit_intercept!r}, but it must be True or False.")
        sample = replace(sample, may_shift=bool(fit_intercept)).validated()
        return cls(sample=sample, fit_intercept=bool(fit_intercept), **fields)

    @cached_property
    def standard_form(self) -> StandardForm:
        parts = self._loss(), self._offsets(), Penalty(self.l1, self.l2), self._constraints()
        return StandardForm(self.sample, *parts, self._target_size(), self._notation())

    @cached_property
    def user_constraints(self) -> Constraints:
        return Constraints.none(self.sample.X.shape[1]) if self.added_constraints is None else self.added_constraints

    @property
    def parameters(self) -> dict[str, float]:
        """By name. l1 and l2 are left out where they make the plain ½‖w‖²."""
        names = self.parameter_names + ("l1", "l2") * ((self.l1, self.l2) != (0, 1))
        return {name: getattr(self, name) for name in names}

    @cached_property
    def total_weight(self) -> float:
        return float(self.sample_weight.sum())

    @property
    def textbook(self) -> Textbook:
        return Textbook(
            self.side,
            lambda cones: self._declare(self._symbols(cones)),
            self._on_rows_of,
            self.standard_point,
        )

    def _symbols(self, cones: Cones) -> Symbols:
        self.sample.require_unchanged()
        data, penalty = (self.sample, np.array(self.y), np.array(self.sample_weight)), Penalty(self.l1, self.l2)
        return Symbols(*data, self.fit_intercept, penalty, self.user_constraints, cones, self.lifted)

    def _declare(self, symbols: Symbols) -> Declaration:
        return self._primal(symbols) if self.side == "primal" else self._dual(symbols)

    def _on_rows_of(self, form: StandardForm) -> Self:
        return self if form is self.standard_form else replace(self, sample=form.sample, classes=np.array([-1, 1]))

    @cached_property
    def _users_symbols(self) -> Symbols:
        return self._symbols(Cones())

    @cached_property
    def _declaration(self) -> Declaration:
        return self._declare(self._users_symbols)

    # What users see.

    @property
    def name(self) -> str:
        values = ", ".join(f"{name}={value:g}" for name, value in self.parameters.items())
        return f"{self.title} {self.side}" + " by quad_form" * (not self.lifted) + f" ({values})" * bool(values)

    @property
    def X(self) -> Matrix:
        X = self.sample.X
        return copy_for_user(X) if isinstance(X, OwnRows) else X

    @property
    def y(self) -> Vector:
        """The labels as −1 and +1, or in regression the targets."""
        return read_only(self.sample.terms.signs.astype(np.float64))

    @property
    def sample_weight(self) -> Vector:
        return self.sample.terms.weights

    @property
    def kernel(self) -> Kernel:
        return self.sample.kernel

    @property
    def problem(self) -> cp.Problem:
        """The textbook problem, built on first use. It is yours: only a solution's `unpack` touches it."""
        return self._declaration.problem

    @property
    def rows_in_problem(self) -> Matrix:
        """What `problem` multiplies w by: X, or with a kernel a factor of its matrix."""
        return self._users_symbols.X

    @property
    def variables(self) -> Mapping[str, cp.Variable]:
        return MappingProxyType(self._declaration.variables)

    @property
    def constraints(self) -> Mapping[str, cp.Constraint]:
        return MappingProxyType(self._declaration.constraints)

    def latex(self, part: str = "problem") -> str:
        """The "problem", the primal's "lagrangian" or the "kkt" conditions, in LaTeX. Jupyter typesets the result."""
        total = self.total_weight if (self.sample_weight != 1).any() else None
        parts = self.fit_intercept, Penalty(self.l1, self.l2), self.user_constraints, self.parameters
        letters = Letters(self.kernel, self.sample.X.shape[0], total, *parts)
        return self._statement(letters).latex(part, letters.given, as_dual=self.side == "dual")

    def _repr_latex_(self) -> str:
        return f"$${self.latex()}$$"

    def primal(self) -> Formulation:
        """The primal side of the same problem."""
        return replace(self, side="primal", lifted=True)

    def dual(self, *, lifted: bool = True) -> Formulation:
        """The dual side of the same problem.

        Lifted, its `problem` has w = Σαᵢyᵢxᵢ as a variable, and needs no m × m matrix. With `lifted=False` it has
        the textbook's `quad_form(alpha, Q)`, which suits general solvers better if there is a kernel.
        """
        if not (lifted or self.standard_form.penalty.is_plain):
            raise UnsupportedError("Only the penalty ½‖w‖² gives a quad_form. With l1 or l2, leave lifted=True.")
        if self.user_constraints.shapes:
            raise UnsupportedError(
                "A problem with your own constraints is declared as a primal only. "
                "Its solution has alpha and the multipliers."
            )
        return replace(self, side="dual", lifted=bool(lifted))

    def to_qp(self, *, dense: bool = False) -> dict[str, Any]:
        """`P, q, G, h, A, b, lb, ub` of  min ½xᵀPx + qᵀx  subject to  Gx ≤ h, Ax = b and lb ≤ x ≤ ub.

        `qpsolvers.solve_qp(**form.to_qp(), solver=…)` takes them. A primal's x is w, b, ρ or ε, and ξ; a dual's is α,
        and its objective is negated. Helper variables come last. The matrices are sparse unless `dense`.
        """
        is_textbook_dual = self.side == "dual" and self.standard_form.penalty.is_plain
        posed = self.dual(lifted=False) if is_textbook_dual else self.fixed()
        declaration = posed.textbook.declare(Cones())
        first = [declaration.variables[name] for name in TEXTBOOK_ORDER if name in declaration.variables]
        return as_qp(declaration.problem, first, dense)

    def subject_to(self, f: Callable[[Mapping[str, cp.Variable]], Any]) -> Formulation:
        """This linear primal with more constraints: `f(variables)` returns convex ones on "w" and "b".

        If X was a DataFrame, `variables[name]` is the weight of the column of that name. CVXPY parameters
        are read at each solve. Unless all are affine and on w alone, the result is as that of `from_cvxpy`.
        """
        from svm_cvx.formulations.from_cvxpy.formulation import constrained  # which builds on this class

        if self.side != "primal" or not self.sample.is_linear:
            raise UnsupportedError("Constraints on w need a linear primal. Use kernel='linear' and .primal().")
        variables = {"w": (w := cp.Variable(self.sample.X.shape[1], name="w"))}
        variables |= {"b": cp.Variable(name="b")} if self.fit_intercept else {}
        written = written_by(f, variables, self.sample.feature_names or ())
        if all(is_affine_in(constraint, w) for constraint in written):
            with suppress(GradientError):  # the reader of whole problems does without CVXPY's gradients of most atoms
                return replace(self, added_constraints=self.user_constraints + read_constraints(written, w))
        return constrained(self, written, variables)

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
        formulation = self.fixed()
        start = starting_point(formulation.standard_form, warm_start, formulation.standard_point)
        warn_of_cold_start(backend, warm_start)
        run = new_run(tol, time_limit, raw, progress, solver_options)
        return deliver(solved(formulation, backend, run, start), strict)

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
        return self.judged(Point(w, b, alpha, multipliers) if is_given else None, checked_tol(tol))

    # What the package asks of it.

    def fixed(self) -> Formulation:
        """With its CVXPY parameters at their present values."""
        if not self.user_constraints.written:
            return self
        fixed = replace(self, added_constraints=at_present_values(self.user_constraints))
        object.__setattr__(fixed, "_original", self)
        return fixed

    def require_textbook(self, what: str) -> None:
        if not self.is_textbook:
            raise UnsupportedError(
                f"{what} needs a builder's formulation, with affine constraints on w at most, and this is your own "
                "model. To vary it, use a cvxpy.Parameter and solve again."
            )

    def searched(self, task: Task, backend: Choice) -> Solution:
        return self.solution_type(self, pipeline.solve(task, plan(task.form, chosen(backend), task.run)))

    def judged(self, point: Point | None, tol: float, xi: Any = None, beta: Any = None) -> Solution:
        """With no point, that of the solved `problem`."""
        self.sample.require_unchanged()
        formulation, rows = self.fixed(), self.sample.X.shape[0]
        point, solver = self._solved_point() if point is None else (point, None)
        point = formulation.standard_point(point)
        xi = None if xi is None else validation.vector(xi, "xi", rows)
        beta = None if beta is None else validation.vector(beta, "beta", rows)
        if xi is not None or beta is not None:
            xi, beta = formulation.standard_slacks(point, xi, beta)
        verdict = diagnose(formulation.standard_form, self.classes, point, tol, xi, beta)
        return self.solution_type(
            formulation, Outcome(status_of(verdict), verdict, Provenance("given", solver, self.side))
        )

    def _solved_point(self) -> tuple[Point, str | None]:
        """What the variables hold, and the solver's name if they have it from `problem` itself."""
        declaration = self._declaration
        point, solver = declaration.point(self.standard_form), declaration.last_solver()
        if solver is None and self.lifted and not self.sample.is_linear:
            require_w_of_alpha(declaration, self.rows_in_problem, self.sample.single.terms.signs)
        return point, solver

    def unpack(self, solution: Solution) -> None:
        """The work of `Solution.unpack`, for a solution of this formulation."""
        is_stale = have_moved(self.user_constraints, solution.formulation.user_constraints)
        is_optimal = solution.status == Status.OPTIMAL and not is_stale
        write_textbook(self._declaration, self.rows_in_problem, solution, is_optimal)
        if self._original is not None:
            self._original.unpack(solution)

    def sensitivity(self, solution: Solution) -> Sensitivity:
        """Likewise of `Solution.sensitivity`."""
        self.require_textbook("sensitivity")
        if self.C == 0:
            raise UnsupportedError("At C = 0 every b is optimal, so this one says nothing of the slopes. Take C > 0.")
        exact = polished(solution)
        return Sensitivity(exact if exact.report.ok else deliver(exact, strict=True))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_original"}

    def __repr__(self) -> str:
        m, n = self.sample.X.shape
        return legible(f"<Formulation: {self.name}, {m:,} × {n:,}, kernel={self.kernel!r}>")


def solved(
    formulation: Formulation,
    backend: Choice = "auto",
    run: Run | None = None,
    start: Iterate | None = None,
    textbook: Textbook | None = None,
) -> Solution:
    """The best checked point, certified or not."""
    formulation.sample.require_unchanged()
    task = Task(formulation.standard_form, textbook or formulation.textbook, run or new_run(), start)
    try:
        return formulation.searched(task, backend)
    finally:
        task.run.close()


def polished(solution: Solution) -> Solution:
    """A gap of 1e-8 does not say which rows are on the margin, so only an exact point will do."""
    formulation, report = solution.formulation, solution.report
    if report.ok and outcome_of(solution).provenance.has_exact_zeros and report.gap <= OVER_NOISE * report.roundoff:
        return solution
    start = starting_point(formulation.standard_form, solution, formulation.standard_point) if report.ok else None
    return solved(formulation, start=start)


def check_kkt(
    formulation: Formulation,
    *,
    w: Any = None,
    b: Any = None,
    alpha: Any = None,
    xi: Any = None,
    beta: Any = None,
    multipliers: Sequence[Any] | None = None,
    tol: float = DEFAULT_TOL,
) -> KKTReport:
    """Judge numbers from anywhere, as they are given. What is left out is derived.

    The report is true only if it certifies. Where one common slip explains a failure, its notes name it.
    """
    return formulation.judged(Point(w, b, alpha, multipliers), checked_tol(tol), xi, beta).report
