"""The recognition of losses: a nest of nonlinear atoms that depends on one affine expression is a function of it.

For example, with r = y − Xw − b, the atom `maximum(0.9 * r, -0.1 * r)` has two arguments that are multiples of each
other in every row. It becomes a `Function` whose argument is u = 0.9·r and whose curve is max(u, −u/9).

Whether two arguments are multiples of each other is decided from their coefficients, so it does not matter how each was
spelled.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import add

import numpy as np

from svm_cvx.base.arrays import Indices, Vector
from svm_cvx.base.roundoff import EPS
from svm_cvx.cvxpy_reader.affine import Affine, sole_coefficients
from svm_cvx.cvxpy_reader.curves import Curve, CurvePieces
from svm_cvx.cvxpy_reader.nodes import LossAtom, Maximum, Node

# The most arguments that one row's maximum may have. A longer maximum is taken to run over the rows, and is no loss.
MAX_BOUNDS = 8

_PROBES = 3  # the number of random points at which arguments are compared; a row is unlikely to vanish at them all
_PARALLEL_TOL = 1e-12  # two rows count as parallel if their values at those points agree to this relative accuracy
_ROUNDING_TOL = 8 * EPS  # the relative rounding error of a few arithmetic operations


@dataclass(frozen=True, eq=False)
class Function:
    """curve(u)^power for each row, where u is the affine `argument`.

    If the power is not 1, the curve is a hinge, or two hinges that rise in opposite directions.
    """

    argument: Affine
    curve: Curve
    power: float = 1.0

    @classmethod
    def of(cls, argument: Affine) -> "Function":
        """Return the identity function of this argument."""
        return cls(argument, Curve.line(1, 0))

    def take(self, rows: Indices) -> "Function":
        return Function(self.argument.take(rows), self.curve.take(rows), self.power)

    def at(self, z: Vector) -> Vector:
        return self.curve.at(self.argument.at(z)) ** self.power

    def composed_with(self, outer: Curve, power: float = 1.0) -> "Function | None":
        """Return the composition outer(self)^power, or None if a `Function` cannot represent it."""
        curve = outer.compose(self.curve) if self.power == 1 else None
        if curve is None:
            return None
        if power != 1:
            constant, slope, pieces = curve.decomposed
            hinges_per_side = [sum(piece.cost > 0 for piece in pieces if piece.direction == side) for side in (1, -1)]
            is_curved = any(piece.exponent != 1 for piece in pieces)
            if is_curved or max(map(np.max, hinges_per_side)) > 1 or slope.any() or not _is_zero(constant, curve):
                return None
        return Function(self.argument, curve, power)

    @cached_property
    def decomposed(self) -> CurvePieces:
        """The function as a line in u plus pieces, with the power included in the pieces."""
        constant, slope, pieces = self.curve.decomposed
        if self.power == 1:
            return CurvePieces(constant, slope, pieces)
        pieces = [piece._replace(cost=piece.cost**self.power, exponent=self.power) for piece in pieces]
        return CurvePieces(0 * constant, slope, pieces)

    def slope(self, u: Vector) -> Vector:
        """Return the right derivative at u."""
        return sum((piece.slope(u) for piece in self.decomposed.pieces), self.decomposed.slope + 0 * u)


class Recogniser:
    """Finds the nodes that are a `Function`. The columns of any other node remain unknowns of their own."""

    def __init__(self, nodes: list[Node], width: int) -> None:
        self._nodes = nodes
        self._node_of_column = np.full(width, -1)  # an index into `nodes`, or −1 if the column is of no recognised node
        self.functions: dict[Node, Function] = {}
        for index, node in enumerate(nodes):
            if function := self._of_node(node):
                self.functions[node] = function
                self._node_of_column[node.columns] = index

    def of(self, expression: Affine) -> Function:
        """Return the expression as a `Function`, with its nodes replaced by their functions.

        If they have no common argument, the result is the identity function of the expression itself.
        """
        indices = np.unique(self._node_of_column[expression.columns])
        rest = expression
        summands = []
        for index in indices[indices >= 0]:
            node = self._nodes[index]
            sole = sole_coefficients(expression.nonzeros(node.columns))
            inner = self.functions[node]
            if sole is None or inner.power != 1:
                return Function.of(expression)
            places, coefficients = sole
            rest = rest.without(node.columns)
            inner = inner.take(places)
            # A row that does not use the node must not take part in the search for a common argument.
            argument = inner.argument if coefficients.all() else inner.argument.times(1.0 * (coefficients != 0))
            summands.append(Function(argument, inner.curve.times(coefficients)))
        aligned = on_common_argument([*summands, Function.of(rest)]) if summands else None
        if aligned is None:
            return Function.of(expression)
        argument, curves = aligned
        return Function(argument, reduce(add, curves))

    def of_layers(self, layers: Sequence[Affine]) -> tuple[Affine, list[Curve]] | None:
        """Return a common argument of these expressions and each one's curve in it, or None if they have none."""
        return on_common_argument([self.of(rows) for rows in layers]) or on_common_argument([*map(Function.of, layers)])

    def _of_node(self, node: Node) -> Function | None:
        if isinstance(node, Maximum):
            if sum(np.bincount(bound.owners).max() for bound in node.bounds) > MAX_BOUNDS:
                return None
            aligned = self.of_layers([rows.take(layer) for rows, owners in node.bounds for layer in layers_of(owners)])
            if aligned is None:
                return None
            argument, curves = aligned
            return Function(argument, reduce(Curve.maximum, curves))
        if not isinstance(node, LossAtom):
            return None
        if node.exponent == 2:
            outer = Curve.huber(node.huber_threshold)
            power = 1.0
        else:
            outer = Curve.line(1, 0).maximum(Curve.line(-1 if node.is_even else 0, 0))  # |u|, or else max(u, 0)
            power = node.exponent
        u = node.u
        return self.of(u).composed_with(outer, power) or Function.of(u).composed_with(outer, power)


