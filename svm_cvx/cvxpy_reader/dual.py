"""The recognition of a parsed problem as an SVM's dual, and its translation to the standard form.

The problem must have the form

    min  ½αᵀQα + Σ (l2·α²/2 + l1·|α| + linear·α)   subject to  low ≤ α ≤ high,  and the sums of `dual_constraints`.

If Q is written as a sum of squares, their coefficients are the training rows. If it is written as a matrix, it is a
precomputed kernel. For example,

    Maximize(sum(a) - sum_squares(X.T @ multiply(y, a)) / 2),  [a >= 0,  a <= C,  y @ a == 0]

becomes the soft margin on the rows X, with the signs y, the targets 1 and the hinge loss.

An entry of α with low = 0 is one term of the standard form, and an entry with low < 0 is two. In a regression that has
the two vectors α and α*, the entries αᵢ and α*ᵢ become the two terms of row i.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from svm_cvx.base.arrays import Indices, Matrix, Vector, dense, dense_if_cheaper, scale_rows, stack_rows
from svm_cvx.cvxpy_reader.dual_constraints import BoxSide, DualSums, dual_constraints
from svm_cvx.cvxpy_reader.nodes import QuadraticAtom, kernel_sample
from svm_cvx.cvxpy_reader.penalties import Split, as_square
from svm_cvx.cvxpy_reader.reading import Reading
from svm_cvx.cvxpy_reader.translation import Translation, UserPoint, notation, simplest_loss, target_size
from svm_cvx.data import validation
from svm_cvx.data.terms import Terms
from svm_cvx.kkt.checker import Verdict
from svm_cvx.kkt.feasibility import made_feasible
from svm_cvx.reduction.unpacking import with_whole_mass
from svm_cvx.standard.constraints import Constraints
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.losses import Loss
from svm_cvx.standard.penalty import Penalty
from svm_cvx.standard.points import Answer, Point
from svm_cvx.standard.sample import Sample


class _TermPlaces(NamedTuple):
    """Where each term is in the user's α: the term's α is `factors` times the user's α[entries].

    If an entry has two terms, one takes its positive part and the other its negative part.
    """

    entries: Indices
    factors: Vector

    def take(self, terms: Indices) -> "_TermPlaces":
        return _TermPlaces(self.entries[terms], self.factors[terms])


@dataclass(frozen=True, eq=False)
class DualTranslation(Translation):
    """The translation of a dual. The user's unknowns are the standard form's α, up to scale and order."""

    low: BoxSide
    high: BoxSide
    sums: DualSums
    places: _TermPlaces

    side = "dual"

    @property
    def _is_signed(self) -> bool:
        """Whether each entry of the user's α is the difference of the α of two terms."""
        return len(self.places.entries) > len(self.reading.unknowns)

    def z_of(self, answer: Answer) -> Vector:
        alpha = made_feasible(self.form, answer).coefficients * self.form.signs
        if self.sums.direction == 0:  # the user fixes Σα, whereas the standard form of a tube only bounds it
            alpha = with_whole_mass(self.form, alpha)
        z = np.zeros(self.reading.parsed.width)
        z[self.reading.unknowns] = np.bincount(self.places.entries, alpha / self.places.factors)
        return self.reading.completed(z + 0.0)  # adding 0.0 turns −0.0 into 0.0

    def point_of(self, z: Vector) -> Point:
        alpha = self.places.factors * z[self.reading.unknowns][self.places.entries]
        return Point(alpha=np.maximum(alpha, 0) if self._is_signed else alpha)

    def standard_point(self, point: Point) -> Point:
        if point.alpha is None:
            return point
        z = np.zeros(self.reading.parsed.width)
        z[self.reading.unknowns] = validation.vector(np.ravel(point.alpha), "alpha", len(self.reading.unknowns))
        return Point(point.w, point.b, self.point_of(z).alpha)

    def objectives(self, verdict: Verdict, cost: float) -> tuple[float, float]:
        return self.factor * verdict.report.primal_objective - self.constant, -cost

    def evaluate(self, z: Vector) -> tuple[float, Indices, Vector]:
        form = self.form
        sample = form.sample
        alpha = self.point_of(z).alpha
        coefficients = alpha * form.signs
        if sample.is_linear:
            squared_norm = np.sum(sample.stored_rows.combine(coefficients) ** 2)
        else:
            squared_norm = coefficients @ sample.embedding.sums(sample.embedding, coefficients)
        dual = form.targets @ alpha - squared_norm / 2 - form.loss_of().conjugate(alpha).sum()
        values = z[self.reading.unknowns]
        rows = [(side.numbers, side.factors * (values - side.values)) for side in (self.low, self.high)]
        balance_residual = coefficients.sum() - (form.offsets.balance or 0)
        mass_residual = alpha.sum() - (form.offsets.mass or 0)
        residuals = np.array([balance_residual, mass_residual])[: form.offsets.count]
        rows.append((self.sums.numbers, self.sums.combinations @ residuals))
        numbers, excesses = map(np.concatenate, zip(*rows, strict=True))
        is_present = numbers >= 0
        return float(self.constant - self.factor * dual), numbers[is_present], excesses[is_present]

    def random_point(self, rng: np.random.Generator, scale: float) -> Vector:
        z = super().random_point(rng, scale)
        z[self.reading.unknowns] = np.clip(z[self.reading.unknowns], self.low.values, self.high.values)
        return z

    @cached_property
    def typical_sizes(self) -> Vector:
        """For each α, the size that moves its own row's score by the residual scale, or its upper bound if less."""
        largest = self.form.sample.single.embedding.diagonal.max() or 1.0
        effective_sizes = self.form.residual_scale() / largest / np.abs(self.sums.e)
        sizes = np.zeros(self.reading.parsed.width)
        sizes[self.reading.unknowns] = np.minimum(effective_sizes, self.high.values)
        return sizes

    def _margin_residuals(self, verdict: Verdict) -> Vector:
        return self.form.margin_residuals(verdict.margins, verdict.answer.epsilon)

    def multipliers(self, verdict: Verdict, z: Vector) -> Vector:
        """Return the multipliers of the dual's constraints, which are the primal's slacks and offsets."""
        reading = self.reading
        answer = verdict.answer
        # The derivative of D in each α. Where it pushes α against a bound, it is that bound's multiplier.
        derivatives = self._margin_residuals(verdict) - self.form.loss_of().conjugate_slope(answer.alpha)
        derivatives *= np.abs(self.places.factors)
        if self._is_signed:
            up = derivatives[::2]
            down = derivatives[1::2]
        else:
            up = np.bincount(self.places.entries, derivatives)
            down = -up
        row_multipliers = np.zeros(len(reading.entries) + 1)  # the last entry absorbs the absent bounds, numbered −1
        for side, derivative in ((self.high, up), (self.low, down)):
            row_multipliers[side.numbers] = np.maximum(derivative, 0) / np.abs(side.factors)
        offsets = np.array([answer.b, answer.epsilon])[: self.form.offsets.count]
        row_multipliers[self.sums.numbers] = np.linalg.solve(self.sums.combinations.T, offsets)
        if self.sums.direction:  # where w = 0, round-off can give an inequality's multiplier the wrong sign
            last = self.sums.numbers[-1]
            row_multipliers[last] = max(row_multipliers[last], 0)
        slopes = np.concatenate([np.zeros(0), *(cost.slopes(z) for cost in reading.costs)])
        return reading.multipliers(self.factor * row_multipliers[:-1], slopes, z)

    def user_point(self, verdict: Verdict, z: Vector, supporting_terms: Indices) -> UserPoint:
        answer = verdict.answer
        entries = self.places.entries
        alpha = z[self.reading.unknowns]
        beta = np.full(len(alpha), np.inf)
        np.minimum.at(beta, entries, self.form.loss_of().beta(answer.alpha) / np.abs(self.places.factors))
        xi = np.bincount(entries, self.form.loss.least_slack(self._margin_residuals(verdict)))
        is_support = np.isin(np.arange(len(alpha)), entries[supporting_terms])
        return UserPoint(alpha, beta, xi, is_support, answer.w, answer.b)


