"""A user's CVXPY problem as a `Reduction`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar, NoReturn

import cvxpy as cp
import numpy as np

from svm_cvx.base.arrays import Indices, Vector, read_only
from svm_cvx.base.errors import InputError, UnsupportedError
from svm_cvx.base.tables import Table
from svm_cvx.base.threads import serial_blas
from svm_cvx.cvxpy_reader.as_primal import as_primal
from svm_cvx.cvxpy_reader.as_written import AsWritten
from svm_cvx.cvxpy_reader.confirmation import evaluated, require_faithful
from svm_cvx.cvxpy_reader.description import described
from svm_cvx.cvxpy_reader.dual import as_dual
from svm_cvx.cvxpy_reader.fixed_problem import FixedProblem
from svm_cvx.cvxpy_reader.reading import Reading
from svm_cvx.cvxpy_reader.translation import Translation
from svm_cvx.cvxpy_reader.trees import on_variables, spelled
from svm_cvx.cvxpy_reader.typesetting import typeset
from svm_cvx.cvxpy_reader.values import CvxpyValues, Shapes
from svm_cvx.kkt.checker import Verdict
from svm_cvx.kkt.evaluation import Evaluation
from svm_cvx.reduction.given import Given
from svm_cvx.reduction.protocol import Reduction
from svm_cvx.reduction.qp import as_qp
from svm_cvx.reduction.textbook import Textbook, constant_score_warning
from svm_cvx.reduction.unpacking import write
from svm_cvx.standard.cones import Cones
from svm_cvx.standard.declaration import Declaration, Side, last_solver
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.points import Answer, Point
from svm_cvx.standard.sample import Sample


def model_of(problem: cp.Problem, like: Textbook | None) -> CvxpyModel:
    """The problem as a model. `like` is the builder's problem whose variables it was built on, if there is one."""
    if not isinstance(problem, cp.Problem):
        raise InputError(f"from_cvxpy takes a cvxpy.Problem, and this is a {type(problem).__name__}.")
    present = set(problem.variables())
    for name in ("w", "b", "offset", "alpha"):
        if like is not None and name in like.variables and like.variables[name] not in present:
            raise InputError(f"The problem does not use like.variables[{name!r}]. Build it on those variables.")
    return CvxpyModel(problem, like, _shapes(problem.constraints))


def constrained(like: Textbook, constraints: Sequence[cp.Constraint], proxies: Mapping[str, Any]) -> CvxpyModel:
    """A builder's problem with constraints that are written on these proxies for its variables."""
    used = {variable.name() for constraint in constraints for variable in constraint.variables()}
    if missing := used - set(like.variables):
        raise UnsupportedError(f"{like.title} has no variable {missing.pop()} to constrain.")
    added = [on_variables(each, {proxies[name]: like.variables[name] for name in used}) for each in constraints]
    earlier = [(like.constraints[f"own_{k}"], shape) for k, shape in enumerate(like.user_constraints.shapes)]
    problem = cp.Problem(like.problem.objective, like.problem.constraints + added)
    rebuild = partial(constrained, constraints=constraints, proxies=proxies)
    return CvxpyModel(problem, like, earlier + _shapes(added), rebuild)


def _shapes(constraints: Sequence[cp.Constraint]) -> Shapes:
    return [(constraint, constraint.shape) for constraint in constraints]


