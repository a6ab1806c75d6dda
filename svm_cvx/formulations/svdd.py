"""The smallest ball about most rows (Tax and Duin, "Support vector data description", 2004).

    min  R² + Σ Cᵢξᵢ   subject to  ‖xᵢ − w‖² ≤ R² + ξᵢ  and  ξ ≥ 0,   where Cᵢ = sᵢ/νS.

With R² = ‖w‖² + 2b, half of this is the standard form with the targets ‖xᵢ‖²/2. Those squares would cancel all their
digits far from zero, so a linear problem is posed about a point among the rows, the sample's `centre`.
"""

import math
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from svm_cvx.base import lazy_cvxpy as cp
from svm_cvx.base.arrays import Vector, dense, squared_norms, terms_per_row
from svm_cvx.base.extended import Extended, matrix_times
from svm_cvx.base.roundoff import roundoff
from svm_cvx.data import validation
from svm_cvx.data.rows import far_origin
from svm_cvx.explain.boundary import boundary_error
from svm_cvx.explain.completion import completed
from svm_cvx.kernels.named import RBF, Polynomial
from svm_cvx.kkt.checker import DEFAULT_TOL, check
from svm_cvx.prediction.predictors import Ball, Detector, Predictor
from svm_cvx.reduction.letters import SLACK, Letters
from svm_cvx.reduction.statement import Constraint, DualStatement, Statement
from svm_cvx.reduction.symbols import Symbols
from svm_cvx.reduction.unlabelled import INSIDE_ON_OUTSIDE, OUTSIDE_AND_INSIDE, Unlabelled, without_labels
from svm_cvx.reduction.values import Facts, UserValues
from svm_cvx.standard.constraints import Constraints
from svm_cvx.standard.declaration import Declaration
from svm_cvx.standard.form import Notation
from svm_cvx.standard.losses import Hinge, Loss
from svm_cvx.standard.offsets import Offsets
from svm_cvx.standard.points import Point
from svm_cvx.standard.sample import Sample

_SUMS = 3  # beside the score, these sums add round-off to a margin residual: ‖xᵢ‖², ‖w‖², and R² from that
_SAME_DIAGONAL = 1e-12  # relative


class BallValues(UserValues):
    """`w` is the centre and `b` is R². The score is R² − ‖x − w‖², which is −2 times the standard form's residual."""

    predictor_type = Ball
    kinds = INSIDE_ON_OUTSIDE

    @property
    def scores(self) -> Vector:
        return -2 * self.margin_residuals

    @cached_property
    def w(self) -> Vector | None:
        w = self.verdict.answer.w
        return None if w is None else w + self.form.sample.centre

    @property
    def b(self) -> float:
        return self.verdict.measured.w_squared + 2 * self.verdict.answer.b

    @property
    def b_interval(self) -> tuple[float, float]:
        low, high = (self.b + 2 * (end - self.verdict.answer.b) for end in super().b_interval)
        return low, high

    @property
    def radius(self) -> float:
        return math.sqrt(max(self.b, 0.0))

    def facts(self) -> Facts:
        return [("radius", f"{self.radius:.6g}")]

    def _new_predictor(self) -> Predictor:
        return self._ball().with_boundary_error(2 * boundary_error(self.form, self.verdict, self.only_proves_zero))

    def _ball(self) -> Predictor:
        ball, sample = super()._new_predictor(), self.form.sample
        if sample.is_linear:
            return ball
        weights, b, diagonal = 2 * ball.weights, 2 * self.verdict.answer.b, sample.embedding.diagonal
        # A row of precomputed values lacks K(x, x). If all training rows share one, other rows are taken to have it.
        if isinstance(sample.kernel, RBF) or (
            sample.kernel == "precomputed" and np.ptp(diagonal) <= _SAME_DIAGONAL * diagonal.max()
        ):
            return Detector(ball.classes, ball.kernel, weights, b - diagonal[0], ball.centres, ball.feature_names)
        return replace(ball, weights=weights, b=b)


