"""The user's CVXPY problem with its parameters fixed, and CVXPY's own values of it. Its variables are never written to.

z is the vector of all variables' entries, laid end to end. A constraint's *excess* is what it holds to ≤ 0, or to 0.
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
    flat,
    is_never_negative,
    numbers_of,
    on_variables,
    rebuilt,
    refusal,
    within,
)

EQUALITY = cp.constraints.Equality | cp.constraints.Zero
LINEAR = EQUALITY | cp.constraints.Inequality | cp.constraints.NonNeg | cp.constraints.NonPos  # in their excess

_CONES = cp.SOC | cp.PSD | cp.ExpCone | cp.PowCone3D | cp.PowConeND
_LEAST_SCALE = 1e-100  # of a perspective: it gives the limit at 0, and its inverse can still be squared


@dataclass(frozen=True, eq=False)
class FixedProblem:
    """A CVXPY problem with its parameters at their present values. Matrices are flattened by columns, as in CVXPY.

    `cost` and `constraints` are rewritten, to be read into numbers. That reading is then compared with CVXPY's values
    of the `originals`, which a mistake in the rewriting or the reading cannot reach.
    """

    cost: cp.Expression  # what is minimised
    sense: int  # −1 if the user maximises
    constraints: list[cp.Constraint]  # the user's; those in `implied`; and the domains of powers
    variables: list[cp.Variable]
    parameters: dict[cp.Parameter, Any]  # the values that they had
    originals: list[cp.Expression]  # the objective, and each constraint's excess
    implied: range  # the places of the constraints that a solver derives by itself, from variables and atoms
    real: RealProblem | None  # the way back, if the user's problem has complex numbers

    @classmethod
    def of(cls, problem: cp.Problem) -> Self:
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
        domains += [power.args[0] >= 0 for power in _powers_with_domains(parts)]
        constraints += [rebuilt(domain, _for_reader) for domain in domains]
        objective, *constraints = (rebuilt(part, _on_positive_base) for part in (objective, *constraints))
        first, *others = (rebuilt(part, _for_evaluation) for part in (*parts, *domains))
        originals = [first, *map(excess_of, others)]
        cost = objective if sense > 0 else -objective
        return cls(cost, sense, constraints, variables, parameters, originals, implied, explicit.real)

    def has(self, parameters: Mapping[cp.Parameter, Any]) -> bool:
        """Whether these are the values that it was read at."""
        pairs = ((parameters[parameter], value) for parameter, value in self.parameters.items())
        return all(now is not None and np.array_equal(dense(now), dense(then)) for now, then in pairs)

    @cached_property
    def excesses(self) -> list[cp.Expression]:
        """What each constraint holds to ≤ 0, or to 0. An infinite bound is 0 here, and `is_vacuous` marks it."""
        return [excess_of(_with_finite_bounds(constraint)) for constraint in self.constraints]

    @cached_property
    def starts(self) -> Indices:
        """An *entry* is a place among the constraints' entries, laid end to end. Each constraint's begin here."""
        return np.cumsum([0, *(excess.size for excess in self.excesses)])

    def constraint_at(self, entry: int) -> cp.Constraint:
        return self.constraints[np.searchsorted(self.starts, entry, "right") - 1]

    @cached_property
    def is_equality(self) -> Vector:
        """For each entry, whether its constraint is an equality."""
        return np.repeat(np.array([isinstance(c, EQUALITY) for c in self.constraints], bool), np.diff(self.starts))

    @cached_property
    def is_vacuous(self) -> Vector:
        """For each entry, whether its bound is infinite, so that it always holds."""
        mask = np.zeros(self.starts[-1], bool)
        for constraint, start in zip(self.constraints, self.starts, strict=False):
            for is_infinite in _infinite_bounds(constraint).values():
                mask[start : start + constraint.size] = np.broadcast_to(is_infinite, constraint.shape).ravel("F")
        return mask

    @cached_property
    def columns(self) -> dict[cp.Variable, Indices]:
        """Each variable's places in z."""
        ends = np.cumsum([variable.size for variable in self.variables])
        return {v: np.arange(end - v.size, end) for v, end in zip(self.variables, ends, strict=True)}

    @property
    def width(self) -> int:
        """The length of z."""
        return sum(variable.size for variable in self.variables)

    def values(self, z: Vector) -> dict[cp.Variable, Vector]:
        return {v: z[columns].reshape(v.shape, order="F") for v, columns in self.columns.items()}

    def held_by(self, variables: list[cp.Variable]) -> Vector:
        """The z that the problem's variables hold, or their copies."""
        if any(variable.value is None for variable in variables):
            raise InputError("The problem holds no solution. Call .problem.solve() first, or give w or alpha.")
        return np.concatenate([flat(variable.value) for variable in variables])

    def evaluate(self, z: Vector) -> tuple[float, Vector]:
        """CVXPY's values of the cost, and of each entry's excess."""
        objective, *excesses = self._evaluator(self.values(z))
        return self.sense * float(objective[0]), np.concatenate([np.zeros(0), *excesses])

    @cached_property
    def _evaluator(self) -> Evaluator:
        return Evaluator(self.originals, dict.fromkeys(self.variables) | self.parameters)

    def __getstate__(self) -> dict[str, Any]:
        """What is cached can be made again. `columns` stays, since a reading shares its arrays."""
        return vars(replace(self)) | {"columns": self.columns}

    def violations(self, excesses: Vector) -> Vector:
        """By how much each entry is broken. It is inf where CVXPY gives no number."""
        broken = np.where(self.is_equality, np.abs(excesses), np.maximum(excesses, 0))
        return np.nan_to_num(broken, nan=np.inf, posinf=np.inf)

    def require_finite(self) -> None:
        """Only a bound may be infinite."""
        for expression in (self.cost, *map(_with_finite_bounds, self.constraints)):
            for constant in expression.constants():
                numbers_of(constant)

    @property
    def solver_constraints(self) -> list[cp.Constraint]:
        """Those that `copy` has."""
        return self.constraints[: self.implied.start] + self.constraints[self.implied.stop :]

    def copy(self, change: Callable[[Any], Any] = lambda part: part) -> tuple[cp.Problem, list[cp.Variable]]:
        """The problem and its variables, copied with ids of this process, so that CVXPY can solve it.

        `change` may give each part of the copy another spelling.
        """
        fresh = {variable: _twin(variable) for variable in self.variables}
        cost, *copies = (
            rebuilt(expression, lambda part: fresh[part] if isinstance(part, cp.Variable) else change(part))
            for expression in (self.cost, *self.solver_constraints)
        )
        return cp.Problem(cp.Minimize(cost), [with_new_id(each) for each in copies]), list(fresh.values())


