"""Who did what: a back end's own gap, the polish's part, and whether a cross-check is a second opinion."""

import pickle
from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest

import svm_cvx as sc
from svm_cvx.standard.points import Iterate
from tests.helpers import GENERAL, blobs, close

X, y = blobs(60, 3)
FORM = sc.soft_margin_primal(X, y)
UNSCALED = X * [1, 3e3, 0.01] + [0, 1e5, 5]
TALL, TALL_LABELS = blobs(4000, 3)
PROBLEMS = {
    "unscaled": sc.soft_margin_primal(UNSCALED, y, C=3, sample_weight=np.arange(60) % 3 + 1),
    "squared": sc.soft_margin_primal(UNSCALED, y, C=0.2, p=2),
    "hard": sc.hard_margin_primal(UNSCALED + np.outer(y, [3, 0, 0]), y),
    "kernel": sc.soft_margin_primal(X, y, C=3, kernel=sc.RBF(0.5)),
    "tall": sc.soft_margin_primal(TALL * [1, 300, 0.01] + 50, TALL_LABELS, C=0.1),
    "tall and squared": sc.soft_margin_primal(TALL[:1500] + 50, TALL_LABELS[:1500], C=0.1, p=2),
}


def stuck(form):
    return sc.Point(w=np.zeros(form.X.shape[1]), b=0)


def enough(backend, side="primal"):
    """The first-order solvers hand over early, and OSQP is slow on duals. A point of zeros has a gap of 1."""
    return 0.1 if (backend, side) == ("osqp", "dual") else 1e-2 if backend in ("osqp", "scs") else 1e-5


@pytest.mark.parametrize("side", ["primal", "dual"])
@pytest.mark.parametrize("name", PROBLEMS)
@pytest.mark.parametrize("backend", GENERAL)
def test_an_assisted_solver_comes_close_by_itself(backend, name, side):
    solution = getattr(PROBLEMS[name], side)().solve(backend)
    assert (solution.backend, solution.finished_by) == (backend, "newton")
    assert solution.backend_gap < enough(backend, side)


@pytest.mark.parametrize("backend", GENERAL)
def test_an_assisted_solver_comes_close_with_constraints(backend):
    form = PROBLEMS["unscaled"].subject_to(lambda v: [1e3 * v["w"][0] <= 500, v["w"][2] + v["w"][1] == 0.3])
    assert form.solve(backend).backend_gap < enough(backend)


@pytest.mark.parametrize("name", ["unscaled", "tall", "tall and squared"])
def test_the_polish_gets_the_credit_for_its_work(name):
    solution = PROBLEMS[name].solve(stuck)
    assert (solution.status, solution.backend, solution.finished_by) == ("optimal", "stuck", "newton")
    assert solution.backend_gap > 0.1
    tables = solution, sc.cross_check(solution, solution), sc.compare(PROBLEMS[name], stuck, raw=False)
    assert all("stuck, finished by newton" in text for table in tables for text in (str(table), table._repr_html_()))
    assert tables[2].to_pandas().backend_gap[0] == solution.backend_gap


@pytest.mark.parametrize("kernel", ["linear", sc.RBF(0.5)])
def test_the_back_ends_gap_is_the_checkers_on_its_point(kernel):
    form = sc.soft_margin_dual(X, y, kernel=kernel)
    alpha = 0.9 * form.solve().alpha
    solution = pickle.loads(pickle.dumps(form.solve(lambda _: sc.Point(alpha=alpha, b=0.1))))
    assert solution.backend_gap == close(sc.check_kkt(form, alpha=alpha, b=0.1).gap, 1e-12)


@pytest.mark.parametrize(("backend", "raw"), [("newton", False), ("smo", True), ("clarabel", True)])
def test_a_back_end_that_did_it_all_has_the_solutions_gap(backend, raw):
    solution = FORM.solve(backend, raw=raw)
    assert (solution.finished_by, solution.backend_gap) == (None, solution.report.gap)
    assert "finished" not in str(solution)


