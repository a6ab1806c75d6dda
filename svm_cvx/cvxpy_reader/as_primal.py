"""Making the `PrimalTranslation` of a reading."""

from dataclasses import replace

import cvxpy as cp
import numpy as np
from scipy import sparse

from svm_cvx.base.arrays import Indices, Vector, squared_norms
from svm_cvx.cvxpy_reader.affine import Affine, union
from svm_cvx.cvxpy_reader.curves import Curve, once_if_uniform
from svm_cvx.cvxpy_reader.functions import Function
from svm_cvx.cvxpy_reader.nodes import Applied, LossAtom, Maximum, QuadraticAtom
from svm_cvx.cvxpy_reader.penalties import Split
from svm_cvx.cvxpy_reader.pieces import Coordinates, Pieces
from svm_cvx.cvxpy_reader.primal import PrimalTranslation
from svm_cvx.cvxpy_reader.program import ConstraintRows, Cost, ParsedProblem
from svm_cvx.cvxpy_reader.reading import Reading
from svm_cvx.cvxpy_reader.translation import notation, target_size
from svm_cvx.cvxpy_reader.trees import refusal
from svm_cvx.standard.constraints import Constraints
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.offsets import offsets_for
from svm_cvx.standard.penalty import Penalty

_CANCELS = 1e-13  # of the terms' magnitudes: what is left of two sums that are equal but for their order
_HINGE = Curve.line(1, 0).maximum(Curve.line(0, 0))


def as_primal(reading: Reading) -> PrimalTranslation:
    program, tilts = _tilted(_with_squares(reading))
    reading, split = replace(reading, program=program), Split.of(program)
    rows, pieces = program.rows + _epigraphs(program), Pieces.of(split.losses)
    if not (has_losses := len(pieces) > 0):
        _require_margin(reading, rows)
        pieces, rows = _hard_margin(reading, split, rows) or (_as_hinges(reading, split, rows), rows)
    offset = pieces.offset_among(_free(reading, split, rows))
    columns = reading.unknowns[reading.unknowns != offset]
    if len(columns) == 0:
        columns, offset = reading.unknowns, None
    factor, scales, penalty = _penalty(split, columns)
    coordinates = Coordinates(columns, offset, split.centre, scales, pieces.orientation(offset))
    pieces, sample, loss = pieces.sampled(coordinates, factor)
    constraints, numbers = _constraints(reading, rows, coordinates)
    # Without targets, the score that one term's full α gives to its own row.
    size = (
        target_size(sample.terms, offset is not None) or float(squared_norms(sample.X).mean() * loss.alpha_scale) or 1.0
    )
    parts = loss, offsets_for(offset is not None), penalty, constraints
    form = StandardForm(sample, *parts, size, notation(sample.terms, loss))
    constant = split.constant + float(split.linear @ split.centre)
    return PrimalTranslation(reading, form, factor, constant, split, pieces, coordinates, numbers, tilts, has_losses)


def _with_squares(reading: Reading) -> ParsedProblem:
    """uᵀQu in the objective is a sum of squares."""
    program, number = reading.program, sum(map(len, reading.costs))
    for node in program.open_nodes:
        if isinstance(node, QuadraticAtom) and program.linear[node.columns].any():
            base = node.arguments[0].after(node.root)
            weights, numbers = np.full(len(base), program.linear[node.columns[0]]), number + np.arange(len(base))
            cost, number = Cost(node.source, weights, Function(base, Curve.huber(np.inf)), numbers), number + len(base)
            program = replace(program.without_price(node.columns), costs=[*program.costs, cost])
    return program


def _tilted(program: ParsedProblem) -> tuple[ParsedProblem, Vector]:
    """With the linear term as a part of the losses, if it is one: |r|/2 + (τ − ½)r is the pinball loss.

    Also what that adds to each slope.
    """
    tilts = np.zeros(1 + max((cost.numbers.max() for cost in program.costs), default=0))
    costs = [cost for cost in program.costs if cost.function.power == 1]
    if not (costs and program.linear.any()):
        return program, tilts
    gradients = np.array([cost.base.gradient(cost.weights, program.width) for cost in costs])
    sizes = np.array([abs(cost.base).gradient(cost.weights, program.width) for cost in costs])
    units = np.where(sizes.any(axis=0), sizes.sum(axis=0), 1.0)
    slopes = np.linalg.lstsq((gradients / units).T, program.linear / units)[0]
    slopes[np.abs(slopes) <= _CANCELS * np.abs(slopes).max()] = 0
    if not (np.abs(slopes @ gradients - program.linear) <= _CANCELS * (np.abs(slopes) @ sizes)).all():
        return program, tilts
    tilted, constant = {}, program.constant
    for cost, slope in zip(costs, slopes, strict=True):
        tilted[cost] = replace(cost, function=Function(cost.base, cost.function.curve + Curve.line(slope, 0)))
        constant, tilts[cost.numbers] = constant - slope * (cost.weights @ cost.base.constant), slope * cost.weights
    costs = [tilted.get(cost, cost) for cost in program.costs]
    return replace(program, linear=0 * program.linear, constant=constant, costs=costs), tilts


def _epigraphs(program: ParsedProblem) -> list[ConstraintRows]:
    """An open maximum is exactly these constraints."""
    return [
        ConstraintRows(rows + -Affine.of_columns(node.columns[owners]), np.full(len(rows), -1))
        for node in program.open_nodes
        if isinstance(node, Maximum)
        for rows, owners in node.bounds
    ]


