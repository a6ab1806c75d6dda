"""From CVXPY's expression trees to numbers: each expression becomes affine in the variables and the nodes."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import partial
from math import prod
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from svm_cvx.base.arrays import Indices, Matrix, Vector, entries
from svm_cvx.base.cvxpy_internals import AFFINE_ATOM, DIVISION, HUBER, NEGATION, REARRANGING
from svm_cvx.base.errors import InputError
from svm_cvx.base.limits import require_memory
from svm_cvx.cvxpy_reader.affine import Affine
from svm_cvx.cvxpy_reader.fixed_problem import FixedProblem
from svm_cvx.cvxpy_reader.nodes import Applied, LossAtom, LowerBound, Maximum, Node, QuadraticAtom
from svm_cvx.cvxpy_reader.trees import flat, is_never_negative, refusal, spelled, within

# Of reading and solving: the bytes for each row of a loss, and for each of its coefficients.
_BYTES_PER_ROW = 300
_BYTES_PER_COEFFICIENT = 30


class Reader:
    def __init__(self, fixed_problem: FixedProblem) -> None:
        self.width = sum(variable.size for variable in fixed_problem.variables)  # of z, so far
        self._nodes: list[Node] = []
        self._norms: dict[int, Applied] = {}  # by their first columns
        self._known: dict[Hashable, Affine] = {v: Affine.of_columns(c) for v, c in fixed_problem.columns.items()}
        # A cone's dual value needs its norm's subgradient, so that norm stays a node even if it has one entry.
        self._cone_norms = set(fixed_problem.cone_norms.values())
        for expression in (fixed_problem.cost, *fixed_problem.excesses):
            for part in reversed([*within(expression)]):  # inner ones first, before reading takes the memory
                self._require_memory(part)

    def read(self, expression: cp.Expression) -> Affine:
        if expression.is_constant():
            return Affine(flat(_numbers(expression)))
        key: Hashable = expression
        if isinstance(expression, cp.Pnorm) and expression not in self._cone_norms:
            # A norm that is written anew in each turn of a loop is still one node.
            key = expression.p, expression.axis, expression.shape, expression.args[0]
        if key not in self._known:
            is_affine = isinstance(expression, AFFINE_ATOM)
            self._known[key] = self._affine(expression) if is_affine else self._nonlinear(expression)
        return self._known[key]

    def _require_memory(self, atom: cp.Expression) -> None:
        """Broadcasting can give an atom far more entries than its arguments have, and each is a row of coefficients."""
        if atom.ndim < 2 or atom.is_constant() or atom.size <= sum(argument.size for argument in atom.args):
            return
        per_row = sum(_coefficients_per_row(self.read(argument)) for argument in atom.args)
        require_memory(
            atom.size * (_BYTES_PER_ROW + _BYTES_PER_COEFFICIENT * per_row),
            f"The expression {spelled(atom)}, of shape {atom.shape},",
            "If a column of shape (m, 1) has met a vector of shape (m,) by mistake, flatten it, as with y.ravel().",
        )

    def nodes(self) -> list[Node]:
        """The nodes, inner ones first. Scalar atoms of one kind, as from a loop over the rows, become one node."""
        depths = np.zeros(self.width, int)
        groups = defaultdict(list)
        for node in self._nodes:
            parts = [part for argument in node.arguments for part in argument.parts]
            depths[node.columns] = depth = 1 + max((depths[part.columns].max() for part in parts), default=0)
            groups[depth, _kind(node)].append(node)
        return [_joined(groups[key]) for key in sorted(groups, key=lambda key: key[0])]

    def _affine(self, atom: cp.Expression) -> Affine:
        args = atom.args
        if isinstance(atom, cp.AddExpression):
            return Affine.sum([self._spread(argument, atom.shape) for argument in args])
        if isinstance(atom, NEGATION):
            return -self.read(args[0])
        if isinstance(atom, cp.multiply):
            factors, other = args if args[0].is_constant() else args[::-1]
            return self._spread(other, atom.shape).times(self._spread(factors, atom.shape).constant)
        if isinstance(atom, DIVISION):
            return self._spread(args[0], atom.shape).times(1 / self._spread(args[1], atom.shape).constant)
        if isinstance(atom, REARRANGING):
            ends = np.cumsum([argument.size for argument in args])
            places = atom.numeric([_places(a.shape) + (end - a.size) for a, end in zip(args, ends, strict=True)])
            return Affine.stack([self.read(argument) for argument in args]).take(flat(places).astype(np.intp))
        if isinstance(atom, cp.Sum):
            return _summed(self.read(args[0]), atom)
        if isinstance(atom, cp.MulExpression) and all(argument.ndim in (1, 2) for argument in args):
            return self._product(*args)
        return self._by_gradient(atom)

    def _spread(self, expression: cp.Expression, shape: tuple[int, ...]) -> Affine:
        if expression.shape == shape:
            return self.read(expression)
        return self.read(expression).take(np.broadcast_to(_places(expression.shape), shape).ravel(order="F"))

    def _product(self, left: cp.Expression, right: cp.Expression) -> Affine:
        if left.is_constant():
            matrix, copies = _matrix(_numbers(left).reshape(-1, left.shape[-1])), prod(right.shape[1:])
            return self.read(right).after(matrix if copies == 1 else sparse.kron(sparse.eye_array(copies), matrix))
        matrix, copies = _matrix(_numbers(right).reshape(right.shape[0], -1).T), prod(left.shape[:-1])
        return self.read(left).after(matrix if copies == 1 else sparse.kron(matrix, sparse.eye_array(copies)))

    def _by_gradient(self, atom: cp.Expression) -> Affine:
        template, variables, arguments = self._template(atom)
        parts = [u.after(jacobian(template, v)) for v, u in zip(variables, arguments, strict=True)]
        return Affine.sum([Affine(flat(template.value)), *parts])

    def _template(self, atom: cp.Expression) -> tuple[cp.Expression, list[cp.Variable], list[Affine]]:
        """The atom on variables of its own, which hold 0; those variables; and the arguments that they stand for."""
        shapes = {k: argument.shape for k, argument in enumerate(atom.args) if not argument.is_constant()}
        variables = {k: cp.Variable(shape, value=np.zeros(shape)) for k, shape in shapes.items()}
        with _refused_if_failing(atom):
            template = atom.copy([variables.get(k, argument) for k, argument in enumerate(atom.args)])
        return template, list(variables.values()), [self.read(atom.args[k]) for k in variables]

    def _nonlinear(self, atom: cp.Expression) -> Affine:
        args = atom.args
        if isinstance(atom, cp.maximum) and len(args) == 2 and _is_cut_at_zero_for_nothing(*args):
            return self._spread(args[args[0].is_constant()], atom.shape)
        if isinstance(atom, cp.maximum | cp.minimum):
            sign, owners = 1 if isinstance(atom, cp.maximum) else -1, np.arange(atom.size)
            return self._maximum(atom, [self._spread(a, atom.shape).times(sign) for a in args], owners).times(sign)
        u = self.read(args[0])
        if isinstance(atom, cp.max | cp.min):
            sign = 1 if isinstance(atom, cp.max) else -1
            return u if len(u) == atom.size else self._maximum(atom, [u.times(sign)], owners_of(atom)).times(sign)
        if isinstance(atom, cp.norm_inf):
            return self._absolute(atom, u, owners_of(atom))
        is_scalar_norm = isinstance(atom, cp.Pnorm) and atom.p >= 1 and len(u) == atom.size
        if isinstance(atom, cp.abs | cp.norm1) or (is_scalar_norm and atom not in self._cone_norms):
            return _summed(u if is_never_negative(args[0]) else self._absolute(atom, u), atom)
        if isinstance(atom, HUBER):
            return self._loss(atom, u, 2.0, float(atom.M.value))
        if isinstance(atom, cp.Power) and atom.p.value >= 1:
            return self._power(atom, u, float(atom.p.value))
        if isinstance(atom, cp.quad_over_lin) and args[1].is_constant():
            return _summed(self._power(atom, u, 2.0), atom).times(1 / self.read(args[1]).constant)
        if isinstance(atom, cp.QuadForm) and args[1].is_constant():
            return self._quadratic(atom, u, _numbers(args[1].args[0]))
        return self._other(atom)

    def _add(self, size: int, make: Callable[[Indices], Node]) -> Affine:
        columns, self.width = np.arange(self.width, self.width + size), self.width + size
        self._nodes.append(make(columns))
        return Affine.of_columns(columns)

    def _maximum(self, source: cp.Expression, arguments: list[Affine], owners: Indices) -> Affine:
        return self._add(owners.max() + 1, partial(Maximum, source, bounds=[LowerBound(u, owners) for u in arguments]))

    def _absolute(self, source: cp.Expression, u: Affine, owners: Indices | None = None) -> Affine:
        owners = np.arange(len(u)) if owners is None else owners
        bounds = [LowerBound(u, owners), LowerBound(-u, owners)]
        return self._add(owners.max() + 1, partial(Maximum, source, bounds=bounds, is_even=True))

    def _loss(self, source: cp.Expression, u: Affine, exponent: float, huber_threshold: float = np.inf) -> Affine:
        return self._add(len(u), partial(LossAtom.of, source, u=u, exponent=exponent, huber_threshold=huber_threshold))

    def _power(self, source: cp.Expression, u: Affine, p: float) -> Affine:
        """The pth power of a p-norm is a sum of powers."""
        if p == 1:
            return u
        norm = self._norms.get(u.columns[0]) if self._norms and len(u) == len(u.columns) == 1 else None
        if norm is None or float(norm.source.p) != p or u.constant.any() or u.single is None:
            return self._loss(source, u, p)
        x = norm.arguments[0] if p == 2 else self._absolute(source, norm.arguments[0])
        return _summed(self._loss(source, x, p), norm.source).times(np.abs(u.single[1]) ** p)

    def _quadratic(self, source: cp.Expression, u: Affine, Q: Matrix) -> Affine:
        diagonal = Q.diagonal()
        if (diagonal >= 0).all() and np.count_nonzero(diagonal) == (Q != 0).sum():
            return self._loss(source, u, 2.0).after(diagonal[None, :])
        return self._add(1, lambda columns: QuadraticAtom(source, columns, *self._template(source), Q))

    def _other(self, atom: cp.Expression) -> Affine:
        (template, variables, arguments), sign = self._template(atom), 1 if atom.is_atom_convex() else -1
        if not (atom.is_atom_convex() or atom.is_atom_concave()):
            raise refusal(atom, "it is not convex")
        template = template if sign > 0 else -template
        values = self._add(atom.size, lambda columns: Applied(atom, columns, template, variables, arguments))
        if isinstance(atom, cp.Pnorm) and atom.size == 1 and isinstance(norm := self._nodes[-1], Applied):
            self._norms[norm.columns[0]] = norm
        return values.times(sign)


def _coefficients_per_row(u: Affine) -> float:
    return sum(1 if part.matrix is None else entries(part.matrix) / len(u) for part in u.parts)


def _is_cut_at_zero_for_nothing(*pair: cp.Expression) -> bool:
    return any(zero.is_constant() and zero.is_zero() and is_never_negative(other) for zero, other in (pair, pair[::-1]))


@contextmanager
def _refused_if_failing(atom: cp.Expression) -> Iterator[None]:
    """Some of CVXPY's atoms cannot be copied or differentiated, and each fails in its own way."""
    try:
        yield
    except Exception as error:
        raise refusal(atom, "CVXPY cannot evaluate or differentiate one of its atoms") from error