def as_dual(reading: Reading) -> DualTranslation | None:
    """Return the translation of a problem that has the form of an SVM's dual, or else None."""
    parsed = reading.parsed
    columns = reading.unknowns
    constraints = dual_constraints(parsed.rows, columns) if parsed.rows else None
    if constraints is None:
        return None
    split = Split.of(parsed)
    quadratics = [node for node in parsed.unrecognised_atoms if isinstance(node, QuadraticAtom)]
    # Every loss must be a sum of squares ½‖root × argument‖², so that together with any `quad_form` they make ½αᵀQα.
    roots = [each for each in map(as_square, split.losses) if each is not None]
    if (
        not (roots or quadratics)
        or len(roots) < len(split.losses)
        or any(node.u.constant.any() for node in quadratics)
        or split.centre.any()
    ):
        return None
    low, high, sums = constraints
    # With this factor taken out of the objective, the rows or the kernel are as the user gave them, and so are w and b.
    leading_coefficient = 2 * parsed.linear[quadratics[0].columns[0]] if quadratics else roots[0].max() ** 2
    factor = float(leading_coefficient) or 1.0
    found = _terms(split, factor, columns, low.values, high.values, sums)
    if found is None:
        return None
    loss, terms, places = found

    # X holds the training rows, or the kernel matrix if the objective has a `quad_form`.
    pairs = zip(split.losses, roots, strict=True)
    squares = [cost.argument.times(root / np.sqrt(factor)).matrix(columns) for cost, root in pairs]
    X: Any = scale_rows(_transposed(stack_rows(squares)), 1 / sums.e) if squares else None
    if quadratics:
        K = sum(node.matrix(columns, 1 / sums.e) * (2 * parsed.linear[node.columns[0]] / factor) for node in quadratics)
        X = K if X is None else K + dense(X @ X.T)
    order = _tube_order(X, terms) if len(terms) == len(columns) else None
    if order is not None:
        terms = terms.take(order)
        places = places.take(order)
        rows = order[::2]
        X = X[np.ix_(rows, rows)] if quadratics else X[rows]
    if not _suits_standard_form(loss, terms, sums, has_tube=len(terms) > X.shape[0]):
        return None
    offsets = sums.offsets
    if quadratics:
        sample = kernel_sample(X, terms, quadratics[0].source, all(node.is_vouched for node in quadratics))
    else:
        sample = Sample(validation.matrix(dense_if_cheaper(X)), terms, may_shift=offsets.absorb_shift).validated()
    no_constraints = Constraints.none(sample.X.shape[1])
    residual_scale = target_size(terms, offsets.absorb_shift)
    form = StandardForm(sample, loss, offsets, Penalty(), no_constraints, residual_scale, notation(terms, loss))
    return DualTranslation(reading, form, factor, split.constant, split, low, high, sums, places)


