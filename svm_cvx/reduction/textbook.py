"""The base class of the builders' problems. A subclass states one problem, and this class derives the rest."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, lru_cache, partial
from typing import Any, ClassVar, Self

import numpy as np

from svm_cvx.base import lazy_cvxpy as cp
from svm_cvx.base.arrays import Indices, Matrix, Vector, read_only
from svm_cvx.base.errors import InputError, UnsupportedError
from svm_cvx.data import validation
from svm_cvx.data.terms import by_row
from svm_cvx.explain.mistakes import name_mistakes, require_w_of_alpha
from svm_cvx.kkt.checker import Verdict
from svm_cvx.prediction.model import MARGIN
from svm_cvx.reduction.given import Given
from svm_cvx.reduction.letters import Letters
from svm_cvx.reduction.parameters import checked_parameters, require_kernel_suits_penalty
from svm_cvx.reduction.qp import TEXTBOOK_ORDER, as_qp
from svm_cvx.reduction.statement import Statement
from svm_cvx.reduction.symbols import Symbols
from svm_cvx.reduction.unpacking import write_textbook
from svm_cvx.reduction.values import UserValues
from svm_cvx.standard.cones import Cones
from svm_cvx.standard.constraints import Constraints
from svm_cvx.standard.declaration import Declaration, Declare, Side, last_solver
from svm_cvx.standard.form import Notation, StandardForm
from svm_cvx.standard.losses import Loss
from svm_cvx.standard.offsets import Offsets, offsets_for
from svm_cvx.standard.penalty import Penalty
from svm_cvx.standard.points import Point
from svm_cvx.standard.sample import Sample

_penalty = lru_cache(Penalty)  # shared between problems, so that a small fit need not compute its cached properties


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Textbook(ABC):
    """A builder's problem on a sample. It implements `Reduction`, which documents the public methods.

    The methods that state a problem take its notation as `t`. The short name lets `t.X @ w` read as a formula.
    """

    sample: Sample
    classes: Any = None  # the labels that stand for −1 and +1; None in regression
    fit_intercept: bool = True
    C: Any = None  # inf for the hard margin, and None for a problem without a C
    p: float = 1.0
    l1: float = 0.0
    l2: float = 1.0
    side: Side = "primal"
    lifted: bool = True  # for a dual, whether w is among its variables
    added_constraints: Constraints | None = None
    # If `fixed` made this problem: the original, and the values at which its CVXPY parameters were fixed. Neither
    # `replace` nor a pickle carries these over.
    _unfixed: Textbook | None = field(default=None, init=False)
    _parameter_values: Mapping[Any, Any] = field(default_factory=dict, init=False)

    # What every subclass states.

    title: ClassVar[str]
    builder: ClassVar[str] = MARGIN  # the builder's name in a saved model
    parameter_names: ClassVar[tuple[str, ...]]  # a path varies the first of these
    values_type: ClassVar[type[UserValues]] = UserValues

    @classmethod
    @abstractmethod
    def _on_data(cls, sample: Sample, y: Any, sample_weight: Any, fit_intercept: bool, **fields: Any) -> Self:
        """Give the sample's rows their terms, validate the data, and return the primal."""

    @abstractmethod
    def _primal(self, t: Symbols) -> Declaration:
        """Return the primal in CVXPY."""

    @abstractmethod
    def _dual(self, t: Symbols) -> Declaration:
        """Return the dual in CVXPY."""

    @abstractmethod
    def _statement(self, t: Letters) -> Statement:
        """Return the primal, the dual and the stationarity conditions in LaTeX."""

    @abstractmethod
    def _loss(self) -> Loss:
        """Return the standard form's loss, for a term with weight 1."""

    @abstractmethod
    def _target_size(self) -> float:
        """Return the size of a typical margin residual, or 0 if all targets are 0."""

    # What a subclass states only if it differs from the soft margin.

    @classmethod
    def _checked(cls, parameters: dict[str, Any]) -> dict[str, float]:
        """Validate the builder's parameters, and return them as fields of this class."""
        return checked_parameters(parameters)

    def _offsets(self) -> Offsets:
        return offsets_for(self.fit_intercept)

    def _constraints(self) -> Constraints:
        """Return the constraints on the standard form's w."""
        return self.user_constraints

    def _notation(self) -> Notation:
        return Notation()

    def standard_point(self, point: Point) -> Point:
        return point

    def standard_slacks(self, point: Point, xi: Vector | None, beta: Vector | None) -> tuple[Any, Any]:
        """Convert the user's ξ and β to the standard form's. The point is in the standard form's variables."""
        return xi, beta

    def weight_slopes(self, losses: Vector, of_offsets: float) -> Vector:
        """Return the objective's derivative in each weight sᵢ.

        `losses` holds each term's loss at weight 1. `of_offsets` is the offsets' cost, which is proportional to Σsᵢ.
        """
        return by_row(losses, self.sample.multiplicity) + of_offsets / self.total_weight

    def row_slopes(self, alpha: Vector, w: Vector) -> Vector:
        """Return the Lagrangian's gradient in each row xᵢ."""
        return 0.0 - np.outer(alpha * self.sample.single.terms.signs, w)  # unlike negation, this leaves no −0.0

    def _why_constant(self, values: UserValues) -> str | None:
        """Return a sentence on why the optimum has w = 0, or None if that needs no warning."""
        if self.C == 0:
            return "C is 0."
        if self.l1 == 1:  # `LinearSVC` has this value and no parameter l1, so the message does not name one
            return f"The L1 penalty outweighs what any feature gains at C = {self.C:g}. Raise C."
        if self.l1:
            return f"l1 = {self.l1:g} outweighs what any feature gains at C = {self.C:g}. Lower l1, or raise C."
        if len(self.user_constraints):
            return "No w within your constraints lowers the loss."
        return "No w lowers the loss: these features do not help, at least with this kernel."

    def warnings(self, values: Any, where: str, rows: Indices | None) -> list[str]:
        cause = self._why_constant(values) if values.verdict.is_constant else None
        return [constant_score_warning(cause, where)] if cause else []

    # What is derived from the subclass's statements.

    def __post_init__(self) -> None:
        if "nu" in self.parameter_names:  # a path sets ν without going through the builder's validation
            validation.fraction(self.parameters["nu"], "nu")

    @classmethod
    def of(
        cls,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        kernel: Any = "linear",
        fit_intercept: Any = True,
        **parameters: Any,
    ) -> Self:
        """Validate the user's data and parameters, and return the primal on them."""
        fields = cls._checked(parameters)
        require_kernel_suits_penalty(kernel, fields)
        if fit_intercept not in (True, False):
            raise InputError(f"fit_intercept is {fit_intercept!r}, but it must be True or False.")
        return cls._on_data(Sample.of(X, kernel), y, sample_weight, bool(fit_intercept), **fields)

    @property
    def parameters(self) -> dict[str, float]:
        """The parameters by name. l1 and l2 are left out where they make the penalty ½‖w‖²."""
        names = self.parameter_names if (self.l1, self.l2) == (0, 1) else (*self.parameter_names, "l1", "l2")
        return {name: getattr(self, name) for name in names}

    @cached_property
    def total_weight(self) -> float:
        return float(self.sample_weight.sum())

    @cached_property
    def user_constraints(self) -> Constraints:
        return Constraints.none(self.sample.X.shape[1]) if self.added_constraints is None else self.added_constraints

    @property
    def rows_in_problem(self) -> Matrix:
        """The matrix that multiplies w in `problem`: X, or with a kernel an F with FFᵀ = K."""
        return self._users_symbols.X

    def _symbols(self, cones: Cones) -> Symbols:
        self.sample.require_unchanged()
        return Symbols(
            sample=self.sample,
            y=np.array(self.y),
            s=np.array(self.sample_weight),
            has_offset=self.fit_intercept,
            penalty=Penalty(self.l1, self.l2),
            constraints=self.user_constraints,
            cones=cones,
            is_lifted=self.lifted,
        )

    def _declared(self, symbols: Symbols) -> Declaration:
        return self._primal(symbols) if self.side == "primal" else self._dual(symbols)

    @cached_property
    def _users_symbols(self) -> Symbols:
        return self._symbols(Cones())

    @cached_property
    def _users_declaration(self) -> Declaration:
        """The CVXPY problem that the user sees. `solve` builds its own, and leaves this one untouched."""
        return self._declared(self._users_symbols)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_unfixed"} | {"_parameter_values": {}}

    # The rest of `Reduction`.

    evaluator: ClassVar[None] = None
    has_standard_form: ClassVar[bool] = True

    @property
    def name(self) -> str:
        name = f"{self.title} {self.side}" if self.lifted else f"{self.title} {self.side} by quad_form"
        values = ", ".join(f"{parameter}={value:g}" for parameter, value in self.parameters.items())
        return f"{name} ({values})" if values else name

    @property
    def like(self) -> Self:
        return self

    @property
    def y(self) -> Vector:
        return read_only(self.sample.terms.signs.astype(np.float64))

    @property
    def sample_weight(self) -> Vector:
        return self.sample.terms.weights

    @property
    def problem(self) -> cp.Problem:
        return self._users_declaration.problem

    @property
    def variables(self) -> Mapping[str, cp.Variable]:
        return self._users_declaration.variables

    @property
    def constraints(self) -> Mapping[str, cp.Constraint]:
        return self._users_declaration.constraints

    def latex(self, part: str) -> str:
        letters = Letters(
            kernel=self.sample.kernel,
            rows=self.sample.X.shape[0],
            total_weight=self.total_weight if (self.sample_weight != 1).any() else None,
            has_offset=self.fit_intercept,
            penalty=Penalty(self.l1, self.l2),
            constraints=self.user_constraints,
            parameters=self.parameters,
        )
        return self._statement(letters).latex(part, letters.given, as_dual=self.side == "dual")

    def description(self) -> None:
        return None

    def to_qp(self, dense: bool) -> dict[str, Any]:
        has_quad_form = self.side == "dual" and self.standard_form.penalty.is_half_squared_norm
        declaration = (self.dual(lifted=False) if has_quad_form else self.fixed()).declare(Cones())
        first = [declaration.variables[name] for name in TEXTBOOK_ORDER if name in declaration.variables]
        return as_qp(declaration.problem, first, dense)

    def primal(self) -> Self:
        return replace(self, side="primal", lifted=True)

    def dual(self, lifted: bool = True) -> Self:
        if not (lifted or self.standard_form.penalty.is_half_squared_norm):
            raise UnsupportedError("Only the penalty ½‖w‖² gives a quad_form. With l1 or l2, leave lifted=True.")
        if self.user_constraints.shapes:
            raise UnsupportedError(
                "A problem with your own constraints is declared as a primal only. "
                "Its solution has alpha and the multipliers."
            )
        return replace(self, side="dual", lifted=bool(lifted))

    def cvxpy_parameters(self) -> list[cp.Parameter]:
        return [parameter for each in self.user_constraints.parametrised.values() for parameter in each.parameters()]

    def parameter_values(self) -> Mapping[cp.Parameter, Any]:
        return self._parameter_values

    def fixed(self) -> Self:
        if not self.user_constraints.parametrised:
            return self
        fixed = replace(self, added_constraints=self.user_constraints.at_present_values())
        object.__setattr__(fixed, "_unfixed", self)
        object.__setattr__(fixed, "_parameter_values", {each: copy(each.value) for each in self.cvxpy_parameters()})
        return fixed

    def with_value(self, value: Any) -> Self:
        return replace(self, **{self.parameter_names[0]: value})

    def on_rows_of(self, form: StandardForm) -> Self:
        return self if form is self.standard_form else replace(self, sample=form.sample, classes=np.array([-1, 1]))

    @cached_property
    def standard_form(self) -> StandardForm:
        return StandardForm(
            self.sample,
            self._loss(),
            self._offsets(),
            _penalty(self.l1, self.l2),
            self._constraints(),
            self._target_size(),
            self._notation(),
        )

    def declare(self, cones: Cones) -> Declaration:
        return self._declared(self._symbols(cones))

    def declare_path(self) -> Callable[[float], Declare] | None:
        """Declare C as a CVXPY parameter, so that the problem is compiled only once for a whole path."""
        if self.parameter_names[:1] != ("C",):
            return None

        @cache
        def shared(cones: Cones) -> tuple[cp.Parameter, Declaration]:
            C = cp.Parameter(nonneg=True)
            return C, self.with_value(C).declare(cones)

        def declare_at(value: float, cones: Cones) -> Declaration:
            C, declaration = shared(cones)
            C.value = value
            return declaration

        return lambda value: partial(declare_at, value)

    def solved_point(self, declaration: Declaration) -> Point:
        return self.standard_point(declaration.point(self.standard_form))

    def given(self, point: Point | None, xi: Any, beta: Any) -> Given:
        solver = None
        if point is None:
            point, solver = self._held_point()
        fixed = self.fixed()
        point = fixed.standard_point(point)
        rows = self.sample.X.shape[0]
        xi = None if xi is None else validation.vector(xi, "xi", rows)
        beta = None if beta is None else validation.vector(beta, "beta", rows)
        if xi is not None or beta is not None:
            xi, beta = fixed.standard_slacks(point, xi, beta)
        return Given(point, xi, beta, solver)

    def _held_point(self) -> tuple[Point, str | None]:
        """Return the point that the variables of `problem` hold, and the solver's name if `problem` put it there."""
        declaration = self._users_declaration
        point = declaration.point(self.standard_form)
        solver = last_solver(declaration.problem)
        if solver is None and self.lifted and not self.sample.is_linear:
            require_w_of_alpha(declaration, self.rows_in_problem, self.sample.single.terms.signs)
        return point, solver

    def user_values(self, verdict: Verdict, has_exact_zeros: bool) -> UserValues:
        return self.values_type(self.title, self.standard_form, self.y, self.classes, verdict, has_exact_zeros)

    def explain_failure(self, point: Point, verdict: Verdict) -> list[str]:
        return name_mistakes(self.standard_form, self.classes, point, verdict)

    def write(self, values: Any, is_optimal: bool) -> None:
        alpha = self.standard_point(Point(alpha=values.alpha)).alpha
        write_textbook(self._users_declaration, self.rows_in_problem, values, alpha, self.p, is_optimal)
        if self._unfixed is not None:  # the user's own problem gets the values too, but its parameters may have changed
            is_stale = self._unfixed.user_constraints.at_present_values().differ_from(self.user_constraints)
            self._unfixed.write(values, is_optimal and not is_stale)


def constant_score_warning(cause: str, where: str) -> str:
    """Return the warning for an optimum with w = 0. `where` names the problem among several, or is empty."""
    return f"The optimum has w = 0{where}, so every row gets the same score. {cause}"
