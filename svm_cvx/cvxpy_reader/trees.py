"""Utilities that walk, copy, evaluate and print CVXPY's expression trees.

A *part* is any node of such a tree: a constraint, an atom, a variable, a parameter or a constant.

Parts are told apart as Python objects, and never by CVXPY's `id`. That number is unique only within one process, so a
part of an unpickled problem can have the same id as one that is made later.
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

_LONGEST_TEXT = 120  # an expression in a message is cut to this many characters
_NUMBERS_SHOWN = 3  # a constant with more entries is shown by its shape
# Patterns in CVXPY's text of an expression, and the replacements that bring it closer to what the user typed.
_TEXT_REPLACEMENTS = {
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
    """Return the entries as a vector, column by column, which is CVXPY's order."""
    return np.asarray(dense(value), complex if np.iscomplexobj(value) else float).ravel(order="F")


def finite_value(constant: cp.Expression) -> Any:
    """Return the value of a constant, or raise `InputError` if it is not finite."""
    value = constant.value if sparse.issparse(constant.value) else np.asarray(constant.value)
    stored: Any = value.data if sparse.issparse(value) else value
    if stored.size and not np.isfinite([stored.min(), stored.max()]).all():
        raise InputError(f"The constant {as_text(constant)} holds NaN or inf. Drop or fill in those entries.")
    return value


def parts_of(expression: Any) -> Iterator[Any]:
    """Yield the expression and all its parts, outer ones first."""
    pending = [expression]
    while pending:
        part = pending.pop()
        yield part
        if type(part) is not PARTIAL_PROBLEM:  # the argument of `partial_optimize` is a whole problem
            pending += reversed(part.args)


def rebuilt(expression: Any, change: Callable[[Any], Any]) -> Any:
    """Return the expression with `change` applied to each part, inner ones first. Unchanged parts are not copied."""
    if type(expression) is PARTIAL_PROBLEM:
        return change(expression)
    if is_perspective(expression):  # a perspective keeps its function outside its `args`
        parts = (expression.f, expression.args[0], expression.f_recession)
        return change(cp.perspective(*(None if part is None else rebuilt(part, change) for part in parts)))
    args = [rebuilt(argument, change) for argument in expression.args]
    is_same = all(new is old for new, old in zip(args, expression.args, strict=True))
    return change(expression if is_same else expression.copy(args))


def with_variables_replaced(expression: Any, replacements: Mapping[cp.Variable, cp.Expression]) -> Any:
    """Return the expression with each variable replaced by its entry in `replacements`."""
    return rebuilt(expression, lambda part: replacements[part] if isinstance(part, cp.Variable) else part)


def values_at(expressions: list[cp.Expression], point: Mapping[Any, Any]) -> list[Vector]:
    """Return CVXPY's own values of the expressions, flattened, for the variables and parameters in `point`."""
    return Evaluator(expressions, point)(point)


class Evaluator:
    """Evaluates the same expressions at many points, with the parameters fixed at their values in `leaves`.

    CVXPY evaluates copies, so nothing is written to the user's variables. Copying takes longer than evaluating, so the
    copies are reused. A thread that finds no idle copy makes its own.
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
    """Return a new variable that can hold any value of this one's shape and type, whatever its sign or bounds."""
    if variable.is_complex():
        return cp.Variable(variable.shape, complex=True)
    return cp.Variable(variable.shape, symmetric=variable.ndim == 2 and variable.is_symmetric())


def _value_of(expression: cp.Expression) -> Vector:
    try:
        return flat(expression.value)
    except np.linalg.LinAlgError:  # an atom was evaluated at a matrix that is singular or not finite
        return np.full(expression.size, np.nan)


def excess_of(constraint: cp.Constraint) -> cp.Expression:
    """Return the expression that must be ≤ 0, or = 0, for the constraint to hold.

    For a cone, the expression is only meant to be evaluated, and need not follow CVXPY's rules of convexity.
    """
    if isinstance(constraint, cp.SOC):
        bound, x = constraint.args
        return cp.pnorm(x, 2, axis=constraint.axis if x.ndim == 2 else None) - bound
    if isinstance(constraint, cp.PSD):
        return cp.lambda_max(-(constraint.expr + constraint.expr.T) / 2)
    if isinstance(constraint, cp.ExpCone):
        x, y, z = constraint.args
        positive_y = cp.maximum(y, np.finfo(float).tiny)
        # Near z = 0 only the direct form is well conditioned, and near y = 0 only the logarithmic one.
        direct_form = cp.multiply(positive_y, cp.exp(x / positive_y)) - z
        logarithmic_form = x + cp.rel_entr(positive_y, cp.pos(z))
        return cp.maximum(cp.minimum(direct_form, logarithmic_form), -y, -z)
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
    """Return whether the expression is ≥ 0 everywhere, even at a point that violates a variable's declared sign."""
    variables = expression.variables() if expression.is_nonneg() else []
    if any(v.is_nonneg() or v.is_nonpos() for v in variables):
        expression = with_variables_replaced(expression, {v: cp.Variable(v.shape) for v in variables})
    return bool(expression.is_nonneg())


def as_text(expression: Any) -> str:
    """Return the expression as one line of text for a message, with each large array shown by its shape."""

    def by_shape(part: Any) -> Any:
        is_array = isinstance(part, cp.Constant) and part.size > _NUMBERS_SHOWN
        return cp.Constant(part.value, name=f"[{'×'.join(map(str, part.shape))}]") if is_array else part

    text = " ".join(str(rebuilt(expression, by_shape)).split())
    for pattern, replacement in _TEXT_REPLACEMENTS.items():
        text = re.sub(pattern, replacement, text)
    return text if len(text) <= _LONGEST_TEXT else text[: _LONGEST_TEXT - 1] + "…"


def refusal(term: Any, reason: str) -> UnsupportedError:
    """Return the error for a problem that neither route can certify because of this term."""
    return UnsupportedError(f"This problem cannot be certified: {reason}. The term at fault is {as_text(term)}")


class Unreadable(UnsupportedError):
    """The standard form cannot hold this problem, which therefore goes to a conic solver. The message says why."""
