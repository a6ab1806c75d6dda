"""The maps between a user's primal problem and the standard form. `as_primal` constructs them.

Each piece of a loss is a term. An unknown that has no penalty, and is in every term and nowhere else, is the standard
form's offset b. All other unknowns are its weights, whether or not they have a penalty.

What a solution *reports* as w and b can differ from that. For example, if the objective has `square(b)`, then b is one
more weight of the standard form, but the user still gets it as `solution.b`. The property `reported_columns` decides
what is reported.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import cvxpy as cp
import numpy as np

from svm_cvx.base.arrays import Indices, Vector
from svm_cvx.base.errors import InputError
from svm_cvx.cvxpy_reader.parsed_problem import Cost
from svm_cvx.cvxpy_reader.penalties import as_l1_and_l2
from svm_cvx.cvxpy_reader.pieces import Coordinates, Pieces
from svm_cvx.cvxpy_reader.translation import Translation, UserPoint
from svm_cvx.data import validation
from svm_cvx.kkt.checker import Verdict
from svm_cvx.standard.points import Answer, Point

_FEW_WEIGHTS = 100  # this many weights without a penalty are never too many for Newton's method
_ROWS_PER_WEIGHT = 4  # more such weights are too many, unless there are at least this many rows for each


def has_too_many_free_weights(free_weights: int, rows: int) -> bool:
    """Return whether so many weights without a penalty would make Newton's method far slower than Clarabel."""
    return free_weights > max(_FEW_WEIGHTS, rows / _ROWS_PER_WEIGHT)


