"""The table that `print(form)` shows for a user's model: its route, and what each part of it was read as.

For example, the term `sum(pos(1 - multiply(y, X @ w + b)))` on 100 rows gives a line with the part "loss", the reading
"hinge, on 100 rows", and the text of that expression.
"""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from svm_cvx.base.arrays import Indices
from svm_cvx.base.tables import Table
from svm_cvx.conic.program import ConeProgram
from svm_cvx.cvxpy_reader.curves import Piece
from svm_cvx.cvxpy_reader.matrix_penalty import MatrixTranslation
from svm_cvx.cvxpy_reader.parsed_problem import Cost
from svm_cvx.cvxpy_reader.penalties import as_l1_and_l2
from svm_cvx.cvxpy_reader.primal import PrimalTranslation
from svm_cvx.cvxpy_reader.slacks import Slack
from svm_cvx.cvxpy_reader.translation import Translation
from svm_cvx.cvxpy_reader.trees import as_text
from svm_cvx.own_models.fixed_model import FixedModel

Line = tuple[str, str, str]  # the kind of part, what it was read as, and its text in the CVXPY problem

_MOST_ALIKE = 3  # the most lines, or names, of one kind that are shown; a loop can make thousands


def described(title: str, model: FixedModel) -> Table:
    """Return the table for this model: its parts on the native route, or its cones on the conic route."""
    if model.why_conic is None:
        route = "Route: native. All of it is recognised, so the package's own solvers take it."
        return Table(title, ("part", "read as", "in the problem"), _recognised(model.require_translation()), [route])
    route = f"Route: conic, since {model.why_conic}. A conic solver takes it, and its multipliers bound the optimum."
    return Table(title, ("part", "of the cone program"), _cone_program(model.cone_form.program), [route])


def _cone_program(program: ConeProgram) -> list[tuple[str, str]]:
    objective = "quadratic" if program.Q.count_nonzero() else "linear"
    lines = [("objective", f"{objective}, in {_count(len(program.c), 'unknown')}")]
    return lines + [("constraints", f"{cone.name}: {len(cone.sizes):,}") for cone in program.cones]


def _recognised(translation: Translation) -> list[Line]:
    """Return the lines for a problem on the native route. Repeats of one kind are summarised as "and n more"."""
    lines = list(_of_primal(translation) if isinstance(translation, PrimalTranslation) else _of_dual(translation))
    for auxiliary in translation.reading.auxiliaries:
        meaning = "slack, folded into its loss" if isinstance(auxiliary, Slack) else "defined by an equality"
        lines.append(("variable", meaning, _variable_names(translation, auxiliary.columns)))
    counts = Counter[tuple[str, str]]()
    shown = []
    for line in lines:
        counts[line[:2]] += 1
        if counts[line[:2]] <= _MOST_ALIKE:
            shown.append(line)
    shown += [(*kind, f"and {count - _MOST_ALIKE:,} more") for kind, count in counts.items() if count > _MOST_ALIKE]
    return shown


def _of_primal(primal: PrimalTranslation) -> Iterator[Line]:
    split = primal.split
    form = primal.form
    for cost in split.penalties:
        even = as_l1_and_l2(cost)
        assert even is not None
        kinds = [name for name, sizes in zip(("L1", "ridge"), even[1:], strict=True) if sizes.any()]
        meaning = f"{' and '.join(kinds)}, on {_count(len(cost), 'weight')}"
        if isinstance(primal, MatrixTranslation):
            meaning = "a quadratic form" if form.sample.is_linear else "the squared norm in a kernel's space"
        yield "penalty", meaning, as_text(cost.source)
    for cost in split.losses:
        yield "loss", f"{_loss_name(cost)}, on {_count(len(cost), 'row')}", as_text(cost.source)
    if not form.loss.allows_slack:
        yield "margin", f"hard, on {_count(len(form.sample), 'row')}", ""
    if names := _variable_names(primal, np.flatnonzero(split.linear)):
        yield "term", "linear", names
    if primal.coordinates.offset is not None:
        yield "offset", "free", _variable_names(primal, np.array([primal.coordinates.offset]))
    fixed_problem = primal.reading.fixed_problem
    for place, rows in Counter(primal.reading.constraint_of(primal.row_numbers).tolist()).items():
        yield "constraint", _count(rows, "row"), as_text(fixed_problem.constraints[place])


def _of_dual(dual: Translation) -> Iterator[Line]:
    form = dual.form
    rows, features = form.sample.X.shape
    data = _count(features, "feature") if form.sample.is_linear else "their kernel matrix"
    yield "dual", f"of {_count(rows, 'row')}, with {data}", _variable_names(dual, dual.reading.unknowns)
    if not form.loss.allows_slack:
        loss = "a hard margin"
    elif form.loss.has_box:
        loss = "a hinge"
    else:
        loss = "a curved loss"
    sides = ", on either side" if form.has_tube else ""
    yield "bounds", f"the conjugate of {loss}{sides}", ""
    if form.offsets.has_b:
        yield "sum", "the offset", ""
    if form.offsets.has_epsilon:
        yield "sum", "the tube's width" if form.has_tube else "the margin ρ", ""


def _loss_name(cost: Cost) -> str:
    """Return the loss in words, such as "squared hinge on either side"."""
    pieces = cost.function.decomposed.pieces
    rising = [_piece_name(piece) for piece in pieces if piece.direction == 1]
    falling = [_piece_name(piece) for piece in pieces if piece.direction == -1]
    if rising and rising == falling:
        return " + ".join(rising) + " on either side"
    return " + ".join(rising + falling) or "a line"


def _piece_name(piece: Piece) -> str:
    if np.any(piece.huber_threshold < np.inf):
        return "Huberised hinge"
    return {1.0: "hinge", 2.0: "squared hinge"}.get(piece.exponent, f"hinge to the power {piece.exponent:g}")


def _variable_names(translation: Translation, columns: Indices) -> str:
    """Return the names of the variables that have any of these columns."""
    fixed_problem = translation.reading.fixed_problem
    names = [
        variable.name()
        for variable in fixed_problem.variables
        if np.isin(fixed_problem.columns[variable], columns).any()
    ]
    return ", ".join(names[:_MOST_ALIKE]) + (", …" if len(names) > _MOST_ALIKE else "")


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "s")
