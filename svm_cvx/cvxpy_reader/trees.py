"""Walking, copying, evaluating and printing CVXPY's expression trees.

Variables, atoms and constraints are told apart as Python objects, and never by CVXPY's `id`. That number is unique
only within one process, so the parts of an unpickled problem can share it with anything that is made later.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import cvxpy as cp
import numpy as np

from svm_cvx.base.arrays import Vector, dense
from svm_cvx.base.cvxpy_internals import variable_holding, with_leaves_replaced
from svm_cvx.base.errors import UnsupportedError

_LONGEST_TEXT = 120  # letters of an expression
_NUMBERS_SHOWN = 3  # a larger constant is shown by its shape
_CLUTTER = {
    r"Promote\(((?:[^(),]|\([^()]*\))+), \([\d, ]+\)\)": r"\1",
    r", None, False\)": ")",
    r"\+ -": "− ",
    r"\bSum\(": "sum(",
    r"\bPnorm(Approx)?\(": "norm(",
    r"\bPower(Approx)?\(": "power(",
    r"\bHuberAtom\(": "huber(",
    r"\bQuadForm\(": "quad_form(",
}


def flat(value: Any) -> Vector:
    """The entries column by column, which is CVXPY's order."""
    return np.asarray(dense(value), np.float64).ravel(order="F")


def within(expression: Any) -> Iterator[Any]:
    """The expression and all its parts, outer ones first."""
    pending = [expression]
    while pending:
        yield (part := pending.pop())
        pending += reversed(part.args)


def rebuilt(expression: Any, change: Callable[[Any], Any]) -> Any:
    """The expression with each part changed, inner ones first. What stays as it is, is not copied."""
    args = [rebuilt(argument, change) for argument in expression.args]
    is_same = all(new is old for new, old in zip(args, expression.args, strict=True))
    return change(expression if is_same else expression.copy(args))


def on_variables(expression: Any, others: Mapping[cp.Variable, cp.Expression]) -> Any:
    """The expression with each variable replaced."""
    return rebuilt(expression, lambda part: others[part] if isinstance(part, cp.Variable) else part)


def values_at(expressions: list[cp.Expression], point: Mapping[Any, Any]) -> list[Vector]:
    """CVXPY's own values of the expressions, flattened, where their variables and parameters are as in `point`.

    CVXPY evaluates copies, so nothing is written to the user's variables, and threads cannot disturb each other.
    """
    copies = {}
    for leaf, value in point.items():
        if isinstance(leaf, cp.Parameter):
            copies[leaf] = cp.Constant(value)
        else:
            copies[leaf] = variable_holding(np.reshape(value, leaf.shape, order="F"))
    with np.errstate(all="ignore"):
        return [flat(copy.value) for copy in with_leaves_replaced(expressions, copies)]


def excess_of(constraint: cp.Constraint) -> cp.Expression:
    """The expression that a user's constraint holds to ≤ 0, or to 0."""
    if isinstance(constraint, cp.SOC):
        bound, x = constraint.args
        return cp.pnorm(x, 2, axis=constraint.axis if x.ndim == 2 else None) - bound
    return -constraint.expr if isinstance(constraint, cp.constraints.NonNeg) else constraint.expr


def is_never_negative(expression: cp.Expression) -> bool:
    """Whether it is ≥ 0 at every point. A variable's declared sign does not count, since a point may violate it."""
    variables = expression.variables() if expression.is_nonneg() else []
    if any(v.is_nonneg() or v.is_nonpos() for v in variables):
        expression = on_variables(expression, {v: cp.Variable(v.shape) for v in variables})
    return bool(expression.is_nonneg())


def spelled(expression: Any) -> str:
    """The expression on one line, with arrays by their shapes."""

    def by_shape(part: Any) -> Any:
        is_array = isinstance(part, cp.Constant) and part.size > _NUMBERS_SHOWN
        return cp.Constant(part.value, name=f"[{'×'.join(map(str, part.shape))}]") if is_array else part

    text = " ".join(str(rebuilt(expression, by_shape)).split())
    for clutter, instead in _CLUTTER.items():
        text = re.sub(clutter, instead, text)
    return text if len(text) <= _LONGEST_TEXT else text[: _LONGEST_TEXT - 1] + "…"


def refusal(term: Any, reason: str) -> UnsupportedError:
    return UnsupportedError(f"This problem cannot be read as an SVM: {reason}. The term at fault is {spelled(term)}")
