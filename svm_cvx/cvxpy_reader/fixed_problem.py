"""The user's CVXPY problem with its parameters fixed, and its evaluation by CVXPY.

Both routes start here. The problem is checked for convexity, and the constraints that CVXPY leaves implicit are written
out. For example, with a nonnegative variable xi and a parameter C whose value is 2,

    Minimize(C * sum(xi) + sum(inv_pos(t)))   becomes   Minimize(2 * sum(xi) + sum(inv_pos(t))),  [xi >= 0,  t >= 0].

The user's variables are never written to.

z is the concatenation of all variables' entries. A constraint's *excess* is the expression that must be ≤ 0, or = 0. An
*entry* is an index into the scalar constraints, concatenated in their order.
"""

from collections import Counter
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, Self

import cvxpy as cp
import numpy as np

from svm_cvx.base.arrays import Indices, Vector, dense
from svm_cvx.base.cvxpy_internals import (
    AFFINE_ATOM,
    ATOM,
    HUBER,
    RealProblem,
    domain_of,
    is_perspective,
    rounded_exponent,
    with_new_id,
)
from svm_cvx.base.errors import InputError
from svm_cvx.cvxpy_reader.explicit import ExplicitProblem
from svm_cvx.cvxpy_reader.trees import (
    Evaluator,
    excess_of,
    finite_value,
    flat,
    is_never_negative,
    parts_of,
    rebuilt,
    refusal,
    with_variables_replaced,
)

EQUALITY = cp.constraints.Equality | cp.constraints.Zero
# The constraints that compare an expression with 0, as opposed to cones. That expression need not be affine.
LINEAR = EQUALITY | cp.constraints.Inequality | cp.constraints.NonNeg | cp.constraints.NonPos

_CONES = cp.SOC | cp.PSD | cp.ExpCone | cp.PowCone3D | cp.PowConeND
# The least s at which a perspective s·f(x/s) is evaluated. It gives the limit at s = 0, and 1/s² does not overflow.
_LEAST_SCALE = 1e-100