@dataclass(eq=False, repr=False)
class CvxpyModel:
    """It is read at its parameters' present values, and again once those change. `Reduction` explains its methods."""

    problem: cp.Problem
    like: Textbook | None
    reported: Shapes  # the constraints whose multipliers a solution gives
    rebuild: Callable[[Textbook], CvxpyModel] | None = None  # on another `like`, if `subject_to` made it
    fixed_translation: Translation | None = None  # if this is given, the parameters are never read again
    _last_fixed: CvxpyModel | None = field(default=None, init=False)

    title: ClassVar[str] = "CVXPY model"

    def __post_init__(self) -> None:
        if not self._unset_parameters():
            self.fixed()  # so that a problem which cannot be read is refused at once

    def _unset_parameters(self) -> list[str]:
        return [parameter.name() for parameter in self.problem.parameters() if parameter.value is None]

    def _is_current(self, translation: Translation) -> bool:
        return translation.reading.fixed_problem.has({each: each.value for each in self.problem.parameters()})

    def fixed(self) -> CvxpyModel:
        """The model at its parameters' present values. It is the same object for as long as those stay the same."""
        if self.fixed_translation is not None:
            return self
        if self._last_fixed is None or not self._is_current(self._last_fixed.translation):
            with serial_blas():
                reading = Reading.of(FixedProblem.of(self.problem))
                translation = as_dual(reading) or as_primal(reading)
                require_faithful(translation)
            self._last_fixed = replace(self, fixed_translation=translation)
        return self._last_fixed

    @property
    def translation(self) -> Translation:
        return self.fixed_translation or self.fixed().translation

    def with_constraints(self, added: list[cp.Constraint]) -> CvxpyModel:
        problem = cp.Problem(self.problem.objective, self.problem.constraints + added)
        return CvxpyModel(problem, self.like, self.reported + _shapes(added))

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
        return self.translation.has_offset

    @property
    def side(self) -> Side:
        return self.translation.side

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
        return described(title, self.translation)

    def to_qp(self, dense: bool) -> dict[str, Any]:
        problem, variables = self.translation.reading.fixed_problem.copy()
        return as_qp(problem, variables, dense)

    # Related problems.

    def primal(self) -> CvxpyModel:
        return self if self.side == "primal" else _refuse_other_side()

    def dual(self, lifted: bool) -> CvxpyModel:
        return self if self.side == "dual" and lifted else _refuse_other_side()

    def with_value(self, value: float) -> Reduction:
        """C is a constant within the CVXPY problem, so that problem is built again."""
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
    def term_outside(self) -> str | None:
        outside = self.translation.outside
        return spelled(outside[0].source) if outside else None

    @property
    def suits_native_solvers(self) -> bool:
        return self.translation.suits_native_solvers

    @property
    def starts_sweeps_warm(self) -> bool:
        return self.suits_native_solvers  # other solvers always start cold

    def declare(self, cones: Cones) -> Declaration:
        return AsWritten.of_translation(self.translation)

    def declare_path(self) -> None:
        return None

    def solved_point(self, declaration: Declaration) -> Point:
        return declaration.point(self.standard_form)

    def standard_point(self, point: Point) -> Point:
        return self.translation.standard_point(point)

    def given(self, point: Point | None, xi: Any, beta: Any) -> Given:
        if xi is not None or beta is not None:
            raise UnsupportedError("For your own model, put the slacks in its variables and call solution_from().")
        translation = self.translation
        if point is None:
            # The variables are judged as they stand, with slacks that need not be at their best.
            z = translation.reading.held_by(translation.reading.fixed_problem.variables)
            given = Given(translation.point_of(z), solver=last_solver(self.problem))
            given = replace(given, evaluator=lambda _, tol: evaluated(translation, z, tol))
        elif point.w is None and point.alpha is None:
            raise InputError("There is nothing to check. Give w, or for a dual alpha.")
        else:
            given = Given(translation.standard_point(point))
        lacks_side = given.point.w is None or given.point.alpha is None or bool(translation.outside)
        return replace(given, needs_solve=lacks_side and translation.form.sample.is_linear)

    # The way back.

    def user_values(self, verdict: Verdict, has_exact_zeros: bool) -> CvxpyValues:
        classes = None if self.like is None else self.like.classes
        return CvxpyValues(
            self.title,
            self.standard_form,
            self.y,
            classes,
            verdict,
            has_exact_zeros,
            translation=self.translation,
            constraints=self.problem.constraints,
            reported=self.reported,
            like=self.like,
        )

    def explain_failure(self, point: Point, verdict: Verdict) -> list[str]:
        return []

    def warnings(self, values: CvxpyValues, where: str, rows: Indices | None) -> list[str]:
        has_own_w = self.side == "primal" and not self.translation.split.centre.any()
        if not (has_own_w and values.verdict.is_constant):
            return []
        cause = "The penalty outweighs what any feature gains, or the features do not help."
        return [constant_score_warning(cause, where)]

    def write(self, values: CvxpyValues, is_optimal: bool) -> None:
        is_current = self._is_current(values.translation)
        write(self.problem, values.by_variable, values.by_constraint, is_optimal and is_current)


def _refuse_other_side() -> NoReturn:
    raise UnsupportedError("Your own model has only the side that you wrote. Its solution has both.")
