"""A user's CVXPY problem as a `Reduction`, the interface through which every formulation is solved.

`model_of` serves `from_cvxpy`, and `constrained` serves `subject_to` when a constraint is not affine in w alone. The
work is done elsewhere: `fixed_model` reads the problem, and `route_values` converts its solution back.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar, NoReturn, get_args

import cvxpy as cp
import numpy as np

from svm_cvx.base.arrays import Indices, Vector, read_only
from svm_cvx.base.errors import InputError, UnsupportedError
from svm_cvx.base.tables import Table
from svm_cvx.base.threads import serial_blas
from svm_cvx.cvxpy_reader.as_written import AsWritten
from svm_cvx.cvxpy_reader.confirmation import evaluated
from svm_cvx.cvxpy_reader.translation import Translation
from svm_cvx.cvxpy_reader.trees import with_variables_replaced
from svm_cvx.kkt.checker import Verdict
from svm_cvx.kkt.conic_checker import ConicVerdict
from svm_cvx.kkt.evaluation import Evaluation
from svm_cvx.own_models.description import described
from svm_cvx.own_models.fixed_model import FixedModel
from svm_cvx.own_models.given import variables_of
from svm_cvx.own_models.route_values import ConicValues, NativeValues
from svm_cvx.own_models.score import Score
from svm_cvx.own_models.task import Task
from svm_cvx.own_models.typesetting import typeset
from svm_cvx.own_models.values import ModelParts, ModelValues, Shapes
from svm_cvx.reduction.given import Given
from svm_cvx.reduction.protocol import Reduction
from svm_cvx.reduction.qp import as_qp
from svm_cvx.reduction.textbook import Textbook, constant_score_warning
from svm_cvx.reduction.unpacking import write
from svm_cvx.reduction.values import UserValues
from svm_cvx.standard.cones import Cones
from svm_cvx.standard.declaration import Declaration, Side, last_solver
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.points import Answer, Point
from svm_cvx.standard.sample import Sample


def model_of(problem: cp.Problem, like: Textbook | None = None, score: Any = None, task: Any = None) -> CvxpyModel:
    """Return the problem as a model. `like` is the builder's problem whose variables it was built on, if any."""
    if not isinstance(problem, cp.Problem):
        raise InputError(f"from_cvxpy takes a cvxpy.Problem, and this is a {type(problem).__name__}.")
    present = set(problem.variables())
    if not present:
        raise InputError("The problem has no variables.")
    for name in ("w", "b", "offset", "alpha"):
        if like is not None and name in like.variables and like.variables[name] not in present:
            raise InputError(f"The problem does not use like.variables[{name!r}]. Build it on those variables.")
    if task not in (None, *get_args(Task)):
        raise InputError(f"task is {task!r}, but it must be 'classification' or 'regression'.")
    score = None if score is None else Score.of(score, problem)
    return CvxpyModel(ModelParts(problem, like, score, _shapes(problem.constraints), task))


def constrained(like: Textbook, constraints: Sequence[cp.Constraint], proxies: Mapping[str, Any]) -> CvxpyModel:
    """Return a builder's problem with added constraints, as a model.

    The constraints are written on `proxies`: separate variables that have the names of the builder's own.
    """
    used = {variable.name() for constraint in constraints for variable in constraint.variables()}
    if missing := used - set(like.variables):
        raise UnsupportedError(f"{like.title} has no variable {missing.pop()} to constrain.")
    added = [
        with_variables_replaced(each, {proxies[name]: like.variables[name] for name in used}) for each in constraints
    ]
    earlier = [(like.constraints[f"own_{k}"], shape) for k, shape in enumerate(like.user_constraints.shapes)]
    problem = cp.Problem(like.problem.objective, like.problem.constraints + added)
    rebuild = partial(constrained, constraints=constraints, proxies=proxies)
    return CvxpyModel(ModelParts(problem, like, None, earlier + _shapes(added), is_on_w_and_b=True), rebuild)


def _shapes(constraints: Sequence[cp.Constraint]) -> Shapes:
    return [(constraint, constraint.shape) for constraint in constraints]


