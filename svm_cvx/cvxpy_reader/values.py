"""The way back for a user's CVXPY model: a checked point in that model's own variables and units."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np

from svm_cvx.base.arrays import Indices, Vector
from svm_cvx.base.errors import UnsupportedError
from svm_cvx.cvxpy_reader.scoring import as_values_of
from svm_cvx.cvxpy_reader.translation import Translation, UserPoint
from svm_cvx.kkt.evaluation import Evaluation
from svm_cvx.kkt.report import KKTReport
from svm_cvx.prediction.predictors import Predictor
from svm_cvx.reduction.textbook import Textbook
from svm_cvx.reduction.values import Facts, UserValues

Shapes = list[tuple[cp.Constraint, tuple[int, ...]]]  # constraints, each with the shape of its multipliers


@dataclass(frozen=True, eq=False, kw_only=True)
class CvxpyValues(UserValues):
    """`w` and `b` are the problem's own variables, and `alpha` and `xi` have an entry for each row of its losses."""

    translation: Translation
    constraints: list[cp.Constraint]  # all of the problem's
    reported: Shapes  # those whose multipliers a solution gives
    like: Textbook | None

    @property
    def _evaluation(self) -> Evaluation:
        assert self.verdict.evaluation is not None
        return self.verdict.evaluation

    @cached_property
    def _user_point(self) -> UserPoint:
        with np.errstate(all="ignore"):
            return self.translation.user_point(self.verdict, self._evaluation.variables)

    @cached_property
    def by_variable(self) -> dict[cp.Variable, Vector]:
        return self.translation.reading.fixed_problem.values(self._evaluation.variables)

    @cached_property
    def by_constraint(self) -> dict[cp.Constraint, Vector]:
        """The dual values, flattened."""
        with np.errstate(all="ignore"):
            found = self.translation.dual_values(self.verdict, self._evaluation.variables)
            return dict(zip(self.constraints, found, strict=False))

    @property
    def w(self) -> Vector | None:
        return self._user_point.w if self.like is None else self.scorer.w

    @property
    def b(self) -> float:
        return self._user_point.b if self.like is None else self.scorer.b

    @property
    def b_interval(self) -> tuple[float, float]:
        """The interval of optimal b. It is one point, unless b is in the losses alone."""
        factor = self.translation.offset_factor
        if not factor or self.b != self._user_point.b:
            return self.b, self.b
        low, high = sorted(factor * end for end in super().b_interval)
        return low, high

    @property
    def alpha(self) -> Vector:
        return self._user_point.alpha

    @cached_property
    def beta(self) -> Vector:
        return self._user_point.beta

    @cached_property
    def xi(self) -> Vector:
        return self._user_point.xi

    @property
    def multipliers(self) -> tuple[Vector, ...]:
        pairs = ((self.by_constraint[constraint], shape) for constraint, shape in self.reported)
        return tuple(v.reshape(shape, order="F") if v.size == np.prod(shape) else v for v, shape in pairs)

    @property
    def objective(self) -> float:
        """CVXPY's value of the problem's objective."""
        return self.translation.reading.fixed_problem.sense * self._evaluation.cost

    def in_user_units(self, report: KKTReport) -> KKTReport:
        """P ≥ D are the problem's value and its bound, each in its place: a dual's value is D."""
        primal, dual = self.translation.objectives(self.verdict, self._evaluation.cost)
        return replace(report, primal_objective=primal, dual_objective=dual)

    @cached_property
    def support(self) -> Indices:
        if self.has_exact_zeros:
            return np.flatnonzero(self.alpha)
        return np.unique(self._user_point.rows[self.supporting_terms()])

    # What needs to know how rows are scored.

    @cached_property
    def scorer(self) -> UserValues:
        if self.like is None:
            raise UnsupportedError(
                "A CVXPY problem does not say how new rows are scored. Use X @ solution.w + solution.b, as your own "
                "scores do; or build the problem on a formulation's variables, and give that as like=."
            )
        return as_values_of(self.like, self.by_variable, self.by_constraint, self.verdict.report.tol)

    def quantity(self, name: str) -> float | None:
        return None if self.like is None else self.scorer.quantity(name)

    def _new_predictor(self) -> Predictor:
        return self.scorer.predictor

    @property
    def functional_margins(self) -> Vector:
        return self.scorer.functional_margins

    @property
    def margin(self) -> float:
        return self.scorer.margin

    def columns(self, gap: float) -> dict[str, Any]:
        """With `like`, the label, score and kind of its rows; and α, β and ξ, if the losses have as many rows."""
        numbers = {"alpha": self.alpha, "beta": self.beta, "xi": self.xi}
        if self.like is None:
            return numbers
        placed = self.scorer.placed_rows(gap)
        return placed | numbers if len(placed["score"]) == len(self.alpha) else placed

    def facts(self) -> Facts:
        return [self._fact_of_b()] if self.translation.has_offset else []