def jacobian(expression: cp.Expression, variable: cp.Variable) -> sparse.csr_array:
    """The Jacobian at the variables' values. It is NaN outside the expression's domain."""
    with _refused_if_failing(expression):
        gradient = expression.grad[variable]
        shape = (variable.size, expression.size)
        if not sparse.issparse(gradient):
            gradient = np.full(shape, np.nan) if gradient is None else np.asarray(gradient)
        return sparse.csr_array(gradient.reshape(shape).T)


def owners_of(atom: cp.Expression) -> Indices:
    """For each entry of the argument, the entry of the sum, norm or maximum that it goes into."""
    shape = atom.args[0].shape
    if atom.size == 1:
        return np.zeros(prod(shape), np.intp)
    axes = np.atleast_1d(atom.axis) % len(shape)
    reduced = tuple(1 if k in axes else length for k, length in enumerate(shape))
    return np.broadcast_to(_places(reduced), shape).ravel(order="F")


def _summed(u: Affine, atom: cp.Expression) -> Affine:
    """The sum of u along the atom's axis."""
    if len(u) == atom.size:
        return u
    if atom.size == 1:
        return u.after(np.ones((1, len(u))))
    return u.after(sparse.csr_array((np.ones(len(u)), (owners_of(atom), np.arange(len(u))))))


