"""The conversion of CVXPY's affine atoms to coefficients.

For example, `X @ w + b` becomes an `Affine` with the matrix X in the columns of w, and a 1 in the column of b in every
row. A matrix-valued expression is flattened by columns, as in CVXPY. A subclass decides what a nonlinear atom becomes.
"""

from abc import ABC, abstractmethod
from math import prod
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from svm_cvx.base.arrays import Indices, Matrix, Vector, entries
from svm_cvx.base.cvxpy_internals import AFFINE_ATOM, DIVISION, NEGATION, REARRANGING
from svm_cvx.base.limits import require_memory
from svm_cvx.cvxpy_reader.affine import Affine
from svm_cvx.cvxpy_reader.fixed_problem import FixedProblem
from svm_cvx.cvxpy_reader.trees import Unreadable, as_text, finite_value, flat, parts_of

# The memory that reading and solving a problem take together.
_BYTES_PER_ROW = 300  # for each row of a loss
_BYTES_PER_COEFFICIENT = 30  # for each coefficient in such a row


class AffineReader(ABC):
    """Reads the expressions of one problem. A subexpression that occurs several times is read only once."""

    def __init__(self, fixed_problem: FixedProblem) -> None:
        self._known: dict[cp.Expression, Affine] = {v: Affine.of_columns(c) for v, c in fixed_problem.columns.items()}

    @abstractmethod
    def _nonlinear(self, atom: cp.Expression) -> Affine:
        """Return the affine expression that stands for a nonlinear atom."""

    def read(self, expression: cp.Expression) -> Affine:
        if expression.is_constant():
            return Affine(flat(finite_value(expression)))
        if expression not in self._known:
            is_affine = isinstance(expression, AFFINE_ATOM)
            self._known[expression] = self._affine(expression) if is_affine else self._nonlinear(expression)
        return self._known[expression]

    def require_memory_for(self, expression: cp.Expression) -> None:
        """Raise an error if broadcasting has made a part of the expression too large to read.

        Broadcasting can give an atom far more entries than its arguments have, and each is a row of coefficients.
        """
        # Inner atoms come first, so that each argument has been checked before it is read.
        for atom in reversed([*parts_of(expression)]):
            if atom.ndim < 2 or atom.size <= sum(argument.size for argument in atom.args) or atom.is_constant():
                continue
            per_row = sum(_coefficients_per_row(self.read(argument)) for argument in atom.args)
            require_memory(
                atom.size * (_BYTES_PER_ROW + _BYTES_PER_COEFFICIENT * per_row),
                f"The expression {as_text(atom)}, of shape {atom.shape},",
                "If a column of shape (m, 1) has met a vector of shape (m,) by mistake, flatten it, as with y.ravel().",
            )

    def _affine(self, atom: cp.Expression) -> Affine:
        args = atom.args
        if isinstance(atom, cp.AddExpression):
            return Affine.sum([self._broadcast(argument, atom.shape) for argument in args])
        if isinstance(atom, NEGATION):
            return -self.read(args[0])
        if isinstance(atom, cp.multiply):
            factors, other = args if args[0].is_constant() else args[::-1]
            return self._broadcast(other, atom.shape).times(self._broadcast(factors, atom.shape).constant)
        if isinstance(atom, DIVISION):
            return self._broadcast(args[0], atom.shape).times(1 / self._broadcast(args[1], atom.shape).constant)
        if isinstance(atom, REARRANGING):
            # Applying the atom to the indices of its arguments' entries shows where each entry goes.
            ends = np.cumsum([argument.size for argument in args])
            indices = [_flat_indices(arg.shape) + (end - arg.size) for arg, end in zip(args, ends, strict=True)]
            rows = flat(atom.numeric(indices)).astype(np.intp)
            return Affine.stack([self.read(argument) for argument in args]).take(rows)
        if isinstance(atom, cp.Sum):
            return summed(self.read(args[0]), atom)
        if isinstance(atom, cp.MulExpression) and all(argument.ndim in (1, 2) for argument in args):
            return self._product(*args)
        return self._by_gradient(atom)

    def _broadcast(self, expression: cp.Expression, shape: tuple[int, ...]) -> Affine:
        """Return the coefficients of the expression after it is broadcast to this shape."""
        if expression.shape == shape:
            return self.read(expression)
        return self.read(expression).take(np.broadcast_to(_flat_indices(expression.shape), shape).ravel(order="F"))

    def _product(self, left: cp.Expression, right: cp.Expression) -> Affine:
        """Return the coefficients of left @ right, where one side is constant.

        If the other side is a matrix, vec(AV) = (I ⊗ A)·vec(V) and vec(VA) = (Aᵀ ⊗ I)·vec(V).
        """
        if left.is_constant():
            matrix = _float_matrix(finite_value(left).reshape(-1, left.shape[-1]))
            copies = prod(right.shape[1:])
            return self.read(right).left_multiplied(
                matrix if copies == 1 else sparse.kron(sparse.eye_array(copies), matrix)
            )
        matrix = _float_matrix(finite_value(right).reshape(right.shape[0], -1).T)
        copies = prod(left.shape[:-1])
        return self.read(left).left_multiplied(matrix if copies == 1 else sparse.kron(matrix, sparse.eye_array(copies)))

    def _by_gradient(self, atom: cp.Expression) -> Affine:
        """Return the coefficients of any affine atom, from CVXPY's value and gradient of the atom at 0."""
        shapes = {k: argument.shape for k, argument in enumerate(atom.args) if not argument.is_constant()}
        variables = {k: cp.Variable(shape, value=np.zeros(shape)) for k, shape in shapes.items()}
        try:
            at_zero = atom.copy([variables.get(k, argument) for k, argument in enumerate(atom.args)])
            jacobians = {k: _jacobian(at_zero, variable) for k, variable in variables.items()}
        except Exception as error:  # each atom that cannot be copied or differentiated fails in its own way
            raise Unreadable(f"CVXPY gives no gradient of {as_text(atom)}") from error
        parts = [self.read(atom.args[k]).left_multiplied(jacobian) for k, jacobian in jacobians.items()]
        return Affine.sum([Affine(flat(at_zero.value)), *parts])


