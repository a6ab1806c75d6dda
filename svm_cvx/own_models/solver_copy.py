"""The copy of a user's problem that CVXPY reduces to a cone program.

It is the same problem, with four changes of spelling:

- A power whose exponent CVXPY would round keeps its exact exponent, so that CVXPY solves what it evaluates.
- `sum(square(u))` becomes `sum_squares(u)`, since one cone for the sum is more accurate than one for each square.
- `pos(u)` becomes a variable t ≥ 0 with the constraint u ≤ t, whose dual value is the SVM's α.
- A `quad_form` in a constraint becomes the sum of squares of a factor.
"""

from collections import defaultdict
from typing import Any

import cvxpy as cp
import numpy as np

from svm_cvx.base.cvxpy_internals import is_perspective, rounded_exponent
from svm_cvx.cvxpy_reader.fixed_problem import FixedProblem
from svm_cvx.cvxpy_reader.nodes import semidefinite_factor
from svm_cvx.cvxpy_reader.trees import parts_of, rebuilt

Epigraphs = dict[cp.Expression, list[cp.Constraint]]  # for each hinge max(u, 0), its constraints u ≤ t


def copy_for_solver(fixed_problem: FixedProblem) -> tuple[cp.Problem, list[cp.Variable], Epigraphs]:
    """Return the copy, whose first constraints are the user's; its variables; and the hinges' epigraphs."""
    _require_semidefinite(fixed_problem.cost)
    parts = _in_order_of_rebuilding([fixed_problem.cost, *fixed_problem.solver_constraints])
    has_epigraphs = not any(map(is_perspective, parts))  # within a perspective, an epigraph would have to be scaled too
    hinges = (part for part in parts if hinge_argument(part) is not None)
    epigraphs: Epigraphs = defaultdict(list)

    def rewritten(part: Any) -> Any:
        if isinstance(part, cp.Power) and float(rounded_exponent(part)) != part.p.value:
            return cp.power(part.args[0], part.p.value, approx=False)
        if _is_sum_of_squares(part):
            return cp.sum_squares(part.args[0].args[0], axis=part.axis, keepdims=part.keepdims)
        u = hinge_argument(part) if has_epigraphs else None
        if u is not None:
            # CVXPY would add the same variable and constraint, but would not report the constraint's multipliers.
            t = cp.Variable(part.shape, nonneg=True)
            epigraphs[next(hinges)].append(rebuilt(u, _with_factored_matrix) <= t)
            return t
        return part

    problem, variables = fixed_problem.copy(rewritten)
    constraints = [rebuilt(constraint, _with_factored_matrix) for constraint in problem.constraints]
    for added in epigraphs.values():
        constraints += added
    return cp.Problem(problem.objective, constraints), variables, epigraphs


def _in_order_of_rebuilding(expressions: list[Any]) -> list[Any]:
    """Return the expressions' parts in the order in which `rebuilt` visits them.

    While the problem is copied, only the copies of its parts are seen. This order tells which original each belongs to.
    """
    parts = []

    def noted(part: Any) -> Any:
        parts.append(part)
        return part

    for expression in expressions:
        rebuilt(expression, noted)
    return parts


def hinge_argument(part: Any) -> cp.Expression | None:
    """Return u if the part is max(u, 0), or else None."""
    if not (isinstance(part, cp.maximum) and len(part.args) == 2):
        return None
    zero, u = sorted(part.args, key=lambda argument: not argument.is_constant())
    is_hinge = zero.is_constant() and zero.is_zero() and u.shape == part.shape and not u.is_constant()
    return u if is_hinge else None


def _is_sum_of_squares(part: Any) -> bool:
    if not (isinstance(part, cp.Sum) and isinstance(part.args[0], cp.Power)):
        return False
    square = part.args[0]
    return square.p.value == 2 and square.ndim <= 2 and not isinstance(part.axis, tuple)


def _is_quadratic_form(part: Any) -> bool:
    return isinstance(part, cp.QuadForm) and part.args[1].is_constant() and not part.is_constant()


def _require_semidefinite(cost: cp.Expression) -> None:
    """Refuse a cost with a quadratic form that is not semidefinite, since the lower bound needs convexity."""
    for form in filter(_is_quadratic_form, parts_of(cost)):
        Q = form.args[1].value
        is_diagonally_dominant = (2 * Q.diagonal() >= np.ravel(abs(Q + Q.T).sum(axis=1)) / 2).all()
        if not is_diagonally_dominant:  # dominance proves it without a dense factorisation
            semidefinite_factor(Q, form)


def _with_factored_matrix(part: Any) -> Any:
    """Write a `quad_form` as a sum of squares. CVXPY's own factorisation would drop the smallest eigenvalues."""
    if not _is_quadratic_form(part):
        return part
    squares = cp.sum_squares(semidefinite_factor(part.args[1].value, part) @ cp.vec(part.args[0], order="F"))
    return cp.reshape(squares, part.shape, order="F")