def _twin(variable: cp.Variable) -> cp.Variable:
    """A new variable with the same attributes. Parameters in its bounds are at their present values."""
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
    """Whether it is a kind of part that is never rewritten. A model written as a loop has thousands of those."""
    return issubclass(kind, cp.Variable | cp.Constant | AFFINE_ATOM)


def _for_reader(part: Any) -> Any:
    """The same function without parameters, and with the curvature that it truly has."""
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
    """Fix Huber's threshold, and keep an atom within its domain. Any other part stays the user's own object."""
    if _is_linear(part.__class__):
        return part
    if is_perspective(part):  # CVXPY would evaluate it by writing to the user's variables
        s = cp.maximum(part.args[0], _LEAST_SCALE)
        return s * on_variables(part.f, {variable: variable / s for variable in part.f.variables()})
    if _is_other_atom(part):  # round-off can leave an argument just outside the domain, which is checked apart
        bounded = [each.args[1] for each in domain_of(part) if _is_sign_constraint(each)]
        args = [cp.pos(argument) if any(argument is each for each in bounded) else argument for argument in part.args]
        return part.copy(args) if bounded else part
    return _on_positive_base(_with_fixed_threshold(part))


def _is_other_atom(part: Any) -> bool:
    """Whether it is a nonlinear atom whose domain only CVXPY knows. Powers above 1 have their own rule."""
    if _is_linear(part.__class__):
        return False
    is_power = isinstance(part, cp.Power) and part.p.value >= 1
    is_square = isinstance(part, cp.quad_over_lin) and part.args[1].is_constant()
    return isinstance(part, ATOM) and not (is_power or is_square or isinstance(part, AFFINE_ATOM | HUBER))


