"""A checked solution of a user's model, in that model's own variables and units.

Every model has variables, multipliers and an objective. Whether it has a w, a b, or an α for each row depends on its
shape. Asking for one that it does not clearly have raises an error, and never returns a guess.

These numbers come from the builder's problem that the model is `like`, if there is one. Otherwise each route finds them
in its own way (`route_values`).
"""

from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, NoReturn

import cvxpy as cp
import numpy as np

from svm_cvx.base.arrays import Indices, Vector
from svm_cvx.base.cvxpy_internals import IMPLICIT
from svm_cvx.base.errors import UnsupportedError
from svm_cvx.cvxpy_reader.trees import flat
from svm_cvx.kkt.report import KKTReport
from svm_cvx.own_models.fixed_model import FixedModel
from svm_cvx.own_models.like import as_values_of, has_rows_of, rows_of
from svm_cvx.own_models.score import Score, ScorePredictor, SolvedScore, leaves_of, likely_widths
from svm_cvx.own_models.task import Task, task_of
from svm_cvx.own_models.training_rows import scored_rows
from svm_cvx.prediction.predictors import Predictor
from svm_cvx.reduction.scored_rows import ScoredRows
from svm_cvx.reduction.textbook import Textbook
from svm_cvx.reduction.values import Facts, UserValues, fact_of_b, margin_width

Shapes = list[tuple[cp.Constraint, tuple[int, ...]]]  # constraints, each with the shape of its multipliers


class RowValues(NamedTuple):
    """The solution's numbers for each row of the losses, and the indices of the support vectors."""

    alpha: Vector
    beta: Vector | None  # None if it is not known
    xi: Vector
    support: Indices


@dataclass(frozen=True, eq=False)
class ModelParts:
    """What the user gave with the problem."""

    problem: cp.Problem
    like: Textbook | None
    score: Score | None
    reported: Shapes  # the constraints whose multipliers a solution gives
    task: Task | None = None  # None unless the user has given it
    is_on_w_and_b: bool = False  # whether `subject_to` made it, so that it adds no slack and no loss to `like`