@dataclass(frozen=True, eq=False)
class PrimalTranslation(Translation):
    """The translation of a primal. The user's unknowns are the standard form's w and b, up to scale and shift."""

    pieces: Pieces
    coordinates: Coordinates
    row_numbers: Indices  # the row number of each of the standard form's constraints
    added_slopes: Vector  # by row number, what the objective's linear term has added to the slopes of the costs
    has_losses: bool  # False for a hard margin, whose terms come from constraints

    side = "primal"

    @property
    def why_slow(self) -> str | None:
        form = self.form
        if not self.has_losses and form.loss.allows_slack:
            return "its hard margin has another penalty than ½‖w‖²"
        is_unpenalised = np.broadcast_to(np.add(form.penalty.l1, form.penalty.l2) == 0, form.sample.X.shape[1])
        if is_unpenalised.all() and not (form.penalty.has_linear_term or any(self._is_penalty)):
            return "it has no penalty"
        count = int(is_unpenalised.sum())
        if has_too_many_free_weights(count, len(form.sample)):
            return f"{count:,} of its weights have no penalty of their own"
        return None

    @property
    def has_training_rows(self) -> bool:
        return not all(self._is_penalty)

    @property
    def has_offset(self) -> bool:
        _, offsets = self.reported_columns
        return bool(offsets)

    @property
    def offset_factor(self) -> float:
        _, offsets = self.reported_columns
        return self.coordinates.sign if offsets == [self.coordinates.offset] else 0

    def z_of(self, answer: Answer) -> Vector:
        assert answer.w is not None
        return self.reading.completed(self.coordinates.z_of(answer.w, answer.b))

    def point_of(self, z: Vector) -> Point:
        return Point(*self.coordinates.w_and_b(z))

    def standard_point(self, point: Point) -> Point:
        weights, offsets = self.reported_columns
        offset = offsets[0] if offsets else None
        z = np.zeros(self.reading.parsed.width)
        given_count = len(weights) if offset is None else len(weights) + 1
        has_others = given_count < len(self.reading.unknowns)
        if point.multipliers is not None or point.w is None or has_others:
            raise InputError(
                "For this problem give w and b, or put the numbers in its variables and call solution_from()."
            )
        z[weights] = validation.vector(np.ravel(point.w), "w", len(weights))
        if point.b is None and offset not in (None, self.coordinates.offset):
            raise InputError("This problem's b is constrained or penalised, so it cannot be derived. Give it.")
        if point.b is not None and offset is not None:
            z[offset] = validation.vector(np.ravel(point.b), "b", 1)[0]
        standard = self.point_of(z)
        if point.b is None and offset is not None:
            standard = replace(standard, b=None)
        if point.alpha is None:
            return standard
        rows, signs = self._rows_and_signs
        has_penalty_rows = not isinstance(self._data_rows, slice)
        row_sides = np.where(signs > 0, 2 * rows, 2 * rows + 1)  # a row may have one term on each side, but no more
        if has_penalty_rows or len(np.unique(row_sides)) < len(rows):
            raise InputError("This problem's losses have several pieces, which one α for each row does not tell apart.")
        alpha = validation.vector(np.ravel(point.alpha), "alpha", rows.max() + 1)[rows]
        alpha *= signs * self._sizes / self.factor
        is_two_sided = np.bincount(rows)[rows] > 1
        return replace(standard, alpha=np.where(is_two_sided, np.maximum(alpha, 0), alpha))

    def objectives(self, verdict: Verdict, cost: float) -> tuple[float, float]:
        return cost, self.constant + self.factor * verdict.report.dual_objective

    def evaluate(self, z: Vector) -> tuple[float, Indices, Vector]:
        form = self.form
        w, b = self.coordinates.w_and_b(z)
        margin_residuals = form.sample.terms.margin_residuals(form.sample.stored_rows.scores(w) + b)
        losses = form.loss_of().value(np.maximum(margin_residuals, 0)).sum() if self.has_losses else 0.0
        numbers = self.row_numbers
        excesses = form.constraints.A @ w - form.constraints.h
        if not self.has_losses:  # the terms of a hard margin are constraints of the user's problem
            numbers = np.r_[numbers, self.pieces.numbers]
            excesses = np.r_[excesses, margin_residuals * self._sizes]
        cost = self.constant + self.factor * (form.penalty.value(w) + losses)
        return cost, numbers, excesses

    @cached_property
    def typical_sizes(self) -> Vector:
        """For each unknown, a size that moves a score by about the residual scale."""
        rows = self.form.sample.rows
        residual_scale = self.form.residual_scale()
        column_norms = rows.column_norms + np.abs(rows.origin)
        w = residual_scale / np.where(column_norms > 0, column_norms, column_norms.max() or 1.0)
        z = self.coordinates.z_of(w, residual_scale)
        return np.abs(z - self.coordinates.centre)

    def multipliers(self, verdict: Verdict, z: Vector) -> Vector:
        """Return the multiplier of each entry of the user's constraints.

        The standard form's μ gives those of the remaining constraints. Its α gives the slopes of the losses, from which
        the reading recovers the multipliers of the eliminated constraints.
        """
        reading = self.reading
        answer = verdict.answer
        pieces = self.pieces
        row_multipliers = self.factor * self._by_number(answer.mu)
        term_slopes = self.factor * answer.alpha * pieces.directions / self._sizes
        slopes = np.zeros(len(self.added_slopes) + sum(map(len, reading.costs)))
        for cost in reading.costs:
            slopes[cost.numbers] = cost.slopes(z)
        for cost in self.split.penalties:
            slopes[cost.numbers] = self._penalty_slopes(cost, verdict, z) - self.added_slopes[cost.numbers]
        if not self.has_losses:
            row_multipliers += np.bincount(pieces.numbers, term_slopes, len(row_multipliers))
            return reading.multipliers(row_multipliers, slopes, z)
        for loss in pieces.losses:
            slopes[loss.numbers] = loss.weights * loss.function.decomposed.slope - self.added_slopes[loss.numbers]
        return reading.multipliers(row_multipliers, slopes + np.bincount(pieces.numbers, term_slopes, len(slopes)), z)

    def _by_number(self, mu: Vector) -> Vector:
        """Return the multipliers of the standard form's constraints, indexed by their row numbers."""
        row_multipliers = np.zeros(len(self.reading.entries))
        row_multipliers[self.row_numbers] = mu
        return row_multipliers

    def _penalty_slopes(self, cost: Cost, verdict: Verdict, z: Vector) -> Vector:
        """Return the slopes of a cost that is part of the penalty.

        At a weight of 0, z does not determine the subgradient of the L1 norm, so it is taken from the checker's dual
        point.
        """
        even = as_l1_and_l2(cost)
        single = cost.argument.single
        l1_subgradients = np.zeros(len(z))
        if verdict.measured.v is None or even is None or single is None:
            return cost.slopes(z)
        columns, factors = single
        offsets, l1_weights, l2_weights = even
        penalty = self.form.penalty
        u = penalty.u_of(verdict.measured.v)
        l1_subgradients[self.coordinates.columns] = u / np.where(penalty.l1, penalty.l1, 1.0)
        linear_slopes = cost.weights * cost.function.decomposed.slope
        l1_slopes = l1_weights * np.sign(factors) * l1_subgradients[columns]
        l2_slopes = 2 * l2_weights * (factors * z[columns] + offsets)
        return linear_slopes + l1_slopes + l2_slopes

    def user_point(self, verdict: Verdict, z: Vector, supporting_terms: Indices) -> UserPoint:
        form = self.form
        answer = verdict.answer
        rows, signs = self._rows_and_signs
        weights, offsets = self.reported_columns
        alpha = answer.alpha
        margin_residuals = form.margin_residuals(verdict.margins, 0.0)
        if not self.has_losses and form.loss.allows_slack:  # each row is there as a term and as a constraint
            alpha = alpha + self._by_number(answer.mu)[self.pieces.numbers] * self._sizes
        xi = np.zeros(rows.max() + 1)
        if self.has_losses:
            beta = np.full(len(xi), np.inf)
            np.minimum.at(beta, rows, form.loss_of().beta(alpha) / self._sizes)
            np.maximum.at(xi, rows, margin_residuals * self._sizes)
        else:
            beta = np.zeros(len(xi))
        alpha = np.bincount(rows, alpha * signs / self._sizes)
        is_support = np.zeros(len(alpha), bool)
        is_support[rows[supporting_terms]] = True
        b = float(z[offsets].sum()) if len(offsets) < 2 else None
        kept = self._data_rows
        return UserPoint(self.factor * alpha[kept], self.factor * beta[kept], xi[kept], is_support[kept], z[weights], b)

    @cached_property
    def _sizes(self) -> Vector:
        """For each term, the positive number by which the user's row was divided to give the margin residual."""
        return np.abs(self.pieces.factors(self.coordinates.offset))[self.pieces.rows]

    @cached_property
    def _rows_and_signs(self) -> tuple[Indices, Vector]:
        """For each term, its row and its sign in that row's α. A row with two sides has α⁺ − α⁻, as in regression."""
        pieces = self.pieces
        form = self.form
        rows = np.arange(len(pieces)) // 2 if form.has_tube else pieces.rows
        is_two_sided = (np.bincount(rows, form.signs > 0) > 0) & (np.bincount(rows, form.signs < 0) > 0)
        signs = form.signs if form.offsets.has_b else -form.signs
        return rows, np.where(is_two_sided[rows], signs, 1)

    @cached_property
    def reported_columns(self) -> tuple[Indices, list[int]]:
        """The columns that a solution reports as w (the vector variables) and as b (scalars that act as offsets)."""
        variables = self.reading.fixed_problem.columns.values()
        remaining = [columns for columns in variables if columns[0] in self.reading.unknowns]
        vectors = [columns for columns in remaining if len(columns) > 1]
        if not vectors:  # there is one feature, or w is a list of scalars, so the penalised scalars are the weights
            vectors = [columns for columns in remaining if self.split.l1[columns] or self.split.l2[columns]]
        weights = np.concatenate([np.zeros(0, np.intp), *vectors])
        others = np.setdiff1d(self.reading.unknowns, weights)
        offsets = [int(column) for column in others if self.pieces.is_offset(column)]
        if not offsets and len(others) == 1 and self.pieces.is_threshold(others[0]):
            offsets = [int(others[0])]
        return weights, offsets

    @cached_property
    def _is_penalty(self) -> list[bool]:
        """For each loss, whether it is really a penalty such as ‖Lw‖², and so has no training rows.

        Such a loss has no offset, and is a `quad_form` or an even function of an expression without a constant.
        """
        offsets = np.array(self.reported_columns[1], np.intp)

        def is_penalty(loss: Cost) -> bool:
            even = as_l1_and_l2(loss)
            is_centred = even is not None and not even[0].any()
            return (is_centred or isinstance(loss.source, cp.QuadForm)) and not loss.argument.uses(offsets)

        return list(map(is_penalty, self.pieces.losses))

    @cached_property
    def _data_rows(self) -> Vector | slice:
        """The index that selects the training rows among the losses' rows, without those of a penalty like ‖Lw‖²."""
        is_penalty = self._is_penalty
        if all(is_penalty) or not any(is_penalty):
            return slice(None)
        is_data_row = np.repeat(np.logical_not(is_penalty), [len(loss) for loss in self.pieces.losses])
        rows, _ = self._rows_and_signs
        return np.bincount(rows, is_data_row[self.pieces.rows]) > 0
