"""Problems written in CVXPY: reading their solutions back, and writing the standard form's primal and dual."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from svm_cvx.base import lazy_cvxpy as cp
from svm_cvx.base.arrays import Matrix, Vector, dense, entries
from svm_cvx.base.errors import InputError, UnsupportedError
from svm_cvx.base.limits import require_memory
from svm_cvx.kernels.definiteness import factor
from svm_cvx.standard.cones import Cones
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.points import Answer, Point
from svm_cvx.standard.sample import Sample

Side = Literal["primal", "dual"]

# The estimate of a CVXPY problem's memory.
_BYTES_PER_ENTRY = 200  # for each entry of the data: CVXPY's copies of it, and the solver's factorisation
_ENTRIES_PER_VARIABLE = 8  # each row and each feature counts as this many more entries, however sparse it is


@dataclass(frozen=True)
class Declaration:
    """A CVXPY problem with named variables and constraints. The names say how to read a solution back.

    | Quantity | In a primal                 | In a dual                                         |
    | w        | the variable w              | minus the multiplier of "stationarity", if lifted |
    | b        | the variable b              | the multiplier of "balance"                       |
    | ε        | the variable epsilon        | the multiplier of "mass"                          |
    | α        | the multiplier of "margin"  | the variable alpha                                |
    | μ        | the multipliers of "own_k"  |                                                   |

    In regression α is a difference: of the multipliers of "above" and "below", or of alpha and alpha_star.
    A *lifted* dual has w among its variables, in place of a quadratic form in α.
    """

    problem: cp.Problem
    variables: dict[str, cp.Variable]
    constraints: dict[str, cp.Constraint]

    @classmethod
    def of(cls, objective: cp.Minimize | cp.Maximize, **constraints: cp.Constraint) -> Self:
        """Return the declaration of this objective and these constraints. Variables keep their CVXPY names."""
        problem = cp.Problem(objective, list(constraints.values()))
        return cls(problem, {variable.name(): variable for variable in problem.variables()}, constraints)

    @property
    def name(self) -> str:
        if "alpha" not in self.variables:
            return "primal"
        return "lifted dual" if "stationarity" in self.constraints else "quad_form dual"

    def answer(self) -> Answer | None:
        """Return the solved problem's point and multipliers, or None if the solver left no values."""
        values = {name: variable.value for name, variable in self.variables.items()}
        duals = {name: constraint.dual_value for name, constraint in self.constraints.items()}
        if any(value is None for value in (*values.values(), *duals.values())):
            return None
        if "alpha" in values:
            # The multiplier of "stationarity" gives w far more accurately than Σαᵢyᵢxᵢ does.
            w = -np.array(duals["stationarity"], ndmin=1) if "stationarity" in duals else None
            b = duals.get("balance", 0.0)
            epsilon = duals.get("mass", 0.0)
            alpha = values["alpha"] - values.get("alpha_star", 0.0)
        else:
            w = np.array(values["w"], ndmin=1)
            b = values.get("b", 0.0)
            epsilon = values.get("epsilon", 0.0)
            alpha = duals["margin"] if "margin" in duals else duals["above"] - duals["below"]
        mu = np.hstack([np.zeros(0), *(value for name, value in duals.items() if name.startswith("own_"))])
        return Answer(w, float(b), np.array(alpha, ndmin=1), mu, float(epsilon))

    def point(self, form: StandardForm) -> Point:
        """Return the `answer` of a textbook problem as a `Point`, which is still in that problem's own variables."""
        answer = self.answer()
        if answer is None:
            raise InputError("The problem holds no solution. Call .problem.solve() first, or give w or alpha.")
        w = answer.w if form.sample.is_linear else None
        b = answer.b if "b" in self.variables or "balance" in self.constraints else None
        return Point(w, b, answer.alpha, form.constraints.unflatten(answer.mu))


Declare = Callable[[Cones], Declaration]  # it writes a problem for a solver that supports these cones


def last_solver(problem: cp.Problem) -> str | None:
    """Return the name of the solver that gave the variables their values.

    The result is None if the problem was never solved, or if the variables have been changed since.
    """
    if problem.solver_stats is None:
        return None
    found = problem.solution.primal_vars
    if not all(np.array_equal(found.get(variable.id), variable.value) for variable in problem.variables()):
        return None
    return str(problem.solver_stats.solver_name).lower()


def standard_primal(form: StandardForm, cones: Cones) -> Declaration:
    """Return the primal of a linear standard form. X must have one row for each term."""
    X = form.sample.X
    y = form.signs.astype(np.float64)
    r = np.array(form.targets)
    w = cp.Variable(X.shape[1], name="w")
    b, epsilon, offsets_cost = form.offsets.declared()
    xi, slack_cost, domain = form.loss_of().declared(cones)
    return Declaration.of(
        cp.Minimize(form.penalty.declared(w) + offsets_cost + slack_cost),
        margin=cp.multiply(y, X @ w + b) >= r - epsilon - xi,
        **domain,
        **form.constraints.declared(w),
    )


def standard_dual(form: StandardForm, cones: Cones) -> Declaration:
    """Return the dual of a linear standard form without constraints on w. X must have one row for each term."""
    X = form.sample.X
    y = form.signs.astype(np.float64)
    r = np.array(form.targets)
    alpha = cp.Variable(len(y), name="alpha")
    penalty_conjugate, stationarity = form.penalty.declared_conjugate(X.T @ cp.multiply(y, alpha))
    loss_conjugate, domain = form.loss_of().declared_conjugate(alpha, cones)
    return Declaration.of(
        cp.Maximize(r @ alpha - penalty_conjugate - loss_conjugate),
        **stationarity,
        nonnegative=alpha >= 0,
        **form.offsets.declared_equalities(y, alpha),
        **domain,
    )


def explicit_rows(sample: Sample) -> Matrix:
    """Return the rows as a matrix for CVXPY. With a kernel it is an F with FFᵀ = K, which gives the same problem."""
    if not sample.is_linear:
        return factor(explicit_gram(sample))
    X = sample.X
    _require_fits_in_memory(sample, entries(X) + _ENTRIES_PER_VARIABLE * sum(X.shape), f"{X.shape[0]:,} rows")
    return X.astype(np.float64)


def explicit_gram(sample: Sample) -> Vector:
    """Return the dense matrix K of the rows' inner products, for CVXPY."""
    m = sample.X.shape[0]
    _require_fits_in_memory(sample, m * m, f"the dense {m:,} × {m:,} kernel matrix")
    if not sample.is_linear:
        embedding = sample.single.embedding
        return embedding.gram(embedding)
    X = sample.X.astype(np.float64)
    return dense(X @ X.T)


def _require_fits_in_memory(sample: Sample, numbers: int, what: str) -> None:
    """Raise `UnsupportedError` if a CVXPY problem on this many numbers cannot be held in memory."""
    if sample.is_streamed:
        raise UnsupportedError(
            "A CVXPY problem needs all its rows in memory, and these are read in chunks. "
            "Use solve() with its default back end, or load the rows with numpy.array(X)."
        )
    size = _BYTES_PER_ENTRY * sample.multiplicity * numbers
    alternative = "Use backend='newton' or 'bcd'." if sample.is_linear else "Use backend='smo', which works in tiles."
    require_memory(size, f"A CVXPY problem on {what}", alternative, UnsupportedError)