@pytest.mark.usefixtures("smo_in_blocks")
def test_smo_does_not_get_the_credit_for_the_polish():
    solution = sc.soft_margin_primal(X, y, C=3, p=1.5, kernel=sc.RBF(0.5)).solve("smo")
    assert solution.finished_by == "newton"
    assert solution.report.gap < 1e-11 < solution.backend_gap < 1e-3


@pytest.mark.filterwarnings("ignore:The optimum has w = 0")
def test_a_back_end_that_never_ran_gets_no_credit():
    solution = sc.soft_margin_primal(X, y, C=0).solve("osqp")
    assert (solution.finished_by, solution.backend_gap) == ("a formula", np.inf)


def test_if_the_polish_fails_the_solvers_own_answer_stands(monkeypatch):
    for module in ("newton.working_set", "polish"):
        monkeypatch.setattr(f"svm_cvx.backends.{module}.solve_whole", lambda f, *_, **__: (Iterate.zero(f), False))
    solution = FORM.solve("clarabel", tol=1e-7)
    assert (solution.finished_by, solution.backend_gap) == (None, solution.report.gap)
    assert FORM.solve("clarabel", tol=1e-12).steps[-2].name == "clarabel (as written)"


def raw(backend, form=FORM, **options):
    return form.solve(backend, raw=True, **options)


def in_plain_cvxpy():
    form = sc.soft_margin_primal(X, y)
    form.problem.solve(solver=cp.CLARABEL, tol_gap_abs=1e-11, tol_gap_rel=1e-11)
    return form.solution_from()


@pytest.mark.parametrize(
    ("solutions", "why_not"),
    [
        (lambda: [raw("osqp"), raw("clarabel", FORM.dual())], None),
        (lambda: [raw(name, form) for name in ("osqp", "clarabel") for form in (FORM, FORM.dual())], None),
        (lambda: [FORM.solve(), raw("clarabel")], None),
        (lambda: [FORM.solve(), raw("smo")], None),
        (lambda: [FORM.solve(), in_plain_cvxpy()], None),
        (lambda: [FORM.solve("osqp"), FORM.dual().solve("clarabel")], "newton finished solutions 0 and 1"),
        (lambda: [raw("osqp"), FORM.solve(), FORM.solve("clarabel")], "newton finished solutions 1 and 2"),
        (lambda: [FORM.solve("newton"), FORM.dual().solve("newton")], "one computation by newton"),
        (lambda: [raw("smo"), raw("smo", FORM.dual())], "one computation by smo"),
        (lambda: [raw("clarabel"), in_plain_cvxpy()], "one computation by clarabel"),
        (lambda: [raw("clarabel"), raw("clarabel", FORM.dual())], "clarabel reached them all"),
        (lambda: [first := raw("clarabel"), raw("smo", warm_start=first)], "solution 1 was given, or started"),
        (lambda: [first := FORM.solve(), FORM.solution_from(first.w, first.b)], "solution 1 was given"),
    ],
)
def test_a_cross_check_knows_whether_it_is_a_second_opinion(solutions, why_not):
    result = sc.cross_check(*solutions())
    assert result.ok
    assert result.independent == (why_not is None)
    assert (why_not or "The answers are independent") in str(result)


def test_what_a_solver_cannot_use_is_not_ignored_in_silence():
    with pytest.warns(UserWarning, match="warm_start has no effect"):
        FORM.solve("clarabel", warm_start=FORM.solve())
    with pytest.warns(UserWarning, match="strict has no effect"):
        sc.compare(FORM, "newton", strict=True)
    with pytest.raises(sc.InputError, match="nothing to check"):
        in_plain_cvxpy().formulation.solution_from(multipliers=[])


@pytest.mark.parametrize("backend", ["newton", "smo", "bcd"])
def test_a_back_ends_own_point_counts_if_rounding_spoils_it(backend, monkeypatch):
    monkeypatch.setattr("svm_cvx.solving.search.rounded", lambda form, point: replace(point.answer(form), b=9.0))
    solution = sc.soft_margin_primal(*blobs(60, 3), p=2).solve(backend)
    assert (solution.status, solution.finished_by) == ("optimal", None)