def _is_sign_constraint(constraint: cp.Constraint) -> bool:
    return isinstance(constraint, cp.constraints.Inequality) and constraint.args[0].is_zero()


def _domains_of_atoms(parts: list[Any]) -> list[cp.Constraint]:
    """CVXPY gives a value outside a domain too, such as −1 for inv_pos(−1)."""
    atoms = dict.fromkeys(each for part in parts for each in within(part) if _is_other_atom(each))
    return [constraint for atom in atoms for constraint in domain_of(atom) if constraint.variables()]


def _with_fixed_threshold(part: Any) -> Any:
    """Huber's threshold is no argument of its atom, so replacing the parameters in the tree would miss it."""
    return cp.huber(part.args[0], part.M.value) if isinstance(part, HUBER) and part.M.parameters() else part


def _with_definite_matrix(form: cp.QuadForm) -> cp.Expression:
    """Wrap the matrix, since CVXPY's test of definiteness fails on most Gram matrices. We test it when we read it.

    If the user has wrapped it already, it is now wrapped twice, and that tells us that the user vouches for it.
    """
    x, Q = form.args
    if Q.value.diagonal().sum() < 0:
        return -cp.QuadForm(x, cp.psd_wrap(-Q))
    return cp.QuadForm(x, cp.psd_wrap(Q))


def _needs_positive_base(part: Any) -> bool:
    """Unless p is 1, 2, 4, 8, …, CVXPY defines xᵖ only for x ≥ 0."""
    if _is_linear(part.__class__) or not isinstance(part, cp.Power):
        return False
    p, base = float(part.p.value), part.args[0]
    return p > 1 and np.log2(p) % 1 != 0 and not (base.is_constant() or is_never_negative(base))


def _powers_with_domains(parts: list[Any]) -> list[cp.Power]:
    """The powers whose base is held to ≥ 0 by nothing but the power itself."""
    powers = dict.fromkeys(e for part in parts for e in within(part) if _needs_positive_base(e))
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
    """The same function within its domain, but with a value where round-off leaves the base just below 0."""
    return part.copy([cp.pos(part.args[0])]) if _needs_positive_base(part) else part


def _infinite_bounds(constraint: cp.Constraint) -> dict[int, Vector]:
    """For each side of an inequality that is a constant with infinite bounds, where those are."""
    if not isinstance(constraint, cp.constraints.Inequality):
        return {}
    sides = enumerate(zip(constraint.args, (-np.inf, np.inf), strict=True))
    masks = {k: np.equal(dense(side.value), limit) for k, (side, limit) in sides if side.is_constant()}
    return {k: mask for k, mask in masks.items() if mask.any()}


def _with_finite_bounds(constraint: cp.Constraint) -> cp.Constraint:
    sides = list(constraint.args)
    for k, is_infinite in (bounds := _infinite_bounds(constraint)).items():
        sides[k] = cp.Constant(np.where(is_infinite, 0.0, dense(sides[k].value)))
    return constraint.copy(sides) if bounds else constraint


def _require_distinct_ids(variables: list[cp.Variable]) -> None:
    """CVXPY takes two variables of one id for the same, and the user may mean one variable or two."""
    counts = Counter(variable.id for variable in variables)
    if twins := [variable.name() for variable in variables if counts[variable.id] > 1]:
        raise InputError(
            f"Some of the variables {', '.join(twins)} have the same CVXPY id, so they come from different processes "
            "or pickles. Build the whole problem in one process, and pickle it in one piece."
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
        term = next(part for part in within(cost) if not isinstance(part, cp.AddExpression) and not part.is_convex())
        raise refusal(term, "by CVXPY's rules it is not convex")
