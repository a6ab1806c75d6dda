"""Writing a solution into a CVXPY problem, as its own `solve` would.

The multipliers have CVXPY's signs: the Lagrangian is the objective, negated for a maximum, plus each times its `expr`.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from svm_cvx.base import lazy_cvxpy as cp
from svm_cvx.base.arrays import Matrix, Vector, dense
from svm_cvx.base.roundoff import roundoff
from svm_cvx.data.terms import by_row
from svm_cvx.reduction.values import UserValues
from svm_cvx.standard.declaration import Declaration
from svm_cvx.standard.form import StandardForm

Named = dict[str, Any]


def write(
    problem: cp.Problem,
    values: Mapping[cp.Variable, Vector],
    multipliers: Mapping[cp.Constraint, Vector],
    is_optimal: bool,
) -> None:
    """Set the variables, multipliers, status and value. Flat arrays go column by column.

    A value is projected onto its variable's sign or bounds. A constraint that is left out has no multiplier afterwards.
    """
    from svm_cvx.base.cvxpy_internals import write_solution  # loads CVXPY

    primal = {each.id: np.asarray(dense(each.project(_shaped(values[each], each)))) for each in problem.variables()}
    duals = {}
    for constraint, given in multipliers.items():
        parts = constraint.dual_variables
        duals[constraint] = _shaped(given, parts[0])[()] if len(parts) == 1 else given  # a cone splits its own
    write_solution(problem, cp.OPTIMAL if is_optimal else cp.USER_LIMIT, primal, duals)


def _shaped(numbers: Vector, variable: cp.Variable) -> Vector:
    return np.array(numbers, dtype=complex if np.iscomplexobj(numbers) else float).reshape(variable.shape, order="F")


def write_textbook(
    declaration: Declaration, X: Matrix, found: UserValues, alpha: Vector, p: float, is_optimal: bool
) -> None:
    """X holds the declaration's rows: with a kernel, a factor of its matrix. `alpha` has an entry for each term."""
    form, verdict = found.form, found.verdict
    alpha = with_whole_mass(form, alpha)
    margin_residuals = form.notation.factor * form.margin_residuals(verdict.margins, verdict.answer.epsilon)
    v = X.T @ by_row(alpha * form.signs, form.sample.multiplicity)
    w = v if found.w is None else found.w
    if "alpha" in declaration.variables:
        values, multipliers = _of_dual(declaration, found, alpha, p, margin_residuals, w, v)
    else:
        values, multipliers = _of_primal(found, alpha, margin_residuals, w)
    write(
        declaration.problem,
        {variable: values[name] for name, variable in declaration.variables.items()},
        {constraint: multipliers[name] for name, constraint in declaration.constraints.items()},
        is_optimal,
    )


def _of_primal(found: UserValues, alpha: Vector, margin_residuals: Vector, w: Vector) -> tuple[Named, Named]:
    """The values and multipliers, under every name that a primal may have."""
    form, epsilon = found.form, found.verdict.answer.epsilon
    offsets = {"b": found.b, "epsilon": epsilon, "rho": -epsilon, "offset": found.b - w @ w}
    return {"w": w, **offsets, **_by_side(form, np.maximum(margin_residuals, 0), "xi", "xi_star")}, {
        "margin": alpha,
        **_by_side(form, alpha, "above", "below"),
        **_by_side(form, form.loss_of().beta(alpha), "slack", "slack_star"),
        **{f"own_{k}": multiplier for k, multiplier in enumerate(found.multipliers)},
    }


def _of_dual(
    declaration: Declaration, found: UserValues, alpha: Vector, p: float, margin_residuals: Vector, w: Vector, v: Vector
) -> tuple[Named, Named]:
    """The values and multipliers, under every name that a dual may have. Its multipliers are the primal's variables."""
    form = found.form
    size = form.sample.multiplicity
    xi = np.maximum(margin_residuals, 0)
    if "box_star" not in declaration.constraints:  # a row's terms share one bound, and so one slack
        xi = by_row(xi, size).repeat(size)
    scales = p * form.loss_of().costs[::size]
    values = {
        # These follow from α, so that the equalities hold and the value is D.
        "w": form.penalty.w_of(v),
        "u": form.penalty.u_of(v),
        "ratio": np.divide(by_row(alpha, size), scales, out=np.zeros(len(scales)), where=scales > 0),
        **_by_side(form, alpha, "alpha", "alpha_star"),
    }
    if "alpha_star" not in declaration.variables:
        values["alpha"] = found.alpha
    return values, {
        "stationarity": -w,
        "l1_upper": np.maximum(w, 0),
        "l1_lower": np.maximum(-w, 0),
        "balance": found.b,
        "total": found.b - w @ w,
        "mass": found.verdict.answer.epsilon,
        "conjugate": xi[::size],
        **_by_side(form, xi, "box", "box_star"),
        **_by_side(form, xi - margin_residuals, "nonnegative", "nonnegative_star"),
    }


def _by_side(form: StandardForm, of_terms: Vector, first: str, second: str) -> Named:
    return {first: of_terms[::2], second: of_terms[1::2]} if form.has_tube else {first: of_terms}


def with_whole_mass(form: StandardForm, alpha: Vector) -> Vector:
    """α with its full mass, of which it falls short where a tube has closed.

    The rest goes to both terms of the rows whose α is below its bound.
    """
    if not (form.has_tube and (mass := form.offsets.mass)):
        return alpha
    rest = mass - alpha.sum()
    distances = np.maximum(form.loss_of().upper - by_row(alpha, 2).repeat(2), 0)
    return (
        alpha + distances * (rest / distances.sum())
        if rest > roundoff(len(alpha)) * mass and distances.any()
        else alpha
    )