def _jacobian(expression: cp.Expression, variable: cp.Variable) -> sparse.csr_array:
    gradient = expression.grad[variable]
    gradient = gradient if sparse.issparse(gradient) else np.asarray(gradient)
    return sparse.csr_array(gradient.reshape((variable.size, expression.size)).T)


def _coefficients_per_row(u: Affine) -> float:
    return sum(1 if part.matrix is None else entries(part.matrix) / len(u) for part in u.parts)


def owners_of(atom: cp.Expression) -> Indices:
    """Return, for each entry of the argument of a sum, norm or maximum, the entry of the result that it goes into."""
    shape = atom.args[0].shape
    if atom.size == 1:
        return np.zeros(prod(shape), np.intp)
    axes = np.atleast_1d(atom.axis) % len(shape)
    reduced = tuple(1 if k in axes else length for k, length in enumerate(shape))
    return np.broadcast_to(_flat_indices(reduced), shape).ravel(order="F")


def summed(u: Affine, atom: cp.Expression) -> Affine:
    """Return the sum of u along the atom's axis."""
    if len(u) == atom.size:
        return u
    if atom.size == 1:
        return u.left_multiplied(np.ones((1, len(u))))
    return u.left_multiplied(sparse.csr_array((np.ones(len(u)), (owners_of(atom), np.arange(len(u))))))


def _flat_indices(shape: tuple[int, ...]) -> Vector:
    """Return an array of this shape that holds each entry's index in column-major order."""
    return np.arange(prod(shape)).reshape(shape, order="F")


def _float_matrix(value: Any) -> Matrix:
    return sparse.csr_array(value, dtype=np.float64) if sparse.issparse(value) else np.asarray(value, np.float64)
