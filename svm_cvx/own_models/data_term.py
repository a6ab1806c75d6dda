"""The *data term* of a user's problem: the expressions that hold the scores of its training rows.

They are found by their shape, as the affine expressions with the most rows in which a constant matrix multiplies a
variable. For example, in

    Minimize(norm1(w) + sum(logistic(-multiply(y, X @ w + b))))

the data term is the argument of `logistic`. In it, w is the variable that the matrix X multiplies, b is the scalar
whose coefficients have both signs, and row i is its *factor* −yᵢ times the score f(xᵢ).

That tells which variables to report as w and b, whether the model classifies, and which rows to draw. None of it enters
a certificate. Where the shape is ambiguous, the answer is None.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np

from svm_cvx.base.arrays import Indices, Matrix, Vector, dense, stack_rows
from svm_cvx.base.cvxpy_internals import AFFINE_ATOM, HUBER
from svm_cvx.cvxpy_reader.affine import Affine, LinearPart
from svm_cvx.cvxpy_reader.affine_reader import AffineReader
from svm_cvx.cvxpy_reader.fixed_problem import EQUALITY, LINEAR, FixedProblem
from svm_cvx.cvxpy_reader.trees import Unreadable

_LEAST_ROWS = 3  # an expression with fewer rows is taken for a constraint on w, such as one on the mean score
_CANCELLATION_TOL = 1e-12  # a sum counts as 0 if it is below this fraction of its terms' magnitudes
# The atoms that grow, and the constraints that are violated, on both sides of 0.
_TWO_SIDED = EQUALITY | cp.SOC | cp.abs | cp.norm1 | cp.norm_inf | cp.Pnorm | cp.quad_over_lin | cp.QuadForm | HUBER


class Product(NamedTuple):
    """A matrix product in which one side is constant, such as X @ w."""

    matrix: cp.Expression  # the constant side
    variables: list[cp.Variable]  # the variables of the other side


class Argument(NamedTuple):
    """The affine part of an atom's argument, or of a constraint's excess."""

    owner: Any  # that atom or constraint
    u: Affine
    products: list[Product]

    @property
    def is_two_sided(self) -> bool:
        return isinstance(self.owner, _TWO_SIDED) or (isinstance(self.owner, cp.Power) and self.owner.p.value == 2)


class Outline(AffineReader):
    """Reads the affine parts of any problem, with 0 in the place of each nonlinear atom."""

    def __init__(self, fixed_problem: FixedProblem) -> None:
        super().__init__(fixed_problem)
        self.arguments: list[Argument] = []  # the arguments found so far that contain a `Product`

    def note(self, owner: Any, expression: cp.Expression) -> None:
        """Read an argument of an atom or a constraint, and record it if it contains a product."""
        u = self.read(expression)
        if products := _products(expression):
            self.arguments.append(Argument(owner, u, products))

    def _nonlinear(self, atom: cp.Expression) -> Affine:
        for argument in atom.args:
            if not argument.is_constant():
                self.note(atom, argument)
        return Affine(np.zeros(atom.size))


def _affine_parts(expression: cp.Expression) -> Iterator[cp.Expression]:
    """Yield the expression and its parts, without entering constants or nonlinear atoms."""
    yield expression
    if isinstance(expression, AFFINE_ATOM) and not expression.is_constant():
        for argument in expression.args:
            yield from _affine_parts(argument)


def _products(expression: cp.Expression) -> list[Product]:
    """Return the innermost products with a constant matrix. A matrix of equal entries only sums, and is left out."""
    if not isinstance(expression, AFFINE_ATOM) or expression.is_constant():
        return []
    inner = [product for argument in expression.args for product in _products(argument)]
    if inner or type(expression) is not cp.MulExpression:
        return inner
    matrix, other = sorted(expression.args, key=lambda argument: not argument.is_constant())
    variables = [part for part in _affine_parts(other) if isinstance(part, cp.Variable)]
    return [Product(matrix, variables)] if variables and matrix.value.max() > matrix.value.min() else []


@dataclass(frozen=True, eq=False)
class DataTerm:
    """A problem's data term. Its methods take z, the concatenation of the problem's variables."""

    fixed_problem: FixedProblem
    arguments: list[Argument]  # they are in atoms or constraints of one kind; the list is empty if none was found
    is_alone: bool  # whether no other group of arguments could have been the data term
    linear: Vector  # the objective's coefficients of z outside all nonlinear atoms

    @classmethod
    def of(cls, fixed_problem: FixedProblem) -> "DataTerm":
        outline = Outline(fixed_problem)
        try:
            linear = outline.read(fixed_problem.cost).gradient(np.ones(1), fixed_problem.width)
            for constraint, excess in zip(fixed_problem.constraints, fixed_problem.excesses, strict=True):
                expressions = [excess] if isinstance(constraint, LINEAR) else constraint.args
                for expression in expressions:
                    outline.note(constraint, expression)
        except Unreadable:
            return cls(fixed_problem, [], True, np.zeros(fixed_problem.width))
        arguments = [each for each in outline.arguments if not _is_of_a_dual(each, fixed_problem, linear)]
        groups = _groups(arguments, _scalar_columns(fixed_problem))
        return cls(fixed_problem, groups[0] if groups else [], len(groups) < 2, linear)

    # The variables.

    @cached_property
    def weights(self) -> list[cp.Variable] | None:
        """The variables that are w: one matrix, or vectors that each multiply their own features. None if unclear."""
        products = [product for argument in self.arguments for product in argument.products]
        used = {variable for product in products for variable in product.variables}
        weights = [variable for variable in self.fixed_problem.variables if variable in used]
        if not (weights and self._has_all_weights) or self.has_split_weights:
            return None
        return None if len(weights) > 1 and any(map(is_matrix, weights)) else weights

    @property
    def has_split_weights(self) -> bool:
        """Whether the same features are multiplied by several variables, as where w is written as w⁺ − w⁻."""
        by_matrix = defaultdict(set)
        for argument in self.arguments:
            for matrix, variables in argument.products:
                by_matrix[id(matrix.value)].update(variables)
        return any(len(variables) > 1 for variables in by_matrix.values())

    @cached_property
    def _has_all_weights(self) -> bool:
        """False if a variable of the weights' shape may belong to another data term, as with one for each class."""
        used = {variable for each in self.arguments for product in each.products for variable in product.variables}
        shapes = {variable.shape for variable in used}
        return self.is_alone or not any(v.shape in shapes and v not in used for v in self.fixed_problem.variables)

    @cached_property
    def _scalars(self) -> dict[int, Vector]:
        """For the column of each scalar variable that is no weight, its coefficients in the data term's rows."""
        weights = self._weight_columns
        columns = np.intersect1d(self.arguments[0].u.columns, _scalar_columns(self.fixed_problem))
        return {
            int(column): np.concatenate([dense(each.u.matrix(np.array([column])))[:, 0] for each in self.arguments])
            for column in np.setdiff1d(columns, weights)
        }

    @cached_property
    def _weight_columns(self) -> Indices:
        columns = [self.fixed_problem.columns[variable] for variable in self.weights or []]
        return np.concatenate([np.zeros(0, np.intp), *columns])

    @property
    def has_one_score(self) -> bool:
        """Whether each row has one score, and not one for each class."""
        return self.weights is not None and not is_matrix(self.weights[0])

    @cached_property
    def offset(self) -> int | None:
        """The column of b, or None. It is the only scalar whose increase helps some rows and harms others."""
        if not self.has_one_score:
            return None
        is_two_sided = self.arguments[0].is_two_sided
        found = [k for k, factors in self._scalars.items() if is_two_sided or factors.min() < 0 < factors.max()]
        # In a likelihood, a scalar with coefficients of one sign is still b: it cannot be a slack or a tube's width.
        if not found and isinstance(self.arguments[0].owner, cp.logistic | cp.exp):
            found = list(self._scalars)
        return found[0] if len(found) == 1 else None

    def w_at(self, z: Vector) -> Vector | None:
        if self.weights is None:
            return None
        return z[self._weight_columns] if self.has_one_score else self.fixed_problem.values(z)[self.weights[0]]

    def b_at(self, z: Vector) -> float | None:
        """Return b at z: 0 if the scores clearly have no offset, and None if it is unclear."""
        if self.offset is not None:
            return float(z[self.offset])
        return 0.0 if self.has_one_score and not self._scalars and not self._has_other_vectors else None

    @property
    def _has_other_vectors(self) -> bool:
        """Whether the rows use a vector that is neither a weight nor a slack, such as an offset for each group."""
        columns = [self.slack_columns(argument) for argument in self.arguments]
        return any(own is None or len(np.unique(own[0])) < len(own[0]) for own in columns)

    def slack_columns(self, argument: Argument) -> tuple[Indices, Vector] | None:
        """Return the column and the coefficient of each row's slack, or None if a row has several.

        Both arrays are empty if the rows have no slacks.
        """
        rest = argument.u.without(np.r_[self._weight_columns, _scalar_columns(self.fixed_problem)])
        return rest.single if rest.parts else (np.zeros(0, np.intp), np.zeros(0))

    # The data.

    def factors(self) -> list[Vector] | None:
        """Return, for each argument, the factor of each row's score. In a classifier it is ± the row's label."""
        if self.offset is not None:
            factors = self._scalars[self.offset]
            if factors.all():
                return np.split(factors, np.cumsum([len(argument.u) for argument in self.arguments])[:-1])
        parts = self._data_parts()
        return None if parts is None else [part.factors for part in parts]

    def has_rows_on_both_sides(self, factors: list[Vector]) -> bool:
        """Return whether the same rows occur with a positive and a negative factor, as on the two sides of a tube.

        The test is that the rows' coefficients of w, each divided by the size of its factor, sum to 0.
        """
        width = self.fixed_problem.width
        pairs = [(each.u, 1 / np.abs(own)) for each, own in zip(self.arguments, factors, strict=True)]
        total = np.sum([u.gradient(weights, width) for u, weights in pairs], axis=0)
        sizes = np.sum([abs(u).gradient(weights, width) for u, weights in pairs], axis=0)
        return bool((np.abs(total) <= _CANCELLATION_TOL * sizes)[self._weight_columns].all())

    def rows(self) -> tuple[Matrix, Vector, Vector] | None:
        """Return X as the user gave it, and each row's factor and constant in  factor·f(x) + constant; or None."""
        parts = self._data_parts()
        if parts is None:
            return None
        X = stack_rows([part.matrix for part in parts])
        factors = np.concatenate([part.factors for part in parts])
        constants = np.concatenate([argument.u.constant for argument in self.arguments])
        if self.offset is not None and np.ptp(self._scalars[self.offset] / factors) != 0:
            return None  # the labels were multiplied into the rows beforehand
        return X, factors, constants

    def _data_parts(self) -> list[LinearPart] | None:
        """Return each argument's part factors·(X @ w), or None unless each has all of w in one such part."""
        if not self.has_one_score:
            return None
        parts = []
        for argument in self.arguments:
            found = [part for part in argument.u.parts if np.isin(part.columns, self._weight_columns).any()]
            if len(found) != 1:
                return None
            [part] = found
            if not np.array_equal(part.columns, self._weight_columns) or part.matrix is None or not part.factors.all():
                return None
            parts.append(part)
        return parts

    def as_hard_margin(self) -> cp.Problem | None:
        """Return min ‖w‖² under the data term's constraints alone, or None if it is not in such constraints."""
        constraints = list(dict.fromkeys(argument.owner for argument in self.arguments))
        if not (self.weights and self.has_one_score and isinstance(constraints[0], LINEAR)):
            return None
        return cp.Problem(cp.Minimize(sum(map(cp.sum_squares, self.weights))), constraints)

    def largest_matrix(self) -> Matrix | None:
        """Return the largest constant matrix in the data term. In a model of many classes, that is X."""
        matrices = [product.matrix for argument in self.arguments for product in argument.products]
        return max(matrices, key=lambda matrix: matrix.size).value if matrices else None


