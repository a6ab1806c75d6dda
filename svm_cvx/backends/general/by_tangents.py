"""A general solver for a user's model with terms outside the standard form, or with very many maxima.

The solver finds the point. Its multipliers give a tangent to each such term, and so a relaxation in the standard
form, whose D bounds the model's optimum.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import cvxpy as cp
import numpy as np

from svm_cvx.backends.general.conditioning import conditioned
from svm_cvx.backends.general.dialects import cones_of, has_cone, solver_names
from svm_cvx.backends.general.solver import GeneralSolver, at_finer_accuracies
from svm_cvx.backends.newton.program import NEWTON
from svm_cvx.backends.newton.working_set import solve_linear
from svm_cvx.backends.protocol import Backend, Candidate, Task
from svm_cvx.base.errors import InputError, UnsupportedError
from svm_cvx.base.run import Run
from svm_cvx.cvxpy_reader.model import CvxpyModel
from svm_cvx.cvxpy_reader.primal import PrimalTranslation
from svm_cvx.cvxpy_reader.tangents import Link, relaxed
from svm_cvx.cvxpy_reader.translation import MOST_UNRECOGNISED_COLUMNS
from svm_cvx.standard.declaration import explicit_rows, standard_primal
from svm_cvx.standard.points import Answer, Iterate

_SOLVERS = ("clarabel", "ecos")  # of `auto`, in this order
_SAFETY = 1000  # a solver that is asked for tol divided by this is usually certified at the first try


def tangent_solvers(term_outside: str | None, backend: Backend | None, run: Run) -> list[Backend]:
    """The back ends to try, where the user has chosen this one or none."""
    if backend is None:
        if run.options:
            raise InputError("solver_options need a named solver, such as backend='clarabel'.")
        return [ByTangents(name) for name in _SOLVERS if name in solver_names()]
    if not (isinstance(backend, GeneralSolver) and has_cone(backend.name, cp.SOC)):
        able = ", ".join(name for name in solver_names() if has_cone(name, cp.SOC))
        raise UnsupportedError(f"{backend.name} cannot take {term_outside}. These can: {able}.")
    return [ByTangents(backend.name)]


class ByTangents(GeneralSolver):
    uses_relaxations = True

    def candidates(self, task: Task) -> Iterator[Candidate]:
        model = task.reduction
        run = task.run
        assert isinstance(model, CvxpyModel)
        primal = model.translation
        assert isinstance(primal, PrimalTranslation)
        first_accuracy = run.tol if run.raw else run.tol / _SAFETY
        for answer, links, multiplier_scale in at_finer_accuracies(partial(_solved, primal, self), run, first_accuracy):
            relaxation, answer = relaxed(primal, answer, links, multiplier_scale)
            found = Iterate.of(relaxation.form, answer)
            reduction = replace(model, fixed_translation=relaxation)
            candidate = Candidate(found, may_polish=False, step=self.name, relaxation=reduction)
            yield candidate
            if run.raw or primal.unrecognised_columns > MOST_UNRECOGNISED_COLUMNS or not answer.is_finite:
                continue
            exact = solve_linear(relaxation.form, run, found)
            if primal.outside:  # the relaxation's optimum may break the true terms, but its multipliers bound best
                exact = replace(found, alpha=exact.alpha, mu=exact.mu)
            yield replace(candidate, iterate=exact, step="polish", finished_by=NEWTON)


def _solved(primal: PrimalTranslation, solver: GeneralSolver, run: Run) -> tuple[Answer, list[Link], float]:
    """The solver's answer; the links, which then hold their multipliers; and the scale of those."""
    form = primal.form
    explicit_rows(form.sample)  # refuses what would not fit
    terms = np.arange(len(form.sample))
    rows = form.sample.stored_rows if run.raw else form.sample.rows
    posed = form.on_rows(rows.take(terms), form.sample.terms)
    posed, restore = (posed, lambda answer: Iterate.of(form, answer)) if run.raw else conditioned(posed)
    ones = restore(Answer(np.ones(form.sample.shape[1]), 0.0, np.ones(len(terms)), np.zeros(len(form.constraints))))
    declaration = standard_primal(posed, cones_of(solver.name))
    links = [Link.of(node, primal, cp.multiply(ones.w, declaration.variables["w"])) for node in primal.outside]
    more = [constraint for link in links for constraint in (link.epigraph, *link.copies)]
    problem = cp.Problem(declaration.problem.objective, declaration.problem.constraints + more)
    answer = restore(solver.solve(replace(declaration, problem=problem), run)).answer(form)
    # α's scale is the objective's scale divided by the residual scale.
    return answer, links, float(ones.alpha[0]) * (1.0 if run.raw else form.residual_scale())