@dataclass(frozen=True, eq=False)
class ModelValues(ABC):
    """The part of a solution that both routes share. It implements the protocol `Values`."""

    parts: ModelParts
    model: FixedModel
    z: Vector  # the concatenated values of the variables
    cost: float  # CVXPY's value of the objective, negated if the user maximises it
    tol: float

    def __getstate__(self) -> dict[str, Any]:
        """Leave the cached properties out of a pickle, since they can be computed again."""
        return vars(replace(self))

    # What each route finds in its own way.

    @abstractmethod
    def _dual_values(self) -> list[Any]:
        """Return the dual value of each of the problem's constraints, in their order."""

    @abstractmethod
    def _own_w(self) -> Vector | None:
        """Return w as the model's own shape shows it, without `like`. It is None for a kernel model."""

    @abstractmethod
    def _own_b(self) -> float:
        """Return b as the model's own shape shows it, without `like`."""

    @abstractmethod
    def _own_rows(self) -> RowValues | None:
        """Return the rows' values as the model's own shape shows them, or None if it does not."""

    @abstractmethod
    def _support(self, alpha: Vector, beyond: Vector) -> Indices:
        """Return the rows with α ≠ 0. `beyond` is each row's distance beyond its margin, relative to a typical one."""

    @abstractmethod
    def in_user_units(self, report: KKTReport) -> KKTReport:
        """Return the report with P and D in the units and with the signs of the user's objective."""

    # The variables and multipliers.

    @cached_property
    def by_variable(self) -> dict[cp.Variable, Vector]:
        if self.model.fixed_problem.real is not None:
            return self._in_complex_numbers()[0]
        return self.model.fixed_problem.values(self.z)

    @cached_property
    def by_constraint(self) -> dict[cp.Constraint, Any]:
        with np.errstate(all="ignore"):
            duals = self._dual_values() if self.model.fixed_problem.real is None else self._in_complex_numbers()[1]
        pairs = zip(self.parts.problem.constraints, duals, strict=False)
        # CVXPY defines no dual value for a complex cone, or for one that it replaces by a quadrature.
        return {each: dual for each, dual in pairs if dual is not None and not isinstance(each, IMPLICIT)}

    def _in_complex_numbers(self) -> tuple[dict[cp.Variable, Vector], list[Any]]:
        """Return the variables' values and the dual values of a complex problem, from those of its real form."""
        fixed_problem = self.model.fixed_problem
        assert fixed_problem.real is not None
        return fixed_problem.real.inverted(fixed_problem.values(self.z), self._dual_values())

    @property
    def objective(self) -> float:
        return self.model.fixed_problem.sense * self.cost

    @property
    def multipliers(self) -> tuple[Vector, ...]:
        if any(constraint not in self.by_constraint for constraint, _ in self.parts.reported):
            raise_unidentified("multipliers for each constraint")
        arrays = []
        for constraint, shape in self.parts.reported:
            values = flat(self.by_constraint[constraint])
            # A cone's dual value can have more entries than its constraint's shape, and then stays flat.
            arrays.append(values.reshape(shape, order="F") if values.size == np.prod(shape) else values)
        return tuple(arrays)

    @property
    def w(self) -> Vector | None:
        if self.parts.like is not None:
            return self.scorer.w
        self._require_own_variables("w")
        return self._own_w()

    def _require_own_variables(self, name: str) -> None:
        if not self.model.has_variables_of(self.parts.problem):
            raise_unidentified(name)

    @property
    def b(self) -> float:
        if self.parts.like is not None:
            return self.scorer.b
        self._require_own_variables("b")
        scalars = self._scalars_of_score()
        if scalars is None or len(scalars) > 1:
            return self._own_b()
        return float(sum(self.by_variable[variable].item() for variable in scalars))

    def _scalars_of_score(self) -> list[cp.Variable] | None:
        """Return the scalar variables of a primal's score that has exactly one vector variable, or else None.

        The score shows which scalar is b more reliably than the problem's shape does.
        """
        if self.parts.score is None or not self.model.data_term.has_one_score:
            return None
        try:
            variables = self.solved_score.variables()
        except UnsupportedError:
            return None
        scalars = [variable for variable in variables if variable.size == 1]
        return scalars if len(variables) - len(scalars) == 1 else None

    @property
    def b_interval(self) -> tuple[float, float]:
        return self.b, self.b

    # The rows.

    @cached_property
    def _rows_if_known(self) -> RowValues | None:
        return self._rows_of_like() if self._has_rows_of_like else self._own_rows()

    @property
    def _rows(self) -> RowValues:
        return self._rows_if_known or raise_unidentified("α and ξ for each row")

    @property
    def alpha(self) -> Vector:
        return self._rows.alpha

    @property
    def beta(self) -> Vector:
        return raise_unidentified("β for each row") if self._rows.beta is None else self._rows.beta

    @property
    def xi(self) -> Vector:
        return self._rows.xi

    @property
    def support(self) -> Indices:
        return self._rows.support

    @property
    def support_count(self) -> int | None:
        return None if self._rows_if_known is None else len(self.support)

    @cached_property
    def _has_rows_of_like(self) -> bool:
        like = self.parts.like
        if like is None:
            return False
        return self.parts.is_on_w_and_b or has_rows_of(like, self.parts.problem.constraints)

    def _rows_of_like(self) -> RowValues:
        assert self.parts.like is not None
        alpha, beta, beyond = rows_of(self.parts.like, self.scorer, self.by_variable, self.by_constraint)
        return RowValues(alpha, beta, self.scorer.xi, self._support(alpha, beyond))

    # Prediction, and all else that needs to know how rows are scored.

    @cached_property
    def scorer(self) -> UserValues:
        """The solution as values of the builder's problem `like`."""
        if self.parts.like is None:
            raise UnsupportedError(
                "This needs a problem that is built on a formulation's variables, with that formulation as like=. "
                "For any other, call unpack() and work with your own variables."
            )
        return as_values_of(self.parts.like, self.by_variable, self.by_constraint, self.tol)

    @cached_property
    def solved_score(self) -> SolvedScore:
        score = self.parts.score
        if score is None:
            raise UnsupportedError(
                "A CVXPY problem does not say how new rows are scored. Give from_cvxpy a function such as "
                "score=lambda rows: rows @ w + b, or give a formulation as like=. Or call unpack(), and use your own "
                "variables."
            )
        fixed_problem = self.model.fixed_problem
        by_leaf = self.by_variable | fixed_problem.parameters
        by_leaf |= {each.dual_variables[0]: dual for each, dual in self.by_constraint.items()}
        values = [by_leaf.get(leaf) for leaf in leaves_of(self.parts.problem)]
        leaves = [*fixed_problem.variables, *self.parts.problem.constants()]
        return SolvedScore(score, values, likely_widths(self.model.data_term.weights or [], leaves))

    @cached_property
    def predictor(self) -> Predictor | ScorePredictor:
        if self.parts.score is None and self.parts.like is not None:
            return self.scorer.predictor
        return ScorePredictor(self.solved_score, self._is_regression, self.classes)

    def _is_regression(self, places: Indices) -> bool:
        """Return whether the model is a regression. `places` indexes the leaves that the user's score depends on."""
        columns = self.model.fixed_problem.columns
        leaves = leaves_of(self.parts.problem)
        scored = np.concatenate([np.zeros(0, np.intp), *(columns[leaves[k]] for k in places if leaves[k] in columns)])
        task = self.parts.task or task_of(self.model.data_term, self.model.translation, scored)
        if task is None:
            raise UnsupportedError(
                "Your model's shape does not tell whether it classifies. Give from_cvxpy task='classification' or "
                "task='regression', or use decision_function."
            )
        return task == "regression"

    def savable_predictor(self) -> Predictor:
        if not isinstance(self.predictor, ScorePredictor):
            return self.predictor
        function = self.solved_score
        return function.as_linear(self.predictor.classes_for(np.ones((2, function.features()))))

    def scored_rows(self, X: Any = None, y: Any = None) -> ScoredRows:
        if isinstance(self.predictor, ScorePredictor):
            return scored_rows(self.model.data_term, self.predictor, X, y)
        return self.scorer.scored_rows(X, y)

    @property
    def notes(self) -> tuple[str, ...]:
        return () if self.parts.like is None else self.parts.like.sample.notes

    @property
    def classes(self) -> Any:
        return None if self.parts.like is None else self.parts.like.classes

    def quantity(self, name: str) -> float | None:
        return None if self.parts.like is None else self.scorer.quantity(name)

    @property
    def functional_margins(self) -> Vector:
        if self.parts.score is None:
            return self.scorer.functional_margins
        return self.scored_rows().functional_margins("functional_margins")

    @property
    def margin(self) -> float:
        return self.scorer.margin

    # Tables.

    def columns(self, gap: float) -> dict[str, Any]:
        """Return the columns of `Solution.to_pandas`: α, β and ξ, and if known each row's label, score and kind."""
        rows = self._rows
        numbers = {"alpha": rows.alpha, "xi": rows.xi}
        if rows.beta is not None:
            numbers["beta"] = rows.beta
        if self._has_rows_of_like and self.parts.score is None:
            return self.scorer.placed_rows(gap) | numbers
        try:
            scored = self.scored_rows()
        except UnsupportedError:
            return numbers
        if not (scored.is_in_order_of_losses and scored.is_labelled and len(scored.y) == len(rows.alpha)):
            return numbers
        has_slack = rows.xi > margin_width(gap) * (scored.target_margin or rows.xi.max())
        is_support = np.isin(np.arange(len(has_slack)), rows.support)
        return scored.placed(is_support, has_slack) | numbers

    def summary(self) -> Facts:
        facts = []
        with suppress(UnsupportedError):
            facts.append(fact_of_b(self.b, self.b_interval))
        if rows := self._rows_if_known:
            facts.append(("support vectors", f"{len(rows.support):,} of {len(rows.alpha):,} rows"))
        return facts


def raise_unidentified(what: str) -> NoReturn:
    """Raise the error for a quantity that the model's shape does not identify."""
    raise UnsupportedError(
        f"Your model's shape does not identify its {what}. "
        "Call unpack(), and read your own variables and your constraints' dual values."
    )
