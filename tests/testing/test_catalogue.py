"""Every problem of the catalogue, as primal and dual, through every back end, to one standard."""

import numpy as np
import pytest

import svm_cvx as sc
from svm_cvx.testing import catalogue
from tests.helpers import BACKENDS, close

pytestmark = pytest.mark.filterwarnings("ignore:The optimum has w = 0")

SETS = ("always", "sometimes", "never", "marginal", "outliers")
SOLVABLE = [problem for problem in catalogue() if "error" not in problem.answer]


def can_do(backend, problem):
    settings = problem.settings
    has_kernel = bool({"gamma", "degree", "kernel"} & set(settings))
    return not (
        (backend == "bcd" and has_kernel)
        or (backend == "smo" and "constraints" in settings)
        or (backend == "smo" and "l1" in settings)
        or (backend == "bcd" and "l1" in settings and (settings.get("p") != 2 or "constraints" in settings))
        or (backend == "osqp" and settings.get("p", 1) not in (1, 2))
    )


def grid(problems, able=True):
    return [
        pytest.param(problem, side, backend, id=f"{problem.name}-{side}-{backend}")
        for problem in problems
        for side in (["primal"] if "constraints" in problem.settings else ["primal", "dual"])
        for backend in BACKENDS
        if can_do(backend, problem) == able
    ]


def solved(problem, side, backend, **options):
    return getattr(problem.primal(), side)().solve(backend, **options)


def expected_objective(problem, tolerance):
    digits = problem.answer.get("digits")
    return close(problem.answer["objective"], tolerance + (5 * 10.0**-digits if digits else 0))


@pytest.mark.parametrize(("problem", "side", "backend"), grid(SOLVABLE))
def test_answers_are_exact(problem, side, backend):
    solution, answer = solved(problem, side, backend), problem.answer
    assert solution.status == "optimal"
    assert backend in ("auto", solution.backend)
    assert solution.objective == expected_objective(problem, 1e-9)
    for name in {"w", "b", "b_interval", "alpha", "xi", "multipliers", "rho", "epsilon", "radius"} & set(answer):
        assert np.array(getattr(solution, name)).tolist() == close(answer[name]), name
    if "alpha" in answer:
        assert solution.support.tolist() == np.flatnonzero(answer["alpha"]).tolist()
    if "l1" in problem.settings and "w" in answer:
        assert np.flatnonzero(solution.w).tolist() == np.flatnonzero(answer["w"]).tolist()


@pytest.mark.parametrize(("problem", "side", "backend"), grid(p for p in SOLVABLE if p.well_scaled))
def test_raw_back_ends_reach_the_optimum_unaided(problem, side, backend):
    solution = solved(problem, side, backend, raw=True, tol=1e-6)
    assert solution.objective == expected_objective(problem, 1e-6)
    assert "polish" not in [step.name for step in solution.steps]
    if "w" in problem.answer:
        assert solution.w == pytest.approx(problem.answer["w"], abs=np.sqrt(2e-6 * abs(solution.objective)))


@pytest.mark.parametrize(("problem", "side", "backend"), grid(p for p in catalogue() if "error" in p.answer))
def test_problems_without_an_answer_say_why(problem, side, backend):
    with pytest.raises(getattr(sc, problem.answer["error"])) as caught:
        solved(problem, side, backend)
    if "witness" in problem.answer:
        assert caught.value.witness == close(problem.answer["witness"], 1e-12)


@pytest.mark.parametrize(("problem", "side", "backend"), grid(SOLVABLE, able=False))
def test_an_unable_back_end_names_the_able(problem, side, backend):
    with pytest.raises(sc.UnsupportedError, match=r"These can: .*clarabel"):
        solved(problem, side, backend)


@pytest.mark.parametrize("problem", SOLVABLE, ids=lambda problem: problem.name)
def test_analyses(problem):
    form, answer = problem.primal(), problem.answer
    solution = form.solve()
    analysis = sc.analyze_support(solution)
    assert len(analysis.undecided) == 0
    for name in set(SETS) & set(answer):
        assert getattr(analysis, name).tolist() == answer[name], name
    if "leave_one_out" in answer:
        assert np.flatnonzero(sc.leave_one_out(form).errors).tolist() == answer["leave_one_out"]
    if "vacuous_bound" in answer:
        assert sc.theory.risk_bound(solution).is_vacuous == answer["vacuous_bound"]