def _terms(
    split: Split, factor: float, columns: Indices, low: Vector, high: Vector, sums: DualSums
) -> tuple[Loss, Terms, _TermPlaces] | None:
    """Return the primal's loss and terms, and where each term is in the user's α; or None if there is no such loss.

    The bound on an α and its quadratic term are the conjugate of a loss: a bound alone gives a hinge, a quadratic term
    alone a squared hinge, both a Huberised hinge, and neither a hard margin.
    """
    e = sums.e
    if (low == 0).all() and (high >= 0).all():
        entries = np.arange(len(e))
        directions = np.ones(len(e))
        bounds = high
    elif (low <= 0).all() and np.isfinite(low).all() and (high >= 0).all() and (e > 0).all():
        entries = np.arange(len(e)).repeat(2)
        directions = np.tile([1.0, -1.0], len(e))
        bounds = np.column_stack([high, -low]).ravel()
    else:
        return None
    l1, l2, linear = (values[columns][entries] / factor for values in (split.l1, split.l2, split.linear))
    sizes = np.abs(e)[entries]
    targets = (-directions * linear - l1) / sizes + 0.0
    ridges = l2 / sizes**2
    upper = bounds * sizes
    total = sums.offsets.mass or sums.offsets.balance
    if total:  # no α can exceed the sum of all, so a finite bound above that sum can replace a missing one
        upper = np.where(upper < np.inf, upper, 2 * total)
    is_curved = (ridges > 0) & (upper > 0)
    costs = np.divide(0.5, ridges, out=upper.copy(), where=is_curved)
    if np.isinf(costs).any() and not (np.isinf(costs).all() and (targets > 0).all()):
        return None
    huber_thresholds = np.multiply(ridges, upper, out=np.full(len(entries), np.inf), where=is_curved)
    terms = Terms((directions * np.sign(e[entries])).astype(np.int8), targets, costs)
    exponents = np.where(is_curved, 2.0, 1.0)
    loss, terms = simplest_loss(terms, exponents, huber_thresholds, target_size(terms, False) or 1.0)
    return loss, terms, _TermPlaces(entries, directions * sizes)


def _tube_order(X: Matrix, terms: Terms) -> Indices | None:
    """Return the order that pairs the terms as the two sides of a regression's tube, or None if they form no tube.

    They form one if both signs have the same rows, and no score can violate both terms of a pair.
    """
    above, below = (np.flatnonzero(terms.signs == sign) for sign in (1, -1))
    if len(above) != len(below) or (terms.targets[above] + terms.targets[below] > 0).any():
        return None
    return None if (X[above] != X[below]).sum() else np.column_stack([above, below]).ravel()


def _suits_standard_form(loss: Loss, terms: Terms, sums: DualSums, has_tube: bool) -> bool:
    """Return whether the standard form, with its limits on the offsets, has this dual.

    Where α has sums to reach, they must also be feasible within the bounds on α.
    """
    offsets = sums.offsets
    upper = loss.weighted(terms).upper
    positive, negative = (np.sum(upper, where=terms.signs == sign) for sign in (1, -1))
    if not offsets.has_cost:
        return bool(terms.targets.any() and (min(positive, negative) > 0 or not offsets.has_b))
    if not (loss.has_box and loss.is_piecewise_linear):
        return False
    # With a tube, the standard form lets Σα fall short of the mass, so an upper bound does as well as an equality.
    if has_tube:
        has_zero_width = (terms.targets[::2] == -terms.targets[1::2]).all()
        return bool(has_zero_width and sums.direction >= 0 and (offsets.mass or np.inf) <= min(positive, negative))
    # Without a linear term, scaling α down lowers the cost, so a lower bound on Σα holds with equality.
    if sums.direction > 0 or (sums.direction < 0 and terms.targets.any()):
        return False
    if offsets.mass:
        return bool(offsets.mass <= 2 * min(positive, negative))
    return bool((terms.signs > 0).all() and offsets.balance <= positive)


def _transposed(matrix: Matrix) -> Matrix:
    return matrix.T.tocsr() if sparse.issparse(matrix) else np.ascontiguousarray(matrix.T)
