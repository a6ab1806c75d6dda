"""What each route knows of a solution: its multipliers, and which of its numbers are w, b, α and ξ."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from svm_cvx.base.arrays import Indices, Vector
from svm_cvx.base.errors import UnsupportedError
from svm_cvx.cvxpy_reader.fixed_problem import EQUALITY, LINEAR
from svm_cvx.cvxpy_reader.translation import Translation, UserPoint
from svm_cvx.cvxpy_reader.trees import flat, values_at
from svm_cvx.kkt.conic_checker import ConicVerdict
from svm_cvx.kkt.report import KKTReport
from svm_cvx.own_models.data_term import Argument
from svm_cvx.own_models.solver_copy import hinge_argument
from svm_cvx.own_models.task import of_data_term
from svm_cvx.own_models.values import ModelValues, RowValues, refuse_to_name
from svm_cvx.reduction.values import UserValues, outweighs


@dataclass(frozen=True, eq=False)
class NativeValues(ModelValues):
    """The reading knows what each variable is."""

    translation: Translation
    standard: UserValues  # the point of the standard form

    @cached_property
    def _point(self) -> UserPoint:
        with np.errstate(all="ignore"):
            return self.translation.user_point(self.standard.verdict, self.z, self.standard.supporting_terms())

    def _dual_values(self) -> list[Any]:
        return self.translation.dual_values(self.standard.verdict, self.z)

    def _own_w(self) -> Vector | None:
        if not self.translation.has_training_rows or self._has_split_weights():
            refuse_to_name("w")
        return self._point.w

    def _has_split_weights(self) -> bool:
        """The data term is read only if w is no single variable, since that takes time."""
        w = self._point.w
        if w is None or any(variable.size == len(w) for variable in self.by_variable):
            return False
        return self.model.data_term.has_split_weights

    def _own_b(self) -> float:
        return refuse_to_name("b") if self._point.b is None else self._point.b

    @property
    def b_interval(self) -> tuple[float, float]:
        """It is one point, unless b is in the losses alone."""
        factor = self.translation.offset_factor
        if not factor or self.b != self._point.b:
            return self.b, self.b
        low, high = sorted(factor * end for end in self.standard.b_interval)
        return low, high

    def _own_rows(self) -> RowValues | None:
        if not self.translation.has_training_rows:
            return None
        point = self._point
        support = np.flatnonzero(point.alpha if self.standard.has_exact_zeros else point.is_support)
        return RowValues(point.alpha, point.beta, point.xi, support)

    def _support(self, alpha: Vector, beyond: Vector) -> Indices:
        return np.flatnonzero(alpha) if self.standard.has_exact_zeros else _without_exact_zeros(alpha, beyond)

    def in_user_units(self, report: KKTReport) -> KKTReport:
        """P ≥ D are the problem's value and its bound, each in its place: a dual's value is D."""
        primal, dual = self.translation.objectives(self.standard.verdict, self.cost)
        return replace(report, primal_objective=primal, dual_objective=dual)

    @property
    def notes(self) -> tuple[str, ...]:
        return super().notes or self.standard.notes

    @property
    def objective_scale(self) -> float:
        return self.translation.factor * self.standard.verdict.scale


@dataclass(frozen=True, eq=False)
class ConicValues(ModelValues):
    """Only the data term tells what a variable is."""

    verdict: ConicVerdict

    @property
    def standard(self) -> UserValues:
        raise UnsupportedError("This solution comes from the conic route, and is no point of the standard form.")

    @cached_property
    def _dual_value(self) -> Any:
        return self.model.cone_form.dual_values(self.verdict.bound.point)

    def _dual_values(self) -> list[Any]:
        return list(map(self._dual_value, self.model.cone_form.constraints[: self.model.fixed_problem.implied.start]))

    def _own_w(self) -> Vector:
        w = self.model.data_term.w_at(self.z)
        return refuse_to_name("w") if w is None else w

    def _own_b(self) -> float:
        b = self.model.data_term.b_at(self.z)
        return refuse_to_name("b") if b is None else b

    def _own_rows(self) -> RowValues | None:
        """They are known for a classifier whose rows are hinges, or inequalities with at most a slack each."""
        term = self.model.data_term
        if not (term.has_one_score and term.is_alone) or of_data_term(term) != "classification":
            return None
        found = [self._of_hinge(argument) or self._of_inequality(argument) for argument in term.arguments]
        if any(each is None for each in found):
            return None
        alpha, xi, beyond, slacks = map(np.concatenate, zip(*(each for each in found if each), strict=True))
        if len(slacks) == len(alpha) > len(np.unique(slacks)):  # a row has several constraints, which share its slack
            _, firsts, rows = np.unique(slacks, return_index=True, return_inverse=True)
            nearest = np.full(len(firsts), np.inf)
            np.minimum.at(nearest, rows, beyond)
            alpha, xi, beyond = np.bincount(rows, alpha), xi[firsts], nearest
        margins = np.concatenate([argument.u.constant for argument in term.arguments])
        typical = np.abs(margins).mean() + np.abs(beyond).mean() + xi.mean()
        return RowValues(alpha, None, xi, self._support(alpha, beyond / (typical or 1.0)))

    def _of_hinge(self, argument: Argument) -> tuple[Vector, Vector, Vector, Indices] | None:
        """α, ξ, the distance beyond the margin, and the slacks' columns, of which a hinge has none."""
        epigraphs = self.model.cone_form.epigraphs.get(argument.owner)
        if not epigraphs or (u := hinge_argument(argument.owner)) is None:
            return None
        [excess] = values_at([u], self.by_variable)
        alpha = sum(flat(self._dual_value(epigraph)) for epigraph in epigraphs)
        return np.asarray(alpha), np.maximum(excess, 0), -excess, np.zeros(0, np.intp)

    def _of_inequality(self, argument: Argument) -> tuple[Vector, Vector, Vector, Indices] | None:
        constraint = argument.owner
        slacks = self.model.data_term.slack_columns(argument)
        if not isinstance(constraint, LINEAR) or isinstance(constraint, EQUALITY) or slacks is None:
            return None
        place = self._places[constraint]
        columns, factors = slacks
        xi = -factors * self.z[columns] if len(columns) else np.zeros(len(argument.u))
        alpha = flat(self._dual_value(self.model.cone_form.constraints[place]))
        return alpha, xi, -self._excesses[place], columns

    @cached_property
    def _places(self) -> dict[Any, int]:
        return {constraint: k for k, constraint in enumerate(self.model.fixed_problem.constraints)}

    @cached_property
    def _excesses(self) -> list[Vector]:
        fixed_problem = self.model.fixed_problem
        return np.split(fixed_problem.evaluate(self.z)[1], fixed_problem.starts[1:-1])

    def _support(self, alpha: Vector, beyond: Vector) -> Indices:
        return _without_exact_zeros(alpha, beyond)

    def in_user_units(self, report: KKTReport) -> KKTReport:
        """The value of a maximum is D, and its bound is P."""
        if self.model.fixed_problem.sense > 0:
            return report
        return replace(report, primal_objective=-report.dual_objective, dual_objective=-report.primal_objective)

    @property
    def objective_scale(self) -> float:
        return self.verdict.scale


def _without_exact_zeros(alpha: Vector, beyond: Vector) -> Indices:
    return np.flatnonzero(outweighs(np.abs(alpha), np.maximum(beyond, 0)))
