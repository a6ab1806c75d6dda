"""Walking, copying, evaluating and printing CVXPY's expression trees.

Variables, atoms and constraints are told apart as Python objects, and never by CVXPY's `id`. That number is unique
only within one process, so the parts of an unpickled problem can share it with anything that is made later.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from svm_cvx.base.arrays import Vector, dense
from svm_cvx.base.cvxpy_internals import PARTIAL_PROBLEM, hold, is_perspective, with_leaves_replaced
from svm_cvx.base.errors import InputError, UnsupportedError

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
    r"\bquad_over_lin\(((?:[^(),]|\([^()]*\))+), 1\.0\)": r"sum_squares(\1)",
}


def flat(value: Any) -> Vector:
    """The entries column by column, which is CVXPY's order."""
    return np.asarray(dense(value), complex if np.iscomplexobj(value) else float).ravel(order="F")


def numbers_of(constant: cp.Expression) -> Any:
    """The value of a constant, which must be finite."""
    value = constant.value if sparse.issparse(constant.value) else np.asarray(constant.value)
    stored: Any = value.data if sparse.issparse(value) else value
    if stored.size and not np.isfinite([stored.min(), stored.max()]).all():
        raise InputError(f"The constant {spelled(constant)} holds NaN or inf. Drop or fill in those entries.")
    return value


def within(expression: Any) -> Iterator[Any]:
    """The expression and all its parts, outer ones first."""
    pending = [expression]
    while pending:
        yield (part := pending.pop())
        if type(part) is not PARTIAL_PROBLEM:  # its argument is a whole problem
            pending += reversed(part.args)


def rebuilt(expression: Any, change: Callable[[Any], Any]) -> Any:
    """The expression with each part changed, inner ones first. What stays as it is, is not copied."""
    if type(expression) is PARTIAL_PROBLEM:
        return change(expression)
    if is_perspective(expression):  # its function is none of its arguments
        parts = (expression.f, expression.args[0], expression.f_recession)
        return change(cp.perspective(*(None if part is None else rebuilt(part, change) for part in parts)))
    args = [rebuilt(argument, change) for argument in expression.args]
    is_same = all(new is old for new, old in zip(args, expression.args, strict=True))
    return change(expression if is_same else expression.copy(args))


def on_variables(expression: Any, others: Mapping[cp.Variable, cp.Expression]) -> Any:
    """The expression with each variable replaced."""
    return rebuilt(expression, lambda part: others[part] if isinstance(part, cp.Variable) else part)


def values_at(expressions: list[cp.Expression], point: Mapping[Any, Any]) -> list[Vector]:
    """CVXPY's own values of the expressions, flattened, where their variables and parameters are as in `point`."""
    return Evaluator(expressions, point)(point)


class Evaluator:
    """`values_at` for many points, with the parameters held as in `leaves`.

    CVXPY evaluates copies, so nothing is written to the user's variables. Copying takes longer than evaluating, so
    the copies are kept. A thread that finds none idle makes its own.
    """

    def __init__(self, expressions: list[cp.Expression], leaves: Mapping[Any, Any]) -> None:
        self._expressions = expressions
        self._leaves = leaves
        self._idle: list[tuple[dict[Any, cp.Variable], list[cp.Expression]]] = []

    def __call__(self, point: Mapping[Any, Any]) -> list[Vector]:
        try:
            variables, copies = self._idle.pop()
        except IndexError:
            variables, copies = self._copied()
        for leaf, variable in variables.items():
            hold(variable, np.reshape(point[leaf], leaf.shape, order="F"))
        with np.errstate(all="ignore"):
            values = [_value_of(copy) for copy in copies]
        self._idle.append((variables, copies))
        return values

    def _copied(self) -> tuple[dict[Any, cp.Variable], list[cp.Expression]]:
        variables = {leaf: _unconstrained(leaf) for leaf in self._leaves if not isinstance(leaf, cp.Parameter)}
        constants = {leaf: cp.Constant(value) for leaf, value in self._leaves.items() if leaf not in variables}
        return variables, with_leaves_replaced(self._expressions, variables | constants)


def _unconstrained(variable: cp.Variable) -> cp.Variable:
    """A new variable that can hold any value of this one's shape and type, whatever its sign or bounds."""
    if variable.is_complex():
        return cp.Variable(variable.shape, complex=True)
    return cp.Variable(variable.shape, symmetric=variable.ndim == 2 and variable.is_symmetric())


def _value_of(expression: cp.Expression) -> Vector:
    try:
        return flat(expression.value)
    except np.linalg.LinAlgError:  # an atom of a matrix, at one that is singular or not finite
        return np.full(expression.size, np.nan)


def excess_of(constraint: cp.Constraint) -> cp.Expression:
    """The expression that a user's constraint holds to ≤ 0, or to 0. That of a cone is for evaluation only."""
    if isinstance(constraint, cp.SOC):
        bound, x = constraint.args
        return cp.pnorm(x, 2, axis=constraint.axis if x.ndim == 2 else None) - bound
    if isinstance(constraint, cp.PSD):
        return cp.lambda_max(-(constraint.expr + constraint.expr.T) / 2)
    if isinstance(constraint, cp.ExpCone):
        x, y, z = constraint.args
        positive_y = cp.maximum(y, np.finfo(float).tiny)
        # Near y = 0 only the second form is well conditioned, and near z = 0 only the first.
        forms = cp.multiply(positive_y, cp.exp(x / positive_y)) - z, x + cp.rel_entr(positive_y, cp.pos(z))
        return cp.maximum(cp.minimum(*forms), -y, -z)
    if isinstance(constraint, cp.PowCone3D):
        x, y, z = constraint.args
        alpha = constraint.alpha.value
        mean = cp.exp(cp.multiply(alpha, cp.log(cp.pos(x))) + cp.multiply(1 - alpha, cp.log(cp.pos(y))))
        return cp.maximum(cp.abs(z) - mean, -x, -y)
    if isinstance(constraint, cp.PowConeND):
        W, z = constraint.args
        axis = constraint.axis if W.ndim == 2 else None
        mean = cp.exp(cp.sum(cp.multiply(constraint.alpha.value, cp.log(cp.pos(W))), axis))
        return cp.maximum(cp.abs(z) - mean, -cp.min(W, axis))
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
    return UnsupportedError(f"This problem cannot be certified: {reason}. The term at fault is {spelled(term)}")


class Unreadable(UnsupportedError):
    """The standard form cannot hold this problem, which therefore goes to a conic solver. The message says why."""
