"""The checked answer to a script, in the script's own units."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from svm_cvx.base.arrays import Indices, Vector, read_only
from svm_cvx.base.errors import UnsupportedError
from svm_cvx.base.threads import serial_blas
from svm_cvx.formulations.from_cvxpy.confirmation import confirmed
from svm_cvx.formulations.from_cvxpy.likeness import as_solution_of
from svm_cvx.formulations.from_cvxpy.reduction import Published, Reduction
from svm_cvx.formulations.unpacking import write
from svm_cvx.kkt.report import KKTReport
from svm_cvx.prediction.predictors import Predictor
from svm_cvx.solution import Solution, placed_rows, predictor_of, row_table, supporting_terms
from svm_cvx.solving.outcome import Outcome, Status

if TYPE_CHECKING:
    from svm_cvx.formulations.from_cvxpy.formulation import Variant


@dataclass(frozen=True, eq=False, repr=False)
class VariantSolution(Solution):
    """`w` and `b` are the problem's own variables, and `alpha` and `xi` have an entry for each row of its losses."""

    formulation: "Variant"
    _z: Vector
    _cost: float  # CVXPY's value of what is minimised

    @property
    def _reduction(self) -> Reduction:
        return self.formulation.reduction

    @cached_property
    def _published(self) -> Published:
        with np.errstate(all="ignore"):
            return self._reduction.published(self._verdict, self._z)

    @cached_property
    def report(self) -> KKTReport:
        """Its P ≥ D are the problem's value and its bound, each in its place: a dual's value is D."""
        primal, dual = self._reduction.objectives(self._verdict, self._cost)
        return replace(self._verdict.report, primal_objective=primal, dual_objective=dual)

    @property
    def objective(self) -> float:
        """CVXPY's value of the problem's objective."""
        return self._reduction.reading.script.sense * self._cost

    @property
    def w(self) -> Vector | None:
        if self.formulation.like is not None:
            return self._scorer.w
        return None if (w := self._published.w) is None else read_only(w)

    @property
    def b(self) -> float:
        return self._published.b if self.formulation.like is None else self._scorer.b

    def _offset_interval(self) -> tuple[float, float]:
        """One point, unless b is in the losses alone."""
        if not (factor := self._reduction.offset_factor) or self.b != self._published.b:
            return self.b, self.b
        low, high = sorted(factor * end for end in super()._offset_interval())
        return low, high

    @property
    def alpha(self) -> Vector:
        return read_only(self._published.alpha)

    @property
    def beta(self) -> Vector:
        return read_only(self._published.beta)

    @property
    def xi(self) -> Vector:
        return read_only(self._published.xi)

    @cached_property
    def support(self) -> Indices:
        if self._provenance.has_exact_zeros:
            return read_only(np.flatnonzero(self.alpha))
        return read_only(np.unique(self._published.rows[supporting_terms(self)]))

    @cached_property
    def _values(self) -> dict[Any, Vector]:
        """By variable."""
        return self._reduction.reading.script.values(self._z)

    @cached_property
    def _dual_values(self) -> dict[Any, Vector]:
        """By constraint, flattened."""
        with np.errstate(all="ignore"):
            found = self._reduction.dual_values(self._verdict, self._z)
            return dict(zip(self.formulation.problem.constraints, found, strict=False))

    @property
    def multipliers(self) -> tuple[Vector, ...]:
        """One array for each constraint of the problem, in its shape; or after `subject_to`, for each of its."""
        pairs = ((self._dual_values[constraint], shape) for constraint, shape in self.formulation.reported)
        return tuple(read_only(v.reshape(shape, order="F") if v.size == np.prod(shape) else v) for v, shape in pairs)

    def unpack(self) -> None:
        is_optimal = self.status == Status.OPTIMAL and self.formulation.is_current(self._reduction)
        write(self.formulation.problem, self._values, self._dual_values, is_optimal)

    # What needs to know the rows.

    @cached_property
    def _scorer(self) -> Solution:
        if (like := self.formulation.like) is None:
            raise UnsupportedError(
                "A CVXPY problem does not say how new rows are scored. Use X @ solution.w + solution.b, as your own "
                "scores do; or build the problem on a formulation's variables, and give that as like=."
            )
        return as_solution_of(like, self._values, self._dual_values, self._outcome)

    def _new_predictor(self) -> Predictor:
        return predictor_of(self._scorer)

    def to_pandas(self) -> Any:
        """With `like`, the label, score and kind of its rows; and α, β and ξ, if the losses have as many rows."""
        placed = {} if self.formulation.like is None else placed_rows(self)
        numbers = {"alpha": self.alpha, "beta": self.beta, "xi": self.xi}
        return row_table(placed, {} if placed and len(placed["score"]) != len(self.alpha) else numbers)

    @property
    def functional_margins(self) -> Vector:
        return self._scorer.functional_margins

    @property
    def margin(self) -> float:
        return self._scorer.margin

    def __getattr__(self, name: str) -> Any:
        """`rho`, `epsilon` and `radius`, where `like` has them."""
        if name in ("rho", "epsilon", "radius") and self.formulation.like is not None:
            return getattr(self._scorer, name)
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def _facts(self) -> list[tuple[str, str]]:
        facts = self._offset_facts() if self.formulation.fit_intercept else []
        if self.w is not None and self._form.penalty.is_sparse:
            facts.append(("weights other than 0", f"{np.count_nonzero(self.w):,} of {len(self.w):,}"))
        return facts


def solution_of(formulation: "Variant", outcome: Outcome, z: Vector | None = None) -> VariantSolution:
    """It is optimal only if CVXPY's values agree. z defaults to the answer's."""
    reduction, verdict = formulation.reduction, outcome.verdict
    with serial_blas(), np.errstate(all="ignore"):
        z = reduction.z_of(verdict.answer) if z is None else z
        verdict, cost = confirmed(reduction, verdict, z)
    status = Status.NOT_CERTIFIED if outcome.status == Status.OPTIMAL and not verdict.report.ok else outcome.status
    return VariantSolution(formulation, replace(outcome, verdict=verdict, status=status), z, cost)
