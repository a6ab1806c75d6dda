"""Problems in CVXPY: how any is held and read back, and the standard form's own primal and dual."""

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

_BYTES_PER_ENTRY = 200  # CVXPY's copies of the data, and the solver's factorisation
_ENTRIES_PER_VARIABLE = 8  # what a row or a feature costs, however sparse it is


@dataclass(frozen=True)
class Declaration:
    """A primal has the variable w and the constraint "margin"; a dual has alpha, and if lifted "stationarity".

    In regression α is the difference of two: of the constraints "above" and "below", or of alpha and alpha_star.
    """

    problem: cp.Problem
    variables: dict[str, cp.Variable]
    constraints: dict[str, cp.Constraint]

    @classmethod
    def of(cls, objective: cp.Minimize | cp.Maximize, **constraints: cp.Constraint) -> Self:
        problem = cp.Problem(objective, list(constraints.values()))
        return cls(problem, {variable.name(): variable for variable in problem.variables()}, constraints)

    @property
    def name(self) -> str:
        if "alpha" not in self.variables:
            return "primal"
        return "lifted dual" if "stationarity" in self.constraints else "quad_form dual"

    def answer(self) -> Answer | None:
        """The solved problem's variables, completed by its multipliers. None if the solver left no numbers."""
        values = {name: variable.value for name, variable in self.variables.items()}
        duals = {name: constraint.dual_value for name, constraint in self.constraints.items()}
        if any(value is None for value in (*values.values(), *duals.values())):
            return None
        if "alpha" in values:  # the multiplier gives w far more accurately than Σαᵢyᵢxᵢ does
            w = -np.array(duals["stationarity"], ndmin=1) if "stationarity" in duals else None
            b, epsilon = duals.get("balance", 0.0), duals.get("mass", 0.0)
            alpha = values["alpha"] - values.get("alpha_star", 0.0)
        else:
            w, b, epsilon = np.array(values["w"], ndmin=1), values.get("b", 0.0), values.get("epsilon", 0.0)
            alpha = duals["margin"] if "margin" in duals else duals["above"] - duals["below"]
        mu = np.hstack([np.zeros(0), *(value for name, value in duals.items() if name.startswith("own_"))])
        return Answer(w, float(b), np.array(alpha, ndmin=1), mu, float(epsilon))

    def point(self, form: StandardForm) -> Point:
        """The `answer` of a textbook problem, as a point in that problem's own variables."""
        if (answer := self.answer()) is None:
            raise InputError("The problem holds no solution. Call .problem.solve() first, or give w or alpha.")
        w = answer.w if form.sample.is_linear else None
        b = answer.b if "b" in self.variables or "balance" in self.constraints else None
        return Point(w, b, answer.alpha, form.constraints.unflatten(answer.mu))


Declare = Callable[[Cones], Declaration]  # for a solver that has these cones


def last_solver(problem: cp.Problem) -> str | None:
    """The solver that the variables have their values from. None if another problem on them was solved since."""
    if problem.solver_stats is None:
        return None
    found = problem.solution.primal_vars
    if not all(np.array_equal(found.get(variable.id), variable.value) for variable in problem.variables()):
        return None
    return str(problem.solver_stats.solver_name).lower()


def standard_primal(form: StandardForm, cones: Cones) -> Declaration:
    """The primal of a linear form that has a row for each term."""
    X, y, r = form.sample.X, form.signs.astype(np.float64), np.array(form.targets)
    w, (b, epsilon, offsets_cost) = cp.Variable(X.shape[1], name="w"), form.offsets.declared()
    xi, slack_cost, domain = form.loss_of().declared(cones)
    return Declaration.of(
        cp.Minimize(form.penalty.declared(w) + offsets_cost + slack_cost),
        margin=cp.multiply(y, X @ w + b) >= r - epsilon - xi,
        **domain,
        **form.constraints.declared(w),
    )


def standard_dual(form: StandardForm, cones: Cones) -> Declaration:
    """The dual of a linear form that has a row for each term, and no constraints on w."""
    X, y, r = form.sample.X, form.signs.astype(np.float64), np.array(form.targets)
    alpha = cp.Variable(len(y), name="alpha")
    of_penalty, stationarity = form.penalty.declared_conjugate(X.T @ cp.multiply(y, alpha))
    of_loss, domain = form.loss_of().declared_conjugate(alpha, cones)
    return Declaration.of(
        cp.Maximize(r @ alpha - of_penalty - of_loss),
        **stationarity,
        nonnegative=alpha >= 0,
        **form.offsets.declared_equalities(y, alpha),
        **domain,
    )


def explicit_rows(sample: Sample) -> Matrix:
    """Each row once, for CVXPY. With a kernel they are a factor of its matrix, which gives an equal linear problem."""
    if not sample.is_linear:
        return factor(explicit_gram(sample))
    X = sample.X
    _require_fits_in_memory(sample, entries(X) + _ENTRIES_PER_VARIABLE * sum(X.shape), f"{X.shape[0]:,} rows")
    return X.astype(np.float64)


def explicit_gram(sample: Sample) -> Vector:
    """The matrix K of the rows' inner products, for CVXPY."""
    m, single = sample.X.shape[0], sample.single
    _require_fits_in_memory(sample, m * m, f"the dense {m:,} × {m:,} kernel matrix")
    if not sample.is_linear:
        return single.embedding.gram(single.embedding)
    X = sample.X.astype(np.float64)
    return dense(X @ X.T)


def _require_fits_in_memory(sample: Sample, numbers: int, what: str) -> None:
    if sample.is_streamed:
        raise UnsupportedError(
            "A CVXPY problem needs all its rows in memory, and these are read in chunks. "
            "Use solve() with its default back end, or load the rows with numpy.array(X)."
        )
    size = _BYTES_PER_ENTRY * sample.multiplicity * numbers
    alternative = "Use backend='newton' or 'bcd'." if sample.is_linear else "Use backend='smo', which works in tiles."
    require_memory(size, f"A CVXPY problem on {what}", alternative, UnsupportedError)
