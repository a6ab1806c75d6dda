"""The one problem that back ends solve and the checker judges:

    min  Ω(w) + balance·b + mass·ε + Σ sᵢ·loss(rᵢ − ε − yᵢ(w·xᵢ + b))   subject to  Aw ≤ h.

Term i has the sign yᵢ, the target rᵢ and the weight sᵢ. With φᵢ the conjugate of its loss, the dual is

    max  Σ rᵢαᵢ − Σ φᵢ(αᵢ) − hᵀμ − Ω*(Σ αᵢyᵢxᵢ − Aᵀμ)   subject to  μ ≥ 0,  Σ αᵢyᵢ = balance  and  Σ αᵢ = mass.

A problem without b or ε lacks that equality.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from svm_cvx.base.arrays import Indices, Matrix, Vector, squared_norms
from svm_cvx.base.segments import PerProblem
from svm_cvx.data.terms import Terms
from svm_cvx.standard.constraints import Constraints
from svm_cvx.standard.losses import Loss
from svm_cvx.standard.offsets import Offsets
from svm_cvx.standard.penalty import Penalty
from svm_cvx.standard.sample import Sample

_PROBES = 100  # terms, whose median stands for that of all


@dataclass(frozen=True)
class Notation:
    """The wording of a problem's report, where it differs from the soft margin's."""

    conditions: Mapping[str, str] = field(default_factory=dict)  # by name
    margin_residual: str | None = None
    cost: str = "C"  # the bound on α
    factor: float = 1.0  # the user's objective and slacks, over the standard form's


@dataclass(frozen=True, eq=False)
class StandardForm:
    """The data of the problem above. If b has the objective coefficient 0, terms of both signs must occur."""

    sample: Sample
    loss: Loss  # of a term of weight 1
    offsets: Offsets
    penalty: Penalty
    constraints: Constraints
    target_size: float = 1.0  # of a typical margin residual; 0 if all targets are 0, where only the answer has a size
    notation: Notation = field(default_factory=Notation)

    def __post_init__(self) -> None:
        # Otherwise solver and checker would agree on another problem.
        assert self.offsets.absorb_shift or not self.sample.may_shift
        assert self.penalty.is_half_squared_norm or self.sample.is_linear
        assert self.loss.is_mixed <= (self.sample.terms.shapes is not None)

    @property
    def signs(self) -> Vector:
        return self.sample.terms.signs

    @property
    def targets(self) -> Vector:
        return self.sample.terms.targets

    @property
    def weights(self) -> Vector:
        return self.sample.terms.weights

    def residual_scale(self, offset: float = 0.0, epsilon: float = 0.0) -> float:
        """The size of a typical margin residual near a point with these offsets. Thresholds are relative to it."""
        return self.target_size or abs(epsilon if self.offsets.has_epsilon else offset) or self._score_of_one_term

    @cached_property
    def _score_of_one_term(self) -> float:
        sample, used = self.sample, np.flatnonzero(self.weights)
        probes = used[:: 1 + len(used) // _PROBES]
        squares = squared_norms(sample.rows.take(probes)) if sample.is_linear else sample.embedding.diagonal[probes]
        return float(np.median(squares * self.loss_of(probes).upper)) or 1.0

    @property
    def is_margin_problem(self) -> bool:
        """Whether it asks each row for a margin of order 1. Then scaling (w, b) up helps every row on the margin."""
        return self.target_size == 1 and not self.has_tube and not self.offsets.has_cost

    @property
    def has_tube(self) -> bool:
        """Whether each row has two terms. If there is an ε, Σα may then fall short of the mass.

        The gap gains ε times the shortfall. Adding the shortfall to both terms of some rows would change neither
        v nor D.
        """
        return self.sample.multiplicity > 1

    @cached_property
    def is_trivial(self) -> bool:
        """Whether w = 0 costs nothing: because C = 0, or one b meets every target."""
        if not self.constraints.admit_zero or self.penalty.has_linear_term:
            return False
        if self.loss.is_zero or not self.has_tube:
            return self.loss.is_zero
        low, high = (self.targets[(self.signs == sign) & (self.weights > 0)].max() for sign in (1, -1))
        return bool(low + high <= 0 if self.offsets.has_b else max(low, high) <= 0)

    def margin_residuals(self, margins: Vector, epsilon: PerProblem, terms: Indices | slice = slice(None)) -> Vector:
        """The residuals rᵢ − ε − yᵢf(xᵢ), from the margins yᵢf(xᵢ) of these terms."""
        residuals = self.targets[terms] - margins
        return residuals - self.sample.segments.spread(epsilon, terms) if self.offsets.has_epsilon else residuals

    def tube_half_width(self, epsilon: float, terms: Indices) -> Vector | float:
        """How far beyond their margins these terms can go before the other terms of their rows fall short."""
        if not self.has_tube:
            return np.inf
        return np.maximum(epsilon - (self.targets[terms] + self.targets[terms ^ 1]) / 2, 0)

    def loss_of(self, terms: Indices | slice = slice(None)) -> Loss:
        """The loss of these terms, each with its own cost."""
        return self.loss.weighted(self.sample.terms.take(terms))

    def on_rows(self, X: Matrix, terms: Terms) -> Self:
        """The same linear problem on other rows, which `sample.rows` has measured from its origin."""
        return replace(self, sample=Sample(X, terms))

    def with_targets(self, targets: Vector) -> Self:
        return replace(self, sample=replace(self.sample, terms=replace(self.sample.terms, targets=targets)))

    def with_offsets(self, offsets: Offsets) -> Self:
        return replace(self, offsets=offsets, sample=replace(self.sample, may_shift=offsets.absorb_shift))
