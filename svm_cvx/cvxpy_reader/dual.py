"""A parsed problem that is an SVM's dual:

    min  ½αᵀQα + Σ (l2·α²/2 + l1·|α| + linear·α)   subject to  low ≤ α ≤ high,  and perhaps  e·α = total.

Where Q comes as squares, they give the rows. Where it comes as a matrix, that is a precomputed kernel. With low = 0 a
row has one term, and with low < 0 two.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from svm_cvx.base.arrays import Indices, Matrix, Vector, dense, dense_if_cheaper, scale_rows, stack_rows
from svm_cvx.base.errors import InputError
from svm_cvx.cvxpy_reader.affine import one_a_row
from svm_cvx.cvxpy_reader.nodes import NOT_SEMIDEFINITE, SEMIDEFINITE_TOL, QuadraticAtom
from svm_cvx.cvxpy_reader.penalties import Split, as_square
from svm_cvx.cvxpy_reader.reading import Reading
from svm_cvx.cvxpy_reader.translation import Translation, UserPoint, notation, simplest_loss, target_size
from svm_cvx.cvxpy_reader.trees import refusal
from svm_cvx.data import validation
from svm_cvx.data.terms import Terms, by_row
from svm_cvx.kernels.repair import RepairedRows
from svm_cvx.kkt.checker import Verdict
from svm_cvx.kkt.feasibility import made_feasible
from svm_cvx.standard.constraints import Constraints
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.losses import Loss
from svm_cvx.standard.offsets import Offsets
from svm_cvx.standard.penalty import Penalty
from svm_cvx.standard.points import Answer, Point
from svm_cvx.standard.sample import Sample


class _Side(NamedTuple):
    """For each α, its tightest bound from one side: the value, the row's number (−1 if none), and α's factor in it."""

    values: Vector
    numbers: Indices
    factors: Vector


class _Equality(NamedTuple):
    e: Vector
    total: float
    number: int
    sign: int  # of e in the row


@dataclass(frozen=True, eq=False)
class DualTranslation(Translation):
    columns: Indices
    low: _Side
    high: _Side
    equality: _Equality | None

    side = "dual"

    @cached_property
    def _e(self) -> Vector:
        """The standard form's αᵢyᵢ is eᵢ times the CVXPY problem's αᵢ."""
        return np.ones(len(self.columns)) if self.equality is None else self.equality.e

    def z_of(self, answer: Answer) -> Vector:
        z = np.zeros(self.reading.parsed.width)
        z[self.columns] = by_row(made_feasible(self.form, answer).coefficients, self.form.sample.multiplicity) / self._e
        return self.reading.completed(z + 0.0)

    def point_of(self, z: Vector) -> Point:
        alpha = (self._e * z[self.columns]).repeat(self.form.sample.multiplicity) * self.form.signs
        return Point(alpha=np.maximum(alpha, 0) if self.form.has_tube else alpha)

    def standard_point(self, point: Point) -> Point:
        if point.alpha is None:
            return point
        z = np.zeros(self.reading.parsed.width)
        z[self.columns] = validation.vector(np.ravel(point.alpha), "alpha", len(self.columns))
        return Point(point.w, point.b, self.point_of(z).alpha)

    def objectives(self, verdict: Verdict, cost: float) -> tuple[float, float]:
        return verdict.report.primal_objective - self.constant, -cost

    def evaluate(self, z: Vector) -> tuple[float, Indices, Vector]:
        form, alpha, sample = self.form, self.point_of(z).alpha, self.form.sample
        c = alpha * form.signs
        squared = (
            np.sum(sample.stored_rows.combine(c) ** 2)
            if sample.is_linear
            else c @ sample.embedding.sums(sample.embedding, c)
        )
        cost = self.constant + squared / 2 + form.loss_of().conjugate(alpha).sum() - form.targets @ alpha
        sides = [(side.numbers, side.factors * (z[self.columns] - side.values)) for side in (self.low, self.high)]
        if equality := self.equality:
            sides.append((np.array([equality.number]), [equality.sign * (c.sum() - form.offsets.right_sides[0])]))
        numbers, excesses = map(np.concatenate, zip(*sides, strict=True))
        return float(cost), numbers[numbers >= 0], excesses[numbers >= 0]

    def seeded(self, rng: np.random.Generator, scale: float) -> Vector:
        z = super().seeded(rng, scale)
        z[self.columns] = np.clip(z[self.columns], self.low.values, self.high.values)
        return z

    @cached_property
    def typical(self) -> Vector:
        """For each α, the size that moves its own row's score by the residual scale, or its upper bound if less."""
        sizes = np.zeros(self.reading.parsed.width)
        diagonal = self.form.sample.single.embedding.diagonal
        sizes[self.columns] = np.minimum(
            self.form.residual_scale() / (diagonal.max() or 1.0) / np.abs(self._e), self.high.values
        )
        return sizes

    def multipliers(self, verdict: Verdict, z: Vector) -> Vector:
        """The multipliers of a dual's constraints, which are the primal's slacks and offset."""
        form = self.form
        reading = self.reading
        gains = form.margin_residuals(verdict.margins, 0.0) - form.loss_of().conjugate_slope(verdict.answer.alpha)
        up, down = (gains[::2], gains[1::2]) if form.has_tube else (gains, -gains)
        of_rows = np.zeros(len(reading.entries) + 1)  # the last entry absorbs the absent bounds, numbered −1
        for side, gain in ((self.high, up), (self.low, down)):
            of_rows[side.numbers] = np.maximum(gain, 0) * np.abs(self._e / side.factors)
        if self.equality:
            of_rows[self.equality.number] = self.equality.sign * verdict.answer.b
        slopes = np.concatenate([np.zeros(0), *(cost.slopes(z) for cost in reading.costs)])
        return reading.multipliers(of_rows[:-1], slopes, z)

    def user_point(self, verdict: Verdict, z: Vector) -> UserPoint:
        form = self.form
        answer = verdict.answer
        times = self.form.sample.multiplicity
        beta = form.loss_of().beta(answer.alpha).reshape(-1, times).min(axis=1) / np.abs(self._e)
        xi = by_row(form.loss.least_slack(form.margin_residuals(verdict.margins, 0.0)), times)
        return UserPoint(z[self.columns], beta, xi, np.arange(len(form.sample)) // times, answer.w, answer.b)


def as_dual(reading: Reading) -> DualTranslation | None:
    """The translation of a problem that has the shape of an SVM's dual, or else None."""
    parsed = reading.parsed
    split = Split.of(reading.parsed)
    quadratics = [node for node in parsed.unrecognised_atoms if isinstance(node, QuadraticAtom)]
    columns = np.setdiff1d(reading.unknowns, [node.columns[0] for node in parsed.unrecognised_atoms])
    factors = [each for each in map(as_square, split.losses) if each is not None]
    if (
        not (factors or quadratics)
        or len(factors) < len(split.losses)
        or len(quadratics) < len(parsed.unrecognised_atoms)
        or any(rows.excess.uses(node.columns) for rows in parsed.rows for node in quadratics)
        or any(node.arguments[0].constant.any() for node in quadratics)
        or split.centre.any()
        or (box := _box(reading, columns)) is None
    ):
        return None
    low, high, equality = box
    e = np.ones(len(columns)) if equality is None else equality.e
    if (found := _terms(split, columns, low.values, high.values, e)) is None:
        return None
    loss, terms = found
    offsets = Offsets(None if equality is None else equality.total)
    if offsets.has_cost and not (loss.has_box and loss.is_piecewise_linear and (terms.signs > 0).all()):
        return None
    if offsets.absorb_shift and len(np.unique(terms.signs[terms.weights > 0])) < 2:
        return None
    if not (offsets.has_cost or terms.targets.any()):
        return None
    squares = [cost.argument.times(each).matrix(columns) for cost, each in zip(split.losses, factors, strict=True)]
    X = scale_rows(_transposed(stack_rows(squares)), 1 / e) if squares else None
    try:
        if quadratics:
            K = sum(_kernel(node, columns, e) * (2 * parsed.linear[node.columns[0]]) for node in quadratics)
            K = K if X is None else K + dense(X @ X.T)
            is_vouched = all(node.is_vouched for node in quadratics)
            sample = Sample(K, terms, "precomputed", is_vouched=is_vouched).validated()
        else:
            sample = Sample(validation.matrix(dense_if_cheaper(X)), terms, may_shift=offsets.absorb_shift).validated()
    except InputError as error:
        raise refusal((quadratics or split.losses)[0].source, str(error).rstrip(".")) from error
    repaired = sample.repaired
    if isinstance(repaired, RepairedRows) and (repaired.ridge > SEMIDEFINITE_TOL * sample.X.diagonal()).any():
        raise refusal(quadratics[0].source, NOT_SEMIDEFINITE)  # the ridge would change the user's problem
    constraints = Constraints.none(sample.X.shape[1])
    residual_scale = target_size(terms, offsets.absorb_shift)
    form = StandardForm(sample, loss, offsets, Penalty(), constraints, residual_scale, notation(terms, loss))
    return DualTranslation(reading, form, 1.0, split.constant, split, columns, low, high, equality)


def _box(reading: Reading, columns: Indices) -> tuple[_Side, _Side, _Equality | None] | None:
    """The lower bounds, upper bounds and equality; None unless all are bounds but at most one equality on all α."""
    count = len(columns)
    equalities = []
    low, high = (
        _Side(np.full(count, sign * np.inf), np.full(count, -1), np.full(count, sign * 1.0)) for sign in (-1, 1)
    )
    for rows in reading.parsed.rows:
        if rows.is_equality:
            equalities.append(rows)
        elif (entries := one_a_row(rows.excess.nonzeros(columns))) is None or not entries[1].all():
            return None
        else:
            owners, factors = entries
            values = 0.0 - rows.excess.constant / entries[1]
            for side, sign in ((low, -1), (high, 1)):
                own = np.flatnonzero((sign * factors > 0) & (sign * values < sign * side.values[owners]))
                own = own[np.argsort(-sign * values[own])]  # the tightest is written last
                for table, new in zip(side, (values, rows.numbers, factors), strict=True):
                    table[owners[own]] = new[own]
    if not equalities:
        return low, high, None
    e = dense(equalities[0].excess.matrix(columns))[0]
    if sum(map(len, equalities)) > 1 or not e.all():
        return None
    sign = -1 if (e < 0).all() else 1
    (total,) = equalities[0].excess.constant
    (number,) = equalities[0].numbers
    return (low, high, _Equality(sign * e, 0.0 - sign * total, number, sign)) if sign * total <= 0 else None


def _terms(split: Split, columns: Indices, low: Vector, high: Vector, e: Vector) -> tuple[Loss, Terms] | None:
    """Each α's bound and ridge are the conjugate of a hinge, a square, or a Huberised hinge."""
    if (low == 0).all() and (high >= 0).all():
        rows = np.arange(len(e))
        directions = np.ones(len(e))
        bounds = high
    elif (low <= 0).all() and np.isfinite(low).all() and (high >= 0).all() and (e > 0).all():
        rows = np.arange(len(e)).repeat(2)
        directions = np.tile([1.0, -1.0], len(e))
        bounds = np.column_stack([high, -low]).ravel()
    else:
        return None
    l1, l2, linear, sizes = (
        values[rows] for values in (split.l1[columns], split.l2[columns], split.linear[columns], np.abs(e))
    )
    targets = (-directions * linear - l1) / sizes + 0.0
    ridges = l2 / sizes**2
    upper = bounds * sizes
    is_curved = (ridges > 0) & (upper > 0)
    costs = np.divide(0.5, ridges, out=upper.copy(), where=is_curved)
    if np.isinf(costs).any() and not (np.isinf(costs).all() and (targets > 0).all()):
        return None
    huber_thresholds = np.multiply(ridges, upper, out=np.full(len(rows), np.inf), where=is_curved)
    terms = Terms((directions * np.sign(e[rows])).astype(np.int8), targets, costs)
    return simplest_loss(terms, 1.0 + is_curved, huber_thresholds, target_size(terms, False) or 1.0)


def _kernel(node: QuadraticAtom, columns: Indices, e: Vector) -> Vector:
    A = sparse.csr_array(node.arguments[0].matrix(columns)) @ sparse.diags_array(1 / e)
    return np.ascontiguousarray(dense(A.T @ (A.T @ node.Q).T))


def _transposed(matrix: Matrix) -> Matrix:
    return matrix.T.tocsr() if sparse.issparse(matrix) else np.ascontiguousarray(matrix.T)
