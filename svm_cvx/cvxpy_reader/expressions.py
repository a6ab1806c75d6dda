"""The conversion of CVXPY's expression trees to coefficients, including the nonlinear atoms of an SVM.

Each nonlinear atom becomes a `Node`, whose values get new columns of z. Every expression is then affine in z. For
example, `C * sum(pos(1 - X @ w))` becomes C·Σtᵢ, where t is the columns of a `Maximum` of 1 − Xw and 0.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable
from functools import partial

import cvxpy as cp
import numpy as np

from svm_cvx.base.arrays import Indices, Matrix
from svm_cvx.base.cvxpy_internals import HUBER
from svm_cvx.cvxpy_reader.affine import Affine
from svm_cvx.cvxpy_reader.affine_reader import AffineReader, owners_of, summed
from svm_cvx.cvxpy_reader.fixed_problem import FixedProblem
from svm_cvx.cvxpy_reader.nodes import LossAtom, LowerBound, Maximum, Node, QuadraticAtom
from svm_cvx.cvxpy_reader.trees import Unreadable, as_text, finite_value, is_never_negative


class Reader(AffineReader):
    """Reads the atoms that an SVM's losses and penalties are made of, and raises `Unreadable` at any other."""

    def __init__(self, fixed_problem: FixedProblem) -> None:
        super().__init__(fixed_problem)
        self.width = fixed_problem.width  # the length of z, which grows with each node
        self._nodes: list[Node] = []

    def nodes(self) -> list[Node]:
        """Return the nodes, inner ones first. Scalar atoms of one kind, as from a loop over the rows, are merged."""
        depths = np.zeros(self.width, int)
        groups = defaultdict(list)
        for node in self._nodes:
            parts = [part for argument in node.arguments for part in argument.parts]
            depth = 1 + max((depths[part.columns].max() for part in parts), default=0)
            depths[node.columns] = depth
            groups[depth, _kind(node)].append(node)
        return [_joined(groups[key]) for key in sorted(groups, key=lambda key: key[0])]

    def _nonlinear(self, atom: cp.Expression) -> Affine:
        args = atom.args
        if isinstance(atom, cp.maximum) and len(args) == 2 and _is_redundant_pos(*args):
            nonnegative = args[1] if args[0].is_constant() else args[0]
            return self._broadcast(nonnegative, atom.shape)
        if isinstance(atom, cp.maximum | cp.minimum):
            sign = 1 if isinstance(atom, cp.maximum) else -1  # min(u, v) = −max(−u, −v)
            arguments = [self._broadcast(argument, atom.shape).times(sign) for argument in args]
            return self._maximum(atom, arguments, np.arange(atom.size)).times(sign)
        if isinstance(atom, cp.Power) and atom.p.value >= 1:
            return self._power(atom, float(atom.p.value))
        if isinstance(atom, cp.quad_over_lin) and args[1].is_constant():
            return summed(self._power(atom, 2.0), atom).times(1 / self.read(args[1]).constant)
        if not isinstance(atom, cp.max | cp.min | cp.norm_inf | cp.abs | cp.norm1 | cp.Pnorm | HUBER | cp.QuadForm):
            raise not_of_an_svm(atom)
        u = self.read(args[0])
        if isinstance(atom, cp.max | cp.min):
            if len(u) == atom.size:
                return u
            sign = 1 if isinstance(atom, cp.max) else -1
            return self._maximum(atom, [u.times(sign)], owners_of(atom)).times(sign)
        if isinstance(atom, cp.norm_inf):
            return self._absolute(atom, u, owners_of(atom))
        is_scalar_norm = isinstance(atom, cp.Pnorm) and atom.p >= 1 and len(u) == atom.size
        if isinstance(atom, cp.abs | cp.norm1) or is_scalar_norm:
            return summed(u if is_never_negative(args[0]) else self._absolute(atom, u), atom)
        if isinstance(atom, HUBER):
            return self._loss(atom, u, 2.0, float(atom.M.value))
        if isinstance(atom, cp.QuadForm) and args[1].is_constant():
            wrapped_matrix = args[1]  # `FixedProblem` has put it in `psd_wrap`
            return self._quadratic(atom, u, finite_value(wrapped_matrix.args[0]))
        raise not_of_an_svm(atom)

    def _add_node(self, size: int, make: Callable[[Indices], Node]) -> Affine:
        """Append `size` columns to z, record the node that `make` builds on them, and return them as an expression."""
        columns = np.arange(self.width, self.width + size)
        self.width += size
        self._nodes.append(make(columns))
        return Affine.of_columns(columns)

    def _maximum(self, source: cp.Expression, arguments: list[Affine], owners: Indices) -> Affine:
        """Return, for each owner, the largest of its rows in all the arguments. Row i belongs to owners[i]."""
        bounds = [LowerBound(u, owners) for u in arguments]
        return self._add_node(owners.max() + 1, partial(Maximum, source, bounds=bounds))

    def _absolute(self, source: cp.Expression, u: Affine, owners: Indices | None = None) -> Affine:
        """Return |u|; or with `owners`, the largest |uᵢ| among the rows of each owner."""
        owners = np.arange(len(u)) if owners is None else owners
        bounds = [LowerBound(u, owners), LowerBound(-u, owners)]
        return self._add_node(owners.max() + 1, partial(Maximum, source, bounds=bounds, is_even=True))

    def _loss(self, source: cp.Expression, u: Affine, exponent: float, huber_threshold: float = np.inf) -> Affine:
        make = partial(LossAtom, source, u=u, exponent=exponent, huber_threshold=huber_threshold)
        return self._add_node(len(u), make)

    def _power(self, source: cp.Expression, p: float) -> Affine:
        """Return the pth power of the atom's first argument. The pth power of a p-norm is read as a sum of powers."""
        factor, base = _without_factor(source.args[0])
        if not (isinstance(base, cp.Pnorm) and float(base.p) == p):
            u = self.read(source.args[0])
            return u if p == 1 else self._loss(source, u, p)
        u = self.read(base.args[0])
        powers = self._loss(source, u if p == 2 else self._absolute(source, u), p)
        return summed(powers, base).times(abs(factor) ** p)

    def _quadratic(self, source: cp.Expression, u: Affine, Q: Matrix) -> Affine:
        """Return uᵀQu. If Q is diagonal and nonnegative, it is read as a weighted sum of squares."""
        diagonal = Q.diagonal()
        if (diagonal >= 0).all() and np.count_nonzero(diagonal) == (Q != 0).sum():
            return self._loss(source, u, 2.0).left_multiplied(diagonal[None, :])
        return self._add_node(1, partial(QuadraticAtom, source, u=u, Q=Q))


