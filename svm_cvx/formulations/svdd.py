"""The smallest ball that holds most rows (Tax and Duin, "Support vector data description", 2004).

    min  R² + Σ Cᵢξᵢ   subject to  ‖xᵢ − w‖² ≤ R² + ξᵢ  and  ξ ≥ 0,   where Cᵢ = sᵢ/νS.

Substitute R² = ‖w‖² + 2b, and halve the objective and the slacks. That gives the standard form with the signs +1, the
targets ‖xᵢ‖²/2 and the balance 1. For rows far from zero, those targets would cancel against the scores and lose all
their digits. So a linear problem is posed on the rows minus a point among them, which is the sample's `centre`.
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

_SUMS = 3  # besides the score, three sums add rounding error to a margin residual: ‖xᵢ‖², ‖w‖², and R² = ‖w‖² + 2b
_SAME_DIAGONAL = 1e-12  # a kernel's diagonal counts as constant if it varies by at most this fraction


class BallValues(UserValues):
    """The values of a ball: `w` is its centre, and `b` is R².

    The score is R² − ‖x − w‖², which is −2 times the standard form's margin residual.
    """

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
        """Return the predictor. With a kernel its score is 2(w·φ(x) + b) − K(x, x), for the standard form's b."""
        ball = super()._new_predictor()
        sample = self.form.sample
        if sample.is_linear:
            return ball
        weights = 2 * ball.weights
        b = 2 * self.verdict.answer.b
        diagonal = sample.embedding.diagonal
        # A constant K(x, x) can go into the offset. Precomputed values for a new row do not include its K(x, x), so if
        # all training rows have the same one, new rows are assumed to have it too.
        has_constant_diagonal = isinstance(sample.kernel, RBF) or (
            sample.kernel == "precomputed" and np.ptp(diagonal) <= _SAME_DIAGONAL * diagonal.max()
        )
        if has_constant_diagonal:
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
        """Return the problem above in the variable offset = R² − ‖w‖², which makes its constraints linear."""
        w = t.w()
        offset = cp.Variable(name="offset")
        xi = t.per_row("xi")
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
            # The objective is twice the usual one. Doubling the equality too keeps its multiplier equal to −w.
            **{name: 2 * each.expr == 0 for name, each in constraints.items()},
            nonnegative=alpha >= 0,
            box=alpha <= t.s / (self.nu * t.S),
            total=cp.sum(alpha) == 1,
        )

    def _statement(self, t: Letters) -> Statement:
        alpha = r"\alpha_i"
        distance = rf"\|{t.x} - w\|^2"
        inside = Constraint(alpha, rf"{distance} \le R^2 + \xi_i", rf"R^2 + \xi_i - {distance}")
        mass = r"\sum_i \alpha_i = 1"
        C = rf"\frac{{{t.weighted()}}}{{\nu {t.S}}}"
        stationarity_in_w = f"2 w = 2 {t.v(alpha)}" if t.own else f"w = {t.v(alpha)}"
        dual_objective = rf"\sum_i \alpha_i {t.K('i')} - {t.squared_norm(alpha)}"
        return Statement(
            variables=r"w, R^2, \xi",
            objective=rf"R^2 + \frac{{1}}{{\nu {t.S}}} {t.sum} \xi_i",
            constraints=[inside, SLACK, *t.own],
            stationarity=[stationarity_in_w, mass, rf"\alpha_i + \beta_i = {C}"],
            dual=DualStatement(r"\alpha", dual_objective, [rf"0 \le \alpha_i \le {C}", mass]),
        )

    def _loss(self) -> Loss:
        return Hinge(1 / (self.nu * self.total_weight))

    def _offsets(self) -> Offsets:
        return Offsets(balance=1.0)

    def _target_size(self) -> float:
        targets = self.sample.terms.targets
        return float(np.median(targets) or targets.mean() or 1.0)

    def _constraints(self) -> Constraints:
        """Return the constraints on w − centre. Their right side h − A·centre is summed in extended precision."""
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
        """Subtract the sample's centre from w, halve the multipliers, and turn R² into the standard form's b."""
        form = self.standard_form
        centre = self.sample.centre
        w = point.w
        multipliers = point.multipliers
        if w is not None and centre is not None:
            w = validation.vector(w, "w", len(centre)) - centre
        if multipliers is not None:
            multipliers = form.constraints.unflatten(form.constraints.flatten(multipliers) / 2)
        standard = Point(w, None, point.alpha, multipliers)
        if point.b is None:
            return standard
        w_squared = check(form, completed(form, standard), DEFAULT_TOL, float64_only=True).measured.w_squared
        radius_squared = validation.vector(np.ravel(point.b), "b", 1)[0]
        return replace(standard, b=(radius_squared - w_squared) / 2)

    def standard_slacks(self, point: Point, xi: Vector | None, beta: Vector | None) -> tuple[Any, Any]:
        return (None if xi is None else xi / 2), beta

    def weight_slopes(self, losses: Vector, of_offsets: float) -> Vector:
        """Return the derivatives in the weights. Costs are proportional to sᵢ/S, so each weight affects all rows."""
        return 2 * (losses - self.sample_weight @ losses / self.total_weight)

    def row_slopes(self, alpha: Vector, w: Vector) -> Vector:
        return 2 * alpha[:, None] * (np.asarray(dense(self.sample.X)) - w) + 0.0

    def _why_constant(self, values: UserValues) -> None:
        """Give no warning. Here w = 0 only means that the ball's centre is the sample's `centre`."""


def _with_squares_as_targets(sample: Sample) -> Sample:
    """Return the validated sample with the targets ‖xᵢ‖²/2, and with bounds on their rounding errors."""
    kernel = sample.kernel
    products = terms_per_row(sample.X) if sample.kernel == "linear" else 1
    if sample.is_linear:
        sample = replace(sample, centre=far_origin(sample.X, spreads=0)).validated()
        _ = sample.rows.column_norms  # computing these refuses NaN and inf, also in rows that are read in chunks
        targets, _ = sample.rows.gather(lambda block: (squared_norms(block.load()) / 2, 0.0))
    else:
        sample = sample.validated()
        targets = sample.embedding.diagonal / 2
    kernel_error = kernel.degree * roundoff(terms_per_row(sample.X)) if isinstance(kernel, Polynomial) else 0.0
    errors = _SUMS * (kernel_error + roundoff(products)) * (targets + np.median(targets))
    return replace(sample, terms=replace(sample.terms, targets=targets), target_errors=errors)
