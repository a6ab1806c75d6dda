"""The rewriting of a user's problem with real variables, atoms that have a formula, and exact cones.

CVXPY evaluates `partial_optimize` and `suppfunc` by a solver, and `indicator` by a tolerance, so no proof can rest on
their values. Each of these atoms is the optimum of an inner problem, whose variables and constraints are moved into the
outer problem here. For example,

    Minimize(f + indicator([w >= 0]))   becomes   Minimize(f + 0),  [w >= 0].

The optimum does not change: by the rules of disciplined convex programming (DCP), the outer problem pushes each inner
objective towards its own optimum.
"""

from dataclasses import dataclass
from typing import Any, Self

import cvxpy as cp

from svm_cvx.base.cvxpy_internals import IMPLICIT, INDICATOR, PARTIAL_PROBLEM, RealProblem, as_cones, has_complex_leaves
from svm_cvx.cvxpy_reader.trees import parts_of, rebuilt, refusal


@dataclass(frozen=True, eq=False)
class ExplicitProblem:
    """The rewritten problem. Complex variables are split into their real and imaginary parts."""

    problem: cp.Problem  # its first constraints correspond to the user's, in order
    real: RealProblem | None  # converts a solution back to complex numbers; None if the user's problem is real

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
    """Return the problem with the variables and constraints of its inner problems and quadratures as its own."""
    kinds = {type(part) for each in (problem.objective, *problem.constraints) for part in parts_of(each)}
    if not any(issubclass(kind, IMPLICIT) for kind in kinds):
        return problem
    _require_dcp(problem)  # the rewriting would hide a fault such as an inner maximum that is minimised
    added: list[cp.Constraint] = []

    # This returns the replacement of a part, and appends the constraints that it needs to `added`.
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