class SVDD(Unlabelled):
    title = "SVDD"
    builder = "svdd"
    values_type = BallValues

    @classmethod
    def _on_data(cls, sample: Sample, y: Any, sample_weight: Any, fit_intercept: bool, **fields: Any) -> Self:
        sample = _with_squares_as_targets(without_labels(sample, sample_weight))
        return cls(sample=sample, classes=OUTSIDE_AND_INSIDE, **fields)

    def _primal(self, t: Symbols) -> Declaration:
        """The variable `offset` is R² − ‖w‖². That makes the constraints linear, so that OSQP can solve it too."""
        w, offset, xi = t.w(), cp.Variable(name="offset"), t.per_row("xi")
        return Declaration.of(
            cp.Minimize(cp.sum_squares(w) + offset + t.s @ xi / (self.nu * t.S)),
            margin=t.squares - 2 * (t.X @ w) <= offset + xi,
            slack=xi >= 0,
            **t.constraints.declared(w),
        )

    def _dual(self, t: Symbols) -> Declaration:
        """max Σαᵢ‖xᵢ‖² − ‖w‖²  subject to  w = Σαᵢxᵢ,  0 ≤ αᵢ ≤ Cᵢ  and  Σαᵢ = 1."""
        alpha = t.per_row("alpha")
        half_squared_norm, constraints = t.Omega_star(alpha)
        return Declaration.of(
            cp.Maximize(t.squares @ alpha - 2 * half_squared_norm),
            **{name: 2 * each.expr == 0 for name, each in constraints.items()},  # so that the multiplier is still −w
            nonnegative=alpha >= 0,
            box=alpha <= t.s / (self.nu * t.S),
            total=cp.sum(alpha) == 1,
        )

    def _statement(self, t: Letters) -> Statement:
        alpha, distance, mass = r"\alpha_i", rf"\|{t.x} - w\|^2", r"\sum_i \alpha_i = 1"
        C, dual = rf"\frac{{{t.weighted()}}}{{\nu {t.S}}}", rf"\sum_i \alpha_i {t.K('i')} - {t.squared_norm(alpha)}"
        return Statement(
            r"w, R^2, \xi",
            rf"R^2 + \frac{{1}}{{\nu {t.S}}} {t.sum} \xi_i",
            [Constraint(alpha, rf"{distance} \le R^2 + \xi_i", rf"R^2 + \xi_i - {distance}"), SLACK, *t.own],
            [f"2 w = 2 {t.v(alpha)}" if t.own else f"w = {t.v(alpha)}", mass, rf"\alpha_i + \beta_i = {C}"],
            DualStatement(r"\alpha", dual, [rf"0 \le \alpha_i \le {C}", mass]),
        )

    def _loss(self) -> Loss:
        return Hinge(1 / (self.nu * self.total_weight))

    def _offsets(self) -> Offsets:
        return Offsets(balance=1.0)

    def _target_size(self) -> float:
        targets = self.sample.terms.targets
        return float(np.median(targets) or targets.mean() or 1.0)

    def _constraints(self) -> Constraints:
        given = self.user_constraints
        centre = self.sample.centre
        if centre is None or len(given) == 0:
            return given
        return replace(given, h=(Extended(given.h) + matrix_times(given.A, -centre)).rounded, given_h=given.h)

    def _notation(self) -> Notation:
        conditions = {
            "stationarity": "w = Σαᵢxᵢ",
            "balance": "Σαᵢ = 1",
            "slack_stationarity": "αᵢ + βᵢ = sᵢ/νS",
            "primal_feasibility": "‖xᵢ − w‖² ≤ R² + ξᵢ, ξ ≥ 0",
            "dual_feasibility": "0 ≤ α ≤ s/νS",
            "margin_slackness": "αᵢ(R² + ξᵢ − ‖xᵢ − w‖²) = 0",
        }
        return Notation(conditions, margin_residual="‖x − w‖² − R²", cost="s/νS", factor=2.0)

    def standard_point(self, point: Point) -> Point:
        form, w, multipliers = self.standard_form, point.w, point.multipliers
        if w is not None and (centre := self.sample.centre) is not None:
            w = validation.vector(w, "w", len(centre)) - centre
        if multipliers is not None:
            multipliers = form.constraints.unflatten(form.constraints.flatten(multipliers) / 2)
        standard = Point(w, None, point.alpha, multipliers)
        if point.b is None:
            return standard
        squared = check(form, completed(form, standard), DEFAULT_TOL, float64_only=True).measured.w_squared
        return replace(standard, b=(validation.vector(np.ravel(point.b), "b", 1)[0] - squared) / 2)

    def standard_slacks(self, point: Point, xi: Vector | None, beta: Vector | None) -> tuple[Any, Any]:
        return None if xi is None else xi / 2, beta

    def weight_slopes(self, losses: Vector, of_offsets: float) -> Vector:
        """A row's cost is proportional to sᵢ/S, so each weight also changes the cost of every other row."""
        return 2 * (losses - self.sample_weight @ losses / self.total_weight)

    def row_slopes(self, alpha: Vector, w: Vector) -> Vector:
        return 2 * alpha[:, None] * (np.asarray(dense(self.sample.X)) - w) + 0.0

    def _why_constant(self, values: UserValues) -> None:
        """w = 0 is no fault here: it is the ball about the sample's `centre`."""


def _with_squares_as_targets(sample: Sample) -> Sample:
    kernel = sample.kernel
    products = terms_per_row(sample.X) if sample.kernel == "linear" else 1
    if sample.is_linear:
        sample = replace(sample, centre=far_origin(sample.X, spreads=0)).validated()
        _ = sample.rows.column_norms  # refuses NaN and inf, in chunks too
        targets, _ = sample.rows.gather(lambda block: (squared_norms(block.load()) / 2, 0.0))
    else:
        targets = (sample := sample.validated()).embedding.diagonal / 2
    kernel_error = kernel.degree * roundoff(terms_per_row(sample.X)) if isinstance(kernel, Polynomial) else 0.0
    errors = _SUMS * (kernel_error + roundoff(products)) * (targets + np.median(targets))
    return replace(sample, terms=replace(sample.terms, targets=targets), target_errors=errors)