@dataclass(eq=False, repr=False)
class CvxpyModel:
    """A user's problem, read at its parameters' present values and again whenever they change.

    The protocol `Reduction` documents most of the methods.
    """

    parts: ModelParts
    rebuild: Callable[[Textbook], CvxpyModel] | None = None  # adds `subject_to`'s constraints to another `like`
    frozen: FixedModel | None = None  # if this is given, the parameters are never read again
    _last_fixed: CvxpyModel | None = field(default=None, init=False)  # the latest result of `fixed`

    title: ClassVar[str] = "CVXPY model"

    def __post_init__(self) -> None:
        if not self._unset_parameters():
            self.fixed()  # so that a problem which is not convex is refused at once

    @property
    def problem(self) -> cp.Problem:
        return self.parts.problem

    @property
    def like(self) -> Textbook | None:
        return self.parts.like

    def cvxpy_parameters(self) -> list[cp.Parameter]:
        return self.problem.parameters()

    def parameter_values(self) -> Mapping[cp.Parameter, Any]:
        return self.fixed_model.fixed_problem.parameters

    def _unset_parameters(self) -> list[str]:
        return [parameter.name() for parameter in self.cvxpy_parameters() if parameter.value is None]

    def _is_current(self, fixed: FixedModel) -> bool:
        return fixed.fixed_problem.is_fixed_at({each: each.value for each in self.cvxpy_parameters()})

    def fixed(self) -> CvxpyModel:
        """Return the model at its parameters' present values. It is the same object until they change."""
        if self.frozen is not None:
            return self
        if self._last_fixed is None or not self._is_current(self._last_fixed.fixed_model):
            with serial_blas():
                self._last_fixed = replace(self, frozen=FixedModel.of(self.problem))
        return self._last_fixed

    @property
    def fixed_model(self) -> FixedModel:
        return self.frozen or self.fixed().fixed_model

    @property
    def translation(self) -> Translation:
        return self.fixed_model.require_translation()

    def with_constraints(self, added: list[cp.Constraint]) -> CvxpyModel:
        parts = self.parts
        problem = cp.Problem(self.problem.objective, self.problem.constraints + added)
        score = parts.score and Score.of(parts.score.function, problem)
        return CvxpyModel(ModelParts(problem, parts.like, score, parts.reported + _shapes(added), parts.task))

    def as_hard_margin(self) -> CvxpyModel | None:
        """Return the model min ‖w‖² under the constraints on the rows alone, or None if that is no hard margin."""
        problem = self.fixed_model.data_term.as_hard_margin()
        if problem is None:
            return None
        model = model_of(problem).fixed()
        is_hard = model.has_standard_form and not model.standard_form.loss.allows_slack
        return model if is_hard else None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_last_fixed": None}

    # The problem and its data. Without `like`, the data are the standard form's.

    @property
    def name(self) -> str:
        return self.title if self.like is None else f"variant of the {self.like.name}"

    @property
    def sample(self) -> Sample:
        return self.standard_form.sample if self.like is None else self.like.sample

    @property
    def y(self) -> Vector:
        return read_only(self.sample.terms.signs.astype(np.float64)) if self.like is None else self.like.y

    @property
    def sample_weight(self) -> Vector:
        return self.sample.terms.weights if self.like is None else self.like.sample_weight

    @property
    def fit_intercept(self) -> bool:
        if self.like is not None:
            return self.like.fit_intercept
        if self.has_standard_form:
            return self.translation.has_offset
        return self.fixed_model.data_term.offset is not None

    @property
    def side(self) -> Side:
        if self.has_standard_form:
            return self.translation.side
        return "primal" if self.like is None else self.like.side

    # The problem in CVXPY and in print.

    @property
    def variables(self) -> Mapping[str, cp.Variable]:
        return {variable.name(): variable for variable in self.problem.variables()}

    @property
    def constraints(self) -> Mapping[str, cp.Constraint]:
        names = {} if self.like is None else {each: name for name, each in self.like.constraints.items()}
        return {names.get(each, str(k)): each for k, each in enumerate(self.problem.constraints)}

    def latex(self, part: str) -> str:
        return typeset(self.problem, part)

    def description(self) -> Table:
        title = f"Formulation: {self.name}"
        if unset := self._unset_parameters():
            return Table(title, (), (), [f"It is read once {', '.join(unset)} has a value."])
        return described(title, self.fixed_model)

    def to_qp(self, dense: bool) -> dict[str, Any]:
        problem, variables = self.fixed_model.fixed_problem.copy()
        return as_qp(problem, variables, dense)

    # Related problems.

    def primal(self) -> CvxpyModel:
        return self if self.side == "primal" else _refuse_other_side()

    def dual(self, lifted: bool) -> CvxpyModel:
        return self if self.side == "dual" and lifted else _refuse_other_side()

    def with_value(self, value: float) -> Reduction:
        """Return the model at another C or ν. That is a constant in the CVXPY problem, so the problem is rebuilt."""
        assert self.rebuild is not None and self.like is not None
        return self.rebuild(self.like.with_value(value)).fixed()

    def on_rows_of(self, form: StandardForm) -> CvxpyModel:
        return self

    # The way to the standard form.

    @property
    def standard_form(self) -> StandardForm:
        return self.translation.form

    def evaluator(self, answer: Answer, tol: float) -> Evaluation:
        return evaluated(self.translation, self.translation.z_of(answer), tol)

    @property
    def has_standard_form(self) -> bool:
        return self.fixed_model.translation is not None

    def declare(self, cones: Cones) -> Declaration:
        return AsWritten.of_translation(self.translation)

    def declare_path(self) -> None:
        return None

    def solved_point(self, declaration: Declaration) -> Point:
        return declaration.point(self.standard_form)

    def standard_point(self, point: Point) -> Point:
        return self.translation.standard_point(point)

    def given(self, point: Point | None, xi: Any, beta: Any) -> Given:
        translation = self.translation
        if point is None:
            # The variables are checked as they stand, so their slacks may be larger than necessary.
            z = translation.reading.z_from_values(translation.reading.fixed_problem.variables)
            given = Given(translation.point_of(z), solver=last_solver(self.problem))
            given = replace(given, evaluator=lambda _, tol: evaluated(translation, z, tol))
        elif point.w is None and point.alpha is None:
            raise InputError("There is nothing to check. Give w, or for a dual alpha.")
        else:
            given = Given(translation.standard_point(point))
        lacks_side = given.point.w is None or given.point.alpha is None
        return replace(given, needs_solve=lacks_side and translation.form.sample.is_linear)

    def variables_from(self, point: Point | None) -> Vector:
        """Return the concatenated values of all the variables. This is the conic route's counterpart of `given`."""
        fixed_problem = self.fixed_model.fixed_problem
        if point is None:
            return fixed_problem.z_from_values(fixed_problem.variables)
        return variables_of(self.fixed_model.data_term, point)

    # The conversion of a solution to the user's variables.

    def user_values(self, verdict: Verdict | ConicVerdict, has_exact_zeros: bool) -> NativeValues | ConicValues:
        shared = self.parts, self.fixed_model
        tol = verdict.report.tol
        if isinstance(verdict, ConicVerdict):
            return ConicValues(*shared, verdict.primal.variables, verdict.primal.cost, tol, verdict)
        evaluation = verdict.evaluation
        assert evaluation is not None
        form = self.standard_form
        standard = UserValues(self.title, form, form.signs, None, verdict, has_exact_zeros)
        return NativeValues(*shared, evaluation.variables, evaluation.cost, tol, self.translation, standard)

    def explain_failure(self, point: Point, verdict: Verdict) -> list[str]:
        return []

    def warnings(self, values: ModelValues, where: str, rows: Indices | None) -> list[str]:
        if not isinstance(values, NativeValues) or self.side != "primal" or self.translation.split.centre.any():
            return []
        cause = "The penalty outweighs what any feature gains, or the features do not help."
        return [constant_score_warning(cause, where)] if values.standard.verdict.is_constant else []

    def write(self, values: ModelValues, is_optimal: bool) -> None:
        write(self.problem, values.by_variable, values.by_constraint, is_optimal and self._is_current(values.model))


def _refuse_other_side() -> NoReturn:
    raise UnsupportedError(
        "Your own model exists only as you wrote it, so it cannot be turned into its dual or primal. "
        "Its solution has both the variables and the multipliers."
    )
