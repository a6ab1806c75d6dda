"""The translation of a primal whose penalty has a full matrix:  min  ½aᵀQa + Σ loss(Xa + b).

With Q = LLᵀ and X = ZLᵀ, this is the usual linear problem in w = Lᵀa, on the rows Z. A Mahalanobis penalty is solved in
that way.

In a kernel primal, a has about as many entries as X has rows, and it is solved as the kernel problem with the matrix K
= ZZᵀ. For example,

    Minimize(quad_form(a, K) / 2 + C * sum(pos(1 - multiply(y, K @ a + b))))

becomes the soft margin with the precomputed kernel K, and aᵢ = αᵢyᵢ. Here X and Q are both K. In other spellings either
is scaled by the labels, the rows come in another order, or Q has a little added to its diagonal.

To find X and the losses, the problem is first read with the ridge penalty ½‖a‖² in the place of ½aᵀQa.
"""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, sparse

from svm_cvx.base.arrays import Indices, Matrix, Vector, dense
from svm_cvx.cvxpy_reader.affine import Affine
from svm_cvx.cvxpy_reader.as_primal import as_primal, with_squares
from svm_cvx.cvxpy_reader.nodes import SEMIDEFINITE_TOL, QuadraticAtom, kernel_sample
from svm_cvx.cvxpy_reader.parsed_problem import Cost, ParsedProblem
from svm_cvx.cvxpy_reader.penalties import as_square
from svm_cvx.cvxpy_reader.primal import PrimalTranslation
from svm_cvx.cvxpy_reader.reading import Reading
from svm_cvx.cvxpy_reader.trees import Unreadable
from svm_cvx.data.terms import by_row
from svm_cvx.kernels.definiteness import pivoted_factor
from svm_cvx.kkt.checker import Verdict
from svm_cvx.standard.constraints import Constraints
from svm_cvx.standard.points import Answer, Point
from svm_cvx.standard.sample import Sample

_SAME_ROW_TOL = 1e-14  # two rows count as equal if they differ by at most this fraction of the largest entry
_KERNEL_ROWS_PER_ENTRY = 4  # with more rows than this for each entry of a, the linear problem is the smaller one


class _Change(NamedTuple):
    """A change of variables: a = Mw in the linear problem, and a = M(αᵢyᵢ) in the kernel problem."""

    sample: Sample  # the standard form's sample, in the new variables
    M: Matrix
    L: Vector | None = None  # w = Lᵀa; None in the kernel problem


@dataclass(frozen=True, eq=False)
class MatrixTranslation(PrimalTranslation):
    with_ridge: PrimalTranslation  # the translation of the problem with ½‖a‖² as its penalty
    Q: Vector
    change: _Change

    @property
    def can_judge_variables(self) -> bool:
        """False with a kernel, where a nearly optimal a can be far from every feasible α."""
        return self.form.sample.is_linear

    def z_of(self, answer: Answer) -> Vector:
        coefficients = by_row(answer.alpha * self.form.signs, self.form.sample.multiplicity)
        a = self.change.M @ (coefficients if answer.w is None else answer.w)
        return self.with_ridge.z_of(replace(answer, w=a))

    def point_of(self, z: Vector) -> Point:
        """Return w and b; or with a kernel, b and the α that the losses' slopes at z give.

        That α is right for every row that is not at a kink of its loss.
        """
        a, b = self.coordinates.w_and_b(z)
        if self.change.L is not None:
            return Point(self.change.L.T @ a, b)
        form = self.with_ridge.form
        margin_residuals = form.sample.terms.margin_residuals(form.sample.stored_rows.scores(a) + b)
        slopes = form.loss_of().slope(np.maximum(margin_residuals, 0)) if form.loss.allows_slack else 0.0
        return Point(None, b, np.where(margin_residuals > 0, slopes, 0.0))

    def evaluate(self, z: Vector) -> tuple[float, Indices, Vector]:
        cost, numbers, excesses = self.with_ridge.evaluate(z)
        a, _ = self.coordinates.w_and_b(z)
        return cost + self.factor * (a @ self.Q @ a - a @ a) / 2, numbers, excesses

    @cached_property
    def typical_sizes(self) -> Vector:
        return self.with_ridge.typical_sizes

    def _penalty_slopes(self, cost: Cost, verdict: Verdict, z: Vector) -> Vector:
        """Return zeros: the ridge is only a placeholder, and no constraint's multiplier depends on it."""
        return np.zeros(len(cost))


class _MatrixPenalty(NamedTuple):
    """The penalty weight·aᵀQa, where a = z[columns]."""

    source: Any
    columns: Indices
    weight: float
    Q: Vector
    is_vouched: bool  # whether Q may be taken as semidefinite without a test of the whole matrix
    rest: ParsedProblem  # the problem without this penalty


