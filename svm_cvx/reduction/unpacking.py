"""Writing a solution into a CVXPY problem, as its own `solve` would.

The multipliers follow CVXPY's signs. Its Lagrangian is the objective, negated for a maximisation, plus each multiplier
times its constraint's `expr`.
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

Named = dict[str, Any]  # arrays, by the name of their variable or constraint


def write(
    problem: cp.Problem,
    values: Mapping[cp.Variable, Vector],
    multipliers: Mapping[cp.Constraint, Vector],
    is_optimal: bool,
) -> None:
    """Set the problem's variables, multipliers, status and value. Flat arrays are read in column-major order.

    A value is projected onto its variable's sign or bounds. A constraint that is left out has no multiplier afterwards.
    """
    from svm_cvx.base.cvxpy_internals import write_solution  # loads CVXPY

    primal = {each.id: np.asarray(dense(each.project(_shaped(values[each], each)))) for each in problem.variables()}
    duals = {}
    for constraint, given in multipliers.items():
        parts = constraint.dual_variables
        # A cone with several dual variables splits the flat array itself. `[()]` turns a 0-d array into a scalar.
        duals[constraint] = _shaped(given, parts[0])[()] if len(parts) == 1 else given
    write_solution(problem, cp.OPTIMAL if is_optimal else cp.USER_LIMIT, primal, duals)


def _shaped(numbers: Vector, variable: cp.Variable) -> Vector:
    return np.array(numbers, dtype=complex if np.iscomplexobj(numbers) else float).reshape(variable.shape, order="F")


def write_textbook(
    declaration: Declaration, X: Matrix, found: UserValues, alpha: Vector, p: float, is_optimal: bool
) -> None:
    """Write a solution into a builder's primal or dual.

    X is the matrix that multiplies w in the declaration. `alpha` has an entry for each term.
    """
    form = found.form
    verdict = found.verdict
    alpha = with_whole_mass(form, alpha)
    margin_residuals = form.notation.factor * form.margin_residuals(verdict.margins, verdict.answer.epsilon)
    v = X.T @ by_row(alpha * form.signs, form.sample.multiplicity)
    w = v if found.w is None else found.w
    if "alpha" in declaration.variables:
        values, multipliers = _dual_values(declaration, found, alpha, p, margin_residuals, w, v)
    else:
        values, multipliers = _primal_values(found, alpha, margin_residuals, w)
    write(
        declaration.problem,
        {variable: values[name] for name, variable in declaration.variables.items()},
        {constraint: multipliers[name] for name, constraint in declaration.constraints.items()},
        is_optimal,
    )


def _primal_values(found: UserValues, alpha: Vector, margin_residuals: Vector, w: Vector) -> tuple[Named, Named]:
    """Return the values of the variables and the multipliers, under every name that any builder's primal uses."""
    form = found.form
    epsilon = found.verdict.answer.epsilon
    values = {
        "w": w,
        "b": found.b,
        "epsilon": epsilon,
        "rho": -epsilon,
        "offset": found.b - w @ w,  # the ball's R² − ‖w‖²
        **_by_side(form, np.maximum(margin_residuals, 0), "xi", "xi_star"),
    }
    return values, {
        "margin": alpha,
        **_by_side(form, alpha, "above", "below"),
        **_by_side(form, form.loss_of().beta(alpha), "slack", "slack_star"),
        **{f"own_{k}": multiplier for k, multiplier in enumerate(found.multipliers)},
    }


def _dual_values(
    declaration: Declaration, found: UserValues, alpha: Vector, p: float, margin_residuals: Vector, w: Vector, v: Vector
) -> tuple[Named, Named]:
    """Return the values of the variables and the multipliers, under every name that any builder's dual uses.

    The dual's multipliers are the primal's variables.
    """
    form = found.form
    multiplicity = form.sample.multiplicity
    xi = np.maximum(margin_residuals, 0)
    if "box_star" not in declaration.constraints:  # a row's two terms share one bound, and so one slack
        xi = by_row(xi, multiplicity).repeat(multiplicity)
    scales = p * form.loss_of().costs[::multiplicity]
    values = {
        # w, u and ratio are computed from α, so that the dual's equalities hold and its objective is D.
        "w": form.penalty.w_of(v),
        "u": form.penalty.u_of(v),
        "ratio": np.divide(by_row(alpha, multiplicity), scales, out=np.zeros(len(scales)), where=scales > 0),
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
        "conjugate": xi[::multiplicity],
        **_by_side(form, xi, "box", "box_star"),
        **_by_side(form, xi - margin_residuals, "nonnegative", "nonnegative_star"),
    }


def _by_side(form: StandardForm, of_terms: Vector, first: str, second: str) -> Named:
    """Return the array under the first name. In regression, return the terms above f and below f under the two."""
    return {first: of_terms[::2], second: of_terms[1::2]} if form.has_tube else {first: of_terms}


def with_whole_mass(form: StandardForm, alpha: Vector) -> Vector:
    """Return α with Σα equal to the mass. In ν-SVR, the sum may be less where the tube has width 0.

    The shortfall is added equally to both terms of the rows whose α is below its bound, so α⁺ − α⁻ does not change.
    """
    mass = form.offsets.mass
    if not (form.has_tube and mass):
        return alpha
    shortfall = mass - alpha.sum()
    distances = np.maximum(form.loss_of().upper - by_row(alpha, 2).repeat(2), 0)
    if shortfall > roundoff(len(alpha)) * mass and distances.any():
        return alpha + distances * (shortfall / distances.sum())
    return alpha