@dataclass(frozen=True, eq=False)
class FixedProblem:
    """A CVXPY problem with its parameters at their present values. Matrices are flattened by columns, as in CVXPY.

    `cost` and `constraints` are rewritten for the reader. The reader's result is later compared with CVXPY's values of
    the `originals`, which no mistake in that rewriting or in the reader can affect.
    """

    cost: cp.Expression  # the expression to minimise: sense × the user's objective
    sense: int  # 1 if the user minimises, and −1 if the user maximises
    constraints: list[cp.Constraint]  # the user's, then those in `implied`, then the domains of powers
    variables: list[cp.Variable]
    parameters: dict[cp.Parameter, Any]  # copies of the values at which they were fixed
    originals: list[cp.Expression]  # the objective, and then each constraint's excess
    implied: range  # the indices of the constraints that CVXPY derives itself, from variables' attributes and atoms
    real: RealProblem | None  # converts a solution back to complex numbers; None if the user's problem is real

    @classmethod
    def of(cls, problem: cp.Problem) -> Self:
        """Fix the problem's parameters. Raise an error if one has no value, or if the problem is not convex."""
        _require_distinct_ids(problem.variables())
        for variable in problem.variables():
            _require_continuous(variable)
        parameters = {parameter: _present_value(parameter) for parameter in problem.parameters()}
        explicit = ExplicitProblem.of(problem)
        problem = explicit.problem
        variables = problem.variables()
        parts = [problem.objective.expr, *problem.constraints]
        parts += [constraint for variable in variables for constraint in variable.domain]

        objective, *constraints = (rebuilt(part, _for_reader) for part in parts)
        sense = -1 if isinstance(problem.objective, cp.Maximize) else 1
        _require_convex(objective if sense > 0 else -objective, constraints)

        domains = _domains_of_atoms(parts)
        implied = range(len(problem.constraints), len(constraints) + len(domains))
        # Each power is rewritten on pos(base) below, after which CVXPY would no longer impose its domain.
        domains += [power.args[0] >= 0 for power in _powers_with_domains(parts)]
        constraints += [rebuilt(domain, _for_reader) for domain in domains]
        objective, *constraints = (rebuilt(part, _on_positive_base) for part in (objective, *constraints))
        cost = objective if sense > 0 else -objective

        original_objective, *original_constraints = (rebuilt(part, _for_evaluation) for part in (*parts, *domains))
        originals = [original_objective, *map(excess_of, original_constraints)]
        return cls(cost, sense, constraints, variables, parameters, originals, implied, explicit.real)

    def is_fixed_at(self, parameters: Mapping[cp.Parameter, Any]) -> bool:
        """Return whether these are the values at which the parameters were fixed."""
        pairs = ((parameters[parameter], value) for parameter, value in self.parameters.items())
        return all(now is not None and np.array_equal(dense(now), dense(then)) for now, then in pairs)

    @cached_property
    def excesses(self) -> list[cp.Expression]:
        """The excess of each constraint. An infinite bound is replaced by 0 here, and `is_vacuous` marks it."""
        return [excess_of(_with_finite_bounds(constraint)) for constraint in self.constraints]

    @cached_property
    def starts(self) -> Indices:
        """The first entry of each constraint, followed by the total number of entries."""
        return np.cumsum([0, *(excess.size for excess in self.excesses)])

    def constraint_at(self, entry: int) -> cp.Constraint:
        return self.constraints[np.searchsorted(self.starts, entry, "right") - 1]

    @cached_property
    def is_equality(self) -> Vector:
        """For each entry, whether its constraint is an equality."""
        return np.repeat(np.array([isinstance(c, EQUALITY) for c in self.constraints], bool), np.diff(self.starts))

    @cached_property
    def is_vacuous(self) -> Vector:
        """For each entry, whether its bound is infinite, so that the entry always holds."""
        mask = np.zeros(self.starts[-1], bool)
        for constraint, start in zip(self.constraints, self.starts, strict=False):
            for is_infinite in _infinite_bounds(constraint).values():
                mask[start : start + constraint.size] = np.broadcast_to(is_infinite, constraint.shape).ravel("F")
        return mask

    @cached_property
    def columns(self) -> dict[cp.Variable, Indices]:
        """The indices of each variable's entries in z."""
        ends = np.cumsum([variable.size for variable in self.variables])
        return {v: np.arange(end - v.size, end) for v, end in zip(self.variables, ends, strict=True)}

    @property
    def width(self) -> int:
        """The length of z."""
        return sum(variable.size for variable in self.variables)

    def values(self, z: Vector) -> dict[cp.Variable, Vector]:
        """Return each variable's value at z, in the variable's shape."""
        return {v: z[columns].reshape(v.shape, order="F") for v, columns in self.columns.items()}

    def z_from_values(self, variables: list[cp.Variable]) -> Vector:
        """Return the z made of the present `.value` of these variables, which are the problem's own or their copies."""
        if any(variable.value is None for variable in variables):
            raise InputError("The problem holds no solution. Call .problem.solve() first, or give w or alpha.")
        return np.concatenate([flat(variable.value) for variable in variables])

    def evaluate(self, z: Vector) -> tuple[float, Vector]:
        """Return CVXPY's values of the cost and of each entry's excess at z."""
        objective, *excesses = self._evaluator(self.values(z))
        return self.sense * float(objective[0]), np.concatenate([np.zeros(0), *excesses])

    @cached_property
    def _evaluator(self) -> Evaluator:
        return Evaluator(self.originals, dict.fromkeys(self.variables) | self.parameters)

    def __getstate__(self) -> dict[str, Any]:
        """Leave the cached properties out of a pickle, except `columns`, whose arrays a `Reading` shares."""
        return vars(replace(self)) | {"columns": self.columns}

    def violations(self, excesses: Vector) -> Vector:
        """Return the amount by which each entry is violated, which is inf where its excess is NaN."""
        broken = np.where(self.is_equality, np.abs(excesses), np.maximum(excesses, 0))
        return np.nan_to_num(broken, nan=np.inf, posinf=np.inf)

    def require_finite(self) -> None:
        """Raise `InputError` if a constant holds NaN or inf, unless it is an infinite bound that always holds."""
        for expression in (self.cost, *map(_with_finite_bounds, self.constraints)):
            for constant in expression.constants():
                finite_value(constant)

    @property
    def solver_constraints(self) -> list[cp.Constraint]:
        """The constraints to give to a solver: all but the `implied` ones, which CVXPY adds itself."""
        return self.constraints[: self.implied.start] + self.constraints[self.implied.stop :]

    def copy(self, change: Callable[[Any], Any] = lambda part: part) -> tuple[cp.Problem, list[cp.Variable]]:
        """Return a copy of the problem that CVXPY can solve, and the copy's variables.

        The copy has new ids, since those of an unpickled problem can clash with this process's. `change` is applied to
        each subexpression that is no variable, and may return an equivalent one.
        """
        fresh = {variable: _copy_of_variable(variable) for variable in self.variables}
        cost, *copies = (
            rebuilt(expression, lambda part: fresh[part] if isinstance(part, cp.Variable) else change(part))
            for expression in (self.cost, *self.solver_constraints)
        )
        return cp.Problem(cp.Minimize(cost), [with_new_id(each) for each in copies]), list(fresh.values())