def _free(reading: Reading, split: Split, rows: list[ConstraintRows]) -> Indices:
    """The unknowns that are in the terms alone."""
    is_tied = (split.l1 > 0) | (split.l2 > 0) | (split.linear != 0)
    program = reading.program
    is_tied[union([program.inside_nodes, *(node.columns for node in program.open_nodes)])] = True
    for each in rows:
        is_tied[each.excess.columns] = True
    return reading.unknowns[~is_tied[reading.unknowns]]


def _require_margin(reading: Reading, rows: list[ConstraintRows]) -> None:
    """Without a loss, it is an SVM only if it asks rows for a margin, and minds the size of w."""
    nodes = reading.program.open_nodes
    asks = any((each.excess.constant > 0).any() for each in _margin_rows(rows))
    for node in nodes:
        is_size = (
            not isinstance(node, Applied)
            or isinstance(node, LossAtom | QuadraticAtom)
            or isinstance(node.source, cp.Pnorm)
        )
        if not (asks or is_size or any(u.uses(other.columns) for u in node.arguments for other in nodes)):
            raise refusal(node.source, "it has no loss that is a hinge, a tube or a power")
    if not reading.program.nodes:
        raise refusal(reading.script.cost, "it is a linear program, with neither a loss nor a penalty")
    if not _margin_rows(rows):
        raise refusal(reading.script.cost, "it has no loss, and no constraint that asks a row for a margin")


def _margin_rows(rows: list[ConstraintRows]) -> list[ConstraintRows]:
    """The inequalities, without the mere bounds on single unknowns: unless there is only one unknown."""
    blocks = [each for each in rows if not each.is_equality and each.excess.parts]
    if len(union(each.excess.columns for each in blocks)) == 1:
        return blocks
    masks = [np.diff(each.excess.nonzeros(each.excess.columns).indptr) > 1 for each in blocks]
    return [each.where(mask) for each, mask in zip(blocks, masks, strict=True) if mask.any()]


def _hard_margin(
    reading: Reading, split: Split, rows: list[ConstraintRows]
) -> tuple[Pieces, list[ConstraintRows]] | None:
    """The rows that ask for a positive margin, as terms without slack, and the other rows. It needs ½‖w‖²."""
    free = _free(reading, split, [])
    if split.l1.any() or split.linear.any() or len(free) > 1 or reading.program.open_nodes:
        return None
    margins, others = [], []
    for each in rows:
        has_offset = np.diff(each.excess.nonzeros(free).indptr) > 0
        is_margin = (each.excess.at(split.centre) > 0) & (has_offset | (len(free) == 0)) & (not each.is_equality)
        if (has_offset & ~is_margin).any():
            return None
        margins += [each.where(is_margin)] if is_margin.any() else []
        others += [] if is_margin.all() else [each.where(~is_margin)]
    pieces = _as_terms(reading, margins, np.inf)
    return (pieces, others) if margins and (len(free) == 0 or pieces.offset_among(free) is not None) else None


def _as_hinges(reading: Reading, split: Split, rows: list[ConstraintRows]) -> Pieces:
    """Other hard margins stay constraints. A hinge on each changes nothing, and gives the standard form its terms."""
    return _as_terms(reading, _margin_rows(rows), _penalty(split, reading.unknowns)[0])


def _as_terms(reading: Reading, rows: list[ConstraintRows], cost: float) -> Pieces:
    return Pieces.of(
        [Cost(None, np.full(len(each), cost), Function(each.excess, _HINGE), each.numbers) for each in rows]
    )


def _penalty(split: Split, columns: Indices) -> tuple[float, Vector, Penalty]:
    """The objective's factor and the weights' scales that bring it nearest to ½‖w‖², and what it then is."""
    l1, l2, linear = split.l1[columns], split.l2[columns], split.linear[columns]
    factor, scales = float(l2.max() or l1.max() or 1.0), np.ones(len(columns))
    if l2.all() and not l1.any():
        scales, l2 = np.sqrt(factor / l2), np.full(len(columns), factor)
    parts = [once_if_uniform(part / factor) for part in (l1, l2, linear * scales)]
    return factor, scales, Penalty(*(float(part[0]) if len(part) == 1 else part for part in parts))


def _constraints(reading: Reading, rows: list[ConstraintRows], coordinates: Coordinates) -> tuple[Constraints, Indices]:
    """In the order of the script's constraints, and the rows' numbers."""
    if not rows:
        return Constraints.none(len(coordinates.columns)), np.zeros(0, np.intp)
    matrices, constants = zip(*(coordinates.in_w(each.excess) for each in rows), strict=True)
    A, h = sparse.vstack([*map(sparse.csr_array, matrices)], format="csr"), 0.0 - np.concatenate(constants)
    A.eliminate_zeros()
    numbers = np.concatenate([each.numbers for each in rows])
    equality = np.concatenate([np.full(len(each), each.is_equality) for each in rows])
    owners = np.full(len(numbers), len(reading.script.constraints))
    owners[numbers >= 0] = reading.constraint_of(numbers[numbers >= 0])
    order, (labels, sizes) = np.argsort(owners, kind="stable"), np.unique(owners, return_counts=True)
    shapes = tuple((int(size),) for size in sizes)
    return Constraints(A[order], h[order], equality[order], shapes, labels=tuple(labels.tolist())), numbers[order]
