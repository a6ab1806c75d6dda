"""Every use of a CVXPY name that CVXPY's documentation does not promise, so that a release can break only this file.

Importing this module loads CVXPY.
"""

from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import cvxpy as cp
from cvxpy.atoms.affine.affine_atom import AffAtom
from cvxpy.atoms.affine.binary_operators import DivExpression
from cvxpy.atoms.affine.broadcast_to import broadcast_to
from cvxpy.atoms.affine.concatenate import Concatenate
from cvxpy.atoms.affine.hstack import Hstack
from cvxpy.atoms.affine.index import index, special_index
from cvxpy.atoms.affine.promote import Promote
from cvxpy.atoms.affine.unary_operators import NegExpression
from cvxpy.atoms.affine.vstack import Vstack
from cvxpy.atoms.affine.wraps import Wrap
from cvxpy.atoms.atom import Atom
from cvxpy.atoms.suppfunc import SuppFuncAtom
from cvxpy.reductions.complex2real.complex2real import Complex2Real
from cvxpy.reductions.cone2cone.approx import ApproxCone2Cone
from cvxpy.reductions.dcp2cone.canonicalizers.suppfunc_canon import suppfunc_canon
from cvxpy.reductions.solvers.defines import SOLVER_MAP_CONIC, SOLVER_MAP_QP
from cvxpy.transforms.indicator import indicator
from cvxpy.transforms.partial_optimize import PartialProblem
from cvxpy.utilities.solver_context import SolverInfo
from scipy import sparse

from svm_cvx.base.arrays import Vector

# The classes of the nodes in an expression's tree.

ATOM = Atom
AFFINE_ATOM = AffAtom
NEGATION = NegExpression
DIVISION = DivExpression
PROMOTION = Promote  # broadcasts a scalar to a shape
SLICING = index
INDEXING = special_index  # indexes by an array
HUBER = type(cp.huber(0))
NO_CHANGE = Promote | Wrap | cp.reshape  # these change the shape or the attributes, but no number
# The entries of these atoms are those of their arguments, possibly reordered, selected or repeated.
REARRANGING = (
    index | special_index | cp.reshape | cp.transpose | Promote | broadcast_to | Hstack | Vstack | Concatenate | cp.conj
)
INDICATOR = indicator
PARTIAL_PROBLEM = PartialProblem
# CVXPY has no formula for these nodes. Each stands for further variables and constraints.
IMPLICIT = indicator | PartialProblem | SuppFuncAtom | cp.RelEntrConeQuad | cp.OpRelEntrConeQuad


def is_perspective(part: Any) -> bool:
    return hasattr(part, "f_recession")


def rounded_exponent(power: cp.Power) -> Any:
    """Return the rational exponent that CVXPY solves with, which may differ from the p that was written."""
    return power.p_used


def domain_of(atom: Any) -> list[cp.Constraint]:
    """Return the constraints that define this atom's domain, without those of its arguments."""
    return atom._domain() if isinstance(atom, Atom) else []  # noqa: SLF001


# Copies of variables, expressions and constraints.


def hold(variable: cp.Variable, value: Vector) -> None:
    """Give the variable this value, which may hold NaN. Assigning to `value` would refuse that."""
    variable.save_value(value)


def with_leaves_replaced(expressions: list[cp.Expression], leaves: Mapping[Any, cp.Expression]) -> list[cp.Expression]:
    """Return CVXPY's own copies of the expressions, in which each key of `leaves` is replaced by its value."""
    by_identity = {id(leaf): other for leaf, other in leaves.items()}
    return [expression.tree_copy(by_identity) for expression in expressions]


def with_new_id(constraint: cp.Constraint) -> cp.Constraint:
    *settings, _ = constraint.get_data()  # the last item is the constraint's id
    return type(constraint)(*constraint.args, *settings)


# CVXPY's own reductions.


def as_cones(part: Any, args: list[Any]) -> tuple[Any, list[cp.Constraint]]:
    """Return the conic replacement of a support function or a relative-entropy cone, and the constraints it adds."""
    if not isinstance(part, SuppFuncAtom):
        return ApproxCone2Cone.CANON_METHODS[type(part)](part.copy(args), args)
    cones = frozenset([cp.Zero, cp.NonNeg, cp.SOC, cp.PSD, cp.ExpCone, cp.PowCone3D])
    own = SuppFuncAtom(*args, part._parent)  # noqa: SLF001
    return suppfunc_canon(own, args, SolverInfo(cp.CLARABEL, cones))


def has_complex_leaves(problem: cp.Problem) -> bool:
    return Complex2Real().accepts(problem)


