"""The construction of a `PrimalTranslation` from a `Reading`: the offset, weights, terms, penalty and constraints.

For example, `2 * sum_squares(w) + 8 * sum(pos(1 - multiply(y, X @ w + b)))` becomes 4·P, where P is the standard form's
objective ½‖w‖² + 2·Σ max(1 − yᵢ(w·xᵢ + b), 0). The 4 is the translation's `factor`. The unknown b is the offset,
because it has no penalty and is in every term.

A problem that has no loss is read as a hard margin, whose terms come from its constraints.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from svm_cvx.base.arrays import Indices, Vector, squared_norms
from svm_cvx.cvxpy_reader.affine import Affine, sole_coefficients, union
from svm_cvx.cvxpy_reader.curves import Curve, once_if_uniform
from svm_cvx.cvxpy_reader.functions import Function
from svm_cvx.cvxpy_reader.nodes import QuadraticAtom, semidefinite_factor
from svm_cvx.cvxpy_reader.parsed_problem import ConstraintBlock, Cost, ParsedProblem
from svm_cvx.cvxpy_reader.penalties import Split
from svm_cvx.cvxpy_reader.pieces import Coordinates, Pieces
from svm_cvx.cvxpy_reader.primal import PrimalTranslation, has_too_many_free_weights
from svm_cvx.cvxpy_reader.reading import Reading
from svm_cvx.cvxpy_reader.translation import notation, target_size
from svm_cvx.cvxpy_reader.trees import Unreadable, as_text
from svm_cvx.standard.constraints import Constraints
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.offsets import offsets_for
from svm_cvx.standard.penalty import Penalty

# The rounding error of a sum whose terms are added in another order, relative to the sum of their magnitudes.
_SUM_TOL = 1e-13
_MAX_ROWS_PER_SLACK = 2  # the rows of the losses that one slack can be in: one for each side of a tube
_HINGE = Curve.line(1, 0).maximum(Curve.line(0, 0))


def as_primal(reading: Reading) -> PrimalTranslation:
    """Return the translation of the problem as a primal, or raise `Unreadable` if it is no SVM."""
    parsed, added_slopes = _with_linear_term_in_losses(_with_factored_quadratics(reading))
    reading = replace(reading, parsed=parsed)
    split = Split.of(parsed)
    rows = parsed.rows
    pieces = Pieces.of(split.losses)
    has_losses = len(pieces) > 0
    if not has_losses:
        _require_penalty_and_margin(split, rows)
        hard_margin = _hard_margin(reading, split, rows)
        if hard_margin is None:
            pieces = _as_hinges(reading, split, rows)
        else:
            pieces, rows = hard_margin
    _require_no_slacks_left(reading, pieces)
    offset = pieces.offset_among(_offset_candidates(reading, split, rows))
    columns = reading.unknowns[reading.unknowns != offset]
    if len(columns) == 0:  # the standard form needs a weight, so a lone unknown is not taken as the offset
        columns = reading.unknowns
        offset = None
    factor, scales, penalty = _penalty(split, columns)
    coordinates = Coordinates(columns, offset, split.centre, scales, pieces.orientation(offset))
    pieces, sample, loss = pieces.to_sample(coordinates, factor)
    constraints, numbers = _constraints(reading, rows, coordinates)
    residual_scale = target_size(sample.terms, offset is not None)
    if not residual_scale:
        # All targets are 0. Use the score that a term with an α of typical size gives to its own row.
        residual_scale = float(squared_norms(sample.X).mean() * loss.alpha_scale) or 1.0
    offsets = offsets_for(offset is not None)
    form = StandardForm(sample, loss, offsets, penalty, constraints, residual_scale, notation(sample.terms, loss))
    constant = split.constant + float(split.linear @ split.centre)
    return PrimalTranslation(
        reading, form, factor, constant, split, pieces, coordinates, numbers, added_slopes, has_losses
    )


def _with_factored_quadratics(reading: Reading) -> ParsedProblem:
    """Return the parsed problem with each uᵀQu in its objective written as a sum of squares."""
    parsed = reading.parsed
    number = sum(map(len, reading.costs))
    rows = sum(map(len, parsed.costs)) + sum(map(len, parsed.rows))
    for node in parsed.unrecognised_atoms:
        assert isinstance(node, QuadraticAtom)
        if has_too_many_free_weights(len(node.u), rows):
            raise Unreadable(
                f"the matrix of {as_text(node.source)} is as large as a kernel's, but the problem is no kernel SVM"
            )
        argument = node.u.left_multiplied(semidefinite_factor(node.Q, node.source))
        weight = parsed.linear[node.columns[0]]
        parsed = with_squares(parsed.without_linear_term(node.columns), node.source, weight, argument, number)
        number += len(argument)
    return parsed


def with_squares(parsed: ParsedProblem, source: Any, weight: float, argument: Affine, number: int) -> ParsedProblem:
    """Return the parsed problem plus weight·‖argument‖². The rows of the new cost are numbered from `number`."""
    function = Function(argument, Curve.huber(np.inf))
    cost = Cost(source, np.full(len(argument), weight), function, number + np.arange(len(argument)))
    return replace(parsed, costs=[*parsed.costs, cost])


def _with_linear_term_in_losses(parsed: ParsedProblem) -> tuple[ParsedProblem, Vector]:
    """Move the objective's linear term into the losses, if it is a combination of their arguments.

    For example, |r|/2 + (τ − ½)r is the pinball loss. Return the new problem, and what was added to each slope.
    """
    added_slopes = np.zeros(1 + max((cost.numbers.max() for cost in parsed.costs), default=0))
    costs = [cost for cost in parsed.costs if cost.function.power == 1]
    # A linear term with a single coefficient belongs to a variable such as the tube's width ε.
    if not costs or np.count_nonzero(parsed.linear) < 2:
        return parsed, added_slopes
    gradients = np.array([cost.argument.gradient(cost.weights, parsed.width) for cost in costs])
    sizes = np.array([abs(cost.argument).gradient(cost.weights, parsed.width) for cost in costs])
    column_scales = np.where(sizes.any(axis=0), sizes.sum(axis=0), 1.0)
    # Find one slope for each cost such that Σ slope·gradient is the linear term. Give up if there is a residual.
    slopes = np.linalg.lstsq((gradients / column_scales).T, parsed.linear / column_scales)[0]
    slopes[np.abs(slopes) <= _SUM_TOL * np.abs(slopes).max()] = 0
    if not (np.abs(slopes @ gradients - parsed.linear) <= _SUM_TOL * (np.abs(slopes) @ sizes)).all():
        return parsed, added_slopes
    with_slope = {}
    constant = parsed.constant
    for cost, slope in zip(costs, slopes, strict=True):
        with_slope[cost] = replace(cost, function=Function(cost.argument, cost.function.curve + Curve.line(slope, 0)))
        constant = constant - slope * (cost.weights @ cost.argument.constant)
        added_slopes[cost.numbers] = slope * cost.weights
    costs = [with_slope.get(cost, cost) for cost in parsed.costs]
    return replace(parsed, linear=0 * parsed.linear, constant=constant, costs=costs), added_slopes


def _offset_candidates(reading: Reading, split: Split, rows: list[ConstraintBlock]) -> Indices:
    """Return the unknowns that have no penalty or linear term, and are in none of these constraints."""
    is_excluded = (split.l1 > 0) | (split.l2 > 0) | (split.linear != 0)
    for each in rows:
        is_excluded[each.excess.columns] = True
    return reading.unknowns[~is_excluded[reading.unknowns]]


def _require_penalty_and_margin(split: Split, rows: list[ConstraintBlock]) -> None:
    """Raise `Unreadable` unless this problem without a loss has a penalty and margin constraints."""
    if not split.penalties:
        raise Unreadable("it has neither a loss nor a penalty")
    if not _margin_rows(rows):
        raise Unreadable("it has no loss, and no constraint that asks a row for a margin")


def _require_no_slacks_left(reading: Reading, pieces: Pieces) -> None:
    """Raise `Unreadable` if a variable looks like a slack but was not eliminated.

    Such a variable would count as one more feature for each row, and would be returned as a part of w.
    """
    vectors = {v: c for v, c in reading.fixed_problem.columns.items() if len(c) > 1 and c[0] in reading.unknowns}
    if len(vectors) < 2:
        return
    for variable, columns in vectors.items():
        matrix = sparse.vstack([loss.argument.nonzeros(columns) for loss in pieces.losses], format="csr")
        most_rows = np.bincount(matrix.indices, minlength=1).max()
        if most_rows <= _MAX_ROWS_PER_SLACK and sole_coefficients(matrix) is not None:
            raise Unreadable(f"the variable {variable.name()} looks like a slack, but could not be folded into a loss")


def _margin_rows(rows: list[ConstraintBlock]) -> list[ConstraintBlock]:
    """Return the inequalities that involve several unknowns, or all of them if together they have only one."""
    blocks = [each for each in rows if not each.is_equality and each.excess.parts]
    if len(union(each.excess.columns for each in blocks)) == 1:
        return blocks
    masks = [np.diff(each.excess.nonzeros(each.excess.columns).indptr) > 1 for each in blocks]
    return [each.where(mask) for each, mask in zip(blocks, masks, strict=True) if mask.any()]


def _hard_margin(
    reading: Reading, split: Split, rows: list[ConstraintBlock]
) -> tuple[Pieces, list[ConstraintBlock]] | None:
    """Return the margin constraints as terms that allow no slack, and the remaining constraints.

    A margin constraint is an inequality that w = 0 and b = 0 violate, and that contains the offset if there is one.
    Return None if the problem does not fit the standard form's hard margin, which needs the penalty ½‖w‖² and an offset
    that is in no other constraint.
    """
    candidates = _offset_candidates(reading, split, [])
    if split.l1.any() or split.linear.any() or len(candidates) > 1:
        return None
    margins = []
    others = []
    for block in rows:
        has_offset = np.diff(block.excess.nonzeros(candidates).indptr) > 0
        is_violated_at_zero = block.excess.at(split.centre) > 0
        is_margin = is_violated_at_zero & (has_offset | (len(candidates) == 0)) & (not block.is_equality)
        if (has_offset & ~is_margin).any():
            return None
        if is_margin.any():
            margins.append(block.where(is_margin))
        if not is_margin.all():
            others.append(block.where(~is_margin))
    pieces = _as_terms(margins, np.inf)
    if not margins or (len(candidates) > 0 and pieces.offset_among(candidates) is None):
        return None
    return pieces, others


def _as_hinges(reading: Reading, split: Split, rows: list[ConstraintBlock]) -> Pieces:
    """Return a hinge for each margin constraint, for a hard margin that `_hard_margin` does not accept.

    The standard form needs terms. The constraints stay in the problem, so the hinges are 0 at every feasible point and
    do not change the optimum.
    """
    factor, _, _ = _penalty(split, reading.unknowns)
    return _as_terms(_margin_rows(rows), factor)


def _as_terms(rows: list[ConstraintBlock], cost: float) -> Pieces:
    """Return the pieces of cost·Σ max(excess, 0) over these constraints."""
    return Pieces.of(
        [Cost(None, np.full(len(each), cost), Function(each.excess, _HINGE), each.numbers) for each in rows]
    )


def _penalty(split: Split, columns: Indices) -> tuple[float, Vector, Penalty]:
    """Return the factor of the objective and the scales of the weights that bring the penalty nearest to ½‖w‖².

    The third result is the penalty in those units.
    """
    l1 = split.l1[columns]
    l2 = split.l2[columns]
    linear = split.linear[columns]
    factor = float(l2.max() or l1.max() or 1.0)
    scales = np.ones(len(columns))
    if l2.all() and not l1.any():
        scales = np.sqrt(factor / l2)
        l2 = np.full(len(columns), factor)
    parts = [once_if_uniform(part / factor) for part in (l1, l2, linear * scales)]
    return factor, scales, Penalty(*(float(part[0]) if len(part) == 1 else part for part in parts))


def _constraints(
    reading: Reading, rows: list[ConstraintBlock], coordinates: Coordinates
) -> tuple[Constraints, Indices]:
    """Return the standard form's constraints, in the order of the CVXPY problem's, and the numbers of their rows."""
    if not rows:
        return Constraints.none(len(coordinates.columns)), np.zeros(0, np.intp)
    matrices, constants = zip(*(coordinates.in_w(each.excess) for each in rows), strict=True)
    A = sparse.vstack([*map(sparse.csr_array, matrices)], format="csr")
    h = 0.0 - np.concatenate(constants)  # unlike a negation, this gives no −0.0
    A.eliminate_zeros()
    numbers = np.concatenate([each.numbers for each in rows])
    equality = np.concatenate([np.full(len(each), each.is_equality) for each in rows])
    constraint_indices = reading.constraint_of(numbers)
    order = np.argsort(constraint_indices, kind="stable")
    labels, sizes = np.unique(constraint_indices, return_counts=True)
    shapes = tuple((int(size),) for size in sizes)
    constraints = Constraints(A[order], h[order], equality[order], shapes, labels=tuple(labels.tolist()))
    return constraints, numbers[order]