def _copy_of_variable(variable: cp.Variable) -> cp.Variable:
    """Return a new variable with the same attributes, and with any parameters in its bounds at their values."""
    attributes = dict(variable.attributes)
    if attributes["bounds"] is not None:
        attributes["bounds"] = [getattr(bound, "value", bound) for bound in attributes["bounds"]]
    return cp.Variable(variable.shape, **attributes)


def _present_value(parameter: cp.Parameter) -> Any:
    if parameter.value is None:
        raise InputError(f"The parameter {parameter.name()} has no value. Give it one.")
    return deepcopy(parameter.value)


@cache
def _is_linear(kind: type) -> bool:
    """Return whether the class is a variable, a constant or an affine atom, none of which is ever rewritten.

    The answer is cached because a model that is written as a loop has thousands of such subexpressions.
    """
    return issubclass(kind, cp.Variable | cp.Constant | AFFINE_ATOM)


def _for_reader(part: Any) -> Any:
    """Return the subexpression without parameters, and in a form whose curvature CVXPY judges correctly."""
    if _is_linear(part.__class__):
        return part
    if isinstance(part, cp.Parameter):
        return cp.Constant(_present_value(part), name=part.name())
    if isinstance(part, cp.Power) and rounded_exponent(part) in (0, 1):
        if part.p.value == 0:
            return cp.Constant(np.ones(part.shape))
        # CVXPY rounds an exponent such as 1.0001 to 1, and would let the power pass as affine.
        return part.args[0] if part.p.value == 1 else cp.power(part.args[0], part.p.value, approx=False)
    if isinstance(part, cp.QuadForm) and part.args[1].is_constant():
        return _with_definite_matrix(part)
    if isinstance(part, cp.Expression) and not isinstance(part, cp.Variable | cp.Constant | ATOM):
        raise refusal(part, "it is made of more than CVXPY's atoms")
    return _with_fixed_threshold(part)


def _for_evaluation(part: Any) -> Any:
    """Return the subexpression in a form that CVXPY evaluates without side effects, and finitely near its domain.

    A subexpression that needs no change stays the user's own object.
    """
    if _is_linear(part.__class__):
        return part
    if is_perspective(part):  # CVXPY would evaluate it by writing to the user's variables
        s = cp.maximum(part.args[0], _LEAST_SCALE)
        return s * with_variables_replaced(part.f, {variable: variable / s for variable in part.f.variables()})
    # Rounding can leave an argument just outside the domain, so clip it. The domain is checked as a constraint.
    if _may_have_domain(part):
        bounded = [each.args[1] for each in domain_of(part) if _is_sign_constraint(each)]
        args = [cp.pos(argument) if any(argument is each for each in bounded) else argument for argument in part.args]
        return part.copy(args) if bounded else part
    return _on_positive_base(_with_fixed_threshold(part))


def _may_have_domain(part: Any) -> bool:
    """Return whether the part is a nonlinear atom whose domain must be asked of CVXPY.

    Sums of squares and Huber's function are defined everywhere, and `_powers_with_domains` covers powers above 1.
    """
    if _is_linear(part.__class__):
        return False
    is_power = isinstance(part, cp.Power) and part.p.value >= 1
    is_square = isinstance(part, cp.quad_over_lin) and part.args[1].is_constant()
    return isinstance(part, ATOM) and not (is_power or is_square or isinstance(part, AFFINE_ATOM | HUBER))


def _is_sign_constraint(constraint: cp.Constraint) -> bool:
    return isinstance(constraint, cp.constraints.Inequality) and constraint.args[0].is_zero()


def _domains_of_atoms(parts: list[Any]) -> list[cp.Constraint]:
    """Return the constraints that keep the atoms within their domains.

    They must be checked explicitly, because CVXPY gives a value outside a domain too, such as −1 for inv_pos(−1).
    """
    atoms = dict.fromkeys(each for part in parts for each in parts_of(part) if _may_have_domain(each))
    return [constraint for atom in atoms for constraint in domain_of(atom) if constraint.variables()]


