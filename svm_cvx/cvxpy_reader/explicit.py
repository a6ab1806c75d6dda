"""A user's problem, written with real variables, atoms that have a formula, and exact cones.

CVXPY evaluates `partial_optimize` and `suppfunc` by a solver, and `indicator` by a tolerance, so no proof can rest on
their values. Each is the optimum of an inner problem, whose variables and constraints join the outer one here. By the
rules of convexity the outer problem then pushes the inner objective towards that optimum, so its own is unchanged.
"""

from dataclasses import dataclass
from typing import Any, Self

import cvxpy as cp

from svm_cvx.base.cvxpy_internals import IMPLICIT, INDICATOR, PARTIAL_PROBLEM, RealProblem, as_cones, has_complex_leaves
from svm_cvx.cvxpy_reader.trees import rebuilt, refusal, within


@dataclass(frozen=True, eq=False)
class ExplicitProblem:
    problem: cp.Problem  # it begins with one constraint for each of the user's
    real: RealProblem | None  # the way back, if the user's problem has complex numbers

    @classmethod
    def of(cls, problem: cp.Problem) -> Self:
        problem = without_inner_problems(problem)
        if not has_complex_leaves(problem):
            return cls(problem, None)
        _require_dcp(problem)
        objective, *constraints = (rebuilt(each, _as_constant) for each in (problem.objective, *problem.constraints))
        real = RealProblem(objective, constraints)
        return cls(real.problem, real)


def without_inner_problems(problem: cp.Problem) -> cp.Problem:
    """The problem, with the variables and constraints of its inner problems and quadratures as its own."""
    kinds = {type(part) for each in (problem.objective, *problem.constraints) for part in within(each)}
    if not any(issubclass(kind, IMPLICIT) for kind in kinds):
        return problem
    _require_dcp(problem)  # afterwards, a maximum that is minimised would pass as convex
    added: list[cp.Constraint] = []

    def explicit(part: Any) -> Any:
        if isinstance(part, INDICATOR):
            added.extend([explicit(constraint) for constraint in part.args])
            return cp.Constant(0.0)
        if isinstance(part, PARTIAL_PROBLEM):
            [inner] = part.args
            added.extend([explicit(constraint) for constraint in inner.constraints])
            return explicit(inner.objective.expr)
        args = [explicit(argument) for argument in part.args]
        if isinstance(part, IMPLICIT):
            replacement, constraints = as_cones(part, args)
            added.extend(constraints)
            return replacement
        is_same = all(new is old for new, old in zip(args, part.args, strict=True))
        return part if is_same else part.copy(args)

    objective = explicit(problem.objective)
    constraints = [explicit(constraint) for constraint in problem.constraints]
    return cp.Problem(objective, constraints + added)


def _require_dcp(problem: cp.Problem) -> None:
    for part in (problem.objective, *problem.constraints):
        if not part.is_dcp():
            raise refusal(part, "by CVXPY's rules it is not convex")


def _as_constant(part: Any) -> Any:
    return cp.Constant(part.value) if isinstance(part, cp.Parameter) else part
