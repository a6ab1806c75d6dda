"""The reader's result: a CVXPY problem's standard form, and the maps between the points of the two.

`Translation` is the interface, which `primal`, `matrix_penalty` and `dual` implement. The functions below it are the
steps that they share in building a standard form.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

import numpy as np

from svm_cvx.base.arrays import Indices, Vector
from svm_cvx.cvxpy_reader.penalties import Split
from svm_cvx.cvxpy_reader.reading import Reading
from svm_cvx.data.terms import Terms
from svm_cvx.kkt.checker import Verdict
from svm_cvx.standard.declaration import Side
from svm_cvx.standard.form import Notation, StandardForm
from svm_cvx.standard.losses import Hard, Loss, mixed_loss, power_loss
from svm_cvx.standard.points import Answer, Point

_SAMPLED_TARGETS = 1000  # roughly the number of targets from which their typical size is estimated
# How a report writes these conditions when the targets rᵢ are not all 1.
_ANY_TARGET = {"primal_feasibility": "yᵢf(xᵢ) ≥ rᵢ − ξᵢ, ξ ≥ 0", "margin_slackness": "αᵢ(yᵢf(xᵢ) − rᵢ + ξᵢ) = 0"}


class UserPoint(NamedTuple):
    """A solution's numbers in the CVXPY problem's units."""

    alpha: Vector
    beta: Vector
    xi: Vector
    is_support: Vector
    w: Vector | None
    b: float | None  # None if the problem has several offsets


@dataclass(frozen=True, eq=False)
class Translation(ABC):
    """A CVXPY problem as a standard form, whose primal and dual objectives are P and D.

    The CVXPY problem's cost is constant + factor·P for a primal, and constant − factor·D for a dual.
    """

    reading: Reading
    form: StandardForm
    factor: float
    constant: float
    split: Split

    side: ClassVar[Side]

    @property
    def can_judge_variables(self) -> bool:
        """Whether given values of the user's variables can be checked as a point of the standard form."""
        return True

    @property
    def why_slow(self) -> str | None:
        """The reason why a conic solver would be faster than the native ones, or None if it would not."""
        return None

    @property
    def has_training_rows(self) -> bool:
        """Whether any terms stand for rows of data. If all come from a penalty, the unknowns could be w or α."""
        return True

    @property
    def has_offset(self) -> bool:
        return self.form.offsets.has_b

    @property
    def offset_factor(self) -> float:
        """The user's b divided by the standard form's, or 0 if they are not the same unknown."""
        return 1.0

    def random_point(self, rng: np.random.Generator, scale: float) -> Vector:
        """Return a random z whose distance from the penalty's centre is about `scale` times the typical size."""
        return self.split.centre + scale * self.typical_sizes * rng.normal(size=len(self.typical_sizes))

    def dual_values(self, verdict: Verdict, z: Vector) -> list[Vector]:
        """Return each constraint's dual value, flattened, with CVXPY's signs."""
        return np.split(self.multipliers(verdict, z), self.reading.fixed_problem.starts[1:])[:-1]

    @abstractmethod
    def z_of(self, answer: Answer) -> Vector:
        """Return the z of this answer, including the values of the eliminated variables."""

    @abstractmethod
    def point_of(self, z: Vector) -> Point:
        """Return the parts of the standard form's point that z determines."""

    @abstractmethod
    def standard_point(self, point: Point) -> Point:
        """Return the standard form's point for w, b and α in the user's units, as a solution reports them."""

    @abstractmethod
    def evaluate(self, z: Vector) -> tuple[float, Indices, Vector]:
        """Return the cost at z as the standard form computes it, and its constraints' row numbers and excesses."""

    @property
    @abstractmethod
    def typical_sizes(self) -> Vector:
        """For each column of z, a typical size: one at which the unknown affects the losses noticeably."""

    @abstractmethod
    def multipliers(self, verdict: Verdict, z: Vector) -> Vector:
        """Return the multiplier of each entry of the CVXPY problem's constraints."""

    @abstractmethod
    def user_point(self, verdict: Verdict, z: Vector, supporting_terms: Indices) -> UserPoint:
        """Return the checked answer in the CVXPY problem's variables and units."""

    @abstractmethod
    def objectives(self, verdict: Verdict, cost: float) -> tuple[float, float]:
        """Return P and D, with P ≥ D, in the CVXPY problem's units. `cost` is CVXPY's value at the answer."""


def simplest_loss(terms: Terms, exponents: Vector, huber_thresholds: Vector, size: float) -> tuple[Loss, Terms]:
    """Return the most specific loss that fits the terms, and the terms with their weights relative to its C.

    On entry each term's weight is its whole cost, and inf stands for a hard margin. `size` is the residual scale.
    """
    is_mixed = (exponents != exponents[0]).any() or (huber_thresholds < np.inf).any()
    costs = terms.weights * size ** (exponents - 1) if is_mixed else terms.weights
    C = float(costs.max())
    weights = np.broadcast_to(1.0, len(costs)) if (costs == C).all() else costs / C
    terms = replace(terms, weights=weights)
    if np.inf == C:
        return Hard(), terms
    if not (is_mixed and C):
        return power_loss(C, float(exponents[0])), terms
    shapes = np.column_stack([exponents, huber_thresholds / size])
    return mixed_loss(C, size, shapes), replace(terms, shapes=shapes)


def target_size(terms: Terms, has_offset: bool) -> float:
    """Return the residual scale, which is 0 if all targets are.

    It is the median target if all are positive, and else a typical residual of the best constant score.
    """
    step = (len(terms) // _SAMPLED_TARGETS) | 1  # an odd step meets both sides of a tube, whose terms alternate
    sampled = terms.take(slice(None, None, step))
    if (terms.targets > 0).all():
        return float(np.median(sampled.targets))
    scores = sampled.signs * sampled.targets
    best_constant = np.median(scores) if has_offset else 0.0
    residuals = np.abs(scores - best_constant)
    return float(np.median(residuals) or residuals.mean() or np.abs(terms.targets).max())


def notation(terms: Terms, loss: Loss) -> Notation:
    """Return the notation in which a report states the KKT conditions of these terms."""
    return Notation({} if (terms.targets == 1).all() or not loss.allows_slack else _ANY_TARGET)
