"""The solution of a user's model, expressed as a point of the builder's problem that the model was built on.

For example, a user may take `form = soft_margin(X, y)`, add a term to `form.problem`'s objective, and pass `like=form`
to `from_cvxpy`. The model's solution then has values for `form`'s variables w and b. Read as a point of `form`, they
score new rows just as one of its own solutions would.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import cvxpy as cp
import numpy as np

from svm_cvx.base.arrays import Vector
from svm_cvx.base.threads import serial_blas
from svm_cvx.cvxpy_reader.trees import flat, parts_of
from svm_cvx.explain.completion import completed
from svm_cvx.kkt.checker import check
from svm_cvx.reduction.textbook import Textbook
from svm_cvx.reduction.values import UserValues
from svm_cvx.standard.points import Point

_MARGINS = ("margin", "above", "below")  # the names that builders give to their constraints on the rows


def as_values_of(
    like: Textbook, values: Mapping[Any, Vector], dual_values: Mapping[Any, Vector], tol: float
) -> UserValues:
    """Return the model's solution as values of `like`, from the model's variables and dual values.

    The result is for prediction only: it is no optimum of `like`, and α merely expands w in the training rows.
    """
    named = {name: values[each] for name, each in like.variables.items() if each in values}
    duals = {name: dual_values[each] for name, each in like.constraints.items() if each in dual_values}
    rows = like.rows_in_problem
    signs = like.sample.single.terms.signs

    # In a primal, w, b and ε are variables. In a dual they are multipliers, or w is summed from α.
    w: Any = named.get("w")
    if w is None and like.lifted:
        w = -duals["stationarity"]
    elif w is None:
        w = rows.T @ (signs * (named["alpha"] - named.get("alpha_star", 0)))
    b = named.get("b", duals.get("balance", 0.0))
    ball_offset = named.get("offset", duals.get("total"))
    if ball_offset is not None:
        b = ball_offset + w @ w
    if "epsilon" in named:
        epsilon: Any = named["epsilon"]
    elif "rho" in named:
        epsilon = -named["rho"]
    else:
        epsilon = duals.get("mass", 0.0)

    alpha = np.zeros(len(signs))
    with serial_blas(), np.errstate(all="ignore"):
        like = like.fixed()
        if not like.sample.is_linear:  # the rows are a factor of the kernel's matrix, and w lies in their span
            alpha = np.linalg.lstsq(rows.T, w)[0] * signs
            w = None
        form = like.standard_form
        point = Point(w, b, alpha, form.constraints.unflatten(np.zeros(len(form.constraints))))
        answer = replace(completed(form, like.standard_point(point)), epsilon=np.asarray(epsilon).item())
        verdict = check(form, answer, tol, float64_only=True)
    return replace(like.user_values(verdict, has_exact_zeros=True), is_for_prediction=True)


def has_rows_of(like: Textbook, constraints: Sequence[cp.Constraint]) -> bool:
    """Return whether the builder's constraints on the rows are all among these, and the user has added no others.

    If so, the model's α, β and ξ for each row can be read from the builder's variables and constraints.
    """
    if like.side == "dual":
        return True
    present = set(constraints)
    if not all(like.constraints[name] in present for name in _MARGINS if name in like.constraints):
        return False
    parts = (part for constraint in present.difference(like.constraints.values()) for part in parts_of(constraint))
    return not any(part.shape[:1] == like.sample.X.shape[:1] and _is_on_rows(part, like) for part in parts)


def _is_on_rows(part: Any, like: Textbook) -> bool:
    """Return whether an expression with an entry for each row is the slacks, or a matrix times a variable."""
    is_slack = any(part is like.variables.get(name) for name in ("xi", "xi_star"))
    return is_slack or (type(part) is cp.MulExpression and not part.is_constant())


def rows_of(
    like: Textbook, scorer: UserValues, values: Mapping[Any, Vector], dual_values: Mapping[Any, Vector]
) -> tuple[Vector, Vector, Vector]:
    """Return each row's α and β, and its distance beyond the margin relative to the residual scale.

    `scorer` is the result of `as_values_of`.
    """
    named = {name: values.get(each, 0.0) for name, each in like.variables.items()}
    named |= {name: dual_values.get(each, 0.0) for name, each in like.constraints.items()}
    # Only one name of each group exists in a given problem: α is a variable of a dual, and a multiplier of a primal.
    positive = sum(named.get(name, 0.0) for name in ("alpha", "margin", "above"))
    negative = sum(named.get(name, 0.0) for name in ("alpha_star", "below"))
    alpha = flat(positive - negative)
    form = scorer.form
    beta = np.zeros(len(alpha))
    if form.loss.has_box:
        upper = form.loss_of().upper.reshape(len(alpha), -1)
        beta = np.maximum(np.where(alpha >= 0, upper[:, 0], upper[:, -1]) - np.abs(alpha), 0)
    answer = scorer.verdict.answer
    beyond = -scorer.margin_residuals.reshape(len(alpha), -1).max(axis=1)
    return alpha, beta, beyond / form.residual_scale(answer.b, answer.epsilon)
