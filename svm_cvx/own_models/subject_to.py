"""The constraints that `Formulation.subject_to` adds.

Those that are affine in w alone become rows Aw ≤ h, or Aw = h, of the standard form, and the problem stays a builder's.
For example, `lambda v: [v["w"] >= 0]` gives A = −I and h = 0. Any other constraint, such as `norm(v["w"]) <= 1` or one
on b, turns the problem into a user's CVXPY model.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from svm_cvx.base.arrays import Matrix, Vector
from svm_cvx.base.errors import InputError, UnsupportedError
from svm_cvx.base.limits import require_memory
from svm_cvx.cvxpy_reader.confirmation import DIFFERS_AT_TEST_POINT, misread, require_consistent_shapes
from svm_cvx.cvxpy_reader.expressions import Reader
from svm_cvx.cvxpy_reader.fixed_problem import EQUALITY, FixedProblem
from svm_cvx.cvxpy_reader.trees import as_text, excess_of, with_variables_replaced
from svm_cvx.own_models.model import CvxpyModel, constrained
from svm_cvx.reduction.protocol import Reduction, require_textbook
from svm_cvx.standard.constraints import Constraints

# The measured peak memory of reading the constraints and of the solve that follows.
_BYTES_PER_ROW = 320
_BYTES_PER_FEATURE = 50

_AGREEMENT_TOL = 1e-9  # how far Aw − h may differ from CVXPY's value, relative to the size of a constraint's terms

Writer = Callable[[Mapping[str, cp.Variable]], Any]  # the user's function, from variables to constraints


def subject_to(reduction: Reduction, write: Writer) -> Reduction:
    """Return the problem with the constraints that `write` returns for its variables."""
    like = reduction.like
    names = () if like is None else (like.sample.feature_names or ())
    if isinstance(reduction, CvxpyModel):
        return reduction.with_constraints(_written_by(write, reduction.variables, names))
    problem = require_textbook(reduction, "subject_to")
    if problem.side != "primal" or not problem.sample.is_linear:
        raise UnsupportedError("Constraints on w need a linear primal. Use kernel='linear' and .primal().")
    # The constraints are written on new variables, which saves building the builder's whole CVXPY problem.
    w = cp.Variable(problem.sample.X.shape[1], name="w")
    proxies = {"w": w, "b": cp.Variable(name="b")} if problem.fit_intercept else {"w": w}
    written = _written_by(write, proxies, names)
    if all(_is_affine_in(constraint, w) for constraint in written):
        return replace(problem, added_constraints=problem.user_constraints + _read(written, w))
    return constrained(problem, written, proxies)


def _written_by(write: Writer, variables: Mapping[str, cp.Variable], names: Sequence[str]) -> list[cp.Constraint]:
    """Call `write`, and return its constraints once they are checked to be convex.

    Besides the variables, `write` can look up each named feature's weight. A feature named "b" hides the offset.
    """
    if not callable(write):
        raise InputError("subject_to takes a function, such as lambda v: [v['w'] >= 0].")
    columns = {name: variables["w"][k] for k, name in enumerate(names) if name != "w"}
    try:
        written = write(MappingProxyType({**variables, **columns}))
    except (KeyError, IndexError, ValueError) as error:
        available = "; ".join(
            f"v[{name!r}], which has {each.size} entries" if each.ndim else f"v[{name!r}]"
            for name, each in variables.items()
        )
        on_names = f"and the columns {list(names)}" if names else "names need X to be a DataFrame"
        raise InputError(
            f"The constraints could not be written ({type(error).__name__}: {error}). "
            f"They may use {available}; {on_names}."
        ) from error
    written = list(written) if isinstance(written, list | tuple) else [written]
    known = set(variables.values())
    for each in written:
        if not (isinstance(each, cp.Constraint) and each.is_dcp() and known.issuperset(each.variables())):
            raise InputError(
                f"{each} is not a convex constraint on {' and '.join(variables)} alone. "
                "With variables of your own, build on form.problem and use from_cvxpy."
            )
    return written


def _is_affine_in(constraint: cp.Constraint, w: cp.Variable) -> bool:
    is_linear_kind = isinstance(constraint, EQUALITY | cp.constraints.Inequality | cp.constraints.NonNeg)
    return is_linear_kind and constraint.expr.is_affine() and all(each is w for each in constraint.variables())


@dataclass(frozen=True, eq=False)
class _WithParameters:
    """A constraint on w that holds CVXPY parameters. It implements the protocol `Parametrised`."""

    constraint: cp.Constraint
    w: cp.Variable

    def read(self) -> Constraints:
        return _read([self.constraint], self.w)

    def parameters(self) -> list[cp.Parameter]:
        return self.constraint.parameters()

    def excess(self, w: cp.Variable) -> cp.Expression:
        return cp.vec(with_variables_replaced(excess_of(self.constraint), {self.w: w}), order="F")


def _read(written: Sequence[cp.Constraint], w: cp.Variable) -> Constraints:
    """Return the coefficients of constraints that are affine in w, found by the reader of whole problems."""
    if not written:
        return Constraints.none(w.size)
    rows = sum(constraint.size for constraint in written)
    require_memory(
        _BYTES_PER_ROW * rows + _BYTES_PER_FEATURE * w.size,
        f"A constraint of {rows:,} rows on {w.size:,} weights",
        "Constrain fewer weights, or drop the features that never occur.",
    )
    problem = cp.Problem(cp.Minimize(w[0]), written)  # this objective makes w a variable even if no constraint uses it
    fixed_problem = FixedProblem.of(problem)
    if fixed_problem.is_vacuous.any():
        unbounded = fixed_problem.constraint_at(int(fixed_problem.is_vacuous.argmax()))
        raise InputError(f"{as_text(unbounded)} holds NaN or inf. Leave out the entries that have no bound.")
    reader = Reader(fixed_problem)
    for excess in fixed_problem.excesses:
        reader.require_memory_for(excess)
    excesses = [reader.read(excess) for excess in fixed_problem.excesses]
    A = sparse.vstack([excess.nonzeros(fixed_problem.columns[w]) for excess in excesses], format="csr")
    h = -np.concatenate([excess.constant for excess in excesses])
    _require_faithful(fixed_problem, A, h)
    shapes = tuple(excess.shape for excess in fixed_problem.excesses)
    parametrised = {k: _WithParameters(each, w) for k, each in enumerate(written) if each.parameters()}
    return Constraints(A, h, fixed_problem.is_equality, shapes, parametrised)


def _require_faithful(fixed_problem: FixedProblem, A: Matrix, h: Vector) -> None:
    """Check Aw − h against CVXPY's value at a random w, since a wrong A would certify another problem."""
    w = np.random.default_rng(0).normal(size=A.shape[1])
    _, values = fixed_problem.evaluate(w)
    if len(values) != len(h):
        require_consistent_shapes(fixed_problem)
    # Terms that cancel within a row leave a rounding error that A no longer shows. So each row is measured against the
    # largest row of its constraint.
    by_constraint = np.split(abs(A) @ np.abs(w) + np.abs(h), fixed_problem.starts[1:-1])
    sizes = np.concatenate([np.full(len(terms), terms.max(initial=0)) for terms in by_constraint])
    is_right = np.abs(A @ w - h - values) <= _AGREEMENT_TOL * sizes
    if not is_right.all():
        raise misread(fixed_problem.constraint_at(int(is_right.argmin())), DIFFERS_AT_TEST_POINT)