def layers_of(owners: Indices) -> Iterator[Indices]:
    """Yield the indices of each owner's first row, then those of each owner's second row, and so on.

    An owner that has no more rows repeats its last. So owners = [0, 1, 0] gives the layers [0, 1] and [2, 1].
    """
    order = np.argsort(owners, kind="stable")
    counts = np.bincount(owners)
    starts = np.cumsum(counts) - counts
    return (order[starts + np.minimum(k, counts - 1)] for k in range(counts.max()))


def on_common_argument(functions: list[Function]) -> tuple[Affine, list[Curve]] | None:
    """Return one argument and each function's curve in it, or None if the functions' arguments are not parallel.

    In each row, the common argument is the first of the arguments that is not constant in that row.
    """
    varying = [function.argument for function in functions if function.argument.parts]
    if len(varying) <= 1:
        common = varying[0] if varying else functions[0].argument
        curves = [f.curve if f.argument is common else f.curve.of_line(0, f.argument.constant) for f in functions]
        return common, curves

    # Rows are compared by their values at a few random points, which is much cheaper than by their coefficients.
    width = 1 + max(argument.columns[-1] for argument in varying)
    probes = np.random.default_rng(0).normal(size=(_PROBES, width))
    probed = [np.array([function.argument.linear_at(z) for z in probes]) for function in functions]
    firsts = np.argmax([values.any(axis=0) for values in probed], axis=0)
    common = Affine.sum([functions[k].argument.times(1.0 * (firsts == k)) for k in np.unique(firsts)])
    common_values = sum(values * (firsts == k) for k, values in enumerate(probed))
    squares = np.sum(common_values**2, axis=0)

    curves = []
    for function, values in zip(functions, probed, strict=True):
        # Fit  this argument = ratios·common + shifts  in each row.
        products = np.sum(values * common_values, axis=0)
        ratios = np.divide(products, squares, out=np.zeros(len(common)), where=squares > 0)
        tolerance = _PARALLEL_TOL * np.abs(values).max(axis=0)
        median = np.median(ratios)
        if (np.abs(values - median * common_values) <= tolerance).all():
            ratios = median  # one ratio for all rows lets them share one curve
        elif not (np.abs(values - ratios * common_values) <= tolerance).all():
            return None
        constant = function.argument.constant
        scaled_constant = ratios * common.constant
        errors = _ROUNDING_TOL * (np.abs(constant) + np.abs(scaled_constant))
        shifts = _as_one_if_close(constant - scaled_constant, errors)
        curves.append(function.curve.of_line(ratios, shifts))
    return common, curves


def _as_one_if_close(values: Vector, errors: Vector) -> Vector | float:
    """Return one number if the values differ by no more than their rounding errors, and else the values."""
    best = int(errors.argmin())
    common = 0.0 if abs(values[best]) <= errors[best] else float(values[best])
    return common if (np.abs(values - common) <= errors + errors[best]).all() else values


def _is_zero(lowest: Vector, curve: Curve) -> bool:
    """Return whether the curve's least value, `lowest`, is 0 up to rounding error."""
    return bool((np.abs(lowest) <= _ROUNDING_TOL * np.abs(curve.coefficients[0]).max(axis=1)).all())