def _places(shape: tuple[int, ...]) -> Vector:
    return np.arange(prod(shape)).reshape(shape, order="F")


def _numbers(constant: cp.Expression) -> Any:
    value = constant.value if sparse.issparse(constant.value) else np.asarray(constant.value)
    stored: Any = value.data if sparse.issparse(value) else value
    if np.iscomplexobj(stored):
        raise refusal(constant, "it has complex numbers")
    if stored.size and not np.isfinite([stored.min(), stored.max()]).all():
        raise InputError(f"The constant {spelled(constant)} holds NaN or inf. Drop or fill in those entries.")
    return value


def _matrix(value: Any) -> Matrix:
    return sparse.csr_array(value, dtype=np.float64) if sparse.issparse(value) else np.asarray(value, np.float64)


def _kind(node: Node) -> Hashable:
    """What the nodes that can be joined have in common."""
    if all(len(argument) == 1 for argument in node.arguments):
        if isinstance(node, Maximum):
            return node.is_even, *(bool(argument.parts) for argument in node.arguments)
        if isinstance(node, LossAtom):
            return "loss", node.exponent, node.huber_threshold
    return node


def _joined(nodes: list[Node]) -> Node:
    first = nodes[0]
    columns = np.concatenate([node.columns for node in nodes])
    if len(nodes) == 1:
        return first
    arguments = [Affine.stack(blocks) for blocks in zip(*(node.arguments for node in nodes), strict=True)]
    if isinstance(first, LossAtom):
        return LossAtom.of(first.source, columns, arguments[0], first.exponent, first.huber_threshold)
    assert isinstance(first, Maximum)
    return Maximum(
        first.source, columns, [LowerBound(rows, np.arange(len(nodes))) for rows in arguments], first.is_even
    )