def _with_fixed_threshold(part: Any) -> Any:
    """Replace a parameter that is Huber's threshold by its value. It is no argument, so `rebuilt` does not see it."""
    return cp.huber(part.args[0], part.M.value) if isinstance(part, HUBER) and part.M.parameters() else part


def _with_definite_matrix(form: cp.QuadForm) -> cp.Expression:
    """Return the quadratic form with its matrix in `psd_wrap`, negating both if the form is concave.

    CVXPY's own test of semidefiniteness fails on most Gram matrices, so this package tests the matrix later instead. A
    matrix that the user has wrapped ends up wrapped twice, which is how `QuadraticAtom.is_vouched` detects it.
    """
    x, Q = form.args
    if Q.value.diagonal().sum() < 0:
        return -cp.QuadForm(x, cp.psd_wrap(-Q))
    return cp.QuadForm(x, cp.psd_wrap(Q))


def _needs_positive_base(part: Any) -> bool:
    """Return whether the part is a power xᵖ that is defined only for x ≥ 0, and whose base could be negative.

    CVXPY defines a power with p > 1 for negative x only if p is 2, 4, 8, ….
    """
    if _is_linear(part.__class__) or not isinstance(part, cp.Power):
        return False
    p = float(part.p.value)
    base = part.args[0]
    return p > 1 and np.log2(p) % 1 != 0 and not (base.is_constant() or is_never_negative(base))


def _powers_with_domains(parts: list[Any]) -> list[cp.Power]:
    """Return the powers that implicitly constrain their base to be ≥ 0. Refuse one whose base is not affine."""
    powers = dict.fromkeys(e for part in parts for e in parts_of(part) if _needs_positive_base(e))
    unsigned = [power for power in powers if not power.args[0].is_nonneg()]
    for power in unsigned:
        if not power.args[0].is_affine():
            raise refusal(
                power,
                "the base of a power may be negative, where CVXPY solves one function and evaluates another. "
                "Write power(pos(base), p)",
            )
    return unsigned


def _on_positive_base(part: Any) -> Any:
    """Rewrite such a power on pos(base), so that it has a value where rounding leaves the base just below 0."""
    return part.copy([cp.pos(part.args[0])]) if _needs_positive_base(part) else part


def _infinite_bounds(constraint: cp.Constraint) -> dict[int, Vector]:
    """Return the mask of an inequality's infinite bounds, by side: 0 for −inf on the left, 1 for inf on the right."""
    if not isinstance(constraint, cp.constraints.Inequality):
        return {}
    masks = {}
    for k, (side, limit) in enumerate(zip(constraint.args, (-np.inf, np.inf), strict=True)):
        if side.is_constant():
            masks[k] = np.equal(dense(side.value), limit)
    return {k: mask for k, mask in masks.items() if mask.any()}


def _with_finite_bounds(constraint: cp.Constraint) -> cp.Constraint:
    """Return the constraint with 0 in place of each infinite bound."""
    sides = list(constraint.args)
    bounds = _infinite_bounds(constraint)
    for k, is_infinite in bounds.items():
        sides[k] = cp.Constant(np.where(is_infinite, 0.0, dense(sides[k].value)))
    return constraint.copy(sides) if bounds else constraint


def _require_distinct_ids(variables: list[cp.Variable]) -> None:
    """Raise `InputError` if two variables share an id. CVXPY would merge them, which the user may not intend."""
    counts = Counter(variable.id for variable in variables)
    clashing = [variable.name() for variable in variables if counts[variable.id] > 1]
    if clashing:
        raise InputError(
            f"Some of the variables {', '.join(clashing)} have the same CVXPY id, so they come from different "
            "processes or pickles. Build the whole problem in one process, and pickle it in one piece."
        )


def _require_continuous(variable: cp.Variable) -> None:
    for kind in ("integer", "boolean"):
        if variable.attributes[kind]:
            raise refusal(variable, f"a variable is {kind}, so the problem is not convex")


def _require_convex(cost: cp.Expression, constraints: list[cp.Constraint]) -> None:
    for constraint in constraints:
        if not isinstance(constraint, LINEAR | _CONES):
            raise refusal(constraint, f"it has a constraint of the kind {type(constraint).__name__}")
        if not constraint.is_dcp():
            raise refusal(constraint, "by CVXPY's rules it is not convex")
    if not cost.is_convex():
        term = next(part for part in parts_of(cost) if not isinstance(part, cp.AddExpression) and not part.is_convex())
        raise refusal(term, "by CVXPY's rules it is not convex")
