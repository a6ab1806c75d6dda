"""The user's problem as it stands, and what CVXPY itself says of it. Its variables are never written to."""

import re
from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import cvxpy as cp
import numpy as np

from svm_cvx.base.arrays import Indices, Vector, dense
from svm_cvx.base.errors import InputError, UnsupportedError
from svm_cvx.standard.constraints import excess_of

HUBER = type(cp.huber(0))
EQUALITY = cp.constraints.Equality | cp.constraints.Zero

_INEQUALITY = cp.constraints.Inequality | cp.constraints.NonNeg | cp.constraints.NonPos | cp.SOC
_PLAIN_ATTRIBUTES = ("nonneg", "nonpos", "pos", "neg", "bounds")
_LONGEST_TEXT = 120  # letters of an expression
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
_NUMBERS_SHOWN = 3  # a larger constant is shown by its shape


@dataclass(frozen=True, eq=False)
class Script:
    """With its parameters at their present values. Matrices are flattened by columns, as CVXPY does."""

    cost: cp.Expression  # what is minimised
    sense: int  # −1 if the user maximises
    constraints: list[cp.Constraint]  # the user's, and then those that the variables and powers imply
    variables: list[cp.Variable]
    parameters: list[Any]  # the values that they had

    @classmethod
    def of(cls, problem: cp.Problem) -> Self:
        parts, variables = [problem.objective.expr, *problem.constraints], problem.variables()
        for variable in variables:
            _require_plain(variable, parts)
        parts += [constraint for variable in variables for constraint in variable.domain]
        objective, *constraints = (rebuilt(part, _fixed) for part in parts)
        sense = -1 if isinstance(problem.objective, cp.Maximize) else 1
        cost = objective if sense > 0 else -objective
        _require_convex(cost, constraints)
        bases = {id(e): e.args[0] for part in (cost, *constraints) for e in within(part) if _needs_positive_base(e)}
        if bases:
            cost, *constraints = (rebuilt(part, _on_positive_base) for part in (cost, *constraints))
        constraints += [base >= 0 for base in bases.values() if base.is_affine() and not base.is_nonneg()]
        return cls(cost, sense, constraints, variables, deepcopy([each.value for each in problem.parameters()]))

    def has(self, parameters: list[Any]) -> bool:
        """Whether these are the values that it was read at."""
        pairs = zip(parameters, self.parameters, strict=True)
        return all(now is not None and np.array_equal(flat(now), flat(then)) for now, then in pairs)

    @cached_property
    def excesses(self) -> list[cp.Expression]:
        """What each constraint holds to ≤ 0, or to 0."""
        return [excess_of(constraint) for constraint in self.constraints]

    @cached_property
    def starts(self) -> Indices:
        """An *entry* is a place among the constraints' entries, laid end to end. Each constraint's begin here."""
        return np.cumsum([0, *(excess.size for excess in self.excesses)])

    @cached_property
    def is_equality(self) -> Vector:
        """For each entry."""
        return np.repeat(np.array([isinstance(c, EQUALITY) for c in self.constraints], bool), np.diff(self.starts))

    @cached_property
    def columns(self) -> dict[int, Indices]:
        """Of each variable, by its id."""
        ends = np.cumsum([variable.size for variable in self.variables])
        return {v.id: np.arange(end - v.size, end) for v, end in zip(self.variables, ends, strict=True)}

    def values(self, z: Vector) -> dict[int, Vector]:
        return {v.id: z[self.columns[v.id]].reshape(v.shape, order="F") for v in self.variables}

    def evaluate(self, z: Vector) -> tuple[float, Vector]:
        """The cost, and each entry's excess."""
        known = self.values(z)
        with np.errstate(all="ignore"):
            cost, *excesses = (flat(value_of(part, known)) for part in (self.cost, *self.excesses))
        return float(cost[0]), np.concatenate([np.zeros(0), *excesses])

    def dual_values(self, multipliers: Vector, z: Vector) -> Iterator[Vector]:
        """Each constraint's, from those of the entries. A cone's has its bound's entry, and then its vector's."""
        for constraint, own in zip(self.constraints, np.split(multipliers, self.starts[1:]), strict=False):
            if isinstance(constraint, cp.SOC):
                x = np.atleast_1d(value_of(constraint.args[1], self.values(z)))
                x = x.reshape(len(own), -1) if constraint.axis == 1 or x.ndim == 1 else x.T
                norms = np.linalg.norm(x, axis=1)
                own = np.column_stack([own, -x * (own / np.where(norms, norms, 1.0))[:, None]]).ravel()
            yield own

    def copy(self) -> tuple[cp.Problem, list[cp.Variable]]:
        """On variables of its own."""
        fresh = {v.id: cp.Variable(v.shape, nonneg=v.is_nonneg(), nonpos=v.is_nonpos()) for v in self.variables}
        cost, *constraints = (on_variables(part, fresh) for part in (self.cost, *self.constraints))
        return cp.Problem(cp.Minimize(cost), constraints), list(fresh.values())


def flat(value: Any) -> Vector:
    return np.asarray(dense(value), np.float64).ravel(order="F")