def as_matrix_penalty(reading: Reading) -> MatrixTranslation | None:
    """Return the translation of a problem that has such a penalty and no constraints, or else None."""
    penalty = _only_penalty(reading.parsed)
    if penalty is None:
        return None
    columns = penalty.columns
    ridge = Affine.of_columns(columns)
    parsed = with_squares(penalty.rest, penalty.source, penalty.weight, ridge, sum(map(len, reading.costs)))
    try:
        with_ridge = as_primal(replace(reading, parsed=parsed))
    except Unreadable:
        return None
    form = with_ridge.form
    has_only_a = np.array_equal(with_ridge.coordinates.columns, columns) and len(with_ridge.split.penalties) == 1
    if not (has_only_a and form.penalty.is_half_squared_norm) or len(form.constraints):
        return None
    change = _by_multiples(form.sample, penalty) or _by_factor(form.sample, penalty)
    if change is None:
        return None
    form = replace(form, sample=change.sample, constraints=Constraints.none(change.sample.X.shape[1]))
    parts: dict[str, Any] = {field.name: getattr(with_ridge, field.name) for field in fields(with_ridge)}
    parts["form"] = form
    return MatrixTranslation(**parts, with_ridge=with_ridge, Q=penalty.Q, change=change)


def _only_penalty(parsed: ParsedProblem) -> _MatrixPenalty | None:
    """Return the problem's one `quad_form`, or its one sum of squares ‖Ra‖² with a dense R; or else None."""
    nodes = [node for node in parsed.unrecognised_atoms if isinstance(node, QuadraticAtom)]
    if len(nodes) == 1 and not nodes[0].u.constant.any():
        [node] = nodes
        columns = node.u.columns
        Q = node.matrix(columns, np.ones(len(columns)))
        rest = parsed.without_linear_term(node.columns)
        return _MatrixPenalty(node.source, columns, parsed.linear[node.columns[0]], Q, node.is_vouched, rest)
    candidates = ((cost, as_square(cost)) for cost in parsed.costs)
    squares = [(cost, roots) for cost, roots in candidates if roots is not None]
    if nodes or len(squares) != 1:
        return None
    [(cost, roots)] = squares
    columns = cost.argument.columns
    if cost.argument.single is not None or not roots.any() or 2 * len(cost) < len(columns):
        return None
    R = cost.argument.times(roots / roots.max()).matrix(columns)
    if sparse.issparse(R):
        return None
    rest = replace(parsed, costs=[other for other in parsed.costs if other is not cost])
    return _MatrixPenalty(cost.source, columns, roots.max() ** 2 / 2, R.T @ R, True, rest)


def _by_multiples(sample: Sample, penalty: _MatrixPenalty) -> _Change | None:
    """Return the change of variables if each row of X is a multiple of the same row of Q, or else None.

    M is then diagonal, which needs no factorisation and keeps a exactly 0 wherever α is.
    """
    Q = penalty.Q
    if sample.X.shape != Q.shape or not Q.diagonal().all():
        return None
    multiples = sample.X.diagonal() / Q.diagonal()
    if not _is_close(multiples[:, None] * Q, dense(sample.X), _SAME_ROW_TOL):
        return None
    K = Q * np.outer(multiples, multiples)
    return _Change(kernel_sample(K, sample.terms, penalty.source, penalty.is_vouched), sparse.diags_array(multiples))


def _by_factor(sample: Sample, penalty: _MatrixPenalty) -> _Change | None:
    """Return the change of variables from a pivoted Cholesky factor L of Q.

    Return None unless Q is semidefinite and the rows of X are combinations of the rows of Q.
    """
    X = dense(sample.X)
    L, pivots = pivoted_factor(penalty.Q)
    if len(pivots) == 0 or not _is_close(L @ L.T, penalty.Q, SEMIDEFINITE_TOL):
        return None
    Z = np.ascontiguousarray(linalg.solve_triangular(L[pivots], X[:, pivots].T, lower=True).T)
    if not _is_close(Z @ L.T, X, SEMIDEFINITE_TOL):
        return None
    is_kernel = len(X) <= _KERNEL_ROWS_PER_ENTRY * len(L)
    right_sides = Z.T if is_kernel else np.eye(len(pivots))
    M = np.zeros((len(L), right_sides.shape[1]))
    M[pivots] = linalg.solve_triangular(L[pivots], right_sides, lower=True, trans="T")
    if is_kernel:
        return _Change(kernel_sample(Z @ Z.T, sample.terms, penalty.source, is_vouched=True), M)
    return _Change(Sample(Z, sample.terms, may_shift=sample.may_shift, target_errors=sample.target_errors), M, L)


def _is_close(approximation: Vector, X: Vector, tolerance: float) -> bool:
    """Return whether each row's largest error is within this fraction of that row's largest entry in X."""
    return bool((np.abs(approximation - X).max(axis=1) <= tolerance * np.abs(X).max(axis=1)).all())
