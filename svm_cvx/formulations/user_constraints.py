"""The user's constraints, read from CVXPY into numbers."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import Any

import numpy as np
from scipy import sparse

from svm_cvx.base import lazy_cvxpy as cp
from svm_cvx.base.arrays import Matrix, Vector
from svm_cvx.base.errors import InputError, UnsupportedError
from svm_cvx.base.limits import require_memory
from svm_cvx.standard.constraints import Constraints, excess_of

# Measured peaks, of CVXPY's gradient and of the solve that follows.
_BYTES_PER_ROW = 320
_BYTES_PER_FEATURE = 50
_SAME = 1e-9  # of a constraint's terms


class GradientError(UnsupportedError):
    """CVXPY's gradient of an affine constraint fails, or disagrees with CVXPY's values of it."""


def written_by(
    write: Callable[[Mapping[str, cp.Variable]], Any], variables: Mapping[str, cp.Variable], names: Sequence[str]
) -> list[cp.Constraint]:
    """The convex constraints that `write` returns. It also sees the columns' weights, and a column "b" hides b."""
    if not callable(write):
        raise InputError("subject_to takes a function, such as lambda v: [v['w'] >= 0].")
    columns = {name: variables["w"][k] for k, name in enumerate(names) if name != "w"}
    try:
        written = write(MappingProxyType({**variables, **columns}))
    except (KeyError, IndexError, ValueError) as error:
        sizes = [f"v[{name!r}]" + f", which has {each.size} entries" * each.ndim for name, each in variables.items()]
        raise InputError(
            f"The constraints could not be written ({type(error).__name__}: {error}). They may use {'; '.join(sizes)}"
            + (f"; and the columns {list(names)}." if names else "; names need X to be a DataFrame.")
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


def is_affine_in(constraint: cp.Constraint, w: cp.Variable) -> bool:
    is_plain = _is_equality(constraint) or isinstance(constraint, cp.constraints.Inequality | cp.constraints.NonNeg)
    return is_plain and constraint.expr.is_affine() and all(variable is w for variable in constraint.variables())


def read_constraints(written: Sequence[cp.Constraint], w: cp.Variable) -> Constraints:
    """The coefficients of affine ones."""
    w.value = np.zeros(w.size)
    return sum((_coefficients(constraint, w.size) for constraint in written), Constraints.none(w.size))


def at_present_values(given: Constraints) -> Constraints:
    """With their parameters fixed."""
    present = Constraints.none(given.A.shape[1])
    for k, span in enumerate(given.spans()):
        if k in given.written:
            present += _coefficients(given.written[k], given.A.shape[1])
        else:
            present += Constraints(given.A[span], given.h[span], given.equality[span], (given.shapes[k],))
    return replace(present, written={})


def have_moved(given: Constraints, fixed: Constraints) -> bool:
    """Whether their parameters have changed since they were fixed."""
    if not given.written:
        return False
    present = at_present_values(given)
    return bool((present.A != fixed.A).nnz or (present.h != fixed.h).any())


def _is_equality(constraint: cp.Constraint) -> bool:
    return isinstance(constraint, cp.constraints.Equality | cp.constraints.Zero)


def _coefficients(constraint: cp.Constraint, features: int) -> Constraints:
    excess = excess_of(constraint)
    require_memory(
        _BYTES_PER_ROW * excess.size + _BYTES_PER_FEATURE * features,
        f"A constraint of {excess.size:,} rows on {features:,} weights",
        "Constrain fewer weights, or drop the features that never occur.",
    )
    if excess.value is None:
        raise InputError(f"A parameter in {constraint} has no value. Give it one.")
    try:
        jacobian = next(iter(excess.grad.values()), sparse.csr_array((features, excess.size)))
        A = sparse.csr_array(jacobian if sparse.issparse(jacobian) else np.reshape(jacobian, (features, -1))).T.tocsr()
    except (NotImplementedError, TypeError, ValueError) as error:
        raise GradientError(f"CVXPY cannot differentiate {constraint}. Write it as A @ w <= h.") from error
    h = -np.ravel(excess.value, order="F").astype(np.float64)
    if not (np.isfinite(A.data).all() and np.isfinite(h).all()):
        raise InputError(f"{constraint} holds NaN or inf. Leave out the entries that have no bound.")
    if len(h) != A.shape[0] or not _reproduces(excess, A, h):
        raise GradientError(f"CVXPY's gradient of {constraint} disagrees with its values. Write it as A @ w <= h.")
    A.eliminate_zeros()
    written = {0: constraint} if constraint.parameters() else {}
    return Constraints(A, h, np.full(len(h), _is_equality(constraint)), (excess.shape,), written)


def _reproduces(excess: cp.Expression, A: Matrix, h: Vector) -> bool:
    """Whether Aw − h is CVXPY's value at a random w. A wrong A would certify another problem."""
    w = np.random.default_rng(0).normal(size=A.shape[1])
    copy = excess.tree_copy({id(variable): cp.Variable(len(w), value=w) for variable in excess.variables()})
    error = np.abs(A @ w - h - np.ravel(copy.value, order="F"))
    # Terms that cancel within a row leave round-off of the size of other rows' terms.
    return bool((error <= _SAME * (abs(A) @ np.abs(w) + np.abs(h)).max(initial=0)).all())
