"""The standard form: the one problem that the back ends solve and the checker checks.

    min  Ω(w) + balance·b + mass·ε + Σ sᵢ·loss(rᵢ − ε − yᵢ(w·xᵢ + b))   subject to  Aw ≤ h.

The sum is over *terms*. Term i has a sign yᵢ = ±1, a target rᵢ and a weight sᵢ. A row of X has one term, or in
regression two: one for lying above f, and one for lying below. The argument of the loss is the *margin residual*.
Ω is the penalty (see `penalty`). The constants *balance* and *mass* are the objective's coefficients of the unpenalised
variables b and ε (see `offsets`). The soft margin has yᵢ = the label, rᵢ = 1, balance = 0, and no ε.

With φᵢ the conjugate of sᵢ·loss, and Ω* the conjugate of Ω, the dual is

    max  Σ rᵢαᵢ − Σ φᵢ(αᵢ) − hᵀμ − Ω*(Σ αᵢyᵢxᵢ − Aᵀμ)   subject to  α, μ ≥ 0,  Σ αᵢyᵢ = balance  and  Σ αᵢ = mass.

A problem without b lacks the first equality, and one without ε lacks the second.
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

_PROBES = 100  # about this many terms are used to estimate the median over all terms


@dataclass(frozen=True)
class Notation:
    """The wording of a problem's report, where it differs from the soft margin's."""

    conditions: Mapping[str, str] = field(default_factory=dict)  # the formula of each condition, by its name
    margin_residual: str | None = None  # the formula of the margin residual; None to show yf(x) instead
    cost: str = "C"  # the symbol for the upper bound on α
    factor: float = 1.0  # the user's objective and slacks are this many times the standard form's


@dataclass(frozen=True, eq=False)
class StandardForm:
    """The data of the problem above. If there is a b and its balance is 0, terms of both signs must occur."""

    sample: Sample
    loss: Loss  # of a term with weight 1
    offsets: Offsets
    penalty: Penalty
    constraints: Constraints
    target_size: float = 1.0  # a typical margin residual, judged from the targets; 0 if all targets are 0
    notation: Notation = field(default_factory=Notation)

    def __post_init__(self) -> None:
        # If one of these did not hold, solver and checker would both work on the wrong problem, and neither would tell.
        assert self.offsets.absorb_shift or not self.sample.may_shift
        assert self.penalty.is_half_squared_norm or self.sample.is_linear
        assert not self.loss.is_mixed or self.sample.terms.shapes is not None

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
        """Return the size of a typical margin residual. Thresholds on residuals are relative to it.

        If all targets are 0, the point's own ε or b gives the size, and failing that, the score from a single term.
        """
        return self.target_size or abs(epsilon if self.offsets.has_epsilon else offset) or self._score_of_one_term

    @cached_property
    def _score_of_one_term(self) -> float:
        """The median of Cᵢ‖xᵢ‖², which is the score that a term gives its own row when its α is at its bound."""
        sample = self.sample
        used = np.flatnonzero(self.weights)
        probes = used[:: 1 + len(used) // _PROBES]
        squares = squared_norms(sample.rows.take(probes)) if sample.is_linear else sample.embedding.diagonal[probes]
        return float(np.median(squares * self.loss_of(probes).upper)) or 1.0

    @property
    def is_margin_problem(self) -> bool:
        """Whether each row must reach a margin of about 1, as in the hard and the soft margin."""
        return self.target_size == 1 and not self.has_tube and not self.offsets.has_cost

    @property
    def has_tube(self) -> bool:
        """Whether each row has two terms, as in regression.

        If there is also an ε, then Σα may be less than the mass, and the gap gains ε times the shortfall. D is still
        a bound, because adding the shortfall to both terms of some rows would change neither v nor D.
        """
        return self.sample.multiplicity > 1

    @cached_property
    def is_trivial(self) -> bool:
        """Whether w = 0 is feasible and has the objective 0: because C = 0, or because one b meets every target."""
        if not self.constraints.admit_zero or self.penalty.has_linear_term:
            return False
        if self.loss.is_zero or not self.has_tube:
            return self.loss.is_zero
        # With w = 0, the positive terms have no loss for b ≥ positive, and the negative ones for b ≤ −negative.
        positive, negative = (self.targets[(self.signs == sign) & (self.weights > 0)].max() for sign in (1, -1))
        return bool(positive + negative <= 0 if self.offsets.has_b else max(positive, negative) <= 0)

    def margin_residuals(self, margins: Vector, epsilon: PerProblem, terms: Indices | slice = slice(None)) -> Vector:
        """Return rᵢ − ε − yᵢf(xᵢ) for these terms, from their margins yᵢf(xᵢ)."""
        residuals = self.targets[terms] - margins
        return residuals - self.sample.segments.spread(epsilon, terms) if self.offsets.has_epsilon else residuals

    def tube_half_width(self, epsilon: float, terms: Indices) -> Vector | float:
        """Return the half-width of the tube at these terms' rows, or inf if the problem has no tube."""
        if not self.has_tube:
            return np.inf
        other_terms = terms ^ 1  # row i has the terms 2i and 2i + 1
        return np.maximum(epsilon - (self.targets[terms] + self.targets[other_terms]) / 2, 0)

    def loss_of(self, terms: Indices | slice = slice(None)) -> Loss:
        """Return the loss of these terms, with each term's weight in its cost."""
        return self.loss.weighted(self.sample.terms.take(terms))

    def on_rows(self, X: Matrix, terms: Terms) -> Self:
        """Return the same linear problem on other rows. They must already be shifted to the origin of `sample.rows`."""
        return replace(self, sample=Sample(X, terms))

    def with_targets(self, targets: Vector) -> Self:
        return replace(self, sample=replace(self.sample, terms=replace(self.sample.terms, targets=targets)))

    def with_offsets(self, offsets: Offsets) -> Self:
        return replace(self, offsets=offsets, sample=replace(self.sample, may_shift=offsets.absorb_shift))