def not_of_an_svm(term: cp.Expression) -> Unreadable:
    return Unreadable(f"{as_text(term)} is no loss or penalty that the standard form has")


def _without_factor(expression: cp.Expression) -> tuple[float, cp.Expression]:
    """Split a scalar product into its constant factor and the rest. Any other expression has the factor 1."""
    if expression.size == 1 and isinstance(expression, cp.multiply):
        number, other = sorted(expression.args, key=lambda argument: not argument.is_constant())
        return float(np.sum(number.value)), other
    return 1.0, expression


def _is_redundant_pos(*pair: cp.Expression) -> bool:
    """Return whether the maximum of this pair is max(u, 0) for a u that is never negative."""
    return any(zero.is_constant() and zero.is_zero() and is_never_negative(other) for zero, other in (pair, pair[::-1]))


def _kind(node: Node) -> Hashable:
    """Return a key that is equal for the nodes that can be merged into one."""
    if all(len(argument) == 1 for argument in node.arguments):
        if isinstance(node, Maximum):
            return node.is_even, *(bool(argument.parts) for argument in node.arguments)
        if isinstance(node, LossAtom):
            return "loss", node.exponent, node.huber_threshold
    return node


def _joined(nodes: list[Node]) -> Node:
    """Return one vector-valued node for these scalar nodes of one kind."""
    first = nodes[0]
    if len(nodes) == 1:
        return first
    columns = np.concatenate([node.columns for node in nodes])
    arguments = [Affine.stack(blocks) for blocks in zip(*(node.arguments for node in nodes), strict=True)]
    if isinstance(first, LossAtom):
        return LossAtom(first.source, columns, arguments[0], first.exponent, first.huber_threshold)
    assert isinstance(first, Maximum)
    bounds = [LowerBound(rows, np.arange(len(nodes))) for rows in arguments]
    return Maximum(first.source, columns, bounds, first.is_even)
