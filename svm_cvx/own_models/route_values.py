"""The parts of a model's solution that depend on its route: the multipliers, and which numbers are w, b, α and ξ.

`ModelValues` documents the methods that both classes implement.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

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
from svm_cvx.own_models.values import ModelValues, RowValues, raise_unidentified
from svm_cvx.reduction.values import UserValues, outweighs


class _ArgumentRows(NamedTuple):
    """The values of the rows of one argument of the data term."""

    alpha: Vector
    xi: Vector
    beyond: Vector  # the distance beyond the margin, which is negative inside it
    slack_columns: Indices  # empty if the rows have no slack variable


@dataclass(frozen=True, eq=False)
class NativeValues(ModelValues):
    """A solution from the native route, where the translation knows the role of each variable."""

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
            raise_unidentified("w")
        return self._point.w

    def _has_split_weights(self) -> bool:
        """Return whether w is written as several variables on the same features, as in w⁺ − w⁻."""
        w = self._point.w
        # Finding the data term takes time, and is not needed if w is a single variable.
        if w is None or any(variable.size == len(w) for variable in self.by_variable):
            return False
        return self.model.data_term.has_split_weights

    def _own_b(self) -> float:
        return raise_unidentified("b") if self._point.b is None else self._point.b

    @property
    def b_interval(self) -> tuple[float, float]:
        """The interval of optimal b if b is the standard form's offset, and otherwise just (b, b)."""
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
        return np.flatnonzero(alpha) if self.standard.has_exact_zeros else _support_by_complementarity(alpha, beyond)

    def in_user_units(self, report: KKTReport) -> KKTReport:
        """Return the report with P ≥ D in the user's units. The user's objective is P in a primal, and D in a dual."""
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
    """A solution from the conic route, where only the data term tells the role of a variable."""

    verdict: ConicVerdict

    @property
    def standard(self) -> UserValues:
        raise UnsupportedError("This solution comes from the conic route, and is no point of the standard form.")

    @cached_property
    def _dual_value(self) -> Any:
        """The function that gives the dual value of a constraint of the solver's copy."""
        return self.model.cone_form.dual_values(self.verdict.bound.point)

    def _dual_values(self) -> list[Any]:
        return list(map(self._dual_value, self.model.cone_form.constraints[: self.model.fixed_problem.implied.start]))

    def _own_w(self) -> Vector:
        w = self.model.data_term.w_at(self.z)
        return raise_unidentified("w") if w is None else w

    def _own_b(self) -> float:
        b = self.model.data_term.b_at(self.z)
        return raise_unidentified("b") if b is None else b

    def _own_rows(self) -> RowValues | None:
        """Return the rows' values for a classifier whose rows are hinges, or inequalities with one slack or none."""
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
            alpha = np.bincount(rows, alpha)
            xi = xi[firsts]
            beyond = nearest
        margins = np.concatenate([argument.u.constant for argument in term.arguments])
        typical = np.abs(margins).mean() + np.abs(beyond).mean() + xi.mean()
        return RowValues(alpha, None, xi, self._support(alpha, beyond / (typical or 1.0)))

    def _of_hinge(self, argument: Argument) -> _ArgumentRows | None:
        """Return the rows' values if the argument is that of a hinge, or else None."""
        epigraphs = self.model.cone_form.epigraphs.get(argument.owner)
        u = hinge_argument(argument.owner)
        if not epigraphs or u is None:
            return None
        [excess] = values_at([u], self.by_variable)
        alpha = sum(flat(self._dual_value(epigraph)) for epigraph in epigraphs)
        return _ArgumentRows(np.asarray(alpha), np.maximum(excess, 0), -excess, np.zeros(0, np.intp))

    def _of_inequality(self, argument: Argument) -> _ArgumentRows | None:
        """Return the rows' values if the argument is that of an inequality, or else None."""
        constraint = argument.owner
        slacks = self.model.data_term.slack_columns(argument)
        if not isinstance(constraint, LINEAR) or isinstance(constraint, EQUALITY) or slacks is None:
            return None
        index = self._constraint_indices[constraint]
        columns, factors = slacks
        xi = -factors * self.z[columns] if len(columns) else np.zeros(len(argument.u))
        alpha = flat(self._dual_value(self.model.cone_form.constraints[index]))
        return _ArgumentRows(alpha, xi, -self._excesses[index], columns)

    @cached_property
    def _constraint_indices(self) -> dict[Any, int]:
        return {constraint: k for k, constraint in enumerate(self.model.fixed_problem.constraints)}

    @cached_property
    def _excesses(self) -> list[Vector]:
        fixed_problem = self.model.fixed_problem
        return np.split(fixed_problem.evaluate(self.z)[1], fixed_problem.starts[1:-1])

    def _support(self, alpha: Vector, beyond: Vector) -> Indices:
        return _support_by_complementarity(alpha, beyond)

    def in_user_units(self, report: KKTReport) -> KKTReport:
        """Return the report with the user's signs. If the user maximises, the objective is D and its bound is P."""
        if self.model.fixed_problem.sense > 0:
            return report
        return replace(report, primal_objective=-report.dual_objective, dual_objective=-report.primal_objective)

    @property
    def objective_scale(self) -> float:
        return self.verdict.scale


def _support_by_complementarity(alpha: Vector, beyond: Vector) -> Indices:
    """Return the support vectors where the solver gives no exact zeros, by comparing α with the distance `beyond`."""
    return np.flatnonzero(outweighs(np.abs(alpha), np.maximum(beyond, 0)))