class RealProblem:
    """A problem with complex numbers, split into real and imaginary parts.

    The constraints of `problem` begin with one for each given constraint, in the same order. The remaining parts of the
    given constraints follow.
    """

    def __init__(self, objective: Any, constraints: list[cp.Constraint]) -> None:
        self._given = cp.Problem(objective, [with_new_id(each) for each in constraints])
        self._reduction = Complex2Real()
        split, self._inverse = self._reduction.apply(self._given)
        by_id = {each.id: each for each in split.constraints}
        # A purely imaginary constraint has no real part, and is found under the id of its imaginary part.
        ids = [each.id if each.id in by_id else self._inverse.real2imag[each.id] for each in self._given.constraints]
        first = [by_id.pop(each) for each in ids]
        self.problem = cp.Problem(split.objective, [*first, *by_id.values()])

    def inverted(self, values: Mapping[cp.Variable, Any], duals: list[Any]) -> tuple[dict[cp.Variable, Any], list[Any]]:
        """Return the given problem's values and dual values, from those of `problem`. A complex cone has no dual."""
        values_by_id = {variable.id: value for variable, value in values.items()}
        duals_by_id = {each.id: dual for each, dual in zip(self.problem.constraints, duals, strict=False)}
        split = cp.reductions.Solution(cp.OPTIMAL, 0.0, values_by_id, duals_by_id, {})
        found = self._reduction.invert(split, self._inverse)
        given_values = {variable: found.primal_vars[variable.id] for variable in self._given.variables()}
        return given_values, [found.dual_vars.get(each.id) for each in self._given.constraints]


# Solvers.


def takes_quadratic_programs(solver: str) -> bool:
    """Return whether the solver takes quadratic programs directly, and not only as cone programs."""
    return solver.upper() in SOLVER_MAP_QP


def has_cone(solver: str, cone: type) -> bool:
    interface = SOLVER_MAP_CONIC.get(solver.upper())
    # A solver may take semidefinite cones by their triangles, under a name such as SvecPSD.
    supported = [] if interface is None else interface.SUPPORTED_CONSTRAINTS
    return any(kind.__name__.endswith(cone.__name__) for kind in supported)


def iterations_of(outcome: Any) -> int | None:
    """Return the iteration count in a solver's result, after CVXPY's solving chain has inverted that result."""
    return outcome.attr.get(cp.settings.NUM_ITERS)


def has_point(outcome: Any) -> bool:
    return outcome.status in cp.settings.SOLUTION_PRESENT


def first_column(data: Mapping[str, Any], variable: cp.Variable) -> int:
    """Return the position of a variable's first entry among the unknowns of `get_problem_data`."""
    return data["param_prob"].var_id_to_col[variable.id]


class ConeData:
    """A problem as CVXPY gives it to Clarabel:  min  ½xᵀQx + cᵀx + constant  subject to  b − Ax ∈ K.

    The rows of K are the equalities, inequalities, second-order, semidefinite, exponential and power cones, in turn.
    """

    def __init__(self, problem: cp.Problem) -> None:
        data, self._chain, self._inverse = problem.get_problem_data(cp.CLARABEL, solver_opts={})
        self.c: Vector = data["c"]
        self.Q = sparse.csc_array(data.get("P", (len(self.c), len(self.c))))
        self.constant = float(self._inverse[-1][cp.settings.OFFSET])
        self.A = sparse.csc_array(data["A"])
        self.b: Vector = data["b"]
        dims = data["dims"]
        self.equalities: int = dims.zero
        self.inequalities: int = dims.nonneg
        self.second_order: list[int] = dims.soc  # the number of rows of each cone
        self.semidefinite: list[int] = dims.psd  # the order of each matrix
        self.exponential: int = dims.exp
        # The exponents of each power cone.
        self.powers: list[Any] = [*((alpha, 1 - alpha) for alpha in dims.p3d), *dims.pnd]

    def inverted(self, x: Vector, z: Vector) -> tuple[Mapping[int, Any], Mapping[int, Any]]:
        """Return the values of the problem's variables and the dual values of its constraints, keyed by their ids."""
        result = SimpleNamespace(x=x, z=z, status="Solved", obj_val=0.0, solve_time=0.0, iterations=0)
        outcome = self._chain.invert(result, self._inverse)
        return outcome.primal_vars, outcome.dual_vars


def write_solution(
    problem: cp.Problem, status: str, values: Mapping[int, Vector], dual_values: Mapping[cp.Constraint, Any]
) -> None:
    """Store a solution in the problem as its own `solve` would, but without naming any solver.

    `values` is keyed by the variables' ids. A constraint that `dual_values` leaves out has no dual value afterwards.
    """
    # The dual values are set here and not by `unpack`, which would match them by id. A constraint that was unpickled
    # from another process can have the same id as one that is made later.
    problem.unpack(cp.reductions.Solution(status, None, dict(values), {}, {}))
    for constraint in problem.constraints:
        for part in constraint.dual_variables:
            part.value = None
        if constraint in dual_values:
            constraint.save_dual_value(dual_values[constraint])
            problem.solution.dual_vars[constraint.id] = dual_values[constraint]
    problem.solution.opt_val = problem.value
    problem._solver_stats = None  # noqa: SLF001