def _is_of_a_dual(argument: Argument, fixed_problem: FixedProblem, linear: Vector) -> bool:
    """Return whether the argument is a dual's constraint such as Σαᵢyᵢxᵢ ≤ 1, whose rows are features.

    Such an inequality has only the variables that its matrices multiply, and the objective rewards some of them.
    """
    columns = argument.u.columns
    multiplied = [fixed_problem.columns[variable] for product in argument.products for variable in product.variables]
    is_inequality = isinstance(argument.owner, LINEAR) and not isinstance(argument.owner, EQUALITY)
    has_no_others = np.isin(columns, np.concatenate(multiplied)).all()
    return bool(is_inequality and has_no_others and (linear[columns] < 0).any())


def _groups(arguments: list[Argument], scalars: Indices) -> list[list[Argument]]:
    """Group the arguments by their kind of owner and their variables. Return the group with the most rows first."""
    groups: dict[Any, list[Argument]] = defaultdict(list)
    for argument in arguments:
        own_scalars = tuple(np.intersect1d(argument.u.columns, scalars))
        if argument.is_two_sided and not (own_scalars or argument.u.constant.any()):
            continue  # a penalty such as ‖Lw‖, or a dual's Σαᵢyᵢxᵢ
        variables = frozenset(variable for product in argument.products for variable in product.variables)
        groups[type(argument.owner), variables, own_scalars].append(argument)

    def rows(group: list[Argument]) -> int:
        return sum(len(argument.u) for argument in group)

    return sorted((group for group in groups.values() if rows(group) >= _LEAST_ROWS), key=rows, reverse=True)


def _scalar_columns(fixed_problem: FixedProblem) -> Indices:
    return np.array([columns[0] for columns in fixed_problem.columns.values() if len(columns) == 1], np.intp)


def is_matrix(variable: cp.Variable) -> bool:
    return variable.size > max(variable.shape, default=1)
