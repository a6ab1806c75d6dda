"""Reading numbers back from CVXPY: a solved declaration, and the user's constraints."""

from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from svm_cvx.base.errors import InputError
from svm_cvx.data.points import Answer
from svm_cvx.data.restrictions import Restrictions
from svm_cvx.formulations.declarations import Declaration


def read_answer(declaration: Declaration, is_linear: bool) -> Answer | None:
    """The solved problem's variables, completed by its multipliers. None if the solver left no numbers."""
    values = {name: variable.value for name, variable in declaration.variables.items()}
    duals = {name: constraint.dual_value for name, constraint in declaration.constraints.items()}
    if any(value is None for value in (*values.values(), *duals.values())):
        return None
    if "alpha" in values:  # the multiplier gives w far more accurately than Σαᵢyᵢxᵢ does
        w, b, alpha = -duals["stationarity"], duals.get("balance", 0.0), values["alpha"]
    else:
        w, b, alpha = values["w"], values.get("b", 0.0), duals["margin"]
    mu = np.hstack([np.zeros(0), *(value for name, value in duals.items() if name.startswith("own_"))])
    return Answer(np.array(w, ndmin=1) if is_linear else None, float(b), np.array(alpha), mu)


def read_restrictions(
    write: Callable[[Mapping[str, cp.Variable]], Any], features: int, names: Sequence[str]
) -> Restrictions:
    """The coefficients of the constraints that `write` returns."""
    if not callable(write):
        raise InputError("subject_to takes a function, such as lambda v: [v['w'] >= 0].")
    w = cp.Variable(features, name="w")
    try:
        written = write(MappingProxyType({name: w[k] for k, name in enumerate(names)} | {"w": w}))
    except (KeyError, IndexError, ValueError) as error:
        raise InputError(
            f"The constraints could not be written ({type(error).__name__}: {error}). "
            f"They may use v['w'], which has {features} entries"
            + (f", and the columns {list(names)}." if names else "; names need X to be a DataFrame.")
        ) from error
    w.value = np.zeros(features)
    restrictions = Restrictions.none(features)
    for constraint in written if isinstance(written, list | tuple) else [written]:
        restrictions += _coefficients(constraint, w)
    return restrictions


def _coefficients(constraint: Any, w: cp.Variable) -> Restrictions:
    kinds = cp.constraints
    is_equality = isinstance(constraint, kinds.Equality | kinds.Zero)
    if not (is_equality or isinstance(constraint, kinds.Inequality | kinds.NonNeg)) or not (
        constraint.expr.is_affine() and all(variable is w for variable in constraint.variables())
    ):
        raise InputError(
            f"{constraint} is not an affine constraint (<=, >= or ==) on w alone. "
            "For other variants, build on form.problem in CVXPY."
        )
    excess = -constraint.expr if isinstance(constraint, kinds.NonNeg) else constraint.expr
    if excess.value is None:
        raise InputError(f"A parameter in {constraint} has no value. Set it before calling subject_to.")
    jacobian = excess.grad.get(w, sparse.csr_array((w.size, excess.size)))
    A = sparse.csr_array(jacobian if sparse.issparse(jacobian) else np.reshape(jacobian, (w.size, -1))).T.tocsr()
    h = -np.ravel(excess.value, order="F").astype(np.float64)
    if not (np.isfinite(A.data).all() and np.isfinite(h).all()):
        raise InputError(f"{constraint} holds NaN or inf. Leave out the entries that have no bound.")
    A.eliminate_zeros()
    return Restrictions(A, h, np.full(len(h), is_equality), (excess.shape,))