def value_of(expression: cp.Expression, known: dict[int, Any]) -> Any:
    """As `expression.value` computes it. `known` has the variables' values by id, and gains those of the atoms."""
    if isinstance(expression, cp.Constant):
        return expression.value
    if expression.id not in known:
        known[expression.id] = expression.numeric([value_of(argument, known) for argument in expression.args])
    return known[expression.id]


def within(expression: Any) -> Iterator[Any]:
    """Itself and all its parts, outer ones first."""
    pending = [expression]
    while pending:
        yield (part := pending.pop())
        pending += reversed(part.args)


def rebuilt(expression: Any, change: Callable[[Any], Any]) -> Any:
    """With each part changed, inner ones first. What stays as it is, is not copied."""
    args = [rebuilt(argument, change) for argument in expression.args]
    is_same = all(new is old for new, old in zip(args, expression.args, strict=True))
    return change(expression if is_same else expression.copy(args))


def on_variables(expression: Any, others: Mapping[int, cp.Expression]) -> Any:
    return rebuilt(expression, lambda part: others[part.id] if isinstance(part, cp.Variable) else part)


def is_never_negative(expression: cp.Expression) -> bool:
    """At any point. A variable's sign does not count: that is a constraint, which a point may break."""
    variables = expression.variables() if expression.is_nonneg() else []
    if any(v.is_nonneg() or v.is_nonpos() for v in variables):
        expression = on_variables(expression, {v.id: cp.Variable(v.shape) for v in variables})
    return bool(expression.is_nonneg())


def spelled(expression: Any) -> str:
    """On one line, with arrays by their shapes."""

    def by_shape(part: Any) -> Any:
        is_array = isinstance(part, cp.Constant) and part.size > _NUMBERS_SHOWN
        return cp.Constant(part.value, name=f"[{'×'.join(map(str, part.shape))}]") if is_array else part

    text = " ".join(str(rebuilt(expression, by_shape)).split())
    for clutter, instead in _CLUTTER.items():
        text = re.sub(clutter, instead, text)
    return text if len(text) <= _LONGEST_TEXT else text[: _LONGEST_TEXT - 1] + "…"


def refusal(term: Any, reason: str) -> UnsupportedError:
    return UnsupportedError(f"This problem cannot be read as an SVM: {reason}. The term at fault is {spelled(term)}")


def _fixed(part: Any) -> Any:
    if isinstance(part, cp.Parameter):
        if part.value is None:
            raise InputError(f"The parameter {part.name()} has no value. Give it one.")
        return cp.Constant(deepcopy(part.value), name=part.name())
    if isinstance(part, HUBER) and part.M.parameters():
        return cp.huber(part.args[0], rebuilt(part.M, _fixed).value)
    if isinstance(part, cp.QuadForm) and part.args[1].is_constant():
        # CVXPY's own test fails on most Gram matrices. Ours follows, when the matrix is read.
        sign = -1 if part.args[1].value.diagonal().sum() < 0 else 1
        return sign * cp.QuadForm(part.args[0], cp.psd_wrap(part.args[1] if sign > 0 else -part.args[1]))
    if isinstance(part, cp.Expression) and not isinstance(part, cp.Variable | cp.Constant | cp.atoms.atom.Atom):
        raise refusal(part, "it is made of more than CVXPY's atoms")
    return part


def _needs_positive_base(part: Any) -> bool:
    """Unless p is 1, 2, 4, 8, …, CVXPY's solvers hold an affine x in xᵖ to x ≥ 0, and cut a convex one off at 0."""
    if not isinstance(part, cp.Power):
        return False
    p, base = float(part.p.value), part.args[0]
    return p > 1 and np.log2(p) % 1 != 0 and not (base.is_constant() or is_never_negative(base))


def _on_positive_base(part: Any) -> Any:
    """The same function, but with a value on both sides of its domain's edge."""
    return part.copy([cp.pos(part.args[0])]) if _needs_positive_base(part) else part


def _require_plain(variable: cp.Variable, parts: list[Any]) -> None:
    kinds = [name for name, value in variable.attributes.items() if value and name not in _PLAIN_ATTRIBUTES]
    if not kinds and variable.size == max(variable.shape, default=1):
        return
    # The outermost atoms that hold it say the most, and a loss or a constraint more than a penalty.
    terms = [part for part in parts if any(v is variable for v in part.variables())]
    term = max(terms[0].args if isinstance(terms[0], cp.AddExpression) else terms[:1], key=lambda e: len([*within(e)]))
    if kinds:
        raise refusal(
            term, f"the variable {variable.name()} is {'semidefinite' if kinds[0] in ('PSD', 'NSD') else kinds[0]}"
        )
    raise refusal(term, f"the variable {variable.name()} is a matrix, as in a loss over many classes")


def _require_convex(cost: cp.Expression, constraints: list[cp.Constraint]) -> None:
    for constraint in constraints:
        if not isinstance(constraint, EQUALITY | _INEQUALITY):
            raise refusal(constraint, f"it has a constraint of the kind {type(constraint).__name__}")
        if not constraint.is_dcp():
            raise refusal(constraint, "by CVXPY's rules it is not convex")
    if not cost.is_convex():
        term = next(part for part in within(cost) if not isinstance(part, cp.AddExpression) and not part.is_convex())
        raise refusal(term, "by CVXPY's rules it is not convex")
