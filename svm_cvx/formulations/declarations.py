"""The four formulations, as the textbook writes them."""

from dataclasses import dataclass

import cvxpy as cp

from svm_cvx.formulations.terms import Terms


@dataclass(frozen=True)
class Declaration:
    problem: cp.Problem
    variables: dict[str, cp.Variable]
    constraints: dict[str, cp.Constraint]


def hard_primal(t: Terms) -> Declaration:
    """min ½‖w‖²  subject to  yᵢ(w·xᵢ + b) ≥ 1."""
    w, b = t.weight_vector(), t.offset()
    return _declaration(
        cp.Minimize(t.norm_squared(w) / 2),
        margin=cp.multiply(t.y, t.X @ w + b) >= 1,
        **t.own_constraints(w),
    )


def soft_primal(t: Terms) -> Declaration:
    """min ½‖w‖² + Σ Cᵢξᵢᵖ  subject to  yᵢ(w·xᵢ + b) ≥ 1 − ξᵢ  and  ξ ≥ 0."""
    w, b, xi = t.weight_vector(), t.offset(), t.per_row("xi")
    return _declaration(
        cp.Minimize(t.norm_squared(w) / 2 + t.C * (t.weights @ t.power(xi, t.p))),
        margin=cp.multiply(t.y, t.X @ w + b) >= 1 - xi,
        slack=xi >= 0,
        **t.own_constraints(w),
    )


def hard_dual(t: Terms) -> Declaration:
    """max Σαᵢ − ½‖w‖²  subject to  w = Σαᵢyᵢxᵢ,  α ≥ 0  and  Σαᵢyᵢ = 0."""
    w, alpha = t.weight_vector(), t.per_row("alpha")
    return _declaration(cp.Maximize(cp.sum(alpha) - t.norm_squared(w) / 2), **_dual_constraints(t, w, alpha))


def soft_dual(t: Terms) -> Declaration:
    """The hard dual with the box αᵢ ≤ Cᵢ for p = 1, and less the conjugate Σφᵢ(αᵢ) for p > 1."""
    w, alpha = t.weight_vector(), t.per_row("alpha")
    objective = cp.sum(alpha) - t.norm_squared(w) / 2
    constraints = _dual_constraints(t, w, alpha)
    if t.p == 1:
        constraints["box"] = alpha <= t.C * t.weights
    else:
        # φᵢ(α) = (p − 1)·Cᵢ·(α / pCᵢ)^q, where α = pCᵢ·ratio. For Cᵢ = 0 that leaves α = 0.
        p, q, ratio = t.p, t.p / (t.p - 1), t.per_row("ratio")
        objective -= (p - 1) * t.C * (t.weights @ t.power(ratio, q))
        constraints["conjugate"] = alpha - p * t.C * cp.multiply(t.weights, ratio) == 0
    return _declaration(cp.Maximize(objective), **constraints)


def _dual_constraints(t: Terms, w: cp.Variable, alpha: cp.Variable) -> dict[str, cp.Constraint]:
    # With w as a variable no m × m matrix is formed. "== 0" fixes the multipliers' signs: they are −w and b.
    constraints = {
        "stationarity": t.norm_gradient(w) - t.X.T @ cp.multiply(t.y, alpha) == 0,
        "nonnegative": alpha >= 0,
    }
    if t.fit_intercept:
        constraints["balance"] = t.y @ alpha == 0
    return constraints


def _declaration(objective: cp.Minimize | cp.Maximize, **constraints: cp.Constraint) -> Declaration:
    problem = cp.Problem(objective, list(constraints.values()))
    return Declaration(problem, {variable.name(): variable for variable in problem.variables()}, constraints)


def declare(t: Terms) -> Declaration:
    if t.side == "primal":
        return hard_primal(t) if t.is_hard else soft_primal(t)
    return hard_dual(t) if t.is_hard else soft_dual(t)
